"""One column of a user's data, read as numbers or as levels."""

import datetime
import math
import numbers
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np

from bayesml.errors import listing

BLANK = None  # the level of every missing or empty cell
FILL_IN = "Fill such cells in (for example with sklearn.impute.SimpleImputer), or drop the rows."

# Integer ids are counted, not sorted, which saves about 15% of a MAP factorization.
LEAST_TO_COUNT = 1000  # cells. Fewer are sorted in next to no time.
COUNTERS_PER_CELL = 4  # ids that are spread more thinly would take longer to scan than to sort

# Text is refused only on strong signs of a mistake, which a few rows or levels cannot give.
ID_ROWS, ID_SHARE = 100, 0.9  # with so many rows, and this share of them distinct, it is an id
UNPARSED_LEVELS = 20  # so many that all look like numbers or dates were not meant as levels,
MAX_STRAYS = 2  # even with this many marks among them, like "?" and "n/a"


def cells_of(values: Any) -> np.ndarray:
    """A series, list or array as NumPy. Text and categories come back as objects; dates as days since 1970."""
    return in_days(typed_cells(values))


def typed_cells(values: Any) -> np.ndarray:
    """A series, list or array as NumPy, with dates and durations in NumPy's own types."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    if nw.dependencies.is_pandas_series(values):
        values = values.dt.tz_convert(None) if getattr(values.dtype, "tz", None) else values.values
    elif not isinstance(values, np.ndarray | list) and nw.dependencies.is_into_series(values):
        values = nw.from_native(values, series_only=True).to_numpy()
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.nan, values.data.astype(object))
    cells = np.asarray(values)
    if cells.dtype.kind in "US":
        cells = np.array(values, dtype=object)  # from the source: NumPy has turned its NaN into "nan"
    return _with_times(cells) if cells.dtype == object and cells.ndim < 2 else cells


def _with_times(cells: np.ndarray) -> np.ndarray:
    """Objects as NumPy's dates or durations, if that is what the first of them is."""
    first = next((cell for cell in cells.flat if _level_of(cell) is not BLANK), None)
    if not isinstance(first, datetime.date | datetime.timedelta) and type(first).__name__ != "Period":
        return cells
    import pandas as pd

    if isinstance(first, datetime.timedelta):
        return pd.to_timedelta(cells.ravel()).to_numpy().reshape(cells.shape)
    dates = pd.to_datetime([getattr(cell, "start_time", cell) for cell in cells.flat], utc=True)
    return dates.tz_convert(None).to_numpy().reshape(cells.shape)


def in_days(cells: np.ndarray) -> np.ndarray:
    """Dates as days since 1970, durations as days, and any other cells as they are."""
    if cells.dtype.kind not in "mM":
        return cells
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
    """The cells as booleans, int64 or float64, with NaN for a blank. `what` names them in an error."""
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


def _level_of(cell: Any) -> Hashable:
    """The one spelling of a cell's value: 3.0 is 3, and every kind of blank is `BLANK`."""
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, str):
        return cell if cell.strip() else BLANK
    if cell is None or (cell == cell) is not True:  # NaN and NaT differ from themselves, and pandas.NA gives NA
        return BLANK
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _in_order(levels: set[Hashable]) -> tuple[Hashable, ...]:
    """The levels sorted: numbers, then the rest as text, then the blank."""

    def rank(level: Any) -> tuple[Any, ...]:
        return (0, level) if isinstance(level, numbers.Real) else (2 if level is BLANK else 1, str(level))

    return tuple(sorted(levels, key=rank))


def levels_in(cells: np.ndarray) -> tuple[Hashable, ...]:
    """The distinct values, in an order that depends on the values alone."""
    if cells.dtype.kind in "iu":
        return tuple(_distinct(cells)[0].tolist())
    return _in_order(set(map(_level_of, _first_of_each(cells.tolist()) if cells.dtype == object else np.unique(cells))))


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


_NUMBER, _DATE = re.compile(r"\s*[-+]?\d*\.?\d+\s*"), re.compile(r"\d{4}-\d\d-\d\d")


