"""Sparse matrices, tidied and cut into runs of rows without the copies and scans that SciPy would make."""

from typing import Any

import numpy as np
import scipy.sparse as sp


def canonical(matrix: sp.csr_array) -> sp.csr_array:
    """The matrix in float64, with one entry for each cell. SciPy alone would sort the user's arrays in place."""
    result = sp.csr_array((matrix.data.astype(np.float64, copy=False), matrix.indices, matrix.indptr), matrix.shape)
    if not result.has_canonical_format:
        result = result.tocsc().tocsr() if result.nnz > result.shape[1] else result.copy()  # the quickest way to sort
        result.sum_duplicates()
    return result


def row_run(matrix: Any, rows: slice) -> Any:
    """`matrix[rows]`, without SciPy's scan of every entry."""
    if not sp.issparse(matrix):
        return matrix[rows]
    starts = matrix.indptr[rows.start : rows.stop + 1]
    run = sp.csr_array((len(starts) - 1, matrix.shape[1]), dtype=matrix.dtype)
    entries = slice(starts[0], starts[-1])  # assigned, since the constructor would copy these views
    run.data, run.indices, run.indptr = matrix.data[entries], matrix.indices[entries], starts - starts[0]
    return run
