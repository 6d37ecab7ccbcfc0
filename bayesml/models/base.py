"""What makes a model a scikit-learn estimator."""

import abc
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from bayesml.core.dataset import Dataset
from bayesml.core.precision import float64, read_seed
from bayesml.inference.fit import solve
from bayesml.inference.methods import Method, read_method
from bayesml.inference.problem import Problem
from bayesml.model import Model
from bayesml.posterior import Posterior, Predictive


class BayesianEstimator(BaseEstimator, abc.ABC):
    """Everything learned is in `posterior_`, which a fit sets last, so a failed fit changes nothing."""

    method: str | Method
    random_state: Any
    posterior_: Posterior

    @abc.abstractmethod
    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> tuple[Model, Dataset]:
        """Read the data, and state the model for it."""

    @float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame. Sample weights are counts of rows."""
        method, seed = read_method(self.method), read_seed(self.random_state)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        self.posterior_ = solve(Problem(*self._declare(X, y, sample_weight, method), method, seed))
        return self

    @property
    def _fitted(self) -> Posterior:
        if "posterior_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.posterior_

    @property
    def model_(self) -> Model:
        """The declared model, with any learned prior in place."""
        return self._fitted.model

    @property
    def n_features_in_(self) -> int:
        schema = self._fitted.law.context.schema
        return len(schema.feature_names if schema.columns is None else schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        schema = self._fitted.law.context.schema
        if schema.columns is None or schema.is_positional:
            raise AttributeError("feature_names_in_ exists only after a fit to named columns.")
        return np.array([column.name for column in schema.columns], object)

    def predictive(self, X: Any) -> Predictive:
        """Predictions with their error bars."""
        return self._fitted.predictive(X)

    def _mean(self, X: Any) -> np.ndarray:
        return Predictive(self._fitted.law, self._fitted.method, X, borrow=True).mean

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __str__(self) -> str:
        lines = self.posterior_.describe() if "posterior_" in vars(self) else []
        return "\n  ".join([repr(self), *lines])

    @property
    def _has_labels(self) -> bool:
        return is_classifier(self)


class BayesianRegressor(RegressorMixin, BayesianEstimator):
    def predict(self, X: Any) -> np.ndarray:
        """The expected value of `y`."""
        return self._mean(X)


class BayesianClassifier(ClassifierMixin, BayesianEstimator):
    @property
    def classes_(self) -> np.ndarray:
        classes = self._fitted.law.context.classes
        assert classes is not None
        return classes.copy()

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities as (rows, classes), in the order of `classes_`, averaged over the posterior."""
        return self._mean(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        return self.classes_[self.predict_proba(X).argmax(1)]