def require_true_levels(name: Hashable, levels: Sequence[Hashable], n_rows: int) -> None:
    """Refuse text that is an id, or numbers or dates that were not parsed."""
    if n_rows >= ID_ROWS and len(levels) > ID_SHARE * n_rows:
        raise ValueError(
            f"Column {name!r} is text, and nearly every row has its own value ({listing(levels[-2:])}, ...). Drop it "
            "if it is an id, convert it if it holds numbers or dates, or make it categorical to keep these levels."
        )
    if len(texts := [str(level) for level in levels if level is not BLANK]) < UNPARSED_LEVELS:
        return
    strays = [text for text in texts if not _NUMBER.fullmatch(text)]
    remedy = "or make it categorical to keep its levels"
    if 0 < len(strays) <= MAX_STRAYS:
        raise ValueError(
            f"Column {name!r} is text, but holds numbers except for {listing(strays)}. Convert it with "
            f'pd.to_numeric(..., errors="coerce"), {remedy}.'
        )
    if all(map(_DATE.match, texts)):
        raise ValueError(f"Column {name!r} holds dates as text. Convert it with pd.to_datetime, {remedy}.")


@dataclass(frozen=True)
class Column:
    """What fitting learned of a column: its levels if it has any, otherwise the shape of one row's numbers."""

    name: Hashable
    levels: tuple[Hashable, ...] | None = None
    row_shape: tuple[int, ...] | None = ()  # None for a lone number in a dict, which all rows share
    is_group: bool = False
    allows_blanks: bool = False  # among its numbers, as NaN
    allows_infinities: bool = False

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        return {level: code for code, level in enumerate(self.levels or ())}

    @property
    def level_names(self) -> list[Any]:
        return ["(blank)" if level is BLANK else level for level in self.levels or ()]

    @property
    def n_features(self) -> int:
        if self.is_group or self.row_shape is None:
            return 0
        return math.prod(self.row_shape) if self.levels is None else len(self.levels)

    @property
    def feature_names(self) -> list[str]:
        if self.is_group or self.row_shape is None:
            return []
        if self.levels is not None:
            return [f"{self.name}={level}" for level in self.level_names]
        return [f"{self.name}{list(index) if index else ''}" for index in np.ndindex(self.row_shape)]

    def numbers(self, cells: np.ndarray) -> np.ndarray:
        """The cells as numbers, checked against what fitting learned."""
        values = cells if cells.dtype == np.float64 else as_numbers(cells, f"Column {self.name!r}")
        if not self.allows_infinities:
            checked = np.where(np.isnan(values), 0, values) if self.allows_blanks else values
            require_finite(checked, f"Column {self.name!r}", FILL_IN)
        if self.row_shape is not None and values.shape[1:] != self.row_shape:
            raise ValueError(f"Rows of column {self.name!r} have shape {values.shape[1:]}; expected {self.row_shape}.")
        return values

    def codes(self, cells: np.ndarray) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        """Each cell's place among the levels, and the unseen levels, whose codes follow those of the known ones."""
        distinct, which = _distinct(cells)
        levels = [_level_of(cell) for cell in distinct]
        known, unseen = self._codes, _in_order({level for level in levels if level not in self._codes})
        if unseen:
            self._refuse_retyped(unseen)
            known = known | {level: len(known) + number for number, level in enumerate(unseen)}
        return np.array([known[level] for level in levels], np.int64)[which], unseen

    def extended(self, levels: Sequence[Hashable]) -> Column:
        """The column with any new levels placed after the known ones, which keep their codes."""
        new = [level for level in levels if level not in self._codes]
        Column._refuse_retyped(self, new)  # this class's check, even where a subclass has its own for prediction
        return replace(self, levels=(*(self.levels or ()), *new)) if new else self

    def joined(self, levels: Sequence[Hashable]) -> Column:
        """The column with any new levels, all in the order that one fit to every row would give."""
        extended = self.extended(levels)
        return self if extended is self else replace(self, levels=_in_order(set(extended.levels or ())))

    def _refuse_retyped(self, unseen: Sequence[Hashable]) -> None:
        """Refuse a new level that is a known one in another type, like "1" after 1."""
        if len({type(level) for level in (*self._codes, *unseen)} - {type(BLANK)}) < 2:
            return
        spelled = {str(level): level for level in self._codes if level is not BLANK}
        if retyped := [level for level in unseen if level is not BLANK and str(level) in spelled]:
            raise ValueError(
                f"Column {self.name!r} holds {listing(retyped)} where the training data had "
                f"{listing(spelled[str(level)] for level in retyped)}. Give the column the type that it had then."
            )
