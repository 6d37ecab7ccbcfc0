"""The exact posterior of linear regression under Normal or flat priors.

Given the noise σ it is Gaussian, with precision ZᵀZ / σ² + P (Bishop 2006, section 3.3). One basis diagonalises both
terms. Along its axes the precision is λ (σ₀ / σ)² + 1 - λ, where λ is the data's share of it at a reference noise σ₀.
So those Gaussians share their axes, and any prior on σ is integrated out by quadrature in log σ.
"""

import dataclasses

import numpy as np
from scipy.special import logsumexp

from bayesml.distributions import Distribution
from bayesml.distributions.base import compiled_log_density
from bayesml.errors import NoEstimateError
from bayesml.inference import nuts
from bayesml.inference.gaussian import Gaussian
from bayesml.inference.sampling import independent_draws
from bayesml.models.linear import approximations
from bayesml.models.linear.engines import LinearFit, log_evidence, one_component
from bayesml.models.linear.evidence import maximise_evidence, residual_squares
from bayesml.models.linear.mode import find_mode, stalled
from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.posterior import NOISE_NODES, Components
from bayesml.models.linear.reduction import Reduction, reduced
from bayesml.models.linear.steps import NewtonSolver
from bayesml.numerics.linalg import TINY
from bayesml.posterior import Posterior

LOWEST, HIGHEST = -11, 30  # log(σ / σ₀). Below, rounding in λ would show; mass that reaches the top is improper
NEGLIGIBLE_DEPTH = 25  # a node this far below the peak's log density holds 1e-11 of the mass
WELL_FILLED, MAX_ZOOMS = 0.8, 12  # the grid is narrowed until this share of its nodes hold mass
UNSEEN = 1e-12  # a λ that is only rounding: the data say nothing along that axis
FIXED_NOISE = "noise is fixed at the value of greatest evidence."


def fit(linear: LinearFit) -> Posterior:
    """The exact posterior. Where even the reduced model is too wide for a Hessian, that at the best noise."""
    reduction = _reduction(linear)
    if not reduction.objective.is_wide:
        return _exact(linear, reduction)
    if linear.priors.noise_prior is None:
        posterior = approximations.fit(linear)
        is_exact = "approximation" not in posterior.findings and linear.problem.method.name != "laplace"
        return dataclasses.replace(posterior, method="exact") if is_exact else posterior
    data = linear.problem.data
    linear.state = maximise_evidence(linear.solver, data, linear.state, learn_scale=False, learn_noise=True)
    posterior = approximations.fit(linear)
    note = f"{found} The {FIXED_NOISE}" if (found := posterior.findings.get("approximation")) else f"the {FIXED_NOISE}"
    return dataclasses.replace(posterior, findings={"approximation": note}, log_evidence=None)


def fit_draws(linear: LinearFit) -> Posterior:
    """Independent draws from the closed form, or NUTS where there is none."""
    reduction = _reduction(linear)
    if reduction.objective.is_wide:
        return nuts.fit(linear.problem)
    return independent_draws(_exact(linear, reduction), linear.problem.method)


def _reduction(linear: LinearFit) -> Reduction:
    """Where there is a Hessian, the posterior is kept in that form, which holds nothing of single rows."""
    return reduced(linear.objective) if linear.objective.is_wide else Reduction(linear.objective)


