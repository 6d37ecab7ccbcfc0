"""The structure of a generalised linear model."""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesml.core.dataset import Dataset
from bayesml.core.moments import Moments
from bayesml.core.precision import Numeric
from bayesml.distributions import Bernoulli, Categorical, Distribution, Flat, Laplace, Normal, Poisson
from bayesml.distributions.supports import Interval


class Family(enum.Enum):
    """How `y` depends on the linear predictor."""

    BERNOULLI = "Bernoulli(logits={})"
    CATEGORICAL = "Categorical(logits={})"
    POISSON = "Poisson(log_rate={})"
    GAUSSIAN = "Normal({}, noise)"

    def __call__(self, predictor: Numeric, noise: Numeric = None) -> Distribution:
        match self:
            case Family.BERNOULLI:
                return Bernoulli(logits=predictor)
            case Family.CATEGORICAL:
                return Categorical(logits=predictor)
            case Family.POISSON:
                return Poisson(log_rate=predictor)
            case Family.GAUSSIAN:
                return Normal(predictor, noise)

    @property
    def has_labels(self) -> bool:
        return self in (Family.BERNOULLI, Family.CATEGORICAL)

    def typical_predictor(self, target: Moments) -> Numeric:
        """The best predictor that ignores the features. A count of zero is taken as a half, which keeps it finite."""
        if self is Family.GAUSSIAN:
            return target.mean.item()
        means = np.append(1 - target.mean, target.mean) if self is Family.BERNOULLI else target.mean
        logs = np.log(np.where(means > 0, means, 0.5 / target.weight))
        if self is Family.POISSON:
            return logs[0]
        return logs - logs.mean() if self is Family.CATEGORICAL else logs[1] - logs[0]

    def require_valid(self, data: Dataset, n_classes: int) -> np.ndarray:
        """`y`, if it is within the support."""
        y = data.y
        assert y is not None
        if y.ndim != 1:
            raise ValueError(f"y must hold one value for each row; its shape is {y.shape}.")
        if self is not Family.GAUSSIAN:
            top = np.inf if self is Family.POISSON else max(n_classes - 1, 1)
            if (outside := (y < 0) | (y > top) | (y != np.floor(y))).any():
                row = int(np.argmax(outside))
                allowed = "counts: 0, 1, 2 and so on" if self is Family.POISSON else f"whole numbers from 0 to {top}"
                raise ValueError(f"y is {y[row]:g} in row {data.row_number(row)}, but the likelihood takes {allowed}.")
        return y


@dataclass(frozen=True)
class LinearLikelihood:
    family: Family
    has_intercept: bool

    def __call__(self, p: Any, X: Any) -> Distribution:
        predictor = X @ p["coef"]
        return self.family(predictor + p["intercept"] if self.has_intercept else predictor, p.get("noise"))

    def describe(self) -> str:
        return self.family.value.format("X @ coef + intercept" if self.has_intercept else "X @ coef")


@dataclass(frozen=True, eq=False)
class AnchoredIntercept:
    """A Normal prior on the linear predictor at the point `anchor`, stated as a prior on the intercept."""

    at_anchor: Normal
    anchor: np.ndarray

    def __call__(self, p: Any) -> Normal:
        return Normal(self.at_anchor.loc - self.anchor @ p["coef"], self.at_anchor.scale, shape=self.at_anchor.shape)

    def describe(self) -> str:
        return f"{self.at_anchor.describe()} at the centre of the data"


class Guess(NamedTuple):
    """Where an earlier search on the same data ended. It only saves time."""

    position: np.ndarray
    noise: float
    scale: float | None = None  # of the prior, where that was learned


@dataclass(frozen=True, eq=False)
class Linear:
    """y ~ family(X @ coef + intercept)."""

    family: Family
    n_predictors: int  # one for each class of a Categorical, otherwise one
    coef: Distribution | None  # None where the prior depends on other parameters
    intercept: Distribution | AnchoredIntercept | None
    noise: Distribution | float | None = None
    guess: Guess | None = None

    @property
    def kind(self) -> str:
        priors = [self.coef] + (
            [] if self.intercept is None else [getattr(self.intercept, "at_anchor", self.intercept)]
        )
        if not all(prior is None or _is_unbounded(prior) for prior in priors) or _is_bounded_noise(self.noise):
            return "bounded linear"
        noise_is_known = not isinstance(self.noise, Distribution)
        if all(type(prior) in (Normal, Flat) for prior in priors):
            if self.family is not Family.GAUSSIAN:
                return "linear"
            return "conjugate" if noise_is_known else "conjugate given the noise"
        if type(self.coef) is Laplace and noise_is_known and all(type(prior) in (Normal, Flat) for prior in priors[1:]):
            return "lasso"
        return "linear with any prior"


def _is_unbounded(prior: Any) -> bool:
    support = prior.support
    return not isinstance(support, Interval) or (support.low is None and support.high is None)


def _is_bounded_noise(noise: Any) -> bool:
    return isinstance(noise, Distribution) and tuple(map(float, noise.support.bounds)) != (0, np.inf)
