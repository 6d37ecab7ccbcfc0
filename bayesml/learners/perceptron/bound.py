"""Novikoff's (1962) bound on the perceptron's mistakes.

If every row has ‖x‖ ≤ R, and some unit vector w has y w·x ≥ γ > 0 for every row, then there are at most (R / γ)².
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.sparse as sp

from bayesml.errors import NoEstimateError
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.memory import require_room

STEPS_PER_UNKNOWN = 30  # ten times SciPy's limit for non-negative least squares, as room for narrow margins


class MistakeBound(NamedTuple):
    """The rows' greatest length R, a separator's margin γ, and the most mistakes that they allow, (R / γ)²."""

    radius: float
    margin: float
    bound: float


def mistake_bound(matrix: Matrix, signs: np.ndarray, has_intercept: bool, separator: Any) -> MistakeBound:
    """The bound for a user's separator, or else the widest. An intercept is one more feature, which is always 1."""
    if len(signs) != matrix.shape[0]:
        raise ValueError(f"X has {matrix.shape[0]} rows but y has {len(signs)}.")
    rows = sp.diags_array(signs) @ sp.hstack([sp.csr_array(matrix), np.ones((len(signs), int(has_intercept)))], "csr")
    radius = float(np.sqrt(rows.power(2).sum(1).max()))
    weights = _widest(rows / (radius or 1)) if separator is None else np.asarray(separator, float).ravel()
    if len(weights) != rows.shape[1]:
        wanted = "one for each feature, and then the intercept" if has_intercept else "one for each feature"
        raise ValueError(f"separator needs {rows.shape[1]} weights ({wanted}); got {len(weights)}.")
    scores = rows @ weights
    if not scores.min() > 0:
        cause = "No hyperplane separates the classes" if separator is None else f"It errs on row {scores.argmin()}"
        raise NoEstimateError(f"The bound needs a separator with a positive margin. {cause}.")
    margin = float(scores.min() / np.linalg.norm(weights))
    return MistakeBound(radius, margin, (radius / margin) ** 2)


def _widest(rows: sp.csr_array) -> np.ndarray:
    """The shortest w with rows · w ≥ 1, by non-negative least squares (Lawson and Hanson, chapter 23)."""
    n_bytes = 2 * 8 * rows.shape[0] * rows.shape[1]  # two dense copies
    require_room(n_bytes, "Finding the widest separator", "Give one, with separator=.")
    system = np.vstack([rows.T.toarray(), np.ones(rows.shape[0])])
    last_unit = np.append(np.zeros(rows.shape[1]), 1.0)
    return system[:-1] @ scipy.optimize.nnls(system, last_unit, maxiter=STEPS_PER_UNKNOWN * sum(rows.shape))[0]
