"""Likelihoods for labels and counts."""

import jax
import jax.numpy as jnp
from jax.scipy import special

from bayesml.distributions import supports
from bayesml.distributions.base import (
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Distribution,
    argument,
    given,
    require_one_of,
)
from bayesml.distributions.supports import Shape, Support
from bayesml.numerics.arrays import ArrayLike

_NO_ORDER = "A class has no sd or quantiles. For error bars on the class probabilities, use mean_sd or mean_interval."
ARTANH_TERMS = 16  # the first term left out is below 3⁻³² / 33 of the sum, which float64 cannot hold
NORMAL_CDF_COUNT = 1e5  # the exact series needs about √count terms, and past this the normal form is good to 10⁻⁷
NORMAL_DRAW_RATE = 1e4  # JAX's Poisson sampler works in float32, which distorts counts above this
STIRLING_FROM = 20  # from here, the first term that the series leaves out is under 2e-15
POISSON_CONCENTRATION = (
    1e9  # here the incomplete beta function has lost 5 digits, as many as the Poisson limit gets right
)
HUGE_RATE = 1e300  # stands in for an infinite rate, at which the incomplete gamma function is undefined


@jax.custom_jvp
def softplus(x: ArrayLike) -> jax.Array:
    """log(1 + eˣ), by a series that is exact to rounding.

    XLA takes float64 logarithms one at a time, but vectorises this. Against `jax.nn.softplus` it saves about 20% of
    the time of a logistic regression's posterior.
    """
    small = jnp.exp(-jnp.abs(x))
    ratio = small / (2 + small)  # log(1 + u) = 2 artanh(u / (2 + u)), and the ratio is at most 1/3
    square, series = ratio * ratio, jnp.zeros_like(ratio)
    for odd in range(2 * ARTANH_TERMS - 1, 0, -2):
        series = series * square + 2 / odd
    return jnp.maximum(x, 0) + ratio * series


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def _times_log(count: ArrayLike, value: ArrayLike) -> jax.Array:
    """count · log(value), which is zero, with a finite gradient, where the count is zero."""
    return jnp.log(jnp.where(count == 0, 1.0, value)) * count


def log_rising_ratio(start: ArrayLike, count: ArrayLike) -> jax.Array:
    """log(Γ(start + count) / (Γ(start) · start^count)), which tends to zero as `start` grows.

    There the log gamma functions cancel, so their difference is taken term by term in Stirling's series.
    """

    def series(x: ArrayLike) -> ArrayLike:
        return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 / x**2) / x**2) / x**2) / x

    small, large = (jnp.where(side, start, STIRLING_FROM) for side in (start < STIRLING_FROM, start >= STIRLING_FROM))
    direct = special.gammaln(small + count) - special.gammaln(small) - count * jnp.log(small)
    stirling = (large + count - 0.5) * jnp.log1p(count / large) - count + series(large + count) - series(large)
    return jnp.where(start < STIRLING_FROM, direct, stirling)


class Bernoulli(Distribution):
    """0 or 1, by the probability of 1 or by its log odds."""

    probs: ArrayLike | None = argument(PROBABILITY, default=None)
    logits: ArrayLike | None = None
    n_classes = 2
    support = supports.Integers(0.0, 1.0)

    def __check_init__(self) -> None:
        require_one_of(self, "probs", "logits")

    def log_density(self, value: ArrayLike) -> jax.Array:
        if self.logits is None:
            return jnp.log(jnp.where(value == 1, self.mean, 1 - self.mean))
        return -softplus(self.logits * (1.0 - 2.0 * value))

    def cdf(self, value: ArrayLike) -> jax.Array:
        return jnp.where(value < 0, 0.0, jnp.where(value < 1, 1 - self.mean, 1.0))

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return jnp.asarray(probability > 1 - self.mean, float)

    @property
    def mean(self) -> ArrayLike:
        return given(self.probs) if self.logits is None else jax.nn.sigmoid(self.logits)

    @property
    def variance(self) -> ArrayLike:
        return self.mean * (1 - self.mean)


class Binomial(Distribution):
    """The number of successes in `total_count` trials."""

    total_count: ArrayLike = argument(NOT_NEGATIVE)
    probs: ArrayLike | None = argument(PROBABILITY, default=None)
    logits: ArrayLike | None = None

    def __check_init__(self) -> None:
        require_one_of(self, "probs", "logits")

    @property
    def _trial(self) -> Bernoulli:
        return Bernoulli(self.probs, self.logits)

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.total_count)

    def log_density(self, value: ArrayLike) -> jax.Array:
        failures = self.total_count - value
        ways = special.gammaln(self.total_count + 1) - special.gammaln(value + 1) - special.gammaln(failures + 1)
        if self.logits is None:
            return ways + _times_log(value, given(self.probs)) + _times_log(failures, 1 - given(self.probs))
        return ways - softplus(-self.logits) * value - softplus(self.logits) * failures

    def cdf(self, value: ArrayLike) -> jax.Array:
        count = jnp.floor(value)
        inside = special.betainc(self.total_count - count, count + 1, 1 - self._trial.mean)
        return jnp.where(count < 0, 0.0, jnp.where(count < self.total_count, inside, 1.0))

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.binomial(key, self.total_count, self._trial.mean, shape)

    @property
    def mean(self) -> ArrayLike:
        return self.total_count * self._trial.mean

    @property
    def variance(self) -> ArrayLike:
        return self.total_count * self._trial.variance


