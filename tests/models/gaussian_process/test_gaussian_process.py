import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn import gaussian_process as peer
from sklearn.base import clone

import bayesml as bm
from bayesml.kernels import RBF, Linear, Matern, Periodic, Sigmoid

FIXED = {"optimize": False, "normalize_y": False}


@pytest.fixture
def wave(rng):
    X = rng.uniform(-3, 3, (900, 2))
    truth = 10 + 3 * np.sin(2 * X[:, 0]) + X[:, 1]
    return X, truth + rng.normal(0, 0.5, 900), truth


def test_the_two_error_bars():
    predictive = bm.GaussianProcessRegressor(RBF(), noise=1, **FIXED).fit([[0]], [2]).predictive([[0]])
    np.testing.assert_allclose(
        [predictive.mean, predictive.mean_sd, predictive.sd], [[1], [0.707107], [1.224745]], 1e-6
    )


def test_a_singular_kernel_matrix():
    predictive = bm.GaussianProcessRegressor(RBF(), noise=0, **FIXED).fit([[0], [0]], [1, 1]).predictive([[0], [1]])
    np.testing.assert_allclose(predictive.mean, [1, np.exp(-0.5)], 1e-6)
    assert np.isfinite(predictive.interval()).all()
    np.testing.assert_allclose(predictive.sample(3)[:, 0], 1, 1e-6)


@pytest.mark.parametrize("kernel", [Sigmoid(), lambda u, v: jnp.tanh(u @ v), lambda u, v: 9 + u[0]])
def test_an_indefinite_kernel_is_for_the_perceptron_only(kernel):
    assert bm.KernelPerceptron(kernel).fit([[1], [2]], [0, 1]).mistakes_ > 0
    for model in (bm.GaussianProcessRegressor(kernel, noise=100.0, **FIXED), bm.GaussianProcessClassifier(kernel)):
        with pytest.raises(ValueError, match="no covariance"):
            model.fit([[1], [2]], [0, 1])


@pytest.mark.parametrize("normalize_y", [False, True])
def test_regression_equals_the_peer(wave, normalize_y):
    X, y, new = wave[0][:300], wave[1][:300], 1.5 * wave[0][300:600]
    unit = y.std() if normalize_y else 1
    ours = bm.GaussianProcessRegressor(Matern([1, 3], 2), noise=0.3, optimize=False, normalize_y=normalize_y).fit(X, y)
    kernel = 2 * peer.kernels.Matern([1, 3], nu=2.5)
    theirs = peer.GaussianProcessRegressor(
        kernel, alpha=(0.3 / unit) ** 2, optimizer=None, normalize_y=normalize_y
    ).fit(X, y)
    predictive = ours.predictive(new)
    np.testing.assert_allclose([predictive.mean, predictive.mean_sd], theirs.predict(new, return_std=True), atol=1e-8)
    assert ours.posterior_.log_evidence == pytest.approx(
        theirs.log_marginal_likelihood() - 300 * np.log(unit), abs=1e-8
    )
    joint = theirs.predict(new[:20], return_cov=True)[1] + 0.09 * np.eye(20)
    np.testing.assert_allclose(np.cov(ours.predictive(new[:20]).sample(20_000).T), joint, atol=0.04 * joint.max())


def test_classification_equals_the_peer_and_learns_the_same_kernel(wave, rng):
    X, y = wave[0][:150], rng.random(150) < expit(wave[2][:150] - 10)
    kernel = 4 * peer.kernels.RBF([1, 2])
    for optimize, tolerance in ((False, 1e-6), (True, 2e-2)):
        ours = bm.GaussianProcessClassifier(RBF([1, 2], 4), optimize=optimize).fit(X, y)
        theirs = peer.GaussianProcessClassifier(kernel, optimizer="fmin_l_bfgs_b" if optimize else None).fit(X, y)
        assert ours.posterior_.log_evidence == pytest.approx(theirs.log_marginal_likelihood_value_, abs=tolerance)
        mean, variance = theirs.latent_mean_and_variance(X)
        found = [ours.posterior_.estimate["f"], ours.posterior_.sd["f"]]
        np.testing.assert_allclose(found, [mean, variance**0.5], atol=10 * tolerance)
        declared = bm.fit(ours.model_, X, y).predictive(X).mean  # takes the kernel as known, as the peer does
        np.testing.assert_allclose(declared, theirs.predict_proba(X)[:, 1], atol=1e-3 + tolerance)


def test_arviz_gets_the_pointwise_likelihood(wave):
    X, y = wave[0][:12], wave[1][:12]
    posterior = bm.GaussianProcessRegressor(Matern(), noise=0.5, **FIXED).fit(X, y).posterior_
    expected = norm.logpdf(y, posterior.draws["f"], 0.5)
    assert expected.shape == (4, 1024, 12)
    np.testing.assert_allclose(posterior.to_arviz(X, y).log_likelihood["y"], expected, atol=1e-9)


def test_mcmc_gives_the_draws_asked_for_and_closed_form_predictions(wave):
    X, y = wave[0][:12], wave[1][:12]
    exact = bm.GaussianProcessRegressor(Matern(), noise=0.5, **FIXED).fit(X, y)
    drawn = clone(exact).set_params(method=bm.inference.MCMC(draws=900, chains=3)).fit(X, y)
    f, posterior = drawn.posterior_.draws["f"], exact.posterior_
    assert f.shape == (3, 900, 12)
    assert (drawn.posterior_.method, drawn.posterior_.diagnostics["converged"]) == ("mcmc", True)
    np.testing.assert_allclose([f.mean((0, 1)), f.std((0, 1))], [posterior.estimate["f"], posterior.sd["f"]], atol=0.04)
    np.testing.assert_array_equal(drawn.predictive(X + 1).sd, exact.predictive(X + 1).sd)


