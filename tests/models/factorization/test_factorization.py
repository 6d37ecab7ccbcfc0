import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesml as bm
from bayesml.inference import MAP, MCMC, MLE, nuts
from bayesml.inference.problem import Problem
from bayesml.inference.reading import read_for
from bayesml.models.factorization.posterior import Side

pytestmark = pytest.mark.filterwarnings("ignore:Most ids")
BRIEF = MCMC(draws=150, warmup=30, chains=1)
STANDARD = {"prior": bm.Normal(0, 1), "noise": 1.0, "biases": False}


def simulate(n_ratings, n_users=120, n_items=60, noise=0.4, seed=0):
    rng = np.random.default_rng(seed)
    users = rng.choice(n_users, n_ratings, p=rng.dirichlet(np.full(n_users, 2)))
    items = rng.integers(n_items, size=n_ratings)
    tastes, traits = rng.normal(0, 0.7, (n_users, 3)), rng.normal(0, 0.7, (n_items, 3))
    expected = 3 + np.sum(tastes[users] * traits[items], 1) + rng.normal(0, 0.5, n_items)[items]
    return pd.DataFrame({"user": users, "item": items}), expected + rng.normal(0, noise, n_ratings), expected


@pytest.fixture(scope="module")
def split():
    X, y, expected = simulate(6000)
    return X[:3000], y[:3000], X[3000:], y[3000:], expected[3000:]


@pytest.fixture(scope="module")
def fitted(split):
    return bm.MatrixFactorization(rank=5, method=BRIEF).fit(*split[:2])


def rmse(model, split):
    return np.sqrt(np.mean((model.predict(split[2]) - split[3]) ** 2))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, object])
@pytest.mark.parametrize("offset", [2**32, 2**60])
def test_long_ids_stay_apart(dtype, offset):
    X = np.array([[offset + 7, 1], [offset + 8, 1], [7, 1]], dtype)
    model = bm.MatrixFactorization(1, method="mle").fit(X, [1, 3, 5])
    np.testing.assert_allclose(model.predict(X), [1, 3, 5], atol=1e-6)


def test_an_id_of_another_type_is_unknown_and_warned_of(fitted):
    with pytest.warns(UserWarning, match=r"Most ids in column 'user' are unknown \('7'\)"):
        unknown = fitted.predictive([["7", 3]]).mean_sd
    assert unknown > 2 * fitted.predictive([[7, 3]]).mean_sd


@pytest.mark.parametrize("method", ["auto", "map", "mle"])
def test_zero_is_a_rating(method):
    X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    model = bm.MatrixFactorization(2, method=method).fit(X, [0, 1, 1, 900])
    assert np.isfinite(model.predictive(X).sd).all()
    assert model.posterior_.estimate["mean"] == 225.5


@pytest.mark.parametrize(("solver", "tolerance"), [("als", 1e-6), ("sgd", 1e-2)])
def test_the_saddle_at_zero_is_left(solver, tolerance):
    found = bm.MatrixFactorization(1, method=MAP(solver), **STANDARD).fit([[0, 0]], [4]).posterior_.estimate
    assert (found["user_factors"] * found["item_factors"]).item() == pytest.approx(3, abs=tolerance)


@pytest.mark.parametrize("batches", [[[0, 1]], [[0], [1]]])
def test_fold_in_is_the_exact_conditional(batches):
    model = bm.MatrixFactorization(1, method=MCMC(100, 0, 1), **STANDARD)
    posterior, draws = model.fit([[0, 0], [0, 1]], [1, -1]).posterior_, 100_000
    users, items = (
        Side(
            np.tile(np.float32(values)[:, None, None], (1, draws, 1)),
            np.zeros((draws, 1)),
            np.ones((draws, 1)),
            len(values),
        )
        for values in ([0], [1, 2])
    )
    factors = dataclasses.replace(posterior.representation, sides=(users, items), noise=np.ones((1, draws)))
    model.posterior_ = dataclasses.replace(posterior, representation=factors)
    for batch in batches:
        model.partial_fit([["new", item] for item in batch], np.array([1, 3])[batch])
    predictive = model.predictive([["new", 0]])
    assert predictive.mean == pytest.approx(7 / 6, abs=0.005)
    assert predictive.mean_sd**2 == pytest.approx(1 / 6, abs=0.003)


def test_chains_on_mirrored_factors_agree_on_predictions():
    model = bm.MatrixFactorization(1, prior=bm.Normal(0, 1), noise=0.3, biases=False, method=MCMC(100, 30, 8))
    posterior = model.fit([[0, 0]] * 20, [4.0] * 20).posterior_
    assert len(set(np.sign(posterior.representation.sides[0].fitted.reshape(8, -1).mean(1)))) == 2
    assert model.predictive([[0, 0]]).mean == pytest.approx(4, abs=0.03)
    assert posterior.diagnostics["r_hat"] < 1.05
    assert list(posterior.summary().index) == ["prediction[0, 0]"]


