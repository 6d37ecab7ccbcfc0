"""The structure of naive Bayes: conjugate features that are independent given the class."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from bayesml.data.schema import Schema, Source
from bayesml.distributions import BagOfWords, Categorical, Distribution, Generative, Normal, Poisson
from bayesml.inference.problem import Engine, Problem

METHODS = ("mle", "map", "exact", "mcmc", "auto")
SHARE, WORDS, MEAN, VARIANCE, RATE = "class_share", "words", "mean", "variance", "rate"
NUMBERS, RATES = "numeric columns", "count columns"  # the axes of the Gaussian and the Poisson parameters


def shares_of(column: Hashable) -> str:
    """The name of a categorical column's parameter."""
    return f"shares of {column}"


def levels_of(column: Hashable) -> str:
    """The name of that parameter's last axis."""
    return f"levels of {column}"


@dataclass(frozen=True, eq=False)
class MeanGivenVariance:
    """The conjugate prior of a Gaussian's mean, worth `strength` observations at `loc`."""

    loc: np.ndarray
    strength: float

    def __call__(self, p: Any) -> Normal:
        return Normal(self.loc, (p[VARIANCE] / self.strength) ** 0.5, shape=("classes", NUMBERS))

    def describe(self) -> str:
        return f"Normal(each column's mean, sqrt(variance / {self.strength:g}))"


@dataclass(frozen=True)
class Counts:
    """Both the likelihood and the structure: either a bag of words, or columns by family."""

    kind: ClassVar[str] = "counts"

    schema: Schema  # families read their columns in their own way, so any fit of this model must too
    has_words: bool = False
    is_bursty: bool = False
    categorical: tuple[Hashable, ...] = ()
    gaussian: tuple[Hashable, ...] = ()
    poisson: tuple[Hashable, ...] = ()
    temperature: float | None = None  # divides the features' log likelihood, in prediction only

    def engine_for(self, problem: Problem) -> Engine | None:
        from bayesml.models.naive_bayes import engines

        return engines.fit if problem.model.structure and problem.method.name in METHODS else None

    def learn_schema(self, source: Source, rows: np.ndarray | None) -> Schema:
        return self.schema

    def __call__(self, p: Any, X: Any) -> Generative:
        if self.has_words:
            return Generative(Categorical(p[SHARE]), BagOfWords(p[WORDS], p.get("concentration")))
        features: dict[Hashable, Distribution] = {name: Categorical(p[shares_of(name)]) for name in self.categorical}
        features |= {name: Normal(p[MEAN][:, j], p[VARIANCE][:, j] ** 0.5) for j, name in enumerate(self.gaussian)}
        features |= {name: Poisson(p[RATE][:, j]) for j, name in enumerate(self.poisson)}
        return Generative(Categorical(p[SHARE]), features)

    @classmethod
    def of_table(cls, schema: Schema, poisson: Collection[Hashable]) -> "Counts":
        levels = {column.name: column.level_names for column in schema.columns or () if column.levels}
        numeric = [column.name for column in schema.columns or () if column.levels is None]
        gaussian = [name for name in numeric if name not in poisson]
        counted = [name for name in numeric if name in poisson]
        axes: dict[Hashable, list[Any]] = {NUMBERS: gaussian, RATES: counted}
        axes |= {levels_of(name): labels for name, labels in levels.items()}
        return cls(replace(schema, more_axes=axes), False, False, tuple(levels), tuple(gaussian), tuple(counted))

    def describe(self) -> str:
        columns = {"Categorical": self.categorical, "Normal": self.gaussian, "Poisson": self.poisson}
        features = "BagOfWords" if self.has_words else ", ".join(f"{len(c)} {name}" for name, c in columns.items() if c)
        return f"Generative(label=Categorical({SHARE}), features={features})"
