"""The sets that values lie in, each with a smooth map onto it from unconstrained numbers."""

import abc
import itertools
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions.special import LOG_TWO, chances_of, limits, log_or_minus_infinity
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.precision import is_traced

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

    def off_bounds(self, value: Array) -> Array:
        """The value, moved strictly inside if it has rounded to one of two bounds, with its gradient unchanged."""
        low, high = self.bounds
        if is_known_to_equal(low, -np.inf) or is_known_to_equal(high, np.inf):
            return value
        low, high, fixed = jax.lax.stop_gradient((jnp.asarray(low, float), jnp.asarray(high, float), value))
        least = jnp.maximum(jnp.nextafter(low, high), low + limits().tiny)  # XLA rounds what is smaller to zero
        most = jnp.minimum(jnp.nextafter(high, low), high - limits().tiny)
        return value + (jnp.clip(fixed, least, most) - fixed)

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained numbers behind a value of this shape."""
        return shape

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        """The least and the greatest value of any entry."""
        return -np.inf, np.inf


def is_known_to_equal(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether both are known before a trace runs, and are equal throughout."""
    return not (is_traced(first) or is_traced(second)) and bool(np.all(np.asarray(first) == np.asarray(second)))


class Located(NamedTuple):
    """A value in an interval, with the logarithms of its gaps to the bounds, which survive where it rounds to one."""

    value: Array
    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf
    log_low_gap: ArrayLike = 0.0
    log_high_gap: ArrayLike = 0.0

    def log_gap(self, point: ArrayLike) -> ArrayLike:
        """log |value - point|, for a finite point that may be one of the bounds."""
        if is_known_to_equal(point, self.low):
            return self.log_low_gap
        if is_known_to_equal(point, self.high):
            return self.log_high_gap
        is_low, is_high = point == self.low, point == self.high
        elsewhere = log_or_minus_infinity(jnp.where(is_low | is_high, 1.0, jnp.abs(self.value - point)))
        return jnp.where(is_low, self.log_low_gap, jnp.where(is_high, self.log_high_gap, elsewhere))


def locate_between(free: Array, low: ArrayLike | None, high: ArrayLike | None) -> tuple[Located, ArrayLike]:
    """The value at unconstrained numbers, between bounds that are finite or None, and the log slope of each entry."""
    if high is None:
        return (Located(free), 0.0) if low is None else (Located(low + jnp.exp(free), low, log_low_gap=free), free)
    if low is None:
        return Located(high - jnp.exp(-free), high=high, log_high_gap=-free), -free
    width, log_width, is_low, chances = high - low, jnp.log(high - low), free < 0, chances_of(jnp.asarray(free, float))
    gap = width * jnp.where(is_low, chances.p, chances.q)
    log_gaps = log_width + chances.log_p, log_width + chances.log_q
    return Located(jnp.where(is_low, low + gap, high - gap), low, high, *log_gaps), log_gaps[0] + chances.log_q


def _cases(bound: ArrayLike | None) -> list[tuple[Array | bool, ArrayLike | None]]:
    """A bound with the entries at which it is finite, and None with those at which it is not."""
    if bound is None or (not is_traced(bound) and np.isfinite(np.asarray(bound)).all()):
        return [(True, bound)]
    return [(~jnp.isinf(bound), bound), (jnp.isinf(bound), None)]


class Interval(Support):
    """Real numbers between two bounds, either of which may be None, or infinite in some of its entries."""

    low: ArrayLike | None = None
    high: ArrayLike | None = None

    @property
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def contains(self, value: ArrayLike) -> Array | bool:
        return (True if self.low is None else value >= self.low) & (True if self.high is None else value <= self.high)

    @property
    def inner_point(self) -> Array:
        """A value at which formulas are harmless, to stand in for those outside."""
        return self.locate(np.zeros(()))[0].value

    def locate(self, free: Array) -> tuple[Located, ArrayLike]:
        """The value at unconstrained numbers with its gaps to the bounds, and the log determinant of the map."""
        cases = list(itertools.product(_cases(self.low), _cases(self.high)))
        if len(cases) == 1:
            located, log_slope = locate_between(free, self.low, self.high)
            return located, jnp.sum(log_slope)
        merged: list[ArrayLike] = [0.0] * 4
        for (has_low, low), (has_high, high) in cases:
            applies = has_low & has_high
            low = None if low is None else jnp.where(applies, low, 0.0)
            high = None if high is None else jnp.where(applies, high, 1.0)
            one, log_slope = locate_between(jnp.where(applies, free, 0.0), low, high)
            parts = one.value, one.log_low_gap, one.log_high_gap, log_slope
            merged = [jnp.where(applies, part, other) for part, other in zip(parts, merged, strict=True)]
        return Located(jnp.asarray(merged[0]), *self.bounds, merged[1], merged[2]), jnp.sum(merged[3])

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        located, log_determinant = self.locate(free)
        return located.value, log_determinant


class WithAtom(Interval):
    """Real numbers, among which zero has a probability of its own."""


class Integers(Interval):
    """Whole numbers between two bounds, inclusive."""

    def contains(self, value: ArrayLike) -> Array | bool:
        return (jnp.floor(value) == value) & super().contains(value)

    @property
    def inner_point(self) -> Array:
        return jnp.clip(0.0, *self.bounds)

    def locate(self, free: Array) -> tuple[Located, ArrayLike]:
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

    def log_shares(self, free: Array) -> jax.Array:
        """The logarithms of the shares at unconstrained numbers, which survive where a share underflows."""
        return jax.nn.log_softmax(jnp.concatenate([free, jnp.zeros((*free.shape[:-1], 1))], -1))

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        log_shares = self.log_shares(free)
        return jnp.exp(log_shares), jnp.sum(log_shares)


class Correlations(Support):
    """Correlation matrices, built from partial correlations tanh(free) (Lewandowski, Kurowicka and Joe 2009)."""

    event_ndim: ClassVar[int] = 2
    bounds = -1.0, 1.0

    def off_bounds(self, value: Array) -> Array:
        return value  # the diagonal belongs on the bound

    def contains(self, value: ArrayLike) -> Array | bool:
        unit_diagonal = jnp.all(jnp.abs(jnp.diagonal(value, 0, -2, -1) - 1) < UNIT_TOLERANCE, -1)
        return unit_diagonal & jnp.all(jnp.isfinite(jnp.linalg.cholesky(value)), (-2, -1))

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def log_unexplained(self, free: Array) -> jax.Array:
        """log(1 - r²) of each partial correlation r. Their sum is the log determinant of the matrix."""
        return 2 * (LOG_TWO - jnp.logaddexp(free, -free))

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        size = round((1 + (1 + 8 * free.shape[-1]) ** 0.5) / 2)
        rows, columns = np.tril_indices(size, -1)
        log_unexplained = self.log_unexplained(free)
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
