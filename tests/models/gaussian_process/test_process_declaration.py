"""A fitted Gaussian process's `model_`, fitted again with other rows, priors and engines."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import multivariate_normal, norm

import bayesml as bm
from bayesml.kernels import RBF, Matern

KERNEL, NOISE = Matern(1.5, 2.0), 0.4


@pytest.fixture
def data(rng):
    X = rng.uniform(-3, 3, (12, 2))
    X[-1] = X[0]
    return X, np.sin(X[:, 0]) + rng.normal(0, NOISE, 12)


@pytest.fixture
def model(data):
    return bm.GaussianProcessRegressor(KERNEL, noise=NOISE, optimize=False, normalize_y=False).fit(*data).model_


def generic(model):
    return bm.Model(model.prior, lambda p, X: model.likelihood(p, X))


def log_evidence(covariance, y, noise=NOISE):
    return multivariate_normal(cov=covariance + noise**2 * np.eye(len(y))).logpdf(y)


@pytest.mark.parametrize("rows", [np.arange(12)[::-1], [7, 2, 3], np.arange(30) % 9])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_any_of_the_stored_rows_are_fitted_exactly(model, data, rng, rows, form):
    X, y, counts = data[0][rows], rng.normal(size=len(rows)), 1 + np.arange(len(rows)) % 2
    posterior = bm.fit(model, form(X), y, sample_weight=counts)
    X, y = X.repeat(counts, 0), y.repeat(counts)
    assert posterior.diagnostics == {"method": "exact"}
    assert posterior.log_evidence == pytest.approx(log_evidence(KERNEL(X), y), abs=1e-9)
    cross = KERNEL(data[0], X)
    gain = cross @ np.linalg.inv(KERNEL(X) + NOISE**2 * np.eye(len(y)))
    np.testing.assert_allclose(posterior.estimate["f"], gain @ y, atol=1e-9)
    np.testing.assert_allclose(posterior.sd["f"] ** 2, 2 - np.sum(gain * cross, 1), atol=1e-9)


def test_other_rows_are_fitted_by_fitc_with_weights_as_repeats(model, data, rng):
    X, y, counts = rng.uniform(-3, 3, (20, 2)), rng.normal(size=20), 1 + np.arange(20) % 3
    posterior, declared = (bm.fit(one, X, y, "laplace", sample_weight=counts) for one in (model, generic(model)))
    X, y, points = X.repeat(counts, 0), y.repeat(counts), data[0][:-1]
    low_rank = KERNEL(X, points) @ np.linalg.solve(KERNEL(points), KERNEL(points, X))
    assert posterior.method == "fitc"
    for found in (posterior, declared):
        assert found.log_evidence == pytest.approx(log_evidence(low_rank + np.diag(2 - np.diag(low_rank)), y), abs=1e-5)


@pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
@pytest.mark.parametrize("has_labels", [False, True])
def test_the_engine_equals_the_generic_one_also_between_the_points(data, has_labels):
    X, y = data[0], data[1] > 0 if has_labels else 5 + 3 * data[1]
    kind = bm.GaussianProcessClassifier if has_labels else bm.GaussianProcessRegressor
    model = kind(KERNEL, optimize=False).fit(X, y).model_
    fast, slow = (bm.fit(one, X[::-1], y[::-1], "laplace") for one in (model, generic(model)))
    np.testing.assert_allclose([fast.estimate["f"], fast.sd["f"]], [slow.estimate["f"], slow.sd["f"]], atol=1e-5)
    assert fast.log_evidence == pytest.approx(slow.log_evidence, abs=1e-6)
    for statistic in ("mean", "sd"):
        found = (getattr(posterior.predictive(1.5 * X), statistic) for posterior in (fast, slow))
        np.testing.assert_allclose(*found, atol=0.01 if has_labels else 1e-5)


def test_a_replaced_prior_is_obeyed(model, data):
    X, y = data[0][:-1], data[1][:-1]
    for entries, covariance, noise, method in [
        ({"noise": 1.5}, KERNEL(X), 1.5, "exact"),
        ({"f": copy.deepcopy(model.prior["f"])}, KERNEL(X), NOISE, "exact"),
        ({"f": replace(model.prior["f"], kernel=RBF(0.7))}, RBF(0.7)(X), NOISE, "exact"),
        ({"f": bm.Normal(0, 3, shape=12)}, 9 * np.eye(11), NOISE, "laplace"),
        ({"unused": bm.Normal()}, KERNEL(X), NOISE, "laplace"),
    ]:
        posterior = bm.fit(replace(model, prior=model.prior | entries), X, y, "laplace")
        assert posterior.method == method
        assert posterior.log_evidence == pytest.approx(log_evidence(covariance, y, noise), abs=1e-6)


def test_a_prior_on_the_noise_is_sampled(model, data):
    X, y = data
    posterior = bm.fit(replace(model, prior=model.prior | {"noise": bm.LogNormal(0, 0.2)}), X, y, "mcmc")
    logs, gram = np.linspace(-1.5, 1.5, 200), KERNEL(X)
    density = norm.pdf(logs, 0, 0.2) * np.exp([log_evidence(gram, y, noise) for noise in np.exp(logs)])
    assert posterior.estimate["noise"] == pytest.approx(np.average(np.exp(logs), weights=density), abs=0.02)


def test_what_does_not_suit_the_model_is_refused(model, data):
    X, y = data
    classifier = bm.GaussianProcessClassifier(KERNEL, optimize=False).fit(X, y > 0).model_
    for changed, rows, targets in [
        (replace(model, prior={"f": model.prior["f"]}), X, y),
        (replace(model, prior=model.prior | {"noise": -1.0}), X, y),
        (model, X[:, :1], y),
        (classifier, X, np.arange(12) % 3),
    ]:
        with pytest.raises(ValueError, match="likelihood"):
            bm.fit(changed, rows, targets, "map")


def test_the_generic_engines_take_several_classes_from_a_frame(data):
    X = pd.DataFrame({"a": data[0][:, 0], "kind": ["p", "q"] * 6})
    y = np.array(["low", "mid", "high"])[np.argsort(np.argsort(X["a"].to_numpy())) // 4]
    clf = bm.GaussianProcessClassifier(KERNEL, optimize=False).fit(X, y)
    posterior = bm.fit(clf.model_, X, y, "vi")
    assert posterior.estimate["f"].shape == (3, 12)
    np.testing.assert_array_equal(posterior.predictive(X).mean.argmax(1), clf.predict_proba(X).argmax(1))


def test_the_generic_engines_predict_an_unseen_level(data):
    X = pd.DataFrame({"a": data[0][:, 0], "kind": ["p", "q"] * 6})
    gp, new = bm.GaussianProcessRegressor(KERNEL, optimize=False).fit(X, data[1]), X.assign(kind="r")
    posterior = bm.fit(generic(gp.model_), X, data[1], "laplace")
    np.testing.assert_allclose(posterior.predictive(new).mean, gp.predict(new), atol=1e-6)


def test_a_subclass_of_the_likelihood_is_obeyed(model, data):
    class Shifted(type(model.likelihood)):
        def __call__(self, p, X):
            plain = super().__call__(p, X)
            return bm.Normal(plain.loc + 3, plain.scale)

    X, y = data
    shifted = replace(model, likelihood=Shifted(model.likelihood.link, model.likelihood.process))
    assert bm.fit(shifted, X, y, "laplace").log_evidence == pytest.approx(log_evidence(KERNEL(X), y - 3), abs=1e-5)
