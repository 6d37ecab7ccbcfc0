"""The ready-made kernels. A `lengthscale` is one number, or one for each feature."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions.base import FINITE, NOT_NEGATIVE, POSITIVE, argument
from bayesml.errors import require_count
from bayesml.kernels.base import Kernel
from bayesml.numerics.arrays import ArrayLike

FEW_FEATURES = 24  # up to here distances come from differences, which is exact; beyond, from one matrix product


def _over(points: ArrayLike, lengths: ArrayLike) -> ArrayLike:
    if jnp.shape(lengths) not in ((), (1,), points.shape[-1:]):
        raise ValueError(f"The kernel has {jnp.size(lengths)} length scales, but X has {points.shape[-1]} features.")
    return points / lengths


class OfProduct(Kernel):
    """A function of u·v, after each feature is divided by its length scale."""

    lengthscale: ArrayLike = argument(POSITIVE, default=1.0, kw_only=True)

    @abc.abstractmethod
    def profile(self, product: ArrayLike) -> ArrayLike: ...

    def pair(self, u: ArrayLike, v: ArrayLike) -> ArrayLike:
        return self.profile(jnp.sum(_over(u, self.lengthscale**2) * v))

    def matrix(self, X: ArrayLike, Z: ArrayLike) -> ArrayLike:
        return self.profile(_over(X, self.lengthscale**2) @ Z.T)


class Linear(OfProduct):
    """u·v."""

    def profile(self, product: ArrayLike) -> ArrayLike:
        return product


class Polynomial(OfProduct):
    """(offset + u·v)^degree: products of exactly `degree` features at offset 0, and of up to that many at offset 1."""

    degree: int = eqx.field(static=True, default=2)
    offset: ArrayLike = argument(NOT_NEGATIVE, default=1.0)

    def __check_init__(self) -> None:
        require_count("degree", self.degree)

    def profile(self, product: ArrayLike) -> ArrayLike:
        return (self.offset + product) ** int(self.degree)


class Sigmoid(OfProduct):
    """tanh(slope · u·v + offset). It is no covariance, so a perceptron takes it and a Gaussian process does not."""

    slope: ArrayLike = argument(FINITE, default=1.0)
    offset: ArrayLike = argument(FINITE, default=0.0)

    def profile(self, product: ArrayLike) -> ArrayLike:
        return jnp.tanh(self.slope * product + self.offset)


@jax.custom_jvp
def _squared_distances(X: ArrayLike, Z: ArrayLike) -> ArrayLike:
    if X.shape[1] <= FEW_FEATURES:
        return sum((x[:, None] - z) ** 2 for x, z in zip(X.T, Z.T, strict=True))
    sizes = jnp.sum(X**2, 1)[:, None] + jnp.sum(Z**2, 1)
    squares = sizes - 2 * X @ Z.T
    return jnp.where(squares < 1e-14 * sizes, 0, squares)


@_squared_distances.defjvp
def _distances_jvp(
    points: tuple[ArrayLike, ArrayLike], moves: tuple[ArrayLike, ArrayLike]
) -> tuple[ArrayLike, ArrayLike]:
    (X, Z), (dX, dZ) = points, moves
    return _squared_distances(X, Z), 2 * (jnp.sum(X * dX, 1)[:, None] + jnp.sum(Z * dZ, 1) - dX @ Z.T - X @ dZ.T)


class OfDistance(Kernel):
    """`variance` times a function of the distance, after each feature is divided by its length scale."""

    lengthscale: ArrayLike = argument(POSITIVE, default=1.0)
    variance: ArrayLike = argument(POSITIVE, default=1.0)

    @abc.abstractmethod
    def profile(self, squares: ArrayLike) -> ArrayLike: ...

    def pair(self, u: ArrayLike, v: ArrayLike) -> ArrayLike:
        return self.variance * self.profile(jnp.sum(_over(u - v, self.lengthscale) ** 2))

    def matrix(self, X: ArrayLike, Z: ArrayLike) -> ArrayLike:
        scaled = (_over(points - Z[0], self.lengthscale) for points in (X, Z))  # an offset would cost digits
        return self.variance * self.profile(_squared_distances(*scaled))


class RBF(OfDistance):
    """variance · exp(-r² / 2), where r is the distance in length scales. Its functions are infinitely smooth."""

    def profile(self, squares: ArrayLike) -> ArrayLike:
        return jnp.exp(-squares / 2)


class Matern(OfDistance):
    """Rougher than the RBF: at `nu` 0.5, 1.5 or 2.5, its functions have no derivative, one, or two."""

    nu: float = eqx.field(static=True, default=2.5)

    def __check_init__(self) -> None:
        if self.nu not in (0.5, 1.5, 2.5):
            raise ValueError(f"nu must be 0.5, 1.5 or 2.5; got {self.nu!r}. For an infinite nu, use RBF.")

    def profile(self, squares: ArrayLike) -> ArrayLike:
        r = jnp.sqrt(2 * self.nu * jnp.clip(squares, 1e-36, 1e12))  # the root has no slope at zero
        return (1 + r * (self.nu > 1) + r**2 / 3 * (self.nu > 2)) * jnp.exp(-r)


class Periodic(Kernel):
    """variance · exp(-2 Σ sin²(π (u - v) / period) / lengthscale²), where the sum is over the features."""

    lengthscale: ArrayLike = argument(POSITIVE, default=1.0)
    variance: ArrayLike = argument(POSITIVE, default=1.0)
    period: ArrayLike = argument(POSITIVE, default=1.0)

    def pair(self, u: ArrayLike, v: ArrayLike) -> ArrayLike:
        return self.matrix(u[None], v[None])[0, 0]

    def matrix(self, X: ArrayLike, Z: ArrayLike) -> ArrayLike:
        def on_circles(points: ArrayLike) -> ArrayLike:
            angles = 2 * np.pi * _over(points - Z[0], self.period)
            return jnp.hstack([_over(wave(angles), self.lengthscale) for wave in (jnp.cos, jnp.sin)])

        return RBF(1.0, self.variance).matrix(on_circles(X), on_circles(Z))
