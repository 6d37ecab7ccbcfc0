"""Small inputs on which libraries are known to go wrong, through the linear engine and the generic one."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import assert_draws_match
from numpy.testing import assert_allclose

import bayesml as bm


def logistic(engine, x, y, method, prior=None, intercept=False):
    X, prior = pd.DataFrame({"dose": x}), prior or bm.Normal(0, 1, shape="features")
    if engine == "linear":
        return (
            bm.LogisticRegression(prior, intercept_prior=bm.Flat(), fit_intercept=intercept, method=method)
            .fit(X, y)
            .posterior_
        )
    entries = {"coef": prior} | ({"intercept": bm.Flat()} if intercept else {})
    model = bm.Model(entries, lambda p, X: bm.Bernoulli(logits=X @ p["coef"] + p.get("intercept", 0)))
    return bm.Classifier(model, method).fit(X, y).posterior_


def probability(posterior, x):
    return posterior.predictive({"dose": [x]}).mean[0, 1]


engines = pytest.mark.parametrize("engine", ["linear", "generic"])


@engines
def test_separation(engine):
    data = engine, [-2, -1, 1, 2], [0, 0, 1, 1]
    with pytest.raises(bm.NoEstimateError, match="dose"):
        logistic(*data, "mle")
    mode, laplace, sampled = (logistic(*data, method) for method in ("map", "laplace", "mcmc"))
    assert_allclose([mode.estimate["coef"][0], probability(mode, 3)], [1.006594, 0.953460], atol=1e-6)
    assert_allclose([laplace.sd["coef"][0], laplace.log_evidence], [0.670618, -1.779886], atol=1e-6)
    assert_allclose(probability(laplace, 3), 0.871137, atol=1e-6 if engine == "linear" else 3e-4)
    assert_draws_match(sampled.draws["coef"][..., 0], 1.131997, 0.69)
    assert_allclose(probability(sampled, 3), 0.898133, atol=0.015)


@engines
def test_partial_separation(engine):
    with pytest.raises(bm.NoEstimateError, match="dose"):
        logistic(engine, [0, 0, 1, 1], [0, 1, 1, 1], "mle", intercept=True)


@engines
@pytest.mark.parametrize("unit", [1e-6, 1e-2, 1, 1e4, 1e8])
def test_units(engine, unit):
    fit = logistic(engine, unit * np.array([0.0, 0, 0, 1, 1, 1]), [0, 0, 1, 0, 1, 1], "mle", intercept=True).estimate
    assert_allclose([fit["coef"][0] * unit, fit["intercept"]], [2 * np.log(2), -np.log(2)], rtol=1e-8)


@pytest.mark.parametrize("intercept_prior", [bm.Flat(), "auto"])
def test_no_hidden_prior_on_the_intercept(intercept_prior):
    estimator = bm.LogisticRegression(bm.Normal(0, 1e-3), intercept_prior=intercept_prior, method="map")
    assert_allclose(estimator.fit(np.zeros((4, 1)), [1, 1, 1, 0]).predict_proba([[0]]), [[0.25, 0.75]], atol=1e-9)


@pytest.mark.parametrize(("logit", "y", "log_density", "gradient"), [(40.0, 0, -40, -1), (0.0, 1, -np.log(2), 0.5)])
def test_saturation(logit, y, log_density, gradient):
    import jax

    assert_allclose(
        jax.value_and_grad(lambda z: bm.Bernoulli(logits=z).log_density(y))(logit), [log_density, gradient], rtol=1e-6
    )


def test_not_identified():
    X = pd.DataFrame({"a": [1], "b": [1]})
    estimator = bm.LinearRegression(bm.Normal(0, 1), noise=1, fit_intercept=False).fit(X, [2])
    declared = bm.Model(estimator.model_.prior, lambda p, X: estimator.model_.likelihood(p, X))
    for model in (estimator.model_, declared):
        with pytest.raises(bm.NoEstimateError, match=r"(?=.*\ba\b\W)(?=.*\bb\b)"):
            bm.fit(model, X, [2], "mle")
    for posterior in (estimator.posterior_, bm.fit(declared, X, [2], "laplace")):
        assert_allclose(posterior.estimate["coef"], [2 / 3, 2 / 3])
        variances = posterior.predictive({"a": [1, 0, 1], "b": [0, 1, 1]}).mean_sd ** 2
        assert_allclose(variances, [2 / 3, 2 / 3, (2 + 2 - 2 * 1) / 3])


def test_sparse_is_not_made_dense():
    X, y = sp.identity(50_000, format="csr"), np.arange(50_000) % 2
    tracemalloc.start()
    estimator = bm.LogisticRegression().fit(X, y)
    lower, upper = estimator.predictive(X).mean_interval(0.9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * X.nnz
    assert (lower < upper).all()
