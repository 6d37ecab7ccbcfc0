"""A feature matrix with the centre and spread of each column. Dense and sparse matrices give the same results."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesml.data.moments import Extremes, Moments, require_squarable
from bayesml.data.schema import Schema
from bayesml.numerics.arrays import Matrix

VOCABULARY_SIZES = 50, 100  # so many sparse measurements are rare in a table, and so few words are rare in a text
DISAGREEMENTS = 2, 4  # the typical factor between a column's change and the common one. Other units differ by tens
MOST_WIDENING = 10  # of a column's prior, so that a price among words does not swamp them
FADE = np.log(2)  # beyond the lighter words' sizes, where a column with no zeros is a measurement again


@dataclass(frozen=True, eq=False)
class Features:
    """This process's rows and their weights, with the moments of the columns over all shards."""

    matrix: Matrix
    weights: np.ndarray
    schema: Schema
    moments: Moments

    def __post_init__(self) -> None:
        require_squarable(self.matrix, self.moments, lambda place: f"Column {self.schema.feature_names[place]!r}")

    @property
    def mean(self) -> np.ndarray:
        return self.moments.mean

    @cached_property
    def sd(self) -> np.ndarray:
        return self.magnitude(centred=True)

    def magnitude(self, centred: bool) -> np.ndarray:
        """The root mean square of each column, about its mean or about zero."""
        return self.moments.magnitude(centred)

    def extremes(self) -> Extremes:
        """The extremes of the columns over all shards. A blank rests nowhere, wherever it was filled in."""
        extremes = Extremes.of(self.matrix, self.weights).over_shards()
        if not (blanks := self.schema.blanks) or not len(blanks.indicated):
            return extremes
        observed, indicated = blanks.observed, blanks.indicated
        blank_weight = self.moments.weight - extremes.at_zero[-len(indicated) :]
        extremes = extremes.without(indicated, observed.mean[indicated], blank_weight)
        return extremes.emptied(indicated[observed.weight[indicated] == 0])

    @cached_property
    def _observed(self) -> tuple[np.ndarray | float, Moments]:
        """The weight of the rows in which each column is not blank, and its moments in those."""
        whole, mean, variance = self.moments
        if not (blanks := self.schema.blanks) or not len(blanks.indicated):
            return whole, self.moments
        weight, mean, variance, indicated = np.full(len(mean), whole), mean.copy(), variance.copy(), blanks.indicated
        weight[indicated], mean[indicated], variance[indicated] = (part[indicated] for part in blanks.observed)
        return np.where(weight > 0, weight, whole), Moments(whole, mean, variance)

    def typical_change(self, centred: bool, extremes: Extremes | None = None) -> np.ndarray:
        """How much each column moves when it moves: about its sd if it is continuous, and about 1 for a 0/1 flag.

        The sd alone would make a rare flag or word look like a fine measurement, with a huge coefficient. So the rows
        that rest at zero, or at the column's least or greatest value, do not count, and nor do blanks. It is zero for a
        constant, and 1 for a level. The `extremes` are measured here unless they are given.
        """
        extremes, (weight, moments) = extremes or self.extremes(), self._observed
        change = moments.magnitude(centred) / np.sqrt(extremes.moving_share(weight, centred))
        for span in self.schema.level_features.values():
            change[span] = 1.0
        return change

    def shared_change(self, centred: bool, extremes: Extremes) -> np.ndarray:
        """The typical change, with one value for all the columns that are a vocabulary.

        A word's few entries say more of its documents than of its unit, and dividing by them would undo a weighting
        such as TF-IDF. A vocabulary is many graded columns that are mostly zero, and whose changes are alike. A column
        joins it as far as it has zeros, or if its entries are the size of the lighter words', as those of a word that
        every document holds are. Each of those conditions is a ramp, so that nothing jumps.
        """
        change, (weight, moments) = self.typical_change(centred, extremes), self._observed
        zeros, is_free = extremes.at_zero / weight, change > 0
        for span in self.schema.level_features.values():
            is_free[span] = False
        is_word = is_free & (zeros > 1 / 2) & extremes.are_graded(weight)
        if is_word.sum() <= VOCABULARY_SIZES[0]:
            return change
        logs, entries = np.log(change[is_word]), 1 - zeros[is_word]
        common = np.average(logs, weights=entries)
        disagreement = np.exp(np.average(np.abs(logs - common), weights=entries))
        pooling = np.interp(len(logs), VOCABULARY_SIZES, [0, 1]) * np.interp(disagreement, DISAGREEMENTS, [1, 0])
        excess = np.minimum(np.log(change[is_free]) - common, np.log(MOST_WIDENING))
        least, sizes = np.log(change[is_free & (zeros > 1 / 2)].min()), np.log(moments.magnitude(False)[is_free])
        is_common_word = np.interp(sizes, [least - FADE, least, common, common + FADE], [0, 1, 1, 0])
        share = np.maximum(np.minimum(2 * zeros[is_free], 1), is_common_word)
        change[is_free] /= np.exp(pooling * share * excess)
        return change
