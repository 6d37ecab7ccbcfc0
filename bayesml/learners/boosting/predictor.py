"""A fitted sum of trees, and what it predicts: its likelihood at the trees' scores."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows
from bayesml.distributions import Distribution
from bayesml.learners.boosting.bins import MAX_BLOCK_ROWS, Binning
from bayesml.learners.boosting.calibration import PlattScaling
from bayesml.learners.boosting.forest import Forest
from bayesml.learners.boosting.likelihood import BoostingLikelihood, has_mean
from bayesml.learners.boosting.spread import Spread
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.memory import Unsaved
from bayesml.numerics.padding import padded_blocks
from bayesml.numerics.precision import float64
from bayesml.numerics.tracing import Program, trace
from bayesml.posterior.mixture import EqualMixture
from bayesml.posterior.representation import BLOCK, Block, DataContext, Predictor

MEAN_ROWS = 2**17  # in one call for the mean, which bounds its memory and the padding of the last call
MIXTURE_BLOCK = BLOCK // 4  # rows by components, since each component holds several arguments


type Reading = Callable[[Boosted, np.ndarray, np.ndarray], np.ndarray]
"""What is wanted of a model, from its scores and the bins of their rows. Rows are the last axis of all three."""


def plain_scores(model: Boosted, scores: np.ndarray, bins: np.ndarray) -> np.ndarray:
    return scores


class ScaleMixture(EqualMixture):
    """A likelihood at several scales, with weights for all rows or for each."""

    log_weights: Array

    def components(self, near: ArrayLike | None = None) -> tuple[Distribution, jax.Array]:
        return self.stacked, jnp.asarray(self.log_weights)


@dataclass(frozen=True, eq=False)
class Boosted(Predictor):
    """Everything that a boosted learner has learned.

    A level that the training data lacked is in bin 0 of its column's features. `refits` holds, by such a feature, the
    model that predicts those rows instead. The last one that applies to a row is used.
    """

    context: DataContext
    binning: Binning
    forest: Forest
    history: dict[str, np.ndarray]  # by round
    likelihood: BoostingLikelihood | None = None
    log_spread: float = 0.0  # at which the trees were fitted
    spread: Spread | None = None
    calibration: PlattScaling | None = None
    level_variances: np.ndarray | None = None  # of the score of a row with a new level, by feature
    refits: dict[int, Boosted] = field(default_factory=dict)
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    is_point = True

    def scores(self, X: Rows, reading: Reading = plain_scores) -> np.ndarray:
        """The sum of all the trees, as (outputs, rows), or a reading of it."""

        def visit(bins: jax.Array) -> np.ndarray:
            return self._read(reading, np.asarray(bins), lambda model: np.asarray(model.forest.scores(bins)))

        return self.binning.for_blocks(X, visit)

    def staged_scores(self, X: Rows, reading: Reading = plain_scores) -> Iterator[np.ndarray]:
        """The same after each round."""
        bins = float64(self.binning.binned)(X)
        stages = {model: _running_scores(model.forest, bins) for model in (self, *self.refits.values())}
        for _ in range(self.forest.rounds):
            yield self._read(reading, bins, lambda model: next(stages[model]))

    def _read(self, reading: Reading, bins: np.ndarray, scores_of: Callable[[Boosted], np.ndarray]) -> np.ndarray:
        """Each row's reading, from the model that is meant for it."""
        found = reading(self, scores_of(self), bins)
        for feature, refit in self.refits.items():
            if (is_new := bins[feature] == 0).any():
                found = np.where(is_new, reading(refit, scores_of(refit), bins), found)
        return found

    def score_variances(self, bins: np.ndarray) -> np.ndarray:
        """The variance that each row's new levels give its score."""
        if self.level_variances is None:
            return np.zeros(bins.shape[1])
        features = np.flatnonzero(self.level_variances)
        return np.einsum("f,fi->i", self.level_variances[features], bins[features] == 0)

    @property
    def _observe(self) -> Program:
        """The likelihood of one row as a program of its scores and log scale, traced once."""
        if "observe" not in self._cache:
            assert self.likelihood
            observe = self.likelihood.predictive if self.spread else self.likelihood.observe
            self._cache["observe"] = trace(observe, self.forest.start, np.zeros(()))
        return self._cache["observe"]

    @float64
    def expected(self, scores: np.ndarray) -> np.ndarray:
        """The likelihood's mean, for each row."""
        blocks = padded_blocks(scores.shape[1], MEAN_ROWS)
        return np.concatenate(
            [np.asarray(_mean(self._observe, scores[:, rows], self.log_spread))[:count] for count, rows in blocks]
        )

    def _scores_and_spread(self, X: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The scores as (1, rows), each row's log spread and its model, and the models' log weights of the offsets."""
        models = [self, *self.refits.values()]

        def reading(model: Boosted, scores: np.ndarray, bins: np.ndarray) -> np.ndarray:
            assert self.likelihood
            log_spreads = model.spread.log_scales(bins, scores[0]) if model.spread else np.zeros(bins.shape[1])
            if self.likelihood.learns_spread and (variances := model.score_variances(bins)).any():
                log_spreads = np.log(np.exp(2 * log_spreads) + variances) / 2
            return np.array([scores[0], log_spreads, np.full(len(log_spreads), models.index(model))])

        found = self.scores(X, reading)
        log_weights = np.array([model.spread.log_weights if model.spread else [0.0] for model in models])
        return found[:1], found[1], found[2].astype(int), log_weights

    @property
    def _offsets(self) -> np.ndarray:
        return self.spread.offsets if self.spread else np.zeros(1)

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        scores, log_spreads, owners, log_weights = self._scores_and_spread(X)
        for count, rows in padded_blocks(len(owners), MIXTURE_BLOCK // len(self._offsets)):
            stacked = _stacked(self._observe, scores[:, rows], self._offsets[:, None] + log_spreads[rows])
            by_row = log_weights[owners[rows]].T if self.refits else log_weights[0]
            yield Block(ScaleMixture(stacked, (len(rows),), by_row), rows, count)

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        scores, log_spreads, owners, log_weights = self._scores_and_spread(X)
        for real, rows in padded_blocks(len(owners), BLOCK // count):
            shape = count, len(rows)
            offsets = np.zeros(shape)
            for owner, weights in enumerate(np.exp(log_weights) if self.spread else []):
                is_own = owners[rows] == owner
                offsets[:, is_own] = rng.choice(self._offsets, (count, is_own.sum()), p=weights)
            stacked = _stacked(self._observe, scores[:, rows], offsets + log_spreads[rows])
            yield Block(EqualMixture(stacked, shape[1:]), rows, real)


def _running_scores(forest: Forest, bins: np.ndarray) -> Iterator[np.ndarray]:
    """The sum of the trees after each round, as (outputs, rows). Past the last round, it stays as it is."""
    blocks, total = [bins[:, rows] for _, rows in padded_blocks(bins.shape[1], MAX_BLOCK_ROWS)], np.zeros(1)
    for done in itertools.count():
        if done < max(forest.rounds, 1):
            last = min(done + 1, forest.rounds)
            total = total + np.hstack([float64(forest.scores)(block, done, last) for block in blocks])
        yield total[:, : bins.shape[1]].copy()


@jax.jit
def _stacked(observe: Program, scores: jax.Array, log_spreads: jax.Array) -> Distribution:
    """The likelihood for each row at each of its log scales, which are (components, rows)."""
    return jax.vmap(jax.vmap(observe.prepared(), (1, 0)), (None, 0))(scores, log_spreads)


@jax.jit
def _mean(observe: Program, scores: jax.Array, log_spread: jax.Array) -> jax.Array:
    """Each row's mean. A distribution with only a log density gives its location, or else its first argument."""

    def mean(scores: jax.Array) -> jax.Array:
        distribution = observe(scores, log_spread)
        if has_mean(distribution):
            return jnp.asarray(distribution.mean)
        return distribution.arguments.get("loc", next(iter(distribution.arguments.values())))

    return jax.vmap(mean, 1)(scores)
