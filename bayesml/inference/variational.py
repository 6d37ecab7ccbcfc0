"""Gaussian variational inference: the Gaussian with the highest evidence lower bound, and its check."""

import math

import numpy as np

from bayesml.inference.approach import NEGLIGIBLE, approach
from bayesml.inference.curvature import NEWTON_LIMIT, descent_root
from bayesml.inference.elbo import first_guess, improve
from bayesml.inference.laplace import draw_and_check
from bayesml.inference.methods import VI
from bayesml.inference.mode import RUGGED
from bayesml.inference.problem import Problem
from bayesml.inference.start import checked_start
from bayesml.inference.target import Target
from bayesml.numerics.linalg import balanced_normals
from bayesml.posterior import Posterior
from bayesml.posterior.representation import DRAWS, require_room_for_draws

FULL_RANK_LIMIT = 1000  # unknowns; their covariance has half a million entries to optimise
# A full covariance would overfit the points unless they far outnumber the unknowns. A diagonal one needs few.
MEAN_FIELD_POINTS, FULL_RANK_POINTS, POINTS_PER_UNKNOWN = 128, 512, 8
ROUNDS, STEPS = 20, 60  # each round restarts L-BFGS in better-scaled coordinates, and loses its history
CONVERGED, LEAST_GAIN = 1e-4, 1e-8  # gains in the bound under which a round is the last, and under which it ends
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
    root = found.scale
    if full_rank:
        root = np.diag(root) if found.hessian is None else descent_root(found.hessian)
    gaussian = first_guess(target, found.centres[0], root, normals)
    for _ in range(ROUNDS):
        gaussian, gain = improve(target, gaussian, normals, STEPS, LEAST_GAIN)
        if gain < CONVERGED:
            break
    error = target.gradient_error(below=target.evaluate_many(gaussian.at(normals))[0].max() + NEGLIGIBLE)
    converged = bool(gain < CONVERGED) and not error
    draws, check, log_weights = draw_and_check(target, gaussian, context)
    findings = {"converged": converged, **check.findings, "approximation": f"a {family} Gaussian"}
    doubts = check.doubts(f"The {family} approximation") + (() if converged else (str(error or _UNFINISHED),))
    doubts += () if found.is_confirmed else (RUGGED,)
    bound = float(log_weights.mean()) if target.is_proper and np.isfinite(log_weights).all() else None
    return Posterior(draws, "vi", findings, bound, doubts)
