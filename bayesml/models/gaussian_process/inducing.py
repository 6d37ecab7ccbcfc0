"""Inducing points: each the row that those before it explain least (Burt, Rasmussen and van der Wilk 2020)."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_triangular

from bayesml.kernels.tiles import Points, diagonal, require_finite_kernel, traced
from bayesml.models.gaussian_process.search import Learned
from bayesml.numerics.linalg import pivoted_root

ROUNDING = 1e-9  # the share of a kernel's size under which an asymmetry or a variance may be rounding
LOGISTIC_VARIANCE = np.pi**2 / 3  # a label is the sign of its logit plus a noise of this variance


def with_inducing_points(
    candidates: Iterator[Learned], unit: float, pool: np.ndarray, usual: int, most: int
) -> tuple[Learned, np.ndarray]:
    """A kernel and its points, from the first `most` rows of the pool. The rest of the pool tries them.

    There are more than the `usual` number only while a row has more variance left than the noise has. If the points
    then still leave more than that at other rows, they cannot express the function, and a coarser kernel may do better.
    """
    found = []
    for learned in candidates:
        kernel = traced(learned.kernel, pool.shape[1])
        noise = LOGISTIC_VARIANCE if learned.noise is None else (learned.noise / unit) ** 2
        gram = require_finite_kernel(Points(pool[:most]).gram(kernel))
        root, pivots = pivoted_root(gram, ROUNDING * np.mean(np.diag(gram)))
        pivots = pivots[: max(usual, np.sum(root[pivots, np.arange(len(pivots))] ** 2 > noise))]
        cross = Points(pool[pivots]).against(kernel, pool[most:])
        explained = solve_triangular(root[pivots, : len(pivots)], cross.T, lower=True)
        left = np.mean(diagonal(kernel, pool[most:]) - np.sum(explained**2, 0))
        found.append((noise + left, learned, pool[pivots]))
        if left <= noise:
            break
    return min(found, key=lambda one: one[0])[1:]
