"""A user's `X`, of any supported type, as NumPy cells or a matrix."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from bayesml.data import columns
from bayesml.data.columns import as_numbers, holds_numbers, holds_times
from bayesml.errors import listing
from bayesml.numerics.arrays import Matrix

WIDE_FRAME = 40  # columns. pandas takes 15 µs to hand over each, and about as long as for this many to give a block.


class Source(NamedTuple):
    """A user's `X` in NumPy: named cells, or else a matrix, or neither."""

    cells: dict[Hashable, np.ndarray] | None = None
    categorical: Mapping[Hashable, Any] = {}  # for each column of such a type, the categories that it declares
    matrix: Matrix | None = None
    positional: bool = False  # the names are ours, for an array that is read column by column
    unconverted: np.ndarray | None = None  # the matrix before it became float64, which would merge long ids

    @classmethod
    def of_columns(cls, matrix: np.ndarray) -> Source:
        """A source whose cells are the columns of a matrix, named x0, x1 and so on."""
        return cls({f"x{number}": columns.cells_of(column) for number, column in enumerate(matrix.T)}, positional=True)

    @property
    def times(self) -> tuple[Hashable, ...]:
        """The columns that hold dates or durations. An array of them has only the name "X"."""
        if self.unconverted is not None:
            return ("X",) if holds_times(self.unconverted) else ()
        return tuple(name for name, cells in (self.cells or {}).items() if holds_times(cells))

    def by_column(self) -> Source:
        """The same source, with a dense matrix split into its columns."""
        matrix = self.matrix if self.unconverted is None else self.unconverted
        return Source.of_columns(matrix) if isinstance(matrix, np.ndarray) and matrix.ndim == 2 else self


def read_source(X: Any) -> Source:
    """A user's `X` of any supported type, in NumPy or SciPy."""
    if X is None:
        return Source()
    if isinstance(X, Source):
        return X
    if sp.issparse(X):
        return Source(matrix=_sparse_matrix(X))
    if nw.dependencies.is_pandas_dataframe(X):  # directly: on one row, Narwhals would cost more than the prediction
        if X.columns.has_duplicates:
            raise ValueError(f"X has more than one column named {listing(X.columns[X.columns.duplicated()].unique())}.")
        X = _pandas_columns(X)
    elif nw.dependencies.is_into_dataframe(X):
        X = {name: series.to_native() for name, series in nw.from_native(X, eager_only=True).to_dict().items()}
    elif hasattr(X, "column_names"):  # a batch of Arrow records, which Narwhals does not take
        X = {name: X[name] for name in X.column_names}
    elif isinstance(X, list | tuple) and X and all(isinstance(record, Mapping) for record in X):
        names = dict.fromkeys(name for record in X for name in record)
        X = {name: [record.get(name) for record in X] for name in names}
    elif isinstance(X, np.ndarray) and X.dtype.names:
        X = {name: X[name] for name in X.dtype.names}
    if isinstance(X, Mapping):
        declared = {name: found for name, values in X.items() if (found := columns.categories_of(values)) is not None}
        return Source({name: columns.cells_of(values) for name, values in X.items()}, declared)
    cells = columns.cells_of(X)
    if cells.ndim == 0:
        raise ValueError(f"X must be an array, a sparse matrix, a data frame, a dict of arrays or None; got {X!r}.")
    if cells.ndim == 2 and not holds_numbers(cells):
        return Source.of_columns(cells)
    if cells.ndim == 1 and not holds_numbers(cells):
        raise ValueError(
            "X is one list, and not of numbers. For texts, put a CountVectorizer before the model. For rows or levels, "
            "pass a data frame, such as frame.iloc[[0]], or a list of dicts."
        )
    return Source(matrix=as_numbers(cells, "X"), unconverted=cells)


def _pandas_columns(X: Any) -> dict[Hashable, Any]:
    """A frame's columns by name. The floats of a wide one are taken as one block."""
    if X.shape[1] < WIDE_FRAME:
        return dict(X.items())
    is_float = np.array([dtype is np.dtype(float) for dtype in X.dtypes])
    floats = zip(X.columns[is_float].tolist(), X.loc[:, is_float].to_numpy().T, strict=True)
    return dict.fromkeys(X.columns.tolist()) | dict(floats) | dict(X.loc[:, ~is_float].items())


def _sparse_matrix(X: Any) -> sp.csr_array:
    if X.ndim != 2:
        raise ValueError(f"A sparse X must have two dimensions; got shape {X.shape}.")
    as_numbers(np.empty(0, X.dtype), "X")
    return sp.csr_array(X)
