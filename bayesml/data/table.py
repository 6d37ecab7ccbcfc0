"""Encoded rows: what a likelihood sees as `X`."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from bayesml.data.columns import Column
from bayesml.data.levels import Levels, values_of
from bayesml.errors import listing
from bayesml.numerics.arrays import Array, Matrix
from bayesml.numerics.sparse import canonical

SPARSE_BELOW = 1 / 4  # the share of filled cells under which a sparse matrix is the quicker to multiply
SMALL_MATRIX = 2**18  # cells. Up to here SciPy's overhead on each call outweighs what sparsity saves.
DENSE_BLOCK = 2**20  # cells of a sparse block that may be made dense inside a likelihood: 8 MiB
DENSE_SPEEDUP = 32  # roughly how many cells a dense product covers in the time of one scattered entry


@dataclass(eq=False)
class Reads:
    """What a likelihood has asked of a table."""

    named: set[Hashable] = field(default_factory=set)  # X[name]
    sought: set[Hashable] = field(default_factory=set)  # name in X
    is_swept: bool = False  # X @ w
    is_censored: bool = False  # whether it gave a `Censored`, whose flags a prediction can do without


@dataclass(frozen=True)
class _Described:
    """A table's columns, which ride along in its pytree but compare equal, so that new levels compile nothing."""

    columns: tuple[Column, ...] = field(compare=False)
    reads: Reads | None = None  # where they are being recorded
    pinned: tuple[Column, ...] = field(default=(), hash=False)  # the same columns, where they must be compared


class FeatureBlock(NamedTuple):
    """The consecutive features that one column of a table makes."""

    values: Array  # numbers, or the codes of levels
    start: int
    width: int
    spare: int | None  # the room for unseen levels, or None for a column of numbers


class Table(eqx.Module):
    """Named columns. `X[name]` gives numbers, `Levels`, or a group's index. `X @ w` uses the features.

    A column of levels is one 0/1 feature for each level. In prediction it may have `spare` more features for
    unseen levels; they follow all the others, so that the known features keep their places.
    """

    arrays: tuple[Array, ...]
    names: tuple[Hashable, ...] = eqx.field(static=True)
    widths: tuple[int, ...] = eqx.field(static=True)  # the number of features that each column makes
    spare: tuple[int | None, ...] = eqx.field(static=True)  # None for a column of numbers
    described: _Described = eqx.field(static=True)
    level_values: tuple[Array | None, ...] = ()  # each row's value, for a column of levels that are numbers or dates
    empty_rows: Array | None = None  # of shape (rows, 0), where no column that is read gives their number
    lacks_flags: bool = eqx.field(default=False, static=True)  # if so, no row counts as censored

    def __getitem__(self, name: Hashable) -> Any:
        """A column as the user's data has it. The library itself reads `encoded`."""
        array, place = self.encoded(name), self.names.index(name)
        column = self.described.columns[place]
        if column.levels is None or (column.is_group and not column.shows_values):
            return array
        values = self.level_values[place] if self.level_values else None
        levels = Levels(column, array, values, has_unseen=bool(self.spare[place]))
        return levels.as_index() if column.is_group else levels

    def encoded(self, name: Hashable) -> Array:
        """A column's numbers or codes."""
        if name not in self.names:
            raise ValueError(f"X has no column {name!r}; its columns are {listing(self.names, 20)}.")
        if reads := self.described.reads:
            reads.named.add(name)
        return self.arrays[self.names.index(name)]

    def __contains__(self, name: Hashable) -> bool:
        if reads := self.described.reads:
            reads.sought.add(name)
        return name in self.names

    def __len__(self) -> int:
        if self.empty_rows is not None:
            return len(self.empty_rows)
        return next((len(array) for array in self.arrays if array.ndim), 1)

    def pinned(self) -> Table:
        """The table for a user's code. A helper that the user has jitted is traced anew for other levels."""
        return replace(self, described=replace(self.described, pinned=self.described.columns))

    def recording(self, reads: Reads) -> Table:
        """The same table, which notes in `reads` what is asked of it."""
        return replace(self, described=replace(self.described, reads=reads))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), sum(self.widths)

    def features(self) -> Iterator[FeatureBlock]:
        """A block for each column that makes any features."""
        start = 0
        for values, width, spare in zip(self.arrays, self.widths, self.spare, strict=True):
            if width:
                yield FeatureBlock(values, start, width, spare)
            start += width

    def __matmul__(self, weights: Array) -> jax.Array:
        if reads := self.described.reads:
            reads.is_swept = True
        weights = jnp.asarray(weights)
        n_rows, next_spare = self.shape
        total = jnp.zeros((n_rows, *weights.shape[1:]))
        numbers = []
        places: list[int] = []
        for values, start, width, spare in self.features():
            if spare is not None:
                total += weights[jnp.where(values < width, start, next_spare - width) + values]
                next_spare += spare
            else:
                numbers.append(values.reshape(n_rows, width).astype(float))
                places.extend(range(start, start + width))
        if weights.shape[:1] != (next_spare,):
            raise ValueError(
                f"X @ w needs one weight for each of X's {self.shape[1]} features (and for each unseen level), but w "
                f'has shape {weights.shape}. Declare w with shape="features".'
            )
        if len(places) < len(weights):
            weights = weights[np.array(places, int)]
        return total + jnp.hstack(numbers) @ weights if numbers else total

    def to_matrix(self) -> Matrix:
        """The features on the host, with zeros for an unseen level. Many levels make it sparse."""
        n_rows, n_features = self.shape
        parts = list(self.features())
        filled = sum(part.width if part.spare is None else 1 for part in parts)
        values, places, end = np.empty((filled, n_rows)), np.empty((filled, n_rows), np.int32), 0
        for cells, start, width, spare in parts:
            if spare is not None:
                values[end], places[end] = cells < width, start + np.minimum(cells, width - 1)
            else:
                values[end : end + width] = cells.reshape(n_rows, width).T
                places[end : end + width] = np.arange(start, start + width)[:, None]
            end += width if spare is None else 1
        if filled == n_features:
            return values.T
        if filled < SPARSE_BELOW * n_features and n_rows * n_features > SMALL_MATRIX:
            row_starts = np.arange(n_rows + 1) * filled
            return sp.csr_array((values.T.ravel(), places.T.ravel(), row_starts), shape=self.shape)
        dense = np.zeros(self.shape)
        dense[np.arange(n_rows), places] = values
        return dense


