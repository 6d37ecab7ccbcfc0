"""The intake for `X`: learn its columns once, then encode any later rows in the same way."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from bayesml.data import columns
from bayesml.data.columns import BLANK, FILL_IN, Column, as_numbers, holds_numbers, levels_in
from bayesml.data.table import Rows, Table, table_of
from bayesml.errors import listing, warn_at_caller
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.threads import in_runs

FEATURES = "features"
Unseen = dict[Hashable, tuple[Hashable, ...]]  # for each column, the levels that the training data lacked

WIDE_FRAME = 40  # columns. pandas takes 15 µs to hand over each, and about as long as for this many to give a block.
SUSPECT_ROWS = 20  # so many rows without one known level suggest a misspelling, where a few may just be new
SCAN_SIZE = 2**20  # numbers that one thread scans at a time: far more work than waking it


class Source(NamedTuple):
    """A user's `X` in NumPy: named cells, or else a matrix, or neither."""

    cells: dict[Hashable, np.ndarray] | None = None
    categorical: Collection[Hashable] = ()
    matrix: Matrix | None = None
    positional: bool = False  # the names are ours, for an array that is read column by column
    unconverted: np.ndarray | None = None  # the matrix before it became float64, which would merge long ids
    times: tuple[Hashable, ...] = ()  # the columns that held dates or durations

    @classmethod
    def of_columns(cls, matrix: np.ndarray) -> Source:
        """A source whose cells are the columns of a matrix, named x0, x1 and so on."""
        return cls({f"x{number}": column for number, column in enumerate(matrix.T)}, positional=True)

    def by_column(self) -> Source:
        """The same source, with a dense matrix split into its columns."""
        matrix = self.matrix if self.unconverted is None else self.unconverted
        return Source.of_columns(matrix) if isinstance(matrix, np.ndarray) and matrix.ndim == 2 else self


def read_source(X: Any) -> Source:
    """A user's `X` of any supported type, in NumPy or SciPy."""
    if X is None:
        return Source()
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
    if isinstance(X, Mapping):
        categorical = {name for name, values in X.items() if _is_categorical(values)}
        typed = {name: columns.typed_cells(values) for name, values in X.items()}
        times = tuple(name for name, cells in typed.items() if cells.dtype.kind in "mM")
        return Source(typed | {name: columns.in_days(typed[name]) for name in times}, categorical, times=times)
    cells = columns.cells_of(X)
    if cells.ndim == 0:
        raise ValueError(f"X must be an array, a sparse matrix, a data frame, a dict of arrays or None; got {X!r}.")
    if cells.ndim == 2 and not holds_numbers(cells):
        return Source.of_columns(cells)
    if cells.ndim == 1 and not holds_numbers(cells):
        raise ValueError(
            "X is one list, and not of numbers. For texts, put a CountVectorizer before the model. For rows or levels, "
            "pass a data frame, such as frame.iloc[[0]] or pd.DataFrame(records)."
        )
    return Source(matrix=as_numbers(cells, "X"), unconverted=cells)


def _pandas_columns(X: Any) -> dict[Hashable, Any]:
    """A frame's columns by name. The floats of a wide one are taken as one block."""
    if X.shape[1] < WIDE_FRAME:
        return dict(X.items())
    is_float = np.array([dtype is np.dtype(float) for dtype in X.dtypes])
    floats = zip(X.columns[is_float].tolist(), X.loc[:, is_float].to_numpy().T, strict=True)
    return dict.fromkeys(X.columns.tolist()) | dict(floats) | dict(X.loc[:, ~is_float].items())