def test_refusals_come_before_the_kernel_is_learned(wave, monkeypatch):
    monkeypatch.delattr("bayesml.models.gaussian_process.declaration.maximise_evidence")
    for model in (bm.GaussianProcessRegressor(method="vi"), bm.GaussianProcessClassifier(method="mcmc")):
        with pytest.raises(ValueError, match="has no method"):
            model.fit(wave[0], wave[1] > 10)


def test_defaults_learn_the_noise_cover_and_ignore_units(wave):
    X, y, truth = wave
    gp = bm.GaussianProcessRegressor().fit(X[:600], y[:600])
    assert gp.noise_ == pytest.approx(0.5, rel=0.1)
    lower, upper = gp.predictive(X[600:]).mean_interval()
    assert np.mean((lower < truth[600:]) & (truth[600:] < upper)) > 0.8
    assert gp.predictive([[30, 0]]).mean_sd > 10 * gp.predictive([[0, 0]]).mean_sd
    moved = X * [1e6, 1e-4] + [1e9, 0]
    other = bm.GaussianProcessRegressor().fit(moved[:600], 1e3 * y[:600])
    np.testing.assert_allclose(other.predict(moved[600:]) / 1e3, gp.predict(X[600:]), atol=1e-3)
    plain = bm.GaussianProcessRegressor(RBF()).fit(X[:200] * 1e5, y[:200])
    assert np.std(plain.predict(X[600:] * 1e5) - truth[600:]) < 0.5


def test_sums_with_a_period_and_a_function_are_learned(rng):
    x = rng.uniform(0, 20, (120, 1))
    y = np.sin(2 * np.pi * x[:, 0] / 3.1) + 0.2 * x[:, 0] + rng.normal(0, 0.1, 120)
    gp = bm.GaussianProcessRegressor(Periodic(period=3.0) + 0.1 * Linear() * (lambda u, v: 0.5) + 1).fit(x, y)
    assert gp.kernel_.first.first.period == pytest.approx(3.1, rel=0.01)


def test_weights_are_repeats(wave):
    X, y, counts = wave[0][:40], wave[1][:40], np.arange(40) % 3
    for model, target in ((bm.GaussianProcessRegressor(), y), (bm.GaussianProcessClassifier(), y > 10)):
        weighted = model.fit(X, target, counts).posterior_
        repeated = model.fit(X.repeat(counts, 0), target.repeat(counts)).posterior_
        assert weighted.log_evidence == pytest.approx(repeated.log_evidence, abs=1e-2)
        np.testing.assert_allclose(weighted.predictive(X).mean, repeated.predictive(X).mean, atol=1e-2)


@pytest.mark.parametrize("kind", [bm.GaussianProcessRegressor, bm.GaussianProcessClassifier])
def test_inducing_points_come_close_and_say_so(wave, kind, monkeypatch):
    X, y = wave[0], wave[1] if kind is bm.GaussianProcessRegressor else wave[1] > 10
    exact = kind(RBF([1, 3]), optimize=False).fit(X, y)
    monkeypatch.setattr(kind, "EXACT_ROWS", 300)
    monkeypatch.setattr(kind, "INDUCING_POINTS", 60)
    monkeypatch.setattr("bayesml.models.gaussian_process.conditioning.BATCH", 256)
    is_regression = kind is bm.GaussianProcessRegressor
    sparse = kind(RBF([1, 3]), optimize=False, method="exact" if is_regression else "auto").fit(X, y)
    assert sparse.posterior_.method == ("fitc" if is_regression else "laplace")
    assert "60 inducing points" in sparse.posterior_.diagnostics["approximation"]
    assert "approximation" not in exact.posterior_.diagnostics
    for statistic in ("mean", "mean_sd"):
        np.testing.assert_allclose(*(getattr(gp.predictive(0.9 * X), statistic) for gp in (sparse, exact)), atol=0.01)
    assert sparse.posterior_.log_evidence == pytest.approx(exact.posterior_.log_evidence, abs=0.5)


def test_several_classes_and_point_methods(wave):
    X, y = wave[0][:120], np.array(["low", "mid", "high"])[np.digitize(wave[2][:120], [9, 11])]
    clf = bm.GaussianProcessClassifier().fit(X, y)
    assert clf.score(X, y) > 0.9
    assert "against the rest" in clf.posterior_.diagnostics["approximation"]
    np.testing.assert_allclose(bm.fit(clf.model_, X[::-1], y[::-1]).estimate["f"], clf.posterior_.estimate["f"], 1e-6)
    np.testing.assert_allclose(clf.predict_proba(X).sum(1), 1)
    assert clf.predictive(X).mean_sd.shape == (120, 3)
    assert set(clf.predictive(X).sample(2).ravel()) == set(y)
    point = bm.GaussianProcessRegressor(method="map").fit(X, wave[1][:120])
    with pytest.raises(ValueError, match="needs a posterior"):
        point.predictive(X).mean_interval()
    with pytest.raises(bm.NoEstimateError):
        bm.GaussianProcessRegressor(method="mle").fit(X, wave[1][:120])


def test_a_kernel_learned_from_some_rows_is_noted_by_that_fit_alone(wave, monkeypatch):
    X, y = wave[0][:40], wave[1][:40]
    monkeypatch.setattr(bm.GaussianProcessRegressor, "EVIDENCE_ROWS", 30)
    gp = bm.GaussianProcessRegressor().fit(X, y)
    assert gp.posterior_.diagnostics["kernel"] == "learned from 30 of the rows"
    assert "kernel" not in bm.fit(gp.model_, X, y).diagnostics
