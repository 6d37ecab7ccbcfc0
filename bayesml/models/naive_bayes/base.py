"""What the naive Bayes estimators share: learning in batches, calibration, and the views of a fit."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesml.data.columns import cells_of
from bayesml.data.dataset import CLASSES, Dataset, read_features
from bayesml.data.schema import Schema, Source
from bayesml.distributions import Dirichlet
from bayesml.inference.methods import Method
from bayesml.inference.problem import Problem
from bayesml.model import Model
from bayesml.models.base import BayesianClassifier
from bayesml.models.naive_bayes import engines as counts
from bayesml.models.naive_bayes import evidence as counts_evidence
from bayesml.models.naive_bayes.likelihood import METHODS, SHARE, Counts
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.models.naive_bayes.top_features import telling_features
from bayesml.numerics.keys import read_seed
from bayesml.numerics.memory import require_room_for_weights

if TYPE_CHECKING:
    import pandas as pd


class CountingClassifier(BayesianClassifier):
    _MAY_SHARD = True
    prior: Any
    class_prior: Any
    calibrate: bool

    @abc.abstractmethod
    def _schema(self, source: Source, rows: np.ndarray | None, earlier: ConjugatePosterior | None) -> Schema: ...

    @abc.abstractmethod
    def _structure(self, schema: Schema) -> Counts: ...

    @abc.abstractmethod
    def _feature_priors(self, data: Dataset, method: Method) -> dict[str, Any]:
        """From `data.tallies`."""

    def _dirichlet(self, setting: str, shape: tuple[Any, ...], learn: Any, method: Method) -> Dirichlet:
        """A learned concentration is a count of smoothing, which is one less than MAP's concentration."""
        given = getattr(self, setting)
        if isinstance(given, str) and given == "uniform":
            return Dirichlet(1.0, shape=shape)
        if isinstance(given, str) and given == "auto" and learn is not None:
            return Dirichlet(1.0 if method.name == "mle" else learn() + (method.name == "map"), shape=shape)
        if not isinstance(given, Dirichlet):
            raise ValueError(f"{setting} must be a bm.Dirichlet, such as bm.Dirichlet(1); got {given!r}.")
        return Dirichlet(given.concentration, shape=shape)

    def _declare(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        method: Method,
        classes: np.ndarray | None = None,
        earlier: ConjugatePosterior | None = None,
    ) -> tuple[Model, Dataset]:
        if (self.calibrate or classes is not None) and method.name not in METHODS:
            raise ValueError(f'Calibration and partial_fit need method="exact", "map" or "mle", not {method.name!r}.')
        learn_schema = functools.partial(self._schema, earlier=earlier)
        data = read_features(X, y, sample_weight, labels=True, known_classes=classes, learn_schema=learn_schema)
        n_classes = data.n_classes
        require_room_for_weights(data.X.shape[1], n_classes, copies=5)
        structure = self._structure(data.schema)
        data = dataclasses.replace(data, schema=structure.schema)
        counts.tally(structure, data, n_classes)
        if earlier:
            counts.merge(earlier, data)
        prior = {SHARE: self._dirichlet("class_prior", (CLASSES,), None, method), **self._feature_priors(data, method)}
        model = Model(prior, structure, structure=structure)
        if self.calibrate:
            problem = Problem(model, data, method, read_seed(self.random_state))
            temperature = counts_evidence.temperature(problem, earlier)
            model = dataclasses.replace(model, structure=dataclasses.replace(structure, temperature=temperature))
        return model, data

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of rows. New classes and levels may appear; `classes` names some ahead of their first rows."""
        earlier = self._law if self.__sklearn_is_fitted__() else None
        known = [cells_of(part) for part in (classes, self.classes_ if earlier else None) if part is not None]
        return self._learn(
            self._declare, X, y, sample_weight, classes=np.concatenate(known or [np.empty(0)]), earlier=earlier
        )

    @property
    def _law(self) -> ConjugatePosterior:
        if not isinstance(law := self._fitted.representation, ConjugatePosterior):
            raise ValueError(f'This needs a fit by method="exact", "map" or "mle", not {self._fitted.method!r}.')
        return law

    def top_features(
        self, n: int = 10, level: float = 0.9, feature_names: Sequence[str] | None = None
    ) -> "pd.DataFrame":
        """The `n` features that speak most surely for each class, ranked by the lower end of their interval.

        `log_ratio` is the posterior median of the log likelihood ratio, against the other classes pooled, that a word
        or level gives when it is seen, or that a number gives on average in the class. `feature_names` names the
        columns of an array, as a vectorizer's `get_feature_names_out()` does.
        """
        law = self._law
        schema = law.context.schema
        if feature_names is not None and len(feature_names) != self.n_features_in_:
            raise ValueError(f"feature_names has {len(feature_names)} names, but X had {self.n_features_in_} columns.")
        given = schema.feature_names if schema.columns is None else [column.name for column in schema.columns]
        renamed = dict(zip(given, given if feature_names is None else feature_names, strict=True))
        names: dict[str, list[Any]] = {}
        for name, family in law.families.items():
            if getattr(family, "column", None) is None:
                names[name] = [renamed[column] for column in getattr(family, "columns", given)]
            else:
                levels = law.context.layout.axes[law.context.layout.parameters[name].axes[1]]
                names[name] = [f"{renamed[family.column]}={level}" for level in levels]  # type: ignore[attr-defined]
        return telling_features(law, names, n, level)

    @abc.abstractmethod
    def _linear_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """The features' log likelihood as weights (classes, features) and offsets, or an AttributeError."""

    @np.errstate(divide="ignore", invalid="ignore")
    def _linear_view(self) -> tuple[np.ndarray, np.ndarray]:
        weights, offsets = (part / (self._law.temperature or 1) for part in self._linear_scores())
        offsets = offsets + np.log(self._fitted.estimate[SHARE])
        if len(weights) != 2:
            return weights, offsets
        return np.where(weights[1] == weights[0], 0, weights[1] - weights[0])[None], np.diff(offsets)

    @property
    def coef_(self) -> np.ndarray:
        """The estimate as a logistic regression: (1, features) for two classes, else (classes, features)."""
        return self._linear_view()[0]

    @property
    def intercept_(self) -> np.ndarray:
        return self._linear_view()[1]
