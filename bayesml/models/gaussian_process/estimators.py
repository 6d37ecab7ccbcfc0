"""The scikit-learn estimators for Gaussian processes."""

import abc
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from bayesml.data.blanks import plain_rows
from bayesml.data.dataset import Dataset
from bayesml.data.filling import read_unfilled, with_blanks_filled
from bayesml.errors import NoEstimateError
from bayesml.inference.methods import Method
from bayesml.kernels import Kernel
from bayesml.kernels.tiles import require_few_features
from bayesml.models.base import BayesianClassifier, BayesianRegressor, Declaration
from bayesml.models.blanks import TakesBlanks
from bayesml.models.gaussian_process.declaration import (
    Response,
    RowLimits,
    declare,
    is_default,
    label_response,
    numeric_response,
)
from bayesml.models.gaussian_process.engines import METHODS
from bayesml.numerics.keys import read_seed


class ProcessEstimator(TakesBlanks):
    """What the regressor and the classifier share. The three sizes are those of `RowLimits`."""

    EXACT_ROWS: ClassVar[int]
    INDUCING_POINTS: ClassVar[int]
    EVIDENCE_ROWS: ClassVar[int]
    kernel: Any
    optimize: bool

    @abc.abstractmethod
    def _response(self, data: Dataset) -> Response: ...

    def _declare(self, X: Any, y: Any, sample_weight: Any, method: Method) -> Declaration:
        data = read_unfilled(X, y, sample_weight, self._has_labels)
        require_few_features(plain_rows(data.X))
        data = with_blanks_filled(data)
        response = self._response(data)
        if method.name == "mle":
            raise NoEstimateError(
                "The MLE is not unique: without its prior, any function through the data fits equally well."
            )
        if method.name not in METHODS[response.link.family]:
            raise ValueError(f'This Gaussian process has no method {method.name!r}. Use "auto", "laplace" or "map".')
        limits = RowLimits(self.EXACT_ROWS, self.INDUCING_POINTS, self.EVIDENCE_ROWS)
        return declare(data, response, self.kernel, self.optimize, limits, read_seed(self.random_state))

    @property
    def kernel_(self) -> Kernel:
        """The kernel in use, with its learned numbers."""
        return self.model_.prior["f"].kernel


@dataclass(eq=False, repr=False)
class GaussianProcessRegressor(BayesianRegressor, ProcessEstimator):
    """f ~ GaussianProcess(kernel), and y ~ Normal(f(X), noise). Exact up to 4,000 rows, and by inducing points beyond.

    Parameters
    ----------
    kernel : "auto", kernel from `bm.kernels`, or function of two points
        The prior. "auto" is a Matérn with a length scale for each column, pooled under a hierarchical prior.
    noise : "auto", float or distribution
        The known standard deviation of the noise, in the units of `y`, which may be 0. Otherwise it is learned by the
        evidence, under a weak prior or the one given.
    optimize : bool
        Whether to learn the kernel's positive numbers by the evidence, starting from those given. Predictions then
        carry their uncertainty.
    normalize_y : bool
        Whether `f` describes `y` after it is centred and scaled.
    method : "auto", "exact", "laplace", "mcmc", "map" or settings from `bm.inference`
        The first three give the closed form, "mcmc" adds independent draws of `f`, and "map" keeps only the mode.
    random_state : int, generator or None
        Seeds the draws, and the choice of rows where there are too many to use all.

    Attributes
    ----------
    kernel_ : kernel
        The kernel in use, with its learned numbers.
    noise_ : float
        The standard deviation of the noise.
    posterior_ : Posterior
        Of "f", the latent function at the stored points. Its `method` is "fitc" where those are inducing points.
    model_ : Model
        The declared model, with the learned kernel and noise in place.
    n_features_in_ : int
    feature_names_in_ : array of str
        The columns, if `X` had names for them.

    Examples
    --------
    >>> import bayesml as bm
    >>> gp = bm.GaussianProcessRegressor(bm.kernels.RBF(), noise=1.0, optimize=False, normalize_y=False)
    >>> predictive = gp.fit([[0]], [2]).predictive([[0]])
    >>> predictive.mean.round(3), predictive.mean_sd.round(3), predictive.sd.round(3)
    (array([1.]), array([0.707]), array([1.225]))
    """

    EXACT_ROWS, INDUCING_POINTS, EVIDENCE_ROWS = 4000, 2000, 2000  # the search factors a matrix at each of its steps

    kernel: Any = "auto"
    _: KW_ONLY
    noise: Any = "auto"
    optimize: bool = True
    normalize_y: bool = True
    method: str | Method = "auto"
    random_state: Any = 0

    def _response(self, data: Dataset) -> Response:
        return numeric_response(data, self.noise, self.normalize_y)

    @property
    def noise_(self) -> float:
        """The standard deviation of the noise."""
        return float(self.model_.prior["noise"])


@dataclass(eq=False, repr=False)
class GaussianProcessClassifier(BayesianClassifier, ProcessEstimator):
    """f ~ GaussianProcess(kernel), and y ~ Bernoulli(logits=f(X)), by expectation propagation or Laplace.

    It uses inducing points beyond 2,000 rows. More than two classes are each set against the rest, under one kernel.

    Parameters
    ----------
    kernel : "auto", kernel from `bm.kernels`, or function of two points
        The prior. "auto" is a Matérn with a pooled length scale for each column, about the logit of each class's share.
    optimize : bool
        Whether to learn the kernel's positive numbers by the evidence, starting from those given. Predictions then
        carry their uncertainty.
    method : "auto", "laplace", "map" or settings from `bm.inference`
        "auto" is expectation propagation under the default kernel, and otherwise "laplace". "map" keeps only the mode.
    random_state : int, generator or None
        Seeds the draws, and the choice of rows where there are too many to use all.

    Attributes
    ----------
    kernel_ : kernel
        The kernel in use, with its learned numbers.
    classes_ : array
        The labels, in the order of the columns of `predict_proba`.
    posterior_ : Posterior
        Of "f", the latent function at the stored points, with a row for each class if there are more than two.
    model_ : Model
        The declared model, with the learned kernel in place.
    n_features_in_ : int
    feature_names_in_ : array of str
        The columns, if `X` had names for them.

    Examples
    --------
    >>> import bayesml as bm
    >>> clf = bm.GaussianProcessClassifier().fit([[x] for x in range(15)], ["out"] * 5 + ["in"] * 5 + ["out"] * 5)
    >>> clf.predict([[1], [7], [13]]).tolist()
    ['out', 'in', 'out']
    """

    EXACT_ROWS, INDUCING_POINTS, EVIDENCE_ROWS = 2000, 1000, 1000  # half the regressor's: a fit factors several times

    kernel: Any = "auto"
    _: KW_ONLY
    optimize: bool = True
    method: str | Method = "auto"
    random_state: Any = 0

    def _response(self, data: Dataset) -> Response:
        return label_response(data, is_default(self.kernel))
