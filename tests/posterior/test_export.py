import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayesml as bm


def by_own_name(group):
    return {variable.attrs.get("long_name", title): variable for title, variable in group.data_vars.items()}


def test_no_name_is_lost(rng):
    scalars = ["draw", "draw_", "chain", "m/s", "m_s", "w_dim_0", "row", "a_b"]
    prior = dict.fromkeys(scalars, bm.Normal()) | {
        "w": bm.Normal(shape=2),
        "u": bm.Normal(per="a/b"),
        "pairs": bm.Normal(shape=("features", "features")),
    }
    X = {name: rng.normal(size=6) for name in ("km/h", "km_h", "row", "draw")} | {"a/b": ["x", 1, "y/z"] * 2}
    model = bm.Model(prior, lambda p, X: bm.Normal(p["draw"] + p["u"][X["a/b"]] + X @ p["pairs"][0], 1))
    posterior = bm.checks.prior_draws(model, X, n=50)
    data = posterior.to_arviz(X, rng.normal(size=6))
    exported, constants = by_own_name(data.posterior), by_own_name(data.constant_data)
    assert list(exported) == list(prior)
    assert (exported["draw_"].name, exported["m_s"].name) == ("draw_", "m_s")
    for name, draws in posterior.draws.items():
        assert_array_equal(exported[name], draws)
    assert exported["u"].coords[exported["u"].dims[-1]].values.tolist() == ["1", "x", "y/z"]
    assert all(exported["pairs"].coords[dim].values.tolist() == list(X)[:4] for dim in exported["pairs"].dims[2:])
    assert list(constants) == list(X)
    assert_allclose(constants["row"], X["row"])
    assert len(az.summary(data, kind="stats")) == len(posterior.summary())


def test_labels_are_named_and_fractions_of_rows_refused(rng):
    X, y = rng.normal(size=(20, 1)), ["no", "yes"] * 10
    posterior = bm.NaiveBayes().fit(X, y).posterior_
    assert posterior.to_arviz(X, y).observed_data["y"].attrs["classes"] == ["no", "yes"]
    with pytest.raises(ValueError, match="fractional weight"):
        posterior.to_arviz(X, y, np.full(20, 1.5))
