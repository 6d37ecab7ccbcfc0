"""Boosting's defaults on simulated data that is grouped, overdispersed, unequal in size, small or pure noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import log_loss

import bayesml as bm

pytestmark = pytest.mark.filterwarnings("ignore:Column .* no level that the training data had")
CLASSIFIERS = [bm.GradientBoostingClassifier, bm.AdaBoostClassifier]


def coverage(predictive, y):
    lower, upper = predictive.interval(0.9)
    return np.mean((lower <= y) & (y <= upper))


def grouped(rng, n_groups, size, prefix="old"):
    """Rows and their expected values. The column `age` has no effect, but tells the groups apart."""
    group, x = np.repeat(np.arange(n_groups), size), rng.normal(size=n_groups * size)
    X = pd.DataFrame({"group": [f"{prefix}{g}" for g in group], "age": rng.normal(size=n_groups)[group], "x": x})
    return X, rng.permutation(stats.norm.ppf((np.arange(n_groups) + 0.5) / n_groups))[group] + x / 2


@pytest.mark.parametrize(("n_groups", "size", "n_refits"), [(60, 10, 1), (8, 100, 0)])
def test_a_new_group_gets_the_error_between_groups(n_groups, size, n_refits, rng):
    (X, mean), (X_new, mean_new) = grouped(rng, n_groups, size), grouped(rng, 500, 1, "new")
    fitted = bm.GradientBoostingRegressor(learning_rate=0.3).fit(X, rng.normal(mean, 0.3))
    assert len(fitted.ensemble_.refits) == n_refits
    assert 0.8 < coverage(fitted.predictive(X_new), rng.normal(mean_new, 0.3)) < 0.98
    both = pd.concat([X[::size][:8], X_new[:8]])
    predictive = fitted.predictive(both)
    assert predictive.sd[:8].mean() < 0.6 < predictive.sd[8:].mean()
    np.testing.assert_allclose(predictive.sample(4000).std(0), predictive.sd, rtol=0.15)
    np.testing.assert_allclose(list(fitted.staged_predict(both))[-1], predictive.mean)
    np.testing.assert_allclose(fitted.predict(both), predictive.mean)


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize(("n_groups", "size"), [(60, 10), (8, 100)])
def test_a_new_group_gets_honest_probabilities(kind, n_groups, size, rng):
    (X, mean), (X_new, mean_new) = grouped(rng, n_groups, size), grouped(rng, 1000, 1, "new")
    y, y_new = (rng.random(len(own)) < expit(4 * own) for own in (mean, mean_new))
    assert log_loss(y_new, kind().fit(X, y).predict_proba(X_new)) < np.log(2) + 0.03


@pytest.mark.parametrize("concentration", [1.5, 1e7])
def test_counts_get_the_dispersion_that_they_have(concentration, rng):
    X = rng.integers(2, size=(3000, 2))
    rate = np.where(X[:, 0], 30, 10)
    truth = stats.nbinom(concentration, concentration / (concentration + rate))
    y = truth.rvs(random_state=rng)
    predictive = bm.GradientBoostingRegressor(likelihood=bm.Poisson).fit(X[:1000], y[:1000]).predictive(X[1000:])
    assert np.mean(predictive.sd / truth.std()[1000:]) == pytest.approx(1, abs=0.12)
    assert predictive.log_density(y[1000:]).mean() > truth.logpmf(y)[1000:].mean() - 0.06


@pytest.mark.parametrize("likelihood", [bm.Poisson, bm.Normal, bm.StudentT])
def test_small_targets_are_fitted_beside_huge_ones(likelihood, rng):
    X = np.column_stack([rng.integers(3, size=1000), rng.integers(2, size=1000)])
    rate = np.array([2e3, 4, 2e7])[X[:, 0]] * (1 + X[:, 1])
    y = rng.poisson(rate)
    fitted = bm.GradientBoostingRegressor(likelihood=likelihood).fit(X, y)
    for value in np.unique(rate):
        rows = rate == value
        assert fitted.predict(X[rows]).mean() == pytest.approx(y[rows].mean(), abs=0.3 * value**0.5)
        assert fitted.predictive(X[rows]).sd.mean() == pytest.approx(value**0.5, rel=0.5)
    np.testing.assert_allclose(list(fitted.staged_predict(X))[-1], fitted.predict(X))


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("n_rows", [16, 100])
def test_noise_gives_about_the_base_rate(kind, n_rows, rng):
    y, X_new, y_new = np.arange(n_rows) % 4 == 0, rng.normal(size=(1000, 3)), np.arange(1000) % 4 == 0
    losses = [log_loss(y_new, kind().fit(rng.normal(size=(n_rows, 3)), y).predict_proba(X_new)) for _ in range(5)]
    assert np.mean(losses) < stats.bernoulli(0.25).entropy() + 0.08


def test_calibration_leaves_adaboosts_vote_alone(rng):
    X = rng.normal(size=(100, 3))
    y = np.argmax(X + rng.gumbel(size=X.shape), 1)
    plain, calibrated = (bm.AdaBoostClassifier(calibrate=flag).fit(X, y) for flag in (False, True))
    X_new = rng.normal(size=(200, 3))
    np.testing.assert_array_equal(calibrated.decision_function(X_new), plain.decision_function(X_new))
    np.testing.assert_array_equal(calibrated.predict_proba(X_new).argmax(1), plain.predict(X_new))


def test_a_table_of_counts_equals_its_copies():
    X, y, counts = np.array([[0], [0], [1], [1]]), np.array([0, 1, 0, 1]), np.array([31, 9, 12, 48])
    weighted = bm.GradientBoostingClassifier().fit(X, y, counts).predict_proba(X)
    copied = bm.GradientBoostingClassifier().fit(X.repeat(counts, 0), y.repeat(counts)).predict_proba(X)
    np.testing.assert_allclose(weighted, copied)
    np.testing.assert_allclose(weighted[1:3, 1], [9 / 40, 48 / 60], atol=0.07)


def test_a_few_heavy_rows_of_noise_keep_their_error_bars(rng):
    X, y = rng.normal(size=(12, 3)), rng.normal(size=12)
    fitted = bm.GradientBoostingRegressor().fit(X, y, rng.integers(5, 30, 12))
    assert fitted.predictive(X).sd.min() > y.std() / 2
