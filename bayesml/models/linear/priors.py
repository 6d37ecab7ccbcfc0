"""The structure of a generalised linear model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesml.distributions import Distribution, Flat, Laplace, Normal
from bayesml.distributions.families import Family
from bayesml.distributions.supports import Interval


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
