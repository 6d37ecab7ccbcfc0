"""The mode of a declared model, which gives its MLE and MAP estimate, or the reason why it has none.

Newton's method runs from several random starts. Its answer is then tested for the three ways in which a mode can fail
to exist: the density rises without limit at a bound, it keeps rising towards infinity, or it is flat along a ridge.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesml.errors import NoEstimateError, listing
from bayesml.inference.curvature import NEWTON_LIMIT, NewtonObjective, most_exact_objective
from bayesml.inference.methods import Method
from bayesml.inference.problem import Problem
from bayesml.inference.start import checked_start, random_start
from bayesml.inference.target import COLLAPSED, Target
from bayesml.numerics.lbfgs import minimize_with_l1
from bayesml.numerics.linalg import flat_coordinates
from bayesml.numerics.newton import Optimum, minimize, recedes
from bayesml.parameters import Density, Layout
from bayesml.posterior import Posterior
from bayesml.posterior.draws import Draws
from bayesml.posterior.posterior import Findings
from bayesml.posterior.representation import Arrays, Context

HESSIAN_LIMIT = 3000  # unknowns; past this a dense Hessian takes too long to form and decompose
CHEAP = 1e6  # rows times unknowns, under which many starts take little time
CHEAP_STARTS, COSTLY_STARTS = (3, 36), (1, 4)  # near and far ones after the first; they trade time against missed modes
SAME = 1e-2  # optima whose energies are this close count as one
TIGHT = 1e-12  # the Newton decrement at a mode, which is then known to a millionth of an sd
PLATEAU = 1e-100  # a curvature that counts as none
L1_ROUNDS = 3  # L-BFGS needs units, and they are only right near the optimum
# Logarithms or logits: 1e-5 from a bound, where the gradient fades; and near it, but with a gradient.
AT_BOUND, NEAR_BOUND = 12, 5
REAL_GAIN = 1e-6  # in energy; a restart that gains less has found the same optimum
PROBE_STEPS, PROBE_MOVE = 30, 0.1  # a stalled search that moves this far in so many more steps, and gains, is leaving
SIGNIFICANT = 1e-4  # the share of a runaway step for which a coordinate is named in the error

ESTIMATES = {"likelihood": "The MLE", "mode": "The MAP estimate", "posterior": "The posterior's mode"}
STALLED = (
    "The optimiser stopped short of a mode, perhaps at a kink in the density or at the edge of its support. "
    'method="mcmc" needs no mode.'
)
RUGGED = (
    "The density has several modes, and only one start reached the best, so a better one may exist. Narrow the prior, "
    "or compare fits under other values of random_state."
)


class ModeSearch(NamedTuple):
    """The optima reached from several starts, and the objective that was minimised."""

    best: Optimum
    others: list[Optimum]
    objective: NewtonObjective

    @property
    def is_confirmed(self) -> bool:
        return RUGGED not in self.doubts

    @property
    def doubts(self) -> tuple[str, ...]:
        return doubts_about(self.best, self.others)


def doubts_about(best: Optimum, others: list[Optimum]) -> tuple[str, ...]:
    """An optimum is confirmed if another start reached its value, or if none reached any other mode."""
    rivals = [other.value for other in others if other.converged]
    is_confirmed = not rivals or min(rivals) < best.value + SAME
    return (() if best.converged else (STALLED,)) + (() if is_confirmed else (RUGGED,))


def density_for(method: Method) -> Density:
    return "likelihood" if method.name == "mle" else "mode"


def fit(problem: Problem) -> Posterior:
    """The optimum of the likelihood or of the posterior, in the coordinates that the model declares."""
    target = Target(problem, density_for(problem.method))
    start, context = checked_start(target)
    found = find_mode(target, start)
    values = target.values(found.best.position[None, None])
    return point(context, values, target.density, findings_at(target.density, found.best), found.doubts)


def findings_at(density: Density, optimum: Optimum) -> Findings:
    return {"converged": optimum.converged} | (
        {"log_likelihood": -float(optimum.value)} if density == "likelihood" else {}
    )


def point(
    context: Context,
    values: Arrays,
    density: Density,
    findings: Findings,
    doubts: tuple[str, ...],
    has_spread: bool = False,
) -> Posterior:
    """A point estimate. The MLE can predict new levels only if it `has_spread`, a fitted distribution of them."""
    values = {name: value for name, value in values.items() if not np.isnan(value).any()}  # the MLE leaves some out
    context, is_mle = replace(context, layout=context.layout.only(list(values))), density == "likelihood"
    draws = Draws(context, values, is_point=True, has_prior=has_spread or not is_mle)
    return Posterior(draws, "mle" if is_mle else "map", findings, doubts=doubts)


def search(objective: NewtonObjective, first: Optimum, descend: Callable[[np.ndarray], Optimum]) -> ModeSearch:
    """After a `first` descent, descend from a few random starts, and from many far ones if those end apart."""
    target = objective.target
    is_cheap = max(target.problem.data.n_rows, target.size) * target.size < CHEAP
    n_near, n_far = CHEAP_STARTS if is_cheap else COSTLY_STARTS
    found = [first] + [descend(random_start(target)) for _ in range(n_near)]
    values = [optimum.value for optimum in found if optimum.converged]
    if values and (np.ptp(values) > SAME or _is_on_plateau(objective, found[0].position)):
        found += [descend(random_start(target, far=True)) for _ in range(n_far)]
    best, *others = sorted(found, key=lambda optimum: (not optimum.converged, optimum.value))
    return ModeSearch(best, others, objective)


def _is_on_plateau(objective: NewtonObjective, position: np.ndarray) -> bool:
    return len(position) <= NEWTON_LIMIT and bool((np.abs(np.diag(objective.hessian(position))) < PLATEAU).any())


def find_mode(target: Target, start: np.ndarray) -> ModeSearch:
    """The best mode found. It raises `NoEstimateError` if there is none."""
    objective = most_exact_objective(target)
    found = search(objective, _descend(objective, start), lambda point: _descend(objective, point))
    is_stalled = not found.best.converged
    if is_stalled:
        _refuse_collapse(objective, found.best)
        position = found.best.position  # probably at a kink, with which L-BFGS copes better
        best = minimize_with_l1(
            objective, position, l1_penalty(target.layout, target.density), objective.units(position)
        )
        found = ModeSearch(best, [], objective)
    if error := target.gradient_error(below=found.best.value - REAL_GAIN):
        raise error
    if not is_stalled:
        refuse_runaway(objective, found.best)
    return found


def l1_penalty(layout: Layout, density: Density) -> np.ndarray:
    """The L1 penalty on each coordinate: 1 under a fixed Laplace prior, whose scale is the coordinate's unit."""
    return layout.mask(lambda parameter: parameter.has_kink and density == "mode").astype(float)


