"""The outcomes in `y`: several by name, and one that never varies."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import narwhals as nw
import numpy as np

from bayesml.data.columns import as_numbers, require_finite
from bayesml.data.dataset import Dataset
from bayesml.data.labels import one_column
from bayesml.data.source import read_source
from bayesml.errors import listing, warn_at_caller
from bayesml.numerics.shards import has_peers


def has_names(y: Any) -> bool:
    """Whether `y` is a dict or a data frame."""
    return isinstance(y, Mapping) or nw.dependencies.is_into_dataframe(y)


def names_in(y: Any) -> list[Hashable]:
    """The names of the columns of `y`, if it has any."""
    return list(read_source(y).cells or ()) if has_names(y) else []


def count_targets(y: Any) -> int:
    """The number of rows in any `y`."""
    return max(map(np.size, y.values()), default=0) if isinstance(y, Mapping) else len(y)


def outcome_columns(y: Any, names: Collection[str]) -> dict[Hashable, np.ndarray]:
    """These outcomes as numbers, in the order in which `y` has them. Its other columns are ignored."""
    if not has_names(y):
        raise ValueError(f"The model has the outcomes {listing(names)}, so y must be a dict or a data frame of them.")
    cells = read_source(y).cells or {}
    if missing := [name for name in names if name not in cells]:
        raise ValueError(f"The likelihood has the outcome {listing(missing)}, but y has only {listing(cells, 20)}.")
    columns = {name: _numbers(name, values) for name, values in cells.items() if name in names}
    if len(lengths := {len(values): name for name, values in columns.items()}) > 1:
        found = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(f"The outcomes must have the same number of rows: {found}.")
    return columns


def _numbers(name: Hashable, cells: np.ndarray) -> np.ndarray:
    values = as_numbers(one_column(np.atleast_1d(cells)), f"The outcome {name!r}").astype(np.float64)
    require_finite(values, f"The outcome {name!r}", "Drop the rows that lack an outcome.")
    return values


def side_by_side(columns: Mapping[Any, np.ndarray]) -> np.ndarray:
    """The outcomes as a likelihood scores them: as (rows, outcomes), in the order of their names."""
    return np.column_stack([columns[name] for name in sorted(columns)])


def constant_outcome(data: Dataset) -> str:
    """A sentence that says so, if an outcome is the same number in all of several rows. Otherwise it is empty."""
    if data.n_rows < 2 or data.classes is not None or has_peers():  # one shard does not speak for the others
        return ""
    names = sorted(data.schema.outcomes)
    for name, values in zip(map(repr, names), data.targets.T, strict=True) if names else [("y", data.targets)]:
        if values.min() == values.max():
            return f"{name} is constant: it is {values.min():g} in every row."
    return ""


def warn_if_constant(data: Dataset) -> None:
    """Warn where a noise is to be learned from a `y` that has none."""
    if cause := constant_outcome(data):
        remedy = "So no noise can be learned, and the error bars have no width. Check that y is the right column."
        warn_at_caller(f"{cause} {remedy}", UserWarning)
