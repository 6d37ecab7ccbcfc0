"""Distributions made from others."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import supports
from bayesml.distributions.base import PROBABILITY, Distribution, Placed, argument, log_density_of
from bayesml.distributions.continuous import require_ordered_bounds
from bayesml.distributions.discrete import Categorical, softplus
from bayesml.distributions.inversion import is_discrete
from bayesml.distributions.location_scale import LocationScale
from bayesml.distributions.supports import Shape, Support
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.precision import is_traced


class Restricted(Distribution):
    """A scalar distribution confined to part of its values. `shape=` and `per=` may be given on either."""

    base: Distribution

    def __post_init__(self) -> None:
        if not isinstance(self.base, Distribution) or self.base.support.event_ndim:
            raise ValueError(f"{type(self).__name__} takes a distribution of single numbers; got {self.base!r}.")
        self.shape = self.base.shape if self.shape is None else self.shape
        self.per = self.base.per if self.per is None else self.per
        super().__post_init__()

    @property
    def is_proper(self) -> bool:
        return self.base.is_proper


def _unless_infinite(bound: ArrayLike | None) -> ArrayLike | None:
    return None if bound is None or (not is_traced(bound) and np.isinf(np.asarray(bound)).all()) else bound


def _tighter(pick: Callable[..., jax.Array], first: ArrayLike | None, second: ArrayLike | None) -> ArrayLike | None:
    return second if first is None else first if second is None else pick(first, second)


class Truncated(Restricted):
    """`base`, given that its value lies between `low` and `high`. The bounds may depend on other parameters."""

    low: ArrayLike | None = None
    high: ArrayLike | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_ordered_bounds("Truncated", self.low, self.high)
        self.low, self.high = _unless_infinite(self.low), _unless_infinite(self.high)

    @property
    def value_shape(self) -> Shape:
        return jnp.broadcast_shapes(self.base.value_shape, *map(jnp.shape, jax.tree.leaves((self.low, self.high))))

    @property
    def support(self) -> Support:
        within = self.base.support
        assert isinstance(within, supports.Interval)
        return type(within)(_tighter(jnp.maximum, self.low, within.low), _tighter(jnp.minimum, self.high, within.high))

    @property
    def _is_in_upper_tail(self) -> jax.Array | bool:
        return self.low is not None and self.base.cdf(self.low) > 0.5

    def _base_cdf(self, value: ArrayLike) -> jax.Array:
        """The base's cdf, less one in the upper tail, where it would round to one."""
        return jnp.where(self._is_in_upper_tail, -self.base.survival(value), self.base.cdf(value))

    def _cdf_at_bounds(self) -> tuple[ArrayLike, ArrayLike]:
        below = 1 if is_discrete(self.base.support) else 0  # a whole number keeps the mass at `low` itself
        start = 0.0 if self.low is None else self._base_cdf(self.low - below)
        return start, jnp.where(self._is_in_upper_tail, 0.0, 1.0) if self.high is None else self._base_cdf(self.high)

    def log_density(self, value: ArrayLike) -> jax.Array:
        start, end = self._cdf_at_bounds() if self.is_proper else (0.0, 1.0)
        is_possible = jnp.logical_and(self.support.contains(value), end > start)
        return jnp.where(is_possible, self.base.log_density(value) - jnp.log(end - start), -jnp.inf)

    def cdf(self, value: ArrayLike) -> jax.Array:
        start, end = self._cdf_at_bounds()
        return jnp.clip((self._base_cdf(value) - start) / (end - start), 0, 1)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        if not isinstance(self.base, LocationScale):
            return super().quantile(probability)
        start, end = self._cdf_at_bounds()
        mass = start + probability * (end - start)
        value = self.base.quantile(jnp.abs(mass))
        return jnp.clip(jnp.where(mass < 0, 2 * self.base.loc - value, value), *self.support.bounds)


class Ordered(Restricted):
    """Draws from `base`, sorted along the last axis, as in `Ordered(Normal(0, 2), shape=3)`."""

    def __check_init__(self) -> None:
        if self.base.value_shape[-1:] not in ((), (1,)):
            raise ValueError("Ordered needs the same distribution for every entry; give its length with shape=.")

    @property
    def value_shape(self) -> Shape:
        return self.base.value_shape

    @property
    def support(self) -> Support:
        return supports.Increasing(self.base.support)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.sum(self.base.log_density(value), -1) + math.lgamma(jnp.shape(value)[-1] + 1)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jnp.sort(self.base.sample(key, shape))

    def place(self, free: Array, centring: ArrayLike | None) -> Placed:
        rising, log_determinant = supports.Increasing(supports.real).constrain(free)
        placed = self.base.place(rising, None)
        orderings = math.prod(free.shape[:-1]) * math.lgamma(free.shape[-1] + 1)
        return Placed(placed.value, placed.log_density + log_determinant + orderings)


