import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from helpers import ESTIMATORS, targets
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.base import clone, is_classifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss

import bayesml as bm


def streamed(estimator, X, y, cuts, **options):
    estimator = clone(estimator)
    for rows in np.split(np.arange(len(y)), cuts):
        estimator.partial_fit(X.iloc[rows] if hasattr(X, "iloc") else X[rows], y[rows], **options)
    return estimator


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "map"},
        {"prior": bm.Normal(0, 2), "noise": 0.5, "fit_intercept": False},
        {"intercept_prior": bm.Normal(1, 2)},
    ],
)
@given(cuts=st.lists(st.integers(1, 79), min_size=1, max_size=4, unique=True).map(sorted))
def test_linear_regression_is_exact_with_late_levels_and_columns(settings, cuts):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"city": np.repeat(["Oslo", "Pune", "Lima", "Agra"], 20), "time": 1e6 + np.arange(80.0)})
    X["flag"], X["dose"] = np.arange(80) % 70 > 65, rng.normal(size=80)
    y = rng.normal(X["dose"] + X["flag"] + (X["city"] == "Lima"), 0.5)
    estimator = bm.LinearRegression(**settings)
    whole, stream = clone(estimator).fit(X, y).posterior_, streamed(estimator, X, y, cuts).posterior_
    pd.testing.assert_frame_equal(stream.summary(), whole.summary(), rtol=1e-6, atol=1e-9)
    assert stream.log_evidence == pytest.approx(whole.log_evidence)
    assert "approximation" not in stream.diagnostics


def test_a_laplace_update_by_hand():
    clf, mean, precision = bm.LogisticRegression(bm.Normal(0, 1), fit_intercept=False), 0.0, 1.0
    for x, y in [(2.0, 1), (-1.0, 0), (0.5, 0), (3.0, 1)]:
        mean = brentq(lambda w, x=x, y=y, m=mean, p=precision: x * (y - expit(w * x)) - p * (w - m), -9, 9)
        precision += x**2 * expit(mean * x) * expit(-mean * x)
        posterior = clf.partial_fit([[x]], [y], classes=[0, 1]).posterior_
        np.testing.assert_allclose([posterior.estimate["coef"][0], posterior.sd["coef"][0]], [mean, precision**-0.5])
    assert "Laplace update" in posterior.diagnostics["approximation"]


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("method", ["auto", "map", "mle"])
def test_a_stream_ends_near_the_batch_fit(kind, method, rng):
    X = rng.normal(5, [1, 10, 0.1], (3000, 3))
    y = targets(kind, (X - 5) @ [0.5, 0.05, -3], rng)
    sd = ESTIMATORS[kind]().fit(X, y).posterior_.sd["coef"]
    estimator = ESTIMATORS[kind](method=method)
    whole, stream = clone(estimator).fit(X, y), streamed(estimator, X, y, range(300, 3000, 300))
    assert np.abs((stream.coef_ - whole.coef_) / sd.T).max() < 0.5


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_hashed_features_keep_a_diagonal(kind, rng):
    used = rng.choice(2**13, 200, replace=False)
    X = sp.csr_array((np.ones(30_000), rng.choice(used, 30_000), np.arange(0, 30_001, 5)), (6000, 2**13))
    y = targets(kind, X @ rng.normal(0, 0.4, 2**13), rng)
    options = {"classes": np.unique(y)} if is_classifier(ESTIMATORS[kind]()) else {}
    stream = streamed(ESTIMATORS[kind](), X[:4000], y[:4000], [1, 2, *range(200, 4000, 200)], **options)
    whole = ESTIMATORS[kind]().fit(X[:4000], y[:4000])
    losses = [-fitted.predictive(X[4000:]).log_density(y[4000:]).mean() for fitted in (stream, whole)]
    assert losses[0] < losses[1] + 0.03
    assert "diagonal" in stream.posterior_.diagnostics["approximation"]
    np.testing.assert_allclose(stream.posterior_.sd["coef"][used].mean(), whole.posterior_.sd["coef"][used].mean(), 0.3)


def test_a_refused_batch_changes_nothing(rng):
    X, y = rng.normal(size=(50, 2)), rng.integers(2, size=50)
    clf = bm.LogisticRegression().fit(X, y)
    before = clf.posterior_
    for rows, labels, message in [(X, y + 1, "new class 2"), (X[:, :1], y, "1 features"), (X * np.inf, y, "infinite")]:
        with pytest.raises(ValueError, match=message):
            clf.partial_fit(rows, labels)
    assert clf.posterior_ is before
    for estimator, message in [
        (bm.LogisticRegression(method="map").fit(X, y), "kept none"),
        (bm.LogisticRegression(method="mcmc"), "carries a Gaussian"),
        (bm.LogisticRegression(bm.Laplace(0, 1), method="map"), "carries a Gaussian"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.partial_fit(X, y)
    with pytest.raises(ValueError, match="classes="):
        bm.LogisticRegression().partial_fit(X[:1], y[:1])


def test_parquet_streams_in_constant_memory(tmp_path, rng):
    X = pd.DataFrame(rng.normal(size=(200_000, 4)), columns=list("abcd")).assign(site=rng.choice(list("xyz"), 200_000))
    pq.write_table(pa.Table.from_pandas(X.assign(y=rng.random(len(X)) < expit(X["a"]))), tmp_path / "rows.parquet")
    clf, held = bm.LogisticRegression(), []
    tracemalloc.start()
    for batch in pq.ParquetFile(tmp_path / "rows.parquet", pre_buffer=False).iter_batches(10_000):
        clf.partial_fit(batch.drop_columns("y"), batch["y"])
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[4] < 10_000 * 8 * 10  # the numbers of two batches, after fifteen more
    np.testing.assert_allclose(clf.coef_[0, :4], [1, 0, 0, 0], atol=0.03)


def test_adult_in_a_hundred_batches(real_data):
    from benchmarks.naive_bayes_quality import adult_split

    X, y, X_test, y_test = adult_split()
    stream = streamed(bm.LogisticRegression(), X, y.to_numpy(), np.arange(1, 100) * len(y) // 100)
    losses = [log_loss(y_test, fitted.predict_proba(X_test)) for fitted in (stream, bm.LogisticRegression().fit(X, y))]
    assert losses[0] < 1.01 * losses[1]


@pytest.mark.parametrize("kind", ["linear", "logistic"])
def test_small_batches_of_many_features_do_not_run_away(kind, rng):
    X = sp.random_array((700, 4000), density=0.1, format="csr", rng=rng)
    y = targets(kind, X @ rng.normal(0, 0.1, 4000), rng)
    options = {"classes": [0, 1]} if kind == "logistic" else {}
    stream = streamed(ESTIMATORS[kind](), X[:200], y[:200], range(5, 200, 5), **options)
    whole = ESTIMATORS[kind]().fit(X[:200], y[:200])
    losses = [-fitted.predictive(X[200:]).log_density(y[200:]).mean() for fitted in (stream, whole)]
    assert losses[0] < losses[1] + 0.1


def test_a_small_bursty_stream_learns(real_data):
    from benchmarks.datasets import path_of

    messages = pd.read_json(path_of("sms_spam/sms.jsonl.gz"), lines=True)
    X, y = CountVectorizer(max_features=300).fit_transform(messages["text"]), messages["label"].to_numpy()
    stream = streamed(bm.BurstyNaiveBayes(), X[:200], y[:200], range(5, 200, 5), classes=["ham", "spam"])
    assert stream.score(X[200:], y[200:]) > 0.92
