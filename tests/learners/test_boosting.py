"""Boosted trees against exhaustive search, textbook recursions and simulated truth."""

import itertools

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

import bayesml as bm
from bayesml.learners.boosting import training

PLAIN = {"learning_rate": 1.0, "min_samples_leaf": 1, "early_stopping": False}


def one_tree(depth, prior=None, **settings):
    return bm.GradientBoostingRegressor(1, max_depth=depth, spread=False, prior=prior or bm.Flat(), **PLAIN | settings)


def exhaustive(X, residuals, weights, depth, ridge, least):
    """Each row's leaf value, from trying every threshold with blanks on either side."""

    def score(rows):
        return (weights[rows] @ residuals[rows]) ** 2 / (weights[rows].sum() + ridge)

    everyone = np.ones(len(X), bool)
    sides = [(x <= cut) | (np.isnan(x) & blanks) for x in X.T for cut in np.unique(x) for blanks in (False, True)]
    sides = [side for side in sides if min(weights[side].sum(), weights[~side].sum()) >= least]
    best = max(sides, key=lambda side: score(side) + score(~side), default=None)
    values = np.full(len(X), weights @ residuals / (weights.sum() + ridge))
    if depth and best is not None and score(best) + score(~best) > score(everyone):
        for side in (best, ~best):
            values[side] = exhaustive(X[side], residuals[side], weights[side], depth - 1, ridge, least)
    return values


@given(st.integers(0, 1000), st.sampled_from([0.0, 4.0]), st.sampled_from([1, 4]))
def test_a_tree_equals_an_exhaustive_search(seed, ridge, least):
    rng = np.random.default_rng(seed)
    X, y, weights = rng.normal(size=(60, 3)).round(1), rng.normal(size=60), rng.integers(1, 4, 60).astype(float)
    X[rng.random(X.shape) < 0.15] = np.nan
    prior = bm.Normal(0, ridge**-0.5) if ridge else None
    tree = one_tree(3, prior, min_samples_leaf=least, likelihood=lambda f: bm.Normal(f, 1.0)).fit(X, y, weights)
    centre = np.average(y, weights=weights)
    np.testing.assert_allclose(tree.predict(X), centre + exhaustive(X, y - centre, weights, 3, ridge, least), atol=1e-9)


@given(st.integers(0, 1000))
def test_a_split_of_levels_is_the_best_subset(seed):
    rng = np.random.default_rng(seed)
    levels = rng.choice(list("abcdef"), 80)
    y = rng.normal(size=80) + np.searchsorted(list("abcdef"), levels) % 2
    subsets = [np.isin(levels, part) for size in (1, 2, 3) for part in itertools.combinations("abcdef", size)]
    least = min(y[side].var() * side.sum() + y[~side].var() * (~side).sum() for side in subsets)
    assert np.sum((one_tree(1).fit({"x": levels}, y).predict({"x": levels}) - y) ** 2) == pytest.approx(least)


def test_infinity_is_not_missing():
    X = np.array([[3], [7], [np.inf], [np.nan]])
    np.testing.assert_allclose(one_tree(1).fit(X, [2, 2, 2, 9]).predict(X), [2, 2, 2, 9])
    np.testing.assert_allclose(one_tree(1).fit(X, [2, 2, 9, 2]).predict(X), [2, 2, 9, 2])


def test_quantiles_never_cross(rng):
    x = np.linspace(0, 1, 30)[:, None]
    predictive = (
        bm.GradientBoostingRegressor().fit(x, rng.normal(0, 0.01 + x[:, 0])).predictive(np.vstack([x, -x, 9 * x]))
    )
    assert (np.diff(predictive.quantile([0.05, 0.5, 0.95]), axis=0) > 0).all()


def test_many_levels_and_unseen_ones(rng):
    effects, codes = rng.normal(size=700), rng.integers(700, size=14_000)
    X = pd.DataFrame({"shop": [f"s{code}" for code in codes], "noise": rng.normal(size=len(codes))})
    fitted = bm.GradientBoostingRegressor(spread=False).fit(X, effects[codes] + rng.normal(0, 0.5, len(codes)))
    assert np.std(fitted.predict(X) - effects[codes]) < 0.25
    assert abs(fitted.predict({"shop": ["new"], "noise": [0.0]})[0]) < 0.5
    assert fitted.feature_importances_[0] > 0.9


def test_deep_trees_fit_every_row(rng):
    X, y = np.array(list(itertools.product([0, 1], repeat=9))), rng.normal(size=512)
    np.testing.assert_allclose(one_tree(9).fit(X, y).predict(X), y, atol=1e-9)


