"""How naive Bayes reads the columns of a table: as numbers, counts, levels, flags or bins."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesml.data.columns import BLANK, Column, blanks_among, holds_numbers, levels_in, require_exact_ids
from bayesml.data.moments import LEAST_VARIANCE, Moments, require_squarable
from bayesml.data.spelling import require_true_levels
from bayesml.data.table import Table
from bayesml.errors import listing
from bayesml.numerics.shards import refuse_if_sharded

FAMILIES = ("gaussian", "categorical", "bernoulli", "poisson", "binned")
BINS = 10  # deciles: more would follow a density more closely, with fewer rows in each


@dataclass(frozen=True)
class BinnedColumn(Column):
    """Numbers, read as the bin that each falls in. A blank has a code beyond the bins."""

    edges: tuple[float, ...] = ()

    def codes(self, cells: np.ndarray) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        values = self.numbers(cells)
        return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values)), ()


@dataclass(frozen=True)
class FlagColumn(Column):
    """A column whose levels are 0 and 1, whether or not both occur."""

    levels: tuple[Hashable, ...] | None = (0, 1)

    def codes(self, cells: np.ndarray) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        codes, unseen = super().codes(cells)
        if others := [level for level in unseen if level is not BLANK]:
            raise ValueError(
                f"Column {self.name!r} is Bernoulli, so it takes 0, 1 or a blank; it has {listing(others)}."
            )
        return codes, unseen


def read_families(families: Any, names: list[Hashable], is_positional: bool) -> dict[Hashable, Any]:
    """The user's `families` argument by column name. Each is a family's name, a list of bin edges, or None."""
    given = families if isinstance(families, Mapping) else dict.fromkeys(names, families)
    given = {f"x{name}" if is_positional and not isinstance(name, str) else name: kind for name, kind in given.items()}
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"families names {listing(unknown)}, but the columns of X are {listing(names, 20)}.")
    given = {name: kind.lower() if isinstance(kind, str) else kind for name, kind in given.items()}
    if unknown := [kind for kind in given.values() if isinstance(kind, str) and kind not in FAMILIES]:
        raise ValueError(f"A family must be one of {listing(FAMILIES)}, or a list of bin edges; got {unknown[0]!r}.")
    return given


def learn_column(name: Hashable, cells: np.ndarray, family: Any, categories: Any) -> Column:
    """The column that reads these cells as the family asks, or for None as their type suggests.

    `categories` are those that a categorical type declares, and None for any other type.
    """
    is_categorical = categories is not None
    if family is None:
        is_flag = cells.dtype == bool or (cells.dtype == object and set(map(type, cells)) <= {bool, np.bool_})
        family = "categorical" if is_categorical or is_flag or not holds_numbers(cells) else "gaussian"
        if not is_categorical and not holds_numbers(cells):
            require_true_levels(name, levels_in(cells), len(cells))
    numeric = Column(name, allows_blanks=True)
    if not isinstance(family, str) or family == "binned":
        edges = np.unique(_quantile_edges(numeric, cells) if isinstance(family, str) else np.asarray(family, float))
        bins = tuple(f"({low:.6g}, {high:.6g}]" for low, high in itertools.pairwise([-np.inf, *edges, np.inf]))
        return BinnedColumn(name, bins, allows_blanks=True, edges=tuple(edges))
    if family == "bernoulli":
        return FlagColumn(name)
    if family != "categorical":
        return numeric
    if cells.dtype != object and blanks_among(cells).any():
        require_exact_ids(name, cells)
    return with_new_levels(Column(name, ()), cells, categories)


def _quantile_edges(column: Column, cells: np.ndarray) -> np.ndarray:
    """The edges of bins that hold equal shares of these numbers."""
    refuse_if_sharded('The family "binned", unless it is given as a list of edges,')
    values = column.numbers(cells).astype(float)
    values = values[~np.isnan(values)]
    edges = np.quantile(values, np.arange(1, BINS) / BINS, method="inverted_cdf") if len(values) else values
    return edges[edges < values.max(initial=-np.inf)]


def with_new_levels(column: Column, cells: np.ndarray, categories: Any) -> Column:
    """A categorical column with any new levels among these cells. A blank is no level, and other columns are fixed."""
    if type(column) is not Column or column.levels is None:
        return column
    new = [level for level in column.codes(cells)[1] if level is not BLANK]
    if categories is None:
        column.require_new(new)
    return column.joined(new, () if categories is None else categories)


def side_by_side(X: Table, columns: Sequence[Hashable]) -> np.ndarray:
    """Some numeric columns as one matrix, with NaN for a blank."""
    arrays = dict(zip(X.names, X.arrays, strict=True))
    return np.array([arrays[name] for name in columns], float).T


def with_column(X: Table, name: Hashable, values: np.ndarray) -> Table:
    """The table with one column's numbers or codes replaced."""
    arrays = dict(zip(X.names, X.arrays, strict=True)) | {name: values}
    return replace(X, arrays=tuple(arrays.values()))


def require_measurable(X: Table, columns: Sequence[Hashable], mean: np.ndarray, variance: np.ndarray) -> None:
    """Refuse a Gaussian column whose variance, over all classes and batches, has overflowed or underflowed."""
    for place in np.flatnonzero(~((variance >= LEAST_VARIANCE) & (variance < np.inf))).tolist():
        _require_squarable_column(X, columns[place], mean[[place]], variance[[place]])


def _require_squarable_column(X: Table, name: Hashable, mean: np.ndarray, variance: np.ndarray) -> None:
    values = side_by_side(X, [name])
    moments = Moments(len(values), mean, variance)
    require_squarable(values[~np.isnan(values), None], moments, lambda _: f"Column {name!r}")


def read_counts(X: Table, columns: Sequence[Hashable]) -> np.ndarray:
    """Some Poisson columns as one matrix, if they hold only counts and blanks."""
    values = side_by_side(X, columns)
    if (is_bad := (values < 0) | (values > np.floor(values))).any():
        row, column = np.argwhere(is_bad)[0].tolist()
        raise ValueError(
            f"Column {columns[column]!r} is Poisson, so it takes counts; row {row} is {values[row, column]:g}."
        )
    return values
