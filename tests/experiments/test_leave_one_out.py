import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone

import bayesml as bm

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def line(prior_sd=5):
    return bm.LinearRegression(bm.Normal(0, prior_sd), noise=1, fit_intercept=False)


def exact_scores(x, y, weights):
    """For `line`, each row's log density with one copy of it left out, or all of a lighter row."""
    out = np.minimum(weights, 1)
    precision = weights @ x**2 - out * x**2 + 1 / 25
    return stats.norm.logpdf(y, x * (weights @ (x * y) - out * x * y) / precision, np.sqrt(1 + x**2 / precision))


def refitted(estimator, X, y):
    """The total log probability of each label, under a fit to the other rows."""
    others = [np.delete(np.arange(len(y)), row) for row in range(len(y))]
    fits = [clone(estimator).fit(X[rows], y[rows]) for rows in others]
    return sum(fit.predict_log_proba(X[[row]])[0, y[row]] for row, fit in enumerate(fits))


@pytest.fixture
def points(rng):
    x = np.r_[np.zeros(3), rng.uniform(0.5, 2, 37)]
    return x, rng.normal(1.5 * x, 1)


def test_rows_that_no_parameter_touches(points):
    x, y = points
    found = bm.checks.loo(line().fit(x[:, None], y), x[:, None], y)
    assert_allclose(found.elpd_i, exact_scores(x, y, np.ones(40)), atol=0.03)
    assert (found.pareto_k < 0.7).all()


def test_fractional_weights_count(points, rng):
    (x, y), weights = points, np.append(0, rng.uniform(0.1, 3, 39))
    found = bm.checks.loo(line().fit(x[:, None], y, weights), x[:, None], y, weights)
    assert_allclose(found.elpd, weights @ exact_scores(x, y, weights), atol=0.1)


def test_weights_are_rows_repeated(points, rng):
    (x, y), weights = points, np.r_[np.zeros(3, int), rng.integers(0, 6, 37)]
    X, rows = x[:, None], np.repeat(np.arange(40), weights)
    curve = bm.LinearRegression(bm.Normal(0, 0.05), noise=1.2)
    fits = {"line": line().fit(X, y, weights), "flat": curve.fit(X, y, weights)}
    found, right = bm.checks.loo(fits["line"], X, y, weights), bm.checks.loo(fits["line"], X[rows], y[rows])
    for total in ("elpd", "se", "p", "n_data_points"):
        assert_allclose(found[total], right[total], rtol=0.005)

    table = bm.checks.compare_loo(fits, X, y, weights)
    exported = {name: fit.posterior_.to_arviz(X, y, weights) for name, fit in fits.items()}
    for column in ("elpd_diff", "dse", "p_worse", "weight"):
        assert_allclose(table[column], az.compare(exported, round_to="none")[column], rtol=0.005, atol=0.002)
    assert_allclose(exported["line"].constant_data["X"], X[rows])


@pytest.mark.parametrize("weights", [[90, 10, 20, 80], [0.5, 1.5, 0.5, 1.5], [2, 1, 1, 0]])
def test_a_weighted_fit_is_not_scored_without_its_weights(weights):
    X, y = [[1.0], [1.0], [2.0], [2.0]], [0, 1, 0, 1]
    with pytest.raises(ValueError, match="sample_weight="):
        bm.checks.loo(line().fit(X, y, weights), X, y)
    stream = line().partial_fit(X, y, weights).partial_fit(X, y)
    with pytest.raises(ValueError, match="sample_weight="):
        stream.posterior_.to_arviz(X + X, y + y)


def test_naive_bayes_equals_refitting(rng):
    y, weights = np.arange(20) % 2, rng.integers(1, 3, 20)
    X, estimator = rng.poisson(rng.gamma(2, 0.2, (2, 60))[y]), bm.MultinomialNaiveBayes(bm.Dirichlet(0.5))
    found = bm.checks.loo(clone(estimator).fit(X, y, weights), X, y, weights)
    assert_allclose(found.elpd, refitted(estimator, X.repeat(weights, 0), y.repeat(weights)))


def test_a_declared_generative_model_is_scored_on_its_labels(rng):
    y = np.arange(30) % 2
    x, counts = rng.normal(y), 15 - np.eye(2)[y]
    model = bm.Model(
        {"mean": bm.Normal(0, 1, shape=(2, 1))}, lambda p, X: bm.Generative(bm.Bernoulli(0.5), bm.Normal(p["mean"], 1))
    )
    sums = np.bincount(y, x) - np.eye(2)[y] * x[:, None]
    joint = stats.norm.pdf(x[:, None], sums / (counts + 1), np.sqrt(1 + 1 / (counts + 1)))
    found = bm.checks.loo(bm.fit(model, x[:, None], y, "laplace"), x[:, None], y)
    assert_allclose(found.elpd_i, np.log(joint[np.arange(30), y] / joint.sum(1)), atol=0.02)


def test_a_generative_model_beats_a_blind_one(rng):
    y = rng.random(100) < 0.5
    X = pd.DataFrame({"a": rng.normal(2.0 * y), "noise": rng.normal(size=100)})
    fits = {"blind": bm.LogisticRegression().fit(X[["noise"]], y), "telling": bm.NaiveBayes().fit(X, y)}
    assert bm.checks.compare_loo(fits, X, y).index[0] == "telling"


def test_an_exposure_is_not_left_out_in_silence(rng):
    X, exposure = rng.normal(size=(30, 1)), rng.uniform(1, 9, 30)
    y = rng.poisson(exposure)
    with pytest.raises(ValueError, match="exposure"):
        bm.checks.loo(bm.PoissonRegression(dispersion=0).fit(X, y, exposure=exposure), X, y)