def test_shards_give_the_same_trees(rng, monkeypatch):
    X = pd.DataFrame(rng.normal(size=(900, 16))).assign(level=rng.choice(list("abcdef"), 900))
    y = X[0] * X[1] + (X["level"] > "c") > 0.5
    learner = bm.GradientBoostingClassifier(5, early_stopping=False)
    alone = learner.fit(X, y).predict_proba(X)
    monkeypatch.setattr(training, "CELLS_PER_SHARD", 100)
    monkeypatch.setattr(training, "CORES", 3)
    np.testing.assert_allclose(learner.fit(X, y).predict_proba(X), alone, atol=1e-12)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_classifier_is_as_good_as_scikit_learns(n_classes, rng):
    X = rng.normal(size=(6000, 5))
    y = np.argmax(2 * np.sin(X[:, :n_classes] * 2) * X[:, 4:] + rng.gumbel(size=(6000, n_classes)), 1)
    ours, theirs = bm.GradientBoostingClassifier(), HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    losses = [log_loss(y[3000:], m.fit(X[:3000], y[:3000]).predict_proba(X[3000:])) for m in (ours, theirs)]
    assert losses[0] < 1.02 * losses[1]
    *_, last = stages = list(ours.staged_predict_proba(X[:9]))
    np.testing.assert_allclose(last, ours.predict_proba(X[:9]))
    assert len(stages) == ours.n_estimators_ < len(ours.validation_loss_) < 1000


def test_noise_stops_at_once_and_sampling_is_seeded(rng):
    X, y = rng.normal(size=(1000, 4)), rng.normal(size=1000)
    assert bm.GradientBoostingRegressor().fit(X, y).n_estimators_ < 3
    learner = bm.GradientBoostingRegressor(20, spread=False, early_stopping=False, subsample=0.5, colsample=0.5)
    first, again, other = (learner.set_params(random_state=seed).fit(X, X[:, 0]).predict(X) for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    assert np.corrcoef(first, X[:, 0])[0, 1] > 0.95


@pytest.mark.parametrize("unit", [1.0, 1e-150, 1e150])
def test_error_bars_follow_the_noise(unit, rng):
    X = rng.uniform(-1, 1, (8000, 3))
    mean, sd = np.sin(3 * X[:, 0]), np.exp(X[:, 1]) / 3
    y = rng.normal(mean, sd)
    predictive = bm.GradientBoostingRegressor().fit(X[:4000], unit * y[:4000]).predictive(X[4000:])
    (lower, upper), y, mean, sd = np.divide(predictive.interval(0.9), unit), y[4000:], mean[4000:], sd[4000:]
    for rows in (sd < 0.33, sd >= 0.33):
        assert np.mean(((lower < y) & (y < upper))[rows]) == pytest.approx(0.9, abs=0.03)
    assert predictive.log_density(unit * y).mean() + np.log(unit) > stats.norm.logpdf(y, mean, sd).mean() - 0.07
    np.testing.assert_allclose((predictive.sample(4000) / unit).std(0)[:20], predictive.sd[:20] / unit, rtol=0.1)
    with pytest.raises(ValueError, match="boosting has none"):
        predictive.mean_sd  # noqa: B018


def test_without_spread(rng):
    X, y = rng.normal(size=(500, 2)), rng.normal(size=500)
    assert np.ptp(bm.GradientBoostingRegressor(spread=False).fit(X, y).predictive(X).sd) < 1e-12
    bare = bm.GradientBoostingRegressor(3, spread=False, early_stopping=False)
    with pytest.raises(ValueError, match="spread=True"):
        bare.fit(X, y).predictive(X)
    table = bm.compare({"bare": bare, "full": bm.GradientBoostingRegressor(3)}, X, y, cv=2).table
    assert table["log_loss"].isna().tolist() == [True, False]


@pytest.mark.parametrize("likelihood", [bm.StudentT(3), bm.StudentT, lambda f: bm.StudentT(3, f, 0.2), bm.Laplace])
def test_heavy_tails_resist_outliers(likelihood, rng):
    X = rng.uniform(-2, 2, (1000, 2))
    truth = 100 + 3 * np.sin(2 * X[:, 0])
    y = truth + rng.normal(0, 0.2, 1000) + 300 * (rng.random(1000) < 0.05)
    assert np.median(np.abs(bm.GradientBoostingRegressor(likelihood=likelihood).fit(X, y).predict(X) - truth)) < 0.15


@pytest.mark.parametrize("likelihood", [bm.Poisson, "poisson", bm.NegativeBinomial(1, 50)])
def test_counts(likelihood, rng):
    X = rng.integers(4, size=(1000, 1))
    y, learner = rng.poisson(10.0 ** X[:, 0]), bm.GradientBoostingRegressor(likelihood=likelihood)
    np.testing.assert_allclose(learner.fit(X, y).predict(np.arange(4)[:, None]), [1, 10, 100, 1000], rtol=0.25)
    assert np.isfinite(learner.predictive(X).log_density(y)).all()
    with pytest.raises(ValueError, match=r"y is -1 in row 7"):
        learner.fit(X, np.where(np.arange(1000) == 7, -1, y))


class Gumbel(bm.Distribution):
    loc: float = 0.0
    scale: float = 1.0

    def log_density(self, value):
        z = (value - self.loc) / self.scale
        return -z - jnp.exp(-z) - jnp.log(self.scale)


def test_one_distribution_serves_fit_and_boosting(rng):
    x = rng.integers(2, size=1000)
    y = rng.gumbel(3.0 * x)
    truth = [-np.log(np.mean(np.exp(-y[x == value]))) for value in (0, 1)]
    model = bm.Model({"loc": bm.Flat(shape=2)}, lambda p, X: Gumbel(p["loc"][X["x"]]))
    np.testing.assert_allclose(bm.fit(model, {"x": x}, y, "mle").estimate["loc"], truth, atol=1e-6)
    boosted = bm.GradientBoostingRegressor(300, likelihood=lambda f: Gumbel(f), spread=False, early_stopping=False).fit(
        {"x": x}, y
    )
    np.testing.assert_allclose(boosted.predict({"x": [0, 1]}), truth, atol=1e-6)
    learned_scale = bm.GradientBoostingRegressor(likelihood=Gumbel).fit({"x": x}, 10 * y)
    np.testing.assert_allclose(learned_scale.predict({"x": [0, 1]}) / 10, truth, atol=0.1)


@given(st.integers(0, 1000))
def test_adaboost_is_the_textbook_recursion(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 3))
    y = np.where(X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(0, 0.3, 100) > 0, 1, -1)
    weights, errors, total = np.full(100, 0.01), [], 0
    for _ in range(8):
        votes = DecisionTreeClassifier(max_depth=1).fit(X, y, weights).predict(X)
        errors.append(weights[votes != y].sum())
        total = total + (step := np.log(1 / errors[-1] - 1) / 2) * votes
        weights *= np.exp(-step * y * votes)
        weights /= weights.sum()
    fitted = bm.AdaBoostClassifier(8, calibrate=False).fit(X, y)
    np.testing.assert_allclose(fitted.estimator_errors_, errors, rtol=1e-9)
    np.testing.assert_allclose(fitted.estimator_weights_, np.log(1 / np.array(errors) - 1) / 2, rtol=1e-9)
    np.testing.assert_allclose(fitted.predict_proba(X)[:, 1], expit(2 * total), rtol=1e-8)


