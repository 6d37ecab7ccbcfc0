"""A likelihood for the label and the features together."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import jax.numpy as jnp

from bayesml.data.table import SparseMatrix, Table
from bayesml.distributions import supports
from bayesml.distributions.base import Distribution, log_density_of
from bayesml.distributions.discrete import Bernoulli, Categorical
from bayesml.distributions.inversion import is_discrete
from bayesml.distributions.supports import Shape, Support
from bayesml.distributions.words import BagOfWords
from bayesml.numerics.arrays import ArrayLike


class Generative(Distribution):
    """p(y) p(x | y), as in naive Bayes. It is fitted on that joint density, and predicts `y` by Bayes' rule.

    Parameters
    ----------
    label : Categorical or Bernoulli
    features : distribution, or dict from column to distribution
        The distribution of a row of `X`, or of each named column, with a first axis over the classes. A missing cell
        or an unseen level is skipped.
    """

    label: Categorical | Bernoulli
    features: Distribution | Mapping[Hashable, Distribution]
    log_joint: ArrayLike = None  # (rows, classes), filled in by the model

    def __check_init__(self) -> None:
        if not isinstance(self.label, Categorical | Bernoulli):
            raise ValueError(f"Generative's label must be a Categorical or a Bernoulli; got {self.label!r}.")

    @property
    def n_classes(self) -> int:
        return self.label.n_classes

    def given(self, X: Any) -> "Generative":
        total = self.label.log_density(jnp.arange(float(self.n_classes))) + jnp.zeros((X.shape[0], 1))
        parts = self.features.items() if isinstance(self.features, Mapping) else [(None, self.features)]
        for name, distribution in parts:
            if distribution.value_shape[:1] not in ((), (1,), (self.n_classes,)):
                raise ValueError(
                    f"Generative's features need a first axis over the {self.n_classes} classes; the "
                    f"{type(distribution).__name__} has shape {distribution.value_shape}."
                )
            total += _by_class(
                distribution, X if name is None else X.encoded(name) if isinstance(X, Table) else X[:, name]
            )
        return dataclasses.replace(self, log_joint=total)

    @property
    def value_shape(self) -> Shape:
        return self.log_joint.shape[:1]

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.n_classes - 1.0)

    def log_density(self, value: ArrayLike) -> ArrayLike:
        return jnp.sum(jnp.where(value[:, None] == jnp.arange(self.n_classes), self.log_joint, 0), -1)


def _by_class(distribution: Distribution, rows: Any) -> ArrayLike:
    if isinstance(rows, SparseMatrix):
        if not isinstance(distribution, BagOfWords):
            raise ValueError("For a sparse X, Generative's features must be a BagOfWords.")
        return distribution.log_density_by_class(rows)
    values = (rows @ jnp.eye(rows.shape[1]) if isinstance(rows, Table) else rows.astype(float))[:, None]
    if distribution.support.event_ndim:
        return log_density_of(distribution, values)
    is_skipped = jnp.isnan(values) | (
        values >= distribution.n_classes if isinstance(distribution, Categorical) else False
    )
    terms = jnp.where(
        is_skipped,
        0,
        log_density_of(distribution, jnp.where(is_skipped, 0.0 if is_discrete(distribution.support) else 0.5, values)),
    )
    return terms.sum(tuple(range(2, terms.ndim)))
