"""The linear engine against scikit-learn, statsmodels, closed forms and the generic engine."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from helpers import ESTIMATORS, targets
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from sklearn import linear_model
from sklearn.base import clone

import bayesml as bm
import models
from bayesml.models.linear.posterior import GaussianCoefficients
from benchmarks import held_out

FLAT = {"intercept_prior": bm.Flat()}


def without_engines(model):
    """The same model, with a likelihood that offers no engines."""
    return dataclasses.replace(model, likelihood=lambda p, X: model.likelihood(p, X))


def generic(estimator):
    return without_engines(estimator.model_)


@pytest.mark.parametrize("kind", ["logistic", "multiclass"])
@pytest.mark.parametrize(("n_rows", "n_features", "density"), [(200, 5, 1), (40_000, 8, 1), (300, 600, 0.05)])
def test_map_equals_scikit_learn(kind, n_rows, n_features, density, rng):
    X = rng.normal(1, 2, (n_rows, n_features)) * (rng.random((n_rows, n_features)) < density)
    X, y = sp.csr_array(X) if density < 1 else X, targets(kind, X[:, 0] - X[:, 1], rng)
    ours = bm.LogisticRegression(bm.Normal(0, 0.7), method="map", **FLAT).fit(X, y)
    theirs = linear_model.LogisticRegression(alpha=1 / 0.49, solver="newton-cg", tol=1e-12, max_iter=500).fit(X, y)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-6)


def test_a_rare_column_of_a_tall_table_is_fitted_exactly(rng):
    X = np.column_stack([rng.normal(size=60_000), np.isin(np.arange(60_000), [1, 2, 3, 4])])
    y = targets("logistic", X[:, 0], rng)
    y[1:5] = [0, 1, 1, 1]
    assert_allclose(
        bm.LogisticRegression(method="mle").fit(X, y).coef_[0], sm.Logit(y, sm.add_constant(X)).fit(disp=0).params[1:]
    )
    y[1] = 1
    with pytest.raises(bm.NoEstimateError, match="column 'x1' separates"):
        bm.LogisticRegression(method="mle").fit(X, y)


def test_wells_equals_statsmodels(real_data):
    _, X, y = models.declare("wells")
    X, theirs = pd.DataFrame(X), sm.Logit(y, sm.add_constant(pd.DataFrame(X), prepend=False)).fit(disp=0)
    assert_allclose(
        bm.LogisticRegression(method="mle").fit(X, y).posterior_.summary()["estimate"], theirs.params, rtol=1e-8
    )
    assert_allclose(
        bm.LogisticRegression(bm.Flat(), method="laplace", **FLAT).fit(X, y).posterior_.summary()["sd"],
        theirs.bse,
        rtol=1e-7,
    )


@pytest.mark.parametrize("load", [held_out.adult, held_out.german_credit])
def test_default_is_as_good_as_cross_validation(load, real_data):
    ours, theirs = (held_out.held_out_loss(e, *load()) for e in (bm.LogisticRegression(), held_out.cross_validated()))
    assert ours <= 1.005 * theirs


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_agrees_with_the_generic_engine(kind, table, rng):
    X, score = table
    y, new = targets(kind, score, rng), X[:4].assign(city=["Oslo", "Kyiv", "Lima", "Kyiv"])
    fast = ESTIMATORS[kind](method="laplace").fit(X, y)
    slow = (bm.Regressor if kind in ("linear", "poisson") else bm.Classifier)(generic(fast), "laplace").fit(X, y)
    assert_allclose(fast.posterior_.summary()[["mean", "sd"]], slow.posterior_.summary()[["mean", "sd"]], atol=1e-6)
    assert_allclose(fast.posterior_.log_evidence, slow.posterior_.log_evidence)
    assert_allclose(fast.predictive(new).mean_sd, slow.predictive(new).mean_sd, rtol=0.08)
    assert_allclose(fast.predictive(new).log_density(y[:4]), slow.predictive(new).log_density(y[:4]), atol=0.04)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_sampler_agrees_with_nuts(kind, rng):
    X = rng.normal(size=(25, 2))
    y = targets(kind, 1.5 * X[:, 0], rng)
    fast = ESTIMATORS[kind](bm.Normal(0, 2), method="mcmc").fit(X, y)
    slow = (bm.Regressor if kind in ("linear", "poisson") else bm.Classifier)(generic(fast), "mcmc").fit(X, y)
    ours, theirs = fast.posterior_.summary(), slow.posterior_.summary()
    error = theirs["sd"] * np.sqrt(1 / ours["ess_tail"] + 1 / theirs["ess_tail"])
    assert (abs(ours["mean"] - theirs["mean"]) < 4 * error).all()
    assert (abs(ours["sd"] - theirs["sd"]) < 4 * error).all()


def test_flat_priors_give_the_classical_t_intervals(rng):
    X, new = rng.normal(size=(9, 2)), rng.normal(size=(3, 2))
    y = rng.normal(X[:, 0])
    ours = bm.LinearRegression(bm.Flat(), noise=bm.LogNormal(0, 1e4), **FLAT).fit(X, y)
    theirs = sm.OLS(y, sm.add_constant(X, prepend=False)).fit()
    predicted = theirs.get_prediction(sm.add_constant(new, prepend=False))
    assert ours.posterior_.method == "exact"
    assert_allclose(ours.posterior_.summary()[["5%", "95%"]][:3], theirs.conf_int(0.1), rtol=1e-6)
    assert_allclose(np.transpose(ours.predictive(new).mean_interval(0.9)), predicted.conf_int(alpha=0.1), rtol=1e-6)
    assert_allclose(
        np.transpose(ours.predictive(new).interval(0.9)), predicted.conf_int(obs=True, alpha=0.1), rtol=1e-6
    )


@pytest.mark.parametrize("n_rows", [3, 40])
def test_exact_evidence_and_noise_equal_quadrature(n_rows, rng):
    X = rng.normal(2, 1, (n_rows, 5))
    y = rng.normal(X[:, 0])
    posterior = (
        bm.LinearRegression(bm.Normal(0.5, 2), intercept_prior=bm.Normal(1, 3), noise=bm.HalfNormal(1))
        .fit(X, y)
        .posterior_
    )

    def joint(noise):
        marginal = stats.multivariate_normal(0.5 * X.sum(1) + 1, 4 * X @ X.T + 9 + noise**2 * np.eye(n_rows))
        return np.exp(marginal.logpdf(y) - posterior.log_evidence) * stats.halfnorm.pdf(noise)

    assert_allclose(integrate.quad(joint, 1e-6 if n_rows < 5 else 0.05, 8)[0], 1, rtol=1e-4)
    assert_allclose(
        integrate.quad(lambda s: s * joint(s), 1e-6 if n_rows < 5 else 0.05, 8)[0],
        posterior.estimate["noise"],
        rtol=1e-4,
    )


@pytest.mark.parametrize(
    ("kind", "x", "y"), [("logistic", 40, 0), ("logistic", 0.1, 1), ("poisson", 9, 0), ("poisson", 1, 900)]
)
def test_predictions_equal_quadrature_far_from_the_data(kind, x, y, rng):
    X = rng.normal(size=(30, 1))
    settings = {"dispersion": 0} if kind == "poisson" else {}
    fitted = ESTIMATORS[kind](bm.Normal(0, 1), fit_intercept=False, method="laplace", **settings).fit(
        X, targets(kind, X[:, 0], rng)
    )
    grid = np.linspace(-60, 60, 1_200_001)
    latent = x * (fitted.posterior_.estimate["coef"] + grid * fitted.posterior_.sd["coef"])
    log_likelihood = (
        special.log_expit(latent * (2 * y - 1)) if kind == "logistic" else stats.poisson.logpmf(y, np.exp(latent))
    )
    expected = special.logsumexp(log_likelihood + stats.norm.logpdf(grid)) + np.log(1e-4)
    assert_allclose(fitted.predictive([[x]]).log_density([y]), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["logistic", "linear", "poisson"])
def test_error_bars_cover_data_from_the_prior(kind, rng):
    settings = {"linear": {"noise": bm.Gamma(8, 16)}, "poisson": {"dispersion": 0}}.get(kind, {})
    settings["intercept_prior"] = bm.Normal(0, 0.5)
    mean_hits, hits = [], []
    for _ in range(300):
        X = rng.normal(size=(170, 4))
        score = X @ rng.normal(0, 0.5, 4) + rng.normal(0, 0.5)
        y = rng.normal(score, rng.gamma(8, 1 / 16)) if kind == "linear" else targets(kind, score, rng)
        predictive = ESTIMATORS[kind](bm.Normal(0, 0.5), **settings).fit(X[:150], y[:150]).predictive(X[150:])
        mean = {"logistic": special.expit, "linear": np.array, "poisson": np.exp}[kind](score[150:])
        lower, upper = (end[:, 1] if kind == "logistic" else end for end in predictive.mean_interval(0.9))
        mean_hits.append((lower <= mean) & (mean <= upper))
        if kind == "linear":
            lower, upper = predictive.interval(0.9)
            hits.append((lower <= y[150:]) & (y[150:] <= upper))
        elif kind == "poisson":  # an interval of whole numbers must overcover, but the randomised cdf is uniform
            counts = np.arange(y[150:].max() + 1)[:, None]
            masses = np.exp([predictive.log_density(np.full(20, count)) for count in counts[:, 0]])
            cdf = np.sum(masses * ((counts < y[150:]) + rng.random(20) * (counts == y[150:])), 0)
            hits.append(np.abs(cdf - 0.5) < 0.45)
    assert 0.88 <= np.mean(mean_hits) <= 0.92
    assert kind == "logistic" or 0.88 <= np.mean(hits) <= 0.92


@given(st.integers(0, 10_000))
def test_separation_is_found_exactly_when_a_linear_program_finds_it(seed):
    rng = np.random.default_rng(seed)
    for _ in range(10):
        X = rng.integers(-1, 2, (10, 2)).astype(float)
        y = np.append([0, 1], targets("logistic", 2 * X[2:, 0], rng))
        signed = np.column_stack([X, np.ones(10)]) * (2 * y - 1)[:, None]
        margin = -optimize.linprog(-signed.sum(0), -signed, np.zeros(10), bounds=(-1, 1)).fun
        if margin > 1e-9 or np.linalg.matrix_rank(signed) < 3:
            with pytest.raises(bm.NoEstimateError):
                bm.LogisticRegression(method="mle").fit(X, y)
        else:
            assert_allclose(
                (y - bm.LogisticRegression(method="mle").fit(X, y).predict_proba(X)[:, 1]) @ X, 0, atol=1e-8
            )


def test_other_ways_for_the_mle_not_to_exist(rng):
    X = pd.DataFrame({"a": rng.normal(size=40), "b": rng.normal(size=40), "flag": np.arange(40) < 5})
    with pytest.raises(bm.NoEstimateError, match="'flag' separates the zero counts"):
        bm.PoissonRegression(method="mle").fit(X, rng.poisson(3, 40) * ~X["flag"])
    with pytest.raises(bm.NoEstimateError, match="'a', 'b', 'sum' are collinear"):
        bm.LinearRegression(method="mle").fit(X.assign(sum=X["a"] + X["b"]), X["a"])
    with pytest.raises(bm.NoEstimateError, match="collinear"):
        bm.LogisticRegression(method="mle").fit(sp.random_array((60, 4000), density=0.2, rng=rng), np.arange(60) % 2)


@pytest.mark.parametrize("kind", ["logistic", "linear", "poisson"])
def test_the_learned_scale_has_nearly_the_greatest_evidence(kind, rng):
    X = stats.zscore(rng.normal(size=(400, 30)))
    y = targets(kind, X @ rng.normal(0, 0.15, 30), rng)
    method = "exact" if kind == "linear" else "laplace"
    on_grid = [
        ESTIMATORS[kind](bm.Normal(0, s), method=method).fit(X, y).posterior_.log_evidence
        for s in np.geomspace(0.05, 0.4, 20)
    ]
    assert ESTIMATORS[kind](method=method).fit(X, y).posterior_.log_evidence > max(on_grid) - 0.1


def test_defaults_stay_sane_on_tiny_separable_and_noise_data(rng):
    separable = bm.LogisticRegression().fit([[-2], [-1], [1], [2]], [0, 0, 1, 1])
    assert 0.6 < separable.predict_proba([[2]])[0, 1] < 0.97
    X = rng.normal(size=(200, 20))
    noise = bm.LogisticRegression().fit(X[:100], rng.integers(2, size=100)).predictive(X[100:])
    assert np.abs(noise.mean - 0.5).max() < 0.3
    assert noise.mean_sd.min() > 0.05
    assert_allclose(bm.LinearRegression().fit(X[:50, :2], 3 * X[:50, 0] + 1).coef_, [3, 0], atol=1e-7)
    with pytest.warns(UserWarning, match="y is constant"):
        assert_allclose(bm.LinearRegression().fit(X[:5], np.full(5, 7.0)).predict(X[5:9]), 7)


def test_auto_samples_only_where_laplace_is_poor(rng):
    X = rng.normal(size=(2000, 5))
    poor = bm.LogisticRegression(bm.Normal(0, 10)).fit(X[:20], X[:20, 0] > 0).posterior_
    assert poor.method == "mcmc"
    assert poor.diagnostics["pareto_k"] > 0.7
    assert bm.LogisticRegression().fit(X, targets("logistic", X[:, 0], rng)).posterior_.method == "laplace"
    with pytest.warns(bm.ConvergenceWarning, match="Pareto k"):
        bm.LogisticRegression(bm.Normal(0, 10), method="laplace").fit(X[:20], X[:20, 0] > 0)


@pytest.mark.parametrize("n_rows", [20, 200])
def test_a_laplace_prior_gives_the_lasso(n_rows, rng):
    X = rng.normal(1, 1, (n_rows, 30)) * rng.uniform(0.5, 5, 30)
    y = rng.normal(X[:, 0] - X[:, 1])
    ours = bm.LinearRegression(bm.Laplace(0, 0.05), noise=1.5, method="map", **FLAT).fit(X, y)
    theirs = linear_model.Lasso(1.5**2 / 0.05 / n_rows, tol=1e-14, max_iter=100_000).fit(X, y)
    for coef in (ours.coef_, bm.fit(generic(ours), X, y, "map").estimate["coef"]):
        assert_allclose(coef, theirs.coef_, atol=1e-6)
        assert np.array_equal(coef == 0, theirs.coef_ == 0)
    assert 0 < np.count_nonzero(ours.coef_) < 30


def test_other_priors(rng):
    X = rng.normal(size=(60, 3))
    y = rng.normal(X @ [2, 0.3, 0])
    bounded = bm.LinearRegression(bm.Uniform(-1, 1), noise=1, fit_intercept=False, method="map").fit(X, y)
    assert_allclose(bounded.coef_, optimize.lsq_linear(X, y, (-1, 1), tol=1e-14).x, atol=1e-7)
    heavy = bm.LinearRegression(bm.StudentT(3, 0, 0.2), noise=1, fit_intercept=False, method="map").fit(X, y)
    mode = optimize.minimize(lambda w: np.sum((y - X @ w) ** 2) / 2 - stats.t(3, 0, 0.2).logpdf(w).sum(), np.ones(3))
    assert_allclose(heavy.coef_, mode.x, atol=1e-5)


@pytest.mark.parametrize(
    "prior",
    [bm.Normal(0, bm.HalfNormal(1)), {"coef_scale": bm.HalfNormal(1), "coef": lambda p: bm.Normal(0, p["coef_scale"])}],
)
def test_a_hierarchical_scale_equals_quadrature(prior, rng):
    X = rng.normal(size=(30, 6))
    y = rng.normal(X @ rng.normal(0, 0.4, 6))
    draws = bm.LinearRegression(prior, noise=1, fit_intercept=False).fit(X, y).posterior_.draws["coef_scale"]
    grid = np.linspace(0.002, 4, 500)
    weights = [stats.multivariate_normal(cov=s**2 * X @ X.T + np.eye(30)).pdf(y) * stats.halfnorm.pdf(s) for s in grid]
    assert abs(draws.mean() - np.average(grid, weights=weights)) < 4 * draws.std() / 400**0.5


@pytest.mark.parametrize("width", [300, 3100])
@pytest.mark.parametrize("repeats", [False, True])
def test_more_columns_than_rows_keep_honest_bars(width, repeats, rng):
    """The columns share ten factors. With `repeats` some rows of X recur, each time with its own noise."""
    hits, loadings = [], rng.normal(size=(10, width)) / 10**0.5
    for _ in range(12):
        X = rng.normal(size=(450, width)) + rng.normal(size=(450, 10)) @ loadings
        X[:150] = X[rng.integers(150, size=150)] if repeats else X[:150]
        y = rng.normal(X @ rng.normal(0, width**-0.5, width))
        lower, upper = bm.LinearRegression().fit(X[:150], y[:150]).predictive(X[150:]).interval(0.9)
        hits.append((lower <= y[150:]) & (y[150:] <= upper))
    assert 0.85 < np.mean(hits) < 0.95


@pytest.mark.parametrize("width", [200, 3100])
@pytest.mark.parametrize("repeats", [False, True])
def test_more_columns_than_rows_equal_the_dense_closed_form(width, repeats, rng):
    """The truth is a Gaussian process over the rows, on a fine grid of the noise."""
    X = rng.normal(size=(65, width)) + rng.normal(size=(65, 1))
    y = rng.normal(X @ rng.normal(0, width**-0.5, width))
    rows = rng.integers(60, size=60) if repeats else np.arange(60)
    X, y, new = X[rows], y[rows] + rng.normal(0, 0.05, 60), X[60:]
    fitted = bm.LinearRegression().fit(X, y)
    prior, noises = fitted.model_.prior, np.geomspace(1e-9, 10, 4000)[:, None]
    own, other = (np.c_[(Z - X.mean(0)) * prior["coef"].scale, np.full(len(Z), 10 * y.std())] for Z in (X, new))
    variances, axes = np.linalg.eigh(own @ own.T)
    variances, rotated, cross = variances.clip(0) + noises**2, (y - y.mean()) @ axes, other @ own.T @ axes
    joint = stats.norm.logpdf(rotated, 0, variances**0.5).sum(1)
    joint += (stats.gamma.logpdf(noises, 0.5, scale=2 * y.std()) + np.log(noises * np.log(noises[1] / noises[0])))[:, 0]
    weights, means = special.softmax(joint), y.mean() + rotated / variances @ cross.T
    spread = np.sum(other**2, 1) - 1 / variances @ cross.T**2 + (means - weights @ means) ** 2
    assert fitted.posterior_.method == "exact"
    assert fitted.posterior_.log_evidence == pytest.approx(special.logsumexp(joint), abs=0.01)
    assert_allclose(fitted.predict(new), weights @ means, atol=2e-3)
    assert_allclose(fitted.predictive(new).mean_sd, np.sqrt(weights @ spread), rtol=2e-3)


@pytest.mark.parametrize(
    "settings", [{"intercept_prior": bm.Normal(1, 2)}, {"intercept_prior": bm.Flat()}, {"fit_intercept": False}]
)
def test_few_rows_keep_the_correlations_of_many_coefficients(settings, rng):
    X = np.pad(rng.normal(1, 1, (20, 30)), ((0, 0), (0, 3000)))  # the empty columns leave the others' posterior alone
    y, counts, new = rng.normal(X[:, 0]), rng.integers(1, 4, 20), X[:3] + X[3:6]
    estimator = bm.LinearRegression(bm.Normal(0.3, 0.5), noise=0.7, **settings)
    wide = clone(estimator).fit(sp.csr_array(X), y, counts).posterior_
    narrow = clone(estimator).fit(X[:, :30], y, counts).posterior_
    assert wide.method == "exact"
    assert wide.log_evidence == pytest.approx(narrow.log_evidence)
    for statistic, of_prior in (("estimate", 0.3), ("sd", 0.5)):
        found, expected = getattr(wide, statistic), getattr(narrow, statistic)
        assert_allclose(found["coef"], np.append(expected["coef"], np.full(3000, of_prior)))
        assert_allclose(found.get("intercept", 0), expected.get("intercept", 0))
    expected = narrow.predictive(new[:, :30]).mean_sd
    assert_allclose(wide.predictive(sp.csr_array(new)).mean_sd, expected)
    drawn = wide.draws["coef"] @ new.T + wide.draws.get("intercept", np.zeros((1, 1)))[..., None]
    assert_allclose(drawn.std((0, 1)), expected, rtol=0.05)


@pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
@pytest.mark.parametrize(("kind", "width"), [("logistic", 2), ("linear", 2), ("linear", 3100)])
def test_the_settings_of_mcmc_are_obeyed(kind, width, rng):
    X = rng.normal(size=(20, width))
    fitted = ESTIMATORS[kind](method=bm.inference.MCMC(draws=30, chains=3)).fit(X, targets(kind, X[:, 0], rng))
    assert fitted.posterior_.method == "mcmc"
    assert fitted.posterior_.draws["coef"].shape == (3, 30, width)


@pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
def test_the_settings_of_mcmc_reach_nuts(rng):
    X = sp.random_array((20, 3100), density=0.01, format="csr", rng=rng)
    fitted = bm.LogisticRegression(method=bm.inference.MCMC(draws=10, chains=3, warmup=0)).fit(X, np.arange(20) % 2)
    assert fitted.posterior_.diagnostics["sampler"] == "NUTS"
    assert fitted.posterior_.draws["coef"].shape == (3, 10, 3100)


class ShiftedNormal(bm.Normal):
    def log_density(self, value):
        return super().log_density(value - 1)


@pytest.mark.parametrize(
    ("changes", "is_recognised"),
    [
        ({"coef": bm.Normal(1, 0.1, shape="features")}, True),
        ({"coef": bm.Laplace(0, 0.1, shape="features")}, True),
        ({"intercept": bm.Normal(3, 0.1), "noise": 2}, True),
        ({"coef": ShiftedNormal(0, 0.1, shape="features")}, False),
        ({"coef": lambda p: bm.Normal(0, 0.1, shape="features")}, False),
        ({"coef": bm.Normal(0, 0.1, shape=2)}, False),
        ({"intercept": 3.0}, False),
        ({"noise": bm.Uniform(2, 3)}, False),
        ({"extra": bm.Normal(4, 1)}, False),
    ],
)
def test_a_changed_declaration_is_fitted_as_declared(changes, is_recognised, rng):
    X = rng.normal(2, 1, (60, 2))
    y = rng.normal(X[:, 0])
    model = bm.LinearRegression(method="map").fit(X[:30], y[:30]).model_
    model = dataclasses.replace(model, prior=model.prior | changes)
    fast, slow = bm.fit(model, X, y, "map"), bm.fit(without_engines(model), X[::-1], y[::-1], "map")
    assert isinstance(fast.representation, GaussianCoefficients) == is_recognised
    pd.testing.assert_frame_equal(fast.summary(), slow.summary(), atol=1e-6)
    assert_allclose(fast.predictive(X).mean, slow.predictive(X).mean, atol=1e-6)


def test_the_mle_ignores_a_hierarchical_prior_but_not_its_bounds(table, rng):
    X, score = table
    plain = bm.LinearRegression(method="mle").fit(X, y := rng.normal(score))
    assert_allclose(bm.LinearRegression(bm.Normal(0, bm.HalfNormal(1)), method="mle").fit(X, y).coef_, plain.coef_)
    positive = {"s": bm.HalfNormal(1), "coef": lambda p: bm.HalfNormal(p["s"])}
    bounded = bm.LinearRegression(positive, noise=1, method="mle").fit(X[["age", "dose"]], y)
    assert plain.coef_[4] < 0
    assert bounded.coef_[1] == pytest.approx(0, abs=1e-6)


def test_averaged_probabilities_do_not_round_past_one(rng):
    X = rng.normal(size=(300, 2))
    y = np.argmax(3 * X @ rng.normal(size=(2, 3)) + rng.gumbel(size=(300, 3)), 1)
    assert bm.LogisticRegression(method="mcmc").fit(X, y).predict_proba(20 * X).max() == 1


@pytest.mark.parametrize("kind", [bm.LinearRegression, bm.LogisticRegression])
def test_a_posterior_from_few_rows_does_not_hold_them(kind, rng):
    X = sp.random_array((40, 3500), density=0.02, format="csr", rng=rng)
    directions = kind().fit(X, np.arange(40) % 2).posterior_.representation.span.directions
    is_used = sp.csr_array(directions).toarray().T != 0
    assert (is_used.sum(1) > 10 * np.diff(X.indptr).max()).all()  # a stored row would be as sparse as it came
