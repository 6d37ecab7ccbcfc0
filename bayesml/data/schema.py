"""The intake for `X`: learn its columns once, then encode any later rows in the same way."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
import scipy.sparse as sp

from bayesml.data import columns
from bayesml.data.blanks import Blanks, Incomplete, plain_rows
from bayesml.data.columns import BLANK, FILL_IN, Column, holds_numbers, holds_times, levels_in
from bayesml.data.source import Source
from bayesml.data.spelling import require_true_levels
from bayesml.data.table import Rows, Table, table_of
from bayesml.errors import listing, warn_at_caller
from bayesml.numerics.arrays import Array, Matrix
from bayesml.numerics.threads import in_runs

FEATURES = "features"
Unseen = dict[Hashable, tuple[Hashable, ...]]  # for each column, the levels that the training data lacked

SUSPECT_ROWS = 20  # so many rows without one known level suggest a misspelling, where a few may just be new
SCAN_SIZE = 2**20  # numbers that one thread scans at a time: far more work than waking it


class Uses(NamedTuple):
    """The columns that a declared model reads. Any others are neither checked nor required."""

    groups: Collection[Hashable]  # those that a prior is `per`
    features: Sequence[Hashable]  # those that `X @ w` covers, in the order of `w`
    named: Collection[Hashable] = ()  # those that the likelihood reads by name

    def among(self, names: Sequence[Hashable]) -> tuple[Hashable, ...]:
        """The names that are used, in their own order except that the features take theirs."""
        features, is_feature = iter(self.features), set(self.features).__contains__
        used = [name for name in names if is_feature(name) or name in self.groups or name in self.named]
        return tuple(next(features) if is_feature(name) else name for name in used)

    def require_in(self, source: Source) -> None:
        """Refuse a group or a feature that the data lack, and a column that is both."""
        for names, claim in ((self.groups, "A prior is per={!r}"), (self.features, "features= names {!r}")):
            if missing := [name for name in names if name not in (source.cells or ())]:
                found = f"X has {listing(source.cells, 20)}" if source.cells else "X must be a data frame or a dict"
                raise ValueError(f"{claim.format(missing[0])}, but there is no such column: {found}.")
        if both := [name for name in self.features if name in self.groups]:
            raise ValueError(
                f"features= names {both[0]!r}, but a prior is per it, so it is no feature. To use it as both, add a "
                "copy under another name."
            )


@dataclass(frozen=True)
class Schema:
    """The columns of a table, or the shape of one row of an array, or neither where there is no `X`."""

    columns: tuple[Column, ...] | None = None
    row_shape: tuple[int, ...] | None = None
    is_positional: bool = False  # its columns came from an array, and have no names of the user's
    more_axes: dict[Hashable, list[Any]] = field(default_factory=dict)  # that a ready-made model's prior names
    allows_any_number: bool = False  # blanks and infinities, in an array
    times: tuple[Hashable, ...] | None = ()  # the columns of dates or durations, or None if a file does not say
    given: tuple[Hashable, ...] | None = None  # the names in the training data, if `columns` are fewer or reordered
    flags: tuple[Hashable, ...] = ()  # the columns that only say which rows are censored, which prediction can lack
    takes_blanks: bool = False  # whether blank numbers are filled in, and so are no error
    blanks: Blanks | None = None  # how, once the training rows have been measured
    outcomes: tuple[str, ...] = ()  # the names in `y`, in its order, where the likelihood gives a dict

    @property
    def outcome_labels(self) -> np.ndarray | None:
        """The labels of `y` that stand for 0 and 1, where they are no classes."""
        return None

    @property
    def table_columns(self) -> tuple[Column, ...]:
        """The columns, of which there are none unless `X` is a table."""
        return self.columns or ()

    @property
    def encoded_columns(self) -> tuple[Column, ...]:
        """The columns of an encoded table, whose last holds any indicators of blanks."""
        return (*self.table_columns, self.blanks.column) if self.blanks and len(self.indicated) else self.table_columns

    @property
    def as_given(self) -> Schema:
        """The schema of the user's own columns, from which a formula makes others."""
        return self

    def has_levels(self, name: Hashable) -> bool:
        """Whether one of the user's columns is read as levels, even if it holds numbers. Bins do not count."""
        return any(
            one.name == name and (one.is_group or (type(one) is Column and one.levels)) for one in self.table_columns
        )

    @property
    def grouping_columns(self) -> list[Hashable]:
        """The user's columns whose levels have effects of their own."""
        return [column.name for column in self.table_columns if column.is_group]

    @property
    def given_names(self) -> Sequence[Hashable]:
        """The names of all the training data's columns, in their order."""
        return self.given or [column.name for column in self.table_columns]

    @classmethod
    def learn(cls, source: Source, uses: Uses | None = None, rows: np.ndarray | None = None) -> Schema:
        """The schema of training data. Without `uses`, every column is a feature. Only `rows` give levels."""
        if uses:
            uses.require_in(source)
        if source.cells is None:
            return cls(row_shape=None if source.matrix is None else source.matrix.shape[1:], times=source.times)
        learned, given = [], tuple(source.cells)
        groups, features = (set(uses.groups), set(uses.features)) if uses else (set(), set(given))
        for name in (names := uses.among(given) if uses else given):
            cells, is_group = source.cells[name], name in groups
            if is_group or name in source.categorical or not holds_numbers(cells):
                column = Column(name, learn_levels(source, name, is_group, rows), shows_values=uses is not None)
            else:
                column = Column(name, row_shape=cells.shape[1:] if cells.ndim else None)
            learned.append(column if name in features else replace(column, is_group=is_group, is_feature=False))
        times = tuple(name for name in source.times if name in names)
        return cls(
            tuple(learned), is_positional=source.positional, times=times, given=None if names == given else given
        )

    def grown(self, source: Source, rows: np.ndarray | None) -> Schema:
        """The schema with the new levels of a later batch."""
        if not self.level_features:
            return self
        cells, chosen = self.named_cells(source), slice(None) if rows is None else rows

        def grow(column: Column) -> Column:
            levels, categories = levels_in(cells[column.name][chosen]), self.categories_in(source, column.name)
            if categories is not None:
                return column.joined(levels, categories)
            if column.levels == (BLANK,):  # its type was unknown until now
                if self.takes_blanks and set(levels) - {BLANK} and holds_numbers(cells[column.name]):
                    return Column(column.name)
                require_true_levels(column.name, levels, len(cells[column.name]))
            column.require_new(levels)
            return column.joined(levels)

        grown = tuple(column if column.levels is None else grow(column) for column in self.table_columns)
        return self if grown == self.columns else replace(self, columns=grown)

    def places_of(self, earlier: Schema) -> np.ndarray:
        """Where the features of the schema that this one grew from are now."""
        places = self.own_places_of(earlier)
        if self.blanks is None:
            return places
        indicator_of = np.zeros(len(self.blanks.observed.mean), int)
        indicator_of[self.blanks.indicated] = len(indicator_of) + np.arange(len(self.blanks.indicated))
        indicators = indicator_of[places[earlier.indicated]]
        were_empty = np.isin(places, self.numbers_new_since(earlier))  # their one level has become the indicator
        return np.append(np.where(were_empty, indicator_of[places], places), indicators)

    def numbers_new_since(self, earlier: Schema) -> np.ndarray:
        """The features of numbers whose column was all blank in the earlier schema, which took it for one level."""
        pairs = zip(self.table_columns, earlier.table_columns, strict=True)
        starts = np.cumsum([0, *(column.n_features for column in self.table_columns)])
        return starts[:-1][np.array([new.levels is None and old.levels is not None for new, old in pairs], bool)]

    def own_places_of(self, earlier: Schema) -> np.ndarray:
        """`places_of`, as if neither had indicators of blanks."""
        if self.columns is None:
            return np.arange((self.row_shape or (1,))[-1])
        is_old = []
        for new, old in zip(self.table_columns, earlier.table_columns, strict=True):
            known = set(old.levels or ())
            is_old += [True] * new.n_features if new.levels is None else [one in known for one in new.levels]
        return np.flatnonzero(is_old)

    @cached_property
    def feature_names(self) -> list[str]:
        if self.columns is not None:
            names = [name for column in self.columns for name in column.feature_names]
        else:
            names = [] if self.row_shape is None else _names_by_place((self.row_shape or (1,))[-1])
        return names + self.blanks.indicator_names(names) if self.blanks and len(self.indicated) else names

    @property
    def indicated(self) -> np.ndarray:
        """The features of numbers that have an indicator of their blanks. The indicators are the last features."""
        return self.blanks.indicated if self.blanks else np.empty(0, int)

    @cached_property
    def level_features(self) -> dict[Hashable, slice]:
        """Where the 0/1 features of each column of levels lie."""
        spans, start = {}, 0
        for column in self.table_columns:
            if column.levels is not None and column.makes_features:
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
            table, unseen, has_blanks = self._encode_table(source, ragged)
            return self._completed(table, has_blanks), unseen
        if self.times == () and source.times and self.row_shape is not None:
            raise _unexpected_times(source.times[0])
        if source.cells is not None and self.row_shape is not None:
            n_rows = _count_rows(source.cells)
            numbers = [
                Column(name, allows_blanks=self.takes_blanks).numbers(_in_rows(cells, n_rows))
                for name, cells in source.cells.items()
            ]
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
        return self._completed(matrix, not self.allows_any_number and _has_blanks(matrix, self.takes_blanks)), {}

    def _completed(self, rows: Matrix | Table, has_blanks: bool) -> Rows:
        """The rows, as an `Incomplete` if they have blanks. Only the models that take blanks need know that type."""
        found = Incomplete.of(rows) if has_blanks and self.takes_blanks else rows
        return cast(Rows, self.blanks.completed(found) if self.blanks else found)

    def rows_to_predict(self, source: Source, ragged: bool = False) -> tuple[Rows, Unseen]:
        """`encode`, with checks of the unseen levels. It gives those that parameters must be drawn for."""
        rows, unseen = self.encode(source, ragged)
        if rows is not None and not rows.shape[0]:
            raise ValueError("X has no rows to predict.")
        if not unseen:
            return rows, unseen
        table = plain_rows(rows)
        assert isinstance(table, Table)
        self.require_new(source, unseen)
        for column in self.table_columns:
            if column.name in unseen and not column.is_group:
                _warn_if_all_unseen(column, table.encoded(column.name), unseen[column.name])
                if not column.is_feature:
                    del unseen[column.name]
        return rows, unseen

    def require_new(self, source: Source, unseen: Unseen) -> None:
        """Refuse an unseen level that is a known one spelled another way. Groups and categoricals match exactly."""
        for column in self.table_columns:
            if column.name in unseen and not column.is_group and self.categories_in(source, column.name) is None:
                column.require_new(unseen[column.name], are_learned=False)

    def categories_in(self, source: Source, name: Hashable) -> Any:
        """The categories that the source declares for one of the schema's columns, or None if its type has none."""
        if self.is_positional and source.categorical:
            name = dict(zip(self.given_names, source.cells or (), strict=True))[name]
        return source.categorical.get(name)

    def named_cells(self, source: Source, ragged: bool = False) -> dict[Hashable, np.ndarray]:
        """The cells of each of the schema's columns: by name, or by place where either side has no names.

        A lone value is repeated for every row, so a dict of them is one row.
        """
        cells = source.cells
        if cells is None or source.positional or self.is_positional:
            cells = self._by_place(source)
        if self.lacks_flags(source):  # any value will do, since the likelihood is then used without its flags
            stand_ins = (column for column in self.table_columns if column.name in self.flags)
            cells = cells | {one.name: columns.cells_of((one.levels or (0,))[0]) for one in stand_ins}
        if missing := [column.name for column in self.table_columns if column.name not in cells]:
            raise ValueError(f"X lacks the column{'s' if len(missing) > 1 else ''} {listing(missing)}.")
        named = {column.name: cells[column.name] for column in self.table_columns}
        if self.times is not None:
            self._require_same_times(named, has_names=cells is source.cells)
        for column in self.table_columns:
            if not named[column.name].ndim and column.row_shape is not None and (column.levels or not ragged):
                named[column.name] = _in_rows(named[column.name], 1 if ragged else _count_rows(named, cells))
        return named

    def lacks_flags(self, source: Source) -> bool:
        """Whether named columns are given without those that flag censored rows."""
        has_names = source.cells is not None and not (source.positional or self.is_positional)
        return has_names and bool(self.flags) and not any(name in (source.cells or ()) for name in self.flags)

    def _by_place(self, source: Source) -> dict[Hashable, np.ndarray]:
        names, unnamed = self.given_names, list((source.by_column().cells or {}).values())
        if len(unnamed) != len(names):
            shape = (0, len(unnamed)) if unnamed else getattr(source.matrix, "shape", ())
            if sp.issparse(source.matrix) or len(shape) not in (1, 2):
                raise ValueError(f"X must be a table or a dense array, with the columns {listing(names)}.")
            raise _wrong_width(shape, len(names), "" if self.is_positional else f": {listing(names)}")
        return dict(zip(names, unnamed, strict=True))

    def _require_same_times(self, named: dict[Hashable, np.ndarray], has_names: bool) -> None:
        """Refuse dates in a column that had none, and the reverse. An array may give them as days."""
        times = self.times or ()
        for name, cells in named.items():
            if holds_times(cells) == (name in times) or columns.blanks_among(cells).all():
                continue
            if holds_times(cells):
                raise _unexpected_times(name)
            if has_names:
                raise ValueError(
                    f"Column {name!r} held dates or durations in the training data, and now holds values like "
                    f"{cells.ravel()[:1].tolist()[0]!r}. Convert it with pd.to_datetime or pd.to_timedelta."
                )

    def _encode_table(self, source: Source, ragged: bool) -> tuple[Table, Unseen, bool]:
        """The table, its unseen levels, and whether any of its numbers is blank."""
        cells, arrays, unseen, has_blanks = self.named_cells(source, ragged), [], {}, False
        for column in self.table_columns:
            if column.levels is None:
                numbers, any_blank = column.numbers_and_blanks(
                    cells[column.name], column.allows_blanks or self.takes_blanks
                )
                arrays.append(numbers)
                has_blanks |= any_blank
            else:
                codes, new = column.codes(_one_a_row(column.name, cells[column.name]))
                arrays.append(codes)
                if new:
                    unseen[column.name] = new
        lengths = {len(array): name for name, array in zip(cells, arrays, strict=True) if array.ndim}
        if len(lengths) > 1 and not ragged:
            found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
            raise ValueError(f"The columns of X must have the same number of rows: {found}.")
        n_rows = _count_rows(source.by_column().cells or {}) if self.given and not lengths else None
        table = table_of(self.table_columns, arrays, unseen, n_rows)
        return replace(table, lacks_flags=True) if self.lacks_flags(source) else table, unseen, has_blanks


