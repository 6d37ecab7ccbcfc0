"""The linear perceptron, on dense or sparse rows. Its rule is in `rule`."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from bayesml.data.dataset import Dataset, read_targets
from bayesml.estimator import NamesFeatures
from bayesml.learners.perceptron.base import OnlineClassifier, PerceptronFit
from bayesml.learners.perceptron.bound import MistakeBound, mistake_bound
from bayesml.learners.perceptron.rule import MistakeRecorder, Pair, RowBlock, perceptron_pass, row_block
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.padding import aligned, aligned_zeros, padded_size
from bayesml.numerics.scalar import one_kernel
from bayesml.numerics.threads import prefetched

BLOCK, SPARSE_ROWS = 2**20, 4096  # the numbers in a dense block, and the rows in a sparse one: each is worth a call
BUFFERS = 3  # one block is in use while `prefetched` gathers the next two
ALIGNMENT = 8  # floats in 64 bytes. JAX reads an array without a copy if it starts at such a boundary.
ROW_BUDGET, MIN_EPOCHS, MAX_EPOCHS = 3e5, 5, 1000  # bounds the time of "auto" on classes that cannot be separated


@dataclass(eq=False, repr=False)
class Perceptron(OnlineClassifier, NamesFeatures):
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
        Whether to add a feature that is always 1.
    random_state : int, generator or None
        The seed of the shuffles.

    Attributes
    ----------
    coef_, intercept_ : array
        The weights that predict, with one row for two classes and otherwise a row for each. A vote has none.
    classes_ : array
        The labels.
    mistakes_, epoch_mistakes_ : int or array
        The number of updates in all, and in each pass or batch. More than two classes each have their own count.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.

    Examples
    --------
    >>> import bayesml as bm
    >>> clf = bm.Perceptron("last", shuffle=False).fit([[10], [11]], [0, 1])
    >>> clf.coef_, clf.intercept_, len(clf.epoch_mistakes_)
    (array([[2.]]), array([-21.]), 234)
    """

    weights: str = "averaged"
    _: KW_ONLY
    epochs: int | str = "auto"
    shuffle: bool = True
    fit_intercept: bool = True
    random_state: Any = 0

    def _features(self, data: Dataset) -> tuple[None, bool]:
        return None, bool(self.fit_intercept)

    def _trainer(self, fit: PerceptronFit, matrix: Matrix) -> _LinearTrainer:
        return _LinearTrainer(fit, matrix)

    def _max_epochs(self, n_rows: int) -> int:
        return int(np.clip(ROW_BUDGET / n_rows, MIN_EPOCHS, MAX_EPOCHS))

    def _scores(self, fit: PerceptronFit, matrix: Matrix) -> np.ndarray:
        weights = fit.coefficients
        return matrix @ weights[:, :-1].T + weights[:, -1]

    def _similarity(self, fit: PerceptronFit) -> Callable[[Matrix], np.ndarray]:
        def products(matrix: Matrix) -> np.ndarray:
            found = matrix @ fit.stored.T
            return (found.toarray() if sp.issparse(found) else found) + fit.has_intercept

        return products

    @property
    def _weights(self) -> np.ndarray:
        if self._result.weights == "voted":
            raise AttributeError("A vote has no single weight vector.")
        return self._result.coefficients

    @property
    def coef_(self) -> np.ndarray:
        """The features' weights, as (1, features) for two classes and (classes, features) for more."""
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
        signs = 2 * read_targets(y, self.classes_) - 1
        return mistake_bound(self._matrix(X), signs, self._result.has_intercept, separator)


