"""Novikoff's bound on the perceptron's mistakes."""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse as sp

from bayesml.errors import NoEstimateError
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.memory import require_room


class MistakeBound(NamedTuple):
    radius: float
    margin: float
    bound: float


def mistake_bound(matrix: Matrix, signs: np.ndarray, has_intercept: bool, separator: Any) -> MistakeBound:
    """An intercept is one more feature, which is always 1."""
    if len(signs) != matrix.shape[0]:
        raise ValueError(f"X has {matrix.shape[0]} rows but y has {len(signs)}.")
    rows = sp.diags_array(signs) @ sp.hstack([sp.csr_array(matrix), np.ones((len(signs), int(has_intercept)))], "csr")
    radius = float(np.sqrt(rows.power(2).sum(1).max()))
    weights = _widest(rows / (radius or 1)) if separator is None else np.asarray(separator, float).ravel()
    if len(weights) != rows.shape[1]:
        wanted = "one for each feature" + ", and then the intercept" * has_intercept
        raise ValueError(f"separator needs {rows.shape[1]} weights ({wanted}); got {len(weights)}.")
    scores = rows @ weights
    if not scores.min() > 0:
        cause = "No hyperplane separates the classes" if separator is None else f"It errs on row {scores.argmin()}"
        raise NoEstimateError(f"The bound needs a separator with a positive margin. {cause}.")
    margin = float(scores.min() / np.linalg.norm(weights))
    return MistakeBound(radius, margin, (radius / margin) ** 2)


def _widest(rows: sp.csr_array) -> np.ndarray:
    """The shortest w with rows · w ≥ 1, by non-negative least squares (Lawson and Hanson, chapter 23)."""
    require_room(16 * np.prod(rows.shape, dtype=float), "Finding the widest separator", "Give one, with separator=.")
    system = np.vstack([rows.T.toarray(), np.ones(rows.shape[0])])
    shares = scipy.optimize.nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=30 * sum(rows.shape))[0]
    return system[:-1] @ shares
