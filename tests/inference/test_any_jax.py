"""Likelihoods that use the rest of JAX: loops, indexing, derivative rules, and the user's own settings."""

import functools
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.ode import odeint
from numpy.testing import assert_allclose
from scipy import optimize, special

import bayesml as bm
from bayesml.numerics.lbfgs import minimize_lbfgs
from bayesml.numerics.precision import float64
from bayesml.numerics.tracing import Program, refuse_index_error, trace


def each(function):
    """A function of one index, as a loop over many."""
    return lambda w, ids: jax.lax.scan(lambda _, i: (None, function(w, i)), None, ids)[1]


def by_while(w, ids):
    return jax.lax.while_loop(lambda s: s[0] < len(ids), lambda s: (s[0] + 1, s[1] + w[ids[s[0]]]), (0, 0.0))[1]


with_rule = jax.custom_vjp(lambda w, i: w[i])
with_rule.defvjp(lambda w, i: (w[i], i), lambda i, slope: (jnp.zeros(3).at[i].add(slope), None))
CHECKED = {
    "plain": lambda w, i: w[i],
    "jit": jax.jit(lambda w, i: w[i]),
    "checkpoint": jax.checkpoint(lambda w, i: w[i]),
    "custom_vjp": with_rule,
    "beside a clip": jax.jit(lambda w, i: jnp.take(w, i, mode="clip") + w[i]),
    "vmap": jax.vmap(lambda w, i: w[i], (None, 0)),
    "scan": each(lambda w, i: w[i]),
    "fori_loop": lambda w, i: jax.lax.fori_loop(0, len(i), lambda n, total: total + w[i[n]], 0.0),
    "while": by_while,
    "cond": lambda w, i: jax.lax.cond(w[0] > 0, lambda: w[i], lambda: 0.0 * i),
    "nested": jax.jit(each(jax.checkpoint(lambda w, i: w[i]))),
    "take": lambda w, i: jnp.take(w, i),
    "second axis": lambda w, i: jnp.stack([w] * 5)[i, i],
    "add": lambda w, i: w.at[i].add(1.0),
    "segment_sum": lambda w, i: jax.ops.segment_sum(w, i, 3),
}
LET_BE = {
    "clip": lambda w, i: w.at[i].get(mode="clip"),
    "partial clip": functools.partial(jnp.take, mode="clip"),
    "fill": lambda w, i: w.at[i].get(mode="fill", fill_value=0),
    "take fill": lambda w, i: jnp.nan_to_num(jnp.take(w, i, mode="fill")),
    "wrap": lambda w, i: jnp.take(w, i, mode="wrap"),
    "clip in a scan": each(lambda w, i: w.at[i].get(mode="clip")),
    "clip under vmap": jax.vmap(lambda w, i: w.at[i].get(mode="clip"), (None, 0)),
    "drop": jax.jit(lambda w, i: w.at[i].add(1.0, mode="drop")),
    "branch not taken": each(lambda w, i: jax.lax.cond(i < 3, lambda: w[i], lambda: 0.0)),
    "batched loop": jax.vmap(lambda w, i: jax.lax.fori_loop(0, i, lambda n, total: total + w[n], 0.0), (None, 0)),
    "repeat": lambda w, i: jnp.repeat(w, 3 - i, total_repeat_length=3),
}


@float64
def check(function, *all_ids):
    program = trace(function, np.ones(3), np.arange(3))
    for ids in all_ids:
        refuse_index_error(jax.jit(Program.index_error)(program, np.ones(3), np.array(ids)))


@pytest.mark.parametrize("name", CHECKED)
def test_an_index_out_of_range_is_seen(name):
    check(CHECKED[name], [0, 1, 2])
    with pytest.raises(ValueError, match=r"out of range \(at 3, on an axis of length 3"):
        check(CHECKED[name], [1, 3, 2])


@pytest.mark.parametrize("name", LET_BE)
def test_a_deliberate_index_is_let_be(name):
    check(LET_BE[name], [1, 2, 3])


def test_indices_are_checked_in_fits_and_predictions():
    def fit(look_up, ids):
        model = bm.Model({"w": bm.Flat(shape=3)}, lambda p, X: bm.Normal(look_up(p["w"], X), 1))
        return bm.fit(model, ids, [1.0, 2, 3], "mle")

    assert_allclose(fit(LET_BE["clip in a scan"], [0, 1, 5]).predictive([9]).mean, 3)
    for name in ("scan", "take"):
        with pytest.raises(ValueError, match="out of range"):
            fit(CHECKED[name], [1, 2, 3])
    with pytest.raises(ValueError, match="out of range"):
        _ = fit(CHECKED["scan"], [0, 1, 2]).predictive([9]).mean


def onset(rng, prior):
    t = rng.uniform(0, 10, 120)
    rise = bm.Model(prior, lambda p, t: bm.Normal(jnp.where(t > p["onset"], jnp.sqrt(t - p["onset"]), 0), 0.3))
    return rise, t, rng.normal(np.sqrt(np.maximum(t - 2, 0)), 0.3)


@pytest.mark.parametrize("method", ["mle", "map", "laplace", "vi", "mcmc", "auto"])
def test_a_gradient_that_turns_nan_on_the_way_is_named(method, rng):
    with pytest.raises(ValueError, match=r"gradient .* 'onset' is NaN"):
        bm.fit(*onset(rng, {"onset": bm.Normal(0, 3)}), method)


