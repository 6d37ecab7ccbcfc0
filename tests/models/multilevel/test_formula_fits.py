"""The engines against closed forms, quadrature and peers, and a formula through each interface."""

import dataclasses
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special, stats

import bayesml as bm
from bayesml.models.multilevel.likelihood import FormulaLikelihood


def grouped(n_groups=12, size=8, seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.arange(n_groups * size) % n_groups, rng.normal(size=n_groups * size)
    f = 0.5 + 0.6 * x + rng.normal(0, 0.8, n_groups)[g]
    sloped = f + rng.normal(0, 0.7, n_groups)[g] * x + rng.normal(0, 0.5, len(g))
    columns = {"g": g, "h": rng.integers(5, size=len(g)), "x": x, "f": f, "y": rng.normal(f, 0.7), "sloped": sloped}
    return pd.DataFrame(columns | {"won": 1 * (f + rng.logistic(size=len(g)) > 0), "count": rng.poisson(np.exp(f))})


ROWS = grouped()
LINE = bm.formula("y ~ x + (1 | g)")


def generically(model, rows, method):
    with mock.patch.object(FormulaLikelihood, "engine_for", return_value=None):
        return bm.fit(model, rows, method=method)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_the_mle_with_correlated_slopes_is_statsmodels_s():
    ours = bm.fit(bm.formula("sloped ~ x + (x | g)"), ROWS, method="mle")
    theirs = smf.mixedlm("sloped ~ x", ROWS, groups="g", re_formula="~x").fit(reml=False, gtol=1e-8)
    sd = ours.estimate["sd_g"]
    assert ours.diagnostics["log_likelihood"] == pytest.approx(theirs.llf, abs=1e-5)
    assert_allclose(ours.estimate["corr_g"] * np.outer(sd, sd), theirs.cov_re, atol=1e-3)
    assert_allclose(ours.estimate["effect_g"], list(theirs.random_effects.values()), atol=1e-3)
    assert "effect_g[3, x]" in ours.summary().index


@pytest.mark.parametrize("method", ["mle", "map"])
def test_the_fast_engine_equals_dense_algebra(method):
    """Crossed groups, a smooth and two predictors, whose curvature depends on the effects."""
    model = bm.formula("sloped ~ s(x, k=5) + (1 | g) + (0 + x | g)", scale="~ x + (1 | h)")
    rows = ROWS.assign(sloped=ROWS["sloped"] + np.sin(2 * ROWS["x"]) + np.cos(ROWS.index) * ROWS["h"] / 3)
    fast, dense = bm.fit(model, rows, method=method), generically(model, rows, method)
    assert dict(fast.diagnostics) == pytest.approx(dict(dense.diagnostics), abs=1e-5)
    assert_allclose(fast.summary()["estimate"], dense.summary()["estimate"], atol=2e-3)


def test_a_scale_of_zero_is_reported_and_map_keeps_off_it():
    rows = ROWS.assign(y=ROWS["y"] - ROWS.groupby("g")["y"].transform("mean"))
    mle, mode = (bm.fit(bm.formula("y ~ 1 + (1 | g)"), rows, method=method) for method in ("mle", "map"))
    assert mle.estimate["sd_g"] == 0
    assert "'sd_g'" in mle.diagnostics["boundary"]
    assert mle.diagnostics["log_likelihood"] == pytest.approx(
        stats.norm(0, rows["y"].std(ddof=0)).logpdf(rows["y"]).sum()
    )
    assert mode.estimate["sd_g"] > 0.03
    assert "boundary" not in mode.diagnostics
    assert_allclose(mle.predictive({"g": [99]}).sd, rows["y"].std(ddof=0), rtol=1e-4)


def test_a_missing_mle_is_refused():
    with pytest.raises(bm.NoEstimateError, match="ever larger"):
        bm.fit(bm.formula("I(x > 0) ~ x + (1 | g)", bm.Bernoulli), ROWS, method="mle")
    with pytest.raises(bm.NoEstimateError, match="not unique"):
        bm.fit(bm.formula("y ~ x + I(2 * x) + (1 | g)", prior={"coef": bm.Normal()}), ROWS, method="mle")
    with pytest.raises(bm.NoEstimateError, match="'noise' nears its bound"):
        bm.fit(LINE, ROWS.assign(y=ROWS["f"]), method="mle")
    with pytest.raises(bm.NoEstimateError, match="fits y exactly"):
        bm.fit(LINE, ROWS.assign(y=3))


def moments_on_grid(log_density, *grids):
    """The log of the integral, and each coordinate's mean and sd."""
    points, cell = np.meshgrid(*grids, indexing="ij"), np.prod([grid[1] - grid[0] for grid in grids])
    weights = special.softmax(log_density)
    means = [np.sum(weights * point) for point in points]
    sds = [np.sqrt(np.sum(weights * (point - mean) ** 2)) for point, mean in zip(points, means, strict=True)]
    return special.logsumexp(log_density) + np.log(cell), means, sds


def assert_moments(posterior, names, means, sds):
    for name, mean, sd in zip(names, means, sds, strict=True):
        assert abs(posterior.estimate[name] - mean) < 0.1 * sd, name
        assert posterior.sd[name] == pytest.approx(sd, rel=0.1), name


@pytest.mark.parametrize("n_groups", [3, 12])
def test_a_normal_posterior_and_its_evidence_match_quadrature(n_groups):
    rows = ROWS[ROWS["g"] < n_groups]
    prior = {"coef": bm.Normal(0, 2), "intercept": bm.Normal(0, 3), "noise": bm.HalfNormal(1), "sd_g": bm.HalfNormal(2)}
    same, shared = np.equal.outer(*2 * [rows["g"].to_numpy()]), 9 + 4 * np.outer(rows["x"], rows["x"])
    sds, noises = np.arange(0.025, 8, 0.05), np.arange(0.3, 1.6, 0.02)
    log_density = stats.halfnorm(0, 2).logpdf(sds)[:, None] + stats.halfnorm.logpdf(noises)
    for place, sd in enumerate(sds):
        values, vectors = np.linalg.eigh(shared + sd**2 * same)
        log_density[place] += stats.norm(0, np.sqrt(values + noises[:, None] ** 2)).logpdf(rows["y"] @ vectors).sum(1)
    log_evidence, *moments = moments_on_grid(log_density, sds, noises)
    posterior = bm.fit(bm.formula("y ~ x + (1 | g)", prior=prior), rows)
    assert posterior.method == "laplace"
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.03)
    assert_moments(posterior, ["sd_g", "noise"], *moments)


