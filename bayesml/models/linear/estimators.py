"""Linear, logistic and Poisson regression."""

import dataclasses
import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from bayesml.data.dataset import Dataset, read_batch, read_features
from bayesml.data.filling import earlier_blanks, read_unfilled, schema_with_blanks, with_blanks_filled
from bayesml.distributions.families import Family
from bayesml.estimator import NamesFeatures
from bayesml.inference.methods import Method
from bayesml.models.base import BayesianClassifier, BayesianRegressor, Declaration
from bayesml.models.blanks import TakesBlanks
from bayesml.models.linear.declaration import declare_linear
from bayesml.models.linear.exposure import predictive_at, with_exposure
from bayesml.models.linear.state import LinearState
from bayesml.numerics.threads import one_at_a_time
from bayesml.posterior import Predictive


@dataclass(eq=False, repr=False)
class LinearEstimator(TakesBlanks, NamesFeatures):
    """What the linear estimators share: their arguments, their declaration, and `partial_fit`."""

    _MAY_SHARD = True
    _FAMILY: ClassVar[Family]  # a Bernoulli becomes a Categorical for more than two classes

    prior: Any = "auto"
    _: KW_ONLY
    intercept_prior: Any = "auto"
    fit_intercept: bool = True
    method: str | Method = "auto"
    half_life: float | None = None
    random_state: Any = 0

    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method, exposure: Any = None) -> Declaration:
        data = with_blanks_filled(read_unfilled(X, y, sample_weight, self._has_labels))
        return self._declaration(with_exposure(data, exposure, sample_weight), method)

    def _declaration(self, data: Dataset, method: Method, before: LinearState | None = None) -> Declaration:
        priors = {name: getattr(self, name, None) for name in ("prior", "intercept_prior", "noise", "dispersion")}
        return declare_linear(
            self._FAMILY,
            data,
            method,
            before,
            has_intercept=bool(self.fit_intercept),
            half_life=self._half_life,
            **priors,
        )

    def _declare_batch(
        self, X: Any, y: Any, sample_weight: Any, method: Method, classes: Any = None, exposure: Any = None
    ) -> Declaration:
        fitted = self._fitted if self.__sklearn_is_fitted__() else None
        state = fitted.state if fitted and isinstance(fitted.state, LinearState) else None
        if fitted and state is None:
            raise ValueError(
                f"partial_fit goes on from a Gaussian posterior, and this fit by {fitted.method!r} kept none. Start "
                'the stream with partial_fit, or fit with method="auto" under a Normal prior.'
            )
        before = fitted.representation.context if fitted else None
        grow = functools.partial(schema_with_blanks, before.schema if before else None)
        if self._has_labels:
            data = read_batch(X, y, sample_weight, classes, before.classes if before else None, learn_schema=grow)
        else:
            data = read_features(X, y, sample_weight, False, learn_schema=grow)
        if state and before:
            data = with_blanks_filled(data, earlier_blanks(before.schema, state.features, data.schema))
            state = state.carried(before.schema, data.schema)
        else:
            data = with_blanks_filled(data)
        declaration = self._declaration(with_exposure(data, exposure, sample_weight), method, state)
        assert isinstance(declaration.state, LinearState)
        return declaration._replace(state=dataclasses.replace(declaration.state, is_batch=True))

    @one_at_a_time
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch, with the posterior so far as its prior. New levels may appear.

        It is exact for linear regression, and otherwise a Laplace update. Past 3,000 coefficients it keeps a diagonal.
        """
        return self._learn(self._declare_batch, X, y, sample_weight, is_batch=True)

    @property
    def coef_(self) -> np.ndarray:
        """The estimated coefficients, in the order of `get_feature_names_out()`. Indicators of blanks come last."""
        return np.array(self._fitted.estimate["coef"])

    @property
    def intercept_(self) -> float | np.ndarray:
        """The estimated intercept, or zero if there is none."""
        return float(self._fitted.estimate.get("intercept", 0.0))


class LogisticRegression(BayesianClassifier, LinearEstimator):
    """Logistic regression: y ~ Bernoulli(logits=X @ coef + intercept), or Categorical for more than two classes.

    Parameters
    ----------
    prior : "auto", distribution or dict
        "auto" is a Normal whose scale follows each column's spread and is chosen by the evidence. A distribution
        applies to the coefficients as they are, in the data's units. For a hierarchical scale, give a prior in its
        place, as in `Normal(0, HalfNormal(1))`, or a dict of entries, as for `Model`, that defines "coef".
    intercept_prior : "auto" or distribution
        "auto" is a wide Normal on the linear predictor at the centre of the data. `Flat()` with a Normal prior gives
        scikit-learn's objective.
    fit_intercept : bool
        Whether the model has an intercept.
    method : str or settings from `bm.inference`
        "auto" is Laplace. Where that fails its check, it is expectation propagation, or MCMC for a small problem
        under a given prior. With `prior="auto"` it also learns a temperature on held-out rows.
    half_life : float, optional
        For a stream that drifts: a row counts half as much once this many more have come. `fit` then takes its rows in
        their order of arrival too.
    random_state : int, generator or None
        The seed of any draws.

    Attributes
    ----------
    coef_ : ndarray of shape (1, features) for two classes, and (classes, features) for more
        The estimated coefficient of each feature or level.
    intercept_ : ndarray of shape (1,) or (classes,)
        The estimated intercepts, or zeros.
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    posterior_ : Posterior
        The result of the fit, with its summary and diagnostics.
    model_ : Model
        The declared model, with any learned prior in place.
    n_features_in_ : int
        The number of columns in `X`.
    feature_names_in_ : ndarray
        Their names, where `X` had them.

    Examples
    --------
    >>> import bayesml as bm
    >>> clf = bm.LogisticRegression(bm.Normal(0, 1), fit_intercept=False, method="map")
    >>> clf.fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"]).predict_proba([[3]]).round(3)
    array([[0.047, 0.953]])
    """

    _FAMILY = Family.BERNOULLI

    @one_at_a_time
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Add a batch by a Laplace update. `classes` names those that the first batch may lack. New levels may appear.

        Past 3,000 coefficients it keeps a diagonal.
        """
        return self._learn(self._declare_batch, X, y, sample_weight, is_batch=True, classes=classes)

    @property
    def coef_(self) -> np.ndarray:
        """The estimated coefficients, as (1, features) for two classes, and (classes, features) for more."""
        return np.atleast_2d(super().coef_.T)

    @property
    def intercept_(self) -> np.ndarray:
        """The estimated intercept for each row of `coef_`."""
        return self._fitted.estimate.get("intercept", 0.0) + np.zeros(len(self.coef_))


