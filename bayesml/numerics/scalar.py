"""Sequential loops over single numbers and short vectors, compiled as tight CPU kernels."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.internals import in_one_kernel


def one_kernel[T](function: Callable[..., T], **options: Any) -> Callable[..., T]:
    """`jax.jit`, with a hint to emit the whole function as one kernel. XLA would dispatch each step of its loops."""

    @functools.wraps(function)
    def hinted(*arguments: Any) -> T:
        return in_one_kernel(jax.jit(function, static_argnums=options.get("static_argnums"))(*arguments))

    return jax.jit(hinted, **options)


def _unsigned(places: tuple[ArrayLike, ...]) -> list[jax.Array]:
    """Indices as unsigned integers, to which JAX adds no test for negative values."""
    return [jnp.asarray(place).astype(np.uint32) for place in places]


def at(array: jax.Array, *places: ArrayLike) -> jax.Array:
    """`array[places]`."""
    rest = array.shape[len(places) :]
    starts = _unsigned((*places, *[0] * len(rest)))
    return jax.lax.dynamic_slice(array, starts, (*[1] * len(places), *rest)).reshape(rest)


def put(array: jax.Array, value: ArrayLike, *places: ArrayLike) -> jax.Array:
    """`array.at[places].set(value)`, as one update in place."""
    rest = array.shape[len(places) :]
    update = jnp.asarray(value).astype(array.dtype).reshape(*[1] * len(places), *rest)
    return jax.lax.dynamic_update_slice(array, update, _unsigned((*places, *[0] * len(rest))))


def add(array: jax.Array, value: ArrayLike, *places: ArrayLike) -> jax.Array:
    """`array.at[places].add(value)`, as one update in place."""
    return put(array, at(array, *places) + value, *places)


def loop[T](start: ArrayLike, stop: ArrayLike, step: Callable[[jax.Array, T], T], carry: T) -> T:
    """`jax.lax.fori_loop` with an unsigned counter."""
    first, last = _unsigned((start, stop))
    return jax.lax.fori_loop(first, last, step, carry)


def when[T](condition: ArrayLike, change: Callable[[T], T], carry: T) -> T:
    """`change(carry)` if the condition holds, or else `carry`."""
    return jax.lax.cond(condition, change, lambda same: same, carry)
