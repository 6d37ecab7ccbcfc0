"""The rows' loss, minus the weighted log likelihood, and its derivatives. All come from the distribution itself."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.errors import blaming
from bayesml.model import row_log_densities
from bayesml.models.multilevel.design import Term
from bayesml.models.multilevel.formula import Formula
from bayesml.numerics.padding import aligned_empty, padded_length
from bayesml.numerics.precision import to_numpy
from bayesml.numerics.tracing import Program, jit_with_wide_vectors, trace


class Local(NamedTuple):
    """The loss near some predictors f. Arrays have the rows last, after one axis for each derivative in f."""

    loss: float
    gradient: np.ndarray
    curvature: np.ndarray


class Sensitivities(NamedTuple):
    """Further derivatives. V is half the sum of each row's curvature times its covariance, and φ the arguments."""

    volume_gradient: np.ndarray  # of V in f
    by_argument: np.ndarray  # the gradient of the loss in φ
    volume_by_argument: np.ndarray
    mixed: np.ndarray  # of the loss in f and φ, as (predictors, rows, arguments)
    argument_curvature: np.ndarray


class Rows:
    """The loss as a function of predictors of (predictors, rows), and of a vector of the other arguments."""

    def __init__(self, formula: Formula, data: Dataset, unpack: Callable[[Any], dict[str, Any]], n_arguments: int):
        self.count, length = data.n_rows, padded_length(data.n_rows)

        def padded(values: np.ndarray) -> np.ndarray:  # the first row, with no weight, is sure to be valid
            return np.append(values, np.full(length - self.count, values[0]))

        def losses(predictors: jax.Array, arguments: jax.Array, y: jax.Array, by_row: dict[str, Any]) -> jax.Array:
            with blaming("The likelihood"):
                likelihood = formula.outcome.at(predictors, unpack(arguments) | by_row)
            return -row_log_densities(likelihood, y)

        fixed = jax.tree.map(padded, (data.targets, formula.by_row(data.table)))
        self._shape = len(formula.predictors), length
        self._program = trace(losses, np.zeros(self._shape), np.ones(n_arguments), fixed=jax.device_put(fixed))
        self._weights = jax.device_put(np.append(data.row_weights, np.zeros(length - self.count)))

    def _padded(self, values: np.ndarray, axis: int = -1) -> np.ndarray:
        padded = aligned_empty((*values.shape[:axis], self._shape[1], *values.shape[axis:][1:]))
        rows, given = padded.swapaxes(0, axis), values.swapaxes(0, axis)
        rows[: self.count], rows[self.count :] = given, given[0]
        return padded

    def near(self, predictors: np.ndarray, arguments: np.ndarray) -> Local:
        loss, *slopes = map(np.asarray, _near(self._program, self._weights, self._padded(predictors), arguments))
        return Local(float(loss), *(part[..., : self.count] for part in slopes))

    def sensitivities(self, predictors: np.ndarray, arguments: np.ndarray, covariances: np.ndarray) -> Sensitivities:
        found = _sensitivities(
            self._program, self._weights, self._padded(predictors), arguments, self._padded(covariances)
        )
        by_predictor, plain, volume, mixed, curvature = map(np.asarray, found)
        return Sensitivities(by_predictor[:, : self.count], plain, volume, mixed[:, : self.count], curvature)

    def losses(self, predictors: np.ndarray, arguments: np.ndarray) -> np.ndarray:
        """For predictors of (predictors, rows, points), and a column of arguments for each point."""
        return np.asarray(_losses(self._program, self._weights, self._padded(predictors, 1), arguments))

    def by_level(self, term: Term) -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
        """`losses`, summed within each of a term's levels, after each of several changes to its effects at each point.

        The changes are (levels, width, points, changes), and the result has no width.
        """
        assert term.codes is not None
        rows = np.where(np.arange(self._shape[1]) < self.count, np.arange(self._shape[1]), 0)
        arrays = jax.device_put((term.codes[rows], term.values[rows], np.eye(self._shape[0])[term.predictor]))
        compiled = functools.partial(_level_losses, self._program, self._weights, arrays)
        return lambda predictors, *others: np.asarray(compiled(self._padded(predictors, 1), *others))

    def slopes(self, predictors: np.ndarray, arguments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The loss and its two gradients at several points."""
        loss, (by_row, by_argument) = to_numpy(
            _slopes(self._program, self._weights, self._padded(predictors, 1), arguments)
        )
        return loss, by_row[:, : self.count], by_argument


def _for_each_predictor(function: Callable[[jax.Array], jax.Array], predictors: jax.Array) -> jax.Array:
    """The derivatives of a function of rows that do not mix, in each predictor. One forward pass serves all rows."""
    units = np.eye(len(predictors))[:, :, None]
    return jnp.stack([jax.jvp(function, (predictors,), (unit + 0 * predictors,))[1] for unit in units])


def _gradient(program: Program, weights: jax.Array, predictors: jax.Array, arguments: jax.Array) -> jax.Array:
    return jax.grad(lambda at: weights @ program(at, arguments))(predictors)


def _curvature(program: Program, weights: jax.Array, predictors: jax.Array, arguments: jax.Array) -> jax.Array:
    return _for_each_predictor(lambda at: _gradient(program, weights, at, arguments), predictors)


@jit_with_wide_vectors
def _near(program: Program, weights: jax.Array, predictors: jax.Array, arguments: jax.Array) -> tuple[jax.Array, ...]:
    at = program, weights, predictors, arguments
    return weights @ program(predictors, arguments), _gradient(*at), _curvature(*at)


@jit_with_wide_vectors
def _sensitivities(
    program: Program, weights: jax.Array, predictors: jax.Array, arguments: jax.Array, covariances: jax.Array
) -> tuple[jax.Array, ...]:
    def volumes(predictors: jax.Array, arguments: jax.Array) -> jax.Array:
        return jnp.sum(_curvature(program, weights, predictors, arguments) * covariances, (0, 1)) / 2

    def in_arguments(arguments: jax.Array) -> tuple[tuple[jax.Array, ...], jax.Array]:
        by_predictor, by_argument = jax.grad(lambda *at: weights @ program(*at), (0, 1))(predictors, arguments)
        return (volumes(predictors, arguments).sum(), by_predictor, by_argument), by_argument

    by_predictor = _for_each_predictor(lambda at: volumes(at, arguments), predictors)
    if not len(arguments):
        return by_predictor, arguments, arguments, jnp.zeros((*predictors.shape, 0)), jnp.zeros((0, 0))
    derivatives, by_argument = jax.jacfwd(in_arguments, has_aux=True)(arguments)
    return by_predictor, by_argument, *derivatives


@jit_with_wide_vectors
def _losses(program: Program, weights: jax.Array, predictors: jax.Array, arguments: jax.Array) -> jax.Array:
    return jax.vmap(lambda *at: weights @ program(*at), -1)(predictors, arguments)


@jit_with_wide_vectors
def _level_losses(
    program: Program,
    weights: jax.Array,
    term: tuple[jax.Array, ...],
    predictors: jax.Array,
    arguments: jax.Array,
    changes: jax.Array,
) -> jax.Array:
    (codes, values, which), (n_levels, width, *points) = term, changes.shape
    flat = changes.reshape(n_levels, width, -1)
    moved = sum(flat[:, place][codes] * values[:, place, None] for place in range(width))
    predictors, arguments = (jnp.repeat(part, points[1], -1) for part in (predictors, arguments))
    losses = jax.vmap(program, -1, -1)(predictors + which[:, None, None] * moved, arguments)
    return jax.ops.segment_sum(weights[:, None] * losses, codes, n_levels).reshape(n_levels, *points)


@jit_with_wide_vectors
def _slopes(program: Program, weights: jax.Array, predictors: jax.Array, arguments: jax.Array) -> Any:
    return jax.vmap(jax.value_and_grad(lambda *at: weights @ program(*at), (0, 1)), -1, -1)(predictors, arguments)
