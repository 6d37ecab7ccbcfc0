"""What every conjugate family of features provides."""

import abc
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from bayesml.data.table import Rows
from bayesml.model import Model
from bayesml.posterior.representation import Arrays


class Conjugate(abc.ABC):
    """Sufficient statistics by class and, once it is `under` a model, their prior. Scores are (rows, classes)."""

    @abc.abstractmethod
    def pooled(self, others: Sequence[Self], membership: np.ndarray) -> Self:
        """Statistics for new classes. `membership` is (new classes, the classes of self and then of the others)."""

    @abc.abstractmethod
    def under(self, model: Model) -> Self: ...

    @abc.abstractmethod
    def log_moment(self, X: Rows, power: float) -> np.ndarray:
        """The log posterior mean of each row's likelihood to this power. At 1 it is the exact predictive."""

    @abc.abstractmethod
    def plug_in(self, X: Rows, with_prior: bool) -> tuple[np.ndarray, Any]:
        """The log likelihood at the mode. With smoothing ε → 0 it would gain log ε times the second result."""

    @abc.abstractmethod
    def mode(self, with_prior: bool) -> Arrays: ...

    def require_mode(self, with_prior: bool) -> None:
        """Raise if there is none."""
        self.mode(with_prior)

    @abc.abstractmethod
    def mean(self) -> Arrays: ...

    @abc.abstractmethod
    def marginals(self) -> dict[str, Any]:
        """Each parameter's marginal posterior, as a SciPy distribution."""

    @abc.abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Arrays: ...

    @abc.abstractmethod
    def log_evidence(self) -> float: ...

    @abc.abstractmethod
    def contrast(self, limit: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """For two classes: promising features, and draws (count, features) of their evidence for the first, in nats."""
