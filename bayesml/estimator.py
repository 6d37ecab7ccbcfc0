"""What models and learners share as scikit-learn estimators."""

import abc
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from bayesml.data.columns import Column
from bayesml.data.labels import class_codes
from bayesml.data.schema import Schema
from bayesml.errors import listing, warn_at_caller
from bayesml.numerics.shards import refuse_if_sharded


class Estimator(BaseEstimator, abc.ABC):
    """A scikit-learn estimator that keeps all it has learned in one attribute, named by `_RESULT`.

    A fit sets that attribute last, so a failed fit changes nothing.
    """

    _RESULT: ClassVar[str]
    _MAY_SHARD: ClassVar[bool] = False

    def __sklearn_is_fitted__(self) -> bool:
        return self._RESULT in vars(self)

    @property
    def _result(self) -> Any:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return getattr(self, self._RESULT)

    @property
    @abc.abstractmethod
    def _fitted_schema(self) -> Schema: ...

    def _begin_fit(self, y: Any) -> None:
        """Make the checks that come before any data are read."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if not self._MAY_SHARD:
            refuse_if_sharded(type(self).__name__)
        if getattr(y, "shape", ())[1:] == (1,) and not self.__sklearn_tags__().target_tags.multi_output:
            message = "A column-vector y was passed when a 1d array was expected. It is read as y.ravel()."
            warn_at_caller(message, DataConversionWarning)

    @property
    def n_features_in_(self) -> int:
        schema = self._fitted_schema
        return len(schema.feature_names if schema.columns is None else schema.given_names)

    @property
    def feature_names_in_(self) -> np.ndarray:
        schema = self._fitted_schema
        if schema.columns is None or schema.is_positional:
            raise AttributeError("feature_names_in_ exists only after a fit to named columns.")
        return np.fromiter(schema.given_names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


class NamesFeatures(Estimator):
    """An estimator with a coefficient for each feature."""

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The name of each entry of `coef_`, like "city=Lima" or "age=(blank)". `input_features` renames columns."""
        schema = self._fitted_schema
        if input_features is None:
            return np.array(schema.feature_names, object)
        names = list(input_features)
        if len(names) != self.n_features_in_:
            raise ValueError(f"input_features has {len(names)} names, but X had {self.n_features_in_} columns.")
        if names != list(getattr(self, "feature_names_in_", names)):
            raise ValueError(f"input_features is not equal to feature_names_in_: {listing(self.feature_names_in_)}.")
        own = schema.table_columns or [Column(f"x{number}") for number in range(len(names))]
        renamed = (replace(column, name=name) for column, name in zip(own, names, strict=True))
        features = [name for column in renamed for name in column.feature_names]
        return np.array(features + (schema.blanks.indicator_names(features) if schema.blanks else []), object)


class ScoresLabels(ClassifierMixin):
    """A scikit-learn classifier whose score reads labels as its fit did."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose label is predicted correctly."""
        true, predicted = (class_codes(self.classes_, labels) for labels in (y, self.predict(X)))
        return accuracy_score(true, predicted, sample_weight=sample_weight)
