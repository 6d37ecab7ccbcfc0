"""The boundary between users' NumPy and the library's float64 JAX."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def float64[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with 64-bit JAX, whatever the caller's setting. The scope covers this thread only."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return scoped


def to_numpy(tree: Any) -> Any:
    """The pytree, with NumPy arrays as its leaves."""
    return jax.tree.map(np.asarray, tree)


def is_traced(value: object) -> bool:
    """Whether this is a placeholder inside a JAX trace, whose value is not known yet."""
    return isinstance(value, jax.core.Tracer)
