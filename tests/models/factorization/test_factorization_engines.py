"""The engines answer for the model as declared, obey the sampler's settings, and know a bad run from a good one."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesml as bm
from bayesml.inference import MAP, MCMC
from bayesml.inference.fit import solve
from bayesml.inference.problem import Problem
from bayesml.inference.reading import read_for
from bayesml.models.factorization import engines, sampler
from bayesml.models.factorization.equations import NormalEquations, Ratings, VectorPrior
from bayesml.models.factorization.marginal import MarginalRatings, groups_by_length
from bayesml.models.factorization.priors import LearnedNormal, read_priors
from bayesml.models.factorization.sweeps import StandardizedRatings

quietly = pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")


def simulate(n_ratings, n_users, n_items, factor_sd=0.7, noise=0.5, tail=0):
    """Pairs, their ratings, and their expected ratings. With a `tail`, the ids' shares fall as that power of rank."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(n_users, size=n_ratings), rng.integers(n_items, size=n_ratings)
    if tail:
        shares = [np.arange(1.0, count + 1) ** -tail for count in (n_users, n_items)]
        users, items = (rng.choice(len(share), n_ratings, p=share / share.sum()) for share in shares)
    tastes, traits = rng.normal(0, factor_sd, (n_users, 2)), rng.normal(0, factor_sd, (n_items, 2))
    expected = 3 + np.sum(tastes[users] * traits[items], 1) + rng.normal(0, 0.5, n_items)[items]
    return pd.DataFrame({"user": users, "item": items}), expected + rng.normal(0, noise, n_ratings), expected


X, y, _ = simulate(120, 8, 6)


def declared(method="mcmc", **settings):
    return bm.MatrixFactorization(**{"rank": 2} | settings)._declare(
        X, y, None, bm.inference.methods.read_method(method)
    )


def replaced(model, **entries):
    prior = {name: entry for name, entry in (model.prior | entries).items() if entry is not None}
    return dataclasses.replace(model, prior=prior)


def is_offered(model, method=MCMC()):  # noqa: B008
    return model.likelihood.engine_for(Problem(model, read_for(model, X, y, None), method, 0)) is not None


class OwnNormal(bm.Normal):
    pass


@pytest.mark.parametrize(
    "entries",
    [
        {"extra": bm.Normal(0, 1)},
        {"mean": bm.Normal(3, 1)},
        {"mean": None},
        {"noise": lambda p: bm.HalfNormal(1)},
        {"noise": bm.HalfNormal(1, per="user")},
        {"noise": bm.Normal(1, 1)},
        {"noise": bm.Poisson(1)},
        {"user_bias": 0.0},
        {"user_bias": bm.Laplace(0, 1, per="user")},
        {"user_bias": OwnNormal(0, 1, per="user")},
        {"user_bias": bm.Normal(0, 1, per="item")},
        {"user_bias": bm.Normal(np.arange(8), 1, per="user")},
        {"item_factors": bm.Normal(0, 1, per="item", shape=1)},
        {"item_bias": LearnedNormal("user_bias", "item", ())},
        {"item_bias": bm.Normal(0, 1, per="item")},  # which leaves its hyperpriors unused
        {"item_bias_mean": 0.0},
        {"item_bias_mean": OwnNormal(0, 1)},
        {"item_bias_mean": bm.Normal(0, 1, per="item")},
        {"item_bias_variance": bm.Gamma(1, 1)},
        {"item_factors_variance": bm.InverseGamma(1, 1)},  # one for all the factors
    ],
)
def test_an_entry_of_another_form_is_declined(entries):
    model = declared(prior={"user_bias": bm.Normal(0, 1)}).model
    assert is_offered(model)
    assert not is_offered(replaced(model, **entries))


def test_joint_rows_and_the_mode_of_a_hierarchy_are_declined():
    model = declared().model
    assert not is_offered(dataclasses.replace(model, rows="joint"))
    assert not is_offered(model, MAP())


def test_replaced_priors_and_rank_give_the_generic_mode_in_any_row_order():
    model = replaced(
        declared("map", rank=3).model,
        user_factors=bm.Normal(0.3, 0.5, per="user", shape=1),
        item_factors=bm.Normal(0, 1, per="item", shape=1),
        item_bias=bm.Normal(1, 0.1, per="item"),
        mean=2.0,
        noise=bm.Gamma(20, 10),
    )
    fast = bm.fit(model, X[::-1][["item", "user"]], y[::-1], "map")
    generic = bm.fit(dataclasses.replace(model, likelihood=lambda p, X: model.likelihood(p, X)), X, y, "map")
    assert fast.diagnostics["solver"] == "als"
    np.testing.assert_allclose(fast.predictive(X).mean, generic.predictive(X).mean, atol=1e-4)
    assert fast.estimate["noise"] == pytest.approx(generic.estimate["noise"], rel=1e-4)