def learn_levels(source: Source, name: Hashable, is_group: bool, rows: np.ndarray | None) -> tuple[Hashable, ...]:
    """The levels of a column. Plain text must look like levels. A group or a categorical is taken as it is."""
    cells = _one_a_row(name, (source.cells or {})[name])
    levels = levels_in(cells if rows is None or len(cells) == 1 else cells[rows], source.categorical.get(name, ()))
    if not is_group and name not in source.categorical:
        require_true_levels(name, levels, len(cells))
        Column(name).require_new(levels)
    elif is_group or BLANK in levels:
        columns.require_exact_ids(name, cells)
    return levels


@lru_cache(maxsize=1)
def _names_by_place(count: int) -> list[str]:
    """They are kept, since each batch of a stream has its own schema, and a million take longer than its fit."""
    return [f"x{number}" for number in range(count)]


def _one_a_row(name: Hashable, cells: np.ndarray) -> np.ndarray:
    if cells.ndim > 1:
        raise ValueError(f"Column {name!r} holds levels, so it needs one a row; its shape is {cells.shape}.")
    return cells if cells.ndim else cells[None]


def _count_rows(*tables: dict[Hashable, np.ndarray]) -> int:
    """The length of the first column that is not a lone value, or else 1."""
    return next((len(cells) for table in tables for cells in table.values() if cells.ndim), 1)


