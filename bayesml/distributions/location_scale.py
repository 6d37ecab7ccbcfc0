"""Families that shift and stretch one standard, symmetric shape, and their positive halves."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from bayesml.distributions import supports
from bayesml.distributions.base import FINITE, NARROW, POSITIVE, Placed, Tailed, argument
from bayesml.distributions.incomplete import log_beta_tails
from bayesml.distributions.special import (
    LOG_ROOT_TAU,
    LOG_TWO,
    Pair,
    limits,
    log1p_square,
    log_complement,
    log_rising_ratio,
    softplus,
)
from bayesml.distributions.supports import Shape
from bayesml.numerics.arrays import Array, ArrayLike

FAR_STEPS = 3  # each divides the error by z², which is over 1,000 where a Gaussian tail underflows
STRAIGHT_CDF = 1e-6  # within this of its centre, in units of its peak's width, a smooth cdf is straight to rounding


class LocationScale(Tailed):
    """The distribution of `loc + scale * z`, for a symmetric `z` that the subclass describes."""

    loc: eqx.AbstractVar[ArrayLike]
    scale: eqx.AbstractVar[ArrayLike]

    @abc.abstractmethod
    def standard_log_density(self, z: ArrayLike) -> ArrayLike: ...

    @abc.abstractmethod
    def standard_log_cdf(self, z: ArrayLike) -> jax.Array: ...

    @property
    @abc.abstractmethod
    def standard_variance(self) -> ArrayLike: ...

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.subtract(self.standard_log_density((value - self.loc) / self.scale), jnp.log(self.scale))

    def log_tails(self, value: ArrayLike) -> Pair:
        z = (value - self.loc) / self.scale
        return self.standard_log_cdf(z), self.standard_log_cdf(-z)

    def _is_reflected(self, low: ArrayLike, high: ArrayLike) -> Array | bool:
        """Whether an interval lies mostly above the centre, so that its mirror image has the smaller cdf."""
        return high - self.loc > self.loc - low

    def _nested_tails(self, low: ArrayLike, high: ArrayLike) -> Pair:
        is_upper = self._is_reflected(low, high)

        def tail(bound: jax.Array) -> jax.Array:
            gap = jnp.where(is_upper, self.loc - bound, bound - self.loc)
            log_cdf = self.standard_log_cdf(jnp.where(jnp.isinf(gap), 0.0, gap) / self.scale)
            return jnp.where(jnp.isinf(gap), jnp.where(gap > 0, 0.0, -jnp.inf), log_cdf)

        return tail(jnp.where(is_upper, low, high)), tail(jnp.where(is_upper, high, low))

    @property
    def mean(self) -> ArrayLike:
        """The centre, also where the tails are too heavy for a mean to exist."""
        return self.loc

    @property
    def variance(self) -> ArrayLike:
        return self.scale**2 * self.standard_variance

    def place(self, free: Array, centring: ArrayLike | None) -> Placed:
        log_scale = jnp.log(self.scale)
        shrinkage = 0.0 if centring is None else centring * log_scale
        z = free if centring is None else free * jnp.exp(-shrinkage)
        log_density = jnp.sum(self.standard_log_density(z) - shrinkage)
        return Placed(self.loc + self.scale * z, log_density, log_scale, lambda other: jnp.exp(log_scale * other) * z)


class Invertible(LocationScale):
    """A family whose quantiles have a closed form, as do those of its truncations."""

    @abc.abstractmethod
    def standard_far_quantile(self, log_probability: jax.Array) -> jax.Array:
        """The quantile of a probability that is near to underflowing, or beyond."""

    def quantile_between(self, probability: ArrayLike, low: ArrayLike, high: ArrayLike) -> jax.Array:
        """The quantile, given that the value lies between these bounds, which may be infinite."""
        is_reflected, (outer, inner) = self._is_reflected(low, high), self._nested_tails(low, high)
        ratio = jnp.exp(inner - outer)
        log_tail = outer + jnp.log(ratio + (1 - ratio) * jnp.where(is_reflected, 1 - probability, probability))
        far = float(np.log(limits().tiny / limits().eps))
        if_far = self.loc + self.scale * self.standard_far_quantile(jnp.minimum(log_tail, far))
        value = jnp.where(log_tail < far, if_far, self.quantile(jnp.exp(jnp.maximum(log_tail, far))))
        value = jnp.where(is_reflected, 2 * self.loc - value, value)
        is_flat = ratio > 1 - NARROW
        return jnp.where(is_flat, low + probability * jnp.where(is_flat, high - low, 0.0), jnp.clip(value, low, high))


class Normal(Invertible):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)
    standard_variance = 1.0

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return -0.5 * z**2 - LOG_ROOT_TAU

    def standard_log_cdf(self, z: ArrayLike) -> jax.Array:
        most = float(limits().max) ** 0.25  # further out is the same to any purpose, and derivatives would overflow
        return special.log_ndtr(jnp.clip(z, -most, most))

    def cdf(self, value: ArrayLike) -> jax.Array:
        """Every Gaussian prediction's intervals invert this, and it is quicker without the logarithm."""
        return 0.5 * special.erfc((self.loc - value) / self.scale * 0.5**0.5)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return special.ndtri(probability) * self.scale + self.loc

    def standard_far_quantile(self, log_probability: jax.Array) -> jax.Array:
        square = leading = -2 * (log_probability + LOG_ROOT_TAU)
        for _ in range(FAR_STEPS):  # solve for z² in Φ(-z) = φ(z) (1 - 1 / z² + 3 / z⁴) / z
            square = leading - jnp.log(square / (1 - (1 - 3 / square) / square) ** 2)
        return jnp.where(jnp.isinf(leading), -jnp.inf, -jnp.sqrt(square))


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom."""

    df: ArrayLike = argument(POSITIVE)
    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        normaliser = log_rising_ratio(self.df / 2, 0.5) - LOG_ROOT_TAU
        return normaliser - (self.df + 1) / 2 * log1p_square(z * self.df**-0.5)

    def standard_log_cdf(self, z: ArrayLike) -> jax.Array:
        is_central = jnp.abs(z) < STRAIGHT_CDF * jnp.minimum(self.df, 1) ** 0.5  # where log |z| spoils the derivatives
        log_odds = jnp.log(self.df) - 2 * jnp.log(jnp.where(is_central, 1.0, jnp.abs(z)))
        tail = log_beta_tails(self.df / 2, 0.5, log_odds)[0] - LOG_TWO
        central = 0.5 + jnp.where(is_central, z, 0.0) * jnp.exp(self.standard_log_density(0.0))
        return jnp.where((z < 0) & ~is_central, tail, jnp.log(jnp.where(is_central, central, 1 - jnp.exp(tail))))

    @property
    def standard_variance(self) -> ArrayLike:
        return jnp.where(self.df > 2, jnp.divide(self.df, self.df - 2), jnp.inf)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.t(key, self.df, shape) * self.scale + self.loc


class Cauchy(Invertible):
    """The Cauchy distribution, whose quartiles are `loc ± scale`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)
    standard_variance = np.inf

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return -log1p_square(z) - np.log(np.pi)

    def standard_log_cdf(self, z: ArrayLike) -> jax.Array:
        return jnp.log(jnp.arctan2(1.0, -z) / np.pi)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        tail = jnp.minimum(probability, 1 - probability)
        return jnp.sign(probability - 0.5) * self.scale / jnp.tan(np.pi * tail) + self.loc

    def standard_far_quantile(self, log_probability: jax.Array) -> jax.Array:
        return -jnp.exp(-log_probability) / np.pi