def _descend(objective: NewtonObjective, start: np.ndarray) -> Optimum:
    penalty = l1_penalty(objective.target.layout, objective.target.density)
    if penalty.any():
        for _ in range(L1_ROUNDS):
            optimum = minimize_with_l1(objective, start, penalty, objective.units(start))
            start = optimum.position
        return optimum
    optimum = minimize(objective, start, TIGHT)
    at_bound = _at_bound(objective.target, optimum.position)
    if not (optimum.converged and at_bound.any()):
        return optimum
    # At a bound the gradient vanishes, whether or not the bound is the best place. Step back and see.
    again = minimize(objective, np.where(at_bound, np.sign(optimum.position) * NEAR_BOUND, optimum.position), TIGHT)
    return again if again.value < optimum.value - REAL_GAIN else optimum


def _at_bound(target: Target, position: np.ndarray) -> np.ndarray:
    return towards_bound(target.layout, position) & (np.abs(position) > AT_BOUND)


def towards_bound(layout: Layout, direction: np.ndarray) -> np.ndarray:
    """The coordinates in which this direction leads to a bound of the parameter."""
    below = layout.mask(lambda parameter: parameter.is_bounded_below)
    return np.where(direction < 0, below, layout.mask(lambda parameter: parameter.is_bounded_above))


def _refuse_collapse(objective: NewtonObjective, stalled: Optimum) -> None:
    """Raise if a search failed to converge because the density rises without limit."""
    target, later = objective.target, minimize(objective, stalled.position, max_steps=PROBE_STEPS)
    moved = (np.abs(later.position - stalled.position) > PROBE_MOVE) & (later.value < stalled.value - 1)
    collapsed = towards_bound(target.layout, later.position) & (moved | (np.abs(later.position) > COLLAPSED))
    if collapsed.any():
        raise collapses(target.density, target.layout.names_at(collapsed))
    if moved.any():
        raise runs_away(target.density, target.layout.names_at(moved))


def collapses(density: Density, names: list[str]) -> NoEstimateError:
    return NoEstimateError(
        f"{ESTIMATES[density]} does not exist: the density rises without limit as {listing(names)} nears its bound. "
        'This is usual for the scale of a hierarchical prior. Use method="mcmc", which needs no mode.'
    )


def runs_away(density: Density, names: list[str]) -> NoEstimateError:
    return NoEstimateError(
        f"{ESTIMATES[density]} does not exist: the fit keeps improving at ever larger values of {listing(names, 4)}, "
        'as when features separate the classes. Under a proper prior, method="map" or "auto" gives an answer.'
    )


def not_unique(density: Density, names: list[str]) -> NoEstimateError:
    return NoEstimateError(
        f"{ESTIMATES[density]} is not unique: the data cannot tell apart many values of {listing(names)}. Drop a "
        "redundant column or parameter, centre any column that is far from zero, or use a proper prior with "
        'method="map".'
    )


def refuse_runaway(objective: NewtonObjective, optimum: Optimum) -> None:
    """Raise if the optimum is at infinity, or if it is one of many that no prior tells apart."""
    target = objective.target
    has_no_prior = target.layout.mask(lambda part: target.density == "likelihood" or not part.is_proper)
    if not has_no_prior.any():
        return
    position, step = optimum.position, optimum.step
    if recedes(optimum, lambda point: float(step @ objective.hessian_times(point, step[None])[0])):
        significant = (step / objective.units(position)) ** 2 > SIGNIFICANT * optimum.decrement
        if (leaving := significant & has_no_prior & ~towards_bound(target.layout, step)).any():
            raise runs_away(target.density, target.layout.names_at(leaving))
    if target.size <= HESSIAN_LIMIT:
        hessian = objective.hessian(position) + np.diag(
            l1_penalty(target.layout, target.density) + _at_bound(target, position)
        )
        flat = flat_coordinates(hessian, objective.flat) & has_no_prior
        if flat.any():
            raise not_unique(target.density, target.layout.names_at(flat))
