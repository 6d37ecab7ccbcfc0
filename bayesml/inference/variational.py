"""Gaussian variational inference.

For q = Normal(m, R Rᵀ) and the energy E = -log p(θ, y), it maximises the evidence lower bound

    log det R - mean of E(m + R z) + constant.

The mean is over one fixed set of normal points z (Giordano, Ingram and Broderick 2024), so an ordinary optimiser
reaches the maximum, with no learning rate to tune.
"""

import math

import numpy as np

from bayesml.inference.curvature import NEWTON_LIMIT, descent_root
from bayesml.inference.gaussian import Gaussian
from bayesml.inference.laplace import draw_and_check
from bayesml.inference.methods import VI
from bayesml.inference.mode import RUGGED, ModeSearch, approach
from bayesml.inference.problem import Problem
from bayesml.inference.start import checked_start
from bayesml.inference.target import Target
from bayesml.numerics.lbfgs import minimize_lbfgs
from bayesml.numerics.linalg import balanced_normals
from bayesml.posterior import Posterior
from bayesml.posterior.representation import DRAWS, require_room_for_draws

FULL_RANK_LIMIT = 1000  # unknowns; their covariance has half a million entries to optimise
# A full covariance would overfit the points unless they far outnumber the unknowns. A diagonal one needs few.
MEAN_FIELD_POINTS, FULL_RANK_POINTS, POINTS_PER_UNKNOWN = 128, 512, 8
ROUNDS, STEPS = 20, 60  # each round restarts L-BFGS in better-scaled coordinates, and loses its history
CONVERGED, LEAST_GAIN = 1e-4, 1e-8  # gains in the bound under which a round is the last, and under which it ends
MAX_HALVINGS = 40  # of the first guess's width, which covers twelve orders of magnitude
_UNFINISHED = 'Variational inference did not converge. Use method="mcmc".'


def fit(problem: Problem) -> Posterior:
    """The engine for `method="vi"`."""
    assert isinstance(problem.method, VI)
    target = Target(problem, "posterior")
    family = problem.method.family
    if family == "auto":
        family = "full-rank" if target.size <= NEWTON_LIMIT else "mean-field"
    full_rank = family == "full-rank"
    if full_rank and target.size > FULL_RANK_LIMIT:
        raise ValueError(
            f'Full-rank VI is limited to {FULL_RANK_LIMIT} unknowns, and this has {target.size}. Use "mean-field".'
        )
    require_room_for_draws(math.prod(DRAWS) * target.size, 'Use method="map".')
    start, context = checked_start(target)
    found = approach(target, start)
    count = max(FULL_RANK_POINTS, POINTS_PER_UNKNOWN * target.size) if full_rank else MEAN_FIELD_POINTS
    normals = balanced_normals(2 ** int(np.log2(count)), target.size, problem.rng)
    gaussian = _first_guess(found, normals, full_rank)
    for _ in range(ROUNDS):
        gaussian, converged = _improve(target, gaussian, normals)
        if converged:
            break
    draws, check, log_weights = draw_and_check(target, gaussian, context)
    findings = {"converged": converged, **check.findings, "approximation": f"a {family} Gaussian"}
    doubts = check.doubts(f"The {family} approximation") + (() if converged else (_UNFINISHED,))
    doubts += () if found.is_confirmed else (RUGGED,)
    bound = float(log_weights.mean()) if target.is_proper and np.isfinite(log_weights).all() else None
    return Posterior(draws, "vi", findings, bound, doubts)


def _first_guess(found: ModeSearch, normals: np.ndarray, full_rank: bool) -> Gaussian:
    """A Gaussian near the mode, narrow enough that the density is not much lower at its points."""
    mode, _, objective = found
    root = descent_root(objective.hessian(mode.position)) if full_rank else objective.units(mode.position)
    for halvings in range(MAX_HALVINGS):
        guess = Gaussian.from_root(mode.position, root / 2**halvings)
        if objective.target.evaluate_many(guess.at(normals))[0].mean() < mode.value + 2 * len(root):
            break
    return guess


@np.errstate(all="ignore")
def _improve(target: Target, current: Gaussian, normals: np.ndarray) -> tuple[Gaussian, bool]:
    """A round of L-BFGS in the coordinates that make the current Gaussian standard, and whether it was the last."""
    size, full_rank = target.size, current.root.ndim == 2
    below = np.tril_indices(size if full_rank else 0, -1)

    def changed(change: np.ndarray) -> Gaussian:
        shift, stretch = change[:size], np.exp(change[size : 2 * size])
        log_determinant = current.log_determinant + change[size : 2 * size].sum()
        if not full_rank:
            return Gaussian(current.at(shift), current.root * stretch, log_determinant)
        factor = np.diag(stretch)
        factor[below] = change[2 * size :]
        return Gaussian(current.at(shift), current.root @ factor, log_determinant)

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        energies, gradients = target.evaluate_many(changed(change).at(normals))
        gradients = (gradients @ current.root if full_rank else gradients * current.root) / len(normals)
        log_stretch = change[size : 2 * size]
        by_stretch = np.sum(gradients * normals, 0) * np.exp(log_stretch) - 1
        gradient = np.concatenate([gradients.sum(0), by_stretch, (gradients.T @ normals)[below] if full_rank else []])
        return energies.mean() - log_stretch.sum() - baseline, gradient

    unchanged, baseline = np.zeros(2 * size + len(below[0])), target.evaluate_many(current.at(normals))[0].mean()
    found = minimize_lbfgs(loss, unchanged, label="variational inference", max_steps=STEPS, least_gain=LEAST_GAIN)
    return changed(found.position), bool(abs(found.value) < CONVERGED)
