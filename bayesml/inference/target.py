"""The log density of any declared model, compiled, as a function of one unconstrained vector."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.table import traceable
from bayesml.distributions.base import Placed
from bayesml.inference.problem import Problem
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.linalg import cholesky, cholesky_solve, conjugate_gradients, scaled_spectrum
from bayesml.numerics.memory import require_room
from bayesml.numerics.precision import to_numpy
from bayesml.numerics.shards import refuse_if_sharded
from bayesml.numerics.tracing import Program, jit_with_wide_vectors, trace
from bayesml.parameters import Density, Layout, Values, place
from bayesml.posterior.representation import Arrays

NEWTON_LIMIT = 300  # unknowns; past this a Newton step is found without forming the Hessian


class Placement(NamedTuple):
    values: Arrays  # the model's parameters
    log_scales: ArrayLike  # of each coordinate's prior, where that depends on other parameters
    recentred: ArrayLike  # the same point under another centring


class Target:
    """Minus the log density: an `Objective` for the Newton loop, and the energy of a sampler."""

    def __init__(self, problem: Problem, density: Density) -> None:
        self.problem, self.density, self._declared = problem, density, problem.layout
        refuse_if_sharded("A fit by the engines for declared models (VI, NUTS, or a prior other than Normal or flat)")
        data = problem.data
        self.X, self.y, self._weights = jax.device_put((traceable(data.X), data.y, data.weights))
        self.layout = self._used_by_likelihood() if density == "likelihood" else self._declared
        self.size = self.layout.size
        if not self.size:
            raise ValueError("There is nothing to fit: the likelihood uses no parameter that has a prior.")
        require_room(800 * self.size, f"A fit of {self.size:,} unknowns", "Declare fewer, or use a ready-made model.")
        self.origin = self.centring = np.zeros(self.size)
        self.program = trace(jax.value_and_grad(self._energy), self.origin, self.origin, fixed=self._data)
        largest = self.program.code.largest_shape
        remedy = "Fit to fewer rows, or write the model without it."
        require_room(16 * math.prod(largest), f"The model makes an array of shape {largest}, which", remedy)
        self._bounded = self.layout.mask(lambda part: part.is_bounded_below or part.is_bounded_above)
        self._recent_units: np.ndarray | None = None
        self._batch = int(np.clip(2**14 // self.size, 1, 128))

    @property
    def _data(self) -> tuple[Any, ...]:
        return self.X, self.y, self._weights

    def _used_by_likelihood(self) -> Layout:
        def log_likelihood(free: dict[str, ArrayLike], X: Any, y: Any, _: Any) -> ArrayLike:
            return self.problem.model.row_log_likelihoods(place(self.problem.model.prior, free, "likelihood")[0], X, y)

        if not self.problem.data.n_rows:
            raise ValueError("The MLE needs at least one row of data.")
        free = self._declared.unpack(np.zeros(self._declared.size))
        used = dict(zip(sorted(free), trace(log_likelihood, free, fixed=self._data).code.used_arguments, strict=True))
        return self._declared.only([name for name in self._declared.parameters if used.get(name, True)])

    def place(self, position: ArrayLike, centring: ArrayLike = None) -> tuple[Values, ArrayLike, dict[str, Placed]]:
        """Parameters that the MLE leaves out are NaN, which marks whatever is computed from them."""
        free = self._declared.unpack(jnp.full(self._declared.size, np.nan)) if self.layout is not self._declared else {}
        free |= self.layout.unpack(position)
        return place(
            self.problem.model.prior, free, self.density, None if centring is None else self.layout.unpack(centring)
        )

    def _energy(self, position: ArrayLike, centring: ArrayLike, X: Any, y: Any, weights: Any) -> ArrayLike:
        values, log_density, _ = self.place(position, centring)
        if self.problem.data.n_rows:
            by_row = self.problem.model.row_log_likelihoods(values, X, y)
            log_density += jnp.sum(by_row if weights is None else weights * by_row)
        return -jnp.asarray(log_density, float)

    def evaluate_many(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = np.empty(len(positions)), np.empty_like(positions)
        for start in range(0, len(positions), self._batch):
            part, block = slice(start, start + self._batch), np.empty((self._batch, self.size))
            count = len(positions[part])
            block[:count] = positions[part]
            found = _evaluate(self.program, block, self.centring, count)
            values[part], gradients[part] = (np.asarray(result)[:count] for result in found)
        return values, gradients

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = self.evaluate_many(position[None])
        return float(values[0]), gradients[0]

    def settle_for_rough_curvature(self) -> None:
        """Take Hessians by differences of gradients from now on. It spares a compilation, and suffices to start."""
        self._recent_units = np.full(self.size, 1e-2)

    def _differences(self, position: np.ndarray, vectors: np.ndarray, units: np.ndarray) -> np.ndarray:
        lengths = 1e-4 / np.abs(vectors / np.clip(units, 1e-8 * np.abs(position), 1)).max(1, keepdims=True).clip(1e-300)
        ahead, behind = (self.evaluate_many(position + sign * lengths * vectors)[1] for sign in (1, -1))
        with np.errstate(invalid="ignore"):
            return np.nan_to_num((ahead - behind) / (2 * lengths), posinf=0, neginf=0)

    def hessian_times(self, position: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        if self._recent_units is not None:
            return self._differences(position, vectors, self._recent_units)
        batch, products = min(self.size, self._batch), []
        for start in range(0, len(vectors), batch):
            part = vectors[start : start + batch]
            block = np.resize(part, (batch, self.size))
            products.append(
                np.asarray(_hessian_times(self.program, position, self.centring, block, len(part)))[: len(part)]
            )
        return np.nan_to_num(np.concatenate(products), posinf=0, neginf=0)

    def hessian(self, position: np.ndarray) -> np.ndarray:
        matrix = self.hessian_times(position, np.eye(self.size))
        if self._recent_units is not None:
            self._recent_units = np.abs(np.diag(matrix)).clip(1) ** -0.5
        return (matrix + matrix.T) / 2

    def units(self, position: np.ndarray) -> np.ndarray:
        """A rough standard deviation for each coordinate, from the curvature along random directions."""
        if self.size <= NEWTON_LIMIT:
            return scaled_spectrum(self.hessian(position))[2]
        units, rng = np.ones(self.size), np.random.default_rng(0)
        for _ in range(4):  # each round brings the rows of the scaled Hessian closer to unit length
            images = self.hessian_times(position, units * rng.choice([-1.0, 1.0], (8, self.size))) * units
            lengths = np.sqrt(np.mean(images**2, axis=0))
            units /= np.sqrt(np.where(lengths > 0, lengths, 1))
        return units

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if self.size > NEWTON_LIMIT:
            variances = self.units(position) ** 2
            tolerance = np.clip((gradient**2 @ variances) ** 0.25, 1e-4, 0.3)
            step = conjugate_gradients(
                lambda vector: self.hessian_times(position, vector[None])[0], -gradient, variances, tolerance
            )
        elif (factor := cholesky(hessian := self.hessian(position), 1e-12)) is not None:
            step = cholesky_solve(factor, -gradient)
        else:
            root = descent_root(hessian)
            step = -root @ (gradient @ root)
        # A long step in a logarithm or logit would land on a plateau, where no gradient leads back.
        return step / max(1.0, np.abs(step[self._bounded]).max(initial=0) / 3)

    @property
    def is_proper(self) -> bool:
        return all(parameter.is_proper for parameter in self.layout.parameters.values())

    @property
    def is_hierarchical(self) -> bool:
        return any(parameter.is_dependent for parameter in self.layout.parameters.values())

    @cached_property
    def _placing(self) -> Program:
        def placement(position: ArrayLike, centring: ArrayLike, other: ArrayLike) -> Placement:
            values, _, placed = self.place(position, centring)
            log_scales, recentred, others = [], [], self.layout.unpack(other)
            for name, free in self.layout.unpack(position).items():
                move = placed[name].recentred if name in placed and self.layout.parameters[name].is_dependent else None
                log_scales.append(jnp.broadcast_to(placed[name].log_scale if move else 0.0, free.shape).ravel())
                recentred.append((move(others[name]) if move else free).ravel())
            values_in_layout = {name: values[name] for name in self.layout.parameters}
            return Placement(values_in_layout, jnp.concatenate(log_scales), jnp.concatenate(recentred))

        return trace(placement, self.origin, self.origin, self.origin)

    def placement(self, positions: np.ndarray, other_centring: np.ndarray | None = None) -> Placement:
        """For positions shaped (chain, draw, size)."""
        leading, count = positions.shape[:2], positions[..., 0].size
        block = 1 if count == 1 else 256
        blocks = np.resize(positions, (-(-count // block), block, self.size))
        centrings = self.centring, self.origin if other_centring is None else other_centring
        parts = to_numpy([_place(self._placing, part, *centrings) for part in blocks])
        return jax.tree.map(lambda *part: np.concatenate(part)[:count].reshape(leading + part[0].shape[1:]), *parts)

    def values(self, positions: np.ndarray) -> Arrays:
        values = self.placement(positions).values
        return {name: values[name] for name in self.layout.parameters}


def descent_root(hessian: np.ndarray) -> np.ndarray:
    """A square root of the inverse Hessian, with each curvature made positive."""
    values, vectors, units = scaled_spectrum(hessian)
    return units[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-12))


def _for_first(count: ArrayLike, function: Any, rows: ArrayLike, empty: Any) -> Any:
    def fill(number: ArrayLike, results: Any) -> Any:
        return jax.tree.map(lambda all_, one: all_.at[number].set(one), results, function(rows[number]))

    return jax.lax.fori_loop(0, count, fill, empty)


@jit_with_wide_vectors
def _evaluate(program: Program, positions: ArrayLike, centring: ArrayLike, count: int) -> tuple[ArrayLike, ArrayLike]:
    energy = program.prepared()
    return _for_first(count, lambda position: energy(position, centring), positions, (positions[:, 0], positions))


@jit_with_wide_vectors
def _hessian_times(
    program: Program, position: ArrayLike, centring: ArrayLike, vectors: ArrayLike, count: int
) -> ArrayLike:
    multiply = jax.linearize(lambda point: program(point, centring)[1], position)[1]
    return _for_first(count, multiply, vectors, vectors)


@jax.jit
def _place(placing: Program, positions: ArrayLike, *centrings: ArrayLike) -> Placement:
    return jax.vmap(lambda position: placing(position, *centrings))(positions)
