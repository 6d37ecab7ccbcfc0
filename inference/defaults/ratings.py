"""A ladder of ratings: from 2,000 of MovieLens 1M to nearly all, thinned at random and with a long tail."""

import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd

import bayesml as bm
from inference.defaults.held_out import Entrant, Split, judge
from inference.defaults.peers import Peers
from inference.defaults.trials import Findings, Trial, data_path

# A million is all there are, so that rung has no tail to be given.
RUNGS = {"thinned": (2000, 8000, 30_000, 120_000, 995_000), "long-tail": (2000, 8000, 30_000, 120_000)}
HELD_RATINGS = 4000
ENTRANT = Entrant("MatrixFactorization", bm.MatrixFactorization, "number")


def trials(cache: Peers) -> Iterator[Trial]:
    for thinning, sizes in RUNGS.items():
        for size in sizes:
            measure = functools.partial(_measure, thinning, size, cache)
            yield Trial(f"ratings/{thinning}/{size}-ratings", ENTRANT.name, measure)


def _measure(thinning: str, size: int, cache: Peers) -> Findings:
    return judge(ENTRANT, [thinned(size, thinning == "long-tail")], cache)


@functools.cache
def _ratings() -> pd.DataFrame:
    return pd.read_csv(data_path("movielens_1m/ratings.csv.gz"))


def thinned(size: int, long_tail: bool) -> Split:
    """So many training ratings, and held-out ones that are chosen in the same way.

    For a long tail, the users and the items are each put in a random order, and a rating's weight is the inverse of
    its user's place times its item's (Zipf's law). A few ids then keep nearly all their ratings, and most one or two.
    """
    ratings, rng = _ratings(), np.random.default_rng(0)
    waits = rng.exponential(size=len(ratings))  # the least of exponentials over weights are a weighted sample
    for ids in (ratings["user"], ratings["item"]) if long_tail else ():
        waits *= 1 + rng.permutation(ids.max() + 1)[ids]
    chosen = ratings.iloc[rng.permutation(np.argsort(waits)[: size + HELD_RATINGS])]
    X, y = chosen[["user", "item"]], chosen["rating"].to_numpy(float)
    return Split(X[:size], y[:size], X[size:], y[size:])
