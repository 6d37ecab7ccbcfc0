"""The intake for a fit: `X`, `y` and the weights, checked against each other."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesml.data.blanks import plain_rows
from bayesml.data.columns import as_numbers, cells_of, require_finite
from bayesml.data.features import Features
from bayesml.data.labels import class_codes, classes_in, labels_of, one_column
from bayesml.data.moments import Moments
from bayesml.data.schema import Schema, Uses
from bayesml.data.sharding import pooled_schema, pooled_source
from bayesml.data.source import Source, read_source
from bayesml.data.table import Rows, Table, feature_matrix, require_matrix, take_rows
from bayesml.errors import listing
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.shards import has_peers, place_of, total

CLASSES = "classes"  # the name of the axis that runs over them
# So many rows, each worth under a tenth of a row, are surely shares of a whole. Fewer may be meant as weak evidence.
MAX_LIGHT_ROWS, MIN_MEAN_WEIGHT = 20, 0.1


@dataclass(frozen=True, eq=False)
class Dataset:
    """Encoded training rows. Rows of weight zero are gone; `kept` gives the user's numbers of those that remain."""

    schema: Schema
    X: Rows
    y: np.ndarray | None
    weights: np.ndarray | None = None
    classes: np.ndarray | None = None
    kept: np.ndarray | None = None

    @property
    def axes(self) -> dict[Hashable, list[Any]]:
        """The labels along each named axis that a prior may use."""
        return self.schema.axes | ({} if self.classes is None else {CLASSES: labels_of(self.classes)})

    @property
    def targets(self) -> np.ndarray:
        """`y`, for a model that cannot do without it."""
        assert self.y is not None
        return self.y

    @property
    def table(self) -> Table:
        """`X`, for a model that reads it by column."""
        assert isinstance(self.X, Table)
        return self.X

    @cached_property
    def matrix(self) -> Matrix:
        """`X` as rows by features, in float64."""
        return feature_matrix(self.X)

    @property
    def n_rows(self) -> int:
        return 0 if self.y is None else len(self.y)

    @property
    def n_features(self) -> int:
        """The number of columns in `matrix`, or zero where `X` makes no matrix."""
        return self.X.shape[1] if self.X is not None and len(self.X.shape) == 2 else 0

    @cached_property
    def row_weights(self) -> np.ndarray:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @cached_property
    def all_rows(self) -> int:
        """The number of rows in all shards."""
        return place_of(self.n_rows)[1]

    def row_number(self, row: int) -> int:
        """The user's own number for a row, for a message."""
        return int(row if self.kept is None else self.kept[row])

    @cached_property
    def features(self) -> Features:
        """The rows as one matrix, with its columns measured once for all the steps of a fit."""
        moments = Moments.of(self.matrix, self.weights).over_shards()
        return Features(self.matrix, self.row_weights, self.schema, moments)


def read_dataset(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    uses: Uses | None = None,
    labels: bool = False,
    ragged: bool = False,
    learn_schema: Callable[[Source, np.ndarray | None], Schema] | None = None,
    known_classes: np.ndarray | None = None,
) -> Dataset:
    """Check and encode the data of a fit.

    `uses` are the columns that a declared model reads.
    With `labels`, `y` holds classes of any type. With `ragged`, the columns and `y` may differ in length.
    In a stream, `known_classes` are those met so far, and a batch may hold a single class.
    """
    source = pooled_source(read_source(X)) if has_peers() else read_source(X)
    if y is None:
        if sample_weight is not None:
            raise ValueError("sample_weight needs y.")
        schema = Schema.learn(source, uses)
        return Dataset(schema, schema.encode(source, ragged)[0], None)
    targets = np.atleast_1d(cells_of(y))
    if not ragged:
        source = _with_rows(source, len(targets), uses)
    weights = _read_weights(sample_weight, len(targets))
    kept = None if weights is None or weights.all() else np.flatnonzero(weights)
    schema = learn_schema(source, kept) if learn_schema else Schema.learn(source, uses, kept)
    schema = pooled_schema(schema, source) if has_peers() else schema
    rows, unseen = schema.encode(source, ragged)
    if kept is None:  # the schema was fixed beforehand, if it lacks a level of the rows that count
        schema.require_new(source, unseen)
    if isinstance(rows, Table) and rows.empty_rows is not None and not ragged:
        rows = replace(rows, empty_rows=np.empty((len(targets), 0)))
    classes = classes_in(y, targets, kept, known_classes) if labels else None
    targets = read_targets(targets, classes, kept)
    if weights is not None and kept is not None:
        rows, targets, weights = take_rows(rows, kept), targets[kept], weights[kept]
    return Dataset(schema, rows, targets, weights, classes, kept)


