"""The sets that values lie in, each with a smooth map onto it from unconstrained numbers."""

import abc
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesml.numerics.arrays import Array, ArrayLike

Shape = tuple[int, ...]
UNIT_TOLERANCE = 1e-6  # for a sum or a diagonal that should be one: it admits values computed in float32


class Support(eqx.Module):
    """The set of values of a distribution."""

    event_ndim: ClassVar[int] = 0  # how many trailing axes make up one value

    @abc.abstractmethod
    def contains(self, value: ArrayLike) -> Array | bool:
        """Whether each value lies in the set. It is a plain True where all must."""

    @abc.abstractmethod
    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        """The value, and the log determinant of the map, summed over the whole array."""

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained numbers behind a value of this shape."""
        return shape

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        """The least and the greatest value of any entry."""
        return -np.inf, np.inf


class Interval(Support):
    """Real numbers between two bounds, either of which may be None."""

    low: ArrayLike | None = None
    high: ArrayLike | None = None

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def contains(self, value: ArrayLike) -> Array | bool:
        return (True if self.low is None else value >= self.low) & (True if self.high is None else value <= self.high)

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        if self.high is None:
            return (free, 0.0) if self.low is None else (self.low + jnp.exp(free), jnp.sum(free))
        if self.low is None:
            return self.high - jnp.exp(-free), -jnp.sum(free)
        width = self.high - self.low
        log_slope = jnp.log(width) + jax.nn.log_sigmoid(free) + jax.nn.log_sigmoid(-free)
        value = jnp.where(free < 0, self.low + width * jax.nn.sigmoid(free), self.high - width * jax.nn.sigmoid(-free))
        return value, jnp.sum(log_slope)


class Integers(Interval):
    """Whole numbers between two bounds, inclusive."""

    def contains(self, value: ArrayLike) -> Array | bool:
        return (jnp.floor(value) == value) & super().contains(value)

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        raise ValueError("a parameter cannot be discrete. Sum it out in the likelihood, for example with bm.Mixture.")


class Vectors(Support):
    """Real vectors."""

    event_ndim: ClassVar[int] = 1

    def contains(self, value: ArrayLike) -> Array | bool:
        return True

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        return free, 0.0


class Increasing(Support):
    """Vectors whose entries rise, within an interval."""

    event_ndim: ClassVar[int] = 1
    within: Support

    def contains(self, value: ArrayLike) -> Array | bool:
        is_within = jnp.broadcast_to(self.within.contains(value), jnp.shape(value))
        return jnp.all(jnp.diff(value) >= 0, -1) & jnp.all(is_within, -1)

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        rising = jnp.cumsum(jnp.concatenate([free[..., :1], jnp.exp(free[..., 1:])], -1), -1)
        value, log_determinant = self.within.constrain(rising)
        return value, log_determinant + jnp.sum(free[..., 1:])


class Simplex(Support):
    """Vectors of shares that sum to one."""

    event_ndim: ClassVar[int] = 1
    bounds = 0.0, 1.0

    def contains(self, value: ArrayLike) -> Array | bool:
        return jnp.all(value >= 0, -1) & (jnp.abs(jnp.sum(value, -1) - 1) < UNIT_TOLERANCE)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        log_shares = jax.nn.log_softmax(jnp.concatenate([free, jnp.zeros((*free.shape[:-1], 1))], -1))
        return jnp.exp(log_shares), jnp.sum(log_shares)


class Correlations(Support):
    """Correlation matrices, built from partial correlations tanh(free) (Lewandowski, Kurowicka and Joe 2009)."""

    event_ndim: ClassVar[int] = 2
    bounds = -1.0, 1.0

    def contains(self, value: ArrayLike) -> Array | bool:
        unit_diagonal = jnp.all(jnp.abs(jnp.diagonal(value, 0, -2, -1) - 1) < UNIT_TOLERANCE, -1)
        return unit_diagonal & jnp.all(jnp.isfinite(jnp.linalg.cholesky(value)), (-2, -1))

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        size = round((1 + (1 + 8 * free.shape[-1]) ** 0.5) / 2)
        rows, columns = np.tril_indices(size, -1)
        log_unexplained = 2 * (np.log(2) - jnp.logaddexp(free, -free))  # log(1 - tanh²)
        empty = jnp.zeros((*free.shape[:-1], size, size))
        logs = empty.at[..., rows, columns].set(log_unexplained)
        partial = empty.at[..., rows, columns].set(jnp.tanh(free)) + np.eye(size)
        factor = partial * jnp.exp((jnp.cumsum(logs, -1) - logs) / 2)
        matrix = jnp.where(np.eye(size, dtype=bool), 1.0, factor @ factor.mT)
        return matrix, jnp.sum(log_unexplained * (size - columns) / 2)


real = Interval()
positive = Interval(0.0)
unit_interval = Interval(0.0, 1.0)
counts = Integers(0.0)
