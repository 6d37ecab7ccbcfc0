"""Priors that are stated at the centre of the data, where an intercept is easiest to think about."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesml.distributions import Normal, Ordered
from bayesml.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class AnchoredIntercept:
    """A Normal prior on the linear predictor at the point `anchor`, stated as a prior on the intercept."""

    at_anchor: Normal
    anchor: np.ndarray
    coef: str = "coef"  # the entry that holds the coefficients

    def __call__(self, p: Mapping[str, Array]) -> Normal:
        shift = self.anchor @ p[self.coef]
        return Normal(self.at_anchor.loc - shift, self.at_anchor.scale, shape=self.at_anchor.shape)

    def describe(self) -> str:
        return f"{self.at_anchor.describe()} at the centre of the data"


@dataclass(frozen=True, eq=False)
class AnchoredCutpoints:
    """A prior on cutpoints, each measured from the linear predictor at the point `anchor`."""

    at_anchor: Normal
    anchor: np.ndarray

    def __call__(self, p: Mapping[str, Array]) -> Ordered:
        shift = self.anchor @ p["coef"]
        return Ordered(Normal(self.at_anchor.loc + shift, self.at_anchor.scale, shape=self.at_anchor.shape))

    def describe(self) -> str:
        return f"Ordered({self.at_anchor.describe()}) at the centre of the data"
