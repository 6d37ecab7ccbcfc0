"""MLE and MAP for a factorization, by alternating least squares or by stochastic gradient descent.

Both minimise Σ weight · (rating - u·v)² + noise² · Σ (entry - prior mean)² / prior variance, as in Mnih and
Salakhutdinov (2007). An unknown noise is set to its conditional optimum after each sweep.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from bayesml.models.factorization.equations import NormalEquations
from bayesml.models.factorization.sweeps import Factorization, StandardizedRatings
from bayesml.numerics.progress import progress_bar
from bayesml.posterior.posterior import Findings

# The objective creeps on long after predictions have settled, so a large problem stops at a larger gain per rating:
# LOOSE_TOLERANCE from LARGE ratings on, and below that less by this power of the size. The values are empirical.
LARGE, TOLERANCE_POWER, TIGHT_TOLERANCE, LOOSE_TOLERANCE = 1e6, 2.5, 1e-14, 2e-3
BUDGET, LEAST_SWEEPS, MOST_SWEEPS = 3e6, 30, 1000  # visits to ratings, and the range of sweeps that they may buy
EPOCHS_PER_SWEEP = 4  # an epoch of stochastic descent gains less than a sweep of least squares
OVERSHOOT = 0.5  # successive over-relaxation: more speeds the slow directions, but makes the fast ones oscillate
LOG_NOISE_TOLERANCE = 1e-9  # fine enough that the noise does not hold up the objective
RUN, SHORT_RUN = 2**16, 4096  # ratings in one compiled call
LEAST_EPOCH = 2000  # ratings; a shorter epoch would gain too little to judge by, so it repeats them
# An empirical schedule. A slower decay or a lower last rate ends nearer to the mode, after more epochs. The last rate
# is LAST_RATE · tolerance^LAST_RATE_POWER, and at least LEAST_RATE.
FIRST_RATE, RATE_DECAY = 0.03, 0.6
LAST_RATE, LAST_RATE_POWER, LEAST_RATE = 0.02, 0.3, 3e-5


def descend(current: Factorization, is_mle: bool, by_sgd: bool) -> Findings:
    """Move `current` to the optimum, and say how that went."""
    data, size = current.data, current.data.ratings.total_weight
    tolerance = np.clip(LOOSE_TOLERANCE * (size / LARGE) ** TOLERANCE_POWER, TIGHT_TOLERANCE, LOOSE_TOLERANCE)
    most = int(np.clip(BUDGET / size, LEAST_SWEEPS, MOST_SWEEPS)) * (EPOCHS_PER_SWEEP if by_sgd else 1)
    solver, previous = StochasticDescent(current) if by_sgd else AlternatingLeastSquares(current), np.inf
    with progress_bar("optimising") as bar:
        for sweeps in range(1, most + 1):  # noqa: B007  (reported below)
            squares = solver.epoch()
            objective = (squares + current.noise**2 * _penalty(current)) / size
            gain, previous = previous - objective, objective
            if not data.known_noise:
                current.noise = data.allowed_noise((squares / size) ** 0.5) if is_mle else _best_noise(data, squares)
            if has_settled := solver.has_settled(gain, tolerance):
                break
            bar.update()
    name = "sgd" if by_sgd else "als"
    return {"solver": name, "converged": bool(has_settled), "sweeps": sweeps, "last gain": float(gain)}


class AlternatingLeastSquares:
    """Sweeps that solve for the users given the items, and then the reverse."""

    def __init__(self, current: Factorization) -> None:
        self.current, self.equations = current, NormalEquations.of_both_sides(current.data.ratings, current.dtype)
        self.overshoot = 0.0  # the first step is from anywhere, and too long to go beyond

    def epoch(self) -> float:
        """Sweep once. Returns the sum of squared residuals after it."""
        squares, self.overshoot = self.current.sweep(self.equations, self.overshoot), OVERSHOOT
        self.current.balance()
        return squares

    def has_settled(self, gain: float, tolerance: float) -> bool:
        return abs(gain) < tolerance


def _penalty(current: Factorization) -> float:
    """The sum, over every entry of every vector, of (entry - prior mean)² / prior variance."""
    pairs = zip(current.tables, current.priors, strict=True)
    return sum(float(np.sum((table[:-1] - prior.mean) ** 2 * prior.precision)) for table, prior in pairs)


def _best_noise(data: StandardizedRatings, squares: float) -> float:
    """The conditional mode of the noise, given the sum of squared residuals."""
    found = scipy.optimize.minimize_scalar(
        lambda log_noise: -data.log_noise_density(log_noise, squares),
        bounds=np.log([data.allowed_noise(0), data.allowed_noise(np.inf)]),
        options={"xatol": LOG_NOISE_TOLERANCE},
    )
    return float(np.exp(found.x))


class StochasticDescent:
    """Stochastic gradient descent, one rating at a time (Koren, Bell and Volinsky 2009).

    A rating of weight w and residual e moves its user's vector u by rate · w · e · v, and its item's v by
    rate · w · e · u. Each then shrinks towards its prior's mean. Both steps are implicit, so that neither can
    overshoot. Each rating carries a share of its two priors, so that an epoch sums to the MAP objective.
    """

    def __init__(self, current: Factorization) -> None:
        self.current, self.weights, self.rate = current, current.data.ratings.row_weights, FIRST_RATE
        self.shares = [self.weights / np.bincount(codes, self.weights)[codes] for codes in current.data.ratings.codes]
        self.repeats = math.ceil(LEAST_EPOCH / len(self.weights))

    def epoch(self) -> float:
        """Step once on each rating, in random order. Returns the sum of squared residuals after it."""
        current, ratings, dtype = self.current, self.current.data.ratings, self.current.dtype
        priors = np.array([prior.stacked(current.noise, dtype) for prior in current.priors])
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
    """The tables after a step on each of the first `count` ratings."""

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
