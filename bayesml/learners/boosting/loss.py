"""A loss for one row, and its derivatives for many."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.learners.boosting.line_search import Along, Point
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.tracing import Program, trace

# From a row's scores, its target and one more number that the loss may use.
RowLoss = Callable[[ArrayLike, ArrayLike, ArrayLike], ArrayLike]


def exponential(scores: ArrayLike, y: ArrayLike, _: ArrayLike) -> ArrayLike:
    """One score is for the second of two classes. Several set each class against the rest."""
    classes = jnp.arange(len(scores)) + (len(scores) == 1)
    return jnp.sum(jnp.exp(jnp.where(y == classes, -scores, scores)))


def squared(scores: ArrayLike, y: ArrayLike, _: ArrayLike) -> ArrayLike:
    return (y - scores[0]) ** 2 / 2


def differentiated(loss: RowLoss, n_outputs: int) -> Program:
    """The loss with its gradient and the diagonal of its Hessian."""

    def terms(scores: ArrayLike, *given: ArrayLike) -> tuple[ArrayLike, ...]:
        (value, gradient), linear = jax.linearize(lambda at: jax.value_and_grad(loss)(at, *given), scores)
        if n_outputs == 1:
            return value, gradient, linear(jnp.ones(1))[1]
        return value, gradient, jax.lax.map(lambda unit: linear(unit)[1] @ unit, jnp.eye(n_outputs))

    return trace(terms, np.zeros(n_outputs), np.zeros(()), np.zeros(()))


class Targets(NamedTuple):
    y: ArrayLike
    side: ArrayLike  # the loss's last argument
    weights: ArrayLike
    held_weights: ArrayLike  # of rows that are scored and not trained on


class Totals(NamedTuple):
    """Weighted sums over the rows, for each output."""

    loss: ArrayLike  # the same for each
    slope: ArrayLike  # along the last move
    curvature_along: ArrayLike
    size: ArrayLike  # of the gradients
    squares: ArrayLike
    curvature: ArrayLike
    curvature_size: ArrayLike
    held_loss: ArrayLike
    held_squares: ArrayLike
    held_curvature: ArrayLike

    @property
    def point(self) -> Point:
        return Point(float(self.loss[0]), float(sum(self.slope)), float(sum(self.curvature_along)))


def moved(
    loss: Program, scores: ArrayLike, direction: ArrayLike, weight: ArrayLike, targets: Targets
) -> tuple[ArrayLike, ...]:
    """The new scores, gradients and curvatures, each (outputs, rows), and the totals as one array."""
    scores = scores + weight * direction
    values, gradients, curvatures = jax.lax.optimization_barrier(
        jax.vmap(loss.prepared(), (1, 0, 0), (0, 1, 1))(scores, targets.y, targets.side)
    )
    values = jnp.broadcast_to(values, scores.shape)
    trained = [values, gradients * direction, curvatures * direction**2, abs(gradients), gradients**2, curvatures]
    terms = [part * targets.weights for part in (*trained, abs(curvatures))]
    terms += [part * targets.held_weights for part in (values, gradients**2, curvatures)]
    totals = jax.lax.reduce(terms, [0.0] * len(terms), lambda a, b: list(map(jnp.add, a, b)), (1,))  # in one pass
    return scores, gradients, curvatures, jnp.stack(totals)


@jax.jit
def _totals(loss: Program, scores: ArrayLike, direction: ArrayLike, weight: ArrayLike, targets: Targets) -> ArrayLike:
    return moved(loss, scores, direction, weight, targets)[-1]


def along(loss: Program, scores: ArrayLike, direction: ArrayLike, targets: Targets) -> Along:
    return lambda weight: Totals(*np.asarray(_totals(loss, scores, direction, float(weight), targets))).point


@jax.jit
def row_losses(loss: Program, scores: ArrayLike, y: ArrayLike, side: ArrayLike) -> ArrayLike:
    return jax.vmap(loss.prepared(), (1, 0, 0))(scores, y, side)[0]
