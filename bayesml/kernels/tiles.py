"""Kernel matrices of any size, computed in tiles of a few fixed sizes so that little is compiled."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from bayesml.data.features import Features
from bayesml.kernels.base import Function, Kernel, map_terms, terms_of
from bayesml.kernels.standard import OfDistance, OfProduct
from bayesml.numerics.arrays import Array, Matrix
from bayesml.numerics.padding import aligned, aligned_zeros, padded_size
from bayesml.numerics.tracing import Program, trace

TILE = 256  # points. A tile of kernel values fills half a megabyte, and so stays in a core's cache.
MAX_SPARSE_FEATURES = 10_000  # points are held dense, and 4,000 of this width take 320 MB
HIDING_LENGTH = 1e13  # times a constant column's size: a length scale at which no change in that column is seen


class _TracedKernel(Kernel):
    """A user's function of two points, after tracing."""

    program: Program

    def pair(self, u: Array, v: Array) -> Array:
        return self.program(u, v)


def traced(kernel: Kernel, n_features: int) -> Kernel:
    """The kernel with each of the user's functions as it is now, in a form that a compiled function can take."""
    point = jax.ShapeDtypeStruct((n_features,), float)
    return map_terms(
        lambda term: _TracedKernel(trace(term.pair, point, point)) if isinstance(term, Function) else term, kernel
    )


def typical_lengths(features: Features) -> np.ndarray:
    """Length scales at which two rows are about one length apart. A constant column gets one that hides it."""
    change = features.typical_change(centred=True)
    spread = np.linalg.norm(np.divide(features.sd, change, out=np.zeros_like(change), where=change > 0))
    return np.where(change > 0, change * max(spread, 1), HIDING_LENGTH * (1 + np.abs(features.mean)))


def suited_to(kernel: Kernel, features: Features) -> Kernel:
    """The kernel with length scales of the data's size, in the shapes that it had."""

    def suit(term: Kernel) -> Kernel:
        if not isinstance(term, OfDistance | OfProduct):
            return term
        overall = np.linalg.norm(features.magnitude(centred=isinstance(term, OfDistance))) or 1.0
        shape = np.shape(term.lengthscale)
        lengths = typical_lengths(features) if shape == features.sd.shape else np.full(shape, overall)
        return dataclasses.replace(term, lengthscale=lengths)

    return map_terms(suit, kernel)


def require_few_features(matrix: object) -> None:
    """Refuse a sparse matrix whose rows are too long to be made dense. It comes before any work on the columns."""
    if isinstance(matrix, sp.csr_array) and matrix.shape[1] > MAX_SPARSE_FEATURES:
        raise ValueError(
            f"X has {matrix.shape[1]:,} sparse features, and kernels take up to {MAX_SPARSE_FEATURES:,}. Use a linear "
            "model, or put sklearn.decomposition.TruncatedSVD first."
        )


def dense_rows(matrix: Matrix, rows: slice | np.ndarray) -> np.ndarray:
    """Some rows of a dense or sparse matrix, as an array."""
    require_few_features(matrix)
    return matrix[rows] if isinstance(matrix, np.ndarray) else matrix[rows].toarray()


def tile_of(points: np.ndarray, size: int) -> jax.Array:
    """A tile of `size` rows, padded with copies of the first point, where the kernel is sure to be defined."""
    tile = aligned_zeros((size, points.shape[1]))
    tile[: len(points)], tile[len(points) :] = points, points[0]
    return jax.device_put(tile)


def tiles_of(matrix: Matrix, size: int | None = None) -> Iterator[tuple[slice, jax.Array]]:
    """The rows of a matrix as tiles, each with the span of rows that it holds."""
    size = size or padded_size(matrix.shape[0], TILE)
    for start in range(0, matrix.shape[0], size):
        rows = slice(start, min(start + size, matrix.shape[0]))
        yield rows, tile_of(dense_rows(matrix, rows), size)


