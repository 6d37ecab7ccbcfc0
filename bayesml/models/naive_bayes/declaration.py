"""From an estimator's arguments and its data to a declared naive Bayes model."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from bayesml.data.columns import Column
from bayesml.data.dataset import Dataset
from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.distributions import Dirichlet, Gamma, InverseGamma
from bayesml.inference.methods import Method
from bayesml.inference.problem import Problem
from bayesml.model import Model
from bayesml.models.base import Declaration
from bayesml.models.fading import faded
from bayesml.models.naive_bayes import evidence
from bayesml.models.naive_bayes.calibration import calibrate
from bayesml.models.naive_bayes.columns import learn_column, read_families, require_measurable, with_new_levels
from bayesml.models.naive_bayes.conjugate import less
from bayesml.models.naive_bayes.engines import conditioned
from bayesml.models.naive_bayes.features import CLASS_SHARE, CONCENTRATION, MEAN, RATE, VARIANCE, WORDS, FeatureFamilies
from bayesml.models.naive_bayes.likelihood import NaiveBayesLikelihood
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.models.naive_bayes.priors import MeanGivenVariance, Numbers
from bayesml.models.naive_bayes.sample import RowSample
from bayesml.models.naive_bayes.state import NaiveBayesState, count_rows
from bayesml.models.naive_bayes.stream import ENOUGH_ROWS, lesson_of, run_after
from bayesml.numerics.keys import read_seed
from bayesml.numerics.memory import require_room_for_weights
from bayesml.parameters import Prior

# The priors of numbers are centred on all the classes pooled, so that units do not matter, and are weak.
MEAN_ROWS = 0.1  # what the prior of a class's mean is worth: it lets the mean lie about three sds from the pooled one
VARIANCE_ROWS = 3  # likewise for its variance: the fewest whole rows at which the prior has a mean
RATE_SHAPE = 1.5  # over 1, so that the mode is positive in a class that has only zeros
TABLE_COPIES = 5  # of the table of (classes, features), that a fit and a prediction may hold at once


class NaiveBayesSettings(Protocol):
    """The arguments that all the naive Bayes estimators take, as the user gave them."""

    prior: Any
    class_prior: Any
    calibrate: bool | str
    random_state: Any


def declare(
    settings: NaiveBayesSettings,
    features: FeatureFamilies,
    data: Dataset,
    method: Method,
    earlier: ConjugatePosterior | None,
    half_life: float | None,
) -> Declaration:
    """The model for these rows and any earlier batches, with the statistics from which its prior was learned."""
    require_room_for_weights(data.n_features, data.n_classes, TABLE_COPIES)
    if not features.has_words:
        data = replace(data, schema=features.with_axes(data.schema))
    before = earlier.state.widened(earlier.context, data, features) if earlier else None
    if half_life:
        data, kept = faded(data, half_life)
        before = before and before.faded(kept)
    with np.errstate(over="ignore", invalid="ignore"):
        batch = count_rows(features, data)
        state = batch.joined(before) if before else batch
        if state.gaussian:
            columns, n, average, squares = state.gaussian.overall()
            require_measurable(data.table, columns, average[0], squares[0] / np.maximum(n[0], 1))
    features = replace(features, skipped=state.constant_columns())  # a column that never varied says nothing
    likelihood = NaiveBayesLikelihood(data.schema, features)
    model = Model(_prior(settings, features, state, method), likelihood)
    if not _is_calibrated(settings, method):
        return Declaration(model, data, state)
    posterior = conditioned(features, Problem(model, data, method, read_seed(settings.random_state)), state)
    sample, run = RowSample.of(features, data), run_after(before.run if before else None, batch.class_counts)
    lesson = lesson_of(batch.class_counts, run, state.class_counts, before.past_loss if before else None)
    scores, sizes = _left_out_scores(posterior, sample, _is_auto(settings.prior))
    temperature, correction, loss = calibrate(scores, sizes, sample.y, sample.represented(batch.class_counts), lesson)
    likelihood = replace(likelihood, temperature=temperature, correction=correction)
    knows_little = loss.weight < min(ENOUGH_ROWS, state.class_counts.sum() / 4)  # or, early on, a quarter of the rows
    if knows_little and earlier and earlier.temperature and not earlier.correction:  # a file may hold that alone
        likelihood = replace(likelihood, temperature=earlier.temperature, correction=None)
    return Declaration(replace(model, likelihood=likelihood), data, replace(state, past_loss=loss, run=run))


def _left_out_scores(
    posterior: ConjugatePosterior, sample: RowSample, is_prior_learned: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The scores and sizes of the sample's rows, each left out of the posterior in turn."""
    rows, state = sample.left_out(posterior.context.schema.table_columns), posterior.state
    if posterior.features.is_bursty and is_prior_learned and not posterior.is_point:
        # That prior is linear in the counts of the corpus, so a document leaves it too. A class's only document stays:
        # the prior is then all that is left of its class, which would lose by construction.
        slope = np.ptp(posterior.context.model.prior[WORDS].concentration) / (np.ptp(state.word_counts().sum(0)) or 1)
        has_others = less(state.class_counts[rows.y], rows.weights) > 0
        rows = rows._replace(in_prior=slope * rows.weights * has_others)
    scores, sizes = np.empty((0, len(state.class_counts))), np.empty(0)
    if len(rows.y) or posterior.features.has_words:  # words take sums over all shards, in which an empty one joins
        scores, sizes = posterior.left_out(rows)
    return sample.from_all_shards(scores), sample.from_all_shards(sizes)