def _in_rows(cells: np.ndarray, n_rows: int) -> np.ndarray:
    """A lone value repeated for every row, and any other cells as they are."""
    return cells if cells.ndim else cells.repeat(n_rows)


def _warn_if_all_unseen(column: Column, codes: Array, unseen: tuple[Hashable, ...]) -> None:
    if len(codes) >= SUSPECT_ROWS and unseen != (BLANK,) and codes.min() >= len(column.levels or ()):
        message = f"Column {column.name!r} holds {listing(unseen, 3)}, and no level that the training data had."
        warn_at_caller(f"{message} If that is a surprise, check their spelling and type.", UserWarning)


def _unexpected_times(name: Hashable) -> ValueError:
    return ValueError(
        f"Column {name!r} holds dates or durations, but did not in the training data. Give it as it was then (a year, "
        "for example, with .dt.year), or fit again on the dates."
    )


def _wrong_width(shape: tuple[int, ...], expected: int, names: str = "") -> ValueError:
    if len(shape) == 1:
        return ValueError(
            f"X has shape {shape}, but the model was fitted on rows of {expected} features. Reshape your data with "
            "X.reshape(1, -1) for one row, or X.reshape(-1, 1) for one feature."
        )
    expecting = f"bayesml is expecting {expected} features as input"  # the words that scikit-learn's checks look for
    return ValueError(f"X has {shape[1]} features, but {expecting}, as in fit{names}.")


def _has_blanks(matrix: Matrix, allows_blanks: bool) -> bool:
    """Whether any cell is blank. That is an error unless it is allowed, and an infinite one always is."""
    stored = matrix if isinstance(matrix, np.ndarray) else matrix.data
    if stored.dtype.kind != "f":
        return False
    flat = stored.ravel(order="K")
    totals = in_runs(lambda run: np.einsum("i->", flat[run]), len(flat), SCAN_SIZE)  # quickest, but may overflow
    if np.isfinite(totals).all() or np.isfinite(flat).all():
        return False
    if allows_blanks and not np.isinf(flat).any():
        return True
    entries = sp.coo_array(matrix.reshape(matrix.shape[0], -1))
    first = np.flatnonzero(np.isinf(entries.data) if allows_blanks else ~np.isfinite(entries.data))[0]
    raise columns.not_finite(f"Column {entries.col[first]} of X", entries.row[first], entries.data[first], FILL_IN)
