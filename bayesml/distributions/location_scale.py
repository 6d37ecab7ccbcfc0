"""Families that shift and stretch one standard, symmetric shape, and their positive halves."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from bayesml.distributions import supports
from bayesml.distributions.base import FINITE, POSITIVE, Distribution, Placed, argument
from bayesml.distributions.supports import Shape
from bayesml.numerics.arrays import Array, ArrayLike

LOG_ROOT_TAU = 0.5 * float(np.log(2 * np.pi))
DF_STEP = 1e-5  # relative, for a central difference: near the cube root of float64's precision, where it errs least


class LocationScale(Distribution):
    """The distribution of `loc + scale * z`, for a symmetric `z` that the subclass describes."""

    loc: eqx.AbstractVar[ArrayLike]
    scale: eqx.AbstractVar[ArrayLike]

    @abc.abstractmethod
    def standard_log_density(self, z: ArrayLike) -> ArrayLike: ...

    @abc.abstractmethod
    def standard_cdf(self, z: ArrayLike) -> jax.Array: ...

    @property
    @abc.abstractmethod
    def standard_variance(self) -> ArrayLike: ...

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.subtract(self.standard_log_density((value - self.loc) / self.scale), jnp.log(self.scale))

    def cdf(self, value: ArrayLike) -> jax.Array:
        return self.standard_cdf((value - self.loc) / self.scale)

    def survival(self, value: ArrayLike) -> jax.Array:
        return self.standard_cdf((self.loc - value) / self.scale)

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


class Normal(LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)
    standard_variance = 1.0

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return -0.5 * z**2 - LOG_ROOT_TAU

    def standard_cdf(self, z: ArrayLike) -> jax.Array:
        return 0.5 * special.erfc(-z * 0.5**0.5)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return special.ndtri(probability) * self.scale + self.loc


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom."""

    df: ArrayLike = argument(POSITIVE)
    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        half = self.df / 2
        normaliser = special.gammaln(half + 0.5) - special.gammaln(half) - 0.5 * jnp.log(np.pi * self.df)
        return normaliser - (half + 0.5) * jnp.log1p(z**2 / self.df)

    def standard_cdf(self, z: ArrayLike) -> jax.Array:
        return _student_cdf(*jnp.broadcast_arrays(self.df, z))

    @property
    def standard_variance(self) -> ArrayLike:
        return jnp.where(self.df > 2, jnp.divide(self.df, self.df - 2), jnp.inf)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.t(key, self.df, shape) * self.scale + self.loc


@jax.custom_jvp
def _student_cdf(df: jax.Array, z: jax.Array) -> jax.Array:
    tail = 0.5 * special.betainc(df / 2, 0.5, df / (df + z**2))
    return jnp.where(z < 0, tail, 1 - tail)


@_student_cdf.defjvp
def _student_cdf_jvp(
    primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # JAX's own derivative is NaN at z = 0, and it has none in the degrees of freedom.
    df, z = primals
    by_df = (_student_cdf(df * (1 + DF_STEP), z) - _student_cdf(df * (1 - DF_STEP), z)) / (2 * DF_STEP * df)
    return _student_cdf(df, z), by_df * tangents[0] + jax.scipy.stats.t.pdf(z, df) * tangents[1]


class Cauchy(LocationScale):
    """The Cauchy distribution, whose quartiles are `loc ± scale`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)
    standard_variance = np.inf

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return -jnp.log1p(z**2) - np.log(np.pi)

    def standard_cdf(self, z: ArrayLike) -> jax.Array:
        return jnp.arctan2(1.0, -z) / np.pi

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return jnp.tan(np.pi * (probability - 0.5)) * self.scale + self.loc


class Laplace(LocationScale):
    """The double exponential. As a prior on coefficients, its MAP estimate is the lasso."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)
    standard_variance = 2.0

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return -jnp.abs(z) - np.log(2)

    def standard_cdf(self, z: ArrayLike) -> jax.Array:
        return jax.scipy.stats.laplace.cdf(z)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        tail = jnp.minimum(probability, 1 - probability)
        return jnp.sign(0.5 - probability) * self.scale * jnp.log(2 * tail) + self.loc


class Logistic(LocationScale):
    """The distribution whose cdf is the sigmoid of `(value - loc) / scale`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)
    standard_variance = np.pi**2 / 3

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return jax.nn.log_sigmoid(z) + jax.nn.log_sigmoid(-z)

    def standard_cdf(self, z: ArrayLike) -> jax.Array:
        return jax.nn.sigmoid(z)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return special.logit(probability) * self.scale + self.loc


class Half(Distribution):
    """The absolute value of a distribution that is symmetric about zero."""

    support = supports.positive

    @property
    @abc.abstractmethod
    def whole(self) -> LocationScale: ...

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.where(value >= 0, self.whole.log_density(value) + np.log(2), -jnp.inf)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return 1 - self.survival(value)

    def survival(self, value: ArrayLike) -> jax.Array:
        return 2 * self.whole.survival(jnp.maximum(value, 0))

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
        return Placed(z * whole.scale, jnp.sum(whole.standard_log_density(z) + np.log(2) + free))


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
