"""One column of a user's data, read as numbers or as levels."""

import datetime
import math
import numbers
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from bayesml.data.spelling import respelled, spelling_of

BLANK = None  # the level of every missing or empty cell
BLANK_NAME = "(blank)"
FILL_IN = "Fill such cells in (for example with sklearn.impute.SimpleImputer), or drop the rows."

# Integer ids are counted, not sorted, which saves about 15% of a MAP factorization.
LEAST_TO_COUNT = 1000  # cells. Fewer are sorted in next to no time.
COUNTERS_PER_CELL = 4  # ids that are spread more thinly would take longer to scan than to sort

EXACT_INTEGERS = 2**53  # float64 holds every whole number below this
TIMES = (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)  # pandas's own are subclasses of these


def cells_of(values: Any) -> np.ndarray:
    """A series, list or array as NumPy. Text comes back as objects, and dates and durations in NumPy's own types."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    if nw.dependencies.is_pandas_series(values):
        values = values.dt.tz_convert(None) if getattr(values.dtype, "tz", None) else values.values
        if type(values) is np.ndarray and values.dtype.kind in "biuf":
            return values
    if (dictionary := _arrow_dictionary(values)) is not None:  # as it is, NumPy would read a null as the first level
        values = dictionary.cast(dictionary.type.value_type)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.nan, values.data.astype(object))
    try:
        cells = np.asarray(values.to_numpy() if nw.dependencies.is_polars_series(values) else values)
    except ValueError:  # rows of different lengths, which are refused by name if they are read
        return np.fromiter(values, object)
    if cells.dtype.kind in "UST":
        cells = np.array(values, dtype=object)  # from the source: NumPy has turned its NaN into "nan"
    elif cells.size > 1 and may_be_rounded(cells):  # whole numbers beside a blank have become floats
        cells = _unrounded(values, cells)
    return _with_times(cells) if cells.dtype == object and cells.ndim < 2 else cells


def may_be_rounded(cells: np.ndarray) -> bool:
    """Whether these are floats so large that neighbouring 64-bit integers would have become equal."""
    return cells.dtype == np.float64 and EXACT_INTEGERS <= np.fmax.reduce(np.abs(cells), None, initial=0) <= 2**64


def _unrounded(values: Any, cells: np.ndarray) -> np.ndarray:
    """The values as Python's objects if some are integers, and otherwise the floats that NumPy made of them."""
    listed = values.to_pylist() if hasattr(values, "to_pylist") else list(values) if cells.ndim == 1 else values
    exact = np.array(listed, object)
    return exact if any(isinstance(cell, numbers.Integral) for cell in exact.flat) else cells


def _arrow_dictionary(values: Any) -> Any:
    """The values as an Arrow array if they are a dictionary array, alone or inside pandas. Otherwise None."""
    dtype = getattr(getattr(values, "dtype", None), "pyarrow_dtype", None) or getattr(values, "type", None)
    if type(dtype).__name__ != "DictionaryType":
        return None
    return nw.dependencies.get_pyarrow().array(values) if hasattr(values, "dtype") else values


def categories_of(values: Any) -> Any:
    """The levels that a categorical type declares, in their order, or () if it has none. None for any other type."""
    dtype: Any = getattr(values, "dtype", None)
    if type(values) in (list, np.ndarray) or isinstance(dtype, np.dtype):
        return None
    if (kind := type(dtype).__name__) in ("CategoricalDtype", "Enum", "Categorical"):
        return () if kind == "Categorical" else dtype.categories  # Polars's Categorical has no order
    if (arrow := _arrow_dictionary(values)) is None:
        return None
    whole = arrow.combine_chunks() if hasattr(arrow, "chunks") else arrow
    return whole.dictionary if arrow.type.ordered else ()  # otherwise it lists them as the rows happened to come


def _is_time(cell: Any) -> bool:
    return isinstance(cell, TIMES) or type(cell).__name__ == "Period"


