"""Positive definite matrices in the shape of an arrow: many small diagonal blocks B, a border C, and a dense corner A.

    H = [B   C]        With B = L Lᵀ and Ĉ = L⁻¹ C, the corner's Schur complement is S = A - Ĉᵀ Ĉ = M Mᵀ.
        [Cᵀ  A]

Only S is factored densely. H⁻¹ = R Rᵀ, where R q is found by x_A = M⁻ᵀ q_A and then x_B = L⁻ᵀ (q_B - Ĉ x_A).
"""

from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from bayesml.numerics.linalg import covariance_root
from bayesml.numerics.memory import require_room

DENSE_SPEEDUP = 200  # roughly how many multiplications a dense product does in the time of one scattered pair
# Up to this size the corner is left to NumPy, and inverted. SciPy's triangular routines do less work, but have threads
# of their own, which contend with NumPy's for longer than that saves.
SMALL_CORNER = 800
PAIRS_AT_ONCE, STRIP = 2**16, 64  # pairs, and rows of a transpose: pieces that stay in the cache
BYTES_PER_PAIR, BYTES_PER_DENSE = 32, 32  # with the temporary copies of each


class Arrow:
    """Where such a matrix has entries. Each is listed once, and those of the border have their row in a block.

    The first `n_thin` columns of the border may be mostly empty. The others are kept dense.
    """

    def __init__(self, rows: np.ndarray, columns: np.ndarray, n_blocks: int, width: int, size: int, n_thin: int):
        self.n_blocks, self.width, self.n_entries = n_blocks, width, len(rows)
        self.edge = edge = n_blocks * width
        self.n_corner, self.in_blocks, self.in_corner = (
            size - edge,
            np.flatnonzero(columns < edge),
            np.flatnonzero(rows >= edge),
        )
        self.block_places = rows[self.in_blocks] * width + columns[self.in_blocks] % width
        self.corner_places = rows[self.in_corner] - edge, columns[self.in_corner] - edge
        in_border = np.flatnonzero((rows < edge) & (columns >= edge))
        is_thin = columns[in_border] - edge < n_thin
        n_pairs = float(np.sum((np.bincount(rows[in_border[is_thin]] // width) / width) ** 2))
        if DENSE_SPEEDUP * n_pairs >= n_blocks * n_thin**2:
            n_thin, n_pairs, is_thin = 0, 0, np.zeros_like(is_thin)
        needed = BYTES_PER_PAIR * n_pairs + BYTES_PER_DENSE * (self.n_corner**2 + edge * (self.n_corner - n_thin))
        what = f"Integrating out {self.n_corner:,} effects beside those of the largest group"
        require_room(needed, what, "Merge rare levels, or drop a group term.")
        self.n_thin, self.in_dense, thin = n_thin, in_border[~is_thin], in_border[is_thin]
        self.dense_places = rows[self.in_dense], columns[self.in_dense] - edge - n_thin
        # A cell is a block's entries in one thin column. They go column by column, so that S is met row by row.
        self.in_thin = thin[np.argsort(columns[thin] * edge + rows[thin])].reshape(-1, width)
        self.thin_rows, self.cell_columns = rows[self.in_thin].astype(np.int32), columns[self.in_thin[:, 0]] - edge
        self.cell_blocks = self.thin_rows[:, 0] // width
        self.column_starts = width * np.searchsorted(self.cell_columns, np.arange(n_thin + 1)).astype(np.int32)
        self._pair_cells()

    def _pair_cells(self) -> None:
        """For each cell, the cells of the same block, and where in S each such pair belongs."""
        by_block = np.argsort(self.cell_blocks, kind="stable").astype(np.int32)
        sizes = np.bincount(self.cell_blocks, minlength=self.n_blocks)
        counts, first = sizes[self.cell_blocks], (np.cumsum(sizes) - sizes)[self.cell_blocks]
        index = sp.get_index_dtype(maxval=max(self.n_corner**2, counts.sum()))
        self.pair_starts = np.append(0, np.cumsum(counts)).astype(index)
        shifts = np.repeat((first - self.pair_starts[:-1]).astype(index), counts)
        self.partners = by_block[np.arange(len(shifts), dtype=index) + shifts]
        columns = self.cell_columns.astype(index)
        self.pair_places = np.repeat(columns * self.n_corner, counts) + columns[self.partners]
        self._paired = np.empty(len(self.partners))

    def pairs(self, cells: np.ndarray) -> sp.csr_array:
        """For each cell, its block's cells at their pairs' places in S. The next call reuses its memory."""
        cells = np.ascontiguousarray(cells)
        for start in range(0, len(self.partners), PAIRS_AT_ONCE):
            run = slice(start, start + PAIRS_AT_ONCE)
            cells.take(self.partners[run], out=self._paired[run], mode="clip")  # the default mode would copy
        return sp.csr_array((self._paired, self.pair_places, self.pair_starts), (len(cells), self.n_corner**2))

    def factor(self, entries: np.ndarray) -> ArrowFactor | None:
        """The factor of the matrix with these entries, or None unless it is positive definite."""
        try:
            return ArrowFactor(self, entries) if np.isfinite(entries).all() else None
        except np.linalg.LinAlgError:
            return None


class ArrowFactor:
    """The Cholesky factor of an arrow. Its methods take vectors as the columns of a matrix."""

    def __init__(self, arrow: Arrow, entries: np.ndarray) -> None:
        self.arrow, shape, n_thin = arrow, (arrow.n_blocks, arrow.width), arrow.n_thin
        blocks, dense = np.zeros((*shape, arrow.width)), np.zeros((arrow.edge, arrow.n_corner - n_thin))
        blocks.ravel()[arrow.block_places] = entries[arrow.in_blocks]
        dense[arrow.dense_places] = entries[arrow.in_dense]
        self._whiten = np.linalg.inv(np.linalg.cholesky(blocks))
        self._dense = self._by_block(self._whiten, dense)
        corner = self._negated_thin_square(entries) if n_thin else np.zeros((arrow.n_corner,) * 2)
        if n_thin:
            corner[:n_thin, n_thin:] = -(self._thin.T @ self._dense)
            corner[n_thin:, :n_thin] = corner[:n_thin, n_thin:].T
        corner[n_thin:, n_thin:] = -(self._dense.T @ self._dense)
        rows, columns = arrow.corner_places
        corner[rows, columns] = corner[columns, rows] = corner[rows, columns] + entries[arrow.in_corner]
        self._is_small = arrow.n_corner <= SMALL_CORNER
        if self._is_small:
            self._corner = np.linalg.cholesky(corner)
        else:
            self._corner = scipy.linalg.cholesky(corner.T, lower=True, overwrite_a=True, check_finite=False)
        pivots = np.log(np.diag(self._corner)).sum() - np.log(np.diagonal(self._whiten, 0, 1, 2)).sum()
        self.log_determinant = 2 * float(pivots)

    def _negated_thin_square(self, entries: np.ndarray) -> np.ndarray:
        """-Ĉᵀ Ĉ over the thin columns, in a matrix of the corner's size."""
        arrow = self.arrow
        self._cells = np.einsum("cab,cb->ca", self._whiten[arrow.cell_blocks], entries[arrow.in_thin])
        thin = self._cells.ravel(), arrow.thin_rows.ravel(), arrow.column_starts
        self._thin = sp.csc_array(thin, (arrow.edge, arrow.n_thin))
        first, *others = (arrow.pairs(part).T @ -part for part in self._cells.T)
        return sum(others, first).reshape(arrow.n_corner, arrow.n_corner)

    def _by_block(self, blocks: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        if self.arrow.width == 1:  # NumPy's product of many small matrices is several times slower
            return blocks[:, 0] * vectors
        return (blocks @ vectors.reshape(*blocks.shape[:2], vectors.shape[1])).reshape(vectors.shape)

    def _border_times(self, vectors: np.ndarray) -> np.ndarray:
        if not (n_thin := self.arrow.n_thin):
            return self._dense @ vectors
        return self._thin @ vectors[:n_thin] + self._dense @ vectors[n_thin:]

    @cached_property
    def _corner_root(self) -> np.ndarray:
        return covariance_root(self._corner) if self.arrow.n_corner else self._corner

    def _corner_inverse(self) -> np.ndarray:
        if self._is_small:
            return self._corner_root @ self._corner_root.T
        inverse = scipy.linalg.lapack.dpotri(self._corner, lower=True)[0]  # the other triangle holds zeros
        for start in range(0, len(inverse), STRIP):
            stop = start + STRIP
            inverse[start:stop, start:stop] += np.tril(inverse[start:stop, start:stop], -1).T
            inverse[start:stop, stop:] = inverse[stop:, start:stop].T
        return inverse

    def _corner_solve(self, vectors: np.ndarray, transposed: bool) -> np.ndarray:
        if self._is_small:
            return (self._corner_root if transposed else self._corner_root.T) @ vectors
        return scipy.linalg.solve_triangular(self._corner, vectors, int(transposed), lower=True, check_finite=False)

    def root_times(self, vectors: np.ndarray) -> np.ndarray:
        """R q, which for standard normal q is a draw with the covariance H⁻¹."""
        edge = self.arrow.edge
        corner = self._corner_solve(vectors[edge:], transposed=True)
        return np.concatenate([self._by_block(self._whiten.mT, vectors[:edge] - self._border_times(corner)), corner])

    def root_transposed_times(self, vectors: np.ndarray) -> np.ndarray:
        edge, n_thin = self.arrow.edge, self.arrow.n_thin
        whitened = self._by_block(self._whiten, vectors[:edge])
        rest = vectors[edge:].copy()
        rest[n_thin:] -= self._dense.T @ whitened
        if n_thin:
            rest[:n_thin] -= self._thin.T @ whitened
        return np.concatenate([whitened, self._corner_solve(rest, transposed=False)])

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """H⁻¹ times one vector."""
        return self.root_times(self.root_transposed_times(vector[:, None]))[:, 0]

    @cached_property
    def inverse_entries(self) -> np.ndarray:
        """H⁻¹ where H has entries: S⁻¹ in the corner, -L⁻ᵀ Ĉ S⁻¹ in the border, L⁻ᵀ (I + Ĉ S⁻¹ Ĉᵀ) L⁻¹ in a block."""
        arrow, n_thin, unwhiten = self.arrow, self.arrow.n_thin, self._whiten.mT
        found, shape = np.empty(arrow.n_entries), (arrow.n_blocks, arrow.width, arrow.n_corner - n_thin)
        corner = self._corner_inverse()
        found[arrow.in_corner] = corner[arrow.corner_places]
        dense = self._border_times(corner[:, n_thin:])
        found[arrow.in_dense] = -self._by_block(unwhiten, dense)[arrow.dense_places]
        blocks = np.eye(arrow.width) + np.einsum("jac,jbc->jab", dense.reshape(shape), self._dense.reshape(shape))
        if n_thin:
            cells = np.column_stack([arrow.pairs(part) @ corner.ravel("K") for part in self._cells.T])
            beside = self._dense.reshape(shape)[arrow.cell_blocks]
            cells += np.einsum("cad,cd->ca", beside, corner[:, n_thin:][arrow.cell_columns])
            found[arrow.in_thin] = -np.einsum("cab,cb->ca", unwhiten[arrow.cell_blocks], cells)
            np.add.at(blocks, arrow.cell_blocks, cells[:, :, None] * self._cells[:, None])
        found[arrow.in_blocks] = (unwhiten @ blocks @ self._whiten).ravel()[arrow.block_places]
        return found
