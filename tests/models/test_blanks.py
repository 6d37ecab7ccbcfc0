"""Blank numbers in the linear models and the Gaussian processes."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from sklearn import linear_model
from sklearn.base import clone, is_classifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import bayesml as bm
from bayesml.data.source import read_source

pytestmark = pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")

# Each estimator, with its kind of target.
EXACT = {
    "linear": (bm.LinearRegression(), "number"),
    "linear-map": (bm.LinearRegression(method="map"), "number"),
    "logistic": (bm.LogisticRegression(method="laplace"), "two"),
    "softmax": (bm.LogisticRegression(method="laplace"), "three"),
    "softmax-map": (bm.LogisticRegression(method="map"), "three"),
    "poisson": (bm.PoissonRegression(method="laplace"), "count"),
    "poisson-map": (bm.PoissonRegression(method="map"), "count"),
    "process": (bm.GaussianProcessRegressor(), "number"),
    "process-two": (bm.GaussianProcessClassifier(), "two"),
    "process-three": (bm.GaussianProcessClassifier(), "three"),
}
CASES = EXACT | {
    "logistic-mcmc": (bm.LogisticRegression(method="mcmc"), "two"),
    "poisson-mcmc": (bm.PoissonRegression(method="mcmc"), "count"),
    "student-vi": (bm.LinearRegression(bm.StudentT(4, 0, 3), method="vi"), "number"),
    "student-map": (bm.LinearRegression(bm.StudentT(4, 0, 3), method="map"), "number"),
}


def simulated(kind, n_rows, share, seed=0):
    """The first column is the main predictor, and this share of it is blank."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    score = 3 * X[:, 0] + X[:, 1]
    if kind == "count":
        y = rng.poisson(np.exp(2 + score / 4) * rng.gamma(20, 1 / 20, n_rows))
    elif kind == "number":
        y = rng.normal(score)
    else:
        y = np.digitize(rng.logistic(score), [1] if kind == "two" else [-2, 2])
    X[rng.random(n_rows) < share, 0] = np.nan
    return X + np.array([5, 0, 0]), y


def fit(name, n_rows=120, share=0.2):
    estimator, kind = CASES[name]
    return clone(estimator).fit(*simulated(kind, n_rows, share))


def outputs(fitted, X):
    """The mean and the error bars that a fit has, with a row for each row."""
    predictive = fitted.predictive(X)
    spreads = ["sd"] * (not is_classifier(fitted)) + ["mean_sd"] * (fitted.posterior_.method not in ("map", "mle"))
    return np.column_stack([getattr(predictive, name) for name in ("mean", *spreads)])


NEW_ROWS = np.array([[6, 1, 0], [np.nan, 1, 0], [4, np.nan, 1], [np.nan, np.nan, 0], [np.nan] * 3])


@pytest.mark.parametrize(
    ("ours", "theirs", "kind"),
    [
        (bm.LinearRegression, linear_model.LinearRegression(), "number"),
        (bm.PoissonRegression, linear_model.PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12), "count"),
        (bm.LogisticRegression, linear_model.LogisticRegression(alpha=0, solver="newton-cg", tol=1e-12), "two"),
        (bm.LogisticRegression, linear_model.LogisticRegression(alpha=0, solver="newton-cg", tol=1e-12), "three"),
    ],
)
def test_the_mle_is_that_of_an_imputer_with_indicators(ours, theirs, kind):
    X, y = simulated(kind, 300, 0.3)
    fitted, pipeline = ours(method="mle").fit(X, y), make_pipeline(SimpleImputer(add_indicator=True), theirs).fit(X, y)
    assert fitted.get_feature_names_out().tolist() == ["x0", "x1", "x2", "x0=(blank)"]
    assert fitted.get_feature_names_out(list("abc")).tolist() == ["a", "b", "c", "a=(blank)"]
    assert fitted.n_features_in_ == 3
    assert_allclose(fitted.coef_, theirs.coef_, atol=1e-5)
    if is_classifier(fitted):
        probabilities = pipeline.predict_proba(X)
        assert_allclose(fitted.predict_proba(X), probabilities, atol=1e-5)
        assert_allclose(np.exp(fitted.predictive(X).log_density(y)), probabilities[np.arange(300), y], atol=1e-5)
    else:
        assert_allclose(fitted.predict(X), pipeline.predict(X), rtol=1e-5)


