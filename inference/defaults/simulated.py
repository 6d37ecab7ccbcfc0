"""Simulated columns and targets, for the ladders in which the truth must be known."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import special

PAIRS, CORRELATION = 5, 0.99  # of dense columns that nearly repeat each other, which a diagonal posterior gets wrong
PAIRED = slice(0, 2 * PAIRS)
WORDS_IN_ROW = 30


def design(kind: str, n_rows: int, n_columns: int, rng: np.random.Generator) -> Any:
    """Correlated pairs of columns, and then others that are "dense", 0/1 "words", or the dummies of "levels"."""
    first, others = rng.normal(size=(n_rows, PAIRS)), n_columns - 2 * PAIRS
    pairs = np.hstack([first, CORRELATION * first + np.sqrt(1 - CORRELATION**2) * rng.normal(size=first.shape)])
    if kind == "dense":
        return np.hstack([pairs, rng.normal(size=(n_rows, others))])
    if kind == "levels":
        columns = rng.permutation(n_rows)[:, None] % others
    else:
        shares = 1 / np.arange(1, others + 1)  # Zipf's law
        columns = rng.choice(others, (n_rows, WORDS_IN_ROW), p=shares / shares.sum())
    rows = np.repeat(np.arange(n_rows), columns.shape[1])
    block = sp.csr_array((np.ones(len(rows)), (rows, columns.ravel())), (n_rows, others)).sign()
    return sp.hstack([sp.csr_array(pairs), block], format="csr")


def observe(task: str, predictor: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Targets, and their expected values. Numbers have a noise of 1, and two classes have one column of logits."""
    if task == "number":
        return rng.normal(predictor), predictor
    if task == "count":
        return rng.poisson(np.exp(predictor)), np.exp(predictor)
    logits = predictor if predictor.ndim == 2 else np.column_stack([np.zeros(len(predictor)), predictor])
    return (logits + rng.gumbel(size=logits.shape)).argmax(1), special.softmax(logits, 1)
