"""The intake for a fit: `X`, `y` and the weights, checked against each other."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesml.core.columns import BLANK, Column, as_numbers, cells_of, levels_in, require_finite
from bayesml.core.errors import listing
from bayesml.core.features import Features
from bayesml.core.schema import Schema, Source, read_source
from bayesml.core.table import Rows, Table, feature_matrix, require_matrix, take_rows

CLASSES = "classes"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Encoded training rows. Rows of weight zero are gone; `kept` gives the user's numbers of those that remain."""

    schema: Schema
    X: Rows
    y: np.ndarray | None
    weights: np.ndarray | None = None
    classes: np.ndarray | None = None
    kept: np.ndarray | None = None
    tallies: dict[str, Any] = field(default_factory=dict)  # sufficient statistics, once an engine has counted them

    @property
    def axes(self) -> dict[Hashable, list[Any]]:
        return self.schema.axes | ({} if self.classes is None else {CLASSES: self.classes.tolist()})

    @property
    def n_rows(self) -> int:
        return 0 if self.y is None else len(self.y)

    def row_number(self, row: int) -> int:
        return int(row if self.kept is None else self.kept[row])

    @cached_property
    def features(self) -> Features:
        """The rows as one matrix, measured once for all the steps of a linear fit."""
        return Features.measure(feature_matrix(self.X), self.weights, self.schema)


def read_dataset(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    groups: Collection[Hashable] = (),
    labels: bool = False,
    ragged: bool = False,
    learn_schema: Callable[[Source, np.ndarray | None], Schema] | None = None,
    known_classes: np.ndarray | None = None,
) -> Dataset:
    """With `labels`, `y` holds classes of any type. With `ragged`, the columns and `y` may differ in length.

    In a stream, `known_classes` are those met so far, and a batch may hold a single class.
    """
    source = read_source(X)
    if y is None:
        if sample_weight is not None:
            raise ValueError("sample_weight needs y.")
        schema = Schema.learn(source, groups)
        return Dataset(schema, schema.encode(source, ragged)[0], None)
    targets = np.atleast_1d(cells_of(y))
    if not ragged:
        _require_rows(source, len(targets))
    weights = _read_weights(sample_weight, len(targets))
    kept = None if weights is None or weights.all() else np.flatnonzero(weights)
    schema = learn_schema(source, kept) if learn_schema else Schema.learn(source, groups, kept)
    rows, _ = schema.encode(source, ragged)
    classes = _classes_in(targets, kept, known_classes) if labels else None
    targets = read_targets(targets, classes, kept)
    if weights is not None and kept is not None:
        rows, targets, weights = take_rows(rows, kept), targets[kept], weights[kept]
    return Dataset(schema, rows, targets, weights, classes, kept)


def read_features(X: Any, y: Any, sample_weight: Any, labels: bool, **options: Any) -> Dataset:
    """For a model of one target from a matrix of features."""
    data = read_dataset(X, y, sample_weight, labels=labels, **options)
    assert data.y is not None
    shape = data.X.shape if isinstance(data.X, Table) else require_matrix(data.X).shape
    if not all(shape):
        raise ValueError(
            f"X has {shape[0]} rows and {shape[1]} feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    return replace(data, y=one_column(data.y))


def read_targets(y: Any, classes: np.ndarray | None, kept: np.ndarray | None = None) -> np.ndarray:
    """`y` as float64: the values themselves, or each label's place among the classes."""
    cells = np.atleast_1d(cells_of(y))
    if classes is None:
        values = as_numbers(cells, "y").astype(np.float64)
        require_finite(values, "y", "Drop the rows that have no target.")
        return values
    codes, _ = Column("y", levels_in(classes)).codes(one_column(cells))
    unknown = np.flatnonzero(codes >= len(classes))
    if len(unknown := unknown if kept is None else np.intersect1d(unknown, kept)):
        label = cells.ravel()[unknown[:1]].tolist()[0]
        raise ValueError(f"y is {label!r} in row {unknown[0]}, but the classes are {listing(classes.tolist())}.")
    return codes.astype(np.float64)


def one_column(y: np.ndarray) -> np.ndarray:
    if y.ndim > 1 and y.shape[1:] != (1,):
        raise ValueError(f"y must hold one value for each row; its shape is {y.shape}.")
    return y.ravel()


def _classes_in(cells: np.ndarray, kept: np.ndarray | None, known: np.ndarray | None) -> np.ndarray:
    cells = one_column(cells)
    levels = levels_in(cells if kept is None else cells[kept])
    if BLANK in levels:
        row = np.argmax(Column("y", (BLANK,)).codes(cells)[0] == 0)
        raise ValueError(f"y is blank in row {row}. Drop the rows that have no label.")
    if known is not None and len(known):
        Column("y", levels_in(known)).codes(cells)  # refuses "1" after 1
        cells = np.concatenate([known, cells], dtype=None if known.dtype.kind == cells.dtype.kind else object)
        levels = levels_in(np.array([*levels, *known], object))
    if len(levels) < (2 if known is None else 1):
        raise ValueError(f"A classifier needs two classes or more, but y has {len(levels)} class: {listing(levels)}.")
    if len(levels) > 20 and any(isinstance(level, float) for level in levels):
        raise ValueError(f"y is continuous ({listing(levels, 3)}): a classifier needs labels. Use a regression model.")
    if cells.dtype != object:
        return np.array(levels, cells.dtype)
    return np.array(levels, None if len(set(map(type, levels))) == 1 and not isinstance(levels[0], str) else object)


def _require_rows(source: Source, n_rows: int) -> None:
    parts = {"X": source.matrix} if source.cells is None else {f"Column {k!r}": v for k, v in source.cells.items()}
    for what, part in parts.items():
        if part is not None and part.ndim and part.shape[0] != n_rows:
            raise ValueError(f"{what} has {part.shape[0]} rows but y has {n_rows}.")


def _read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = as_numbers(cells_of(sample_weight), "sample_weight").astype(np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), one for each row; got {weights.shape}.")
    require_finite(weights, "sample_weight", "Weights are counts of rows.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {np.argmax(weights < 0)}. Weights are counts of rows.")
    if n_rows and not weights.any():
        raise ValueError("Every sample_weight is zero, which leaves no rows to fit.")
    return weights
