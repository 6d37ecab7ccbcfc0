"""Error bars on class probabilities, from three moments of each class's joint likelihood.

Given a new row, the posterior is a mixture over its class, in which that class's parameters have seen the row. Each
class's log joint is taken as a constant minus a gamma variable, matched to the exact moments at powers 1/2, 1 and 3/2.
Seeing the row tilts that gamma into another, and the probabilities then average to the exact predictive.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv, softmax
from scipy.stats.qmc import Sobol

from bayesml.numerics.threads import in_runs

DRAWS = 1024
POWERS = (0.5, 1.0, 1.5)
_SCALES = np.geomspace(1e-3, 1e6, 200)
_SHAPES = np.geomspace(0.02, 1e5, 160)


def _second_differences(scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of -log(1 + scale · power), at the powers 1/2 and 1."""
    half, one, more = (np.log1p(scale * power) for power in POWERS)
    return 2 * half - one, 2 * one - half - more


@functools.cache
def _standard_quantiles() -> np.ndarray:
    """(shapes, draws), each row with mean 0 and variance 1."""
    shapes = _SHAPES[:, None]
    return (gammaincinv(shapes, (np.arange(DRAWS) + 0.5) / DRAWS) - shapes) / np.sqrt(shapes)


@functools.cache
def _strata(count: int) -> np.ndarray:
    """Evenly spread orderings of the draws, as (count, draws)."""
    return (Sobol(count, rng=0).random(DRAWS).T * DRAWS).astype(int)


def over_probability_draws(
    statistic: Callable[[np.ndarray], np.ndarray], half: np.ndarray, one: np.ndarray, more: np.ndarray
) -> list[np.ndarray]:
    """From log moments of (rows, classes), a statistic of each block of draws of (rows, classes, draws)."""
    first, second = np.maximum(one - 2 * half, 1e-12), more - 2 * one + half
    scale = np.exp(np.interp(-second / first, -np.divide(*_second_differences(_SCALES)[::-1]), np.log(_SCALES)))
    shape = first / _second_differences(scale)[0]
    place = np.interp(np.log(shape), np.log(_SHAPES), np.arange(len(_SHAPES))).clip(0, len(_SHAPES) - 1.001)
    ceiling, ends = one + shape * np.log1p(scale), np.cumsum(softmax(one, 1), 1)
    n_classes = one.shape[1]
    *orders, picks = _strata(n_classes + 1)

    def of_run(run: slice) -> np.ndarray:
        rows = np.s_[run, :, None]
        below, share = np.divmod(place[rows], 1)
        lower, upper = (_standard_quantiles()[below.astype(int) + above, orders] for above in (0, 1))
        gammas = shape[rows] + np.sqrt(shape[rows]) * (lower + share * (upper - lower))
        is_own = np.diff((picks + 0.5) / DRAWS < ends[rows], axis=1, prepend=False)
        return statistic(softmax(ceiling[rows] - gammas * scale[rows] / (1 + scale[rows] * is_own), 1))

    return in_runs(of_run, len(one), 2**6 // n_classes)