class Laplace(Invertible):
    """The double exponential. As a prior on coefficients, its MAP estimate is the lasso."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)
    standard_variance = 2.0

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return -jnp.abs(z) - LOG_TWO

    def standard_log_cdf(self, z: ArrayLike) -> jax.Array:
        tail = jnp.where(z < 0, z, -z) - LOG_TWO
        return jnp.where(z < 0, tail, jnp.log1p(-jnp.exp(tail)))

    def quantile(self, probability: ArrayLike) -> jax.Array:
        tail = jnp.minimum(probability, 1 - probability)
        return jnp.sign(0.5 - probability) * self.scale * jnp.log(2 * tail) + self.loc

    def standard_far_quantile(self, log_probability: jax.Array) -> jax.Array:
        return log_probability + LOG_TWO


class Logistic(Invertible):
    """The distribution whose cdf is the sigmoid of `(value - loc) / scale`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)
    standard_variance = np.pi**2 / 3

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return jax.nn.log_sigmoid(z) + jax.nn.log_sigmoid(-z)

    def standard_log_cdf(self, z: ArrayLike) -> jax.Array:
        return -softplus(-z)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return special.logit(probability) * self.scale + self.loc

    def standard_far_quantile(self, log_probability: jax.Array) -> jax.Array:
        return log_probability


