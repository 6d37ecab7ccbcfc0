"""One round of boosting (Friedman 2001), with Newton leaves (Chen and Guestrin 2016).

At the current scores F, row i has the gradient gᵢ and the curvature hᵢ of its loss. A tree f is grown to minimise

    Σᵢ [gᵢ f(xᵢ) + hᵢ f(xᵢ)² / 2] + λ Σⱼ vⱼ² / 2,

where vⱼ is the value of leaf j and λ is the precision of its Normal prior. Then F ← F + w f, with w from a line search.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.learners.boosting.forest import Forest, Tree, leaf_type
from bayesml.learners.boosting.grower import RowDerivatives, RowShards, grow
from bayesml.learners.boosting.loss import LinePoint, LossTotals, RowTargets, backtrack, best_weight, evaluate_step
from bayesml.learners.boosting.splitting import FULL_SCALE, UNUSED, SplitRules
from bayesml.numerics.arrays import Array
from bayesml.numerics.tracing import Program

NEARLY_ALL = 1 - 1e-9  # a share of a sum over rows that differs from the whole by rounding alone
NO_GAIN = 1e-15  # a relative fall in the loss that float64 barely resolves
MIN_TOTAL = 1e-290  # keeps a histogram's unit, which is a total over FULL_SCALE, from underflowing
ROW_RESOLUTION = 2**10  # the fewest steps to which an average row is rounded before it is weighted


class BoostingSettings(NamedTuple):
    """How each round's trees are grown and weighted."""

    learning_rate: float
    depth: int
    min_rows: float = 1.0  # a leaf needs the curvature of this many average rows
    prior_rows: float = 0.0  # the precision of a leaf's prior is the curvature of this many average rows,
    prior_precision: float = 0.0  # plus this
    row_curvature: float = np.inf  # the most that such a row counts for, since a few large counts can rule the average
    row_share: float = 1.0
    column_share: float = 1.0
    pooling: float = 0.0  # the share of each row's curvature that is replaced by the average
    votes: bool = False  # as in AdaBoost: each leaf says -1 or +1, and the weight is the best one


class BoostingRound(NamedTuple):
    """A tree for each output, their weight, and the loss before and after they were added."""

    trees: list[Tree]
    weight: float
    before: LinePoint  # its slope is along these trees only where they vote
    after: LossTotals


class _WeightTrial(NamedTuple):
    """The scores that a weight for the newest trees would give, and the loss's derivatives there, shard by shard."""

    weight: float
    scores: Sequence[jax.Array]
    gradients: Sequence[list[jax.Array]]
    curvatures: Sequence[list[jax.Array]]
    totals: LossTotals


