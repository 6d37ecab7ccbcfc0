"""The prior's scale s and the noise σ, chosen by the evidence (MacKay 1992, "Bayesian interpolation").

With the prior's precision P / s² and the Hessian H at the mode w, the data determine γ = d - tr(H⁻¹ P) / s² of the d
coefficients. The Laplace evidence is stationary where

    s² = (w - m)ᵀ P (w - m) / γ    and    σ² = (sum of squared residuals) / (rows - γ),

and these are iterated. Weak hyperpriors keep both sane: a half-Cauchy on the scale, and a Gamma on the noise.

Unless rows far outnumber coefficients, Laplace's evidence for a classifier favours too small a scale. That of
expectation propagation is stationary at the same equation, with w the mean and H from the sites.
"""

import dataclasses

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.moments import ROUNDING
from bayesml.models.linear.covariance import Covariance, eliminated
from bayesml.models.linear.diagonal import before_batch, is_diagonal_update
from bayesml.models.linear.mode import find_mode
from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.penalty import Penalty
from bayesml.models.linear.propagation import Propagation
from bayesml.models.linear.state import LinearState
from bayesml.models.linear.steps import NewtonSolver
from bayesml.models.linear.tilted import GUMBEL_VARIANCE
from bayesml.models.settings import NOISE_SHAPE
from bayesml.numerics.linalg import TINY, covariance_root, dot
from bayesml.numerics.shards import total

FIRST_SCALE = 0.5  # within the half-Cauchy's bulk, and on the tight side, where the first mode is quick to find
LEAST_SCALE = 1e-8  # keeps its logarithm finite where the mode is the prior's mean
LEAST_NOISE = 1e-5  # of the spread of y. In an exact fit, less would drown the prior of the directions not seen
SPREAD_FLOOR = 1e-9  # of y's spread: smaller residuals are taken for the rounding of a solve
SETTLED, MAX_ROUNDS = 2e-3, 60  # a change of 0.2% is far inside the uncertainty of either value
MODE_TOLERANCE = 1e-4  # on the decrement: a mode within 0.01 sds is enough to steer by
ROW_PROBE_TOLERANCE = 1e-4  # of the solve for a probe of the rows: rows - γ may be a small difference
PROBE_TOLERANCE = 1e-2  # and for a probe of the coefficients, whose own error is about as large
ILL_CONDITIONED = 1e3  # past this, the last few rounds say too little to extrapolate from
LEAST_STRETCH, MOST_STRETCH, BLIND_STRETCH = 0.5, 20, 2  # of a plain step: fewer rounds, against overshooting
FEW_BESIDE_BLOCK = 16  # columns beside a diagonal block. Eliminating it then costs no more than a probe
NEGLIGIBLE_VARIANCE = 0.1  # of a typical row's logit: averaging over it moves the mean 2% beyond the mode
SHARPEST = 10  # a logit's variance over that of the link's own noise. Past this the labels are all but deterministic
ROUGH_MODE = 1e-6  # on the decrement, for each coefficient: the first mode is only a start
SETTLED_SCALE = 0.03  # of a classifier's: about the error of its sites


def unfloored_squares(objective: LinearObjective, position: np.ndarray) -> float:
    """A linear regression's sum of squared residuals, over all its batches."""
    y, weights = objective.terms.y, objective.terms.weights
    residuals = y - objective.design.apply(position)
    earlier = 2 * objective.earlier.value if objective.earlier else 0.0
    if objective.earlier and not objective.earlier.is_diagonal:  # away from its origin, a diagonal can fall below zero
        earlier = 2 * objective.earlier.at(position[:, None, None])[0].item()
    return float(max(total(weights @ residuals**2) + earlier, 0))


def residual_squares(objective: LinearObjective, position: np.ndarray) -> float:
    """The sum of squares from which the noise is learned. An exact fit counts as a very close one, so that σ > 0."""
    target = objective.target
    floor = SPREAD_FLOOR * target.unit(centred=True) + ROUNDING * target.unit(centred=False)
    return max(unfloored_squares(objective, position), target.weight * floor**2)


