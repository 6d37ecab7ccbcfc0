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

FOLDS = 5  # a booster that holds one out still sees most rows, so its best round suits the fit to all
HELD_ROWS = 1500  # folds are held out until they have this many rows: more steady the choice, but each costs a fit
FULL_PENALTY_ROWS = 1000  # fewer held-out rows show smaller gains, so a round's penalty shrinks in proportion
CHUNK = 10  # rounds between looks at the held-out loss, each of which makes the boosters wait for one another
PATIENCE, PATIENCE_SHARE = 20, 1 / 8  # rounds past the best, and their share of it: a longer fit has a flatter curve
CELLS_PER_SHARD = 2**19  # with fewer, a second core costs more than it gives
MAX_SHARDS = 8  # every shard adds up the histograms of all the others, so that work grows with their number
HASH_FACTOR, HASH_SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(29)  # 2⁶⁴ / golden ratio; mixes high bits into low


class BinnedRows(NamedTuple):
    """Training rows as the trees see them."""

    bins: np.ndarray  # (features, rows)
    kinds: np.ndarray  # of each feature: UNUSED, NUMBERS or LEVELS
    y: np.ndarray
    nuisance: np.ndarray
    weights: np.ndarray

    def subset(self, rows: np.ndarray) -> BinnedRows:
        return BinnedRows(self.bins[:, rows], self.kinds, self.y[rows], self.nuisance[rows], self.weights[rows])


def held_out_folds(rows: BinnedRows, seed: int, stratify: bool) -> tuple[list[np.ndarray], int]:
    """A mask for each fold to hold out, and the number of distinct rows.

    Rows are dealt in the order of a hash of their content, so the folds do not depend on the order in which they come.
    The number of folds is odd, so that with the fit to all rows they keep two cores busy.
    """
    hashes = np.unique(rows.y, return_inverse=True)[1].astype(np.uint64) + np.uint64(seed)
    for feature in rows.bins:
        hashes = (hashes + feature) * HASH_FACTOR
        hashes ^= hashes >> HASH_SHIFT
    order = np.lexsort((rows.weights, hashes, rows.y) if stratify else (rows.weights, hashes))
    folds = np.empty(len(order), int)
    folds[order] = np.arange(len(order)) % FOLDS
    count = min(-(-HELD_ROWS * FOLDS // len(order)) | 1, FOLDS, len(order))
    return [folds == fold for fold in range(count)], 1 + int(np.count_nonzero(np.diff(hashes[order])))


class Schedule(NamedTuple):
    """How long to boost, a mask for each fold to hold out, and whether those folds choose the rounds to keep."""

    max_rounds: int
    seed: int
    held: list[np.ndarray]
    stop_early: bool


class BoostingRun(NamedTuple):
    """The trees that were kept, every round on all the rows, and what the held-out rows showed."""

    forest: Forest
    rounds: list[BoostingRound]
    held_rows: np.ndarray
    held_scores: np.ndarray  # (outputs, held rows), each from trees that did not train on it
    held_losses: np.ndarray  # by the number of rounds, from none


class _ValidationCurve:
    """The loss on held-out rows, round by round. To be kept, a round must gain `penalty` in their log likelihood."""

    def __init__(self, folds: list[Booster], penalty: float) -> None:
        self.folds, self.penalty = folds, penalty
        self.losses, self.net_gains = [sum(fold.first_totals.held_loss[0] for fold in folds)], [0.0]

    def extend(self) -> None:
        """Take in the rounds that the folds have added since the last call."""
        for rounds in zip(*(fold.rounds[len(self.losses) - 1 :] for fold in self.folds), strict=True):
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
    shards, masks = RowShards(rows.bins, rows.kinds, n_shards), [np.zeros(len(rows.y), bool), *held]
    targets = (RowTargets(rows.y, rows.nuisance, rows.weights * ~mask, rows.weights * mask) for mask in masks)
    whole, *folds = boosters = [Booster(shards, loss, own, start, settings) for own in targets]
    rngs = [np.random.default_rng([seed, number]) for number in range(len(boosters))]
    held_rows = np.concatenate([np.empty(0, int), *map(np.flatnonzero, held)])
    curve, best = _ValidationCurve(folds, settings.learning_rate * min(len(held_rows) / FULL_PENALTY_ROWS, 1)), 0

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
                scores = [fold.scores[0, mask] for fold, mask in zip(folds, held, strict=True)] or [whole.scores[0]]
                scored = held_rows if held else slice(None)
                nuisance = best_nuisance(rows.y[scored], np.hstack(scores), rows.weights[scored])
                for booster in boosters:
                    booster.set_nuisance(nuisance)
    scores = [np.empty((len(start), 0))]
    for fold, mask in zip(folds, held, strict=True):
        scores.append(np.asarray(fold.forest(best).scores(shards.bins[0]))[:, np.flatnonzero(mask)])
    held_losses = np.array(curve.losses) / rows.weights[held_rows].sum() if held else np.empty(0)
    return BoostingRun(whole.forest(best), whole.rounds, held_rows, np.hstack(scores), held_losses)
