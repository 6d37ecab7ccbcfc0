"""Error bars, learned from the errors that trees make on rows they did not train on.

Small trees predict s(x), the logarithm of the scale, from the features and the predicted mean μ(x). They err too, so a
new observation has a mixture of scales,

    p(y | x) = Σₖ πₖ p(y | μ(x), exp(s(x) + oₖ)),    πₖ ∝ exp(-(oₖ - m)² / 2v),

over a fixed grid of offsets oₖ. Their mean m and variance v maximise the likelihood of rows that those trees held out.
"""

from dataclasses import dataclass

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from bayesml.learners.boosting.bins import edges_of
from bayesml.learners.boosting.booster import BoostingSettings
from bayesml.learners.boosting.forest import Forest
from bayesml.learners.boosting.loss import best_constant, padded, row_losses
from bayesml.learners.boosting.splitting import NUMBERS, TINY
from bayesml.learners.boosting.training import BinnedRows, Schedule, held_out_folds, train
from bayesml.numerics.arrays import Array
from bayesml.numerics.tracing import Program

OFFSETS = np.arange(-3.0, 3.01, 0.3)  # factors from 1/20 to 20. Saved weights refer to this grid.
MIN_OFFSET_SD = 0.15  # half the grid's step, below which the weights could not shift smoothly
SIMPLEX = [[0, 0.2], [-0.3, 0.2], [0, 0.5]]  # the first (mean, sd) of the offsets to try, a step of the grid apart
TOLERANCES = {"xatol": 1e-2, "fatol": 1e-4}  # the scale to 1%, which held-out rows seldom determine better
LOG_SCALES = range(-20, 5, 2)  # starts for the search. The first is also a floor, near the likelihood's MIN_SCALE.
# Empirical. One error says little about a scale, so the trees are shallow and their leaves large and shrunk.
SETTINGS = BoostingSettings(learning_rate=0.15, depth=3, min_rows=20, prior_rows=20, pooling=0.5)
MAX_ROUNDS = 300  # bounds the time; the held-out loss usually stops the trees sooner
MIN_ROWS = 50  # four folds of fewer rows cannot fill two leaves


@dataclass(frozen=True, eq=False)
class Spread:
    """The trees that predict a row's log scale, and the weights of the mixture around it."""

    forest: Forest  # its last feature is the predicted mean
    mean_edges: np.ndarray
    log_weights: np.ndarray  # of OFFSETS

    def log_scales(self, bins: Array, means: np.ndarray) -> np.ndarray:
        return np.asarray(self.forest.scores(_with_means(bins, means, self.mean_edges)))[0]


def _with_means(bins: Array, means: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.vstack([bins, (np.searchsorted(edges, means) + 1).astype(np.uint8)])


def learn_spread(rows: BinnedRows, loss: Program, varies: bool, seed: int) -> Spread:
    """Fit the error bars to rows whose nuisance argument is their held-out mean, and whose last feature is spare."""
    y, means, weights = rows.y, rows.nuisance, rows.weights
    start = np.array([max(best_constant(loss, y, means, weights, LOG_SCALES), LOG_SCALES[0])], float)
    if not varies or len(y) < MIN_ROWS:
        return Spread(Forest.of(start, []), np.empty(0), _mixture_weights(loss, rows, np.full(len(y), start[0])))
    edges, kinds = edges_of(means, weights), np.append(rows.kinds[:-1], np.uint8(NUMBERS))
    rows = rows._replace(bins=_with_means(rows.bins[:-1], means, edges), kinds=kinds)
    held, _ = held_out_folds(rows, seed + 1, stratify=False)
    run = train(rows, loss, start, SETTINGS, Schedule(MAX_ROUNDS, seed, held, stop_early=True))
    return Spread(run.forest, edges, _mixture_weights(loss, rows.subset(run.held_rows), run.held_scores[0]))


def _mixture_weights(loss: Program, rows: BinnedRows, log_scales: np.ndarray) -> np.ndarray:
    """The log weights of OFFSETS under which these rows, with their predicted log scales, are likeliest."""
    y, means, log_scales = padded(rows.y), padded(rows.nuisance), padded(log_scales)
    losses = np.array([row_losses(loss, log_scales[None] + offset, y, means) for offset in OFFSETS])[:, : len(rows.y)]
    densities = np.exp(np.nan_to_num(losses.min(0) - losses, nan=-np.inf))
    min_variance = MIN_OFFSET_SD**2 + 0.5 / rows.weights.sum()  # a log scale from n Normal errors has variance 1 / 2n

    def log_weights(mean: float, sd: float) -> np.ndarray:
        return log_softmax(-((OFFSETS - mean) ** 2) / (min_variance + sd**2) / 2)

    def mean_loss(mean_and_sd: np.ndarray) -> float:
        mixed = np.einsum("k,ki->i", np.exp(log_weights(*mean_and_sd)), densities)
        return -float(np.average(np.log(mixed + TINY), weights=rows.weights))

    options = {"initial_simplex": SIMPLEX, **TOLERANCES}
    return log_weights(*scipy.optimize.minimize(mean_loss, SIMPLEX[0], method="Nelder-Mead", options=options).x)