def _with_times(cells: np.ndarray) -> np.ndarray:
    """Objects as NumPy's dates or durations, if that is what they all are."""
    first = next((cell for cell in cells.flat if level_of(cell) is not BLANK), None)
    if not _is_time(first) or not all(_is_time(cell) or level_of(cell) is BLANK for cell in cells.flat):
        return cells
    import pandas as pd

    times = [getattr(cell, "start_time", cell) if _is_time(cell) else None for cell in cells.flat]
    if isinstance(first, datetime.timedelta | np.timedelta64):
        return pd.to_timedelta(times).to_numpy().reshape(cells.shape)
    dates = pd.to_datetime(times, utc=True).tz_convert(None).to_numpy().reshape(cells.shape)
    return dates.astype("M8[D]") if set(map(type, times)) <= {datetime.date, type(None)} else dates


def holds_times(cells: np.ndarray) -> bool:
    """Whether the cells are dates or durations."""
    return cells.dtype.kind in "mM"


def _in_days(cells: np.ndarray) -> np.ndarray:
    """Dates as days since 1970, or durations as days."""
    return np.asarray((cells - cells.dtype.type(0, "D")) / np.timedelta64(1, "D"))


def blanks_among(cells: np.ndarray) -> np.ndarray:
    """Which cells are missing."""
    if cells.dtype != object:
        return cells != cells
    import pandas as pd

    return pd.isna(cells)


def holds_numbers(cells: np.ndarray) -> bool:
    """Whether every cell that is not blank is a number. Yes/no answers with blanks among them are levels."""
    if cells.dtype != object:
        return True
    if cells.size and isinstance(cells.flat[0], str):
        return False
    present = cells[~blanks_among(cells)]
    kinds = set(map(type, present))
    if kinds <= {bool, np.bool_}:
        return present.size == cells.size
    return all(issubclass(kind, numbers.Number | np.bool_) for kind in kinds)


def as_numbers(cells: np.ndarray, what: str) -> np.ndarray:
    """The cells as booleans, int64 or float64, with NaN for a blank and days for a time. `what` names them."""
    if holds_times(cells):
        return _in_days(cells)
    if cells.dtype == object:
        blank = blanks_among(cells)
        for position in np.argwhere(~blank) if not holds_numbers(cells) else ():
            if not isinstance(cell := cells[tuple(position)], numbers.Number | np.bool_):
                raise ValueError(f"{what} must hold numbers, but row {position[0]} is {cell!r}.")
        return np.where(blank, np.nan, cells).astype(np.float64)
    if cells.dtype.kind not in "biuf":
        kind = "Complex" if cells.dtype.kind == "c" else cells.dtype.name
        raise ValueError(f"{what} must hold real numbers. {kind} data not supported.")
    if cells.dtype.kind == "b":
        return cells
    return cells.astype(np.int64 if np.can_cast(cells.dtype, np.int64) else np.float64, copy=False)


def require_finite(values: np.ndarray, what: str, remedy: str) -> None:
    """Refuse a blank or infinite value, naming its row."""
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        position = tuple(np.argwhere(np.atleast_1d(~finite))[0])
        raise not_finite(what, int(position[0]), np.atleast_1d(values)[position], remedy)


def not_finite(what: str, row: int, value: float, remedy: str) -> ValueError:
    """The error for a blank or infinite value."""
    return ValueError(f"{what} is {'blank (NaN)' if np.isnan(value) else 'infinite'} in row {row}. {remedy}")


def level_of(cell: Any) -> Hashable:
    """The one form of a cell's value: 3.0 is 3, a date is a Timestamp in UTC, and every kind of blank is `BLANK`."""
    if type(cell) is int:
        return cell
    if isinstance(cell, str):
        return str.__str__(cell) if cell.strip() else BLANK
    if isinstance(cell, TIMES):
        return _time_level(cell)
    if isinstance(cell, np.generic):
        cell = cell.item()
    if cell is None or (cell == cell) is not True:  # NaN differs from itself, and pandas.NA gives NA
        return BLANK
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _time_level(cell: Any) -> Hashable:
    import pandas as pd

    if pd.isna(cell):
        return BLANK
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(cell)
    moment = pd.Timestamp(cell)
    return moment.tz_convert(None) if moment.tz else moment