@pytest.mark.parametrize("method", ["vi", bm.inference.MCMC(draws=200)], ids=["vi", "mcmc"])
def test_a_nan_gradient_beside_the_mode_is_named(method):
    model = bm.Model({"w": bm.Normal()}, lambda p, X: bm.Normal(jnp.where(p["w"] < 1, 0 * jnp.sqrt(1 - p["w"]), 0), 1))
    with pytest.warns(bm.ConvergenceWarning, match=r"gradient .* 'w' is NaN"):
        assert not bm.fit(model, None, [0.0], method).diagnostics["converged"]
    assert_allclose(bm.fit(model, None, [0.0], "map").estimate["w"], 0, atol=1e-9)


def test_lbfgs_reports_the_gradient_where_it_stopped():
    found = minimize_lbfgs(lambda x: (-x[0], np.where(x > 0, np.nan, -1.0)), np.zeros(1), label="", max_steps=50)
    assert (found.position[0], found.value, found.gradient[0]) == (0, 0, -1)


TIMES = np.linspace(0, 4, 20)
DECAY = bm.Model(
    {"k": bm.LogNormal(0, 1)},
    lambda p, t: bm.Normal(odeint(lambda c, _, k: -k * c, 1.0, t, p["k"]), 0.02),
    rows="joint",
)
SLOW = [pytest.param(method, marks=pytest.mark.study) for method in ("mle", "map", "vi", "mcmc")]


@pytest.mark.parametrize("method", ["laplace", *SLOW])
def test_a_differential_equation(method, rng):
    y = rng.normal(np.exp(-0.7 * TIMES), 0.02)
    (k,), variance = optimize.curve_fit(lambda t, k: np.exp(-k * t), TIMES, y, sigma=0.02, absolute_sigma=True)
    posterior = bm.fit(DECAY, TIMES, y, method)
    assert_allclose(posterior.estimate["k"], k, atol=1e-6 if method == "mle" else 2e-3)
    assert_allclose(posterior.predictive(TIMES).mean, np.exp(-k * TIMES), atol=2e-3)
    if method not in ("mle", "map"):
        assert_allclose(posterior.sd["k"], variance[0, 0] ** 0.5, rtol=0.08)


def by_bisection(a):
    def halve(_, ends):
        middle = sum(ends) / 2
        return jnp.where(middle**3 < a, middle, ends[0]), jnp.where(middle**3 < a, ends[1], middle)

    return jax.lax.fori_loop(0, 60, halve, (0.0, 50.0))[0]


def by_callback(a):
    return jax.pure_callback(np.cbrt, jax.ShapeDtypeStruct((), float), a)


@pytest.fixture
def global_float64():
    """XLA calls back from threads of its own, which only the global setting reaches."""
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


@pytest.mark.parametrize("solver", [by_bisection, by_callback])
def test_a_solver_that_only_its_rule_can_differentiate(solver, request):
    if solver is by_callback:
        request.getfixturevalue("global_float64")

    def fit(cube_root):
        model = bm.Model({"a": bm.LogNormal(0, 1)}, lambda p, X: bm.Normal(cube_root(p["a"]), 0.05))
        posterior = bm.fit(model, None, [1.9, 2.0, 2.05], "laplace")
        return posterior.estimate["a"], posterior.sd["a"], posterior.log_evidence, posterior.predictive().mean[0]

    ruled = jax.custom_vjp(solver)
    ruled.defvjp(lambda a: (solver(a),) * 2, lambda root, slope: (slope / (3 * root**2),))
    assert_allclose(fit(ruled), fit(jnp.cbrt), rtol=1e-5)


def test_a_function_with_no_second_derivative():
    model = bm.Model({"a": bm.HalfFlat()}, lambda p, X: bm.Normal(jax.scipy.special.gammainc(p["a"], 2.0), 0.1))
    assert_allclose(bm.fit(model, None, [special.gammainc(1.5, 2)], "mle").estimate["a"], 1.5, rtol=1e-6)


def test_strict_settings_break_no_fit_and_are_kept(rng):
    X = rng.normal(size=(200, 3))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"), jax.disable_jit(), jax.debug_nans():
        assert bm.GradientBoostingClassifier(10).fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0) > 0.95
        assert jax.config.jax_numpy_rank_promotion == "raise"


@pytest.mark.study
def test_global_settings_break_no_estimator():
    """Global settings reach worker threads too. A new process has traced nothing under the usual ones."""
    script = """
import sys, jax, numpy as np
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
for name in ("disable_jit", "debug_nans", "debug_infs", "check_tracer_leaks"):
    jax.config.update(f"jax_{name}", True)
sys.path.insert(0, sys.argv[1])
import bayesml as bm
from estimators import ESTIMATORS, LINE, data_for, outputs
for estimator in [*ESTIMATORS.values(), bm.MatrixFactorization(2), bm.Regressor(LINE, "mcmc")]:
    X, y = data_for(estimator)
    assert np.isfinite(outputs(estimator.fit(X, y), X)).all()
    if hasattr(estimator, "predictive"):
        predictive = estimator.predictive(X)
        assert np.isfinite(predictive.log_density(y)).all() and len(predictive.sample(2)) == 2
predictive.interval(0.9), estimator.posterior_.summary()
"""
    subprocess.run([sys.executable, "-c", script, Path(__file__).parents[1]], check=True)
