"""Documents as a sparse matrix of counts: reading them, and summing over their entries."""

import itertools
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from bayesml.data.table import Rows, Table, feature_matrix
from bayesml.numerics.sparse import canonical, row_run
from bayesml.numerics.threads import CORES, in_parallel

PARALLEL_ENTRIES = 2**17  # below this, waking the threads costs more than they save
CACHED_ENTRIES = 2**19  # as many as keep the arrays of one step in the processor's cache
TABULATED_COUNTS = 16  # nearly all counts of a word in a document are lower, and the table grows with it


def read_documents(X: Rows) -> sp.csr_array:
    """`X` as a sparse matrix, if it holds counts."""
    if isinstance(X, Table) and any(spare is not None for spare in X.spare):
        raise ValueError("X must hold counts, not text. Put a CountVectorizer before the model, or use NaiveBayes.")
    documents: sp.csr_array = X if sp.issparse(X) else sp.csr_array(feature_matrix(X))
    if documents.data.min(initial=0) < 0:
        entry = np.argmax(documents.data < 0)
        row, column = np.searchsorted(documents.indptr, entry, "right") - 1, documents.indices[entry]
        name = X.names[column] if isinstance(X, Table) and len(X.names) == X.shape[1] else int(column)
        raise ValueError(f"Negative values in data: counts cannot be negative, but column {name!r} is in row {row}.")
    return documents


def lengths_of(documents: sp.csr_array) -> np.ndarray:
    """The number of words in each document."""
    return documents @ np.ones(documents.shape[1])


def presence_of(documents: sp.csr_array) -> sp.csr_array:
    """The documents without their repeats: every count is cut to 1."""
    documents = canonical(documents)
    return with_entries(documents, np.minimum(documents.data, 1))


def with_entries(documents: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    """The matrix that has these values in the documents' places."""
    return sp.csr_array((values, documents.indices, documents.indptr), shape=documents.shape)


def document_weights(presence: sp.csr_array) -> np.ndarray:
    """What each document counts for in the bursty model: 1 / √k, for k distinct words."""
    return np.maximum(lengths_of(presence), 1) ** -0.5


def rows_of(documents: sp.csr_array) -> np.ndarray:
    """The document that each entry belongs to."""
    return np.repeat(np.arange(documents.shape[0]), np.diff(documents.indptr))


def for_runs(documents: sp.csr_array, visit: Callable[[slice, sp.csr_array], int], entries: int) -> list[int]:
    """`visit(rows, documents[rows])` on all cores, for runs of rows that hold up to about `entries` entries."""
    if documents.nnz < PARALLEL_ENTRIES:
        return [visit(slice(None), documents)]
    n_runs = CORES * (1 + documents.nnz // (CORES * entries))
    cuts = np.searchsorted(documents.indptr, np.linspace(0, documents.nnz, n_runs, endpoint=False))
    spans = [slice(*ends) for ends in itertools.pairwise(np.unique([*cuts, documents.shape[0]]))]
    return in_parallel(lambda rows: visit(rows, row_run(documents, rows)), spans)


def summed_terms(
    documents: sp.csr_array, term: Callable[[np.ndarray, np.ndarray], np.ndarray], n_classes: int
) -> np.ndarray:
    """For each document, the sum over its entries of `term(words, counts)`, which is (entries, classes).

    The same small counts of the same words recur across documents. Evaluating each such pair once, and summing by a
    sparse product, is about five times faster on a corpus than evaluating every entry.
    """
    scores = np.zeros((documents.shape[0], n_classes))
    if documents.nnz > documents.shape[1]:
        small = np.minimum(documents.data, TABULATED_COUNTS - 1).astype(np.int8)
        is_tabulated = small == documents.data
        keys = np.multiply(documents.indices, TABULATED_COUNTS, dtype=np.intp) + small * is_tabulated
        is_used = np.zeros(documents.shape[1] * TABULATED_COUNTS, bool)
        is_used[keys] = True
        words, counts = np.divmod(np.flatnonzero(is_used), TABULATED_COUNTS)
        places = (np.cumsum(is_used, dtype=np.int32) - 1)[keys]
        selector = sp.csr_array((is_tabulated & (small > 0), places, documents.indptr), shape=(len(scores), len(words)))
        scores += selector @ term(words, np.maximum(counts, 1)[:, None])
        entries = np.flatnonzero(~is_tabulated)
    else:
        entries = np.arange(documents.nnz)
    add_entries(scores, documents, entries, lambda at: term(documents.indices[at], documents.data[at, None]))
    return scores


def add_entries(
    scores: np.ndarray, documents: sp.csr_array, entries: np.ndarray, term: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Add `term(entries)`, of (entries, classes), to the scores of the documents that hold them, a block at a time."""
    step = CACHED_ENTRIES // scores.shape[1]
    for start in range(0, len(entries), step):
        part = entries[start : start + step]
        rows, firsts = np.unique(np.searchsorted(documents.indptr, part, "right") - 1, return_index=True)
        scores[rows] += np.add.reduceat(term(part), firsts)
