import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import bayesml as bm
from bayesml.distributions import supports
from bayesml.distributions.discrete import softplus

QUANTILES = np.array([0.001, 0.1, 0.45, 0.8, 0.999])


@pytest.fixture(autouse=True)
def _in_float64():
    with jax.enable_x64(True):
        yield


def frozen(distribution):
    """A SciPy random variable, with the methods of a classic frozen one."""
    methods = {"ppf": distribution.icdf, "var": distribution.variance}
    return type("Frozen", (), methods | {name: getattr(distribution, name) for name in ("logpdf", "cdf", "mean")})


PAIRS = [
    (bm.Normal(1, 2), stats.norm(1, 2)),
    (bm.StudentT(5, 1, 2), stats.t(5, 1, 2)),
    (bm.Cauchy(1, 2), stats.cauchy(1, 2)),
    (bm.Laplace(1, 2), stats.laplace(1, 2)),
    (bm.Logistic(1, 2), stats.logistic(1, 2)),
    (bm.HalfNormal(2), stats.halfnorm(0, 2)),
    (bm.HalfCauchy(2), stats.halfcauchy(0, 2)),
    (bm.HalfStudentT(5, 2), frozen(stats.abs(2 * stats.make_distribution(stats.t)(df=5)))),
    (bm.LogNormal(1, 0.5), stats.lognorm(0.5, 0, np.e)),
    (bm.Exponential(2), stats.expon(0, 0.5)),
    (bm.Gamma(0.7, 2), stats.gamma(0.7, 0, 0.5)),
    (bm.InverseGamma(5, 2), stats.invgamma(5, 0, 2)),
    (bm.Weibull(2, 1.5), stats.weibull_min(1.5, 0, 2)),
    (bm.Beta(2, 3), stats.beta(2, 3)),
    (bm.Uniform(-1, 3), stats.uniform(-1, 4)),
    (bm.Truncated(bm.Normal(1, 2), -1, 2), stats.truncnorm(-1, 0.5, 1, 2)),
    (bm.Truncated(bm.Normal(0, 1), low=9), stats.truncnorm(9, np.inf)),
    (bm.Truncated(bm.Exponential(1), high=2), stats.truncexpon(2)),
    (
        bm.Mixture([0.3, 0.7], bm.Normal([-3, 2], 1)),
        frozen(stats.Mixture([stats.Normal(mu=m) for m in (-3, 2)], weights=[0.3, 0.7])),
    ),
    (bm.Bernoulli(0.3), stats.bernoulli(0.3)),
    (bm.Bernoulli(logits=1.0), stats.bernoulli(special.expit(1))),
    (bm.Binomial(20, 0.3), stats.binom(20, 0.3)),
    (bm.Binomial(20, logits=1.0), stats.binom(20, special.expit(1))),
    (bm.Poisson(4), stats.poisson(4)),
    (bm.Poisson(log_rate=14.0), stats.poisson(np.exp(14))),
    (bm.NegativeBinomial(6, 2), stats.nbinom(2, 0.25)),
]


@pytest.mark.parametrize(("ours", "theirs"), PAIRS, ids=[repr(ours) for ours, _ in PAIRS])
def test_agrees_with_scipy(ours, theirs):
    values, is_discrete = theirs.ppf(QUANTILES), hasattr(theirs, "logpmf")

    @jax.jit
    def compute():
        draws = ours.sample(jax.random.key(0), (4000,))
        return ours.log_density(values), ours.cdf(values), ours.quantile(QUANTILES), ours.mean, ours.variance, draws

    log_density, cdf, quantiles, mean, variance, draws = compute()
    assert_allclose(log_density, (theirs.logpmf if is_discrete else theirs.logpdf)(values), rtol=1e-7)
    assert_allclose(cdf, theirs.cdf(values), atol=1e-7)
    assert_allclose(quantiles, values, rtol=1e-7)
    if np.isfinite(theirs.var()):
        assert_allclose([mean, variance], [theirs.mean(), theirs.var()], rtol=1e-4)
    assert_allclose(np.mean(draws[:, None] <= values, 0), cdf, atol=0.03)


def test_zero_truncated_and_zero_inflated_counts():
    truncated, inflated = bm.Truncated(bm.Poisson(2), low=1), bm.Mixture([0.4, 0.6], [bm.Poisson(0), bm.Poisson(2)])
    assert_allclose(truncated.mean, 2 / (1 - np.exp(-2)))
    assert_allclose(np.exp(inflated.log_density(np.array([0.0, 1.0]))), [0.4 + 0.6 * np.exp(-2), 1.2 * np.exp(-2)])


