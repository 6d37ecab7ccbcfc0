"""Values keep their type and precision, and every container of rows is read alike."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from estimators import ESTIMATORS, data_for, outputs
from numpy.testing import assert_allclose
from sklearn.base import clone

import bayesml as bm
from bayesml.data.dataset import read_dataset
from bayesml.data.schema import Uses

pytestmark = pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")

LONG = [2**62 + 1, None, 2**62 + 2, 2**62 + 1]
TEXT = ["b", None, "a", "b"]
DAYS = pd.to_datetime(["2020-01-01", "2020-01-02"])


def decoded(values, uses=None):
    data = read_dataset({"x": values}, np.zeros(4), uses=uses)
    return [data.schema.columns[0].levels[code] for code in data.table.encoded("x")]


@pytest.mark.parametrize("values", [TEXT, LONG, [5, None, 3, 5]], ids=["text", "long", "integers"])
def test_an_arrow_dictionary_is_levels(values):
    array = pa.array(values).dictionary_encode()
    chunks = pa.chunked_array([pa.array(part).dictionary_encode() for part in (values[:2], values[2:])])
    for column in (array, chunks, pd.Series(pd.arrays.ArrowExtensionArray(chunks))):
        assert decoded(column) == values


def test_numpys_own_strings():
    assert decoded(np.array(TEXT, np.dtypes.StringDType(na_object=None))) == TEXT
    assert decoded(np.array(["b", "", "a", "b"], np.dtypes.StringDType())) == TEXT


def test_long_ids_beside_a_blank_keep_their_digits():
    nullable, as_group = pd.Series(LONG, dtype="Int64"), Uses(["x"], [])
    with_nan = [np.nan if value is None else value for value in LONG]
    for column in (nullable, nullable.astype("uint64[pyarrow]"), pl.Series(LONG), pa.array(LONG), LONG, with_nan):
        assert decoded(column, as_group) == LONG
    assert decoded(nullable.astype("category")) == LONG
    with pytest.raises(ValueError, match="'x' holds ids as floats"):
        decoded(pd.Series(with_nan), as_group)


@pytest.mark.parametrize(
    "labels",
    [
        DAYS,
        np.array([1, 2], "M8[ns]") + np.timedelta64(18_000, "D"),
        DAYS.tz_localize("America/Lima"),
        DAYS.date,
        pd.to_timedelta([2, 10], "D"),
    ],
    ids=["index", "nanoseconds", "zoned", "dates", "durations"],
)
def test_dates_as_labels_come_back(labels):
    X = np.arange(20)[:, None] % 2
    y = labels[X[:, 0]]
    for estimator in (bm.LogisticRegression(method="map"), bm.NaiveBayes()):
        assert (estimator.partial_fit(X, y).predict(X) == y).all()
        assert estimator.score(X, y) == 1
    assert (
        bm.LogisticRegression(method="map").partial_fit(X, y).partial_fit(X, y).predictive(X).log_density(y).min() > -1
    )


def test_dates_as_ids_come_back():
    X = {"user": ["a", "a", "b"], "day": DAYS[[0, 1, 0]]}
    fitted = bm.MatrixFactorization(1, prior=bm.Normal(), noise=1.0, method="map").fit(X, [1.0, 2.0, 3.0])
    assert fitted.recommend("b", 1).tolist() == [DAYS[1]]
    assert fitted.predict({"user": "a", "day": datetime.date(2020, 1, 2)}) == fitted.predict(X)[1]


def test_long_ids_come_back():
    X = {"user": ["a", "b"], "item": [2**63 + 1, 5]}
    fitted = bm.MatrixFactorization(1, prior=bm.Normal(), noise=1.0, method="map").fit(X, [1.0, 2.0])
    assert fitted.recommend(["a", "b"], 1).tolist() == [[5], [2**63 + 1]]


@pytest.mark.parametrize("kind", [bm.LogisticRegression, bm.NaiveBayes])
def test_dates_where_numbers_were_fitted(kind):
    years, y = np.array([2001, 2002, 2010, 2011]), [0, 0, 1, 1]
    for X in ({"when": years}, years[:, None]):
        fitted = kind(method="map").partial_fit(X, y)
        for dates in ({"when": DAYS}, DAYS.to_numpy()[:, None], [[day] for day in DAYS.date]):
            with pytest.raises(ValueError, match="holds dates or durations, but did not"):
                fitted.predict(dates)
            with pytest.raises(ValueError, match="holds dates or durations, but did not"):
                fitted.partial_fit(dates, [0, 1])


def test_a_stream_keeps_a_declared_order():
    sizes = pd.Categorical(["large", "small", "medium", "small"], ["small", "medium", "large"])
    X, y = pd.DataFrame({"size": sizes}), np.array([3.0, 1.0, 2.0, 1.0])
    stream = bm.LinearRegression(bm.Normal(0, 1e3), noise=1.0, fit_intercept=False)
    assert_allclose(stream.partial_fit(X[:2], y[:2]).partial_fit(X[2:], y[2:]).coef_, [1, 2, 3], atol=1e-4)


@pytest.mark.parametrize("name", ["LinearRegression", "LogisticRegression", "NaiveBayes", "GaussianProcessRegressor"])
@pytest.mark.parametrize("unit", [1e-300, 1e-170, 1e-155, 1e160])
def test_units_that_cannot_be_squared_are_refused(name, unit):
    X, y = data_for(ESTIMATORS[name])
    with pytest.raises(ValueError, match=r"'b' has values too (small|large) to square"):
        clone(ESTIMATORS[name]).fit(X.assign(b=X["b"] * unit), y)


def test_trees_refuse_subnormal_units():
    with pytest.raises(ValueError, match="'x0' has values too small"):
        bm.AdaBoostClassifier(2).fit([[1e-315], [3e-315]], [0, 1])


def test_tiny_units_in_a_sparse_matrix_or_a_target():
    X, y = np.array([[0, 1.0, 1e-200], [0, 2, 1e-200], [0, 4, 1e-200]]), np.array([1.0, 2, 3])
    bm.LinearRegression().fit(sp.csr_array(X), y)  # constants are no fault, however small
    with pytest.raises(ValueError, match="'x1' has values too small"):
        bm.LinearRegression().fit(sp.csr_array(X * [1, 1e-170, 1]), y)
    with pytest.raises(ValueError, match="y has values too small"):
        bm.LinearRegression().fit(X, y * 1e-170)


CONTAINERS = {
    "records": lambda X: X.to_dict("records"),
    "batch": pa.RecordBatch.from_pandas,
    "structured": lambda X: X.to_records(index=False),
}


@pytest.mark.parametrize(
    "name", ["LinearRegression", "NaiveBayes", "MultinomialNaiveBayes", "Perceptron", "AdaBoostClassifier", "Regressor"]
)
def test_every_container_of_rows_is_read_alike(name):
    X, y = data_for(ESTIMATORS[name])
    fitted = clone(ESTIMATORS[name]).fit(X, y)
    expected = outputs(fitted, X)
    for convert in CONTAINERS.values():
        assert_allclose(outputs(clone(fitted).fit(convert(X), y), convert(X)), expected, rtol=1e-9)
    assert_allclose(outputs(fitted, X.iloc[3].to_dict()), expected[[3]], rtol=1e-9)
    assert_allclose(outputs(fitted, dict(X.items()) | {"a": 1.5}), outputs(fitted, X.assign(a=1.5)), rtol=1e-9)


def test_a_stream_takes_one_record_at_a_time():
    X, y = data_for(ESTIMATORS["NaiveBayes"], n_rows=8)
    stream = bm.NaiveBayes(calibrate=False)
    for record, label in zip(X.to_dict("records"), y, strict=True):
        stream.partial_fit(record, label)
    assert_allclose(stream.predict_proba(X), clone(stream).fit(X, y).predict_proba(X))


def test_compare_takes_what_the_estimators_take():
    X, y = data_for(ESTIMATORS["LinearRegression"])

    def losses(X, y):
        return bm.compare(bm.LinearRegression(), X, y, ["mle"], cv=2).folds["log_loss"]

    for convert in [*CONTAINERS.values(), lambda X: dict(X.items()) | {"trials": 10}]:
        assert_allclose(losses(convert(X), pa.array(y)), losses(X, y))
