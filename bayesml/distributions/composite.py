"""Distributions made from others."""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import supports
from bayesml.distributions.base import (
    NUMBER,
    PROBABILITY,
    ROUNDING,
    Distribution,
    Placed,
    Tailed,
    argument,
    log_tails_of,
    scalar_support,
)
from bayesml.distributions.continuous import require_ordered_bounds
from bayesml.distributions.discrete import Categorical, require_some_probability
from bayesml.distributions.inversion import is_discrete
from bayesml.distributions.location_scale import Invertible
from bayesml.distributions.special import Pair, capped_exp, log_or_minus_infinity
from bayesml.distributions.supports import Located, Shape, Support
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.precision import is_traced


class Derived(Distribution):
    """A distribution made from one of single numbers. `shape=` and `per=` may be given on either."""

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

    def faults(self) -> dict[str, Array]:
        return super().faults() | self.base.faults()


def _unless_at(infinity: float, bound: ArrayLike | None) -> ArrayLike | None:
    return None if bound is None or supports.is_known_to_equal(bound, infinity) else bound


def _numpy_for(*values: ArrayLike | None) -> ModuleType:
    """NumPy where it will do, so that the result is known even inside a trace."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def _tighter(first: ArrayLike | None, second: ArrayLike | None, is_low: bool) -> ArrayLike | None:
    if first is None or second is None:
        return second if first is None else first
    return _numpy_for(first, second).where((first > second) == is_low, first, second)


class Truncated(Derived, Tailed):
    """`base`, given that its value lies between `low` and `high`, inclusive.

    The bounds may depend on other parameters, and may be infinite in some entries.
    """

    low: ArrayLike | None = argument(NUMBER, default=None)
    high: ArrayLike | None = argument(NUMBER, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_ordered_bounds("Truncated", self.low, self.high)
        self.low, self.high = _unless_at(-np.inf, self.low), _unless_at(np.inf, self.high)

    def __check_init__(self) -> None:
        low, high = self.support.bounds
        is_empty = low > high if is_discrete(self.support) else low >= high
        if not is_traced(is_empty) and np.any(is_empty):
            raise ValueError(f"{self!r} has no values: low and high must overlap the values of the base.")

    @property
    def value_shape(self) -> Shape:
        return jnp.broadcast_shapes(self.base.value_shape, *map(jnp.shape, jax.tree.leaves((self.low, self.high))))

    @property
    def _bounds(self) -> tuple[ArrayLike | None, ArrayLike | None]:
        """`low` and `high`, moved inwards to whole numbers if the values are whole."""
        if not is_discrete(self.base.support):
            return self.low, self.high
        low = None if self.low is None else _numpy_for(self.low).ceil(self.low)
        return low, None if self.high is None else _numpy_for(self.high).floor(self.high)

    @property
    def _cuts(self) -> tuple[ArrayLike | None, ArrayLike | None]:
        """The values that are kept are above the first, and no greater than the second."""
        low, high = self._bounds
        return low - 1 if low is not None and is_discrete(self.base.support) else low, high

    @property
    def support(self) -> Support:
        within, (low, high) = scalar_support(self.base), self._bounds
        return type(within)(_tighter(low, within.low, is_low=True), _tighter(high, within.high, is_low=False))

    def _normalised(self, log_density: jax.Array, is_inside: Array | bool) -> jax.Array:
        log_kept = self.base.log_mass(*self._cuts) if self.is_proper else 0.0
        return jnp.where(jnp.logical_and(is_inside, log_kept > -jnp.inf), log_density - log_kept, -jnp.inf)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return self._normalised(self.base.log_density(value), self.support.contains(value))

    def log_density_at(self, located: Located) -> jax.Array:
        return self._normalised(self.base.log_density_at(located), self.support.contains(located.value))

    def log_tails(self, value: ArrayLike) -> Pair:
        low, high = self._cuts
        point = jnp.floor(value) if is_discrete(self.base.support) else value
        log_kept = self.base.log_mass(low, high)
        below, above = self.base.log_mass(low, point), self.base.log_mass(point, high)
        return jnp.minimum(below - log_kept, 0), jnp.minimum(above - log_kept, 0)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        if isinstance(self.base, Invertible):
            return self.base.quantile_between(probability, *self.support.bounds)
        return super().quantile(probability)


class Ordered(Derived):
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
        require_some_probability("Mixture's weights", self.weights)
        if len({part.support.event_ndim for part in self._parts}) > 1:
            raise ValueError("Mixture's components must all be of single numbers, all of vectors or all of matrices.")

    def misreadings(self) -> dict[str, Array]:
        found: dict[str, Array] = {}
        for part in self._parts:
            found |= {message: made | found.get(message, False) for message, made in part.misreadings().items()}
        return found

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
        """The weighted sum of a statistic, to which a weight of zero adds nothing even if it is infinite."""
        pairs = zip(map(self._over_event, self._shares), map(function, self._parts), strict=True)
        terms = (share * jnp.where((share == 0) & ~jnp.isfinite(one), 0.0, one) for share, one in pairs)
        return functools.reduce(jnp.add, terms)

    def _log_weighted(self, logs: Sequence[ArrayLike]) -> jax.Array:
        """log Σ wₖ exp(lₖ). The weights stay outside the logarithms, so the gradient holds where one is zero."""
        shares = [jnp.where(share < -ROUNDING, jnp.nan, share) for share in self._shares]
        present = [jnp.where(share <= 0, -jnp.inf, one) for share, one in zip(shares, logs, strict=True)]
        top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, present))
        top = jnp.where(jnp.isinf(top), 0.0, top)
        ratios = [capped_exp(one - top) for one in logs]  # an absent component may lie far above the top
        return top + log_or_minus_infinity(sum(share * ratio for share, ratio in zip(shares, ratios, strict=True)))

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
        return self._log_weighted([where_inside(part, value, part.log_density) for part in self._parts])

    def log_density_at(self, located: Located) -> jax.Array:
        def of_part(part: Distribution) -> jax.Array:
            return where_inside(part, located.value, lambda value: part.log_density_at(located._replace(value=value)))

        return self._log_weighted([of_part(part) for part in self._parts])

    def cdf(self, value: ArrayLike) -> jax.Array:
        return self._weighted(lambda part: part.cdf(value))

    def survival(self, value: ArrayLike) -> jax.Array:
        return self._weighted(lambda part: part.survival(value))

    def log_tails(self, value: ArrayLike) -> Pair:
        lowers, uppers = zip(*(log_tails_of(part, value) for part in self._parts), strict=True)
        return self._log_weighted(lowers), self._log_weighted(uppers)

    def log_mass(self, low: ArrayLike | None, high: ArrayLike | None) -> ArrayLike:
        return self._log_weighted([part.log_mass(low, high) for part in self._parts])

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


def where_inside(part: Distribution, value: ArrayLike, log_density: Callable[[Any], jax.Array]) -> jax.Array:
    """A log density that is minus infinity outside the support, with a finite gradient there."""
    inside = part.support.contains(value)
    if inside is True:
        return log_density(value)
    harmless = value if part.support.event_ndim else jnp.where(inside, value, scalar_support(part).inner_point)
    return jnp.where(inside, log_density(harmless), -jnp.inf)


def _component(stacked: Distribution, number: int) -> Distribution:
    """One of the distributions whose arguments are stacked along a last axis."""
    return jax.tree.map(lambda leaf: leaf[..., number % leaf.shape[-1]] if jnp.ndim(leaf) else leaf, stacked)
