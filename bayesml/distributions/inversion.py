"""Quantiles of any distribution function, for many rows at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from bayesml.distributions.supports import Integers, Support
from bayesml.numerics.arrays import ArrayLike


class _Search(NamedTuple):
    iteration: ArrayLike
    point: ArrayLike
    low: ArrayLike
    high: ArrayLike
    last_point: ArrayLike
    last_excess: ArrayLike
    done: ArrayLike


def invert_cdf(
    cdf: Callable[[ArrayLike], ArrayLike],
    probability: ArrayLike,
    bounds: tuple[ArrayLike, ArrayLike],
    centre: ArrayLike,
    spread: ArrayLike,
    discrete: bool,
) -> jax.Array:
    """The least value at which `cdf` reaches `probability`. `centre` and `spread` are hints, and may be infinite.

    It takes secant steps on the normal scale, where most distribution functions are nearly straight, inside a bracket
    that it halves when those stall. A row stops on its own, so its result does not depend on the other rows.
    """
    target = ndtri(probability)
    centre = jnp.where(jnp.isfinite(centre), centre, 0.0)
    spread = jnp.where(jnp.isfinite(spread) & (spread > 0), spread, 1.0)
    guess, low, high = (part.astype(float) for part in jnp.broadcast_arrays(centre + spread * target, *bounds))
    low -= discrete  # so that cdf(low) < probability <= cdf(high) throughout

    def confined(point: ArrayLike, low: ArrayLike, high: ArrayLike, iteration: ArrayLike) -> ArrayLike:
        reach = spread * 2.0 ** (iteration**2 / 4)
        widened = jnp.where(jnp.isfinite(low), low + reach, high - reach)
        bracketed = jnp.isfinite(high - low)
        trusted = (point > low) & (point < high) & ((iteration < 8) | (iteration % 2 == 0))
        # Halving on a log-like scale closes a bracket of many orders of magnitude as fast as a narrow one.
        middle = jnp.where(
            high - low > 1e3 * spread,
            centre
            + spread * jnp.sinh((jnp.arcsinh((low - centre) / spread) + jnp.arcsinh((high - centre) / spread)) / 2),
            (low + high) / 2,
        )
        point = jnp.where(trusted, point, jnp.where(bracketed, middle, widened))
        return jnp.clip(jnp.round(point), low + 1, high - 1) if discrete else point

    def advance(search: _Search) -> _Search:
        point = search.point
        mass = jnp.clip(cdf(point), 0, 1)
        excess = ndtri(mass) - target
        low = jnp.where(mass < probability, point, search.low)
        high = jnp.where(mass < probability, search.high, point)
        slope = jnp.where(search.iteration > 0, (point - search.last_point) / (excess - search.last_excess), spread)
        closed = high - low <= jnp.maximum(discrete, 1e-15 * jnp.minimum(jnp.abs(low), jnp.abs(high)))
        hit = (jnp.abs(excess) < 1e-10) & (not discrete)
        following = confined(point - slope * excess, low, high, search.iteration + 1)
        following = jnp.where(search.done | hit, point, jnp.where(closed, high, following))
        return _Search(search.iteration + 1, following, low, high, point, excess, search.done | hit | closed)

    first = _Search(
        0, confined(guess, low, high, 0), low, high, guess, jnp.zeros_like(guess), jnp.zeros(guess.shape, bool)
    )
    return jax.lax.while_loop(lambda search: (search.iteration < 200) & ~search.done.all(), advance, first).point


def is_discrete(support: Support) -> bool:
    return isinstance(support, Integers)
