"""The best score, and the best spread, that ignore the features."""

import jax
import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.learners.boosting.line_search import best_weight
from bayesml.learners.boosting.loss import Targets, along, row_losses
from bayesml.numerics.padding import aligned, padded_length
from bayesml.numerics.tracing import Program


def padded(*by_row: np.ndarray) -> list[np.ndarray]:
    """With the first row repeated, to a length that is likely to be compiled."""
    extra = padded_length(len(by_row[0])) - len(by_row[0])
    return [np.append(part, np.full(extra, part[0])) for part in by_row]


def best_constant(loss: Program, y: np.ndarray, side: np.ndarray, weights: np.ndarray, guesses: list[float]) -> float:
    y, side = padded(y, side)
    weights = aligned(weights, len(y))
    ones, targets = jax.device_put((np.ones((1, len(y))), Targets(y, side, weights, weights)))
    at = along(loss, np.zeros((1, len(y))), ones, targets)
    first = guesses[int(np.argmin(np.nan_to_num([at(guess).loss for guess in guesses], nan=np.inf)))]
    return first + best_weight(lambda weight: at(first + weight))


def require_possible(loss: Program, data: Dataset, start: np.ndarray, side: float) -> None:
    assert data.y is not None
    (y,) = padded(data.y)
    is_finite = np.isfinite(row_losses(loss, np.repeat(start[:, None], len(y), 1), y, np.full(len(y), side)))
    if not is_finite.all():
        row = int(np.argmin(is_finite))
        raise ValueError(f"y is {y[row]:g} in row {data.row_number(row)}, outside the support of the likelihood.")