class Categorical(Distribution):
    """One of the classes 0, 1, ..., by probabilities or logits along the last axis. Its `mean` is the probabilities."""

    probs: ArrayLike | None = argument(PROBABILITY, default=None)
    logits: ArrayLike | None = None

    def __check_init__(self) -> None:
        require_one_of(self, "probs", "logits")
        if not self._shape:
            raise ValueError("Categorical needs one number for each class, along the last axis.")

    @property
    def _shape(self) -> Shape:
        return jnp.shape(given(self.probs, self.logits))

    @property
    def n_classes(self) -> int:
        return self._shape[-1]

    @property
    def value_shape(self) -> Shape:
        return self._shape[:-1]

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.n_classes - 1.0)

    def log_density(self, value: ArrayLike) -> jax.Array:
        chosen = jnp.expand_dims(value, -1) == jnp.arange(self.n_classes)
        if self.logits is None:
            return jnp.log(jnp.sum(jnp.where(chosen, self.mean, 0), -1))
        return jnp.sum(jnp.where(chosen, jax.nn.log_softmax(self.logits), 0), -1)

    def cdf(self, value: ArrayLike) -> jax.Array:
        raise ValueError(_NO_ORDER)

    @property
    def variance(self) -> ArrayLike:
        raise ValueError(_NO_ORDER)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.categorical(key, jnp.log(self.mean), shape=shape).astype(float)

    @property
    def mean(self) -> ArrayLike:
        if self.logits is not None:
            return jax.nn.softmax(self.logits)
        return given(self.probs) / jnp.sum(given(self.probs), -1, keepdims=True)


class Poisson(Distribution):
    """A count, by its mean or by the logarithm of its mean."""

    rate: ArrayLike | None = argument(NOT_NEGATIVE, default=None)
    log_rate: ArrayLike | None = None
    support = supports.counts

    def __check_init__(self) -> None:
        require_one_of(self, "rate", "log_rate")

    def log_density(self, value: ArrayLike) -> jax.Array:
        events = _times_log(value, self.mean) if self.log_rate is None else value * self.log_rate
        return jnp.subtract(events - self.mean, special.gammaln(value + 1.0))

    def cdf(self, value: ArrayLike) -> jax.Array:
        shape, rate = jnp.floor(value) + 1, self.mean
        large = shape > NORMAL_CDF_COUNT  # then the cube root of a gamma variable is normal (Wilson and Hilferty 1931)
        exact = special.gammaincc(jnp.where(large, 1.0, shape), jnp.where(large, 1.0, jnp.minimum(rate, HUGE_RATE)))
        normal = special.ndtr((1 - 1 / (9 * shape) - jnp.cbrt(rate / shape)) * 3 * jnp.sqrt(shape))
        return jnp.where(value < 0, 0.0, jnp.where(large, normal, exact))

    def survival(self, value: ArrayLike) -> jax.Array:
        return jnp.where(value < 0, 1.0, special.gammainc(jnp.floor(jnp.maximum(value, 0)) + 1, self.mean))

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        rate, large = self.mean, self.mean > NORMAL_DRAW_RATE
        z = jax.random.normal(key, shape)
        skewed_normal = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)  # the Cornish–Fisher expansion
        return jnp.where(large, skewed_normal, jax.random.poisson(key, jnp.where(large, 1.0, rate), shape))

    @property
    def mean(self) -> ArrayLike:
        return given(self.rate) if self.log_rate is None else jnp.exp(self.log_rate)

    @property
    def variance(self) -> ArrayLike:
        return self.mean


class NegativeBinomial(Distribution):
    """An overdispersed count with mean `rate`, or `exp(log_rate)`, and variance `rate + rate² / concentration`.

    As the concentration grows, it tends to the Poisson.
    """

    rate: ArrayLike | None = argument(POSITIVE, default=None)
    concentration: ArrayLike = argument(POSITIVE, default=1.0)
    log_rate: ArrayLike | None = None
    support = supports.counts

    def __check_init__(self) -> None:
        require_one_of(self, "rate", "log_rate")

    def log_density(self, value: ArrayLike) -> jax.Array:
        events: ArrayLike
        ways = log_rising_ratio(self.concentration, value) - special.gammaln(value + 1.0)
        if self.log_rate is None:
            events, excess = _times_log(value, self.mean), jnp.log1p(self.mean / self.concentration)
        else:
            events, excess = value * self.log_rate, softplus(self.log_rate - jnp.log(self.concentration))
        return ways + events - excess * (value + self.concentration)

    def cdf(self, value: ArrayLike) -> jax.Array:
        shape, concentration = jnp.floor(value) + 1, self.concentration
        # Where both are large, the cube root of a ratio of gamma variables is normal (Paulson 1942).
        large = jnp.minimum(shape, concentration) > NORMAL_CDF_COUNT
        root, first, second = (
            jnp.cbrt(jnp.minimum(self.mean, HUGE_RATE) / shape),
            1 / (9 * shape),
            1 / (9 * concentration),
        )
        normal = special.ndtr((1 - first - (1 - second) * root) / jnp.sqrt(first + second * root**2))
        capped = jnp.minimum(concentration, POISSON_CONCENTRATION)
        exact = special.betainc(capped, jnp.where(large, 1.0, shape), capped / (capped + self.mean))
        return jnp.where(value < 0, 0.0, jnp.where(large, normal, exact))

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        rate_key, count_key = jax.random.split(key)
        rate = jax.random.gamma(rate_key, self.concentration, shape) * self.mean / self.concentration
        return Poisson(rate).sample(count_key, shape)

    @property
    def mean(self) -> ArrayLike:
        return given(self.rate) if self.log_rate is None else jnp.exp(self.log_rate)

    @property
    def variance(self) -> ArrayLike:
        return self.mean + self.mean**2 / self.concentration
