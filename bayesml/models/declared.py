"""Any declared model as an estimator."""

import math
from dataclasses import replace
from typing import Any

from bayesml.data.dataset import Dataset, require_cells
from bayesml.inference.fit import read_for
from bayesml.inference.methods import Method
from bayesml.model import Model
from bayesml.models.base import BayesianClassifier, BayesianEstimator, BayesianRegressor


class Declared(BayesianEstimator):
    def __init__(self, model: Model, method: str | Method = "auto", random_state: Any = 0) -> None:
        self.model = model
        self.method = method
        self.random_state = random_state

    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> tuple[Model, Dataset]:
        if not isinstance(self.model, Model):
            raise ValueError(f"{type(self).__name__} takes a bm.Model; got {type(self.model).__name__}.")
        data = read_for(self.model, X, y, sample_weight, labels=self._has_labels)
        require_cells((data.n_rows, math.prod(data.schema.row_shape or ())))
        assert data.y is not None
        if data.y.shape[1:] == (1,) and len(self.model.outline(data.axes, data.X).value_shape) < 2:
            data = replace(data, y=data.y.ravel())
        return self.model, data


class Regressor(BayesianRegressor, Declared):
    """A declared model as a scikit-learn regressor, for pipelines, searches and cross-validation.

    Parameters
    ----------
    model : Model
    method : str or settings from `bm.inference`
    random_state : int, generator or None
    """


class Classifier(BayesianClassifier, Declared):
    """A declared model as a scikit-learn classifier, for labels of any type.

    The likelihood sees each label as its place in the sorted `classes_`. It is a `Bernoulli` for the second of two
    classes, or a `Categorical`. A prior may use "classes" in its shape, as in `shape=("features", "classes")`.

    Parameters
    ----------
    model : Model
    method : str or settings from `bm.inference`
    random_state : int, generator or None
    """

    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> tuple[Model, Dataset]:
        model, data = super()._declare(X, y, sample_weight, method)
        assert data.classes is not None
        dtype, classes = getattr(y, "dtype", None), data.classes.tolist()
        if getattr(dtype, "ordered", False) and [c for c in dtype.categories if c in classes] != classes:  # type: ignore[union-attr]
            raise ValueError("y is ordered, but the likelihood would see its labels sorted by value. Pass y.cat.codes.")
        likelihood = model.outline(data.axes, data.X)
        count = getattr(likelihood, "n_classes", None)
        if count != len(data.classes):
            found = type(likelihood).__name__ + (f" over {count} classes" if count else "")
            raise ValueError(
                f"y has {len(data.classes)} classes, but the likelihood is a {found}. A Classifier needs a "
                "Bernoulli for two classes, or a Categorical with one entry for each."
            )
        return model, data
