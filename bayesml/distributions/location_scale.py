"""Families that shift and stretch one standard, symmetric shape, and their positive halves."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from bayesml.distributions import supports
from bayesml.distributions.base import FINITE, POSITIVE, Distribution, Placed, argument
from bayesml.distributions.supports import Shape, Support
from bayesml.numerics.arrays import ArrayLike

LOG_ROOT_TAU = 0.5 * float(np.log(2 * np.pi))


class LocationScale(Distribution):
    """`loc + scale * z`, for a `z` that the subclass describes."""

    loc: eqx.AbstractVar[ArrayLike]
    scale: eqx.AbstractVar[ArrayLike]

    @abc.abstractmethod
    def standard_log_density(self, z: ArrayLike) -> ArrayLike: ...

    @abc.abstractmethod
    def standard_cdf(self, z: ArrayLike) -> ArrayLike: ...

    @abc.abstractmethod
    def standard_variance(self) -> ArrayLike: ...

    def log_density(self, value: ArrayLike) -> ArrayLike:
        return self.standard_log_density((value - self.loc) / self.scale) - jnp.log(self.scale)

    def cdf(self, value: ArrayLike) -> ArrayLike:
        return self.standard_cdf((value - self.loc) / self.scale)

    def survival(self, value: ArrayLike) -> ArrayLike:
        return self.standard_cdf((self.loc - value) / self.scale)

    @property
    def mean(self) -> ArrayLike:
        """The centre, also where the tails are too heavy for a mean to exist."""
        return self.loc

    @property
    def variance(self) -> ArrayLike:
        return self.scale**2 * self.standard_variance()

    def place(self, free: ArrayLike, centring: ArrayLike | None) -> Placed:
        log_scale = jnp.log(self.scale)
        shrinkage = 0.0 if centring is None else centring * log_scale
        z = free if centring is None else free * jnp.exp(-shrinkage)
        log_density = jnp.sum(self.standard_log_density(z) - shrinkage)
        return Placed(self.loc + self.scale * z, log_density, log_scale, lambda other: z * jnp.exp(other * log_scale))


class Normal(LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return -0.5 * z**2 - LOG_ROOT_TAU

    def standard_cdf(self, z: ArrayLike) -> ArrayLike:
        return 0.5 * special.erfc(-z * 0.5**0.5)

    def standard_variance(self) -> ArrayLike:
        return 1.0

    def quantile(self, probability: ArrayLike) -> ArrayLike:
        return self.loc + self.scale * special.ndtri(probability)


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom."""

    df: ArrayLike = argument(POSITIVE)
    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        half = self.df / 2
        normaliser = special.gammaln(half + 0.5) - special.gammaln(half) - 0.5 * jnp.log(np.pi * self.df)
        return normaliser - (half + 0.5) * jnp.log1p(z**2 / self.df)

    def standard_cdf(self, z: ArrayLike) -> ArrayLike:
        return _student_cdf(*jnp.broadcast_arrays(self.df, z))

    def standard_variance(self) -> ArrayLike:
        return jnp.where(self.df > 2, jnp.divide(self.df, self.df - 2), jnp.inf)

    def sample(self, key: jax.Array, shape: Shape) -> ArrayLike:
        return self.loc + self.scale * jax.random.t(key, self.df, shape)


@jax.custom_jvp
def _student_cdf(df: ArrayLike, z: ArrayLike) -> ArrayLike:
    tail = 0.5 * special.betainc(df / 2, 0.5, df / (df + z**2))
    return jnp.where(z < 0, tail, 1 - tail)


@_student_cdf.defjvp
def _student_cdf_jvp(
    primals: tuple[ArrayLike, ArrayLike], tangents: tuple[ArrayLike, ArrayLike]
) -> tuple[ArrayLike, ArrayLike]:
    # JAX's own derivative is NaN at z = 0, and it has none in the degrees of freedom.
    df, z = primals
    by_df = (_student_cdf(df * (1 + 1e-5), z) - _student_cdf(df * (1 - 1e-5), z)) / (2e-5 * df)
    return _student_cdf(df, z), by_df * tangents[0] + jax.scipy.stats.t.pdf(z, df) * tangents[1]


class Cauchy(LocationScale):
    """The Cauchy distribution, whose quartiles are `loc ± scale`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return -jnp.log1p(z**2) - np.log(np.pi)

    def standard_cdf(self, z: ArrayLike) -> ArrayLike:
        return jnp.arctan2(1.0, -z) / np.pi

    def standard_variance(self) -> ArrayLike:
        return np.inf

    def quantile(self, probability: ArrayLike) -> ArrayLike:
        return self.loc + self.scale * jnp.tan(np.pi * (probability - 0.5))


class Laplace(LocationScale):
    """The double exponential. As a prior on coefficients, its MAP estimate is the lasso."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return -jnp.abs(z) - np.log(2)

    def standard_cdf(self, z: ArrayLike) -> ArrayLike:
        return jax.scipy.stats.laplace.cdf(z)

    def standard_variance(self) -> ArrayLike:
        return 2.0

    def quantile(self, probability: ArrayLike) -> ArrayLike:
        tail = jnp.minimum(probability, 1 - probability)
        return self.loc - self.scale * jnp.sign(probability - 0.5) * jnp.log(2 * tail)


class Logistic(LocationScale):
    """The distribution whose cdf is the sigmoid of `(value - loc) / scale`."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    scale: ArrayLike = argument(POSITIVE, default=1.0)

    def standard_log_density(self, z: ArrayLike) -> ArrayLike:
        return jax.nn.log_sigmoid(z) + jax.nn.log_sigmoid(-z)

    def standard_cdf(self, z: ArrayLike) -> ArrayLike:
        return jax.nn.sigmoid(z)

    def standard_variance(self) -> ArrayLike:
        return np.pi**2 / 3

    def quantile(self, probability: ArrayLike) -> ArrayLike:
        return self.loc + self.scale * special.logit(probability)


class Half(Distribution):
    """The absolute value of a distribution that is symmetric about zero."""

    @property
    @abc.abstractmethod
    def whole(self) -> LocationScale: ...

    @property
    def support(self) -> Support:
        return supports.positive

    def log_density(self, value: ArrayLike) -> ArrayLike:
        return jnp.where(value >= 0, self.whole.log_density(value) + np.log(2), -jnp.inf)

    def cdf(self, value: ArrayLike) -> ArrayLike:
        return 1 - self.survival(value)

    def survival(self, value: ArrayLike) -> ArrayLike:
        return 2 * self.whole.survival(jnp.maximum(value, 0))

    def quantile(self, probability: ArrayLike) -> ArrayLike:
        return self.whole.quantile((1 + probability) / 2)

    def sample(self, key: jax.Array, shape: Shape) -> ArrayLike:
        return jnp.abs(self.whole.sample(key, shape))

    @property
    def variance(self) -> ArrayLike:
        square = self.whole.variance
        return jnp.where(jnp.isfinite(square), square - self.mean**2, jnp.inf)

    def place(self, free: ArrayLike, centring: ArrayLike | None) -> Placed:
        whole, z = self.whole, jnp.exp(free)
        return Placed(whole.scale * z, jnp.sum(whole.standard_log_density(z) + np.log(2) + free))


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
