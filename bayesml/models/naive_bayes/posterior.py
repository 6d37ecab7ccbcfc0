"""The closed-form posterior of naive Bayes, and its predictions.

The class shares π and each family's parameters θ are independent given the data, so Bayes' rule gives

    log p(y = k | x) = log E[πₖ] + Σ log E[p(x | θₖ)] + constant,

with the sum over the families. MLE and MAP put their estimate in place of each expectation. A calibration tempers the
sum. For the error bars it divides the sum's variance by the temperature T, and not by T²: a feature that is copied T
times has T independent parameters in this model, which make T times the variance of one.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.stats import loggamma

from bayesml.data.schema import Unseen
from bayesml.data.table import Rows, Table
from bayesml.errors import warn_at_caller
from bayesml.models.naive_bayes import features as names
from bayesml.models.naive_bayes.calibration import Correction, tempering
from bayesml.models.naive_bayes.conjugate import ROUNDING, ConjugateFeatures, ConjugateParameters, LeftOut, log_rising
from bayesml.models.naive_bayes.documents import CACHED_ENTRIES, for_runs, lengths_of, presence_of, read_documents
from bayesml.models.naive_bayes.error_bars import ClassProbabilities
from bayesml.models.naive_bayes.numbers import GaussianColumns, PoissonColumns
from bayesml.models.naive_bayes.shares import BurstyWordShares, DirichletShares, LevelShares, WordShares
from bayesml.models.naive_bayes.state import NaiveBayesState
from bayesml.numerics.memory import Unsaved
from bayesml.posterior.draws import Draws
from bayesml.posterior.predictive import collect
from bayesml.posterior.representation import Arrays, Block, ClosedForm, Context

TABULATING_ENTRIES = 16 * CACHED_ENTRIES  # in a run of the exact predictive, whose tables pay only over many rows
LEAST_RANKED = 256  # joint draws, however few are asked for, so that a rank is a fine enough uniform number
DRAWN_AT_ONCE = 2**23  # numbers in the parameters of the draws that are held together: 64 MiB


class LogJoint(NamedTuple):
    """The two terms of log p(y, x) for each class, before any temperature."""

    label: np.ndarray  # (classes,)
    features: np.ndarray  # (rows, classes)
    impossible: int = 0  # the number of rows that have probability zero in every class


@dataclass(frozen=True, eq=False)
class ConjugatePosterior(ClosedForm):
    """Conjugate priors, updated by sufficient statistics. It stands for their mode if `method` is "mle" or "map"."""

    context: Context
    method: str
    features: names.FeatureFamilies
    state: NaiveBayesState
    temperature: float | None = None
    correction: Correction | None = None
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @property
    def is_point(self) -> bool:
        return self.method in ("mle", "map")

    @property
    def labels(self) -> DirichletShares:
        """The posterior of the class shares."""
        prior = self.context.model.prior[names.CLASS_SHARE]
        return DirichletShares(self.method, names.CLASS_SHARE, self.state.class_counts, prior.concentration)

    @property
    def families(self) -> dict[str, ConjugateFeatures]:
        """The posterior of each family of features, by the name of its parameter."""
        if "families" not in self._cache:
            self._cache["families"] = dict(self._updated_priors())
        return self._cache["families"]

    def _updated_priors(self) -> Iterator[tuple[str, ConjugateFeatures]]:
        method, features, state, prior = self.method, self.features, self.state, self.context.model.prior
        if features.has_words:
            words = method, names.WORDS, state.word_counts(), prior[names.WORDS].concentration
            if features.is_bursty:
                yield names.WORDS, BurstyWordShares(*words, prior[names.CONCENTRATION], state.word_scale())
            else:
                yield names.WORDS, WordShares(*words)
        for column in features.categorical:
            name = names.shares_of(column)
            yield name, LevelShares(method, name, state.tables[name], prior[name].concentration, column)
        if state.gaussian:
            mean, variance, skipped = prior[names.MEAN], prior[names.VARIANCE], set(features.skipped)
            numbers = mean.loc, mean.strength, variance.concentration, variance.rate
            is_used = np.array([column not in skipped for column in features.gaussian])
            yield names.MEAN, GaussianColumns(method, state.gaussian, numbers, is_used)
        if state.poisson:
            rate = prior[names.RATE]
            yield names.RATE, PoissonColumns(method, state.poisson, (rate.concentration, rate.rate))

    @property
    def parts(self) -> list[ConjugateParameters]:
        """The independent factors of the posterior."""
        return [self.labels, *self.families.values()]

    def _by_name[T](self, of_part: Callable[[ConjugateParameters], dict[str, T]]) -> dict[str, T]:
        return {name: value for part in self.parts for name, value in of_part(part).items()}

    def estimate(self) -> Arrays:
        return self._by_name(lambda part: part.estimate())

    def sd(self) -> Arrays:
        return {name: each.std() for name, each in self._by_name(lambda part: part.marginals()).items()}

    def quantile(self, probability: float) -> Arrays:
        return {name: each.ppf(probability) for name, each in self._by_name(lambda part: part.marginals()).items()}

    def sample_parameters(self, count: int, rng: np.random.Generator) -> Arrays:
        return self._by_name(lambda part: part.draw(count, rng))

    def read(self, X: Rows) -> Table | sp.csr_array:
        """The rows in the form that the families score."""
        return read_documents(X) if self.features.has_words else X

    def _log_label(self, power: float) -> np.ndarray:
        if not self.is_point:
            return log_rising(self.labels.concentration, power)
        with np.errstate(divide="ignore"):
            return np.log(self.labels.mode()[names.CLASS_SHARE])

    def log_joint(self, X: Table | sp.csr_array, power: float = 1.0) -> LogJoint:
        """The log posterior mean of each term's probability to this power, or for MLE and MAP its log at the mode."""
        label, features = self._log_label(power), np.zeros((X.shape[0], len(self.state.class_counts)))
        if not self.is_point:
            return LogJoint(label, sum((family.log_moment(X, power) for family in self.families.values()), features))
        plug_ins = [family.plug_in(X) for family in self.families.values()]
        features = sum((each.finite for each in plug_ins), features)
        zero_counts = [each.zeros for each in plug_ins if each.zeros is not None]
        if not zero_counts:
            return LogJoint(label, features)
        # As the smoothing vanishes, only the classes with the fewest factors of zero keep any probability.
        zeros = sum(zero_counts, np.where(label > -np.inf, 0, np.inf))
        fewest = zeros.min(1, keepdims=True)
        features = np.where(zeros <= fewest * (1 + ROUNDING), features, -np.inf)
        return LogJoint(label, features, int(np.count_nonzero(fewest)))

    def left_out(self, rows: LeftOut) -> tuple[np.ndarray, np.ndarray]:
        """log p(x | y) as (rows, classes), and each row's size, as if the row had not been counted.

        The priors' learned concentrations, centres and scales stay as they are.
        """
        X, families = rows.X, self.families.values()
        for family in families:
            X = family.as_if_new(rows._replace(X=X))
        scores = self.log_joint(X).features + sum(family.log_others(X, rows) for family in families)
        scores[np.arange(len(scores)), rows.y] = sum(family.log_left_out(X, rows) for family in families)
        return scores, self.sizes(X)

    def sizes(self, X: Table | sp.csr_array) -> np.ndarray:
        """How many terms each row's log likelihood has: its cells, its words, or if bursty its distinct words."""
        if isinstance(X, Table):
            return np.asarray(self.features.cells_present(X))
        return lengths_of(presence_of(X) if self.features.is_bursty else X)

    def _log_joint_in_runs(self, X: Table | sp.csr_array, power: float) -> LogJoint:
        """The `log_joint`, on all cores, with a warning for any impossible rows."""
        features = np.empty((X.shape[0], len(self.state.class_counts)))

        def fill(rows: slice, part: Table | sp.csr_array) -> int:
            _, features[rows], impossible = self.log_joint(part, power)
            return impossible

        if self.features.has_words:
            impossible = sum(for_runs(X, fill, CACHED_ENTRIES if self.is_point else TABULATING_ENTRIES))
        else:
            impossible = fill(slice(None), X)
        if impossible:
            warn_at_caller(
                f"{impossible} of {len(features)} rows have a word or level that gives every class zero probability. "
                'They get the limit of vanishing smoothing. Use method="exact", or MAP under a concentration above 1.'
            )
        return LogJoint(self._log_label(power), features, impossible)

    def predict(self, X: Rows, unseen: Unseen, n_rows: int | None = None) -> Iterator[Block]:
        yield Block(self._probabilities(X), slice(None), None)

    def _probabilities(self, X: Rows, n_samples: int = 0, rng: np.random.Generator | None = None) -> ClassProbabilities:
        rows = self.read(X)
        label, scores, _ = self._log_joint_in_runs(rows, 1.0)
        rule, calibrated = None, scores
        if self.temperature is not None:
            rule = tempering(self.features, self.temperature, self.correction, self.sizes(rows))
            calibrated = np.asarray(rule.apply(scores))

        def log_moment(power: float) -> np.ndarray:
            label, features, _ = self._log_joint_in_runs(rows, power)
            if rule:  # the part that is linear in the power is the prediction, and the rest is its spread
                features = power * calibrated + (features - power * scores) / np.expand_dims(rule.temperature, 1)
            if self.correction:
                features += power * (power - 1) / 2 * self.correction.variance(calibrated, self.sizes(rows))
            return label + features

        def drivers() -> tuple[np.ndarray, np.ndarray]:
            assert rng is not None
            count = max(n_samples, LEAST_RANKED)
            temperature = np.reshape(rule.temperature if rule else 1, (-1, 1, 1))
            drawn = self._drawn_scores(X, count, rng) / np.sqrt(temperature)
            drawn += loggamma(self.labels.concentration).rvs((count, len(label)), rng).T  # shares, up to their sum
            if self.correction:  # the calibration's own error is the same for all the rows
                sd = np.sqrt(self.correction.variance(calibrated, self.sizes(rows)))
                drawn += sd[..., None] * rng.standard_normal(drawn.shape[1:])
            return drawn, rng.random(count)

        return ClassProbabilities(label + calibrated, log_moment, n_samples, drivers)

    def _drawn_scores(self, X: Rows, count: int, rng: np.random.Generator) -> np.ndarray:
        """log p(x | y, θ) plus a constant, as (rows, classes, draws of θ). A large θ is drawn a few at a time."""
        size, parts = min(max(DRAWN_AT_ONCE // self.context.layout.size, 1), count), []
        likelihood = replace(self.context.model.likelihood, temperature=None, correction=None)  # type: ignore[type-var]
        context = replace(self.context, model=replace(self.context.model, likelihood=likelihood))
        for _ in range(0, count, size):
            drawn = self.sample_parameters(size, rng)
            drawn[names.CLASS_SHARE][:] = 1 / len(self.state.class_counts)
            draws = Draws(context, {name: values[None] for name, values in drawn.items()})
            parts.append(collect(draws.predict(X, {}), lambda mixture: np.moveaxis(mixture.stacked.log_joint, 0, -1)))
        return np.concatenate(parts, -1)[..., :count]

    def simulate(
        self, X: Rows, unseen: Unseen, count: int, rng: np.random.Generator, n_rows: int | None
    ) -> Iterator[Block]:
        """Each row is evidence about the parameters, so rows are simulated one by one, from their exact predictive."""
        yield Block(self._probabilities(X, count, rng), slice(None), None)
