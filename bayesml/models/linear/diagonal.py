"""A batch of a stream with too many features for a Hessian.

The posterior so far is a product of Normals, with means m and precisions q. A batch moves m to the mode of its own loss
under that prior, and adds the diagonal of its Hessian there to q (Chapelle and Li 2011, algorithm 3). By default a
classifier moves m to the mean instead, by expectation propagation among the batch's rows.
"""

import numpy as np
import scipy.sparse as sp

from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.penalty import Penalty
from bayesml.models.linear.propagation import Propagation
from bayesml.models.linear.steps import NewtonSolver
from bayesml.numerics.newton import Optimum
from bayesml.numerics.shards import total

BATCH_TOLERANCE = 1e-6  # on the decrement. The diagonal's own error is far larger


def is_diagonal_update(objective: LinearObjective) -> bool:
    """Whether these rows follow earlier ones, of whose Hessian only the diagonal was kept."""
    return objective.earlier is not None and objective.is_wide


def before_batch(objective: LinearObjective) -> tuple[np.ndarray, np.ndarray]:
    """The means and precisions of the posterior so far, under the present prior and noise."""
    if objective.has_flat_prior:
        raise ValueError('With so many features, partial_fit needs a prior. Use prior="auto", and not the MLE.')
    assert objective.earlier
    origin, _, gradient, curvature, _ = objective.earlier
    precision = objective.noise_precision * curvature + objective.penalty.precision
    slope = objective.noise_precision * gradient + objective.penalty.evaluate(origin[..., None])[1][..., 0]
    return origin - slope / precision, precision


def _predictor_variances(batch: LinearObjective, position: np.ndarray) -> np.ndarray:
    """Each row's, under the diagonal. They stand in for the cavities', which would need the correlations."""
    return batch.design.apply_squared(1 / batch.diagonal(position).reshape(batch.shape)).mean(1)


def diagonal_update(objective: LinearObjective, to_mean: bool = False) -> tuple[Optimum, np.ndarray]:
    """The new mode or mean, and the diagonal of the whole loss's Hessian. Only the batch's features are solved for."""
    assert objective.earlier
    (position, precision), matrix, basis = before_batch(objective), objective.design.matrix, objective.design.basis
    is_used = np.ones(matrix.shape[1], bool)
    if isinstance(matrix, sp.csr_array):
        is_used = total(np.bincount(matrix.indices, minlength=len(is_used))) > 0
        is_used[0] |= not is_used.any()  # an empty batch still needs a column
    used = np.flatnonzero(is_used)
    moving = np.append(used, np.arange(len(is_used), basis.size))
    prior = Penalty(position[moving], precision[moving], None, (), basis.has_intercept)
    # Once centred, a feature that is zero throughout the batch is a constant, which joins the intercept.
    constant = np.einsum("d,dk->k", (basis.shift - basis.centre) / basis.scale * ~is_used, position[: len(is_used)])
    prior.mean[len(used) :] += constant
    batch = LinearObjective(objective.design.columns(used), objective.terms, prior, objective.target, objective.noise)
    solver = NewtonSolver(batch)
    found = solver.optimum(prior.mean.ravel(), BATCH_TOLERANCE)
    if to_mean:
        propagation = Propagation(solver, found.position)
        propagation.converge(_predictor_variances)
        found = propagation.mean()
    position[moving] = found.position.reshape(batch.shape)
    position[len(is_used) :] -= constant
    information = objective.noise_precision * objective.earlier.curvature
    information[moving] += batch.curvature(found.position).diagonal()
    point, loss = position[..., None], found.value - prior.evaluate(found.position.reshape(*batch.shape, 1))[0]
    value = loss + objective.earlier_loss(point)[0] + objective.penalty.evaluate(point)[0]
    return Optimum(position.ravel(), value.item(), np.zeros(0), found.decrement, found.converged), information.ravel()