def _is_calibrated(settings: NaiveBayesSettings, method: Method) -> bool:
    if isinstance(settings.calibrate, bool | np.bool_):
        return bool(settings.calibrate)
    if not _is_auto(settings.calibrate):
        raise ValueError(f'calibrate must be "auto", True or False; got {settings.calibrate!r}.')
    return _is_auto(settings.prior) and method.name not in ("mle", "map")


def _is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "auto"


def _prior(settings: NaiveBayesSettings, features: FeatureFamilies, state: NaiveBayesState, method: Method) -> Prior:
    axes = features.parameter_axes
    class_concentration = _concentration(settings.class_prior, "class_prior", method)
    prior: dict[str, Any] = {CLASS_SHARE: Dirichlet(class_concentration, shape=axes[CLASS_SHARE])}
    if state.tables:
        concentration = _concentration(settings.prior, "prior", method, functools.partial(_learned_smoothing, state))
        prior |= {name: Dirichlet(concentration, shape=axes[name]) for name in state.tables}
    if state.sizes:
        prior[CONCENTRATION] = evidence.document_concentration(state.sizes)
    if state.gaussian:
        _, n, average, squares = state.gaussian.overall()
        variance = np.divide(squares, n, out=np.ones(n.shape), where=squares > 0)[0]
        shape = VARIANCE_ROWS / 2
        prior[VARIANCE] = InverseGamma(shape, (shape - 1) * variance, shape=axes[VARIANCE])
        prior[MEAN] = MeanGivenVariance(average[0], MEAN_ROWS)
    if state.poisson:
        pooled_rate = (state.poisson.events.sum(0) + 1) / (state.poisson.n.sum(0) + 1)  # positive even with no events
        prior[RATE] = Gamma(RATE_SHAPE, RATE_SHAPE / pooled_rate, shape=axes[RATE])
    return prior


def _concentration(given: Any, argument: str, method: Method, learn: Callable[[], Numbers] | None = None) -> Numbers:
    """The Dirichlet concentration that an argument asks for. "auto" needs a way to `learn` the smoothing."""
    if isinstance(given, Dirichlet):
        return np.asarray(given.concentration)
    if isinstance(given, str) and given == "uniform":
        return 1.0
    if not (_is_auto(given) and learn):
        raise ValueError(f"{argument} must be a bm.Dirichlet, such as bm.Dirichlet(1); got {given!r}.")
    if method.name == "mle":
        return 1.0
    return learn() + 1 if method.name == "map" else learn()  # the mode smooths by one count less than the mean


def _learned_smoothing(state: NaiveBayesState) -> Numbers:
    if WORDS not in state.tables:
        return evidence.symmetric_concentration(list(state.tables.values()))
    table = state.word_counts()
    unit = evidence.unit_of(table)
    table = table if unit == 1 else table / unit
    return unit * (evidence.corpus_concentrations(table) if state.sizes else evidence.symmetric_concentration([table]))


def table_schema(families: Any, earlier: ConjugatePosterior | None, source: Source, rows: np.ndarray | None) -> Schema:
    """How to read each column of a table. A later batch keeps the earlier reading, and may add levels."""
    if source.cells is None:
        if not isinstance(source.matrix, np.ndarray) or source.matrix.ndim != 2:
            raise ValueError("X must be a table or a dense 2-D array. For sparse counts, use MultinomialNaiveBayes.")
        source = source.by_column()
    before, settled = (earlier.context.schema, _settled_columns(earlier)) if earlier else (_plain_schema(source), {})
    if before.times is not None:  # a column of blanks may turn out to hold dates
        unsettled = [name for name in source.times if name not in settled and name not in before.times]
        before = replace(before, times=(*before.times, *unsettled))
    cells = {name: values if rows is None else values[rows] for name, values in before.named_cells(source).items()}
    if nested := [name for name, values in cells.items() if values.ndim != 1]:
        raise ValueError(f"Column {nested[0]!r} must hold one value for each row.")
    given = read_families(families, list(cells), before.is_positional)
    columns = [
        with_new_levels(settled[name], values, before.categories_in(source, name))
        if name in settled
        else learn_column(name, values, given.get(name), before.categories_in(source, name))
        for name, values in cells.items()
    ]
    return Schema(tuple(columns), is_positional=before.is_positional, times=before.times)


def _plain_schema(source: Source) -> Schema:
    """The source's columns, before anything is known of their types."""
    return Schema(tuple(map(Column, source.cells or ())), is_positional=source.positional)


def _settled_columns(earlier: ConjugatePosterior) -> dict[Hashable, Column]:
    """The columns whose type is known. One that has held only blanks may still turn out to be numbers or levels."""
    numbers = earlier.state.gaussian
    blank = [name for name, n in zip(numbers.columns, numbers.n.sum(0), strict=True) if not n] if numbers else []
    columns = earlier.context.schema.table_columns
    return {column.name: column for column in columns if column.levels != () and column.name not in blank}