def test_a_blank_first_met_is_integrated_over_its_column():
    def fitted_and_move(estimator, kind):
        X, y = simulated(kind, 300, 0)
        estimator.fit(X, y)
        slopes = np.ravel(estimator.coef_)
        return estimator, stats.norm(
            np.ravel(estimator.intercept_)[0] + slopes @ [X[:, 0].mean(), 1, 0], slopes[0] * X[:, 0].std()
        )

    row = [[None, 1, 0]]
    line, move = fitted_and_move(bm.LinearRegression(noise=1.0, method="map"), "number")
    assert_allclose(outputs(line, row), [[move.mean(), np.hypot(1, move.std())]])
    logistic, move = fitted_and_move(bm.LogisticRegression(method="map"), "two")
    assert_allclose(logistic.predict_proba(row)[0, 1], move.expect(special.expit), rtol=1e-6)
    counts, move = fitted_and_move(bm.PoissonRegression(method="map"), "count")
    mass = integrate.quad(lambda z: move.pdf(z) * stats.poisson.pmf(20, 2 * np.exp(z)), -5, 10)[0]
    assert_allclose(counts.predictive(row, exposure=2).log_density([20]), np.log(mass), rtol=1e-6)


def test_a_process_tries_the_values_that_its_column_takes(rng):
    """The function is flat at the column's mean, so its slope there would say that a blank does not matter."""
    X = rng.uniform(-2, 2, (150, 2))
    y = rng.normal(X[:, 0] ** 2, 0.1)
    predictive = bm.GaussianProcessRegressor().fit(X, y).predictive([[np.nan, 0]])
    assert_allclose([predictive.mean[0], predictive.sd[0]], [y.mean(), y.std()], rtol=0.03)


@pytest.mark.parametrize("estimator", [bm.LinearRegression(), bm.GaussianProcessRegressor()])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_row_of_blanks_has_the_spread_of_y_however_its_columns_go_together(estimator, sign, rng):
    X = rng.normal(size=(200, 1)) + 0.5 * rng.normal(size=(200, 4))
    y = rng.normal(X @ [1, sign, 1, sign], 0.3)
    assert_allclose(clone(estimator).fit(X, y).predictive([[np.nan] * 4]).sd, y.std(), rtol=0.15)


@pytest.mark.parametrize("name", ["linear", "linear-map", "student-vi", "poisson", "process"])
@pytest.mark.parametrize("share", [0, 0.05, 0.4])
def test_intervals_cover_rows_with_blanks_and_without(name, share):
    fitted, (X, y) = fit(name, 400, share), simulated(CASES[name][1], 2000, 0.5, seed=1)
    lower, upper = fitted.predictive(X).interval(0.9)
    for rows in (np.isnan(X[:, 0]), ~np.isnan(X[:, 0])):
        assert 0.86 < np.mean(((lower <= y) & (y <= upper))[rows]) < 0.96


def test_intervals_cover_a_blank_that_few_training_rows_had():
    """With two such rows the indicator is far off, and bars that ignored that would cover 0.82."""
    covered = []
    for seed in range(60):
        (X, y), (X_new, y_new) = simulated("number", 100, 0, seed), simulated("number", 30, 1, 100 + seed)
        X[:2, 0] = np.nan
        lower, upper = bm.LinearRegression().fit(X, y).predictive(X_new).interval(0.9)
        covered.append((lower <= y_new) & (y_new <= upper))
    assert 0.87 < np.mean(covered) < 0.94


@pytest.mark.parametrize("name", ["linear", "poisson", "process"])
def test_intervals_cover_blanks_that_hide_the_extremes(name):
    """The values that are there have less than half the sd of those that are not."""
    estimator, kind = CASES[name]
    (X, y), (X_new, y_new) = simulated(kind, 400, 0), simulated(kind, 2000, 0, seed=1)
    for rows in (X, X_new):
        rows[np.abs(rows[:, 0] - 5) > 1.3, 0] = np.nan
    lower, upper = clone(estimator).fit(X, y).predictive(X_new).interval(0.9)
    assert np.mean(((lower <= y_new) & (y_new <= upper))[np.isnan(X_new[:, 0])]) > 0.85