def well_determined(solver: NewtonSolver, position: np.ndarray) -> tuple[float, float]:
    """γ: how many of the coefficients, and of all the parameters, the data determine more than the prior does.

    Where there is no Hessian, the trace is estimated from one vector of random signs (Hutchinson 1990).
    """
    objective, penalty = solver.objective, solver.objective.penalty
    intercepts = objective.shape[1] * penalty.has_intercept
    count = objective.size - intercepts
    precision = (penalty.precision * penalty.is_coef).ravel()
    if objective.has_flat_prior:  # each column of levels loses one, but with no intercept they share its job
        determined = float(count - len(penalty.free_levels) + (bool(penalty.free_levels) and not intercepts))
    elif not objective.is_wide:
        factor = objective.factor(position) if solver.state.factor is None else solver.state.factor  # a rough one does
        determined = count - precision @ np.sum(covariance_root(factor) ** 2, 1)
    elif objective.earlier:
        from_data = objective.noise_precision * objective.earlier.curvature.ravel()
        determined = float(count - np.sum(precision / (from_data + precision)))
        return determined, min(determined + intercepts, objective.earlier.weight)
    elif covariance := eliminated(objective, position, FEW_BESIDE_BLOCK):
        determined = count - precision @ covariance.variances().ravel()
    elif objective.is_gaussian:  # the trace of the hat matrix, for which a probe is exact where the fit is
        signs = _random_signs(objective.all_rows)[objective.first_row :][: objective.design.n_rows]
        probe = (signs * np.sqrt(objective.terms.weights * objective.noise_precision))[:, None]
        image = objective.design.transposed(probe).ravel()
        determined = dot(image, solver.solve(position, image, ROW_PROBE_TOLERANCE)) - intercepts
    else:
        probe = np.sqrt(precision) * _random_signs(objective.size)
        prior_only = np.divide(probe, precision, out=np.zeros_like(probe), where=precision > 0)
        explained = objective.curvature(position).multiply(prior_only.reshape(*objective.shape, 1)).ravel()
        determined = probe @ solver.solve(position, explained, PROBE_TOLERANCE)
    return max(float(determined), 0.0), max(float(determined), 0.0) + intercepts


def _random_signs(count: int) -> np.ndarray:
    """The same signs in every round, so that the iteration has a fixed point."""
    return np.random.default_rng(0).choice([-1.0, 1.0], count)


def _best_scale(base: Penalty, position: np.ndarray, determined: float, usual: float) -> float:
    """The root of squares/s² - determined + (1 - s²)/(1 + s²), in units of the half-Cauchy's scale, `usual`."""
    squares = np.sum(base.is_coef * base.precision * (position.reshape(base.mean.shape) - base.mean) ** 2) / usual**2
    linear = squares + 1 - determined
    root = np.sqrt(linear**2 + 4 * squares * (determined + 1))
    variance = (linear + root) / (2 * (determined + 1)) if linear > 0 else 2 * squares / (root - linear)
    return max(usual * float(np.sqrt(variance)), LEAST_SCALE)


def _best_noise(squares: float, freedom: float, unit: float) -> float:
    """The root of squares/σ² - freedom + shape·(1 - σ/unit), whose last term comes from the Gamma."""
    scaled = np.roots([squares / unit**2, 0, NOISE_SHAPE - freedom, -NOISE_SHAPE])  # in unit/σ
    return unit / float(scaled.real.max())


def maximise_evidence(
    solver: NewtonSolver,
    data: Dataset,
    state: LinearState,
    learn_scale: bool,
    learn_noise: bool,
    usual_scale: float = 1.0,
) -> LinearState:
    """The state with the best scale and noise, and the mode that goes with them. The objective is left at those."""
    objective, position = solver.objective, state.start
    base = objective.penalty
    unit = objective.target.unit(base.has_intercept) if learn_noise else 1.0
    # An exact stream starts where one fit would, and so ends exactly where it would.
    resumes = is_diagonal_update(objective) or not objective.is_gaussian
    first_scale = state.scale if resumes and state.scale else FIRST_SCALE
    logs, visited = np.log([first_scale if learn_scale else 1.0, objective.noise]), []
    for _ in range(MAX_ROUNDS):
        scale, objective.noise = np.exp(logs).tolist()
        objective.penalty = base.scaled(scale)
        if is_diagonal_update(objective):  # a batch behind, which spares every solve
            position = before_batch(objective)[0].ravel()
        else:
            position = find_mode(solver, data, position, "The posterior", MODE_TOLERANCE).position
        coefficients, parameters = well_determined(solver, position)
        wanted = logs.copy()
        if learn_scale:
            wanted[0] = np.log(_best_scale(base, position, coefficients, usual_scale))
        if learn_noise:
            noise = _best_noise(residual_squares(objective, position), objective.target.weight - parameters, unit)
            is_prior_needed = not objective.has_flat_prior and parameters < objective.size - 0.5
            wanted[1] = np.log(max(noise, LEAST_NOISE * unit) if is_prior_needed else noise)
        change = wanted - logs
        if np.abs(change).max() < SETTLED:
            break
        visited.append((logs, change))
        logs = logs + _accelerated(np.array(visited[-(1 + learn_scale + learn_noise) :]))
    learned = scale if learn_scale else state.scale
    return dataclasses.replace(state, start=position, noise=objective.noise, scale=learned)


