"""Distributions over documents."""

import jax
import jax.numpy as jnp
from jax.scipy import special

from bayesml.data.table import SparseMatrix
from bayesml.distributions import supports
from bayesml.distributions.base import POSITIVE, PROBABILITY, Distribution, argument
from bayesml.distributions.supports import Support
from bayesml.numerics.arrays import ArrayLike


class BagOfWords(Distribution):
    """The words of a document, given its length, as a vector of counts.

    Its density is that of one ordering of the words: the multinomial without its coefficient. With a `concentration`,
    each document first draws its own probabilities from `Dirichlet(concentration * probs)`, so words come in bursts.
    """

    probs: ArrayLike = argument(PROBABILITY)
    concentration: ArrayLike = argument(POSITIVE, default=None)

    @property
    def support(self) -> Support:
        return supports.Vectors()

    def _word_terms(self, counts: ArrayLike, probs: ArrayLike) -> ArrayLike:
        if self.concentration is None:
            return counts * jnp.log(jnp.where(counts == 0, 1.0, probs))
        return special.gammaln(self.concentration * probs + counts) - special.gammaln(self.concentration * probs)

    def log_density(self, value: ArrayLike) -> ArrayLike:
        return self._word_terms(value, self.probs).sum(-1) - self._word_terms(value.sum(-1), 1.0)

    def log_density_by_class(self, documents: SparseMatrix) -> ArrayLike:
        """As (documents, classes), for `probs` of (classes, words)."""
        terms = self._word_terms(documents.values[:, None], self.probs.T[documents.columns])
        lengths = documents @ jnp.ones((documents.shape[1], 1))
        return jax.ops.segment_sum(terms, documents.rows, documents.shape[0]) - self._word_terms(lengths, 1.0)
