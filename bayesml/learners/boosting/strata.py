"""Targets of very unequal size, boosted apart.

One booster has one start, one stopping round and one unit in its histograms, and the largest targets rule all three.
Where a split of the features parts small targets from far larger ones, each side is therefore a stratum with a booster
of its own. The splits are those of a regression tree on log |y|, called the gate. A round's tree is the gate with each
stratum's tree in place of its leaf, so the result is an ordinary forest.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bayesml.learners.boosting.forest import FIELDS, Forest, Tree
from bayesml.learners.boosting.grower import RowDerivatives, RowShards, grow
from bayesml.learners.boosting.splitting import FULL_SCALE, TINY, SplitRules
from bayesml.learners.boosting.training import BinnedRows, BoostingRun

# The ratio of two sides' geometric means. A Newton step lowers a log rate by at most 1, so at the default learning rate
# it takes 30 rounds to come down so far, which is as long as a fit to noisy rows lasts.
FAR_APART = 20
STANDARD_ERRORS = 3  # by which a split must pass that ratio, since it is the best of many
MIN_STRATUM = 10  # rows, or groups: two for each fold
MAX_STRATA = 16  # which bounds the time. Steps of FAR_APART cross all the digits of a float64 in fewer.
NO_GATE = Tree(np.empty((0, FIELDS), np.uint32), np.empty(0), np.zeros(1))


def find_gate(rows: BinnedRows, depth: int) -> Tree:
    """The tree whose leaves are the strata, with their numbers as its values.

    Only the root split of each tree that is grown is used. The boosters' own `depth` spares a compilation.
    """
    sizes = np.sort(np.abs(rows.y[rows.y != 0]))
    if len(sizes) < MIN_STRATUM or sizes[-1] / FAR_APART < sizes[MIN_STRATUM - 1]:
        return NO_GATE
    log_sizes = np.log(np.maximum(np.abs(rows.y), sizes[MIN_STRATUM - 1]))
    shards, gate, stratum = RowShards(rows.bins, rows.kinds, 1), NO_GATE, 0
    strata = np.zeros(len(rows.y), int)
    while stratum < len(gate.values) < MAX_STRATA:
        new = len(gate.values)
        split = _best_split(shards, log_sizes, rows.weights * (strata == stratum), depth)
        split[:, :2] = stratum, new
        wider = Tree(np.vstack([gate.splits, split]), gate.gains, np.arange(new + 1.0))
        parted = _strata(wider, shards) if len(split) else strata
        if gain := _gain_if_far_apart(rows, log_sizes, [parted == stratum, parted == new]):
            gate, strata = wider._replace(gains=np.append(gate.gains, gain)), parted
        else:
            stratum += 1
    return gate


def _best_split(shards: RowShards, values: np.ndarray, weights: np.ndarray, depth: int) -> np.ndarray:
    """The least-squares split of these values, as (1, FIELDS), or as (0, FIELDS) if there is none."""
    errors = np.average(values, weights=weights) - values
    rules = SplitRules(
        gradient_unit=(weights @ np.abs(errors) + TINY**0.5) / FULL_SCALE,
        curvature_unit=weights.sum() / FULL_SCALE,
        fineness=1.0,
        precision=0.0,
        min_curvature=0.5,
        chance_gain=0.0,
    )
    derivatives = RowDerivatives(*(shards.scattered(part)[0] for part in (errors, np.ones(len(errors)), weights)))
    return grow(shards, [derivatives], shards.kinds, rules, depth)[0].splits[:1]


def _strata(gate: Tree, shards: RowShards) -> np.ndarray:
    return shards.gathered([Forest.of(np.zeros(1), [gate]).scores(shards.bins[0])])[0].astype(int)


def _gain_if_far_apart(rows: BinnedRows, log_sizes: np.ndarray, sides: list[np.ndarray]) -> float:
    """The nats that a Normal model of the log sizes gains by a split, or 0 unless its sides deserve to be strata."""
    if any(rows.count_independent(side) < MIN_STRATUM or np.ptp(rows.y[side]) == 0 for side in sides):
        return 0.0
    counts = np.array([rows.weights[side].sum() for side in sides])
    means = np.array([np.average(log_sizes[side], weights=rows.weights[side]) for side in sides])
    squares = sum(rows.weights[side] @ (log_sizes[side] - mean) ** 2 for side, mean in zip(sides, means, strict=True))
    gap, error = np.ptp(means), np.sqrt(squares / counts.prod()) + TINY**0.25
    if gap - STANDARD_ERRORS * error < np.log(FAR_APART):
        return 0.0
    return float(counts.sum() / 2 * np.log1p((gap / error) ** 2 / counts.sum()))


def train_by_strata(gate: Tree, rows: BinnedRows, train: Callable[[BinnedRows], BoostingRun]) -> BoostingRun:
    """The runs that `train` makes of each stratum's rows, as one run."""
    if not len(gate.splits):
        return train(rows)
    strata = _strata(gate, RowShards(rows.bins, rows.kinds, 1))
    members = [np.flatnonzero(strata == stratum) for stratum in range(len(gate.values))]
    runs = [train(rows.subset(own)) for own in members]
    rounds = np.arange(max(len(run.held_losses) for run in runs))
    curves = [run.held_losses[np.minimum(rounds, run.forest.rounds)] for run in runs]
    return BoostingRun(
        _grafted(gate, [run.forest for run in runs]),
        [],
        np.concatenate([own[run.held_rows] for own, run in zip(members, runs, strict=True)]),
        np.concatenate([run.held_weights for run in runs]),
        np.hstack([run.held_scores for run in runs]),
        np.average(curves, 0, [run.held_weights.sum() for run in runs]),
    )


def _grafted(gate: Tree, forests: Sequence[Forest]) -> Forest:
    """A forest whose every tree is the gate, with each stratum's tree of that round grown from its leaf."""
    trees = []
    for number in range(max(1, *(forest.rounds for forest in forests))):
        values = np.array([forest.start[0] * (number == 0) for forest in forests])
        splits, gains = [gate.splits], [gate.gains * (number == 0)]
        for stratum, forest in enumerate(forests):
            if number < forest.rounds:
                tree = forest.tree(number)
                leaves = np.append(stratum, len(values) + np.arange(len(tree.splits)))  # their numbers in the whole
                renumbered = np.array(tree.splits, np.uint32)
                renumbered[:, :2] = leaves[tree.splits[:, :2]]
                splits.append(renumbered)
                gains.append(tree.gains)
                values = np.append(values, np.full(len(tree.splits), values[stratum]))
                values[leaves] += tree.values
        trees.append(Tree(np.vstack(splits), np.concatenate(gains), values))
    return Forest.of(np.zeros(1), trees)