class Booster:
    """A sum of trees that grows by one round at each `step`, with its scores on the training rows."""

    def __init__(
        self, shards: RowShards, loss: Program, targets: RowTargets, start: np.ndarray, settings: BoostingSettings
    ) -> None:
        self.shards, self.loss, self.start, self.settings = shards, loss, start, settings
        self.weights, self.total_weight = targets.weights, float(targets.weights.sum())
        self.rounds: list[BoostingRound] = []
        self.is_stuck = False
        # Padding has no weight, and repeats a row, where the loss is sure to be defined.
        paddings = float(targets.y[0]), float(targets.nuisance[0]), 0.0, 0.0
        self._targets = [
            RowTargets(*own) for own in zip(*map(shards.scattered, targets, paddings, strict=True), strict=True)
        ]
        scores = jax.device_put([np.repeat(start[:, None], shards.length, 1) for _ in shards.spans])
        in_root: np.ndarray = np.zeros(shards.length, leaf_type(shards.max_leaves(settings.depth)))
        self._leaves: Sequence[Sequence[Array]] = [[in_root] * len(start)] * len(shards.spans)
        self._values = np.zeros((len(start), 2**settings.depth))
        self._current = self._trial(scores, 0.0)
        self.first_totals = self._current.totals

    @property
    def scores(self) -> np.ndarray:
        """The current scores of the training rows, as (outputs, rows)."""
        return self.shards.gathered(self._current.scores)

    def forest(self, n_rounds: int) -> Forest:
        """The trees of the first rounds, with their weights multiplied into their leaves."""
        trees = [tree._replace(values=r.weight * tree.values) for r in self.rounds[:n_rounds] for tree in r.trees]
        return Forest.of(self.start, trees)

    def set_nuisance(self, value: float) -> None:
        """Give every row the same new nuisance argument."""
        parts = self.shards.scattered(np.full(self.shards.n_rows, value), value)
        self._targets = [targets._replace(nuisance=own) for targets, own in zip(self._targets, parts, strict=True)]
        self._current = self._trial(self._current.scores, 0.0)

    def _trial(self, before: Sequence[jax.Array], weight: float) -> _WeightTrial:
        """What follows from adding the newest trees, at this weight, to the scores `before`."""
        step = functools.partial(_step_by_leaves, self.loss, self._values, float(weight))
        found = self.shards.each(step, before, self._leaves, self._targets)
        scores, gradients, curvatures, totals = zip(*found, strict=True)
        summed = functools.reduce(np.add, map(np.asarray, totals))
        return _WeightTrial(weight, scores, gradients, curvatures, LossTotals(*summed.tolist()))

    def step(self, rng: np.random.Generator) -> None:
        """Add a round. Voting trees are stuck after one that is perfect, or no better than chance."""
        settings, weights, kinds = self.settings, [targets.weights for targets in self._targets], self.shards.kinds
        if settings.row_share < 1:
            weights = [*self.shards.scattered(self.weights * (rng.random(self.shards.n_rows) < settings.row_share))]
        if settings.column_share < 1:
            used, kinds = np.flatnonzero(kinds != UNUSED), kinds.copy()
            kinds[rng.permutation(used)[max(round(settings.column_share * len(used)), 1) :]] = UNUSED
        trees, leaves = zip(*(self._grow(output, weights, kinds) for output in range(len(self.start))), strict=True)
        self._leaves, self._values = [list(own) for own in zip(*leaves, strict=True)], np.zeros_like(self._values)
        for row, tree in zip(self._values, trees, strict=True):
            row[: len(tree.values)] = tree.values
        before, self._current = self._search()
        self.rounds.append(BoostingRound(list(trees), self._current.weight, before, self._current.totals))
        gain = before.loss - self._current.totals.loss[0]
        self.is_stuck = settings.votes and not NO_GAIN * before.loss < gain < NEARLY_ALL * before.loss

    def _search(self) -> tuple[LinePoint, _WeightTrial]:
        """The loss without the newest trees, and the trial at the weight chosen for them."""
        rate, scores, last = self.settings.learning_rate, self._current.scores, None

        def line(weight: float) -> LinePoint:
            nonlocal last
            last = self._trial(scores, weight)
            return last.totals.point

        before = line(0.0) if self.settings.votes else self._current.totals.point
        weight = rate * best_weight(line) if self.settings.votes else backtrack(line, before.loss, rate)
        return before, last if last and last.weight == weight else self._trial(scores, weight)

    def _grow(self, output: int, weights: Sequence[Array], kinds: np.ndarray) -> tuple[Tree, list[jax.Array]]:
        """The tree for one output, and each row's leaf."""
        _, _, gradients, curvatures_by_shard, totals = self._current
        settings, squares = self.settings, totals.squared_gradient[output]
        total, pooling = totals.curvature[output], settings.pooling
        if not 0 < NEARLY_ALL * totals.absolute_curvature[output] < total < np.inf:
            total, pooling = squares, 1.0  # the curvatures are not all positive: use the empirical Fisher information
        curvatures = [own[output] for own in curvatures_by_shard]
        if pooling:
            curvatures = [_pooled(own, pooling, total / self.total_weight) for own in curvatures]
        gradient_unit = max(totals.absolute_gradient[output], MIN_TOTAL) / FULL_SCALE
        curvature_unit = max(total, MIN_TOTAL) / FULL_SCALE
        per_row = min(FULL_SCALE / self.total_weight, settings.row_curvature / curvature_unit)
        rules = SplitRules(
            gradient_unit,
            curvature_unit,
            fineness=max(1.0, ROW_RESOLUTION * self.total_weight / FULL_SCALE),
            precision=settings.prior_rows * per_row + settings.prior_precision / curvature_unit,
            min_curvature=(settings.min_rows - 1) * (per_row + 1) + 0.5,  # more than one row fewer can round up to
            chance_gain=0.5 * squares / gradient_unit / gradient_unit / FULL_SCALE,
        )
        rows = [RowDerivatives(g[output], h, w) for g, h, w in zip(gradients, curvatures, weights, strict=True)]
        tree, leaves = grow(self.shards, rows, kinds, rules, settings.depth)
        return tree._replace(values=np.where(tree.values > 0, 1.0, -1.0)) if settings.votes else tree, leaves


@jax.jit
def _pooled(curvatures: jax.Array, share: jax.Array, average: jax.Array) -> jax.Array:
    """Curvatures shrunk towards their average. A share of 1 also replaces those that are infinite or NaN."""
    return jnp.where(share < 1, (1 - share) * curvatures, 0) + share * average


@jax.jit
def _step_by_leaves(
    loss: Program, values: jax.Array, weight: jax.Array, scores: jax.Array, leaves: list[jax.Array], targets: RowTargets
) -> tuple[jax.Array, list[jax.Array], list[jax.Array], jax.Array]:
    """`evaluate_step` along the trees whose leaves have these `values`, as (outputs, leaves)."""
    places = jnp.stack(leaves).astype(np.int32) + np.arange(len(values), dtype=np.int32)[:, None] * values.shape[1]
    direction = values.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    scores, gradients, curvatures, totals = evaluate_step(loss, scores, direction, weight, targets)
    return scores, list(gradients), list(curvatures), totals
