"""The sufficient statistics of naive Bayes: counted in one pass, and combined over batches, shards or classes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln

from bayesml.data.dataset import CLASSES, Dataset
from bayesml.data.labels import labels_of
from bayesml.data.moments import TINY_MEAN
from bayesml.data.table import Table
from bayesml.models.naive_bayes.columns import read_counts, side_by_side
from bayesml.models.naive_bayes.conjugate import less
from bayesml.models.naive_bayes.documents import (
    PARALLEL_ENTRIES,
    document_weights,
    lengths_of,
    presence_of,
    read_documents,
)
from bayesml.models.naive_bayes.features import WORDS, FeatureFamilies, shares_of
from bayesml.models.naive_bayes.stream import PastLoss
from bayesml.numerics.shards import gathered, has_peers, stacked, total
from bayesml.numerics.threads import CORES, in_parallel
from bayesml.posterior.posterior import State
from bayesml.posterior.representation import DataContext

FADED_AWAY = 1e-290  # a sum of squares that, shared among any number of rows, is still a variance that we accept


class GaussianStatistics(NamedTuple):
    """The count, average and sum of squares about that average of the cells present, each as (classes, columns)."""

    columns: tuple[Hashable, ...]
    n: np.ndarray
    average: np.ndarray
    squares: np.ndarray

    def regrouped(self, membership: np.ndarray) -> GaussianStatistics:
        """The statistics of unions of classes, for a 0/1 `membership` of (unions, classes)."""
        origin = np.take_along_axis(self.average, self.n.argmax(0)[None], 0)  # keeps a constant column exactly constant
        n = membership @ self.n
        average = origin + membership @ (self.n * (self.average - origin)) / np.where(n > 0, n, 1)
        squares = np.einsum("uk,ukj->uj", membership, self.squares + self.n * (self.average - average[:, None]) ** 2)
        return GaussianStatistics(self.columns, n, average, squares)

    def overall(self) -> GaussianStatistics:
        """The statistics of all the classes as one."""
        return self.regrouped(np.ones((1, len(self.n))))

    def joined(self, others: Sequence[GaussianStatistics]) -> GaussianStatistics:
        """With other rows of the same classes and columns."""
        parts = np.concatenate([[part.n, part.average, part.squares] for part in (self, *others)], axis=1)
        return GaussianStatistics(self.columns, *parts).regrouped(np.tile(np.eye(len(self.n)), 1 + len(others)))

    def faded(self, kept: float) -> GaussianStatistics:
        """With this share of each row's weight. A column whose spread is about to underflow becomes a constant."""
        _, _, average, squares = self.overall()
        varies, constant = kept * squares > FADED_AWAY, np.where(np.abs(average) < TINY_MEAN, 0, average)
        return self._replace(
            n=kept * self.n, average=np.where(varies, self.average, constant), squares=kept * self.squares * varies
        )

    def without(self, values: np.ndarray, y: np.ndarray, weights: np.ndarray) -> GaussianStatistics:
        """For each row, the statistics of its class with that weight of it taken out, as (rows, columns)."""
        taken, gap = weights[:, None] * ~np.isnan(values), np.nan_to_num(values - self.average[y])
        n = less(self.n[y], taken)
        shift = np.divide(taken * gap, n, out=np.zeros(n.shape), where=n > 0)
        squares = less(self.squares[y], self.n[y] * shift * gap) * (n > 0)
        return GaussianStatistics(self.columns, n, self.average[y] - shift, squares)

    def for_columns(self, columns: tuple[Hashable, ...]) -> GaussianStatistics:
        """The statistics of these columns, with no observations of any that is new."""
        places = [self.columns.index(name) if name in self.columns else -1 for name in columns]
        padded = np.pad([self.n, self.average, self.squares], [(0, 0), (0, 0), (0, 1)])
        return GaussianStatistics(columns, *padded[..., places])


class PoissonStatistics(NamedTuple):
    """The count and the sum of the cells present, each as (classes, columns), and the sum of all their log x!."""

    columns: tuple[Hashable, ...]
    n: np.ndarray
    events: np.ndarray
    log_factorials: float

    def regrouped(self, membership: np.ndarray) -> PoissonStatistics:
        """The statistics of unions of classes, for a 0/1 `membership` of (unions, classes)."""
        return self._replace(n=membership @ self.n, events=membership @ self.events)

    def without(self, values: np.ndarray, y: np.ndarray, weights: np.ndarray) -> PoissonStatistics:
        """For each row, the counts and sums of its class with that weight of it taken out, as (rows, columns)."""
        taken = weights[:, None] * ~np.isnan(values)
        return self._replace(n=less(self.n[y], taken), events=less(self.events[y], taken * np.nan_to_num(values)))

    def faded(self, kept: float) -> PoissonStatistics:
        """With this share of each row's weight."""
        return PoissonStatistics(self.columns, kept * self.n, kept * self.events, kept * self.log_factorials)

    def joined(self, other: PoissonStatistics) -> PoissonStatistics:
        """With other rows of the same classes and columns."""
        log_factorials = self.log_factorials + other.log_factorials
        return PoissonStatistics(self.columns, self.n + other.n, self.events + other.events, log_factorials)


