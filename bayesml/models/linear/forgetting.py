"""Refusing a batch that would make a stream forget its earlier rows.

A stream keeps its rows' loss l as a quadratic about the predictors η at which it took them in. When later rows move
those predictors by δ, it leaves out the remainder of Taylor's series,

    l(η + δ) - l(η) - l'(η) δ - l''(η) δ² / 2.

That is small in a shuffled stream, whose predictors settle. In one sorted by class it is most of the loss: rows that
were all of one class were fitted almost exactly, so their quadratic is flat, and nothing holds the fit to them. The
rows are gone, so the centroid of each class stands in for its rows. For counts, the two classes are zero and the rest.

A batch is refused if the loss left out exceeds the loss that is counted, and the order of the rows is to blame.
"""

import numpy as np
import scipy.sparse as sp

from bayesml.distributions.derivatives import RowTerms
from bayesml.distributions.families import Family
from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.state import Centroids, LinearState, Quadratic
from bayesml.numerics.shards import total

TRUSTED_MOVE = 1.0  # in a predictor: over less, no row's curvature changes by more than a factor of e
NEGLIGIBLE_LOSS = 20  # nats. The first rows of a rare class cost a few, and later batches make up for them
SHUFFLED_SCORE = 4  # standard errors, which a shuffled stream's correlation rarely reaches

FORGETS = (
    "The stream seems sorted by y. This batch would move the fit so far that the earlier rows, of which partial_fit "
    "keeps only a Gaussian summary, would be forgotten. The model is as it was before this batch. Start again with "
    "the rows shuffled, so that the batches have a like mix of y, or use fit."
)


def centroids_after(objective: LinearObjective, state: LinearState, loss: Quadratic) -> Centroids | None:
    """The centroids of all the rows so far, whose `loss` is about the new mode. It raises if that forgets too much."""
    if objective.is_gaussian:  # its loss is a quadratic
        return None
    terms, basis, earlier = objective.terms, objective.design.basis, state.earlier and state.earlier.centroids
    coef, intercept = basis.split(loss.origin)
    n_classes, n_rows = max(objective.shape[1], 2), len(terms.y)
    classes = (terms.y > 0 if terms.family.has_counts else terms.y).astype(int)
    members = sp.csc_array((terms.weights, classes, np.arange(n_rows + 1)), shape=(n_classes, n_rows))
    weight, sums = total(members.sum(1)), members @ objective.design.matrix
    sums = total(sums.toarray() if sp.issparse(sums) else sums) + np.outer(weight, basis.shift)
    y = total(members @ terms.y)
    offsets = np.zeros(n_classes) if terms.offsets is None else total(members @ terms.offsets)
    arrival = weight.sum() / 2 + (earlier.weight.sum() if earlier else 0)
    batch = Centroids(
        weight, y, offsets, np.outer(weight, [arrival, arrival**2]), sums, sums @ coef + np.outer(weight, intercept)
    )
    if not earlier:
        return batch
    now = earlier.features @ coef + np.outer(earlier.weight, intercept)
    pooled = Centroids(*map(np.add, earlier, batch, strict=True))
    if _is_ordered(pooled) and _remainder(terms.family, objective.noise, earlier, now) > max(
        NEGLIGIBLE_LOSS, loss.value
    ):
        raise ValueError(FORGETS)
    return pooled


def _is_ordered(rows: Centroids) -> bool:
    """Whether some class came earlier or later than chance allows, by the rank-sum test with ties (Wilcoxon 1945)."""
    count = rows.weight.sum()
    mean, square = rows.arrivals.sum(0) / count
    variances = rows.weight * (1 - rows.weight / count) * (square - mean**2)
    is_mixed = (rows.weight > 0) & (rows.weight < count)
    return bool(np.any(is_mixed & ((rows.arrivals[:, 0] - rows.weight * mean) ** 2 > SHUFFLED_SCORE**2 * variances)))


def _remainder(family: Family, dispersion: float, rows: Centroids, predictors: np.ndarray) -> float:
    """The loss that the quadratic of these rows leaves out, once the sums of their predictors have moved to these."""
    weight = np.where(rows.weight > 0, rows.weight, 1)
    then, move = rows.predictors / weight[:, None], (predictors - rows.predictors) / weight[:, None]
    is_far = (np.ptp(move, 1) if family is Family.CATEGORICAL else np.abs(move[:, 0])) > TRUSTED_MOVE
    if not is_far.any():
        return 0.0
    y = rows.y / weight if family.has_counts else np.arange(len(weight), dtype=float)
    terms = RowTerms(family, y, rows.weight * is_far, rows.offsets / weight)
    losses, *derivatives = terms(slice(None), np.stack([then, then + move], -1), dispersion, order=2)
    slope, curvature, *probabilities = (part[..., 0] for part in derivatives)
    centred = move - np.sum(probabilities[0] * move, 1, keepdims=True) if probabilities else move
    return float(losses[1] - losses[0] - np.sum(move * (slope + curvature * centred / 2)))
