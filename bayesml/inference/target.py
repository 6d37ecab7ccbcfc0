"""The energy (minus the log density) of any declared model, compiled as a function of one unconstrained vector."""

import math
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.table import traceable
from bayesml.distributions.base import Placed
from bayesml.errors import listing
from bayesml.inference.problem import Problem
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.internals import Code
from bayesml.numerics.memory import require_room
from bayesml.numerics.precision import to_numpy
from bayesml.numerics.shards import refuse_if_sharded
from bayesml.numerics.tracing import Program, jit_for_loops, jit_for_rare_use, trace
from bayesml.parameters import Density, Layout, Values, place
from bayesml.posterior.representation import Arrays

BYTES_PER_UNKNOWN = 800  # a hundred vectors, as in the history of L-BFGS or a sampler's whitening
BYTES_PER_NUMBER = 16  # of the model's largest array: its value and its gradient
BATCH_NUMBERS, MAX_BATCH = 2**14, 128  # points in one compiled call: enough to hide its overhead, yet cheap to pad
DRAWS_PER_CALL = 256  # in constraining draws; one size, so that runs of any length share a compilation
COLLAPSED = 23  # a logarithm or logit this large is within 1e-10 of its bound

_HAS_EXACT_HESSIAN: WeakKeyDictionary[Code, bool] = WeakKeyDictionary()  # it spares a refit one more trace


