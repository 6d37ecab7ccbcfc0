"""What a boosted regressor predicts: its likelihood at the trees' scores."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows
from bayesml.distributions import Distribution
from bayesml.learners.boosting.bins import Binning
from bayesml.learners.boosting.forest import Forest
from bayesml.learners.boosting.likelihood import Likelihood, has_mean
from bayesml.learners.boosting.spread import OFFSETS, Spread
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.memory import Unsaved
from bayesml.numerics.padding import padded_blocks
from bayesml.numerics.precision import float64
from bayesml.numerics.tracing import Program, trace
from bayesml.posterior.mixture import EqualMixture
from bayesml.posterior.representation import BLOCK, Block, DataContext, Predictor


class Weighted(EqualMixture):
    log_weights: ArrayLike

    def components(self, near: ArrayLike = None) -> tuple[Distribution, ArrayLike]:
        return self.stacked, self.log_weights


@dataclass(frozen=True, eq=False)
class Boosted(Predictor):
    """Everything that a boosted learner has learned."""

    context: DataContext
    binning: Binning
    forest: Forest
    history: dict[str, np.ndarray]  # by round
    likelihood: Likelihood | None = None
    log_spread: float = 0.0  # at which the trees were fitted
    spread: Spread | None = None
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    is_point = True

    def scores(self, X: Rows) -> np.ndarray:
        """As (outputs, rows)."""
        return self.binning.for_blocks(X, self.forest.scores)

    def staged_scores(self, X: Rows) -> Iterator[np.ndarray]:
        bins, total = float64(self.binning.binned)(X), np.zeros(1)
        blocks = [bins[:, rows] for _, rows in padded_blocks(X.shape[0], 2048)]
        for done in range(self.forest.rounds):
            total = total + np.hstack([float64(self.forest.scores)(block, done, done + 1) for block in blocks])
            yield total[:, : X.shape[0]].copy()

    @property
    def _observe(self) -> Program:
        if "observe" not in self._cache:
            assert self.likelihood
            self._cache["observe"] = trace(self.likelihood.observe, self.forest.start, np.zeros(()))
        return self._cache["observe"]

    @float64
    def expected(self, scores: np.ndarray) -> np.ndarray:
        """The likelihood's mean, for each row."""
        blocks = padded_blocks(scores.shape[1], 2**17)
        return np.concatenate(
            [np.asarray(_mean(self._observe, scores[:, rows], self.log_spread))[:count] for count, rows in blocks]
        )

    def _scores_and_spread(self, X: Rows) -> tuple[np.ndarray, np.ndarray]:
        def visit(bins: ArrayLike) -> np.ndarray:
            scores = np.asarray(self.forest.scores(bins))[0]
            return np.array([scores, self.spread.log_scales(bins, scores) if self.spread else 0 * scores])

        found = self.binning.for_blocks(X, visit)
        return found[:1], found[1]

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        scores, log_scales = self._scores_and_spread(X)
        offsets, log_weights = (OFFSETS, self.spread.log_weights) if self.spread else (np.zeros(1), np.zeros(1))
        for count, rows in padded_blocks(X.shape[0], BLOCK // 4 // len(offsets)):
            stacked = _stacked(self._observe, scores[:, rows], offsets[:, None] + log_scales[rows])
            yield Block(Weighted(stacked, (len(rows),), log_weights), rows, count)

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        scores, log_scales = self._scores_and_spread(X)
        for real, rows in padded_blocks(X.shape[0], BLOCK // count):
            shape = count, len(rows)
            offsets = rng.choice(OFFSETS, shape, p=np.exp(self.spread.log_weights)) if self.spread else np.zeros(shape)
            yield Block(
                EqualMixture(_stacked(self._observe, scores[:, rows], offsets + log_scales[rows]), shape[1:]),
                rows,
                real,
            )


@jax.jit
def _stacked(observe: Program, scores: ArrayLike, log_spreads: ArrayLike) -> Distribution:
    return jax.vmap(jax.vmap(observe.prepared(), (1, 0)), (None, 0))(scores, log_spreads)


@jax.jit
def _mean(observe: Program, scores: ArrayLike, log_spread: ArrayLike) -> ArrayLike:
    def mean(scores: ArrayLike) -> ArrayLike:
        distribution = observe(scores, log_spread)
        if has_mean(distribution):
            return jnp.asarray(distribution.mean)
        return distribution.arguments.get("loc", next(iter(distribution.arguments.values())))

    return jax.vmap(mean, 1)(scores)
