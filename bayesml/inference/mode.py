"""The mode of a declared model, or the reason why it has none."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesml.errors import NoEstimateError, listing
from bayesml.inference.start import random_start
from bayesml.inference.target import NEWTON_LIMIT, Target
from bayesml.numerics.lbfgs import minimize_with_l1
from bayesml.numerics.linalg import flat_coordinates
from bayesml.numerics.newton import Optimum, minimize, recedes

HESSIAN_LIMIT = 3000  # unknowns
MORE_STARTS, SAME = 36, 1e-2

STALLED = (
    "The optimiser stopped short of a mode, perhaps at a kink in the density or at the edge of its support. "
    'method="mcmc" needs no mode.'
)
RUGGED = (
    "The density has several modes, and only one start reached the best, so a better one may exist. Narrow the prior, "
    "or compare fits under other values of random_state."
)


class Search(NamedTuple):
    best: Optimum
    others: list[Optimum]

    @property
    def is_confirmed(self) -> bool:
        """Whether another start reached the best value, or none reached any other mode."""
        rivals = [other.value for other in self.others if other.converged]
        return not rivals or min(rivals) < self.best.value + SAME

    @property
    def doubts(self) -> tuple[str, ...]:
        return (() if self.best.converged else (STALLED,)) + (() if self.is_confirmed else (RUGGED,))


def search(target: Target, start: np.ndarray, descend: Callable[[np.ndarray], Optimum]) -> Search:
    """Descend from a few random starts, and from many, further apart, if those end in different places."""
    is_cheap = max(target.problem.data.n_rows, target.size) * target.size < 1e6
    found = [descend(point) for point in [start] + [random_start(target) for _ in range(3 if is_cheap else 1)]]
    values = [optimum.value for optimum in found if optimum.converged]
    if values and (np.ptp(values) > SAME or _is_on_plateau(target, found[0])):
        found += [descend(random_start(target, far=True)) for _ in range(MORE_STARTS if is_cheap else 4)]
    found.sort(key=lambda optimum: (not optimum.converged, optimum.value))
    return Search(found[0], found[1:])


def _is_on_plateau(target: Target, optimum: Optimum) -> bool:
    return target.size <= NEWTON_LIMIT and bool((np.abs(np.diag(target.hessian(optimum.position))) < 1e-100).any())


def find_mode(target: Target, start: np.ndarray) -> Search:
    found = search(target, start, lambda point: _descend(target, point))
    if found.best.converged:
        refuse_runaway(target, found.best)
        return found
    _refuse_collapse(target, found.best)
    position = found.best.position
    return Search(minimize_with_l1(target, position, _penalty(target), target.units(position)), [])


def _penalty(target: Target) -> np.ndarray:
    return target.layout.mask(lambda parameter: parameter.has_kink and target.density == "mode").astype(float)


def _descend(target: Target, start: np.ndarray) -> Optimum:
    penalty = _penalty(target)
    if penalty.any():
        optimum = Optimum(start, np.inf, start, np.inf, False)
        for _ in range(3):  # the units are only right near the optimum
            units = target.units(optimum.position)
            optimum = minimize_with_l1(target, optimum.position, penalty, units)
        return optimum
    optimum = minimize(target, start, tolerance=1e-12)
    # At a bound the gradient vanishes, whether or not the bound is the best place. Step back and see.
    if (
        optimum.converged
        and (at_bound := _towards_bound(target, optimum.position) & (np.abs(optimum.position) > 12)).any()
    ):
        again = minimize(target, np.where(at_bound, np.sign(optimum.position) * 5, optimum.position), tolerance=1e-12)
        return again if again.value < optimum.value - 1e-6 else optimum
    return optimum


def _towards_bound(target: Target, direction: np.ndarray) -> np.ndarray:
    below = target.layout.mask(lambda parameter: parameter.is_bounded_below)
    return np.where(direction < 0, below, target.layout.mask(lambda parameter: parameter.is_bounded_above))


def _no_estimate(target: Target, reason: str) -> NoEstimateError:
    name = {"likelihood": "The MLE", "mode": "The MAP estimate", "posterior": "The posterior's mode"}[target.density]
    return NoEstimateError(f"{name} {reason}")


def _refuse_collapse(target: Target, stalled: Optimum) -> None:
    """A density that rises without limit never lets the optimiser converge."""
    later = minimize(target, stalled.position, max_steps=30)
    moved = (np.abs(later.position - stalled.position) > 0.1) & (later.value < stalled.value - 1)
    collapsed = _towards_bound(target, later.position) & (moved | (np.abs(later.position) > 23))
    if collapsed.any():
        names = listing(target.layout.names_at(collapsed))
        raise _no_estimate(
            target,
            f"does not exist: the density rises without limit as {names} nears its bound. This is usual for the scale "
            'of a hierarchical prior. Use method="mcmc", which needs no mode.',
        )
    if moved.any():
        raise _runs_away(target, moved)


def _runs_away(target: Target, coordinates: np.ndarray) -> NoEstimateError:
    names = listing(target.layout.names_at(coordinates), 4)
    return _no_estimate(
        target,
        f"does not exist: the fit keeps improving at ever larger values of {names}, as when features separate the "
        'classes. Under a proper prior, method="map" or "auto" gives an answer.',
    )


def refuse_runaway(target: Target, optimum: Optimum) -> None:
    """Raise if the optimum is at infinity, or if it is one of many that no prior tells apart."""
    is_unanchored = target.layout.mask(lambda part: target.density == "likelihood" or not part.is_proper)
    if not is_unanchored.any():
        return
    position, step = optimum.position, optimum.step
    if recedes(optimum, lambda point: float(step @ target.hessian_times(point, step[None])[0])):
        significant = (step / target.units(position)) ** 2 > 1e-4 * optimum.decrement
        if (leaving := significant & is_unanchored & ~_towards_bound(target, step)).any():
            raise _runs_away(target, leaving)
    if target.size <= HESSIAN_LIMIT:
        at_bound = _towards_bound(target, position) & (np.abs(position) > 12)
        flat = flat_coordinates(target.hessian(position) + np.diag(_penalty(target) + at_bound), 1e-10) & is_unanchored
        if flat.any():
            names = listing(target.layout.names_at(flat))
            raise _no_estimate(
                target,
                f"is not unique: the data cannot tell apart many values of {names}. Drop a redundant column or "
                'parameter, centre any column that is far from zero, or use a proper prior with method="map".',
            )


def approach(target: Target, start: np.ndarray) -> Search:
    """Somewhere near the mass, for methods that need no exact mode. Optimising first copes with any units."""

    def tested(point: np.ndarray, tolerance: float) -> Optimum:
        optimum = minimize(target, point, tolerance, 100)
        if not optimum.converged or tolerance < 1e-6:
            return optimum
        return optimum._replace(position=optimum.position - optimum.step)  # a loose search ends on an untried step

    if target.is_proper:  # otherwise the exact Hessian must show that the posterior exists
        target.settle_for_rough_curvature()
    if target.is_hierarchical:  # its joint mode is far from its mass, and not worth reaching
        return Search(tested(start, target.size / 4), [])
    found = search(target, start, lambda point: tested(point, 1e-4 if target.is_proper else 1e-10))
    if found.best.converged:
        refuse_runaway(target, found.best)
    return found
