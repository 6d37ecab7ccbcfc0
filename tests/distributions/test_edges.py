"""The ends of the ranges: huge counts, far truncations, mass against a bound, and weights of zero."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesml as bm
from bayesml.distributions import supports
from bayesml.distributions.base import log_density_of
from bayesml.parameters import place

SCORES = np.array([-7, -3.01, -2.99, -1, 0, 0.3, 2, 6])


@pytest.fixture(autouse=True)
def _in_float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("size", [9e4, 5e5, 1e8, 1e13])
def test_huge_counts_agree_with_scipy(size):
    pairs = [
        (bm.Binomial(size, 0.5), stats.binom(size, 0.5)),
        (bm.Binomial(size * 64, 1 / 256), stats.binom(size * 64, 1 / 256)),
        (bm.NegativeBinomial(3 * size, size), stats.nbinom(size, 0.25)),
    ]
    for ours, theirs in pairs:
        y = np.round(theirs.mean() + SCORES * theirs.std())
        assert_allclose(ours.log_density(y), np.log(theirs.pmf(y)), atol=1e-7)
        assert_allclose([ours.cdf(y), ours.survival(y)], [theirs.cdf(y), theirs.sf(y)], rtol=1e-6)


def test_the_limits_are_reached():
    y = np.arange(8.0)
    for near_poisson in (bm.NegativeBinomial(3, 1e200), bm.Binomial(3e15, 1e-15)):
        assert_allclose(near_poisson.log_density(y), stats.poisson.logpmf(y, 3))
        assert_allclose(near_poisson.cdf(y), stats.poisson.cdf(y, 3))
    assert_allclose(bm.StudentT(1e200).log_density(SCORES), stats.norm.logpdf(SCORES))
    assert_allclose(bm.StudentT(1e200).cdf(SCORES), stats.norm.cdf(SCORES))
    assert_allclose(bm.Truncated(bm.Normal(0, 1e30), 1, 5).log_density(2.0), -np.log(4))


def test_the_ends_of_supports():
    x = np.array([-1.0, 0.0, 1.0, 2.0])
    for shape in (0.5, 1.0, 2.0):
        pairs = [
            (bm.Gamma(shape, 2), stats.gamma(shape, 0, 0.5)),
            (bm.Weibull(2, shape), stats.weibull_min(shape, 0, 2)),
            (bm.Beta(shape, shape), stats.beta(shape, shape)),
        ]
        for ours, theirs in pairs:
            assert_allclose(ours.log_density(x), theirs.logpdf(x), atol=1e-12)
    for ours, certain in [
        (bm.Poisson(0), 0),
        (bm.NegativeBinomial(0), 0),
        (bm.Binomial(2, 0), 0),
        (bm.Binomial(2, 1), 2),
    ]:
        assert_allclose(np.exp(log_density_of(ours, x)), x == certain)
        assert_allclose(ours.cdf(x), x >= certain)


def test_derivatives_at_whole_shapes_and_of_second_order():
    """A continued fraction ends early at a whole shape, but its derivative in that shape does not."""

    def ours(b):
        return bm.Beta(2.0, b).log_tails(0.3)[0]

    right = np.log(special.betainc(2, 1 + np.array([-1e-4, 0, 1e-4]), 0.3))
    found = jax.jit(jax.value_and_grad(jax.grad(ours)))(1.0)
    assert_allclose(found, [(right[2] - right[0]) / 2e-4, np.diff(right, 2)[0] / 1e-8], rtol=1e-5)


def test_far_and_narrow_truncations_have_quantiles():
    low, high = np.array([40, -np.inf, 300, -1, 20, -np.inf]), np.array([np.inf, -50, 300.01, 2, 21, np.inf])
    for probability in (0.01, 0.7):
        found = bm.Truncated(bm.Normal(), low, high).quantile(probability)
        assert_allclose(found, stats.truncnorm.ppf(probability, low, high), rtol=1e-10)
    for kind in (bm.Laplace, bm.Logistic):
        assert_allclose(bm.Truncated(kind(), 1000).quantile(0.5), 1000 + np.log(2))
    assert_allclose(bm.Truncated(bm.Normal(0, 1e30), 1, 5).quantile(0.25), 2)


class Kumaraswamy(bm.Distribution):
    """With a first shape of 1, which makes it Beta(1, b)."""

    b: float
    support = supports.unit_interval

    def log_density(self, value):
        return jnp.log(self.b) + (self.b - 1) * jnp.log1p(-value)


def beta_of_log_odds(a, b):
    return lambda t: a * special.log_expit(t) + b * special.log_expit(-t) - special.betaln(a, b)


@pytest.mark.parametrize(
    ("prior", "right"),
    [
        (bm.Beta(0.01, 0.02), beta_of_log_odds(0.01, 0.02)),
        (Kumaraswamy(0.02), beta_of_log_odds(1, 0.02)),
        (bm.Truncated(bm.Beta(1, 0.02), 0.5), beta_of_log_odds(1, 0.02)),
        (bm.Dirichlet([0.01, 0.02]), beta_of_log_odds(0.01, 0.02)),
        (bm.LKJ(2, 0.01), lambda t: beta_of_log_odds(0.01, 0.01)(2 * t) + np.log(2)),
        (bm.Gamma(0.001, 1e-300), lambda t: stats.loggamma.logpdf(t + np.log(1e-300), 0.001)),
        (
            bm.Mixture([0.3, 0.7], bm.Beta([0.01, 2], [3, 0.02])),
            lambda t: special.logsumexp([beta_of_log_odds(0.01, 3)(t), beta_of_log_odds(2, 0.02)(t)], b=[0.3, 0.7]),
        ),
    ],
    ids=lambda item: type(item).__name__,
)
def test_the_sampler_sees_mass_that_rounds_to_a_bound(prior, right):
    density = jax.jit(jax.value_and_grad(lambda t: prior.place(t[None], None).log_density))
    for t in (-600.0 if isinstance(prior, Kumaraswamy) else -2000.0, -50.0, 0.0, 1.0, 50.0, 650.0):
        assert_allclose(density(t), [right(t), (right(t + 1e-4) - right(t - 1e-4)) / 2e-4], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("prior", [bm.Beta(0.01, 0.01), bm.Dirichlet([0.01, 0.01])], ids=repr)
def test_a_sampled_value_stays_off_its_bounds(prior):
    def log_gaps(free):
        p = place({"p": prior}, {"p": free}, "posterior")[0]["p"]
        return jnp.sum(jnp.log(p) + jnp.log1p(-p))

    with_slope = jax.jit(jax.value_and_grad(log_gaps))
    for free in (-1000.0, 50.0, 1000.0):
        assert all(np.isfinite(part).all() for part in with_slope(np.array([free])))


def test_a_prior_with_some_bounds_infinite():
    low, high = np.array([0, -np.inf, -np.inf, 1]), np.array([np.inf, 2, np.inf, 3])
    prior, free = bm.Truncated(bm.Normal(), low, high), np.array([0.3, -0.2, 1.1, 0.6])
    placed = jax.jit(lambda free: prior.place(free, None)[:2])
    (value, log_density), (jacobian, gradient) = placed(free), jax.jit(jax.jacrev(placed))(free)
    assert_allclose(log_density, stats.truncnorm.logpdf(value, low, high).sum() + np.linalg.slogdet(jacobian)[1])
    assert np.isfinite(gradient).all()


def test_a_weight_of_zero():
    def mixture(weight):
        return bm.Mixture(jnp.stack([1 - weight, weight]), [bm.Normal(), bm.Cauchy(3)])

    found = jax.value_and_grad(lambda weight: mixture(weight).log_density(2.0))(0.0)
    assert_allclose(found, [stats.norm.logpdf(2), stats.cauchy.pdf(2, 3) / stats.norm.pdf(2) - 1])
    assert_allclose(mixture(0.0).log_density(100.0), stats.norm.logpdf(100))
    assert mixture(0.0).variance == 1
    assert np.isnan(jax.jit(lambda weight: mixture(weight).log_density(0.0))(-0.1))


def test_a_zero_truncated_negative_binomial_is_fitted(rng):
    y = rng.negative_binomial(1.5, 1.5 / 5.5, 500)
    y = y[y > 0]

    def loss(at):
        counts = stats.nbinom(at[1], at[1] / at.sum())
        return -np.sum(counts.logpmf(y) - counts.logsf(0))

    prior = {"mean": bm.LogNormal(0, 2), "k": bm.LogNormal(0, 2)}
    model = bm.Model(prior, lambda p, X: bm.Truncated(bm.NegativeBinomial(p["mean"], p["k"]), 1))
    found = bm.fit(model, None, y, "mle").estimate
    assert_allclose([found["mean"], found["k"]], optimize.minimize(loss, [4, 1], method="Nelder-Mead").x, atol=0.002)


@pytest.mark.parametrize("successes", [0, 20])
def test_a_density_that_rises_without_limit_at_either_bound_has_no_mode(successes):
    model = bm.Model({"p": bm.Beta(0.1, 0.1)}, lambda p, X: bm.Binomial(20, p["p"]))
    with pytest.raises(ValueError, match="rises without limit"):
        bm.fit(model, None, [successes], "map")


@pytest.mark.study
def test_a_posterior_against_the_upper_bound():
    posterior = bm.fit(bm.Model({"p": bm.Beta(0.1, 0.1)}, lambda p, X: bm.Binomial(20, p["p"])), None, [20])
    assert_allclose(1 - posterior.estimate["p"], 0.1 / 20.2, atol=0.002)
    assert not posterior.doubts


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bm.MultivariateNormal(0, scale_tril=[[1, 0.5], [0.5, 1]]), "scale_tril must be lower triangular"),
        (lambda: bm.MultivariateNormal(0, scale_tril=[[1e-20, 1e-20], [0, 1e-20]]), "must be lower triangular"),
        (lambda: bm.MultivariateNormal(0, scale_tril=[[1, 0], [0.5, -1]]), "positive diagonal"),
        (lambda: bm.MultivariateNormal(0, [[1e-20, 0], [5e-21, 1e-20]]), "symmetric"),
        (lambda: bm.Binomial(0.3, 1), "whole number"),
        (lambda: bm.Bernoulli(logits=np.nan), "logits must be a number"),
        (lambda: bm.Categorical([0, 0]), "all zero"),
        (lambda: bm.Truncated(bm.Normal(), np.nan), "low must be a number"),
        (lambda: bm.Truncated(bm.Normal(), np.inf), "no values"),
        (lambda: bm.Truncated(bm.Beta(2, 2), 50), "no values"),
        (lambda: bm.Truncated(bm.Poisson(2), 1.2, 1.8), "no values"),
        (lambda: bm.Mixture([0.5, 0.5], [bm.Normal(), bm.Dirichlet([1, 1])]), "all be of single numbers"),
    ],
)
def test_arguments_that_would_be_misread(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("in_prior", [False, True])
def test_a_computed_full_matrix_is_refused_as_a_cholesky_factor(in_prior, rng):
    def normal(p, X=None):
        return bm.MultivariateNormal(0, scale_tril=2 * p["R"])

    prior = {"R": bm.LKJ(2, 2)} | ({"loc": normal} if in_prior else {})
    model = bm.Model(prior, (lambda p, X: bm.Normal(p["loc"])) if in_prior else normal)
    with pytest.raises(ValueError, match="scale_tril must be lower triangular"):
        bm.fit(model, None, rng.normal(size=(50, 2)), "map")
