"""A likelihood for the label and the features together, and the distribution of features that are words."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.table import SparseMatrix, Table
from bayesml.distributions import supports
from bayesml.distributions.base import POSITIVE, PROBABILITY, Distribution, argument, log_density_of
from bayesml.distributions.discrete import Bernoulli, Categorical
from bayesml.distributions.inversion import is_discrete
from bayesml.distributions.special import log_rising_ratio
from bayesml.distributions.supports import Shape, Support
from bayesml.numerics.arrays import Array, ArrayLike

type TracedRows = Array | Table | SparseMatrix  # the `X` that a likelihood sees


class Tempering(NamedTuple):
    """A calibration of log p(x | y), which has the classes on its last axis. `xp` is NumPy or `jax.numpy`."""

    temperature: ArrayLike  # one for each row
    offsets: ArrayLike | None = None
    tail: ArrayLike | None = None

    def apply(self, scores: Array, xp: ModuleType = np) -> Array:
        """The calibrated scores, up to a term that all classes share."""
        scores = scores / xp.expand_dims(self.temperature, -1) + (0 if self.offsets is None else self.offsets)
        if self.tail is None:
            return scores
        tail = xp.expand_dims(self.tail, -1)
        return -tail * xp.log1p((scores.max(-1, keepdims=True) - scores) / tail)


class Generative(Distribution):
    """p(y) p(x | y), as in naive Bayes. It is fitted on that joint density, and predicts `y` by Bayes' rule.

    Parameters
    ----------
    label : Categorical or Bernoulli
    features : distribution, or dict from column to distribution
        The distribution of a row of `X`, or of each named column, with a first axis over the classes. A missing cell
        or an unseen level is skipped.
    temperature : number, or one for each row, optional
        A calibration. Prediction divides the log of the posterior predictive p(x | y) by it; the fit ignores it.
    offsets : one for each class, or for each row and class, optional
        With a temperature, these are added after the division.
    tail : number, optional
        With a temperature, each class's gap g to the best then shrinks to `tail * log(1 + g / tail)`.
    """

    label: Categorical | Bernoulli
    features: Distribution | Mapping[Hashable, Distribution] | None
    temperature: ArrayLike | None = argument(POSITIVE, default=None)
    offsets: ArrayLike | None = None
    tail: ArrayLike | None = argument(POSITIVE, default=None)
    log_label: jax.Array | None = None  # log p(y) as (rows, classes), once it is `given` an X
    log_features: jax.Array | None = None  # likewise log p(x | y)

    def __check_init__(self) -> None:
        if not isinstance(self.label, Categorical | Bernoulli):
            raise ValueError(f"Generative's label must be a Categorical or a Bernoulli; got {self.label!r}.")
        if self.temperature is None and not (self.offsets is None and self.tail is None):
            raise ValueError("Generative's offsets and tail need a temperature. It may be 1.")

    @property
    def n_classes(self) -> int:
        return self.label.n_classes

    def given(self, X: Any) -> Generative:
        """The same distribution, evaluated for every class at these rows."""
        features = jnp.zeros((X.shape[0], self.n_classes))
        parts = {None: self.features} if isinstance(self.features, Distribution) else self.features or {}
        for name, distribution in parts.items():
            if distribution.value_shape[:1] not in ((), (1,), (self.n_classes,)):
                raise ValueError(
                    f"Generative's features need a first axis over the {self.n_classes} classes; the "
                    f"{type(distribution).__name__} has shape {distribution.value_shape}."
                )
            cells = X if name is None else X.encoded(name) if isinstance(X, Table) else X[:, name]
            features += _by_class(distribution, cells)
        label = jnp.broadcast_to(self.label.log_density(jnp.arange(float(self.n_classes))), features.shape)
        shapes = {"temperature": features.shape[:1], "offsets": features.shape, "tail": features.shape[:1]}
        given = {name: value for name in shapes if (value := getattr(self, name)) is not None}
        by_row: dict[str, Any] = {name: jnp.broadcast_to(value, shapes[name]) for name, value in given.items()}
        return dataclasses.replace(self, **by_row, log_label=label, log_features=features)

    @property
    def _terms(self) -> tuple[jax.Array, jax.Array]:
        assert self.log_label is not None
        assert self.log_features is not None
        return self.log_label, self.log_features

    @property
    def log_joint(self) -> jax.Array:
        """The log p(y, x) from which `y` is predicted, as (rows, classes), after any leading axis of posterior draws.

        With a temperature, each class is shifted so that its average over the draws is E[p(y)] times the calibrated
        E[p(x | y)]. Evidence that is counted T times has T times the variance, so the draws of log p(x | y) are divided
        by the root of T.
        """
        label, features = self._terms
        if self.temperature is None:
            return label + features
        tempering = Tempering(self.temperature, self.offsets, self.tail)
        over_draws = functools.partial(jax.nn.logsumexp, axis=tuple(range(features.ndim - 2)))
        calibrated = tempering.apply(over_draws(label + features) - over_draws(label), jnp)
        wanted = over_draws(label) + calibrated
        scaled = label + features / jnp.sqrt(jnp.expand_dims(self.temperature, -1))
        return jnp.where(jnp.isneginf(scaled), -jnp.inf, scaled - over_draws(scaled) + wanted)

    @property
    def value_shape(self) -> Shape:
        return self._terms[1].shape[:1]

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.n_classes - 1.0)

    def log_density(self, value: ArrayLike) -> jax.Array:
        label, features = self._terms
        return jnp.sum(jnp.where(jnp.expand_dims(value, -1) == jnp.arange(self.n_classes), label + features, 0), -1)


def _by_class(distribution: Distribution, rows: TracedRows) -> jax.Array:
    """The log density of the rows' cells in each class, as (rows, classes)."""
    if isinstance(rows, SparseMatrix):
        if not isinstance(distribution, BagOfWords):
            raise ValueError("For a sparse X, Generative's features must be a BagOfWords.")
        return distribution.log_density_by_class(rows)
    values = _as_floats(rows)[:, None]
    if distribution.support.event_ndim:
        return log_density_of(distribution, values)
    is_skipped = jnp.isnan(values)
    if isinstance(distribution, Categorical):
        is_skipped |= values >= distribution.n_classes
    stand_in = 0.0 if is_discrete(distribution.support) else 0.5  # inside the usual supports, for a finite gradient
    terms = jnp.where(is_skipped, 0, log_density_of(distribution, jnp.where(is_skipped, stand_in, values)))
    return terms.sum(tuple(range(2, terms.ndim)))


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
        terms = jnp.log(jnp.where(counts == 0, 1.0, probs)) * counts
        if self.concentration is None:
            return terms
        return terms + log_rising_ratio(self.concentration * jnp.where(probs == 0, 1.0, probs), counts)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return self._word_terms(value, self.probs).sum(-1) - self._word_terms(jnp.sum(value, -1), 1.0)

    def log_density_by_class(self, documents: SparseMatrix) -> jax.Array:
        """Sparse documents' log densities as (documents, classes), for `probs` of (classes, words)."""
        terms = self._word_terms(jnp.expand_dims(documents.values, 1), jnp.transpose(self.probs)[documents.columns])
        normaliser = self._word_terms(document_lengths(documents)[:, None], 1.0)
        return jax.ops.segment_sum(terms, documents.rows, documents.shape[0]) - normaliser


def _as_floats(X: Array | Table) -> jax.Array:
    """The features of an array or a table, as floats."""
    return X @ jnp.eye(X.shape[1]) if isinstance(X, Table) else jnp.asarray(X, float)


def document_lengths(X: TracedRows, with_repeats: bool = True) -> jax.Array:
    """The number of words in each row of counts. Without repeats, no word counts for more than one."""
    counts = jnp.asarray(X.values, float) if isinstance(X, SparseMatrix) else _as_floats(X)
    counts = counts if with_repeats else jnp.minimum(counts, 1)
    return jax.ops.segment_sum(counts, X.rows, X.shape[0]) if isinstance(X, SparseMatrix) else counts.sum(1)