def test_vectors_agree_with_scipy():
    covariance, point, shares = np.array([[2, 0.5], [0.5, 1]]), np.array([0.3, -1]), np.array([0.2, 0.3, 0.5])
    normal = bm.MultivariateNormal([1, 2], covariance)
    assert_allclose(normal.log_density(point), stats.multivariate_normal([1, 2], covariance).logpdf(point))
    assert_allclose(np.cov(normal.sample(jax.random.key(0), (20_000, 2)).T), covariance, atol=0.06)
    assert_allclose(bm.Dirichlet([1, 2, 3]).log_density(shares), stats.dirichlet([1, 2, 3]).logpdf(shares))
    assert_allclose(bm.Dirichlet(2).log_density(shares), stats.dirichlet([2, 2, 2]).logpdf(shares))
    assert_allclose(np.exp(bm.Categorical(logits=np.log(shares) + 3).log_density(np.arange(3))), shares)


def test_lkj():
    # Uniform 3 x 3 correlation matrices fill a volume of π²/2, and each correlation is a Beta stretched to (-1, 1).
    assert_allclose(bm.LKJ(3).log_density(np.eye(3)), -np.log(np.pi**2 / 2))
    assert_allclose(integrate.quad(lambda r: np.exp(bm.LKJ(2, 3).log_density(np.array([[1, r], [r, 1]]))), -1, 1)[0], 1)
    draws = jax.jit(lambda key: bm.LKJ(4, 2).sample(key, (5000, 4, 4)))(jax.random.key(0))
    assert_allclose(draws.var(0)[np.triu_indices(4, 1)], 4 * stats.beta(3, 3).var(), rtol=0.07)


@pytest.mark.parametrize(
    ("support", "independent"),
    [
        (supports.positive, lambda v: v),
        (supports.Interval(None, 2.0), lambda v: v),
        (supports.Interval(-1.0, 3.0), lambda v: v),
        (supports.Increasing(supports.positive), lambda v: v),
        (supports.Simplex(), lambda v: v[:-1]),
        (supports.Correlations(), lambda v: v[np.tril_indices(4, -1)]),
    ],
)
def test_maps_onto_supports_have_the_stated_jacobian(support, independent, rng):
    free = rng.normal(size=6)
    value, log_determinant = jax.jit(support.constrain)(free)
    jacobian = jax.jit(jax.jacobian(lambda free: independent(support.constrain(free)[0])))(free)
    assert jnp.all(support.contains(value))
    assert_allclose(log_determinant, np.linalg.slogdet(jacobian)[1])


@pytest.mark.parametrize(
    "prior",
    [
        bm.StudentT(3, 1, 2),
        bm.HalfCauchy(3),
        bm.LogNormal(1, 2),
        bm.Ordered(bm.Normal(1, 2)),
        bm.MultivariateNormal([1, 2, 3], np.eye(3) + 0.5),
    ],
    ids=repr,
)
def test_reparameterising_keeps_the_density(prior, rng):
    free, centring, other = rng.normal(size=(2, 3)), rng.random((2, 3)), rng.random((2, 3))
    placed = prior.place(free, centring)
    jacobian = jax.jit(jax.jacobian(lambda free: prior.place(free, centring).value))(free).reshape(6, 6)
    assert_allclose(placed.log_density, prior.log_density(placed.value).sum() + np.linalg.slogdet(jacobian)[1])
    if placed.recentred:
        assert_allclose(prior.place(placed.recentred(other), other).value, placed.value)


@given(st.floats(-700, 700))
def test_softplus_is_exact_to_rounding(x):
    with jax.enable_x64(True):
        assert_allclose(softplus(x), np.logaddexp(0, x), rtol=2e-15)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bm.Normal(0, -1), "scale must be positive"),
        (lambda: bm.Normal(np.nan, 1), "loc must be finite"),
        (lambda: bm.Normal("a", 1), "must be a number"),
        (lambda: bm.Uniform(2, 1), "low < high"),
        (lambda: bm.Bernoulli(), "exactly one of"),
        (lambda: bm.Bernoulli(1.5), "between 0 and 1"),
        (lambda: bm.Normal(0, 1, shape=2.5), "shape must be"),
        (lambda: bm.MultivariateNormal(0, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: bm.Mixture([0.5, 0.5], [bm.Normal()]), "2 weights but 1"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
