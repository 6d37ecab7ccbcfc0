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
from scipy.stats.distributions import rv_frozen

from bayesml.data.table import Table
from bayesml.models.naive_bayes.conjugate import ConjugateFeatures, ConjugateParameters, Contrast, PlugIn, log_rising
from bayesml.models.naive_bayes.documents import presence_of, summed_terms
from bayesml.models.naive_bayes.priors import Numbers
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

    def log_moment(self, X: sp.csr_array, power: float) -> np.ndarray:
        return super().log_moment(presence_of(X), power) + power * self._log_repeats(X)

    def plug_in(self, X: sp.csr_array) -> PlugIn:
        finite, zeros = super().plug_in(presence_of(X))
        return PlugIn(finite + self._log_repeats(X), zeros)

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
