"""The fitted naive Bayes model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows
from bayesml.distributions import Categorical, Distribution
from bayesml.distributions.supports import Shape
from bayesml.errors import warn_at_caller
from bayesml.models.naive_bayes.conjugate import Conjugate
from bayesml.models.naive_bayes.error_bars import POWERS, over_probability_draws
from bayesml.models.naive_bayes.likelihood import SHARE, WORDS
from bayesml.models.naive_bayes.products import RUN, for_runs
from bayesml.models.naive_bayes.shares import Shares, log_rising
from bayesml.models.naive_bayes.words import Words, read_documents
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.quantiles import quantiles_of
from bayesml.numerics.threads import in_parallel
from bayesml.posterior.mixture import PredictiveMixture
from bayesml.posterior.representation import DRAWS, Arrays, Block, Context, Representation, require_room_for_draws


class ClassScores(PredictiveMixture):
    """Class probabilities that are known exactly. Their spread is worked out only when asked for."""

    logits: np.ndarray
    moments: Callable[[], list[np.ndarray]]
    n_samples: int = 0

    @property
    def shape(self) -> Shape:
        return self.logits.shape[:1]

    def components(self, near: ArrayLike = None) -> tuple[Distribution, ArrayLike]:
        return Categorical(logits=self.logits[None]), np.zeros(1)

    def mean(self) -> ArrayLike:
        if self.logits.size < 2**17:
            return softmax(self.logits, 1)
        probabilities = np.empty_like(self.logits)
        runs = [slice(start, start + 2048) for start in range(0, len(probabilities), 2048)]
        in_parallel(lambda rows: np.copyto(probabilities[rows], softmax(self.logits[rows], 1)), runs)
        return probabilities

    def log_density(self, y: ArrayLike) -> ArrayLike:
        return np.sum(log_softmax(self.logits, 1), 1, where=y[:, None] == np.arange(self.logits.shape[1]))

    def mean_variance(self) -> ArrayLike:
        return np.concatenate(over_probability_draws(lambda draws: draws.var(-1), *self.moments()))

    def mean_quantiles(self, probabilities: np.ndarray) -> ArrayLike:
        return np.hstack(over_probability_draws(lambda draws: quantiles_of(draws, probabilities), *self.moments()))

    def sample(self, key: ArrayLike) -> ArrayLike:
        uniforms = np.random.default_rng(key).random((len(self.logits), self.n_samples))
        return sum(uniforms > end[:, None] for end in np.cumsum(self.mean(), 1).T[:-1]) + 0 * uniforms


@dataclass(frozen=True, eq=False)
class ConjugatePosterior(Representation):
    context: Context
    method: str
    labels: Shares
    families: dict[str, Conjugate]
    tallies: dict[str, Any]  # the statistics alone, from which a later batch goes on
    temperature: float | None

    @property
    def is_point(self) -> bool:  # type: ignore[override]
        return self.method in ("mle", "map")

    def _gathered(self, part: Callable[[Conjugate], dict[str, Any]]) -> dict[str, Any]:
        return {
            name: value for family in (self.labels, *self.families.values()) for name, value in part(family).items()
        }

    def estimate(self) -> Arrays:
        return self._gathered(lambda family: family.mode(self.method == "map") if self.is_point else family.mean())

    def sd(self) -> Arrays:
        return {name: marginal.std() for name, marginal in self._gathered(lambda f: f.marginals()).items()}

    def quantile(self, probability: float) -> Arrays:
        return {name: marginal.ppf(probability) for name, marginal in self._gathered(lambda f: f.marginals()).items()}

    def draws(self) -> Arrays:
        require_room_for_draws(math.prod(DRAWS) * self.context.layout.size)
        rng = np.random.default_rng(self.context.seed)
        drawn = self._gathered(lambda family: family.draw(math.prod(DRAWS), rng))
        return {name: value.reshape(DRAWS + value.shape[1:]) for name, value in drawn.items()}

    def read(self, X: Rows) -> Rows:
        return read_documents(X) if WORDS in self.families else X

    def growth(self, X: Rows) -> np.ndarray | float:
        """A document's temperature grows as the root of its length."""
        words = self.families.get(WORDS)
        return np.sqrt(np.maximum(words.lengths(X), 1))[:, None] if isinstance(words, Words) else 1.0

    def evidence_for_classes(self, X: Rows, power: float = 1.0) -> tuple[np.ndarray, np.ndarray, int]:
        """The log joint in two parts, the label's and the features', and how many rows no class could have made."""
        features = np.zeros((X.shape[0], len(self.labels.counts)))
        if not self.is_point:
            return (
                log_rising(self.labels.concentration, power),
                sum((f.log_moment(X, power) for f in self.families.values()), features),
                0,
            )
        with np.errstate(divide="ignore"):
            label = np.log(self.labels.mode(self.method == "map")[SHARE])
        zeros = np.where(label > -np.inf, 0, np.inf)
        for family in self.families.values():
            scores, vanishing = family.plug_in(X, self.method == "map")
            features, zeros = features + scores, zeros + vanishing
        if zeros.ndim == 1:
            return label, features, 0
        fewest = zeros.min(1, keepdims=True)
        return label, np.where(zeros <= fewest * (1 + 1e-12), features, -np.inf), int(np.count_nonzero(fewest))

    def _log_joint(self, X: Rows, power: float) -> np.ndarray:
        logits = np.empty((X.shape[0], len(self.labels.counts)))

        def fill(rows: slice, part: Rows) -> int:
            label, features, impossible = self.evidence_for_classes(part, power)
            np.add(
                label,
                features if self.temperature is None else features / (self.temperature * self.growth(part)),
                out=logits[rows],
            )
            return impossible

        # The exact predictive tabulates its terms, which pays only over many rows.
        counted = (
            for_runs(X, fill, RUN if self.is_point else 16 * RUN) if WORDS in self.families else [fill(slice(None), X)]
        )
        if impossible := sum(counted):
            warn_at_caller(
                f"{impossible} of {len(logits)} rows have a word or level that gives every class zero probability. "
                'They get the limit of vanishing smoothing. Use method="exact", or MAP under a concentration above 1.'
            )
        return logits

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None, n_samples: int = 0) -> Iterator[Block]:
        X = self.read(X)
        logits = self._log_joint(X, 1.0)
        scores = ClassScores(logits, lambda: [logits if t == 1 else self._log_joint(X, t) for t in POWERS], n_samples)
        yield Block(scores, slice(None), None)

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        """Each row is evidence about the parameters, so rows are simulated one by one, from their exact predictive."""
        return self.predict(X, unseen, n_samples=count)
