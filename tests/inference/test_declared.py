"""Models that users declare: groups, constraints, their own distributions, and their mistakes."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import assert_draws_match
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesml as bm

W = {"w": bm.Normal(0, 1)}
REGRESSION = bm.Model(
    {"w": bm.Flat(shape="features"), "b": bm.Flat(), "noise": bm.HalfFlat()},
    lambda p, X: bm.Normal(X @ p["w"] + p["b"], p["noise"]),
)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-6, 1e9), (1e7, 1e-7)])
def test_flat_priors_need_no_help_at_any_scale(x_unit, y_unit, rng):
    X = rng.normal(3, 1, (50, 2))
    y, design = rng.normal(X[:, 0] + 100), np.column_stack([X, np.ones(50)])
    solution, (squares,) = np.linalg.lstsq(design, y)[:2]
    sd, unit = np.sqrt(squares / (50 - 3 - 3) * np.linalg.inv(design.T @ design)[0, 0]), y_unit / x_unit
    assert_allclose(bm.fit(REGRESSION, X * x_unit, y * y_unit, "mle").estimate["w"], solution[:2] * unit, rtol=1e-7)
    assert_draws_match(bm.fit(REGRESSION, X * x_unit, y * y_unit, "mcmc").draws["w"][..., 0] / unit, solution[0], sd)


def test_sparse_input_and_weights(rng):
    X = rng.normal(size=(30, 2)) * (rng.random((30, 2)) < 0.6)
    y = rng.normal(size=30)
    weights = rng.integers(3, size=30)
    weighted = bm.fit(REGRESSION, sp.csc_array(X), y, "map", sample_weight=weights)
    copied = bm.fit(REGRESSION, np.repeat(X, weights, 0), np.repeat(y, weights), "map")
    assert_allclose(weighted.predictive(sp.csr_array(X)).log_density(y), copied.predictive(X).log_density(y))


def test_many_unknowns_need_no_hessian(rng):
    y = rng.normal(size=4000)
    model = bm.Model({"a": bm.Normal(0, 2, per="id")}, lambda p, X: bm.Normal(p["a"][X["id"]], 1))
    assert_allclose(bm.fit(model, {"id": np.arange(4000)}, y, "map").estimate["a"], 0.8 * y, atol=1e-6)
    with pytest.raises(ValueError, match="limited to 3,000"):
        bm.fit(model, {"id": np.arange(4000)}, y, "laplace")


@pytest.mark.parametrize("noise", [1e-3, 1, 30])
def test_a_hierarchy_has_no_funnel_however_rich_the_data(noise, rng):
    y = rng.normal(0, np.hypot(1, noise), 12)
    model = bm.Model(
        {"tau": bm.HalfNormal(2), "a": lambda p: bm.Normal(0, p["tau"], per="g")},
        lambda p, X: bm.Normal(p["a"][X["g"]], noise),
    )
    posterior, grid = bm.fit(model, {"g": list("abcdefghijkl")}, y), np.linspace(1e-4, 12, 6000)
    weights = stats.norm.pdf(y[:, None], 0, np.hypot(grid, noise)).prod(0) * stats.halfnorm.pdf(grid, 0, 2)
    assert_draws_match(
        posterior.draws["tau"], np.average(grid, weights=weights), np.cov(grid, aweights=weights, ddof=0) ** 0.5
    )
    assert posterior.diagnostics["draws"] <= 2000
    assert posterior.summary().index[1] == "a[a]"


@pytest.mark.study
def test_correlated_slopes_by_group(rng):
    def effects(p):
        return bm.MultivariateNormal(0, p["sd"] * p["corr"] * p["sd"][:, None], per="g")

    truth, g, x = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 30), np.arange(600) % 30, rng.normal(size=600)
    model = bm.Model(
        {"sd": bm.HalfNormal(2, shape=2), "corr": bm.LKJ(2), "ab": effects},
        lambda p, X: bm.Normal(p["ab"][X["g"], 0] + p["ab"][X["g"], 1] * X["x"], 0.2),
    )
    posterior = bm.fit(model, {"g": g, "x": x}, rng.normal(truth[g, 0] + truth[g, 1] * x, 0.2))
    assert abs(posterior.estimate["corr"][0, 1] - np.corrcoef(truth.T)[0, 1]) < 0.1
    new = posterior.predictive({"g": [99, 99], "x": [1.0, -1.0]}).mean_sd
    assert_allclose(new, [truth.sum(1).std(), np.diff(truth).std()], rtol=0.25)


def test_a_simplex_equals_the_dirichlet_posterior():
    model = bm.Model({"shares": bm.Dirichlet(2, shape=3)}, lambda p, X: bm.Categorical(p["shares"]))
    y, truth = [0, 0, 0, 0, 1, 2, 2], stats.dirichlet([6, 3, 4])
    assert_allclose(bm.fit(model, None, y, "map").estimate["shares"], [0.5, 0.2, 0.3])
    assert_draws_match(bm.fit(model, None, y, "mcmc").draws["shares"][..., 0], truth.mean()[0], truth.var()[0] ** 0.5)


def test_bounds_that_depend_on_other_parameters():
    prior = {
        "a": bm.Uniform(0, 1),
        "b": lambda p: bm.Uniform(0, p["a"]),
        "c": lambda p: bm.Truncated(bm.Normal(), low=p["a"]),
    }
    draws = bm.fit(bm.Model(prior, lambda p, X: bm.Normal(0, 1)), None, [0.0], "mcmc").draws
    assert_draws_match(draws["a"], 0.5, 12**-0.5)
    assert_draws_match(draws["b"], 0.25, (1 / 9 - 1 / 16) ** 0.5)
    assert (draws["c"] > draws["a"]).all()


def test_an_estimate_on_a_bound():
    coin = bm.Model({"heads": bm.Beta(1, 1)}, lambda p, X: bm.Bernoulli(p["heads"]))
    assert_allclose(bm.fit(coin, None, [1, 1, 1], "mle").estimate["heads"], 1)


def test_a_time_series_by_scan(rng):
    def likelihood(p, inputs):
        return bm.Normal(jax.lax.scan(lambda level, x: (p["keep"] * level + x,) * 2, 0.0, inputs)[1], 0.1)

    def levels(keep, inputs):
        return np.convolve(inputs, keep ** np.arange(len(inputs)))[: len(inputs)]

    inputs, prior = rng.normal(size=40), {"keep": bm.Uniform(0, 1)}
    y = rng.normal(levels(0.7, inputs), 0.1)
    with pytest.raises(ValueError, match='rows="joint"'):
        bm.fit(bm.Model(prior, likelihood), inputs, y, "map")
    model = bm.Model(prior, likelihood, rows="joint")
    posterior = bm.fit(model, inputs, y, "map")
    best = optimize.minimize_scalar(lambda keep: np.sum((y - levels(keep, inputs)) ** 2), (0.5, 0.8)).x
    assert_allclose(posterior.predictive(np.ones(300)).mean, levels(best, np.ones(300)), rtol=1e-6)
    with pytest.raises(ValueError, match="sample_weight"):
        bm.fit(model, inputs, y, sample_weight=np.ones(40))
    with pytest.raises(ValueError, match="cross-validated"):
        bm.compare(model, inputs, y)


def test_a_users_own_distribution(rng):
    class Gumbel(bm.Distribution):
        loc: float
        scale: float

        def log_density(self, value):
            z = (value - self.loc) / self.scale
            return -z - jnp.exp(-z) - jnp.log(self.scale)

        def cdf(self, value):
            return jnp.exp(-jnp.exp((self.loc - value) / self.scale))

    y = rng.gumbel(3, 2, 200)
    model = bm.Model({"loc": Gumbel(0, 10), "scale": bm.HalfFlat()}, lambda p, X: Gumbel(p["loc"], p["scale"]))
    predictive, truth = bm.fit(model, None, y, "mle").predictive(), stats.gumbel_r(*stats.gumbel_r.fit(y))
    assert_allclose(
        np.ravel([predictive.mean, predictive.sd, *predictive.interval(0.9)]),
        [truth.mean(), truth.std(), *truth.interval(0.9)],
        rtol=1e-5,
    )


def test_no_chain_stays_in_a_negligible_mode():
    model = bm.Model({"w": bm.Normal(0, 2)}, lambda p, X: bm.Normal(jnp.stack([p["w"] ** 2, 0.3 * p["w"]]), 0.05))
    for seed in range(4):
        assert (bm.fit(model, None, [4, 0.6], "mcmc", random_state=seed).draws["w"] > 0).all()


def test_doubts_are_warned_of_and_printed():
    two_modes = bm.Model({"w": bm.Normal(0, 2)}, lambda p, X: bm.Normal(p["w"] ** 2, 0.05))
    with pytest.warns(bm.ConvergenceWarning, match="have not mixed"):
        assert "doubt: The chains" in repr(bm.fit(two_modes, None, [4], bm.inference.MCMC(draws=100), random_state=1))
    wall = bm.Model({"top": bm.HalfNormal(3)}, lambda p, X: bm.Uniform(0, p["top"]))
    with pytest.warns(bm.ConvergenceWarning, match="diverged"):
        bm.fit(wall, None, [1, 2], bm.inference.MCMC(draws=100))


def test_variational_families(rng):
    X = rng.multivariate_normal([0, 0], [[1, 0.99], [0.99, 1]], 200)
    y, precision = rng.normal(X.sum(1)), X.T @ X + np.eye(2)
    model = bm.Model({"w": bm.Normal(0, 1, shape=2)}, lambda p, X: bm.Normal(X @ p["w"], 1))
    full = bm.fit(model, X, y, "vi")
    assert_allclose(full.sd["w"], np.diag(np.linalg.inv(precision)) ** 0.5, rtol=1e-4)
    assert_allclose(full.log_evidence, stats.multivariate_normal(cov=X @ X.T + np.eye(200)).logpdf(y))
    with pytest.warns(bm.ConvergenceWarning, match="Pareto k"):
        mean_field = bm.fit(model, X, y, bm.inference.VI("mean-field"))
    assert_allclose(mean_field.sd["w"], np.diag(precision) ** -0.5, rtol=1e-4)
    assert_allclose(mean_field.estimate["w"], np.linalg.solve(precision, X.T @ y), rtol=1e-4)
    assert bm.fit(model, X, y).method == "laplace"


@pytest.mark.parametrize(
    ("entry", "has_funnel"),
    [
        (lambda p: bm.Normal(2 * p["a"], 1), False),
        (lambda p: bm.MultivariateNormal(p["a"] * np.ones(2), np.eye(2)), False),
        (lambda p: bm.Normal(0, jnp.exp(p["a"])), True),
        (lambda p: bm.Uniform(p["a"], 9), True),
        (lambda p: bm.Truncated(bm.Normal(), low=p["a"]), True),
    ],
)
def test_auto_samples_at_once_only_where_a_scale_or_bound_is_uncertain(entry, has_funnel, monkeypatch):
    monkeypatch.setattr(bm.inference.nuts, "sample", lambda target: bm.Posterior(None, "mcmc"))
    # So narrow a prior makes each posterior Gaussian enough for Laplace to be kept, if it is tried.
    model = bm.Model({"a": bm.Normal(0, 1e-3), "b": entry}, lambda p, X: bm.Normal(jnp.sum(p["b"]), 1e-3))
    assert bm.fit(model, None, [1.0]).method == ("mcmc" if has_funnel else "laplace")


def test_a_solver_is_refused_where_there_is_no_choice():
    with pytest.raises(ValueError, match="no choice of solver"):
        bm.fit(REGRESSION, [[1.0]], [1.0], bm.inference.MAP("sgd"))


def test_a_seed_fixes_the_draws():
    model = bm.Model(W, lambda p, X: bm.Poisson(log_rate=p["w"]))
    first, again, other = (bm.fit(model, None, [1, 2], "mcmc", random_state=seed).draws["w"] for seed in (1, 1, 2))
    assert first.shape[0] == 4
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("prior", "likelihood", "message"),
    [
        (W, lambda p, X: bm.Normal(p["v"], 1), "no parameter 'v'"),
        (W, lambda p, X: bm.Normal(p["w"] * X["z"], 1), "no column 'z'"),
        (W, lambda p, X: bm.Normal(np.exp(p["w"]), 1), "jax.numpy"),
        (W, lambda p, X: p["w"], "must return a distribution"),
        (W, lambda p, X: bm.Normal(p["w"] * (X["x"] - X["x"].mean()), 1), "depends on other rows"),
        (W, lambda p, X: bm.Normal(0, -jnp.exp(p["w"])), "row 0 is zero or NaN"),
        ({"w": bm.Normal(shape=3)}, lambda p, X: bm.Normal(p["w"][X["id"]], 1), "out of range"),
        ({"w": bm.Normal(shape=3)}, lambda p, X: bm.Normal(X @ p["w"], 1), 'shape="features"'),
        ({"w": bm.Normal(per="county")}, lambda p, X: bm.Normal(0, 1), "per='county'"),
        ({"w": bm.Poisson(1)}, lambda p, X: bm.Normal(p["w"], 1), "cannot be discrete"),
        ({"w": bm.Dirichlet(1)}, lambda p, X: bm.Normal(0, 1), "needs shape="),
        ({"w": lambda p: bm.Normal(p["later"]), "later": bm.Normal()}, lambda p, X: bm.Normal(0, 1), "prior of 'w'"),
    ],
)
def test_mistakes_are_named(prior, likelihood, message):
    with pytest.raises(ValueError, match=message):
        bm.fit(bm.Model(prior, likelihood), pd.DataFrame({"x": [1.0, 2, 4, 7], "id": [0, 1, 2, 3]}), np.ones(4), "map")


def test_an_index_out_of_range_is_refused_in_prediction():
    model = bm.Model({"w": bm.Normal(shape=2)}, lambda p, ids: bm.Normal(p["w"][ids], 1))
    with pytest.raises(ValueError, match="out of range"):
        _ = bm.fit(model, [0, 1], [1, 2], "map").predictive([2]).mean


def test_estimators_from_declared_models(table):
    X, score = table
    softmax = bm.Model({"w": bm.Normal(shape=("features", "classes"))}, lambda p, X: bm.Categorical(logits=X @ p["w"]))
    labels = pd.cut(score, 3, labels=["low", "mid", "high"], ordered=False)
    ready_made = bm.LogisticRegression(bm.Normal(), fit_intercept=False, method="map").fit(X, labels)
    assert_allclose(
        bm.Classifier(softmax, "map").fit(X, labels).predict_proba(X), ready_made.predict_proba(X), atol=1e-8
    )
    assert bm.Regressor(REGRESSION, "mle").fit(X[["age", "dose"]], score).score(X, score) > 0.8
    with pytest.raises(ValueError, match="3 classes, but the likelihood is a Normal"):
        bm.Classifier(REGRESSION).fit(X, labels)


def test_a_text_column_is_compared_by_value():
    X, y = {"answer": ["yes", "no", "yes"]}, [3, 0, 3]
    posterior = bm.fit(bm.Model(W, lambda p, X: bm.Normal(p["w"] * (X["answer"] == "yes"), 1)), X, y, "mle")
    assert_allclose(posterior.predictive({"answer": ["no", "yes"]}).mean, [0, 3])
    for misuse, message in [
        (lambda c: c * 1.0, "per="),
        (lambda c: jnp.ones(2)[c], "per="),
        (lambda c: c == "Yes", "no level"),
    ]:
        with pytest.raises(ValueError, match=message):
            bm.fit(bm.Model(W, lambda p, X, f=misuse: bm.Normal(p["w"] * f(X["answer"]), 1)), X, y, "mle")


def test_truncation_far_in_the_tail(rng):
    waits = rng.exponential(1, 200)
    model = bm.Model({"rate": bm.HalfFlat()}, lambda p, X: bm.Truncated(bm.Exponential(p["rate"]), low=50))
    posterior = bm.fit(model, None, 50 + waits, "mle")
    assert_allclose([1 / posterior.estimate["rate"], posterior.predictive().mean[0] - 50], waits.mean(), rtol=1e-5)


def test_a_mixture_of_different_supports(rng):
    y = np.where(rng.random(100) < 0.5, -1.0, rng.lognormal(2, 1, 100))
    model = bm.Model(W, lambda p, X: bm.Mixture([0.5, 0.5], [bm.Uniform(-2, 0), bm.LogNormal(p["w"], 1)]))
    assert_allclose(bm.fit(model, None, y, "mle").estimate["w"], np.log(y[y > 0]).mean())


@pytest.mark.parametrize("method", ["map", "vi", "mcmc"])
def test_many_modes_give_the_best_or_a_warning(method, rng):
    t = rng.uniform(0, 20, 100)
    y = rng.normal(np.sin(3.3 * t), 0.3)
    model = bm.Model(
        {"w": bm.Uniform(0, 10), "s": bm.HalfNormal(1)}, lambda p, t: bm.Normal(jnp.sin(p["w"] * t), p["s"])
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bm.ConvergenceWarning)
        fits = [bm.fit(model, t, y, method, random_state=seed) for seed in range(4)]
    is_right = [abs(fit.estimate["w"] - 3.3) < 0.05 for fit in fits]
    assert sum(is_right) >= 3
    assert all(right or fit.doubts for right, fit in zip(is_right, fits, strict=True))
    assert not all(fit.doubts for fit in fits)


def test_a_start_on_a_plateau(rng):
    year = np.arange(1950, 2020.0)
    prior = {"top": bm.HalfFlat(), "middle": bm.Flat(), "rate": bm.HalfFlat(), "s": bm.HalfFlat()}
    model = bm.Model(prior, lambda p, t: bm.Normal(p["top"] * jax.nn.sigmoid((t - p["middle"]) * p["rate"]), p["s"]))
    y = rng.normal(5000 / (1 + np.exp((1990 - year) * 0.15)), 100)
    assert abs(bm.fit(model, year, y, "mle").estimate["middle"] - 1990) < 1


def test_the_joint_mle_of_a_hierarchy_uses_no_prior():
    model = bm.Model(
        {"mu": bm.Normal(), "e": lambda p: bm.Normal(p["mu"], 1, per="g")}, lambda p, X: bm.Normal(p["e"][X["g"]], 1)
    )
    posterior = bm.fit(model, {"g": [0, 0, 1]}, [1, 3, 7], bm.inference.MLE(integrate=False))
    assert_allclose(posterior.summary()["estimate"], [2, 7])
    with pytest.raises(bm.NoEstimateError, match="no prior"):
        _ = posterior.predictive({"g": [9]}).mean


def test_predictions_that_would_be_nonsense_are_refused():
    x, flag = np.arange(1.0, 201), np.isin(np.arange(200), [3, 20])
    centred = bm.Model({"z": bm.Normal(per="g")}, lambda p, X: bm.Normal((p["z"] - p["z"].mean())[X["g"]], 1))
    cases = [
        (centred, {"g": flag}, {"g": ["new"]}, "all its levels at once"),
        (bm.Model(W, lambda p, X: bm.Normal(p["w"] * x, 1)), x, [1.0, 2.0], "2 rows, but the likelihood gives 200"),
        (
            bm.Model({"w": bm.HalfNormal()}, lambda p, x: bm.Poisson(p["w"] * x)),
            x,
            [1.0, -5.0],
            "row 1: Poisson's rate",
        ),
        (bm.Model(W, lambda p, f: bm.Normal(p["w"] * (f - f.mean()), 1)), flag, [True], "depends on other rows"),
    ]
    for model, X, new, message in cases:
        with pytest.raises(ValueError, match=message):
            _ = bm.fit(model, X, x, "map").predictive(new).mean