def _in_order(levels: set[Hashable], categories: Any = ()) -> tuple[Hashable, ...]:
    """The levels in the order of `categories`, if it has them all. Otherwise numbers, durations, then the rest as text.

    The blank comes last.
    """
    if len(categories):
        declared = dict.fromkeys(level for level in map(level_of, cells_of(categories)) if level is not BLANK)
        if levels <= {*declared, BLANK}:
            return tuple(level for level in (*declared, BLANK) if level in levels)

    def rank(level: Any) -> tuple[Any, ...]:
        if isinstance(level, numbers.Real):
            return 0, level
        return (1, level) if isinstance(level, datetime.timedelta) else (3 if level is BLANK else 2, str(level))

    return tuple(sorted(levels, key=rank))


def levels_in(cells: np.ndarray, categories: Any = ()) -> tuple[Hashable, ...]:
    """The distinct values, in an order that depends only on them and on any `categories` that their type declares."""
    if cells.dtype.kind in "iu" and not len(categories):
        return tuple(_distinct(cells)[0].tolist())
    distinct = _first_of_each(cells.tolist()) if cells.dtype == object else np.unique(cells)
    return _in_order(set(map(level_of, distinct)), categories)


def require_exact_ids(name: Hashable, cells: np.ndarray) -> None:
    """Refuse long ids that arrive as floats, as pandas reads them beside a blank."""
    if may_be_rounded(cells):
        raise ValueError(
            f"Column {name!r} holds ids as floats, which at their size have lost their last digits. Read it as "
            'integers that allow blanks, with dtype="Int64", or as text.'
        )


class NestedCell(ValueError, TypeError):
    """A cell holds a list or the like. Bad input is a ValueError here, and scikit-learn expects a TypeError."""


def _first_of_each(cells: list[Any]) -> dict[Any, None]:
    try:
        return dict.fromkeys(cells)
    except TypeError:
        row = next(row for row, cell in enumerate(cells) if not isinstance(cell, Hashable))
        raise NestedCell(
            f"Row {row} holds {cells[row]!r}, but each cell of an argument must be a string or a number."
        ) from None


def _distinct(cells: np.ndarray) -> tuple[Any, np.ndarray]:
    """The distinct cells, and each cell's place among them."""
    if cells.dtype == object:
        listed = cells.tolist()
        distinct = {cell: number for number, cell in enumerate(_first_of_each(listed))}
        return distinct, np.fromiter(map(distinct.__getitem__, listed), np.int64, len(listed))
    if cells.dtype.kind == "i" and len(cells) > LEAST_TO_COUNT:
        least = int(cells.min())
        if int(cells.max()) - least < COUNTERS_PER_CELL * len(cells):
            offsets = cells.astype(np.int64, copy=False) - least
            is_present = np.bincount(offsets) > 0
            return least + np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[offsets]
    return np.unique(cells, return_inverse=True)