class DocumentSizes(NamedTuple):
    """How long the documents are and how many different words they hold, which tells how bursty words are."""

    distinct: float  # the number of pairs of a document and a word in it
    by_length: dict[float, float]  # the number of documents of each length

    def joined(self, others: Sequence[DocumentSizes]) -> DocumentSizes:
        """With other documents."""
        by_length = Counter(self.by_length)
        for other in others:
            by_length.update(other.by_length)
        return DocumentSizes(sum(part.distinct for part in (self, *others)), dict(sorted(by_length.items())))


@dataclass(frozen=True, eq=False)
class NaiveBayesState(State):
    """The sufficient statistics of every row so far, including those of the fit that it is given to."""

    class_counts: np.ndarray
    tables: dict[str, np.ndarray]  # counts of (classes, words or levels), by the name of the shares that they inform
    gaussian: GaussianStatistics | None = None
    poisson: PoissonStatistics | None = None
    sizes: DocumentSizes | None = None  # for the bursty model, whose table holds weighted first occurrences
    past_loss: PastLoss | None = None  # these two are what a calibration carries to the next batch
    run: np.ndarray | None = None  # the class counts of the latest batches, if those held one and the same class

    def word_counts(self) -> np.ndarray:
        """The table of words. Weighted first occurrences are rescaled, so that their total is their true number."""
        return self.tables[WORDS] if self.sizes is None else self.tables[WORDS] * self.word_scale()

    def word_scale(self) -> float:
        """The factor by which weighted first occurrences are rescaled."""
        assert self.sizes is not None
        return self.sizes.distinct / (self.tables[WORDS].sum() or 1)

    def constant_columns(self) -> tuple[Hashable, ...]:
        """The Gaussian columns that have not yet shown two different values."""
        if self.gaussian is None:
            return ()
        squares = self.gaussian.overall().squares[0]
        return tuple(name for name, spread in zip(self.gaussian.columns, squares, strict=True) if not spread > 0)

    def widened(self, before: DataContext, data: Dataset, features: FeatureFamilies) -> NaiveBayesState:
        """The same statistics, with zeros for the classes, levels and columns that a new batch brings."""
        labels, places = data.axes[CLASSES], _places_of_classes(before, data)
        membership = np.eye(len(labels))[:, places]
        tables = {name: membership @ table for name, table in self.tables.items()}
        for old, new in zip(before.schema.table_columns, data.schema.table_columns, strict=True):
            if new.levels and new.levels != old.levels:
                table = np.zeros((len(labels), len(new.levels)))
                if old.levels:
                    table[:, new.codes(np.array(old.levels, object))[0]] = tables[shares_of(new.name)]
                tables[shares_of(new.name)] = table
        gaussian = None
        if features.gaussian:
            known = self.gaussian or GaussianStatistics((), *np.zeros((3, len(self.class_counts), 0)))
            gaussian = known.for_columns(features.gaussian).regrouped(membership)
        poisson = self.poisson.regrouped(membership) if self.poisson else None
        past_loss = self.past_loss and self.past_loss.widened(places, len(labels))
        run = None if self.run is None else membership @ self.run
        return NaiveBayesState(membership @ self.class_counts, tables, gaussian, poisson, self.sizes, past_loss, run)

    def faded(self, kept: float) -> NaiveBayesState:
        """The statistics with this share of each row's weight. A calibration's loss fades by its own rule."""
        gaussian, poisson, sizes = self.gaussian, self.poisson, self.sizes
        by_length = {length: kept * count for length, count in sizes.by_length.items()} if sizes else {}
        return NaiveBayesState(
            kept * self.class_counts,
            {name: kept * table for name, table in self.tables.items()},
            gaussian and gaussian.faded(kept),
            poisson and poisson.faded(kept),
            sizes and DocumentSizes(kept * sizes.distinct, by_length),
            self.past_loss,
            None if self.run is None else kept * self.run,
        )

    def joined(self, other: NaiveBayesState) -> NaiveBayesState:
        """The statistics with other rows of the same classes, levels and columns."""
        return NaiveBayesState(
            self.class_counts + other.class_counts,
            {name: table + other.tables[name] for name, table in self.tables.items()},
            self.gaussian.joined([other.gaussian]) if self.gaussian and other.gaussian else None,
            self.poisson.joined(other.poisson) if self.poisson and other.poisson else None,
            self.sizes.joined([other.sizes]) if self.sizes and other.sizes else None,
        )


def _places_of_classes(before: DataContext, data: Dataset) -> np.ndarray:
    """Where the classes of the earlier batches stand among those of a new one."""
    assert before.classes is not None
    places = {label: place for place, label in enumerate(data.axes[CLASSES])}
    return np.array([places[label] for label in labels_of(before.classes)], int)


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
    for column in data.schema.table_columns:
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
        first, *others = (DocumentSizes(*part) for part in gathered((sizes.distinct, sizes.by_length)))
        sizes = first.joined(others)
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
    """How many of each class's documents hold each word, with each document weighted by its size."""
    presence = presence_of(documents)
    table = _sums_by_class(presence, sp.csr_array(membership * document_weights(presence)))
    lengths, which = np.unique(np.ceil(lengths_of(documents)), return_inverse=True)
    by_length = dict(zip(lengths.tolist(), np.bincount(which, weights).tolist(), strict=True))
    return table, DocumentSizes(float(weights @ lengths_of(presence)), by_length)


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
