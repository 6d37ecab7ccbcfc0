"""Blank numbers, for a model that needs a number in every cell.

A blank stands at the mean of its column's values. A column that had any in training also has an indicator: a 0/1
feature from which the model learns what a blank says of `y`. The indicators come last, so other features keep their
places.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import equinox as eqx
import numpy as np
import scipy.sparse as sp

from bayesml.data.columns import BLANK_NAME, Column
from bayesml.data.moments import Moments
from bayesml.data.table import Rows, Table, feature_matrix, table_of
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.shards import has_peers, stacked


class Incomplete(eqx.Module):
    """Encoded rows of which some cells were blank."""

    rows: Matrix | Table
    cells: sp.csr_array  # 1 for each blank, as rows by the features that are not indicators
    copies: int = eqx.field(default=1, static=True)  # runs of the same rows, whose blanks hide the same values

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    @classmethod
    def of(cls, rows: Matrix | Table) -> Self:
        """Find the cells that are NaN."""
        matrix = feature_matrix(rows)
        if isinstance(matrix, np.ndarray):
            is_blank = np.isnan(matrix)  # SciPy's own conversion takes longer than predicting a row
            columns, starts = np.nonzero(is_blank)[1], np.append(0, is_blank.sum(1).cumsum())
            return cls(rows, sp.csr_array((np.ones(len(columns)), columns, starts), matrix.shape))
        cells = sp.csr_array((np.isnan(matrix.data) * 1.0, matrix.indices, matrix.indptr), matrix.shape, copy=True)
        cells.eliminate_zeros()
        return cls(rows, cells)


def plain_rows(X: Rows | Incomplete) -> Rows:
    """The rows, without the record of which cells were blank."""
    return X.rows if isinstance(X, Incomplete) else X


def filled(rows: Matrix | Table, values: np.ndarray) -> Matrix | Table:
    """The rows with each feature's value in place of its NaNs."""
    if not isinstance(rows, Table):
        return filled_matrix(feature_matrix(rows), values)
    arrays, start = list(rows.arrays), 0
    for place, (array, width) in enumerate(zip(rows.arrays, rows.widths, strict=True)):
        if width and array.dtype.kind == "f":
            arrays[place] = np.where(
                np.isnan(np.asarray(array)), values[start : start + width].reshape(array.shape[1:]), array
            )
        start += width
    return replace(rows, arrays=tuple(arrays))


def filled_matrix(matrix: Matrix, values: np.ndarray) -> Matrix:
    """The same for a matrix. A sparse one keeps its entries where they are."""
    if isinstance(matrix, np.ndarray):
        return np.where(np.isnan(matrix), values, matrix)
    entries = np.where(np.isnan(matrix.data), values[matrix.indices], matrix.data)
    return sp.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


class Observed(NamedTuple):
    """For each feature, the weight of the rows in which it is not blank, and its mean and variance in those."""

    weight: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of_complete(cls, moments: Moments) -> Self:
        """Of rows with no blanks."""
        return cls(np.full(len(moments.mean), moments.weight), moments.mean, moments.variance)

    @np.errstate(over="ignore", invalid="ignore")
    def pooled(self, other: Observed) -> Observed:
        """As `Moments.pooled`, with a weight for each feature. A constant stays exactly what it is."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = np.divide(other.weight, weight, out=np.zeros(len(weight)), where=weight > 0)
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return Observed(weight, np.where(share < 1, self.mean + share * gap, other.mean), variance)

    def over_shards(self) -> Observed:
        """Of the rows of all processes."""
        return (
            functools.reduce(Observed.pooled, map(Observed, *map(stacked, self), strict=True)) if has_peers() else self
        )


@dataclass(frozen=True, eq=False)
class Blanks:
    """What the training rows say of the values that a blank may hide."""

    weight: float  # of all the rows
    observed: Observed
    indicated: np.ndarray  # the features that had blanks, in rising order, which is that of their indicators
    covarying: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # the numbers, unless they are too many
    covariance: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # of those, with each blank at its mean

    @functools.cached_property
    def correlation(self) -> np.ndarray:
        """Of the `covarying` features. A constant has none with the others."""
        sd = np.sqrt(np.diag(self.covariance))
        sd = np.where(sd > 0, sd, np.inf)
        correlation = self.covariance / sd / sd[:, None]
        np.fill_diagonal(correlation, 1)
        return correlation

    @functools.cached_property
    def column(self) -> Column:
        """The indicators as one column of a table. Its name is a tuple, so that no text names it too."""
        return Column((BLANK_NAME,), row_shape=self.indicated.shape)

    def indicator_names(self, names: Sequence[str]) -> list[str]:
        """The names of the indicators, given those of the other features."""
        return [f"{names[feature]}={BLANK_NAME}" for feature in self.indicated]

    def completed(self, X: Matrix | Table | Incomplete) -> Matrix | Table | Incomplete:
        """The rows as a model takes them: with their blanks filled in, and with the indicators."""
        if isinstance(X, Incomplete):
            return Incomplete(self._with_indicators(filled(X.rows, self.observed.mean), X.cells), X.cells)
        return self._with_indicators(X, None)

    def _with_indicators(self, rows: Matrix | Table, cells: sp.csr_array | None) -> Matrix | Table:
        if not len(self.indicated):
            return rows
        shape = rows.shape[0], len(self.indicated)
        if sp.issparse(rows):
            return sp.hstack([rows, sp.csr_array(shape) if cells is None else cells[:, self.indicated]], format="csr")
        indicators = np.zeros(shape) if cells is None else cells[:, self.indicated].toarray()
        if not isinstance(rows, Table):
            return np.hstack([rows, indicators])
        return table_of((*rows.described.columns, self.column), [*map(np.asarray, rows.arrays), indicators])
