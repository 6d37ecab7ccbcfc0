"""Kernel matrices of any size, computed in tiles of a few fixed sizes so that little is compiled."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from bayesml.data.features import Features
from bayesml.kernels.base import Function, Kernel, map_terms
from bayesml.kernels.standard import OfDistance, OfProduct
from bayesml.numerics.arrays import ArrayLike, Matrix
from bayesml.numerics.padding import aligned, aligned_zeros, padded_size
from bayesml.numerics.tracing import Program, trace

TILE = 256
MAX_SPARSE_FEATURES = 10_000


class _Traced(Kernel):
    program: Program

    def pair(self, u: ArrayLike, v: ArrayLike) -> ArrayLike:
        return self.program(u, v)


def traced(kernel: Kernel, n_features: int) -> Kernel:
    """With each of the user's functions as it is now, in a form that a compiled function can take."""
    point = jax.ShapeDtypeStruct((n_features,), float)
    return map_terms(
        lambda term: _Traced(trace(term.pair, point, point)) if isinstance(term, Function) else term, kernel
    )


def typical_lengths(features: Features) -> np.ndarray:
    """Length scales at which two rows are about one length apart. A constant column gets one that hides it."""
    change = features.typical_change(centred=True)
    spread = np.linalg.norm(np.divide(features.sd, change, out=np.zeros_like(change), where=change > 0))
    return np.where(change > 0, change * max(spread, 1), 1e13 * (1 + np.abs(features.mean)))


def suited_to(kernel: Kernel, features: Features) -> Kernel:
    """With length scales of the data's size."""

    def suit(term: Kernel) -> Kernel:
        if not isinstance(term, OfDistance | OfProduct):
            return term
        overall = np.linalg.norm(features.magnitude(centred=isinstance(term, OfDistance))) or 1.0
        is_single = np.shape(term.lengthscale) != features.sd.shape
        return dataclasses.replace(
            term, lengthscale=overall + 0 * term.lengthscale if is_single else typical_lengths(features)
        )

    return map_terms(suit, kernel)


def dense_rows(matrix: Matrix, rows: Any) -> np.ndarray:
    if sp.issparse(matrix) and matrix.shape[1] > MAX_SPARSE_FEATURES:
        raise ValueError(
            f"X has {matrix.shape[1]:,} sparse features, and kernels take up to {MAX_SPARSE_FEATURES:,}. Use a linear "
            "model, or put sklearn.decomposition.TruncatedSVD first."
        )
    return matrix[rows].toarray() if sp.issparse(matrix) else matrix[rows]


def tile_of(points: np.ndarray, size: int) -> jax.Array:
    """Padded with copies of the first point, where the kernel is sure to be defined."""
    tile = aligned_zeros((size, points.shape[1]))
    tile[: len(points)], tile[len(points) :] = points, points[0]
    return jax.device_put(tile)


def tiles_of(matrix: Matrix, size: int | None = None) -> Iterator[tuple[slice, jax.Array]]:
    size = size or padded_size(matrix.shape[0], TILE)
    for start in range(0, matrix.shape[0], size):
        rows = slice(start, min(start + size, matrix.shape[0]))
        yield rows, tile_of(dense_rows(matrix, rows), size)


