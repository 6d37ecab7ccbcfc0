"""The kernel perceptron (Aizerman, Braverman and Rozonoer 1964).

The weights are a sum of the mistaken rows' features, so a row's score is Σⱼ aⱼ k(xⱼ, x) over the stored rows xⱼ. A
mistake on a row adds its sign to its own aⱼ.
"""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.kernels import RBF, Kernel
from bayesml.kernels.base import as_kernel
from bayesml.kernels.tiles import (
    TILE,
    dense_rows,
    require_few_features,
    require_finite_kernel,
    tile_of,
    traced,
    typical_lengths,
)
from bayesml.learners.perceptron.base import OnlineClassifier, PerceptronFit
from bayesml.learners.perceptron.rule import MistakeRecorder, Pair, RowBlock, perceptron_pass, row_block
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.padding import padded_size

KERNEL_BUDGET, MIN_EPOCHS, MAX_EPOCHS = 1e8, 2, 300  # bounds the time of "auto", in which a pass may cost rows² values
LENGTH_SHARE = 0.5  # of a typical distance between rows. Empirical: shorter separates sooner, and smooths less.


@dataclass(eq=False, repr=False)
class KernelPerceptron(OnlineClassifier):
    """The perceptron on a kernel's features. It stores the rows that it mistook, and no others.

    More than two classes are each set against the rest. For an intercept, add 1 to the kernel.

    Parameters
    ----------
    kernel : "auto", kernel from `bm.kernels`, or function of two points
        "auto" is an RBF whose length scales follow the spread of each column.
    weights : {"averaged", "last", "voted"}
        Predict with the average of the weights over all steps, with the last ones, or by a vote of all that ever held.
    epochs : int or "auto"
        "auto" runs to a pass with no mistakes, but for at most 10⁸ / rows² passes (from 2 to 300).
    shuffle : bool
        Whether each pass of `fit` takes the rows in a new random order.
    random_state : int, generator or None
        The seed of the shuffles.

    Attributes
    ----------
    kernel_ : Kernel
        The kernel that was used, with its length scales.
    support_vectors_ : array
        The stored rows.
    classes_ : array
        The labels.
    mistakes_, epoch_mistakes_ : int or array
        The number of updates in all, and in each pass or batch. More than two classes each have their own count.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.

    Examples
    --------
    >>> import bayesml as bm
    >>> corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> bm.KernelPerceptron(bm.kernels.Polynomial(2, offset=1)).fit(corners, [0, 1, 1, 0]).predict(corners)
    array([0, 1, 1, 0])
    """

    kernel: Any = "auto"
    weights: str = "averaged"
    _: KW_ONLY
    epochs: int | str = "auto"
    shuffle: bool = True
    random_state: Any = 0

    def _features(self, data: Dataset) -> tuple[Kernel, bool]:
        require_few_features(data.X)
        if isinstance(self.kernel, str) and self.kernel == "auto":
            return RBF(LENGTH_SHARE * typical_lengths(data.features)), False
        return as_kernel(self.kernel), False

    def _trainer(self, fit: PerceptronFit, matrix: Matrix) -> _KernelTrainer:
        return _KernelTrainer(fit, matrix)

    def _max_epochs(self, n_rows: int) -> int:
        return int(np.clip(KERNEL_BUDGET / n_rows**2, MIN_EPOCHS, MAX_EPOCHS))

    def _scores(self, fit: PerceptronFit, matrix: Matrix) -> np.ndarray:
        return fit.points.weighted(_traced_kernel(fit), matrix, fit.coefficients.T)

    def _similarity(self, fit: PerceptronFit) -> Callable[[Matrix], np.ndarray]:
        return functools.partial(fit.points.against, _traced_kernel(fit))

    @property
    def kernel_(self) -> Kernel:
        return self._result.kernel

    @property
    def support_vectors_(self) -> np.ndarray:
        """The stored rows."""
        return self._result.stored.copy()


def _traced_kernel(fit: PerceptronFit) -> Kernel:
    assert fit.kernel is not None
    return traced(fit.kernel, fit.stored.shape[1])


class _KernelTrainer:
    """Scores a block of rows against the stored ones at once, and then takes them in order by their Gram matrix."""

    def __init__(self, fit: PerceptronFit, matrix: Matrix) -> None:
        self.fit, self.matrix, self.kernel = fit, matrix, _traced_kernel(fit)
        self.size, self.totals = padded_size(matrix.shape[0], TILE), fit.totals.copy()
        self.points, self.recorder = fit.points, MistakeRecorder(fit.log, len(fit.stored), matrix.shape[0])

    def run(self, rows: np.ndarray, signs: np.ndarray, first_step: int) -> np.ndarray:
        mistakes = np.zeros(signs.shape[1], int)
        for start in range(0, len(rows), self.size):
            own = slice(start, start + self.size)
            block = dense_rows(self.matrix, rows[own])
            tile = tile_of(block, self.size)
            scores = self.points.weighted_tile(self.kernel, tile, self.totals[0].T)
            labels = row_block(signs[own], self.size, first_step + start)
            (added, scores), moves = jax.device_get(_pass_over_tile(self.kernel, tile, scores, labels))
            require_finite_kernel(scores)
            wrong, places = self.recorder.record(rows[own], first_step + start, moves)
            new = wrong[places >= self.points.count]
            if len(new):
                self.points = self.points.extended(block[new])
                self.totals = np.pad(self.totals, ((0, 0), (0, 0), (0, len(new))))
            self.totals[..., places] += np.moveaxis(added[wrong], 0, -1)
            mistakes += np.count_nonzero(moves, 0)
        return mistakes

    def finish(self) -> PerceptronFit:
        log = self.recorder.log if self.fit.weights == "voted" else self.fit.log
        stored = np.vstack([self.fit.stored, dense_rows(self.matrix, np.array(self.recorder.new_rows, int))])
        return replace(self.fit, totals=self.totals, stored=stored, log=log)


@jax.jit
def _pass_over_tile(kernel: Kernel, tile: jax.Array, scores: jax.Array, block: RowBlock) -> tuple[Pair, jax.Array]:
    """The rule on one tile. Its totals are what each row adds to w and u, and the scores of all its rows."""
    gram = kernel.matrix(tile, tile).T

    def add(totals: Pair, row: jax.Array, amounts: jax.Array) -> Pair:
        scores = totals[1] + gram[row][:, None] * amounts[0]
        return jax.lax.dynamic_update_index_in_dim(totals[0], amounts, row, 0), scores

    added = jnp.zeros((len(tile), 2, scores.shape[1]))
    return perceptron_pass(block, (added, scores), lambda totals, row: totals[1][row], add)
