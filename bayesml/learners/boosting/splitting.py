"""The best split of one leaf, from its histograms.

A histogram's entry is one integer: the sum of gradients in its upper half, and that of curvatures in its lower. So one
addition serves both, and no sum depends on the order of the rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.learners.boosting.bins import BINS
from bayesml.learners.boosting.forest import FIELDS, Split
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.scalar import add, at, loop, put, when

FULL_SCALE = 2**30  # what all rows' gradients, or their curvatures, sum to
FREE_LEVELS = 8
UNUSED, NUMBERS, LEVELS = range(3)  # the kinds of feature


class Rules(NamedTuple):
    """For one tree. All but the first three are in the integers' units."""

    gradient_unit: ArrayLike
    curvature_unit: ArrayLike
    fineness: ArrayLike  # of the rounding that comes before a row's weight is applied
    precision: ArrayLike  # of a leaf's prior
    least_curvature: ArrayLike
    chance_gain: ArrayLike  # of a split that is fitted to noise

    def packed(self, gradients: ArrayLike, curvatures: ArrayLike, weights: ArrayLike) -> ArrayLike:
        def whole(values: ArrayLike) -> ArrayLike:
            """Rounded before it is weighted, so that a weight of 3 is exactly three copies."""
            rounded = jax.lax.round(values * self.fineness, jax.lax.RoundingMethod.TO_NEAREST_EVEN)
            return jnp.floor(rounded * weights / self.fineness + 0.5).astype(np.int32).astype(np.int64)

        return (whole(gradients / self.gradient_unit) << 32) + whole(curvatures / self.curvature_unit)


def _unpacked(sums: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    return (sums >> 32).astype(np.int32).astype(float), sums.astype(np.int32).astype(float)


def _score(sums: ArrayLike, rules: Rules) -> ArrayLike:
    """Twice the log posterior that a leaf gains at its mode."""
    gradient, curvature = _unpacked(sums)
    return jnp.where(curvature > rules.least_curvature, gradient**2 / (curvature + rules.precision), -jnp.inf)


def _ranked(histogram: ArrayLike, rules: Rules) -> tuple[ArrayLike, ArrayLike]:
    """A bin for each level, in the order of its own best value, and how many have one. Rare or unseen ones have 0."""
    gradient, curvature = _unpacked(histogram)
    is_ranked = curvature > rules.least_curvature
    values = jnp.where(is_ranked, gradient / (curvature + rules.precision), 0)
    return (128.5 + 126 * values / (jnp.abs(values).max() + 1e-300)).astype(np.uint8), jnp.sum(is_ranked)


def _ordered(histograms: ArrayLike, leaf: ArrayLike, feature: ArrayLike, kind: ArrayLike, rules: Rules) -> ArrayLike:
    """The cumulative histogram, each bin's place in it, and the gain that so many levels would give by chance."""

    def by_rank(found: ArrayLike) -> ArrayLike:
        histogram, (places, count) = found[0], _ranked(found[0], rules)
        ranked = loop(0, BINS, lambda b, sums: add(sums, at(histogram, b), at(places, b)), jnp.zeros_like(histogram))
        return ranked, places, jnp.maximum(count - FREE_LEVELS, 0) * rules.chance_gain

    def accumulate(place: ArrayLike, carry: ArrayLike) -> ArrayLike:
        total = carry[0] + at(histogram, place)
        return total, put(carry[1], total, place)

    as_numbers = at(histograms, leaf, feature), jnp.arange(BINS, dtype=np.uint8), jnp.zeros(())
    histogram, places, chance = when(kind == LEVELS, by_rank, as_numbers)
    return loop(0, BINS, accumulate, (jnp.int64(0), jnp.zeros_like(histogram)))[1], places, chance


def best_split(histograms: ArrayLike, leaf: ArrayLike, kinds: ArrayLike, rules: Rules) -> tuple[ArrayLike, Split]:
    """The gain, which is 0 where no split is worth making, and the split. The lighter side moves."""

    def try_feature(feature: ArrayLike, best: ArrayLike) -> ArrayLike:
        sums, places, chance = _ordered(histograms, leaf, feature, at(kinds, feature), rules)
        blank, total = sums[0], sums[-1]

        def try_side(blanks_go_above: ArrayLike, best: ArrayLike) -> ArrayLike:
            below = sums - blank * blanks_go_above
            scores = jnp.maximum(_score(below, rules) + _score(total - below, rules), 0)
            # The place rides in the lowest bits, since the greatest of integers is a vector operation.
            top = jnp.max(jax.lax.bitcast_convert_type(scores, np.int64) & -BINS | np.arange(BINS)[::-1])
            cut, score = BINS - 1 - (top & BINS - 1), jax.lax.bitcast_convert_type(top & -BINS, np.float64)
            gain = score - _score(total, rules) * (1 + 1e-12) - chance

            def take(_: ArrayLike) -> ArrayLike:
                first = (blanks_go_above > 0) | (blank == 0)  # with no blanks here, later ones stay on the heavier side
                is_below_lighter = 2 * _unpacked(at(below, cut))[1] <= _unpacked(total)[1]
                ends = (
                    jnp.where(is_below_lighter, first, cut + 1),
                    jnp.where(is_below_lighter, cut, BINS - 1 + blanks_go_above),
                )
                parts = leaf, 0, feature, ends[0], ends[1] - ends[0], at(kinds, feature) == LEVELS, 0
                split = Split(*map(jnp.uint32, parts))
                bits = split.in_range(places).reshape(8, 32).astype(np.uint32) << np.arange(32, dtype=np.uint32)
                return gain, split._replace(levels=bits.sum(1, np.uint32))

            return when((gain > best[0]) & (score > 0), take, best)

        return loop(0, 1 + (blank != 0), try_side, best)

    def visit(feature: ArrayLike, best: ArrayLike) -> ArrayLike:
        return loop(feature, feature + (at(kinds, feature) != UNUSED), try_feature, best)

    none = jnp.zeros(()), Split.of(jnp.zeros(FIELDS, np.uint32))
    has_room = _unpacked(at(histograms, leaf, 0).sum())[1] > 2 * rules.least_curvature
    return loop(0, len(kinds) * has_room, visit, none)
