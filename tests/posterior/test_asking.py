"""Joint draws of the mean, distribution functions, typical groups and draws by level."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from estimators import ESTIMATORS, LINE, SOFTMAX, data_for
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone, is_classifier

import bayesml as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")

WITH_BARS = {name: one for name, one in ESTIMATORS.items() if hasattr(one, "predictive")} | {
    "Regressor": bm.Regressor(LINE, "laplace"),
    "Classifier": bm.Classifier(SOFTMAX, "laplace"),
    "MatrixFactorization": bm.MatrixFactorization(2),
    "formula": bm.Regressor(bm.formula("y ~ a + (1 | city)", bm.Poisson), "laplace"),
    "naive Bayes by VI": bm.NaiveBayes(method="vi", calibrate=False),
}


@pytest.mark.parametrize("name", WITH_BARS)
def test_draws_match_the_sd_and_the_cdf_inverts_the_quantile(name):
    estimator = clone(WITH_BARS[name])
    X, y = data_for(estimator)
    if name.startswith("GaussianProcessC") or name == "MultinomialNaiveBayes":
        y = np.where(np.arange(len(y)) % 4, y, "maybe")
    cities = ["Oslo", "Lima", "Pune" if name == "formula" else "Rome"]  # three groups leave a new one's rate unbounded
    new = X[:6].assign(city=cities * 2) if "city" in X else X[:6]
    predictive = estimator.fit(X, y).predictive(new)
    if hasattr(estimator, "posterior_"):
        draws = predictive.mean_draws(4096)
        assert draws.shape == (4096, *predictive.mean.shape)
        assert_allclose(draws.std(0), predictive.mean_sd, rtol=0.1)
        assert (np.abs(draws.mean(0) - predictive.mean) < 0.07 * predictive.mean_sd).all()
        weights = np.array([1, -1, 0, 2, 0, 0])
        assert_allclose(predictive.mean_draws(4096, weights=weights), np.tensordot(weights, draws, (0, 1)), atol=1e-12)
        assert predictive.mean_draws(1).shape == (1, *predictive.mean.shape)
    if not is_classifier(estimator):
        levels = np.array([0.05, 0.5, 0.9])
        quantiles = predictive.quantile(levels)
        if name in ("PoissonRegression", "formula"):
            assert (predictive.cdf(quantiles) >= levels[:, None]).all()
            assert (predictive.cdf(quantiles - 1) < levels[:, None]).all()
            assert_allclose(predictive.cdf(quantiles + 0.5), predictive.cdf(quantiles), atol=1e-6)
        else:
            assert_allclose(predictive.cdf(quantiles), np.tile(levels[:, None], 6), atol=1e-8)
        assert_array_equal(predictive.cdf([[-np.inf], [np.inf]]), np.tile([[0], [1]], 6))
        assert_allclose(estimator.predict(new, return_std=True), [estimator.predict(new), predictive.sd])


def test_draws_of_a_line_have_the_exact_covariance(rng):
    X, new = rng.normal(size=(8, 3)), rng.normal(size=(4, 3))
    fitted = bm.LinearRegression(bm.Normal(0, 1), noise=1.0, fit_intercept=False).fit(X, rng.normal(size=8))
    truth = new @ np.linalg.solve(X.T @ X + np.eye(3), new.T)
    assert_allclose(np.cov(fitted.predictive(new).mean_draws(40_000).T), truth, atol=0.02 * truth.max())


def test_draws_of_naive_bayes_are_tied_as_those_of_its_parameters_are(rng):
    X = pd.DataFrame({"a": rng.choice(list("pq"), 600), "b": rng.choice(list("uv"), 600)})
    fitted = bm.NaiveBayes(bm.Dirichlet(1)).fit(X, rng.random(600) < np.where(X["a"] == "p", 0.3, 0.6))
    draws = fitted.posterior_.draws
    shares, a, b = (draws[name] for name in draws)
    rows = [(0, 0), (0, 1), (1, 1), (0, 0)]
    joint = np.array([shares * a[..., i] * b[..., j] for i, j in rows]).reshape(4, -1, 2)
    found = fitted.predictive({"a": list("ppqp"), "b": list("uvvu")}).mean_draws(4096)[..., 1]
    assert_allclose(np.corrcoef(found.T), np.corrcoef(joint[..., 1] / joint.sum(-1)), atol=0.06)


def test_a_survival_curve_is_the_lomax_of_a_gamma_rate():
    model = bm.Model({"rate": bm.Gamma(2, 1)}, lambda p, X: bm.Exponential(p["rate"]))
    predictive, times = bm.fit(model, None, [1.0, 2.0, 4.0], "mcmc").predictive(), np.array([0.5, 2.0, 9.0])
    assert_allclose(1 - predictive.cdf(times), stats.lomax(5, scale=8).sf(times), atol=0.015)
    assert predictive.cdf(-1) == 0


def test_what_cannot_be_asked_is_named():
    X, y = [[0.0], [1.0], [2.0], [4.0]], [0, 1, 0, 1]
    line = bm.LinearRegression().fit(X, y).predictive(X)
    for call, message in [
        (lambda: line.cdf([1, 2]), r"y\[:, None\]"),
        (lambda: line.cdf(np.nan), "blank"),
        (lambda: line.mean_draws(0), "positive whole number"),
        (lambda: line.mean_draws(weights=[1]), "one for each row"),
        (lambda: bm.LogisticRegression().fit(X, y).predictive(X).cdf(0), "class label has no cdf"),
        (lambda: bm.LinearRegression(method="map").fit(X, y).predictive(X).mean_draws(), "needs a posterior"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.fixture(scope="module")
def schools():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=240), "g": 10 + np.arange(240) % 12, "h": list("ab") * 120})
    return frame.assign(y=3 + frame["x"] + rng.normal(0, 2, 22)[frame["g"]] + rng.normal(size=240))


@pytest.mark.parametrize(("text", "method"), [("y ~ x + (x | g)", "laplace"), ("y ~ x + (1 | h:g)", "mle")])
def test_a_formula_without_its_groups_is_its_fixed_part(schools, text, method):
    posterior = bm.fit(bm.formula(text), schools, method=method)
    line = posterior.estimate["intercept"] + posterior.estimate["coef", "x"] * np.array([0.0, 2.0])
    for X in ({"x": [0.0, 2.0]}, {"x": [0.0, 2.0], "g": [10, 99], "h": ["a", "z"]}, {"x": [0, 2], "g": 11, "h": "b"}):
        assert_allclose(bm.predictive(posterior, X, groups=False).mean, line)
    if method == "laplace":
        assert_allclose(posterior.predictive({"x": 0}, groups=False).mean_sd, posterior.sd["intercept"])


@pytest.mark.parametrize("form", ["centred", "computed", "factor"])
def test_a_typical_group_lies_at_the_centre_of_its_prior(schools, form):
    prior = {"mu": bm.Normal(0, 10), "tau": bm.HalfNormal(3)} | {
        "centred": {"a": lambda p: bm.Normal(p["mu"], p["tau"], per="g")},
        "computed": {"z": bm.Normal(0, 1, per="g"), "a": lambda p: p["mu"] + p["tau"] * p["z"]},
        "factor": {"f": lambda p: bm.LogNormal(0, p["tau"], per="g"), "a": lambda p: p["mu"] + jnp.log(p["f"])},
    }[form]
    fitted = bm.Regressor(bm.Model(prior, lambda p, X: bm.Normal(p["a"][X["g"]] + X["x"], 1)), "vi")
    mu = fitted.fit(schools, schools["y"]).posterior_.draws["mu"]
    for X in ({"x": [0.0, 0.0]}, {"x": [0.0, 0.0], "g": [10, 99]}):
        predictive = bm.predictive(fitted, X, groups=False)
        assert_allclose([predictive.mean, predictive.mean_sd], [[mu.mean()] * 2, [mu.std()] * 2], atol=1e-8)


def test_a_factorization_without_its_groups_predicts_one_rating():
    fitted = bm.MatrixFactorization(2)
    X, y = data_for(fitted)
    predictive = bm.predictive(fitted.fit(X, y), X, groups=False)
    assert np.ptp(predictive.mean) == 0
    assert abs(predictive.mean[0] - y.mean()) < y.std() / 2


def test_draws_are_found_by_level(schools):
    posterior = bm.fit(bm.formula("y ~ x + (x | g)"), schools, method="laplace")
    effects = posterior.draws["effect_g"]
    assert_array_equal(posterior.draws["effect_g", 11], effects[:, :, 1])
    assert_array_equal(posterior.draws["effect_g", 11.0, "x"], effects[:, :, 1, 1])
    assert ("effect_g", 11) in posterior.draws
    assert posterior.draws.get(("effect_g", 1)) is None
    for label, row in posterior.summary().iterrows():
        assert_allclose([posterior.draws[label].mean(), posterior.estimate[label]], row["mean"], atol=1e-12)
    for key, message in [(("effect_g", 1), "has no 1, only 10"), ("effect", "no parameter"), (("noise", 1), "0 axes")]:
        with pytest.raises(KeyError, match=message):
            posterior.draws[key]
