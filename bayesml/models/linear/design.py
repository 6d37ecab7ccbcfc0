"""The design matrix Z of a linear model, standardised without being copied, and the Hessian Zᵀ C Z built on it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np
import scipy.sparse as sp

from bayesml.data.moments import Moments, shifted
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.shards import local_devices, total
from bayesml.numerics.sparse import row_run
from bayesml.numerics.threads import CORES, in_parallel

CACHE_BLOCK = 2**18  # numbers in one block of intermediate results, which then stays in the cache
GRAM_COLUMNS = 256  # a block of a Gram product is sized for no more: it keeps the 1,024 rows that BLAS needs for speed
SINGLE_SCALE = 1e12  # columns on a scale within this factor of 1 have squares, and sums of them, that fit in float32


@dataclass(frozen=True, eq=False)
class Basis:
    """Working coordinates: a coefficient for each `(x - centre) / scale`, then the intercept if there is one."""

    centre: np.ndarray
    scale: np.ndarray
    shift: np.ndarray  # the part of `centre` that is subtracted from the data itself
    has_intercept: bool

    @classmethod
    def of(cls, features: Moments, levels: Sequence[slice], has_intercept: bool) -> Basis:
        """Standardised coordinates. Levels are not scaled, and nothing is centred unless there is an intercept."""
        scale, centre = features.magnitude(has_intercept), features.mean * has_intercept
        scale[scale == 0] = 1.0
        for span in levels:
            scale[span] = 1.0
        return cls(centre, scale, centre * features.is_far, has_intercept)

    @property
    def size(self) -> int:
        return len(self.scale) + self.has_intercept

    def split(self, working: np.ndarray, origin: np.ndarray | float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients in the data's units, and the linear predictor at `origin`. Further axes are kept."""
        coef = working[: len(self.scale)] / self.scale.reshape(-1, *[1] * (working.ndim - 1))
        if not self.has_intercept:
            return coef, np.zeros(working.shape[1:], working.dtype)
        return coef, working[-1] + np.einsum("j,j...->...", origin - self.centre, coef)


def selection(columns: np.ndarray, count: int) -> sp.csr_array:
    """These columns of the identity matrix."""
    return sp.csr_array((np.ones(len(columns)), (columns, np.arange(len(columns)))), shape=(count, len(columns)))


def times_columns(matrix: Matrix, factors: np.ndarray, dtype: np.dtype | type = float) -> Matrix:
    """Each column times its factor. SciPy's own product would sort a sparse matrix again."""
    if isinstance(matrix, np.ndarray):
        return (matrix * factors).astype(dtype, copy=False)
    return sp.csr_array(
        ((matrix.data * factors[matrix.indices]).astype(dtype), matrix.indices, matrix.indptr), matrix.shape
    )


