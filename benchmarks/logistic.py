"""Logistic regression: MAP on dense and on sparse data, and the posterior."""

import functools
import os
from pathlib import Path

import numpy as np
from scipy.special import expit, logsumexp

from benchmarks.harness import OURS, Job
from benchmarks.samplers import least_ess, numpyro_sampler, nutpie_sampler


def simulated(n_rows, n_features, correlation, run):
    rng = np.random.default_rng(run)
    lags = np.abs(np.arange(n_features)[:, None] - np.arange(n_features))
    X = rng.standard_normal((n_rows, n_features)) @ np.linalg.cholesky(correlation**lags).T
    y = rng.random(n_rows) < expit(X @ rng.standard_normal(n_features) * 2 / n_features**0.5)
    return X, y.astype(int), run


@functools.cache
def _newsgroups():
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer

    posts = pd.read_json(Path(os.environ["BAYESML_DATA"]) / "20newsgroups/bydate.jsonl.gz", lines=True)
    return TfidfVectorizer().fit_transform(posts["text"]), pd.factorize(posts["label"], sort=True)[0]


def text(binary, run):
    X, y = _newsgroups()
    rows = np.random.default_rng(run).permutation(len(y))[:11_314]
    return X[rows], (y[rows] < 10).astype(int) if binary else y[rows], run


def objective(variance, result, data):
    """Minus the log posterior, under a Normal prior on the coefficients and a flat one on the intercept."""
    (coef, intercept), (X, y, _) = result, data
    scores = X @ np.atleast_2d(coef).T + intercept
    scores = np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    return np.sum(logsumexp(scores, 1) - scores[np.arange(len(y)), y]) + np.sum(coef**2) / 2 / variance


def _coefficients(estimator):
    def fit(data):
        estimator.fit(*data[:2])
        return estimator.coef_, estimator.intercept_

    return fit


def our_map(variance):
    import bayesml as bm

    return _coefficients(bm.LogisticRegression(bm.Normal(0, variance**0.5), intercept_prior=bm.Flat(), method="map"))


def scikit_learn(variance, solver, **options):
    from sklearn.linear_model import LogisticRegression

    return _coefficients(LogisticRegression(alpha=1 / variance, solver=solver, max_iter=5000, **options))


def glum(n_rows):
    from glum import GeneralizedLinearRegressor

    return _coefficients(GeneralizedLinearRegressor(family="binomial", alpha=1 / n_rows, l1_ratio=0, gradient_tol=1e-6))


def map_job(data, variance, solvers, **more):
    """A peer counts if it comes within 0.001 of our objective, so its tolerance can be far looser than ours."""
    peers = {
        f"scikit-learn {name}": functools.partial(scikit_learn, variance, name, **kw) for name, kw in solvers.items()
    }
    contenders = {OURS: functools.partial(our_map, variance), **peers, **more}
    return Job(data, contenders, functools.partial(objective, variance), "objective", equal_within=1e-3)


def our_posterior():
    import bayesml as bm

    def fit(data):
        estimator = bm.LogisticRegression(
            bm.Normal(0, 1), intercept_prior=bm.Normal(0, 5), method="mcmc", random_state=data[2]
        )
        return dict(estimator.fit(*data[:2]).posterior_.draws)

    return fit


def numpyro_posterior():
    import numpyro
    import numpyro.distributions as dist

    def model(X, y):
        coef = numpyro.sample("coef", dist.Normal(0, 1).expand([X.shape[1]]))
        numpyro.sample("y", dist.Bernoulli(logits=X @ coef + numpyro.sample("intercept", dist.Normal(0, 5))), obs=y)

    fit = numpyro_sampler(model, dense_mass=True, float64=False)
    return lambda data: fit(data[2], *data[:2])


def nutpie_posterior():
    import pymc as pm

    def build(X, y):
        pm.Bernoulli(
            "y", logit_p=X @ pm.Normal("coef", 0, 1, shape=X.type.shape[1]) + pm.Normal("intercept", 0, 5), observed=y
        )

    fit = nutpie_sampler(build, low_rank=True)
    return lambda data: fit(data[2], *data[:2])


_DENSE = {"newton-cholesky": {"tol": 1e-4}, "lbfgs": {"tol": 1e-5}}
_SPARSE = {"newton-cg": {"tol": 1e-7}, "lbfgs": {"tol": 1e-7}, "sag": {"tol": 1e-4}}
JOBS = {
    "logistic-map-correlated": map_job(
        functools.partial(simulated, 200_000, 100, 0.7), 1.0, _DENSE, glum=functools.partial(glum, 200_000)
    ),
    "logistic-map-independent": map_job(functools.partial(simulated, 200_000, 100, 0.0), 1.0, _DENSE),
    # liblinear penalises its intercept, and a large scaling makes that negligible.
    "logistic-text-2-classes": map_job(
        functools.partial(text, True), 10.0, _SPARSE | {"liblinear": {"tol": 1e-5, "intercept_scaling": 30}}
    ),
    "logistic-text-20-classes": map_job(functools.partial(text, False), 10.0, {"newton-cg": {"tol": 1e-7}}),
    "logistic-posterior": Job(
        functools.partial(simulated, 10_000, 50, 0.9),
        {OURS: our_posterior, "NumPyro": numpyro_posterior, "nutpie": nutpie_posterior},
        least_ess,
        "least ESS",
        per_quality=True,
    ),
}
