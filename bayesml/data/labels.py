"""The labels in a classifier's `y`, and its classes."""

import functools
from collections.abc import Hashable
from typing import Any

import narwhals as nw
import numpy as np

from bayesml.data.columns import BLANK, Column, categories_of, cells_of, holds_times, level_of, levels_in
from bayesml.errors import listing
from bayesml.numerics.shards import gathered, has_peers

MAX_FRACTIONAL_LABELS = 20  # a `y` with more values than this, some of them fractions, is a measurement


def one_column(y: np.ndarray) -> np.ndarray:
    """`y` as a vector, from a vector or a single column."""
    if y.ndim > 1 and y.shape[1:] != (1,):
        raise ValueError(f"y must hold one value for each row; its shape is {y.shape}.")
    return y.ravel()


def labels_of(classes: np.ndarray) -> list[Any]:
    """The classes as Python's values. `tolist` alone would make integers of dates in nanoseconds."""
    cells = cells_of(classes)
    return list(map(level_of, cells)) if holds_times(cells) else cells.tolist()


def class_codes(classes: np.ndarray, y: Any, are_exact: bool = False) -> np.ndarray:
    """Each label's place among `classes`, or a place beyond them for a label that training lacked.

    Unless labels `are_exact` or categorical, one that is a class spelled another way is refused.
    """
    column = Column("y", tuple(labels_of(classes)))
    codes, unseen = column.codes(cells_of(y).ravel())
    if not are_exact and categories_of(y) is None:
        column.require_new(unseen, are_learned=False)
    return codes


def classes_in(y: Any, cells: np.ndarray, kept: np.ndarray | None, known: np.ndarray | None) -> np.ndarray:
    """The sorted classes among the `cells` of `y` that all shards have kept, with any that are `known` already."""
    cells = one_column(cells)
    levels, is_plain = levels_in(cells if kept is None else cells[kept]), categories_of(y) is None
    if BLANK in levels:
        row = np.argmax(Column("y", (BLANK,)).codes(cells)[0] == 0)
        raise ValueError(f"y is blank in row {row}. Drop the rows that have no label.")
    if has_peers():
        levels = functools.reduce(Column.joined, gathered(levels), Column("y", ())).levels or ()
        cells = cells_of(np.array(levels, object))
    earlier = Column("y", () if known is None else levels_in(known))
    if is_plain:
        earlier.require_new(levels)
    if known is not None and len(known):
        cells = np.concatenate([known, cells], dtype=None if known.dtype.kind == cells.dtype.kind else object)
        levels = earlier.joined(levels).levels or ()
    if not levels:
        raise ValueError("X has no rows.")
    if len(levels) < 2 and known is None:
        raise ValueError(f"A classifier needs two classes or more, but y has {len(levels)} class: {listing(levels)}.")
    if len(levels) > MAX_FRACTIONAL_LABELS and any(isinstance(level, float) for level in levels):
        raise ValueError(f"y is continuous ({listing(levels, 3)}): a classifier needs labels. Use a regression model.")
    return _as_times(levels, cells.dtype, y) if holds_times(cells) else _as_array(levels, cells.dtype)


def _as_array(levels: tuple[Hashable, ...], dtype: np.dtype) -> np.ndarray:
    if dtype.kind != "O":
        return np.array(levels, dtype)
    classes = np.array(levels, None if len(set(map(type, levels))) == 1 and not isinstance(levels[0], str) else object)
    return classes if classes.tolist() == list(levels) else np.array(levels, object)  # integers too long for one type


def _as_times(levels: tuple[Any, ...], dtype: np.dtype, y: Any) -> np.ndarray:
    """Dates or durations in the unit of `y`, and in its time zone if it has one."""
    first = next(iter(y), None) if isinstance(y, list | np.ndarray) or nw.dependencies.is_pandas_like_series(y) else y
    if zone := getattr(first, "tzinfo", None):
        return np.array([level.tz_localize("UTC").tz_convert(zone) for level in levels], object)
    return np.array([level.to_numpy() for level in levels], dtype)
