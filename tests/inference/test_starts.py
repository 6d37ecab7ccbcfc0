"""Where NUTS and VI start, and the settings that steer NUTS."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_draws_match
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from tqdm import tqdm

import bayesml as bm
from bayesml.inference import MCMC, approach, nuts
from bayesml.inference.initial import initial_positions
from bayesml.inference.problem import Problem
from bayesml.inference.reading import read_for
from bayesml.inference.start import random_start
from bayesml.inference.target import Target
from bayesml.numerics.precision import float64

ROWS = np.arange(60)
SCALES = np.linspace(0.005, 3, 300)
SHORT = pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")


def target_of(model, X, y):
    return Target(Problem(model, read_for(model, X, y, None), MCMC(), 0), "posterior")


def moments(log_weights):
    weights = softmax(log_weights)
    return weights @ SCALES, (weights @ SCALES**2 - (weights @ SCALES) ** 2) ** 0.5


def measured(noise):
    """Each row's true value is known to within 0.7, and is seen once more through noise of unknown size."""
    prior = {"noise": noise, "x": bm.Normal(0, 0.7, shape=len(ROWS))}
    y = stats.norm.ppf((ROWS + 0.5) / len(ROWS), 0, np.hypot(0.7, 1))
    return bm.Model(prior, lambda p, row: bm.Normal(p["x"][row], p["noise"])), ROWS, y


def exact_noise(y, prior):
    return moments(stats.norm.logpdf(y[:, None], 0, np.hypot(0.7, SCALES)).sum(0) + prior.logpdf(SCALES))


def test_measurement_error_keeps_its_noise():
    model, X, y = measured(bm.HalfNormal(1))
    assert_draws_match(bm.fit(model, X, y).draws["noise"], *exact_noise(y, stats.halfnorm()))


@SHORT
def test_vi_starts_outside_the_spike_too():
    assert 0.8 < bm.fit(*measured(bm.HalfNormal(1)), bm.inference.VI("mean-field")).estimate["noise"] < 1.2


@float64
def test_a_spike_with_a_finite_top_is_no_start():
    target = target_of(*measured(bm.InverseGamma(2, 1)))  # the mode has a noise of 1 / 62
    centres = approach.approach(target, random_start(target)).centres
    assert_allclose(target.values(centres[None])["noise"], 1, atol=0.25)


@pytest.mark.parametrize("unit", [1.0, pytest.param(1e6, marks=pytest.mark.study)])
def test_a_local_level_against_its_marginal_likelihood(unit, rng):
    y = rng.normal(rng.normal(0, 0.4, len(ROWS)).cumsum(), 1)
    prior = {"step": bm.HalfNormal(unit), "noise": bm.HalfNormal(unit)}
    prior["moves"] = lambda p: bm.Normal(0, p["step"], shape=len(ROWS))
    model = bm.Model(prior, lambda p, t: bm.Normal(jnp.cumsum(p["moves"])[t], p["noise"]))
    draws = bm.fit(model, ROWS, unit * y).draws
    walk, axes = np.linalg.eigh(np.minimum.outer(ROWS, ROWS) + 1.0)
    sds = np.sqrt(SCALES[:, None, None] ** 2 * walk + SCALES[:, None] ** 2)
    joint = softmax(stats.norm.logpdf(y @ axes, 0, sds).sum(-1) - np.add.outer(SCALES**2, SCALES**2) / 2)
    assert_draws_match(draws["step"] / unit, *moments(np.log(joint.sum(1) + 1e-300)))
    assert_draws_match(draws["noise"] / unit, *moments(np.log(joint.sum(0) + 1e-300)))


@pytest.mark.study
def test_a_factor_model_keeps_the_noise_of_every_column(rng):
    Y = rng.normal(rng.normal(size=(150, 1)) * [1, 0.8, 0.7, 0.9], 0.6)
    prior = {"load": bm.HalfNormal(2, shape=4), "noise": bm.HalfNormal(1, shape=4), "f": bm.Normal(shape=150)}
    model = bm.Model(prior, lambda p, row: bm.Normal(p["f"][row, None] * p["load"], p["noise"]))
    assert_allclose(bm.fit(model, np.arange(150), Y).estimate["noise"], 0.6, atol=0.15)


@float64
def test_an_ordinary_hierarchy_needs_no_lower_bound(monkeypatch, rng):
    monkeypatch.delattr(approach, "_by_lower_bound")
    prior = {"sd": bm.HalfNormal(1), "noise": bm.HalfNormal(1), "a": lambda p: bm.Normal(0, p["sd"], per="g")}
    model = bm.Model(prior, lambda p, X: bm.Normal(p["a"][X["g"]], p["noise"]))
    g = np.arange(800) % 100
    target = target_of(model, {"g": g}, rng.normal(rng.normal(0, 0.4, 100)[g]))
    assert approach.approach(target, random_start(target)).hessian is not None


