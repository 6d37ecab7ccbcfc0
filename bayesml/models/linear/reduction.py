"""A model with many coefficients, reduced without approximation to the directions that its rows can see.

Let the prior's sds be the diagonal of S, and let the columns of V be an orthonormal basis for a space that holds the
rows of Z S. The likelihood sees the coefficients w only through c = Vᵀ S⁻¹ w, whose prior has unit covariance. So c has
the posterior of a model with the features Z S V, with the same evidence, and the rest of w keeps its prior:

    Cov(w) = S V Cov(c) Vᵀ S + S (I - V Vᵀ) S.

Where rows are few, V spans just those. That is the Woodbury identity, in a form that also allows a flat intercept. The
posterior keeps V, so V is their principal axes, which say no more than the Hessian does, and never the rows themselves.
Otherwise V drops the empty columns.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from bayesml.models.linear.design import Basis, Design, selection, times_columns
from bayesml.models.linear.objective import DENSE_LIMIT, LinearObjective
from bayesml.models.linear.penalty import Penalty
from bayesml.models.linear.posterior import NullSpace, Span
from bayesml.models.linear.steps import CHEAP_HESSIAN
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.linalg import covariance_root, pivoted_root
from bayesml.numerics.shards import has_peers, total

DEPENDENT = 1e-11  # of a row's squared length: if no more than this lies outside the other rows, it is rounding
DOMINANT = 1e4  # a column with this many times the median's sum of squares would cost the rows' products four digits


class Reduction(NamedTuple):
    """The objective of c, and the way back to w. With no `span`, nothing was reduced."""

    objective: LinearObjective
    span: Span | None = None
    null_space: NullSpace | None = None

    def position(self, reduced: np.ndarray) -> np.ndarray:
        """A position of the reduced objective, as one of the whole."""
        if self.span is None:
            return reduced
        coordinates, intercept = np.split(reduced.reshape(self.objective.shape), self.span.directions.shape[1:])
        return (np.vstack([self.span.directions @ coordinates, intercept]) + self.span.offset).ravel()

    def with_null_space(self, own: NullSpace | None) -> NullSpace | None:
        """The null space of the whole, given any that the reduced posterior has of its own."""
        if own is None or self.span is None or self.null_space is None:
            return own or self.null_space
        return NullSpace(self.null_space.sd + self.span.lift(own.sd), own.row_space)


def reduced(whole: LinearObjective, is_kept: bool = True) -> Reduction:
    """The smallest form of an objective whose Hessian would be costly. Any other is left as it is.

    A V that a posterior keeps is dense where columns are used. Otherwise it is only a product, which takes no room.
    """
    if whole.size <= CHEAP_HESSIAN or whole.has_flat_prior or whole.earlier:
        return Reduction(whole)
    design, prior, count = whole.design, whole.penalty, len(whole.design.basis.scale)
    is_used = (total(design.column_sizes()) > 0) | (design.offset != 0)
    is_used |= prior.anchor is not None and prior.anchor != 0
    is_used[0] |= not is_used.any()  # a model needs a column
    rank = design.n_rows + 2  # with the centre and the anchor
    has_few_rows = rank < is_used.sum() and (rank + 1) * whole.shape[1] <= DENSE_LIMIT
    has_room = not is_kept or rank * is_used.sum() <= max(DENSE_LIMIT**2, 2 * design.matrix.size)
    if has_few_rows and has_room and not has_peers() and (prior.precision[:count] == prior.precision[:count, :1]).all():
        return _to_rows(whole, np.flatnonzero(is_used), is_kept)
    return Reduction(whole) if is_used.all() or not whole.is_wide else _to_columns(whole, np.flatnonzero(is_used))


def _to_columns(whole: LinearObjective, used: np.ndarray) -> Reduction:
    prior, count = whole.penalty, len(whole.design.basis.scale)
    kept = np.append(used, np.arange(count, whole.shape[0]))
    anchor = None if prior.anchor is None else prior.anchor[used]
    penalty = Penalty(prior.mean[kept], prior.precision[kept], anchor, (), prior.has_intercept)
    offset, precision = prior.mean.copy(), prior.precision.copy()
    offset[kept], precision[kept] = 0, np.inf
    objective = dataclasses.replace(whole, design=whole.design.columns(used), penalty=penalty)
    return Reduction(
        objective, Span(selection(used, count), offset), NullSpace(precision**-0.5, np.zeros((len(kept), 0)))
    )


def _to_rows(whole: LinearObjective, used: np.ndarray, is_kept: bool) -> Reduction:
    design, prior, count = whole.design, whole.penalty, len(whole.design.basis.scale)
    sd = prior.precision[:count, 0] ** -0.5
    # The intercept's prior sees the coefficients as one more row would, and so does the centre.
    more = [design.offset / design.basis.scale, *([] if prior.anchor is None else [prior.anchor])]
    rows = times_columns(design.matrix, sd / design.basis.scale)
    spanning, mixing, is_mixed = _orthonormalised(rows, np.array(more) * sd)
    rank, intercept_row = len(mixing), ((0, int(prior.has_intercept)), (0, 0))
    along_rows = spanning.T * sd[:, None]
    along_rows = along_rows if isinstance(along_rows, np.ndarray) else sp.csr_array(along_rows)
    features = design.along(along_rows).standardised() @ mixing
    if is_kept:
        rotation = np.linalg.eigh(features[:, is_mixed].T @ features[:, is_mixed]).eigenvectors
        features[:, is_mixed], mixing[:, is_mixed] = features[:, is_mixed] @ rotation, mixing[:, is_mixed] @ rotation
        directions = along_rows[used] @ mixing
        if len(used) < count:  # the empty columns take no room
            directions = sp.csr_array(selection(used, count) @ sp.csr_array(directions))
    else:
        directions = aslinearoperator(along_rows) @ aslinearoperator(mixing)

    mean = directions.T @ (prior.mean[:count] / sd[:, None] ** 2)
    precision = np.vstack([np.ones_like(mean), prior.precision[count:]])
    anchor = None if prior.anchor is None else directions.T @ prior.anchor
    penalty = Penalty(np.vstack([mean, prior.mean[count:]]), precision, anchor, (), prior.has_intercept)
    basis = Basis(np.zeros(rank), np.ones(rank), np.zeros(rank), prior.has_intercept)
    return Reduction(
        dataclasses.replace(whole, design=Design(features, basis), penalty=penalty),
        Span(directions, np.pad(prior.mean[:count] - directions @ mean, intercept_row)),
        NullSpace(np.pad(sd[:, None], intercept_row), np.pad(np.eye(rank), intercept_row)),
    )


def _orthonormalised(rows: Matrix, more: np.ndarray) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """Independent vectors, as the rows of B, whose span holds these and `more`, and M such that Bᵀ M is orthonormal.

    M comes from the Cholesky factor of B Bᵀ. A column that would swamp those products gets a vector to itself,
    and keeps its digits only while that stays apart. The last result says which vectors may be mixed.
    """
    squares = (rows * rows).sum(0)
    largest = np.argsort(squares)[-rows.shape[0] :]
    dominant = largest[squares[largest] > DOMINANT * np.median(squares[squares > 0] if squares.any() else 1)]
    own, others = selection(dominant, len(squares)).T, ~np.isin(np.arange(len(squares)), dominant)
    if isinstance(rows, np.ndarray):
        vectors = np.vstack([rows * others, more * others, own.toarray()])
    else:
        vectors = sp.vstack([rows * others, sp.csr_array(more * others), own], format="csr")
    gram = vectors @ vectors.T
    gram = gram if isinstance(gram, np.ndarray) else gram.toarray()
    lengths = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    root, pivots = pivoted_root(gram / lengths / lengths[:, None], DEPENDENT)
    return vectors[pivots], covariance_root(root[pivots]) / lengths[pivots, None], pivots < len(lengths) - len(dominant)
