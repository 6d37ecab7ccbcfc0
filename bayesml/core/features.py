"""A feature matrix with the centre and spread of each column. Dense and sparse matrices give the same results."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from bayesml.core.schema import Schema

Matrix = Any  # a NumPy array or a CSR array


def shifted(matrix: Matrix, shift: np.ndarray) -> Matrix:
    """`matrix - shift`. A sparse matrix stays sparse, and is filled only in the shifted columns."""
    if not shift.any():
        return matrix
    if sp.issparse(matrix):
        return matrix - sp.csr_array(np.ones((matrix.shape[0], 1))) @ sp.csr_array(shift[None])
    return matrix - shift


def target_unit(y: np.ndarray, weights: np.ndarray | None, centred: bool) -> float:
    """The spread of a real-valued `y`, or its size where it has none."""
    mean = np.average(y, weights=weights)
    spread = np.sqrt(np.average((y - mean * centred) ** 2, weights=weights))
    return float(spread if spread > 1e-14 * abs(mean) else abs(mean) or 1.0)


def _sums_of_squares(matrix: Matrix, weights: np.ndarray | None) -> np.ndarray:
    if sp.issparse(matrix):
        squares = sp.csr_array((matrix.data**2, matrix.indices, matrix.indptr), shape=matrix.shape)
        return (np.ones(matrix.shape[0]) if weights is None else weights) @ squares
    return (
        np.einsum("ij,ij->j", matrix, matrix) if weights is None else np.einsum("ij,ij,i->j", matrix, matrix, weights)
    )


@dataclass(frozen=True, eq=False)
class Features:
    matrix: Matrix
    weights: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    shift: np.ndarray  # nonzero for a column so far from zero, like a timestamp, that sums of squares lose its spread
    is_level: np.ndarray

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def measure(cls, matrix: Matrix, weights: np.ndarray | None, schema: Schema) -> "Features":
        counts = np.ones(matrix.shape[0]) if weights is None else weights
        total = counts.sum() or 1.0

        def moments(columns: Matrix) -> tuple[np.ndarray, np.ndarray]:
            mean = counts @ columns / total
            return mean, _sums_of_squares(columns, weights) / total - mean**2

        mean, variance = moments(matrix)
        shift = np.zeros_like(mean)
        if len(far := np.flatnonzero(~(variance >= 1e-2 * mean**2))):
            columns = matrix[:, far]
            first = columns[:1].toarray()[0] if sp.issparse(matrix) else columns[0]  # makes a constant exactly zero
            remainder, variance[far] = moments(shifted(columns, first))
            mean[far] = shift[far] = first + remainder
        if not np.isfinite(variance).all():
            name = schema.feature_names[np.argmin(np.isfinite(variance))]
            raise ValueError(f"Column {name!r} has values too large to square in float64. Rescale it.")
        is_level = np.zeros(len(mean), bool)
        for span in schema.level_features.values():
            is_level[span] = True
        return cls(matrix, counts, mean, np.sqrt(np.maximum(variance, 0)), shift, is_level)

    def magnitude(self, centred: bool) -> np.ndarray:
        """The root mean square of each column, about its mean or about zero."""
        return self.sd if centred else np.hypot(self.sd, self.mean)

    def typical_change(self, centred: bool) -> np.ndarray:
        """How much each column moves when it moves: about its sd if it is continuous, and about 1 for a 0/1 flag.

        The sd alone would make a rare flag or word look like a fine measurement, with a huge coefficient. So the rows
        that rest at the column's least or greatest value do not count. Zero for a constant.
        """
        matrix, total = self.matrix, self.weights.sum()
        if not total:
            return np.ones(len(self.mean))
        if sp.issparse(matrix):
            ends = (matrix.min(0).toarray(), matrix.max(0).toarray()) if centred else (np.zeros(matrix.shape[1]),)
            entry_weights = np.repeat(self.weights, np.diff(matrix.indptr))
            stored = np.bincount(matrix.indices, entry_weights, matrix.shape[1])
            resting = [
                np.bincount(matrix.indices, entry_weights * (matrix.data == end[matrix.indices]), len(end))
                + (end == 0) * (total - stored)
                for end in ends
            ]
        else:
            ends = (matrix.min(0), matrix.max(0)) if centred else (np.zeros(matrix.shape[1]),)
            resting = [np.einsum("i,ij->j", self.weights, matrix == end) for end in ends]
        moving = np.maximum(1 - np.max(resting, axis=0) / total, 1e-12)
        return np.where(self.is_level, 1.0, self.magnitude(centred) / np.sqrt(moving))
