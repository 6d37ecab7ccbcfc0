"""The Hessian of a linear model's loss: formed, or only applied to vectors."""

from dataclasses import dataclass

import numpy as np

from bayesml.models.linear.design import Design


@dataclass(frozen=True, eq=False)
class Curvature:
    """The Hessian Zᵀ C Z, where row i's block of C is diag(weights[i]) - weights[i] probabilities[i]ᵀ.

    Both arrays are (rows, classes). Only a Categorical has the second term.
    """

    design: Design
    weights: np.ndarray
    probabilities: np.ndarray | None = None

    def on(self, design: Design, rows: slice, factor: float) -> "Curvature":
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

    def diagonal(self) -> np.ndarray:
        own = self.weights if self.probabilities is None else self.weights * (1 - self.probabilities)
        return self.design.gram_diagonal(own)

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        """The Hessian times a vector of (basis size, classes)."""

        def respond(rows: slice, changes: np.ndarray) -> tuple[np.ndarray, None]:
            if self.probabilities is not None:
                changes -= np.einsum("ik,ik->i", self.probabilities[rows], changes)[:, None]
            changes *= self.weights[rows]
            return changes, None

        return self.design.sweep(vector, respond)[0]
