"""The Laplace approximation for any declared model."""

import math

import numpy as np

from bayesml.errors import NoEstimateError, listing
from bayesml.inference.gaussian import Gaussian, ImportanceCheck, check_weights
from bayesml.inference.mode import HESSIAN_LIMIT, find_mode
from bayesml.inference.start import checked_start
from bayesml.inference.target import Target
from bayesml.numerics.linalg import balanced_normals, cholesky, flat_coordinates
from bayesml.posterior import Posterior
from bayesml.posterior.draws import Draws
from bayesml.posterior.representation import DRAWS, Context

MANY_ROWS, FEW_CHECKED = 10_000, 512  # each checked draw is a pass over the rows, so large data get a rougher check
LEAST_PIVOT = 1e-13  # a Hessian whose Cholesky factor has a smaller relative pivot is singular but for rounding
RIVAL_GAP = 5  # in log density; a mode lower by more has under 1% of the height of the best


def draw_and_check(target: Target, gaussian: Gaussian, context: Context) -> tuple[Draws, ImportanceCheck, np.ndarray]:
    """Draws of the model's parameters, their check, and the log importance weights behind it."""
    rng = target.problem.rng
    normals = rng.permutation(balanced_normals(math.prod(DRAWS), target.size, rng))
    positions = gaussian.at(normals).reshape(*DRAWS, -1)
    checked = slice(len(normals) if target.problem.data.n_rows < MANY_ROWS else FEW_CHECKED)
    log_weights = gaussian.log_weights(lambda points: target.evaluate_many(points)[0], normals[checked])
    return Draws(context, target.values(positions)), check_weights(log_weights), log_weights


def approximate(target: Target) -> Posterior:
    """The Gaussian at the best mode, with doubts if it fits poorly or if another mode holds mass."""
    if target.size > HESSIAN_LIMIT:
        raise ValueError(
            f"The Laplace approximation of a declared model is limited to {HESSIAN_LIMIT:,} unknowns, and this has "
            f'{target.size:,}. Use method="vi" or "mcmc".'
        )
    start, context = checked_start(target)
    mode, others, objective = found = find_mode(target, start)
    hessian = objective.hessian(mode.position)
    if (factor := cholesky(hessian, LEAST_PIVOT)) is None:
        flat = listing(target.layout.names_at(flat_coordinates(hessian, objective.flat)))
        raise NoEstimateError(
            f'The Laplace approximation does not exist: the mode has no curvature in {flat}. Use method="mcmc".'
        )
    gaussian = Gaussian.at_mode(mode.position, factor)
    draws, check, _ = draw_and_check(target, gaussian, context)
    doubts = check.doubts("The Laplace approximation") + found.doubts
    rivals = [other.position for other in others if other.converged and other.value < mode.value + RIVAL_GAP]
    if any(np.linalg.norm((rival - mode.position) @ factor) > 1 for rival in rivals):
        doubts += ('The posterior has several modes, and the Laplace approximation covers one. Use method="mcmc".',)
    log_evidence = gaussian.log_volume - mode.value if target.is_proper else None
    return Posterior(draws, "laplace", check.findings, log_evidence, doubts)
