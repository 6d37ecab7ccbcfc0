import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesml as bm
import models
from inference import calibration, references
from models.perceptron import SHARPNESS


@pytest.mark.parametrize("name", models.REFERENCED)
def test_reference_posteriors(name, real_data):
    posterior = bm.fit(*models.declare(name))
    assert posterior.diagnostics["r_hat"] < 1.01
    assert references.worst_z(posterior, name) < 4


def test_radon_pools_its_counties(real_data):
    posterior = bm.fit(*models.declare("radon"))
    # Gelman and Hill (2006, section 12.4) report these, by restricted maximum likelihood.
    assert_allclose(
        [*posterior.estimate["w"], posterior.estimate["spread"], posterior.estimate["noise"]],
        [1.46, -0.69, 0.33, 0.76],
        atol=0.04,
    )
    seen, new = posterior.predictive({"county": [70, 999], "floor": [0, 0]}).mean_sd
    assert new > 3 * seen


def test_factorization_recovers_held_out_ratings(rng):
    user, item = np.divmod(rng.permutation(400), 20)
    truth = (rng.normal(size=(20, 2))[user] * rng.normal(size=(20, 2))[item]).sum(1)
    data = {"user": user[:300], "item": item[:300], "rating": rng.normal(truth[:300], 0.3)}
    predicted = (
        bm.fit(*models.declare("factorization", data), "map").predictive({"user": user[300:], "item": item[300:]}).mean
    )
    assert np.std(predicted - truth[300:]) < 0.25


def test_perceptron_against_rejection_sampling(rng):
    X, y, new = np.array([[1, 0.3], [0.2, 1], [-1, 0.5], [0.4, -0.2]]), np.array([1, 1, 0, 0]), np.array([[0.5, -0.5]])

    def log_likelihood(w):
        return stats.norm.logcdf(SHARPNESS * (w @ X.T) * (2 * y - 1)).sum(-1)

    proposals = rng.uniform(-1, 1, (400_000, 2))
    chances = stats.norm.cdf(SHARPNESS * proposals[np.log(rng.random(400_000)) < log_likelihood(proposals)] @ new[0])
    problem = models.declare("perceptron", {"X": X, "y": y})
    best = optimize.minimize(lambda w: -log_likelihood(w), [0, 0], bounds=[(-1, 1)] * 2, tol=1e-14).x
    assert_allclose(bm.fit(*problem, "map").estimate["w"], best, atol=1e-5)
    predictive = bm.fit(*problem, "mcmc").predictive(new)
    assert_allclose([predictive.mean[0], predictive.mean_sd[0]], [chances.mean(), chances.std()], atol=0.02)


@pytest.mark.study
def test_calibration_passes_an_exact_engine_and_fails_a_broken_sampler():
    assert calibration.uniformity(calibration.CASES["exact, unknown noise"], 150) > 0.01
    with calibration.broken_sampler():
        assert calibration.uniformity(calibration.CASES["split HMC, logistic"], 120) < 0.01
