"""The boosting loop: a step picks the best trees for the current gradient, and then their weight."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.learners.boosting.forest import Forest, Tree, leaf_type
from bayesml.learners.boosting.grower import Derivatives, Shards, grow
from bayesml.learners.boosting.line_search import Point, best_weight, first_descent
from bayesml.learners.boosting.loss import Targets, Totals, moved
from bayesml.learners.boosting.splitting import FULL_SCALE, UNUSED, Rules
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.tracing import Program


class Settings(NamedTuple):
    rate: float
    depth: int
    least_rows: float = 1.0
    prior_rows: float = 0.0  # the precision of a leaf's prior: as much as this many rows have,
    prior_precision: float = 0.0  # plus this
    row_curvature: float = np.inf  # the most that such a row counts for, since a few large counts can rule the average
    row_share: float = 1.0
    column_share: float = 1.0
    pooling: float = 0.0  # the share of each row's curvature that is replaced by the average
    votes: bool = False  # each leaf says -1 or +1, and the weight is the best one


class Step(NamedTuple):
    trees: list[Tree]
    weight: float
    before: Point  # along the trees, at weight 0; only for votes
    totals: Totals  # after the step


class Booster:
    def __init__(
        self,
        shards: Shards,
        kinds: np.ndarray,
        loss: Program,
        targets: Targets,
        start: np.ndarray,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.shards, self.kinds, self.loss, self.start = shards, kinds, loss, start
        self.settings, self.rng, self.weights, self.total_weight = settings, rng, targets.weights, targets.weights.sum()
        self.steps: list[Step] = []
        self.is_stuck = False
        # Padding repeats a row, where the loss is sure to be defined.
        parts = [shards.spread(part, part[0] * (place < 2)) for place, part in enumerate(targets)]
        self._targets = [Targets(*own) for own in zip(*parts, strict=True)]
        self._scores = jax.device_put([np.repeat(start[:, None], shards.length, 1) for _ in shards.spans])
        self._leaves: Any = [
            [np.zeros(shards.length, leaf_type(shards.most_leaves(settings.depth)))] * len(start) for _ in shards.spans
        ]
        self._values = np.zeros((len(start), 2**settings.depth))
        self._settle(0.0)
        self.first_totals = self._totals

    @property
    def scores(self) -> np.ndarray:
        return self.shards.gathered(self._scores)

    def forest(self, rounds: int | None = None) -> Forest:
        trees = [tree._replace(values=s.weight * tree.values) for s in self.steps[:rounds] for tree in s.trees]
        return Forest.of(self.start, trees)

    def use_side(self, side: float) -> None:
        sides = self.shards.spread(np.full(self.shards.n_rows, side), side)
        self._targets = [targets._replace(side=own) for targets, own in zip(self._targets, sides, strict=True)]
        self._settle(0.0)

    def _try(self, weight: float) -> Point:
        def attempt(scores: ArrayLike, leaves: ArrayLike, targets: Targets) -> Any:
            return _move_by_leaves(self.loss, scores, self._values, leaves, float(weight), targets)

        found = self.shards.each(attempt, self._scores, self._leaves, self._targets)
        totals = functools.reduce(np.add, (np.asarray(own[-1]) for own in found))
        self._tried = weight, found, Totals(*totals.tolist())
        return self._tried[-1].point

    def _settle(self, weight: float, was_tried: bool = False) -> None:
        if not (was_tried and self._tried[0] == weight):
            self._try(weight)
        _, found, self._totals = self._tried
        self._scores, self._gradients, self._curvatures, _ = zip(*found, strict=True)

    def step(self) -> None:
        settings, weights, kinds = self.settings, [targets.weights for targets in self._targets], self.kinds
        if settings.row_share < 1:
            weights = self.shards.spread(self.weights * (self.rng.random(self.shards.n_rows) < settings.row_share))
        if settings.column_share < 1:
            used = np.flatnonzero(kinds != UNUSED)
            kinds = kinds.copy()
            kinds[self.rng.permutation(used)[max(round(settings.column_share * len(used)), 1) :]] = UNUSED
        trees, leaves = zip(*(self._grow(output, weights, kinds) for output in range(len(self.start))), strict=True)
        self._leaves, self._values = [list(own) for own in zip(*leaves, strict=True)], np.zeros_like(self._values)
        for row, tree in zip(self._values, trees, strict=True):
            row[: len(tree.values)] = tree.values
        loss, before = self._totals.point.loss, self._try(0.0) if settings.votes else self._totals.point
        weight = (
            settings.rate * best_weight(self._try) if settings.votes else first_descent(self._try, loss, settings.rate)
        )
        self._settle(weight, was_tried=True)
        self.steps.append(Step(list(trees), weight, before, self._totals))
        is_sampled, gain = settings.row_share * settings.column_share < 1, loss - self._totals.loss[0]
        self.is_stuck = settings.votes and not is_sampled and not 1e-15 * loss < gain < loss * (1 - 1e-9)

    def _grow(self, output: int, weights: Sequence[ArrayLike], kinds: np.ndarray) -> tuple[Tree, list[jax.Array]]:
        totals, settings = Totals(*(float(part[output]) for part in self._totals)), self.settings
        total, pooling = totals.curvature, settings.pooling
        if not 0 < totals.curvature_size * (1 - 1e-9) < total < np.inf:
            total, pooling = totals.squares, 1.0  # the Fisher information, as the rows show it
        curvatures = [own[output] for own in self._curvatures]
        if pooling:
            curvatures = [_pooled(own, pooling, total / self.total_weight) for own in curvatures]
        gradient_unit, curvature_unit = (max(part, 1e-290) / FULL_SCALE for part in (totals.size, total))
        per_row = min(FULL_SCALE / self.total_weight, settings.row_curvature / curvature_unit)
        rules = Rules(
            gradient_unit,
            curvature_unit,
            fineness=max(1.0, 2**10 * self.total_weight / FULL_SCALE),
            precision=settings.prior_rows * per_row + settings.prior_precision / curvature_unit,
            least_curvature=(settings.least_rows - 1) * (per_row + 1) + 0.5,
            chance_gain=0.5 * totals.squares / gradient_unit / gradient_unit / FULL_SCALE,
        )
        rows = [Derivatives(g[output], h, w) for g, h, w in zip(self._gradients, curvatures, weights, strict=True)]
        tree, leaves = grow(self.shards, rows, kinds, rules, settings.depth)
        return tree._replace(values=np.where(tree.values > 0, 1.0, -1.0)) if settings.votes else tree, leaves


@jax.jit
def _pooled(curvatures: ArrayLike, share: ArrayLike, average: ArrayLike) -> ArrayLike:
    return jnp.where(share < 1, (1 - share) * curvatures, 0) + share * average


@jax.jit
def _move_by_leaves(
    loss: Program, scores: ArrayLike, values: ArrayLike, leaves: ArrayLike, weight: ArrayLike, targets: Targets
) -> ArrayLike:
    places = jnp.stack(leaves).astype(np.int32) + np.arange(len(values), dtype=np.int32)[:, None] * values.shape[1]
    direction = values.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    scores, gradients, curvatures, totals = moved(loss, scores, direction, weight, targets)
    return scores, list(gradients), list(curvatures), totals
