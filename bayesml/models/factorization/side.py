"""The vectors of all users, or of all items, in every kept draw."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from bayesml.posterior.representation import BLOCK


@dataclass(frozen=True, eq=False)
class Side:
    """The vectors of one side and their prior, in standard units.

    Folded-in vectors lie over the fitted ones, so that adding one copies no other.
    """

    fitted: np.ndarray  # (ids, draws, width)
    prior_mean: np.ndarray  # (draws, width)
    prior_variance: np.ndarray  # zero for the entry that is always 1, and infinite where there is no prior
    count: int
    folded: dict[int, np.ndarray] = field(default_factory=dict)

    def vectors(self, codes: np.ndarray, draw: int | slice = slice(None)) -> np.ndarray:
        """The vectors of these ids, as (ids, draws, width). An unknown id has the prior's mean."""
        vectors = self.fitted[np.minimum(codes, len(self.fitted) - 1), draw]
        vectors[codes >= self.count] = self.prior_mean[draw]
        for place, code in enumerate(codes.tolist() if self.folded else ()):
            if code in self.folded:
                vectors[place] = self.folded[code][draw]
        return vectors

    def runs(self) -> Iterator[np.ndarray]:
        """All the vectors, a few at a time."""
        return map(self.vectors, np.array_split(np.arange(self.count), 1 + self.count * self.prior_mean.size // BLOCK))

    @property
    def unknown_variance(self) -> np.ndarray:
        """The variance of an unknown id's vector: the prior's, or zero under the MLE, which has none."""
        return np.nan_to_num(self.prior_variance, posinf=0)

    def from_prior(self, count: int, rng: np.random.Generator, draw: int | slice = slice(None)) -> np.ndarray:
        """Random vectors for `count` unknown ids."""
        mean = self.prior_mean[draw]
        return mean + np.sqrt(self.unknown_variance[draw]) * rng.standard_normal((count, *mean.shape))
