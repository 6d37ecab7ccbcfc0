"""What naive Bayes learns before its fit: concentrations by the evidence, and a temperature from left-out rows."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from bayesml.core.dataset import Dataset
from bayesml.core.errors import NoEstimateError
from bayesml.core.table import Rows, take_rows
from bayesml.inference import counts
from bayesml.inference.problem import Problem
from bayesml.posterior.counts.law import CountsLaw
from bayesml.posterior.counts.shares import log_rising
from bayesml.posterior.counts.words import BurstyTally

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
    return strength * corpus


def cohesion(tally: BurstyTally) -> float:
    """The concentration at which documents of these lengths would hold as many distinct words as they do."""
    lengths, documents = np.array(list(tally.by_length.items())).T
    distinct = tally.distinct.sum()
    return _most_probable(lambda s: distinct * np.log(s) - documents @ log_rising(s, lengths), 100.0, 2.0)


def temperature(problem: Problem) -> float:
    """From fits that each leave out a fifth of the rows, as many as it takes to score a few thousand."""
    data, scored = problem.data, []
    assert data.y is not None
    weights, fold = (
        np.ones(data.n_rows) if data.weights is None else data.weights,
        problem.rng.permutation(data.n_rows) % FOLDS,
    )
    for number in range(min(FOLDS, data.n_rows, -(-FOLDS * ENOUGH_ROWS // data.n_rows))):
        kept, left_out = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
        part = Dataset(data.schema, take_rows(data.X, kept), data.y[kept], weights[kept], data.classes)
        try:
            law = counts.fit(dataclasses.replace(problem, data=part)).law
        except NoEstimateError:
            continue
        assert isinstance(law, CountsLaw)
        scored.append(left_out_scores(law, take_rows(data.X, left_out), data.y[left_out], weights[left_out]))
    return best_temperature(*map(np.concatenate, zip(*scored, strict=True))) if scored else 1.0


def left_out_scores(law: CountsLaw, X: Rows, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    X = law.read(X)
    label, features, _ = law.evidence_for_classes(X)
    return label + np.zeros(features.shape), features / law.growth(X), y.astype(int), weights


def best_temperature(
    label: np.ndarray, features: np.ndarray, y: np.ndarray, weights: np.ndarray, usual: float = 1.0, log_sd: float = 1.0
) -> float:
    rows = np.flatnonzero(np.isfinite((label + features)[np.arange(len(y)), y]))  # no temperature mends a zero

    def log_likelihood(temperature: float) -> float:
        logits = label[rows] + features[rows] / temperature
        return weights[rows] @ (logits[np.arange(len(rows)), y[rows]] - logsumexp(logits, 1))

    return _most_probable(log_likelihood, usual, log_sd)
