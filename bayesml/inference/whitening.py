"""The linear map that makes a posterior look like a standard normal, learned from draws and their gradients."""

from typing import NamedTuple

import numpy as np

from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.linalg import scaled_spectrum

RANK = 32


class Whitening(NamedTuple):
    """A scale for each coordinate, after a stretch along a few orthonormal axes."""

    scale: ArrayLike
    axes: ArrayLike  # (size, rank)
    stretch: ArrayLike

    def _stretched(self, vectors: ArrayLike, stretch: ArrayLike) -> ArrayLike:
        return vectors + (vectors @ self.axes * (stretch - 1)) @ self.axes.T

    def displacement(self, standard: ArrayLike) -> ArrayLike:
        return self.scale * self._stretched(standard, self.stretch)

    def standard_gradient(self, gradient: ArrayLike) -> ArrayLike:
        return self._stretched(self.scale * gradient, self.stretch)

    def original_gradient(self, standard: ArrayLike) -> ArrayLike:
        return self._stretched(standard, 1 / self.stretch) / self.scale

    @classmethod
    def diagonal(cls, scale: np.ndarray) -> "Whitening":
        rank = min(len(scale), RANK)
        return cls(scale, np.zeros((len(scale), rank)), np.ones(rank))

    @classmethod
    def _strongest(cls, scale: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> "Whitening":
        result = cls.diagonal(scale)
        kept = np.argsort(-np.abs(np.log(variances)))[: len(result.stretch)]
        result.axes[:, : len(kept)], result.stretch[: len(kept)] = axes[:, kept], np.sqrt(variances[kept])
        return result

    @classmethod
    def from_hessian(cls, hessian: np.ndarray) -> "Whitening":
        curvatures, axes, scale = scaled_spectrum(hessian)
        return cls._strongest(scale, axes, 1 / np.maximum(np.abs(curvatures), 1e-12))

    def refitted(self, draws: np.ndarray, gradients: np.ndarray) -> "Whitening":
        """The map of least Fisher divergence (Seyboldt, Carlson and Carpenter), for arrays of (chain, draw, size).

        Gradients carry as much as the draws do: for a Gaussian, the result is exact once the draws span the space.
        """
        draws, gradients = (
            (part - part.mean(1, keepdims=True)).reshape(-1, part.shape[-1]) for part in (draws, gradients)
        )
        with np.errstate(all="ignore"):
            scale = np.sqrt(draws.std(0) / gradients.std(0))
        if not (np.isfinite(scale) & (scale > 0)).all():
            return self
        count, size = draws.shape
        draws, gradients = draws / scale, gradients * scale
        if count < 2 * size and self.is_complete:
            return self
        span = (
            np.eye(size)
            if size <= 2 * min(count, 400)
            else np.linalg.qr(np.vstack([draws[-400:], gradients[-400:]]).T)[0]
        )
        spread, curvature = (
            (part @ span).T @ (part @ span) / count + 1e-8 * np.eye(span.shape[1]) for part in (draws, gradients)
        )
        # The geometric mean of the draws' covariance and the inverse of the gradients'.
        values, vectors = np.linalg.eigh(curvature)
        root, inverse_root = (vectors * np.maximum(values, 1e-8) ** power for power in (0.5, -0.5))
        values, vectors = np.linalg.eigh(root.T @ spread @ root)
        half = inverse_root @ vectors * np.maximum(values, 1e-16) ** 0.25
        variances, axes = np.linalg.eigh(half @ half.T)
        noise = np.sqrt(size / count)  # smaller departures from 1 are likely to be chance
        variances = np.maximum(variances, 1e-12)
        return self._strongest(scale, span @ axes, np.where(np.abs(np.log(variances)) > min(noise, 1), variances, 1))

    @property
    def is_complete(self) -> bool:
        return len(self.scale) <= RANK
