"""A bounded sample of each class's rows in one batch, on which a calibration is learned. It is never kept.

Equal rows are merged, and a row of weight w has the priority u / w, for a uniform u that is a hash of its cells. Each
class keeps the rows of least priority (Duffield, Lund and Thorup 2007, "Priority sampling for estimation of arbitrary
subset sums"). So the sample does not depend on the order of the rows, or on whether a weight is written as copies, and
two samples join into that of all their rows.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from bayesml.data.columns import Column
from bayesml.data.dataset import Dataset
from bayesml.data.table import Table, table_of, take_rows
from bayesml.models.naive_bayes.conjugate import LeftOut
from bayesml.models.naive_bayes.documents import read_documents
from bayesml.models.naive_bayes.features import FeatureFamilies
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.shards import has_peers, stacked
from bayesml.numerics.sparse import canonical

ROWS = 2**12  # in all classes together: enough to fix a probability to about a hundredth
LEAST_ROWS = 4  # of a class, however many classes there are
WORD_HASHES = 2**36  # sums of such whole numbers over a document are exact in float64, in any order


class RowSample(NamedTuple):
    """Distinct rows. `X` holds documents, or a table's numbers and codes with NaN for a blank."""

    X: Matrix
    y: np.ndarray
    weights: np.ndarray
    hashes: np.ndarray

    @classmethod
    def of(cls, features: FeatureFamilies, data: Dataset) -> RowSample:
        """A sample of the rows of all shards."""
        X, y = read_documents(data.X) if features.has_words else data.table, data.targets.astype(int)
        hashes = _hashes(X, y)
        rows, weights = _chosen(y, data.row_weights, hashes, data.n_classes)
        X = _as_matrix(take_rows(X, rows)) if isinstance(X, Table) else canonical(X[rows])
        own = cls(X, y[rows], weights, hashes[rows])
        return _joined(own._of_each_shard(), data.n_classes) if has_peers() else own

    def _of_each_shard(self) -> list[RowSample]:
        if not isinstance(self.X, np.ndarray):
            parts = zip(*map(_ragged, (self.X.data, self.X.indices, self.X.indptr)), strict=True)
            matrices = [sp.csr_array(part, shape=(len(part[2]) - 1, self.X.shape[1])) for part in parts]
        else:
            matrices = [cells.reshape(-1, self.X.shape[1]) for cells in _ragged(self.X.ravel())]
        return [RowSample(*parts) for parts in zip(matrices, *map(_ragged, self[1:]), strict=True)]

    def left_out(self, columns: Sequence[Column]) -> LeftOut:
        """The rows, each with the weight that leaves its class when it is scored.

        A weight is a number of copies, of which one leaves. But a document's own words give its class away, so a weight
        that is no whole number, and so cannot be copies, leaves with it entirely.
        """
        if sp.issparse(self.X):
            return LeftOut(self.X, self.y, np.where(self.weights % 1, self.weights, 1))
        arrays = [
            cells if column.levels is None else np.nan_to_num(cells, nan=len(column.levels)).astype(int)
            for column, cells in zip(columns, self.X.T, strict=True)
        ]
        return LeftOut(table_of(tuple(columns), arrays), self.y, np.minimum(self.weights, 1))

    def represented(self, class_counts: np.ndarray) -> np.ndarray:
        """Weights that restore the classes' shares, scaled so that the best sampled class keeps its own total."""
        held, n_rows = (np.bincount(self.y, each)[self.y] for each in (self.weights, None))
        counts = class_counts[self.y]
        return (self.weights + np.maximum(counts - held, 0) / n_rows) * np.max(held / counts)


def _joined(samples: Sequence[RowSample], n_classes: int) -> RowSample:
    """The sample of all these samples' rows."""
    matrices, *others = zip(*samples, strict=True)
    y, weights, hashes = map(np.concatenate, others)
    rows, weights = _chosen(y, weights, hashes, n_classes)
    X = sp.vstack(matrices, format="csr") if sp.issparse(matrices[0]) else np.vstack(matrices)
    return RowSample(X[rows], y[rows], weights, hashes[rows])


def _chosen(y: np.ndarray, weights: np.ndarray, hashes: np.ndarray, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of the rows to keep, and the total weight of each with its equals."""
    order = np.argsort(hashes)
    starts = np.flatnonzero(np.diff(hashes[order], prepend=-1))
    rows, weights = order[starts], np.add.reduceat(weights[order].astype(float), starts)
    order = np.lexsort((hashes[rows] / weights, y[rows]))
    labels, room = y[rows[order]], max(ROWS // n_classes, LEAST_ROWS)
    kept = order[np.arange(len(order)) - np.searchsorted(labels, np.arange(n_classes))[labels] < room]
    return rows[kept], weights[kept]


def _hashes(X: Table | sp.csr_array, y: np.ndarray) -> np.ndarray:
    """A number between 0 and 1 for each row, which only rows with the same cells and the same label share."""
    if isinstance(X, Table):
        parts = dict(zip(X.names, X.arrays, strict=True))
    else:
        parts = {"words": X @ np.random.default_rng(0).integers(WORD_HASHES, size=X.shape[1])}
    bits = _scrambled(y.astype(np.uint64))
    for name, values in parts.items():
        bits += _scrambled(np.asarray(values, float).view(np.uint64) + np.uint64(zlib.crc32(str(name).encode())))
    return bits / 2.0**64


def _scrambled(bits: np.ndarray) -> np.ndarray:
    """The output function of the generator SplitMix64."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _as_matrix(X: Table) -> np.ndarray:
    columns = zip(X.arrays, X.widths, X.spare, strict=True)
    return np.array([x if spare is None else np.where(x < width, x, np.nan) for x, width, spare in columns], float).T


def _ragged(values: np.ndarray) -> list[np.ndarray]:
    """Each process's vector, whatever its length."""
    lengths = stacked(len(values))
    padded = stacked(np.pad(values, (0, lengths.max() - len(values))))
    return [vector[:length] for vector, length in zip(padded, lengths, strict=True)]
