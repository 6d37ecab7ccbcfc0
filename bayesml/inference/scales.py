"""The posterior by numerical integration over a few scales ψ, with Laplace's Gaussian for all else at each ψ.

As in INLA (Rue, Martino and Chopin 2009), the marginal energy M(ψ) is scanned along the axes of its Hessian. The
product of those profiles is the proposal for quasi-random nodes, at each of which M is computed and latent values are
drawn. The nodes' importance weights then make the integral exact, as far as M is.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import logsumexp

from bayesml.errors import NoEstimateError, listing
from bayesml.inference.curvature import LEAST_CURVATURE
from bayesml.inference.gaussian import ImportanceCheck, check_weights
from bayesml.inference.marginal import GivenScales, Marginal, climb, no_latent_mode
from bayesml.numerics.linalg import balanced_normals, scaled_spectrum
from bayesml.numerics.progress import progress_bar
from bayesml.posterior import Posterior
from bayesml.posterior.draws import Draws
from bayesml.posterior.posterior import Findings
from bayesml.posterior.representation import DRAWS, require_room_for_draws

TOLERANCE = 1e-2  # on the decrement. The profiles make up for a centre that is a tenth of an sd off.
DIFFERENCE = 0.2  # in rough sds, for the Hessian of M
COSTLY = 1e5  # rows passed over, which take several milliseconds
# Nodes, where each is cheap and where it is costly: first to test the proposal, then to correct it if it fails.
TRIAL_NODES, WEIGHTED_NODES = (64, 16), (512, 128)
EVEN = 0.08  # the sd of log weights. It bounds the error of any mean, in sds, that comes of ignoring them.
REACH, FURTHEST, GRID = 5.0, 128, 512  # a profile runs to 5 Gaussian sds, within 128 of the Hessian's, in 512 cells
STRAIGHT = 0.03  # relative. A profile that is this near a Gaussian's at two sds is taken for one.
MOST_NUMBERS, LEAST_DRAWS = 2**23, 1024  # fewer draws are made of so many latent values, to save time and memory
WIDENING, FEW_AXES = 0.8, 4  # the power 1 - 0.8 / √d, from four axes on, costs about a quarter of the efficiency
CHECKED_DRAWS = 256
MOST_BIAS = 0.25  # in sds of a scale: about twice the error with which the check measures it
APPROXIMATION = "the scales were integrated numerically, with a Gaussian for the other parameters at each"


class Peak(NamedTuple):
    """The mode of the marginal, with a Gaussian there."""

    conditional: GivenScales
    axes: np.ndarray  # a root of the covariance of ψ, as near to diagonal as any, since skew lies along coordinates
    drift: np.ndarray  # of the latent mode, along each of the axes


def differenced_hessian(
    marginal: Marginal, centre: GivenScales, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The Hessian of M and the Jacobian of the latent mode, by forward differences."""
    gradient, columns, drifts = centre.slopes()[0], [], []
    for step, unit in zip(steps, np.eye(len(steps)), strict=True):
        if (near := marginal.given(centre.position + step * unit)) is None:
            return None
        columns.append((near.slopes()[0] - gradient) / step)
        drifts.append((near.mode - centre.mode) / step)
    hessian = np.reshape(columns, (len(steps),) * 2)
    return (hessian + hessian.T) / 2, np.reshape(drifts, (len(steps), len(centre.mode))).T


def peak_of(marginal: Marginal) -> Peak:
    summits = [summit for start in marginal.starts() if (summit := climb(marginal, start, TOLERANCE))]
    for summit in summits:
        if (collapsed := summit.escapes < 0).any():
            raise NoEstimateError(
                f"The posterior does not exist: its density rises without limit as "
                f"{listing(marginal.names_at(collapsed))} nears 0, as when the model fits y exactly. Give that a "
                "known value, or a prior that keeps it off zero."
            )
    best = min(summits, key=lambda summit: summit.optimum.value, default=None)
    if best is None or (centre := marginal.given(best.optimum.position)) is None:
        raise no_latent_mode()
    steps = DIFFERENCE * scaled_spectrum(best.curvature)[2].clip(max=1)
    if (found := differenced_hessian(marginal, centre, steps)) is None:
        raise no_latent_mode()
    values, vectors, units = scaled_spectrum(found[0])
    axes = units[:, None] * (vectors * np.maximum(np.abs(values), LEAST_CURVATURE) ** -0.5) @ vectors.T
    return Peak(centre, axes, found[1] @ axes)


