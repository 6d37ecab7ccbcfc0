"""Terms that the data cannot tell apart. Under a weak prior their estimates would be the prior's, so they are named."""

import itertools

import numpy as np

from bayesml import distributions as d
from bayesml.data.dataset import Dataset
from bayesml.errors import NoEstimateError, listing
from bayesml.models.multilevel.formula import Formula
from bayesml.models.multilevel.predictor import Group, LinearPredictor
from bayesml.numerics.linalg import flat_coordinates, scaled_spectrum

COLLINEAR = 1e-11  # an eigenvalue of columns' correlations. Below it, a column is others' sum to five digits.
CONSTANT = 1e-12  # a column's sd, relative to its size, that is only rounding
OWN_NOISE = (d.Normal, d.LogNormal, d.Bernoulli, d.OrderedLogistic)  # an effect for each row would only add to theirs


def _products(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (matrix.T * (weights / weights.sum())) @ matrix


def unexplained_sds(matrix: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's root mean square, and that of its residual from the other columns."""
    values, vectors, unit = scaled_spectrum(_products(matrix, weights))
    return 1 / unit, (vectors**2 @ (1 / np.maximum(values, COLLINEAR))) ** -0.5 / unit


def _redundant(matrix: np.ndarray, weights: np.ndarray, is_centred: bool) -> np.ndarray:
    """Which columns are sums of others, or of those and a constant."""
    if is_centred:
        centre = np.average(matrix, 0, weights)
        matrix = np.where(np.ptp(matrix, 0) > CONSTANT * np.abs(centre), matrix - centre, 0)
    return flat_coordinates(_products(matrix, weights), COLLINEAR)


def _refuse(what: str, reason: str, entry: str) -> NoEstimateError:
    return NoEstimateError(
        f"The data cannot identify {what}: {reason}. Drop a term, or give {entry!r} a prior yourself."
    )


def require_identified(formula: Formula, data: Dataset, checked: set[str]) -> None:
    """Refuse a term that cannot be identified, if its coefficients or its sd are among the `checked` entries."""
    weights = data.row_weights
    for predictor in formula.predictors:
        fixed = np.asarray(predictor.array(data.table, "coef"))
        is_centred = predictor.has_intercept or (formula.outcome.is_ordered and not predictor.prefix)
        if (coef := predictor.named("coef")) in checked and (found := _redundant(fixed, weights, is_centred)).any():
            names = listing(itertools.compress(predictor.fixed.names, found))
            reason = "it never varies" if found.sum() == 1 else "each is a sum of multiples of the others, or constant"
            raise _refuse(names, reason, coef)
        has_own_noise = formula.outcome.source in OWN_NOISE and not formula.outcome.has_scale
        has_own_noise &= not predictor.prefix and ("noise" in checked or "noise" not in formula.outcome.parameters)
        for group in predictor.groups:
            sd = predictor.named("sd", group)
            if sd in checked and (fault := _fault_of(predictor, group, data, is_centred, has_own_noise)):
                raise _refuse(f"the group term of {group.name!r}", fault, sd)


def _fault_of(
    predictor: LinearPredictor, group: Group, data: Dataset, is_centred: bool, has_own_noise: bool
) -> str | None:
    weights = data.row_weights
    codes, n_levels = np.asarray(data.table.encoded(group.name)), len(data.axes[group.name])
    fixed = np.asarray(predictor.array(data.table, "coef"))
    terms = np.asarray(predictor.array(data.table, "effect", group))
    if n_levels < 2:
        return "it has one level"
    if has_own_noise and np.bincount(codes, weights).max() <= 1:
        return "each level has one row, so its effects look like noise"
    if (found := _redundant(terms, weights, is_centred=False)).any():
        return f"its terms {listing(itertools.compress(group.coding.names, found))} are zero or repeat each other"
    if n_levels <= fixed.shape[1] + is_centred and group.is_intercept:
        spanned = np.column_stack([fixed, np.ones((len(codes), int(is_centred)))])
        flags = 1.0 * (codes[:, None] == np.arange(n_levels))
        if np.abs(flags - spanned @ np.linalg.lstsq(spanned, flags)[0]).max() < COLLINEAR**0.5:
            return "the fixed terms give each of its levels a coefficient already"
    for other in predictor.groups:
        is_alike = len(data.axes[other.name]) == n_levels and other.coding.names == group.coding.names
        if (
            other is not group
            and is_alike
            and len(np.unique(codes * n_levels + data.table.encoded(other.name))) == n_levels
        ):
            return f"it groups the rows just as {other.name!r} does"
    return None