def _exact(linear: LinearFit, reduction: Reduction) -> Posterior:
    """The exact posterior, found in the reduced model."""
    solver, state = linear.solver, linear.state
    if reduction.span:
        solver, state = NewtonSolver(reduction.objective, needs_factor=True), dataclasses.replace(state, start=None)
    objective, data, noise_prior = solver.objective, linear.problem.data, linear.priors.noise_prior
    if noise_prior is not None:  # the noise of greatest evidence is the reference
        state = maximise_evidence(solver, data, state, learn_scale=False, learn_noise=True)
    mode = find_mode(solver, data, state.start, "The posterior")
    information = objective.information(mode.position)
    gaussian = Gaussian.at_mode(mode.position, objective.factor(mode.position, information))
    if noise_prior is None:
        components = one_component(objective, mode.position, np.ones((objective.size, 1)), gaussian.root)
        evidence = log_evidence(objective, gaussian, mode.value)
    else:
        components, evidence = _integrate_noise(objective, gaussian, information, noise_prior)
    if reduction.span:  # a stream that goes on from here keeps a diagonal
        linear.objective.noise, information = objective.noise, linear.information(mode.position, objective)
        mode = mode._replace(position=reduction.position(mode.position))
    representation = linear.representation(components, reduction.null_space, reduction.span)
    method = "laplace" if linear.problem.method.name == "laplace" else "exact"
    return linear.with_state(Posterior(representation, method, {}, evidence, stalled(mode)), mode, information)


def _integrate_noise(
    objective: LinearObjective, gaussian: Gaussian, information: np.ndarray, prior: Distribution
) -> tuple[Components, float | None]:
    """The mixture over the noise and its log evidence, from the Gaussian posterior at the reference noise."""
    reference, rows, (mode, root, _) = objective.noise, objective.target.weight, gaussian
    from_data, rotation = np.linalg.eigh(root.T @ information @ root)
    from_data, axes = np.clip(from_data, 0, 1)[:, None], root @ rotation
    from_prior = np.sum(axes * objective.penalty.multiply(axes.reshape(len(axes), 1, -1))[:, 0], 0)[:, None]
    from_prior = np.maximum(from_prior, 1 - from_data)  # they differ where a very weak prior is lost to rounding
    (penalty,), penalty_gradient = objective.penalty.evaluate(mode[:, None, None])
    # As the noise vanishes it magnifies any rounding in the sum of the two gradients, or below the least squares.
    is_seen, prior_gradient = from_data > UNSEEN, (penalty_gradient.ravel() @ axes)[:, None]
    loss_gradient = is_seen * ((objective.evaluate(mode)[1] @ axes)[:, None] - prior_gradient)
    explained = np.sum(loss_gradient[is_seen] ** 2 / from_data[is_seen])
    squares = max(residual_squares(objective, mode) / reference**2, explained)

    def given(log_noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log density of the data and the log noise, and the Gaussian's shift and variance along each axis."""
        ratio = (reference / np.exp(log_noise)) ** 2
        precision = from_data * ratio + from_prior
        shift = -(ratio * loss_gradient + prior_gradient) / precision
        energy = ratio * squares / 2 + penalty - np.sum(precision * shift**2 - np.log(precision), 0) / 2
        log_prior = np.asarray(compiled_log_density(prior, np.exp(log_noise))) + log_noise
        return log_prior - energy - rows * (log_noise + np.log(2 * np.pi) / 2), shift, 1 / precision

    low, high = np.log(reference) + LOWEST, np.log(reference) + HIGHEST
    for _ in range(MAX_ZOOMS):
        grid = np.linspace(low, high, NOISE_NODES)
        log_joint = given(grid)[0]
        held = np.flatnonzero(log_joint > log_joint.max() - NEGLIGIBLE_DEPTH)
        low, high = grid.take([held[0] - 1, held[-1] + 1], mode="clip")
        if len(held) > WELL_FILLED * NOISE_NODES:
            break
    if held[-1] == NOISE_NODES - 1 and high > np.log(reference) + HIGHEST - 1:
        raise NoEstimateError(
            "The posterior is improper: there are too few rows for flat priors on both the coefficients and the noise."
        )
    grid, spacing = np.linspace(low, high, NOISE_NODES, retstep=True)
    log_joint, shift, variances = given(grid)
    weights = np.maximum(np.exp(log_joint - logsumexp(log_joint)), TINY)
    means = objective.working(mode[:, None] + axes @ shift)
    evidence = log_evidence(objective, gaussian, -logsumexp(log_joint) - np.log(spacing)) if prior.is_proper else None
    return Components(means, variances, objective.working(axes), np.exp(grid), weights), evidence
