"""A fitted model with only the bin edges at which its trees split.

A small table has an edge halfway between each value and the next, from which every value could be worked out.

A split moves the bins from one boundary up to another. Boundary k lies below bin k: 0 and 1 enclose the blanks' bin,
and edge j is boundary j + 2. Dropping an edge merges two bins, and so renumbers the boundaries above it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesml.learners.boosting.bins import BINS, Binning
from bayesml.learners.boosting.forest import Forest, TreeSplit
from bayesml.learners.boosting.predictor import Boosted

FIRST_EDGE = 2  # its number among the boundaries
FIRST, SPAN, BY_LEVELS = map(TreeSplit._fields.index, ("first", "span", "by_levels"))


def with_used_edges(fitted: Boosted) -> Boosted:
    """The same predictions from fewer edges. Levels keep theirs, which say nothing of the data."""
    features = fitted.binning.features
    is_kept = np.zeros((len(features) + 1, BINS), bool)  # the last feature is a spread's predicted mean
    for forest in _forests(fitted):
        is_kept[forest.trees.features[:, None], _boundaries(forest)] = True
    is_kept[:, :FIRST_EDGE] = True
    is_kept[:-1][[feature.ranks is not None for feature in features]] = True
    numbers = np.cumsum(is_kept, 1) - 1

    def kept(edges: np.ndarray, feature: int) -> np.ndarray:
        return edges[is_kept[feature, FIRST_EDGE:][: len(edges)]]

    def renumbered(forest: Forest) -> Forest:
        splits, (first, end) = forest.trees.splits.copy(), numbers[forest.trees.features, _boundaries(forest).T]
        by_range = splits[:, BY_LEVELS] == 0
        splits[by_range, FIRST], splits[by_range, SPAN] = first[by_range], (end - first - 1)[by_range] % BINS
        return Forest(forest.start, forest.trees._replace(splits=splits), forest.ends)

    def rebuilt(model: Boosted) -> Boosted:
        if spread := model.spread:
            spread = replace(spread, forest=renumbered(spread.forest), mean_edges=kept(spread.mean_edges, -1))
        refits = {feature: rebuilt(refit) for feature, refit in model.refits.items()}
        return replace(model, binning=binning, forest=renumbered(model.forest), spread=spread, refits=refits)

    binning = Binning(tuple(feature._replace(edges=kept(feature.edges, n)) for n, feature in enumerate(features)))
    return rebuilt(fitted)


def _forests(fitted: Boosted) -> Iterator[Forest]:
    for model in (fitted, *fitted.refits.values()):
        yield from [model.forest, model.spread.forest] if model.spread else [model.forest]


def _boundaries(forest: Forest) -> np.ndarray:
    """Where each split's range of bins starts and ends, as (splits, 2)."""
    first, span = forest.trees.splits[:, [FIRST, SPAN]].T.astype(int)
    return np.column_stack([first, first + span + 1]) % BINS
