"""What holds for all estimators."""

import gc
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
import scipy.sparse as sp
from estimators import ESTIMATORS, data_for, outputs, takes_counts
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier

import bayesml as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
seeds, few = st.integers(0, 10**6), settings(max_examples=2)

# Nothing is held out at random, so that weights are exactly repeats.
EXACT = ESTIMATORS | {
    "GradientBoostingClassifier": clone(ESTIMATORS["GradientBoostingClassifier"]).set_params(early_stopping=False),
    "GradientBoostingRegressor": clone(ESTIMATORS["GradientBoostingRegressor"]).set_params(
        early_stopping=False, spread=False
    ),
}
OFFLINE = [name for name in EXACT if "Perceptron" not in name]


def fitted(name, *data, **options):
    return clone(EXACT[name]).fit(*data, **options)


def assert_same(first, second, name):
    loose = name.startswith("GaussianProcess")  # its search for the kernel stops at a tolerance
    np.testing.assert_allclose(first, second, rtol=1e-6, atol=1e-3 if loose else 1e-7)


@pytest.mark.parametrize("name", OFFLINE)
@few
@given(seed=seeds)
def test_weights_equal_repeats_in_any_order(name, seed):
    (X, y), rng = data_for(EXACT[name], seed), np.random.default_rng(seed)
    weights = rng.integers(3, size=len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), weights))
    assert_same(
        outputs(fitted(name, X, y, sample_weight=weights), X), outputs(fitted(name, X.iloc[rows], y[rows]), X), name
    )


@pytest.mark.parametrize("name", EXACT)
@few
@given(seed=seeds)
def test_the_order_of_columns_and_the_kind_of_frame_do_not_matter(name, seed):
    X, y = data_for(EXACT[name], seed)
    other = X[X.columns[::-1]].set_index(np.arange(len(X))[::-1]).convert_dtypes()
    first, second = fitted(name, X, y), fitted(name, other, pd.Series(y, other.index))
    expected = outputs(first, X)
    assert_same(outputs(second, pl.from_pandas(X)), expected, name)
    alone = other.iloc[[7]] if takes_counts(first) else other.iloc[[7]].astype({"city": "category"})
    np.testing.assert_allclose(outputs(first, alone), expected[[7]], rtol=1e-9)


@pytest.mark.parametrize("name", [name for name in EXACT if name != "NaiveBayes"])
@few
@given(seed=seeds, layout=st.sampled_from([sp.csc_matrix, sp.coo_array, sp.dok_array, sp.lil_matrix]))
def test_sparse_equals_dense_and_neither_is_changed(name, seed, layout):
    X, y = data_for(EXACT[name], seed)
    dense = np.asfortranarray(X[["a", "b", "c"]], np.float32)
    dense.flags.writeable = y.flags.writeable = False
    sparse = layout(dense)
    assert_same(outputs(fitted(name, sparse, y), sparse), outputs(fitted(name, dense, y), dense.tolist()), name)
    np.testing.assert_array_equal(sparse.toarray(), dense)


def degenerate(X, y):
    """Each with whether an answer is required, and not just a clear error."""
    blank = pd.Series(y, dtype=object).mask(np.arange(len(y)) == 3)
    yield "no rows", X[:0], y[:0], None, False
    yield "one row", X[:1], y[:1], None, False
    yield "one value of y", X, np.repeat(y[:1], len(y)), None, False
    yield "a constant column", np.c_[X[:, :2], np.full(len(X), 7.0)], y, None, True
    yield "a repeated column", X[:, [0, 1, 0]], y, None, True
    yield "more columns than rows", X[[0, np.argmax(y != y[0])]], y[[0, np.argmax(y != y[0])]], None, True
    for size in (1e150, 1e-150):
        yield f"values near {size}", X * size, y, None, False
    yield "timestamps", X * 1e3 + 1.7e9, y, None, False
    yield "an infinity", np.where(X.max() == X, np.inf, X), y, None, False
    yield "a blank target", X, blank, None, None
    yield "a negative weight", X, y, np.arange(len(y)) - 1.0, None


@pytest.mark.parametrize("name", ESTIMATORS)
def test_degenerate_data_gives_an_answer_or_a_clear_error(name):
    frame, y = data_for(ESTIMATORS[name])
    for case, X, target, weights, must_answer in degenerate(frame[["a", "b", "c"]].to_numpy(), y):
        if weights is not None and "Perceptron" in name:
            continue
        estimator, error = clone(ESTIMATORS[name]), None
        try:
            found = outputs(estimator.fit(X, target, **({} if weights is None else {"sample_weight": weights})), X)
        except ValueError as raised:
            error = raised
        if error is None:
            assert must_answer is not None, case
            assert np.isfinite(found).all(), case
        else:
            assert not must_answer, (case, error)
            assert "/bayesml/" in traceback.extract_tb(error.__traceback__)[-1].filename, case


SCALE_FREE = [
    name for name in EXACT if name not in ("Regressor", "Classifier", "Perceptron") and not takes_counts(EXACT[name])
]


