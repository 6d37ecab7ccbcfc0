"""What a declared likelihood sees of a table: groups by value, the features it is told, and no other columns."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import bayesml as bm
from bayesml.data.source import read_source
from bayesml.data.table import traceable
from bayesml.inference.reading import read_for
from bayesml.numerics.precision import float64

YEARS, TEAMS = np.array([2009, -3, 2005, 2009, 2001]), np.array(["b", "a", "c", "a", "b"])
EFFECTS = np.array([1.0, 2.0, 4.0, 8.0])
BY_YEAR, CODES = EFFECTS[[3, 0, 2, 3, 1]], np.array([3, 0, 2, 3, 1])
ROWS = {
    "year": YEARS,
    "home": TEAMS,
    "away": ["b", "c", "d", "d", "c"],
    "x": np.array([2009.0, 0, 0, 1, 2001]),
    "day": pd.to_datetime(["2020-01-01", "2020-01-03", "2020-01-02", "2020-01-03", "2020-01-01"]),
    "dose": pd.Categorical(["low", "high", "mid", None, "low"], ["low", "mid", "high"], ordered=True),
}


@float64
def seen(term, groups=("year", "home", "day"), rows=ROWS):
    """What `term(u, X)` comes to in a likelihood that was fitted to `ROWS`, with `u` at `EFFECTS`."""
    prior = {"u": bm.Normal(shape=4)} | {name: bm.Normal(per=name) for name in groups}
    model = bm.Model(prior, lambda p, X: bm.Normal(term(p["u"], X) * 1.0, 1))
    X, _ = read_for(model, ROWS, np.zeros(5), None).schema.rows_to_predict(read_source(rows))
    return jax.jit(lambda u, X: model.observe({"u": u}, X).loc)(EFFECTS, traceable(X))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (lambda u, X: X["home"] == "a", TEAMS == "a"),
        (lambda u, X: X["home"][::-1] != "a", TEAMS[::-1] != "a"),
        (lambda u, X: (X["home"].reshape(-1, 1) == "a")[:, 0], TEAMS == "a"),
        (lambda u, X: X["home"] == X["away"], [1, 0, 0, 0, 0]),
        (lambda u, X: X["away"] != X["home"], [0, 1, 1, 1, 1]),
        (lambda u, X: X["dose"] >= "mid", [0, 1, 1, 0, 0]),
        (lambda u, X: X["year"] == 2009, YEARS == 2009),
        (lambda u, X: X["year"] == 1, 0 * YEARS),
        (lambda u, X: X["x"] == X["year"], [1, 0, 0, 0, 1]),
        (lambda u, X: (X["year"] < 0) + u[X["year"]], (YEARS < 0) + BY_YEAR),
        (lambda u, X: u[1] * X["year"] - (2000 - X["year"]) / 2, 2 * YEARS - (2000 - YEARS) / 2),
        (lambda u, X: np.arange(5) * X["year"][:, None][:, 0], np.arange(5) * YEARS),
        (lambda u, X: jnp.abs(X["year"].values) + X["year"].codes, abs(YEARS) + CODES),
        (lambda u, X: X["day"] > pd.Timestamp("2020-01-02"), [0, 1, 0, 1, 0]),
        (lambda u, X: X["day"] - np.datetime64("2020-01-01"), [0, 2, 1, 2, 0]),
        (lambda u, X: jax.jit(lambda X: X["home"] == "c")(X), TEAMS == "c"),
        (lambda u, X: jax.vmap(lambda row: row["x"] * (row["home"] == "b"))(X), [2009, 0, 0, 0, 2001]),
    ],
)
def test_a_group_acts_by_value(term, expected):
    assert_allclose(seen(term), expected)


@pytest.mark.parametrize(
    "look_up",
    [
        lambda u, g: jnp.outer(u, u)[g, 0],
        lambda u, g: jnp.outer(u, u)[0, g.astype(int)],
        lambda u, g: u[g[:, None]][:, 0],
        lambda u, g: jnp.take(u, g),
        lambda u, g: jnp.take_along_axis(u, jnp.reshape(g, -1), 0),
        lambda u, g: u.at[g].get(mode="clip"),
        lambda u, g: jax.nn.one_hot(g, 4) @ u,
        lambda u, g: (jax.ops.segment_sum(u[g], g, 4) / jnp.bincount(g, length=4))[g],
        lambda u, g: jax.jit(lambda g: u[g])(g),
        lambda u, g: jax.vmap(lambda g: u[g])(g),
        lambda u, g: jax.lax.scan(lambda carry, g: (carry, u[g]), 0.0, g)[1],
    ],
)
def test_a_group_is_codes_as_an_index(look_up):
    assert_allclose(seen(lambda u, X: look_up(u, X["year"])), BY_YEAR)


@pytest.mark.parametrize(
    "term",
    [
        lambda u, X: jnp.log(X["year"]),
        lambda u, X: X["year"].astype(float),
        lambda u, X: jnp.subtract(X["year"], 2000),
        lambda u, X: jnp.where(jnp.less(X["year"], 2003), 1, 2),
        lambda u, X: u[jnp.isin(X["year"], jnp.array([2001, 2005])).astype(int)],
        lambda u, X: u[jnp.searchsorted(jnp.array([2001, 2005]), X["year"])],
        lambda u, X: jax.jit(lambda year: u[0] * year)(X["year"]),
        lambda u, X: bm.Normal(X["year"], 1).loc,
        lambda u, X: X["home"] - 1,
    ],
)
def test_codes_are_never_taken_for_values(term):
    with pytest.raises(ValueError, match=r"per=.*\.codes"):
        seen(term)


def test_a_new_level_has_its_value_but_no_place():
    assert_allclose(seen(lambda u, X: X["year"] - 2000, ["year"], {"year": [2030, 2001]}), [30, 1])
    assert_allclose(seen(lambda u, X: X["home"] == "a", [], {"home": ["z", "a"]}), [0, 1])
    with pytest.raises(ValueError, match="'dose' has a level that the training data lacked"):
        seen(lambda u, X: X["dose"] > "low", [], {"dose": ["none"]})


def test_a_jitted_helper_follows_the_levels_of_each_fit():
    is_b = jax.jit(lambda X: X["g"] == "b")
    model = bm.Model({"w": bm.Normal()}, lambda p, X: bm.Normal(p["w"] * is_b(X), 1))
    for other in "ac":
        assert_allclose(bm.Regressor(model, "mle").fit({"g": ["b", other]}, [3, 7]).posterior_.estimate["w"], 3)


def test_slopes_on_a_group_column(rng):
    year = rng.choice([2001, 2005, 2009], 60)
    design = np.column_stack([year - 2000, year == 2005])
    y = rng.normal(design @ [3, -2])
    model = bm.Model(
        {"b": bm.Flat(shape=2), "u": bm.Normal(0, 1e-5, per="year")},
        lambda p, X: bm.Normal(p["b"][0] * (X["year"] - 2000) + p["b"][1] * (X["year"] == 2005) + p["u"][X["year"]], 1),
    )
    fitted, slopes = bm.Regressor(model, "map").fit({"year": year}, y), np.linalg.lstsq(design, y)[0]
    assert_allclose(fitted.posterior_.estimate["b"], slopes, atol=1e-5)
    assert_allclose(fitted.predict({"year": [2020, 2005]}), [[20, 0], [5, 1]] @ slopes, atol=1e-3)


ARMS, ORDER = ["control", "B", "control"], ["unused", "control", "B"]


@pytest.mark.parametrize(
    "arms",
    [
        pd.Categorical(ARMS, ORDER, ordered=True),
        pd.Series(pd.Categorical(ARMS, ORDER)),
        pl.Series(ARMS, dtype=pl.Enum(ORDER)),
        pa.table({"arm": pd.Categorical(ARMS, ORDER, ordered=True)})["arm"],
    ],
    ids=["ordered", "unordered", "enum", "arrow"],
)
def test_a_declared_order_is_kept(arms):
    model = bm.Model({"r": bm.Beta(1, 1, per="arm")}, lambda p, X: bm.Binomial(1000, p["r"][X["arm"]]))
    posterior = bm.Regressor(model, "map").fit({"arm": arms}, [90, 125, 110]).posterior_
    assert_allclose(posterior.estimate["r"], [0.1, 0.125], atol=1e-6)
    assert list(posterior.summary().index) == ["r[control]", "r[B]"]


def rates(features):
    def likelihood(p, X):
        return bm.Poisson(X["exposure"] * jnp.exp(X @ p["w"]))

    return bm.Model({"w": bm.Flat(shape="features")}, likelihood, features=features)


def test_features_say_what_is_swept(rng):
    X = pd.DataFrame({"a": rng.normal(size=80), "exposure": rng.uniform(1, 9, 80), "b": rng.normal(size=80)})
    y = rng.poisson(X["exposure"] * np.exp(0.5 * X["a"]))
    with pytest.raises(ValueError, match=r"'exposure' by name.*features=\['a', 'b'\]"):
        bm.Regressor(rates(None), "map").fit(X, y)
    assert read_for(rates("all"), X, y, None).axes["features"] == ["a", "exposure", "b"]
    fitted = bm.Regressor(rates(["b", "a"]), "mle").fit(X, y)
    assert_allclose(X[["b", "a"]].T @ (y - fitted.predict(X)), 0, atol=1e-4)  # the likelihood equations
    assert_allclose(fitted.predict(X), X["exposure"] * np.exp(X[["b", "a"]] @ fitted.posterior_.estimate["w"]))
    assert_allclose(fitted.predict(X.to_numpy()), fitted.predict(X))
    for features, message in [(["a", "c"], "names 'c'"), ("a", "a list"), (["a", "a"], "different")]:
        with pytest.raises(ValueError, match=message):
            read_for(rates(features), X, y, None)
    sized = bm.Model({"w": bm.Normal(shape=3)}, rates(None).likelihood)
    with pytest.raises(ValueError, match="'exposure' by name"):
        read_for(sized, X, y, None)


def test_columns_that_are_never_read_are_neither_checked_nor_required(rng):
    x = rng.normal(size=120)
    junk = {"id": [f"r{n}" for n in range(120)], "price": ["$5", "$6"] * 60, "gaps": np.full(120, np.nan)}
    X = pd.DataFrame(junk | {"tags": [[1], [1, 2]] * 60, "x": x})
    line = bm.Model({"w": bm.Normal()}, lambda p, X: bm.Normal(p["w"] * X["x"], 1))
    fitted = bm.Regressor(line, "mle").fit(X, 2 * x, sample_weight=np.arange(120) % 3)
    assert_allclose(fitted.predict({"x": [1, 2]}), [2, 4])
    assert read_for(line, {"sites": [1, 2], "x": x}, x, None).table.names == ("x",)
    assert list(fitted.feature_names_in_) == list(X.columns)
    level = bm.Regressor(bm.Model(line.prior, lambda p, X: bm.Normal(p["w"], 1)), "mle").fit(X, x)
    assert_allclose(level.predict({"other": [1, 2, 3]}), np.full(3, x.mean()))
