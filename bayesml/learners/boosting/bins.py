"""Features as one byte a cell. Bin 0 holds blanks and unknown levels, and the other 255 hold values in order."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from bayesml.data.columns import Column
from bayesml.data.dataset import Dataset
from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.data.table import Rows, Table
from bayesml.numerics.arrays import Array, Matrix
from bayesml.numerics.memory import Unsaved, require_room
from bayesml.numerics.padding import aligned, aligned_zeros, padded_size
from bayesml.numerics.threads import in_runs

BINS, BIN_BITS = 256, 8  # one byte
MAX_EDGES = BINS - 2  # they bound every bin but the blanks'
EDGE_ROWS = 2**18  # the most rows that place the edges. A thousand for each bin find its quantile closely.
MAX_LEVELS = 32 * MAX_EDGES  # of one column, which then costs as much time as 32. Its rarer levels share a bin.
CELLS_PER_TASK = 2**16  # a thread that sorts fewer costs more to wake than it saves
BLOCK_CELLS, MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 2**19, 256, 2048  # a block stays in the cache, yet is worth a call
BIN_COPIES, HISTOGRAM_BYTES = 3, 64  # what a fit holds, roughly: copies of the binned rows, and bytes for each bin


def tree_schema(source: Source, rows: np.ndarray | None) -> Schema:
    """The schema of a table in which blanks and infinities are values like any other."""
    schema = Schema.learn(source, rows=rows)
    columns = schema.columns and tuple(replace(c, allows_blanks=True, allows_infinities=True) for c in schema.columns)
    return replace(schema, columns=columns, allows_any_number=True)


class BinnedFeature(NamedTuple):
    """One feature of the trees: the column that it comes from, and the edges of its bins."""

    column: int
    edges: np.ndarray  # a value up to the first edge is in bin 1
    element: int = 0  # of a column that holds several numbers a row
    ranks: np.ndarray | None = None  # for levels, the number that stands for each code, or NaN

    def values(self, X: Matrix | Table, rows: slice) -> np.ndarray:
        """The numbers that are compared with the edges, for some rows."""
        if not isinstance(X, Table):
            return X[rows, self.column] if isinstance(X, np.ndarray) else X[rows, [self.column]].toarray()[:, 0]
        cells = np.asarray(X.arrays[self.column])[rows]
        if self.ranks is not None:
            return self.ranks.take(cells, mode="clip")
        return cells.reshape(len(cells), -1)[:, self.element]


@dataclass(frozen=True, eq=False)
class Binning:
    """The map from a table's rows to their bins, which are held as (features, rows)."""

    features: tuple[BinnedFeature, ...]
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @classmethod
    def learn(cls, data: Dataset) -> Binning:
        """Bins at the quantiles of each column of numbers, and a bin for each common level."""
        X, columns = data.X.tocsc() if isinstance(data.X, sp.csr_array) else data.X, data.schema.columns
        assert X is not None
        rows = slice(None, None, -(-data.n_rows // EDGE_ROWS))
        weights = None if data.weights is None else data.weights[rows]

        def features_of(number: int) -> Iterator[BinnedFeature]:
            column = columns[number] if columns else Column(f"x{number}")
            if column.levels is not None:
                counts = np.bincount(data.table.arrays[number], data.weights, len(column.levels))
                yield from _level_features(number, counts)
            else:
                for element in range(len(column.feature_names)):
                    feature = BinnedFeature(number, np.empty(0), element)
                    edges = edges_of(feature.values(X, rows), weights)
                    if 0 < np.abs(edges).max(initial=0) < np.finfo(float).smallest_normal:  # XLA takes these for 0
                        raise ValueError(f"Column {column.name!r} has values too small for float64. Rescale it.")
                    yield feature._replace(edges=edges)

        numbers, run_size = range(count_columns(data)), CELLS_PER_TASK // data.n_rows
        runs = in_runs(lambda run: [f for n in numbers[run] for f in features_of(n)], len(numbers), run_size)
        # The first of two equally good splits wins, so the order must not be that of the user's columns.
        found = [feature for run in runs for feature in run]
        found.sort(key=lambda f: (f.edges.tolist(), str(columns[f.column].name if columns else "")))
        return cls(tuple(found))

    def _prepared(self) -> tuple[jax.Array, np.ndarray]:
        """The edges in the order of the user's columns, and where each feature is in that order."""
        if "edges" not in self._cache:
            places = np.argsort(np.argsort([feature.column for feature in self.features], kind="stable"))
            edges = np.full((len(places), BINS), np.inf)
            for place, feature in zip(places, self.features, strict=True):
                edges[place, : len(feature.edges)] = feature.edges
            self._cache["edges"] = jax.device_put(edges), places.astype(np.uint32)
        return self._cache["edges"]

    def for_blocks(self, X: Rows, visit: Callable[[jax.Array], Array]) -> np.ndarray:
        """What `visit` makes of each block of binned rows, joined along the last axis, which must be the rows'."""
        assert X is not None
        (edges, places), n_rows = self._prepared(), X.shape[0]
        size = padded_size(n_rows, min(max(BLOCK_CELLS // len(places), MIN_BLOCK_ROWS), MAX_BLOCK_ROWS))

        def visit_block(rows: slice) -> np.ndarray:
            count = min(size, n_rows - rows.start)
            if isinstance(X, Table):
                values = aligned_zeros((size, len(places)))
                for place, feature in zip(places, self.features, strict=True):
                    values[:count, place] = feature.values(X, rows)
            else:
                values = aligned(X[rows] if isinstance(X, np.ndarray) else X[rows].toarray(), size)
            return np.asarray(visit(_bin(values, places, edges)))[..., :count]

        return np.concatenate(in_runs(visit_block, n_rows, size), -1)

    def binned(self, X: Rows) -> np.ndarray:
        """All the rows' bins, as (features, rows)."""
        assert X is not None
        require_room_for_bins(X.shape[0], len(self.features))
        return self.for_blocks(X, lambda bins: bins)


def count_columns(data: Dataset) -> int:
    assert data.X is not None
    return len(data.schema.columns) if data.schema.columns else data.X.shape[1]


def require_room_for_bins(n_rows: int, n_features: int) -> None:
    what = f"Trees need a byte for each cell, sparse or not, and histograms, so {n_rows:,} x {n_features:,}"
    n_bytes = (BIN_COPIES * n_rows + HISTOGRAM_BYTES * BINS) * n_features
    require_room(n_bytes, what, "Use fewer features, or a linear model.")


def edges_of(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Bin edges halfway between neighbouring values: all of them if they are few, and otherwise at quantiles."""
    order = None if weights is None else np.argsort(values)
    ordered = np.sort(values.astype(float)) if order is None else values[order].astype(float)
    ordered = ordered[: np.searchsorted(ordered, np.inf, "right")]  # NaN sorts last
    ends = np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(ends) > MAX_EDGES:
        last = np.append(ends, len(ordered) - 1)  # of each distinct value
        ends = ends[_evenly_spread(last + 1.0 if weights is None else np.cumsum(weights[order])[last])]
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


def _level_features(column: int, counts: np.ndarray) -> Iterator[BinnedFeature]:
    """A feature for each 254 levels, the commonest first. In each, the column's other known levels share a bin."""
    commonest = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    for start in range(0, len(commonest), MAX_EDGES):
        codes, ranks = commonest[start : start + MAX_EDGES], np.append(np.zeros(len(counts)), np.nan)
        ranks[codes] = 1 + np.arange(len(codes))
        yield BinnedFeature(column, np.arange(len(codes)) + 0.5, ranks=ranks)


@jax.jit
def _bin(values: jax.Array, places: jax.Array, edges: jax.Array) -> jax.Array:
    """The bins of values of (rows, features), as (features, rows), by a binary search of all cells at once."""
    starts = np.arange(len(edges), dtype=np.int32) * BINS - 1

    def narrow(halving: jax.Array, below: jax.Array) -> jax.Array:
        step = BINS // 2 >> halving
        edge = edges.ravel().at[starts + below + step].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return below + step * (edge < values)

    below = jax.lax.fori_loop(np.int32(0), np.int32(BIN_BITS), narrow, jnp.zeros(values.shape, np.int32))
    return jnp.where(values == values, below + 1, 0).astype(np.uint8).T[places]
