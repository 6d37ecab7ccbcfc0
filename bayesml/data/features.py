"""A feature matrix with the centre and spread of each column. Dense and sparse matrices give the same results."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesml.data.moments import Extremes, Moments
from bayesml.data.schema import Schema
from bayesml.numerics.arrays import Matrix


@dataclass(frozen=True, eq=False)
class Features:
    """This process's rows and their weights, with the moments of the columns over all shards."""

    matrix: Matrix
    weights: np.ndarray
    schema: Schema
    moments: Moments

    def __post_init__(self) -> None:
        if not (is_finite := np.isfinite(self.moments.variance)).all():
            name = self.schema.feature_names[np.argmin(is_finite)]
            raise ValueError(f"Column {name!r} has values too large to square in float64. Rescale it.")

    @property
    def mean(self) -> np.ndarray:
        return self.moments.mean

    @cached_property
    def sd(self) -> np.ndarray:
        return self.magnitude(centred=True)

    def magnitude(self, centred: bool) -> np.ndarray:
        """The root mean square of each column, about its mean or about zero."""
        return self.moments.magnitude(centred)

    def typical_change(self, centred: bool, extremes: Extremes | None = None) -> np.ndarray:
        """How much each column moves when it moves: about its sd if it is continuous, and about 1 for a 0/1 flag.

        The sd alone would make a rare flag or word look like a fine measurement, with a huge coefficient. So the rows
        that rest at the column's least or greatest value do not count. It is zero for a constant, and 1 for a level.
        The `extremes` are measured here unless they are given.
        """
        extremes = extremes or Extremes.of(self.matrix, self.weights, centred).over_shards()
        change = self.magnitude(centred) / np.sqrt(extremes.moving_share(self.moments.weight))
        for span in self.schema.level_features.values():
            change[span] = 1.0
        return change