def maximise_classifier_evidence(solver: NewtonSolver, data: Dataset, state: LinearState) -> LinearState:
    """The state with a classifier's best scale: by Laplace where mode and mean agree, and otherwise by propagation.

    Few rows of many columns say next to nothing of the scale. So the half-Cauchy is narrowed until, at its median, the
    logits vary no more than the link's own noise does.

    On separable data the evidence levels off as the scale grows. The search stops where the logits' variance reaches
    `SHARPEST`, since a wider prior would change little but the size of the numbers. It stops sooner if rows are so
    few that they would be separable anyway.
    """
    objective, base = solver.objective, solver.objective.penalty
    link_variance = GUMBEL_VARIANCE * (2 if objective.shape[1] == 1 else 1)
    most_variance = min(SHARPEST, objective.target.weight / 2) * link_variance
    coef_variances = np.divide(1, base.precision, out=np.zeros(base.mean.shape), where=base.is_coef)
    prior_variance = total(objective.terms.weights @ objective.design.apply_squared(coef_variances).mean(1))
    safe_scale = np.sqrt(most_variance * objective.target.weight / max(prior_variance, TINY))  # no posterior is wider
    usual_scale = min(1.0, safe_scale * np.sqrt(link_variance / most_variance))
    scale = min(FIRST_SCALE, usual_scale, safe_scale)  # a search on flat evidence ends where it starts
    objective.penalty = base.scaled(scale)
    position = find_mode(solver, data, None, "The posterior", ROUGH_MODE * objective.size).position
    if _has_central_mode(solver, position):
        objective.penalty = base
        state = maximise_evidence(solver, data, dataclasses.replace(state, start=position), True, False, usual_scale)
        assert state.start is not None
        position, scale = state.start, state.scale or scale
        if _has_central_mode(solver, position):
            return state
    propagation = Propagation(solver, position)
    visited: list[tuple[float, float]] = []
    for _ in range(MAX_ROUNDS):
        covariance, is_steady = propagation.sweep()
        coefficients = max(propagation.determined - _determined_intercepts(objective, covariance), 0)
        typical_variance = propagation.determined / total(objective.terms.weights @ propagation.sites.trace)
        widest = max(scale * np.sqrt(most_variance / max(typical_variance, TINY)), safe_scale)
        visited.append(
            (np.log(scale), np.log(_best_scale(base, propagation.position, coefficients, usual_scale) / scale))
        )
        step = min(_stretched(visited), np.log(widest / scale))
        if is_steady and abs(step) < SETTLED_SCALE:
            break
        scale *= np.exp(step)
        objective.penalty = base.scaled(scale)
        propagation.update_means()
    return dataclasses.replace(state, start=propagation.position, scale=float(scale), cavities=propagation.cavities)


def _has_central_mode(solver: NewtonSolver, position: np.ndarray) -> bool:
    """Whether the mode is near the mean. The logits' variance, averaged by curvature, is γ over the whole curvature."""
    curvature = total(solver.objective.curvature(position).own().sum())
    return bool(well_determined(solver, position)[1] < NEGLIGIBLE_VARIANCE * curvature)


def _determined_intercepts(objective: LinearObjective, covariance: Covariance) -> float:
    """The intercepts' part of γ. The data cannot see a shift of all classes."""
    penalty = objective.penalty
    if not penalty.has_intercept:
        return 0.0
    from_prior = penalty.precision[-1] @ np.sum(covariance.axes[-1] ** 2, -1) + penalty.has_gauge
    return objective.shape[1] - float(from_prior)


def _stretched(visited: list[tuple[float, float]]) -> float:
    """The next step in log s alone, from each value so far and the plain step there."""
    points = np.array([[[place, 0], [change, 0]] for place, change in visited[-2:]])
    return float(_accelerated(points)[0])


def _accelerated(visited: np.ndarray) -> np.ndarray:
    """The next step in (log s, log σ), from the last few points and the plain step at each.

    The plain iteration creeps where the evidence is flat. The secant method says how far to stretch it along each of
    its own axes. The result is no longer than the plain step, or than a factor of e.
    """
    change, (moved, turned) = visited[-1, 1], np.diff(visited, axis=0).transpose(1, 2, 0)
    stretches, axes = np.linalg.eig(np.eye(2) - (moved + turned) @ np.linalg.pinv(turned, 1 / ILL_CONDITIONED))
    if np.iscomplex(stretches).any() or np.linalg.cond(axes) > ILL_CONDITIONED:
        return change
    stretches = np.where(stretches.real > 0, np.clip(stretches.real, LEAST_STRETCH, MOST_STRETCH), BLIND_STRETCH)
    step = (axes * stretches @ np.linalg.solve(axes, change)).real
    return step / max(np.abs(step).max() / max(np.abs(change).max(), 1.0), 1.0)
