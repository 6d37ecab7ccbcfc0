"""Stochastic gradient descent, one rating at a time (Koren, Bell and Volinsky 2009).

A rating of weight w and residual e moves its user's vector u by rate · w · e · v, and its item's v by rate · w · e · u.
Each then shrinks towards its prior's mean. Both steps are implicit, so that neither can overshoot.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.models.factorization.equations import Ratings
from bayesml.models.factorization.sweeps import Factorization

RUN, SHORT_RUN = 2**16, 4096  # ratings in one compiled call
LEAST_EPOCH = 2000  # ratings; a shorter epoch would gain too little to judge by, so it repeats them
# An empirical schedule. A slower decay or a lower last rate ends nearer to the mode, after more epochs. The last rate
# is LAST_RATE · tolerance^LAST_RATE_POWER, and at least LEAST_RATE.
FIRST_RATE, RATE_DECAY = 0.03, 0.6
LAST_RATE, LAST_RATE_POWER, LEAST_RATE = 0.02, 0.3, 3e-5


class StochasticDescent:
    """Epochs of descent. Each rating carries a share of its two priors, so that an epoch sums to the MAP objective."""

    def __init__(self, current: Factorization, ratings: Ratings) -> None:
        self.current, self.ratings, self.weights, self.rate = current, ratings, ratings.row_weights, FIRST_RATE
        self.shares = [self.weights / np.bincount(codes, self.weights)[codes] for codes in ratings.codes]
        self.repeats = math.ceil(LEAST_EPOCH / len(self.weights))

    def epoch(self) -> float:
        """Step once on each rating, in random order. Returns the sum of squared residuals after it."""
        current, ratings, dtype = self.current, self.ratings, self.current.dtype
        priors = np.array([(p.mean, current.noise**2 * p.precision, p.variance > 0) for p in current.priors], dtype)
        order, tables = current.rng.permutation(np.tile(np.arange(len(self.weights)), self.repeats)), current.tables
        for start in range(0, len(order), RUN):
            rows = np.resize(order[start : start + RUN], RUN if len(order) > SHORT_RUN else SHORT_RUN)
            codes = np.array([part[rows] for part in ratings.codes], np.uint32)
            numbers = np.array([part[rows] for part in (ratings.values, self.weights, *self.shares)], dtype)
            rate = dtype(self.rate / self.weights.mean())
            tables = _steps(tables, codes, numbers, priors, rate, min(RUN, len(order) - start))
        current.tables = [np.array(table) for table in tables]
        return float(np.sum(self.weights * current.residuals(ratings) ** 2))

    def has_settled(self, gain: float, tolerance: float) -> bool:
        """Cut the rate if progress is lost in the steps' noise, and say whether it has reached its last value."""
        self.rate *= RATE_DECAY if gain < tolerance else 1
        return self.rate < max(LAST_RATE * tolerance**LAST_RATE_POWER, LEAST_RATE)


@jax.jit
def _steps(
    tables: list[jax.Array], codes: jax.Array, numbers: jax.Array, priors: jax.Array, rate: jax.Array, count: jax.Array
) -> list[jax.Array]:
    def step(row: jax.Array, carry: tuple[list[jax.Array], jax.Array]) -> tuple[list[jax.Array], jax.Array]:
        tables, vectors = carry
        rating, weight, *shares = numbers[:, row]
        length = rate * weight * (rating - jnp.sum(vectors[0] * vectors[1])) / (1 + rate * weight * jnp.sum(vectors**2))
        moved = []
        for side, (mean, ridge, is_free) in enumerate(priors):
            deviation = vectors[side] - mean + is_free * length * vectors[1 - side]
            vector = mean + deviation / (1 + rate * shares[side] * ridge)
            moved.append(jax.lax.dynamic_update_index_in_dim(tables[side], vector, codes[side, row], 0))
        return moved, read(moved, row + 1)

    def read(tables: list[jax.Array], row: jax.Array | int) -> jax.Array:
        """A rating's two vectors. They are read a step ahead, or XLA would copy the table that the step writes."""
        return jnp.stack([table[code] for table, code in zip(tables, codes[:, row], strict=True)])

    return jax.lax.fori_loop(0, count, step, (tables, read(tables, 0)))[0]
