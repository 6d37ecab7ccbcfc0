"""Quantiles of draws."""

import numpy as np
from numpy.typing import ArrayLike

from bayesml.numerics.threads import in_runs

RUN_SIZE = 2**16  # numbers sorted at a time, which stay in a core's cache


def quantiles_of(draws: np.ndarray, probabilities: ArrayLike) -> np.ndarray:
    """`np.quantile` along the last axis. Sorting is far quicker than its partition, and than XLA's sort."""
    flat, places = draws.reshape(-1, draws.shape[-1]), np.multiply(probabilities, draws.shape[-1] - 1)
    below, above, share = np.floor(places).astype(int), np.ceil(places).astype(int), places % 1

    def of_run(rows: slice) -> np.ndarray:
        ordered = np.array(flat[rows], order="C")
        ordered.sort()
        return ((1 - share) * ordered[:, below] + share * ordered[:, above]).T

    found = np.concatenate(in_runs(of_run, len(flat), RUN_SIZE // flat.shape[1]), -1)
    return found.reshape(np.shape(places) + draws.shape[:-1])
