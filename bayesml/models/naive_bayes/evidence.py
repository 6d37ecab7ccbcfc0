"""What naive Bayes learns before its fit: concentrations by the evidence, and a temperature from left-out rows."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from bayesml.data.dataset import Dataset
from bayesml.data.table import take_rows
from bayesml.errors import NoEstimateError
from bayesml.inference.problem import Problem
from bayesml.models.naive_bayes import engines as counts
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.models.naive_bayes.shares import log_rising
from bayesml.models.naive_bayes.words import BurstyTally
from bayesml.numerics.shards import place_of, total

FOLDS, ENOUGH_ROWS = 5, 4000


def _most_probable(log_density: Callable[[float], float], usual: float, log_sd: float) -> float:
    """The best positive number, under a log-normal hyperprior that matters only when there is little data."""

    def loss(offset: float) -> float:
        return (offset / log_sd) ** 2 / 2 - log_density(usual * np.exp(offset))

    return float(
        usual * np.exp(minimize_scalar(loss, bounds=(-14, 14), method="bounded", options={"xatol": 1e-9}).x.round(5))
    )


def symmetric_concentration(tables: Sequence[np.ndarray]) -> float:
    """One concentration for all the tables, each (classes, levels)."""
    flat = np.concatenate([np.ravel(table, "K") for table in tables])
    values, repeats = np.unique(flat[flat > 0], return_counts=True)
    totals = np.concatenate([table.sum(1) for table in tables])
    widths = np.concatenate([np.full(len(table), table.shape[1]) for table in tables])
    return _most_probable(lambda a: repeats @ log_rising(a, values) - log_rising(a * widths, totals).sum(), 1.0, 2.0)


def towards_corpus(tally: BurstyTally) -> np.ndarray:
    """Concentrations in proportion to each word's frequency in the whole corpus."""
    table = tally.counts
    corpus = table.sum(0) + 0.5
    corpus /= corpus.sum()
    classes, words = np.nonzero(table)
    seen, shares, totals = table[classes, words], corpus[words], table.sum(1)
    strength = _most_probable(
        lambda m: log_rising(m * shares, seen).sum() - log_rising(m, totals).sum(), len(corpus), 2.0
    )
    return min(strength, 2.0 * len(corpus)) * corpus  # the corpus is these same few documents, which flatters it


def cohesion(tally: BurstyTally) -> float:
    """The concentration at which documents of these lengths would hold as many distinct words as they do."""
    lengths, documents = np.array(list(tally.by_length.items())).T
    distinct = tally.distinct.sum()
    return _most_probable(lambda s: distinct * np.log(s) - documents @ log_rising(s, lengths), 100.0, 2.0)


def temperature(problem: Problem, earlier: ConjugatePosterior | None) -> float:
    """The best for rows that were not counted: a later batch before it joins, or else folds of the first."""
    data = problem.data
    if earlier is not None and earlier.temperature is not None:
        # About a tenth of the earlier rows were uncertain enough to say anything of the temperature.
        usual, log_sd = earlier.temperature, (1 + earlier.labels.counts.sum() / 10) ** -0.5
        scored = [_scores(problem, np.arange(0), np.arange(data.n_rows), earlier)]
    else:
        usual, log_sd, scored = 1.0, 1.0, []
        first_row, n_rows = place_of(data.n_rows)
        fold = problem.rng.permutation(min(n_rows, 10**5)).take(first_row + np.arange(data.n_rows), mode="wrap") % FOLDS
        for number in range(min(FOLDS, n_rows, -(-FOLDS * ENOUGH_ROWS // n_rows))):
            with contextlib.suppress(NoEstimateError):
                scored.append(_scores(problem, np.flatnonzero(fold != number), np.flatnonzero(fold == number)))
    return _most_probable(lambda value: total(sum((score(value) for score in scored), 0.0)), usual, log_sd)


def _scores(
    problem: Problem, counted: np.ndarray, left_out: np.ndarray, earlier: ConjugatePosterior | None = None
) -> Callable[[float], float]:
    """The log likelihood of some rows' labels, as a function of the temperature."""
    data = problem.data
    assert data.y is not None
    weights = data.row_weights
    part = Dataset(data.schema, take_rows(data.X, counted), data.y[counted], weights[counted], data.classes)
    law = counts.conditioned(dataclasses.replace(problem, data=part), earlier)
    if not len(left_out):
        return lambda value: 0.0
    X, y = law.read(take_rows(data.X, left_out)), data.y[left_out].astype(int)
    label, features, _ = law.evidence_for_classes(X)
    is_possible = np.isfinite((label + features)[np.arange(len(y)), y])  # no temperature mends a zero
    features, y, weights = (features / law.growth(X))[is_possible], y[is_possible], weights[left_out][is_possible]
    return lambda value: weights @ log_softmax(label + features / value, 1)[np.arange(len(y)), y] if len(y) else 0.0
