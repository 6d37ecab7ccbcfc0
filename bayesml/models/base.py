"""What makes a model a scikit-learn estimator."""

import abc
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin, clone, is_classifier

from bayesml.data.dataset import Dataset, require_counts
from bayesml.data.outcomes import warn_if_constant
from bayesml.data.schema import Schema
from bayesml.estimator import Estimator, ScoresLabels
from bayesml.inference.fit import solve
from bayesml.inference.methods import Method, read_method
from bayesml.inference.problem import Problem
from bayesml.model import Model
from bayesml.models.fading import read_half_life
from bayesml.numerics.keys import read_seed
from bayesml.numerics.precision import float64
from bayesml.numerics.shards import gathered, in_step
from bayesml.posterior import Posterior, Predictive
from bayesml.posterior.posterior import State
from bayesml.posterior.representation import Tally


class Declaration(NamedTuple):
    """An estimator's model for some data, with any state that learning its prior, or an earlier batch, has left."""

    model: Model
    data: Dataset
    state: State | None = None


class BayesianEstimator(Estimator):
    """An estimator that declares a model for its data, fits it, and predicts from the posterior."""

    _RESULT = "posterior_"
    method: str | Method
    random_state: Any
    posterior_: Posterior

    @abc.abstractmethod
    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> Declaration | tuple[Model, Dataset]:
        """Read the data, and state the model for it."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame. Sample weights are counts of rows."""
        return self._learn(self._declare, X, y, sample_weight)

    @float64
    def _learn(
        self,
        declare: Callable[..., Declaration | tuple[Model, Dataset]],
        X: Any,
        y: Any,
        weights: Any,
        is_batch: bool = False,
        **stream: Any,
    ) -> Self:
        """Fit what `declare` states. The estimator changes only if the fit succeeds."""
        self._begin_fit(y)
        with in_step(lambda: repr(clone(self).set_params(random_state=0))):
            method, seed = read_method(self.method), gathered(read_seed(self.random_state))[0]
            if method.name != "mle":
                require_counts(weights)
            model, data, state = Declaration(*declare(X, y, weights, method, **stream))
            if not (is_batch or isinstance(getattr(self, "noise", 0), numbers.Real)):
                warn_if_constant(data)
            before = self._fitted.representation.context.tally if is_batch and self.__sklearn_is_fitted__() else None
            tally = (before or Tally()).plus(data.n_rows, weights)
            tally = tally._replace(is_weighted=True) if self._half_life else tally
            posterior = solve(Problem(model, data, method, seed, state, tally))
        self.posterior_ = posterior
        return self

    @property
    def _half_life(self) -> float | None:
        return read_half_life(getattr(self, "half_life", None))

    @property
    def _fitted(self) -> Posterior:
        return self._result

    @property
    def model_(self) -> Model:
        """The declared model, with any learned prior in place."""
        return self._fitted.model

    @property
    def _fitted_schema(self) -> Schema:
        return self._fitted.representation.context.schema

    def predictive(self, X: Any) -> Predictive:
        """Predictions with their error bars."""
        return self._fitted.predictive(X)

    def _mean(self, X: Any) -> np.ndarray:
        return Predictive(self._fitted.representation, self._fitted.method, X, borrow=True).mean

    def __str__(self) -> str:
        lines = self.posterior_.describe() if self.__sklearn_is_fitted__() else []
        return "\n  ".join([repr(self), *lines])

    @property
    def _has_labels(self) -> bool:
        return is_classifier(self)


class BayesianRegressor(RegressorMixin, BayesianEstimator):
    """A Bayesian estimator of a numerical target."""

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The expected value of `y`, and with `return_std` also the standard deviation of a new observation."""
        return (self._mean(X), self.predictive(X).sd) if return_std else self._mean(X)


class BayesianClassifier(ScoresLabels, BayesianEstimator):
    """A Bayesian estimator of class labels."""

    @property
    def classes_(self) -> np.ndarray:
        classes = self._fitted.representation.context.classes
        assert classes is not None
        return classes.copy()

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities as (rows, classes), in the order of `classes_`, averaged over the posterior."""
        return self._mean(X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of each class's probability."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class."""
        return self.classes_[self.predict_proba(X).argmax(1)]
