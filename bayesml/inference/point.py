"""MLE and MAP for any declared model."""

import numpy as np

from bayesml.inference.mode import find_mode
from bayesml.inference.problem import Problem
from bayesml.inference.start import check_rows, random_start
from bayesml.inference.target import Target
from bayesml.posterior import Posterior
from bayesml.posterior.draws import Draws


def fit(problem: Problem) -> Posterior:
    target = Target(problem, "likelihood" if problem.method.name == "mle" else "mode")
    start = random_start(target)
    by_row = check_rows(target, start)
    found = find_mode(target, start)
    mode = found.best
    values = {
        name: value for name, value in target.values(mode.position[None, None]).items() if not np.isnan(value).any()
    }
    law = Draws(
        problem.context(target.layout.only(list(values)), by_row),
        values,
        is_point=True,
        has_prior=target.density != "likelihood",
    )
    return Posterior(law, problem.method.name, {"converged": mode.converged}, doubts=found.doubts)
