"""A fitted model inside scikit-learn's wrappers: pipelines, searches, frozen estimators and transformed targets."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from bayesml.posterior import Posterior, Predictive
from bayesml.posterior.transformed import TransformedPredictive


def _inside(wrapper: Any) -> Any:
    """What a wrapper predicts by, or None for anything else."""
    if isinstance(wrapper, Pipeline):
        return wrapper[-1]
    if isinstance(wrapper, FrozenEstimator):
        return wrapper.estimator
    return getattr(
        wrapper, "regressor_" if isinstance(wrapper, TransformedTargetRegressor) else "best_estimator_", None
    )


def _layers(estimator: Any) -> Iterator[Any]:
    """The wrappers from the outermost in, and last the estimator that they hold."""
    while estimator is not None:
        yield estimator
        estimator = _inside(estimator)


def last_step(estimator: Any) -> Any:
    """The estimator inside any wrappers, however nested."""
    return [estimator, *_layers(estimator)][-1]


def as_last_step_sees(fitted: Any, X: Any) -> Any:
    """`X` after the earlier steps of any fitted pipelines."""
    for layer in _layers(fitted):
        if isinstance(layer, Pipeline) and len(layer) > 1 and X is not None:
            X = layer[:-1].transform(X)
    return X


def has_earlier_steps(fitted: Any) -> bool:
    """Whether `X` is transformed before the last step sees it."""
    return any(isinstance(layer, Pipeline) and len(layer) > 1 for layer in _layers(fitted))


def target_transformers(fitted: Any) -> list[Any]:
    """The fitted transformers that `y` passes through, in that order."""
    return [
        layer.transformer_
        for layer in _layers(fitted)
        if isinstance(layer, TransformedTargetRegressor) and _inside(layer) is not None
    ]


def posterior_of(fitted: Any) -> Posterior:
    """The posterior that was given, or that of a fitted estimator inside any wrappers."""
    posterior = fitted if isinstance(fitted, Posterior) else getattr(last_step(fitted), "posterior_", None)
    if not isinstance(posterior, Posterior):
        raise ValueError(
            "Expected a Posterior, or a fitted bayesml estimator, alone or as the last step of a pipeline, a search "
            f"with refit=True or a TransformedTargetRegressor; got {fitted!r}."
        )
    return posterior


def predictive(fitted: Any, X: Any = None, groups: bool = True, **options: Any) -> Predictive:
    """The predictions for `X` with their error bars, from a posterior or an estimator inside any wrappers.

    Parameters
    ----------
    fitted : Posterior, estimator, Pipeline, search or TransformedTargetRegressor
        After a transform of the target, everything is on the scale of the original `y`.
    X : array, sparse matrix, data frame, dict of arrays or None
    groups : bool
        False predicts for a typical group, whose effects are zero. `X` then needs no column of groups.
    **options
        For the estimator's own `predictive`, such as `exposure=`.

    Returns
    -------
    Predictive

    Examples
    --------
    >>> import bayesml as bm
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> line = bm.LinearRegression(bm.Normal(0, 1), noise=1.0, fit_intercept=False)
    >>> pipeline = make_pipeline(StandardScaler(), line).fit([[10], [30]], [-3, 3])
    >>> bm.predictive(pipeline, [[30]]).mean_sd.round(3)
    array([0.577])
    """
    source = last_step(fitted) if hasattr(last_step(fitted), "predictive") else posterior_of(fitted)
    posterior = getattr(source, "posterior_", source)
    if not groups and isinstance(posterior, Posterior) and posterior.representation.context.schema.grouping_columns:
        source, options = posterior, options | {"groups": False}
    return on_scale_of_y(fitted, source.predictive(as_last_step_sees(fitted, X), **options))


def on_scale_of_y(fitted: Any, found: Predictive) -> Predictive:
    """A prediction of the last step's, with any transforms of the target undone."""
    if not (transformers := target_transformers(fitted)):
        return found
    to_user = functools.partial(_through, [one.inverse_transform for one in reversed(transformers)])
    return TransformedPredictive(found, to_user, functools.partial(_through, [one.transform for one in transformers]))


def _through(steps: list[Any], values: np.ndarray) -> np.ndarray:
    for step in steps:
        values = np.asarray(step(values.reshape(-1, 1)), float).ravel()
    return values
