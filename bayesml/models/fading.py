"""A half-life for the rows of a stream, so that a model follows a relation that drifts.

A row's log likelihood is multiplied by 2^(-age / half-life), where its age is the number of rows that came after it.
That is the discounting of West and Harrison (1997). The prior does not fade, so what no recent row speaks of goes back
to it. A weight is so many rows in succession, which makes the result the same however the rows are cut into batches.
"""

import numbers
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.numerics.shards import total

OLDEST = 100  # half-lives. An older row fades no further within a batch: it counts for nothing, but must not underflow


class Faded(NamedTuple):
    """A batch, as it stands when its last row has come."""

    data: Dataset  # with each row's weight discounted by its age
    kept: float  # the share of their weight that the earlier batches keep


def read_half_life(half_life: Any) -> float | None:
    """The half-life in rows, or None if nothing fades."""
    if half_life is None:
        return None
    if isinstance(half_life, bool) or not isinstance(half_life, numbers.Real) or not float(half_life) >= 1:
        raise ValueError(f"half_life is a number of rows, at least 1, or None; got {half_life!r}.")
    return float(half_life) if float(half_life) < np.inf else None


def faded(data: Dataset, half_life: float) -> Faded:
    """Discount rows that are in their order of arrival. The shards of a batch are taken to arrive side by side."""
    weights = data.row_weights
    own, elapsed = weights.sum(), total(weights.sum())
    rate = np.log(2) / half_life * (elapsed / own if own else 1.0)
    ages = np.cumsum(weights[::-1])[::-1] - weights
    copies = np.expm1(-rate * weights) / np.expm1(-rate)  # a geometric series over a row's copies
    discounted = copies * np.maximum(np.exp(-rate * ages), 2.0**-OLDEST)
    return Faded(replace(data, weights=discounted), float(2 ** -min(elapsed / half_life, OLDEST)))
