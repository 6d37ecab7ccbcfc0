"""The boosting loop with early stopping: one booster on all the rows, in step with others that each hold out a fold."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesml.learners.boosting.booster import Booster, BoostingRound, BoostingSettings
from bayesml.learners.boosting.forest import Forest
from bayesml.learners.boosting.grower import RowShards
from bayesml.learners.boosting.loss import LossTotals, RowTargets
from bayesml.numerics.progress import progress_bar
from bayesml.numerics.threads import CORES, in_parallel
from bayesml.numerics.tracing import Program

FULL_PENALTY_ROWS = 1000  # fewer held-out rows show smaller gains, so a round's penalty shrinks in proportion
CHUNK = 10  # rounds between looks at the held-out loss, each of which makes the boosters wait for one another
PATIENCE, PATIENCE_SHARE = 20, 1 / 8  # rounds past the best, and their share of it: a longer fit has a flatter curve
CELLS_PER_SHARD = 2**19  # with fewer, a second core costs more than it gives
MAX_SHARDS = 8  # every shard adds up the histograms of all the others, so that work grows with their number


class BinnedRows(NamedTuple):
    """Training rows as the trees see them."""

    bins: np.ndarray  # (features, rows)
    kinds: np.ndarray  # of each feature: UNUSED, NUMBERS or LEVELS
    y: np.ndarray
    nuisance: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None  # each row's, where whole groups are to be held out

    def subset(self, rows: np.ndarray) -> BinnedRows:
        groups = None if self.groups is None else self.groups[rows]
        return BinnedRows(self.bins[:, rows], self.kinds, self.y[rows], self.nuisance[rows], self.weights[rows], groups)

    def count_independent(self, rows: np.ndarray | slice = slice(None)) -> int:
        """The number of groups among these rows, or of the rows themselves if there are no groups."""
        return len(self.y[rows] if self.groups is None else np.unique(self.groups[rows]))


class Schedule(NamedTuple):
    """How long to boost, each row's weight in each held-out fold, and whether those folds choose the rounds to keep."""

    max_rounds: int
    seed: int
    held: list[np.ndarray]
    stop_early: bool


class BoostingRun(NamedTuple):
    """The trees that were kept, every round on all the rows, and what the held-out rows showed."""

    forest: Forest
    rounds: list[BoostingRound]
    held_rows: np.ndarray
    held_weights: np.ndarray
    held_scores: np.ndarray  # (outputs, held rows), each from trees that did not train on it
    held_losses: np.ndarray  # by the number of rounds, from none

    def held(self, rows: BinnedRows) -> BinnedRows:
        """Those of the training rows that were held out, at the weights with which they were."""
        return rows.subset(self.held_rows)._replace(weights=self.held_weights)


class _ValidationCurve:
    """The loss on held-out rows, round by round. To be kept, a round must gain `penalty` in their log likelihood."""

    def __init__(self, folds: list[Booster], penalty: float) -> None:
        self.folds, self.penalty = folds, penalty
        self.losses, self.net_gains = [sum(fold.first_totals.held_loss[0] for fold in folds)], [0.0]

    def extend(self) -> None:
        """Take in the rounds that the folds have added since the last call. Voting trees may be stuck sooner in one."""
        for rounds in zip(*(fold.rounds[len(self.losses) - 1 :] for fold in self.folds), strict=False):
            total = LossTotals(*np.sum([own.after for own in rounds], 0).tolist())
            loss, curvature, squares = total.held_loss[0], sum(total.held_curvature), sum(total.held_squared_gradient)
            # Errors smaller than the likelihood's scale make each gain worth more.
            dispersion = squares / curvature if 0 < squares < curvature else 1.0
            self.net_gains.append(self.net_gains[-1] + (self.losses[-1] - loss) / dispersion - self.penalty)
            self.losses.append(loss)


def train(
    rows: BinnedRows,
    loss: Program,
    start: np.ndarray,
    settings: BoostingSettings,
    schedule: Schedule,
    best_nuisance: Callable[[np.ndarray, np.ndarray, np.ndarray], float] | None = None,
) -> BoostingRun:
    """Boost from the scores `start`. `best_nuisance(y, scores, weights)` refits the nuisance argument as they move."""
    max_rounds, seed, held, stop_early = schedule
    n_shards = 1 if held else int(np.clip(rows.bins.size // CELLS_PER_SHARD, 1, min(CORES, MAX_SHARDS)))
    shards = RowShards(rows.bins, rows.kinds, n_shards)
    targets = (RowTargets(rows.y, rows.nuisance, rows.weights - own, own) for own in [np.zeros(len(rows.y)), *held])
    whole, *folds = boosters = [Booster(shards, loss, own, start, settings) for own in targets]
    rngs = [np.random.default_rng([seed, number]) for number in range(len(boosters))]
    members = [np.flatnonzero(own) for own in held]
    held_rows = np.concatenate([np.empty(0, int), *members])
    by_fold = [own[own > 0] for own in held]
    held_weights = np.concatenate([np.empty(0), *by_fold])
    curve, best = _ValidationCurve(folds, settings.learning_rate * min(held_weights.sum() / FULL_PENALTY_ROWS, 1)), 0

    def advance(number: int) -> None:
        while len(boosters[number].rounds) < goal and not boosters[number].is_stuck:
            boosters[number].step(rngs[number])

    with progress_bar("boosting", max_rounds) as bar:
        while len(whole.rounds) < max_rounds and not whole.is_stuck:
            goal = min(len(whole.rounds) + CHUNK, max_rounds)
            in_parallel(advance, range(len(boosters)))
            bar.update(goal - bar.n)
            curve.extend()
            best = int(np.nanargmax(curve.net_gains)) if stop_early else len(whole.rounds)
            if goal - best >= max(PATIENCE, int(PATIENCE_SHARE * best)):
                break
            if best_nuisance:
                scores = [fold.scores[0, own] for fold, own in zip(folds, members, strict=True)] or [whole.scores[0]]
                y, weights = (rows.y[held_rows], held_weights) if held else (rows.y, rows.weights)
                nuisance = best_nuisance(y, np.hstack(scores), weights)
                for booster in boosters:
                    booster.set_nuisance(nuisance)
    scores = [np.empty((len(start), 0))]
    for fold, own in zip(folds, members, strict=True):
        scores.append(np.asarray(fold.forest(best).scores(shards.bins[0]))[:, own])
    held_losses = np.array(curve.losses) / held_weights.sum() if held else np.empty(0)
    return BoostingRun(whole.forest(best), whole.rounds, held_rows, held_weights, np.hstack(scores), held_losses)
