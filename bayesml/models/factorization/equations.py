"""Each user's normal equations given the items' vectors, or each item's given the users'."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from bayesml.numerics.padding import aligned_zeros
from bayesml.numerics.threads import CORES, in_parallel

GATHERED = 6000  # vectors in a block, which then stays in the cache
PIECE = 512  # the most vectors in one product: BLAS would start threads of its own for a longer one
CHUNK = 512  # systems that are solved together


class Ratings(NamedTuple):
    codes: tuple[np.ndarray, np.ndarray]
    counts: tuple[int, int]  # of users and of items
    values: np.ndarray
    weights: np.ndarray | None

    def subset(self, rows: np.ndarray) -> "Ratings":
        codes = self.codes[0][rows], self.codes[1][rows]
        return Ratings(codes, self.counts, self.values[rows], None if self.weights is None else self.weights[rows])

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.values)) if self.weights is None else self.weights

    @property
    def total_weight(self) -> float:
        return float(len(self.values) if self.weights is None else self.weights.sum())

    def seen(self) -> sp.csr_array:
        weights = np.ones(len(self.values), "f4") if self.weights is None else self.weights.astype("f4")
        return sp.csr_array((weights, tuple(codes.astype(np.int32) for codes in self.codes)), self.counts)


class _Block(NamedTuple):
    """Ids with about as many ratings each, as (ids, pieces, ratings). Padding points to a vector of zeros."""

    others: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None


# From Gram matrices, gradients, the current vectors and the number of a chunk, to the change in the vectors.
Solver = Callable[[np.ndarray, np.ndarray, np.ndarray, int], np.ndarray]


class Equations:
    """The ratings grouped by the ids of one side."""

    def __init__(self, ratings: Ratings, side: int, dtype: type) -> None:
        n_ratings, n_ids = len(ratings.values), ratings.counts[side]
        by_id = sp.csc_array(  # a counting sort
            (ratings.codes[1 - side].astype(np.int32), ratings.codes[side], np.arange(n_ratings + 1)),
            (n_ids, n_ratings),
        ).tocsr()
        others = np.append(by_id.data, np.int32(ratings.counts[1 - side]))
        values, weights = (
            None if part is None else np.append(part.astype(dtype)[by_id.indices], dtype(0))
            for part in (ratings.values, ratings.weights)
        )
        assert values is not None
        lengths = np.diff(by_id.indptr)

        def block(ids: np.ndarray) -> _Block:
            longest = max(lengths[ids[0]], 1)
            pieces = -(-longest // PIECE)
            steps = np.arange(pieces * -(-longest // pieces)).reshape(pieces, -1)
            places = np.where(steps < lengths[ids, None, None], by_id.indptr[ids, None, None] + steps, n_ratings)
            return _Block(others[places], values[places], None if weights is None else weights[places])

        def blocks(ids: np.ndarray) -> list[_Block]:
            size = max(GATHERED // (lengths[ids[0]] + 32), 1) if len(ids) else 0
            return [block(ids[:size]), *blocks(ids[size:])] if size else []

        order = np.argsort(-lengths, kind="stable")
        share = max((n_ratings + 32 * n_ids) // (2 * CORES), 50_000)
        cuts = np.flatnonzero(np.diff(np.cumsum(lengths[order] + 32) // share)) + 1
        self._ids = [ids[start : start + CHUNK] for ids in np.split(order, cuts) for start in range(0, len(ids), CHUNK)]
        self._blocks = in_parallel(blocks, self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    def update(self, own: np.ndarray, other: np.ndarray, solve: Solver) -> float:
        """Move each of `own` as `solve` says, and return the sum of squared residuals after that."""

        def visit(chunk: int) -> float:
            ids, width = self._ids[chunk], own.shape[1]
            size = 32 if len(ids) <= 32 else 128 if len(ids) <= 128 else CHUNK
            gram, gradient, vectors = (aligned_zeros((size, *[width] * n), own.dtype) for n in (2, 1, 1))
            vectors[: len(ids)], squares, start = own[ids], 0.0, 0
            for block in self._blocks[chunk]:
                rows = slice(start, start := start + len(block.others))
                gathered = other.take(block.others, 0, mode="clip")
                residuals = block.values - np.matvec(gathered, vectors[rows, None])
                # Even without weights it is a copy: NumPy's route for a matrix times itself is the slower one here.
                weighted = gathered.copy() if block.weights is None else gathered * block.weights[..., None]
                if block.others.shape[1] == 1:
                    np.matmul(weighted.mT, gathered, out=gram[rows, None])
                else:
                    np.sum(weighted.mT @ gathered, 1, out=gram[rows])
                gradient[rows] = np.vecmat(residuals, weighted).sum(1)
                squares += float(np.sum(residuals**2 if block.weights is None else block.weights * residuals**2))
            change = solve(gram, gradient, vectors, chunk)
            own[ids] += change[: len(ids)]
            return squares + float(np.sum(change * (np.matvec(gram, change) - 2 * gradient)))

        return max(sum(in_parallel(visit, range(len(self)))), 0.0)