class Mixture(Distribution):
    """One of several distributions, chosen with probabilities `weights` (along the last axis).

    `components` is a list of distributions, or one distribution of single numbers whose arguments have a last axis
    over the components: `Mixture([0.3, 0.7], Normal([-1, 1], 0.5))`.
    """

    weights: ArrayLike = argument(PROBABILITY)
    components: Distribution | Sequence[Distribution]  # type: ignore[misc]  # `weights` has no default

    def __post_init__(self) -> None:
        super().__post_init__()
        count = jnp.shape(self.weights)[-1] if jnp.ndim(self.weights) else 0
        stacked = self.components
        if isinstance(stacked, Distribution):
            if stacked.support.event_ndim or stacked.value_shape[-1:] != (count,):
                raise ValueError(f"Mixture has {count} weights, but its components have shape {stacked.value_shape}.")
            self.components = [_component(stacked, number) for number in range(count)]
        if len(self._parts) != count:
            raise ValueError(f"Mixture has {count} weights but {len(self._parts)} components.")

    @property
    def _parts(self) -> list[Distribution]:
        assert not isinstance(self.components, Distribution)
        return list(self.components)

    @property
    def _shares(self) -> list[jax.Array]:
        shares = jnp.asarray(Categorical(self.weights).mean)
        return [shares[..., number] for number in range(len(self._parts))]

    def _over_event(self, per_value: jax.Array) -> jax.Array:
        """One number for each value, shaped to broadcast against values that are vectors or matrices."""
        return jnp.reshape(per_value, jnp.shape(per_value) + (1,) * self.support.event_ndim)

    def _weighted(self, function: Callable[[Distribution], ArrayLike]) -> jax.Array:
        pairs = zip(self._shares, self._parts, strict=True)
        return functools.reduce(jnp.add, (self._over_event(share) * function(part) for share, part in pairs))

    @property
    def value_shape(self) -> Shape:
        choice = jnp.shape(self.weights)[:-1] + (1,) * self.support.event_ndim
        return jnp.broadcast_shapes(choice, *(part.value_shape for part in self._parts))

    @property
    def support(self) -> Support:
        each = [part.support for part in self._parts]
        if each[0].event_ndim:
            return each[0]
        lows, highs = zip(*((one.low, one.high) for one in each if isinstance(one, supports.Interval)), strict=True)
        low = None if any(bound is None for bound in lows) else jnp.min(jnp.stack(jnp.broadcast_arrays(*lows)), 0)
        high = None if any(bound is None for bound in highs) else jnp.max(jnp.stack(jnp.broadcast_arrays(*highs)), 0)
        return (supports.Integers if all(map(is_discrete, each)) else supports.Interval)(low, high)

    def log_density(self, value: ArrayLike) -> jax.Array:
        pairs = zip(self._shares, self._parts, strict=True)
        return functools.reduce(_log_add_exp, (jnp.log(share) + _safe_log_density(one, value) for share, one in pairs))

    def cdf(self, value: ArrayLike) -> jax.Array:
        return self._weighted(lambda part: part.cdf(value))

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        choice_key, *keys = jax.random.split(key, len(self._parts) + 1)
        choice = Categorical(self.weights).sample(choice_key, shape[: len(shape) - self.support.event_ndim])
        values = [part.sample(part_key, shape) for part, part_key in zip(self._parts, keys, strict=True)]
        return jnp.select([self._over_event(choice) == number for number in range(len(values))], values)

    @property
    def mean(self) -> ArrayLike:
        return self._weighted(lambda part: part.mean)

    @property
    def variance(self) -> ArrayLike:
        mean = self.mean
        return self._weighted(lambda part: part.variance + (part.mean - mean) ** 2)


def _safe_log_density(part: Distribution, value: ArrayLike) -> jax.Array:
    """`log_density_of`, with a gradient that stays finite outside the support, where the formula may give NaN."""
    support, inside = part.support, part.support.contains(value)
    if inside is True or support.event_ndim:
        return log_density_of(part, value)
    harmless = support.bounds[0] if is_discrete(support) else support.constrain(np.zeros(()))[0]
    return jnp.where(inside, part.log_density(jnp.where(inside, value, harmless)), -jnp.inf)


def _component(stacked: Distribution, number: int) -> Distribution:
    """One of the distributions whose arguments are stacked along a last axis."""
    return jax.tree.map(lambda leaf: leaf[..., number % leaf.shape[-1]] if jnp.ndim(leaf) else leaf, stacked)


def _log_add_exp(first: jax.Array, second: jax.Array) -> jax.Array:
    larger, smaller = jnp.where(first > second, first, second), jnp.where(first > second, second, first)
    return larger + softplus(jnp.where(smaller == -jnp.inf, -jnp.inf, smaller - larger))