def test_the_noise_is_split_only_if_it_was_learned_and_the_blanks_matter():
    X, y = simulated("number", 2000, 0.4)
    squares = np.square(y - make_pipeline(SimpleImputer(), linear_model.LinearRegression()).fit(X, y).predict(X))
    share = squares[~np.isnan(X[:, 0])].mean() / squares.mean()
    assert bm.LinearRegression().fit(X, y).posterior_.diagnostics["noise_share"] == pytest.approx(share, rel=0.03)
    assert bm.LinearRegression(noise=3.0).fit(X, y).predictive(NEW_ROWS[:1]).sd == pytest.approx(3, rel=0.01)
    unrelated = bm.LinearRegression().fit(X, np.random.default_rng(1).normal(X[:, 1]))
    assert unrelated.posterior_.diagnostics["noise_share"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", CASES)
def test_one_distribution_alone_in_a_batch_by_draws_and_from_a_file(name, tmp_path):
    fitted = fit(name)
    together, predictive = outputs(fitted, NEW_ROWS), fitted.predictive(NEW_ROWS)
    assert_allclose(np.vstack([outputs(fitted, row[None].tolist()) for row in NEW_ROWS]), together, rtol=1e-7)
    assert_allclose(outputs(fitted, np.tile(NEW_ROWS, (60, 1)))[-5:], together, rtol=1e-7)
    bm.save(fitted, tmp_path / "fit")
    for copy in (bm.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fitted))):
        assert_allclose(outputs(copy, NEW_ROWS), together, rtol=1e-12)
    if fitted.posterior_.method != "map":
        draws, sd = predictive.mean_draws(200_000), predictive.mean_sd
        assert_allclose(draws.std(0), sd, rtol=0.05, atol=0.002)  # a softmax's nodes miss some of a rare class's
        assert (np.abs(draws.mean(0) - predictive.mean) < 0.05 * sd).all()
        assert (sd[1] > 2 * sd[0]).any()
    if not is_classifier(fitted):
        assert_allclose(predictive.sample(200_000).std(0), predictive.sd, rtol=0.05)


@pytest.mark.parametrize("name", ["linear", "student-vi", "process"])
def test_a_contrast_is_free_of_other_blanks_but_new_observations_are_independent(name):
    fitted = fit(name)
    assert bm.contrast(fitted, [[np.nan, 0, 0]], 1, 0, 1).sd < 0.2 * fitted.predictive([[np.nan, 0, 0]]).mean_sd
    assert abs(np.corrcoef(fitted.predictive([[np.nan, 0, 0], [np.nan, 1, 0]]).sample(2000).T)[0, 1]) < 0.1


@pytest.mark.parametrize("name", EXACT)
def test_weights_order_units_and_sparsity_change_nothing(name, rng):
    estimator, kind = EXACT[name]
    (X, y), counts = simulated(kind, 60, 0.2), rng.integers(3, size=60)
    X[np.argmin(counts), 1] = np.nan  # in a row that does not count, so it makes no feature
    tolerance = {"rtol": 1e-3, "atol": 1e-4} if "process" in name else {"rtol": 1e-5}
    expected = outputs(clone(estimator).fit(X, y, counts), NEW_ROWS)
    repeated = rng.permutation(np.repeat(np.arange(60), counts))
    assert_allclose(outputs(clone(estimator).fit(X[repeated], y[repeated]), NEW_ROWS), expected, **tolerance)
    units, offsets = np.array([1e4, 1e-6, 1]), np.array([1.7e9, 0, -3])
    moved = clone(estimator).fit(X * units + offsets, y, counts)
    assert_allclose(outputs(moved, NEW_ROWS * units + offsets), expected, **tolerance)
    sparse = clone(estimator).fit(sp.csc_array(X), y, counts)
    assert_allclose(outputs(sparse, sp.csr_array(NEW_ROWS)), expected, **tolerance)


