"""Dirichlet posteriors: over the classes, over the levels of a column, and over words.

Shares θ ~ Dirichlet(α) and counts n give the posterior Dirichlet(a), with a = α + n and total A. Writing x⁽ᵗ⁾ for the
rising factorial, E[θⱼᵗ] = aⱼ⁽ᵗ⁾ / A⁽ᵗ⁾, and the evidence of the ordered observations is Π αⱼ⁽ⁿʲ⁾ / (Σα)⁽ᴺ⁾
(Gelman et al., Bayesian Data Analysis, 3rd edition, section 3.4).
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy import stats
from scipy.special import xlogy
from scipy.stats.distributions import rv_frozen

from bayesml.data.table import Table
from bayesml.models.naive_bayes.columns import with_column
from bayesml.models.naive_bayes.conjugate import (
    ConjugateFeatures,
    ConjugateParameters,
    Contrast,
    LeftOut,
    PlugIn,
    less,
    log_rising,
)
from bayesml.models.naive_bayes.documents import (
    add_entries,
    document_weights,
    lengths_of,
    presence_of,
    rows_of,
    summed_terms,
    with_entries,
)
from bayesml.models.naive_bayes.priors import Numbers
from bayesml.numerics import shards
from bayesml.numerics.sparse import canonical
from bayesml.posterior.representation import Arrays

TINY = 1e-100  # stands for the zero concentration of "all other levels" where there is only one, which SciPy refuses
LEAST_SHARE = 1e-300  # draws under a small concentration underflow to zero, which has no logarithm
SHORTLIST_SCORE = 1.645  # the normal 95% point: levels are shortlisted by a rough lower end of their 90% interval


@dataclass(frozen=True, eq=False)
class DirichletShares(ConjugateParameters):
    """The posterior of shares that sum to one along the last axis."""

    name: str
    counts: np.ndarray
    prior: Numbers

    @cached_property
    def concentration(self) -> np.ndarray:
        return self.counts + self.prior

    @cached_property
    def total(self) -> np.ndarray:
        return self.concentration.sum(-1, keepdims=True)

    def require_mode(self) -> None:
        if self.method == "map" and np.min(self.prior) < 1:
            raise ValueError(
                f"MAP needs a Dirichlet concentration of at least 1, but {self.name!r} has {np.min(self.prior):g}. "
                "Below 1 the density is infinite at a zero share, so there is no mode. Add-α smoothing is MAP under "
                'Dirichlet(1 + α); method="exact" takes any concentration.'
            )

    def _smoothed(self) -> np.ndarray:
        return self.counts + (self.prior - 1) if self.method == "map" else self.counts

    def mode(self) -> Arrays:
        smoothed = self._smoothed()
        smoothed = smoothed + ~smoothed.any(-1, keepdims=True)  # a class with no data: the limit of smoothing
        return {self.name: smoothed / smoothed.sum(-1, keepdims=True)}

    @cached_property
    def _log_mode(self) -> PlugIn:
        """The plug-in log likelihood of one observation of each level, as (levels, classes)."""
        smoothed = self._smoothed()
        totals, zeros = smoothed.sum(-1, keepdims=True), None if smoothed.all() else smoothed == 0
        table = np.log(smoothed if zeros is None else smoothed + zeros)
        table -= np.log(np.where(totals > 0, totals, smoothed.shape[-1]))
        is_zero = None if zeros is None else np.ascontiguousarray((zeros & (totals > 0)).T, float)
        return PlugIn(np.ascontiguousarray(table.T), is_zero)

    def _left(self, y: np.ndarray, levels: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """The numerators of the estimate in these classes and levels, with some of their counts taken out."""
        return less(self.counts[y, levels], taken) + self._smoothing[y, levels]

    def _left_in_all(self, y: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Likewise its denominators."""
        return less(self.counts.sum(1)[y], taken) + self._smoothing.sum(1)[y]

    @cached_property
    def _smoothing(self) -> np.ndarray:
        """What the estimate adds to each count."""
        return np.broadcast_to({"mle": 0.0, "map": self.prior - 1}.get(self.method, self.prior), self.counts.shape)

    def mean(self) -> Arrays:
        return {self.name: self.concentration / self.total}

    def marginals(self) -> dict[str, rv_frozen]:
        return {self.name: stats.beta(self.concentration, np.maximum(self.total - self.concentration, TINY))}

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        rows = np.atleast_2d(self.concentration)
        return {self.name: np.stack([rng.dirichlet(row, count) for row in rows], 1).reshape(count, *self.counts.shape)}

    def log_evidence(self) -> float:
        prior, seen = np.broadcast_to(self.prior, self.counts.shape), self.counts > 0
        each = log_rising(self.prior if np.ndim(self.prior) == 0 else prior[seen], self.counts[seen])
        return float(each.sum() - log_rising(prior.sum(-1), self.counts.sum(-1)).sum())

    def contrast(self, sides: np.ndarray, limit: int, count: int, rng: np.random.Generator) -> Contrast:
        """Draws of each level's log ratio of shares. The classes on a side pool their counts and average priors."""
        prior = self.prior
        if np.ndim(prior) == 2:
            prior = sides / sides.sum(1, keepdims=True) @ np.broadcast_to(prior, self.counts.shape)
        pooled = sides @ self.counts + prior
        own, rest = pooled
        promising = np.argsort(np.log(rest / own) + SHORTLIST_SCORE * np.sqrt(1 / own + 1 / (rest + 1)))[:limit]
        chosen = pooled[:, promising]
        shares = rng.beta(chosen, np.maximum(pooled.sum(1, keepdims=True) - chosen, TINY), (count, *chosen.shape))
        return promising, -np.diff(np.log(np.maximum(shares, LEAST_SHARE)), axis=1)[:, 0]


