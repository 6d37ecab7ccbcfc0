"""A batch of a stream with too many features for a Hessian."""

import numpy as np
import scipy.sparse as sp

from bayesml.models.linear.design import Basis, Design
from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.penalty import Penalty
from bayesml.models.linear.state import Quadratic
from bayesml.numerics.newton import Optimum
from bayesml.numerics.shards import total


class DiagonalUpdate(LinearObjective):
    """The posterior so far is independent Normals, so only the features that occur in the batch are solved for."""

    earlier: Quadratic

    def before_batch(self) -> tuple[np.ndarray, np.ndarray]:
        """The means and precisions of those Normals."""
        if self.needs_full_rank:
            raise ValueError('With so many features, partial_fit needs a prior. Use prior="auto", and not the MLE.')
        origin, _, gradient, curvature, _ = self.earlier
        precision = self.sharpness * curvature + self.penalty.precision
        slope = self.sharpness * gradient + self.penalty.evaluate(origin[..., None])[1][..., 0]
        return origin - slope / precision, precision

    def optimum(self, start: np.ndarray | None = None, tolerance: float = 1e-10) -> Optimum:
        (position, precision), matrix, basis = self.before_batch(), self.design.matrix, self.design.basis
        is_used = np.ones(matrix.shape[1], bool)
        if sp.issparse(matrix):
            is_used = total(np.bincount(matrix.indices, minlength=len(is_used))) > 0
            is_used[0] |= not is_used.any()
        used = np.flatnonzero(is_used)
        moving = np.append(used, np.arange(len(is_used), basis.size))
        prior = Penalty(position[moving], precision[moving], None, (), basis.has_intercept)
        # Once centred, a feature that is zero throughout the batch is a constant, which joins the intercept.
        constant = np.einsum("d,dk->k", (basis.shift - basis.centre) / basis.scale * ~is_used, position[: len(is_used)])
        prior.mean[len(used) :] += constant
        narrow = Basis(basis.centre[used], basis.scale[used], basis.shift[used], basis.has_intercept)
        design = Design(matrix[:, used], narrow, already_shifted=True)
        batch = LinearObjective(design, self.terms, prior, self.target, self.noise)
        found = batch.optimum(prior.mean.ravel(), 1e-6)
        position[moving] = found.position.reshape(batch.shape)
        position[len(is_used) :] -= constant
        self._information = self.sharpness * self.earlier.curvature
        self._information[moving] += batch.curvature(found.position).diagonal()
        value = batch.loss + self.earlier_loss(position[..., None])[0] + self.penalty.evaluate(position[..., None])[0]
        return Optimum(position.ravel(), value.item(), np.zeros(0), found.decrement, found.converged)

    def information_diagonal(self, position: np.ndarray) -> np.ndarray:
        """At the last optimum."""
        return self._information
