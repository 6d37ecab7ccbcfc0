"""Which family each feature of a naive Bayes model has, and the names of the parameters that follow from that."""

import operator
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesml.data.dataset import CLASSES
from bayesml.data.schema import FEATURES, Schema
from bayesml.data.table import Table
from bayesml.distributions import BagOfWords, Categorical, Distribution, Normal, Poisson
from bayesml.models.naive_bayes.columns import read_families
from bayesml.numerics.arrays import Array
from bayesml.parameters import Axes, Values

CLASS_SHARE, WORDS, CONCENTRATION = "class_share", "words", "concentration"
MEAN, VARIANCE, RATE = "mean", "variance", "rate"
GAUSSIAN_AXIS, POISSON_AXIS = "numeric columns", "count columns"


def shares_of(column: Hashable) -> str:
    """The name of a categorical column's parameter."""
    return f"shares of {column}"


def levels_of(column: Hashable) -> str:
    """The name of the axis over a categorical column's levels."""
    return f"levels of {column}"


@dataclass(frozen=True)
class FeatureFamilies:
    """How a row of `X` is modelled within a class: as one bag of words, or column by column."""

    has_words: bool = False
    is_bursty: bool = False
    categorical: tuple[Hashable, ...] = ()
    gaussian: tuple[Hashable, ...] = ()
    poisson: tuple[Hashable, ...] = ()
    skipped: tuple[Hashable, ...] = ()  # Gaussian columns that have parameters, but no term in the likelihood

    @classmethod
    def of_table(cls, schema: Schema, families: Any) -> FeatureFamilies:
        """Columns of levels are categorical, and those of numbers Gaussian unless the user's `families` say Poisson."""
        given = read_families(families, [column.name for column in schema.table_columns], schema.is_positional)
        poisson = {name for name, family in given.items() if str(family) == "poisson"}
        numeric = [column.name for column in schema.table_columns if column.levels is None]
        return cls(
            categorical=tuple(column.name for column in schema.table_columns if column.levels),
            gaussian=tuple(name for name in numeric if name not in poisson),
            poisson=tuple(name for name in numeric if name in poisson),
        )

    def with_axes(self, schema: Schema) -> Schema:
        """The schema of a table, with the labels of the axes that its parameters name."""
        levels: Axes = {levels_of(column.name): column.level_names for column in schema.table_columns if column.levels}
        return replace(schema, more_axes={GAUSSIAN_AXIS: [*self.gaussian], POISSON_AXIS: [*self.poisson], **levels})

    @property
    def parameter_axes(self) -> dict[str, tuple[str, ...]]:
        """Each unknown parameter, with the names of its axes."""
        last_axes = {shares_of(column): levels_of(column) for column in self.categorical}
        if self.has_words:
            last_axes[WORDS] = FEATURES
        if self.gaussian:
            last_axes[VARIANCE] = last_axes[MEAN] = GAUSSIAN_AXIS
        if self.poisson:
            last_axes[RATE] = POISSON_AXIS
        return {CLASS_SHARE: (CLASSES,), **{name: (CLASSES, axis) for name, axis in last_axes.items()}}

    def cells_present(self, X: Table) -> Array:
        """How many cells of each row have a term in the likelihood, on the host or while tracing."""
        columns = {name: (cells, width) for name, cells, width in zip(X.names, X.arrays, X.widths, strict=True)}
        numbers = (columns[name][0] for name in {*self.gaussian, *self.poisson} - {*self.skipped})
        present = [operator.lt(*columns[name]) for name in self.categorical] + [x == x for x in numbers]  # NaN ≠ NaN
        return sum(present, np.zeros(len(X)))

    def distributions(self, p: Values) -> BagOfWords | dict[Hashable, Distribution] | None:
        """The distribution of a document, or of each column that has one, with a first axis over the classes."""
        if self.has_words:
            return BagOfWords(p[WORDS], p[CONCENTRATION] if self.is_bursty else None)
        columns: dict[Hashable, Distribution] = {name: Categorical(p[shares_of(name)]) for name in self.categorical}
        for j, name in enumerate(self.gaussian):
            if name not in self.skipped:
                columns[name] = Normal(jnp.asarray(p[MEAN])[:, j], jnp.sqrt(p[VARIANCE])[:, j])
        columns |= {name: Poisson(jnp.asarray(p[RATE])[:, j]) for j, name in enumerate(self.poisson)}
        return columns or None
