"""The exact posterior of linear regression under Normal or flat priors.

Given the noise σ it is Gaussian, with precision ZᵀZ / σ² + P (Bishop 2006, section 3.3). One basis diagonalises both
terms. Along its axes the precision is λ (σ₀ / σ)² + 1 - λ, where λ is the data's share of it at a reference noise σ₀.
So those Gaussians share their axes, and any prior on σ is integrated out by quadrature in log σ.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bayesml.distributions import Distribution
from bayesml.distributions.base import compiled_log_density
from bayesml.errors import NoEstimateError
from bayesml.inference import nuts
from bayesml.inference.gaussian import Gaussian
from bayesml.inference.sampling import independent_draws
from bayesml.models.linear.design import Basis, Design
from bayesml.models.linear.engines import LinearFit, laplace, log_evidence, one_component
from bayesml.models.linear.evidence import maximise_evidence, residual_squares
from bayesml.models.linear.mode import find_mode, stalled
from bayesml.models.linear.objective import DENSE_LIMIT, LinearObjective
from bayesml.models.linear.penalty import Penalty
from bayesml.models.linear.posterior import NOISE_NODES, Components, NullSpace
from bayesml.models.linear.steps import NewtonSolver
from bayesml.models.linear.wide import FIXED_NOISE
from bayesml.numerics.linalg import TINY
from bayesml.numerics.shards import has_peers
from bayesml.posterior import Posterior

LOWEST, HIGHEST = -11, 30  # log(σ / σ₀). Below, rounding in λ would show; mass that reaches the top is improper
NEGLIGIBLE_DEPTH = 25  # a node this far below the peak's log density holds 1e-11 of the mass
WELL_FILLED, MAX_ZOOMS = 0.8, 12  # the grid is narrowed until this share of its nodes hold mass
UNSEEN = 1e-12  # a λ that is only rounding: the data say nothing along that axis


def fit(linear: LinearFit) -> Posterior:
    """The exact posterior, or else the diagonal Laplace approximation where rows and columns are both many."""
    if _has_closed_form(linear):
        return _exact(linear)
    if linear.priors.noise_prior is None:
        return laplace(linear)[0]
    data = linear.problem.data
    linear.state = maximise_evidence(linear.solver, data, linear.state, learn_scale=False, learn_noise=True)
    posterior = laplace(linear)[0]
    return dataclasses.replace(posterior, findings={"approximation": posterior.findings["approximation"] + FIXED_NOISE})


def fit_draws(linear: LinearFit) -> Posterior:
    """Independent draws from the closed form, or NUTS where there is none."""
    if not _has_closed_form(linear):
        return nuts.fit(linear.problem)
    return independent_draws(_exact(linear), linear.problem.method)


def _has_closed_form(linear: LinearFit) -> bool:
    """Whether there is a Hessian, or else a `RowSpace` with no array larger than X or than the largest Hessian."""
    objective, design = linear.objective, linear.objective.design
    if not objective.is_wide:
        return True
    size = max(design.n_rows, NOISE_NODES) * len(design.basis.scale)  # of the axes, or of the components' means
    reduced_size = design.n_rows + 2  # with the anchor and the intercept
    is_small = reduced_size <= DENSE_LIMIT and size <= max(design.matrix.size, DENSE_LIMIT**2)
    return is_small and not (objective.has_flat_prior or objective.earlier or linear.state.is_batch or has_peers())


def _exact(linear: LinearFit) -> Posterior:
    """The exact posterior. That of a wide model is found in its row space, and lifted back."""
    solver, state, space = linear.solver, linear.state, None
    if linear.objective.is_wide:
        space = RowSpace.of(linear.objective)
        solver, state = NewtonSolver(space.objective, needs_factor=True), dataclasses.replace(state, start=None)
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
    if space:
        means, _, axes, _, _ = components
        assert axes is not None
        components = components._replace(means=space.lift(means, space.offset), axes=space.lift(axes))
        mode = mode._replace(position=space.lift(mode.position, space.offset).ravel())
        linear.objective.noise = objective.noise
        information = linear.information(mode.position)  # a stream that goes on from here keeps a diagonal
    representation = linear.representation(components, space.null_space if space else None)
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


class RowSpace(NamedTuple):
    """A linear regression with few rows and many columns, reduced to one with about as many columns as rows.

    Let the prior's sds be the diagonal of S, and let the columns of V be an orthonormal basis for the rows of Z S. The
    likelihood sees the coefficients w only through c = Vᵀ S⁻¹ w, whose prior has unit covariance. So c has the
    posterior of a regression on Z S V, with the same evidence, and the rest of w keeps its prior:

        Cov(w) = S V Cov(c) Vᵀ S + S (I - V Vᵀ) S.

    This is the Woodbury identity, in a form that also allows a flat intercept. It takes memory of rows × columns.
    """

    objective: LinearObjective
    null_space: NullSpace
    offset: np.ndarray  # the prior's mean, within the null space

    @classmethod
    def of(cls, whole: LinearObjective) -> RowSpace:
        prior, count = whole.penalty, len(whole.design.basis.scale)
        sd, rows = prior.precision[:count] ** -0.5, whole.design.standardised()
        if prior.anchor is not None:  # the intercept's prior sees the coefficients as one more row would
            rows = np.vstack([rows, prior.anchor])
        rows *= sd.T
        axes, triangle = np.linalg.qr(rows.T)
        size, mean = len(triangle), axes.T @ (prior.mean[:count] / sd)
        axes *= sd
        means = np.vstack([mean, prior.mean[count:]])
        precisions = np.vstack([np.ones((size, 1)), prior.precision[count:]])
        penalty = Penalty(means, precisions, None if prior.anchor is None else triangle[:, -1], (), prior.has_intercept)
        basis = Basis(np.zeros(size), np.ones(size), np.zeros(size), prior.has_intercept)
        design = Design(triangle.T[: whole.design.n_rows], basis)
        reduced = LinearObjective(design, whole.terms, penalty, whole.target, whole.noise)
        intercept_row = (0, int(prior.has_intercept)), (0, 0)
        null_space = NullSpace(np.pad(sd, intercept_row), np.pad(axes, intercept_row))
        return cls(reduced, null_space, np.pad(prior.mean[:count] - axes @ mean, intercept_row))

    def lift(self, reduced: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """Directions in the reduced coefficients as (basis size, 1, directions). With the offset they are points."""
        axes, columns = self.null_space.row_space, reduced.reshape(len(reduced), -1)
        lifted = axes @ columns[: axes.shape[1]] + offset
        if self.objective.penalty.has_intercept:
            lifted[-1] = columns[-1]
        return lifted[:, None]