@pytest.mark.parametrize("name", SCALE_FREE)
@pytest.mark.parametrize(("unit", "offset"), [(1e150, 0), (1e-150, 0), (2.0**10, 1.7e9)])
def test_extreme_units_change_nothing(name, unit, offset):
    frame, y = data_for(EXACT[name])
    X = frame[["a", "b", "c"]].to_numpy()
    assert_same(outputs(fitted(name, X * unit + offset, y), X * unit + offset), outputs(fitted(name, X, y), X), name)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if not takes_counts(ESTIMATORS[name])])
def test_an_id_column_is_named(name):
    X, y = data_for(ESTIMATORS[name], n_rows=200)
    with pytest.raises(ValueError, match="'order' is text, and nearly every row"):
        clone(ESTIMATORS[name]).fit(X.assign(order=[f"A{n}" for n in range(200)]), y)


def test_threads_get_what_one_would():
    estimators = [*ESTIMATORS.values(), bm.MatrixFactorization(2, method="map")]

    def run(estimator):
        X, y = data_for(estimator)
        model = clone(estimator).fit(X, y)
        with ThreadPoolExecutor(3) as inner:
            return list(inner.map(lambda _: outputs(model, X), range(3)))

    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(6) as pool:
        for estimator, found in zip(estimators, pool.map(run, estimators), strict=True):
            np.testing.assert_allclose(found, run(estimator), rtol=1e-9)


@pytest.mark.parametrize("ours_first", [False, True])
def test_an_array_shared_with_float32_code(ours_first, rng):
    A, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    theirs, prior = jax.jit(lambda w: jnp.sin(A @ w)), {"w": bm.Normal(0, 1, shape=3)}

    def ours():
        captured = bm.fit(bm.Model(prior, lambda p, X: bm.Normal(A @ p["w"], 1.0)), None, y, "map")
        passed = bm.fit(bm.Model(prior, lambda p, X: bm.Normal(X @ p["w"], 1.0)), A, y, "map")
        ready = bm.LinearRegression(prior["w"], noise=1.0, fit_intercept=False).fit(A, y).posterior_
        exact = np.linalg.solve(A.T @ A + np.eye(3), A.T @ y)
        for posterior, X in ((captured, None), (passed, A), (ready, A)):
            np.testing.assert_allclose(posterior.predictive(X).mean, A @ exact, atol=1e-12)
        return captured, passed

    kept = ours() if ours_first else None
    assert theirs(jnp.ones(3)).dtype == np.float32
    np.testing.assert_allclose(theirs(jnp.ones(3)), np.sin(A.sum(1)), atol=1e-5)
    assert kept or ours()


def too_large():
    wide, labels = sp.csr_array((np.ones(4), ([0, 1, 2, 3], [0, 1, 2, 2**40 - 1]))), [0, 1, 0, 1]
    for name in ("LogisticRegression", "MultinomialNaiveBayes", "Perceptron", "GradientBoostingClassifier"):
        yield lambda name=name: clone(ESTIMATORS[name]).fit(wide, labels)
    small = bm.LinearRegression().fit([[0], [1], [2]], [0, 1, 3])
    yield lambda: small.predictive([[0]]).sample(10**13)
    yield lambda: bm.LogisticRegression(method=bm.inference.MCMC(draws=10**12)).fit([[0], [1]], [0, 1])
    yield lambda: bm.fit(
        bm.Model({"w": bm.Normal(0, 1, shape=10**12)}, lambda p, X: bm.Normal(p["w"][0], 1)), None, [0]
    )
    joint = bm.Model(
        {"s": bm.HalfNormal(1)}, lambda p, X: bm.MultivariateNormal(0.0, bm.kernels.RBF(p["s"])(X)), rows="joint"
    )
    yield lambda: bm.fit(joint, np.arange(1e6), np.zeros(10**6), "map")
    yield lambda: bm.kernels.RBF()(np.arange(1e7))


@pytest.mark.parametrize("call", list(too_large()))
def test_what_cannot_fit_in_memory_is_refused(call):
    began = time.process_time()
    with pytest.raises(ValueError, match=r"would take [\d,.]+ GiB, and [\d.]+ are free\. \w+"):
        call()
    assert time.process_time() - began < 30


def test_a_thousand_refits_leave_memory_flat(rng):
    estimators = [bm.LogisticRegression(method="map"), bm.LinearRegression(bm.Normal(0, 1), noise=1.0), bm.NaiveBayes()]
    estimators.append(bm.Perceptron(epochs=2))
    X, sizes = rng.normal(size=(1000, 3)), []
    for count in (200, 1000):
        for number, n_rows in enumerate(rng.integers(20, 1000, count)):
            estimator = estimators[number % len(estimators)]
            y = X[:n_rows, 0] + rng.normal(size=n_rows)
            estimator.fit(X[:n_rows], y > 0 if is_classifier(estimator) else y).predict(X[: n_rows // 2])
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 2**20)
    assert sizes[1] - sizes[0] < 30
