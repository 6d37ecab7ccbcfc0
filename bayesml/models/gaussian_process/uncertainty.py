"""What not knowing the kernel and the noise adds to the error bars.

The posterior mean is m(x) = k α, and the observations remove |k R|² from the variance, where k = kernel(x, Z). Let
g(x) = (∂k/∂θ) α be the slope of the mean in the logarithms θ of the kernel's numbers, with the weights α held. The
weights move too, and then

    ∂m(x)/∂θ = g(x) - k R Rᵀ g(Z).

If θ has the posterior covariance Σ, the variance at x grows by 2 (∂m/∂θ) Σ (∂m/∂θ)ᵀ: once because the mean is
uncertain, and once because a kernel that was fitted to the rows understates its own error by as much (Kackar and
Harville 1984; Prasad and Rao 1990). The second is a result for Gaussian observations, so labels get only the first.
Σ is Laplace's, with the average information g(Z)ᵀ R Rᵀ g(Z) / 2 for the curvature (Gilmour, Thompson and Cullis 1995).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import blas

from bayesml.kernels import Kernel
from bayesml.kernels.levels import with_new_levels
from bayesml.kernels.standard import CANCELLATION
from bayesml.kernels.tiles import TILE, compact_points, traced
from bayesml.models.gaussian_process.hyperprior import rescaled

STEP = 1e-5  # of a difference in a logarithm. It is long, since large weights magnify rounding and not truncation.


class Directions(NamedTuple):
    """The logarithms whose uncertainty is carried, in the order of their slopes."""

    n_fields: int  # each of the kernel's leaves is scaled as a whole. Zero if the kernel is known.
    columns: tuple[tuple[int, np.ndarray], ...]  # a leaf of length scales, and each feature's direction in it, or -1
    has_noise: bool


class Uncertainty(NamedTuple):
    """The posterior of the learned numbers, about their most probable values."""

    directions: Directions
    root: np.ndarray  # times its transpose, 2 Σ for regression and Σ for labels
    signal_sd: float  # of the logarithm of the function's sd, which for regression gives tails like Student's
    noise_sd: float  # of the logarithm of the noise
    is_centred: bool  # whether the prior mean is a constant that was taken from the rows
    widening: float  # of every sd, as held-out rows call for
    sharpening: float = 1.0  # of the latent mean, as held-out labels call for

    def scales(self, normals: np.ndarray) -> np.ndarray:
        """Factors of the function's sd and of the noise, at these standard normal values."""
        return self.widening * np.exp(np.outer([self.signal_sd, self.noise_sd], normals))


class Slopes:
    """The slopes g of the mean, for one kernel and its stored points. `new_levels` are as for `with_new_levels`."""

    def __init__(
        self, kernel: Kernel, directions: Directions, points: np.ndarray, new_levels: Sequence[slice] = ()
    ) -> None:
        self._directions, self._points, self._tiles = directions, points, compact_points(points)
        width = points.shape[1] - len(new_levels)

        def prepared(logs: dict[int, np.ndarray | float]) -> Kernel:
            return with_new_levels(traced(rescaled(kernel, logs), width), width, new_levels)

        self._kernel = prepared({})
        self._stepped = [prepared({field: STEP}) for field in range(directions.n_fields)]
        leaves, firsts = jax.tree.leaves(with_new_levels(kernel, width, new_levels)), [s.start for s in new_levels]
        self._columns = {n: (leaves[n], np.append(places, places[firsts])) for n, places in directions.columns}

    def __call__(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """As (latents, rows, directions), given the weights as (points, latents)."""
        return np.concatenate([self._of_tile(rows[n : n + TILE], weights) for n in range(0, len(rows), TILE)], 1)

    def _of_tile(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        cross, by_field, by_column = self._tiles.against(self._kernel, rows), [], []
        for field, stepped in enumerate(self._stepped):
            change = (self._tiles.against(stepped, rows) - cross) / STEP
            by_field.append(np.einsum("ij,jl->li", change, weights)[..., None])
            if field in self._columns:
                by_column.append(np.stack(list(self._by_column(field, change, rows, weights))))
        by_noise = [-2 * np.einsum("ij,jl->li", cross, weights)[..., None]]  # more noise is the same as less signal
        return np.concatenate(by_field + by_column + by_noise * self._directions.has_noise, -1)

    def _by_column(self, field: int, change: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
        """A column's share of the `change` with all length scales is its share of the squared distance.

        The square (x - z)² is expanded, so that the sums over the points are matrix products.
        """
        lengths, places = self._columns[field]
        x, z = ((part - self._points[0]) / lengths for part in (rows, self._points))
        squares = squared_distances(x, z)
        rates = np.divide(change, squares, out=np.zeros_like(change), where=squares > 0)
        order = np.argsort(places, kind="stable")[np.sum(places < 0) :]
        x, z, firsts = x[:, order], z[:, order], np.unique(places[order], return_index=True)[1]
        powers = np.column_stack([np.ones(len(z)), z, np.add.reduceat(z**2, firsts, 1)])
        for column in weights.T:
            total, first, second = np.split(product(rates, column[:, None] * powers), [1, 1 + len(order)], 1)
            yield np.add.reduceat(x * (x * total - 2 * first), firsts, 1) + second


def squared_distances(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """From each row of `x` to each row of `z`, with zero for what is only rounding."""
    sizes = np.sum(x**2, 1)[:, None] + np.sum(z**2, 1)
    squares = sizes - 2 * product(x, z.T)
    squares[squares < CANCELLATION * sizes] = 0
    return squares


def product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A matrix product by SciPy's BLAS, since the threads of NumPy's would contend with those of the search."""
    return blas.dgemm(1.0, second.T, first.T).T
