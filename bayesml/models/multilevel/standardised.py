"""A formula's posterior in coordinates that make Laplace's Gaussian standard, at any value of the scales."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.inference.scales import Peak
from bayesml.models.multilevel.marginal import FormulaConditional, FormulaMarginal
from bayesml.models.multilevel.transport import TermMap
from bayesml.numerics.arrays import Array
from bayesml.numerics.padding import equal_blocks
from bayesml.numerics.precision import to_numpy
from bayesml.numerics.tracing import Program, jit_for_loops
from bayesml.posterior.representation import Arrays

DIFFERENCE = 1e-4  # in sds of the scales


class _Transport(NamedTuple):
    """From ψ and latent values at the reference scales, joined in one vector, to what the rows' loss needs."""

    population: Program
    maps: list[TermMap]
    outer: Array  # the places of ψ in the population's position
    coefficients: Array  # and the places of latent coefficients: there, and among the latent values

    def __call__(self, point: jax.Array) -> tuple[jax.Array, ...]:
        """The latent values, the likelihood's arguments, and the energy of the prior with that of the map.

        Last comes the prior's energy for each level of the largest term.
        """
        size = len(self.outer) + self.coefficients.shape[1]
        position = jnp.zeros(size).at[self.outer].set(point[: len(self.outer)])
        natural, latents, energy = self.population(position), point[len(self.outer) :], jnp.zeros(())
        for one in self.maps:
            latents, log_determinant = one(latents, natural.roots[one.name])
            energy -= log_determinant
        by_level = [one.prior_energies(latents, natural.roots[one.name]) for one in self.maps] or [jnp.zeros(0)]
        log_prior = self.population(position.at[self.coefficients[0]].set(latents[self.coefficients[1]])).log_prior
        return latents, natural.arguments, energy + sum(map(jnp.sum, by_level)) - log_prior, by_level[-1]


@jit_for_loops
def _forward(transport: _Transport, points: jax.Array) -> tuple[jax.Array, ...]:
    return jax.vmap(transport.__call__, -1, -1)(points)


@jit_for_loops
def _backward(transport: _Transport, points: jax.Array, in_latents: jax.Array, in_arguments: jax.Array) -> jax.Array:
    backward = jax.vjp(jax.vmap(lambda point: transport(point)[:3], -1, -1), points)[1]
    return backward((in_latents, in_arguments, jnp.ones(points.shape[1])))[0]


class StandardisedFormula:
    """ψ is the peak's plus its axes times q_ψ. The reference values are their mean plus R q_x, and a drift in q_ψ."""

    turns, target_acceptance = (0.6, 2.0), 0.9  # a scale's tail is longer than a Gaussian's, and stiffer

    def __init__(self, marginal: FormulaMarginal, peak: Peak, chains: int) -> None:
        at_peak, design = peak.conditional, marginal.design
        assert isinstance(at_peak, FormulaConditional)
        self.marginal, self.context, self.at_peak, self._chains = marginal, marginal.context, at_peak, chains
        self.n_joint, self.size = len(peak.axes), len(peak.axes) + design.size
        maps = [TermMap.of(at_peak, term) for term in reversed(at_peak.effect_terms)]
        # Given all else, this term's effects at one level depend on that level's coordinates alone.
        self.independent_term = design.terms[0] if maps and maps[-1].rotation is None and design.arrow.edge else None
        # What turns the energy into minus the log joint density, and a standard normal's exponent into its density.
        self.log_volume = (np.sum(~marginal.is_outer) * np.log(2 * np.pi) - at_peak.factor.log_determinant) / 2
        places = [[own, np.arange(design.size)[design.spans[name]]] for name, own in marginal.places.items()]
        indices = np.flatnonzero(marginal.is_outer), np.hstack([np.empty((2, 0), int), *places])
        self._transport = jax.device_put(_Transport(marginal.population.program, maps, *indices))
        self._centre = np.concatenate([at_peak.position, at_peak.mode + at_peak.shift])[:, None]
        # The drift is what the map leaves out of the mode's own movement.
        along = np.vstack([peak.axes, np.zeros_like(peak.drift)])
        mapped = self._latents(self._centre + DIFFERENCE * np.pad(along, ((0, 0), (1, 0))))
        self._along = np.vstack([peak.axes, peak.drift - (mapped[:, 1:] - mapped[:, :1]) / DIFFERENCE])

    def _references(self, points: np.ndarray) -> np.ndarray:
        found = self._centre + self._along @ points[: self.n_joint]
        found[self.n_joint :] += self.at_peak.spread(points[self.n_joint :])
        return found

    def _latents(self, references: np.ndarray) -> np.ndarray:
        """For any number of points, taken as many at a time as there are chains."""
        count = references.shape[1]
        blocks = equal_blocks(count, self._chains)
        return np.hstack([_forward(self._transport, references[:, block])[0] for block in blocks])[:, :count]

    def transported(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        """What `_Transport` gives at each of these points."""
        return to_numpy(_forward(self._transport, self._references(points)))

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        references, design = self._references(points), self.marginal.design
        latents, arguments, energy, _ = to_numpy(_forward(self._transport, references))
        loss, by_row, in_arguments = self.marginal.rows.slopes(self.at_peak.predictors_at(latents), arguments)
        gradient = np.asarray(_backward(self._transport, references, design.transposed(by_row), in_arguments))
        in_latents = self.at_peak.factor.root_transposed_times(gradient[self.n_joint :])
        return energy + loss, np.concatenate([self._along.T @ gradient, in_latents])

    def values(self, points: np.ndarray) -> Arrays:
        references = self._references(points.reshape(self.size, -1))
        found = self.marginal.values(references[: self.n_joint].T, self._latents(references).T)
        return {name: value.reshape(*points.shape[1:], *value.shape[1:]) for name, value in found.items()}
