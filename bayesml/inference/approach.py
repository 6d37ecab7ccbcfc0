"""Where a posterior has its mass, roughly: the place from which NUTS and VI start.

That is usually near a mode, which Newton's method finds in any units. But with a latent value for each row, the density
grows without limit as the noise shrinks and those values close on the data. Such a spike is too narrow to hold any
mass, and a chain that starts in it stays there. So a mode is used only if the mean lies near it. Otherwise the start is
a rough mean-field Gaussian, whose evidence lower bound weighs width as well as height. That is fitted from a point on
Newton's path, chosen by the same bound, much as in Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022).
"""

from typing import NamedTuple

import numpy as np

from bayesml.inference.curvature import NEWTON_LIMIT, DifferencedObjective, NewtonObjective, most_exact_objective
from bayesml.inference.elbo import first_guess, improve, lower_bound
from bayesml.inference.gaussian import Gaussian
from bayesml.inference.mode import ModeSearch, refuse_runaway, search
from bayesml.inference.start import random_start
from bayesml.inference.target import Target
from bayesml.numerics.linalg import balanced_normals, scaled_spectrum
from bayesml.numerics.newton import Objective, Optimum, minimize

NEGLIGIBLE = 12.0  # the gap in log density beyond which a region holds no mass worth a chain
IMPROPER, LOOSE = 1e-10, 1e-4  # Newton decrements: to prove that a mode exists, and for a start
HALF_SD = 0.5  # in each coordinate: how far from its joint mode a hierarchy stops, since that is far from its mass
NEWTON_STEPS = 100  # a start is not worth more than this
FEW_UNKNOWNS = 20  # up to this many, Hessians are so cheap that modes are sought even if the first descent finds none
MAX_SHIFT = 3  # sds from a mode to the mean. In a spike over n rows it is √(n / 2) or more, and a small one is no trap.
POINTS = 16  # over which the energy is averaged; they need only show that a spike is narrow
PATH_POINTS = 10  # that are tried; each costs a Hessian
RANDOM_STARTS = 2  # of further Gaussians, since the bound has local maxima too
ROUNDS, STEPS = 30, 20  # short rounds of L-BFGS, since each one renews the units, which may start far out
SETTLED, LEAST_GAIN = 1.0, 0.05  # gains in the bound under which a round is the last, and under which it ends


class Approach(NamedTuple):
    """The places that hold mass, and the shape of the posterior at the best."""

    centres: np.ndarray  # as rows, the best first
    scale: np.ndarray  # the sd of each coordinate, given the others
    hessian: np.ndarray | None = None  # at a mode, if there are few enough unknowns
    is_confirmed: bool = True  # false if there are several modes, and only one start reached the best


class _Path:
    """An objective that keeps the points from which Newton's method took its steps."""

    def __init__(self, objective: NewtonObjective) -> None:
        self.objective, self.evaluate = objective, objective.evaluate
        self.points: list[np.ndarray] = []

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        self.points.append(position)
        return self.objective.direction(position, gradient)


def approach(target: Target, start: np.ndarray) -> Approach:
    """Somewhere near the mass, for methods that need no exact mode."""
    # Under an improper prior, it takes accurate Hessians to show that the posterior exists.
    objective = DifferencedObjective(target) if target.is_proper else most_exact_objective(target)
    tolerance = target.size * HALF_SD**2 if target.is_hierarchical else LOOSE if target.is_proper else IMPROPER

    def descend(point: np.ndarray, by: Objective = objective) -> Optimum:
        optimum = minimize(by, point, tolerance, NEWTON_STEPS)
        if not optimum.converged or tolerance < LOOSE:
            return optimum
        return optimum._replace(position=optimum.position - optimum.step)  # a loose search ends on an untried step

    path = _Path(objective)
    first = descend(start, path)
    found, shape = ModeSearch(first, [], objective), _shape_if_central(objective, first)
    if not target.is_hierarchical and (shape or target.size <= FEW_UNKNOWNS):
        found = search(objective, first, descend)
        if shape is None or found.best.value < first.value - LOOSE:
            shape = _shape_if_central(objective, found.best)
    if not target.is_hierarchical and _is_mode(target, found.best):
        refuse_runaway(objective, found.best)
    if shape is None:
        return _by_lower_bound(path)
    highest = found.best.value + NEGLIGIBLE + target.size
    modes = [mode.position for mode in (found.best, *found.others) if mode.converged and mode.value < highest]
    return Approach(np.array(modes), *shape, found.is_confirmed)