def test_a_declined_model_is_fitted_and_predicts():
    model = replaced(declared("map").model, mean=bm.Normal(0, 10))
    posterior = bm.fit(model, X, y + 5, "map")
    assert posterior.predictive(X).mean.mean() == pytest.approx(y.mean() + 5, abs=0.01)
    assert posterior.estimate["mean"] > 7


@quietly
def test_the_location_of_a_hyperprior_is_used():
    model = replaced(declared().model, user_bias_mean=bm.Normal(2, 0.01))
    users = bm.fit(model, X, y, MCMC(20, 20, 1)).representation
    np.testing.assert_allclose(users.sides[0].prior_mean[:, 2] * users.unit, 2, atol=0.05)


@quietly
@pytest.mark.parametrize("method", ["mle", MCMC(20, 0, 1)])
def test_the_noise_stays_within_the_support_of_its_prior(method):
    posterior = bm.MatrixFactorization(1, noise=bm.Uniform(20, 21), method=method).fit(X, y).posterior_
    assert 20 - 1e-9 <= posterior.estimate["noise"] <= 21


def test_a_state_is_only_a_starting_point():
    model, data, state = declared("map")
    before = [table.copy() for table in state.tables]
    warm, cold = (solve(Problem(model, data, MAP(), 0, start)) for start in (state, None))
    np.testing.assert_equal(state.tables, before)
    assert warm.state is None
    np.testing.assert_allclose(warm.predictive(X).mean, cold.predictive(X).mean, atol=1e-3)


@quietly
def test_explicit_draws_are_all_kept_and_default_ones_are_thinned(monkeypatch):
    monkeypatch.setattr(engines, "KEPT_BYTES", 20_000)
    posterior = bm.MatrixFactorization(2, method=MCMC(draws=70, warmup=7, chains=3)).fit(X, y).posterior_
    assert {draws.shape[:2] for draws in posterior.draws.values()} == {(3, 70)}
    assert (posterior.method, posterior.diagnostics["sweeps"]) == ("mcmc", 3 * 77)
    factors = bm.MatrixFactorization(2).fit(X, y).posterior_.representation
    assert 10_000 < sum(side.fitted.nbytes for side in factors.sides) <= 20_000


def test_draws_that_cannot_fit_are_refused():
    with pytest.raises(ValueError, match="draws of 14 users and items at rank 2 would take"):
        bm.MatrixFactorization(2, method=MCMC(draws=10**10)).fit(X, y)


def test_a_sound_run_converges_and_one_that_barely_moves_does_not(monkeypatch):
    X, y, _ = simulate(1000, 60, 40)
    model = bm.MatrixFactorization(2, method=MCMC(200, 30, 2))
    posterior = model.fit(X, y).posterior_
    assert posterior.diagnostics["converged"]
    assert posterior.diagnostics["r_hat"] == posterior.summary()["r_hat"].max()
    rated = {f"prediction[{user}, {item}]" for user, item in X.to_numpy()}
    assert len(set(posterior.summary().filter(like="prediction", axis=0).index) - rated) > 100
    monkeypatch.setattr(sampler, "OVERSHOOT", -0.99)
    with pytest.warns(bm.ConvergenceWarning, match="have not mixed"):
        assert not model.fit(X, y).posterior_.diagnostics["converged"]


def test_a_run_that_is_wild_only_on_unrated_pairs_is_flagged(monkeypatch):
    draw = engines._draw

    def with_wild_factors(*arguments):
        """The users and the items fall into two groups, with no rating across them, where these factors cancel."""
        (users, items), noise = draw(*arguments)
        swing = 30 * np.random.default_rng(0).standard_normal((2, noise.size))
        users.fitted[:8, :, 0], users.fitted[8:, :, 0] = swing[0], 0
        items.fitted[:6, :, 0], items.fitted[6:, :, 0] = 0, swing[1]
        return [users, items], noise

    monkeypatch.setattr(engines, "_draw", with_wild_factors)
    with pytest.warns(bm.ConvergenceWarning, match="have not mixed"):
        bm.MatrixFactorization(3, method=MCMC(300, 30, 2)).fit(pd.concat([X, X + 100]), np.tile(y, 2))


