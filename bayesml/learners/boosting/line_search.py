"""Line searches for the weight w of one more term in a sum of predictors.

With scores F and a new term f, the loss along the line is L(w) = Σᵢ l(yᵢ, Fᵢ + w fᵢ). `backtrack` halves a given weight
until L does not rise. `best_weight` solves L'(w) = 0 by Newton steps, and bisects wherever one would leave the bracket.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MAX_HALVINGS = 30  # a term with a billionth of its weight is not worth keeping
MAX_STEPS = 100  # enough to double a weight up to MAX_WEIGHT, and then bisect it to rounding
MAX_WEIGHT = 2.0**40  # keeps the scores finite where the loss falls for ever
ROUNDING = 1e-12  # the relative error of a sum over many rows
NARROWEST = 1e-14  # a bracket's relative width, at which its ends are nearly the same float


class LinePoint(NamedTuple):
    """The loss at some weight, and its first two derivatives in the weight."""

    loss: float
    slope: float
    curvature: float


Line = Callable[[float], LinePoint]


def _is_no_higher(loss: float, earlier: float) -> bool:
    return loss <= earlier + ROUNDING * abs(earlier)


def backtrack(line: Line, loss: float, weight: float) -> float:
    """The first of `weight`, its half, its quarter, ... that does not raise the loss above `loss`, or else 0."""
    for _ in range(MAX_HALVINGS):
        if _is_no_higher(line(weight).loss, loss):
            return weight
        weight /= 2
    return 0.0


@np.errstate(all="ignore")
def best_weight(line: Line) -> float:
    """The weight that minimises the loss. Where the loss falls for ever, it stops once the gain is lost to rounding."""
    start = point = line(0.0)
    if not abs(start.slope) > 0:
        return 0.0
    sign, length, low, high = -np.sign(start.slope), 0.0, 0.0, np.inf
    for _ in range(MAX_STEPS):
        step = float(-sign * point.slope / point.curvature)
        if point.curvature > 0 and abs(step * point.slope) <= ROUNDING**2 * abs(start.loss):
            return float(sign * (length + step))
        if point.curvature > 0 and low < length + step < high:
            length += step
        else:
            length = (low + high) / 2 if high < np.inf else min(max(2 * low, 1.0), MAX_WEIGHT)
        point = line(sign * length)
        is_short = sign * point.slope < 0 and _is_no_higher(point.loss, start.loss)
        low, high = (length, high) if is_short else (low, length)
        if high - low <= NARROWEST * low:
            break
    return float(sign * low)
