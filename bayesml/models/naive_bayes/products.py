"""Products of a large sparse matrix of documents, in runs of rows on all cores."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCSR

from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.padding import aligned
from bayesml.numerics.sparse import row_run
from bayesml.numerics.threads import CORES, in_parallel
from bayesml.numerics.tracing import WIDE_VECTORS

RUN = 2**19  # entries in a run whose arrays stay in the cache


def for_runs(matrix: sp.csr_array, visit: Callable[[slice, sp.csr_array], Any], entries: int = RUN) -> list[Any]:
    """`visit(rows, run)` for runs of a little under `entries` entries."""
    if matrix.nnz < 2**17:
        return [visit(slice(None), matrix)]
    count = CORES * (1 + int(matrix.nnz / (0.95 * CORES * entries)))
    cuts = np.searchsorted(matrix.indptr, np.linspace(0, matrix.nnz, count, endpoint=False))
    spans = [slice(*ends) for ends in itertools.pairwise(np.unique([*cuts, matrix.shape[0]]))]
    return in_parallel(lambda rows: visit(rows, row_run(matrix, rows)), spans)


class Multiplier:
    """Multiplies runs by one dense table. For a full run and several columns, XLA's product is faster than SciPy's."""

    def __init__(self, table: np.ndarray) -> None:
        self._table, self._on_device = np.ascontiguousarray(table, float), None

    def __call__(self, run: sp.csr_array) -> np.ndarray:
        if self._table.shape[1] < 8 or not 0.8 * RUN < run.nnz <= RUN:
            return run @ self._table
        if self._on_device is None:
            self._on_device = jax.device_put(self._table)
        data, indices = aligned(run.data, RUN, float), aligned(run.indices, RUN, np.int32)
        starts = np.pad(run.indptr, (0, 2 ** run.shape[0].bit_length() - run.shape[0]), "edge").astype(np.int32)
        return np.asarray(_product(data, indices, starts, self._on_device))[: run.shape[0]]


@functools.partial(jax.jit, compiler_options=WIDE_VECTORS)
def _product(data: ArrayLike, indices: ArrayLike, starts: ArrayLike, table: ArrayLike) -> ArrayLike:
    return BCSR((data, indices, starts), shape=(len(starts) - 1, len(table))) @ table
