"""Summaries of columns that can be pooled: over the shards of a fit, and over the batches of a stream."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from bayesml.numerics.arrays import Matrix
from bayesml.numerics.shards import has_peers, stacked
from bayesml.numerics.threads import in_runs


def shifted(matrix: Matrix, shift: np.ndarray) -> Matrix:
    """`matrix - shift`. A sparse matrix stays sparse, and is filled only in the shifted columns."""
    if not shift.any():
        return matrix
    if sp.issparse(matrix):
        return matrix - sp.csr_array(np.ones((matrix.shape[0], 1))) @ sp.csr_array(shift[None])
    return matrix - shift


def _all_parts(own: Any, earlier: Any) -> list[Any]:
    shards = [type(own)(*fields) for fields in zip(*map(stacked, own), strict=True)] if has_peers() else [own]
    return shards if earlier is None else [*shards, earlier]


def _sums_and_squares(matrix: Matrix, weights: np.ndarray | None) -> np.ndarray:
    if sp.issparse(matrix):
        counts = np.ones(matrix.shape[0]) if weights is None else weights
        squares = sp.csr_array((matrix.data**2, matrix.indices, matrix.indptr), shape=matrix.shape)
        return np.array([counts @ matrix, counts @ squares])

    @np.errstate(over="ignore", invalid="ignore")
    def of_run(rows: slice) -> list[np.ndarray]:
        weighted = matrix[rows] if weights is None else matrix[rows] * weights[rows, None]
        return [np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, matrix[rows])]

    return np.sum(in_runs(of_run, len(matrix), max(2**18 // matrix.shape[1], 64)), 0)


class Moments(NamedTuple):
    weight: float
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, matrix: Matrix, weights: np.ndarray | None) -> Self:
        weight = float(matrix.shape[0] if weights is None else weights.sum())

        def measure(columns: Matrix) -> tuple[np.ndarray, np.ndarray]:
            mean, square = _sums_and_squares(columns, weights) / (weight or 1)
            return mean, square - mean**2

        rough = cls(weight, *measure(matrix))
        if len(far := np.flatnonzero(rough.is_far)):
            columns = matrix[:, far]
            first = columns[:1].toarray()[0] if sp.issparse(matrix) else columns[0]  # makes a constant exactly zero
            remainder, variance = measure(shifted(columns, first))
            rough.mean[far], rough.variance[far] = first + remainder, np.maximum(variance, 0)
        return rough

    @property
    @np.errstate(over="ignore")
    def is_far(self) -> np.ndarray:
        """Whether a column is so far from zero, like a timestamp, that sums of squares lose its spread."""
        return ~(self.variance >= 1e-2 * self.mean**2)

    @np.errstate(over="ignore", invalid="ignore")
    def pooled(self, earlier: "Moments | None" = None) -> "Moments":
        """With those of the other shards, and of earlier batches."""
        pooled, *others = sorted(_all_parts(self, earlier), key=lambda part: -part.weight)
        for other in (other for other in others if other.weight):
            weight, gap = pooled.weight + other.weight, other.mean - pooled.mean
            share = other.weight / weight
            variance = (1 - share) * (pooled.variance + share * gap**2) + share * other.variance
            pooled = Moments(float(weight), pooled.mean + share * gap, variance)
        return pooled

    def unit(self, centred: bool) -> float:
        """For one column: its spread, or its size where it has none."""
        mean, sd = abs(self.mean.item()), self.variance.item() ** 0.5
        spread = sd if centred else float(np.hypot(sd, mean))
        return spread if spread > 1e-14 * mean else mean or 1.0


def target_moments(y: np.ndarray, weights: np.ndarray | None) -> Moments:
    moments = Moments.of(y.reshape(-1, 1), weights)
    if not np.isfinite(moments.variance).all():
        raise ValueError("y has values too large to square in float64. Rescale it.")
    return moments


def target_unit(y: np.ndarray, weights: np.ndarray | None, centred: bool) -> float:
    return target_moments(y, weights).unit(centred)


class Extremes(NamedTuple):
    """Each column's least and greatest value, or zero twice, and the weight of the rows that rest at each."""

    ends: np.ndarray
    resting: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix, weights: np.ndarray, centred: bool) -> Self:
        ends = np.zeros((2, matrix.shape[1]))
        if not sp.issparse(matrix):
            if centred:
                ends[:] = matrix.min(0, initial=np.inf), matrix.max(0, initial=-np.inf)
            resting = [np.einsum("i,ij->j", weights, matrix == end) for end in ends[: 1 + centred]]
            return cls(ends, np.broadcast_to(resting, ends.shape))
        columns, entry_weights = matrix.indices, np.repeat(weights, np.diff(matrix.indptr))
        if centred:
            is_full = np.bincount(columns, minlength=matrix.shape[1]) == matrix.shape[0]
            ends[:, is_full] = [[np.inf], [-np.inf]]
            np.minimum.at(ends[0], columns, matrix.data)
            np.maximum.at(ends[1], columns, matrix.data)
        unstored = weights.sum() - np.bincount(columns, entry_weights, matrix.shape[1])
        stored = [np.bincount(columns, entry_weights * (matrix.data == end[columns]), len(end)) for end in ends]
        return cls(ends, stored + (ends == 0) * unstored)

    def pooled(self, earlier: "Extremes | None") -> "Extremes":
        pooled, *others = _all_parts(self, earlier)
        for other in others:
            ends = np.array([np.minimum(pooled.ends[0], other.ends[0]), np.maximum(pooled.ends[1], other.ends[1])])
            pooled = Extremes(ends, (pooled.ends == ends) * pooled.resting + (other.ends == ends) * other.resting)
        return pooled


@dataclass(frozen=True, eq=False)
class Profile:
    """What the rows so far look like."""

    features: Moments
    extremes: Extremes | None  # measured only for a prior that needs them
    target: Moments
