"""A distribution, a method and a ready-made model, each added as docs/architecture.md says."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import bayesml as bm
from bayesml.data.dataset import read_features
from bayesml.inference.fit import ENGINES
from bayesml.inference.methods import METHODS, Method
from bayesml.inference.target import Target
from bayesml.models.base import BayesianRegressor
from bayesml.posterior.draws import Draws


class Gumbel(bm.Distribution):
    loc: float

    def log_density(self, value):
        return self.loc - value - jnp.exp(self.loc - value)

    def cdf(self, value):
        return jnp.exp(-jnp.exp(self.loc - value))


def fit_on_a_grid(problem):
    target, grid = Target(problem, "posterior"), np.linspace(-6, 6, problem.method.points)[:, None]
    draws = problem.rng.choice(grid, (4, 1000), p=softmax(-target.evaluate_many(grid)[0]))
    return bm.Posterior(Draws(problem.context(target.layout), target.values(draws)), "grid")


class PeakRegression(BayesianRegressor):
    def __init__(self, method="auto", random_state=0):
        self.method, self.random_state = method, random_state

    def _declare(self, X, y, sample_weight, method):
        model = bm.Model({"coef": bm.Normal(0, 1, shape="features")}, lambda p, X: Gumbel(X @ p["coef"]))
        return model, read_features(X, y, sample_weight, labels=False)


def test_all_three_together(monkeypatch, rng):
    monkeypatch.setitem(METHODS, "grid", None)  # so that it is removed afterwards

    @dataclass(frozen=True)
    class Grid(Method):
        name = "grid"
        points: int = 1201

    monkeypatch.setitem(ENGINES, "grid", fit_on_a_grid)
    x = rng.normal(size=30)
    y, slopes = rng.gumbel(0.7 * x), np.linspace(-3, 3, 601)
    weights = softmax(stats.norm.logpdf(slopes) + stats.gumbel_r.logpdf(y, np.outer(slopes, x)).sum(1))
    fitted = PeakRegression("grid").fit(x[:, None], y)
    assert fitted.predict([[2.0]]) == pytest.approx(2 * weights @ slopes + np.euler_gamma, abs=0.02)
