"""Users' functions as data, so that a compilation is reused whenever the computation is the same.

`jax.jit` caches by a function's identity: it compiles a fresh lambda anew, and misses a changed global. Here a
function is traced on every fit into a `Program`. Its operations are the static part, compared by content; every array
and real number that it mentions is an argument. New data and new hyperparameters therefore compile nothing.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from bayesml.numerics import internals
from bayesml.numerics.internals import Code, IndexCheck, read_jaxpr


def jit_with_wide_vectors[T](function: Callable[..., T], **options: Any) -> Callable[..., T]:
    """`jax.jit` for a function whose time goes into exponentials and logarithms of long arrays.

    On a CPU with 512-bit vectors it saves 25-40% of the time to sample the wells model, a logistic regression.
    """
    return jax.jit(function, compiler_options=internals.WIDE_VECTORS, **options)


def jit_for_loops[T](function: Callable[..., T], **options: Any) -> Callable[..., T]:
    """`jax.jit` without LLVM's costliest passes, which gain nothing on a loop over many small kernels."""
    return jax.jit(function, compiler_options=internals.LIGHTLY_OPTIMISED | internals.WIDE_VECTORS, **options)


def jit_for_rare_use[T](function: Callable[..., T]) -> Callable[..., T]:
    """`jax.jit` without LLVM's optimiser, for a function that is called too few times to repay it."""
    return jax.jit(function, compiler_options=internals.UNOPTIMISED)


class Program(eqx.Module):
    """A traced function. Pass it to a jitted function as an argument, and call it there."""

    code: Code = eqx.field(static=True)
    arrays: list[jax.Array]
    scalars: jax.Array

    def prepared(self) -> Callable[..., Any]:
        """The function, with the work on constants alone done now: call this outside a loop."""
        return self.code.with_constants([*self.arrays, *self.scalars])

    def __call__(self, *arguments: Any) -> Any:
        return self.prepared()(*arguments)

    def for_each(self, rows: tuple[Any, ...], *shared: Any) -> Any:
        """The results, stacked, with the first arguments taken from each entry of `rows` in turn."""

        def call(row: tuple[Any, ...]) -> Any:
            return self(*row, *shared)

        return jax.lax.map(call, rows) if self.code.has_callback else jax.vmap(call)(rows)

    def index_error(self, *arguments: Any) -> IndexCheck:
        """Whether a call would index out of range, where JAX would read the nearest element and say nothing."""
        return self.code.check_indices([*self.arrays, *self.scalars], *arguments)


call_compiled = jit_for_rare_use(Program.__call__)


def refuse_index_error(error: IndexCheck) -> None:
    """Raise what `Program.index_error` found, if anything."""
    if error is None:
        return
    index, length = np.asarray(error)
    if length >= 0:
        raise ValueError(
            f"The model indexes an array out of range (at {index}, on an axis of length {length}). To give each level "
            "of a column its own parameter, whatever its ids, declare the prior with per=. If it is meant, say what "
            'lies beyond the range, as in w.at[i].get(mode="clip").'
        )


def _traced(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """The function's jaxpr, and the shapes of its result.

    An error is carried around JAX, which would otherwise keep the arrays of the abandoned trace for ever.
    """
    errors = []

    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except ValueError as error:
            errors.append(error)

    traced = jax.make_jaxpr(guarded, return_shape=True)(*arguments)
    if errors:
        raise errors.pop()
    return traced


def shapes_from(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, with shapes in place of its arrays. Nothing is computed, and nothing is cached."""
    return _traced(function, *arguments)[1]


def trace(function: Callable[..., Any], *arguments: Any, fixed: tuple[Any, ...] = ()) -> Program:
    """Trace `function(*arguments, *fixed)` into a function of `arguments` alone."""
    code, arrays, scalars = read_jaxpr(*_traced(function, *arguments, *fixed), jax.tree.leaves(fixed))
    return Program(code, *jax.device_put((arrays, np.array(scalars, np.float64))))
