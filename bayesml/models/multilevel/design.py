"""The matrix Z that takes latent values to the rows' predictors, and the products Zᵀ W Z. No group is made dense."""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from bayesml.numerics.arrays import Matrix
from bayesml.numerics.arrow import Arrow


class Term(NamedTuple):
    """A vector of latent values for each level, which a row multiplies by its `values`. A dense term has one level."""

    name: str
    predictor: int
    values: np.ndarray  # (rows, width)
    codes: np.ndarray | None = None
    n_levels: int = 1

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def size(self) -> int:
        return self.n_levels * self.width

    def scattered(self, cells: np.ndarray | None, n_cells: int) -> Matrix:
        """Each row's values in the columns of its cell."""
        if cells is None:
            return self.values
        columns = (cells[:, None] * self.width + np.arange(self.width)).ravel()
        starts = np.arange(0, len(columns) + 1, self.width)
        return sp.csr_array((self.values.ravel(), columns, starts), (len(cells), n_cells * self.width))


class _Pair(NamedTuple):
    """The part of Zᵀ W Z between two terms. It has a block for each pair of their levels that some row joins."""

    first: Term
    second: Term
    scatter: Matrix  # the first term's values, in the columns of each row's block
    gather: Matrix  # its transpose
    entries: slice


class LatentDesign:
    """Terms in the order that makes the Hessian an arrow: the largest group, the other groups, then dense terms."""

    def __init__(self, terms: list[Term], n_predictors: int, n_rows: int) -> None:
        self.terms = sorted(terms, key=lambda term: (term.codes is None, -term.size))
        self.shape, ends = (n_predictors, n_rows), list(itertools.accumulate(term.size for term in self.terms))
        self.spans = {term.name: slice(end - term.size, end) for term, end in zip(self.terms, ends, strict=True)}
        self.size, self._own = sum(term.size for term in terms), dict[str, _Pair]()
        self._pairs: list[_Pair] = []
        places = [np.empty((2, 0), int)]
        for number, first in enumerate(self.terms):
            places += [self._add_pair(first, second) for second in self.terms[number:]]
        empty = sp.csr_array((n_rows, 0))
        parts = [
            [
                sp.csr_array(own.scatter if own.first.predictor == number else (n_rows, own.first.size))
                for own in self._own.values()
            ]
            for number in range(n_predictors)
        ]
        self._matrix = sp.block_array([[empty, *row] for row in parts], format="csr")
        self._transpose = self._matrix.T
        grouped = [term for term in self.terms if term.codes is not None]
        n_blocks, width = (grouped[0].n_levels, grouped[0].width) if grouped else (0, 1)
        rows, columns = np.concatenate(places, 1)
        self.arrow = Arrow(rows, columns, n_blocks, width, self.size, sum(term.size for term in grouped[1:]))

    def _add_pair(self, first: Term, second: Term) -> np.ndarray:
        """It gives the row and the column of each of the pair's entries."""
        levels = np.arange(first.n_levels)
        if second is first:
            scatter, others = first.scattered(first.codes, first.n_levels), levels
        elif first.codes is None or second.codes is None:
            scatter, others = self._own[first.name].scatter, 0 * levels
        else:
            met, cells = np.unique(first.codes * second.n_levels + second.codes, return_inverse=True)
            scatter, (levels, others) = first.scattered(cells, len(met)), divmod(met, second.n_levels)
        rows = self.spans[first.name].start + levels[:, None, None] * first.width + np.arange(first.width)[:, None]
        columns = self.spans[second.name].start + others[:, None, None] * second.width + np.arange(second.width)
        places = np.reshape(np.broadcast_arrays(rows, columns), (2, -1))
        start = self._pairs[-1].entries.stop if self._pairs else 0
        self._pairs.append(_Pair(first, second, scatter, scatter.T, slice(start, start + places.shape[1])))
        self._own.setdefault(first.name, self._pairs[-1])
        return places

    def apply(self, latents: np.ndarray) -> np.ndarray:
        """Z x, as (predictors, rows, ...)."""
        return (self._matrix @ latents).reshape(self.shape + latents.shape[1:])

    def transposed(self, by_row: np.ndarray) -> np.ndarray:
        """Zᵀ r, for r of (predictors, rows, ...)."""
        return self._transpose @ by_row.reshape(self._matrix.shape[0], *by_row.shape[2:])

    def products(self, weights: np.ndarray) -> np.ndarray:
        """The entries of Zᵀ W Z, for W of (predictors, predictors, rows)."""
        parts = (
            gather @ (weights[first.predictor, second.predictor, :, None] * second.values)
            for first, second, _, gather, _ in self._pairs
        )
        return np.concatenate([np.empty(0), *map(np.ravel, parts)])

    def row_covariances(self, entries: np.ndarray) -> np.ndarray:
        """Z Σ Zᵀ within each row, as (predictors, predictors, rows), from Σ at the entries of Zᵀ W Z."""
        total = np.zeros((self.shape[0], *self.shape))
        for first, second, scatter, _, own in self._pairs:
            part = np.einsum("ij,ij->i", scatter @ entries[own].reshape(-1, second.width), second.values)
            total[first.predictor, second.predictor] += part
            if second is not first:
                total[second.predictor, first.predictor] += part
        return total

    def blocks(self, entries: np.ndarray, term: Term) -> np.ndarray:
        """A view of a term's own entries, as (levels, width, width)."""
        return entries[self._own[term.name].entries].reshape(term.n_levels, term.width, term.width)

    def by_level(self, latents: np.ndarray, term: Term) -> np.ndarray:
        """A view of a term's latent values, as (levels, width, ...)."""
        return latents[self.spans[term.name]].reshape(term.n_levels, term.width, *latents.shape[1:])
