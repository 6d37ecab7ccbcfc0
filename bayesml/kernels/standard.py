"""The ready-made kernels. A `lengthscale` is one number, or one for each feature."""

import abc
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions.base import FINITE, NOT_NEGATIVE, POSITIVE, argument
from bayesml.errors import require_count
from bayesml.kernels.base import Kernel
from bayesml.numerics.arrays import Array, ArrayLike

FEW_FEATURES = 24  # up to here distances come from differences, which is exact; beyond, from one matrix product
CANCELLATION = 1e-14  # of the points' squared lengths: a squared distance from the product is only rounding below this
# The Matérn clips its squared distances. The root has no gradient at zero, and far out inf · 0 would be NaN.
LEAST_SQUARE, GREATEST_SQUARE = 1e-36, 1e12


def _scaled(points: Array, lengths: ArrayLike) -> Array:
    """Points with each feature divided by its length scale."""
    if jnp.shape(lengths) not in ((), (1,), points.shape[-1:]):
        raise ValueError(f"The kernel has {jnp.size(lengths)} length scales, but X has {points.shape[-1]} features.")
    return points / lengths


class OfProduct(Kernel):
    """A function of u·v, after each feature is divided by its length scale."""

    lengthscale: ArrayLike = argument(POSITIVE, default=1.0, kw_only=True)

    @abc.abstractmethod
    def profile(self, product: Array) -> Array:
        """The kernel's value at each scaled inner product."""

    def pair(self, u: Array, v: Array) -> Array:
        return self.profile(jnp.sum(_scaled(u, self.lengthscale**2) * v))

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.profile(_scaled(X, self.lengthscale**2) @ Z.T)


class Linear(OfProduct):
    """The inner product u·v, whose functions are linear and pass through the origin."""

    def profile(self, product: Array) -> Array:
        return product


class Polynomial(OfProduct):
    """(offset + u·v)^degree: products of exactly `degree` features at offset 0, and of up to that many at offset 1."""

    degree: int = eqx.field(static=True, default=2)
    offset: ArrayLike = argument(NOT_NEGATIVE, default=1.0)

    def __check_init__(self) -> None:
        require_count("degree", self.degree)

    def profile(self, product: Array) -> Array:
        return (self.offset + product) ** int(self.degree)


class Sigmoid(OfProduct):
    """tanh(slope · u·v + offset). It is no covariance, so a perceptron takes it and a Gaussian process does not."""

    slope: ArrayLike = argument(FINITE, default=1.0)
    offset: ArrayLike = argument(FINITE, default=0.0)

    def profile(self, product: Array) -> Array:
        return jnp.tanh(self.slope * product + self.offset)


@jax.custom_jvp
def _squared_distances(X: Array, Z: Array) -> Array:
    """The squared distance from each row of `X` to each row of `Z`."""
    if X.shape[1] <= FEW_FEATURES:
        return functools.reduce(jnp.add, ((x[:, None] - z) ** 2 for x, z in zip(X.T, Z.T, strict=True)))
    sizes = jnp.sum(X**2, 1)[:, None] + jnp.sum(Z**2, 1)
    squares = sizes - 2 * X @ Z.T
    return jnp.where(squares < CANCELLATION * sizes, 0, squares)


@_squared_distances.defjvp
def _distances_jvp(points: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The derivative by matrix products, which is cheaper than differentiating the sum over features."""
    (X, Z), (dX, dZ) = points, tangents
    return _squared_distances(X, Z), 2 * (jnp.sum(X * dX, 1)[:, None] + jnp.sum(Z * dZ, 1) - dX @ Z.T - X @ dZ.T)


class OfDistance(Kernel):
    """`variance` times a function of the distance, after each feature is divided by its length scale."""

    lengthscale: ArrayLike = argument(POSITIVE, default=1.0)
    variance: ArrayLike = argument(POSITIVE, default=1.0)

    @abc.abstractmethod
    def profile(self, squares: Array) -> Array:
        """The correlation at each squared distance."""

    def pair(self, u: Array, v: Array) -> Array:
        return self.variance * self.profile(jnp.sum(_scaled(u - v, self.lengthscale) ** 2))

    def matrix(self, X: Array, Z: Array) -> Array:
        scaled = (_scaled(points - Z[0], self.lengthscale) for points in (X, Z))  # an offset would cost digits
        return self.variance * self.profile(_squared_distances(*scaled))


class RBF(OfDistance):
    """variance · exp(-r² / 2), where r is the distance in length scales. Its functions are infinitely smooth."""

    def profile(self, squares: Array) -> Array:
        return jnp.exp(-squares / 2)


class Matern(OfDistance):
    """Rougher than the RBF: at `nu` 0.5, 1.5 or 2.5, its functions have no derivative, one, or two.

    With r = √(2 nu) times the distance in length scales, it is variance · exp(-r) times 1, 1 + r, or 1 + r + r² / 3
    (Rasmussen and Williams 2006, section 4.2).
    """

    nu: float = eqx.field(static=True, default=2.5)

    def __check_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5; got {self.nu!r}. For an infinite nu, use RBF.")

    def profile(self, squares: Array) -> Array:
        r = jnp.sqrt(2 * self.nu * jnp.clip(squares, LEAST_SQUARE, GREATEST_SQUARE))
        return {0.5: jnp.ones_like(r), 1.5: 1 + r, 2.5: 1 + r + r**2 / 3}[self.nu] * jnp.exp(-r)


class Periodic(Kernel):
    """variance · exp(-2 Σ sin²(π (u - v) / period) / lengthscale²), where the sum is over the features."""

    lengthscale: ArrayLike = argument(POSITIVE, default=1.0)
    variance: ArrayLike = argument(POSITIVE, default=1.0)
    period: ArrayLike = argument(POSITIVE, default=1.0)

    def pair(self, u: Array, v: Array) -> Array:
        return self.matrix(u[None], v[None])[0, 0]

    def matrix(self, X: Array, Z: Array) -> Array:
        def on_circles(points: Array) -> Array:
            angles = 2 * np.pi * _scaled(points - Z[0], self.period)
            return jnp.hstack([_scaled(wave(angles), self.lengthscale) for wave in (jnp.cos, jnp.sin)])

        return RBF(1.0, self.variance).matrix(on_circles(X), on_circles(Z))
