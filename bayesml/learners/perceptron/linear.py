"""The linear perceptron."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from bayesml.data.dataset import Dataset, read_targets
from bayesml.learners.perceptron.base import OnlineClassifier, Progress
from bayesml.learners.perceptron.bound import MistakeBound, mistake_bound
from bayesml.learners.perceptron.rule import Ledger, combined, walk
from bayesml.numerics.arrays import ArrayLike, Matrix
from bayesml.numerics.padding import aligned, aligned_zeros, padded_size
from bayesml.numerics.scalar import one_kernel
from bayesml.numerics.threads import prefetched

BLOCK = 2**20  # the most numbers in a block of dense rows
SPARSE_ROWS = 4096


class Perceptron(OnlineClassifier):
    """On each mistake, add the row times its label, -1 or +1, to the weights. A score of 0 is a mistake.

    More than two classes are each set against the rest.

    Parameters
    ----------
    weights : {"averaged", "last", "voted"}
        Predict with the average of the weights over all steps, with the last ones, or by a vote of all that ever held.
        A vote stores the mistaken rows.
    epochs : int or "auto"
        "auto" runs to a pass with no mistakes, but for at most 300,000 rows in all (from 5 to 1,000 passes).
    shuffle : bool
        Whether each pass of `fit` takes the rows in a new random order.
    fit_intercept : bool
    random_state : int, generator or None

    Examples
    --------
    >>> import bayesml as bm
    >>> clf = bm.Perceptron("last", shuffle=False).fit([[10], [11]], [0, 1])
    >>> clf.coef_, clf.intercept_, len(clf.epoch_mistakes_)
    (array([[2.]]), array([-21.]), 234)
    """

    def __init__(
        self,
        weights: str = "averaged",
        *,
        epochs: int | str = "auto",
        shuffle: bool = True,
        fit_intercept: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.weights = weights
        self.epochs = epochs
        self.shuffle = shuffle
        self.fit_intercept = fit_intercept
        self.random_state = random_state

    def _basis(self, data: Dataset) -> tuple[Any, int]:
        return bool(self.fit_intercept), data.X.shape[1] + 1

    def _trainer(self, progress: Progress, matrix: Matrix) -> "_Trainer":
        return _Trainer(progress, matrix)

    def _most_epochs(self, n_rows: int) -> int:
        return int(np.clip(3e5 / n_rows, 5, 1000))

    def _scores(self, progress: Progress, matrix: Matrix) -> np.ndarray:
        weights = combined(progress.totals, progress.steps, progress.weights)
        return matrix @ weights[:, :-1].T + weights[:, -1]

    def _similarity(self, progress: Progress) -> Callable[[Matrix], np.ndarray]:
        def products(matrix: Matrix) -> np.ndarray:
            found = matrix @ progress.stored.T
            return (found.toarray() if sp.issparse(found) else found) + progress.basis

        return products

    @property
    def _weights(self) -> np.ndarray:
        if self._result.weights == "voted":
            raise AttributeError("A vote has no single weight vector.")
        return combined(self._result.totals, self._result.steps, self._result.weights)

    @property
    def coef_(self) -> np.ndarray:
        """As (1, features) for two classes, and (classes, features) for more."""
        return self._weights[:, :-1].copy()

    @property
    def intercept_(self) -> np.ndarray:
        return self._weights[:, -1].copy()

    def mistake_bound(self, X: Any, y: Any, separator: Any = None) -> MistakeBound:
        """The `radius` R of these rows, a separator's `margin` γ, and the `bound` (R / γ)² on any run's mistakes.

        `separator` has a weight for each feature, and then the intercept if there is one. By default it is the one of
        widest margin, whose bound is the tightest. Where there is none, this raises `NoEstimateError`.
        """
        if len(self.classes_) > 2:
            raise ValueError("The bound is for two classes. For one class against the rest, fit to y == label.")
        return mistake_bound(self._matrix(X), 2 * read_targets(y, self.classes_) - 1, self._result.basis, separator)


class _Trainer:
    """While one block is walked, the next two are gathered."""

    def __init__(self, progress: Progress, matrix: Matrix) -> None:
        self.progress, self.matrix, self.is_sparse = progress, matrix, sp.issparse(matrix)
        n_rows, width = matrix.shape
        self.size = SPARSE_ROWS if self.is_sparse else max(BLOCK // width, 1)
        self.size = min(self.size, padded_size(n_rows))
        totals = jnp.array(progress.totals)
        self.totals = (totals[..., :-1].T if self.is_sparse else totals[..., :-1], totals[..., -1])
        self.ledger = Ledger(progress.log, progress.stored.shape[0], n_rows) if progress.weights == "voted" else None
        self.buffers = [aligned_zeros((self.size * width + 8,)) for _ in range(0 if self.is_sparse else 3)]

    def _block(self, rows: np.ndarray, number: int) -> tuple[Any, ...]:
        if self.is_sparse:
            run = self.matrix[rows]
            entries = padded_size(run.nnz)
            return (
                aligned(run.data, entries),
                aligned(run.indices, entries, "u4"),
                aligned(run.indptr, self.size + 1, "u4"),
            )
        buffer, width = self.buffers[number % 3], self.matrix.shape[1]
        if self.matrix.flags.c_contiguous and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
            flat, start = self.matrix.reshape(-1), rows[0] * width  # JAX reads it in place, from an aligned address
            lead = flat[start:].ctypes.data % 64 // 8
            if lead <= start <= len(flat) - len(buffer):
                return flat[start - lead :][: len(buffer)], np.uint32(lead)
        gathered = buffer[: len(rows) * width].reshape(-1, width)
        if self.matrix.flags.c_contiguous:
            self.matrix.take(rows, 0, gathered, "clip")
        else:
            gathered[:] = self.matrix[rows]
        return buffer, np.uint32(0)

    def run(self, rows: np.ndarray, signs: np.ndarray, first_step: int) -> np.ndarray:
        walker, found = _walk_sparse if self.is_sparse else _walk_dense, []
        starts = range(0, len(rows), self.size)
        blocks = prefetched(lambda start: self._block(rows[start : start + self.size], start // self.size), starts)
        for start, block in zip(starts, blocks, strict=True):
            own = slice(start, start + self.size)
            place = aligned(signs[own], self.size, np.int8), np.uint32(len(rows[own])), float(first_step + start)
            self.totals, moves = walker(self.totals, float(self.progress.basis), place, *block)
            found.append(np.asarray(moves))
        moves = np.concatenate(found)[: len(rows)]
        if self.ledger:
            self.ledger.record(rows, first_step, moves)
        return np.count_nonzero(moves, 0)

    def finish(self) -> Progress:
        (weights, intercepts), progress = map(np.asarray, self.totals), self.progress
        totals = np.concatenate([weights.T if self.is_sparse else weights, intercepts[..., None]], -1)
        if not self.ledger:
            return replace(progress, totals=totals)
        parts = [progress.stored, self.matrix[np.array(self.ledger.new_rows, int)]]
        stored = sp.vstack([*map(sp.csr_array, parts)], "csr") if any(map(sp.issparse, parts)) else np.vstack(parts)
        return replace(progress, totals=totals, stored=stored, log=self.ledger.log)


@functools.partial(one_kernel, donate_argnums=0)
def _walk_dense(
    totals: ArrayLike, constant: ArrayLike, place: ArrayLike, flat: ArrayLike, lead: ArrayLike
) -> ArrayLike:
    width = totals[0].shape[-1]

    def features(row: ArrayLike) -> ArrayLike:
        return jax.lax.dynamic_slice(flat, [lead + row * width], [width])

    def score(totals: ArrayLike, row: ArrayLike) -> ArrayLike:
        return jnp.sum(totals[0][0] * features(row), -1) + totals[1][0]

    def add(totals: ArrayLike, row: ArrayLike, amounts: ArrayLike) -> ArrayLike:
        return totals[0] + amounts[..., None] * features(row), totals[1] + amounts * constant

    return walk(place, totals, score, add)


@functools.partial(one_kernel, donate_argnums=0)
def _walk_sparse(
    totals: ArrayLike, constant: ArrayLike, place: ArrayLike, values: ArrayLike, columns: ArrayLike, starts: ArrayLike
) -> ArrayLike:
    def score(totals: ArrayLike, row: ArrayLike) -> ArrayLike:
        def term(entry: ArrayLike, total: ArrayLike) -> ArrayLike:
            return total + values[entry] * totals[0][columns[entry]][:, 0]

        return jax.lax.fori_loop(starts[row], starts[row + 1], term, totals[1][0])

    def add(totals: ArrayLike, row: ArrayLike, amounts: ArrayLike) -> ArrayLike:
        def term(entry: ArrayLike, weights: ArrayLike) -> ArrayLike:
            moved = weights[columns[entry]] + values[entry] * amounts.T
            return jax.lax.dynamic_update_index_in_dim(weights, moved, columns[entry], 0)

        return jax.lax.fori_loop(starts[row], starts[row + 1], term, totals[0]), totals[1] + amounts * constant

    return walk(place, totals, score, add)