@pytest.mark.parametrize(("rank", "tail"), [(2, 0), (30, 0), (30, 1), (100, 1)])
@quietly
def test_sparse_ratings_are_predicted_better_than_by_a_constant(rank, tail):
    """With a few ratings for each id, the item biases can be learned, and the factors hardly at all."""
    X, y, _ = simulate(4000, 700, 700, factor_sd=0.4, tail=tail)
    model = bm.MatrixFactorization(rank, method=MCMC(40, 20, 1)).fit(X[:2000], y[:2000])
    predictive, held_out = model.predictive(X[2000:]), y[2000:]
    assert np.sqrt(np.mean((predictive.mean - held_out) ** 2)) < 0.92 * held_out.std()
    np.testing.assert_array_equal(model.predict(X[2000:]), predictive.mean)  # nothing needs clipping
    lower, upper = predictive.interval(0.9)
    assert 0.87 < np.mean((lower < held_out) & (held_out < upper)) < 0.94


def test_marginal_ratings_agree_with_the_dense_normal(rng):
    """The users have from one rating to more than their unknowns. A weight is that many copies."""
    users = np.repeat(np.arange(5), [1, 2, 4, 5, 12])
    items, values, weights = rng.integers(9, size=24), rng.normal(size=24), rng.integers(1, 4, 24)
    other = np.vstack([np.column_stack([rng.normal(size=(9, 2)), np.ones(9), rng.normal(size=9)]), np.zeros(4)])
    prior = VectorPrior(np.array([0.3, -0.2, 0.1, 1]), np.array([0.5, 2, 0.7, 0]))
    groups = groups_by_length(Ratings((users, items), (5, 9), values, weights * 1.0), 0)
    marginal, variances = MarginalRatings(groups, other, prior, 2), np.array([0.4, 1.5, 0.6])

    design = (np.eye(5)[users, :, None] * other[items, None]).reshape(24, -1).repeat(weights, 0)
    mean, covariance = np.tile(prior.mean, 5), np.diag(np.tile(prior.variance * [1.5, 1.5, 0.6, 0], 5))
    y, of_ratings = values.repeat(weights), design @ covariance @ design.T + 0.4 * np.eye(weights.sum())
    log_density = -(marginal.deviance(variances) + len(y) * np.log(2 * np.pi * 0.4)) / 2
    assert log_density == pytest.approx(stats.multivariate_normal(design @ mean, of_ratings).logpdf(y))

    gain = np.linalg.solve(of_ratings, design @ covariance).T
    draws = np.array([np.vstack([part[1] for part in marginal.draw(variances, rng)]).ravel() for _ in range(3000)])
    np.testing.assert_allclose(draws.mean(0), mean + gain @ (y - design @ mean), atol=0.1)
    np.testing.assert_allclose(np.cov(draws.T), covariance - gain @ design @ covariance, rtol=0.1, atol=0.15)


def test_a_noise_that_only_the_priors_tell_from_the_factors_has_its_posterior(rng):
    """One rating from each user, of an item whose factor is 1, fixes only the sum of their two variances."""
    model = bm.Model(
        {
            "user_factors_mean": bm.Normal(0, 1e-4, shape=1),
            "user_factors_variance": bm.InverseGamma(2, 1, shape=1),
            "user_factors": LearnedNormal("user_factors", "user", (1,)),
            "item_factors": bm.Normal(1, 1e-4, per="item", shape=1),
            "noise": bm.Gamma(2, 2),
        },
        declared(biases=False).model.likelihood,
    )
    ratings = rng.normal(0, 1.5, 1000)
    posterior = bm.fit(model, pd.DataFrame({"user": np.arange(1000), "item": 0}), ratings, MCMC(1000, 20, 1))
    noise, variance = np.meshgrid(np.linspace(0.005, 2, 400), np.linspace(0.005, 4, 800))
    total = noise**2 + variance
    density = stats.gamma.logpdf(noise, 2, scale=0.5) + stats.invgamma.logpdf(variance, 2)
    density -= (1000 * np.log(total) + ratings @ ratings / total) / 2
    levels, shares = [0.2, 0.5, 0.8], np.exp(density - density.max()).sum(0)
    right = np.quantile(noise[0], levels, weights=shares, method="inverted_cdf")
    np.testing.assert_allclose(
        np.quantile(posterior.draws["noise"], levels), right, atol=0.12
    )  # two Monte Carlo errors
    assert posterior.summary().loc["noise", "ess_bulk"] > 100


