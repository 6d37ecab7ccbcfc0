"""The prior's scale and the noise, chosen by the evidence.

MacKay's fixed point sets each variance to a sum of squares over its effective degrees of freedom. Weak hyperpriors keep
both sane: a half-Cauchy on the scale, and a Gamma on the noise.
"""

import dataclasses

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.distributions.families import Family
from bayesml.models.linear.diagonal import DiagonalUpdate
from bayesml.models.linear.mode import find_mode
from bayesml.models.linear.objective import DENSE_LIMIT, LinearObjective
from bayesml.models.linear.priors import Guess
from bayesml.models.linear.state import Memory
from bayesml.models.settings import NOISE_SHAPE
from bayesml.numerics.linalg import covariance_root, dot
from bayesml.numerics.shards import total


def residual_squares(objective: LinearObjective, position: np.ndarray) -> float:
    """For a Gaussian likelihood. An exact fit counts as a very close one, so that the noise stays positive."""
    y, weights = objective.terms.y, objective.terms.weights
    residuals = y - objective.design.apply(position[:, None])[:, 0]
    earlier = 2 * objective.earlier.value if objective.earlier else 0.0
    if objective.earlier and not objective.earlier.is_diagonal:  # away from its origin, a diagonal can fall below zero
        earlier = 2 * objective.earlier.at(position[:, None, None])[0].item()
    floor = 1e-9 * objective.target.unit(centred=True) + 1e-12 * objective.target.unit(centred=False)
    return float(max(total(weights @ residuals**2) + earlier, objective.target.weight * floor**2))


def well_determined(objective: LinearObjective, position: np.ndarray) -> tuple[float, float]:
    """How many of the coefficients, and of all the parameters, the data determine more than the prior does."""
    precision = objective.penalty.precision.copy()
    intercepts = objective.shape[1] * objective.penalty.has_intercept
    count = objective.size - intercepts
    precision = np.append(precision.ravel()[:count], np.zeros(intercepts))
    if objective.needs_full_rank:
        determined = float(
            count - len(objective.penalty.free_levels) + (bool(objective.penalty.free_levels) and not intercepts)
        )
    elif isinstance(objective, DiagonalUpdate):
        determined = count - np.sum(precision / (objective.sharpness * objective.earlier.curvature.ravel() + precision))
        return float(determined), min(float(determined) + intercepts, objective.earlier.weight)
    elif objective.size <= DENSE_LIMIT:
        determined = count - precision @ np.sum(covariance_root(objective.rough_factor(position)) ** 2, 1)
    elif objective.terms.family is Family.GAUSSIAN:  # a probe of the rows, which is exact where the fit is
        signs = np.random.default_rng(0).choice([-1.0, 1.0], objective.all_rows)[objective.first_row :]
        probe = (signs[: len(objective.terms.y)] * np.sqrt(objective.terms.weights * objective.sharpness))[:, None]
        image = objective.design.sweep(position[:, None], lambda rows, _: (probe[rows], None))[0].ravel()
        determined = dot(image, objective.solve(position, image, 1e-4)) - intercepts
    else:  # Hutchinson's estimate of the trace, whose relative error shrinks as the count grows
        probe = np.sqrt(precision) * np.random.default_rng(0).choice([-1.0, 1.0], objective.size)
        prior_only = np.divide(probe, precision, out=np.zeros_like(probe), where=precision > 0)
        explained = objective.curvature(position).multiply(prior_only.reshape(objective.shape)).ravel()
        determined = probe @ objective.solve(position, explained, 1e-2)
    return max(float(determined), 0.0), max(float(determined), 0.0) + intercepts


def moderation(objective: LinearObjective, data: Dataset, variances: np.ndarray) -> float:
    """The factor by which averaging over these variances shrinks a typical row's logits (MacKay 1992)."""
    basis = objective.design.basis
    if not objective.terms.family.has_labels:
        return 1.0
    squares = (data.features.magnitude(basis.has_intercept) / basis.scale) ** 2
    typical = dot(squares, variances.reshape(objective.shape).mean(1)[: len(squares)])
    return float(np.sqrt(1 + np.pi / 8 * typical * min(objective.shape[1], 2)))  # of a difference, among classes


