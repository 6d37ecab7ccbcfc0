"""From text and columns to a model with numbers. Nothing here is fitted."""

import itertools
import re

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate

import bayesml as bm
from bayesml.data.source import read_source
from bayesml.inference.reading import declared_for
from bayesml.models.multilevel.smooth import Smooth

_rng = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "y": _rng.normal(size=120),
        "x": _rng.normal(size=120),
        "dose": _rng.uniform(1, 2, 120),
        "a": _rng.choice(list("pqr"), 120),
        "b": _rng.choice(["no", "yes"], 120),
        "g": _rng.integers(8, size=120),
    }
)


def read(text, rows=ROWS, *arguments, sample_weight=None, **options):
    model = bm.formula(text, *arguments, **options)
    return declared_for(model, rows, model.likelihood.left_side(rows), sample_weight)


def design(text, rows=ROWS):
    data = read(text, rows)[1]
    return data.axes["features"], np.asarray(data.table.encoded(("coef",)))


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("x + a", "x a=q a=r"),
        ("0 + a + b", "a=p a=q a=r b=yes"),
        ("a - 1", "a=p a=q a=r"),
        ("x * b", "x b=yes x:b=yes"),
        ("b:x", "b=no:x b=yes:x"),
        ("b / a", "b=yes b=no:a=q b=no:a=r b=yes:a=q b=yes:a=r"),
        ("x:dose + x + x", "x x:dose"),
        ("C(g > 3) + s(x) + offset(dose)", "g>3=1 x"),
    ],
)
def test_terms_are_named_and_coded_as_in_r(right, names):
    assert [name.replace(" ", "") for name in design(f"y ~ {right}")[0]] == names.split()


@given(st.lists(st.lists(st.sampled_from("abx"), min_size=1, unique=True), min_size=1, max_size=4), st.booleans())
def test_any_sum_of_products_spans_what_patsy_s_does(products, has_intercept):
    right = " + ".join([str(int(has_intercept)), *map(":".join, products)])
    theirs = np.asarray(patsy.dmatrix(right, ROWS))
    ours = np.column_stack([design(f"y ~ {right}")[1], np.ones((len(ROWS), int(has_intercept)))])
    assert ours.shape == theirs.shape
    assert_allclose(ours @ np.linalg.lstsq(ours, theirs)[0], theirs, atol=1e-9)


def test_expressions_and_odd_names():
    rows = ROWS.assign(**{"body mass": ROWS["dose"], "Sepal.Width": ROWS["x"], "a|b~c": ROWS["x"] ** 3})
    names, matrix = design("y ~ log(`body mass`) + I(Sepal.Width^2 + 1) + `a|b~c` + I(a == 'q') + {x / 2}", rows)
    assert names == ["log(body mass)", "I(Sepal.Width ** 2 + 1)", "a|b~c", "I(a == 'q')", "x / 2"]
    x = ROWS["x"]
    assert_allclose(matrix.T, [np.log(ROWS["dose"]), x**2 + 1, x**3, ROWS["a"] == "q", x / 2])


@pytest.mark.parametrize(
    ("groups", "shapes"),
    [
        ("(1 | g)", {"sd_g": (), "effect_g": (8,)}),
        ("(x | g)", {"sd_g": (2,), "corr_g": (2, 2), "effect_g": (8, 2)}),
        ("(x || g)", {"sd_g": (2,), "effect_g": (8, 2)}),
        ("(0 + a | g)", {"sd_g": (3,), "corr_g": (3, 3), "effect_g": (8, 3)}),
        ("(0 + dose | g) + (x | g)", {"sd_g": (3,), "corr_g": (2, 2), "effect_g": (8, 3)}),
        ("(1 | a/b)", {"sd_a": (), "effect_a": (3,), "sd_a:b": (), "effect_a:b": (6,)}),
        ("s(x, k=7)", {"coef": (1,), "sd_s(x)": (), "effect_s(x)": (5,)}),
    ],
)
def test_group_terms_have_their_parameters(groups, shapes):
    model, data = read(f"y ~ {groups}")
    found = {name: part.shape for name, part in bm.parameters.Layout.of(model.prior, data.axes).parameters.items()}
    assert found == {"intercept": (), "noise": ()} | shapes
    assert all(
        labels[0] == "intercept" for name, labels in data.axes.items() if "terms" in name and "0 + a" not in groups
    )


