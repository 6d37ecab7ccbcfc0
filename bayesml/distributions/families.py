"""The families of a generalised linear model: how `y` depends on a linear predictor."""

import dataclasses
import enum
from typing import Any

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.moments import Moments
from bayesml.distributions import Bernoulli, Categorical, Distribution, NegativeBinomial, Normal, Poisson
from bayesml.distributions.base import NOT_NEGATIVE, POSITIVE
from bayesml.numerics.arrays import ArrayLike

PREDICTED = ("loc", "logits", "log_rate", "rate")  # or else a distribution's first argument


def argument_fields(kind: type[Distribution]) -> dict[str, dataclasses.Field[Any]]:
    """The arguments of a distribution's class, by name."""
    return {field.name: field for field in dataclasses.fields(kind) if not field.metadata.get("static")}


def predicted_argument(kind: type[Distribution]) -> tuple[str, bool]:
    """The argument of any distribution that a predictor gives, and whether it must be positive."""
    if not (fields := argument_fields(kind)):
        raise ValueError(f"{kind.__name__} has no argument to predict.")
    name = next((name for name in PREDICTED if name in fields), next(iter(fields)))
    return name, fields[name].metadata.get("requirement") in (POSITIVE, NOT_NEGATIVE)


class Family(enum.Enum):
    """How `y` depends on a linear predictor. Call it on one for the likelihood.

    `noise` is a Gaussian's standard deviation, or a negative binomial's dispersion. The others have none.
    """

    BERNOULLI = "Bernoulli(logits={})"
    CATEGORICAL = "Categorical(logits={})"
    POISSON = "Poisson(log_rate={})"
    GAUSSIAN = "Normal({}, noise)"
    NEGATIVE_BINOMIAL = "NegativeBinomial(log_rate={}, concentration=1 / dispersion)"

    def __call__(self, predictor: ArrayLike, noise: ArrayLike | None = None) -> Distribution:
        match self:
            case Family.BERNOULLI:
                return Bernoulli(logits=predictor)
            case Family.CATEGORICAL:
                return Categorical(logits=predictor)
            case Family.POISSON:
                return Poisson(log_rate=predictor)
            case Family.NEGATIVE_BINOMIAL:
                assert noise is not None
                return NegativeBinomial(log_rate=predictor, concentration=1 / noise)
            case Family.GAUSSIAN:
                return Normal(predictor) if noise is None else Normal(predictor, noise)

    @property
    def has_labels(self) -> bool:
        return self in (Family.BERNOULLI, Family.CATEGORICAL)

    @property
    def has_counts(self) -> bool:
        return self in (Family.POISSON, Family.NEGATIVE_BINOMIAL)

    @property
    def noise_name(self) -> str | None:
        """The entry of a model's prior that holds `noise`."""
        return {Family.GAUSSIAN: "noise", Family.NEGATIVE_BINOMIAL: "dispersion"}.get(self)

    def typical_predictor(self, target: Moments) -> np.ndarray | float:
        """The maximum likelihood intercept of a model with no features: the link function at the mean of `y`.

        A total count of zero is taken as a half, which keeps its logarithm finite.
        """
        if self is Family.GAUSSIAN:
            return target.mean.item()
        means = np.append(1 - target.mean, target.mean) if self is Family.BERNOULLI else target.mean
        logs = np.log(np.where(means > 0, means, 0.5 / target.weight))
        if self.has_counts:
            return logs[0]
        return logs - logs.mean() if self is Family.CATEGORICAL else logs[1] - logs[0]

    def require_valid(self, data: Dataset, n_classes: int) -> np.ndarray:
        """The targets, refused unless each row has one and it lies in the family's support."""
        y = data.targets
        if y.ndim != 1:
            raise ValueError(f"y must hold one value for each row; its shape is {y.shape}.")
        if self is Family.GAUSSIAN:
            return y
        top = np.inf if self.has_counts else max(n_classes - 1, 1)
        if (outside := (y < 0) | (y > top) | (y != np.floor(y))).any():
            row = int(np.argmax(outside))
            allowed = "counts: 0, 1, 2 and so on" if self.has_counts else f"whole numbers from 0 to {top}"
            raise ValueError(f"y is {y[row]:g} in row {data.row_number(row)}, but the likelihood takes {allowed}.")
        return y
