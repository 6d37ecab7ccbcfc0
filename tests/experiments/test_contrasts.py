"""Contrasts, effect plots, and predictions through scikit-learn's wrappers."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from estimators import ESTIMATORS, data_for
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, QuantileTransformer, StandardScaler

import bayesml as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.integers(10, size=80), "city": rng.choice(["Lima", "Oslo", "Pune"], 80)})
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=80), "D")
    return X, 0.3 * X["dose"].to_numpy() + (X["city"] == "Oslo").to_numpy() + rng.normal(size=80)


FORMS = {
    "pandas": lambda X: X,
    "categorical": lambda X: X.astype({"city": "category", "dose": "Int64"}),
    "polars": pl.from_pandas,
    "enum": lambda X: pl.from_pandas(X).cast({"city": pl.Enum(["Pune", "Oslo", "Lima"])}),
    "arrow": pa.Table.from_pandas,
    "dict": lambda X: X.to_dict("list"),
    "records": lambda X: X.to_dict("records"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_contrast_in_a_linear_model_is_its_coefficients(table, form):
    X, y = FORMS[form](table[0]), table[1]
    fitted = bm.LinearRegression().fit(X, y)
    coef, posterior = dict(zip(fitted.get_feature_names_out(), fitted.coef_, strict=True)), fitted.posterior_
    dose = bm.contrast(fitted, X, "dose", 1, 3.5)
    assert_allclose(dose.mean, 2.5 * coef["dose"])
    assert_allclose(dose.sd, 2.5 * posterior.sd["coef", "dose"], rtol=0.03)
    assert_allclose(dose.interval(0.9), 2.5 * posterior.summary().loc["coef[dose]", ["5%", "95%"]], atol=0.1 * dose.sd)
    city = bm.contrast(fitted, X, "city", "Lima", "Oslo")
    assert_allclose(city.mean, coef["city=Oslo"] - coef["city=Lima"])
    assert_allclose(city.sd, np.std(posterior.draws["coef[city=Oslo]"] - posterior.draws["coef[city=Lima]"]), rtol=0.05)
    assert_allclose(bm.contrast(fitted, X, "day", "2024-01-01", pd.Timestamp("2024-01-11")).mean, 10 * coef["day"])


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sp.csr_array, sp.coo_matrix])
def test_a_column_of_a_matrix_goes_by_its_number(form, rng):
    X = rng.integers(3, size=(30, 3))
    fitted = bm.LinearRegression().fit(form(X), X @ [1, 2, 3] + rng.normal(size=30))
    assert_allclose(bm.contrast(fitted, form(X), 1, 0, 0.5).mean, fitted.coef_[1] / 2)
    assert_allclose(bm.contrast(fitted, form(X), "x2", 0, 1).mean, fitted.coef_[2])


def test_a_logistic_contrast_is_the_average_marginal_effect(rng):
    X = pd.DataFrame({"treated": rng.integers(2, size=5000), "age": rng.normal(size=5000)})
    y = rng.random(5000) < expit(0.7 * X["treated"] + 1.2 * X["age"] - 1)
    effects = sm.Logit(y, sm.add_constant(X)).fit(disp=0).get_margeff(dummy=True)
    found = bm.contrast(bm.LogisticRegression().fit(X, np.where(y, "yes", "no")), X, "treated", 0, 1)
    assert abs(found.mean - effects.margeff[0]) < 0.1 * effects.margeff_se[0]
    assert_allclose(found.sd, effects.margeff_se[0], rtol=0.1)
    assert found.draws.shape == (4096,)


@pytest.mark.parametrize("name", [name for name, one in ESTIMATORS.items() if hasattr(one, "predictive")])
def test_every_model_has_a_contrast(name):
    X, y = data_for(ESTIMATORS[name])
    fitted = clone(ESTIMATORS[name]).fit(X, y)
    found = bm.contrast(fitted, X, "a", 0.5, 2, n=1024)
    difference = fitted.predictive(X.assign(a=2.0)).mean - fitted.predictive(X.assign(a=0.5)).mean
    assert_allclose(found.mean, difference.reshape(len(X), -1)[:, -1].mean())
    assert "a from 0.5 to 2" in repr(found)
    if found.has_draws:
        assert abs(found.draws.mean() - found.mean) < 0.15 * found.sd
        assert bm.contrast(fitted, X, "a", 2, 2, n=1024).sd < 1e-5
    else:
        with pytest.raises(ValueError, match="needs a posterior"):
            found.interval()


def test_a_gaussian_process_takes_a_contrast_over_many_rows(rng):
    X = rng.normal(size=(20_000, 2))
    fitted = bm.GaussianProcessRegressor().fit(X[:60], np.sin(X[:60, 0]) * X[:60, 1] + rng.normal(0, 0.2, 60))
    many, few = (bm.contrast(fitted, rows, 0, 0, 1) for rows in (X, X[:900]))
    assert_allclose(many.sd, few.sd, rtol=0.15)
    assert abs(many.draws.mean() - many.mean) < 0.1 * many.sd


@pytest.mark.parametrize("estimator", [bm.LinearRegression(), bm.GaussianProcessRegressor()])
def test_blanks_cancel_in_a_contrast_and_average_out_in_a_sum(estimator, rng):
    X = rng.normal(size=(150, 2))
    y = X @ [3, 1] + rng.normal(0, 0.3, 150)
    fitted, blank = estimator.fit(X, y), np.column_stack([np.full(150, np.nan), X[:, 1]])
    assert bm.contrast(fitted, blank, 1, 0, 1).sd < 3 * bm.contrast(fitted, X, 1, 0, 1).sd
    predictive = fitted.predictive(blank)
    assert_allclose(predictive.mean_draws(4000).mean(1).std(), predictive.mean_sd.mean() / 150**0.5, rtol=0.1)


def test_the_names_of_blanks_follow_those_given():
    fitted = bm.LinearRegression().fit([[0, 1], [np.nan, 2], [3, 5], [1, 1]], [1, 2, 4, 3])
    assert list(fitted.get_feature_names_out(["a", "b"])) == ["a", "b", "a=(blank)"]


def test_a_contrast_takes_classes_and_exposures(table, rng):
    X, y = table
    classes = bm.contrast(bm.LogisticRegression(method="laplace").fit(X, np.digitize(y, [1, 2.5])), X, "dose", 0, 9)
    assert classes.mean[0] < 0 < classes.mean[2]
    assert_allclose(classes.draws.sum(1), 0, atol=1e-12)
    counts = bm.PoissonRegression().fit(X, rng.poisson(np.exp(y / 3)), exposure=np.ones(80))
    once, twice = (bm.contrast(counts, X, "dose", 0, 9, exposure=np.full(80, e)) for e in (1, 2))
    assert_allclose(twice.draws, 2 * once.draws)


def test_a_bad_contrast_is_named(table):
    X, y = table
    fitted = bm.LinearRegression().fit(X, y)
    for rows, arguments, message in [
        (X, ("age", 0, 1), "no column 'age'"),
        (X.assign(age=1), ("age", 0, 1), "does not use the column 'age'"),
        (X, ("city", "Lima", "Rome"), "has not seen 'Rome'"),
        (X.astype({"city": "category"}), ("city", "Lima", "Rome"), "no level 'Rome'"),
        (X, ("dose", "low", 1), "holds numbers"),
        (X, ("day", 0, 1), "holds dates"),
        (X, ("dose", [0, 1], 1), "one value"),
        (X[:0], ("dose", 0, 1), "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            bm.contrast(fitted, rows, *arguments)


def test_a_misspelt_level_is_refused_behind_an_encoder_or_a_nested_group(table):
    X, y = table
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["city"]))
    pipeline = make_pipeline(encoder, bm.LinearRegression()).fit(X, y)
    nested = bm.fit(bm.formula("y ~ (1 | city:dose)"), X, y, "mle")
    for fitted in (pipeline, nested):
        assert bm.contrast(fitted, X, "city", "Lima", "Oslo").mean > 0
        with pytest.raises(ValueError, match="has not seen 'oslo'"):
            bm.contrast(fitted, X, "city", "Lima", "oslo")
    assert bm.contrast(pipeline, X[X["city"] == "Pune"], "city", "Lima", "Oslo").mean > 0
    assert_allclose(bm.predictive(nested, groups=False).mean, nested.estimate["intercept"])


def test_an_effect_plot_marks_what_the_model_reads_as_levels(rng):
    X = pl.DataFrame({"dose": [0.5, 1.0, 2.5] * 100, "sex": ["f", None, "m", "m"] * 75})
    y = rng.normal(size=300)
    for fitted, column, ticks in [
        (bm.fit(bm.formula("y ~ C(dose)"), X, y, "mle"), "dose", ["0.5", "1", "2.5"]),
        (bm.LinearRegression().fit(X, y), "sex", ["f", "m", "(blank)"]),
    ]:
        assert [tick.get_text() for tick in bm.plots.effect(fitted, X, column).get_xticklabels()] == ticks
    plt.close("all")


def test_an_effect_plot_shows_the_averaged_prediction(table):
    X, y = table[0].rename(columns={"city": "$city$"}), table[1]
    fitted = bm.LinearRegression().fit(X, y)
    ax = bm.plots.effect(fitted, X, "dose")
    assert_allclose(
        ax.lines[0].get_xydata(), [[dose, fitted.predict(X.assign(dose=dose)).mean()] for dose in range(10)]
    )
    assert len(ax.collections) == 1
    ax = bm.plots.effect(fitted, X, "$city$")
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["Lima", "Oslo", "Pune"]
    assert ax.get_xlabel() == r"\$city\$"
    assert not bm.plots.effect(clone(fitted).set_params(method="map").fit(X, y), X, "day").collections
    plt.close("all")


def test_error_bars_pass_through_a_pipeline_in_a_search(table):
    X, y = table
    columns = make_column_transformer((StandardScaler(), ["dose"]), (OneHotEncoder(), ["city"]))
    grid = {"linearregression__prior": [bm.Normal(0, 0.01), bm.Normal(0, 1)]}
    search = GridSearchCV(make_pipeline(columns, bm.LinearRegression()), grid, cv=2).fit(X, y)
    steps, line = search.best_estimator_[:-1], search.best_estimator_[-1]
    assert_allclose(bm.predictive(search, X).interval(), line.predictive(steps.transform(X)).interval())
    assert_allclose(search.best_estimator_.predict(X, return_std=True)[1], bm.predictive(search, X).sd)
    assert_allclose(bm.contrast(search, X, "dose", 0, 1).mean, line.coef_[0] / X["dose"].std(ddof=0))
    assert list(search.best_estimator_.get_feature_names_out()) == list(steps.get_feature_names_out())
    with pytest.raises(ValueError, match="Expected a Posterior"):
        bm.predictive(clone(search), X)


@pytest.mark.parametrize("name", ["LogisticRegression", "PoissonRegression", "MultinomialNaiveBayes", "Perceptron"])
def test_feature_names_match_the_coefficients(name):
    X, y = data_for(ESTIMATORS[name])
    fitted = clone(ESTIMATORS[name]).fit(X, y)
    names = ["a", "b", "c", "city=Lima", "city=Oslo", "city=Pune"][: fitted.coef_.shape[-1]]
    assert list(fitted.get_feature_names_out()) == list(fitted.get_feature_names_out(X.columns)) == names
    with pytest.raises(ValueError, match="input_features"):
        fitted.get_feature_names_out(list("wxyz")[: X.shape[1]])


def test_a_logged_target_is_log_normal(table):
    X, y = table
    line = bm.LinearRegression(bm.Normal(0, 1), noise=1.0)
    fitted = TransformedTargetRegressor(line, func=np.log, inverse_func=np.exp).fit(X, np.exp(y))
    found, inner = bm.predictive(fitted, X[:4]), fitted.regressor_.predictive(X[:4])
    new = stats.lognorm(inner.sd, scale=np.exp(inner.mean))
    expected = stats.lognorm(inner.mean_sd, scale=np.exp(inner.mean + 0.5))
    assert_allclose([found.mean, found.sd], [new.mean(), new.std()], rtol=2e-3)
    assert_allclose(found.interval(0.9), new.interval(0.9))
    values = np.array([-1.0, 1e-3, 4.0, 1e4])
    assert_allclose([found.cdf(values), found.log_density(values)], [new.cdf(values), new.logpdf(values)], atol=1e-8)
    assert_allclose([found.mean_sd, *found.mean_interval()], [expected.std(), *expected.interval(0.9)], rtol=0.005)
    assert_allclose(found.mean_draws(20_000).mean(0), new.mean(), rtol=0.01)
    assert_allclose(np.median(found.sample(20_000), 0), new.median(), rtol=0.05)
    assert_allclose(bm.contrast(fitted, X[:4], "dose", 1, 1).mean, 0)
    assert 0.8 < bm.checks.coverage(fitted, X, np.exp(y), [0.9])["observed"].item() < 0.97


@pytest.mark.parametrize(
    "transform",
    [
        {"func": np.sqrt, "inverse_func": np.square},
        {"func": lambda y: -np.log(y), "inverse_func": lambda t: np.exp(-t)},
        {"transformer": PowerTransformer("box-cox")},
        {"transformer": QuantileTransformer(n_quantiles=40, output_distribution="normal")},
    ],
)
@pytest.mark.parametrize("inner", [bm.LinearRegression(), bm.GradientBoostingRegressor(10)])
def test_the_mean_of_any_transform_is_the_integral_of_its_quantiles(table, transform, inner, rng):
    X, y = table[0], rng.gamma(1, 1 + table[0]["dose"] ** 2 / 9)
    found = bm.predictive(TransformedTargetRegressor(inner, **transform).fit(X, y), X[:3])
    scores = np.linspace(-5.5, 5.5, 221)
    quantiles = found.quantile(np.clip(stats.norm.cdf(scores), 1e-6, 1 - 1e-6))
    assert (np.diff(quantiles, axis=0) >= 0).all()
    assert_allclose(found.mean, integrate.trapezoid(quantiles.T * stats.norm.pdf(scores), scores), rtol=0.02)
    assert (found.mean < y.max()).all()
    assert_allclose(found.cdf(found.quantile(0.7)), 0.7, atol=1e-6)


def test_a_transform_with_a_pole_has_no_finite_mean(table):
    X, y = table[0], 1 / (table[1] + 2)
    fitted = TransformedTargetRegressor(bm.LinearRegression(), func=np.reciprocal, inverse_func=np.reciprocal)
    found = bm.predictive(fitted.fit(X, y), X[:3])
    assert np.isposinf(found.mean).all()
    assert_allclose(found.quantile(0.5), fitted.predict(X[:3]), rtol=1e-3)
