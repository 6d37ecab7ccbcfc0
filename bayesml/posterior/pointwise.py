"""The log likelihood of each training row under each draw, from which leave-one-out scores are made."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesml.data.blanks import plain_rows
from bayesml.data.dataset import read_dataset
from bayesml.data.outcomes import count_targets
from bayesml.data.schema import Unseen
from bayesml.data.source import Source
from bayesml.data.table import Rows, Table, take_rows
from bayesml.posterior.draws import Draws
from bayesml.posterior.outcomes import blocks_of
from bayesml.posterior.predictive import collect
from bayesml.posterior.representation import Arrays, Block, Context, Representation


class TrainingRows(NamedTuple):
    """A fit's data, given again and encoded. Rows of weight zero are gone, and `kept` numbers those that remain."""

    X: Rows
    unseen: Unseen
    y: np.ndarray
    weights: np.ndarray | None
    kept: np.ndarray
    outcome: str | None = None  # if `y` is one of several

    def only(self, outcome: str, among: Collection[str]) -> TrainingRows:
        """The rows with one of their outcomes."""
        return self._replace(y=self.y[:, sorted(among).index(outcome)], outcome=outcome)


def read_training_rows(context: Context, source: Source, y: Any, sample_weight: Any) -> TrainingRows:
    """Read the data as the fit did. After a weighted fit it needs the weights, or else each row that many times."""
    if getattr(context.model.likelihood, "has_exposure", False):
        raise ValueError(
            "This model was fitted with an exposure, which a row's log likelihood here would leave out. Score held-out "
            "rows with predictive(X, exposure=...).log_density(y)."
        )
    X, unseen = context.schema.encode(source, ragged=context.is_ragged)
    X = plain_rows(X)  # the likelihood that was fitted sees blanks as they were filled in
    if isinstance(X, Table) and X.lacks_flags:
        raise ValueError("X lacks the column that flags censored rows, on which the training rows' likelihood depends.")
    if sample_weight is None:
        targets, tally = context.targets_for(X, y), context.tally
        if tally and tally.is_weighted and not tally.rows != len(targets) == tally.weight:
            raise ValueError(
                "This model was fitted with sample weights or a half-life, which a posterior does not keep. Pass the "
                "same sample_weight= here, times any discount."
            )
        return TrainingRows(X, unseen, targets, None, np.arange(len(targets)))
    if context.is_ragged:
        raise ValueError('A model with rows="joint" takes no sample_weight, since its rows are not separate terms.')
    counted = read_dataset(None, np.zeros(count_targets(y)), sample_weight)
    kept = np.arange(counted.n_rows) if counted.kept is None else counted.kept
    targets = context.targets_for(X, y, kept)[kept]
    X = take_rows(X, kept)
    if isinstance(X, Table):
        known = {column.name: len(column.levels or ()) for column in context.schema.table_columns}
        unseen = {name: levels for name, levels in unseen.items() if X.encoded(name).max() >= known[name]}
    return TrainingRows(X, unseen, targets, counted.row_weights, kept)


def blocks_by_draw(fitted: Representation, draws: Arrays, rows: TrainingRows) -> Iterator[Block]:
    """Predictions for the rows whose components are the draws, in their order."""
    by_draw = fitted if fitted.predicts_by_draw else Draws(fitted.context, draws)
    blocks = by_draw.predict(rows.X, rows.unseen, len(rows.y))
    return blocks if rows.outcome is None else blocks_of(rows.outcome, blocks)


def pointwise_log_likelihood(fitted: Representation, draws: Arrays, rows: TrainingRows) -> np.ndarray:
    """log p(y | x, θ) as (chain, draw, row). Where all rows make up one value, the last axis has one entry."""
    blocks = blocks_by_draw(fitted, draws, rows)
    pointwise = collect(blocks, lambda mixture, values: mixture.pointwise_log_density(values), rows.y)
    return pointwise.T.reshape(*next(iter(draws.values())).shape[:2], -1)
