"""Streams in an awkward order, and targets far from zero."""

import numpy as np
import pytest
from helpers import ESTIMATORS, targets

import bayesml as bm


def feed(estimator, X, y, cuts):
    options = {"classes": np.unique(y)} if isinstance(estimator, bm.LogisticRegression) else {}
    for rows in np.split(np.arange(len(y)), cuts):
        before = vars(estimator).get("posterior_")
        try:
            estimator.partial_fit(X[rows], y[rows], **options)
        except ValueError:
            assert estimator.posterior_ is before
            raise
    return estimator


@pytest.mark.parametrize(
    ("kind", "level", "n_rows", "size"),
    [
        ("logistic", 0, 3000, 100),
        ("logistic", 0, 120, 1),
        ("logistic", -4, 3000, 100),
        ("logistic", 3, 3000, 50),
        ("multiclass", 0, 600, 50),
        ("poisson", 0, 3000, 100),
    ],
)
def test_a_stream_sorted_by_y_is_refused(kind, level, n_rows, size, rng):
    X = rng.normal(size=(n_rows, 2))
    y = targets(kind, X[:, 0] + level, rng)
    order = np.argsort(y, kind="stable")
    with pytest.raises(ValueError, match=r"sorted by y.*shuffled"):
        feed(ESTIMATORS[kind](), X[order], y[order], range(size, n_rows, size))


@pytest.mark.parametrize("kind", ["logistic", "poisson"])
@pytest.mark.parametrize(
    ("first", "last", "cuts"),
    [(-5.5, -5.5, range(100, 3000, 100)), (0, 0, [1, 2, 3, 5, 9, 500]), (-4, 0, range(100, 3000, 100))],
    ids=["rare", "tiny first batches", "drifting"],
)
def test_a_sound_stream_is_not_refused(kind, first, last, cuts, rng):
    X = rng.normal(size=(3000, 2))
    y = targets(kind, X[:, 0] + np.linspace(first, last, 3000), rng)
    fits = feed(ESTIMATORS[kind](), X, y, cuts), ESTIMATORS[kind]().fit(X, y)
    stream, whole = (-fitted.predictive(X).log_density(y).mean() for fitted in fits)
    assert stream < 1.1 * whole
    assert not fits[0].posterior_.doubts


@pytest.mark.parametrize("method", ["auto", "map"])
@pytest.mark.parametrize("cuts", [[], [1], [1, 2, 3], [10], [2, 10, 11]], ids=str)
@pytest.mark.parametrize("noise", [0.5, 0.02])
def test_a_target_far_from_zero_is_like_any_other(method, cuts, noise, rng):
    """The first ten rows are one row, ten times over."""
    rows = np.maximum(np.arange(400), 9)
    X = rng.normal(size=(400, 2))[rows]
    y = X @ [2, 3] + rng.normal(0, noise, 400)[rows]
    near = bm.LinearRegression(method=method).fit(X, y)
    far = feed(bm.LinearRegression(method=method), X, 1.7e12 + y, cuts)
    assert far.posterior_.estimate["noise"] == pytest.approx(near.posterior_.estimate["noise"], rel=0.01)
    np.testing.assert_allclose(far.coef_, near.coef_, atol=noise / 200)
    assert not far.posterior_.doubts
