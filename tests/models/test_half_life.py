"""Streams whose old rows fade."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from estimators import data_for, outputs
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone, is_classifier

import bayesml as bm

STREAMS = [
    bm.LinearRegression(),
    bm.LogisticRegression(),
    bm.PoissonRegression(),
    bm.NaiveBayes(),
    bm.MultinomialNaiveBayes(),
    bm.BurstyNaiveBayes(),
]


def streamed(estimator, X, y, size, sample_weight=None):
    estimator = clone(estimator)
    options = {"classes": np.unique(y)} if is_classifier(estimator) else {}
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        weights = None if sample_weight is None else sample_weight[rows]
        estimator.partial_fit(X[rows], y[rows], sample_weight=weights, **options)
    return estimator


def test_a_faded_share_is_the_beta_of_the_discounted_counts(rng):
    y = rng.random(500) < np.linspace(0.1, 0.9, 500)
    fitted = streamed(bm.NaiveBayes(bm.Dirichlet(1), half_life=40), pd.DataFrame({"a": ["x"] * 500}), y, 37)
    weights = 0.5 ** (np.arange(500)[::-1] / 40)
    truth = stats.beta(1 + weights @ y, 1 + weights @ ~y)
    assert_allclose(fitted.posterior_.estimate["class_share"][1], truth.mean())
    assert_allclose(fitted.posterior_.sd["class_share"][1], truth.std())


@pytest.mark.parametrize("width", [3, 3500])
@pytest.mark.parametrize(
    "estimator",
    [
        bm.LinearRegression(bm.Normal(0, 1), noise=1.0, intercept_prior=bm.Normal(0, 3)),
        bm.LogisticRegression(bm.Normal(0, 1), intercept_prior=bm.Normal(0, 3), method="laplace"),
        bm.PoissonRegression(bm.Normal(0, 1), intercept_prior=bm.Normal(0, 3), dispersion=0, method="map"),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
def test_a_fit_discounts_each_row_by_its_age(estimator, width, rng):
    X = rng.normal(size=(200, width)) / np.sqrt(width) + np.linspace(0, 1, 200)[:, None] / width
    y = (rng.random(200) < 0.4).astype(float)
    fading = clone(estimator).set_params(half_life=50).fit(X, y)
    weighted = clone(estimator).fit(X, y, 0.5 ** (np.arange(200)[::-1] / 50))
    assert_allclose(outputs(fading, X), outputs(weighted, X), 1e-4)


@pytest.mark.parametrize(
    "estimator",
    [bm.LinearRegression(), bm.NaiveBayes(calibrate=False), bm.BurstyNaiveBayes(calibrate=False)],
)
def test_batches_and_weights_change_nothing(estimator, rng):
    estimator = clone(estimator).set_params(half_life=30)
    (X, y), weights = data_for(estimator, n_rows=150), rng.integers(4, size=150)
    rows = np.repeat(np.arange(150), weights)
    whole = outputs(clone(estimator).fit(X.iloc[rows], y[rows]), X)
    assert_allclose(outputs(streamed(estimator, X, y, 41, weights), X), whole, 2e-3, 1e-4)


@pytest.mark.parametrize("size", [100, 2500])
@pytest.mark.parametrize("estimator", STREAMS[:4], ids=repr)
def test_the_interval_follows_two_ads_that_swap_rates(estimator, size, rng):
    X = pd.DataFrame({"ad": rng.choice(["a", "b"], 20_000)})
    rates = np.where((X["ad"] == "a") == (X.index < 10_000), 0.1, 0.3)
    y = (rng.random(len(X)) < rates).astype(int)

    def holds(half_life):
        fitted = streamed(clone(estimator).set_params(half_life=half_life), X, y, size if half_life else 2500)
        lower, upper = (end.reshape(2, -1)[:, -1] for end in fitted.predictive({"ad": ["a", "b"]}).mean_interval(0.95))
        return (lower < [0.3, 0.1]) & (upper > [0.3, 0.1]) & (upper - lower < 0.15)

    assert holds(1000).all()
    assert not holds(None).any()


@pytest.mark.parametrize("estimator", STREAMS, ids=repr)
def test_what_is_long_unseen_neither_underflows_nor_stays_sure(estimator):
    X, y = data_for(estimator, n_rows=6000)
    X.loc[20:, "c"] = 0.0
    if "city" in X:
        X.loc[20:, "city"] = "Oslo"
    for size in (300, 6000):
        fitted = streamed(clone(estimator).set_params(half_life=5), X, y, size)
        assert np.isfinite(fitted.predictive(X[:20]).log_density(y[:20])).all()
        assert np.median(fitted.predictive(X[:20].assign(c=0.0)).mean_sd) > 0.02


def test_a_half_life_leaves_the_units_of_the_columns_alone(rng):
    X = np.column_stack([rng.normal(size=400), rng.random(400) < 0.05])
    y = X @ [1, 2] + rng.normal(size=400)
    fading, whole = (bm.LinearRegression(half_life=h).fit(X, y).model_.prior["coef"].scale for h in (20, None))
    assert_allclose(fading / fading[0], whole / whole[0])


def test_a_hashed_stream_follows_a_flip_and_is_not_refused(rng):
    X = sp.csr_array((np.ones(4000), (np.arange(4000), rng.integers(2, size=4000))), shape=(4000, 4096))
    y = rng.random(4000) < np.where(np.arange(4000) < 2000, 0.02, 0.9)
    fitted = streamed(bm.LogisticRegression(half_life=200), X, y, 200)
    assert_allclose(fitted.predict_proba(X[:5])[:, 1], 0.9, atol=0.06)


@pytest.mark.parametrize("half_life", [0, -1, 0.5, np.nan, "week", True])
def test_a_bad_half_life_is_named(half_life):
    with pytest.raises(ValueError, match="half_life is a number of rows"):
        bm.LinearRegression(half_life=half_life).fit([[0.0], [1.0], [3.0]], [0, 1, 2])
