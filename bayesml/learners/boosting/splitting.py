"""The best split of one leaf, from its histograms (Chen and Guestrin 2016; Ke et al. 2017).

A leaf whose rows' gradients sum to G and curvatures to H, under a prior of precision λ, has the best value -G / (H + λ)
and the score G² / (H + λ). A split's gain is its two sides' scores less that of the leaf. Levels are first ranked by
their own G / (H + λ), so that a cut of that order stands for a search of all subsets (Fisher 1958).

A histogram's entry is one integer: the sum of gradients in its upper half, and that of curvatures in its lower. So one
addition serves both, and no sum depends on the order of the rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.learners.boosting.bins import BINS
from bayesml.learners.boosting.forest import FIELDS, WORD_BITS, WORDS, TreeSplit
from bayesml.learners.boosting.loss import ROUNDING
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.scalar import add, at, loop, put, when

FULL_SCALE = 2**30  # the sum of all absolute gradients, or of all curvatures. An int32 has room for the rounding.
FREE_LEVELS = 8  # so many levels may be split for any gain. Empirical: subsets of more fit noise too easily.
MIDDLE_RANK, RANK_RANGE = 128.5, 126  # they map values from -1 to 1 into the bins from 2 to 254, clear of the blanks'
TINY = 1e-300  # added where a zero would be divided by, or have its logarithm taken
UNUSED, NUMBERS, LEVELS = range(3)  # the kinds of feature

_Ordered = tuple[jax.Array, jax.Array, jax.Array]
_Best = tuple[jax.Array, TreeSplit]  # a split, after its gain


class SplitRules(NamedTuple):
    """The units of one tree's histograms, and its prior and limits, which are given in those units."""

    gradient_unit: ArrayLike
    curvature_unit: ArrayLike
    fineness: ArrayLike  # of the rounding that comes before a row's weight is applied
    precision: ArrayLike  # of a leaf's prior
    min_curvature: ArrayLike  # that a leaf must exceed
    chance_gain: ArrayLike  # that each level beyond FREE_LEVELS gives a split of pure noise

    def packed(self, gradients: jax.Array, curvatures: jax.Array, weights: jax.Array) -> jax.Array:
        """Each row's weighted gradient and curvature as one integer."""

        def whole(values: jax.Array) -> jax.Array:
            """Values in whole units, rounded before they are weighted so that a weight of 3 is three copies."""
            rounded = jax.lax.round(values * self.fineness, jax.lax.RoundingMethod.TO_NEAREST_EVEN)
            return jnp.floor(rounded * weights / self.fineness + 0.5).astype(np.int32).astype(np.int64)

        return (whole(gradients / self.gradient_unit) << 32) + whole(curvatures / self.curvature_unit)


def _unpacked(sums: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The sums of gradients and of curvatures that histogram entries hold."""
    return (sums >> 32).astype(np.int32).astype(float), sums.astype(np.int32).astype(float)


def _score(sums: jax.Array, rules: SplitRules) -> jax.Array:
    """Twice the log posterior that a leaf gains at its mode."""
    gradient, curvature = _unpacked(sums)
    return jnp.where(curvature > rules.min_curvature, gradient**2 / (curvature + rules.precision), -jnp.inf)


def _ranked(histogram: jax.Array, rules: SplitRules) -> tuple[jax.Array, jax.Array]:
    """A bin for each level, in the order of its own best value, and how many have one. Rare levels count as 0."""
    gradient, curvature = _unpacked(histogram)
    is_ranked = curvature > rules.min_curvature
    values = jnp.where(is_ranked, gradient / (curvature + rules.precision), 0)
    return (MIDDLE_RANK + RANK_RANGE * values / (jnp.abs(values).max() + TINY)).astype(np.uint8), jnp.sum(is_ranked)


def _ordered(
    histograms: jax.Array, leaf: jax.Array, feature: jax.Array, kind: jax.Array, rules: SplitRules
) -> _Ordered:
    """The cumulative histogram, each bin's place in it, and the gain that so many levels would give by chance."""

    def by_rank(found: _Ordered) -> _Ordered:
        histogram, (places, count) = found[0], _ranked(found[0], rules)
        ranked = loop(0, BINS, lambda b, sums: add(sums, at(histogram, b), at(places, b)), jnp.zeros_like(histogram))
        return ranked, places, jnp.maximum(count - FREE_LEVELS, 0) * rules.chance_gain

    def accumulate(place: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total = carry[0] + at(histogram, place)
        return total, put(carry[1], total, place)

    as_numbers = at(histograms, leaf, feature), jnp.arange(BINS, dtype=np.uint8), jnp.zeros(())
    histogram, places, chance = when(kind == LEVELS, by_rank, as_numbers)
    return loop(0, BINS, accumulate, (jnp.int64(0), jnp.zeros_like(histogram)))[1], places, chance


def best_split(histograms: jax.Array, leaf: jax.Array, kinds: jax.Array, rules: SplitRules) -> _Best:
    """A leaf's best split, which moves its lighter side, and the gain, which is 0 if none is worth making."""

    def try_feature(feature: jax.Array, best: _Best) -> _Best:
        sums, places, chance = _ordered(histograms, leaf, feature, at(kinds, feature), rules)
        blank, total = sums[0], sums[-1]

        def try_side(blanks_go_above: jax.Array, best: _Best) -> _Best:
            below = sums - blank * blanks_go_above
            scores = jnp.maximum(_score(below, rules) + _score(total - below, rules), 0)
            # The place rides in the lowest bits, since the greatest of integers is a vector operation.
            top = jnp.max(jax.lax.bitcast_convert_type(scores, np.int64) & -BINS | np.arange(BINS)[::-1])
            cut, score = BINS - 1 - (top & (BINS - 1)), jax.lax.bitcast_convert_type(top & -BINS, np.float64)
            gain = score - _score(total, rules) * (1 + ROUNDING) - chance

            def take(_: _Best) -> _Best:
                first = (blanks_go_above > 0) | (blank == 0)  # with no blanks here, later ones stay on the heavier side
                is_below_lighter = 2 * _unpacked(at(below, cut))[1] <= _unpacked(total)[1]
                low = jnp.where(is_below_lighter, first, cut + 1)
                high = jnp.where(is_below_lighter, cut, BINS - 1 + blanks_go_above)
                parts = leaf, 0, feature, low, high - low, at(kinds, feature) == LEVELS, 0
                split = TreeSplit(*map(jnp.uint32, parts))
                bits = split.in_range(places).reshape(WORDS, WORD_BITS).astype(np.uint32)
                return gain, split._replace(levels=(bits << np.arange(WORD_BITS, dtype=np.uint32)).sum(1, np.uint32))

            return when((gain > best[0]) & (score > 0), take, best)

        return loop(0, 1 + (blank != 0), try_side, best)

    def visit(feature: jax.Array, best: _Best) -> _Best:  # a loop of no steps skips an unused feature
        return loop(feature, feature + (at(kinds, feature) != UNUSED), try_feature, best)

    none = jnp.zeros(()), TreeSplit.of(jnp.zeros(FIELDS, np.uint32))
    has_room = _unpacked(at(histograms, leaf, 0).sum())[1] > 2 * rules.min_curvature
    return loop(0, len(kinds) * has_room, visit, none)