def _is_mode(target: Target, optimum: Optimum) -> bool:
    return optimum.converged and not target.gradient_error(below=optimum.value - LOOSE)


def _shape_if_central(objective: NewtonObjective, mode: Optimum) -> tuple[np.ndarray, np.ndarray | None] | None:
    """The scale and any Hessian at a mode, or None unless the mean lies near it.

    The gradient averages to zero over the posterior. Averaged around the mode, it shows how far off the mean is.
    """
    target = objective.target
    if not _is_mode(target, mode):
        return None
    hessian = objective.hessian(mode.position) if target.size <= NEWTON_LIMIT else None
    scale = objective.units(mode.position) if hessian is None else scaled_spectrum(hessian)[2]
    # A hierarchy's own scales are left out. They are too wide at the mode, but that is no trap, and warm-up mends it.
    spread = np.where(_scales_of_priors(target, mode.position), 0, scale)
    normals = balanced_normals(POINTS, target.size, np.random.default_rng(0))
    energies, gradients = target.evaluate_many(mode.position + spread * normals)
    is_defined = np.isfinite(energies) & np.isfinite(gradients).all(1)  # beyond an edge of the support, none is
    shift = spread * (gradients[is_defined] - target.evaluate(mode.position)[1]).sum(0) / POINTS
    return (scale, hessian) if is_defined.any() and np.abs(shift).max() < MAX_SHIFT else None


def _scales_of_priors(target: Target, position: np.ndarray) -> np.ndarray:
    """The coordinates of those parameters that set the scale of another's prior."""
    if not target.is_hierarchical:
        return np.zeros(target.size, bool)
    moves = np.zeros((1 + len(target.layout.spans), target.size))
    for move, span in zip(moves[1:], target.layout.spans.values(), strict=True):
        move[span] = 1
    log_scales = target.constrain(position + moves[None]).log_scales[0]
    return np.asarray(moves[np.any(log_scales != log_scales[0], axis=1)].any(0))


@np.errstate(all="ignore")
def _by_lower_bound(path: _Path) -> Approach:
    """The means of rough mean-field Gaussians, fitted from a point on the path and from random ones."""
    target = path.objective.target
    normals = balanced_normals(POINTS, target.size, target.problem.rng)
    guesses = [_guess_on(path, normals)]
    guesses += [first_guess(target, random_start(target), np.ones(target.size), normals) for _ in range(RANDOM_STARTS)]
    target.forget_broken_gradients()  # one that was met deep in a spike is overflow
    gaussians = [_roughly_fitted(target, guess, normals) for guess in guesses]
    bounds = np.array([lower_bound(target, gaussian, normals) for gaussian in gaussians])
    order = np.argsort(-bounds)
    best = gaussians[order[0]]
    if error := target.gradient_error(below=target.evaluate(best.mean)[0] - SETTLED):
        raise error
    kept = order[bounds[order] >= bounds.max() - NEGLIGIBLE]
    return Approach(np.array([gaussians[number].mean for number in kept]), best.root)


def _guess_on(path: _Path, normals: np.ndarray) -> Gaussian:
    """The first Gaussian along the path whose bound is within one for each unknown of the best.

    By then the units are right. Later ones are nearer the spike, out of which the bound rises only slowly.
    """
    target = path.objective.target
    places = np.unique(np.geomspace(1, len(path.points), PATH_POINTS).round().astype(int)) - 1
    points = [path.points[place] for place in places]
    guesses = [first_guess(target, point, path.objective.units(point), normals) for point in points]
    bounds = np.array([lower_bound(target, guess, normals) for guess in guesses])
    return guesses[int(np.argmax(bounds >= bounds.max() - target.size))]


def _roughly_fitted(target: Target, gaussian: Gaussian, normals: np.ndarray) -> Gaussian:
    for _ in range(ROUNDS):
        gaussian, gain = improve(target, gaussian, normals, STEPS, LEAST_GAIN)
        if gain < SETTLED:
            break
    return gaussian