def _is_categorical(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    return type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum")


def _sparse_matrix(X: Any) -> sp.csr_array:
    if X.ndim != 2:
        raise ValueError(f"A sparse X must have two dimensions; got shape {X.shape}.")
    as_numbers(np.empty(0, X.dtype), "X")
    return sp.csr_array(X)


@dataclass(frozen=True)
class Schema:
    """The columns of a table, or the shape of one row of an array, or neither where there is no `X`."""

    columns: tuple[Column, ...] | None = None
    row_shape: tuple[int, ...] | None = None
    is_positional: bool = False  # its columns came from an array, and have no names of the user's
    more_axes: dict[Hashable, list[Any]] = field(default_factory=dict)  # that a ready-made model's prior names
    allows_any_number: bool = False  # blanks and infinities, in an array
    times: tuple[Hashable, ...] = ()  # the columns of dates or durations

    @property
    def table_columns(self) -> tuple[Column, ...]:
        """The columns, of which there are none unless `X` is a table."""
        return self.columns or ()

    @classmethod
    def learn(cls, source: Source, groups: Collection[Hashable] = (), rows: np.ndarray | None = None) -> Schema:
        """The schema of training data. `groups` are the columns that a prior is `per`. Only `rows` give levels."""
        if missing := [name for name in groups if name not in (source.cells or ())]:
            found = f"X has {listing(source.cells, 20)}" if source.cells else "X must be a data frame or a dict"
            raise ValueError(f"A prior is per={missing[0]!r}, but there is no such column: {found}.")
        if source.cells is None:
            return cls(row_shape=None if source.matrix is None else source.matrix.shape[1:])
        learned = []
        for name, cells in source.cells.items():
            is_declared = name in groups or name in source.categorical
            if not is_declared and holds_numbers(cells):
                learned.append(Column(name, row_shape=cells.shape[1:] if cells.ndim else None))
                continue
            if cells.ndim != 1:
                raise ValueError(f"Column {name!r} holds levels, so it needs one a row; its shape is {cells.shape}.")
            levels = levels_in(cells if rows is None else cells[rows])
            if not is_declared:
                columns.require_true_levels(name, levels, len(cells))
            learned.append(Column(name, levels, is_group=name in groups))
        return cls(tuple(learned), is_positional=source.positional)

    def grown(self, source: Source, rows: np.ndarray | None) -> Schema:
        """The schema with the new levels of a later batch."""
        if not self.level_features:
            return self
        cells, chosen = self.named_cells(source), slice(None) if rows is None else rows
        grown = tuple(c if c.levels is None else c.joined(levels_in(cells[c.name][chosen])) for c in self.table_columns)
        return self if grown == self.columns else replace(self, columns=grown)

    def places_of(self, earlier: Schema) -> np.ndarray:
        """Where the features of the schema that this one grew from are now."""
        is_old = []
        for new, old in zip(self.table_columns, earlier.table_columns, strict=True):
            known = set(old.levels or ())
            is_old += [True] * new.n_features if new.levels is None else [one in known for one in new.levels]
        return np.flatnonzero(is_old)

    @cached_property
    def feature_names(self) -> list[str]:
        if self.columns is not None:
            return [name for column in self.columns for name in column.feature_names]
        return [] if self.row_shape is None else [f"x{number}" for number in range((self.row_shape or (1,))[-1])]

    @cached_property
    def level_features(self) -> dict[Hashable, slice]:
        """Where the 0/1 features of each column of levels lie."""
        spans, start = {}, 0
        for column in self.table_columns:
            if column.levels is not None and not column.is_group:
                spans[column.name] = slice(start, start + column.n_features)
            start += column.n_features
        return spans

    @property
    def axes(self) -> dict[Hashable, list[Any]]:
        """The labels along each named axis that a prior may use."""
        groups = {column.name: column.level_names for column in self.table_columns if column.is_group}
        has_rows = self.columns is not None or self.row_shape is not None
        return groups | self.more_axes | ({FEATURES: self.feature_names} if has_rows else {})

    def encode(self, source: Source, ragged: bool = False) -> tuple[Rows, Unseen]:
        """The rows as a model sees them, and the levels that the schema has not met."""
        if self.columns is not None:
            return self._encode_table(self.named_cells(source), ragged)
        if source.cells is not None and self.row_shape is not None:
            numbers = [Column(name).numbers(cells) for name, cells in source.cells.items()]
            source = Source(matrix=np.column_stack(numbers))
        matrix = source.matrix
        if self.row_shape is None:
            if matrix is not None or source.cells is not None:
                raise ValueError("The model was fitted without X; so must this call be.")
            return None, {}
        if matrix is None:
            raise ValueError("The model was fitted with X; so must this call be.")
        if matrix.shape[1:] != self.row_shape:
            if len(self.row_shape) == 1 and matrix.ndim < 3:
                raise _wrong_width(matrix.shape, self.row_shape[0])
            raise ValueError(f"X has shape {matrix.shape}, but the model was fitted on rows of shape {self.row_shape}.")
        if not self.allows_any_number:
            _require_finite_matrix(matrix)
        return matrix, {}

    def rows_to_predict(self, source: Source, ragged: bool = False) -> tuple[Rows, Unseen]:
        """`encode`, with a warning for a column in which no level is known."""
        rows, unseen = self.encode(source, ragged)
        if rows is not None and not rows.shape[0]:
            raise ValueError("X has no rows to predict.")
        for name, levels in unseen.items():
            assert isinstance(rows, Table)
            span, codes = self.level_features.get(name), rows.encoded(name)
            if span and len(codes) >= SUSPECT_ROWS and levels != (BLANK,) and codes.min() >= span.stop - span.start:
                message = f"Column {name!r} holds {listing(levels, 3)}, and no level that the training data had."
                warn_at_caller(f"{message} If that is a surprise, check their spelling and type.", UserWarning)
        return rows, unseen

    def named_cells(self, source: Source) -> dict[Hashable, np.ndarray]:
        """The cells of each of the schema's columns: by name, or by place where either side has no names."""
        names, cells = [column.name for column in self.table_columns], source.cells
        if cells is None or source.positional or self.is_positional:
            unnamed = list((source.by_column().cells or {}).values())
            if len(unnamed) != len(names):
                shape = (0, len(unnamed)) if unnamed else getattr(source.matrix, "shape", ())
                if sp.issparse(source.matrix) or len(shape) not in (1, 2):
                    raise ValueError(f"X must be a table or a dense array, with the columns {listing(names)}.")
                raise _wrong_width(shape, len(names), "" if self.is_positional else f": {listing(names)}")
            return dict(zip(names, unnamed, strict=True))
        if missing := [name for name in names if name not in cells]:
            raise ValueError(f"X lacks the column{'s' if len(missing) > 1 else ''} {listing(missing)}.")
        for name in self.times:
            if name in names and name not in source.times and not columns.blanks_among(cells[name]).all():
                raise ValueError(
                    f"Column {name!r} held dates or durations in the training data, and now holds values like "
                    f"{cells[name].ravel()[:1].tolist()[0]!r}. Convert it with pd.to_datetime or pd.to_timedelta."
                )
        return {name: cells[name] for name in names}

    def _encode_table(self, cells: dict[Hashable, np.ndarray], ragged: bool) -> tuple[Table, Unseen]:
        arrays, unseen = [], {}
        for column in self.table_columns:
            if column.levels is None:
                arrays.append(column.numbers(cells[column.name]))
            else:
                codes, unseen[column.name] = column.codes(np.atleast_1d(cells[column.name]))
                arrays.append(codes)
        lengths = {len(array): name for name, array in zip(cells, arrays, strict=True) if array.ndim}
        if len(lengths) > 1 and not ragged:
            found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
            raise ValueError(f"The columns of X must have the same number of rows: {found}.")
        return table_of(self.table_columns, arrays), {name: levels for name, levels in unseen.items() if levels}


def _wrong_width(shape: tuple[int, ...], expected: int, names: str = "") -> ValueError:
    if len(shape) == 1:
        return ValueError(
            f"X has shape {shape}, but the model was fitted on rows of {expected} features. Reshape your data with "
            "X.reshape(1, -1) for one row, or X.reshape(-1, 1) for one feature."
        )
    expecting = f"bayesml is expecting {expected} features as input"  # the words that scikit-learn's checks look for
    return ValueError(f"X has {shape[1]} features, but {expecting}, as in fit{names}.")


def _require_finite_matrix(matrix: Matrix) -> None:
    stored = matrix if isinstance(matrix, np.ndarray) else matrix.data
    if stored.dtype.kind != "f":
        return
    flat = stored.ravel(order="K")
    totals = in_runs(lambda run: np.einsum("i->", flat[run]), len(flat), SCAN_SIZE)  # quickest, but may overflow
    if np.isfinite(totals).all() or np.isfinite(flat).all():
        return
    entries = sp.coo_array(matrix.reshape(matrix.shape[0], -1))
    first = np.flatnonzero(~np.isfinite(entries.data))[0]
    raise columns.not_finite(f"Column {entries.col[first]} of X", entries.row[first], entries.data[first], FILL_IN)
