"""A test for fast variation that a fit has taken for noise.

The evidence often has one peak at a long length scale with much noise, and another at a short one with little. At the
wrong peak the residuals of neighbouring rows are correlated, which is what Durbin and Watson's test looks for. Here
the neighbours are those along each feature, and those in all the features together.
"""

from typing import NamedTuple

import numpy as np

from bayesml.models.gaussian_process.uncertainty import squared_distances

LEAST_CORRELATION = 0.2  # explaining so much of the residuals would lower the noise by a tenth


class Roughness(NamedTuple):
    """Where the residuals of neighbours are most alike."""

    feature: int | None  # or None for all together
    spacing: float  # the median distance between those neighbours, in length scales


def find_roughness(points: list[np.ndarray], residuals: list[np.ndarray], by_feature: bool) -> Roughness | None:
    """From blocks of points in length scales, and their residuals (rows, latents). None if chance explains it.

    Of m standard normal scores the greatest seldom passes √(2 log 2m), and a false alarm costs only a search.
    """
    pairs = [_nearest_pairs(*block) for block in zip(points, residuals, strict=True)]
    products, distances = map(np.concatenate, zip(*pairs, strict=True))
    cells, joined = np.concatenate(points), np.concatenate(residuals)
    features = range(cells.shape[1] if by_feature else 0)
    scores = [_score(products)] + [_score(_next_pairs(cells[:, feature], joined)[0]) for feature in features]
    best = int(np.argmax(scores))
    if scores[best] <= max(np.sqrt(2 * np.log(2 * len(scores))), LEAST_CORRELATION * np.sqrt(len(cells))):
        return None
    distances = _next_pairs(cells[:, best - 1], joined)[1] if best else distances
    return Roughness(best - 1 if best else None, float(np.median(distances)))


def spacing(points: list[np.ndarray]) -> float:
    """The median distance from a point to the nearest other in its block, or infinity if there is none."""
    distances = np.concatenate([_nearest_pairs(block, np.zeros((len(block), 1)))[1] for block in points])
    return float(np.median(distances)) if len(distances) else np.inf


def _next_pairs(cells: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The products of residuals, and the distances, for each value of a feature and the next. Ties are pooled."""
    order = cells.argsort()
    steps = cells[order[1:]] - cells[order[:-1]]
    totals = np.add.reduceat(residuals[order], np.append(0, steps.nonzero()[0] + 1))
    return np.einsum("ij,ij->i", totals[1:], totals[:-1]), steps[steps > 0]


def _nearest_pairs(points: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The products of residuals, and the distances, for each point and the nearest that differs from it."""
    squares = squared_distances(points - points[0], points - points[0])
    squares[squares == 0] = np.inf
    first, second = np.unique(np.sort([np.arange(len(points)), squares.argmin(1)], 0), axis=1)
    is_apart = np.isfinite(squares[first, second])
    return np.sum(residuals[first] * residuals[second], 1)[is_apart], np.sqrt(squares[first, second])[is_apart]


def _score(products: np.ndarray) -> float:
    """The correlation of the pairs, in standard errors."""
    return products.sum() / (np.einsum("i,i", products, products) ** 0.5 or 1)