@pytest.mark.parametrize(
    "settings", [{}, {"prior": bm.Normal(0.2, 0.8), "noise": bm.HalfNormal(0.3)}], ids=["auto", "given"]
)
@pytest.mark.study
def test_gibbs_agrees_with_nuts(settings):
    X, y, _ = simulate(40, 5, 4)
    weights = np.random.default_rng(0).integers(1, 3, 40)
    model = bm.MatrixFactorization(1, method=MCMC(1500, 100, 2), **settings).fit(X, y, weights)
    with jax.enable_x64(True):
        generic = nuts.fit(Problem(model.model_, read_for(model.model_, X, y, weights), MCMC(draws=1000), 0))
    asked = pd.concat([X.drop_duplicates(), pd.DataFrame({"user": [99], "item": [0]})])
    ours, theirs = model.predictive(asked), generic.predictive(asked)
    assert np.abs((ours.mean - theirs.mean) / theirs.mean_sd).max() < 0.15
    np.testing.assert_allclose(ours.mean_sd, theirs.mean_sd, rtol=0.15)
    assert model.posterior_.estimate["noise"] == pytest.approx(generic.estimate["noise"], rel=0.03)


def test_both_solvers_reach_the_generic_mode():
    X, y, _ = simulate(150, 10, 8)
    weights = np.random.default_rng(0).integers(1, 4, 150)
    als, sgd = (
        bm.MatrixFactorization(2, prior=bm.Normal(0, 0.5), noise=0.7, method=MAP(solver)).fit(X, y, weights)
        for solver in ("als", "sgd")
    )
    declared = als.model_
    with jax.enable_x64(True):
        rows = read_for(declared, X, y, None).X

        def log_posterior(values):
            priors = sum(declared.prior[name].log_density(value).sum() for name, value in values.items())
            return priors + weights @ declared.row_log_likelihoods(values, rows, y)

        mode = {name: jax.numpy.array(v) for name, v in als.posterior_.estimate.items() if name not in declared.known}
        assert max(np.abs(slope).max() for slope in jax.grad(log_posterior)(mode).values()) < 1e-3
    np.testing.assert_allclose(sgd.predict(X), als.predict(X), atol=0.03)


def test_the_mle_is_least_norm_and_overfits(split, fitted):
    X, y = split[0].copy(), split[1]
    X.loc[:1, "user"] = -1
    model = bm.MatrixFactorization(5, biases=False, method="mle").fit(X, y).partial_fit(X[:2].assign(user=-2), y[:2])
    found = model.posterior_.estimate
    least_norm = np.linalg.pinv(found["item_factors"][X["item"][:2]]) @ y[:2]
    np.testing.assert_allclose(found["user_factors"][-1], least_norm, atol=1e-5)
    np.testing.assert_allclose(found["user_factors"][0], least_norm, atol=0.05)
    errors = [rmse(bm.MatrixFactorization(5, method=m).fit(*split[:2]), split) for m in ("mle", MLE("sgd"), "map")]
    assert rmse(fitted, split) < errors[2] < min(errors[:2])
    assert errors[2] < 0.55


def test_both_error_bars_cover(split, fitted):
    predictive = fitted.predictive(split[2])
    for (lower, upper), truth in ((predictive.interval(), split[3]), (predictive.mean_interval(), split[4])):
        assert 0.87 < np.mean((lower < truth) & (truth < upper)) < 0.94
    activity = split[2]["user"].map(split[0]["user"].value_counts()).fillna(0)
    assert activity.corr(pd.Series(predictive.mean_sd, activity.index), "spearman") < -0.5


def test_unknown_ids_have_wider_bars_whatever_the_batch(fitted):
    X = np.array([[0, 0], [-1, 0], [0, -1], [-1, -1], [-1, 0]])
    together = fitted.predictive(X)
    assert (together.mean_sd[1:] > 1.5 * together.mean_sd[0]).all()
    for row in range(4):
        alone = fitted.predictive(X[[row]])
        np.testing.assert_allclose(np.ravel(alone.mean_interval()), np.array(together.mean_interval())[:, row], 1e-6)
    drawn = together.sample(6000)
    np.testing.assert_allclose(drawn.std(0), together.sd, rtol=0.07)
    assert np.cov(drawn[:, 1], drawn[:, 4])[0, 1] == pytest.approx(together.mean_sd[1] ** 2, rel=0.2)


