"""One booster on all the rows, in step with others that hold some out and so show when to stop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesml.learners.boosting.booster import Booster, Settings
from bayesml.learners.boosting.forest import Forest
from bayesml.learners.boosting.grower import Shards
from bayesml.learners.boosting.loss import Targets, Totals
from bayesml.numerics.progress import progress_bar
from bayesml.numerics.threads import CORES, in_parallel
from bayesml.numerics.tracing import Program

FOLDS = 5
CHUNK = 10  # rounds between looks at the held-out loss
PATIENCE = 20
CELLS_PER_SHARD = 2**19  # with fewer, a second core costs more than it gives


@dataclass(frozen=True, eq=False)
class Sample:
    bins: np.ndarray
    kinds: np.ndarray
    y: np.ndarray
    side: np.ndarray
    weights: np.ndarray

    def subset(self, rows: np.ndarray) -> "Sample":
        return Sample(self.bins[:, rows], self.kinds, self.y[rows], self.side[rows], self.weights[rows])

    def fingerprints(self, seed: int) -> np.ndarray:
        """A random number for each row that depends on its content alone."""

        marks = np.unique(self.y, return_inverse=True)[1].astype(np.uint64) + np.uint64(seed)
        for feature in self.bins:
            marks = (marks + feature) * np.uint64(0x9E3779B97F4A7C15)
            marks ^= marks >> np.uint64(29)
        return marks


def deal(sample: Sample, seed: int, by_class: bool) -> tuple[np.ndarray, int]:
    """Each row's fold, the same in any order of the rows, and the number of distinct rows."""
    marks = sample.fingerprints(seed)
    order = np.lexsort((sample.weights, marks, sample.y)) if by_class else np.lexsort((sample.weights, marks))
    folds = np.empty(len(order), int)
    folds[order] = np.arange(len(order)) % FOLDS
    return folds, 1 + int(np.count_nonzero(np.diff(marks[order])))


def enough_folds(n_rows: int, wanted_rows: int) -> int:
    """An odd number, so that with the fit to all rows they keep two cores busy."""
    return min(-(-wanted_rows * FOLDS // n_rows) | 1, FOLDS, n_rows)


class Trained(NamedTuple):
    booster: Booster
    rounds: int
    held_rows: np.ndarray
    held_scores: np.ndarray  # (outputs, held rows), each from trees that did not train on it
    held_losses: np.ndarray  # by the number of rounds, from none

    @property
    def forest(self) -> Forest:
        return self.booster.forest(self.rounds)


class _Curve:
    """The loss on held-out rows, round by round. To be kept, a round must gain `price` in their log likelihood."""

    def __init__(self, folds: list[Booster], price: float) -> None:
        self.folds, self.price = folds, price
        self.losses, self.merits = [sum(fold.first_totals.held_loss[0] for fold in folds)], [0.0]

    def extend(self) -> None:
        for steps in zip(*(fold.steps[len(self.losses) - 1 :] for fold in self.folds), strict=True):
            totals = Totals(*np.sum([step.totals for step in steps], 0))
            # Errors smaller than the likelihood's scale make each gain worth more.
            squares, curvature = totals.held_squares.sum(), totals.held_curvature.sum()
            dispersion = squares / curvature if 0 < squares < curvature else 1.0
            self.merits.append(self.merits[-1] + (self.losses[-1] - totals.held_loss[0]) / dispersion - self.price)
            self.losses.append(totals.held_loss[0])

    @property
    def best(self) -> int:
        return int(np.nanargmax(self.merits))


def train(
    sample: Sample,
    loss: Program,
    start: np.ndarray,
    settings: Settings,
    most_rounds: int,
    seed: int,
    held: list[np.ndarray],
    stop_early: bool = False,
    best_side: Callable[[np.ndarray, np.ndarray], float] | None = None,
) -> Trained:
    """`held` has a mask for each fold. `best_side(rows, scores)` refits the loss's side as the scores move."""
    shards = Shards(sample.bins, 1 if held else int(np.clip(sample.bins.size // CELLS_PER_SHARD, 1, min(CORES, 8))))
    kinds, boosters = np.pad(sample.kinds, (0, shards.height - len(sample.kinds))), []
    for number, mask in enumerate([np.zeros(len(sample.y), bool), *held]):
        targets = Targets(sample.y, sample.side, sample.weights * ~mask, sample.weights * mask)
        boosters.append(Booster(shards, kinds, loss, targets, start, settings, np.random.default_rng([seed, number])))
    (whole, *folds), held_rows = boosters, np.concatenate([np.empty(0, int), *map(np.flatnonzero, held)])
    curve, best = _Curve(folds, settings.rate * min(len(held_rows) / 1000, 1)), 0

    def advance(booster: Booster) -> None:
        while len(booster.steps) < goal and not booster.is_stuck:
            booster.step()

    with progress_bar("boosting", most_rounds) as bar:
        while len(whole.steps) < most_rounds and not whole.is_stuck:
            goal = min(len(whole.steps) + CHUNK, most_rounds)
            in_parallel(advance, boosters)
            bar.update(goal - bar.n)
            curve.extend()
            best = curve.best if stop_early else len(whole.steps)
            if goal - best >= max(PATIENCE, best // 8):
                break
            if best_side:
                scores = [fold.scores[:, mask] for fold, mask in zip(folds, held, strict=True)] or [whole.scores]
                side = best_side(held_rows if held else np.arange(len(sample.y)), np.hstack(scores))
                for booster in boosters:
                    booster.use_side(side)
    scores = [
        np.asarray(fold.forest(best).scores(shards.bins[0]))[:, np.flatnonzero(mask)]
        for fold, mask in zip(folds, held, strict=True)
    ]
    held_losses = np.array(curve.losses) / sample.weights[held_rows].sum() if held else np.empty(0)
    return Trained(whole, best, held_rows, np.hstack([np.empty((len(start), 0)), *scores]), held_losses)
