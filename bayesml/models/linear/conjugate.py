"""The exact posterior of linear regression under Normal or flat priors.

Given the noise it is Gaussian. One basis diagonalises both the data's and the prior's precision, so those Gaussians
share their axes, and any prior on the noise is integrated out by quadrature in one dimension.
"""

import dataclasses

import numpy as np
from scipy.special import logsumexp

from bayesml.distributions import Distribution
from bayesml.distributions.base import compiled_log_density
from bayesml.errors import NoEstimateError
from bayesml.inference import nuts
from bayesml.inference.diagnostics import judge
from bayesml.inference.methods import MCMC
from bayesml.inference.problem import Problem
from bayesml.inference.sampling import independent_shape, sampled
from bayesml.models.linear.engines import LinearFit, laplace, stalled
from bayesml.models.linear.evidence import maximise_evidence, residual_squares
from bayesml.models.linear.objective import DENSE_LIMIT
from bayesml.models.linear.posterior import Components, GaussianCoefficients
from bayesml.numerics.linalg import covariance_root
from bayesml.posterior import Posterior
from bayesml.posterior.draws import Draws

NODES = 64


def fit(problem: Problem) -> Posterior:
    linear = LinearFit(problem)
    objective, prior = linear.objective, linear.linear.noise
    name = "laplace" if problem.method.name == "laplace" else "exact"
    objective.expect_factors()
    if not isinstance(prior, Distribution):
        return dataclasses.replace(laplace(linear).posterior, method=name)
    guess = linear.linear.guess
    maximise_evidence(objective, problem.data, learn_scale=False, learn_noise=True, start=guess and guess.position)
    if objective.size > DENSE_LIMIT:
        posterior = laplace(linear).posterior
        note = posterior.findings["approximation"] + " The noise is fixed at the value of greatest evidence."
        return dataclasses.replace(posterior, method=name, findings={"approximation": note})
    return _integrate_noise(linear, prior)


def _integrate_noise(linear: LinearFit, prior: Distribution) -> Posterior:
    objective, mode = linear.objective, linear.mode()
    reference, rows = objective.noise, objective.target.weight
    information = objective.information(mode.position)
    factor = objective.factor(mode.position, information)
    root = covariance_root(factor)
    from_data, rotation = np.linalg.eigh(root.T @ information @ root)
    from_data, axes = np.clip(from_data, 0, 1)[:, None], root @ rotation
    from_prior = np.sum(axes * objective.penalty.multiply(axes.reshape(len(axes), 1, -1))[:, 0], 0)[:, None]
    from_prior = np.maximum(from_prior, 1 - from_data)  # they differ where a very weak prior is lost to rounding
    (penalty,), pull = objective.penalty.evaluate(mode.position[:, None, None])
    # As the noise vanishes, any gap between the slope and minus the pull, or below the least squares, is magnified.
    is_seen, pull = from_data > 1e-12, (pull.ravel() @ axes)[:, None]
    slope = is_seen * ((objective.evaluate(mode.position)[1] @ axes)[:, None] - pull)
    explained = np.sum(slope[is_seen] ** 2 / from_data[is_seen])
    squares = max(residual_squares(objective, mode.position) / reference**2, explained)

    def given(log_noise: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log density of the data and the log noise, and the Gaussian's shift and variance along each axis."""
        ratio = (reference / np.exp(log_noise)) ** 2
        precision = from_data * ratio + from_prior
        shift = -(ratio * slope + pull) / precision
        energy = ratio * squares / 2 + penalty - np.sum(precision * shift**2 - np.log(precision), 0) / 2
        log_prior = np.asarray(compiled_log_density(prior, np.exp(log_noise))) + log_noise
        return log_prior - energy - rows * (log_noise + np.log(2 * np.pi) / 2), shift, 1 / precision

    lowest = np.log(reference) - 11  # below this, rounding in `from_data` would show
    low, high = lowest, np.log(reference) + 30
    for _ in range(12):  # zoom in on where the mass is
        grid = np.linspace(low, high, NODES)
        log_joint = given(grid)[0]
        held = np.flatnonzero(log_joint > log_joint.max() - 25)
        low, high = grid.take([held[0] - 1, held[-1] + 1], mode="clip")
        if len(held) > 0.8 * NODES:
            break
    if held[-1] == NODES - 1 and high > np.log(reference) + 29:
        raise NoEstimateError(
            "The posterior is improper: there are too few rows for flat priors on both the coefficients and the noise."
        )
    grid, spacing = np.linspace(low, high, NODES, retstep=True)
    log_joint, shift, variances = given(grid)
    weights = np.maximum(np.exp(log_joint - logsumexp(log_joint)), 1e-300)
    means = linear.working(mode.position[:, None] + axes @ shift)
    components = Components(means, variances, linear.working(axes), np.exp(grid), weights)
    log_normaliser, log_evidence = objective.penalty.log_normaliser, None
    if log_normaliser is not None and prior.is_proper:
        log_evidence = float(logsumexp(log_joint) + np.log(spacing) + log_normaliser - np.log(np.diag(factor)).sum())
    posterior = Posterior(linear.law(components), "exact", log_evidence=log_evidence, doubts=stalled(mode))
    return linear.remembering(posterior, mode, information)


def fit_draws(problem: Problem) -> Posterior:
    """No sampler is faster than independent draws from the closed form."""
    settings, exact = problem.method, fit(problem)
    assert isinstance(settings, MCMC)
    assert isinstance(exact.representation, GaussianCoefficients)
    if "approximation" in exact.findings:
        return nuts.fit(problem)
    values = exact.representation.independent_draws(independent_shape(settings))
    drawn = sampled(Draws(exact.representation.context, values), "independent draws", judge(values))
    return dataclasses.replace(drawn, state=exact.state)
