"""What every conjugate posterior in a naive Bayes model provides."""

import abc
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy.special import gammaln
from scipy.stats.distributions import rv_frozen

from bayesml.models.naive_bayes.priors import Numbers
from bayesml.posterior.representation import Arrays

R = TypeVar("R")  # the form in which a family reads rows


class PlugIn(NamedTuple):
    """The log likelihood at an estimate, as (rows, classes). With smoothing ε → 0 it is `finite + zeros · log ε`."""

    finite: np.ndarray
    zeros: np.ndarray | None = None  # how many of the row's factors have probability zero, if any can


class ConjugateParameters(abc.ABC):
    """The closed-form posterior of parameters that are independent of all the others. Results are by their names."""

    @abc.abstractmethod
    def mode(self, with_prior: bool) -> Arrays:
        """The MAP estimate, or without the prior the MLE."""

    def require_mode(self, with_prior: bool) -> None:
        """Raise if that estimate does not exist."""
        self.mode(with_prior)

    @abc.abstractmethod
    def mean(self) -> Arrays: ...

    @abc.abstractmethod
    def marginals(self) -> dict[str, rv_frozen]: ...

    @abc.abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Arrays: ...

    @abc.abstractmethod
    def log_evidence(self) -> float: ...


class ConjugateFeatures(ConjugateParameters, Generic[R]):
    """The posterior of some features' parameters in each class, which can score new rows as (rows, classes)."""

    @abc.abstractmethod
    def log_moment(self, X: R, power: float) -> np.ndarray:
        """log E[p(x | θ)^power] over the posterior, up to a term that all classes share. Power 1 is the predictive."""

    @abc.abstractmethod
    def plug_in(self, X: R, with_prior: bool) -> PlugIn:
        """The log likelihood at the `mode`."""

    @abc.abstractmethod
    def contrast(
        self, sides: np.ndarray, limit: int, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The places of some features, and `count` draws of the log likelihood ratio that each gives, in columns.

        The ratio is of the first side to the second, for 0/1 `sides` of (2, classes). Where features are many, only the
        `limit` most promising are drawn.
        """


def log_rising(start: Numbers, steps: Numbers) -> np.ndarray:
    """The log rising factorial, log Γ(start + steps) - log Γ(start)."""
    return np.log(start) if np.ndim(steps) == 0 and steps == 1 else gammaln(start + steps) - gammaln(start)
