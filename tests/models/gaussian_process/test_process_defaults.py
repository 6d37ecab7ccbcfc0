"""The default Gaussian process, on simulated data whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_normal, norm

import bayesml as bm
from bayesml.kernels import RBF, Linear, Matern
from bayesml.models.gaussian_process.hyperprior import KernelPrior, Unknowns
from bayesml.models.gaussian_process.uncertainty import Directions, Uncertainty

Regressor, Classifier = bm.GaussianProcessRegressor, bm.GaussianProcessClassifier
pytestmark = pytest.mark.filterwarnings("ignore:Column 'group' holds")


def coverage(interval, y):
    return np.mean((interval[0] < y) & (y < interval[1]))


def test_small_wide_tables_are_covered(rng):
    found = []
    for _ in range(8):
        X = rng.normal(size=(235, 15))
        y = X @ rng.normal(0, 0.4, 15) + rng.standard_t(5, 235)
        found.append(coverage(Regressor().fit(X[:35], y[:35]).predictive(X[35:]).interval(), y[35:]))
    assert 0.86 < np.mean(found) < 0.95


def test_useless_columns_cost_nothing_and_a_useful_one_is_found(rng):
    X, y = rng.random((560, 15)), rng.normal(size=560)
    gp = Regressor().fit(X[:60], y[:60])
    ignoring = norm.logpdf(y[60:], y[:60].mean(), y[:60].std()).mean()
    assert gp.predictive(X[60:]).log_density(y[60:]).mean() > ignoring - 0.02
    lengths = Regressor().fit(X[:60], np.sin(6 * X[:60, 3]) + 0.1 * y[:60]).kernel_.lengthscale
    assert np.delete(lengths, 3).min() > 5 * lengths[3]


@pytest.mark.parametrize(("cycles", "n_columns", "trend"), [(15, 1, 0), (60, 1, 0), (25, 1, 15), (15, 4, 0)])
def test_a_fast_wave_is_not_noise(rng, cycles, n_columns, trend):
    X = np.column_stack([np.linspace(0, 1, 300), rng.random((300, n_columns - 1))])
    y = np.sin(2 * np.pi * cycles * X[:, 0]) + trend * X[:, 0] ** 2 + rng.normal(0, 0.1, 300)
    assert Regressor().fit(X, y).noise_ < 0.13


@pytest.fixture
def low_limits(monkeypatch):
    for name, limit in {"EXACT_ROWS": 400, "INDUCING_POINTS": 100, "EVIDENCE_ROWS": 100}.items():
        monkeypatch.setattr(Regressor, name, limit)


def series(rng, count, function):
    x = np.append(np.linspace(0, 1, count), rng.random(1000))[:, None]
    y = function(x[:, 0]) + rng.normal(0, 0.2, len(x))
    return x[:count], y[:count], x[count:], y[count:]


@pytest.mark.usefixtures("low_limits")
def test_the_noise_of_a_long_series_in_any_order(rng):
    x, y, new, held = series(rng, 1200, lambda x: np.sin(2 * np.pi * 60 * x))
    gp = Regressor().fit(x, y)
    assert gp.noise_ == pytest.approx(0.2, rel=0.1)
    assert np.std(gp.predict(new) - held) < 0.3  # the usual 100 points are under two to a cycle
    assert coverage(gp.predictive(new).interval(), held) > 0.86
    np.testing.assert_allclose(Regressor().fit(x[::-1], y[::-1]).predict(new), gp.predict(new), atol=1e-6)


@pytest.mark.usefixtures("low_limits")
def test_what_inducing_points_cannot_express_is_noise_and_the_trend_is_kept(rng):
    x, y, new, held = series(rng, 3000, lambda x: 3 * np.sin(9 * x) + 0.5 * np.sin(2 * np.pi * 400 * x))
    predictive = Regressor().fit(x, y).predictive(new)
    assert np.std(predictive.mean - held) < 1.1 * np.hypot(0.2, 0.5 / np.sqrt(2))
    assert 0.86 < coverage(predictive.interval(), held) < 0.96


def grouped(rng, n_groups):
    X = pd.DataFrame({"x": rng.random(5 * n_groups), "group": np.repeat([f"g{n:03}" for n in range(n_groups)], 5)})
    effects = np.resize(rng.permutation(norm.ppf((np.arange(40) + 0.5) / 40)), n_groups)  # any 40 have an sd of 1
    return X, 2 * X["x"].to_numpy() + effects.repeat(5) + rng.normal(0, 0.2, len(X))


def test_new_groups_are_covered(rng):
    X, y = grouped(rng, 240)
    assert 0.86 < coverage(Regressor().fit(X[:200], y[:200]).predictive(X[200:]).interval(), y[200:]) < 0.97


@pytest.mark.parametrize("kernel", [Matern(1.5, 2.0), RBF(0.8) + Linear()])
def test_an_unseen_level_is_a_level_with_no_rows(rng, kernel):
    X, y = grouped(rng, 5)
    dummies, settings = pd.get_dummies(X).to_numpy(float), {"noise": 0.3, "optimize": False}
    gp = Regressor(kernel, **settings).fit(X[:15], y[:15])
    found, expected = gp.predictive(X[10:]), Regressor(kernel, **settings).fit(dummies[:15], y[:15])
    expected = expected.predictive(dummies[10:])
    np.testing.assert_allclose([found.mean, found.sd], [expected.mean, expected.sd], atol=1e-9)
    np.testing.assert_allclose(found.sample(4), expected.sample(4), atol=1e-6)  # two new groups are drawn apart


def test_predictions_add_the_variance_of_the_mean_over_kernels(rng):
    """Against refits at nearby kernels and noises."""
    X, y = grouped(rng, 4)
    columns, step = np.array([0, 1, 1, 1]), 1e-4
    fixed = Regressor(Matern([0.5, 2, 2, 2], 1.5), noise=0.3, optimize=False).fit(X[:15], y[:15])

    def mean(logs):
        kernel = Matern(np.array([0.5, 2, 2, 2]) * np.exp(logs[0] + logs[2:4][columns]), 1.5 * np.exp(logs[1]))
        return Regressor(kernel, noise=0.3 * np.exp(logs[4]), optimize=False).fit(X[:15], y[:15]).predict(X)

    slopes = np.array([(mean(step * unit) - mean(-step * unit)) / (2 * step) for unit in np.eye(5)])
    root, posterior = rng.normal(size=(5, 5)), fixed.posterior_
    uncertainty = Uncertainty(Directions(2, ((0, columns),), True), root, 0.0, 0.0, False, 1.0)
    unsure = replace(posterior.representation, uncertainty=uncertainty, _cache={})
    predictive = replace(posterior, representation=unsure).predictive(X)
    added = predictive.mean_sd**2 - fixed.predictive(X).mean_sd ** 2
    np.testing.assert_allclose(added, np.sum((root.T @ slopes) ** 2, 0), rtol=1e-3)
    np.testing.assert_allclose(predictive.sample(20_000).std(0), predictive.sd, rtol=0.03)


def test_the_first_search_s_growth_is_capped_in_every_number_but_the_noise():
    for noise in (0.5, bm.HalfNormal(1)):
        link = Regressor().fit([[0], [1]], [0, 1]).model_.likelihood.link
        prior = KernelPrior(RBF([1, 1]), Unknowns([], True, False, np.arange(2), noise, link, False))
        position = np.full(len(prior.start), 3.0)
        kernel = prior.kernel_at(capped := prior.capped(position, 1.0))
        np.testing.assert_allclose([*kernel.lengthscale, kernel.variance], np.e)
        assert prior.noise_at(capped) == prior.noise_at(position)


@pytest.mark.parametrize("counts", [np.ones(6), np.array([1, 3, 1, 2, 1, 1])])
def test_expectation_propagation_against_importance_sampling(rng, counts):
    X, y = np.arange(6.0)[:, None], np.array([0, 0, 1, 1, 1, 1])
    model, kernel = Classifier().fit(X, y).model_, Matern(2.0, 30.0)
    model = replace(model, prior={"f": replace(model.prior["f"], kernel=kernel)})
    f = multivariate_normal(cov=kernel(X)).rvs(400_000, rng)
    probabilities = expit(model.likelihood.link.centre + f)
    logs = np.log(np.where(y, probabilities, 1 - probabilities) + 1e-300) @ counts
    truth = np.exp(logs - logsumexp(logs)) @ probabilities
    posterior, laplace = (bm.fit(model, X, y, method, sample_weight=counts) for method in ("auto", "laplace"))
    assert (posterior.method, laplace.method) == ("ep", "laplace")
    assert posterior.log_evidence == pytest.approx(logsumexp(logs) - np.log(len(f)), abs=0.06)
    np.testing.assert_allclose(posterior.predictive(X).mean, truth, atol=0.02)
    assert np.abs(laplace.predictive(X).mean - truth).max() > 0.05


def test_expectation_propagation_through_inducing_points(rng):
    X = rng.uniform(-3, 3, (200, 1))
    y = rng.random(200) < expit(4 * np.sin(X[:, 0]))
    exact = Classifier(optimize=False).fit(X, y)
    few = replace(exact.model_.prior["f"], points=np.linspace(-3, 3, 25)[:, None])
    sparse = bm.fit(replace(exact.model_, prior={"f": few}), X, y)
    np.testing.assert_allclose(sparse.predictive(X).mean, exact.predict_proba(X)[:, 1], atol=2e-3)


def test_separate_classes_are_sure_and_a_rare_one_stays_rare(rng):
    X = rng.normal(size=(400, 2))
    apart = X + 3 * np.sign(X[:, :1]) * [1, 0]
    assert Classifier().fit(apart[:60], X[:60, 0] > 0).predict_proba(apart[60:]).max(1).mean() > 0.97
    rare = Classifier().fit(X[:200], np.arange(200) < 6)
    assert rare.predict_proba(np.vstack([X[200:], [[50, 50]]]))[:, 1].max() < 0.12


@pytest.mark.study
@pytest.mark.parametrize("n_rows", [15, 60, 200])
def test_intervals_cover_a_truth_from_the_prior(rng, n_rows):
    found = []
    for _ in range(40):
        X = rng.normal(size=(n_rows + 100, 3))
        lengths = np.sqrt(3) * np.exp(rng.normal(0, 0.7) + rng.normal(0, 0.4, 3))
        truth = multivariate_normal(cov=Matern(lengths)(X), allow_singular=True).rvs(random_state=rng)
        y = truth + rng.normal(0, rng.uniform(0.1, 0.7), len(X))
        predictive = Regressor().fit(X[:n_rows], y[:n_rows]).predictive(X[n_rows:])
        found.append(
            [coverage(predictive.mean_interval(), truth[n_rows:]), coverage(predictive.interval(), y[n_rows:])]
        )
    np.testing.assert_allclose(np.mean(found, 0), 0.9, atol=0.05)


def test_wide_classes_are_about_as_sure_as_they_are_right(rng):
    y = np.arange(348) % 6
    X = rng.normal(size=(348, 400)) + 0.3 * rng.normal(size=(6, 400))[y]
    clf = Classifier().fit(X[:48], y[:48])
    assert "calibration" in clf.posterior_.diagnostics
    assert clf.predict_proba(X[48:]).max(1).mean() == pytest.approx(clf.score(X[48:], y[48:]), abs=0.2)