class Half(Tailed):
    """The absolute value of a distribution that is symmetric about zero."""

    support = supports.positive

    @property
    @abc.abstractmethod
    def whole(self) -> LocationScale: ...

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.where(value >= 0, self.whole.log_density(value) + LOG_TWO, -jnp.inf)

    def log_tails(self, value: ArrayLike) -> Pair:
        whole = self.whole
        upper = whole.log_tails(value)[1] + LOG_TWO
        is_narrow = value < NARROW * whole.scale
        by_midpoint = self.log_density(jnp.where(is_narrow, value / 2, 0.0)) + jnp.log(value)
        return jnp.where(is_narrow, by_midpoint, log_complement(upper)), upper

    def log_mass(self, low: ArrayLike | None, high: ArrayLike | None) -> ArrayLike:
        if low is None or high is None:
            return super().log_mass(low, high)
        return self.whole.log_mass(jnp.where(low < 0, 0.0, low), high) + LOG_TWO

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return self.whole.quantile((1 + probability) / 2)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jnp.abs(self.whole.sample(key, shape))

    @property
    def variance(self) -> ArrayLike:
        square = self.whole.variance
        return jnp.where(jnp.isfinite(square), square - self.mean**2, jnp.inf)

    def place(self, free: Array, centring: ArrayLike | None) -> Placed:
        whole, z = self.whole, jnp.exp(free)
        return Placed(z * whole.scale, jnp.sum(whole.standard_log_density(z) + LOG_TWO + free))


class HalfNormal(Half):
    """The absolute value of `Normal(0, scale)`."""

    scale: ArrayLike = argument(POSITIVE, default=1.0)

    @property
    def whole(self) -> LocationScale:
        return Normal(0.0, self.scale)

    @property
    def mean(self) -> ArrayLike:
        return self.scale * (2 / np.pi) ** 0.5


class HalfCauchy(Half):
    """The absolute value of `Cauchy(0, scale)`."""

    scale: ArrayLike = argument(POSITIVE, default=1.0)

    @property
    def whole(self) -> LocationScale:
        return Cauchy(0.0, self.scale)

    @property
    def mean(self) -> ArrayLike:
        return self.scale * np.inf


class HalfStudentT(Half):
    """The absolute value of `StudentT(df, 0, scale)`."""

    df: ArrayLike = argument(POSITIVE)
    scale: ArrayLike = argument(POSITIVE, default=1.0)

    @property
    def whole(self) -> LocationScale:
        return StudentT(self.df, 0.0, self.scale)

    @property
    def mean(self) -> ArrayLike:
        standard = 2 * self.df * jnp.exp(self.whole.standard_log_density(0.0)) / (self.df - 1)
        return jnp.where(self.df > 1, self.scale * standard, jnp.inf)
