"""The priors and the noise of a MAP factorization, chosen on held-out ratings.

A Normal prior of variance noise² / λ is a ridge λ. The factors' ridge follows a falling path, each fit starting from
the last, until the held-out error rises. The least error is the noise. The biases' ridges are estimated by moments.
"""

import numpy as np

from bayesml.distributions import Normal
from bayesml.models.factorization.equations import NormalEquations, Ratings
from bayesml.models.factorization.state import FactorizationState
from bayesml.models.factorization.sweeps import LEAST_NOISE, Factorization, StandardizedRatings

FOLDS, FEW_RATINGS, FOLDS_OF_FEW = 10, 5000, 5  # one is held out, and a larger one where a tenth would be too noisy
LEAST_HELD_OUT = 10  # with fewer, the first ridge stands
PAIR_HASH, MIXING_HASH, HASH_SHIFT = 2654435761, 6364136223846793005, 40  # Knuth's multipliers; high bits mix best
# Factors survive only a ridge below the largest singular value of a matrix of noise, which is about the sum of the
# roots of the ratings per user and per item. The path starts at this share of it.
FIRST_RIDGE = 0.7
RIDGE_STEP, MOST_RIDGES = 1.5, 25  # a finer path costs more sweeps, for an error that is flat near its least
# Sweeps for each ridge. Past MANY_RATINGS, one fit is so near the next that fewer do.
SWEEPS, MANY_RATINGS, SWEEPS_OF_MANY, OVERSHOOT = 4, 2e5, 2, 0.3
PATH_JITTER, LAST_JITTER = 0.05, 0.01  # as shares of the error; they revive factors that a larger ridge set to zero
# The path ends where the error rises by RISE, or falls by under STALL. A stall does not count at errors over PLATEAU,
# where the factors may not have come alive yet.
RISE, STALL, PLATEAU = 0.002, 1e-4, 0.9
LEAST_BIAS_VARIANCE = 0.01  # as a share of the ratings' variance; the estimate by moments can be negative


def choose_priors(
    data: StandardizedRatings, rng: np.random.Generator
) -> tuple[dict[str, Normal], float, FactorizationState]:
    """A Normal in place of each learned prior, the noise, and the vectors at which the search ended."""
    train, held = _split(data.ratings)
    current, parts = Factorization(data, data.map_dtype, rng), [part for part, _ in data.priors.learned]
    bias_ridges = {part.name: _bias_ridge(train, part.side) for part in parts if not part.shape}
    ridge = best_ridge = FIRST_RIDGE * sum((train.total_weight / count) ** 0.5 for count in train.counts)
    error = 1.0
    if held is not None:
        equations = NormalEquations.of_both_sides(train, current.dtype)
        best_error, best_tables = np.inf, current.tables
        for step in range(MOST_RIDGES):
            current.noise = data.known_noise or error
            for part in parts:
                current.priors[part.side].variance[part.place] = current.noise**2 / bias_ridges.get(part.name, ridge)
            current.jitter(PATH_JITTER * error)
            for _ in range(SWEEPS_OF_MANY if step and data.ratings.total_weight > MANY_RATINGS else SWEEPS):
                current.sweep(equations, OVERSHOOT)
                current.balance()
            error = max(np.sqrt(np.average(current.residuals(held) ** 2, weights=held.weights)), LEAST_NOISE)
            has_stalled = error > best_error * (1 - STALL) and (error < PLATEAU or not parts)
            if has_stalled or error > best_error * (1 + RISE):
                break
            if error < best_error:
                best_error, best_ridge, best_tables = error, ridge, [table.copy() for table in current.tables]
            ridge /= RIDGE_STEP
        error, current.tables = best_error, best_tables
    current.jitter(LAST_JITTER * error)
    noise = data.known_noise or error
    chosen = {
        part.name: Normal(0.0, part.unit(data.unit) * noise / bias_ridges.get(part.name, best_ridge) ** 0.5)
        for part in parts
    }
    return chosen, data.unit * noise, FactorizationState(current.tables)


def _split(ratings: Ratings) -> tuple[Ratings, Ratings | None]:
    """Training and held-out ratings. A hash of each pair decides, so that the order of the rows does not."""
    hashes = (ratings.codes[0] * PAIR_HASH + ratings.codes[1]) * MIXING_HASH >> HASH_SHIFT
    is_held = hashes % (FOLDS_OF_FEW if ratings.total_weight < FEW_RATINGS else FOLDS) == 0
    if LEAST_HELD_OUT <= is_held.sum() <= len(is_held) / 2:
        return ratings.subset(~is_held), ratings.subset(is_held)
    return ratings, None


def _bias_ridge(ratings: Ratings, side: int) -> float:
    """The variance within ids over the variance between them, by moments."""
    weights = ratings.row_weights
    counts, sums = (np.bincount(ratings.codes[side], part) for part in (weights, weights * ratings.values))
    counts, sums = counts[counts > 0], sums[counts > 0]
    explained = np.sum(sums**2 / counts)
    within = (np.sum(weights * ratings.values**2) - explained + 1) / (max(weights.sum() - len(counts), 0) + 1)
    return float(within / max((explained - len(counts) * within) / weights.sum(), LEAST_BIAS_VARIANCE))
