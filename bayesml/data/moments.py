"""Summaries of columns that can be pooled: over the shards of a fit, and over the batches of a stream."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from bayesml.numerics.arrays import Matrix
from bayesml.numerics.shards import has_peers, stacked
from bayesml.numerics.threads import in_runs

RUN_SIZE, LEAST_RUN = 2**18, 64  # numbers in a run of rows that stays in the cache, and rows that repay a call
FAR = 1e-2  # a variance under this share of the squared mean loses two digits or more when taken from raw squares
ROUNDING = 1e-15  # a spread under this share of the mean is a few roundings of float64, and so no spread
WEIGHT_ROUNDING = 1e-10  # of a sum of weights: a smaller remainder is no row
LEAST_VARIANCE = 1e-304  # its reciprocal leaves room for a sum over rows before float64 overflows
# Beside a larger mean, two floats differ by over 1e-136, so a lesser variance can only be that of a constant.
TINY_MEAN = 1e-120
SAME_TO_ROUNDING = 1e-9  # relative: a constant and its computed mean differ by less
LEAST_MOVING = 1e-12  # stands in for a share of zero, in a constant column


def shifted(matrix: Matrix, shift: np.ndarray) -> Matrix:
    """`matrix - shift`. A sparse matrix stays sparse, and is filled only in the shifted columns."""
    if not shift.any():
        return matrix
    if sp.issparse(matrix):
        return matrix - sp.csr_array(np.ones((matrix.shape[0], 1))) @ sp.csr_array(shift[None])
    return matrix - shift


def _sums_and_squares(matrix: Matrix, weights: np.ndarray | None) -> np.ndarray:
    """The weighted sums of each column and of its squares."""
    if not isinstance(matrix, np.ndarray):
        counts = np.ones(matrix.shape[0]) if weights is None else weights
        squares = sp.csr_array((matrix.data**2, matrix.indices, matrix.indptr), shape=matrix.shape)
        return np.array([counts @ matrix, counts @ squares])

    @np.errstate(over="ignore", invalid="ignore")
    def of_run(rows: slice) -> list[np.ndarray]:
        run: np.ndarray = matrix[rows]
        weighted: np.ndarray = run if weights is None else run * weights[rows, None]
        return [np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, run)]

    return np.sum(in_runs(of_run, len(matrix), max(RUN_SIZE // matrix.shape[1], LEAST_RUN)), 0)


class Moments(NamedTuple):
    """The total weight of some rows, and the mean and variance of each of their columns."""

    weight: float
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    @np.errstate(over="ignore", invalid="ignore")
    def of(cls, matrix: Matrix, weights: np.ndarray | None) -> Self:
        """Measure these rows in one pass, and any columns that are far from zero in a second."""
        weight = float(matrix.shape[0] if weights is None else weights.sum())

        def measure(columns: Matrix) -> tuple[np.ndarray, np.ndarray]:
            mean, square = _sums_and_squares(columns, weights) / (weight or 1)
            return mean, square - mean**2

        rough = cls(weight, *measure(matrix))
        if len(far := np.flatnonzero(rough.is_far)):
            columns = matrix[:, far]
            first = columns[0] if isinstance(columns, np.ndarray) else columns[:1].toarray()[0]  # zeroes a constant
            remainder, variance = measure(shifted(columns, first))
            rough.mean[far], rough.variance[far] = first + remainder, np.maximum(variance, 0)
        return rough

    @property
    @np.errstate(over="ignore")
    def is_far(self) -> np.ndarray:
        """Whether a column is so far from zero, like a timestamp, that sums of squares lose its spread."""
        return ~(self.variance >= FAR * self.mean**2)

    @np.errstate(over="ignore", invalid="ignore")
    def pooled(self, *others: Moments) -> Moments:
        """The moments of these rows and others together (Chan, Golub and LeVeque 1983)."""
        pooled, *lighter = sorted([self, *others], key=lambda part: -part.weight)
        for other in (other for other in lighter if other.weight):
            weight, gap = pooled.weight + other.weight, other.mean - pooled.mean
            share = other.weight / weight
            variance = (1 - share) * (pooled.variance + share * gap**2) + share * other.variance
            pooled = Moments(float(weight), pooled.mean + share * gap, variance)
        return pooled

    def over_shards(self) -> Moments:
        """The moments of the rows of all processes."""
        if not has_peers():
            return self
        return Moments.pooled(
            *map(Moments, stacked(self.weight), stacked(self.mean), stacked(self.variance), strict=True)
        )

    def magnitude(self, centred: bool) -> np.ndarray:
        """The root mean square of each column, about its mean or about zero."""
        return np.sqrt(self.variance) if centred else np.hypot(np.sqrt(self.variance), self.mean)

    def unit(self, centred: bool) -> float:
        """The magnitude of a single column, or its size where it has no spread."""
        mean, sd = abs(self.mean.item()), self.variance.item() ** 0.5
        spread = sd if centred else float(np.hypot(sd, mean))
        return spread if spread > ROUNDING * mean else mean or 1.0


def require_squarable(matrix: Matrix, moments: Moments, name_of: Callable[[int], str]) -> None:
    """Refuse a column whose variance overflows, or underflows so that it would pass for a constant."""
    if not (is_finite := np.isfinite(moments.variance)).all():
        raise ValueError(f"{name_of(int(np.argmin(is_finite)))} has values too large to square in float64. Rescale it.")
    is_suspect = (moments.variance < LEAST_VARIANCE) & (np.abs(moments.mean) < TINY_MEAN)
    if not is_suspect.any():
        return
    if isinstance(matrix, np.ndarray):
        columns = np.flatnonzero(is_suspect)
        values = matrix.take(columns, 1) if matrix.flags.c_contiguous else matrix[:, columns]
    else:
        entries = np.flatnonzero(is_suspect[matrix.indices])
        columns, values = matrix.indices[entries], matrix.data[None, entries]
    mean = moments.mean[columns]
    gaps = np.maximum(values.max(0, initial=-np.inf) - mean, mean - values.min(0, initial=np.inf))
    if (varies := gaps > SAME_TO_ROUNDING * np.abs(mean)).any():
        name = name_of(int(columns[np.argmax(varies)]))
        raise ValueError(f"{name} has values too small to square in float64. Rescale it.")


def target_moments(y: np.ndarray, weights: np.ndarray | None) -> Moments:
    """The moments of `y`, as one column."""
    moments = Moments.of(y.reshape(-1, 1), weights)
    require_squarable(y.reshape(-1, 1), moments, lambda _: "y")
    return moments


def target_unit(y: np.ndarray, weights: np.ndarray | None, centred: bool) -> float:
    """The spread of `y`, by which default priors are scaled. It is never zero."""
    return target_moments(y, weights).unit(centred)


class Extremes(NamedTuple):
    """Each column's least and greatest value, and the weight of the rows that rest at each of those, and at zero."""

    ends: np.ndarray
    resting: np.ndarray
    zeros: np.ndarray | None = None  # older files lack it

    @classmethod
    def of(cls, matrix: Matrix, weights: np.ndarray) -> Self:
        """Measure these rows."""
        if isinstance(matrix, np.ndarray):
            ends = np.array([matrix.min(0, initial=np.inf), matrix.max(0, initial=-np.inf)])
            *resting, zeros = (np.einsum("i,ij->j", weights, matrix == value) for value in (*ends, 0))
            return cls(ends, np.array(resting), zeros)
        columns, entry_weights = matrix.indices, np.repeat(weights, np.diff(matrix.indptr))
        ends = np.zeros((2, matrix.shape[1]))
        is_full = np.bincount(columns, minlength=matrix.shape[1]) == matrix.shape[0]
        ends[:, is_full] = [[np.inf], [-np.inf]]
        np.minimum.at(ends[0], columns, matrix.data)
        np.maximum.at(ends[1], columns, matrix.data)
        zeros = weights.sum() - np.bincount(columns, entry_weights * (matrix.data != 0), matrix.shape[1])
        stored = [np.bincount(columns, entry_weights * (matrix.data == end[columns]), len(end)) for end in ends]
        return cls(ends, np.where(ends == 0, zeros, stored), zeros)

    @property
    def at_zero(self) -> np.ndarray:
        """The weight of the rows that are zero, as far as it is known."""
        return (self.resting * (self.ends == 0)).max(0) if self.zeros is None else self.zeros

    def pooled(self, other: Extremes) -> Extremes:
        """The extremes of these rows and others together."""
        ends = np.minimum(self.ends, other.ends)
        ends[1] = np.maximum(self.ends, other.ends)[1]
        resting = (self.ends == ends) * self.resting + (other.ends == ends) * other.resting
        return Extremes(ends, resting, self.at_zero + other.at_zero)

    def over_shards(self) -> Extremes:
        """The extremes of the rows of all processes."""
        if not has_peers():
            return self
        parts = map(stacked, (self.ends, self.resting, self.at_zero))
        return functools.reduce(Extremes.pooled, map(Extremes, *parts, strict=True))

    def without(self, columns: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Extremes:
        """With so much weight taken from one value of each of these columns. It must lie within the other values."""
        resting, zeros = self.resting.copy(), self.at_zero.copy()
        resting[:, columns] -= (self.ends[:, columns] == values) * weights
        zeros[columns] -= (values == 0) * weights
        return Extremes(self.ends, resting, zeros)

    def emptied(self, columns: np.ndarray) -> Extremes:
        """With no rows in these columns."""
        ends, resting, zeros = self.ends.copy(), self.resting.copy(), self.at_zero.copy()
        ends[:, columns], resting[:, columns], zeros[columns] = [[np.inf], [-np.inf]], 0, 0
        return Extremes(ends, resting, zeros)

    def moving_share(self, weight: np.ndarray | float, centred: bool) -> np.ndarray:
        """The share of the rows' total `weight` that is away from where each column rests.

        That is zero, or if the column is `centred`, its more common extreme. One that moves both ways from zero rests
        there if most rows do. It then gets the odds of moving, so that nothing jumps at a half.
        """
        nonzero = 1 - self.at_zero / weight
        if not centred:
            return np.maximum(nonzero, LEAST_MOVING)
        odds = nonzero / np.maximum(1 - nonzero, LEAST_MOVING)
        return np.maximum(np.minimum(1 - self.resting.max(0) / weight, odds), LEAST_MOVING)

    def are_graded(self, weight: np.ndarray | float) -> np.ndarray:
        """Which columns take a value besides zero and their extremes, as a flag or a sign does not."""
        between = weight - self.at_zero - np.sum(self.resting * (self.ends != 0), 0)
        return between > WEIGHT_ROUNDING * weight
