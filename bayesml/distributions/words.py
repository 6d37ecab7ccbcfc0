"""Distributions over documents."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy import special

from bayesml.data.table import SparseMatrix, Table
from bayesml.distributions import supports
from bayesml.distributions.base import POSITIVE, PROBABILITY, Distribution, argument
from bayesml.distributions.supports import Support
from bayesml.numerics.arrays import Array, ArrayLike

TracedRows: TypeAlias = Array | Table | SparseMatrix  # the `X` that a likelihood sees


class BagOfWords(Distribution):
    """The words of a document, given its length, as a vector of counts.

    Its density is that of one ordering of the words: the multinomial without its coefficient. With a `concentration`,
    each document first draws its own probabilities from `Dirichlet(concentration * probs)`, so words come in bursts
    (Madsen, Kauchak and Elkan 2005, "Modeling word burstiness using the Dirichlet distribution").
    """

    probs: ArrayLike = argument(PROBABILITY)
    concentration: ArrayLike | None = argument(POSITIVE, default=None)

    @property
    def support(self) -> Support:
        return supports.Vectors()

    def _word_terms(self, counts: ArrayLike, probs: ArrayLike) -> jax.Array:
        """Each word's term in the log density. At a document's length and probability 1, it is the normaliser."""
        if self.concentration is None:
            return counts * jnp.log(jnp.where(counts == 0, 1.0, probs))
        return special.gammaln(self.concentration * probs + counts) - special.gammaln(self.concentration * probs)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return self._word_terms(value, self.probs).sum(-1) - self._word_terms(jnp.sum(value, -1), 1.0)

    def log_density_by_class(self, documents: SparseMatrix) -> jax.Array:
        """Sparse documents' log densities as (documents, classes), for `probs` of (classes, words)."""
        terms = self._word_terms(jnp.expand_dims(documents.values, 1), jnp.transpose(self.probs)[documents.columns])
        normaliser = self._word_terms(document_lengths(documents)[:, None], 1.0)
        return jax.ops.segment_sum(terms, documents.rows, documents.shape[0]) - normaliser


def dense_rows(X: Array | Table) -> jax.Array:
    """The features of an array or a table, as floats."""
    return X @ jnp.eye(X.shape[1]) if isinstance(X, Table) else jnp.asarray(X, float)


def document_lengths(X: TracedRows, with_repeats: bool = True) -> jax.Array:
    """The number of words in each row of counts. Without repeats, no word counts for more than one."""
    counts = jnp.asarray(X.values, float) if isinstance(X, SparseMatrix) else dense_rows(X)
    counts = counts if with_repeats else jnp.minimum(counts, 1)
    return jax.ops.segment_sum(counts, X.rows, X.shape[0]) if isinstance(X, SparseMatrix) else counts.sum(1)
