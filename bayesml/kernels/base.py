"""What every kernel shares, and the ways to combine them."""

import abc
import dataclasses
import numbers
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions.base import POSITIVE, argument, checked_argument, spelled
from bayesml.errors import blaming
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.captures import with_fresh_views
from bayesml.numerics.memory import require_room
from bayesml.numerics.precision import float64, is_traced

BYTES_PER_VALUE = 24  # of a kernel matrix: the result, its copy for NumPy, and one intermediate


class Kernel(eqx.Module):
    """`kernel(X, Z)` is the matrix of its values for the rows of `X` and those of `Z`. `+` and `*` combine kernels.

    To write your own, pass a function of two points wherever a kernel goes, or subclass this and define `pair`. A
    Gaussian process learns the fields of a subclass that hold positive numbers. Compute with `jax.numpy`.

    Examples
    --------
    >>> import bayesml as bm
    >>> (bm.kernels.Polynomial(2, offset=1) + 1)([1, 2])
    array([[ 5., 10.],
           [10., 26.]])
    """

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata.get("static") and not isinstance(getattr(self, field.name), eqx.Module):
                setattr(self, field.name, checked_argument(self, field))

    @abc.abstractmethod
    def pair(self, u: Array, v: Array) -> Array:
        """The value for two points, each a vector."""

    def matrix(self, X: Array, Z: Array) -> Array:
        """The values for each row of `X` with each row of `Z`. Override it if there is a faster way."""
        return jax.vmap(jax.vmap(self.pair, (None, 0)), (0, None))(X, Z)

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """The matrix of values for the rows of `X` with those of `Z`, or else with themselves.

        A vector stands for points with one feature. The result is NumPy, except inside a model.
        """
        points = [part if is_traced(part) else np.array(part, float) for part in (X, X if Z is None else Z)]
        X, Z = (part.reshape(len(part), -1).astype(float) for part in points)
        if X.shape[1] != Z.shape[1]:
            raise ValueError(f"A kernel compares points of one length; got {X.shape[1]} and {Z.shape[1]} features.")
        if any(map(is_traced, jax.tree.leaves((self, X, Z)))):
            return self.matrix(X, Z)
        what = f"A kernel matrix of {len(X):,} by {len(Z):,}"
        require_room(BYTES_PER_VALUE * len(X) * len(Z), what, "Take the rows in batches.")
        return np.array(float64(lambda: self.matrix(jnp.asarray(X), jnp.asarray(Z)))())

    def __add__(self, other: Any) -> Kernel:
        return Sum(self, as_kernel(other))

    def __radd__(self, other: Any) -> Kernel:
        return Sum(as_kernel(other), self)

    def __mul__(self, other: Any) -> Kernel:
        return Product(self, as_kernel(other))

    def __rmul__(self, other: Any) -> Kernel:
        return Product(as_kernel(other), self)

    __array_ufunc__ = None  # so that a NumPy number times a kernel comes to __rmul__

    def __repr__(self) -> str:
        values = (f"{field.name}={spelled(getattr(self, field.name))}" for field in dataclasses.fields(self))
        return f"{type(self).__name__}({', '.join(values)})"


def as_kernel(kernel: Any) -> Kernel:
    """A user's kernel, number or function of two points, as a `Kernel`."""
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, numbers.Real) or is_traced(kernel):
        return Constant(kernel)
    if callable(kernel) and not isinstance(kernel, type) and not type(kernel).__module__.startswith("sklearn"):
        return Function(kernel)
    raise ValueError(f"kernel must be from bm.kernels, such as RBF(), or a function of two points; got {kernel!r}.")


def map_terms(change: Callable[[Kernel], Kernel], kernel: Kernel) -> Kernel:
    """The kernel with `change` applied to each of the terms that its sums and products are made of."""
    if isinstance(kernel, Sum | Product):
        return type(kernel)(map_terms(change, kernel.first), map_terms(change, kernel.second))
    return change(kernel)


def terms_of(kernel: Kernel) -> list[Kernel]:
    """The kernels that this one's sums and products are made of."""
    return [*terms_of(kernel.first), *terms_of(kernel.second)] if isinstance(kernel, Sum | Product) else [kernel]


class Constant(Kernel):
    """The same value for every pair. A number added to a kernel, or multiplying it, becomes this."""

    variance: ArrayLike = argument(POSITIVE, default=1.0)

    def pair(self, u: Array, v: Array) -> Array:
        return jnp.asarray(self.variance)


class Function(Kernel):
    """A function of two points, as a kernel."""

    function: Callable[[Array, Array], ArrayLike] = eqx.field(static=True)

    def pair(self, u: Array, v: Array) -> Array:
        with blaming("The kernel"):
            return jnp.asarray(with_fresh_views(self.function)(u, v), float).reshape(())

    def __repr__(self) -> str:
        return f"Function({getattr(self.function, '__name__', type(self.function).__name__)})"


class Sum(Kernel):
    """The sum of two kernels, which `+` makes: the covariance of a sum of independent functions."""

    first: Kernel
    second: Kernel

    def pair(self, u: Array, v: Array) -> Array:
        return self.first.pair(u, v) + self.second.pair(u, v)

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.first.matrix(X, Z) + self.second.matrix(X, Z)

    def __repr__(self) -> str:
        return f"{self.first!r} + {self.second!r}"


class Product(Kernel):
    """The product of two kernels, which `*` makes: points are alike only if both kernels find them so."""

    first: Kernel
    second: Kernel

    def pair(self, u: Array, v: Array) -> Array:
        return self.first.pair(u, v) * self.second.pair(u, v)

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.first.matrix(X, Z) * self.second.matrix(X, Z)

    def __repr__(self) -> str:
        return " * ".join(f"({part!r})" if isinstance(part, Sum) else repr(part) for part in (self.first, self.second))
