"""Which rows to hold out. A fold is the weight of each row that it holds; the rest of that weight is trained on."""

import math

import numpy as np

from bayesml.learners.boosting.training import BinnedRows

FOLDS = 5  # a booster that holds one out still sees most rows, so its best round suits the fit to all
HELD_ROWS = 1500  # folds are held out until they have this many rows: more steady the choice, but each costs a fit
HELD_GROUPS = 200  # or this many groups, which find the sd between groups to 5%
MIN_WHOLE_ROWS = 20  # distinct rows. Fewer with weights are a table of counts, whose cells cannot predict one another.
HASH_FACTOR, HASH_SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(29)  # 2⁶⁴ / golden ratio; mixes high bits into low


def row_hashes(rows: BinnedRows, seed: int) -> np.ndarray:
    """A hash of each row's content. Sorting by it shuffles the rows in one way, in whatever order they came."""
    hashes = np.unique(rows.y, return_inverse=True)[1].astype(np.uint64) + np.uint64(seed)
    for feature in rows.bins:
        hashes = (hashes + feature) * HASH_FACTOR
        hashes ^= hashes >> HASH_SHIFT
    return hashes


def held_out_folds(rows: BinnedRows, seed: int, stratify: bool = False, by_copy: bool = False) -> list[np.ndarray]:
    """The folds to hold out, dealt like cards: whole groups if there are any, or else whole rows.

    With `by_copy`, or with few distinct rows, a row of weight 3 is dealt as three cards. That is unsafe for stopping
    early on many rows: given large weights, every fold would train on every row.
    """
    if rows.groups is not None:
        groups, places = np.unique(rows.groups, return_inverse=True)
        folds = np.random.default_rng(seed).permutation(len(groups))[places] % FOLDS
        return [rows.weights * (folds == fold) for fold in range(_count_folds(len(groups), HELD_GROUPS))]
    hashes = row_hashes(rows, seed)
    order = np.lexsort((rows.weights, hashes, rows.y) if stratify else (rows.weights, hashes))
    by_copy = by_copy or 1 + int(np.count_nonzero(np.diff(hashes[order]))) < MIN_WHOLE_ROWS
    cards = rows.weights if by_copy and rows.weights.min() >= 1 else np.ones(len(order))
    dealt = np.cumsum(cards[order])
    turns, extra = np.divmod(dealt, FOLDS)
    dealt = np.empty((_count_folds(cards.sum(), HELD_ROWS), len(order)))
    for fold, own in enumerate(dealt):
        own[order] = np.diff(turns + np.clip(extra - fold, 0, 1), prepend=0)
    return list(np.minimum(dealt * (rows.weights / cards), rows.weights))


def _count_folds(cards: float, wanted: int) -> int:
    """Enough folds to hold `wanted` cards. An odd number, with the fit to all rows, keeps two cores busy."""
    return min(math.ceil(wanted * FOLDS / cards) | 1, FOLDS, int(cards)) if cards >= 2 else 0
