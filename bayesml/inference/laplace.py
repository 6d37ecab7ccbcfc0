"""The Laplace approximation for any declared model."""

import math
from typing import NamedTuple

import numpy as np

from bayesml.core.errors import NoEstimateError, listing
from bayesml.core.linalg import balanced_normals, cholesky, covariance_root, flat_coordinates
from bayesml.inference.importance import Check, check_weights
from bayesml.inference.mode import HESSIAN_LIMIT, find_mode
from bayesml.inference.problem import Problem
from bayesml.inference.start import check_rows, random_start
from bayesml.inference.target import Target
from bayesml.posterior import Posterior
from bayesml.posterior.draws import Draws
from bayesml.posterior.law import DRAWS


class Gaussian(NamedTuple):
    """A Gaussian over the unconstrained vector."""

    mean: np.ndarray
    root: np.ndarray  # of the covariance: a matrix, or a vector of standard deviations

    def at(self, normals: np.ndarray) -> np.ndarray:
        return self.mean + (normals * self.root if self.root.ndim == 1 else normals @ self.root.T)

    @property
    def log_volume(self) -> float:
        log_determinant = np.log(self.root).sum() if self.root.ndim == 1 else np.linalg.slogdet(self.root)[1]
        return float(log_determinant + len(self.mean) / 2 * np.log(2 * np.pi))


def draw_and_check(target: Target, gaussian: Gaussian, by_row: bool) -> tuple[Draws, Check, np.ndarray]:
    """Draws of the model's parameters, their check, and the log importance weights behind it."""
    rng = target.problem.rng
    normals = rng.permutation(balanced_normals(math.prod(DRAWS), target.size, rng))
    positions = gaussian.at(normals)
    checked = slice(len(normals) if target.problem.data.n_rows < 10_000 else 512)
    log_weights = (
        np.sum(normals[checked] ** 2, 1) / 2 + gaussian.log_volume - target.evaluate_many(positions[checked])[0]
    )
    law = Draws(target.problem.context(target.layout, by_row), target.values(positions.reshape(*DRAWS, -1)))
    return law, check_weights(log_weights), log_weights


def fit(problem: Problem) -> Posterior:
    target = Target(problem, "posterior")
    if target.size > HESSIAN_LIMIT:
        raise ValueError(
            f"The Laplace approximation of a declared model is limited to {HESSIAN_LIMIT:,} unknowns, and this has "
            f'{target.size:,}. Use method="vi" or "mcmc".'
        )
    start = random_start(target)
    return approximate(target, start, check_rows(target, start))


def approximate(target: Target, start: np.ndarray, by_row: bool) -> Posterior:
    mode, others = found = find_mode(target, start)
    hessian = target.hessian(mode.position)
    if (factor := cholesky(hessian, 1e-13)) is None:
        flat = listing(target.layout.names_at(flat_coordinates(hessian, 1e-10)))
        raise NoEstimateError(
            f'The Laplace approximation does not exist: the mode has no curvature in {flat}. Use method="mcmc".'
        )
    gaussian = Gaussian(mode.position, covariance_root(factor))
    law, check, _ = draw_and_check(target, gaussian, by_row)
    doubts = check.doubts("The Laplace approximation") + found.doubts
    rivals = [other.position for other in others if other.converged and other.value < mode.value + 5]
    if any(np.linalg.norm((rival - mode.position) @ factor) > 1 for rival in rivals):
        doubts += ('The posterior has several modes, and the Laplace approximation covers one. Use method="mcmc".',)
    log_evidence = gaussian.log_volume - mode.value if target.is_proper else None
    return Posterior(law, "laplace", check.findings, log_evidence, doubts)
