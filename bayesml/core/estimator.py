"""What models and learners share as scikit-learn estimators."""

import abc
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from bayesml.core.schema import Schema


class Estimator(BaseEstimator, abc.ABC):
    """Everything learned is in the attribute `_RESULT`, which a fit sets last, so a failed fit changes nothing."""

    _RESULT: ClassVar[str]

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

    def _require_targets(self, y: Any) -> None:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")

    @property
    def n_features_in_(self) -> int:
        schema = self._fitted_schema
        return len(schema.feature_names if schema.columns is None else schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        schema = self._fitted_schema
        if schema.columns is None or schema.is_positional:
            raise AttributeError("feature_names_in_ exists only after a fit to named columns.")
        return np.array([column.name for column in schema.columns], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.categorical = True
        return tags
