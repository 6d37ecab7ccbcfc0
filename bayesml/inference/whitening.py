"""The linear map that makes a posterior look like a standard normal: NUTS's mass matrix, as a change of coordinates.

It is learned from draws and their gradients, as in nutpie (Seyboldt, Carlson and Carpenter). With covariance C of the
draws and G of the gradients, the Gaussian of least Fisher divergence has the covariance Σ that solves Σ G Σ = C.
"""

from typing import NamedTuple

import jax
import numpy as np

from bayesml.inference.curvature import LEAST_CURVATURE
from bayesml.numerics.linalg import scaled_spectrum

RANK = 32  # axes that are stretched. More fit correlations better, and cost more in each leapfrog step.
MAX_SPANNING_DRAWS = 400  # the axes are sought among the last so many draws and gradients, which bounds the cubic cost
RIDGE = 1e-8  # keeps a covariance of few draws invertible


class Whitening(NamedTuple):
    """A scale for each coordinate, after a stretch along a few orthonormal axes."""

    scale: np.ndarray
    axes: np.ndarray  # (size, rank)
    stretch: np.ndarray

    def _stretched[Vectors: (np.ndarray, jax.Array)](self, vectors: Vectors, stretch: np.ndarray) -> Vectors:
        return vectors + (vectors @ self.axes * (stretch - 1)) @ self.axes.T

    def displacement[Vectors: (np.ndarray, jax.Array)](self, standard: Vectors) -> Vectors:
        """The move in the original coordinates that a move in the standard ones stands for."""
        return self._stretched(standard, self.stretch) * self.scale

    def standard_gradient[Vectors: (np.ndarray, jax.Array)](self, gradient: Vectors) -> Vectors:
        return self._stretched(gradient * self.scale, self.stretch)

    def original_gradient[Vectors: (np.ndarray, jax.Array)](self, standard: Vectors) -> Vectors:
        return self._stretched(standard, 1 / self.stretch) / self.scale

    @classmethod
    def diagonal(cls, scale: np.ndarray) -> Whitening:
        rank = min(len(scale), RANK)
        return cls(scale, np.zeros((len(scale), rank)), np.ones(rank))

    @classmethod
    def _strongest(cls, scale: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> Whitening:
        """The map that keeps the axes whose variances are furthest from 1."""
        result = cls.diagonal(scale)
        kept = np.argsort(-np.abs(np.log(variances)))[: len(result.stretch)]
        result.axes[:, : len(kept)], result.stretch[: len(kept)] = axes[:, kept], np.sqrt(variances[kept])
        return result

    @classmethod
    def from_hessian(cls, hessian: np.ndarray) -> Whitening:
        curvatures, axes, scale = scaled_spectrum(hessian)
        return cls._strongest(scale, axes, 1 / np.maximum(np.abs(curvatures), LEAST_CURVATURE))

    def refitted(self, draws: np.ndarray, gradients: np.ndarray) -> Whitening:
        """The map of least Fisher divergence for arrays of (chain, draw, size), or this one if they say too little.

        Gradients carry as much as the draws do: for a Gaussian, the result is exact once the draws span the space.
        """
        draws, gradients = (np.concatenate(part - part.mean(1, keepdims=True)) for part in (draws, gradients))
        with np.errstate(all="ignore"):
            scale = np.sqrt(draws.std(0) / gradients.std(0))
        if not (np.isfinite(scale) & (scale > 0)).all():
            return self
        count, size = draws.shape
        draws, gradients = draws / scale, gradients * scale
        if count < 2 * size and size <= RANK:  # too few draws to improve on a map that already has every axis
            return self
        if size <= 2 * min(count, MAX_SPANNING_DRAWS):
            span = np.eye(size)
        else:
            span = np.linalg.qr(np.vstack([draws[-MAX_SPANNING_DRAWS:], gradients[-MAX_SPANNING_DRAWS:]]).T)[0]
        ridge = RIDGE * np.eye(span.shape[1])
        spread, curvature = (part.T @ part / count + ridge for part in (draws @ span, gradients @ span))
        # The geometric mean of the draws' covariance and the inverse of the gradients'.
        values, vectors = np.linalg.eigh(curvature)
        root, inverse_root = (vectors * np.maximum(values, RIDGE) ** power for power in (0.5, -0.5))
        values, vectors = np.linalg.eigh(root.T @ spread @ root)
        half = inverse_root @ vectors * np.maximum(values, RIDGE**2) ** 0.25
        variances, axes = np.linalg.eigh(half @ half.T)
        noise = np.sqrt(size / count)  # smaller departures from 1 are likely to be chance
        variances = np.maximum(variances, LEAST_CURVATURE)
        return self._strongest(scale, span @ axes, np.where(np.abs(np.log(variances)) > min(noise, 1), variances, 1))
