"""A Gaussian process given Gaussian observations: exactly, or through inducing points.

The posterior mean is a weighted sum of kernels at the stored points. An observation is given by its natural
parameters: its precision, and its `information`, which is its value times that precision.

Products with vectors use `einsum`, since NumPy's BLAS threads would contend with those of SciPy's LAPACK.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from bayesml.kernels import Kernel
from bayesml.kernels.tiles import TILE, Points, compact_points, dense_rows, diagonal, require_finite_kernel, traced
from bayesml.models.gaussian_process.priors import JITTER, ProcessPrior
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.linalg import cholesky, cholesky_solve, covariance_root, dot, pivoted_root
from bayesml.numerics.progress import progress_bar

NUGGET = 1e-14  # of the Gram matrix's trace: the least noise variance that float64 can tell from none
LEAST_VARIANCE = 1e-100  # stands for a noise of zero, so that precisions and their squares stay finite
BATCH = 2048  # rows compared with the inducing points at once: enough for BLAS to run at full speed
NOT_A_COVARIANCE = (
    "The kernel is not symmetric and positive semidefinite, so it is no covariance, whatever the noise. A "
    "KernelPerceptron can use it; a Gaussian process needs another, such as RBF or Matern."
)


class Conditional(NamedTuple):
    """One latent function given Gaussian observations."""

    weights: np.ndarray  # of the kernels at the stored points, in the posterior mean
    factor: np.ndarray  # the Cholesky factor of B, whose determinant is the posterior's precision over the prior's
    precisions: np.ndarray  # of the observations

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(np.diag(self.factor)).sum())


class LatentFit(NamedTuple):
    """The posterior of one latent function, and its evidence."""

    conditional: Conditional
    log_evidence: float
    mode: np.ndarray | None = None  # the logits at the training rows, for labels
    converged: bool = True
    sites: np.ndarray | None = None  # of expectation propagation
    cavities: np.ndarray | None = None  # also of that: each row's mean and variance without its site


class ExactConditioner:
    """Conditioning where every row is a stored point (Rasmussen and Williams 2006, algorithms 2.1 and 3.1).

    With Gram matrix K and precisions W, B = I + W^½ K W^½, and the posterior covariance is K - K W^½ B⁻¹ W^½ K.
    `places` gives each row's point. Every point has a row, and the rows that share one are pooled.
    """

    def __init__(self, gram: np.ndarray, places: np.ndarray) -> None:
        self.gram, self._places = gram, places

    def values(self, weights: np.ndarray) -> np.ndarray:
        """The function with these weights, at the training rows."""
        return np.einsum("ij,j->i", self.gram, weights)[self._places]

    def weight_gradient(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in the weights, from one in the `values`."""
        return np.einsum("ij,j->i", self.gram, self._pooled(gradient))

    def condition(self, precisions: np.ndarray, information: np.ndarray) -> Conditional:
        """Given the natural parameters of each row, in a form that stays accurate as precisions vanish."""
        factor, capped = self._factor(self._pooled(precisions))
        roots, information = np.sqrt(capped), self._pooled(information)
        correction = roots * cholesky_solve(factor, roots * np.einsum("ij,j->i", self.gram, information))
        return Conditional(information - correction, factor, capped)

    def regress(self, y: np.ndarray, counts: np.ndarray, noise: float) -> LatentFit:
        """Given `y` with Gaussian noise, in a form that stays accurate as the noise vanishes.

        The c rows at a point amount to their mean, with 1 / c of the variance, and their scatter about that mean.
        """
        variance, totals, means = max(noise**2, LEAST_VARIANCE), self._pooled(counts), np.empty(len(self.gram))
        means[self._places] = y  # averaging about one of the rows leaves equal rows with no scatter at all
        means += self._pooled(counts * (y - means[self._places])) / totals
        factor, capped = self._factor(totals / variance)
        roots = np.sqrt(capped)
        found = Conditional(roots * cholesky_solve(factor, roots * means), factor, capped)
        of_means = dot(means, found.weights) + found.log_determinant + np.log(2 * np.pi / capped).sum()
        scatter = dot(counts, (y - means[self._places]) ** 2)
        of_repeats = scatter / variance + np.log(totals).sum() + (totals - 1).sum() * np.log(2 * np.pi * variance)
        return LatentFit(found, -(of_means + of_repeats) / 2)

    def root(self, conditional: Conditional) -> np.ndarray:
        """R such that the observations remove |k R|² from the variance at a point whose kernel values are k."""
        return np.sqrt(conditional.precisions)[:, None] * covariance_root(conditional.factor)

    def variances(self, conditional: Conditional) -> np.ndarray:
        """The posterior variance at the training rows."""
        inverse = lapack.dtrtri(conditional.factor, lower=True)[0]
        return ((1 - np.einsum("ij,ij->j", inverse, inverse)) / conditional.precisions)[self._places]

    def _pooled(self, by_row: np.ndarray) -> np.ndarray:
        return np.bincount(self._places, by_row)

    def _factor(self, precisions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Cholesky factor of B, and the precisions in it, which the nugget caps."""
        capped = np.minimum(precisions, 1 / (NUGGET * np.trace(self.gram) + np.finfo(float).tiny))
        roots = np.sqrt(capped)
        scaled = self.gram * roots
        return _factor_plus_identity(np.multiply(scaled, roots[:, None], out=scaled)), capped


class InducingConditioner:
    """Conditioning on any rows through the stored points Z, with the same methods as `ExactConditioner`.

    With kernel(Z, Z) = L Lᵀ, it is a linear regression on the features Φ = kernel(X, Z) L⁻ᵀ under a standard normal
    prior, and B = I + Φᵀ W Φ (Quiñonero-Candela and Rasmussen 2005). The rows are met in batches, so Φ is never held.
    """

    def __init__(self, kernel: Kernel, points: np.ndarray, matrix: Matrix) -> None:
        self._kernel, self._points, self._matrix = kernel, Points(points), matrix
        self.gram = require_finite_kernel(self._points.gram(kernel))
        factor = cholesky(self.gram, JITTER)
        if factor is None:  # points that were stored as training rows may be repeated, or nearly so
            self.gram.flat[:: len(points) + 1] += JITTER * np.mean(np.diag(self.gram))
            factor = cholesky(self.gram)
        if factor is None:
            raise ValueError(NOT_A_COVARIANCE)
        self._whitener = covariance_root(factor)

    def values(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([np.einsum("ij,j->i", cross, weights) for _, cross in self._batches()])

    def weight_gradient(self, gradient: np.ndarray) -> np.ndarray:
        return np.sum([np.einsum("i,ij->j", gradient[rows], cross) for rows, cross in self._batches()], 0)

    def condition(self, precisions: np.ndarray, information: np.ndarray) -> Conditional:
        batches = ((features, precisions[rows], information[rows]) for rows, features in self._features())
        return self._solve(batches, precisions)

    def regress(self, y: np.ndarray, counts: np.ndarray, noise: float) -> LatentFit:
        """FITC: the variance that the points leave at a row adds to its noise (Snelson and Ghahramani 2006)."""
        nugget, precisions = NUGGET * np.mean(np.diag(self.gram)) * len(y), np.empty(len(y))

        def batches() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
            for rows, features in self._features():
                left = diagonal(self._kernel, self._matrix[rows]) - np.einsum("ji,ji->i", features, features)
                precisions[rows] = counts[rows] / (max(noise**2, LEAST_VARIANCE) + np.maximum(left, nugget))
                yield features, precisions[rows], precisions[rows] * y[rows]

        found = self._solve(batches(), precisions)
        misfit = dot(y * precisions, y - self.values(found.weights))
        normaliser = dot(counts, np.log(2 * np.pi * counts / precisions))
        return LatentFit(found, -(misfit + found.log_determinant + normaliser) / 2)

    def root(self, conditional: Conditional) -> np.ndarray:
        remaining = covariance_root(conditional.factor)
        removed = pivoted_root(np.eye(len(remaining)) - remaining @ remaining.T, 0.0)[0]
        return self._whitener @ np.pad(removed, ((0, 0), (0, len(removed) - removed.shape[1])))

    def variances(self, conditional: Conditional) -> np.ndarray:
        root = lapack.dtrtri(conditional.factor, lower=True)[0] @ self._whitener.T
        parts = (blas.dtrmm(1.0, root, cross.T, lower=True, overwrite_b=True) for _, cross in self._batches())
        return np.concatenate([np.einsum("ji,ji->i", part, part) for part in parts])

    def _batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        with progress_bar("passing over the rows", self._matrix.shape[0]) as bar:
            for start in range(0, self._matrix.shape[0], BATCH):
                rows = slice(start, start + BATCH)
                yield rows, self._points.against(self._kernel, self._matrix[rows])
                bar.update(BATCH)

    def _features(self) -> Iterator[tuple[slice, np.ndarray]]:
        for rows, cross in self._batches():
            yield rows, blas.dtrmm(1.0, self._whitener.T, cross.T, lower=True, overwrite_b=True)

    def _solve(self, batches: Iterator[tuple[np.ndarray, ...]], precisions: np.ndarray) -> Conditional:
        """The regression on batches of Φᵀ, each with its rows' precisions and information."""
        squares, projected = np.zeros(self.gram.shape, order="F"), np.zeros(len(self.gram))
        for features, batch_precisions, information in batches:
            projected += np.einsum("ji,i->j", features, information)
            features *= np.sqrt(batch_precisions)
            blas.dsyrk(1.0, features, 1.0, squares, lower=True, overwrite_c=True)
        factor = _factor_plus_identity(squares.T)
        return Conditional(self._whitener @ cholesky_solve(factor, projected), factor, precisions)


Conditioner = ExactConditioner | InducingConditioner


def conditioner_for(process: ProcessPrior, matrix: Matrix) -> tuple[Conditioner, np.ndarray]:
    """The conditioner for these rows, exact if all are stored points, and the indices of the points that it uses."""
    kernel, places = traced(process.kernel, matrix.shape[1]), _places_among(process.points, matrix)
    if places is None:
        return InducingConditioner(kernel, process.points, matrix), np.arange(len(process.points))
    used, places = np.unique(places, return_inverse=True)
    return ExactConditioner(require_finite_kernel(compact_points(process.points[used]).gram(kernel)), places), used


def _places_among(points: np.ndarray, matrix: Matrix) -> np.ndarray | None:
    """For each row a point that equals it, or None as soon as a row has none. Adding zero turns -0.0 into 0.0."""
    index, places = {(point + 0.0).tobytes(): place for place, point in enumerate(points)}, []
    for start in range(0, matrix.shape[0], TILE):
        for row in dense_rows(matrix, slice(start, start + TILE)) + 0.0:
            if (place := index.get(row.tobytes())) is None:
                return None
            places.append(place)
    return np.array(places)


def _factor_plus_identity(matrix: np.ndarray) -> np.ndarray:
    """The Cholesky factor of I + matrix, computed in place."""
    matrix.flat[:: len(matrix) + 1] += 1
    factor, failure = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failure:
        raise ValueError(NOT_A_COVARIANCE)
    return factor
