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
from bayesml.numerics.shards import place_of, stacked, total
from bayesml.numerics.sparse import canonical

ROWS = 2**12  # in all classes together: enough to fix a probability to about a hundredth
LEAST_ROWS = 4  # of a class, however many classes there are
WORD_HASHES = 2**36  # sums of such whole numbers over a document are exact in float64, in any order


class RowSample(NamedTuple):
    """Distinct rows of all shards. Their cells stay in the process that holds them."""

    X: Matrix  # this process's documents, or its table's numbers and codes with NaN for a blank
    is_own: np.ndarray  # which of the rows those are
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, features: FeatureFamilies, data: Dataset) -> RowSample:
        """A sample of the rows of all shards."""
        X, y = read_documents(data.X) if features.has_words else data.table, data.targets.astype(int)
        hashes = _hashes(X, y)
        rows, weights = _chosen(y, data.row_weights, hashes, data.n_classes)
        X = _as_matrix(take_rows(X, rows)) if isinstance(X, Table) else canonical(X[rows])
        y, weights, hashes = (np.concatenate(_ragged(part)) for part in (y[rows], weights, hashes[rows]))
        kept, weights = _chosen(y, weights, hashes, data.n_classes)
        places = kept - place_of(len(rows))[0]
        is_own = (places >= 0) & (places < len(rows))
        return cls(X[places[is_own]], is_own, y[kept], weights)

    def from_all_shards(self, own: np.ndarray) -> np.ndarray:
        """A result for each row of the sample, from those for this process's rows."""
        results = np.zeros((len(self.y), *own.shape[1:]))
        results[self.is_own] = own
        return total(results)

    def left_out(self, columns: Sequence[Column]) -> LeftOut:
        """This process's rows, each with the weight that leaves its class when it is scored.

        A weight is a number of copies, of which one leaves. But a document's own words give its class away, so a weight
        that is no whole number, and so cannot be copies, leaves with it entirely.
        """
        y, weights = self.y[self.is_own], self.weights[self.is_own]
        if sp.issparse(self.X):
            return LeftOut(self.X, y, np.where(weights % 1, weights, 1))
        arrays = [
            cells if column.levels is None else np.nan_to_num(cells, nan=len(column.levels)).astype(int)
            for column, cells in zip(columns, self.X.T, strict=True)
        ]
        return LeftOut(table_of(tuple(columns), arrays), y, np.minimum(weights, 1))

    def represented(self, class_counts: np.ndarray) -> np.ndarray:
        """Weights that restore the classes' shares, scaled so that the best sampled class keeps its own total."""
        held, n_rows = (np.bincount(self.y, each)[self.y] for each in (self.weights, None))
        counts = class_counts[self.y]
        return (self.weights + np.maximum(counts - held, 0) / n_rows) * np.max(held / counts)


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
