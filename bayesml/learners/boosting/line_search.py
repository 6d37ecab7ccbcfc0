"""The weight of one more term in a sum of predictors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LONGEST = 2.0**40  # as a multiple of the first step


class Point(NamedTuple):
    """The loss at some weight, and its derivatives in the weight."""

    loss: float
    slope: float
    curvature: float


Along = Callable[[float], Point]


def first_descent(along: Along, loss: float, weight: float) -> float:
    """`weight`, halved until it lowers the loss, or else 0."""
    for _ in range(30):
        if along(weight).loss <= loss + 1e-12 * abs(loss):
            return weight
        weight /= 2
    return 0.0


@np.errstate(all="ignore")
def best_weight(along: Along) -> float:
    """By Newton steps inside a bracket. Where the loss falls for ever, it stops once the gain is lost to rounding."""
    start = point = along(0.0)
    if not abs(start.slope) > 0:
        return 0.0
    sign, length, low, high = -np.sign(start.slope), 0.0, 0.0, np.inf
    for _ in range(100):
        step = -sign * np.float64(point.slope) / point.curvature
        if point.curvature > 0 and abs(step * point.slope) <= 1e-24 * abs(start.loss):
            return float(sign * (length + step))
        if point.curvature > 0 and low < length + step < high:
            length += step
        else:
            length = (low + high) / 2 if high < np.inf else min(max(2 * low, 1.0), LONGEST)
        point = along(sign * length)
        low, high = (
            (length, high)
            if sign * point.slope < 0 and point.loss <= start.loss + 1e-12 * abs(start.loss)
            else (low, length)
        )
        if high - low <= 1e-14 * low:
            break
    return float(sign * low)
