"""A linear regression with few rows and many columns, reduced to one with about as many columns as rows.

Let the prior's sds be the diagonal of S, and let the columns of V be an orthonormal basis for the rows of Z S. The
likelihood sees the coefficients w only through c = Vᵀ S⁻¹ w, whose prior has unit covariance. So c has the posterior of
a regression on Z S V, with the same evidence, and the rest of w keeps its prior:

    Cov(w) = S V Cov(c) Vᵀ S + S (I - V Vᵀ) S.

This is the Woodbury identity, in a form that also allows a flat intercept. It takes memory of rows × columns.
"""

from typing import NamedTuple

import numpy as np

from bayesml.models.linear.design import Basis, Design
from bayesml.models.linear.objective import DENSE_LIMIT, LinearObjective
from bayesml.models.linear.penalty import Penalty
from bayesml.models.linear.posterior import NOISE_NODES, Components, NullSpace
from bayesml.numerics.shards import has_peers


def has_few_rows(objective: LinearObjective) -> bool:
    """Whether the reduction applies, and no array of its result is larger than X or than the largest Hessian."""
    design = objective.design
    size = max(design.n_rows, NOISE_NODES) * len(design.basis.scale)  # of the axes, or of the components' means
    reduced_size = design.n_rows + 2  # with the anchor and the intercept
    is_small = reduced_size <= DENSE_LIMIT and size <= max(design.matrix.size, DENSE_LIMIT**2)
    return is_small and not (objective.has_flat_prior or objective.earlier or has_peers())


class RowSpace(NamedTuple):
    """The reduced regression, with the map from its coefficients back to the whole one's."""

    objective: LinearObjective
    null_space: NullSpace
    offset: np.ndarray  # the prior's mean, within the null space

    @classmethod
    def of(cls, whole: LinearObjective) -> "RowSpace":
        prior, count = whole.penalty, len(whole.design.basis.scale)
        sd, rows = prior.precision[:count] ** -0.5, whole.design.standardised()
        if prior.anchor is not None:  # the intercept's prior sees the coefficients as one more row would
            rows = np.vstack([rows, prior.anchor])
        rows *= sd.T
        axes, triangle = np.linalg.qr(rows.T)
        size, mean = len(triangle), axes.T @ (prior.mean[:count] / sd)
        axes *= sd
        penalty = Penalty(
            np.vstack([mean, prior.mean[count:]]),
            np.vstack([np.ones((size, 1)), prior.precision[count:]]),
            None if prior.anchor is None else triangle[:, -1],
            (),
            prior.has_intercept,
        )
        basis = Basis(np.zeros(size), np.ones(size), np.zeros(size), prior.has_intercept)
        design = Design(triangle.T[: whole.design.n_rows], basis)
        reduced = LinearObjective(design, whole.terms, penalty, whole.target, whole.noise)
        intercept_row = (0, int(prior.has_intercept)), (0, 0)
        null_space = NullSpace(np.pad(sd, intercept_row), np.pad(axes, intercept_row))
        return cls(reduced, null_space, np.pad(prior.mean[:count] - axes @ mean, intercept_row))

    def lift(self, reduced: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """Directions in the reduced coefficients as (basis size, 1, directions). With the offset they are points."""
        axes, columns = self.null_space.row_space, reduced.reshape(len(reduced), -1)
        lifted = axes @ columns[: axes.shape[1]] + offset
        if self.objective.penalty.has_intercept:
            lifted[-1] = columns[-1]
        return lifted[:, None]

    def lift_components(self, components: Components) -> Components:
        assert components.axes is not None
        return components._replace(means=self.lift(components.means, self.offset), axes=self.lift(components.axes))