def test_a_wide_sparse_matrix_stays_sparse(rng):
    X = sp.random_array((300, 200_000), density=1e-4, rng=rng, format="csr")
    X.data[::50] = np.nan
    entries = X.data.copy()
    fitted = bm.LogisticRegression(method="map").fit(X, rng.integers(2, size=300))
    assert fitted.coef_.size == 200_000 + len(set(X.indices[::50]))
    assert sp.issparse(fitted.posterior_.representation.context.schema.encode(read_source(X))[0].rows)
    assert np.isfinite(fitted.predict_proba(X)).all()
    np.testing.assert_array_equal(X.data, entries)


@pytest.mark.parametrize("name", ["linear", "student-vi", "process"])
def test_every_kind_of_table_gives_the_same_fit(name, rng):
    X, y = simulated("number", 80, 0.2)
    days, city = np.where(np.arange(80) % 9, np.arange(80.0), np.nan), rng.choice(["Lima", "Oslo"], 80)
    plain = pd.DataFrame({"age": X[:, 0].round(), "city": city, "day": days, "dose": X[:, 1]})
    typed = plain.astype({"age": "Int64", "dose": "Float64"}).assign(day=pd.to_datetime(days, unit="D"))
    fitted = clone(CASES[name][0]).fit(plain, y)
    names = ["age", "city=Lima", "city=Oslo", "day", "dose", "age=(blank)", "day=(blank)"]
    assert fitted.posterior_.representation.context.schema.feature_names == names
    for table in (typed, pl.from_pandas(typed), plain.astype(object).where(plain.notna(), None).to_dict("records")):
        assert_allclose(outputs(clone(fitted).fit(table, y), table), outputs(fitted, plain), rtol=1e-9)
    known, new = (outputs(fitted, {"age": None, "city": city, "day": 3, "dose": None}) for city in ("Lima", "Pune"))
    assert new[0, -1] > known[0, -1]


@pytest.mark.parametrize("name", ["linear", "logistic", "poisson", "process"])
def test_a_column_that_is_all_blank_or_otherwise_constant(name):
    estimator, kind = CASES[name]
    X, y = simulated(kind, 60, 0)
    expected = outputs(clone(estimator).fit(X, y), X)
    empty = clone(estimator).fit(np.c_[X, np.full(60, np.nan)], y)
    for value in (np.nan, 7.0):
        assert_allclose(outputs(empty, np.c_[X, np.full(60, value)]), expected, rtol=0.01, atol=1e-3)
    is_blank = y > np.median(y)
    constant = np.c_[X, np.where(is_blank, np.nan, 0.1)]
    as_flag = clone(estimator).fit(np.c_[X, is_blank], y).predictive(np.c_[X, is_blank]).mean
    fitted = clone(estimator).fit(constant, y)
    assert_allclose(fitted.predictive(constant).mean, as_flag, rtol=0.01, atol=1e-3)
    assert np.isfinite(outputs(fitted, constant)).all()


@pytest.mark.parametrize("settings", [{}, {"prior": bm.Normal(1, 2)}, {"fit_intercept": False}, {"half_life": 200}])
def test_a_stream_whose_blanks_come_late_ends_as_one_fit(settings, rng):
    X, y = simulated("number", 600, 0.3)
    frame = pd.DataFrame(X, columns=list("abc")).assign(city=rng.choice(["Lima", "Oslo"], 600))
    frame.loc[:99, "a"], y[:100] = 5 + (y[:100] - X[:100, 1] - rng.normal(size=100)) / 3, y[:100]
    frame.loc[:199, "c"], frame.loc[400:420, "b"], frame.loc[500:510, "city"] = np.nan, np.nan, "Agra"
    frame["c"] += 1e6 * (not settings)
    whole, stream = bm.LinearRegression(**settings).fit(frame, y), bm.LinearRegression(**settings)
    stream.partial_fit(frame[:50].assign(c=None), y[:50])  # of no type, as yet
    for start in range(50, 600, 50):
        stream.partial_fit(frame[start : start + 50], y[start : start + 50])
    assert stream.get_feature_names_out().tolist() == whole.get_feature_names_out().tolist()
    assert_allclose(stream.coef_, whole.coef_, rtol=1e-6)
    assert_allclose(stream.posterior_.sd["coef"], whole.posterior_.sd["coef"], rtol=1e-6)
    assert_allclose(stream.predictive(frame).sd, whole.predictive(frame).sd, rtol=0.1)