@pytest.mark.parametrize(
    ("text", "culprit", "message"),
    [
        ("y ~ x +* a", "+*", "incorrectly used"),
        ("y ~ log(x) + (1 | g", "(1", "never closed"),
        ("y ~ (1 | g) + x a", "x a", "Missing operator"),
        ("y ~ x + (x + | g)", "+ |", "not valid"),
        ("y ~ x | g", "|", "stands in brackets"),
        ("y ~ x + (1 | )", " )", "missing"),
        ("y ~ x:(1 | g)", "(1", "can only be added"),
        ("y ~ x + I(x +)", "I(", "not a valid expression"),
        ("y ~ x + __import__('os')", "__", "cannot compute"),
        ("y ~ x + I(x.real[0])", "I(", "cannot compute"),
        ("y ~ s(x, k=2)", "s(", "from 4 to 500"),
        ("y ~ x ~ a", "~ a", "one ~"),
        ("y ~ 2:x", "2", "To scale"),
        ("y ~ .", ".", "List them"),
    ],
)
def test_a_syntax_error_points_at_its_place(text, culprit, message):
    with pytest.raises(ValueError, match=re.escape(message)) as caught:
        bm.formula(text)
    shown, caret = str(caught.value).splitlines()[-2:]
    assert shown.strip() == text
    assert shown[caret.index("^") :].startswith(culprit)


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        ("y ~ Dose", {}, "no such column. Did you mean 'dose'"),
        ("y ~ x + (1 | a)", {"x": ROWS["x"].mask(ROWS.index < 3), "a": ROWS["a"].mask(ROWS.index == 7, " ")}, "4 rows"),
        ("y ~ x", {"y": ROWS["y"].mask(ROWS.index == 9)}, r"1 row has a blank in 'y', first row 9.*dropna"),
        ("y ~ log(x)", {}, r"log\(x\) is nan in row"),
        ("y ~ x", {"x": ROWS["x"].astype(str)}, "'x'.*numbers"),
        ("y ~ x + dose + z", {"z": 2 * ROWS["x"] + 1}, "cannot identify 'x', 'z':"),
        ("y ~ x + z", {"z": 0.1}, "cannot identify 'z': it never varies"),
        ("y ~ a", {"a": "p"}, "only level is 'p'"),
        ("y ~ (1 | g)", {"g": 1}, "one level"),
        ("y ~ (1 | g)", {"g": ROWS.index}, "each level has one row"),
        ("y ~ a + (1 | a)", {}, "a coefficient already"),
        ("y ~ (1 | g) + (1 | h)", {"h": ROWS["g"] + 1}, "just as 'h' does"),
        ("y ~ (1 | g) + (x | g)", {}, "'intercept' twice"),
        ("y ~ s(z)", {"z": ROWS["g"] % 3}, "4 distinct values"),
    ],
)
def test_bad_data_are_named(text, change, message):
    with pytest.raises(ValueError, match=message):
        read(text, ROWS.assign(**change))


@pytest.mark.parametrize(
    ("likelihood", "options", "y", "message"),
    [
        (bm.Poisson, {}, ROWS["y"], "Poisson takes counts"),
        (bm.Gamma, {}, ROWS["g"], "use hurdle="),
        (bm.Beta, {}, ROWS["dose"], "below 1"),
        (bm.Bernoulli, {}, ROWS["a"], "two values, but y has 3"),
        (bm.Binomial, {}, ROWS["g"], "needs trials="),
        (bm.Binomial, {"trials": 3}, ROWS["g"], "up to the trials"),
        (bm.OrderedLogistic, {}, ROWS["a"], "ordered categorical"),
        (bm.OrderedLogistic, {}, ROWS["a"].astype("category"), "ordered categorical"),
        (bm.Weibull, {"censored": "g"}, ROWS["dose"], "true or false"),
        (bm.Poisson, {"scale": "~ x"}, ROWS["g"], "no noise or concentration"),
        (bm.Normal, {"prior": {"coefs": bm.Normal()}}, ROWS["y"], "Did you mean 'coef'"),
        (bm.Normal, {"prior": {"noise": bm.Normal()}}, ROWS["y"], "is positive"),
        (lambda f, width: bm.Laplace(f, width), {}, ROWS["y"], "'width' needs a distribution"),
        ("poisson", {}, ROWS["g"], "must be a distribution"),
    ],
)
def test_a_likelihood_that_does_not_fit_is_refused(likelihood, options, y, message):
    with pytest.raises(ValueError, match=message):
        read("y ~ x", ROWS.assign(y=y), likelihood, **options)


