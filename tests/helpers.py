import arviz as az
import numpy as np
from scipy.special import expit

import bayesml as bm

ESTIMATORS = {
    "logistic": bm.LogisticRegression,
    "multiclass": bm.LogisticRegression,
    "linear": bm.LinearRegression,
    "poisson": bm.PoissonRegression,
}


def targets(kind, score, rng):
    if kind == "logistic":
        return (rng.random(len(score)) < expit(score)).astype(int)
    if kind == "multiclass":
        return np.argmax(np.outer(score, [-1, 0, 1]) + rng.gumbel(size=(len(score), 3)), 1)
    return rng.normal(score, 0.5) if kind == "linear" else rng.poisson(np.exp(score))


def assert_draws_match(draws, mean, sd):
    """Within four Monte Carlo standard errors."""
    draws = np.array(draws)
    assert abs(draws.mean() - mean) < 4 * az.mcse(draws, method="mean")
    assert abs(draws.std() - sd) < 4 * az.mcse(draws, method="sd")
