"""The one pass over the rows, which gives their sufficient statistics."""

from collections.abc import Hashable

import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln

from bayesml.data.dataset import Dataset
from bayesml.data.table import Table
from bayesml.models.naive_bayes.columns import read_counts, side_by_side
from bayesml.models.naive_bayes.documents import PARALLEL_ENTRIES, lengths_of, presence_of, read_documents
from bayesml.models.naive_bayes.features import WORDS, FeatureFamilies, shares_of
from bayesml.models.naive_bayes.state import DocumentSizes, GaussianStatistics, NaiveBayesState, PoissonStatistics
from bayesml.numerics.shards import gathered, has_peers, stacked, total
from bayesml.numerics.threads import CORES, in_parallel


def count_rows(features: FeatureFamilies, data: Dataset) -> NaiveBayesState:
    """The sufficient statistics of the rows of all shards."""
    y, n_classes = data.targets.astype(int), data.n_classes
    weights = np.ones(len(y), int) if data.weights is None else data.weights
    membership = sp.csr_array(sp.csc_array((weights, y, np.arange(len(y) + 1)), shape=(n_classes, len(y))))
    tables, sizes = {}, None
    if features.is_bursty:
        tables[WORDS], sizes = _first_occurrences(read_documents(data.X), membership, weights)
    elif features.has_words:
        tables[WORDS] = _sums_by_class(read_documents(data.X), membership)
    for column in data.schema.columns or ():
        if column.levels and column.name in features.categorical:
            width = len(column.levels) + 1  # the last place collects the skipped cells
            cells = y * width + np.minimum(data.table.encoded(column.name), width - 1)
            tables[shares_of(column.name)] = np.bincount(cells, weights, n_classes * width).reshape(-1, width)[:, :-1]
    gaussian = _gaussian_statistics(data.table, features.gaussian, membership) if features.gaussian else None
    poisson = _poisson_statistics(data.table, features.poisson, membership, weights) if features.poisson else None
    own = NaiveBayesState(np.bincount(y, weights, n_classes), tables, gaussian, poisson, sizes)
    return _over_shards(own) if has_peers() else own


def _over_shards(own: NaiveBayesState) -> NaiveBayesState:
    """The statistics of every process's rows, from this one's."""
    gaussian, poisson, sizes = own.gaussian, own.poisson, own.sizes
    if gaussian:
        parts = [GaussianStatistics(gaussian.columns, *part) for part in stacked(np.array(gaussian[1:]))]
        gaussian = parts[0].joined(parts[1:])
    if poisson:
        poisson = PoissonStatistics(poisson.columns, *map(total, poisson[1:]))
    if sizes:
        sizes = DocumentSizes(0.0, {}).joined([DocumentSizes(*part) for part in gathered(tuple(sizes))])
    tables = {name: total(table) for name, table in own.tables.items()}
    return NaiveBayesState(total(own.class_counts), tables, gaussian, poisson, sizes)


def _sums_by_class(documents: sp.csr_array, membership: sp.csr_array) -> np.ndarray:
    """`membership @ documents`, stored word by word as prediction reads it."""
    sums = np.empty((documents.shape[1], membership.shape[0])).T

    def fill(classes: np.ndarray) -> None:
        rows = membership[classes]  # with indices of the documents' type, or SciPy would convert the documents'
        rows.indices, rows.indptr = (part.astype(documents.indices.dtype) for part in (rows.indices, rows.indptr))
        sums[classes[0] : classes[-1] + 1] = (rows @ documents).toarray()

    threads = min(CORES, len(sums)) if documents.nnz > PARALLEL_ENTRIES else 1
    in_parallel(fill, np.array_split(np.arange(len(sums)), threads))
    return sums


def _first_occurrences(
    documents: sp.csr_array, membership: sp.csr_array, weights: np.ndarray
) -> tuple[np.ndarray, DocumentSizes]:
    """Each class's documents that hold each word, weighted by the inverse root of their number of distinct words."""
    presence = presence_of(documents)
    distinct = presence.sum(1)
    table = _sums_by_class(presence, sp.csr_array(membership * np.maximum(distinct, 1) ** -0.5))
    lengths, which = np.unique(np.ceil(lengths_of(documents)), return_inverse=True)
    by_length = dict(zip(lengths.tolist(), np.bincount(which, weights).tolist(), strict=True))
    return table, DocumentSizes(float(weights @ distinct), by_length)


def _gaussian_statistics(X: Table, columns: tuple[Hashable, ...], membership: sp.csr_array) -> GaussianStatistics:
    values = side_by_side(X, columns)
    n, average, squares = np.zeros((3, membership.shape[0], len(columns)))
    for label in np.flatnonzero(np.diff(membership.indptr)):
        members = slice(*membership.indptr[label : label + 2])
        rows, weights = values[membership.indices[members]], membership.data[members].astype(float)
        present = ~np.isnan(rows)
        origin = np.nan_to_num(np.take_along_axis(rows, present.argmax(0)[None], 0)[0])  # keeps a constant exact
        rows = np.where(present, rows - origin, 0)
        n[label] = weights @ present
        offset = weights @ rows / np.where(n[label] > 0, n[label], 1)
        average[label], squares[label] = origin + offset, weights @ ((rows - offset) * present) ** 2
    return GaussianStatistics(columns, n, average, squares)


def _poisson_statistics(
    X: Table, columns: tuple[Hashable, ...], membership: sp.csr_array, weights: np.ndarray
) -> PoissonStatistics:
    values = read_counts(X, columns)
    n, events = (membership @ ~np.isnan(values)).astype(float), np.nan_to_num(values)
    return PoissonStatistics(columns, n, membership @ events, float(weights @ gammaln(events + 1).sum(1)))
