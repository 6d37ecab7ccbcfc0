"""What every conjugate posterior in a naive Bayes model provides."""

import abc
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import gammaln
from scipy.stats.distributions import rv_frozen

from bayesml.data.table import Table
from bayesml.models.naive_bayes.priors import Numbers
from bayesml.posterior.representation import Arrays

type Contrast = tuple[np.ndarray, np.ndarray]  # the places of some features, and a column of draws for each


class PlugIn(NamedTuple):
    """The log likelihood at an estimate, as (rows, classes). With smoothing ε → 0 it is `finite + zeros · log ε`."""

    finite: np.ndarray
    zeros: np.ndarray | None = None  # how many of the row's factors have probability zero, if any can


@dataclass(frozen=True, eq=False)
class ConjugateParameters(abc.ABC):
    """The closed-form posterior of parameters that are independent of all the others. Results are by their names."""

    method: str

    def estimate(self) -> Arrays:
        """The mode for MLE and MAP, and otherwise the posterior mean."""
        return self.mode() if self.method in ("mle", "map") else self.mean()

    @abc.abstractmethod
    def mode(self) -> Arrays:
        """The mode of the posterior if the method is "map", and otherwise that of the likelihood."""

    def require_mode(self) -> None:
        """Raise if the `mode` does not exist."""
        self.mode()

    @abc.abstractmethod
    def mean(self) -> Arrays: ...

    @abc.abstractmethod
    def marginals(self) -> dict[str, rv_frozen]: ...

    @abc.abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Arrays: ...

    @abc.abstractmethod
    def log_evidence(self) -> float: ...


class ConjugateFeatures(ConjugateParameters):
    """The posterior of some features' parameters in each class, which can score new rows as (rows, classes)."""

    @abc.abstractmethod
    def log_moment(self, X: Table | sp.csr_array, power: float) -> np.ndarray:
        """log E[p(x | θ)^power] over the posterior, up to a term that all classes share. Power 1 is the predictive."""

    @abc.abstractmethod
    def plug_in(self, X: Table | sp.csr_array) -> PlugIn:
        """The log likelihood at the `mode`."""

    @abc.abstractmethod
    def contrast(self, sides: np.ndarray, limit: int, count: int, rng: np.random.Generator) -> Contrast:
        """`count` draws of the log likelihood ratio that each feature gives between two groups of classes.

        The ratio is of the first group to the second, for 0/1 `sides` of (2, classes). Where features are many, only
        the `limit` most promising are drawn.
        """


def log_rising(start: Numbers, steps: Numbers) -> np.ndarray:
    """The log rising factorial, log Γ(start + steps) - log Γ(start)."""
    if np.ndim(steps) == 0 and steps == 1:
        return np.log(np.asarray(start))
    return gammaln(start + steps) - gammaln(start)