@dataclass(frozen=True)
class Column:
    """What fitting learned of a column: its levels if it has any, otherwise the shape of one row's numbers."""

    name: Hashable
    levels: tuple[Hashable, ...] | None = None
    row_shape: tuple[int, ...] | None = ()  # None for a lone number in a dict, which all rows share
    is_group: bool = False
    allows_blanks: bool = False  # among its numbers, as NaN
    allows_infinities: bool = False
    is_feature: bool = True  # False for one that a likelihood reads only by name. A group is never a feature.
    shows_values: bool = False  # whether a likelihood gets its levels' values. If not, a group is bare codes.

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        levels = self.levels or ()
        forms = map(level_of, levels) if levels and _is_time(levels[0]) else levels
        return {level: code for code, level in enumerate(forms)}

    @cached_property
    def _spellings(self) -> dict[str, Hashable]:
        return {spelling_of(level): level for level in self.levels or () if level is not BLANK}

    @cached_property
    def level_numbers(self) -> np.ndarray | None:
        """The levels as numbers, with days for dates and NaN for the blank, or None if any is text."""
        cells = cells_of(list(self.levels or ()))
        return as_numbers(cells, f"Column {self.name!r}") if cells.ndim == 1 and holds_numbers(cells) else None

    @property
    def makes_features(self) -> bool:
        return self.is_feature and not self.is_group and self.row_shape is not None

    @property
    def level_names(self) -> list[Any]:
        return [BLANK_NAME if level is BLANK else level for level in self.levels or ()]

    @property
    def n_features(self) -> int:
        if not self.makes_features:
            return 0
        return math.prod(self.row_shape or ()) if self.levels is None else len(self.levels)

    @cached_property
    def feature_names(self) -> list[str]:
        if not self.makes_features:
            return []
        if self.levels is not None:
            return [f"{self.name}={level}" for level in self.level_names]
        return [f"{self.name}{list(index) if index else ''}" for index in np.ndindex(self.row_shape or ())]

    def numbers(self, cells: np.ndarray) -> np.ndarray:
        """The cells as numbers, checked against what fitting learned."""
        return self.numbers_and_blanks(cells, self.allows_blanks)[0]

    def numbers_and_blanks(self, cells: np.ndarray, allows_blanks: bool) -> tuple[np.ndarray, bool]:
        """The same, and whether the check let any blank through."""
        values = cells if cells.dtype == np.float64 else as_numbers(cells, f"Column {self.name!r}")
        has_blanks = not self.allows_infinities and values.dtype.kind == "f" and not np.isfinite(values).all()
        if has_blanks:
            checked = np.where(np.isnan(values), 0, values) if allows_blanks else values
            require_finite(checked, f"Column {self.name!r}", FILL_IN)
        if self.row_shape is not None and values.shape[1:] != self.row_shape:
            raise ValueError(f"Rows of column {self.name!r} have shape {values.shape[1:]}; expected {self.row_shape}.")
        return values, has_blanks

    def codes(self, cells: np.ndarray) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        """Each cell's place among the levels, and the unseen levels, whose codes follow those of the known ones."""
        if holds_times(cells) and self.levels and isinstance(self.levels[0], numbers.Real):
            cells = _in_days(cells)  # as files of format 1 hold such levels
        distinct, which = _distinct(cells)
        levels = [level_of(cell) for cell in distinct]
        known, unseen = self._codes, _in_order({level for level in levels if level not in self._codes})
        if unseen:
            known = known | {level: len(known) + number for number, level in enumerate(unseen)}
            if self.is_group:
                require_exact_ids(self.name, cells)
        return np.array([known[level] for level in levels], np.int64)[which], unseen

    def extended(self, levels: Sequence[Hashable]) -> Column:
        """The column with any new levels placed after the known ones, which keep their codes."""
        new = [level for level in levels if level not in self._codes]
        return replace(self, levels=(*(self.levels or ()), *new)) if new else self

    def joined(self, levels: Sequence[Hashable], categories: Any = ()) -> Column:
        """The column with any new levels, placed as one fit to every row would, unless that reorders the known ones."""
        if (extended := self.extended(levels)) is self:
            return self
        ordered = _in_order(set(extended.levels or ()), categories)
        keeps_order = tuple(level for level in ordered if level in self._codes) == (self.levels or ())
        return replace(self, levels=ordered) if keeps_order else extended

    def require_new(self, levels: Iterable[Hashable], are_learned: bool = True) -> None:
        """Refuse a level that is a known one spelled another way or, if they `are_learned`, another of themselves."""
        met: dict[str, Hashable] = {}
        for level in levels:
            if level is not BLANK and level not in self._codes:
                spelling = spelling_of(level)
                if (other := self._spellings.get(spelling, met.get(spelling))) is not None:
                    raise respelled(f"Column {self.name!r}", level, other)
                if are_learned:
                    met[spelling] = level
