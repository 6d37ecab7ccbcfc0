"""The parameters of a formula other than its effects: from unconstrained numbers to what the engine works with."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import Gamma, HalfFlat
from bayesml.inference.problem import Problem
from bayesml.models.multilevel.bases import orthogonal_terms
from bayesml.models.multilevel.coding import INTERCEPT
from bayesml.models.multilevel.defaults import defaults_for
from bayesml.models.multilevel.formula import Formula
from bayesml.models.multilevel.priors import Effects
from bayesml.numerics.precision import to_numpy
from bayesml.numerics.tracing import Program, jit_for_rare_use, trace
from bayesml.parameters import Density, place

SHRINKAGE = 1e-7  # of correlations. The engine inverts their matrix, and so keeps nine digits at ±1.
START_STEPS = 6  # of Gauss-Newton. One is exact for a logarithm; cutpoints take a few.


class Natural(NamedTuple):
    """What a position stands for, or the derivatives of that along a last axis."""

    coefficients: list[Any]  # for each predictor, with the intercept last, which is zero if it has none
    arguments: Any  # of the likelihood, as one vector
    roots: dict[str, Any]  # of the covariance of each entry of effects
    log_prior: Any
    placed: dict[
        str, Any
    ]  # the parameters, with a group's sds and correlations in its orthogonal terms, if it has those
    values: dict[str, Any]  # and as they are declared


class Population:
    """The map from a position to `Natural`, compiled with its derivatives."""

    def __init__(self, problem: Problem, formula: Formula, density: Density) -> None:
        self.problem, self.formula = problem, formula
        self.effects = {name: entry for name, entry in problem.model.prior.items() if type(entry) is Effects}
        prior = {name: entry for name, entry in problem.model.prior.items() if name not in self.effects}
        self.layout = problem.layout.only([name for name in problem.layout.parameters if name in prior])
        self.bases = dict(orthogonal_terms(problem, formula))
        stand_ins = {name: entry for basis in self.bases.values() for name, entry in basis.stand_ins.items()}
        if density == "likelihood":  # only a prior's support counts, and a Gamma's density is slow to trace
            is_positive = {name for name, entry in prior.items() if type(entry) is Gamma}
            stand_ins |= {name: HalfFlat(shape=self.layout.parameters[name].shape) for name in is_positive}
        self._shapes: dict[str, tuple[int, ...]] = {}

        def natural(position: jax.Array) -> Natural:
            values, log_prior, _ = place(prior | stand_ins, self.layout.unpack(position), density)
            self._shapes = {name: jnp.shape(values[name]) for name in formula.outcome.parameters}
            coefficients = [
                jnp.append(values.get(one.named("coef"), np.zeros(0)), values.get(one.named(INTERCEPT), 0.0))
                for one in formula.predictors
            ]
            arguments = jnp.concatenate([np.zeros(0), *(jnp.ravel(values[name]) for name in self._shapes)])
            roots = {name: entry.root(values, SHRINKAGE) for name, entry in self.effects.items()}
            placed = declared = {name: values[name] for name in self.layout.parameters}
            for basis in self.bases.values():
                own, log_ratio = basis.declared(prior, values, density)
                declared, log_prior = declared | own, log_prior + log_ratio
            return Natural(coefficients, arguments, roots, jnp.asarray(log_prior, float), placed, declared)

        self.program = trace(natural, np.zeros(self.layout.size))
        self.n_arguments = sum(map(math.prod, self._shapes.values()))

    def unpack_arguments(self, vector: Any) -> dict[str, Any]:
        parts = jnp.split(vector, np.cumsum([math.prod(shape) for shape in self._shapes.values()], dtype=int))
        return {name: part.reshape(shape) for (name, shape), part in zip(self._shapes.items(), parts, strict=False)}

    def at(self, position: np.ndarray) -> tuple[Natural, Natural, np.ndarray]:
        """What the position stands for, the Jacobian of that, and the Hessian of the log prior."""
        return to_numpy(_linearised(self.program, position))

    def values(self, positions: np.ndarray) -> Natural:
        """What each row of `positions` stands for."""
        return to_numpy(_at_each(self.program, positions)) if len(positions) > 1 else _stacked(self.at(positions[0])[0])

    def start(self) -> np.ndarray:
        """The position of values that are of the right size for the data. One between two bounds starts midway."""
        position, defaults = np.zeros(self.layout.size), defaults_for(self.formula, self.problem.data)
        parts = self.layout.parameters
        names = [
            name for name, part in parts.items() if defaults[name].typical is not None and not part.is_bounded_above
        ]
        for _ in range(START_STEPS if names else 0):
            natural, jacobian, _ = self.at(position)
            gaps, slopes = [], []
            for name in names:
                value, typical = np.ravel(natural.placed[name]), np.ravel(defaults[name].typical)
                by_position = jacobian.placed[name].reshape(len(value), -1)
                is_logged = defaults[name].is_positive
                gaps.append(np.log(typical / value) if is_logged else typical - value)
                slopes.append(by_position / value[:, None] if is_logged else by_position)
            slope, gap = np.concatenate(slopes), np.concatenate(gaps)
            sizes = np.abs(slope).max(0).clip(np.finfo(float).tiny)
            step = np.linalg.lstsq(slope / sizes, gap)[0] / sizes
            if np.allclose(position + step, position):
                break
            position += step
        return position


def _stacked(natural: Natural) -> Natural:
    return jax.tree.map(lambda leaf: leaf[None], natural)


@jit_for_rare_use
def _linearised(program: Program, position: jax.Array) -> tuple[Natural, Natural, jax.Array]:
    return program(position), jax.jacfwd(program)(position), jax.hessian(lambda at: program(at).log_prior)(position)


@jit_for_rare_use
def _at_each(program: Program, positions: jax.Array) -> Natural:
    return program.for_each((positions,))
