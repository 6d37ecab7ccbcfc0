"""Sampling a formula's posterior by split HMC, in coordinates that Laplace's Gaussian makes standard.

The energy is the declared model's own. Each effect is partly centred (Gorinova, Moore and Hoffman 2020), by the share
of its precision that comes from its rows, so that its spread hardly changes with its group's scale.
"""

import functools

import numpy as np
import scipy.sparse as sp

from bayesml.inference import nuts, sampling
from bayesml.inference.problem import Problem
from bayesml.inference.sampling import Plan
from bayesml.inference.scales import Peak
from bayesml.inference.split_hmc import SplitHMC
from bayesml.inference.target import Target
from bayesml.models.multilevel.marginal import FormulaConditional, FormulaMarginal
from bayesml.posterior import Posterior
from bayesml.posterior.representation import Arrays

PLAN = Plan(chains=4, warmup=100, draws=500)
DIFFERENCE = 1e-3  # in sds of the scales


class _Standardised:
    """The target's position is centre + along_scales @ q_ψ + placing @ R q_x, where R is a root of H⁻¹."""

    def __init__(self, problem: Problem, marginal: FormulaMarginal, peak: Peak) -> None:
        conditional = peak.conditional
        assert isinstance(conditional, FormulaConditional)
        self.target, self.context, self._factor = Target(problem, "posterior"), marginal.context, conditional.factor
        self.size, self.n_joint = self.target.size, len(peak.axes)
        design, spans, coordinates = marginal.design, self.target.layout.spans, np.arange(self.size)
        population = np.concatenate(
            [coordinates[:0], *(coordinates[spans[name]] for name in marginal.population.layout.spans)]
        )
        places = np.empty(design.size, int)  # of each latent value in the target's position
        centred, centring = np.zeros((2, self.size))
        for term in design.terms:
            if term.name in marginal.places:
                places[design.spans[term.name]] = population[marginal.places[term.name]]
            else:
                places[design.spans[term.name]] = coordinates[spans[term.name]]
                centred[spans[term.name]], centring[spans[term.name]] = 1, conditional.data_shares(term).ravel()

        # Where effects are fully centred they are the target's own coordinates, and it can recentre them.
        mean, widths = conditional.mode + conditional.shift, [term.width for term in design.terms if term.name in spans]
        within = np.concatenate([np.arange(term.size) % term.width for term in design.terms])
        widest = max(widths, default=0)
        positions = np.zeros((1 + self.n_joint + widest, self.size))
        positions[:, population[marginal.is_outer]] = conditional.position
        positions[1 : 1 + self.n_joint, population[marginal.is_outer]] += DIFFERENCE * peak.axes.T
        positions[:, places] = np.vstack([mean, mean + DIFFERENCE * peak.drift.T, within == np.arange(widest)[:, None]])
        self.target.centring = centred
        recentred = self.target.constrain(positions[None], centring).recentred[0]
        self.target.centring, self._centre = centring, recentred[0, :, None]
        self._along_scales = (recentred[1 : 1 + self.n_joint] - recentred[0]).T / DIFFERENCE
        blocks = [
            sp.eye_array(term.size)
            if term.name in marginal.places
            else _block_diagonal(recentred[1 + self.n_joint :][: term.width, spans[term.name]].T, term.width)
            for term in design.terms
        ]
        placed = sp.block_diag(blocks, "coo")
        self._placing = sp.csr_array((placed.data, (places[placed.row], placed.col)), (self.size, design.size))
        self._gathering = self._placing.T.tocsr()

    def _positions(self, points: np.ndarray) -> np.ndarray:
        latents = self._factor.root_times(points[self.n_joint :])
        return self._centre + self._along_scales @ points[: self.n_joint] + self._placing @ latents

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        energy, gradient = self.target.evaluate_many(self._positions(points).T)
        in_latents = self._factor.root_transposed_times(self._gathering @ gradient.T)
        return energy, np.concatenate([self._along_scales.T @ gradient.T, in_latents])

    def values(self, points: np.ndarray) -> Arrays:
        return self.target.values(self._positions(points.reshape(self.size, -1)).T.reshape(*points.shape[1:], -1))


def _block_diagonal(rows: np.ndarray, width: int) -> sp.bsr_array:
    """The matrix whose square blocks are stacked in `rows`."""
    count = len(rows) // width
    return sp.bsr_array((rows.reshape(count, width, width), np.arange(count), np.arange(count + 1)))


def sample(problem: Problem, marginal: FormulaMarginal, peak: Peak) -> Posterior:
    """Split HMC, or NUTS if a default run does not mix."""
    plan, standardised = PLAN.overridden_by(problem.method), _Standardised(problem, marginal, peak)
    posterior = sampling.sample(functools.partial(SplitHMC, standardised, problem.rng), plan, standardised.size)
    return nuts.fit(problem) if posterior.doubts and plan.may_extend else posterior
