"""The best unseen items for each user, found block by block."""

import math
import numbers

import numpy as np

from bayesml.models.factorization.posterior import Factors
from bayesml.numerics.quantiles import quantiles_of

HELD = 2**22  # the most scores, or entries of vectors, in one block
MOST_USERS = 1024  # in one block, so that it has room for many items


def best_items(factors: Factors, users: np.ndarray, k: int, by: str | float, rng: np.random.Generator) -> np.ndarray:
    """The codes of each user's `k` best unseen items, the best first, and -1 where a user has seen all the rest."""
    if by not in ("mean", "draw") and not (isinstance(by, numbers.Real) and 0 < float(by) < 1):
        raise ValueError(f'by must be "mean", "draw", or a quantile strictly between 0 and 1; got {by!r}.')
    size = max(HELD // factors.sides[0].prior_mean.size, 1)
    draws = rng.integers(factors.noise.size, size=len(users)) if by == "draw" else np.zeros(len(users), int)
    best = np.empty((len(users), k), int)
    for draw in np.unique(draws):
        rows, used = np.flatnonzero(draws == draw), slice(draw, draw + 1) if by == "draw" else slice(None)
        for run in np.array_split(rows, math.ceil(len(rows) / min(size, MOST_USERS))):
            best[run] = _best_for(factors, users[run], k, by, used, rng)
    return best


def _best_for(
    factors: Factors, users: np.ndarray, k: int, by: str | float, draws: slice, rng: np.random.Generator
) -> np.ndarray:
    """The best `k` items for one block of users, kept up to date through the blocks of items."""
    own, other = factors.sides
    tastes, is_known = own.vectors(users, draws), users < own.count
    if by != "mean":
        tastes[~is_known] = own.from_prior(int(np.sum(~is_known)), rng, draws)
    seen = factors.seen[np.where(is_known, users, 0)]
    size = max(HELD // max(tastes[0].size, len(users) * (1 if isinstance(by, str) else tastes.shape[1])), 1)
    scores, codes = np.full((len(users), k), -np.inf), np.full((len(users), k), -1)
    for start in range(0, other.count, size):
        items = np.arange(start, min(start + size, other.count))
        found = _scores(tastes, other.vectors(items, draws), by)
        found[is_known[:, None] & (seen[:, start : start + size].toarray() > 0)] = -np.inf
        scores, codes = np.hstack([scores, found]), np.hstack([codes, np.broadcast_to(items, found.shape)])
        kept = np.argpartition(-scores, k - 1)[:, :k]
        scores, codes = np.take_along_axis(scores, kept, 1), np.take_along_axis(codes, kept, 1)
    return np.take_along_axis(np.where(scores > -np.inf, codes, -1), np.lexsort((codes, -scores)), 1)


def _scores(users: np.ndarray, items: np.ndarray, by: str | float) -> np.ndarray:
    """For each user and item, the sum or a quantile of their product over the draws."""
    if isinstance(by, str):
        return users.reshape(len(users), -1) @ items.reshape(len(items), -1).T
    return quantiles_of(np.moveaxis(users.swapaxes(0, 1) @ np.moveaxis(items, 0, -1), 0, -1), by)