def _latents_at(conditional: GivenScales, normals: np.ndarray) -> np.ndarray:
    latents = conditional.spread(normals)
    latents += (conditional.mode + conditional.shift)[:, None]
    return latents


def _check_latents(marginal: Marginal, peak: Peak, rng: np.random.Generator) -> tuple[ImportanceCheck, float]:
    """The importance check of the Gaussian for the latent values, and the worst bias of a scale, in sds.

    The mean weight is the factor by which Laplace's integral errs. The slope of its logarithm in ψ is that bias.
    """
    if peak.conditional.is_exact:
        return ImportanceCheck(0.0, 1.0), 0.0
    normals = balanced_normals(CHECKED_DRAWS, len(peak.conditional.mode), rng).T

    def log_weights(conditional: GivenScales) -> np.ndarray:
        return np.sum(normals**2, 0) / 2 - conditional.excess(_latents_at(conditional, normals))

    at_peak = log_weights(peak.conditional)
    beside = filter(None, (marginal.given(peak.conditional.position + axis) for axis in peak.axes.T))
    biases = (abs(logsumexp(log_weights(conditional)) - logsumexp(at_peak)) for conditional in beside)
    return check_weights(at_peak), float(max(biases, default=0))


class Profile(NamedTuple):
    """The density along one axis, which is constant within each cell of a grid."""

    edges: np.ndarray
    rises: np.ndarray  # in energy, at each cell

    @classmethod
    def scan(cls, marginal: Marginal, centre: GivenScales, axis: np.ndarray) -> Profile:
        """It interpolates the signed root of twice the rise in energy, which for a Gaussian is the distance itself."""
        points = [(0.0, 0.0)]
        for sign in (-1, 1):
            distance, root = (1.0 if marginal.cost > COSTLY else 0.5), 0.0
            while root < REACH - 1 and distance < FURTHEST and (distance < 2 or abs(root / distance - 1) > STRAIGHT):
                found = marginal.given(centre.position + sign * (distance := 2 * distance) * axis)
                rise = REACH**2 if found is None else 2 * (found.energy - centre.energy)
                root = max(math.sqrt(max(rise, 0)), root + STRAIGHT)
                points.append((sign * distance, sign * root))
            if root < REACH:
                points.append((sign * distance * REACH / root, sign * REACH))
        distances, roots = np.transpose(sorted(points))
        edges = np.sinh(np.linspace(np.arcsinh(distances[0]), np.arcsinh(distances[-1]), GRID + 1))
        return cls(edges, PchipInterpolator(distances, roots)((edges[1:] + edges[:-1]) / 2) ** 2 / 2)

    @property
    def mean(self) -> float:
        return np.average(self.edges[1:] + self.edges[:-1], weights=np.exp(-self.rises) * np.diff(self.edges)) / 2

    def at(self, probabilities: np.ndarray, power: float) -> tuple[np.ndarray, np.ndarray]:
        """The quantiles of the density raised to this power, and their log density."""
        heights = np.exp(-power * self.rises)
        heights /= heights @ np.diff(self.edges)
        cumulative = np.append(0, np.cumsum(heights * np.diff(self.edges)))
        cells = np.searchsorted(cumulative[:-1], probabilities, "right") - 1
        return self.edges[cells] + (probabilities - cumulative[cells]) / heights[cells], np.log(heights[cells])


def profiles_of(marginal: Marginal, peak: Peak) -> list[Profile]:
    return [Profile.scan(marginal, peak.conditional, axis) for axis in peak.axes.T]


class Proposal(NamedTuple):
    """Quasi-random draws of ψ from the product of its profiles: as many as there is room to draw latent values for."""

    positions: np.ndarray
    standard: np.ndarray  # the same, along the peak's axes
    log_density: np.ndarray  # of those

    @classmethod
    def of(cls, peak: Peak, profiles: list[Profile], rng: np.random.Generator, is_widened: bool) -> Proposal:
        """One that will be weighted is widened, since a marginal is wider than a profile where scales interact."""
        from scipy.stats.qmc import Sobol

        size, dimension = len(peak.conditional.mode), len(peak.axes)
        count = min(math.prod(DRAWS), max(2 ** int(math.log2(MOST_NUMBERS / max(size, 1))), LEAST_DRAWS))
        require_room_for_draws(count * size, 'Use method="map".')
        standard, log_densities = np.empty((2, count, dimension))
        for place, uniforms in enumerate(Sobol(dimension, rng=rng).random(count).T):
            power = 1 - WIDENING / max(dimension, FEW_AXES) ** 0.5 if is_widened else 1
            standard[:, place], log_densities[:, place] = profiles[place].at(uniforms, power)
        return cls(peak.conditional.position + standard @ peak.axes.T, standard, log_densities.sum(1))

    def nearest_among(self, n_nodes: int) -> np.ndarray:
        """For each draw, the nearest of the first few."""
        nodes = self.standard[:n_nodes]
        return np.argmin(np.sum(nodes**2, 1) - 2 * self.standard @ nodes.T, 1)