@dataclass(frozen=True, eq=False)
class LevelShares(DirichletShares, ConjugateFeatures):
    """The posterior of the shares of one column's levels in each class.

    Scores are looked up in tables with a last row of zeros, so a blank or unseen level adds nothing.
    """

    column: Hashable
    _moments: dict[float, np.ndarray] = field(default_factory=dict)

    def log_moment(self, X: Table, power: float) -> np.ndarray:
        if power not in self._moments:
            self._moments[power] = _padded((log_rising(self.concentration, power) - log_rising(self.total, power)).T)
        return self._look_up(self._moments[power], X)

    @cached_property
    def _padded_log_mode(self) -> PlugIn:
        finite, zeros = self._log_mode
        return PlugIn(_padded(finite), None if zeros is None else _padded(zeros))

    def plug_in(self, X: Table) -> PlugIn:
        finite, zeros = self._padded_log_mode
        return PlugIn(self._look_up(finite, X), None if zeros is None else self._look_up(zeros, X))

    def as_if_new(self, rows: LeftOut) -> Table:
        X, totals = rows.X, np.append(self.counts.sum(0), 0)
        codes = np.minimum(X.encoded(self.column), len(totals) - 1)
        codes = np.where(less(totals[codes], rows.weights) > 0, codes, len(totals) - 1)
        return with_column(X, self.column, codes)

    def log_left_out(self, X: Table, rows: LeftOut) -> np.ndarray:
        codes, last = np.asarray(X.encoded(self.column)), self.counts.shape[1] - 1
        own, total = self._left(rows.y, np.minimum(codes, last), rows.weights), self._left_in_all(rows.y, rows.weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(codes <= last, np.log(own / total), 0)

    def _look_up(self, table: np.ndarray, X: Table) -> np.ndarray:
        return table.take(np.asarray(X.encoded(self.column)), 0, mode="clip")


def _padded(table: np.ndarray) -> np.ndarray:
    return np.vstack([table, np.zeros(table.shape[1])])


@dataclass(frozen=True, eq=False)
class WordShares(DirichletShares, ConjugateFeatures):
    """The posterior for multinomial documents.

    Under Dirichlet(a) with total A, a document of n words with counts x has E[p(x | θ)ᵗ] = Π aⱼ⁽ᵗˣʲ⁾ / A⁽ᵗⁿ⁾, in rising
    factorials. At t = 1 that is the Dirichlet-multinomial, without its coefficient.
    """

    def log_moment(self, X: sp.csr_array, power: float) -> np.ndarray:
        by_word, total, X = self.concentration.T, self.total[:, 0], canonical(X)
        terms = summed_terms(X, lambda words, counts: log_rising(by_word[words], power * counts), len(total))
        return terms - log_rising(total, power * X.sum(1)[:, None])

    def plug_in(self, X: sp.csr_array) -> PlugIn:
        finite, zeros = self._log_mode
        return PlugIn(X @ finite, None if zeros is None else X @ zeros)

    def _counted(self, rows: LeftOut) -> sp.csr_array:
        """What each of the rows has added to `counts`, entry for entry."""
        X: sp.csr_array = rows.X
        return with_entries(X, X.data * rows.weights[rows_of(X)])

    def as_if_new(self, rows: LeftOut) -> sp.csr_array:
        """A vocabulary with no unused word was made from these documents, and would lack a word that only one holds."""
        X: sp.csr_array = rows.X
        totals = self.counts.sum(0)
        if not totals.all():
            return X
        return with_entries(X, X.data * (less(totals[X.indices], self._counted(rows).data) > 0))

    def _left_by_entry(self, rows: LeftOut) -> tuple[np.ndarray, np.ndarray]:
        """The estimate's numerator for each entry, and its denominator for each row, without that row."""
        counted = self._counted(rows)
        own = self._left(rows.y[rows_of(counted)], counted.indices, counted.data)
        return own, self._left_in_all(rows.y, lengths_of(counted))

    def log_others(self, X: sp.csr_array, rows: LeftOut) -> Numbers:
        """Each class loses an average document of its own, unless it has only one.

        A class with less text scores worse on any document. So if only the true class lost one, few documents would
        make the scores look less reliable than they are. Each word's loss is taken at its usual count.
        """
        if self.is_point:
            return 0.0
        (own, total), y, documents = self._left_by_entry(rows._replace(in_prior=None)), rows.y, rows_of(X)
        (n_classes, n_words), labels, words = self.counts.shape, y[documents], X.indices
        peers, occurs = shards.total(np.bincount(y, minlength=n_classes))[y], np.sign(X.data)
        occurrences, holders = (shards.total(np.bincount(words, each, n_words)) for each in (X.data, occurs))
        shares, usual = (peers > 1) / peers, occurrences[words] / holders[words].clip(1)
        losses = (log_rising(own, usual) - log_rising(self.concentration[labels, words], usual)) * shares[documents]
        by_word = sp.coo_array((losses, (words, labels)), shape=(n_words, n_classes)).toarray()
        by_length = np.bincount(y, shares * np.log(total / self.total[y, 0]), n_classes)
        return with_entries(X, occurs) @ shards.total(by_word) - np.outer(lengths_of(X), shards.total(by_length))

    def log_left_out(self, X: sp.csr_array, rows: LeftOut) -> np.ndarray:
        own, total = self._left_by_entry(rows)
        if not self.is_point:
            return lengths_of(with_entries(X, log_rising(own, X.data))) - log_rising(total, lengths_of(X))
        with np.errstate(invalid="ignore"):
            return lengths_of(with_entries(X, xlogy(X.data, own))) - xlogy(lengths_of(X), total)


@dataclass(frozen=True, eq=False)
class BurstyWordShares(WordShares):
    """An approximate posterior for documents that each draw their own shares from Dirichlet(s · θ).

    Up to a factor that all classes share, a document's likelihood is Π θⱼ · (s θⱼ + 1)⁽ˣʲ⁻¹⁾ over the words that it
    holds. The first factor is multinomial in the words' first occurrences. The second, for their repeats, hardly
    depends on θ while s θⱼ is small (Elkan 2006, "Clustering documents with an exponential-family approximation of the
    Dirichlet compound multinomial distribution"). So `counts` holds first occurrences alone, and a prediction
    integrates the first factor over the posterior and evaluates the second at the estimate.
    """

    document_concentration: float  # s
    scale: float  # by which the weighted first occurrences were multiplied, to make `counts`

    def log_moment(self, X: sp.csr_array, power: float) -> np.ndarray:
        return super().log_moment(presence_of(X), power) + power * self._log_repeats(X)

    def plug_in(self, X: sp.csr_array) -> PlugIn:
        finite, zeros = super().plug_in(presence_of(X))
        return PlugIn(finite + self._log_repeats(X), zeros)

    def _counted(self, rows: LeftOut) -> sp.csr_array:
        presence = presence_of(rows.X)
        return super()._counted(LeftOut(presence, rows.y, rows.weights * document_weights(presence) * self.scale))

    def _in_prior(self, rows: LeftOut) -> sp.csr_array:
        """What each of the rows has added to the prior of every class, entry for entry."""
        return self._counted(rows._replace(weights=0 * rows.weights if rows.in_prior is None else rows.in_prior))

    def _left_by_entry(self, rows: LeftOut) -> tuple[np.ndarray, np.ndarray]:
        (own, total), taken = super()._left_by_entry(rows), self._in_prior(rows)
        return own - taken.data, total - lengths_of(taken)

    def log_others(self, X: sp.csr_array, rows: LeftOut) -> Numbers:
        """The document also leaves each class's prior, where it would blunt the evidence of its rare words."""
        if self.is_point:
            return 0.0
        X, taken, by_word = presence_of(X), self._in_prior(rows), self.concentration.T

        def change(start: np.ndarray, taken: np.ndarray, steps: np.ndarray) -> np.ndarray:
            if (steps == 1).all():
                return np.log1p(-taken[:, None] / start)
            return log_rising(start - taken[:, None], steps[:, None]) - log_rising(start, steps[:, None])

        scores = super().log_others(X, rows) - change(self.total.T, lengths_of(taken), lengths_of(X))
        add_entries(
            scores, X, np.flatnonzero(X.data), lambda at: change(by_word[X.indices[at]], taken.data[at], X.data[at])
        )
        return scores

    def log_left_out(self, X: sp.csr_array, rows: LeftOut) -> np.ndarray:
        own, total = self._left_by_entry(rows)
        starts = self.document_concentration * own / np.where(total > 0, total, 1)[rows_of(X)] + 1
        repeats = lengths_of(with_entries(X, log_rising(starts, np.maximum(X.data - 1, 0))))
        return super().log_left_out(presence_of(X), rows) + repeats

    @cached_property
    def _starts(self) -> np.ndarray:
        """The bases s θ + 1 of the rising factorials, as (words, classes)."""
        return np.ascontiguousarray(self.document_concentration * self.estimate()[self.name].T) + 1

    def _log_repeats(self, X: sp.csr_array) -> np.ndarray:
        """The log of the factor for repeats, at the estimate."""
        starts = self._starts
        return summed_terms(
            canonical(X), lambda words, counts: log_rising(starts[words], np.maximum(counts - 1, 0)), len(self.counts)
        )
