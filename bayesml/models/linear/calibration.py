"""A classifier's temperature, learned from each row as predicted without it.

Where the prior does not suit the data, as independent Normals do not suit words, the posterior may be too unsure or too
sure at every scale. So the mean of the logits is moved to pivot + (mean - pivot) / T, as in Platt (1999). The
covariance stays, so the result is still one Gaussian. The pivot is the held-out logits' average, weighted by their
curvature, so that to first order T leaves the classes' predicted shares alone.

Half of the prior's mass is at T = 1, and the other half is a standard Normal on log T. The likelihood is that of the
held-out labels, and T is the posterior median, which is a thresholding rule (Johnstone and Silverman 2004). So data
from the model itself usually keep their exact posterior, and clear evidence is followed all the way.
"""

from collections.abc import Iterable

import numpy as np
from scipy.optimize import minimize_scalar

from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.propagation import label_terms
from bayesml.models.linear.state import Calibration, Cavities
from bayesml.numerics.linalg import TINY
from bayesml.numerics.shards import total

REACH = 3.0  # of the search in log T: three sds of its prior
TWO_ROWS = 1.5  # midway between the weights of a class of one row and a class of two
STEP = 0.01  # in log T: the precision of the search. Its curvature is measured over ten such steps


def calibrated(objective: LinearObjective, held_out: Cavities, before: Calibration | None) -> Calibration:
    """What the objective's rows, with these held-out predictors, add to what was known `before`."""
    penalty, y, weights, (means, variances) = objective.penalty, objective.terms.y, objective.terms.weights, held_out
    known, precision, pivot, pivot_weight = before or Calibration(0.0, 1.0, 0 * penalty.mean[-1], 0 * penalty.mean[-1])
    if penalty.has_intercept:
        _, slope, curvature = label_terms(held_out, y)
        if curvature.shape[1] > 1:
            curvature = curvature * (1 - curvature / curvature.sum(1, keepdims=True))
        if before is None:
            pivot, pivot_weight = penalty.mean[-1], penalty.precision[-1]
        pivot_weight = np.maximum(pivot_weight + total(weights @ curvature), TINY)
        if not objective.earlier:  # leaving a row out makes its class rarer, which would count against the features
            means = means + np.minimum(weights, 1)[:, None] * slope / pivot_weight
        pivot = pivot + total(weights @ (curvature * (means - pivot))) / pivot_weight
    weights = weights * _has_classmates(objective)

    def loss(log_temperature: float) -> float:
        log_mass = label_terms(Cavities(pivot + (means - pivot) / np.exp(log_temperature), variances), y).log_mass
        return precision * (log_temperature - known) ** 2 / 2 - total(weights @ log_mass)

    best = minimize_scalar(loss, bounds=(-REACH, REACH), options={"xatol": STEP})
    sharpness = (loss(best.x - 10 * STEP) - 2 * best.fun + loss(best.x + 10 * STEP)) / (10 * STEP) ** 2
    return Calibration(float(best.x), max(float(sharpness), precision), pivot, pivot_weight)


def as_if_new(objective: LinearObjective, left_out: Cavities, levels: Iterable[slice]) -> Cavities:
    """Left-out rows without the words that they alone hold, if the vocabulary would have lacked those too.

    A vocabulary with no unused word was made from these rows, so a new row loses its unknown words, and the prior
    variance that they would bring. The features of `levels` stay, since an unknown level does bring it.
    """
    design, precision = objective.design, objective.penalty.precision
    holders = total(design.column_sizes())
    is_lost = (holders == 1) & holders.all()
    for span in levels:
        is_lost[span] = False
    if not is_lost.any():
        return left_out
    variances, lost = np.zeros(precision.shape), np.flatnonzero(is_lost)
    variances[lost] = 1 / precision[lost]
    own = design.uncentred().apply_squared(variances).mean(1) * (objective.terms.weights <= 1)
    return left_out._replace(variances=np.maximum(left_out.variances - own, 0))


def _has_classmates(objective: LinearObjective) -> np.ndarray:
    """Whether a row's class has another row. If not, holding it out leaves no class to predict."""
    target, y = objective.target, objective.terms.y.astype(int)
    shares = target.mean if len(target.mean) > 1 else np.append(1 - target.mean, target.mean)
    return target.weight * shares[y] > TWO_ROWS * np.minimum(objective.terms.weights, 1)


def tempered(objective: LinearObjective, position: np.ndarray, calibration: Calibration) -> np.ndarray:
    """The mean at the calibration's temperature. The automatic prior is centred on zero, and so is the change."""
    mean = position.reshape(objective.shape) / calibration.temperature
    if objective.penalty.has_intercept:
        mean[-1] += calibration.pivot * (1 - 1 / calibration.temperature)
    return mean.ravel()