def _visit(
    marginal: Marginal, proposal: Proposal, nodes: np.ndarray, latents: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each row of `latents` at its node, one of the proposal's first draws. It gives the nodes' log weights."""
    log_weights = np.full(nodes.max() + 1, -np.inf)
    with progress_bar("integrating", len(log_weights)) as bar:
        for node, position in enumerate(proposal.positions[: len(log_weights)]):
            if conditional := marginal.given(position):
                rows, log_weights[node] = (
                    np.flatnonzero(nodes == node),
                    -conditional.energy - proposal.log_density[node],
                )
                latents[rows] = _latents_at(conditional, rng.standard_normal((latents.shape[1], len(rows)))).T
            del conditional  # its factor may be large
            bar.update()
    return log_weights


@np.errstate(invalid="ignore")
def integrate(marginal: Marginal, peak: Peak, rng: np.random.Generator) -> Posterior:
    """Draws from the posterior, with doubts if either the integral or the Gaussian fails its check.

    Where the trial nodes have even weights, the proposal is the posterior. Then each draw keeps its own ψ, and takes
    its latent values from the nearest node. Otherwise the draws are made at many nodes, and resampled by weight.
    """
    profiles, is_costly = profiles_of(marginal, peak), marginal.cost > COSTLY
    proposal = Proposal.of(peak, profiles, rng, is_widened=False)
    order = rng.permutation(len(proposal.positions))
    latents = np.empty((len(order), len(peak.conditional.mode)))
    log_weights = _visit(marginal, proposal, proposal.nearest_among(TRIAL_NODES[is_costly])[order], latents, rng)
    if np.std(log_weights) < EVEN:
        of_nodes = ImportanceCheck(0.0, float(np.exp(-np.var(log_weights))))
    else:
        proposal = Proposal.of(peak, profiles, rng, is_widened=True)
        nodes = np.arange(len(order)) * WEIGHTED_NODES[is_costly] // len(order)
        log_weights = _visit(marginal, proposal, nodes, latents, rng)
        of_nodes, chosen = check_weights(log_weights), resampled(log_weights[nodes], rng)
        order, latents = nodes[chosen], latents[chosen]
    of_latents, bias = _check_latents(marginal, peak, rng)
    both = ImportanceCheck(max(of_nodes.pareto_k, of_latents.pareto_k), of_nodes.efficiency * of_latents.efficiency)
    findings = both.findings | {"approximation": APPROXIMATION}
    log_evidence = logsumexp(log_weights, b=1 / len(log_weights)) + np.linalg.slogdet(peak.axes)[1]
    doubts = of_nodes.doubts("The integral over the scales") + of_latents.doubts("The Laplace approximation")
    if bias > MOST_BIAS and not of_latents.is_poor:
        doubts += (
            f'The Laplace approximation misplaces a scale by about {bias:.1f} sds. Use method="auto" or "mcmc".',
        )
    return replace(posterior_from(marginal, proposal.positions[order], latents, findings, log_evidence), doubts=doubts)


def resampled(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling, in which each run of draws gets its due to within one. The order is random."""
    cumulative = np.cumsum(np.nan_to_num(np.exp(log_weights - np.nanmax(log_weights))))
    marks = (np.arange(len(cumulative)) + rng.random()) / len(cumulative) * cumulative[-1]
    return rng.permutation(np.searchsorted(cumulative, marks))


def posterior_from(
    marginal: Marginal, positions: np.ndarray, latents: np.ndarray, findings: Findings, log_evidence: float
) -> Posterior:
    """The posterior that these independent draws make."""
    values = marginal.values(positions, latents)
    draws = {name: value.reshape(DRAWS[0], -1, *value.shape[1:]) for name, value in values.items()}
    is_proper = all(part.is_proper for part in marginal.context.layout.parameters.values())
    return Posterior(Draws(marginal.context, draws), "laplace", findings, float(log_evidence) if is_proper else None)
