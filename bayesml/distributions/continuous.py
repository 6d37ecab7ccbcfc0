"""Continuous families on positive or bounded values, and the improper priors."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from bayesml.distributions import supports
from bayesml.distributions.base import FINITE, POSITIVE, Distribution, Placed, Tailed, argument
from bayesml.distributions.incomplete import log_beta_tails, log_gamma_tails
from bayesml.distributions.location_scale import Normal
from bayesml.distributions.special import (
    Chances,
    Pair,
    limits,
    log_beta_kernel,
    log_count,
    log_gamma_kernel,
    log_or_minus_infinity,
    log_power_of_zero,
    log_tails_of_hazard,
)
from bayesml.distributions.supports import Located, Shape, Support
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.precision import is_traced


class Positive(Tailed):
    """A distribution on the positive numbers."""

    support = supports.positive


class PowerAtZero(Positive):
    """A density that goes as value ** (concentration - 1) near zero, so its mass may lie where values underflow."""

    concentration: eqx.AbstractVar[ArrayLike]

    @abc.abstractmethod
    def _log_density(self, value: ArrayLike, log_value: ArrayLike) -> jax.Array: ...

    def log_density_at(self, located: Located) -> jax.Array:
        return self._log_density(located.value, located.log_gap(0.0))

    def log_density(self, value: ArrayLike) -> jax.Array:
        inside = self._log_density(value, log_count(value)) + log_power_of_zero(self.concentration - 1, value)
        return jnp.where(value < 0, -jnp.inf, inside)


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

    def log_tails(self, value: ArrayLike) -> Pair:
        return self._of_log.log_tails(jnp.log(value))

    def cdf(self, value: ArrayLike) -> jax.Array:
        return jnp.where(value <= 0, 0.0, self._of_log.cdf(log_count(value)))

    def log_mass(self, low: ArrayLike | None, high: ArrayLike | None) -> ArrayLike:
        ends = (None if end is None else log_or_minus_infinity(jnp.maximum(end, 0)) for end in (low, high))
        return self._of_log.log_mass(*ends)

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

    def log_tails(self, value: ArrayLike) -> Pair:
        return jnp.log(-jnp.expm1(-self.rate * value)), jnp.multiply(-self.rate, value)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return -jnp.log1p(-probability) / self.rate

    @property
    def mean(self) -> ArrayLike:
        return 1 / self.rate

    @property
    def variance(self) -> ArrayLike:
        return self.rate**-2


class Gamma(PowerAtZero):
    """The gamma distribution by its shape parameter (`concentration`) and rate."""

    concentration: ArrayLike = argument(POSITIVE)
    rate: ArrayLike = argument(POSITIVE, default=1.0)

    def _log_density(self, value: ArrayLike, log_value: ArrayLike) -> jax.Array:
        return log_gamma_kernel(self.concentration, self.rate * value, jnp.log(self.rate) + log_value) - log_value

    def log_tails(self, value: ArrayLike) -> Pair:
        return log_gamma_tails(self.concentration, jnp.log(self.rate) + jnp.log(value))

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

    def _log_density(self, log_value: ArrayLike, reciprocal: ArrayLike) -> jax.Array:
        return log_gamma_kernel(self.concentration, self.rate * reciprocal, jnp.log(self.rate) - log_value) - log_value

    def log_density_at(self, located: Located) -> jax.Array:
        log_value = located.log_gap(0.0)  # a vague prior has mass where the value overflows
        return self._log_density(log_value, jnp.exp(-log_value))

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.where(value > 0, self._log_density(log_count(value), 1 / jnp.where(value > 0, value, 1.0)), -jnp.inf)

    def log_tails(self, value: ArrayLike) -> Pair:
        upper, lower = log_gamma_tails(self.concentration, jnp.log(self.rate) - jnp.log(value))
        return lower, upper

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jnp.divide(self.rate, jax.random.gamma(key, self.concentration, shape))

    @property
    def mean(self) -> ArrayLike:
        return self.rate / jnp.maximum(self.concentration - 1, 0)

    @property
    def variance(self) -> ArrayLike:
        return self.mean**2 / jnp.maximum(self.concentration - 2, 0)


class Weibull(PowerAtZero):
    """Lifetimes that outlast t with probability `exp(-(t / scale) ** concentration)`."""

    scale: ArrayLike = argument(POSITIVE)
    concentration: ArrayLike = argument(POSITIVE)

    def _log_density(self, value: ArrayLike, log_value: ArrayLike) -> jax.Array:
        log_hazard = self.concentration * (log_value - jnp.log(self.scale))
        is_zero = (value == 0) & (log_value == 0)  # as opposed to a value that has underflowed
        overflows = ~jnp.asarray(is_zero) & (log_hazard > float(np.log(limits().max * limits().eps)))
        hazard = jnp.exp(jnp.where(is_zero | overflows, -jnp.inf, log_hazard))
        return jnp.where(overflows, -jnp.inf, jnp.log(self.concentration) + log_hazard - log_value - hazard)

    def log_tails(self, value: ArrayLike) -> Pair:
        return log_tails_of_hazard(self.concentration * (jnp.log(value) - jnp.log(self.scale)))

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return (-jnp.log1p(-probability)) ** (1 / self.concentration) * self.scale

    @property
    def mean(self) -> ArrayLike:
        return self.scale * special.gamma(1 + 1 / self.concentration)

    @property
    def variance(self) -> ArrayLike:
        return self.scale**2 * special.gamma(1 + 2 / self.concentration) - self.mean**2


class Beta(Tailed):
    """A probability, as after `concentration1` successes and `concentration0` failures."""

    concentration1: ArrayLike = argument(POSITIVE)
    concentration0: ArrayLike = argument(POSITIVE)
    support = supports.unit_interval

    def _log_density(self, chances: Chances) -> jax.Array:
        return log_beta_kernel(self.concentration1, self.concentration0, chances) - chances.log_p - chances.log_q

    def log_density_at(self, located: Located) -> jax.Array:
        log_p, log_q = jnp.asarray(located.log_gap(0.0)), jnp.asarray(located.log_gap(1.0))
        return self._log_density(Chances(jnp.exp(log_p), jnp.exp(log_q), log_p, log_q))

    def log_density(self, value: ArrayLike) -> jax.Array:
        p = jnp.asarray(value, float)
        inside = self._log_density(Chances(p, 1 - p, log_count(p), log_count(1 - p)))
        ends = log_power_of_zero(self.concentration1 - 1, p) + log_power_of_zero(self.concentration0 - 1, 1 - p)
        return jnp.where((p < 0) | (p > 1), -jnp.inf, inside + ends)

    def log_tails(self, value: ArrayLike) -> Pair:
        return log_beta_tails(self.concentration1, self.concentration0, jnp.log(value) - jnp.log1p(-value))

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


class Uniform(Tailed):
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

    def log_tails(self, value: ArrayLike) -> Pair:
        width = self.high - self.low
        return jnp.log((value - self.low) / width), jnp.log((self.high - value) / width)

    def place(self, free: Array, centring: ArrayLike | None) -> Placed:
        located, log_slope = supports.locate_between(free, self.low, self.high)
        return Placed(located.value, jnp.sum(log_slope - jnp.log(self.high - self.low)))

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