def _best_scale(squares: float, determined: float) -> float:
    """The root of squares/s² - determined + (1 - s²)/(1 + s²), where the last term is the half-Cauchy's pull."""
    linear = squares + 1 - determined
    root = np.sqrt(linear**2 + 4 * squares * (determined + 1))
    return float(np.sqrt((linear + root) / (2 * (determined + 1)) if linear > 0 else 2 * squares / (root - linear)))


def _best_noise(squares: float, freedom: float, unit: float) -> float:
    """The root of squares/σ² - freedom + shape·(1 - σ/unit)."""
    scaled = np.roots([squares / unit**2, 0, NOISE_SHAPE - freedom, -NOISE_SHAPE])  # in unit/σ
    return unit / float(scaled.real.max())


def maximise_evidence(
    objective: LinearObjective, data: Dataset, learn_scale: bool, learn_noise: bool, start: np.ndarray | None = None
) -> tuple[float, Guess]:
    """The factor by which to stretch the coefficients' prior, and the noise and the mode that go with it."""
    base, position = objective.penalty, start
    unit = objective.target.unit(base.has_intercept) if learn_noise else 1.0
    # A Gaussian stream starts where one fit would, and so ends exactly where it would.
    resumes = isinstance(objective, DiagonalUpdate) or objective.terms.family is not Family.GAUSSIAN
    first_scale = (data.earlier.scale if resumes and isinstance(data.earlier, Memory) else None) or 0.5
    is_coef = (np.arange(len(base.mean)) < len(base.mean) - base.has_intercept)[:, None]
    logs, visited = np.log([first_scale if learn_scale else 1.0, objective.noise]), []
    objective.expect_factors()
    for _ in range(60):
        scale, objective.noise = np.exp(logs).tolist()
        objective.penalty = dataclasses.replace(base, precision=base.precision / np.where(is_coef, scale**2, 1))
        if isinstance(objective, DiagonalUpdate):  # a batch behind, which spares every solve
            position = objective.before_batch()[0].ravel()
        else:
            position = find_mode(objective, data, position, "The posterior", tolerance=1e-4).position
        coefficients, parameters = well_determined(objective, position)
        wanted = logs.copy()
        if learn_scale:
            squares = np.sum(is_coef * base.precision * (position.reshape(objective.shape) - base.mean) ** 2)
            # A wide classifier's mean lies beyond its mode. In a stream, this allowance would feed on itself.
            if objective.size > DENSE_LIMIT and not objective.earlier:
                squares *= moderation(objective, data, 1 / objective.diagonal(position))
            wanted[0] = np.log(max(_best_scale(squares, coefficients), 1e-8))
        if learn_noise:
            noise = _best_noise(residual_squares(objective, position), objective.target.weight - parameters, unit)
            # In an exact fit, less noise would drown the prior of the directions that the data do not see.
            is_prior_needed = not objective.needs_full_rank and parameters < objective.size - 0.5
            wanted[1] = np.log(max(noise, 1e-5 * unit * is_prior_needed))
        change = wanted - logs
        if np.abs(change).max() < 2e-3:
            break
        visited.append((logs, change))
        logs = logs + _step(np.array(visited[-1 - learn_scale - learn_noise :]))
    assert position is not None
    return scale, Guess(position, objective.noise, scale if learn_scale else None)


def _step(visited: np.ndarray) -> np.ndarray:
    """The plain iteration creeps where the evidence is flat. This lengthens its step by the rates seen so far."""
    change, (moved, turned) = visited[-1, 1], np.diff(visited, axis=0).transpose(1, 2, 0)
    rates, axes = np.linalg.eig(np.eye(2) + (moved + turned) @ -np.linalg.pinv(turned, 1e-3))
    if np.iscomplex(rates).any() or np.linalg.cond(axes) > 1e3:
        return change
    step = (axes * np.where(rates.real > 0, np.clip(rates.real, 0.5, 20), 2) @ np.linalg.solve(axes, change)).real
    return step / max(np.abs(step).max() / max(np.abs(change).max(), 1.0), 1.0)
