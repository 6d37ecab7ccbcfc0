"""MLE and MAP for any declared model."""

import numpy as np

from bayesml.inference.mode import find_mode
from bayesml.inference.problem import Problem
from bayesml.inference.start import check_rows, random_start
from bayesml.inference.target import Target
from bayesml.posterior import Posterior
from bayesml.posterior.draws import Draws


def fit(problem: Problem) -> Posterior:
    """The optimum of the likelihood or of the posterior, in the coordinates that the model declares."""
    target = Target(problem, "likelihood" if problem.method.name == "mle" else "mode")
    start = random_start(target)
    by_row = check_rows(target, start)
    found = find_mode(target, start)
    values = target.values(found.best.position[None, None])
    values = {name: value for name, value in values.items() if not np.isnan(value).any()}  # the MLE leaves some out
    context = problem.context(target.layout.only(list(values)), by_row)
    point = Draws(context, values, is_point=True, has_prior=target.density != "likelihood")
    return Posterior(point, problem.method.name, {"converged": found.best.converged}, doubts=found.doubts)