@pytest.mark.parametrize("name", ["logistic", "softmax", "poisson"])
def test_other_streams_end_near_one_fit(name, tmp_path):
    estimator, kind = CASES[name]
    X, y = map(np.concatenate, zip(simulated(kind, 200, 0, seed=1), simulated(kind, 1000, 0.2), strict=True))
    stream = clone(estimator)
    for start in range(0, 1200, 200):
        bm.save(stream.partial_fit(X[start : start + 200], y[start : start + 200]), tmp_path / "stream")
        stream = bm.load(tmp_path / "stream")
    assert_allclose(outputs(stream, NEW_ROWS), outputs(clone(estimator).fit(X, y), NEW_ROWS), rtol=0.1, atol=0.02)


def test_exposure_scales_the_counts_of_blank_rows(rng):
    (X, rates), exposure = simulated("count", 400, 0.3), rng.uniform(0.2, 1, 400)
    fitted = bm.PoissonRegression().fit(X, rng.binomial(rates, exposure), exposure=exposure)
    assert_allclose(fitted.predict(NEW_ROWS, exposure=3), 3 * fitted.predict(NEW_ROWS, exposure=1))
    predictive = fitted.predictive(NEW_ROWS, exposure=np.arange(1, 6))
    assert_allclose(predictive.sample(20_000).std(0), predictive.sd, rtol=0.05)
    dispersion = fitted.posterior_.estimate["dispersion"] * fitted.posterior_.diagnostics["noise_share"]
    assert 0.02 < dispersion < 0.09  # the truth is 0.05


@pytest.mark.parametrize("name", ["linear", "logistic-mcmc", "process"])
def test_loo_and_arviz_take_the_training_rows(name):
    fitted, (X, y) = fit(name), simulated(CASES[name][1], 120, 0.2)
    by_hand = SimpleImputer(add_indicator=True).fit_transform(X)
    assert bm.checks.loo(fitted, X, y).elpd == pytest.approx(
        bm.checks.loo(clone(fitted).fit(by_hand, y), by_hand, y).elpd, abs=1
    )
    assert np.isfinite(fitted.posterior_.to_arviz(X, y)["log_likelihood"]["y"]).all()


def test_a_given_kernel_keeps_its_length_scale_for_each_column():
    fitted = bm.GaussianProcessRegressor(bm.kernels.RBF([2.0, 3.0, 4.0]), optimize=False).fit(
        *simulated("number", 40, 0.2)
    )
    assert_allclose(fitted.kernel_.lengthscale, [2, 3, 4, 1])


def test_what_is_still_refused():
    X, y = simulated("number", 40, 0.2)
    fitted, infinite = bm.LinearRegression().fit(X, y), np.where(np.arange(40)[:, None] == 7, np.inf, X)
    before = fitted.posterior_
    for rows in (infinite, sp.csr_array(infinite), pd.DataFrame(infinite)):
        for call in (fitted.fit, fitted.partial_fit, bm.GaussianProcessRegressor().fit, fitted.score):
            with pytest.raises(ValueError, match="infinite in row 7"):
                call(rows, y)
    assert fitted.posterior_ is before
    with pytest.raises(ValueError, match=r"end with 'x0=\(blank\)'"):
        bm.LinearRegression(bm.Normal(0, [1.0, 2.0, 3.0])).fit(X, y)
    line = bm.Model({"w": bm.Normal(0, 1, shape="features")}, lambda p, X: bm.Normal(X @ p["w"], 1))
    with pytest.raises(ValueError, match=r"'a' is blank \(NaN\) in row \d+.*SimpleImputer"):
        bm.fit(line, pd.DataFrame(X, columns=list("abc")), y)
