"""The sufficient statistics of naive Bayes, and how those of several batches or classes are combined."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesml.data.dataset import CLASSES, Dataset
from bayesml.models.naive_bayes.features import WORDS, FeatureFamilies, shares_of
from bayesml.posterior.posterior import State
from bayesml.posterior.representation import DataContext


class GaussianStatistics(NamedTuple):
    """The count, average and sum of squares about that average of the cells present, each as (classes, columns)."""

    columns: tuple[Hashable, ...]
    n: np.ndarray
    average: np.ndarray
    squares: np.ndarray

    def regrouped(self, membership: np.ndarray) -> "GaussianStatistics":
        """The statistics of unions of classes, for a 0/1 `membership` of (unions, classes)."""
        origin = np.take_along_axis(self.average, self.n.argmax(0)[None], 0)  # keeps a constant column exactly constant
        n = membership @ self.n
        average = origin + membership @ (self.n * (self.average - origin)) / np.where(n > 0, n, 1)
        squares = np.einsum("uk,ukj->uj", membership, self.squares + self.n * (self.average - average[:, None]) ** 2)
        return GaussianStatistics(self.columns, n, average, squares)

    def overall(self) -> "GaussianStatistics":
        """The statistics of all the classes as one."""
        return self.regrouped(np.ones((1, len(self.n))))

    def joined(self, others: Sequence["GaussianStatistics"]) -> "GaussianStatistics":
        """With other rows of the same classes and columns."""
        stacked = np.concatenate([[part.n, part.average, part.squares] for part in (self, *others)], axis=1)
        return GaussianStatistics(self.columns, *stacked).regrouped(np.tile(np.eye(len(self.n)), 1 + len(others)))

    def for_columns(self, columns: tuple[Hashable, ...]) -> "GaussianStatistics":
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

    def regrouped(self, membership: np.ndarray) -> "PoissonStatistics":
        """The statistics of unions of classes, for a 0/1 `membership` of (unions, classes)."""
        return self._replace(n=membership @ self.n, events=membership @ self.events)

    def joined(self, other: "PoissonStatistics") -> "PoissonStatistics":
        """With other rows of the same classes and columns."""
        log_factorials = self.log_factorials + other.log_factorials
        return PoissonStatistics(self.columns, self.n + other.n, self.events + other.events, log_factorials)


class DocumentSizes(NamedTuple):
    """How long the documents are and how many different words they hold, which tells how bursty words are."""

    distinct: float  # the number of pairs of a document and a word in it
    by_length: dict[float, float]  # the number of documents of each length

    def joined(self, others: Sequence["DocumentSizes"]) -> "DocumentSizes":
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

    def word_counts(self) -> np.ndarray:
        """The table of words. Weighted first occurrences are rescaled, so that their total is their true number."""
        table = self.tables[WORDS]
        return table if self.sizes is None else table * (self.sizes.distinct / (table.sum() or 1))

    def constant_columns(self) -> tuple[Hashable, ...]:
        """The Gaussian columns that have not yet shown two different values."""
        if self.gaussian is None:
            return ()
        squares = self.gaussian.overall().squares[0]
        return tuple(name for name, spread in zip(self.gaussian.columns, squares, strict=True) if not spread > 0)

    def widened(self, before: DataContext, data: Dataset, features: FeatureFamilies) -> "NaiveBayesState":
        """The same statistics, with zeros for the classes, levels and columns that a new batch brings."""
        assert before.classes is not None
        labels = data.axes[CLASSES]
        membership = np.eye(len(labels))[:, [labels.index(label) for label in before.classes.tolist()]]
        tables = {name: membership @ table for name, table in self.tables.items()}
        for old, new in zip(before.schema.columns or (), data.schema.columns or (), strict=True):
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
        return NaiveBayesState(membership @ self.class_counts, tables, gaussian, poisson, self.sizes)

    def joined(self, other: "NaiveBayesState") -> "NaiveBayesState":
        """With other rows of the same classes, levels and columns."""
        return NaiveBayesState(
            self.class_counts + other.class_counts,
            {name: table + other.tables[name] for name, table in self.tables.items()},
            self.gaussian.joined([other.gaussian]) if self.gaussian and other.gaussian else None,
            self.poisson.joined(other.poisson) if self.poisson and other.poisson else None,
            self.sizes.joined([other.sizes]) if self.sizes and other.sizes else None,
        )
