import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesml as bm

FAMILIES = {"visits": "poisson", "flag": "bernoulli", "dose": [1, 3]}


def on_the_generic_engines(model):
    def likelihood(p, X):
        return model.likelihood(p, X)

    likelihood.learn_schema = model.likelihood.learn_schema
    return bm.Model(model.prior, likelihood)


@pytest.mark.study
def test_the_counts_engine_agrees_with_the_generic_one(mixed):
    X, y = mixed[0][:40].drop(columns="stamp"), mixed[1][:40]
    mode, exact = (
        bm.NaiveBayes(bm.Dirichlet(2), families=FAMILIES, method=method).fit(X, y) for method in ("map", "exact")
    )
    generic = on_the_generic_engines(exact.model_)
    assert_allclose(bm.fit(generic, X, y, "map").summary(), mode.posterior_.summary(), rtol=1e-6)
    sampled = bm.fit(generic, X, y, "mcmc")
    ours, theirs = exact.posterior_.summary(), sampled.summary()
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * ours["sd"] / theirs["ess_bulk"] ** 0.5).all()
    ours, theirs = exact.predictive(X[:8]), sampled.predictive(X[:8])
    assert_allclose([ours.mean, ours.mean_sd], [theirs.mean, theirs.mean_sd], atol=0.03)


@pytest.mark.parametrize("kind", ["words", "table"])
def test_a_calibrated_model_with_its_prior_replaced_is_the_same_on_the_generic_engines(kind, documents, mixed):
    if kind == "words":
        X, y, estimator = sp.csr_array(documents[0][:60, :6]), documents[1][:60], bm.MultinomialNaiveBayes()
        replaced = {"words": bm.Dirichlet(np.arange(2, 8), shape=("classes", "features"))}
    else:
        X, y = mixed[0][:60].drop(columns="stamp").assign(constant=2.0), mixed[1][:60]
        estimator = bm.NaiveBayes(families=FAMILIES)
        replaced = {"rate": bm.Gamma(9, 2, shape=("classes", "count columns"))}
    model = estimator.set_params(method="map", calibrate=True).fit(X, y).model_
    model = dataclasses.replace(model, prior=model.prior | replaced)
    fast, generic = bm.fit(model, X[::-1], y[::-1], "map"), bm.fit(on_the_generic_engines(model), X, y, "map")
    assert abs(fast.diagnostics["temperature"] - 1) > 0.01
    assert "calibration" in fast.diagnostics
    assert_allclose(fast.summary(), generic.summary(), rtol=1e-5)
    assert_allclose(fast.predictive(X).mean, generic.predictive(X).mean, atol=1e-6)


def test_a_temperature_acts_on_the_posterior_predictive_in_every_engine():
    X, y, new = np.array([[6, 2, 1], [2, 3, 4]]), [0, 1], np.array([[3, 0, 1]])
    model = bm.MultinomialNaiveBayes(bm.Dirichlet(1)).fit(X, y).model_
    model = dataclasses.replace(model, likelihood=dataclasses.replace(model.likelihood, temperature=1.5))
    expected = special.softmax(stats.dirichlet_multinomial.logpmf(new, X + 1, 4) / (1.5 * np.sqrt(4)))
    fast, generic = (bm.fit(each, X, y, "mcmc").predictive(new) for each in (model, on_the_generic_engines(model)))
    assert_allclose(fast.mean[0], expected)
    assert_allclose([generic.mean, generic.mean_sd], [fast.mean, fast.mean_sd], atol=0.02)


@pytest.mark.parametrize(
    "change",
    [
        {"class_share": np.array([0.9, 0.1])},
        {"extra": bm.Normal(0, 1)},
        {"words": lambda p: bm.Dirichlet(2, shape=("classes", "features"))},
        {"words": type("Own", (bm.Dirichlet,), {})(2, shape=("classes", "features"))},
        {"words": bm.Dirichlet(2, shape=(1, "features"))},
    ],
)
def test_a_prior_that_is_not_conjugate_has_no_closed_form(change):
    X, y = [[3, 0], [0, 3]], [0, 1]
    model = bm.MultinomialNaiveBayes().fit(X, y).model_
    with pytest.raises(ValueError, match="No closed form"):
        bm.fit(dataclasses.replace(model, prior=model.prior | change), X, y, "exact")


def test_known_class_shares_are_obeyed():
    X, y = [[3, 0], [0, 3]], [0, 1]
    model = bm.MultinomialNaiveBayes(bm.Dirichlet(2)).fit(X, y).model_
    model = dataclasses.replace(model, prior=model.prior | {"class_share": np.array([0.9, 0.1])})
    assert_allclose(bm.fit(model, X, y, "map").predictive([[1, 0]]).mean[0, 0], 0.72 / (0.72 + 0.02), rtol=1e-6)
