"""Ordered, censored and zero-heavy outcomes: their statistics agree with their own densities, and with SciPy."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesml as bm

COUNTS = np.arange(80.0)


@pytest.fixture(autouse=True)
def _in_float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("kind", [bm.ZeroInflated, bm.Hurdle])
def test_the_statistics_of_a_count_follow_from_its_masses(kind):
    counts, base = kind(bm.Poisson(2.5), 0.3), stats.poisson(2.5).pmf(COUNTS)
    rest = base if kind is bm.ZeroInflated else base * (COUNTS > 0) / (1 - base[0])
    masses = 0.7 * rest + 0.3 * (COUNTS == 0)
    assert_allclose(np.exp(jax.jit(counts.log_density)(COUNTS)), masses)
    assert_allclose(jax.jit(counts.cdf)(COUNTS), masses.cumsum())
    assert_allclose([counts.mean, counts.variance + counts.mean**2], [masses @ COUNTS, masses @ COUNTS**2])
    drawn = jax.jit(lambda key: counts.sample(key, (4000,)))(jax.random.key(0))
    assert_allclose(np.bincount(np.asarray(drawn, int), minlength=80) / 4000, masses, atol=0.025)


def test_a_hurdle_before_a_continuous_value_has_quantiles_of_exactly_zero():
    amounts = bm.Hurdle(bm.LogNormal(0, 1), logits=special.logit(0.3))
    assert_allclose(amounts.log_density(np.array([0, 2.0])), np.log([0.3, 0.7 * stats.lognorm(1).pdf(2)]))
    assert_allclose(amounts.quantile(np.array([0.1, 0.65])), [0, 1])


def test_a_censored_count_includes_its_bound():
    flagged = bm.Censored(bm.Poisson(2.5), left=np.array([1, 0, 0]), right=np.array([0, 1, 0]))
    base = stats.poisson(2.5)
    assert_allclose(
        jax.jit(bm.Censored.log_density)(flagged, np.full(3, 4.0)), [base.logcdf(4), base.logsf(3), base.logpmf(4)]
    )
    assert flagged.mean == 2.5


def test_ordered_classes_have_cumulative_logits():
    predictor, cutpoints = np.array([-1.0, 2.0]), np.array([-0.5, 0.0, 3.0])
    cumulative = np.cumsum(bm.OrderedLogistic(predictor, cutpoints).mean, 1)
    assert_allclose(cumulative, special.expit(np.append(cutpoints, np.inf) - predictor[:, None]))
    with pytest.raises(ValueError, match="must rise"):
        bm.OrderedLogistic(0, [1, 0])
