"""Gaussian variational inference.

The bound is averaged over one fixed set of normal points (Giordano, Ingram and Broderick 2024), so an ordinary
optimiser maximises it to convergence, with no learning rate to tune.
"""

import math

import numpy as np

from bayesml.inference.gaussian import Gaussian
from bayesml.inference.laplace import draw_and_check
from bayesml.inference.methods import VI
from bayesml.inference.mode import RUGGED, approach
from bayesml.inference.problem import Problem
from bayesml.inference.start import check_rows, random_start
from bayesml.inference.target import NEWTON_LIMIT, Target, descent_root
from bayesml.numerics.lbfgs import minimize_lbfgs
from bayesml.numerics.linalg import balanced_normals
from bayesml.numerics.newton import Optimum
from bayesml.posterior import Posterior
from bayesml.posterior.representation import DRAWS, require_room_for_draws

FULL_RANK_LIMIT = 1000
ROUNDS = 20
_UNFINISHED = 'Variational inference did not converge. Use method="mcmc".'


def fit(problem: Problem) -> Posterior:
    assert isinstance(problem.method, VI)
    target = Target(problem, "posterior")
    family = problem.method.family
    family = family if family != "auto" else "full-rank" if target.size <= NEWTON_LIMIT else "mean-field"
    if family == "full-rank" and target.size > FULL_RANK_LIMIT:
        raise ValueError(
            f'Full-rank VI is limited to {FULL_RANK_LIMIT} unknowns, and this has {target.size}. Use "mean-field".'
        )
    require_room_for_draws(math.prod(DRAWS) * target.size, 'Use method="map".')
    start = random_start(target)
    by_row = check_rows(target, start)
    found = approach(target, start)
    count = 2 ** int(np.log2(max(512, 8 * target.size))) if family == "full-rank" else 128
    normals = balanced_normals(count, target.size, problem.rng)
    gaussian, converged = _first_guess(target, found.best, normals, family == "full-rank"), False
    for _ in range(ROUNDS):
        gaussian, converged = _improve(target, gaussian, normals)
        if converged:
            break
    law, check, log_weights = draw_and_check(target, gaussian, by_row)
    findings = {"converged": converged, **check.findings, "approximation": f"a {family} Gaussian"}
    doubts = (
        check.doubts(f"The {family} approximation")
        + (() if converged else (_UNFINISHED,))
        + (() if found.is_confirmed else (RUGGED,))
    )
    bound = float(log_weights.mean()) if target.is_proper and np.isfinite(log_weights).all() else None
    return Posterior(law, "vi", findings, bound, doubts)


def _first_guess(target: Target, mode: Optimum, normals: np.ndarray, full_rank: bool) -> Gaussian:
    """Near the mode, and narrow enough that the density is not much lower at any of the points."""
    root = descent_root(target.hessian(mode.position)) if full_rank else target.units(mode.position)
    for _ in range(40):
        if (
            target.evaluate_many(Gaussian.from_root(mode.position, root).at(normals))[0].mean()
            < mode.value + 2 * target.size
        ):
            break
        root = root / 2
    return Gaussian.from_root(mode.position, root)


@np.errstate(all="ignore")
def _improve(target: Target, current: Gaussian, normals: np.ndarray) -> tuple[Gaussian, bool]:
    """Some L-BFGS steps, in the coordinates that make the current Gaussian standard."""
    size, full_rank = target.size, current.root.ndim == 2
    below = np.tril_indices(size if full_rank else 0, -1)

    def changed(change: np.ndarray) -> Gaussian:
        shift, stretch = change[:size], np.exp(change[size : 2 * size])
        if not full_rank:
            return Gaussian.from_root(current.at(shift), current.root * stretch)
        factor = np.diag(stretch)
        factor[below] = change[2 * size :]
        return Gaussian.from_root(current.at(shift), current.root @ factor)

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        energies, gradients = target.evaluate_many(changed(change).at(normals))
        gradients = (gradients @ current.root if full_rank else gradients * current.root) / len(normals)
        log_stretch = change[size : 2 * size]
        by_stretch = np.sum(gradients * normals, 0) * np.exp(log_stretch) - 1
        gradient = np.concatenate([gradients.sum(0), by_stretch, (gradients.T @ normals)[below] if full_rank else []])
        return energies.mean() - log_stretch.sum() - baseline, gradient

    unchanged, baseline = np.zeros(2 * size + len(below[0])), target.evaluate_many(current.at(normals))[0].mean()
    found = minimize_lbfgs(loss, unchanged, label="variational inference", max_steps=60, least_gain=1e-9)
    return changed(found.position), bool(-1e-4 < found.value < 1)
