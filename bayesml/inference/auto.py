"""The choice of method for a declared model."""

import contextlib

from bayesml.errors import NoEstimateError
from bayesml.inference import laplace, nuts
from bayesml.inference.problem import OffersEngines, Problem
from bayesml.inference.start import check_rows, random_start
from bayesml.inference.target import NEWTON_LIMIT, Target
from bayesml.posterior import Posterior

SLOW_TO_SAMPLE = 2e6  # rows times unknowns


def fit(problem: Problem) -> Posterior:
    """Laplace where it is as good as a sampler's own error, or passes its check on a large problem. Otherwise NUTS."""
    target = Target(problem, "posterior")
    if (
        target.is_hierarchical and not isinstance(problem.model.likelihood, OffersEngines)
    ) or target.size > NEWTON_LIMIT:
        return nuts.sample(target)
    start = random_start(target)
    with contextlib.suppress(NoEstimateError):
        posterior = laplace.approximate(target, start, check_rows(target, start))
        enough = 0.8 if problem.data.n_rows * target.size > SLOW_TO_SAMPLE else 0.997
        if not posterior.doubts and posterior.findings["importance_efficiency"] > enough:
            return posterior
    return nuts.sample(target)