def test_adaboost_stops_at_a_perfect_or_useless_tree(rng):
    perfect = bm.AdaBoostClassifier().fit([[0], [1], [2], [3]], list("aabb"))
    assert (perfect.n_estimators_, perfect.predict([[0], [3]]).tolist()) == (1, ["a", "b"])
    assert bm.AdaBoostClassifier().fit([[0], [0], [1], [1]], list("abab")).n_estimators_ == 1
    X = rng.normal(size=(100, 3))
    assert bm.AdaBoostClassifier(max_depth=2).fit(X, X.argmax(1)).score(X, X.argmax(1)) == 1


def test_squared_blend_reaches_least_squares_with_alike_predictors(rng):
    X = rng.normal(size=(200, 1)) + 0.02 * rng.normal(size=(200, 5))
    y, weights = X @ rng.normal(size=5) + rng.normal(0, 0.1, 200), rng.integers(3, size=200)
    predictors = [LinearRegression().fit(X, X[:, 0]), *(lambda X, j=j: X[:, j] for j in range(1, 5))]
    blend = clone(bm.LinearBlend(predictors)).fit(X, y, weights)
    np.testing.assert_allclose(
        blend.weights_, LinearRegression(fit_intercept=False).fit(X, y, weights).coef_, atol=1e-6
    )
    assert np.count_nonzero(blend.set_params(n_steps=1).fit(X, y).weights_) == 1


def test_exponential_blend_reaches_the_optimum(rng):
    X = rng.normal(size=(300, 3))
    y = np.where(X.sum(1) + rng.normal(size=300) > 0, "yes", "no")
    stumps = [DecisionTreeClassifier(max_depth=1).fit(X * row, y) for row in np.eye(3)]
    margins = np.array([np.where(stump.predict(X) == y, 1, -1) for stump in stumps])
    best = scipy.optimize.minimize(lambda w: np.exp(-w @ margins).mean(), np.zeros(3), tol=1e-10).x
    blend = bm.LinearBlend(stumps, "exponential").fit(X, y)
    np.testing.assert_allclose(blend.weights_, best, atol=1e-5)
    assert blend.score(X, y) == np.mean(best @ margins > 0)


@pytest.mark.parametrize(
    "setting",
    [
        {"max_depth": 0},
        {"learning_rate": 0},
        {"subsample": 2},
        {"prior": 1.0},
        {"likelihood": "l2"},
        {"n_estimators": 0},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        bm.GradientBoostingRegressor(**setting).fit([[0], [1]], [0, 1])
