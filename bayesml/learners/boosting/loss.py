"""A boosting loss for one row, its derivatives and totals over many, and its minimum along a line.

A loss takes a row's scores (one for each output), its target, and a nuisance argument that is held fixed: the log
scale while trees fit the mean, and the mean while trees fit the log scale.

With scores F and a new term f, the loss along the line is L(w) = Σᵢ l(yᵢ, Fᵢ + w fᵢ). `backtrack` halves a given weight
until L does not rise. `best_weight` solves L'(w) = 0 by Newton steps, and bisects wherever one would leave the bracket.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions.derivatives import loss_derivatives
from bayesml.numerics.arrays import Array
from bayesml.numerics.padding import aligned, padded_length
from bayesml.numerics.tracing import Program, trace

MAX_HALVINGS = 30  # a term with a billionth of its weight is not worth keeping
MAX_STEPS = 100  # enough to double a weight up to MAX_WEIGHT, and then bisect it to rounding
MAX_WEIGHT = 2.0**40  # keeps the scores finite where the loss falls for ever
ROUNDING = 1e-12  # the relative error of a sum over many rows
NARROWEST = 1e-14  # a bracket's relative width, at which its ends are nearly the same float


class LinePoint(NamedTuple):
    """The loss at some weight, and its first two derivatives in the weight."""

    loss: float
    slope: float
    curvature: float


Line = Callable[[float], LinePoint]


def _is_no_higher(loss: float, earlier: float) -> bool:
    return loss <= earlier + ROUNDING * abs(earlier)


def backtrack(line: Line, loss: float, weight: float) -> float:
    """The first of `weight`, its half, its quarter, ... that does not raise the loss above `loss`, or else 0."""
    for _ in range(MAX_HALVINGS):
        if _is_no_higher(line(weight).loss, loss):
            return weight
        weight /= 2
    return 0.0


@np.errstate(all="ignore")
def best_weight(line: Line) -> float:
    """The weight that minimises the loss. Where the loss falls for ever, it stops once the gain is lost to rounding."""
    start = point = line(0.0)
    if not abs(start.slope) > 0:
        return 0.0
    sign, length, low, high = -np.sign(start.slope), 0.0, 0.0, np.inf
    for _ in range(MAX_STEPS):
        step = float(-sign * point.slope / point.curvature)
        if point.curvature > 0 and abs(step * point.slope) <= ROUNDING**2 * abs(start.loss):
            return float(sign * (length + step))
        if point.curvature > 0 and low < length + step < high:
            length += step
        else:
            length = (low + high) / 2 if high < np.inf else min(max(2 * low, 1.0), MAX_WEIGHT)
        point = line(sign * length)
        is_short = sign * point.slope < 0 and _is_no_higher(point.loss, start.loss)
        low, high = (length, high) if is_short else (low, length)
        if high - low <= NARROWEST * low:
            break
    return float(sign * low)


def exponential_loss(scores: jax.Array, y: jax.Array, _: jax.Array) -> jax.Array:
    """AdaBoost's loss. A single score is for the second of two classes; several set each class against the rest."""
    classes = jnp.arange(len(scores)) + (len(scores) == 1)
    return jnp.sum(jnp.exp(jnp.where(y == classes, -scores, scores)))


def squared_loss(scores: jax.Array, y: jax.Array, _: jax.Array) -> jax.Array:
    return (y - scores[0]) ** 2 / 2


def trace_loss(loss: Callable[[jax.Array, jax.Array, jax.Array], jax.Array], n_outputs: int) -> Program:
    """One row's loss as a program that also gives the gradient and the diagonal of the Hessian in the scores."""

    def terms(scores: jax.Array, y: jax.Array, nuisance: jax.Array) -> list[jax.Array]:
        return loss_derivatives(lambda at: loss(at, y, nuisance), scores, np.ones(()), order=2)

    return trace(terms, np.zeros(n_outputs), np.zeros(()), np.zeros(()))


def padded(by_row: np.ndarray) -> np.ndarray:
    """An array brought to a length that is likely to be compiled, by copies of a row where the loss is defined."""
    return np.append(by_row, np.full(padded_length(len(by_row)) - len(by_row), by_row[0]))


class RowTargets(NamedTuple):
    """Each row's target and nuisance argument, and its weights in the training loss and in the held-out loss."""

    y: Array
    nuisance: Array
    weights: Array
    held_weights: Array

    @classmethod
    def on_device(cls, y: np.ndarray, nuisance: np.ndarray, weights: np.ndarray) -> RowTargets:
        """Padded targets for a fit that holds out no rows, and so ignores the held-out totals."""
        weights = aligned(weights, padded_length(len(y)))
        return jax.device_put(cls(padded(y), padded(nuisance), weights, weights))


class LossTotals(NamedTuple):
    """Weighted sums over the training rows, and over the held-out ones, with an entry for each output."""

    loss: list[float]  # the same for each output
    slope_along: list[float]  # along the direction of the last step
    curvature_along: list[float]
    absolute_gradient: list[float]
    squared_gradient: list[float]
    curvature: list[float]
    absolute_curvature: list[float]
    held_loss: list[float]
    held_squared_gradient: list[float]
    held_curvature: list[float]

    @property
    def point(self) -> LinePoint:
        return LinePoint(self.loss[0], sum(self.slope_along), sum(self.curvature_along))


def evaluate_step(
    loss: Program, scores: jax.Array, direction: jax.Array, weight: jax.Array, targets: RowTargets
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The scores, gradients and curvatures after a step, each (outputs, rows), and the `LossTotals` as one array."""
    scores = scores + weight * direction
    values, gradients, curvatures = jax.lax.optimization_barrier(
        jax.vmap(loss.prepared(), (1, 0, 0), (0, 1, 1))(scores, targets.y, targets.nuisance)
    )
    values = jnp.broadcast_to(values, scores.shape)
    trained = [values, gradients * direction, curvatures * direction**2, abs(gradients), gradients**2, curvatures]
    terms = [part * targets.weights for part in (*trained, abs(curvatures))]
    terms += [part * targets.held_weights for part in (values, gradients**2, curvatures)]
    totals = jax.lax.reduce(
        terms, [0.0] * len(terms), lambda a, b: list(map(jnp.add, a, b, strict=True)), (1,)
    )  # in one pass
    return scores, gradients, curvatures, jnp.stack(totals)


_totals = jax.jit(lambda *step: evaluate_step(*step)[-1])


def line_through(loss: Program, scores: Array, direction: Array, targets: RowTargets) -> Line:
    """The training loss at `scores + weight * direction`, as a function of the weight."""
    return lambda weight: LossTotals(*_totals(loss, scores, direction, float(weight), targets).tolist()).point


@jax.jit
def row_losses(loss: Program, scores: jax.Array, y: jax.Array, nuisance: jax.Array) -> jax.Array:
    """Each row's unweighted loss, for scores of (outputs, rows)."""
    return jax.vmap(loss.prepared(), (1, 0, 0))(scores, y, nuisance)[0]


def best_constant(
    loss: Program, y: np.ndarray, nuisance: np.ndarray, weights: np.ndarray, guesses: Sequence[float]
) -> float:
    """The one score for all rows that minimises the loss, searched for from the best of `guesses`."""
    targets = RowTargets.on_device(y, nuisance, weights)
    line = line_through(loss, np.zeros((1, len(targets.y))), jax.device_put(np.ones((1, len(targets.y)))), targets)
    first = guesses[int(np.argmin(np.nan_to_num([line(guess).loss for guess in guesses], nan=np.inf)))]
    return first + best_weight(lambda weight: line(first + weight))