@pytest.mark.parametrize(("n_groups", "size", "method"), [(10, 8, "laplace"), (40, 5, "laplace"), (40, 2, "mcmc")])
def test_a_binary_posterior_matches_quadrature(n_groups, size, method):
    rows, grids = grouped(n_groups, size, seed=1), (np.arange(-3, 4, 0.05), np.arange(0.025, 8, 0.05))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    logits = grids[0][:, None, None] + grids[1][:, None] * nodes
    log_density = stats.norm(0, 2).logpdf(grids[0])[:, None] + stats.gamma(2).logpdf(grids[1])
    for wins, count in rows.groupby("g")["won"].sum().value_counts().items():
        by_node = wins * special.log_expit(logits) + (size - wins) * special.log_expit(-logits)
        log_density += count * special.logsumexp(by_node, -1, weights / weights.sum())
    log_evidence, *moments = moments_on_grid(log_density, *grids)
    model = bm.formula("won ~ 1 + (1 | g)", bm.Bernoulli, prior={"intercept": bm.Normal(0, 2)})
    posterior = bm.fit(model, rows, random_state=3)  # by chance, about one seed in eight fails the check of the weights
    assert posterior.method == method
    assert_moments(posterior, ["intercept", "sd_g"], *moments)
    assert posterior.log_evidence == (None if method == "mcmc" else pytest.approx(log_evidence, abs=0.1))


def test_laplace_warns_where_it_fails():
    with pytest.warns(bm.ConvergenceWarning, match="Laplace approximation misplaces a scale"):
        bm.fit(bm.formula("won ~ 1 + (1 | g)", bm.Bernoulli), grouped(500, 2), method="laplace")


def test_the_sampler_agrees_with_the_exact_integral_over_correlated_and_crossed_groups():
    model = bm.formula("sloped ~ x + (x | g) + (1 | h)")
    exact, drawn = (bm.fit(model, ROWS, method=method) for method in ("auto", bm.inference.MCMC(draws=1000)))
    assert (exact.method, drawn.diagnostics["sampler"]) == ("laplace", "split HMC")
    exact, drawn = exact.summary().query("sd > 1e-9"), drawn.summary().query("sd > 1e-9")
    assert (np.abs(exact["mean"] - drawn["mean"]) < 0.15 * exact["sd"]).all()
    assert_allclose(drawn["sd"], exact["sd"], rtol=0.15)


