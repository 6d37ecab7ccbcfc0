"""The folds and nested training subsets that all the arms of an experiment share."""

import numbers
from collections.abc import Mapping, Sequence, Sized
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import scipy.sparse as sp
from sklearn import model_selection

from bayesml.data.columns import Column, cells_of, levels_in


class TrainTestSplit(NamedTuple):
    """The numbers of the rows that train, and of those held out, in one fold at one training size."""

    fold: int
    train_size: int
    train: np.ndarray
    test: np.ndarray


def has_rows(column: Any) -> bool:
    """Whether an entry of a dict of columns has a value for each row, and not one for all."""
    return isinstance(column, Sized) and not isinstance(column, str | bytes) and getattr(column, "ndim", 1) > 0


def _codes_of(cells: np.ndarray) -> np.ndarray:
    return Column("y", levels_in(cells.ravel())).codes(cells.ravel())[0]


def rows_of(data: Any, rows: np.ndarray) -> Any:
    """Some rows of a user's `X` or `y`, of the same type."""
    if isinstance(data, Mapping):
        return {name: rows_of(column, rows) if has_rows(column) else column for name, column in data.items()}
    if hasattr(data, "to_pylist"):  # Arrow's tables, batches and arrays
        return data.take(rows)
    if isinstance(data, Sequence):
        return [data[row] for row in rows]
    if nw.dependencies.is_into_dataframe(data) or nw.dependencies.is_into_series(data):
        return nw.from_native(data, allow_series=True)[rows].to_native()
    return data if data is None else (data.tocsr() if sp.issparse(data) else data)[rows]


def make_splits(
    y: Any, is_classification: bool, train_sizes: Sequence[float] | None, cv: Any, groups: Any, seed: int
) -> list[TrainTestSplit]:
    """Each fold at each training size. A fold's smaller training sets lie inside its larger ones."""
    cells = cells_of(y)
    strata = _codes_of(cells) if is_classification else np.zeros(len(cells), int)
    if groups is not None and (ids := cells_of(groups)).dtype.kind not in "iu":  # integers may number folds
        groups = _codes_of(ids)
    if isinstance(cv, numbers.Integral):
        kind = ("Stratified" if is_classification else "") + ("KFold" if groups is None else "GroupKFold")
        cv = getattr(model_selection, kind)(cv, shuffle=True, random_state=seed)
    target, rows = strata if is_classification or cells.dtype == object else cells, np.arange(len(cells))
    parts = model_selection.check_cv(cv).split(np.empty((len(cells), 0)), target, groups)
    folds = [(rows[train], rows[test]) for train, test in parts]  # a user's folds may be masks or lists
    if train_sizes is None:
        usual_size = round(np.mean([len(train) for train, _ in folds]))
        return [TrainTestSplit(number, usual_size, train, test) for number, (train, test) in enumerate(folds)]
    sizes, rng = _read_sizes(train_sizes, min(len(train) for train, _ in folds)), np.random.default_rng(seed)
    orders = [_balanced_order(rng.permutation(train), strata) for train, _ in folds]
    return [TrainTestSplit(k, n, np.sort(order[:n]), folds[k][1]) for n in sizes for k, order in enumerate(orders)]


def _read_sizes(train_sizes: Sequence[float], available: int) -> list[int]:
    """A user's counts or shares of the `available` rows, as distinct counts in rising order."""
    sizes = [
        round(size * available) if isinstance(size, float) and size <= 1 else size
        for size in np.ravel(np.array(train_sizes, object))
    ]
    if not sizes or not all(1 <= size <= available and size == int(size) for size in sizes):
        raise ValueError(
            f"train_sizes must be counts from 1 to {available}, the rows in the smallest training fold, or shares "
            f"up to 1.0; got {train_sizes!r}."
        )
    return sorted(set(map(int, sizes)))


def _balanced_order(rows: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """An order in which every prefix has the classes in proportion, starting with one row of each."""
    progress = np.empty(len(rows))
    for stratum in np.unique(strata[rows]):
        members = strata[rows] == stratum
        progress[members] = np.arange(members.sum()) / members.sum()
    return rows[np.argsort(progress, kind="stable")]
