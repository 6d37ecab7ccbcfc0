"""Boosted trees keep only the thresholds at which they split."""

import numpy as np
import pandas as pd
import pytest

import bayesml as bm
from bayesml.learners.boosting import adaboost, gradient


def test_a_stump_keeps_one_threshold(rng):
    X = rng.normal(size=(40, 3))
    fitted = bm.GradientBoostingRegressor(1, max_depth=1, early_stopping=False, spread=False).fit(X, X[:, 1] > 0)
    edges = np.concatenate([feature.edges for feature in fitted.ensemble_.binning.features])
    assert edges.tolist() == pytest.approx([(X[X[:, 1] < 0, 1].max() + X[X[:, 1] > 0, 1].min()) / 2])


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("make", [bm.GradientBoostingRegressor, bm.GradientBoostingClassifier, bm.AdaBoostClassifier])
def test_dropping_the_others_changes_no_prediction(make, rng, monkeypatch):
    def rows(count, n_levels):
        X = pd.DataFrame({"a": rng.normal(size=count), "b": rng.integers(9, size=count) * 1.0})
        return X.mask(rng.random(X.shape) < 0.15).assign(group=pd.Categorical(rng.integers(n_levels, size=count)))

    def outputs():
        fitted = make(20).fit(X, y if make is bm.GradientBoostingRegressor else y > 0)
        count = sum(len(feature.edges) for feature in fitted.ensemble_.binning.features)
        if make is bm.GradientBoostingRegressor:
            return count, [fitted.predict(new), fitted.predictive(new).sd]
        return count, fitted.predict_proba(new)

    X, new = rows(600, 20), rows(2000, 24)
    y = rng.normal(X["a"].fillna(2) - X["b"].fillna(0) / 4 + X["group"].cat.codes % 2, 0.2 + X["b"].fillna(8) / 4)
    fewer, found = outputs()
    for module in (adaboost, gradient):
        monkeypatch.setattr(module, "with_used_edges", lambda fitted: fitted)
    every, expected = outputs()
    assert fewer < every
    np.testing.assert_array_equal(found, expected)
