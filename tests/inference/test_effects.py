"""Group effects of hand-written models, integrated out."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesml as bm
import models
from inference.references import worst_errors

GROUP = np.arange(48) % 8
_rng = np.random.default_rng(0)
Y = 3 + _rng.normal(0, 1, 8)[GROUP] + _rng.normal(0, 0.6, 48)


def one_way(**changes):
    prior = {"mean": bm.Flat(), "noise": bm.HalfFlat(), "sd": bm.HalfFlat()}
    prior |= {"effect": lambda p: bm.Normal(p["mean"], p["sd"], per="g")} | changes
    return bm.Model(prior, lambda p, X: bm.Normal(p["effect"][X["g"]], p["noise"]))


def log_likelihood(mean, noise, sd):
    return stats.multivariate_normal(
        np.full(48, mean), noise**2 * np.eye(48) + sd**2 * (GROUP[:, None] == GROUP)
    ).logpdf(Y)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e7])
def test_the_mle_is_that_of_the_analysis_of_variance(unit):
    means = np.bincount(GROUP, Y) / 6
    noise = np.sqrt(np.sum((Y - means[GROUP]) ** 2) / 40)
    expected = [Y.mean(), noise, np.sqrt(means.var() - noise**2 / 6)]
    fitted = bm.fit(one_way(), {"g": GROUP}, unit * Y, "mle")
    assert_allclose([fitted.estimate[name] / unit for name in ("mean", "noise", "sd")], expected, rtol=1e-4)
    assert fitted.diagnostics["log_likelihood"] == pytest.approx(log_likelihood(*expected) - 48 * np.log(unit))
    assert_allclose(
        fitted.estimate["effect"] / unit, means - (means - Y.mean()) * noise**2 / 6 / means.var(), rtol=1e-4
    )
    assert fitted.predictive({"g": [99]}).sd / unit == pytest.approx(np.hypot(*expected[1:]), rel=0.04)


@pytest.mark.parametrize("scale", [1, 0.02])
def test_map_maximises_the_marginal_posterior_even_at_a_kink(scale):
    fitted = bm.fit(one_way(mean=bm.Laplace(0, scale), sd=bm.Gamma(2, 1)), {"g": GROUP}, Y, "map")

    def energy(at):
        return -log_likelihood(*at) - stats.gamma(2).logpdf(at[2]) + abs(at[0]) / scale

    best = optimize.minimize(energy, [1, 1, 1], method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-9})
    assert_allclose([fitted.estimate[name] for name in ("mean", "noise", "sd")], best.x, atol=2e-3)


def test_the_joint_optimum_is_still_offered():
    fitted = bm.fit(one_way(), {"g": GROUP}, Y, bm.inference.MLE(integrate=False))
    assert_allclose(fitted.estimate["effect"], np.bincount(GROUP, Y) / 6)


def test_eight_schools(real_data):
    model, X, y = models.declare("eight_schools")
    mle = bm.fit(model, X, y, "mle")
    assert mle.estimate["tau"] == 0
    assert "'tau'" in mle.diagnostics["boundary"]
    assert (worst_errors(bm.fit(model, X, y, "laplace"), "eight_schools") < 0.1).all()


def test_a_ridge_between_scales_and_too_many_effects_are_refused():
    with pytest.raises(bm.NoEstimateError, match="not unique"):
        bm.fit(one_way(), {"g": np.arange(48)}, Y, "mle")
    with pytest.raises(ValueError, match=r"limited to 3,000 unknowns.*bm.formula"):
        bm.fit(one_way(), {"g": np.arange(8000) // 2}, np.zeros(8000), "map")


def test_the_flags_of_a_censored_outcome_are_needed_only_to_score_it():
    model = bm.Model(
        {"w": bm.Normal(0, 3)},
        lambda p, X: bm.Censored(bm.Exponential(jnp.exp(p["w"] * X["x"])), right=X["end"] == "left"),
    )
    rows = {"x": np.ones(4), "end": ["died", "left", "died", "died"]}
    fitted = bm.fit(model, rows, [1.0, 2.0, 3.0, 6.0], "mle")
    assert_allclose(fitted.predictive({"x": [1.0]}).mean, 4)
    assert_allclose(fitted.predictive({"x": 1.0}).log_density([2]), np.log(1 / 4) - 1 / 2)
    assert_allclose(fitted.predictive({"x": 1.0, "end": "left"}).log_density([2]), -1 / 2)
    coded = bm.Model(model.prior, lambda p, X: bm.Censored(bm.Normal(p["w"]), right=X["status"]))
    with pytest.raises(ValueError, match="true or false"):
        bm.fit(coded, {"status": [1, 2]}, [0.0, 1.0], "map")
