"""New levels and joint likelihoods: a prediction uses what was learned, or is refused."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from numpy.testing import assert_allclose

import bayesml as bm

YEARS = np.arange(1951, 1971)
STEPS = {"e": bm.Normal(0, 1, per="year")}
TIMES = np.linspace(0.5, 6, 12)


def by_year(level):
    return bm.Model(STEPS, lambda p, X: bm.Normal(level(p["e"])[X["year"]], 0.1))


def learned(model, X):
    """Stands in for a fit, where only the form of the model matters."""
    return bm.checks.prior_draws(model, X, n=2)


ORDERED = {
    "random walk": by_year(jnp.cumsum),
    "moving average": by_year(lambda e: e + 0.5 * jnp.append(0, e[:-1])),
    "the next level": by_year(lambda e: e + jnp.append(e[1:], 0)),
    "trend in the place": by_year(lambda e: e + 0.1 * np.arange(len(e))),
    "change point in the place": by_year(lambda e: e + (np.arange(len(e)) >= 10)),
    "the number of levels": by_year(lambda e: e / len(e)),
    "tiny units": by_year(lambda e: 1e-12 * jnp.cumsum(e)),
    "computed in the prior": bm.Model(
        STEPS | {"level": lambda p: jnp.cumsum(p["e"])}, lambda p, X: bm.Normal(p["level"][X["year"]], 1)
    ),
    "a prior's scale": bm.Model(
        STEPS | {"u": lambda p: bm.Normal(0, jnp.exp(jnp.cumsum(p["e"]) / 9), per="year")},
        lambda p, X: bm.Normal(p["u"][X["year"]], 1),
    ),
    "joint rows": bm.Model(STEPS, by_year(jnp.cumsum).likelihood, rows="joint"),
}


@pytest.mark.parametrize("name", ORDERED)
def test_a_new_level_whose_place_matters_is_refused(name):
    posterior = learned(ORDERED[name], {"year": YEARS})
    with pytest.raises(ValueError, match=r"'year' \(2000\).*To forecast"):
        _ = posterior.predictive({"year": [2000]}).mean


def test_one_row_among_many_is_enough_to_refuse():
    model = bm.Model(STEPS, lambda p, X: bm.Normal(X["flag"] * jnp.cumsum(p["e"])[X["year"]], 1))
    posterior = learned(model, {"year": YEARS, "flag": np.ones(20)})
    with pytest.raises(ValueError, match="uses their order"):
        posterior.predictive({"year": np.full(3000, 2000), "flag": np.arange(3000) == 2500}).sample(1)


@pytest.mark.parametrize("rows", ["independent", "joint"])
def test_exchangeable_levels_are_drawn_beside_a_walk_and_a_reference_level(rows):
    def likelihood(p, X):
        return bm.Normal(jnp.cumsum(p["e"])[X["year"]] + p["u"].at[0].set(0)[X["shop"]], 1)

    model = bm.Model(STEPS | {"u": bm.Normal(5, 3, per="shop")}, likelihood, rows=rows)
    posterior = bm.checks.prior_draws(model, {"year": YEARS, "shop": list("bcde") * 5})
    predictive = posterior.predictive({"year": [1954] * 3, "shop": ["a", "z", "b"]})
    assert_allclose(predictive.mean, [5, 5, 0], atol=0.3)
    assert_allclose(predictive.mean_sd, np.sqrt([13, 13, 4]), rtol=0.06)


def test_a_forecast_has_the_spread_of_its_steps(rng):
    model = bm.Model({"e": bm.Normal(0, 1, shape=50)}, lambda p, X: bm.Normal(jnp.cumsum(p["e"])[X["t"]], 0.1))
    y = rng.normal(size=20).cumsum()
    forecast = bm.fit(model, {"t": np.arange(20)}, y, "laplace").predictive({"t": [20, 49]})
    assert_allclose(forecast.mean, y[-1], atol=0.05)
    assert_allclose(forecast.mean_sd, [1, 30**0.5], rtol=0.01)


def test_a_new_subject_of_a_differential_equation():
    def likelihood(p, X):
        paths = odeint(lambda level, _: -p["k"] * level, jnp.ones_like(p["k"]), np.arange(3.0), rtol=1e-6, atol=1e-6)
        return bm.Normal(paths[X["day"], X["subject"]], 0.1)

    model = bm.Model({"k": bm.Uniform(0, 1, per="subject")}, likelihood, rows="joint")
    posterior = bm.checks.prior_draws(model, {"subject": list("abc"), "day": [1, 2, 2]})
    assert_allclose(posterior.predictive({"subject": ["new"], "day": [2]}).mean, (1 - np.exp(-2)) / 2, atol=0.015)


class Autoregressive(bm.Distribution):
    keep: float

    def log_density(self, value):
        return bm.Normal(self.keep * jnp.append(0, value[:-1]), 1).log_density(value)

    def cdf(self, value):
        return bm.Normal(0, 1).cdf(value)


def fit_joint(likelihood, y):
    return bm.fit(bm.Model({"s": bm.LogNormal(0, 1)}, likelihood, rows="joint"), TIMES, y, "map")


def process(p, t):
    return bm.MultivariateNormal(0.0, bm.kernels.RBF(p["s"])(t) + 0.01 * np.eye(len(t)))


def test_a_joint_gaussian_refuses_to_predict_its_prior():
    posterior = fit_joint(process, np.sin(TIMES))
    for new in ([1.6], [0.0, 1e3], TIMES):
        predictive = posterior.predictive(new)
        for ask in (predictive.interval, predictive.sample, partial(predictive.log_density, new)):
            with pytest.raises(ValueError, match=r"joint likelihood.*GaussianProcessRegressor"):
                ask()
    assert_allclose(bm.checks.prior_predictive(posterior, [1.6]).sd, 1.01**0.5)
    assert 0.05 < bm.checks.posterior_predictive(posterior, TIMES, np.sin(TIMES)).loc["mean", "p"] < 0.95


@pytest.mark.parametrize(
    ("likelihood", "y", "new"),
    [
        (lambda p, t: bm.MultivariateNormal(0.0, p["s"] * jnp.minimum(t, t[:, None])), np.sin(TIMES), [7.0]),
        (lambda p, t: bm.MultivariateNormal(t, p["s"] + np.eye(12)), np.sin(TIMES), TIMES + 6),
        (process, np.sin([TIMES, TIMES + 1]), TIMES + 0.1),
        (lambda p, t: Autoregressive(p["s"]), np.sin(TIMES), [7.0]),
    ],
    ids=["Brownian motion", "fixed size", "two curves", "own distribution"],
)
def test_other_joint_likelihoods_are_refused(likelihood, y, new):
    with pytest.raises(ValueError, match="joint likelihood"):
        _ = fit_joint(likelihood, y).predictive(new).mean


@pytest.mark.parametrize("outputs", [(), (2,)])
def test_a_joint_model_with_independent_errors_predicts(outputs):
    def likelihood(p, t):
        level = p["s"] * jnp.cumsum(t)
        if outputs:
            return bm.MultivariateNormal(jnp.stack([level, level], 1), np.array([[1, 0.5], [0.5, 1]]) / 1e6)
        return bm.MultivariateNormal(level, np.eye(len(t)) / 1e6)

    posterior = fit_joint(likelihood, np.multiply.outer(2 * TIMES.cumsum(), np.ones(outputs)))
    assert_allclose(posterior.predictive([1.0, 2.0]).mean, np.multiply.outer([2, 6], np.ones(outputs)), rtol=1e-5)


def test_a_walk_over_rows_needs_its_past(rng):
    model = bm.Model(STEPS, lambda p, X: bm.Normal(jnp.cumsum(p["e"][X["year"]]), 0.01), rows="joint")
    y = rng.normal(size=20).cumsum()
    posterior = bm.fit(model, {"year": YEARS}, y, "map")
    for years in ([1971], [1970, 1971], [1965]):
        with pytest.raises(ValueError, match="Pass the training rows first"):
            _ = posterior.predictive({"year": years}).mean
    forecast = posterior.predictive({"year": np.arange(1951, 1975)})
    assert_allclose([forecast.mean[-1], forecast.sd[-1]], [y[-1], 2], atol=0.1)


def test_a_joint_gaussian_with_no_data_predicts():
    assert_allclose(fit_joint(process, None).predictive([1.6]).sd, 1.01**0.5)
