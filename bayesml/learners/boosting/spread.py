"""Error bars, learned from the errors that trees make on rows they did not train on.

Small trees predict the logarithm of the scale. They err too, so a row's scale is a mixture of multiples of their
prediction, with log-normal weights that are fitted on rows which those trees in turn held out.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.optimize
from scipy.special import log_softmax

from bayesml.learners.boosting.bins import edges_of
from bayesml.learners.boosting.booster import Settings
from bayesml.learners.boosting.constants import best_constant, padded
from bayesml.learners.boosting.forest import Forest
from bayesml.learners.boosting.loss import row_losses
from bayesml.learners.boosting.splitting import NUMBERS
from bayesml.learners.boosting.training import Sample, deal, enough_folds, train
from bayesml.numerics.tracing import Program

OFFSETS = np.arange(-3.0, 3.01, 0.3)  # of the logarithm of the scale
SETTINGS = Settings(rate=0.15, depth=3, least_rows=20, prior_rows=20, pooling=0.5)
MOST_ROUNDS, LEAST_ROWS, WANTED_ROWS = 300, 50, 1500


@dataclass(frozen=True, eq=False)
class Spread:
    forest: Forest  # its last feature is the predicted mean
    mean_edges: np.ndarray
    log_weights: np.ndarray  # of `OFFSETS`

    def log_scales(self, bins: np.ndarray, means: np.ndarray) -> np.ndarray:
        return np.asarray(self.forest.scores(np.vstack([bins, _binned(means, self.mean_edges)])))[0]


def _binned(means: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return (np.searchsorted(edges, means) + 1).astype(np.uint8)


def learn_spread(sample: Sample, loss: Program, varies: bool, seed: int) -> Spread:
    """The side of `sample` is each row's held-out mean. Its last feature is spare."""
    y, means, weights = sample.y, sample.side, sample.weights
    start = np.array([max(best_constant(loss, y, means, weights, list(range(-20, 5, 2))), -20.0)])
    if not varies or len(y) < LEAST_ROWS:
        return Spread(Forest.of(start, []), np.empty(0), _calibrated(loss, sample, np.full(len(y), start[0])))
    edges = edges_of(means, weights)
    bins, kinds = np.vstack([sample.bins[:-1], _binned(means, edges)]), np.append(sample.kinds[:-1], np.uint8(NUMBERS))
    sample = replace(sample, bins=bins, kinds=kinds)
    folds = deal(sample, seed + 1, by_class=False)[0]
    held = [folds == fold for fold in range(enough_folds(len(y), WANTED_ROWS))]
    trained = train(sample, loss, start, SETTINGS, MOST_ROUNDS, seed, held, True)
    return Spread(trained.forest, edges, _calibrated(loss, sample.subset(trained.held_rows), trained.held_scores[0]))


def _calibrated(loss: Program, sample: Sample, log_scales: np.ndarray) -> np.ndarray:
    y, means, log_scales = padded(sample.y, sample.side, log_scales)
    losses = np.array([row_losses(loss, log_scales[None] + offset, y, means) for offset in OFFSETS])[:, : len(sample.y)]
    densities = np.exp(np.nan_to_num(losses.min(0) - losses, nan=-np.inf))
    least_variance = 0.15**2 + 0.5 / sample.weights.sum()  # few rows leave the scale itself uncertain

    def log_weights(shape: np.ndarray) -> np.ndarray:
        return log_softmax(-((OFFSETS - shape[0]) ** 2) / (least_variance + shape[1] ** 2) / 2)

    def mean_loss(shape: np.ndarray) -> float:
        mixed = np.einsum("k,ki->i", np.exp(log_weights(shape)), densities)
        return -float(np.average(np.log(mixed + 1e-300), weights=sample.weights))

    options = {"initial_simplex": [[0, 0.2], [-0.3, 0.2], [0, 0.5]], "xatol": 1e-2, "fatol": 1e-4}
    return log_weights(scipy.optimize.minimize(mean_loss, [0, 0.2], method="Nelder-Mead", options=options).x)
