"""Linear models with many coefficients, against dense closed forms, quadrature, draws, and data from the model."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import ESTIMATORS, targets
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import log_loss

import bayesml as bm
from bayesml.models.linear import covariance, evidence, objective, reduction, sampler
from bayesml.models.linear.tilted import tilted
from bayesml.numerics.precision import float64


@pytest.fixture
def low_limit(monkeypatch):
    """A call after which 60 coefficients are too many for a Hessian, so that small problems take the wide routes."""

    def lower():
        for module in (covariance, objective, reduction):
            monkeypatch.setattr(module, "DENSE_LIMIT", 60)
        monkeypatch.setattr(reduction, "CHEAP_HESSIAN", 60)

    return lower


@pytest.fixture
def no_sampling(monkeypatch):
    monkeypatch.setattr(sampler, "AFFORDABLE_GRADIENT", 0)


def flags(rng, n_rows, n_columns, density):
    return sp.csr_array((rng.random((n_rows, n_columns)) < density) * 1.0)


def beside_a_pair(rest, rng):
    """Two columns with a correlation of 0.999, the rest, and five empty ones."""
    pair = rng.normal(3, 1, (rest.shape[0], 1)) + rng.normal(0, 0.03, (rest.shape[0], 2))
    return sp.hstack([sp.csr_array(pair), rest, sp.csr_array((rest.shape[0], 5))], format="csr")


def levels(rng, n_rows, count):
    return sp.csr_array(np.eye(count)[rng.integers(count, size=n_rows)])


@pytest.mark.parametrize("variance", [1e-4, 3.0, 1e4])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_probability_of_a_label_equals_quadrature(n_classes, variance):
    means = np.array([0.5, -1.0, 0.2])[:n_classes] * (1 + variance) ** 0.5
    axis = np.linspace(-8, 8, 501)
    contrasts = np.linalg.qr(np.ones((n_classes, 1)), "complete")[0][:, 1:]
    normals = np.stack(np.meshgrid(*[axis] * (n_classes - 1)), -1).reshape(-1, n_classes - 1)
    weights, shifts = special.softmax(-np.sum(normals**2, 1) / 2), normals @ contrasts.T
    masses = weights * special.softmax(means + variance**0.5 * shifts, 1)[:, 1]
    mean = masses @ shifts / masses.sum()
    narrowing = 1 - 1 / n_classes - masses @ (shifts[:, 1] - mean[1]) ** 2 / masses.sum()
    (log_mass,), (slope,), (curvature,) = float64(tilted)(means[None], np.array([variance]), np.array([1]))
    assert log_mass == pytest.approx(np.log(masses.sum()), abs=2e-3)
    assert_allclose(slope * variance**0.5, mean, rtol=5e-3)
    assert curvature[1] * (1 - curvature[1] / curvature.sum()) * variance == pytest.approx(narrowing, rel=0.01)


@pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("route", ["rows", "block", "draws"])
@pytest.mark.parametrize("intercept_prior", ["auto", bm.Normal(1, 2), bm.Flat()], ids=["auto", "normal", "flat"])
def test_every_route_gives_the_covariance_of_the_dense_hessian(route, intercept_prior, kind, low_limit, rng):
    n_rows = 12 if route == "rows" else 300
    X = beside_a_pair(levels(rng, n_rows + 9, 100) if route == "block" else flags(rng, n_rows + 9, 100, 0.1), rng)
    X, new, y = X[9:], X[:9], targets(kind, X[9:, [0]].toarray()[:, 0] - 3, rng)
    y[:3] = np.arange(3) % (2 if kind == "logistic" else 3)
    weights, known = rng.integers(1, 4, n_rows), {"linear": {"noise": 0.5}, "poisson": {"dispersion": 0}}.get(kind, {})

    def fit():
        estimator = ESTIMATORS[kind](bm.Normal(0.1, 2), intercept_prior=intercept_prior, method="laplace", **known)
        return estimator.fit(X, y, weights).posterior_

    dense = fit()
    low_limit()
    wide, is_drawn = fit(), route == "draws" or (route, kind) == ("block", "multiclass")
    tolerance = 0.1 if is_drawn else 1e-3
    assert ("draws" in wide.diagnostics.get("approximation", "")) == is_drawn
    assert wide.log_evidence == (None if is_drawn else pytest.approx(dense.log_evidence, abs=1e-3))
    for name in ("coef", "intercept"):
        assert_allclose(wide.estimate[name], dense.estimate[name], atol=1e-3)
        assert_allclose(wide.sd[name], dense.sd[name], rtol=tolerance)
        assert_allclose(wide.draws[name].std((0, 1)), wide.sd[name], rtol=0.06)
    assert_allclose(wide.predictive(new).mean, dense.predictive(new).mean, rtol=4 * tolerance, atol=1e-3)
    if kind != "poisson":  # its sd is the exponential of a variance
        assert_allclose(wide.predictive(new).mean_sd, dense.predictive(new).mean_sd, rtol=2 * tolerance, atol=1e-3)


def test_draws_keep_the_prior_where_nearly_exact_rows_do_not_reach(low_limit, rng):
    X = flags(rng, 100, 300, 0.1)
    low_limit()
    posterior = (
        bm.LinearRegression(bm.Normal(0, 1), noise=1e-3, fit_intercept=False).fit(X, rng.normal(size=100)).posterior_
    )
    assert posterior.method == "laplace"
    assert_allclose(posterior.sd["coef"], np.linalg.inv(1e6 * (X.T @ X) + np.eye(300)).diagonal() ** 0.5, rtol=0.1)


def test_a_huge_column_does_not_swamp_few_rows(low_limit, rng):
    X = np.column_stack([rng.normal(0, 1e7, 20), rng.normal(size=(20, 100))])
    y, estimator = rng.normal(X[:, 1]), bm.LinearRegression(bm.Normal(0, 1), noise=0.5)
    dense = estimator.fit(X, y).posterior_
    low_limit()
    assert_allclose(estimator.fit(X, y).posterior_.sd["coef"], dense.sd["coef"], rtol=1e-6)


def test_correlated_columns_beside_thousands_of_levels(rng):
    store, a = np.r_[np.arange(3005), rng.integers(3005, size=6000)], rng.normal(size=9005)
    X = pd.DataFrame({"a": a, "b": 0.99 * a + 0.141 * rng.normal(size=len(a)), "store": pd.Categorical(store)})
    y = a + rng.normal(0, 0.5, 3005)[store] + rng.normal(size=len(a))
    sd = bm.LinearRegression().fit(X, y).posterior_.sd["coef"][0]
    assert 1 < sd * 0.141 * np.sqrt(len(y)) < 1.25  # between stores that are known, and stores that are free
    assert bm.LinearRegression(noise=1).fit(X, y).posterior_.method == "exact"


def test_memory_follows_the_nonzeros(rng):
    X, y = sp.random_array((60, 140_000), density=20 / 140_000, format="csr", rng=rng), rng.normal(size=60)
    bm.LinearRegression().fit(X[:, :10], y)
    tracemalloc.start()
    fitted = bm.LinearRegression().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fitted.posterior_.method == "exact"
    assert peak < 40 * 8 * X.shape[1]  # a few dozen numbers for each column, where a dense X alone has 60


@pytest.mark.parametrize("kind", ["logistic", "multiclass"])
def test_propagation_finds_the_mean_and_the_evidence(kind, low_limit, rng):
    """The truth is by importance sampling from the prior, which six rows allow."""
    X, y = rng.normal(size=(10, 8)), np.arange(6) % (2 if kind == "logistic" else 3)
    padded = np.pad(X, ((0, 0), (0, 60)))
    low_limit()
    fitted = bm.LogisticRegression(bm.Normal(0, 3), fit_intercept=False).fit(padded[:6], y)
    logits = X @ rng.normal(0, 3, (300_000, 8, 1 if kind == "logistic" else 3))
    chances = special.softmax(np.pad(logits, ((0, 0), (0, 0), (int(kind == "logistic"), 0))), -1)
    weights = chances[:, np.arange(6), y].prod(1)
    assert fitted.posterior_.method == "ep"
    assert "temperature" not in fitted.posterior_.diagnostics
    assert fitted.posterior_.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.15)
    assert_allclose(fitted.predict_proba(padded[6:]), np.average(chances[:, 6:], 0, weights), atol=0.05)


@pytest.mark.parametrize("prior", ["auto", bm.Normal(0, 1)], ids=["auto", "given"])
@pytest.mark.parametrize("n_rows", [40, 400])
def test_nothing_jumps_where_the_hessian_is_given_up(n_rows, prior, low_limit, no_sampling, rng):
    X = flags(rng, n_rows + 50, 200, 0.1)
    y = targets("logistic", X @ rng.normal(size=200), rng)
    dense = bm.LogisticRegression(prior).fit(X[50:], y[50:])
    low_limit()
    wide = bm.LogisticRegression(prior).fit(X[50:], y[50:])
    assert_allclose(wide.model_.prior["coef"].scale, dense.model_.prior["coef"].scale, rtol=0.1)
    assert_allclose(wide.predict_proba(X[:50]), dense.predict_proba(X[:50]), atol=0.03)


def test_a_word_in_every_document_has_a_word_s_prior_and_a_measurement_its_own(rng):
    words = flags(rng, 80, 400, 0.1).toarray() * rng.lognormal(-3, 0.6, (80, 400))
    X = np.column_stack([rng.normal(0.035, 0.004, 80), rng.normal(5, 0.004, 80), words])
    scale = bm.LinearRegression().fit(X, rng.normal(size=80)).model_.prior["coef"].scale
    assert scale[0] == pytest.approx(np.median(scale), rel=0.05)
    assert scale[1] > 10 * np.median(scale)


@pytest.mark.parametrize(("prior", "tolerance"), [(bm.Normal(0, 1), 1e-3), ("auto", evidence.SETTLED_SCALE)])
def test_draws_ignore_the_order_of_the_rows(prior, tolerance, low_limit, rng):
    """A learned scale is the same as far as its search goes."""
    X, order = flags(rng, 200, 100, 0.1), rng.permutation(200)
    y = targets("logistic", X @ rng.normal(size=100), rng)
    low_limit()
    first, second = (bm.LogisticRegression(prior).fit(X[rows], y[rows]).posterior_ for rows in (slice(None), order))
    assert_allclose(first.sd["coef"], second.sd["coef"], rtol=tolerance)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_data_from_the_model_are_covered_at_a_temperature_of_one(n_classes, low_limit, rng):
    X, coef = flags(rng, 1100, 300, 0.03), rng.normal(0, 0.9, (300, 1 if n_classes == 2 else n_classes))
    logits = np.pad(X @ coef, ((0, 0), (int(n_classes == 2), 0)))
    y, chances = np.argmax(logits + rng.gumbel(size=logits.shape), 1), special.softmax(logits[600:], 1)
    low_limit()
    fitted = bm.LogisticRegression().fit(X[:600], y[:600])
    lower, upper = fitted.predictive(X[600:]).mean_interval(0.9)
    errors = (fitted.coef_.T - coef).ravel() / fitted.posterior_.sd["coef"].ravel()
    assert fitted.posterior_.diagnostics["temperature"] == pytest.approx(1, abs=0.05)
    assert 0.84 < np.mean((lower <= chances) & (chances <= upper)) < 0.96
    assert 0.84 < np.mean(np.abs(errors) < stats.norm.ppf(0.95)) < 0.96


def topics(rng, n_posts, n_classes):
    """TF-IDF of posts of very uneven length, whose classes each favour some of 2,000 words."""
    shares = special.softmax(rng.normal(0, 0.7, (n_classes, 2000)) - np.log(np.arange(2000) + 10), 1)
    y = np.arange(n_posts) % n_classes
    counts = rng.multinomial(rng.lognormal(3.5, 0.8, n_posts).astype(int) + 1, shares[y])
    return sp.csr_array(TfidfTransformer().fit_transform(counts)), y


def test_little_text_is_calibrated_and_as_good_as_scikit_learn(rng):
    X, y = topics(rng, 900, 3)
    fitted = bm.LogisticRegression().fit(X[:150], y[:150])
    chances = fitted.predict_proba(X[150:])
    peers = (
        linear_model.LogisticRegression(alpha=1 / c).fit(X[:150], y[:150]).predict_proba(X[150:])
        for c in (1e2, 1e3, 1e4)
    )
    assert log_loss(y[150:], chances) < 1.05 * min(log_loss(y[150:], peer) for peer in peers)
    assert chances.max(1).mean() == pytest.approx(fitted.score(X[150:], y[150:]), abs=0.06)
    assert fitted.posterior_.diagnostics["temperature"] < 0.7


def test_a_stream_of_text_is_calibrated(rng):
    X, y = topics(rng, 1500, 3)
    stream = bm.LogisticRegression()
    for rows in np.array_split(np.arange(600), 6):
        stream.partial_fit(X[rows], y[rows])
    assert stream.predict_proba(X[600:]).max(1).mean() == pytest.approx(stream.score(X[600:], y[600:]), abs=0.06)


def prior_scales(X, rng):
    scale = bm.LinearRegression(method="map").fit(X, rng.normal(size=X.shape[0])).model_.prior["coef"].scale
    return scale / scale[0]


def test_a_rare_sign_has_the_prior_of_a_flag(rng):
    X = flags(rng, 2000, 20, 0.01) * rng.choice([-1, 1], (2000, 20))
    X = sp.hstack([flags(rng, 2000, 1, 0.01), X], format="csr")
    assert_allclose(prior_scales(X, rng), 1, rtol=0.05)
    assert_allclose(prior_scales(X.toarray(), rng), prior_scales(X, rng))


def test_words_share_a_unit_and_measurements_keep_theirs(rng):
    X, units = sp.random_array((200, 300), density=0.1, format="csr", rng=rng), 10 ** rng.uniform(-3, 3, 300)
    price = rng.normal(size=(200, 1))
    scales = prior_scales(sp.hstack([X, 1e4 * price], format="csr"), rng)
    assert_allclose(scales[:-1], 1)
    assert scales[-1] < 1e-3
    assert np.std(np.log(prior_scales(sp.csr_array(X * units), rng) * units)) < 0.2


def test_few_rows_of_many_dense_columns_do_not_leave_the_scale_at_its_cap(rng):
    X, coef = rng.normal(size=(100, 500)), rng.normal(0, 1.5 / 500**0.5, 500)
    fitted = bm.LogisticRegression().fit(X, X @ coef + rng.logistic(size=100) > 0)
    assert np.mean(fitted.posterior_.sd["coef"]) == pytest.approx(coef.std(), rel=0.5)
