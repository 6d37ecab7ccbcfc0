"""What naive Bayes learns before its fit: concentrations by the evidence, and a temperature from left-out rows.

Each is one positive number, found as the mode of its likelihood times a log-normal hyperprior. The evidence of a row
of counts n under Dirichlet(α) is Π αⱼ⁽ⁿʲ⁾ / (Σα)⁽ᴺ⁾, in rising factorials (Minka 2000, "Estimating a Dirichlet
distribution"). The temperature T maximises Σ log softmax(log p(y) + log p(x | y) / T) at the true labels of rows that
were not counted (Guo, Pleiss, Sun and Weinberger 2017, "On calibration of modern neural networks").
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from bayesml.data.dataset import Dataset
from bayesml.data.table import take_rows
from bayesml.errors import NoEstimateError
from bayesml.inference.problem import Problem
from bayesml.models.naive_bayes.conjugate import log_rising
from bayesml.models.naive_bayes.engines import conditioned
from bayesml.models.naive_bayes.features import FeatureFamilies
from bayesml.models.naive_bayes.state import DocumentSizes, NaiveBayesState, count_rows
from bayesml.numerics.shards import place_of, total

# The hyperpriors' sds on the log scale. Two of them span a factor of 55 for a concentration, and 7 for a temperature.
CONCENTRATION_LOG_SD, TEMPERATURE_LOG_SD = 2.0, 1.0
USUAL_DOCUMENT_CONCENTRATION = 100.0  # the hyperprior's median: repeats become common in a text of that many words
LOG_RANGE = 14  # the search covers a factor of a million each way from the hyperprior's median
# It finds the logarithm closely and then rounds it, so that batches and shards, whose sums differ in their last
# digits, learn the very same number.
LOG_TOLERANCE, LOG_DECIMALS = 1e-9, 5
JEFFREYS_COUNT = 0.5  # added to each word of the corpus, so that an unseen word has a share
# The corpus is made of the training documents themselves, so on few of them the evidence trusts it without bound.
MAX_COUNTS_PER_WORD = 2.0
FOLDS = 5  # more would score each row under more nearly all the others, at one more count of the rows each
ENOUGH_ROWS = 4000  # left out, to fix one number to a few percent; further folds are skipped
FOLD_PERIOD = 10**5  # the random assignment to folds repeats after this many rows, so that no shard makes it whole
ROWS_PER_DOUBTFUL_ROW = 10  # roughly: only a row whose class was in doubt says anything about the temperature


def _most_probable(log_likelihood: Callable[[float], float], median: float, log_sd: float) -> float:
    """The most probable positive number, under a log-normal hyperprior that matters only when there is little data."""

    def loss(offset: float) -> float:
        return (offset / log_sd) ** 2 / 2 - log_likelihood(median * np.exp(offset))

    best = minimize_scalar(loss, bounds=(-LOG_RANGE, LOG_RANGE), method="bounded", options={"xatol": LOG_TOLERANCE})
    return float(median * np.exp(best.x.round(LOG_DECIMALS)))


def symmetric_concentration(tables: Sequence[np.ndarray]) -> float:
    """The one concentration of greatest evidence for all the tables, each (classes, levels)."""
    flat = np.concatenate([np.ravel(table, "K") for table in tables])
    values, repeats = np.unique(flat[flat > 0], return_counts=True)
    totals = np.concatenate([table.sum(1) for table in tables])
    widths = np.concatenate([np.full(len(table), table.shape[1]) for table in tables])

    def log_evidence(concentration: float) -> float:
        return repeats @ log_rising(concentration, values) - log_rising(concentration * widths, totals).sum()

    return _most_probable(log_evidence, 1.0, CONCENTRATION_LOG_SD)


def corpus_concentrations(table: np.ndarray) -> np.ndarray:
    """Concentrations in proportion to each word's frequency in the corpus, with a total chosen by the evidence."""
    corpus = table.sum(0) + JEFFREYS_COUNT
    corpus /= corpus.sum()
    classes, words = np.nonzero(table)
    seen, shares, totals = table[classes, words], corpus[words], table.sum(1)

    def log_evidence(strength: float) -> float:
        return log_rising(strength * shares, seen).sum() - log_rising(strength, totals).sum()

    strength = _most_probable(log_evidence, len(corpus), CONCENTRATION_LOG_SD)
    return min(strength, MAX_COUNTS_PER_WORD * len(corpus)) * corpus


def document_concentration(sizes: DocumentSizes) -> float:
    """The concentration s at which documents of these lengths would hold as many distinct words as they do.

    Where every word is rare, a document of n words with k distinct ones has a likelihood of sᵏ / s⁽ⁿ⁾ (Elkan 2006).
    """
    lengths, documents = np.array(list(sizes.by_length.items())).T

    def log_likelihood(concentration: float) -> float:
        return sizes.distinct * np.log(concentration) - documents @ log_rising(concentration, lengths)

    return _most_probable(log_likelihood, USUAL_DOCUMENT_CONCENTRATION, CONCENTRATION_LOG_SD)


def cross_validated_temperature(features: FeatureFamilies, problem: Problem) -> float:
    """The temperature that best predicts each fold of the rows from the others."""
    data, scores = problem.data, []
    first_row, n_rows = place_of(data.n_rows)
    order = problem.rng.permutation(min(n_rows, FOLD_PERIOD))
    fold = order.take(first_row + np.arange(data.n_rows), mode="wrap") % FOLDS
    for number in range(min(FOLDS, n_rows, math.ceil(FOLDS * ENOUGH_ROWS / n_rows))):
        counted = count_rows(features, _subset(data, np.flatnonzero(fold != number)))
        with contextlib.suppress(NoEstimateError):
            scores.append(_log_score(features, problem, counted, _subset(data, np.flatnonzero(fold == number))))
    return _most_probable(lambda value: total(sum((score(value) for score in scores), 0.0)), 1.0, TEMPERATURE_LOG_SD)


def updated_temperature(features: FeatureFamilies, problem: Problem, earlier: NaiveBayesState, before: float) -> float:
    """The temperature after a new batch, which is scored under the earlier rows. They also say how far it may move."""
    score = _log_score(features, problem, earlier, problem.data)
    precision = TEMPERATURE_LOG_SD**-2 + earlier.class_counts.sum() / ROWS_PER_DOUBTFUL_ROW
    return _most_probable(lambda value: total(score(value)), before, precision**-0.5)


def _subset(data: Dataset, rows: np.ndarray) -> Dataset:
    return Dataset(data.schema, take_rows(data.X, rows), data.targets[rows], data.row_weights[rows], data.classes)


def _log_score(
    features: FeatureFamilies, problem: Problem, counted: NaiveBayesState, left_out: Dataset
) -> Callable[[float], float]:
    """The log likelihood of the left-out labels given the counted rows, as a function of the temperature."""
    posterior = conditioned(replace(features, skipped=counted.constant_columns()), None, problem, counted)
    if not left_out.n_rows:
        return lambda temperature: 0.0
    X, y = posterior.read(left_out.X), left_out.targets.astype(int)
    label, evidence, _ = posterior.log_joint(X)
    rows = np.flatnonzero(np.isfinite((label + evidence)[np.arange(len(y)), y]))  # no temperature mends a zero
    evidence, weights = (evidence / posterior.temperature_scale(X))[rows], left_out.row_weights[rows]
    true_labels = np.arange(len(rows)), y[rows]
    return lambda temperature: weights @ log_softmax(label + evidence / temperature, 1)[true_labels]
