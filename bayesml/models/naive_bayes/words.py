"""Dirichlet posteriors over each class's words."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from bayesml.data.table import Rows, Table, feature_matrix
from bayesml.model import Model
from bayesml.models.naive_bayes.products import Multiplier
from bayesml.models.naive_bayes.shares import Shares, log_rising
from bayesml.numerics.sparse import canonical

TABLED = 16  # counts below this share one evaluation for each word


def read_documents(X: Rows) -> sp.csr_array:
    if isinstance(X, Table) and any(spare is not None for spare in X.spare):
        raise ValueError("X must hold counts, not text. Put a CountVectorizer before the model, or use NaiveBayes.")
    documents = X if sp.issparse(X) else sp.csr_array(feature_matrix(X))
    if documents.data.min(initial=0) < 0:
        entry = np.argmax(documents.data < 0)
        row, column = np.searchsorted(documents.indptr, entry, "right") - 1, documents.indices[entry]
        name = X.names[column] if isinstance(X, Table) and len(X.names) == X.shape[1] else int(column)
        raise ValueError(f"Negative values in data: counts cannot be negative, but column {name!r} is in row {row}.")
    return documents


def with_values(documents: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    return sp.csr_array((values, documents.indices, documents.indptr), shape=documents.shape)


def summed_terms(
    documents: sp.csr_array, term: Callable[[np.ndarray, np.ndarray], np.ndarray], n_classes: int
) -> np.ndarray:
    """For each document, the sum over its entries of `term(words, counts)`, which is (entries, classes)."""
    scores = np.zeros((documents.shape[0], n_classes))
    if documents.nnz > documents.shape[1]:  # the same few counts of the same words recur, so tabulate them
        levels = np.minimum(documents.data, TABLED - 1).astype(np.int8)
        is_tabled = levels == documents.data
        keys = np.multiply(documents.indices, TABLED, dtype=np.intp) + levels * is_tabled
        is_used = np.zeros(documents.shape[1] * TABLED, bool)
        is_used[keys] = True
        words, counts = np.divmod(np.flatnonzero(is_used), TABLED)
        places = (np.cumsum(is_used, dtype=np.int32) - 1)[keys]
        selector = sp.csr_array((is_tabled & (levels > 0), places, documents.indptr), shape=(len(scores), len(words)))
        scores += selector @ term(words, np.maximum(counts, 1)[:, None])
        entries = np.flatnonzero(~is_tabled)
    else:
        entries = np.arange(documents.nnz)
    for start in range(0, len(entries), step := 2**19 // n_classes):
        part = entries[start : start + step]
        rows, firsts = np.unique(np.searchsorted(documents.indptr, part, "right") - 1, return_index=True)
        scores[rows] += np.add.reduceat(term(documents.indices[part], documents.data[part, None]), firsts)
    return scores


@dataclasses.dataclass(frozen=True, eq=False)
class Words(Shares):
    """Multinomial documents. Its methods take what `read_documents` gives."""

    def lengths(self, X: Rows) -> np.ndarray:
        """What a temperature grows with."""
        return X @ np.ones(X.shape[1])

    def log_moment(self, X: Rows, power: float) -> np.ndarray:
        by_word, total, X = self.concentration.T, self.total[:, 0], canonical(X)
        terms = summed_terms(X, lambda words, counts: log_rising(by_word[words], power * counts), len(total))
        return terms - log_rising(total, power * X.sum(1)[:, None])

    def plug_in(self, X: Rows, with_prior: bool) -> tuple[np.ndarray, Any]:
        if with_prior not in self._cache:
            self._cache[with_prior] = [None if t is None else Multiplier(t.T) for t in self._log_table(with_prior)]
        by_table, by_zeros = self._cache[with_prior]
        return by_table(X), 0 if by_zeros is None else by_zeros(X)


@dataclasses.dataclass(frozen=True, eq=False)
class BurstyTally:
    """Documents by the words that they contain, each weighted by the inverse root of how many those are."""

    presence: np.ndarray  # (classes, words)
    distinct: np.ndarray  # by class, the number of (document, word) pairs
    by_length: dict[float, float]  # the number of documents of each length

    def pooled(self, others: Sequence[Self], membership: np.ndarray) -> "BurstyTally":
        parts = (self, *others)
        by_length = {
            length: sum(p.by_length.get(length, 0) for p in parts) for part in parts for length in part.by_length
        }
        presence, distinct = np.vstack([p.presence for p in parts]), np.concatenate([p.distinct for p in parts])
        return BurstyTally(membership @ presence, membership @ distinct, by_length)

    @property
    def counts(self) -> np.ndarray:
        """The weights, rescaled to keep the total."""
        return self.presence * (self.distinct.sum() / (self.presence.sum() or 1))

    def under(self, model: Model) -> "BurstyWords":
        return BurstyWords(
            "words", self.counts, prior=model.prior["words"].concentration, cohesion=model.prior["concentration"]
        )


@dataclasses.dataclass(frozen=True, eq=False)
class BurstyWords(Words):
    """Each document draws its own shares from Dirichlet(cohesion · its class's).

    A word's first occurrence is then a draw from the class's shares, and its repeats are mostly copies (Elkan 2006). So
    the posterior counts first occurrences alone.
    """

    cohesion: float = 1.0

    def lengths(self, X: Rows) -> np.ndarray:
        return presence_of(X).sum(1)

    def _repeats(self, X: Rows, with_prior: bool | None) -> np.ndarray:
        if ("weights", with_prior) not in self._cache:
            shares = self.mean() if with_prior is None else self.mode(with_prior)
            self._cache["weights", with_prior] = np.ascontiguousarray(self.cohesion * shares[self.name].T) + 1
        weights = self._cache["weights", with_prior]
        return summed_terms(
            canonical(X), lambda words, n: log_rising(weights[words], np.maximum(n - 1, 0)), len(self.counts)
        )

    def log_moment(self, X: Rows, power: float) -> np.ndarray:
        return super().log_moment(presence_of(X), power) + power * self._repeats(X, None)

    def plug_in(self, X: Rows, with_prior: bool) -> tuple[np.ndarray, Any]:
        scores, zeros = super().plug_in(presence_of(X), with_prior)
        return scores + self._repeats(X, with_prior), zeros


def presence_of(documents: sp.csr_array) -> sp.csr_array:
    documents = canonical(documents)
    return with_values(documents, np.minimum(documents.data, 1))