def read_features(X: Any, y: Any, sample_weight: Any, labels: bool, **options: Any) -> Dataset:
    """Read the data of a model that predicts one target from a matrix of features."""
    data = read_dataset(X, y, sample_weight, labels=labels, **options)
    columns = [column for column in data.schema.table_columns if column.row_shape is not None]
    rows = plain_rows(data.X)
    require_cells((data.all_rows, len(columns) if isinstance(rows, Table) else require_matrix(rows).shape[1]))
    return replace(data, y=one_column(data.targets))


def require_cells(shape: tuple[int, int]) -> None:
    """Refuse an empty `X`, in the words that scikit-learn's checks expect."""
    if not all(shape):
        raise ValueError(
            f"X has {shape[0]} rows and {shape[1]} feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def read_batch(X: Any, y: Any, sample_weight: Any, classes: Any, earlier: np.ndarray | None, **options: Any) -> Dataset:
    """Read a classifier's batch. `earlier` are the classes that its first batch fixed, and `classes` the user's."""
    named = [cells_of(part) for part in (earlier, classes) if part is not None]
    data = read_features(X, y, sample_weight, True, known_classes=np.concatenate(named or [np.empty(0)]), **options)
    if earlier is not None and (new := set(data.axes[CLASSES]) - set(labels_of(earlier))):
        raise ValueError(f"y has the new class {listing(new)}. Name all classes in the first call, with classes=.")
    if data.n_classes < 2:
        raise ValueError("The first batch has one class. Name all the classes, with partial_fit(X, y, classes=...).")
    return data if earlier is None else replace(data, classes=earlier)


def read_targets(y: Any, classes: np.ndarray | None, kept: np.ndarray | None = None) -> np.ndarray:
    """`y` as float64: the values themselves, or each label's place among the classes."""
    cells = np.atleast_1d(cells_of(y))
    if classes is None:
        values = as_numbers(cells, "y").astype(np.float64)
        require_finite(values, "y", "Drop the rows that have no target.")
        return values
    codes = class_codes(classes, one_column(cells), are_exact=True)
    unknown = np.flatnonzero(codes >= len(classes))
    if len(unknown := unknown if kept is None else np.intersect1d(unknown, kept)):
        (label,) = labels_of(cells.ravel()[unknown[:1]])
        raise ValueError(f"y is {label!r} in row {unknown[0]}, but the classes are {listing(labels_of(classes))}.")
    return codes.astype(np.float64)


def _with_rows(source: Source, n_rows: int, uses: Uses | None) -> Source:
    """The source, if the columns that are used have `n_rows`. Beside one target, a dict of lone values is one row."""
    parts: dict[str, Any] = {"X": source.matrix}
    if (cells := source.cells) is not None:
        if n_rows == 1 and not any(values.ndim for values in cells.values()):
            return source._replace(cells={name: values[None] for name, values in cells.items()})
        names = list(cells) if uses is None else uses.among(list(cells))
        parts = {f"Column {name!r}": cells.get(name) for name in names}
    for what, part in parts.items():
        if part is not None and part.ndim and part.shape[0] != n_rows:
            raise ValueError(f"{what} has {part.shape[0]} rows but y has {n_rows}.")
    return source


def require_counts(sample_weight: Any) -> None:
    """Refuse weights that look normalised. Beside a prior they would be next to no data, and give a null model."""
    weights = np.empty(0) if sample_weight is None else as_numbers(cells_of(sample_weight), "sample_weight")
    n_rows, weight = total(np.array([np.sum(weights > 0), np.sum(weights, where=weights > 0)], float))
    if n_rows > MAX_LIGHT_ROWS and weight < MIN_MEAN_WEIGHT * n_rows:
        raise ValueError(
            f"sample_weight holds counts of rows, and these say that {n_rows:,.0f} rows are worth {weight:.3g} in all, "
            "so the prior would outweigh them. If they are relative weights, pass sample_weight / sample_weight.mean()."
        )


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
