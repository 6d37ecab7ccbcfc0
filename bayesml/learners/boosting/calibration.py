"""Class probabilities from scores that were not fitted as such, by Platt scaling (Platt 1999).

The logit of class k is a zₖ + bₖ, with one slope a ≥ 0, fitted to the scores z of held-out rows. A row of a class of n
rows counts (n + 1) / (n + 2) for that class, which keeps the slope finite where the scores make no mistake.
"""

from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import log_softmax


class PlattScaling(NamedTuple):
    """The slope, and each class's intercept."""

    slope: float
    intercepts: np.ndarray


def learn_calibration(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> PlattScaling:
    """The likeliest calibration for scores of (classes, rows)."""
    n_classes, labels = len(scores), labels.astype(int)
    doubts = 1 / (np.bincount(labels, weights)[labels] + 2)
    is_own = labels == np.arange(n_classes)[:, None]
    targets, shares = np.where(is_own, 1 - doubts, doubts / (n_classes - 1)), weights / weights.sum()

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(parameters[0] * scores + parameters[1:, None], 0)
        errors = (np.exp(log_probabilities) - targets) * shares
        return -(targets * log_probabilities).sum(0) @ shares, np.append((errors * scores).sum(), errors.sum(1))

    start, bounds = np.append(0, np.log(targets @ shares)), [(0, None)] + [(None, None)] * n_classes
    best = scipy.optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return PlattScaling(float(best[0]), best[1:])
