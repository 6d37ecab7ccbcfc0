"""Error bars, learned from the errors that trees make on rows they did not train on.

Small trees predict s(x), the logarithm of the scale, from the features and the predicted mean μ(x). They err too, so a
new observation has a mixture of scales,

    p(y | x) = Σₖ πₖ p(y | μ(x), exp(s(x) + oₖ)),    πₖ ∝ exp(-(oₖ - m)² / 2v),

over a fixed grid of offsets oₖ. Their mean m and variance v maximise the likelihood of rows that those trees held out.

For counts, exp(s(x)) is the coefficient of variation of the rate. A negative binomial is already a mixture over the
rate, so it has no offsets.
"""

from dataclasses import dataclass

import numpy as np
import scipy.optimize
from scipy.special import ive, log_softmax

from bayesml.learners.boosting.bins import edges_of
from bayesml.learners.boosting.booster import BoostingSettings
from bayesml.learners.boosting.folds import held_out_folds
from bayesml.learners.boosting.forest import Forest, Tree
from bayesml.learners.boosting.loss import best_constant, padded, row_losses
from bayesml.learners.boosting.splitting import NUMBERS, TINY
from bayesml.learners.boosting.strata import train_by_strata
from bayesml.learners.boosting.training import BinnedRows, BoostingRun, Schedule, train
from bayesml.numerics.arrays import Array
from bayesml.numerics.tracing import Program

STEP = 0.3  # between offsets of the log scale
OFFSETS = np.arange(-3.0, 3.01, STEP)  # factors from 1/20 to 20. Saved weights refer to this grid.
MIN_OFFSET_SD = STEP / 2  # below which the weights could not shift smoothly
SIMPLEX = [[0, 0.2], [-0.3, 0.2], [0, 0.5]]  # the first (mean, sd) of the offsets to try, a step of the grid apart
TOLERANCES = {"xatol": 1e-2, "fatol": 1e-4}  # the scale to 1%, which held-out rows seldom determine better
LOG_SCALES = range(-20, 5, 2)  # starts for the search. The first is also a floor, near the likelihood's MIN_SCALE.
# Empirical. One error says little about a scale, so the trees are shallow and their leaves large and shrunk.
SETTINGS = BoostingSettings(learning_rate=0.15, depth=3, min_rows=20, prior_rows=20, pooling=0.5)
MAX_ROUNDS = 300  # bounds the time; the held-out loss usually stops the trees sooner
MIN_SPREAD_GAIN = 2  # nats, as in a test at 5%. With less over no spread, the loss is flat and trees only wander.
MIN_ROWS = 50  # four folds of fewer rows cannot fill two leaves


@dataclass(frozen=True, eq=False)
class Spread:
    """The trees that predict a row's log scale, and the weights of the mixture around it."""

    forest: Forest  # its last feature is the predicted mean
    mean_edges: np.ndarray
    log_weights: np.ndarray  # of the offsets

    @property
    def offsets(self) -> np.ndarray:
        return OFFSETS if len(self.log_weights) > 1 else np.zeros(1)

    def log_scales(self, bins: Array, means: np.ndarray) -> np.ndarray:
        return np.asarray(self.forest.scores(_with_means(bins, means, self.mean_edges)))[0]


def _with_means(bins: Array, means: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.vstack([bins, (np.searchsorted(edges, means) + 1).astype(np.uint8)])


def learn_spread(rows: BinnedRows, loss: Program, gate: Tree, seed: int, varies: bool, mixes: bool) -> Spread:
    """Fit the error bars to rows whose nuisance argument is their held-out mean, and whose last feature is spare."""

    def constant(own: BinnedRows) -> np.ndarray:
        return np.array([max(best_constant(loss, own.y, own.nuisance, own.weights, LOG_SCALES), LOG_SCALES[0])], float)

    def boost(own: BinnedRows) -> BoostingRun:
        start = constant(own)
        gain = own.weights @ np.subtract(*_losses(loss, own, np.array([[LOG_SCALES[0]], start])))
        rounds = 0 if gain < MIN_SPREAD_GAIN else MAX_ROUNDS
        return train(own, loss, start, SETTINGS, Schedule(rounds, seed, held_out_folds(own, seed + 1), stop_early=True))

    if varies and (len(rows.y) >= MIN_ROWS or len(gate.splits)):
        edges, kinds = edges_of(rows.nuisance, rows.weights), np.append(rows.kinds[:-1], np.uint8(NUMBERS))
        rows = rows._replace(bins=_with_means(rows.bins[:-1], rows.nuisance, edges), kinds=kinds)
        run = train_by_strata(gate, rows, boost)
        forest, rows, log_scales = run.forest, run.held(rows), run.held_scores[0]
    else:
        forest, edges = Forest.of(constant(rows), []), np.empty(0)
        log_scales = np.full(len(rows.y), forest.start[0])
    return Spread(forest, edges, _mixture_weights(loss, rows, log_scales) if mixes else np.zeros(1))


def _losses(loss: Program, rows: BinnedRows, log_scales: np.ndarray) -> np.ndarray:
    """The rows' losses at each of several log scales, which are (scales, rows) or (scales, 1)."""
    y, means, n_rows = padded(rows.y), padded(rows.nuisance), len(rows.y)
    by_row = np.broadcast_to(log_scales, (len(log_scales), n_rows))
    return np.array([row_losses(loss, padded(own)[None], y, means) for own in by_row])[:, :n_rows]


def _mixture_weights(loss: Program, rows: BinnedRows, log_scales: np.ndarray) -> np.ndarray:
    """The log weights of OFFSETS under which these rows, with their predicted log scales, are likeliest.

    Weights that shift smoothly always thicken the tails a little. Rows that clearly have no use for that get only the
    error of the scale itself, by the discrete Gaussian kernel, which has the right variance however small that is.
    """
    losses = _losses(loss, rows, OFFSETS[:, None] + log_scales)
    densities = np.exp(np.nan_to_num(losses.min(0) - losses, nan=-np.inf))
    count = rows.weights.sum() if rows.groups is None else rows.count_independent()
    own_variance = 0.5 / count  # of a log scale from so many Normal errors

    def log_weights(mean: float, sd: float) -> np.ndarray:
        return log_softmax(-((OFFSETS - mean) ** 2) / (MIN_OFFSET_SD**2 + own_variance + sd**2) / 2)

    def mean_loss(logs: np.ndarray) -> float:
        mixed = np.einsum("k,ki->i", np.exp(logs), densities)
        return -float(np.average(np.log(mixed + TINY), weights=rows.weights))

    options = {"initial_simplex": SIMPLEX, **TOLERANCES}
    best = scipy.optimize.minimize(
        lambda at: mean_loss(log_weights(*at)), SIMPLEX[0], method="Nelder-Mead", options=options
    )
    narrow = log_softmax(np.log(ive(np.round(OFFSETS / STEP), own_variance / STEP**2) + TINY))
    return narrow if count * (best.fun - mean_loss(narrow)) > MIN_SPREAD_GAIN else log_weights(*best.x)
