"""Training rows with blank numbers: measuring the values that are there, and filling in those that are not."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from bayesml.data.blanks import Blanks, Incomplete, Observed, filled_matrix, plain_rows
from bayesml.data.dataset import Dataset, read_features
from bayesml.data.features import Features
from bayesml.data.moments import Moments
from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.data.table import feature_matrix
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.memory import require_room_for_weights
from bayesml.numerics.shards import gathered, total

SUMMARY_COPIES = 8  # arrays with a number for each feature that measuring them holds
MOST_COVARYING = 256  # columns of numbers. The covariance of more would add to the time of a fit and the size of a file
# A fit to complete rows must not pay for blanks that may never come. So it takes the covariance from no more than so
# many rows, which fix a variance to 2%, and from fewer if those would need over so many multiplications: a millisecond.
COVARIANCE_ROWS, COVARIANCE_WORK = 4096, 2**25


@dataclass(frozen=True, eq=False, kw_only=True)
class FilledDataset(Dataset):
    """Training rows whose blanks are filled in and indicated."""

    measured: Features
    blank_cells: sp.csr_array | None  # as in `Incomplete`, or None if this process's rows have no blanks

    @cached_property
    def matrix(self) -> Matrix:
        return self.measured.matrix

    @cached_property
    def features(self) -> Features:
        return self.measured


def earlier_blanks(earlier: Schema, moments: Moments, schema: Schema) -> Blanks:
    """What a stream's earlier batches say of blanks, with the features numbered as in a later batch's `schema`."""
    # A file of format 1 knows only the `moments`, and had no blanks.
    blanks = earlier.blanks or Blanks(moments.weight, Observed.of_complete(moments), earlier.indicated)
    if schema.columns == earlier.columns:
        return blanks
    places, were_empty = schema.own_places_of(earlier), schema.numbers_new_since(earlier)
    observed = Observed.of_complete(Moments(blanks.weight, *np.zeros((2, len(schema.feature_names)))))  # as a new level
    for new, old in zip(observed, blanks.observed, strict=True):
        new[places], new[were_empty] = old, 0
    indicated = np.union1d(places[blanks.indicated], were_empty)
    return replace(blanks, observed=observed, indicated=indicated, covarying=places[blanks.covarying])


def schema_with_blanks(earlier: Schema | None, source: Source, rows: np.ndarray | None) -> Schema:
    """The schema of a fit, or of a batch after `earlier` ones. It lets blanks through to `with_blanks_filled`."""
    if earlier is None:
        return replace(Schema.learn(source, rows=rows), takes_blanks=True)
    return replace(earlier, takes_blanks=True, blanks=None).grown(source, rows)


def read_unfilled(X: Any, y: Any, sample_weight: Any, labels: bool) -> Dataset:
    """`read_features`, for a model that goes on to `with_blanks_filled`."""
    return read_features(X, y, sample_weight, labels, learn_schema=partial(schema_with_blanks, None))


def with_blanks_filled(data: Dataset, earlier: Blanks | None = None) -> FilledDataset:
    """The data with each blank at its column's mean over all shards and batches, and with the indicators."""
    require_room_for_weights(data.n_features, 1, copies=SUMMARY_COPIES)
    given = plain_rows(data.X)
    matrix, cells = feature_matrix(given), data.X.cells if isinstance(data.X, Incomplete) else None
    own = [] if cells is None else np.unique(cells.indices).tolist()
    indicated = np.unique(np.concatenate([*gathered(own), earlier.indicated if earlier else []])).astype(int)
    if len(indicated):
        observed = _observed(matrix, cells, data.row_weights).over_shards()
    else:
        moments = Moments.of(matrix, data.weights).over_shards()
        observed = Observed.of_complete(moments)
    observed = earlier.observed.pooled(observed) if earlier else observed
    blanks = Blanks(float(total(data.row_weights.sum())) + (earlier.weight if earlier else 0), observed, indicated)
    if len(indicated):
        assert data.X is not None
        given = plain_rows(blanks.completed(data.X))
        matrix = feature_matrix(given)
        moments = Moments.of(matrix, data.weights).over_shards()
    features = Features(matrix, data.row_weights, replace(data.schema, blanks=blanks), moments)  # checks their sizes
    schema = replace(data.schema, blanks=_with_covariance(blanks, features, earlier))
    fields = schema, given, data.y, data.weights, data.classes, data.kept
    return FilledDataset(*fields, measured=features, blank_cells=cells)


@np.errstate(over="ignore", invalid="ignore")
def _observed(matrix: Matrix, cells: sp.csr_array | None, weights: np.ndarray) -> Observed:
    """Measure the cells that are not blank.

    While a column is measured, its blanks stand at one of its own values. So a constant has a variance of exactly zero,
    and a timestamp keeps its digits.
    """
    if cells is None or not cells.nnz:
        return Observed.of_complete(Moments.of(matrix, weights))
    by_column, (n_rows, n_features) = cells.tocsc(), cells.shape
    columns = np.repeat(np.arange(n_features), np.diff(by_column.indptr))
    is_leading = by_column.indices == np.arange(cells.nnz) - by_column.indptr[columns]
    first_rows = np.bincount(columns[is_leading], minlength=n_features)  # each column's first that is not blank
    has_values = first_rows < n_rows
    stand_in = np.where(has_values, matrix[np.minimum(first_rows, n_rows - 1), np.arange(n_features)], 0)
    whole, mean, variance = Moments.of(filled_matrix(matrix, stand_in), weights)
    weight = has_values * np.maximum(whole - weights @ cells, 0)
    ratio, gap = np.divide(whole, weight, out=np.ones(n_features), where=weight > 0), mean - stand_in
    variance = np.maximum(ratio * (variance - (ratio - 1) * gap**2), 0)
    return Observed(weight, mean + (ratio - 1) * gap, variance)


def _with_covariance(blanks: Blanks, features: Features, earlier: Blanks | None) -> Blanks:
    """With the covariance of the numbers, on which the error of a row with several blanks depends."""
    is_number = np.ones(len(blanks.observed.mean), bool)
    for span in features.schema.level_features.values():
        is_number[span] = False
    if not 0 < np.count_nonzero(is_number) <= MOST_COVARYING:
        return blanks
    numbers = np.flatnonzero(is_number)
    whole, mean = blanks.weight, blanks.observed.mean[numbers]
    size = min(COVARIANCE_ROWS, COVARIANCE_WORK // len(numbers) ** 2)
    matrix, weights = features.matrix, features.weights
    if len(weights) > size and not len(blanks.indicated):
        chosen = np.random.default_rng(0).choice(len(weights), size, replace=False)
        matrix, weights = matrix[chosen], weights[chosen]
    roots = np.sqrt(weights * (features.weights.sum() / (weights.sum() or 1) / whole))
    covariance = np.zeros((len(numbers), len(numbers)))
    for start in range(0, len(roots), size):
        rows = slice(start, start + size)
        values = matrix[rows] if len(numbers) == matrix.shape[1] else matrix[rows][:, numbers]
        deviations = (values if isinstance(values, np.ndarray) else values.toarray()) - mean
        deviations *= roots[rows, None]
        covariance += deviations.T @ deviations
    covariance = total(covariance)
    if earlier:  # their rows, about the new mean
        places = np.searchsorted(numbers, earlier.covarying)
        moved = (earlier.observed.mean[numbers] - mean) * earlier.observed.weight[numbers] / earlier.weight
        covariance += earlier.weight / whole * np.outer(moved, moved)
        covariance[np.ix_(places, places)] += earlier.weight / whole * earlier.covariance
    return replace(blanks, covarying=numbers, covariance=covariance)
