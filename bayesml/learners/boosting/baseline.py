"""Where boosting starts: the best score, and the best scale, that ignore the features."""

from collections.abc import Sequence

import jax
import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.learners.boosting.likelihood import BoostingLikelihood
from bayesml.learners.boosting.line_search import best_weight
from bayesml.learners.boosting.loss import RowTargets, line_through, padded, row_losses
from bayesml.numerics.tracing import Program

LOG_SCALES = (-12.0, -6.0, -3.0, -1.0, 0.0, 2.0)  # starts for the search. The first is also a floor, for a perfect fit.
MAX_DROP = 30.0  # of the score below its lowest guess: counts that are all zero would take it to minus infinity


def best_constant(
    loss: Program, y: np.ndarray, nuisance: np.ndarray, weights: np.ndarray, guesses: Sequence[float]
) -> float:
    """The one score for all rows that minimises the loss, searched for from the best of `guesses`."""
    targets = RowTargets.on_device(y, nuisance, weights)
    line = line_through(loss, np.zeros((1, len(targets.y))), jax.device_put(np.ones((1, len(targets.y)))), targets)
    first = guesses[int(np.argmin(np.nan_to_num([line(guess).loss for guess in guesses], nan=np.inf)))]
    return first + best_weight(lambda weight: line(first + weight))


def best_log_scale(spread_loss: Program, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The one log scale for all rows that best suits their scores."""
    return max(best_constant(spread_loss, y, scores, weights, LOG_SCALES), LOG_SCALES[0])


def regression_start(
    likelihood: BoostingLikelihood, loss: Program, spread_loss: Program, data: Dataset
) -> tuple[float, float]:
    """The first score and log scale of a regression. A scale that is learned takes two turns with the score."""
    y, weights, score, log_scale = data.targets, data.row_weights, 0.0, 0.0
    if not likelihood.is_least_squares:  # for which standardising has already put both at 0
        mean, median = float(np.average(y, weights=weights)), float(np.median(y))
        guesses = [0.0, np.log(abs(mean) or 1), *((at - likelihood.centre) / likelihood.unit for at in (mean, median))]
        for _ in range(2 if likelihood.learns_scale else 1):
            score = max(best_constant(loss, y, np.full(len(y), log_scale), weights, guesses), min(guesses) - MAX_DROP)
            if likelihood.learns_scale:
                log_scale = best_log_scale(spread_loss, y, np.full(len(y), score), weights)
    y = padded(y)
    is_finite = np.isfinite(row_losses(loss, np.full((1, len(y)), score), y, np.full(len(y), log_scale)))
    if not is_finite.all():
        row = int(np.argmin(is_finite))
        raise ValueError(f"y is {y[row]:g} in row {data.row_number(row)}, outside the support of the likelihood.")
    return score, log_scale
