"""Quantiles of any distribution function, for many rows at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from bayesml.distributions.supports import Integers, Support, WithAtom
from bayesml.numerics.arrays import ArrayLike

SECANT_STEPS = 8  # enough for a smooth cdf. After them every other step is a bisection, which cannot stall.
MAX_STEPS = 200  # bisection at every other step then closes any bracket to float64's precision
WIDE_BRACKET = 1e3  # in spreads. A wider one is halved on a log-like scale, so that its magnitude costs few steps.
SCORE_TOLERANCE = 1e-10  # on the normal scale, so that the tails are as accurate as the centre
CLOSED_BRACKET = 1e-15  # a relative width of a few roundings


class _Bracket(NamedTuple):
    """The state of a search for quantiles. An excess is Φ⁻¹(cdf(point)) - Φ⁻¹(probability)."""

    iteration: jax.Array | int
    point: jax.Array
    low: jax.Array
    high: jax.Array
    last_point: jax.Array
    last_excess: jax.Array
    done: jax.Array


def invert_cdf(
    cdf: Callable[[jax.Array], jax.Array],
    probability: ArrayLike,
    bounds: tuple[ArrayLike, ArrayLike],
    centre: ArrayLike,
    spread: ArrayLike,
    support: Support,
) -> jax.Array:
    """The least value at which `cdf` reaches `probability`. `centre` and `spread` are hints, and may be infinite.

    It takes secant steps on the normal scale, where most distribution functions are nearly straight, inside a bracket
    that it halves when those stall. A row stops on its own, so its result does not depend on the other rows.
    `support` says only what kind of values there are.
    """
    target, discrete = ndtri(probability), is_discrete(support)
    origin = jnp.where(jnp.isfinite(centre), centre, 0.0)
    unit = jnp.where(jnp.isfinite(spread) & (spread > 0), spread, 1.0)
    guess, low, high = (part.astype(float) for part in jnp.broadcast_arrays(origin + unit * target, *bounds))
    low -= discrete  # so that cdf(low) < probability <= cdf(high) throughout

    def confined(point: jax.Array, low: jax.Array, high: jax.Array, iteration: jax.Array | int) -> jax.Array:
        """The secant's point if it is trusted, or else the bracket's middle, or a step out towards an open end."""
        reach = unit * 2.0 ** (iteration**2 / 4)  # faster than doubling: it spans all of float64 in 64 steps
        widened = jnp.where(jnp.isfinite(low), low + reach, high - reach)
        trusted = (point > low) & (point < high) & ((iteration < SECANT_STEPS) | (iteration % 2 == 0))
        log_middle = jnp.sinh((jnp.arcsinh((low - origin) / unit) + jnp.arcsinh((high - origin) / unit)) / 2)
        middle = jnp.where(high - low > WIDE_BRACKET * unit, origin + unit * log_middle, (low + high) / 2)
        point = jnp.where(trusted, point, jnp.where(jnp.isfinite(high - low), middle, widened))
        return jnp.clip(jnp.round(point), low + 1, high - 1) if discrete else point

    def advance(search: _Bracket) -> _Bracket:
        point = search.point
        mass = jnp.clip(cdf(point), 0, 1)
        excess = ndtri(mass) - target
        low = jnp.where(mass < probability, point, search.low)
        high = jnp.where(mass < probability, search.high, point)
        slope = jnp.where(search.iteration > 0, (point - search.last_point) / (excess - search.last_excess), unit)
        closed = high - low <= jnp.maximum(discrete, CLOSED_BRACKET * jnp.minimum(jnp.abs(low), jnp.abs(high)))
        hit = (jnp.abs(excess) < SCORE_TOLERANCE) & (not discrete)
        following = confined(point - slope * excess, low, high, search.iteration + 1)
        following = jnp.where(search.done | hit, point, jnp.where(closed, high, following))
        return _Bracket(search.iteration + 1, following, low, high, point, excess, search.done | hit | closed)

    zero, is_zero = jnp.zeros_like(guess), jnp.zeros(guess.shape, bool)
    if isinstance(support, WithAtom):  # a search would only creep towards the jump
        is_zero = (cdf(zero - jnp.finfo(zero.dtype).tiny) < probability) & (probability <= cdf(zero))
    first = _Bracket(0, jnp.where(is_zero, 0, confined(guess, low, high, 0)), low, high, guess, zero, is_zero)
    return jax.lax.while_loop(lambda search: (search.iteration < MAX_STEPS) & ~search.done.all(), advance, first).point


def is_discrete(support: Support) -> bool:
    return isinstance(support, Integers)
