"""A user's `X` with one column set to one value, in the type that it came in, so that a pipeline still takes it."""

import numbers
from collections.abc import Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from bayesml.data.columns import categories_of, cells_of, holds_numbers, holds_times, level_of
from bayesml.data.source import read_source
from bayesml.errors import listing
from bayesml.experiments.splits import rows_of


def as_table(X: Any) -> Any:
    """`X` as a data frame, a dict of columns or a matrix. Records become a dict, and a list of rows an array."""
    if sp.issparse(X):
        return X.tocsr()
    if nw.dependencies.is_into_dataframe(X) or isinstance(X, Mapping):
        return X
    source = read_source(X)
    if source.cells is not None and not source.positional:
        return source.cells
    if X is None or (cells := cells_of(X)).ndim != 2:
        raise ValueError("X must be a data frame, a dict of columns, or an array of rows by features.")
    return cells


def count_rows(X: Any) -> int:
    """The rows of what `as_table` gives. A dict of lone values is one."""
    if not isinstance(X, Mapping):
        return X.shape[0]
    return next((len(cells) for cells in map(cells_of, X.values()) if cells.ndim), 1)


def is_matrix(X: Any) -> bool:
    """Whether the columns have no names."""
    return isinstance(X, np.ndarray) or sp.issparse(X)


def find_column(X: Any, column: Hashable) -> Hashable:
    """The column's name, or in a matrix its number. There it may also be given as "x0", "x1" and so on."""
    if is_matrix(X):
        number = str(column).removeprefix("x")
        if not (number.isdecimal() and int(number) < X.shape[1]):
            raise ValueError(f"X has no names, so column must be a number from 0 to {X.shape[1] - 1}; got {column!r}.")
        return int(number)
    names = list(read_source(X).cells or ())
    if column not in names:
        raise ValueError(f"X has no column {column!r}; its columns are {listing(names, 20)}.")
    return column


def column_in(X: Any, name: Any) -> Any:
    """One column, as the user has it."""
    return X[:, [name]].toarray().ravel() if sp.issparse(X) else X[:, name] if isinstance(X, np.ndarray) else X[name]


def with_values(X: Any, name: Any, values: list[Any], rows: np.ndarray | None = None) -> Any:
    """These rows of `X` once for each value, with the column set to it. A single value may go to all the rows."""
    old = column_in(X, name)
    new = np.repeat(_like(old, name, values), count_rows(X) if rows is None else len(rows))
    X = X if rows is None else rows_of(X, np.tile(rows, len(values)))
    if sp.issparse(X):
        return sp.hstack([X[:, :name], type(X)(new[:, None]), X[:, name + 1 :]], "csr")
    if isinstance(X, np.ndarray):
        X = X.astype(np.result_type(X, new))
        X[:, name] = new
        return X
    if isinstance(X, Mapping):
        return {**X, name: new}
    keeps_type = categories_of(old) is not None
    if nw.dependencies.is_pandas_dataframe(X):
        X = X.copy()
        X[name] = new
        return X.astype({name: old.dtype}) if keeps_type else X
    frame = nw.from_native(X, eager_only=True)
    cells = new.tolist() if new.dtype == object else new
    series = nw.new_series(name, cells, backend=frame.implementation)
    return frame.with_columns(series.cast(frame.schema[name]) if keeps_type else series).to_native()


def _like(old: Any, name: Hashable, values: list[Any]) -> np.ndarray:
    """The values, read as the column's own are."""
    cells, categories = np.atleast_1d(cells_of(old)), categories_of(old)
    if cells.ndim > 1 or any(np.ndim(value) for value in values):
        raise ValueError(f"Column {name!r} must hold one value a row, and be set to one value; got {listing(values)}.")
    if categories is not None and len(categories):
        known = list(map(level_of, cells_of(categories)))
        if unknown := [value for value in values if level_of(value) not in (*known, None)]:
            raise ValueError(f"Column {name!r} has no level {unknown[0]!r}, only {listing(known)}.")
    if holds_times(cells):
        import pandas as pd

        new = cells_of([pd.Timestamp(v) if isinstance(v, str) and cells.dtype.kind == "M" else v for v in values])
        if not holds_times(new):
            raise ValueError(f"Column {name!r} holds dates or durations, and cannot be set to {listing(values)}.")
        return new.astype(np.result_type(new, "M8[us]" if new.dtype.kind == "M" else "m8[us]"))
    if categories is None and holds_numbers(cells) and not all(isinstance(v, numbers.Real | np.bool_) for v in values):
        raise ValueError(f"Column {name!r} holds numbers, and cannot be set to {listing(values)}.")
    new = cells_of(values)
    return new.astype(float) if cells.dtype.kind == "f" and categories is None else new
