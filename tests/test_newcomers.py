"""The mistakes of a first day, each of which must be named."""

import numpy as np
import pandas as pd
import pytest

import bayesml as bm


def test_a_prior_that_asks_for_the_data():
    with pytest.raises(ValueError, match=r"prior of 'w' must be a function of p alone.*in the likelihood"):
        bm.Model({"w": lambda p, X: bm.Normal(0, 1)}, lambda p, X: bm.Normal(p["w"], 1))
    with pytest.raises(ValueError, match="is a class"):
        bm.Model({"w": bm.Normal}, lambda p, X: bm.Normal(p["w"], 1))
    with pytest.raises(ValueError, match="must take two arguments"):
        bm.Model({"w": bm.Normal(0, 1)}, lambda p: bm.Normal(p["w"], 1))


@pytest.mark.parametrize(
    "model",
    [
        bm.Model({"shares": bm.Dirichlet(1, shape=5)}, lambda p, X: bm.Categorical(p["shares"])),
        bm.Model({"cuts": bm.Ordered(bm.Normal(0, 3), shape=4)}, lambda p, X: bm.OrderedLogistic(0.0, p["cuts"])),
    ],
)
def test_ratings_that_are_counted_from_one(model):
    with pytest.raises(ValueError, match=r"y is 5.0 in row 2.*5 classes from 0 to 4.*subtract 1"):
        bm.fit(model, None, [1, 3, 5, 4])


@pytest.mark.parametrize(
    "estimator", [bm.LinearRegression(), bm.GaussianProcessRegressor(), bm.GradientBoostingRegressor(5)]
)
def test_a_constant_target_is_named_by_an_estimator(estimator, rng):
    X = rng.normal(size=(20, 2))
    with pytest.warns(UserWarning, match="y is constant: it is 3 in every row"):
        estimator.fit(X, np.full(20, 3))
    np.testing.assert_allclose(estimator.predict(X), 3)


@pytest.mark.parametrize("n_rows", [10, 1000])
@pytest.mark.parametrize("how", ["fit", "partial_fit"])
def test_counts_that_are_all_zero_predict_about_half_an_event(how, n_rows, rng):
    X = rng.normal(size=(n_rows, 2))
    assert 0.25 < getattr(bm.PoissonRegression(), how)(X, np.zeros(n_rows)).predict(X).sum() < 1.5


def test_a_constant_target_is_named_where_it_leaves_no_estimate(rng):
    frame = pd.DataFrame({"x": rng.normal(size=20), "y": 3.0})
    model = bm.Model({"m": bm.Normal(0, 5), "s": bm.HalfNormal(1)}, lambda p, X: bm.Normal(p["m"], p["s"]))
    for call in (lambda: bm.fit(bm.formula("y ~ x"), frame), lambda: bm.fit(model, None, frame["y"], "map")):
        with pytest.raises(bm.NoEstimateError, match="y is constant"):
            call()
