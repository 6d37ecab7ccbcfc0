"""The arms of an experiment: the estimators that it sets side by side, which may come from any library."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone

from bayesml.data.columns import cells_of, holds_numbers
from bayesml.data.outcomes import names_in
from bayesml.experiments.wrappers import last_step
from bayesml.inference.methods import Method, read_method
from bayesml.inference.reading import declared_for
from bayesml.model import LEFT_SIDE, Model, ReadsData, outcome_in
from bayesml.models import Classifier, Regressor
from bayesml.models.base import BayesianEstimator

DEFAULT_METHODS = ("mle", "map", "auto")


def as_estimator(model: Any, X: Any, y: Any) -> Any:
    """A declared model as the classifier or regressor that its likelihood makes it."""
    if not isinstance(model, Model):
        if not hasattr(model, "fit"):
            raise ValueError(f"Expected a bm.Model, an estimator or a pipeline; got {model!r}.")
        return model
    if model.names_classes or not (len(names_in(y)) > 1 or holds_numbers(cells_of(y))):
        return Classifier(model)
    declared, data = declared_for(model, X, y, None)
    return (Classifier if hasattr(declared.outline(data.axes, data.X), "n_classes") else Regressor)(model)


def outcome_for(models: Any, X: Any, y: Any) -> Any:
    """`y` if it was given, or else the left side that all formulas share among some models, fits or estimators."""
    if y is not LEFT_SIDE:
        return y
    held = map(last_step, models.values() if isinstance(models, Mapping) else [models])
    declared = (getattr(one, "model", one) for one in held)
    formulas = [one for one in declared if isinstance(getattr(one, "likelihood", None), ReadsData)]
    first, *others = (outcome_in(one, X, y) for one in formulas or [None])
    if not all(np.array_equal(cells_of(first), cells_of(other)) for other in others):
        raise ValueError("The formulas have different left sides, so their scores cannot be compared.")
    return first


def with_settings(estimator: Any, **settings: Any) -> Any:
    """An unfitted copy whose last step has other settings."""
    if not isinstance(last_step(estimator), BayesianEstimator):
        raise ValueError(
            f"{type(last_step(estimator)).__name__} has no method or prior to vary. To compare it with others, give a "
            "dict of named estimators."
        )
    changed = clone(estimator)
    last_step(changed).set_params(**settings)
    return changed


def read_arms(model: Any, methods: Sequence[str | Method] | Mapping[str, Any] | None, X: Any, y: Any) -> dict[str, Any]:
    """The estimators to compare, by name, from the arguments of `compare`."""
    if isinstance(model, Mapping):
        if methods is not None:
            raise ValueError("Give either a dict of estimators, or one model and its methods.")
        methods = model
    if not isinstance(methods, Mapping):
        listed = DEFAULT_METHODS if methods is None else [methods] if isinstance(methods, str | Method) else methods
        methods = {method if isinstance(method, str) else repr(method): read_method(method) for method in listed}
    if not methods:
        raise ValueError("There is nothing to compare: methods is empty.")
    varies_method = any(isinstance(arm, str | Method) for arm in methods.values())
    base = as_estimator(model, X, y) if varies_method else None
    arms = {
        name: with_settings(base, method=read_method(arm)) if isinstance(arm, str | Method) else as_estimator(arm, X, y)
        for name, arm in methods.items()
    }
    if any(getattr(getattr(last_step(arm), "model", None), "rows", None) == "joint" for arm in arms.values()):
        raise ValueError('A model with rows="joint" cannot be cross-validated, since its rows cannot be taken apart.')
    return arms
