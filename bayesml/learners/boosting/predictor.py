"""A fitted sum of trees, and what it predicts: its likelihood at the trees' scores."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows
from bayesml.distributions import Distribution
from bayesml.learners.boosting.bins import MAX_BLOCK_ROWS, Binning
from bayesml.learners.boosting.forest import Forest
from bayesml.learners.boosting.likelihood import BoostingLikelihood, has_mean
from bayesml.learners.boosting.spread import OFFSETS, Spread
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.memory import Unsaved
from bayesml.numerics.padding import padded_blocks
from bayesml.numerics.precision import float64
from bayesml.numerics.tracing import Program, trace
from bayesml.posterior.mixture import EqualMixture
from bayesml.posterior.representation import BLOCK, Block, DataContext, Predictor

MEAN_ROWS = 2**17  # in one call for the mean, which bounds its memory and the padding of the last call
MIXTURE_BLOCK = BLOCK // 4  # rows by components, since each component holds several arguments


class ScaleMixture(EqualMixture):
    """A likelihood at several scales, with the same weights for every row."""

    log_weights: Array

    def components(self, near: ArrayLike | None = None) -> tuple[Distribution, jax.Array]:
        return self.stacked, jnp.asarray(self.log_weights)


@dataclass(frozen=True, eq=False)
class Boosted(Predictor):
    """Everything that a boosted learner has learned."""

    context: DataContext
    binning: Binning
    forest: Forest
    history: dict[str, np.ndarray]  # by round
    likelihood: BoostingLikelihood | None = None
    log_spread: float = 0.0  # at which the trees were fitted
    spread: Spread | None = None
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    is_point = True

    def scores(self, X: Rows) -> np.ndarray:
        """The sum of all the trees, as (outputs, rows)."""
        return self.binning.for_blocks(X, self.forest.scores)

    def staged_scores(self, X: Rows) -> Iterator[np.ndarray]:
        """The sum of the trees after each round, as (outputs, rows)."""
        bins, total = float64(self.binning.binned)(X), np.zeros(1)
        blocks = [bins[:, rows] for _, rows in padded_blocks(bins.shape[1], MAX_BLOCK_ROWS)]
        for done in range(self.forest.rounds):
            total = total + np.hstack([float64(self.forest.scores)(block, done, done + 1) for block in blocks])
            yield total[:, : bins.shape[1]].copy()

    @property
    def _observe(self) -> Program:
        """The likelihood of one row as a program of its scores and log scale, traced once."""
        if "observe" not in self._cache:
            assert self.likelihood
            self._cache["observe"] = trace(self.likelihood.observe, self.forest.start, np.zeros(()))
        return self._cache["observe"]

    @float64
    def expected(self, scores: np.ndarray) -> np.ndarray:
        """The likelihood's mean, for each row."""
        blocks = padded_blocks(scores.shape[1], MEAN_ROWS)
        return np.concatenate(
            [np.asarray(_mean(self._observe, scores[:, rows], self.log_spread))[:count] for count, rows in blocks]
        )

    def _scores_and_spread(self, X: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The scores as (1, rows), and each row's log scale."""

        def visit(bins: jax.Array) -> np.ndarray:
            scores = np.asarray(self.forest.scores(bins))[0]
            return np.array([scores, self.spread.log_scales(bins, scores) if self.spread else 0 * scores])

        found = self.binning.for_blocks(X, visit)
        return found[:1], found[1]

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        scores, log_scales = self._scores_and_spread(X)
        offsets, log_weights = (OFFSETS, self.spread.log_weights) if self.spread else (np.zeros(1), np.zeros(1))
        for count, rows in padded_blocks(len(log_scales), MIXTURE_BLOCK // len(offsets)):
            stacked = _stacked(self._observe, scores[:, rows], offsets[:, None] + log_scales[rows])
            yield Block(ScaleMixture(stacked, (len(rows),), log_weights), rows, count)

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        scores, log_scales = self._scores_and_spread(X)
        for real, rows in padded_blocks(len(log_scales), BLOCK // count):
            shape = count, len(rows)
            offsets = rng.choice(OFFSETS, shape, p=np.exp(self.spread.log_weights)) if self.spread else np.zeros(shape)
            stacked = _stacked(self._observe, scores[:, rows], offsets + log_scales[rows])
            yield Block(EqualMixture(stacked, shape[1:]), rows, real)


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