class Points:
    """Stored points, ready to be compared with any others."""

    def __init__(self, points: np.ndarray, size: int = TILE) -> None:
        """Only with tiles of the usual `size` can they be extended or weighted."""
        self.count, self.tiles = len(points), list(tiles_of(points, size))

    def extended(self, points: np.ndarray) -> Points:
        """These points followed by more. The full tiles are shared."""
        full, rest = divmod(self.count, TILE)
        result = Points(np.vstack([np.asarray(self.tiles[-1][1])[:rest], points]) if rest else points)
        moved = [(slice(span.start + full * TILE, span.stop + full * TILE), tile) for span, tile in result.tiles]
        result.count, result.tiles = self.count + len(points), self.tiles[:full] + moved
        return result

    def weighted_tile(self, kernel: Kernel, tile: jax.Array, weights: np.ndarray) -> Array:
        """`weighted` for one tile, padding included."""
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
        for rows, tile in tiles_of(matrix):  # a list, so that JAX computes later tiles while earlier ones are copied
            for columns, found in [(columns, _tile_values(kernel, tile, other)) for columns, other in self.tiles]:
                _place(values, rows, columns, found)
        return require_finite_kernel(values)

    def _lower_tiles(self) -> list[tuple[slice, slice, jax.Array, jax.Array]]:
        return [(rows, columns, a, b) for n, (rows, a) in enumerate(self.tiles) for columns, b in self.tiles[: n + 1]]

    def gram(self, kernel: Kernel) -> np.ndarray:
        """The kernel's values among the points, computed for one triangle."""
        values = np.empty((self.count, self.count))
        for rows, columns, found in [(r, c, _tile_values(kernel, a, b)) for r, c, a, b in self._lower_tiles()]:
            _place(values, columns, rows, np.asarray(found).T)
            _place(values, rows, columns, found)
        return values

    def gradient(self, kernel: Kernel, by_gram: np.ndarray) -> np.ndarray:
        """A gradient in the kernel's numbers, in the order of its leaves, from one in the Gram matrix's lower triangle.

        The constants that a traced function has captured are not among those numbers.
        """
        parts = []
        for rows, columns, first, second in self._lower_tiles():
            tile, part = aligned_zeros((len(first), len(second))), by_gram[rows, columns]
            tile[: len(part), : part.shape[1]] = np.tril(part) + np.tril(part, -1) if rows == columns else 2 * part
            parts.append(_tile_gradient(kernel, first, second, tile))
        own = [jax.tree.leaves([t for t in terms_of(part) if not isinstance(t, _TracedKernel)]) for part in parts]
        return np.concatenate([np.ravel(np.sum(leaves, 0)) for leaves in zip(*own, strict=True)])


def compact_points(points: np.ndarray) -> Points:
    """In one small tile if they are few, which spares 15/16 of the work on their Gram matrix."""
    return Points(points, TILE // 4 if len(points) <= TILE // 4 else TILE)


def diagonal(kernel: Kernel, matrix: Matrix) -> np.ndarray:
    """The kernel's value for each row with itself."""
    found = [np.asarray(_tile_diagonal(kernel, tile)) for _, tile in tiles_of(matrix)]
    return require_finite_kernel(np.concatenate(found)[: matrix.shape[0]])


def require_finite_kernel(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError("The kernel is NaN or infinite for some rows. Check its formula, or scale the features down.")
    return values


def _place(values: np.ndarray, rows: slice, columns: slice, tile: Array) -> None:
    values[rows, columns] = np.asarray(tile)[: rows.stop - rows.start, : columns.stop - columns.start]


@jax.jit
def _tile_values(kernel: Kernel, X: Array, Z: Array) -> Array:
    return kernel.matrix(X, Z)


@jax.jit
def _add_weighted(total: Array, kernel: Kernel, X: Array, Z: Array, weights: Array) -> Array:
    return total + kernel.matrix(X, Z) @ weights


@jax.jit
def _tile_diagonal(kernel: Kernel, X: Array) -> Array:
    return jax.vmap(kernel.pair)(X, X)


@jax.jit
def _tile_gradient(kernel: Kernel, X: Array, Z: Array, by_value: Array) -> Kernel:
    return jax.grad(lambda kernel: jnp.sum(by_value * kernel.matrix(X, Z)), allow_int=True)(kernel)
