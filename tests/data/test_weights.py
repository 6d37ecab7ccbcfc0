"""Weights are counts, so weights that sum to one would say that there is one row."""

import numpy as np
import pytest
from estimators import ESTIMATORS, LINE, data_for
from sklearn.base import clone

import bayesml as bm

WITH_PRIORS = [each for each in ESTIMATORS.values() if hasattr(each, "method") or hasattr(each, "prior")]


@pytest.mark.parametrize("estimator", [*WITH_PRIORS, bm.MatrixFactorization(1)], ids=lambda each: type(each).__name__)
def test_shares_are_refused_under_a_prior(estimator):
    X, y = data_for(estimator)
    with pytest.raises(ValueError, match=r"counts of rows.* 60 rows are worth 1 .*sample_weight.mean\(\)"):
        clone(estimator).fit(X, y, sample_weight=np.full(60, 1 / 60))


def test_the_mle_few_rows_and_zeros_are_let_be(rng):
    X, shares = rng.normal(size=(300, 1)), rng.dirichlet(np.ones(300))
    y, mle = 2 * X[:, 0] + rng.normal(size=300), bm.LinearRegression(method="mle", fit_intercept=False)
    assert mle.fit(X, y, shares).coef_ == pytest.approx(shares @ (X[:, 0] * y) / (shares @ X[:, 0] ** 2))
    with pytest.raises(ValueError, match="counts of rows"):
        bm.fit(LINE, X, y, "map", sample_weight=shares)
    ridge = bm.LinearRegression(bm.Normal(0, 1), noise=1.0, fit_intercept=False)
    for weights in (np.r_[np.full(20, 0.01), np.zeros(280)], np.r_[np.ones(25), np.zeros(275)]):
        assert ridge.fit(X, y, weights).coef_ == pytest.approx(weights @ (X[:, 0] * y) / (1 + weights @ X[:, 0] ** 2))
