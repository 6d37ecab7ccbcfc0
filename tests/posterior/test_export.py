import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from estimators import ESTIMATORS, data_for
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import bayesml as bm


def by_own_name(group):
    return {variable.attrs.get("long_name", title): variable for title, variable in group.data_vars.items()}


def test_no_name_is_lost(rng):
    scalars = ["draw", "draw_", "chain", "m/s", "m_s", "w_dim_0", "row", "a_b"]
    prior = dict.fromkeys(scalars, bm.Normal()) | {
        "w": bm.Normal(shape=2),
        "u": bm.Normal(per="a/b"),
        "pairs": bm.Normal(shape=("features", "features")),
    }
    X = {name: rng.normal(size=6) for name in ("km/h", "km_h", "row", "draw")} | {"a/b": ["x", 1, "y/z"] * 2}
    model = bm.Model(prior, lambda p, X: bm.Normal(p["draw"] + p["u"][X["a/b"]] + X @ p["pairs"][0], 1))
    posterior = bm.checks.prior_draws(model, X, n=50)
    data = posterior.to_arviz(X, rng.normal(size=6))
    exported, constants = by_own_name(data.posterior), by_own_name(data.constant_data)
    assert list(exported) == list(prior)
    assert (exported["draw_"].name, exported["m_s"].name) == ("draw_", "m_s")
    for name, draws in posterior.draws.items():
        assert_array_equal(exported[name], draws)
    assert exported["u"].coords[exported["u"].dims[-1]].values.tolist() == ["1", "x", "y/z"]
    assert all(exported["pairs"].coords[dim].values.tolist() == list(X)[:4] for dim in exported["pairs"].dims[2:])
    assert list(constants) == list(X)
    assert_allclose(constants["row"], X["row"])
    assert len(az.summary(data, kind="stats")) == len(posterior.summary())


def test_labels_are_named_and_fractions_of_rows_refused(rng):
    X, y = rng.normal(size=(20, 1)), ["no", "yes"] * 10
    posterior = bm.NaiveBayes().fit(X, y).posterior_
    assert posterior.to_arviz(X, y).observed_data["y"].attrs["classes"] == ["no", "yes"]
    with pytest.raises(ValueError, match="fractional weight"):
        posterior.to_arviz(X, y, np.full(20, 1.5))


@pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
@pytest.mark.parametrize("name", ["LogisticRegression", "NaiveBayes", "GaussianProcessRegressor", "factorization"])
def test_every_family_exports_replicates_and_a_log_prior(name):
    estimator = bm.MatrixFactorization(2) if name == "factorization" else clone(ESTIMATORS[name])
    X, y = data_for(estimator)
    data = estimator.fit(X, y).posterior_.to_arviz(X, y)
    replicates, observed = data["posterior_predictive"]["y"], data["observed_data"]["y"]
    assert replicates.dims == ("chain", "draw", "row")
    assert np.corrcoef(replicates.mean(["chain", "draw"]), observed)[0, 1] > 0.4
    assert all(np.isfinite(values).all() for values in data["log_prior"].values())


def test_the_checks_of_arviz_run_on_the_export(rng):
    X, weights = rng.normal(size=(30, 2)), rng.integers(3, size=30)
    y = X @ [1.0, -1.0] + rng.normal(size=30)
    fitted = bm.LinearRegression(bm.Normal(0, 2), noise=bm.HalfNormal(1), fit_intercept=False).fit(X, y, weights)
    data, draws = fitted.posterior_.to_arviz(X, y, weights), fitted.posterior_.draws
    np.testing.assert_allclose(data["log_prior"]["coef"], stats.norm(0, 2).logpdf(draws["coef"]).sum(-1))
    np.testing.assert_allclose(data["log_prior"]["noise"], stats.halfnorm.logpdf(draws["noise"]))
    scores = (data["posterior_predictive"]["y"].values - draws["coef"] @ X.repeat(weights, 0).T) / draws["noise"][
        ..., None
    ]
    np.testing.assert_allclose(np.cov(scores.reshape(-1, weights.sum()).T), np.eye(weights.sum()), atol=0.1)
    assert 0.3 < az.loo_pit(data)["y"].mean() < 0.7
    assert (az.psense_summary(data)["likelihood"] > 0).all()
    az.plot_ppc_dist(data)
    az.plot_loo_pit(data)
    plt.close("all")
