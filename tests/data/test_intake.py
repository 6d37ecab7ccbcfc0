"""Data as people have it gives the same answer as clean data, or a message that names the cause."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers import ESTIMATORS, targets
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import bayesml as bm

kinds = pytest.mark.parametrize("kind", ESTIMATORS)


def means(estimator, X):
    return estimator.predictive(X).mean


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X[X.columns[::-1]].set_axis(np.arange(len(X))[::-1] * 3),
        lambda X: X.astype({"city": pd.CategoricalDtype(["Pune", "Unused", "Oslo", "Lima"]), "age": "Int16"}),
        lambda X: X.astype(object),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas,
        lambda X: pl.from_pandas(X).cast({"city": pl.Categorical, "age": pl.UInt8}),
        lambda X: X.to_dict("list"),
    ],
)
def test_any_table_gives_the_same_model(convert, table, rng):
    X, score = table
    X.loc[::7, "city"], y = None, targets("logistic", score, rng)
    clean, other = (bm.LogisticRegression(method="map").fit(rows, y) for rows in (X, convert(X)))
    assert "coef[city=(blank)]" in other.posterior_.summary().index
    assert_allclose(means(other, X), means(clean, X), rtol=1e-9)
    assert_allclose(means(clean, convert(X[:1])), means(clean, X)[:1], rtol=1e-12)


@kinds
@pytest.mark.parametrize("method", ["mle", "laplace"])
def test_sparse_equals_dense_and_weights_equal_copies(kind, method, rng):
    X = rng.exponential(size=(300, 4)) * (rng.random((300, 4)) < [0.3, 0.5, 0.5, 1]) + [0, 0, 0, 1e6]
    y, weights = targets(kind, X[:, 0] - X[:, 1], rng), rng.integers(4, size=300)
    copies = ESTIMATORS[kind](method=method).fit(np.repeat(X, weights, 0), np.repeat(y, weights))
    for form in (np.asfortranarray, sp.csr_matrix, sp.coo_array):
        assert_allclose(
            means(ESTIMATORS[kind](method=method).fit(form(X), y, weights), form(X)), means(copies, X), atol=1e-7
        )


@kinds
@given(unit=st.floats(-12, 12), offset=st.floats(-1e5, 1e5))
def test_units_and_offsets_change_no_default_prediction(kind, unit, offset):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=200), rng.random(200) < 0.2])
    y, changed = targets(kind, X[:, 0] + X[:, 1], rng), (X + offset) * [10**unit, -3]
    before, after = (ESTIMATORS[kind](method="laplace").fit(rows, y).predictive(rows) for rows in (X, changed))
    assert_allclose([after.mean, after.mean_sd], [before.mean, before.mean_sd], atol=1e-6)


@kinds
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_mle_is_identified_whatever_the_order_of_levels(kind, fit_intercept, table, rng):
    X, score = table
    y, renamed = targets(kind, score, rng), X.replace({"Lima": "Zima", "basic": "simple"})
    estimator = ESTIMATORS[kind](method="mle", fit_intercept=fit_intercept)
    first, second = clone(estimator).fit(X, y), clone(estimator).fit(renamed, y)
    dummies = pd.get_dummies(X, drop_first=True).astype(float)
    assert_allclose(means(first, X), means(ESTIMATORS[kind](method="mle").fit(dummies, y), dummies), atol=1e-8)
    assert_allclose(means(first, X.assign(city="new")), means(second, renamed.assign(city="new")), atol=1e-8)


@pytest.mark.parametrize("method", ["exact", "mcmc"])
def test_an_unseen_level_has_its_priors_uncertainty(method, rng):
    X = pd.DataFrame({"city": ["a", "b"] * 20})
    fitted = bm.LinearRegression(bm.Normal(1, 2), noise=1, fit_intercept=False, method=method).fit(
        X, rng.normal(size=40)
    )
    predictive = fitted.predictive({"city": ["new", "new", "a"]})
    assert_allclose([predictive.mean[0], predictive.mean_sd[0]], [1, 2], atol=1e-9 if method == "exact" else 0.12)
    assert_allclose(np.cov(predictive.sample(20_000).T)[0], [5, 4, 0], atol=0.2)
    assert_allclose(fitted.predict({"city": ["another", "new"]})[1], predictive.mean[0], rtol=1e-12)


def test_many_levels_are_held_sparsely(rng):
    X = pd.DataFrame({"shop": pd.Categorical(rng.integers(900, size=5000)), "x": rng.normal(size=5000)})
    y, estimator = rng.normal(X["x"]), bm.LinearRegression(bm.Normal(0, 1), noise=1, method="map")
    dummies = pd.get_dummies(X).to_numpy(float)
    assert_allclose(clone(estimator).fit(X, y).predict(X), estimator.fit(dummies, y).predict(dummies), atol=1e-5)


@pytest.mark.parametrize("labels", [["spam", "ham"], [5, 0, 2], [True, False], [1.5, -1.0], ["b", "a", "c"]])
def test_labels_come_back(labels):
    y = np.repeat(labels, 10)
    X = np.repeat(np.eye(len(labels)), 10, 0)
    fitted = bm.LogisticRegression(bm.Normal(0, 3), method="map").fit(X, y.tolist())
    assert fitted.classes_.tolist() == sorted(labels)
    assert fitted.predict(X).tolist() == y.tolist()
    assert set(fitted.predictive(X).sample(3).ravel().tolist()) == set(labels)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda X, y: (X.assign(dose=X["dose"].mask(X.index == 3, np.inf)), y),
            "'dose' is infinite in row 3",
        ),
        (lambda X, y: (np.full((300, 2), [0, np.inf]), y), "Column 1 of X is infinite in row 0"),
        (lambda X, y: (X, y[1:]), "300 rows but y has 299"),
        (lambda X, y: (X, np.where(X.index == 5, np.nan, y)), "y is blank in row 5"),
        (lambda X, y: (X, 0 * y), "two classes"),
        (lambda X, y: (X, X["dose"]), "continuous"),
        (lambda X, y: (X["age"].to_numpy(), y), "two dimensions"),
        (lambda X, y: (X[["age", "age"]], y), "more than one column named 'age'"),
        (lambda X, y: (X, y, -np.ones(300)), "negative in row 0"),
    ],
)
def test_bad_data_is_named_and_the_fit_is_kept(spoil, message, table, rng):
    X, score = table
    y = targets("logistic", score, rng)
    fitted = bm.LogisticRegression(method="map").fit(X, y)
    before = means(fitted, X)
    with pytest.raises(ValueError, match=message):
        fitted.fit(*spoil(X, y))
    assert np.array_equal(means(fitted, X), before)


def test_bad_rows_to_predict(table):
    X, score = table
    fitted = bm.LinearRegression().fit(X.assign(plan=np.where(X["plan"] == "full", "1", "x")), score)
    for rows, message in [
        (X.drop(columns="age"), "lacks the column 'age'"),
        (X.assign(dose="high"), "row 0 is 'high'"),
        (X.assign(plan=1), "type"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.predict(rows)
    with pytest.raises(ValueError, match=r"row 2.*counts"):
        bm.PoissonRegression().fit(X[:3], [1, 2, 0.5])


def test_inputs_are_neither_changed_nor_kept(rng):
    X = sp.csr_array((rng.normal(size=3000), rng.integers(3, size=3000), np.arange(0, 3001, 2)), shape=(1500, 3))
    indices, y = X.indices.copy(), rng.normal(size=1500)
    fitted = bm.LinearRegression().fit(X, y)
    assert np.array_equal(X.indices, indices)
    assert_allclose(fitted.coef_, bm.LinearRegression().fit(X.toarray(), y).coef_)
    assert len(pickle.dumps(fitted)) < y.nbytes
    rows = np.ones((1, 3))
    predictive, expected = fitted.predictive(rows), fitted.predict(rows)
    rows[:] = 9
    assert_allclose(predictive.mean, expected)


def test_scikit_learn_tools_and_pickle(table, rng):
    X, score = table
    grid = {"prior": [bm.Normal(0, 1e-4), bm.Normal(0, 1)]}
    search = GridSearchCV(bm.LogisticRegression(method="mcmc"), grid, scoring="neg_log_loss", cv=2)
    best = search.fit(X, targets("logistic", score, rng)).best_estimator_
    assert best.prior.scale == 1
    assert np.array_equal(best.predict_proba(X), pickle.loads(pickle.dumps(best)).predict_proba(X))


@pytest.mark.parametrize(
    "convert",
    [lambda d: d.date, list, lambda d: d.to_period("D"), lambda d: d.tz_localize("UTC"), lambda d: pl.Series(d.values)],
)
def test_dates_of_any_type_are_days(convert):
    days = pd.date_range("2020-01-01", periods=150)
    fitted = bm.LinearRegression(method="mle").fit({"day": convert(days)}, 2.0 * np.arange(150))
    assert_allclose(fitted.predict({"day": days[[10]]}), 20)


def test_what_only_looks_usable_is_refused(rng):
    x = rng.normal(size=200)
    with pytest.raises(ValueError, match=r"'x' is text.*'\?'"):
        bm.LinearRegression().fit({"x": [*x[1:], "?"]}, x)
    with pytest.raises(ValueError, match=r"y is blank .* row 7"):
        bm.LinearRegression().fit({"x": x}, np.ma.array(x, mask=np.arange(200) == 7))
    with pytest.raises(ValueError, match="by position"):
        bm.Normal(0, pd.Series({"b": 1, "a": 2}))
    grades = pd.Series(pd.cut(x, 2, labels=["low", "high"]))
    with pytest.raises(ValueError, match="ordered"):
        bm.Classifier(bm.Model({"p": bm.Beta(1, 1)}, lambda p, X: bm.Bernoulli(p["p"]))).fit(None, grades)


def test_a_wide_frame_of_mixed_types(rng):
    X = pd.DataFrame(rng.normal(size=(80, 45))).astype({3: "Float64", 7: "float32"})
    X.insert(5, "city", pd.Categorical(rng.integers(3, size=80)))
    y = rng.normal(X[0])
    by_frame, by_dict = (bm.LinearRegression().fit(rows, y).posterior_.summary() for rows in (X, dict(X.items())))
    pd.testing.assert_frame_equal(by_frame, by_dict)


@pytest.mark.parametrize("kind", [bm.LogisticRegression, bm.NaiveBayes, bm.AdaBoostClassifier])
def test_columns_that_would_be_misread_are_named(kind, rng):
    days = pd.to_timedelta(rng.integers(90, size=300), "D")
    X = pd.DataFrame({"seen": pd.Timestamp("2024-01-01") + days, "stay": days, "sex": rng.choice(["F", "M"], 300)})
    y = rng.random(300) < days.days / 90
    fitted = kind().fit(X, y)
    np.testing.assert_allclose(fitted.predict_proba(X.iloc[0].to_frame().T), fitted.predict_proba(X[:1]))
    for retyped in (1704067200000, "2024-01-01"):
        with pytest.raises(ValueError, match="'seen' held dates"):
            fitted.predict(X.assign(seen=retyped))
    with pytest.warns(UserWarning, match="'sex' holds 'female', 'male', and no level"):
        fitted.predict(X.assign(sex=X["sex"].map({"F": "female", "M": "male"})))
    with pytest.raises(ValueError, match="'seen' holds dates as text"):
        kind().fit(X.astype({"seen": str}), y)
    with pytest.raises(ValueError, match=r"'age' is text, but holds numbers except for '\?'"):
        kind().fit(X.assign(age=["?", *map(str, days.days[1:])]), y)
