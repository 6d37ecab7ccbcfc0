"""Rows with a level that the training data lacked.

Random folds hold out rows whose levels were trained on, so they say nothing of a new level. There are two remedies.

Where a column's levels have few rows each, trees also tell them apart by other features, and no reading of those trees
shows how they would do on a new one. So a second model is fitted with whole levels held out, and predicts such rows (a
reduced-feature model; Saar-Tsechansky and Provost 2007).

Where levels are well filled, trees tell them apart by the column, or by features that are constant within its levels.
If a new level is exchangeable with K others, its score errs by a variance of (K + 1) / (K - 1) times the mean square of
the change when a row loses its level, and takes those features from another row.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.learners.boosting.bins import MAX_BLOCK_ROWS
from bayesml.learners.boosting.folds import row_hashes
from bayesml.learners.boosting.forest import Forest
from bayesml.learners.boosting.predictor import Boosted
from bayesml.learners.boosting.splitting import UNUSED
from bayesml.learners.boosting.training import BinnedRows
from bayesml.numerics.padding import padded_blocks

WELL_FILLED = 50  # rows a level. They find its mean to a seventh of the noise, so trees need no stand-in for it.
MIN_LEVELS = 4  # with one held out, fewer leave too little to learn from
MAX_REFITS = 2  # each costs up to a fit. Two serve crossed groups, such as students and lecturers.


class _LevelColumn(NamedTuple):
    """A categorical column: the trees' features that come from it, each row's level, and each level's weight."""

    features: np.ndarray
    codes: np.ndarray
    counts: np.ndarray

    @property
    def needs_refit(self) -> bool:
        return bool(len(self.counts) >= MIN_LEVELS and self.counts.mean() < WELL_FILLED)

    def without(self, rows: BinnedRows) -> BinnedRows:
        """The rows without this column. No level weighs more than the average, or a few large ones would rule."""
        kinds, shares = rows.kinds.copy(), np.minimum(self.counts.mean() / self.counts, 1)
        kinds[self.features] = UNUSED
        return rows._replace(kinds=kinds, weights=rows.weights * shares[self.codes])

    def determined(self, bins: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Those of these features that are constant within each level. A few rows rule out most of them."""
        examples = np.zeros(len(self.counts), int)
        examples[self.codes] = np.arange(len(self.codes))
        for rows in (slice(MAX_BLOCK_ROWS), slice(None)):
            alike = examples[self.codes[rows]]
            features = features[[np.array_equal(bins[feature, rows], bins[feature, alike]) for feature in features]]
        return features


def _level_columns(fitted: Boosted, data: Dataset) -> Iterator[_LevelColumn]:
    """The columns in which most rows share their level. In any other, random folds already hold out whole levels."""
    sources = np.array([-1 if feature.ranks is None else feature.column for feature in fitted.binning.features])
    for source in dict.fromkeys(sources[sources >= 0].tolist()):
        codes = np.asarray(data.table.arrays[source])
        counts = np.bincount(codes, data.row_weights)
        if len(counts) > 1 and counts[counts > 1].sum() > counts.sum() / 2:
            yield _LevelColumn(np.flatnonzero(sources == source), codes, counts)


def ready_for_new_levels(
    fitted: Boosted, data: Dataset, rows: BinnedRows, refit: Callable[[BinnedRows], Boosted], drop: bool = True
) -> Boosted:
    """The model with both remedies. `refit` is given rows with groups, and without the column if it is to `drop`."""
    columns = list(_level_columns(fitted, data))
    if not columns or not len(fitted.forest.trees.splits):
        return fitted
    n_features, trees = len(fitted.binning.features), fitted.forest.trees
    count, sample = next(padded_blocks(len(rows.y), MAX_BLOCK_ROWS))
    sample = np.argsort(row_hashes(rows, fitted.context.seed))[sample]
    bins, weights = rows.bins[:n_features, sample], rows.weights[sample[:count]]

    def with_variances(model: Boosted, skipped: _LevelColumn | None = None) -> Boosted:
        variances, used = np.zeros(n_features), np.unique(model.forest.trees.features)
        for column in columns:
            if column is not skipped and len(markers := column.determined(rows.bins, used)):
                as_new = bins.copy()
                as_new[markers, :count] = np.roll(bins[markers, :count], count // 2, 1)
                as_new[column.features] = 0
                squares = _squared_changes(model.forest, bins, as_new)[:count]
                shares, n_levels = weights / column.counts[column.codes[sample[:count]]], len(column.counts)
                variances[column.features[0]] = np.average(squares, weights=shares) * (n_levels + 1) / (n_levels - 1)
        return replace(model, level_variances=variances)

    gains = np.bincount(trees.features, trees.gains, n_features)
    wanted = sorted((c for c in columns if c.needs_refit), key=lambda c: (gains[c.features].sum(), len(c.counts)))
    refits = {}
    for column in wanted[-MAX_REFITS:]:
        grouped = rows._replace(groups=column.codes)
        refits[int(column.features[0])] = with_variances(refit(column.without(grouped) if drop else grouped), column)
    return replace(with_variances(fitted), refits=refits)


def _squared_changes(forest: Forest, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The square of the change in each row's score, or its mean over the differences between two classes' scores."""
    changes = np.asarray(forest.scores(after)) - np.asarray(forest.scores(before))
    return changes[0] ** 2 if len(changes) == 1 else 2 * changes.var(0, ddof=1)