@pytest.mark.parametrize("is_frozen", [False, True])
@float64
def test_no_chain_is_pulled_into_a_spike(is_frozen):
    model, X, y = measured(bm.HalfNormal(1))
    sampler = nuts.NoUTurnSampler(target_of(model, X, y), 4, tqdm(disable=True))
    window = sampler._run(20, tuning=True)
    offsets = 1e-8 * np.random.default_rng(0).standard_normal((1 if is_frozen else 20, len(y)))
    window.positions[0] = np.column_stack([np.full(len(offsets), np.log(1e-8)), (y + offsets) / 0.7])
    energies, gradients = sampler.target.evaluate_many(window.positions[0])
    window.stats["lp"][0], window.gradients[0] = -energies, -gradients
    assert window.stats["lp"][0].min() > window.stats["lp"][1:].max() + 500
    sampler._learn(window)
    assert (np.exp(sampler.positions[1:, 0]) > 0.3).all()


TWO_MODES = bm.Model({"w": bm.Normal(0, 2)}, lambda p, X: bm.Normal(p["w"] ** 2, 0.05))


@SHORT
def test_chains_start_at_init():
    def signs(init):
        return np.sign(bm.fit(TWO_MODES, None, [4], MCMC(draws=20, init=init)).draws["w"]).mean(1).tolist()

    assert signs({"w": -2}) == [-1] * 4
    assert signs([{"w": 2}, {"w": -2}, {"w": 2.1}]) == [1, -1, 1]


@SHORT
def test_target_accept_and_max_depth_are_obeyed():
    model, X, y = measured(bm.HalfNormal(1))
    loose, tight = (bm.fit(model, X, y, MCMC(draws=200, target_accept=share)).sample_stats for share in (0.65, 0.98))
    assert_allclose([loose["acceptance_rate"].mean(), tight["acceptance_rate"].mean()], [0.65, 0.98], atol=0.1)
    assert tight["acceptance_rate"].mean() > 0.96
    assert tight["tree_depth"].max() > 2
    assert bm.fit(TWO_MODES, None, [4], MCMC(draws=50, max_depth=1)).sample_stats["n_steps"].max() == 1


@float64
def test_init_is_in_the_declared_coordinates():
    prior = {
        "tiny": bm.HalfFlat(),
        "far": bm.Flat(),
        "sd": bm.Gamma(2, 1),
        "effects": lambda p: bm.Normal(1, p["sd"], shape=3),
        "below": lambda p: bm.Uniform(0, p["sd"]),
        "shares": bm.Dirichlet(2, shape=3),
        "corr": bm.LKJ(2),
        "pair": bm.MultivariateNormal(np.zeros(2), np.array([[1, -0.9], [-0.9, 1]])),
        "twice": lambda p: 2 * p["sd"],
    }
    init = {"tiny": 1e-20, "far": -3e9, "sd": 40, "effects": 2, "below": 30, "shares": [0.7, 0.299, 0.001]}
    init |= {"corr": [[1, -0.6], [-0.6, 1]], "pair": [3, 0]}
    target = target_of(bm.Model(prior, lambda p, X: bm.Normal(0, 1)), None, [0.0])
    found = target.values(initial_positions(target, init | {"twice": 0}, 1)[None])
    for name, value in init.items():
        assert_allclose(found[name][0, 0], value, rtol=1e-6, atol=1e-11 * (name == "pair"))
    for wrong, message in [
        ({"sigma": 1}, "init names 'sigma'"),
        ({"sd": -1}, "'sd' is outside"),
        ({"tiny": 0}, "'tiny' is outside"),
        ({"sd": 1, "below": 2}, "'below' is outside"),
        ({"shares": [0.5, 0.5, 0.5]}, "'shares' is outside"),
        ({"effects": [1, 2]}, r"shape \(2,\)"),
        ([{}, {}], "2 starts for 1 chains"),
    ]:
        with pytest.raises(ValueError, match=message):
            initial_positions(target, wrong, 1)


@pytest.mark.parametrize(
    "settings",
    [{"target_accept": 1}, {"target_accept": "high"}, {"max_depth": 0}, {"init": 0.0}, {"init": {"w": np.nan}}],
    ids=str,
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        MCMC(**settings)


def test_settings_with_arrays_still_compare_and_hash():
    settings = MCMC(init=[{"w": np.ones(2)}])
    assert {settings} == {dataclasses.replace(settings)}


@SHORT
def test_ready_made_models_obey_or_refuse_the_settings_of_nuts(rng):
    X, method = rng.normal(size=(40, 2)), MCMC(draws=50, target_accept=0.95, init={"coef": 0.1})
    fitted = bm.PoissonRegression(method=method).fit(X, rng.poisson(2, 40))
    assert fitted.posterior_.diagnostics["sampler"] == "NUTS"
    assert_allclose(fitted.predict(X).mean(), 2, atol=0.6)
    with pytest.raises(ValueError, match="leave out target_accept"):
        bm.MatrixFactorization(2, method=method).fit(rng.integers(5, size=(40, 2)), X[:, 0])
