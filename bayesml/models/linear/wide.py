"""The rules of thumb for a model with too many coefficients to form the Hessian, and so with a diagonal covariance.

They make up for the diagonal, and for a mode that lies far from the mean. They were chosen by trial, and their error
does not shrink with more work. Nothing here touches a model of up to `DENSE_LIMIT` coefficients.
"""

import numpy as np
from scipy.optimize import brentq

from bayesml.data.moments import Extremes, Moments
from bayesml.distributions.families import Family
from bayesml.models.linear.objective import DENSE_LIMIT, LinearObjective
from bayesml.numerics.linalg import dot

DIAGONAL = (
    f"with over {DENSE_LIMIT:,} coefficients, the covariance is the inverse of the Hessian's diagonal. "
    "Correlations between coefficients are ignored, so the error bars are rough."
)
SKEWED = " The mean is the mode scaled up, to allow for the posterior's skew."
FIXED_NOISE = " The noise is fixed at the value of greatest evidence."
STANDARD_ERRORS = 3  # added to a random count of well-determined coefficients, so that chance alone damps nothing
LEAST_LOG_DAMPING = -80  # the lower end of the search: a factor under the square of float64's precision


def rarity(family: Family, n_coefficients: int, extremes: Extremes, weight: float) -> np.ndarray | float:
    """The factor that widens a wide classifier's "auto" prior for a rare feature: its inverse document frequency."""
    if not family.has_labels or n_coefficients <= DENSE_LIMIT:
        return 1.0
    return 1 - np.log(np.clip(extremes.moving_share(weight), 1 / weight, 1))


def moderation(objective: LinearObjective, features: Moments, variances: np.ndarray) -> float:
    """The factor by which averaging over these variances shrinks a typical row's logits.

    For a logit of variance v it is √(1 + π v / 8) (MacKay 1992). Among classes, v is that of a difference of two.
    """
    basis = objective.design.basis
    if not objective.terms.family.has_labels:
        return 1.0
    squares = (features.magnitude(basis.has_intercept) / basis.scale) ** 2
    typical = dot(squares, variances.reshape(objective.shape).mean(1)[: len(squares)])
    return float(np.sqrt(1 + np.pi / 8 * typical * min(objective.shape[1], 2)))


def scale_allowance(objective: LinearObjective, features: Moments, mode: np.ndarray) -> float:
    """The factor on the mode's sum of squares in learning the prior's scale, since the mean lies further out."""
    if not objective.is_wide or objective.earlier:  # in a stream, the allowance would feed on itself
        return 1.0
    return moderation(objective, features, 1 / objective.diagonal(mode))


def skew(objective: LinearObjective, features: Moments, variances: np.ndarray, is_scale_learned: bool) -> float:
    """The ratio of a wide classifier's mean to its mode. Under a learned scale it keeps the mode's predictions."""
    factor = moderation(objective, features, variances)
    return factor if is_scale_learned else factor**0.5


def damped(objective: LinearObjective, diagonal: np.ndarray, determined: float) -> np.ndarray:
    """A linear regression's diagonal, scaled down until it claims only `determined` well-determined coefficients.

    With little noise, the plain diagonal claims to know more coefficients than there are rows.
    """
    error = np.sqrt(2 * np.clip(objective.all_rows - determined, 0, determined))  # of that random estimate
    count = len(diagonal) - objective.penalty.has_intercept
    ratios = diagonal[:count] / objective.penalty.precision.ravel()[:count]

    def excess(log_factor: float) -> float:
        return float(np.sum(ratios / (ratios + np.exp(-log_factor))) - (determined + STANDARD_ERRORS * error))

    if not excess(LEAST_LOG_DAMPING) < 0 < excess(0):
        return diagonal
    return np.append(np.exp(brentq(excess, LEAST_LOG_DAMPING, 0)) * diagonal[:count], diagonal[count:])