@pytest.mark.parametrize("method", ["map", MCMC(20, 10, 1)])
@given(exponent=st.integers(-100, 100), offset=st.integers(-1000, 1000))
@pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
def test_the_rating_scale_does_not_matter(method, exponent, offset):
    X, y, _ = simulate(200, 12, 8)
    plain, scaled = (
        bm.MatrixFactorization(1, method=method).fit(X, part) for part in (y, (y + offset) * 2.0**exponent)
    )
    np.testing.assert_allclose(scaled.predict(X) / 2.0**exponent - offset, plain.predict(X), atol=0.01)


def test_a_repeated_pair_is_two_observations():
    X, y, _ = simulate(60, 6, 5)
    model = bm.MatrixFactorization(2, prior=bm.Normal(0, 1), noise=0.5, method="map")
    repeated = model.fit(pd.concat([X, X[:20]]), np.append(y, y[:20])).predict(X)
    np.testing.assert_allclose(model.fit(X, y, 1 + (np.arange(60) < 20)).predict(X), repeated, atol=1e-5)


@pytest.mark.parametrize("by", ["mean", 0.1])
def test_recommendations_are_the_best_unseen_items(split, fitted, by, monkeypatch):
    monkeypatch.setattr("bayesml.models.factorization.recommend.HELD", 20_000)
    users = [5, 3, 5, 40]
    for user, found in zip(users, fitted.recommend(users, 4, by), strict=True):
        unseen = np.setdiff1d(np.arange(60), split[0].query("user == @user")["item"])
        predictive = fitted.predictive({"user": [user] * len(unseen), "item": unseen})
        scores = predictive.mean if by == "mean" else predictive.mean_interval(0.8)[0]
        assert found.tolist() == unseen[np.argsort(-scores)[:4]].tolist()


def test_recommendations_by_a_draw_and_when_few_are_left(split, fitted):
    assert len(set(fitted.recommend([-1] * 30, 1, "draw").ravel())) > 3
    assert (fitted.recommend([0, -1], 3, "draw", 1) == fitted.recommend([0, -1], 3, "draw", 1)).all()
    assert list(fitted.recommend(5, 60)).count(None) == split[0].query("user == 5")["item"].nunique()


@pytest.mark.parametrize("column", ["user", "item"])
@pytest.mark.parametrize("method", ["map", BRIEF])
def test_newcomers_are_learned_and_nothing_else_moves(split, column, method):
    X, y, X_test, y_test, _ = split
    late, asked = X[column] < 6, X_test[column] < 6
    model = bm.MatrixFactorization(5, method=method).fit(X[~late], y[~late])
    before, earlier = model.predict(X_test), model.posterior_
    model.partial_fit(X[late][:40], y[late][:40]).partial_fit(X[late][40:], y[late][40:])
    after = model.predict(X_test)
    assert np.std((after - y_test)[asked]) < 0.7 * np.std((before - y_test)[asked])
    untouched = ~asked & ~X_test["user"].isin(X["user"][late])
    np.testing.assert_array_equal(after[untouched], before[untouched])
    assert untouched.sum() > 50
    assert len(model.posterior_.summary()) > len(earlier.summary())
    assert not set(model.recommend(0, 10)) & set(X.query("user == 0")["item"])


def test_arviz_gets_biases_and_pointwise_likelihoods(split, fitted):
    exported = fitted.posterior_.to_arviz(split[0][:50], split[1][:50])
    assert set(exported.posterior.data_vars) == {"noise", "user_bias", "item_bias", "prediction"}
    pooled = np.log(np.exp(exported.log_likelihood["y"]).mean(("chain", "draw")))
    np.testing.assert_allclose(pooled, fitted.predictive(split[0][:50]).log_density(split[1][:50]))


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({}, [[1, 2, 3]], "two columns"),
        ({}, [[None, 2]], "'x0' is blank in row 0"),
        ({"rank": 0}, [[1, 2]], "rank must be"),
        ({"method": "laplace"}, [[1, 2]], "fitted by"),
        ({"prior": bm.Laplace(0, 1)}, [[1, 2]], "or a Normal"),
        ({"prior": {"taste": bm.Normal(0, 1)}}, [[1, 2]], "prior names 'taste'"),
    ],
)
def test_bad_input_is_named(settings, X, message):
    with pytest.raises(ValueError, match=message):
        bm.MatrixFactorization(**settings).fit(X, [1.0])


def test_other_models_take_no_solver():
    with pytest.raises(ValueError, match="no choice of solver"):
        bm.LinearRegression(method=MAP("sgd")).fit([[0], [1], [2]], [0, 1, 3])