class Points:
    """Stored points, ready to be compared with any others."""

    def __init__(self, points: np.ndarray) -> None:
        self.count, self.tiles = len(points), list(tiles_of(points, TILE))

    def extended(self, points: np.ndarray) -> "Points":
        """With more points at the end. The full tiles are shared."""
        full, rest = divmod(self.count, TILE)
        result = Points(np.vstack([np.asarray(self.tiles[-1][1])[:rest], points]) if rest else points)
        moved = [(slice(span.start + full * TILE, span.stop + full * TILE), tile) for span, tile in result.tiles]
        result.count, result.tiles = self.count + len(points), self.tiles[:full] + moved
        return result

    def weighted_tile(self, kernel: Kernel, tile: jax.Array, weights: np.ndarray) -> ArrayLike:
        padded, total = aligned(weights, len(self.tiles) * TILE), np.zeros((len(tile), weights.shape[1]))
        for span, other in self.tiles:
            total = _add_weighted(total, kernel, tile, other, padded[span.start : span.start + TILE])
        return total

    def weighted(self, kernel: Kernel, matrix: Matrix, weights: np.ndarray) -> np.ndarray:
        """`against(kernel, matrix) @ weights`, without holding the first."""
        found = [np.asarray(self.weighted_tile(kernel, tile, weights)) for _, tile in tiles_of(matrix)]
        return require_finite_kernel(np.concatenate(found)[: matrix.shape[0]])

    def against(self, kernel: Kernel, matrix: Matrix) -> np.ndarray:
        """The kernel's values, as (rows of `matrix`, stored points)."""
        values = np.empty((matrix.shape[0], self.count))
        for rows, tile in tiles_of(matrix):
            for columns, found in [(columns, _tile_values(kernel, tile, other)) for columns, other in self.tiles]:
                _place(values, rows, columns, found)
        return require_finite_kernel(values)

    def _lower_tiles(self) -> list[tuple[slice, slice, jax.Array, jax.Array]]:
        return [(rows, columns, a, b) for n, (rows, a) in enumerate(self.tiles) for columns, b in self.tiles[: n + 1]]

    def gram(self, kernel: Kernel) -> np.ndarray:
        values = np.empty((self.count, self.count))
        for rows, columns, found in [(r, c, _tile_values(kernel, a, b)) for r, c, a, b in self._lower_tiles()]:
            _place(values, columns, rows, np.asarray(found).T)
            _place(values, rows, columns, found)
        return values

    def pull_back(self, kernel: Kernel, slopes: np.ndarray) -> Kernel:
        """The gradient in the kernel's numbers, from that in the Gram matrix, given by its lower triangle."""
        parts = []
        for rows, columns, first, second in self._lower_tiles():
            tile, part = aligned_zeros((len(first), len(second))), slopes[rows, columns]
            tile[: len(part), : part.shape[1]] = np.tril(part) + np.tril(part, -1) if rows == columns else 2 * part
            parts.append(_tile_gradient(kernel, first, second, tile))
        return jax.tree.map(lambda *leaves: np.sum(leaves, 0), *parts)


def diagonal(kernel: Kernel, matrix: Matrix) -> np.ndarray:
    found = [np.asarray(_tile_diagonal(kernel, tile)) for _, tile in tiles_of(matrix)]
    return require_finite_kernel(np.concatenate(found)[: matrix.shape[0]])


def require_finite_kernel(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError("The kernel is NaN or infinite for some rows. Check its formula, or scale the features down.")
    return values


def _place(values: np.ndarray, rows: slice, columns: slice, tile: ArrayLike) -> None:
    values[rows, columns] = np.asarray(tile)[: rows.stop - rows.start, : columns.stop - columns.start]


@jax.jit
def _tile_values(kernel: Kernel, X: ArrayLike, Z: ArrayLike) -> ArrayLike:
    return kernel.matrix(X, Z)


@jax.jit
def _add_weighted(total: ArrayLike, kernel: Kernel, X: ArrayLike, Z: ArrayLike, weights: ArrayLike) -> ArrayLike:
    return total + kernel.matrix(X, Z) @ weights


@jax.jit
def _tile_diagonal(kernel: Kernel, X: ArrayLike) -> ArrayLike:
    return jax.vmap(kernel.pair)(X, X)


@jax.jit
def _tile_gradient(kernel: Kernel, X: ArrayLike, Z: ArrayLike, slopes: ArrayLike) -> Kernel:
    return jax.grad(lambda kernel: jnp.sum(slopes * kernel.matrix(X, Z)), allow_int=True)(kernel)