def test_a_prior_of_one_s_own_lifts_the_refusal_of_collinear_terms():
    model, _ = read("y ~ x + I(2 * x)", prior={"coef": bm.Normal(0, 1)})
    assert model.prior["coef"].shape == ("features",)


def test_a_model_prints_rules_and_then_numbers():
    text = "y ~ x + (x | g)"
    before, after = repr(bm.formula(text)), repr(read(text)[0])
    for name in ("coef", "intercept", "noise", "sd_g", "corr_g", "effect_g", "y"):
        assert f"  {name} ~ " in before
        assert f"  {name} ~ " in after
    assert "unit" in before
    assert "unit" not in after
    assert f"Exponential({1 / ROWS['y'].std(ddof=0):.4g})" in after


def test_the_default_priors_follow_the_units():
    text = "y ~ x + s(dose) + (x | g)"
    plain, scaled = read(text)[0].prior, read(text, ROWS.assign(y=1e6 * ROWS["y"] + 1e9, x=ROWS["x"] / 50))[0].prior
    assert_allclose(scaled["coef"].scale / plain["coef"].scale, [5e7, 1e6])
    assert_allclose(plain["sd_g"].rate / scaled["sd_g"].rate, [1e6, 5e7])
    assert_allclose(scaled["sd_s(dose)"].scale / plain["sd_s(dose)"].scale, 1e6)


def test_other_frames_and_weights_read_the_same():
    text, weights = "y ~ a + s(x, k=6) + (dose | b:g)", np.arange(len(ROWS)) % 3
    model, data = read(text, ROWS.loc[ROWS.index.repeat(weights)])
    for rows in (ROWS[ROWS.columns[::-1]], pl.from_pandas(ROWS), ROWS.to_dict("list"), ROWS.astype({"a": "category"})):
        other_model, other = read(text, rows, sample_weight=weights)
        assert repr(other_model) == repr(model)
        assert other.axes == data.axes
        for ours, theirs in zip(other.table.arrays, data.table.arrays, strict=True):
            assert_allclose(np.repeat(ours, other.weights.astype(int), 0), theirs, atol=1e-7)


def test_levels_keep_their_declared_order_and_a_new_one_is_named():
    rows = ROWS.assign(a=pd.Categorical(ROWS["a"], list("rqp")))
    schema = read("y ~ a + (1 | b:g)", rows)[1].schema
    assert schema.feature_names == ["a=q", "a=p"]
    assert schema.encode(read_source({"a": "p", "b": "no", "g": 99}))[1] == {"b:g": ("no:99",)}
    with pytest.raises(bm.NoEstimateError, match=r"lacked \('z'\)"):
        schema.encode(read_source({"a": "z", "b": "no", "g": 1}))


@pytest.mark.parametrize("spread", [0.1, 3])
def test_a_smooth_s_prior_is_the_integral_of_its_squared_second_derivative(spread, rng):
    x = rng.lognormal(0, spread, 200)
    smooth = Smooth.learn("x", 8, {"x": x}, np.ones(200))
    corners = smooth.low + smooth.span * np.unique(smooth.knots)
    penalty = 0
    for low, high in itertools.pairwise(corners):
        grid = np.linspace(low, high, 401)
        bends = np.diff(smooth.matrix({"x": grid}), 2, 0) / (grid[1] - grid[0]) ** 2
        penalty += integrate.trapezoid(bends[:, :, None] * bends[:, None], grid[1:-1], axis=0)
    assert_allclose(penalty / penalty[0, 0], np.eye(6), atol=0.02)
    beyond = smooth.matrix({"x": x.max() + smooth.span * np.arange(3)})
    assert_allclose(np.diff(beyond, 2, 0), 0, atol=1e-9)