type Rows = Matrix | Table | None  # the encoded `X` of a fit or a prediction


def table_of(
    columns: tuple[Column, ...],
    arrays: list[np.ndarray],
    unseen: Mapping[Hashable, tuple[Hashable, ...]] | None = None,
    n_rows: int | None = None,
) -> Table:
    """The table of these encoded arrays, one for each column. `n_rows` is needed only if none of them has rows."""
    names = tuple(column.name for column in columns)
    widths = tuple(column.n_features for column in columns)
    spare = [None if column.levels is None else 0 for column in columns]
    values: list[np.ndarray | None] = [None] * len(columns)
    for place, column in enumerate(columns):
        if column.shows_values:
            new = (unseen or {}).get(column.name, ())
            values[place] = values_of(column, arrays[place], new)
            if new and not (column.is_group or column.is_feature):  # no weights are drawn, so none other marks them
                spare[place] = 1
    shown = tuple(values) if any(part is not None for part in values) else ()
    empty_rows = None if n_rows is None else np.empty((n_rows, 0))
    return Table(tuple(arrays), names, widths, tuple(spare), _Described(columns), shown, empty_rows)


class SparseMatrix(eqx.Module):
    """A sparse `X` inside a likelihood, where it supports `X @ w`."""

    values: Array
    rows: Array
    columns: Array
    shape: tuple[int, int] = eqx.field(static=True)

    def __matmul__(self, weights: Array) -> jax.Array:
        weights = jnp.asarray(weights)
        if weights.shape[:1] != self.shape[1:]:
            raise ValueError(f"X @ w needs {self.shape[1]} weights, but w has shape {weights.shape}.")
        if math.prod(self.shape) <= min(DENSE_SPEEDUP * len(self.values), DENSE_BLOCK):
            return jnp.zeros(self.shape).at[self.rows, self.columns].add(self.values) @ weights
        products = (weights[self.columns].T * self.values).T
        return jax.ops.segment_sum(products, self.rows, self.shape[0])


def traceable(X: Rows) -> np.ndarray | Table | SparseMatrix | None:
    """`X` as a pytree. Arrays are fresh views: JAX remembers the precision in which it first met an array object."""
    if not sp.issparse(X):
        return jax.tree.map(lambda array: array.view(), X)
    entries = canonical(X).tocoo()
    padding = (0, 2 ** int(entries.nnz).bit_length() - entries.nnz)  # to a power of two, to share compilations
    values, rows, columns = (np.pad(part, padding) for part in (entries.data, entries.row, entries.col))
    return SparseMatrix(values, rows, columns, entries.shape)


def require_matrix(X: Rows) -> Matrix:
    """`X`, if it is an array of rows by features."""
    assert not isinstance(X, Table)
    if X is None or X.ndim != 2:
        remedy = "Reshape your data with X.reshape(-1, 1) for a single feature"
        found = "None" if X is None else f"shape {X.shape}. {remedy}"
        raise ValueError(f"X must have two dimensions, rows by features; got {found}.")
    return X


def feature_matrix(X: Rows) -> Matrix:
    """`X` as rows by features, in float64."""
    if isinstance(X, Table):
        return X.to_matrix()
    matrix = require_matrix(X)
    return canonical(matrix) if sp.issparse(matrix) else matrix.astype(np.float64, copy=False)


def take_rows[SomeRows: Rows](X: SomeRows, rows: np.ndarray | slice) -> SomeRows:
    """These rows of `X`. A lone number, which all rows share, stays as it is."""
    return jax.tree.map(lambda array: array[rows] if array.ndim else array, X)


def copy_rows[SomeRows: Rows](X: SomeRows) -> SomeRows:
    return jax.tree.map(lambda array: array.copy(), X)
