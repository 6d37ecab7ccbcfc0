"""The boundary between users' NumPy and the library's float64 JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from bayesml.numerics.forks import refuse_if_forked


def float64[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with 64-bit JAX, whatever the caller's settings. The scope covers this thread only.

    The settings by which users debug their own code are held at JAX's defaults too. The library broadcasts, mixes
    integers with reals, needs its loops compiled, and meets NaN and infinity on purpose.
    """

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
        refuse_if_forked()
        with (
            jax.enable_x64(True),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.disable_jit(False),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.check_tracer_leaks(False),
        ):
            return function(*args, **kwargs)

    return scoped


def to_numpy(tree: Any) -> Any:
    """The pytree, with NumPy arrays as its leaves."""
    return jax.tree.map(np.asarray, tree)


def is_traced(value: object) -> bool:
    """Whether this is a placeholder inside a JAX trace, whose value is not known yet."""
    return isinstance(value, jax.core.Tracer)
