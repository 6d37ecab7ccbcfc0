"""The rule of one declaration: an engine changes what an answer costs, and never what the model is.

For every family and method, the family's own engine must give what the engines for any model give, on the declaration
as it was fitted and with a prior replaced, and in any order of the rows.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesml as bm
from bayesml.inference.methods import METHODS
from bayesml.inference.problem import Problem
from bayesml.inference.reading import read_for


def regression(outcome, n_rows=40):
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"a": rng.normal(3, 1, n_rows), "b": rng.normal(size=n_rows)})
    score = (0.8 * (X["a"] - 3) - 0.5 * X["b"]).to_numpy()
    outcomes = {
        "number": rng.normal(score, 0.7),
        "count": rng.poisson(np.exp(score)),
        "two": 1 * (score + rng.logistic(size=n_rows) > 0),
        "three": np.argmax(np.outer(score, [-1, 0, 1]) + rng.gumbel(size=(n_rows, 3)), 1),
    }
    return X, outcomes[outcome]


def mixed_table():
    (X, y), rng = regression("two"), np.random.default_rng(2)
    return X.assign(visits=rng.poisson(1 + y), plan=rng.choice(["basic", "full"], len(y))), y


def documents():
    rng, y = np.random.default_rng(3), np.arange(40) % 2
    return pd.DataFrame(rng.multinomial(4, np.array([[0.5, 0.3, 0.2], [0.3, 0.3, 0.4]])[y])), y


def ratings():
    """Each of 4 users rates each of 3 items four times."""
    rng, users, items = np.random.default_rng(4), np.arange(48) % 4, np.arange(48) % 3
    expected = 3 + np.array([1.0, 0.5, 0.2, 1.5])[users] * np.array([1.0, -0.8, 0.2])[items]
    return pd.DataFrame({"user": users, "item": items}), rng.normal(expected, 0.5)


def changed(name, **arguments):
    """Replace some arguments of one entry of a prior."""
    return lambda prior: prior | {name: replace(prior[name], **arguments)}


class Case(NamedTuple):
    estimator: Any
    data: tuple
    replace_prior: Callable
    methods: str  # all those for which the family offers an engine


TIGHT = changed("coef", loc=0.3, scale=0.1)
SHARES = changed("class_share", concentration=np.array([40.0, 2.0]))
KERNEL = bm.kernels.Matern(1.5)
SHORTER = changed("f", kernel=bm.kernels.Matern(0.4, 3.0))
ONE_SIGN = {"user_factors": bm.Normal([0.8], 0.3), "item_factors": bm.Normal(0, 1)}  # or NUTS would find two modes
CASES = {
    "linear": Case(bm.LinearRegression(noise=0.7), regression("number"), TIGHT, "auto mle map laplace exact mcmc"),
    "linear, unknown noise": Case(bm.LinearRegression(), regression("number"), TIGHT, "auto mle exact mcmc"),
    "lasso": Case(bm.LinearRegression(bm.Laplace(), noise=0.7, method="map"), regression("number"), TIGHT, "mle map"),
    "logistic": Case(bm.LogisticRegression(), regression("two"), TIGHT, "auto mle map laplace mcmc"),
    "softmax": Case(bm.LogisticRegression(), regression("three"), TIGHT, "auto mle map laplace mcmc"),
    "Poisson": Case(bm.PoissonRegression(), regression("count"), TIGHT, "auto mle map laplace mcmc"),
    "words": Case(bm.MultinomialNaiveBayes(bm.Dirichlet(2)), documents(), SHARES, "auto mle map exact mcmc"),
    "bursty words": Case(bm.BurstyNaiveBayes(bm.Dirichlet(2), calibrate=False), documents(), SHARES, "auto exact"),
    "table": Case(
        bm.NaiveBayes(bm.Dirichlet(2), families={"visits": "poisson"}), mixed_table(), SHARES, "auto mle map exact mcmc"
    ),
    "factorization": Case(
        bm.MatrixFactorization(1, prior=ONE_SIGN, noise=0.5, biases=False),
        (ratings()[0], ratings()[1] - 3),
        changed("user_factors", loc=1.0, scale=0.1),
        "auto mle map mcmc",
    ),
    "hierarchical factorization": Case(
        bm.MatrixFactorization(1, prior=ONE_SIGN),
        ratings(),
        lambda prior: changed("user_bias_mean", loc=1.0, scale=0.1)(changed("item_factors", scale=0.05)(prior)),
        "auto mle mcmc",
    ),
    "Gaussian process": Case(
        bm.GaussianProcessRegressor(KERNEL, noise=0.7, optimize=False),
        regression("number", 12),
        SHORTER,
        "auto map laplace exact mcmc",
    ),
    "Gaussian process for classes": Case(
        bm.GaussianProcessClassifier(KERNEL, optimize=False), regression("two", 12), SHORTER, "auto map laplace"
    ),
}
# The engines for any model cannot hold redundant parameters fixed, so they find no unique MLE for these.
REDUNDANT = {"softmax", "factorization", "hierarchical factorization"}
MONTE_CARLO = 0.15  # in posterior sds: over four standard errors of a mean from the 800 effective draws that all reach

pytestmark = pytest.mark.filterwarnings("ignore:The Laplace approximation fits this posterior poorly")


def by_generic_engines(model, X, y, method):
    with mock.patch.object(type(model.likelihood), "engine_for", return_value=None):
        return bm.fit(model, X, y, method)


@pytest.mark.parametrize("references", ["mle map laplace", pytest.param("mcmc", marks=pytest.mark.study)])
@pytest.mark.parametrize("name", CASES)
def test_a_family_s_engines_equal_the_generic_ones(name, references):
    """A closed form is set beside NUTS, which takes longer."""
    estimator, (X, y), replace_prior, methods = CASES[name]
    fitted = estimator.fit(X, y).model_
    data = read_for(fitted, X, y, None)
    offered = {
        method for method, kind in METHODS.items() if fitted.likelihood.engine_for(Problem(fitted, data, kind(), 0))
    }
    assert offered == set(methods.split())
    shuffled, means = np.random.default_rng(0).permutation(len(y)), []
    for model in (fitted, replace(fitted, prior=replace_prior(fitted.prior))):
        by_reference = functools.cache(functools.partial(by_generic_engines, model, X, y))
        for method in methods.split():
            if method == "mle" and name in REDUNDANT:
                continue
            fits = [bm.fit(model, X.iloc[rows], y[rows], method) for rows in (slice(None), shuffled)]
            generic = fits[0].method if fits[0].method in ("mle", "map", "laplace") else "mcmc"
            for fast in fits if generic in references else ():
                assert_same(fast, by_reference(generic), X, f"{method}, prior replaced: {model is not fitted}")
        means.append(fits[0].predictive(X).mean)
    assert np.abs(means[0] - means[1]).max() > 0.05, "the replaced prior must matter"


def assert_same(fast, generic, X, where):
    ours, theirs = fast.predictive(X), generic.predictive(X)
    if generic.method in ("mle", "map"):
        assert_allclose(ours.mean, theirs.mean, atol=1e-4, err_msg=where)
        return
    # Laplace's Gaussian is the same in both, though the generic engines carry it as draws.
    tolerance = 0.05 if generic.method == "laplace" else MONTE_CARLO
    if fast.method == "approximate":  # named as such: it must be near, and may not claim the evidence
        assert fast.log_evidence is None
        assert "approximation" in fast.diagnostics
        tolerance = 0.6
    assert np.max(np.abs(ours.mean - theirs.mean) / theirs.mean_sd) < tolerance, where
    assert_allclose(ours.mean_sd, theirs.mean_sd, tolerance, tolerance * theirs.mean_sd.mean() / 4, err_msg=where)
    if generic.log_evidence is not None:
        assert fast.log_evidence == pytest.approx(generic.log_evidence, abs=1e-5), where


@pytest.mark.parametrize("name", sorted(REDUNDANT))
def test_a_redundant_mle_is_the_generic_mode_under_a_vanishing_prior(name):
    estimator, (X, y), *_ = CASES[name]
    model = estimator.fit(X, y).model_
    mle = bm.fit(model, X[::-1], y[::-1], "mle")
    axes = mle.representation.context.layout.parameters
    wide = {
        parameter: bm.Normal(0, 300, per=found.axes[0], shape=found.shape[1:])
        if "factorization" in name
        else bm.Normal(0, 300, shape=found.axes)
        for parameter, found in axes.items()
        if parameter != "noise"
    }
    known = {entry: float(mle.estimate[entry]) for entry in ("mean", "noise") if entry in model.prior}
    mode = by_generic_engines(replace(model, prior=known | wide), X, y, "map")
    assert_allclose(mle.predictive(X).mean, mode.predictive(X).mean, atol=1e-3)


@pytest.mark.filterwarnings("ignore:The chains have not mixed")
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "mcmc" in case.methods])
def test_sampler_settings_are_obeyed(name):
    estimator, (X, y), *_ = CASES[name]
    posterior = bm.fit(estimator.fit(X, y).model_, X, y, bm.inference.MCMC(draws=37, chains=3))
    assert {values.shape[:2] for values in posterior.draws.values()} == {(3, 37)}
    assert (posterior.method, posterior.diagnostics["chains"], posterior.diagnostics["draws"]) == ("mcmc", 3, 37)
    assert posterior.diagnostics["converged"] == (not posterior.doubts)


@pytest.mark.parametrize("name", CASES)
def test_a_model_with_an_unknown_entry_goes_to_the_generic_engines(name):
    estimator, (X, y), _, methods = CASES[name]
    model = estimator.fit(X, y).model_
    model = replace(model, prior=model.prior | {"extra": bm.Normal(5, 1)})
    for method in methods.split():
        assert model.likelihood.engine_for(Problem(model, read_for(model, X, y, None), METHODS[method](), 0)) is None
