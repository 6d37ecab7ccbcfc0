"""Any declared model as an estimator."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesml.data.dataset import require_cells
from bayesml.data.outcomes import outcome_columns
from bayesml.inference.methods import Method
from bayesml.inference.reading import declared_for
from bayesml.model import LEFT_SIDE, Model, ReadsData, outcome_in
from bayesml.models.base import BayesianClassifier, BayesianEstimator, BayesianRegressor, Declaration
from bayesml.posterior import Predictive


@dataclass(eq=False, repr=False)
class Declared(BayesianEstimator):
    """An estimator whose model is given by the user."""

    model: Model
    method: str | Method = "auto"
    random_state: Any = 0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame. Without `y`, a formula takes it from `X`."""
        if y is None and isinstance(getattr(self.model, "likelihood", None), ReadsData):
            y = outcome_in(self.model, X, LEFT_SIDE)
        return super().fit(X, y, sample_weight)

    def predictive(self, X: Any, groups: bool = True) -> Predictive:
        """Predictions with their error bars. `groups=False` sets the group effects to zero."""
        return self._fitted.predictive(X, groups)

    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> Declaration:
        if not isinstance(self.model, Model):
            raise ValueError(f"{type(self).__name__} takes a bm.Model; got {type(self.model).__name__}.")
        model, data = declared_for(self.model, X, y, sample_weight, labels=self._has_labels)
        require_cells((data.n_rows, math.prod(data.schema.row_shape or ())))
        if (
            data.targets.shape[1:] == (1,)
            and not data.schema.outcomes
            and len(model.outline(data.axes, data.X).value_shape) < 2
        ):
            data = replace(data, y=data.targets.ravel())
        return Declaration(model, data)


class Regressor(BayesianRegressor, Declared):
    """A declared model as a scikit-learn regressor, for pipelines, searches and cross-validation.

    Parameters
    ----------
    model : Model
        The prior and the likelihood.
    method : str or settings from `bm.inference`
        "mle", "map", "laplace", "vi", "mcmc", or "auto" for the cheapest that is trustworthy.
    random_state : int, generator or None
        The seed of the starting points and the draws.

    Attributes
    ----------
    posterior_ : Posterior
        The estimates, their uncertainty and the diagnostics.
    model_ : Model
        The model that was fitted.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : array of str
        Their names, if `X` had any.

    Examples
    --------
    >>> import bayesml as bm
    >>> line = bm.Model({"w": bm.Normal(0, 1, shape="features")}, lambda p, X: bm.Normal(X @ p["w"], 1))
    >>> bm.Regressor(line, "map").fit([[1.0], [2.0]], [2.0, 5.0]).predict([[3.0]]).round(2).tolist()
    [6.0]
    """

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The expected value of `y`, and with `return_std` also the standard deviation of a new observation.

        Several outcomes come as a data frame, with the columns in the order that `y` had.
        """
        if not self._fitted_schema.outcomes:
            return super().predict(X, return_std)
        import pandas as pd

        predictions: Any = self.predictive(X)
        means = predictions.mean
        if any(np.ndim(mean) > 1 for mean in means.values()):
            raise ValueError("An outcome has classes, and so no one expected value. Use predictive(X).mean.")
        return (pd.DataFrame(means), pd.DataFrame(predictions.sd)) if return_std else pd.DataFrame(means)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the outcomes if there are several."""
        if names := self._fitted_schema.outcomes:
            columns = outcome_columns(y, names)
            y = np.column_stack([columns[name] for name in names])
        return super().score(X, y, sample_weight)


class Classifier(BayesianClassifier, Declared):
    """A declared model as a scikit-learn classifier, for labels of any type.

    The likelihood sees each label as its place in the sorted `classes_`. It is a `Bernoulli` for the second of two
    classes, or a `Categorical`. A prior may use "classes" in its shape, as in `shape=("features", "classes")`.

    Parameters
    ----------
    model : Model
        The prior and the likelihood.
    method : str or settings from `bm.inference`
        "mle", "map", "laplace", "vi", "mcmc", or "auto" for the cheapest that is trustworthy.
    random_state : int, generator or None
        The seed of the starting points and the draws.

    Attributes
    ----------
    posterior_ : Posterior
        The estimates, their uncertainty and the diagnostics.
    model_ : Model
        The model that was fitted.
    classes_ : array
        The labels, sorted.
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : array of str
        Their names, if `X` had any.

    Examples
    --------
    >>> import bayesml as bm
    >>> model = bm.Model({"w": bm.Normal(0, 1, shape="features")}, lambda p, X: bm.Bernoulli(logits=X @ p["w"]))
    >>> bm.Classifier(model, "map").fit([[-1.0], [1.0]], ["no", "yes"]).predict([[2.0]]).tolist()
    ['yes']
    """

    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> Declaration:
        model, data, _ = super()._declare(X, y, sample_weight, method)
        assert data.classes is not None
        dtype: Any = getattr(y, "dtype", None)
        classes = data.classes.tolist()
        has_lost_order = getattr(dtype, "ordered", False) and not isinstance(model.likelihood, ReadsData)
        if has_lost_order and [c for c in dtype.categories if c in classes] != classes:
            raise ValueError("y is ordered, but the likelihood would see its labels sorted by value. Pass y.cat.codes.")
        likelihood = model.outline(data.axes, data.X)
        count = getattr(likelihood, "n_classes", None)
        if count != len(data.classes):
            found = type(likelihood).__name__ + (f" over {count} classes" if count else "")
            raise ValueError(
                f"y has {len(data.classes)} classes, but the likelihood is a {found}. A Classifier needs a "
                "Bernoulli for two classes, or a Categorical with one entry for each."
            )
        return Declaration(model, data)