class Design:
    """Products with Z, the standardised features of some rows. Coefficients are (basis.size, columns).

    In a sharded fit, each sum over rows is over those of all processes.
    """

    def __init__(self, matrix: Matrix, basis: Basis, already_shifted: bool = False) -> None:
        self.matrix = matrix if already_shifted else shifted(matrix, basis.shift)
        self.basis = basis
        self.n_rows = matrix.shape[0]
        self._is_sparse = sp.issparse(matrix)
        self.offset = basis.centre - basis.shift  # the part of the centre that is left to subtract
        self._blocks: dict[int, list[tuple[slice, Matrix]]] = {}
        self._devices = [] if self._is_sparse else local_devices()

    def subset(self, rows: slice | np.ndarray) -> Design:
        matrix = self.matrix[rows]
        return Design(matrix if self._is_sparse else np.ascontiguousarray(matrix), self.basis, already_shifted=True)

    def columns(self, which: np.ndarray) -> Design:
        """The design of some of the features."""
        basis = self.basis
        narrow = Basis(basis.centre[which], basis.scale[which], basis.shift[which], basis.has_intercept)
        return Design(self.matrix[:, which], narrow, already_shifted=True)

    def along(self, directions: Matrix) -> Design:
        """The design Z `directions`, for coefficients that are combinations of those. The intercept stays."""
        matrix, count = times_columns(self.matrix, 1 / self.basis.scale) @ directions, directions.shape[1]
        centre = self.offset / self.basis.scale @ directions
        basis = Basis(centre, np.ones(count), np.zeros(count), self.basis.has_intercept)
        return Design(matrix if isinstance(matrix, np.ndarray) else sp.csr_array(matrix), basis)

    def uncentred(self) -> Design:
        """The design of the stored entries themselves."""
        return Design(self.matrix, replace(self.basis, centre=self.basis.shift), already_shifted=True)

    def column_sizes(self) -> np.ndarray:
        """How many of this process's rows have a nonzero entry in each column."""
        return (self.matrix != 0).sum(0)

    def count_nonzeros(self) -> int:
        """In this process's rows, whatever their format."""
        return int(np.count_nonzero(self.matrix if isinstance(self.matrix, np.ndarray) else self.matrix.data))

    @cached_property
    def single_precision(self) -> Design:
        """A float32 copy, for Hessians that only steer a search. Extreme units stay in float64."""
        basis = self.basis
        if not 1 / SINGLE_SCALE < basis.scale.min() <= basis.scale.max() < SINGLE_SCALE:
            return self
        rounded = Basis(
            self.offset.astype("f4"), basis.scale.astype("f4"), np.zeros(len(basis.scale), "f4"), basis.has_intercept
        )
        return Design(self.matrix.astype(np.float32), rounded)

    def standardised(self) -> np.ndarray:
        """A dense copy of Z, without the intercept's column."""
        matrix = self.matrix if isinstance(self.matrix, np.ndarray) else self.matrix.toarray()
        return (matrix - self.offset) / self.basis.scale

    def apply(self, working: np.ndarray) -> np.ndarray:
        """Z times the coefficients: each row's linear predictors. Further axes are kept."""
        flat, scale = working.reshape(len(working), -1), self.basis.scale
        if flat.size > max(self.matrix.size, CACHE_BLOCK):  # so the rows are scaled, and the coefficients not copied
            coef, rows = flat[: len(scale)], times_columns(self.matrix, 1 / scale, flat.dtype)
            constant = flat[len(scale) :].sum(0) - (self.offset / scale).astype(flat.dtype) @ coef
        else:
            (coef, constant), rows = self.basis.split(flat, self.basis.shift), self.matrix
        return (rows @ coef + constant).astype(float, copy=False).reshape(self.n_rows, *working.shape[1:])

    def transposed(self, by_row: np.ndarray) -> np.ndarray:
        """Zᵀ times an array whose first axis is the rows."""
        flat = by_row.reshape(self.n_rows, math.prod(by_row.shape[1:]))
        result = self._standardised_sums([self.matrix.T @ flat], flat.sum(0))
        return result.reshape(len(result), *by_row.shape[1:])

    def _standardised_sums(self, products: Sequence[np.ndarray | float], totals: np.ndarray) -> np.ndarray:
        """Zᵀ R, from the stored entries' products with R in parts, and the sums of R's columns."""
        result, count = np.empty((self.basis.size, len(totals)), totals.dtype), len(self.offset)
        sums = np.einsum("j,k->jk", -self.offset, totals, out=result[:count])
        for product in products:
            sums += product
        sums /= self.basis.scale[:, None]
        result[count:] = totals
        return total(result)

    def _is_threaded(self, columns: int) -> bool:
        """Whether a product is worth sharing among the cores. SciPy's sparse ones use only one."""
        return self._is_sparse and self.matrix.size * columns > CACHE_BLOCK

    def blocks(self, columns: int) -> list[tuple[slice, Matrix]]:
        """The runs of rows for a product with so many columns: one for each device or core, or cache-sized ones."""
        columns = 0 if self._devices else columns  # devices hold one copy, whatever the product
        if columns not in self._blocks:
            count = len(self._devices) or -(-self.n_rows * columns // CACHE_BLOCK)
            if self._is_sparse:
                count = CORES if self._is_threaded(columns) else 1
            size = max(-(-self.n_rows // max(count, 1)), 1)
            spans = [slice(start, min(start + size, self.n_rows)) for start in range(0, self.n_rows or 1, size)]
            runs = [row_run(self.matrix, rows) for rows in spans]
            runs = jax.device_put(runs, self._devices[: len(runs)]) if self._devices else runs
            self._blocks[columns] = list(zip(spans, runs, strict=True))
        return self._blocks[columns]

    def sweep[T](
        self, working: np.ndarray, respond: Callable[[slice, np.ndarray], tuple[np.ndarray | None, T]]
    ) -> tuple[np.ndarray, list[T]]:
        """One pass over the rows. `respond(rows, predictors)` gives residuals, or None, and any other result.

        Returns the transposed design times the residuals, and the other results, block by block.
        """
        coef, constant = self.basis.split(working, self.basis.shift)

        def visit(block: tuple[slice, Matrix]) -> tuple[np.ndarray | float, np.ndarray | float, T]:
            rows, matrix = block
            predictors = np.require(matrix @ coef, requirements="W")
            predictors += constant
            residuals, other = respond(rows, predictors)
            if residuals is None:
                return 0.0, 0.0, other
            product = np.asarray(residuals.T @ matrix).T if self._devices else matrix.T @ residuals
            return product, np.einsum("ik->k", residuals), other

        blocks = self.blocks(working.shape[1])
        is_parallel = self._is_threaded(working.shape[1]) or self._devices
        visited = in_parallel(visit, blocks) if is_parallel else list(map(visit, blocks))
        products, parts, others = zip(*visited, strict=True)
        return self._standardised_sums(products, np.zeros_like(working[0]) + sum(parts)), list(others)

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Zᵀ diag(weights) Z, for weights that are not negative."""
        size, roots = self.matrix.shape[1], np.sqrt(weights, dtype=self.matrix.dtype)
        gram = np.zeros((self.basis.size, self.basis.size))
        inner, sums = gram[:size, :size], np.zeros(size)
        for rows, matrix in self.blocks(1 if self._is_sparse else min(size, GRAM_COLUMNS)):
            scaled = sp.diags_array(roots[rows]) @ matrix if self._is_sparse else matrix * roots[rows, None]
            inner += (scaled.T @ scaled).toarray() if self._is_sparse else np.asarray(scaled.T @ scaled)
            sums += np.asarray(roots[rows] @ scaled)
        if self.basis.has_intercept:
            centred_sums = sums - weights.sum() * self.offset
            inner -= np.outer(self.offset, sums) + np.outer(centred_sums, self.offset)
            gram[-1, :size] = gram[:size, -1] = centred_sums / self.basis.scale
            gram[-1, -1] = weights.sum()
        inner /= self.basis.scale * self.basis.scale[:, None]
        return total(gram)

    @cached_property
    def _squares(self) -> Matrix:
        return self.matrix**2 if isinstance(self.matrix, np.ndarray) else self.matrix.power(2)

    def gram_diagonal(self, weights: np.ndarray) -> np.ndarray:
        """The diagonal of `gram` for each column of weights."""
        offset, totals = self.offset[:, None], weights.sum(0)
        squares = self._squares.T @ weights - 2 * offset * (self.matrix.T @ weights) + offset**2 * totals
        squares = np.maximum(squares, 0) / self.basis.scale[:, None] ** 2
        return total(np.vstack([squares, totals]) if self.basis.has_intercept else squares)

    def apply_squared(self, variances: np.ndarray) -> np.ndarray:
        """The variance of each row's predictor, for independent coefficients with these variances."""
        offset, scaled = self.offset, variances[: len(self.offset)] / self.basis.scale[:, None] ** 2
        spread = self._squares @ scaled - 2 * (self.matrix @ (offset[:, None] * scaled)) + offset**2 @ scaled
        return np.maximum(spread, 0) + (variances[-1] if self.basis.has_intercept else 0)


@dataclass(frozen=True, eq=False)
class Curvature:
    """The Hessian of the loss, Zᵀ C Z, where row i's block of C is diag(weights[i]) - weights[i] probabilities[i]ᵀ.

    Both arrays are (rows, classes). Only a Categorical has the second term.
    """

    design: Design
    weights: np.ndarray
    probabilities: np.ndarray | None = None

    def on(self, design: Design, rows: slice, factor: float) -> Curvature:
        """The Hessian of some of the rows, times a factor, in the floating-point type of their design."""
        dtype = design.matrix.dtype
        probabilities = None if self.probabilities is None else self.probabilities[rows].astype(dtype)
        return Curvature(design, (factor * self.weights[rows]).astype(dtype), probabilities)

    def matrix(self) -> np.ndarray:
        """The Hessian, formed from one Gram matrix for each pair of classes."""
        if self.probabilities is None:
            return self.design.gram(self.weights[:, 0])
        size, n_classes = self.design.basis.size, self.weights.shape[1]
        blocks = np.zeros((size, n_classes, size, n_classes))
        for first, second in zip(*np.triu_indices(n_classes, 1), strict=True):
            shared = self.design.gram(self.weights[:, first] * self.probabilities[:, second])
            blocks[:, first, :, second] = blocks[:, second, :, first] = -shared
            blocks[:, first, :, first] += shared
            blocks[:, second, :, second] += shared
        return blocks.reshape(size * n_classes, -1)

    def own(self) -> np.ndarray:
        """The diagonal of each row's block of C."""
        return self.weights if self.probabilities is None else self.weights * (1 - self.probabilities)

    def diagonal(self) -> np.ndarray:
        return self.design.gram_diagonal(self.own())

    def rows_times(self, rows: slice, changes: np.ndarray) -> np.ndarray:
        """These rows' blocks of C times changes in their predictors, of (rows, classes, vectors), in place."""
        if self.probabilities is not None:
            changes -= np.einsum("ik,ikb->ib", self.probabilities[rows], changes)[:, None]
        changes *= self.weights[rows, :, None]
        return changes

    def root_times(self, noise: np.ndarray) -> np.ndarray:
        """From noise of unit covariance, as (rows, classes, vectors), to noise whose covariance is C."""
        scaled = np.sqrt(self.weights)[..., None] * noise
        if self.probabilities is not None:
            scaled -= self.probabilities[..., None] * scaled.sum(1, keepdims=True)
        return scaled

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """The Hessian times vectors of (basis size, classes, vectors)."""

        def respond(rows: slice, changes: np.ndarray) -> tuple[np.ndarray, None]:
            return self.rows_times(rows, changes.reshape(len(changes), *vectors.shape[1:])).reshape(changes.shape), None

        return self.design.sweep(vectors.reshape(len(vectors), -1), respond)[0].reshape(vectors.shape)
