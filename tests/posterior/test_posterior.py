"""`Posterior` and `Predictive`, and how a fit behaves in a terminal."""

import os
import select
import signal
import subprocess
import sys

import arviz as az
import numpy as np
import pytest
from helpers import ESTIMATORS, targets
from numpy.testing import assert_allclose
from scipy import stats

import bayesml as bm


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("method", ["laplace", "mcmc"])
def test_predictions_agree_with_simulation_alone_and_in_a_batch(kind, method, table, rng):
    X, score = table
    y = targets(kind, score, rng)
    fitted = ESTIMATORS[kind](method=method).fit(X[:150], y[:150])
    batch, alone = fitted.predictive(X[:30]), fitted.predictive(X[7:8])
    for statistic in (lambda p: p.mean, lambda p: p.mean_sd, lambda p: p.mean_interval(0.8)[1]):
        assert_allclose(statistic(alone)[0], statistic(batch)[7], rtol=1e-9)
    simulated = alone.sample(20_000)[:, 0]
    if kind in ("logistic", "multiclass"):
        assert_allclose(np.bincount(simulated) / 20_000, alone.mean[0], atol=0.015)
        assert_allclose(np.exp(batch.log_density(y[:30])), batch.mean[np.arange(30), y[:30]], rtol=1e-5)
        with pytest.raises(ValueError, match="mean_interval"):
            batch.interval()
    else:
        assert_allclose([simulated.mean(), simulated.std()], [alone.mean[0], alone.sd[0]], atol=0.03)
        quantiles = alone.quantile([0.1, 0.9])[:, 0]
        assert_allclose(quantiles, np.quantile(simulated, [0.1, 0.9]), atol=0.03)
        assert_allclose(quantiles, np.array(batch.interval(0.8))[:, 7], rtol=1e-9)


def test_a_point_fit_gives_no_zero_width_bars(table):
    fitted = bm.LinearRegression(method="map").fit(*table)
    predictive, posterior = fitted.predictive(table[0]), fitted.posterior_
    for ask in (lambda: predictive.mean_sd, predictive.mean_interval, lambda: posterior.sd, posterior.to_arviz):
        with pytest.raises(ValueError, match='"laplace"'):
            ask()
    assert_allclose(predictive.sd, posterior.estimate["noise"])


def test_a_posterior_is_immutable(table):
    posterior = bm.LinearRegression().fit(*table).posterior_
    with pytest.raises(ValueError, match="read-only"):
        posterior.estimate["coef"][0] = 0
    with pytest.raises(TypeError):
        posterior.draws["coef"] = 0
    with pytest.raises(AttributeError):
        posterior.method = "mle"


def test_to_arviz(table):
    X, y = table
    model = bm.Model(
        {
            "spread": bm.HalfNormal(1),
            "city": lambda p: bm.Normal(0, p["spread"], per="city"),
            "w": bm.Normal(shape="features"),
        },
        lambda p, X: bm.Normal(p["city"][X["city"]] + X @ p["w"], 0.5),
    )
    X = X[["age", "city", "dose"]].assign(age=X["age"] - 50)
    posterior = bm.fit(model, X, y)
    data, draws = posterior.to_arviz(X, y), posterior.draws
    assert data.posterior["city"].coords["city_level"].values.tolist() == ["Lima", "Oslo", "Pune"]
    assert data.posterior["w"].coords["features"].values.tolist() == ["age", "dose"]
    assert not data.sample_stats["diverging"].any()
    assert_allclose(data.observed_data["y"], y)
    mean = draws["city"][..., ["Lima", "Oslo", "Pune"].index(X["city"][9])] + draws["w"] @ X.loc[
        9, ["age", "dose"]
    ].to_numpy(float)
    assert_allclose(data.log_likelihood["y"][..., 9], stats.norm.logpdf(y[9], mean, 0.5))
    assert_allclose(az.rhat(data)["w"], posterior.summary()["r_hat"][-2:], rtol=1e-5)
    assert "city ~ Normal(0, spread, per='city')" in repr(model)


def test_printing_shows_the_priors_and_the_method(table):
    text = str(bm.LinearRegression(bm.Normal(0, 2)).fit(*table))
    for part in ("method: exact", "coef ~ Normal(0, 2", "at the centre of the data", "noise ~ Gamma"):
        assert part in text


LONG_FIT = """
import signal, bayesml as bm, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
model = bm.Model({"w": bm.Normal(0, 1)}, lambda p, x: bm.Poisson(log_rate=p["w"] * x))
x = np.linspace(-1, 1, 20_000)
bm.fit(model, x, np.ones(len(x)), bm.inference.MCMC(draws=%d))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_long_fit_shows_progress_and_stops_on_ctrl_c():
    import pty
    import termios

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with subprocess.Popen([sys.executable, "-c", LONG_FIT % 10**7], stderr=terminal) as process:
        try:
            shown = b""
            while shown.count(b"sampling") < 15:
                assert select.select([screen], [], [], 90)[0], shown
                shown += os.read(screen, 1000)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == -signal.SIGINT
        finally:
            process.kill()


def test_a_long_fit_is_silent_in_a_pipe():
    done = subprocess.run([sys.executable, "-c", LONG_FIT % 1000], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")
