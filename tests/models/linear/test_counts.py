"""Overdispersion and exposure."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import bayesml as bm

pytestmark = pytest.mark.filterwarnings("ignore:The Laplace approximation fits this posterior poorly")


def counts(rng, means, dispersion):
    return rng.poisson(means * rng.gamma(1 / dispersion, dispersion, len(means)) if dispersion else means)


def simulated(rng, n_rows, dispersion, level=2.0):
    X = rng.normal(size=(n_rows, 3))
    return X, counts(rng, np.exp(level + X @ [0.5, -0.3, 0]), dispersion)


def dispersion_of(fitted):
    return fitted.posterior_.estimate["dispersion"]


@pytest.mark.parametrize("concentration", [0.01, 3.0, 19.9, 20.1, 1e4, 1e8, 1e12, 1e16])
def test_the_negative_binomial_is_accurate_up_to_the_poisson_limit(concentration):
    y, mean = np.arange(60.0), 7.0
    rising = np.append(0, np.cumsum(np.log1p(y[:-1] / concentration)))
    exact = rising + y * np.log(mean) - special.gammaln(y + 1) - (y + concentration) * np.log1p(mean / concentration)
    with jax.enable_x64(True):
        for given in ({"rate": mean}, {"log_rate": np.log(mean)}):
            distribution = bm.NegativeBinomial(concentration=concentration, **given)
            assert_allclose(distribution.log_density(y), exact, atol=1e-11)
            assert_allclose(distribution.cdf(y), np.cumsum(np.exp(exact)), atol=2e-5)


@pytest.mark.parametrize("mean", [3e2, 9e4, 1e7])
@pytest.mark.parametrize("concentration", [0.5, 9e4, 1e6, 1e11])
def test_the_cdf_of_large_counts(mean, concentration):
    exact = stats.nbinom(concentration, concentration / (concentration + mean))
    y = exact.ppf([0.01, 0.3, 0.5, 0.95])
    with jax.enable_x64(True):
        assert_allclose(bm.NegativeBinomial(mean, concentration).cdf(y), exact.cdf(y), atol=5e-5)


def test_the_dispersion_is_near_its_exact_posterior_mean(rng):
    """Six groups of three, whose rates are integrated out on a grid."""
    group = np.repeat(np.arange(6), 3)
    y = counts(rng, np.array([20.0, 30, 50, 25, 80, 40])[group], 0.3)
    fitted = bm.PoissonRegression(bm.Normal(0, 10), fit_intercept=False, method="laplace").fit(np.eye(6)[group], y)
    roots, log_rates = np.linspace(0.02, 3, 150), np.linspace(-2, 10, 400)
    size = roots[:, None, None] ** -2
    terms = stats.nbinom.logpmf(y, size, size / (size + np.exp(log_rates)[:, None])).reshape(150, 400, 6, 3).sum(-1)
    evidence = special.logsumexp(terms + stats.norm.logpdf(log_rates, 0, 10)[:, None], 1).sum(1)
    exact = special.softmax(evidence + stats.halfnorm.logpdf(roots, scale=2**0.5)) @ roots
    assert dispersion_of(fitted) ** 0.5 == pytest.approx(exact, rel=0.03)


@pytest.mark.parametrize(("dispersion", "level"), [(0.8, 2.0), (0.01, 6.0), (10.0, 0.0)])
def test_overdispersed_counts_are_covered(dispersion, level, rng):
    X, y = simulated(rng, 2000, dispersion, level)
    fitted = bm.PoissonRegression().fit(X[:1000], y[:1000])
    assert dispersion_of(fitted) == pytest.approx(dispersion, rel=0.25)
    lower, upper = fitted.predictive(X[1000:]).interval(0.9)
    assert 0.87 < np.mean((lower <= y[1000:]) & (y[1000:] <= upper)) < 0.97


@pytest.mark.parametrize("level", [-2.0, 2.0, 18.0])
def test_poisson_counts_lose_next_to_nothing(level, rng):
    X, y = simulated(rng, 2000, 0, level)
    fits = (bm.PoissonRegression(dispersion=given).fit(X[:1000], y[:1000]) for given in ("auto", 0))
    learned, plain = (fitted.predictive(X[1000:]).log_density(y[1000:]).mean() for fitted in fits)
    assert learned > plain - 0.005


def test_the_predictive_equals_quadrature(rng):
    X, y = simulated(rng, 8, 1.0)
    fitted = bm.PoissonRegression(dispersion=0.7, method="laplace").fit(X, y)
    predictive, values = fitted.predictive(np.tile(X[:1], (4, 1))), np.array([0, 1, 9, 200])
    low, high = np.log(predictive.mean_interval(2 * stats.norm.cdf(1) - 1))[:, 0]

    def averaged(statistic):
        def at(z):
            rate = np.exp((low + high) / 2 + z * (high - low) / 2)
            return statistic(stats.nbinom(1 / 0.7, 1 / (1 + 0.7 * rate))) * stats.norm.pdf(z)

        return integrate.quad_vec(at, -9, 9)[0]

    assert_allclose(predictive.log_density(values), np.log(averaged(lambda given: given.pmf(values))), atol=1e-5)
    assert_allclose(
        predictive.sd**2 + predictive.mean**2, averaged(lambda given: given.var() + given.mean() ** 2), 1e-5
    )
    assert_allclose(predictive.sample(20_000).std(), predictive.sd[0], rtol=0.1)


@pytest.mark.parametrize(
    ("settings", "likelihood"),
    [
        ({}, "NegativeBinomial"),
        ({"dispersion": 0}, "Poisson"),
        ({"method": "map"}, "Poisson"),
        ({"method": "mle"}, "Poisson"),
        ({"method": "map", "dispersion": 0.5}, "NegativeBinomial"),
        ({"method": "laplace", "prior": bm.StudentT(4)}, "NegativeBinomial"),
    ],
)
def test_the_model_shows_its_likelihood(settings, likelihood, rng):
    X, y = simulated(rng, 100, 0.5)
    fitted = bm.PoissonRegression(**settings).fit(X, y)
    assert f"y ~ {likelihood}(" in repr(fitted.model_)
    assert likelihood == "Poisson" or 0.25 < dispersion_of(fitted) < 0.9
    assert fitted.predictive(X).sample(2).shape == (2, 100)


@pytest.mark.parametrize("dispersion", [-1, np.nan, np.inf, "learn", None])
def test_a_bad_dispersion_is_refused(dispersion):
    with pytest.raises(ValueError, match="dispersion must be"):
        bm.PoissonRegression(dispersion=dispersion).fit([[0], [1]], [1, 2])


@pytest.mark.parametrize("y", [[0], [0, 0, 0], [5, 5, 5], [0, 0, 10**9]])
def test_the_least_of_tables(y):
    X = np.arange(len(y))[:, None]
    assert np.isfinite(bm.PoissonRegression(method="laplace").fit(X, y).predictive(X).log_density(y)).all()


def test_weights_are_copies(rng):
    (X, y), weights, exposure = simulated(rng, 40, 0.5), rng.integers(4, size=40), rng.uniform(1, 3, 40)
    rows, estimator = np.repeat(np.arange(40), weights), bm.PoissonRegression(method="laplace")
    weighted = estimator.fit(X, y, weights, exposure=exposure * (weights > 0)).posterior_
    copied = estimator.fit(X[rows], y[rows], exposure=exposure[rows]).posterior_
    for name, value in copied.estimate.items():
        assert_allclose(weighted.estimate[name], value, rtol=1e-5)


@pytest.mark.parametrize("dispersion", [0, 0.5])
def test_a_stream_goes_on_learning_the_dispersion(dispersion, rng):
    (X, _), exposure = simulated(rng, 1000, 0), rng.uniform(1, 100, 1000)
    y = counts(rng, exposure * np.exp(X[:, 0] / 2), dispersion)
    stream = bm.PoissonRegression()
    for rows in np.split(np.arange(1000), [1, 2, 5, *range(100, 1000, 100)]):
        stream.partial_fit(X[rows], y[rows], exposure=exposure[rows])
    whole = bm.PoissonRegression().fit(X, y, exposure=exposure)
    assert dispersion_of(stream) == pytest.approx(dispersion_of(whole), rel=0.05, abs=1e-3)
    assert_allclose(stream.posterior_.sd["coef"], whole.posterior_.sd["coef"], rtol=0.05)
    assert np.abs((stream.coef_ - whole.coef_) / whole.posterior_.sd["coef"]).max() < 0.5
    with pytest.raises(ValueError, match="every batch"):
        stream.partial_fit(X, y)


@pytest.mark.parametrize("dispersion", [0, 0.5])
def test_the_mle_with_an_exposure(dispersion, rng):
    (X, _), exposure = simulated(rng, 30_000, 0), np.exp(rng.normal(8, 1, 30_000))  # tall enough to be subsampled
    y = counts(rng, exposure * np.exp(X[:, 0] / 2 - 7), dispersion)
    design = np.column_stack([X, np.ones(len(X))])

    def score(weights):
        means = exposure * np.exp(design @ weights)
        return design.T @ ((y - means) / (1 + dispersion * means))

    fitted = bm.PoissonRegression(method="mle", dispersion=dispersion).fit(X, y, exposure=exposure)
    assert_allclose([*fitted.coef_, fitted.intercept_], optimize.root(score, [0.5, 0, 0, -7]).x, atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, pd.DataFrame])
def test_the_engines_for_any_model_see_the_exposure(form, rng):
    (X, y), exposure = simulated(rng, 40, 0), rng.uniform(1, 50, 40)
    fits = [
        bm.PoissonRegression(prior, method="map").fit(form(X), y, exposure=exposure)
        for prior in (bm.Normal(0, 1), bm.StudentT(1e6))
    ]
    assert_allclose(*(fitted.predict(form(X), exposure=exposure) for fitted in fits), rtol=1e-4)


@pytest.mark.parametrize("method", ["map", "laplace", "mcmc", pytest.param("vi", marks=pytest.mark.study)])
def test_the_unit_of_exposure_does_not_matter(method, rng):
    X, y = simulated(rng, 60, 0.3)
    plain = bm.PoissonRegression(method=method).fit(X, y).predictive(X)
    fitted = bm.PoissonRegression(method=method).fit(X, y, exposure=np.full(60, 1e6))
    exposed = fitted.predictive(X, exposure=1e6)
    assert "log(exposure)" in repr(fitted.model_)
    assert_allclose(exposed.log_density(y), plain.log_density(y), atol=0.1 if method == "vi" else 1e-3)
    assert_allclose(exposed.sample(500).mean(), plain.mean.mean(), rtol=0.05)
    assert_allclose(fitted.predict(X, exposure=1e6 * np.arange(1, 61)), exposed.mean * np.arange(1, 61))
    with pytest.warns(UserWarning, match="one unit of exposure"):
        assert_allclose(fitted.predict(X), exposed.mean / 1e6)
    with pytest.raises(ValueError, match="has an exposure"):
        bm.fit(fitted.model_, X, y)


@pytest.mark.parametrize("exposure", [[1, 0, 1], [1, -2, 1], [1, np.nan, 1], [1, np.inf, 1], [1, 2], [[1], [2], [3]]])
def test_a_bad_exposure_is_refused(exposure):
    X, y, estimator = [[0], [1], [2]], [1, 2, 4], bm.PoissonRegression(method="map")
    for call in (estimator.fit, estimator.partial_fit):
        with pytest.raises(ValueError, match="exposure"):
            call(X, y, exposure=exposure)
    with pytest.raises(ValueError, match="exposure"):
        estimator.fit(X, y).predict(X, exposure=exposure)


def test_wide_counts(rng):
    X = sp.random_array((1500, 4000), density=1e-3, format="csr", rng=rng)
    exposure = rng.uniform(1, 20, 1500)
    y = counts(rng, exposure * np.exp(X @ rng.normal(0, 0.3, 4000)), 0.5)
    assert dispersion_of(bm.PoissonRegression().fit(X, y, exposure=exposure)) == pytest.approx(0.5, rel=0.3)
