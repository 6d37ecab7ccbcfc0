"""The boundary between users' NumPy and the library's float64 JAX."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import numpy as np

# A Python number, a NumPy array or a traced JAX array: formulas take all three, and no one type describes them.
Numeric: TypeAlias = Any

P = ParamSpec("P")
T = TypeVar("T")


def float64(function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with 64-bit JAX, whatever the caller's setting. The scope covers this thread only."""

    @functools.wraps(function)
    def scoped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return scoped


def to_numpy(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def read_seed(random_state: Any) -> int:
    """A seed from what scikit-learn and NumPy accept: a whole number, None for a fresh one, or a generator."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int(np.random.default_rng(random_state).integers(2**32))
    raise ValueError(f"random_state must be a whole number from 0 up, a NumPy generator or None; got {random_state!r}.")
