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

ROUNDING = 1e-12  # sums of fractional counts that are this close, relatively, are equal

type Contrast = tuple[np.ndarray, np.ndarray]  # the places of some features, and a column of draws for each


class PlugIn(NamedTuple):
    """The log likelihood at an estimate, as (rows, classes). With smoothing ε → 0 it is `finite + zeros · log ε`."""

    finite: np.ndarray
    zeros: np.ndarray | None = None  # how many of the row's factors have probability zero, if any can


class LeftOut(NamedTuple):
    """Training rows, each to be scored as if it had not been counted."""

    X: Table | sp.csr_array
    y: np.ndarray
    weights: np.ndarray  # how much of each row to take out of its class
    in_prior: np.ndarray | None = None  # how much of each to take out of a prior that was made from the corpus


@dataclass(frozen=True, eq=False)
class ConjugateParameters(abc.ABC):
    """The closed-form posterior of parameters that are independent of all the others. Results are by their names."""

    method: str

    @property
    def is_point(self) -> bool:
        return self.method in ("mle", "map")

    def estimate(self) -> Arrays:
        """The mode for MLE and MAP, and otherwise the posterior mean."""
        return self.mode() if self.is_point else self.mean()

    @abc.abstractmethod
    def mode(self) -> Arrays:
        """The mode of the posterior if the method is "map", and otherwise that of the likelihood."""

    @abc.abstractmethod
    def require_mode(self) -> None:
        """Raise if the `mode` does not exist."""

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

    def as_if_new(self, rows: LeftOut) -> Table | sp.csr_array:
        """The rows without the words or levels that prediction would skip, had the row not been counted."""
        return rows.X

    @abc.abstractmethod
    def log_left_out(self, X: Table | sp.csr_array, rows: LeftOut) -> np.ndarray:
        """The score of each row of `X` in the class of the matching one of `rows`, with that one taken out of it.

        It is the log predictive, or for MLE and MAP the log likelihood at the mode, and not finite if there is none.
        """

    def log_others(self, X: Table | sp.csr_array, rows: LeftOut) -> Numbers:
        """What to add to the scores of `X` in the other classes, to compare them fairly with `log_left_out`."""
        return 0.0

    @abc.abstractmethod
    def contrast(self, sides: np.ndarray, limit: int, count: int, rng: np.random.Generator) -> Contrast:
        """`count` draws of the log likelihood ratio that each feature gives between two groups of classes.

        The ratio is of the first group to the second, for 0/1 `sides` of (2, classes). Where features are many, only
        the `limit` most promising are drawn.
        """


def less(total: np.ndarray, part: np.ndarray) -> np.ndarray:
    """What is left of a sum without a part of it: exactly zero where only rounding would leave anything."""
    rest = total - part
    return np.where(rest > ROUNDING * total, rest, 0.0)


def log_rising(start: Numbers, steps: Numbers) -> np.ndarray:
    """The log rising factorial, log Γ(start + steps) - log Γ(start)."""
    if np.ndim(steps) == 0 and steps == 1:
        return np.log(np.asarray(start))
    return gammaln(start + steps) - gammaln(start)