class _LinearTrainer:
    """Runs the rule on one block of rows while other threads gather the next ones."""

    def __init__(self, fit: PerceptronFit, matrix: Matrix) -> None:
        self.fit, self.matrix, self.is_sparse = fit, matrix, sp.issparse(matrix)
        n_rows, width = matrix.shape
        self.size = min(SPARSE_ROWS if self.is_sparse else max(BLOCK // width, 1), padded_size(n_rows))
        totals = jnp.array(fit.totals)
        self.totals = (totals[..., :-1].T if self.is_sparse else totals[..., :-1], totals[..., -1])
        self.recorder = MistakeRecorder(fit.log, fit.stored.shape[0], n_rows) if fit.weights == "voted" else None
        n_buffers = 0 if self.is_sparse else BUFFERS
        self.buffers = [aligned_zeros((self.size * width + ALIGNMENT,)) for _ in range(n_buffers)]

    def _block(self, rows: np.ndarray, number: int) -> tuple[np.ndarray | np.uint32, ...]:
        """Some rows as the last arguments of `_sparse_pass` or `_dense_pass`."""
        if not isinstance(self.matrix, np.ndarray):
            run = self.matrix[rows]
            entries, starts = padded_size(run.nnz), aligned(run.indptr, self.size + 1, np.uint32)
            return aligned(run.data, entries), aligned(run.indices, entries, np.uint32), starts
        buffer, width = self.buffers[number % BUFFERS], self.matrix.shape[1]
        if self.matrix.flags.c_contiguous and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
            flat, start = self.matrix.reshape(-1), rows[0] * width  # read in place, from the boundary before them
            lead = flat[start:].ctypes.data // flat.itemsize % ALIGNMENT
            if lead <= start <= len(flat) - len(buffer):
                return flat[start - lead :][: len(buffer)], np.uint32(lead)
        gathered = buffer[: len(rows) * width].reshape(-1, width)
        if self.matrix.flags.c_contiguous:
            self.matrix.take(rows, 0, gathered, "clip")
        else:
            gathered[:] = self.matrix[rows]
        return buffer, np.uint32(0)

    def run(self, rows: np.ndarray, signs: np.ndarray, first_step: int) -> np.ndarray:
        take_block, found = _sparse_pass if self.is_sparse else _dense_pass, []
        starts = range(0, len(rows), self.size)
        blocks = prefetched(lambda start: self._block(rows[start : start + self.size], start // self.size), starts)
        for start, block in zip(starts, blocks, strict=True):
            labels = row_block(signs[start : start + self.size], self.size, first_step + start)
            self.totals, moved = take_block(self.totals, float(self.fit.has_intercept), labels, *block)
            found.append(np.asarray(moved))
        moves = np.concatenate(found)[: len(rows)]
        if self.recorder:
            self.recorder.record(rows, first_step, moves)
        return np.count_nonzero(moves, 0)

    def finish(self) -> PerceptronFit:
        (weights, intercepts), fit = map(np.asarray, self.totals), self.fit
        totals = np.concatenate([weights.T if self.is_sparse else weights, intercepts[..., None]], -1)
        if not self.recorder:
            return replace(fit, totals=totals)
        parts = [fit.stored, self.matrix[np.array(self.recorder.new_rows, int)]]
        stored = sp.vstack([*map(sp.csr_array, parts)], "csr") if any(map(sp.issparse, parts)) else np.vstack(parts)
        return replace(fit, totals=totals, stored=stored, log=self.recorder.log)


@functools.partial(one_kernel, donate_argnums=0)
def _dense_pass(
    totals: Pair, constant: jax.Array, block: RowBlock, flat: jax.Array, lead: jax.Array
) -> tuple[Pair, jax.Array]:
    """The rule on rows that lie end to end in `flat`, after `lead` other numbers.

    The totals are the weights as (2, classes, features), and those of the `constant` feature, which is 1 or 0.
    """
    width = totals[0].shape[-1]

    def features(row: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(flat, [lead + row * width], [width])

    def score(totals: Pair, row: jax.Array) -> jax.Array:
        return jnp.sum(totals[0][0] * features(row), -1) + totals[1][0]

    def add(totals: Pair, row: jax.Array, amounts: jax.Array) -> Pair:
        return totals[0] + amounts[..., None] * features(row), totals[1] + amounts * constant

    return perceptron_pass(block, totals, score, add)


@functools.partial(one_kernel, donate_argnums=0)
def _sparse_pass(
    totals: Pair, constant: jax.Array, block: RowBlock, values: jax.Array, columns: jax.Array, starts: jax.Array
) -> tuple[Pair, jax.Array]:
    """The rule on rows in CSR form. The weights are (features, classes, 2), so that a feature's lie together."""

    def score(totals: Pair, row: jax.Array) -> jax.Array:
        def term(entry: jax.Array, total: jax.Array) -> jax.Array:
            return total + values[entry] * totals[0][columns[entry]][:, 0]

        return jax.lax.fori_loop(starts[row], starts[row + 1], term, totals[1][0])

    def add(totals: Pair, row: jax.Array, amounts: jax.Array) -> Pair:
        def term(entry: jax.Array, weights: jax.Array) -> jax.Array:
            moved = weights[columns[entry]] + values[entry] * amounts.T
            return jax.lax.dynamic_update_index_in_dim(weights, moved, columns[entry], 0)

        return jax.lax.fori_loop(starts[row], starts[row + 1], term, totals[0]), totals[1] + amounts * constant

    return perceptron_pass(block, totals, score, add)
