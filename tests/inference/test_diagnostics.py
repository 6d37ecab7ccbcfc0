"""The judgement of a sampler's draws, and the statistics behind it."""

import arviz as az
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import signal, stats

import bayesml as bm
from bayesml.inference.diagnostics import Monitored, judge
from bayesml.inference.gaussian import check_weights
from bayesml.posterior.convergence import assess, monte_carlo_error

CHAIN = np.arange(4.0)[:, None]


def autoregressive(memory, noise):
    """Chains along the second axis, with this autocorrelation and the variance of the noise."""
    return signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=1)


def test_good_chains_pass(rng):
    draws = {"a": rng.normal(size=(4, 1000, 3)), "b": autoregressive(0.3, rng.normal(size=(4, 1000)))}
    verdict = judge(draws | {"constant": np.ones((4, 1000))})
    assert (verdict.findings["converged"], verdict.doubts) == (True, ())
    assert verdict.findings["ess_bulk"] == pytest.approx(4000 * 0.7 / 1.3, rel=0.15)
    assert "3 draws diverged" in judge(draws, divergences=3).doubts[0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("by_predictions", [False, True])
def test_one_undefined_draw_fails(value, by_predictions, rng):
    good, bad = rng.normal(size=(2, 4, 1000, 3))
    bad[2, 17, 1] = value
    verdict = judge({"good": good, "bad": bad}, monitored=Monitored(good, np.ones(3)) if by_predictions else None)
    assert not verdict.findings["converged"]
    assert "'bad' are NaN or infinite" in verdict.doubts[0]
    assert np.isnan(verdict.convergence["bad"].r_hat).tolist() == [False, True, False]


FAULTS = {
    "one shifted": lambda draws: draws + 0.6 * (CHAIN == 0),
    "one wider": lambda draws: draws * np.where(CHAIN == 0, 3, 1),
    "one stuck": lambda draws: draws * (CHAIN > 0),
    "all stuck apart": lambda draws: 0 * draws + CHAIN,
    "drifting": lambda draws: draws + np.linspace(0, 1, 1000),
    "slow": lambda draws: autoregressive(0.95, draws),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_one_unmixed_parameter_fails_and_is_named(fault, rng):
    good, bad = rng.normal(size=(2, 4, 1000))
    verdict = judge({"good": good, "bad": FAULTS[fault](bad)})
    assert not verdict.findings["converged"]
    assert "slowest in 'bad'" in verdict.doubts[0]


@pytest.mark.parametrize("chains", [1, 4])
def test_chains_that_never_move_fail(chains):
    assert "none has moved" in judge({"a": np.ones((chains, 1000))}).doubts[0]


@pytest.mark.parametrize(("n_bad", "passes"), [(0, True), (4, True), (6, False)])
@pytest.mark.parametrize("spread", [0, 1])
def test_nearly_all_monitored_predictions_must_be_accurate(n_bad, passes, spread, rng):
    expected = rng.normal(size=(4, 200, 100))
    expected[..., :n_bad] = spread * expected[..., :n_bad] + 3 * CHAIN[..., None]
    unidentified = {"a": rng.normal(size=(4, 200)) + 5 * CHAIN}
    findings = judge(unidentified, monitored=Monitored(expected, np.ones(100))).findings
    assert findings["converged"] == passes == (findings["prediction_error"] < 0.1)
    assert findings["r_hat"] > 2


@pytest.mark.parametrize(("predictive_sd", "passes"), [(0.25, False), (0.5, True)])
def test_the_error_is_relative_to_the_predictive_sd(predictive_sd, passes, rng):
    expected = rng.normal(size=(4, 200, 50))  # whose means have an error of 0.035
    verdict = judge({"a": expected}, monitored=Monitored(expected, np.full(50, predictive_sd)))
    assert verdict.findings["converged"] == passes


@pytest.mark.parametrize("memory", [-0.5, 0, 0.95])
@pytest.mark.parametrize("chains", [1, 4])
def test_r_hat_ess_and_monte_carlo_error_equal_arviz(memory, chains, rng):
    draws = autoregressive(memory, rng.standard_t(3, (chains, 1000))).round(1) + 0.2 * CHAIN[:chains]
    found = assess({"x": draws})["x"]
    assert_allclose(found.ess_bulk, az.ess(draws, method="bulk"), rtol=2e-3)
    assert_allclose(found.ess_tail, az.ess(draws, method="tail", prob=(0.05, 0.95)), rtol=2e-3)
    assert_allclose(monte_carlo_error(draws[..., None]), az.mcse(draws, method="mean"), rtol=2e-3)
    if chains > 1:  # ArviZ gives no R-hat for one chain
        assert_allclose(found.r_hat, az.rhat(draws), rtol=1e-5)


@pytest.mark.parametrize("shape", [0.2, 0.9])
@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_pareto_k_equals_arviz_and_finds_the_tail(shape, rng):
    log_weights = np.log(stats.genpareto(shape).rvs(400_000, rng))
    assert abs(check_weights(log_weights).pareto_k - shape) < 0.1
    few, data = log_weights[:4000].reshape(4, 1000), az.from_dict({})
    data["posterior"] = xr.Dataset({"a": (("chain", "draw"), few)})
    # Leaving a row out weights each draw by one over its likelihood.
    data["log_likelihood"] = xr.Dataset({"y": (("chain", "draw", "row"), -np.stack([few, few], -1))})
    theirs = az.loo(data, pointwise=True, reff=1.0).pareto_k
    assert_allclose(theirs, check_weights(few.ravel()).pareto_k, atol=0.01)  # its versions round the tail apart


ROOT = bm.Model({"w": bm.Normal(0, 1), "root": lambda p: jnp.sqrt(p["w"])}, lambda p, X: bm.Normal(p["w"], 1))


def test_a_computed_quantity_that_is_sometimes_nan_is_reported():
    with pytest.warns(bm.ConvergenceWarning, match="'root' are NaN"):
        posterior = bm.fit(ROOT, None, [1.0], "mcmc")
    assert not posterior.diagnostics["converged"]
    assert posterior.diagnostics["draws"] == 1000  # a longer run would not help
    assert posterior.summary()["r_hat"].isna().tolist() == [False, True]


@pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
@pytest.mark.parametrize(("chains", "draws", "warmup"), [(1, 1501, 100), (3, 10, 0), (5, 37, 9)])
def test_the_size_of_a_run_is_obeyed(chains, draws, warmup, monkeypatch):
    sampler, iterations = bm.inference.nuts.NoUTurnSampler, {True: 0, False: 0}
    run = sampler._run

    def counted(self, count, tuning):
        iterations[tuning] += count
        return run(self, count, tuning)

    monkeypatch.setattr(sampler, "_run", counted)
    posterior = bm.fit(ROOT, None, [20.0], bm.inference.MCMC(draws=draws, chains=chains, warmup=warmup))
    assert posterior.draws["w"].shape == posterior.sample_stats["diverging"].shape == (chains, draws)
    assert iterations == {True: warmup, False: draws}
    assert posterior.diagnostics["converged"] == (draws > 1000)
