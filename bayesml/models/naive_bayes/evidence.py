"""The concentrations that naive Bayes learns before its fit, by the evidence.

Each is one positive number, found as the mode of its likelihood times a log-normal hyperprior. The evidence of a row
of counts n under Dirichlet(α) is Π αⱼ⁽ⁿʲ⁾ / (Σα)⁽ᴺ⁾, in rising factorials (Minka 2000, "Estimating a Dirichlet
distribution").
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from bayesml.models.naive_bayes.conjugate import log_rising
from bayesml.models.naive_bayes.state import DocumentSizes

CONCENTRATION_LOG_SD = 2.0  # the hyperprior's sd on the log scale: two of them span a factor of 55
USUAL_DOCUMENT_CONCENTRATION = 100.0  # the hyperprior's median: repeats become common in a text of that many words
LOG_RANGE = 14  # the search covers a factor of a million each way from the hyperprior's median
# It finds the logarithm closely and then rounds it, so that batches and shards, whose sums differ in their last
# digits, learn the very same number.
LOG_TOLERANCE, LOG_DECIMALS = 1e-9, 5
JEFFREYS_COUNT = 0.5  # added to each word of the corpus, so that an unseen word has a share
# The corpus is made of the training documents themselves, so on few of them the evidence trusts it without bound.
MAX_COUNTS_PER_WORD = 2.0


def most_probable(log_likelihood: Callable[[float], float], median: float, log_sd: float) -> float:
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

    return most_probable(log_evidence, 1.0, CONCENTRATION_LOG_SD)


def unit_of(table: np.ndarray) -> float:
    """What one occurrence is worth in a table of words, whose entries may be fractions, such as TF-IDF weights.

    Fractions spread less than counts can, which the evidence would take for classes that are all alike. Most words in
    a class occur about once, so the unit is the median entry, where that is under 1.
    """
    seen = table.ravel("K")[table.ravel("K") > 0]
    return min(float(np.median(seen)), 1.0) if len(seen) else 1.0


def corpus_concentrations(table: np.ndarray) -> np.ndarray:
    """Concentrations in proportion to each word's frequency in the corpus, with a total chosen by the evidence."""
    corpus = table.sum(0) + JEFFREYS_COUNT
    corpus /= corpus.sum()
    classes, words = np.nonzero(table)
    seen, shares, totals = table[classes, words], corpus[words], table.sum(1)

    def log_evidence(strength: float) -> float:
        return log_rising(strength * shares, seen).sum() - log_rising(strength, totals).sum()

    strength = most_probable(log_evidence, len(corpus), CONCENTRATION_LOG_SD)
    return min(strength, MAX_COUNTS_PER_WORD * len(corpus)) * corpus


def document_concentration(sizes: DocumentSizes) -> float:
    """The concentration s at which documents of these lengths would hold as many distinct words as they do.

    Where every word is rare, a document of n words with k distinct ones has a likelihood of sᵏ / s⁽ⁿ⁾ (Elkan 2006).
    """
    lengths, documents = np.array(list(sizes.by_length.items())).T

    def log_likelihood(concentration: float) -> float:
        return sizes.distinct * np.log(concentration) - documents @ log_rising(concentration, lengths)

    return most_probable(log_likelihood, USUAL_DOCUMENT_CONCENTRATION, CONCENTRATION_LOG_SD)
