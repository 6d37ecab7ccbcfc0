"""The closed-form posterior of naive Bayes, and its predictions.

The class shares π and each family's parameters θ are independent given the data, so Bayes' rule gives

    log p(y = k | x) = log E[πₖ] + Σ log E[p(x | θₖ)] / T + constant,

with the sum over the families. The temperature T is 1 unless the model is calibrated. MLE and MAP put their estimate
in place of each expectation.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows, Table
from bayesml.errors import warn_at_caller
from bayesml.models.naive_bayes.conjugate import ConjugateFeatures, ConjugateParameters, log_rising
from bayesml.models.naive_bayes.documents import CACHED_ENTRIES, for_runs, lengths_of, presence_of, read_documents
from bayesml.models.naive_bayes.error_bars import ClassProbabilities
from bayesml.models.naive_bayes.features import CLASS_SHARE, MEAN, RATE, WORDS, FeatureFamilies, shares_of
from bayesml.models.naive_bayes.numbers import GaussianColumns, PoissonColumns
from bayesml.models.naive_bayes.priors import ConjugatePriors, read_priors
from bayesml.models.naive_bayes.shares import DirichletShares, LevelShares
from bayesml.models.naive_bayes.state import NaiveBayesState
from bayesml.models.naive_bayes.words import BurstyWordShares, WordShares
from bayesml.numerics.memory import Unsaved
from bayesml.posterior.representation import DRAWS, Arrays, Block, Context, Representation, require_room_for_draws

TABULATING_ENTRIES = 16 * CACHED_ENTRIES  # in a run of the exact predictive, whose tables pay only over many rows
ROUNDING = 1e-12  # sums of fractional counts that are this close, relatively, are a tie

T = TypeVar("T")


class LogJoint(NamedTuple):
    """The two terms of log p(y, x) for each class, before any temperature."""

    label: np.ndarray  # (classes,)
    features: np.ndarray  # (rows, classes)
    impossible: int = 0  # the number of rows that have probability zero in every class


@dataclass(frozen=True, eq=False)
class ConjugatePosterior(Representation):
    """Conjugate priors, updated by sufficient statistics. It stands for their mode if `method` is "mle" or "map"."""

    context: Context
    method: str
    features: FeatureFamilies
    state: NaiveBayesState
    temperature: float | None = None
    draw_shape: tuple[int, int] = DRAWS
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @property
    def is_point(self) -> bool:  # type: ignore[override]
        return self.method in ("mle", "map")

    @cached_property
    def priors(self) -> ConjugatePriors:
        """The numbers of the declared prior."""
        priors = read_priors(self.context.model.prior, self.features, self.context.layout.axes)
        assert priors is not None
        return priors

    @property
    def labels(self) -> DirichletShares:
        """The posterior of the class shares."""
        return DirichletShares(CLASS_SHARE, self.state.class_counts, self.priors.dirichlet[CLASS_SHARE])

    @property
    def families(self) -> dict[str, ConjugateFeatures[Any]]:
        """The posterior of each family of features, by the name of its parameter."""
        if "families" not in self._cache:
            self._cache["families"] = _updated(self.features, self.priors, self.state)
        return self._cache["families"]

    @property
    def parts(self) -> list[ConjugateParameters]:
        """The independent factors of the posterior."""
        return [self.labels, *self.families.values()]

    def _by_name(self, of_part: Callable[[ConjugateParameters], dict[str, T]]) -> dict[str, T]:
        return {name: value for part in self.parts for name, value in of_part(part).items()}

    def estimate(self) -> Arrays:
        return self._by_name(lambda part: part.mode(self.method == "map") if self.is_point else part.mean())

    def sd(self) -> Arrays:
        return {name: each.std() for name, each in self._by_name(lambda part: part.marginals()).items()}

    def quantile(self, probability: float) -> Arrays:
        return {name: each.ppf(probability) for name, each in self._by_name(lambda part: part.marginals()).items()}

    def draws(self) -> Arrays:
        """Independent draws. They follow from the seed, so a saved file need not hold them."""
        if "draws" not in self._cache:
            count, rng = math.prod(self.draw_shape), np.random.default_rng(self.context.seed)
            require_room_for_draws(count * self.context.layout.size)
            drawn = self._by_name(lambda part: part.draw(count, rng))
            self._cache["draws"] = {
                name: each.reshape(self.draw_shape + each.shape[1:]) for name, each in drawn.items()
            }
        return self._cache["draws"]

    def read(self, X: Rows) -> Table | sp.csr_array:
        """The rows in the form that the families score."""
        return read_documents(X) if self.features.has_words else X

    def temperature_scale(self, X: Table | sp.csr_array) -> np.ndarray | float:
        """The factor on each row's temperature: the root of a document's length, counted without repeats if bursty."""
        if not self.features.has_words:
            return 1.0
        return np.sqrt(np.maximum(lengths_of(presence_of(X) if self.features.is_bursty else X), 1))[:, None]

    def log_joint(self, X: Table | sp.csr_array, power: float = 1.0) -> LogJoint:
        """The log posterior mean of each term's probability to this power, or for MLE and MAP its log at the mode."""
        features = np.zeros((X.shape[0], len(self.state.class_counts)))
        if not self.is_point:
            features = sum((family.log_moment(X, power) for family in self.families.values()), features)
            return LogJoint(log_rising(self.labels.concentration, power), features)
        with np.errstate(divide="ignore"):
            label = np.log(self.labels.mode(self.method == "map")[CLASS_SHARE])
        plug_ins = [family.plug_in(X, self.method == "map") for family in self.families.values()]
        features = sum((each.finite for each in plug_ins), features)
        zero_counts = [each.zeros for each in plug_ins if each.zeros is not None]
        if not zero_counts:
            return LogJoint(label, features)
        # As the smoothing vanishes, only the classes with the fewest factors of zero keep any probability.
        zeros = sum(zero_counts, np.where(label > -np.inf, 0, np.inf))
        fewest = zeros.min(1, keepdims=True)
        features = np.where(zeros <= fewest * (1 + ROUNDING), features, -np.inf)
        return LogJoint(label, features, int(np.count_nonzero(fewest)))

    def _logits(self, X: Table | sp.csr_array, power: float) -> np.ndarray:
        logits = np.empty((X.shape[0], len(self.state.class_counts)))

        def fill(rows: slice, part: Table | sp.csr_array) -> int:
            label, features, impossible = self.log_joint(part, power)
            if self.temperature is not None:
                features /= self.temperature * self.temperature_scale(part)
            np.add(label, features, out=logits[rows])
            return impossible

        if self.features.has_words:
            impossible = sum(for_runs(X, fill, CACHED_ENTRIES if self.is_point else TABULATING_ENTRIES))
        else:
            impossible = fill(slice(None), X)
        if impossible:
            warn_at_caller(
                f"{impossible} of {len(logits)} rows have a word or level that gives every class zero probability. "
                'They get the limit of vanishing smoothing. Use method="exact", or MAP under a concentration above 1.'
            )
        return logits

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None, n_samples: int = 0) -> Iterator[Block]:
        rows = self.read(X)
        prediction = ClassProbabilities(self._logits(rows, 1.0), lambda power: self._logits(rows, power), n_samples)
        yield Block(prediction, slice(None), None)

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        """Each row is evidence about the parameters, so rows are simulated one by one, from their exact predictive."""
        return self.predict(X, unseen, n_samples=count)


def _updated(
    features: FeatureFamilies, priors: ConjugatePriors, state: NaiveBayesState
) -> dict[str, ConjugateFeatures[Any]]:
    families: dict[str, ConjugateFeatures[Any]] = {}
    if priors.concentration is not None:
        families[WORDS] = BurstyWordShares(WORDS, state.word_counts(), priors.dirichlet[WORDS], priors.concentration)
    elif features.has_words:
        families[WORDS] = WordShares(WORDS, state.word_counts(), priors.dirichlet[WORDS])
    for column in features.categorical:
        name = shares_of(column)
        families[name] = LevelShares(name, state.tables[name], priors.dirichlet[name], column)
    if state.gaussian and priors.gaussian:
        skipped = set(features.skipped)
        is_used = np.array([column not in skipped for column in features.gaussian])
        families[MEAN] = GaussianColumns(state.gaussian, priors.gaussian, is_used)
    if state.poisson and priors.poisson:
        families[RATE] = PoissonColumns(state.poisson, priors.poisson)
    return families
