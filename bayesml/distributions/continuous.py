"""Continuous families on positive or bounded values, and the improper priors."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special, stats

from bayesml.distributions import supports
from bayesml.distributions.base import FINITE, POSITIVE, Distribution, Placed, argument
from bayesml.distributions.location_scale import Normal
from bayesml.distributions.supports import Shape, Support
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.precision import is_traced

TINY = 1e-300  # stands in for zero under a logarithm, whose gradient then stays finite


class Positive(Distribution):
    """A distribution on the positive numbers."""

    support = supports.positive


class LogNormal(Positive):
    """The exponential of `Normal(loc, scale)`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)

    @property
    def _of_log(self) -> Normal:
        return Normal(self.loc, self.scale)

    def log_density(self, value: ArrayLike) -> jax.Array:
        log_value = jnp.log(jnp.where(value > 0, value, 1.0))
        return jnp.where(value > 0, self._of_log.log_density(log_value) - log_value, -jnp.inf)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return self._of_log.cdf(jnp.log(jnp.maximum(value, TINY)))

    def survival(self, value: ArrayLike) -> jax.Array:
        return self._of_log.survival(jnp.log(jnp.maximum(value, TINY)))

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return jnp.exp(self._of_log.quantile(probability))

    @property
    def mean(self) -> ArrayLike:
        return jnp.exp(self.loc + self.scale**2 / 2)

    @property
    def variance(self) -> ArrayLike:
        return self.mean**2 * jnp.expm1(self.scale**2)

    def place(self, free: Array, centring: ArrayLike | None) -> Placed:
        placed = self._of_log.place(free, centring)
        return placed._replace(value=jnp.exp(placed.value))


class Exponential(Positive):
    """Waiting times with mean `1 / rate`."""

    rate: ArrayLike = argument(POSITIVE, default=1.0)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.where(value >= 0, jnp.log(self.rate) - self.rate * value, -jnp.inf)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return -jnp.expm1(-self.rate * jnp.maximum(value, 0))

    def survival(self, value: ArrayLike) -> jax.Array:
        return jnp.exp(-self.rate * jnp.maximum(value, 0))

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return -jnp.log1p(-probability) / self.rate

    @property
    def mean(self) -> ArrayLike:
        return 1 / self.rate

    @property
    def variance(self) -> ArrayLike:
        return self.rate**-2


class Gamma(Positive):
    """The gamma distribution by its shape parameter (`concentration`) and rate."""

    concentration: ArrayLike = argument(POSITIVE)
    rate: ArrayLike = argument(POSITIVE, default=1.0)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return stats.gamma.logpdf(value, self.concentration, scale=1 / self.rate)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return special.gammainc(self.concentration, self.rate * jnp.maximum(value, 0))

    def survival(self, value: ArrayLike) -> jax.Array:
        return special.gammaincc(self.concentration, self.rate * jnp.maximum(value, 0))

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.gamma(key, self.concentration, shape) / self.rate

    @property
    def mean(self) -> ArrayLike:
        return self.concentration / self.rate

    @property
    def variance(self) -> ArrayLike:
        return self.concentration / self.rate**2


class InverseGamma(Positive):
    """The reciprocal of `Gamma(concentration, rate)`."""

    concentration: ArrayLike = argument(POSITIVE)
    rate: ArrayLike = argument(POSITIVE, default=1.0)

    def log_density(self, value: ArrayLike) -> jax.Array:
        of_reciprocal = Gamma(self.concentration, self.rate).log_density(jnp.divide(1, value))
        return jnp.where(value > 0, of_reciprocal - 2 * jnp.log(value), -jnp.inf)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return special.gammaincc(self.concentration, self.rate / jnp.maximum(value, 0))

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jnp.divide(self.rate, jax.random.gamma(key, self.concentration, shape))

    @property
    def mean(self) -> ArrayLike:
        return self.rate / jnp.maximum(self.concentration - 1, 0)

    @property
    def variance(self) -> ArrayLike:
        return self.mean**2 / jnp.maximum(self.concentration - 2, 0)


class Weibull(Positive):
    """Lifetimes that outlast t with probability `exp(-(t / scale) ** concentration)`."""

    scale: ArrayLike = argument(POSITIVE)
    concentration: ArrayLike = argument(POSITIVE)

    def log_density(self, value: ArrayLike) -> jax.Array:
        ratio, power = value / self.scale, self.concentration
        log_density = jnp.log(power / self.scale) + special.xlogy(power - 1, ratio) - jnp.power(ratio, power)
        return jnp.where(value >= 0, log_density, -jnp.inf)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return -jnp.expm1(-((jnp.maximum(value, 0) / self.scale) ** self.concentration))

    def survival(self, value: ArrayLike) -> jax.Array:
        return jnp.exp(-((jnp.maximum(value, 0) / self.scale) ** self.concentration))

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return (-jnp.log1p(-probability)) ** (1 / self.concentration) * self.scale

    @property
    def mean(self) -> ArrayLike:
        return self.scale * special.gamma(1 + 1 / self.concentration)

    @property
    def variance(self) -> ArrayLike:
        return self.scale**2 * special.gamma(1 + 2 / self.concentration) - self.mean**2


class Beta(Distribution):
    """A probability, as after `concentration1` successes and `concentration0` failures."""

    concentration1: ArrayLike = argument(POSITIVE)
    concentration0: ArrayLike = argument(POSITIVE)
    support = supports.unit_interval

    def log_density(self, value: ArrayLike) -> jax.Array:
        return stats.beta.logpdf(value, self.concentration1, self.concentration0)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return special.betainc(self.concentration1, self.concentration0, jnp.clip(value, 0, 1))

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.beta(key, self.concentration1, self.concentration0, shape)

    @property
    def mean(self) -> ArrayLike:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def variance(self) -> ArrayLike:
        return self.mean * (1 - self.mean) / (self.concentration1 + self.concentration0 + 1)


def require_ordered_bounds(owner: str, low: ArrayLike | None, high: ArrayLike | None) -> None:
    """Refuse bounds that are both known, and leave no room between them."""
    if low is not None and high is not None and not (is_traced(low) or is_traced(high) or np.all(low < high)):
        raise ValueError(f"{owner} needs low < high; got low={low} and high={high}.")


class Uniform(Distribution):
    """Equal density between two bounds, which may depend on other parameters."""

    low: ArrayLike = argument(FINITE, default=0.0)
    high: ArrayLike = argument(FINITE, default=1.0)

    def __check_init__(self) -> None:
        require_ordered_bounds("Uniform", self.low, self.high)

    @property
    def support(self) -> Support:
        return supports.Interval(self.low, self.high)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.where(self.support.contains(value), -jnp.log(self.high - self.low), -jnp.inf)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return jnp.clip((value - self.low) / (self.high - self.low), 0, 1)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return jnp.add(self.low, (self.high - self.low) * probability)

    @property
    def mean(self) -> ArrayLike:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> ArrayLike:
        return (self.high - self.low) ** 2 / 12


class Flat(Distribution):
    """The improper prior with equal density on the whole real line."""

    is_proper = False

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.zeros(jnp.shape(value))

    def cdf(self, value: ArrayLike) -> jax.Array:
        raise ValueError(f"{type(self).__name__}() is improper, so nothing can be drawn from it. Give a proper prior.")


class HalfFlat(Flat):
    """The improper prior with equal density on the positive numbers."""

    support = supports.positive
