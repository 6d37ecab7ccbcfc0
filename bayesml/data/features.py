"""A feature matrix with the centre and spread of each column. Dense and sparse matrices give the same results."""

import numpy as np

from bayesml.data.moments import Extremes, Moments, Profile
from bayesml.data.schema import Schema
from bayesml.numerics.arrays import Matrix


class Features:
    """`matrix` and `weights` are of these rows. The measures are over all shards, and any earlier batches."""

    def __init__(self, matrix: Matrix, weights: np.ndarray | None, schema: Schema, earlier: Profile | None) -> None:
        self.matrix, self.weights = matrix, np.ones(matrix.shape[0]) if weights is None else weights
        self.moments = Moments.of(matrix, weights).pooled(earlier.features if earlier else None)
        if not (is_finite := np.isfinite(self.moments.variance)).all():
            name = schema.feature_names[np.argmin(is_finite)]
            raise ValueError(f"Column {name!r} has values too large to square in float64. Rescale it.")
        self.mean, self.sd = self.moments.mean, np.sqrt(self.moments.variance)
        self.shift = self.mean * self.moments.is_far
        self.is_level = np.zeros(len(self.mean), bool)
        for span in schema.level_features.values():
            self.is_level[span] = True
        self.extremes: Extremes | None = None
        self._earlier = earlier

    def magnitude(self, centred: bool) -> np.ndarray:
        """The root mean square of each column, about its mean or about zero."""
        return self.sd if centred else np.hypot(self.sd, self.mean)

    def typical_change(self, centred: bool, favour_rare: bool = False) -> np.ndarray:
        """How much each column moves when it moves: about its sd if it is continuous, and about 1 for a 0/1 flag.

        The sd alone would make a rare flag or word look like a fine measurement, with a huge coefficient. So the rows
        that rest at the column's least or greatest value do not count. Zero for a constant.
        With `favour_rare` it is divided by the inverse document frequency, since a rare word tends to say more.
        """
        if self._earlier and self._earlier.extremes is None:
            raise ValueError(
                'The earlier rows were fitted under a given prior, so prior="auto" cannot go on from them.'
            )
        own = Extremes.of(self.matrix, self.weights, centred)
        self.extremes = own.pooled(self._earlier.extremes if self._earlier else None)
        moving = np.maximum(1 - self.extremes.resting.max(0) / self.moments.weight, 1e-12)
        change = np.where(self.is_level, 1.0, self.magnitude(centred) / np.sqrt(moving))
        return change / (1 - np.log(np.clip(moving, 1 / self.moments.weight, 1))) if favour_rare else change