class GradientError(ValueError):
    """The gradient is NaN or infinite at a point that matters, though the density is defined there."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)

    def __str__(self) -> str:
        return (
            f"The gradient of the log density with respect to {listing(self.args[0])} is NaN or infinite where the "
            "density itself is defined. Look for a square root, logarithm, power or division at zero or below, also in "
            "the branch of a jnp.where that is not taken, and give that branch a harmless argument."
        )


class Constrained(NamedTuple):
    """What an unconstrained position stands for."""

    values: dict[str, Any]  # the model's parameters
    log_scales: Array  # of each coordinate's prior, where that depends on other parameters
    recentred: Array  # the same point under another centring


class Target:
    """The energy that the generic engines minimise or sample, and the map from its vector to the model's parameters.

    `centring` says, for each coordinate of a hierarchical prior, how far it is from the non-centred form (0) towards
    the centred one (1). NUTS sets it during warm-up.
    """

    def __init__(self, problem: Problem, density: Density, integrated: Collection[str] = ()) -> None:
        self.problem, self.density, self.integrated, self._declared = problem, density, integrated, problem.layout
        refuse_if_sharded("A fit by the engines for declared models (VI, NUTS, or a prior other than Normal or flat)")
        self._data = jax.device_put((traceable(problem.data.X), problem.data.y, problem.data.weights))
        self.X, self.y, _ = self._data
        self.layout = self._used_by_likelihood() if density == "likelihood" else self._declared
        self.size = self.layout.size
        if not self.size:
            raise ValueError("There is nothing to fit: the likelihood uses no parameter that has a prior.")
        remedy = "Declare fewer, or use a ready-made model."
        require_room(BYTES_PER_UNKNOWN * self.size, f"A fit of {self.size:,} unknowns", remedy)
        self.origin = self.centring = np.zeros(self.size)
        self.program = trace(jax.value_and_grad(self._energy), self.origin, self.origin, fixed=self._data)
        largest = self.program.code.largest_shape
        what = f"The model makes an array of shape {largest}, which"
        require_room(BYTES_PER_NUMBER * math.prod(largest), what, "Fit to fewer rows, or write the model without it.")
        self._batch = int(np.clip(BATCH_NUMBERS // self.size, 1, MAX_BATCH))
        self.is_bounded = self.layout.is_bounded
        self._broken_energy, self._broken_coordinates = np.inf, np.zeros(self.size, bool)

    @cached_property
    def energy_program(self) -> Program:
        """The energy alone, in which the model's own code is not yet mixed with its derivatives."""
        return trace(self._energy, self.origin, self.origin, fixed=self._data)

    def _row_log_likelihoods(self, values: Values, X: Any, y: Array) -> jax.Array:
        return self.problem.model.row_log_likelihoods(values, X, y, bool(self.problem.data.schema.outcomes))

    def _used_by_likelihood(self) -> Layout:
        """The layout of the MLE, which leaves out the parameters that only the prior uses."""

        def log_likelihood(free: dict[str, jax.Array], X: Any, y: jax.Array, _: object) -> jax.Array:
            values = place(self.problem.model.prior, free, "likelihood", None, self.integrated)[0]
            return self._row_log_likelihoods(values, X, y)

        if not self.problem.data.n_rows:
            raise ValueError("The MLE needs at least one row of data.")
        free = self._declared.unpack(np.zeros(self._declared.size))
        used = dict(zip(sorted(free), trace(log_likelihood, free, fixed=self._data).code.used_arguments, strict=True))
        return self._declared.only([name for name in self._declared.parameters if used.get(name, True)])

    def place(self, position: Array, centring: Array | None = None) -> tuple[Values, ArrayLike, dict[str, Placed]]:
        """The result of `parameters.place`. Parameters that the MLE leaves out are NaN, as is all that uses them."""
        free = self._declared.unpack(jnp.full(self._declared.size, np.nan)) if self.layout is not self._declared else {}
        free |= self.layout.unpack(position)
        centrings = None if centring is None else self.layout.unpack(centring)
        return place(self.problem.model.prior, free, self.density, centrings, self.integrated)

    def _energy(self, position: Array, centring: Array, X: Any, y: Array, weights: Array | None) -> jax.Array:
        values, log_density, _ = self.place(position, centring)
        if self.problem.data.n_rows:
            by_row = self._row_log_likelihoods(values, X, y)
            log_density += jnp.sum(by_row if weights is None else weights * by_row)
        return -jnp.asarray(log_density, float)

    def evaluate_many(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The energy and its gradient at each row of `positions`."""
        values, gradients = np.empty(len(positions)), np.empty_like(positions)
        for start in range(0, len(positions), self._batch):
            part, block = slice(start, start + self._batch), np.empty((self._batch, self.size))
            count = len(positions[part])
            block[:count] = positions[part]
            found = _evaluate(self.program, block, self.centring, count)
            values[part], gradients[part] = (np.asarray(result)[:count] for result in found)
        if not np.isfinite(gradients).all():
            self._note_broken_gradients(positions, values, gradients)
        return values, gradients

    def _note_broken_gradients(self, positions: np.ndarray, values: np.ndarray, gradients: np.ndarray) -> None:
        """Keep the lowest point met that has an energy but no gradient. Overflow next to a bound is no such fault."""
        is_undefined = ~np.isfinite(gradients)
        is_inside = (np.abs(positions[:, self.is_bounded]) < COLLAPSED).all(1)
        energies = np.where(np.isfinite(values) & is_undefined.any(1) & is_inside, values, np.inf)
        lowest = np.argmin(energies)
        if energies[lowest] < self._broken_energy:
            self._broken_energy, self._broken_coordinates = float(energies[lowest]), is_undefined[lowest]

    def forget_broken_gradients(self) -> None:
        self._broken_energy = np.inf

    def gradient_error(self, below: float) -> GradientError | None:
        """The error to report, if a point with less energy than this was found to have no gradient.

        Searches and chains turn back from such points, so they may end anywhere, however settled they look.
        """
        return GradientError(self.layout.names_at(self._broken_coordinates)) if self._broken_energy < below else None

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = self.evaluate_many(position[None])
        return float(values[0]), gradients[0]

    @property
    def has_exact_hessian(self) -> bool:
        """Whether JAX can differentiate the gradient.

        A `custom_vjp` rule is right only as a first derivative: it may rest on a search or a solver, through which a
        second would be silently wrong. A callback, or `gammainc` in its shape, has no second derivative at all.
        """
        code = self.program.code
        if code not in _HAS_EXACT_HESSIAN:
            _HAS_EXACT_HESSIAN[code] = not self.energy_program.code.has_reverse_rule and self._can_differentiate_twice()
        return _HAS_EXACT_HESSIAN[code]

    def _can_differentiate_twice(self) -> bool:
        try:
            self.hessian_times(self.origin, self.origin[None])
        except NotImplementedError, TypeError, ValueError:
            return False
        return True

    def hessian_times(self, position: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The Hessian's product with each row of `vectors`, with zero where it is undefined."""
        batch, products = min(self.size, self._batch), []
        for start in range(0, len(vectors), batch):
            part = vectors[start : start + batch]
            padded = np.resize(part, (batch, self.size))
            found = _hessian_times(self.program, position, self.centring, padded, len(part))
            products.append(np.asarray(found)[: len(part)])
        return np.nan_to_num(np.concatenate(products), posinf=0, neginf=0)

    @property
    def is_proper(self) -> bool:
        return all(parameter.is_proper for parameter in self.layout.parameters.values())

    @property
    def is_hierarchical(self) -> bool:
        return any(parameter.is_dependent for parameter in self.layout.parameters.values())

    @cached_property
    def _constraining(self) -> Program:
        def constrain(position: jax.Array, centring: jax.Array, other: jax.Array) -> Constrained:
            values, _, placed = self.place(position, centring)
            log_scales, recentred, others = [], [], self.layout.unpack(other)
            for name, free in self.layout.unpack(position).items():
                move = placed[name].recentred if name in placed and self.layout.parameters[name].is_dependent else None
                log_scales.append(jnp.broadcast_to(placed[name].log_scale if move else 0.0, free.shape).ravel())
                recentred.append(jnp.ravel(move(others[name]) if move else free))
            values_in_layout = {name: values[name] for name in self.layout.parameters}
            return Constrained(values_in_layout, jnp.concatenate(log_scales), jnp.concatenate(recentred))

        return trace(constrain, self.origin, self.origin, self.origin)

    def constrain(self, positions: np.ndarray, other_centring: np.ndarray | None = None) -> Constrained:
        """What positions of (chain, draw, size) stand for."""
        leading, count = positions.shape[:2], positions[..., 0].size
        block = 1 if count == 1 else DRAWS_PER_CALL
        blocks = np.resize(positions, (-(-count // block), block, self.size))
        centrings = self.centring, self.origin if other_centring is None else other_centring
        parts = to_numpy([_constrain(self._constraining, part, *centrings) for part in blocks])
        return jax.tree.map(lambda *part: np.concatenate(part)[:count].reshape(leading + part[0].shape[1:]), *parts)

    def values(self, positions: np.ndarray) -> Arrays:
        """The model's parameters, in their declared order, at positions of (chain, draw, size)."""
        values = self.constrain(positions).values
        return {name: values[name] for name in self.layout.parameters}


def _for_first(count: int, function: Callable[[jax.Array], Any], rows: jax.Array, empty: Any) -> Any:
    """Fill the first `count` rows of `empty` with `function` of those of `rows`. One compilation serves any count."""

    def fill(number: jax.Array, results: Any) -> Any:
        return jax.tree.map(lambda all_, one: all_.at[number].set(one), results, function(rows[number]))

    return jax.lax.fori_loop(0, count, fill, empty)


@jit_for_loops
def _evaluate(program: Program, positions: jax.Array, centring: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    energy = program.prepared()
    return _for_first(count, lambda position: energy(position, centring), positions, (positions[:, 0], positions))


@jit_for_loops
def _hessian_times(program: Program, position: Array, centring: Array, vectors: jax.Array, count: int) -> jax.Array:
    multiply = jax.linearize(lambda point: program(point, centring)[1], position)[1]
    return _for_first(count, multiply, vectors, vectors)


@jit_for_rare_use
def _constrain(program: Program, positions: jax.Array, *centrings: jax.Array) -> Constrained:
    return program.for_each((positions,), *centrings)
