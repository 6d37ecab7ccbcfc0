"""A likelihood's derivatives in its predictors, for the linear models, Gaussian processes and boosting.

A row's loss is l(f) = -log p(y | f) at its predictors f. Newton's method needs the gradient l'(f) and the curvature
l''(f). No row's loss depends on another row's predictors, so one reverse pass gives every row's gradient, and one
forward pass over that gives every row's curvature (Pearlmutter 1994).
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import Distribution
from bayesml.distributions.families import Family
from bayesml.numerics.arrays import Array
from bayesml.numerics.padding import aligned, padded_length
from bayesml.numerics.tracing import jit_with_wide_vectors


def loss_derivatives(
    losses: Callable[[jax.Array], jax.Array], predictors: jax.Array, weights: Array, order: int
) -> list[jax.Array]:
    """The losses, then the gradient of their weighted sum, then the diagonal of its Hessian, as far as `order`.

    `weights` has the shape of the losses. Either each loss has one predictor of its own, or there is one loss and a
    vector of predictors, for each of which the diagonal takes a forward pass.
    """

    def with_gradient(at: jax.Array) -> list[jax.Array]:
        values, backward = jax.vjp(losses, at)
        return [values, *backward(weights.astype(values.dtype))]

    if order < 2:
        return with_gradient(predictors) if order else [losses(predictors)]
    if predictors.size == weights.size:
        terms, (_, curvatures) = jax.jvp(with_gradient, (predictors,), (jnp.ones_like(predictors),))
        return [*terms, curvatures]
    terms, forward = jax.linearize(with_gradient, predictors)
    return [*terms, jax.lax.map(lambda unit: forward(unit)[1] @ unit, jnp.eye(len(predictors)))]


class RowTerms:
    """The weighted loss of a family on fixed targets, and its derivatives, for a block of rows at a time.

    Any `offsets` are added to the rows' predictors.
    """

    def __init__(self, family: Family, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray | None = None) -> None:
        self.family, self.y, self.weights, self.offsets = family, y, weights, offsets
        self._blocks: dict[tuple[int, int], tuple[jax.Array, jax.Array]] = {}

    def subset(self, rows: slice | np.ndarray, inflation: float = 1.0) -> RowTerms:
        """The terms of some rows, with their weights multiplied by `inflation`."""
        offsets = None if self.offsets is None else self.offsets[rows]
        return RowTerms(self.family, self.y[rows], inflation * self.weights[rows], offsets)

    def __call__(self, rows: slice, predictors: np.ndarray, noise: float, order: int) -> list[np.ndarray]:
        """Minus the log likelihood at each point, then `order` derivatives, for predictors of (rows, classes, points).

        The second derivative is given by its diagonal. For several classes a row's Hessian is w (diag(p) - p pᵀ), and
        it is given by two arrays, w p and then p.
        """
        count, key = len(predictors), (rows.start, rows.stop)
        length = padded_length(count)
        if self.offsets is not None:
            predictors = predictors + self.offsets[rows, None, None]
        if key not in self._blocks:
            self._blocks[key] = jax.device_put((aligned(self.y[rows], length), aligned(self.weights[rows], length)))
        loss, *derivatives = _terms(aligned(predictors, length), *self._blocks[key], noise, self.family, order)
        return [np.asarray(loss), *(np.asarray(part)[:count] for part in derivatives)]


@functools.partial(jit_with_wide_vectors, static_argnums=(4, 5))
def _terms(
    predictors: jax.Array, y: jax.Array, weights: jax.Array, noise: jax.Array, family: Family, order: int
) -> list[jax.Array]:
    def likelihood(at: jax.Array) -> Distribution:
        return family(at.mT if family is Family.CATEGORICAL else at[:, 0], noise)

    has_closed_form = order > 1 and family is Family.CATEGORICAL
    by_point = jnp.broadcast_to(weights[:, None], (len(y), predictors.shape[-1]))
    losses, *derivatives = loss_derivatives(
        lambda at: -likelihood(at).log_density(y[:, None]), predictors, by_point, 1 if has_closed_form else order
    )
    if has_closed_form:
        probabilities = jnp.asarray(likelihood(predictors).mean).mT
        derivatives += [weights[:, None, None] * probabilities, probabilities]
    return [weights @ losses, *derivatives]
