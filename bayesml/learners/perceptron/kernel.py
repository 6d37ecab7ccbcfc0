"""The kernel perceptron."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.kernels import RBF, Kernel
from bayesml.kernels.base import as_kernel
from bayesml.kernels.tiles import TILE, dense_rows, require_finite_kernel, tile_of, traced, typical_lengths
from bayesml.learners.perceptron.base import OnlineClassifier, Progress
from bayesml.learners.perceptron.rule import Ledger, combined, walk
from bayesml.numerics.arrays import ArrayLike, Matrix
from bayesml.numerics.padding import aligned, padded_size


class KernelPerceptron(OnlineClassifier):
    """The perceptron on a kernel's features. It stores the rows that it mistook, and no others.

    The other parameters are those of `Perceptron`. For an intercept, add 1 to the kernel.

    Parameters
    ----------
    kernel : "auto", kernel from `bm.kernels`, or function of two points
        "auto" is an RBF whose length scales follow the spread of each column.
    epochs : int or "auto"
        "auto" runs to a pass with no mistakes, but for at most 10⁸ / rows² passes (from 2 to 300).

    Examples
    --------
    >>> import bayesml as bm
    >>> corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> bm.KernelPerceptron(bm.kernels.Polynomial(2, offset=1)).fit(corners, [0, 1, 1, 0]).predict(corners)
    array([0, 1, 1, 0])
    """

    def __init__(
        self,
        kernel: Any = "auto",
        weights: str = "averaged",
        *,
        epochs: int | str = "auto",
        shuffle: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.weights = weights
        self.epochs = epochs
        self.shuffle = shuffle
        self.random_state = random_state

    def _basis(self, data: Dataset) -> tuple[Any, int]:
        if isinstance(self.kernel, str) and self.kernel == "auto":
            return RBF(typical_lengths(data.features) / 2), 0
        return as_kernel(self.kernel), 0

    def _trainer(self, progress: Progress, matrix: Matrix) -> "_Trainer":
        return _Trainer(progress, matrix)

    def _most_epochs(self, n_rows: int) -> int:
        return int(np.clip(1e8 / n_rows**2, 2, 300))

    def _scores(self, progress: Progress, matrix: Matrix) -> np.ndarray:
        kernel = traced(progress.basis, matrix.shape[1])
        weights = combined(progress.totals, progress.steps, progress.weights)
        return progress.points.weighted(kernel, matrix, weights.T)

    def _similarity(self, progress: Progress) -> Callable[[Matrix], np.ndarray]:
        return functools.partial(progress.points.against, traced(progress.basis, progress.stored.shape[1]))

    @property
    def kernel_(self) -> Kernel:
        return self._result.basis

    @property
    def support_vectors_(self) -> np.ndarray:
        """The stored rows."""
        return self._result.stored.copy()


class _Trainer:
    """A block of rows is scored against the stored ones at once, and then walked with its own small Gram matrix."""

    def __init__(self, progress: Progress, matrix: Matrix) -> None:
        self.progress, self.matrix, self.kernel = progress, matrix, traced(progress.basis, matrix.shape[1])
        self.size, self.totals = padded_size(matrix.shape[0], TILE), progress.totals.copy()
        self.points, self.ledger = progress.points, Ledger(progress.log, len(progress.stored), matrix.shape[0])

    def run(self, rows: np.ndarray, signs: np.ndarray, first_step: int) -> np.ndarray:
        mistakes = np.zeros(signs.shape[1], int)
        for start in range(0, len(rows), self.size):
            own = slice(start, start + self.size)
            block = dense_rows(self.matrix, rows[own])
            tile = tile_of(block, self.size)
            scores = self.points.weighted_tile(self.kernel, tile, self.totals[0].T)
            place = aligned(signs[own], self.size, np.int8), np.uint32(len(block)), float(first_step + start)
            (added, scores), moves = jax.device_get(_walk_block(self.kernel, tile, scores, place))
            require_finite_kernel(scores)
            wrong, places = self.ledger.record(rows[own], first_step + start, moves)
            if len(new := wrong[places >= self.points.count]):
                self.points = self.points.extended(block[new])
                self.totals = np.pad(self.totals, ((0, 0), (0, 0), (0, len(new))))
            self.totals[..., places] += np.moveaxis(added[wrong], 0, -1)
            mistakes += np.count_nonzero(moves, 0)
        return mistakes

    def finish(self) -> Progress:
        log = self.ledger.log if self.progress.weights == "voted" else self.progress.log
        stored = np.vstack([self.progress.stored, dense_rows(self.matrix, np.array(self.ledger.new_rows, int))])
        return replace(self.progress, totals=self.totals, stored=stored, log=log)


@jax.jit
def _walk_block(kernel: Kernel, tile: ArrayLike, scores: ArrayLike, place: ArrayLike) -> ArrayLike:
    gram = kernel.matrix(tile, tile).T

    def add(totals: ArrayLike, row: ArrayLike, amounts: ArrayLike) -> ArrayLike:
        scores = totals[1] + gram[row][:, None] * amounts[0]
        return jax.lax.dynamic_update_index_in_dim(totals[0], amounts, row, 0), scores

    return walk(place, (jnp.zeros((len(tile), 2, scores.shape[1])), scores), lambda totals, row: totals[1][row], add)