@dataclass(eq=False, repr=False)
class PoissonRegression(BayesianRegressor, LinearEstimator):
    """Regression for counts, with mean exposure * exp(X @ coef + intercept) and variance mean + dispersion * mean².

    That is a negative binomial, and a Poisson where the dispersion is zero.

    Parameters
    ----------
    prior : "auto", distribution or dict
        "auto" is a Normal whose scale follows each column's spread and is chosen by the evidence. A distribution
        applies to the coefficients as they are, in the data's units. For a hierarchical scale, give a prior in its
        place, as in `Normal(0, HalfNormal(1))`, or a dict of entries, as for `Model`, that defines "coef".
    dispersion : "auto" or float
        "auto" learns it for a posterior, and is zero for "mle" and "map". A number is the known dispersion, and 0 is
        the Poisson. `model_` shows the likelihood, and `posterior_.estimate["dispersion"]` a negative binomial's value.
    intercept_prior : "auto" or distribution
        "auto" is a wide Normal on the linear predictor at the centre of the data. `Flat()` with a Normal prior gives
        scikit-learn's objective.
    fit_intercept : bool
        Whether the model has an intercept.
    method : str or settings from `bm.inference`
        "auto" is Laplace, or MCMC where Laplace fails its check and sampling takes only seconds.
    half_life : float, optional
        For a stream that drifts: a row counts half as much once this many more have come. `fit` then takes its rows in
        their order of arrival too.
    random_state : int, generator or None
        The seed of any draws.

    Attributes
    ----------
    coef_ : ndarray of shape (features,)
        The estimated coefficient of each feature or level.
    intercept_ : float
        The estimated intercept, or zero.
    posterior_ : Posterior
        The result of the fit, with its summary and diagnostics.
    model_ : Model
        The declared model, with any learned prior in place.
    n_features_in_ : int
        The number of columns in `X`.
    feature_names_in_ : ndarray
        Their names, where `X` had them.

    Examples
    --------
    >>> import bayesml as bm
    >>> bm.PoissonRegression(method="mle").fit([[0], [0], [1], [1]], [1, 3, 5, 7]).predict([[0], [1]]).round(3)
    array([2., 6.])
    """

    _FAMILY = Family.POISSON

    _: KW_ONLY
    dispersion: Any = "auto"

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> Self:
        """Fit to counts. `exposure` is the time, area or number at risk behind each. Weights are counts of rows."""
        return self._learn(self._declare, X, y, sample_weight, exposure=exposure)

    @one_at_a_time
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> Self:
        """Add a batch by a Laplace update. The dispersion goes on being learned, and new levels may appear."""
        return self._learn(self._declare_batch, X, y, sample_weight, is_batch=True, exposure=exposure)

    def predictive(self, X: Any, *, exposure: Any = None) -> Predictive:
        """The counts at these exposures, with their error bars. With none, they are for one unit of exposure."""
        return predictive_at(self._fitted, X, exposure)

    def predict(self, X: Any, return_std: bool = False, *, exposure: Any = None) -> Any:
        """The expected counts at these exposures, and with `return_std` the sd of a new count.

        With no exposure, they are for one unit of it.
        """
        predictive = predictive_at(self._fitted, X, exposure, borrow=True)
        return (predictive.mean, predictive.sd) if return_std else predictive.mean

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, exposure: Any = None) -> float:
        """The R² of the expected counts at these exposures."""
        from sklearn.metrics import r2_score

        return float(r2_score(y, self.predict(X, exposure=exposure), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


@dataclass(eq=False, repr=False)
class LinearRegression(BayesianRegressor, LinearEstimator):
    """Linear regression: y ~ Normal(X @ coef + intercept, noise).

    Parameters
    ----------
    prior : "auto", distribution or dict
        "auto" is a Normal whose scale follows each column's spread and is chosen by the evidence. A distribution
        applies to the coefficients as they are, in the data's units. For a hierarchical scale, give a prior in its
        place, as in `Normal(0, HalfNormal(1))`, or a dict of entries, as for `Model`, that defines "coef".
    noise : "auto", float or distribution
        The known standard deviation of the noise, or a prior for it. "auto" is a weak prior; for "map" and "laplace"
        it is the value of greatest evidence.
    intercept_prior : "auto" or distribution
        "auto" is a wide Normal on the linear predictor at the centre of the data. `Flat()` with a Normal prior gives
        scikit-learn's objective.
    fit_intercept : bool
        Whether the model has an intercept.
    method : str or settings from `bm.inference`
        Under Normal or flat priors "auto" is exact, unless there are over 3,000 coefficients and many rows too.
        Then the noise is fixed at its best value, and the covariance may be estimated from draws.
    half_life : float, optional
        For a stream that drifts: a row counts half as much once this many more have come. `fit` then takes its rows in
        their order of arrival too.
    random_state : int, generator or None
        The seed of any draws.

    Attributes
    ----------
    coef_ : ndarray of shape (features,)
        The estimated coefficient of each feature or level.
    intercept_ : float
        The estimated intercept, or zero.
    posterior_ : Posterior
        The result of the fit, with its summary and diagnostics.
    model_ : Model
        The declared model, with any learned prior in place.
    n_features_in_ : int
        The number of columns in `X`.
    feature_names_in_ : ndarray
        Their names, where `X` had them.

    Examples
    --------
    >>> import bayesml as bm
    >>> model = bm.LinearRegression(bm.Normal(0, 1), noise=1.0, fit_intercept=False).fit([[1, 1]], [2])
    >>> model.coef_.round(3), model.predictive([[1, 1]]).sd.round(3)
    (array([0.667, 0.667]), array([1.291]))
    """

    _FAMILY = Family.GAUSSIAN

    _: KW_ONLY
    noise: Any = "auto"
