"""Features as one byte a cell. Bin 0 holds blanks and unknown levels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from bayesml.data.columns import Column
from bayesml.data.dataset import Dataset
from bayesml.data.schema import Schema, Source
from bayesml.data.table import Rows, Table
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.memory import Unsaved, require_room
from bayesml.numerics.padding import aligned, aligned_zeros, padded_size
from bayesml.numerics.threads import in_runs

BINS = 256
EDGE_ROWS = 2**18  # the most rows that place the edges
MOST_LEVELS = 32 * (BINS - 2)  # of one column; its rarer levels share a bin


def tree_schema(source: Source, rows: np.ndarray | None) -> Schema:
    """Blanks and infinities are values like any other."""
    schema = Schema.learn(source, (), rows)
    columns = schema.columns and tuple(replace(c, allows_blanks=True, allows_infinities=True) for c in schema.columns)
    return replace(schema, columns=columns, allows_any_number=True)


class Feature(NamedTuple):
    column: int
    edges: np.ndarray  # a value up to the first edge is in bin 1
    element: int = 0  # of a column that holds several numbers a row
    ranks: np.ndarray | None = None  # for levels, the number that stands for each code, or NaN

    def values(self, X: Rows, rows: slice) -> np.ndarray:
        if not isinstance(X, Table):
            return X[rows, [self.column]].toarray()[:, 0] if sp.issparse(X) else X[rows, self.column]
        cells = X.arrays[self.column][rows]
        if self.ranks is not None:
            return self.ranks.take(cells, mode="clip")
        return cells.reshape(len(cells), -1)[:, self.element]


@dataclass(frozen=True, eq=False)
class Binning:
    """Binned rows are (features, rows)."""

    features: tuple[Feature, ...]
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @classmethod
    def learn(cls, data: Dataset) -> "Binning":
        X, columns = data.X.tocsc() if sp.issparse(data.X) else data.X, data.schema.columns
        rows = slice(None, None, -(-data.n_rows // EDGE_ROWS))
        weights = None if data.weights is None else data.weights[rows]

        def features_of(number: int) -> Iterator[Feature]:
            column = columns[number] if columns else Column(number)
            if column.levels is not None:
                yield from _level_features(number, np.bincount(X.arrays[number], data.weights, len(column.levels)))
            for element in range(len(column.feature_names) if column.levels is None else 0):
                values = Feature(number, np.empty(0), element).values(X, rows)
                yield Feature(number, edges_of(values, weights), element)

        numbers = range(len(columns) if columns else X.shape[1])
        runs = in_runs(lambda run: [f for n in numbers[run] for f in features_of(n)], len(numbers), 2**16 // X.shape[0])
        # The first of two equally good splits wins, so the order must not be that of the user's columns.
        found = [feature for run in runs for feature in run]
        return cls(
            tuple(sorted(found, key=lambda f: (f.edges.tolist(), str(columns[f.column].name if columns else ""))))
        )

    def _prepared(self) -> tuple[jax.Array, np.ndarray]:
        """The edges in the order of the user's columns, and where each feature is in that order."""
        if "edges" not in self._cache:
            places = np.argsort(np.argsort([feature.column for feature in self.features], kind="stable"))
            edges = np.full((len(places), BINS), np.inf)
            for place, feature in zip(places, self.features, strict=True):
                edges[place, : len(feature.edges)] = feature.edges
            self._cache["edges"] = jax.device_put(edges), places.astype(np.uint32)
        return self._cache["edges"]

    def for_blocks(self, X: Rows, visit: Callable[[jax.Array], ArrayLike]) -> np.ndarray:
        """`visit` gets blocks of binned rows. Its results have rows on their last axis, and are joined."""
        (edges, places), n_rows = self._prepared(), X.shape[0]
        size = padded_size(n_rows, min(max(2**19 // len(places), 256), 2048))

        def visit_block(rows: slice) -> np.ndarray:
            count = min(size, n_rows - rows.start)
            if isinstance(X, Table):
                values = aligned_zeros((size, len(places)))
                for place, feature in zip(places, self.features, strict=True):
                    values[:count, place] = feature.values(X, rows)
            else:
                values = aligned(X[rows].toarray() if sp.issparse(X) else X[rows], size)
            return np.asarray(visit(_bin(values, places, edges)))[..., :count]

        return np.concatenate(in_runs(visit_block, n_rows, size), -1)

    def binned(self, X: Rows) -> np.ndarray:
        require_room_for_bins(X.shape[0], len(self.features))
        return self.for_blocks(X, lambda bins: bins)


def require_room_for_bins(n_rows: int, n_features: int) -> None:
    what = f"Trees need a byte for each cell, sparse or not, and histograms, so {n_rows:,} x {n_features:,}"
    require_room((3 * n_rows + 64 * BINS) * n_features, what, "Use fewer features, or a linear model.")


def edges_of(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Halfway between neighbouring values: all of them if they are few, and otherwise at quantiles."""
    order = None if weights is None else np.argsort(values)
    ordered = np.sort(values.astype(float)) if order is None else values[order].astype(float)
    ordered = ordered[: np.searchsorted(ordered, np.inf, "right")]
    ends = np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(ends) > BINS - 2:
        totals = (
            np.append(ends + 1.0, len(ordered))
            if weights is None
            else np.cumsum(weights[order])[[*ends, len(ordered) - 1]]
        )
        ends = ends[_evenly_spread(totals)]
    below, above = ordered[ends], ordered[ends + 1]
    with np.errstate(invalid="ignore"):
        halfway = below / 2 + above / 2
    return np.where(halfway < above, halfway, below)


def _evenly_spread(totals: np.ndarray) -> np.ndarray:
    """Places that cut cumulative weights evenly. A common value, such as 0, counts as one bin and no more."""
    weights = np.diff(totals, prepend=0)
    if (is_common := weights > totals[-1] / BINS).any():
        totals = np.cumsum(np.minimum(weights, weights[~is_common].sum() / max(BINS - is_common.sum(), 1)))
    return np.unique(np.searchsorted(totals, np.arange(1, BINS - 1) / (BINS - 1) * totals[-1]).clip(0, len(totals) - 2))


def _level_features(column: int, counts: np.ndarray) -> Iterator[Feature]:
    """A feature for each 254 levels, the commonest first. In each, the column's other known levels share a bin."""
    commonest = np.argsort(-counts, kind="stable")[:MOST_LEVELS]
    for start in range(0, len(commonest), BINS - 2):
        codes, ranks = commonest[start : start + BINS - 2], np.append(np.zeros(len(counts)), np.nan)
        ranks[codes] = 1 + np.arange(len(codes))
        yield Feature(column, np.arange(len(codes)) + 0.5, ranks=ranks)


@jax.jit
def _bin(values: ArrayLike, places: ArrayLike, edges: ArrayLike) -> ArrayLike:
    starts = np.arange(len(edges), dtype=np.int32) * BINS - 1

    def narrow(halving: ArrayLike, below: ArrayLike) -> ArrayLike:
        step = BINS // 2 >> halving
        edge = edges.ravel().at[starts + below + step].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return below + step * (edge < values)

    below = jax.lax.fori_loop(np.int32(0), np.int32(8), narrow, jnp.zeros(values.shape, np.int32))
    return jnp.where(values == values, below + 1, 0).astype(np.uint8).T[places]
