"""Stochastic gradient descent, one rating at a time."""

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.models.factorization.state import Factorization
from bayesml.numerics.arrays import ArrayLike

RUN = 2**16  # ratings in one compiled call


class Descent:
    """Each rating carries its share of its user's and its item's prior, so an epoch sums to the MAP objective."""

    def __init__(self, state: Factorization) -> None:
        self.state, self.rate, ratings = state, 0.03, state.ratings
        self.weights = ratings.row_weights
        self.shares = [self.weights / np.bincount(codes, self.weights)[codes] for codes in ratings.codes]
        self.repeats = -(-2000 // len(self.weights))  # a tiny epoch would gain too little to judge by

    def epoch(self) -> float:
        """Returns the sum of squared residuals after it."""
        state, ratings = self.state, self.state.ratings
        priors = np.array([(p.mean, state.noise**2 * p.precision, p.variance > 0) for p in state.priors], state.dtype)
        order, tables = state.rng.permutation(np.tile(np.arange(len(self.weights)), self.repeats)), state.tables
        for start in range(0, len(order), RUN):
            rows = np.resize(order[start : start + RUN], RUN if len(order) > 4096 else 4096)
            codes = np.array([part[rows] for part in ratings.codes], np.uint32)
            numbers = np.array([part[rows] for part in (ratings.values, self.weights, *self.shares)], state.dtype)
            rate = state.dtype(self.rate / self.weights.mean())
            tables = _steps(tables, codes, numbers, priors, rate, min(RUN, len(order) - start))
        state.tables = [np.array(table) for table in tables]
        return float(np.sum(self.weights * state.residuals(ratings) ** 2))

    def has_settled(self, gain: float, tolerance: float) -> bool:
        """The rate is cut whenever progress is lost in the noise of the steps."""
        self.rate *= 0.6 if gain < tolerance else 1
        return self.rate < max(0.02 * tolerance**0.3, 3e-5)


@jax.jit
def _steps(
    tables: ArrayLike, codes: ArrayLike, numbers: ArrayLike, priors: ArrayLike, rate: ArrayLike, count: ArrayLike
) -> ArrayLike:
    def step(row: ArrayLike, carry: ArrayLike) -> ArrayLike:
        tables, vectors = carry
        rating, weight, *shares = numbers[:, row]
        # Both the prior's pull and the step on the rating are implicit, so neither can overshoot.
        reach = rate * weight * (rating - jnp.sum(vectors[0] * vectors[1])) / (1 + rate * weight * jnp.sum(vectors**2))
        moved = []
        for side, (mean, ridge, is_free) in enumerate(priors):
            vector = mean + (vectors[side] - mean + is_free * reach * vectors[1 - side]) / (
                1 + rate * shares[side] * ridge
            )
            moved.append(jax.lax.dynamic_update_index_in_dim(tables[side], vector, codes[side, row], 0))
        return moved, read(moved, row + 1)

    def read(tables: ArrayLike, row: ArrayLike) -> ArrayLike:
        """A step ahead: reading and writing a table in the same step would make XLA copy it."""
        return jnp.stack([table[code] for table, code in zip(tables, codes[:, row], strict=True)])

    return jax.lax.fori_loop(0, count, step, (tables, read(tables, 0)))[0]
