"""Small declared models on which libraries are known to go wrong."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_draws_match
from numpy.testing import assert_allclose
from scipy import stats

import bayesml as bm

MEAN = bm.Model({"mu": bm.Normal(0, 1)}, lambda p, X: bm.Normal(p["mu"], 1))


def line(prior_sd, noise):
    return bm.Model({"w": bm.Normal(0, prior_sd)}, lambda p, x: bm.Normal(p["w"] * x, noise))


def test_jacobian():
    model = bm.Model({"s": bm.Gamma(3, 1)}, lambda p, X: bm.Normal(0, 1))
    assert_allclose(bm.fit(model, None, [0.0], "map").estimate["s"], 2)
    assert_draws_match(bm.fit(model, None, [0.0], "mcmc").draws["s"], 3, 3**0.5)


@pytest.mark.parametrize("by_column", [True, False])
def test_no_joint_mode(by_column):
    size = {"per": "j"} if by_column else {"shape": 2}
    model = bm.Model(
        {"tau": bm.HalfNormal(1), "a": lambda p: bm.Normal(0, p["tau"], **size)},
        lambda p, X: bm.Normal(p["a"][X["j"]] if by_column else p["a"], 1),
    )
    X, y = {"j": [0, 1]} if by_column else None, [0.1, -0.1]
    with pytest.raises(bm.NoEstimateError, match=r"tau.*mcmc"):
        bm.fit(model, X, y, bm.inference.MAP(integrate=not by_column))
    assert_allclose(bm.fit(model, X, y, bm.inference.MLE(integrate=not by_column)).estimate["a"], y)
    assert not by_column or bm.fit(model, X, y, "map").estimate["tau"] == 0


def test_no_silent_broadcasting():
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)"):
        bm.fit(line(10, 1), [-1, 0, 1], [[-2], [0], [2]], "map")
    estimator = bm.LinearRegression(bm.Normal(0, 10), noise=1, fit_intercept=False)
    assert_allclose(estimator.fit([[-1], [0], [1]], [[-2], [0], [2]]).coef_, 4 / 2.01)


def test_outside_the_support():
    model = bm.Model({"z": bm.Normal(0, 1)}, lambda p, X: bm.Bernoulli(logits=p["z"]))
    with pytest.raises(ValueError, match=r"-1.* row 0.*support"):
        bm.fit(model, None, [-1, 1])
    assert bm.LogisticRegression(method="map").fit([[0], [1]], [-1, 1]).predict([[0], [1]]).tolist() == [-1, 1]


def test_large_counts():
    model = bm.Model({"rate": bm.Beta(1, 1)}, lambda p, X: bm.Binomial(8_000_000, p["rate"]))
    truth = stats.beta(2001.0, 7998001.0)
    assert_draws_match(bm.fit(model, None, [2000], "mcmc").draws["rate"], truth.mean(), truth.std())


def test_no_stale_data():
    assert_allclose([bm.fit(MEAN, None, [y], "laplace").estimate["mu"] for y in (2, -2)], [1, -1])


def test_no_stale_shape():
    posterior = bm.fit(line(1, 1), np.arange(5.0), np.arange(5.0), "map")
    for x in ([7.0, 8.0], [1.0, 9.0, 2.0, 8.0, 3.0]):
        assert_allclose(posterior.predictive(x).mean, np.multiply(x, 30 / 31))


def test_no_stale_globals():
    settings = {}
    model = bm.Model({"mu": bm.Normal(0, 1)}, lambda p, X: bm.Normal(p["mu"] + settings["shift"], settings["noise"]))
    for shift, noise in ((np.zeros(1), 1.0), (np.ones(1), 2.0)):
        settings.update(shift=shift, noise=noise)
        assert_allclose(bm.fit(model, None, [3], "map").estimate["mu"], (3 - shift[0]) / (1 + noise**2))


@pytest.mark.parametrize("method", ["map", "laplace"])
def test_new_group(method):
    model = bm.Model({"effect": bm.Normal(0, 2, per="g")}, lambda p, X: bm.Normal(p["effect"][X["g"]], 1))
    predictive = bm.fit(model, {"g": ["a", "b"]}, [1, 2], method).predictive({"g": ["new", "new", "other"]})
    assert_allclose(predictive.sd**2, 5, rtol=0.06)
    assert_allclose(np.cov(predictive.sample(40_000).T), [[5, 4, 0], [4, 5, 0], [0, 0, 5]], atol=0.12)


@pytest.mark.parametrize(("X", "y"), [([], []), ([1.0], None)])
def test_sd_not_variance(X, y):
    predictive = bm.fit(line(1, 4), X, y).predictive([3.0])
    assert_allclose([predictive.sd[0], predictive.mean_sd[0]], [5, 3])


@pytest.mark.parametrize("method", ["map", "mcmc"])
def test_broken_gradient(method):
    prior = {"fine": bm.Normal(0, 1), "culprit": bm.Normal(0, 1)}
    model = bm.Model(prior, lambda p, X: bm.Normal(p["fine"] + jnp.sqrt(0 * p["culprit"]), 1))
    with pytest.raises(ValueError, match="gradient of the log density with respect to 'culprit' is"):
        bm.fit(model, None, [0.0], method)


@pytest.mark.parametrize("x64", [False, True])
def test_global_state(x64):
    script = f"""
import jax, jax.numpy as jnp, numpy as np
jax.config.update("jax_enable_x64", {x64})
import gc, bayesml as bm
assert not jax._src.xla_bridge.backends_are_initialized()
shared = np.array([0.1, 0.2])
before = jax.jit(lambda x: x + shared)(1.0)
model = bm.Model({{"mu": bm.Normal(0, 1)}}, lambda p, X: bm.Normal(p["mu"] + shared, 1))
assert abs(bm.fit(model, None, [1, 1], "map").estimate["mu"] - 1.7 / 3) < 1e-12
gc.collect()
assert jax.jit(lambda x: x * shared)(1.0).dtype == before.dtype == jnp.ones(1).dtype == "float{64 if x64 else 32}"
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_recompiling(compilations, rng):
    x = rng.normal(size=11)
    posterior = bm.fit(line(0.5, 1), x, x, "map")
    assert compilations
    compilations.clear()
    for scale in np.linspace(0.1, 20, 200):
        assert_allclose(bm.fit(line(scale, 1), x, x, "map").estimate["w"], x @ x / (x @ x + scale**-2))
    assert not compilations
    for count in range(1, 201):
        assert posterior.predictive(np.ones(count)).mean.shape == (count,)
    assert len(compilations) <= 6


def test_no_recompiling_in_a_hierarchy(compilations, rng):
    def fit(width, y):
        prior = {"s": bm.HalfNormal(width), "a": lambda p: bm.Normal(width, 2 * width * p["s"], per="g")}
        bm.fit(bm.Model(prior, lambda p, X: bm.Normal(p["a"][X["g"]], width)), {"g": np.arange(30) % 5}, y, "mcmc")

    fit(1.0, rng.normal(size=30))
    compilations.clear()
    fit(1.3, rng.normal(size=30))
    assert not compilations


def test_no_recompiling_of_estimators(compilations, rng):
    X, y = rng.normal(size=(400, 3)), rng.integers(2, size=400)
    bm.LogisticRegression(method="map").fit(X, y)
    compilations.clear()
    for count, scale in enumerate(np.linspace(0.1, 20, 200), 200):
        bm.LogisticRegression(bm.Normal(0, scale), method="map").fit(X[:count], y[:count])
    assert not compilations
