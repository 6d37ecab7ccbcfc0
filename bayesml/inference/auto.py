"""The choice of method for a declared model."""

import contextlib

from bayesml.errors import NoEstimateError
from bayesml.inference import laplace, nuts
from bayesml.inference.curvature import NEWTON_LIMIT
from bayesml.inference.problem import Problem
from bayesml.inference.start import check_rows, random_start
from bayesml.inference.target import Target
from bayesml.posterior import Posterior

SLOW_TO_SAMPLE = 2e6  # rows times unknowns, past which NUTS takes many seconds
# The importance efficiency at which Laplace is kept. An efficiency e bounds a mean's error by sqrt(1 / e - 1) sds:
# about 0.05, as in a run of 400 effective draws, or 0.5 where sampling is slow.
AS_GOOD_AS_SAMPLING, GOOD_ENOUGH = 0.997, 0.8


def fit(problem: Problem) -> Posterior:
    """Laplace where it is as good as a sampler's own error, or passes its check on a large problem. Otherwise NUTS.

    Laplace is not tried where a prior's scale or bound is uncertain: that makes a funnel, whose mode is far from its
    mass. An uncertain location only shears the posterior, which a Gaussian can follow.
    """
    target = Target(problem, "posterior")
    if target.size > NEWTON_LIMIT or any(parameter.has_funnel for parameter in target.layout.parameters.values()):
        return nuts.sample(target)
    start = random_start(target)
    with contextlib.suppress(NoEstimateError):
        posterior = laplace.approximate(target, start, check_rows(target, start))
        enough = GOOD_ENOUGH if problem.data.n_rows * target.size > SLOW_TO_SAMPLE else AS_GOOD_AS_SAMPLING
        if not posterior.doubts and posterior.findings["importance_efficiency"] > enough:
            return posterior
    return nuts.sample(target)
