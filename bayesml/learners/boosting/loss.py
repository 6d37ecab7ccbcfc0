"""A loss for one row, and its derivatives for many."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.core.precision import Numeric
from bayesml.core.program import Program, trace
from bayesml.learners.boosting.line_search import Along, Point

# From a row's scores, its target and one more number that the loss may use.
RowLoss = Callable[[Numeric, Numeric, Numeric], Numeric]


def exponential(scores: Numeric, y: Numeric, _: Numeric) -> Numeric:
    """One score is for the second of two classes. Several set each class against the rest."""
    classes = jnp.arange(len(scores)) + (len(scores) == 1)
    return jnp.sum(jnp.exp(jnp.where(y == classes, -scores, scores)))


def squared(scores: Numeric, y: Numeric, _: Numeric) -> Numeric:
    return (y - scores[0]) ** 2 / 2


def differentiated(loss: RowLoss, n_outputs: int) -> Program:
    """The loss with its gradient and the diagonal of its Hessian."""

    def terms(scores: Numeric, *given: Numeric) -> tuple[Numeric, ...]:
        (value, gradient), linear = jax.linearize(lambda at: jax.value_and_grad(loss)(at, *given), scores)
        if n_outputs == 1:
            return value, gradient, linear(jnp.ones(1))[1]
        return value, gradient, jax.lax.map(lambda unit: linear(unit)[1] @ unit, jnp.eye(n_outputs))

    return trace(terms, np.zeros(n_outputs), np.zeros(()), np.zeros(()))


class Targets(NamedTuple):
    y: Numeric
    side: Numeric  # the loss's last argument
    weights: Numeric
    held_weights: Numeric  # of rows that are scored and not trained on


class Totals(NamedTuple):
    """Weighted sums over the rows, for each output."""

    loss: Numeric  # the same for each
    slope: Numeric  # along the last move
    curvature_along: Numeric
    size: Numeric  # of the gradients
    squares: Numeric
    curvature: Numeric
    curvature_size: Numeric
    held_loss: Numeric
    held_squares: Numeric
    held_curvature: Numeric

    @property
    def point(self) -> Point:
        return Point(float(self.loss[0]), float(sum(self.slope)), float(sum(self.curvature_along)))


def moved(loss: Program, scores: Numeric, direction: Numeric, weight: Numeric, targets: Targets) -> tuple[Numeric, ...]:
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
def _totals(loss: Program, scores: Numeric, direction: Numeric, weight: Numeric, targets: Targets) -> Numeric:
    return moved(loss, scores, direction, weight, targets)[-1]


def along(loss: Program, scores: Numeric, direction: Numeric, targets: Targets) -> Along:
    return lambda weight: Totals(*np.asarray(_totals(loss, scores, direction, float(weight), targets))).point


@jax.jit
def row_losses(loss: Program, scores: Numeric, y: Numeric, side: Numeric) -> Numeric:
    return jax.vmap(loss.prepared(), (1, 0, 0))(scores, y, side)[0]
