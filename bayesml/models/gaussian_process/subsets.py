"""The rows from which a kernel is learned, where there are too many to use together.

A random subset shows how the function varies over long distances. It cannot tell noise from what varies between
neighbours, so blocks of neighbouring rows are added, and the log evidences are summed as if the blocks were
independent: a composite likelihood (Varin, Reid and Firth 2011).
"""

from typing import NamedTuple

import numpy as np

from bayesml.data.moments import Moments
from bayesml.kernels.tiles import TILE, dense_rows
from bayesml.numerics.arrays import Matrix


class EvidenceRows(NamedTuple):
    """Training rows, with what each latent function is fitted to."""

    points: Matrix
    targets: np.ndarray  # (latents, rows)
    counts: np.ndarray
    lengths: np.ndarray  # of the features' own size

    def block(self, rows: np.ndarray) -> EvidenceBlock:
        """These rows, distinct and in a fixed order, so that neither their order nor repeating them moves a search."""
        points, targets = dense_rows(self.points, rows), self.targets[:, rows]
        _, first, which = np.unique(np.vstack([targets, points.T]).T, return_index=True, return_inverse=True, axis=0)
        return EvidenceBlock(points[first], targets[:, first], np.bincount(which.ravel(), self.counts[rows]))

    def shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """The rows' numbers in a random order, which picks the same rows however they were sorted."""
        projection = self.points @ (rng.standard_normal(len(self.lengths)) / self.lengths)
        return np.lexsort([self.counts, *self.targets, projection])[rng.permutation(len(self.counts))]


class EvidenceBlock(NamedTuple):
    """Distinct rows whose evidence is computed together."""

    points: np.ndarray
    targets: np.ndarray
    counts: np.ndarray

    def subset(self, rows: np.ndarray) -> EvidenceBlock:
        return EvidenceBlock(self.points[rows], self.targets[:, rows], self.counts[rows])


def neighbourhoods(
    points: Matrix, rows: np.ndarray, lengths: np.ndarray, most: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Up to `most` leaves of a k-d tree over these rows, spread evenly. Every row has the same chance to be in one."""
    if len(rows) <= TILE:
        return [rows] * bool(len(rows))
    widest = np.argmax(np.sqrt(Moments.of(points[rows], None).variance) / lengths)
    values = dense_rows(points[:, [widest]], rows)[:, 0]
    halves = np.array_split(rows[np.argsort(values, kind="stable")], 2)
    followed = halves if most > 1 else [halves[rng.integers(2)]]
    return [leaf for half in followed for leaf in neighbourhoods(points, half, lengths, most // 2, rng)]