def test_ratings_that_can_be_fitted_exactly_converge():
    X, y, _ = simulate(700, 20, 20, noise=0)
    fitted = bm.MatrixFactorization(6).fit(X[:500], y[:500])
    assert fitted.posterior_.diagnostics["converged"]
    np.testing.assert_allclose(fitted.predictive(X[500:]).mean, y[500:], atol=0.01)


def test_a_variance_that_the_ratings_say_nothing_of_roams_its_prior():
    """Under so large a noise the posterior is the prior. Without interweaving, 2,000 ids would pin the variance."""
    pairs = pd.DataFrame({"user": np.arange(2000), "item": 0})
    model = bm.Model(
        {
            "user_factors_mean": bm.Normal(0, 1, shape=1),
            "user_factors_variance": bm.InverseGamma(3, 2, shape=1),
            "user_factors": LearnedNormal("user_factors", "user", (1,)),
            "item_factors": bm.Normal(1, 1e-3, per="item", shape=1),
            "noise": 45.0,
        },
        declared(biases=False).model.likelihood,
    )
    ratings = np.resize([45.0, -45.0], 2000)
    factors = bm.fit(model, pairs, ratings, MCMC(1500, 20, 1)).representation
    variances, levels = factors.sides[0].prior_variance[:, 0] * factors.unit, [0.1, 0.5, 0.9]
    np.testing.assert_allclose(np.quantile(variances, levels), stats.invgamma(3, scale=2).ppf(levels), rtol=0.25)


def test_interwoven_scales_alone_keep_their_conditional_distribution():
    """With the standardized deviations held fixed, two correlated sds have a density that a grid can integrate."""
    model, data, _ = declared(rank=1, noise=3.0)
    ratings = StandardizedRatings(read_priors(model.prior, ("user", "item"), True), data)
    chain = sampler.GibbsChain(ratings, [], {}, np.random.default_rng(0))
    gram, gradient = np.array([[30.0, 20, 0], [20, 25, 0], [0, 0, 0]]), np.array([9.0, -2, 0])
    prior, vectors = chain.current.priors[0], chain.current.tables[0]
    first_variance, first_vector, ratios = prior.variance[:2].copy(), vectors[0, 0], []
    vectors[0, 1] = first_vector
    for _ in range(20_000):
        ratio = np.array([*vectors[0, :2] / first_vector, 1], float)
        chain._draw_scales(0, gram * np.outer(ratio, ratio), ratio * (gradient - gram @ (ratio - 1)))
        ratios.append(np.sqrt(prior.variance[:2] / first_variance))
    grid = np.stack(np.meshgrid(*[np.linspace(-6, 6, 400)] * 2), -1).reshape(-1, 2)
    squares = np.vecdot(grid - 1, (grid - 1) @ gram[:2, :2] - 2 * gradient[:2])
    variances = grid**2 * first_variance * [ratings.unit, ratings.unit**2]
    rates = [np.ravel(model.prior[f"user_{name}_variance"].rate)[0] for name in ("factors", "bias")]
    density = np.prod(stats.invgamma.pdf(variances, 1, scale=rates) * abs(grid), 1)
    density *= np.exp(-squares / 2 / chain.current.noise**2)
    np.testing.assert_allclose(np.mean(ratios, 0), np.average(abs(grid), 0, density), rtol=0.02)


@pytest.mark.parametrize("sides", [(), (0, 1)])
def test_the_noise_is_drawn_from_the_residuals_that_the_new_scales_leave(sides):
    model, data, _ = declared()
    ratings = StandardizedRatings(read_priors(model.prior, ("user", "item"), True), data)
    equations = NormalEquations.of_both_sides(ratings.ratings, np.float32)
    collapsed = {side: groups_by_length(ratings.ratings, side) for side in sides}
    chain = sampler.GibbsChain(ratings, equations, collapsed, np.random.default_rng(0))
    for side in (0, 1) * 5:
        squares = chain._draw_vectors(side)
        assert squares == pytest.approx(np.sum(chain.current.residuals(ratings.ratings) ** 2), rel=1e-4)


def test_a_short_default_run_is_extended(monkeypatch):
    monkeypatch.setattr(engines, "_plan", lambda *_: engines.Plan(1, 30, 15))
    monkeypatch.setattr(engines, "MAX_GROWTH", 64)
    diagnostics = bm.MatrixFactorization(2).fit(X, y).posterior_.diagnostics
    assert diagnostics["converged"]
    assert diagnostics["draws"] > 15
