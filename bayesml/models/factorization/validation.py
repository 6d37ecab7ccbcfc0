"""The priors and the noise of a MAP factorization, chosen on held-out ratings."""

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.distributions import Normal
from bayesml.models.factorization.equations import Ratings
from bayesml.models.factorization.point import START, balance, precision_for
from bayesml.models.factorization.state import LEAST_NOISE, Factorization, Scaled

LEAST_HELD_OUT = 10
STEP = 1.5  # from one ridge to the next


def learn_entries(scaled: Scaled, data: Dataset, rng: np.random.Generator) -> dict[str, float]:
    """The standard deviation of each prior that was not given, and that of the noise."""
    ratings = scaled.ratings
    mixed = (ratings.codes[0] * 2654435761 + ratings.codes[1]) * 6364136223846793005 >> 40  # the same in any row order
    is_held = mixed % (5 if ratings.total_weight < 5000 else 10) == 0
    if LEAST_HELD_OUT <= is_held.sum() <= len(is_held) / 2:
        train, held = ratings.subset(~is_held), ratings.subset(is_held)
    else:
        train, held = ratings, None
    state = data.tallies[START] = Factorization(scaled, train, precision_for(scaled), rng)
    # Factors survive only a ridge below the noise matrix's largest singular value, which is about this.
    ridge = 0.7 * sum((train.total_weight / count) ** 0.5 for count in ratings.counts)
    bias_ridges = [_bias_ridge(train, side) for side in (0, 1)]

    def ridges(ridge: float) -> dict[str, float]:
        return {
            name: ridge if "factors" in name else bias_ridges[side]
            for side in (0, 1)
            for name in scaled.structure.places(side)
            if not isinstance(scaled.entries.get(name), Normal)
        }

    error, best = 1.0, None
    for _ in range(0 if held is None else 25):
        state.noise, found = scaled.known_noise or error, ridges(ridge)
        for side, prior in enumerate(state.priors):
            for name, place in scaled.structure.places(side).items():
                prior.variance[place] = state.noise**2 / found[name] if name in found else prior.variance[place]
        state.jitter(0.05 * error)
        for _ in range(2 if best and ratings.total_weight > 2e5 else 4):
            state.sweep(overshoot=0.3)
            balance(state)
        assert held is not None
        error = max(np.sqrt(np.average(state.residuals(held) ** 2, weights=held.weights)), LEAST_NOISE)
        if best and error > best[0] * (1 - 1e-4) and (error > best[0] * 1.002 or error < 0.9 or not found):
            break
        if not best or error < best[0]:
            best = error, ridge, [table.copy() for table in state.tables]
        ridge /= STEP
    if best:
        error, ridge, state.tables = best
    state.jitter(0.01 * error)
    noise = scaled.known_noise or error
    learned = {name: scaled.unit_of(name) * noise / value**0.5 for name, value in ridges(ridge).items()}
    return learned | {"noise": scaled.unit * noise}


def _bias_ridge(ratings: Ratings, side: int) -> float:
    """The variance within ids over the variance between them, by moments."""
    weights = ratings.row_weights
    counts, sums = (np.bincount(ratings.codes[side], part) for part in (weights, weights * ratings.values))
    counts, sums = counts[counts > 0], sums[counts > 0]
    explained = np.sum(sums**2 / counts)
    within = (np.sum(weights * ratings.values**2) - explained + 1) / (max(weights.sum() - len(counts), 0) + 1)
    return float(within / max((explained - len(counts) * within) / weights.sum(), 0.01))
