"""A likelihood that gives a dict of distributions."""

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import cross_val_score

import bayesml as bm

PRIOR = {"slope": bm.Normal(0, 1), "rate": bm.Gamma(2, 1)}
MODEL = bm.Model(
    PRIOR,
    lambda p, X: {
        "weight": bm.Normal(p["slope"] * X["x"], 1.0),
        "height": bm.Normal(-p["slope"] * X["x"], 2.0),
        "count": bm.Poisson(p["rate"]),
    },
)
rng = np.random.default_rng(0)
X = pd.DataFrame({"x": rng.normal(size=12)})
Y = pd.DataFrame({"weight": rng.normal(X["x"], 1), "count": rng.poisson(3, 12), "height": rng.normal(-X["x"], 2)})
PRECISION = 1 + 1.25 * X["x"] @ X["x"]
SLOPE = X["x"] @ (Y["weight"] - Y["height"] / 4) / PRECISION


@pytest.fixture(scope="module")
def posterior():
    return bm.fit(MODEL, X, Y, "mcmc")


@pytest.mark.parametrize(
    "y", [Y, Y.to_dict("list"), pl.from_pandas(Y), Y[["count", "height", "weight"]].assign(id="a")]
)
def test_outcomes_are_matched_by_name(y):
    estimate = bm.fit(MODEL, X, y, "map").estimate
    assert_allclose([estimate["slope"], estimate["rate"]], [SLOPE, (1 + Y["count"].sum()) / 13], 1e-6)


def test_weights_are_repeats():
    weights = np.arange(12) % 3
    rows = np.repeat(np.arange(12), weights)
    weighted = bm.fit(MODEL, X, Y.to_dict("list"), "laplace", sample_weight=weights)
    assert_allclose(weighted.summary(), bm.fit(MODEL, X.iloc[rows], Y.iloc[rows], "laplace").summary(), 1e-5)
    assert weighted.to_arviz(X, Y.to_dict("list"), weights)["posterior_predictive"]["count"].shape == (4, 1024, 12)


def test_predictions_are_by_outcome(posterior):
    found, sd = posterior.predictive({"x": [2.0, 3.0]}), np.sqrt(4 + np.array([4, 9]) / PRECISION)
    assert list(found) == list(found.mean) == ["weight", "count", "height"]
    assert_allclose(found["height"].mean, -SLOPE * np.array([2, 3]), atol=0.06)
    assert_allclose(found.sd["height"], sd, 0.02)
    counts = stats.nbinom(2 + Y["count"].sum(), 13 / 14)
    assert_allclose(found.cdf({"count": 3})["count"], counts.cdf(3), atol=0.01)
    assert_allclose(found.log_density(Y[:2])["count"], counts.logpmf(Y["count"][:2]), atol=0.03)
    assert_allclose(found.interval(0.9)["count"], np.transpose([counts.interval(0.9)] * 2))
    means, samples = found.mean_draws(4000, np.random.default_rng(1)), found.sample(4000)
    assert_allclose(means["weight"], -means["height"])
    assert_allclose(np.cov(samples["weight"][:, 1], samples["height"][:, 1])[0, 1], -9 / PRECISION, atol=0.15)
    assert_allclose(bm.contrast(posterior, X, "x", 0, 1, outcome="height").mean, -posterior.estimate["slope"])


def test_checks_are_by_outcome(posterior):
    assert bm.checks.coverage(posterior, X, Y, [0.9]).loc["height", "observed"].item() > 0.7
    table = bm.checks.posterior_predictive(posterior, X, Y[["count"]])
    assert list(table.index.levels[0]) == ["count"]
    assert table.loc[("count", "mean"), "observed"] == Y["count"].mean()
    data, scores = posterior.to_arviz(X, Y), bm.checks.loo(posterior, X, Y)
    truth = stats.poisson(posterior.draws["rate"][..., None]).logpmf(Y["count"].to_numpy())
    assert_allclose(data["log_likelihood"]["count"], truth)
    assert_allclose(scores["count"].elpd, az.loo(data, var_name="count").elpd, atol=0.01)
    ranking = bm.checks.compare_loo({"a": posterior, "b": bm.fit(MODEL, X, Y, "laplace")}, X, Y)
    assert_allclose(ranking["elpd"], sum(one.elpd for one in scores.values()), atol=1)
    assert bm.checks.prior_predictive(MODEL, X).sample(5)["count"].shape == (5, 12)


def test_a_binary_and_a_censored_outcome_go_together(rng):
    frame = pd.DataFrame({"x": rng.normal(size=200), "alive": rng.random(200) < 0.3})
    y = {"time": rng.exponential(size=200), "sick": rng.random(200) < 0.4}

    def likelihood(p, X):
        time = bm.Censored(bm.Exponential(p["rate"]), right=X["alive"])
        return {"time": time, "sick": bm.Bernoulli(logits=p["slope"] * X["x"])}

    fitted = bm.fit(bm.Model(PRIOR, likelihood), frame, y, "mle")
    assert_allclose(fitted.predictive({"x": 0.0}).mean["time"], y["time"].sum() / (~frame["alive"]).sum(), 1e-6)
    assert bm.checks.reliability(fitted, frame, {"sick": y["sick"]}, 2).loc["sick", "rows"].sum() == 200
    for check in (bm.checks.coverage, bm.checks.posterior_predictive):
        with pytest.raises(ValueError, match=r"'time' cannot be checked so.*censored"):
            check(fitted, frame, y)
    assert list(bm.fit(fitted.model, frame, y, "laplace").to_arviz(frame, y)["posterior_predictive"]) == ["sick"]


def test_a_regressor_takes_them_and_saves(tmp_path):
    fitted = bm.Regressor(MODEL, "map").fit(X, Y)
    assert list(fitted.predict(X)) == list(Y)
    assert fitted.score(X, Y) == fitted.score(X, Y[sorted(Y)])
    assert np.isfinite(cross_val_score(fitted, X, Y, cv=2)).all()
    assert np.isfinite(bm.compare(MODEL, X, Y.to_dict("list"), ["mle", "map"], cv=2).table["log_loss"]).all()
    bm.save(fitted, tmp_path / "model")
    pd.testing.assert_frame_equal(bm.load(tmp_path / "model", MODEL).predict(X), fitted.predict(X))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.to_numpy(), "y must be a dict or a data frame"),
        (Y["count"], "y must be a dict or a data frame"),
        (Y.drop(columns="count"), "outcome 'count', but y has only"),
        (Y.assign(height=np.nan), "outcome 'height' is blank"),
        (Y.assign(count=-1), "'count' is -1.0 in row 0"),
        (Y.to_dict("list") | {"count": [1]}, "same number of rows"),
    ],
)
def test_bad_outcomes_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        bm.fit(MODEL, X, y, "map")


def test_a_dict_needs_a_likelihood_that_gives_one():
    with pytest.raises(ValueError, match="must give a dict"):
        bm.fit(bm.Model(PRIOR, lambda p, X: bm.Poisson(p["rate"])), None, {"count": [1, 2]})
