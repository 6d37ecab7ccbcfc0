"""Dirichlet posteriors over each class's words, which score documents given as a sparse matrix of counts."""

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse as sp

from bayesml.models.naive_bayes.conjugate import ConjugateFeatures, PlugIn, log_rising
from bayesml.models.naive_bayes.documents import presence_of, summed_terms
from bayesml.models.naive_bayes.shares import DirichletShares
from bayesml.numerics.sparse import canonical


@dataclass(frozen=True, eq=False)
class WordShares(DirichletShares, ConjugateFeatures[sp.csr_array]):
    """The posterior for multinomial documents.

    Under Dirichlet(a) with total A, a document of n words with counts x has E[p(x | θ)ᵗ] = Π aⱼ⁽ᵗˣʲ⁾ / A⁽ᵗⁿ⁾, in rising
    factorials. At t = 1 that is the Dirichlet-multinomial, without its coefficient.
    """

    _modes: dict[bool, PlugIn] = field(default_factory=dict, kw_only=True)

    def log_moment(self, X: sp.csr_array, power: float) -> np.ndarray:
        by_word, total, X = self.concentration.T, self.total[:, 0], canonical(X)
        terms = summed_terms(X, lambda words, counts: log_rising(by_word[words], power * counts), len(total))
        return terms - log_rising(total, power * X.sum(1)[:, None])

    def plug_in(self, X: sp.csr_array, with_prior: bool) -> PlugIn:
        if with_prior not in self._modes:
            self._modes[with_prior] = self._log_mode(with_prior)
        finite, zeros = self._modes[with_prior]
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
    _starts: dict[bool | None, np.ndarray] = field(default_factory=dict, kw_only=True)

    def log_moment(self, X: sp.csr_array, power: float) -> np.ndarray:
        return super().log_moment(presence_of(X), power) + power * self._log_repeats(X, None)

    def plug_in(self, X: sp.csr_array, with_prior: bool) -> PlugIn:
        finite, zeros = super().plug_in(presence_of(X), with_prior)
        return PlugIn(finite + self._log_repeats(X, with_prior), zeros)

    def _log_repeats(self, X: sp.csr_array, with_prior: bool | None) -> np.ndarray:
        """The log of the factor for repeats: at the mode, or for None at the posterior mean."""
        if with_prior not in self._starts:
            shares = self.mean() if with_prior is None else self.mode(with_prior)
            self._starts[with_prior] = np.ascontiguousarray(self.document_concentration * shares[self.name].T) + 1
        starts = self._starts[with_prior]
        return summed_terms(
            canonical(X), lambda words, counts: log_rising(starts[words], np.maximum(counts - 1, 0)), len(self.counts)
        )
