"""A Gaussian process given Gaussian observations: exactly, or through inducing points.

The function is a weighted sum of kernels at the stored points. An observation has a precision, and a `pull`, which is
its value times that precision.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import scipy.linalg

from bayesml.kernels import Kernel
from bayesml.kernels.tiles import Points, diagonal
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.linalg import cholesky, cholesky_solve, covariance_root, pivoted_root
from bayesml.numerics.progress import progress_bar

NUGGET = 1e-14  # of the Gram matrix's trace: the least noise variance that float64 can tell from none
RUN = 2048


class Conditional(NamedTuple):
    weights: np.ndarray
    factor: np.ndarray  # of a matrix whose determinant is the posterior's precision over the prior's
    precisions: np.ndarray

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(np.diag(self.factor)).sum())


class Conditioner(Protocol):
    gram: np.ndarray  # among the stored points

    def values(self, weights: np.ndarray) -> np.ndarray:
        """The function at the training rows."""

    def spread(self, slopes: np.ndarray) -> np.ndarray:
        """The transpose of `values`."""

    def condition(self, precisions: np.ndarray, pulls: np.ndarray, is_noise: bool = False) -> Conditional: ...

    def root(self, conditional: Conditional) -> np.ndarray:
        """R such that the observations remove |k · R|² from a point's variance."""


def not_a_covariance() -> ValueError:
    return ValueError(
        "The kernel is not symmetric and positive semidefinite, so it is no covariance, whatever the noise. A "
        "KernelPerceptron can use it; a Gaussian process needs another, such as RBF or Matern."
    )


def _factor(matrix: np.ndarray) -> np.ndarray:
    matrix.flat[:: len(matrix) + 1] += 1
    factor, failure = scipy.linalg.lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failure:
        raise not_a_covariance()
    return factor


class ExactConditioner:
    def __init__(self, gram: np.ndarray) -> None:
        self.gram = gram

    def values(self, weights: np.ndarray) -> np.ndarray:
        return np.einsum("ij,j->i", self.gram, weights)  # NumPy's BLAS threads would contend with those of SciPy's

    spread = values

    def condition(self, precisions: np.ndarray, pulls: np.ndarray, is_noise: bool = False) -> Conditional:
        capped = np.minimum(precisions, 1 / (NUGGET * np.trace(self.gram) + 1e-300))
        roots = np.sqrt(capped)
        scaled = self.gram * roots
        factor = _factor(np.multiply(scaled, roots[:, None], out=scaled))
        if is_noise:
            return Conditional(roots * cholesky_solve(factor, roots * pulls / precisions), factor, capped)
        return Conditional(pulls - roots * cholesky_solve(factor, roots * self.values(pulls)), factor, capped)

    def root(self, conditional: Conditional) -> np.ndarray:
        return np.sqrt(conditional.precisions)[:, None] * covariance_root(conditional.factor)


class Inducing:
    """The training rows are met in runs, so no matrix of rows by points is held."""

    def __init__(self, kernel: Kernel, points: np.ndarray, matrix: Matrix) -> None:
        self._kernel, self._points, self._matrix = kernel, Points(points), matrix
        self.gram = self._points.gram(kernel)
        if (factor := cholesky(self.gram)) is None:
            raise not_a_covariance()
        self._whitener = covariance_root(factor)

    def _runs(self) -> Iterator[tuple[slice, np.ndarray]]:
        with progress_bar("passing over the rows", self._matrix.shape[0]) as bar:
            for start in range(0, self._matrix.shape[0], RUN):
                rows = slice(start, start + RUN)
                yield rows, self._points.against(self._kernel, self._matrix[rows])
                bar.update(RUN)

    def values(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([np.einsum("ij,j->i", similar, weights) for _, similar in self._runs()])

    def spread(self, slopes: np.ndarray) -> np.ndarray:
        return np.sum([np.einsum("i,ij->j", slopes[rows], similar) for rows, similar in self._runs()], 0)

    def condition(self, precisions: np.ndarray, pulls: np.ndarray, is_noise: bool = False) -> Conditional:
        """What the points cannot express of a row is added to its noise (Snelson and Ghahramani 2006)."""
        blas, least = scipy.linalg.blas, NUGGET * np.mean(np.diag(self.gram)) * len(pulls)
        information, pull = np.zeros(self.gram.shape, order="F"), np.zeros(len(self.gram))
        precisions, pulls = precisions.copy(), pulls.copy()
        for rows, similar in self._runs():
            features = blas.dtrmm(1.0, self._whitener.T, similar.T, lower=True, overwrite_b=True)
            if is_noise:
                missed = diagonal(self._kernel, self._matrix[rows]) - np.einsum("ji,ji->i", features, features)
                damping = 1 + precisions[rows] * np.maximum(missed, least)
                precisions[rows], pulls[rows] = precisions[rows] / damping, pulls[rows] / damping
            pull += np.einsum("ji,i->j", features, pulls[rows])
            features *= np.sqrt(precisions[rows])
            blas.dsyrk(1.0, features, 1.0, information, lower=True, overwrite_c=True)
        factor = _factor(information.T)
        return Conditional(self._whitener @ cholesky_solve(factor, pull), factor, precisions)

    def root(self, conditional: Conditional) -> np.ndarray:
        remaining = covariance_root(conditional.factor)
        removed = pivoted_root(np.eye(len(remaining)) - remaining @ remaining.T, 0.0)[0]
        return self._whitener @ np.pad(removed, ((0, 0), (0, len(removed) - removed.shape[1])))