class Peaked(bm.Distribution):
    loc: float
    scale: float

    def log_density(self, value):
        return -jnp.log(jnp.pi * self.scale * jnp.cosh((value - self.loc) / self.scale))


def hurdle(f, s, y):
    return np.where(
        y == 0, np.log(s / (1 + s)), stats.poisson(np.exp(f)).logpmf(y) - np.log((1 + s) * -np.expm1(-np.exp(f)))
    )


def censored(f, s, y):
    base = stats.weibull_min(s, scale=np.exp(f))
    return np.where(ROWS["h"] == 0, base.logsf(y), base.logpdf(y))


def ordered(f, s, y):
    cuts = np.array([-np.inf, 0, s, np.inf])
    return np.log(special.expit(cuts[y + 1] - f) - special.expit(cuts[y] - f))


POSITIVE = np.exp(ROWS["y"])
# The likelihood and its options, y, and SciPy's log density at the predictor f and one more positive number s.
LIKELIHOODS = {
    "Gamma": (bm.Gamma, {}, POSITIVE, lambda f, s, y: stats.gamma(s, scale=np.exp(f) / s).logpdf(y)),
    "LogNormal": (bm.LogNormal, {}, POSITIVE, lambda f, s, y: stats.lognorm(s, scale=np.exp(f)).logpdf(y)),
    "StudentT": (bm.StudentT(4), {}, ROWS["y"], lambda f, s, y: stats.t(4, f, s).logpdf(y)),
    "Beta": (bm.Beta, {}, special.expit(ROWS["y"]), lambda f, s, y: stats.beta(*s * special.expit([f, -f])).logpdf(y)),
    "hurdle": (bm.Poisson, {"hurdle": "~ 1"}, ROWS["count"], hurdle),
    "censored": (bm.Weibull, {"censored": "alive"}, POSITIVE, censored),
    "ordered": (bm.OrderedLogistic, {}, np.digitize(ROWS["y"], [0, 1]), ordered),
    "own class": (Peaked, {}, 1e3 + ROWS["y"], lambda f, s, y: stats.hypsecant(f, s).logpdf(y)),
    "own function": (
        lambda f, width: bm.Logistic(f, width),
        {"prior": {"width": bm.HalfNormal(1)}},
        ROWS["y"],
        lambda f, s, y: stats.logistic(f, s).logpdf(y),
    ),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_each_likelihood_s_integrated_mle_is_laplace_s_by_hand(name):
    likelihood, options, y, log_density = LIKELIHOODS[name]
    rows, y = ROWS.assign(y=y, alive=ROWS["h"] == 0), np.asarray(y)
    fitted = bm.fit(bm.formula("y ~ x + (1 | g)", likelihood, **options), rows, method="mle")
    found, g, x = fitted.estimate, ROWS["g"].to_numpy(), ROWS["x"].to_numpy()

    def laplace(intercept, coef, sd, further):
        def joint(u):
            return np.bincount(g, log_density(intercept + coef * x + u[g], further, y)) + stats.norm(0, sd).logpdf(u)

        u = found["effect_g"]
        for _ in range(4):
            below, at, above = joint(u - 1e-3), joint(u), joint(u + 1e-3)
            curvature = (2 * at - below - above) / 1e-6
            u = u + (above - below) / 2e-3 / curvature
        return np.sum(at + np.log(2 * np.pi / curvature) / 2)

    further = next(value for key, value in found.items() if key not in ("coef", "intercept") and "_g" not in key)
    intercept = -further[0] if name == "ordered" else found["intercept"]
    further = np.ptp(further) if name == "ordered" else np.exp(further) if name == "hurdle" else further
    point = np.array([intercept, found["coef"].item(), found["sd_g"], further])
    assert fitted.diagnostics["log_likelihood"] == pytest.approx(laplace(*point), abs=1e-4)
    assert np.abs(optimize.approx_fprime(point, lambda at: laplace(*at), 1e-4)).max() < 0.1


def test_a_censored_outcome_is_predicted_without_its_flags():
    rows = ROWS.assign(y=POSITIVE, alive=ROWS["h"] == 0)
    fitted = bm.fit(bm.formula("y ~ x + (1 | g)", bm.Weibull, censored="alive"), rows, method="mle")
    with_flags, without = fitted.predictive(rows[:8]), fitted.predictive(rows[:8].drop(columns="alive"))
    assert_allclose(without.mean, with_flags.mean)
    assert ((with_flags.log_density(rows["y"][:8]) != without.log_density(rows["y"][:8])) == rows["alive"][:8]).all()


@pytest.mark.parametrize("method", ["mle", "auto"])
def test_a_new_level_gets_the_group_s_spread(method):
    fitted = bm.fit(LINE, ROWS, method=method)
    known, new = fitted.predictive({"x": 0.0, "g": [0, "new"]}).sd
    assert new == pytest.approx(np.hypot(fitted.estimate["sd_g"], fitted.estimate["noise"]), rel=0.1)
    assert known < 0.8 * new


def test_weights_polars_units_and_a_given_y_change_nothing():
    weights = np.arange(len(ROWS)) % 3
    expected = bm.fit(LINE, ROWS.loc[ROWS.index.repeat(weights)], method="map").summary()["estimate"]
    weighted = bm.fit(LINE, pl.from_pandas(ROWS.drop(columns="y")), ROWS["y"], "map", sample_weight=weights)
    assert_allclose(weighted.summary()["estimate"], expected, atol=1e-4)
    scaled = bm.fit(LINE, ROWS.assign(y=1e-7 * ROWS["y"], x=ROWS["x"] + 1e5), method="map", sample_weight=weights)
    assert_allclose(1e7 * scaled.summary()["estimate"].drop("intercept"), expected.drop("intercept"), atol=1e-4)


def test_labels_are_read_in_their_declared_order():
    model, words = bm.formula("won ~ x + (1 | g)", bm.Bernoulli), np.array(["yes", "no"])[1 - ROWS["won"]]
    expected = bm.fit(model, ROWS, method="map").predictive(ROWS)
    by_word = bm.fit(model, ROWS.assign(won=words), method="map").predictive(ROWS)
    assert_allclose(by_word.mean, expected.mean, atol=1e-5)
    assert_allclose(by_word.log_density(words), expected.log_density(ROWS["won"]), atol=1e-5)
    reversed_rows = ROWS.assign(won=pd.Categorical(words, ["yes", "no"]))
    assert_allclose(bm.fit(model, reversed_rows, method="map").predictive(ROWS).mean, 1 - expected.mean, atol=1e-5)
    classifier = bm.Classifier(model, "map").fit(reversed_rows)
    assert classifier.classes_.tolist() == ["no", "yes"]
    assert_allclose(classifier.predict_proba(ROWS)[:, 1], expected.mean, atol=1e-5)


def test_ordered_classes_are_sorted_only_in_a_classifier():
    model, codes = bm.formula("y ~ x + (1 | g)", bm.OrderedLogistic), np.digitize(ROWS["y"], [0, 1])
    rows = ROWS.assign(y=pd.Categorical.from_codes(codes, ["low", "mid", "high"], ordered=True))
    expected = bm.fit(model, ROWS.assign(y=codes + 1), method="map").predictive(ROWS).mean
    assert_allclose(bm.fit(model, rows, method="map").predictive(ROWS).mean, expected, atol=1e-5)
    assert_allclose(bm.Classifier(model, "map").fit(rows).predict_proba(ROWS), expected[:, [2, 0, 1]], atol=1e-5)


def test_the_experiments_find_y_in_the_frame():
    table = bm.compare(LINE, ROWS, methods=["mle", "map", "auto"], cv=2).table
    assert table["folds"].tolist() == [2, 2, 2]
    assert_allclose(table["rmse"], 0.8, atol=0.15)
    regressor = bm.Regressor(LINE).fit(ROWS)
    assert bm.checks.loo(regressor, ROWS).elpd / len(ROWS) == pytest.approx(-table["log_loss"].iloc[2], abs=0.2)
    assert bm.checks.coverage(regressor, ROWS)["observed"].iloc[2] > 0.85
    assert bm.checks.posterior_predictive(regressor, ROWS)["p"].between(0.02, 0.98).all()
    exported = regressor.posterior_.to_arviz(ROWS)
    assert_allclose(exported["observed_data"]["y"], ROWS["y"])
    assert exported["posterior"]["effect_g"].dims == ("chain", "draw", "g")
    assert bm.checks.prior_predictive(LINE, ROWS).sd.min() > 2 * ROWS["y"].std()
    with pytest.raises(ValueError, match="y is missing"):
        bm.fit(bm.Model({"m": bm.Normal()}, lambda p, X: bm.Normal(p["m"])), ROWS)


def test_a_fit_s_model_keeps_its_numbers_and_takes_other_priors():
    model = bm.fit(LINE, ROWS, method="map").model
    again = bm.fit(model, ROWS[:40].assign(y=lambda rows: 3 * rows["y"]), method="map")
    assert repr(again.model) == repr(model)
    tight = dataclasses.replace(model, prior=model.prior | {"coef": bm.Normal(2, 1e-3), "sd_g": 0.3})
    found = bm.fit(tight, ROWS, method="map").estimate
    assert (found["coef"].item(), found["sd_g"]) == pytest.approx((2, 0.3), abs=1e-3)


def test_known_scales_give_the_closed_form():
    se = 0.5 + ROWS["h"].to_numpy() / 4
    prior = {"intercept": bm.Flat(), "sd_g": 0.8}
    fitted = bm.fit(bm.formula("y ~ 1 + (1 | g)", scale="~ 0 + offset(log(se))", prior=prior), ROWS.assign(se=se))
    shares = np.linalg.solve(np.diag(se**2) + 0.64 * np.equal.outer(*2 * [ROWS["g"].to_numpy()]), np.ones(len(se)))
    assert_moments(fitted, ["intercept"], [shares @ ROWS["y"] / shares.sum()], [shares.sum() ** -0.5])
    assert fitted.log_evidence is None


def test_a_saved_formula_needs_no_model_unless_it_has_code(tmp_path):
    path, new = tmp_path / "fit.bayesml", {"x": [0.5, 9.0], "g": [1, 99], "h": [0, 0]}
    fitted = bm.Regressor(bm.formula("y ~ s(x, k=5) + C(h) + (1 | h:g)"), "map").fit(ROWS)
    bm.save(fitted, path)
    assert_allclose(bm.load(path).predictive(new).sd, fitted.predictive(new).sd)
    assert_allclose(bm.load(path).fit(ROWS).predict(new), fitted.predict(new))
    own = bm.formula("y ~ x + (1 | g)", Peaked)
    bm.save(bm.fit(own, ROWS, method="mle"), path)
    assert bm.load(path, model=own).method == "mle"
    with pytest.raises(ValueError, match="own code"):
        bm.load(path)


def test_a_slope_on_a_column_far_from_zero_keeps_its_declared_prior():
    """Beside the same integral in the declared coordinates. Only the orthogonal ones cope with years."""
    model, near = bm.formula("sloped ~ x + (x | g)"), ROWS.assign(x=ROWS["x"] + 1.5)
    turned = bm.fit(model, near)
    with mock.patch("bayesml.models.multilevel.population.orthogonal_terms", return_value=[]):
        declared = bm.fit(model, near, method="laplace")
    assert turned.log_evidence == pytest.approx(declared.log_evidence, abs=0.1)
    turned, declared = turned.summary().query("sd > 1e-9"), declared.summary().query("sd > 1e-9")
    assert (np.abs(turned["mean"] - declared["mean"]) < 0.15 * declared["sd"]).all()
    years = bm.fit(model, ROWS.assign(x=2000 + 5 * ROWS["x"]))
    assert years.method == "laplace"
    assert 5 * years.estimate["sd_g"][1] == pytest.approx(turned["mean"]["sd_g[x]"], rel=0.15)


@pytest.mark.parametrize("seed", range(8))
def test_a_singular_covariance_is_found_wherever_the_column_lies(seed):
    """Slopes that do not vary, against a direct search over Cholesky factors. The MLE does not depend on the offset."""
    rows = grouped(seed=seed).assign(y=lambda rows: rows["y"] - rows["f"] * (seed % 2))
    X, y, same = (
        np.column_stack([np.ones(96), rows["x"]]),
        rows["y"].to_numpy(),
        np.equal.outer(*2 * [rows["g"].values]),
    )

    def deviance(at):
        loadings = X @ [[at[0], 0], at[1:]]
        factor = np.linalg.cholesky(np.eye(96) + same * (loadings @ loadings.T))
        squares = np.linalg.lstsq(*(linalg.solve_triangular(factor, part, lower=True) for part in (X, y)))[1].item()
        return np.log(np.diag(factor)).sum() + 48 * (1 + np.log(2 * np.pi * squares / 96))

    best = optimize.minimize(deviance, [0.5, 0, 0.5], method="BFGS", jac="3-point")
    for offset in (0, 2000):
        fitted = bm.fit(bm.formula("y ~ x + (x | g)"), rows.assign(x=rows["x"] + offset), method="mle")
        assert fitted.diagnostics["log_likelihood"] == pytest.approx(-best.fun, abs=2e-4)
        assert ("boundary" in fitted.diagnostics) == (abs(best.x[0] * best.x[2]) < 1e-4)
    assert fitted.predictive({"x": 2000.0, "g": [99]}).sd < 2 * y.std()
