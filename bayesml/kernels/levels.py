"""Kernels over more features than they were made for: 0/1 features for new levels, and for blanks."""

from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np

from bayesml.kernels.base import Kernel, map_terms
from bayesml.kernels.standard import RBF, Linear, Matern, Periodic, Polynomial
from bayesml.numerics.arrays import Array, ArrayLike

READY_MADE = RBF, Matern, Periodic, Linear, Polynomial  # whose arrays have a number for each feature


class _OnKnownFeatures(Kernel):
    """A kernel that sees only the first `width` features."""

    kernel: Kernel
    width: int = eqx.field(static=True)

    def pair(self, u: Array, v: Array) -> Array:
        return self.kernel.pair(u[: self.width], v[: self.width])

    def matrix(self, X: Array, Z: Array) -> Array:
        return self.kernel.matrix(X[:, : self.width], Z[:, : self.width])


def with_new_levels(kernel: Kernel, width: int, new_levels: Sequence[slice]) -> Kernel:
    """The kernel for `width` features and then one for each new level, which is given by the features of its column.

    A new level is as far from the others as they are from each other, on average. A user's own kernel may count on the
    number of features, so it sees a new level as zero in all of them.
    """

    def extended(numbers: ArrayLike) -> ArrayLike:
        if np.shape(numbers) != (width,):
            return numbers
        return np.append(numbers, [np.mean(np.asarray(numbers)[span] ** -2.0) ** -0.5 for span in new_levels])

    def widened(term: Kernel) -> Kernel:
        return jax.tree.map(extended, term) if type(term) in READY_MADE else _OnKnownFeatures(term, width)

    return map_terms(widened, kernel) if new_levels else kernel


def with_indicators(kernel: Kernel, n_features: int, n_indicators: int) -> Kernel:
    """A user's kernel, whose numbers for each of the other features go on with a 1 for each indicator."""

    def extended(numbers: ArrayLike) -> ArrayLike:
        is_by_feature = np.shape(numbers) == (n_features - n_indicators,)
        return np.append(numbers, np.ones(n_indicators)) if is_by_feature else numbers

    def widened(term: Kernel) -> Kernel:
        return jax.tree.map(extended, term) if type(term) in READY_MADE else term

    return map_terms(widened, kernel) if n_indicators else kernel
