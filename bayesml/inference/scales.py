"""The posterior by numerical integration over a few scales ψ, with Laplace's Gaussian for all else at each ψ.

As in INLA (Rue, Martino and Chopin 2009), the marginal energy M(ψ) is scanned along the axes of its Hessian. The product
of those profiles is the proposal for quasi-random nodes, at each of which M is computed and latent values are drawn.
The nodes' importance weights then make the integral exact, as far as M is.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import logsumexp

from bayesml.inference.curvature import LEAST_CURVATURE
from bayesml.inference.gaussian import ImportanceCheck, check_weights
from bayesml.inference.marginal import Conditional, Marginal, climb, no_latent_mode
from bayesml.numerics.linalg import scaled_spectrum
from bayesml.numerics.progress import progress_bar
from bayesml.posterior import Posterior
from bayesml.posterior.draws import Draws
from bayesml.posterior.representation import DRAWS, require_room_for_draws

TOLERANCE = 1e-2  # on the decrement. The profiles make up for a centre that is a tenth of an sd off.
DIFFERENCE = 0.2  # in rough sds, for the Hessian of M
COSTLY = 1e5  # rows passed over, which take several milliseconds
# Nodes, where each is cheap and where it is costly: first to test the proposal, then to correct it if it fails.
TRIAL_NODES, WEIGHTED_NODES = (64, 16), (512, 128)
EVEN = 0.08  # the sd of log weights. It bounds the error of any mean, in sds, that comes of ignoring them.
REACH, FURTHEST, GRID = 5.0, 128, 512  # a profile runs to 5 Gaussian sds, within 128 of the Hessian's, in 512 cells
STRAIGHT = 0.03  # relative. A profile that is this near a Gaussian's at two sds is taken for one.
MOST_NUMBERS, LEAST_DRAWS = 2**26, 1024  # fewer draws are kept of so many latent values, to save memory
CHECKED_DRAWS = 256
APPROXIMATION = "the scales were integrated numerically, with a Gaussian for the other parameters at each"


class Peak(NamedTuple):
    """The mode of the marginal, with a Gaussian there."""

    conditional: Conditional
    axes: np.ndarray  # a root of the covariance of ψ, as near to diagonal as any, since skew lies along coordinates
    drift: np.ndarray  # of the latent mode, along each of the axes


def differenced_hessian(
    marginal: Marginal, centre: Conditional, steps: np.ndarray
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
    best = min(summits, key=lambda summit: summit.optimum.value, default=None)
    if best is None or (centre := marginal.given(best.optimum.position)) is None:
        raise no_latent_mode()
    steps = DIFFERENCE * scaled_spectrum(best.curvature)[2].clip(max=1)
    if (found := differenced_hessian(marginal, centre, steps)) is None:
        raise no_latent_mode()
    values, vectors, units = scaled_spectrum(found[0])
    axes = units[:, None] * (vectors * np.maximum(np.abs(values), LEAST_CURVATURE) ** -0.5) @ vectors.T
    return Peak(centre, axes, found[1] @ axes)


def _draw(conditional: Conditional, count: int, rng: np.random.Generator, weigh: bool) -> tuple[np.ndarray, np.ndarray]:
    """Latent values as rows, and their log importance weights given ψ, which are zero unless they are to `weigh`."""
    normals = rng.standard_normal((len(conditional.mode), count))
    latents = conditional.spread(normals)
    latents += (conditional.mode + conditional.shift)[:, None]
    return latents.T, np.sum(normals**2, 0) / 2 - conditional.excess(latents) if weigh else np.zeros(count)


def check_latents(peak: Peak, rng: np.random.Generator) -> ImportanceCheck:
    """The importance check of the Gaussian for the latent values, at the peak."""
    if peak.conditional.is_exact:
        return ImportanceCheck(0.0, 1.0)
    return check_weights(_draw(peak.conditional, CHECKED_DRAWS, rng, weigh=True)[1])


class Profile(NamedTuple):
    """The density along one axis, which is constant within each cell of a grid."""

    edges: np.ndarray
    cumulative: np.ndarray

    @classmethod
    def scan(cls, marginal: Marginal, centre: Conditional, axis: np.ndarray) -> Profile:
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
        edges = np.sinh(np.linspace(*np.arcsinh(distances[[0, -1]]), GRID + 1))
        heights = np.exp(-(PchipInterpolator(distances, roots)((edges[1:] + edges[:-1]) / 2) ** 2) / 2)
        cumulative = np.append(0, np.cumsum(heights * np.diff(edges)))
        return cls(edges, cumulative / cumulative[-1])

    def at(self, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The quantiles, and their log density."""
        cells = np.searchsorted(self.cumulative, probabilities, "right") - 1
        densities = np.diff(self.cumulative)[cells] / np.diff(self.edges)[cells]
        return self.edges[cells] + (probabilities - self.cumulative[cells]) / densities, np.log(densities)


class Integral:
    """Quasi-random draws of ψ from the proposal, the first of which serve as nodes."""

    def __init__(self, marginal: Marginal, peak: Peak, rng: np.random.Generator) -> None:
        from scipy.stats.qmc import Sobol

        self.marginal, self.rng, self.size = marginal, rng, len(peak.conditional.mode)
        affordable = 2 ** int(math.log2(MOST_NUMBERS / max(self.size, 1)))
        self.count, dimension = min(math.prod(DRAWS), max(affordable, LEAST_DRAWS)), len(peak.axes)
        require_room_for_draws(self.count * self.size, 'Use method="map".')
        self.standard, log_densities = np.empty((2, self.count, dimension))
        for place, uniforms in enumerate(Sobol(dimension, rng=rng).random(self.count).T):
            profile = Profile.scan(marginal, peak.conditional, peak.axes[:, place])
            self.standard[:, place], log_densities[:, place] = profile.at(uniforms)
        self.positions = peak.conditional.position + self.standard @ peak.axes.T
        self.log_proposal = log_densities.sum(1) - np.linalg.slogdet(peak.axes)[1]
        self.latents = np.empty((self.count, self.size))

    def visit(self, owners: np.ndarray, weigh_latents: bool) -> tuple[np.ndarray, np.ndarray]:
        """Draw each row of `latents` at the node that owns it. It gives the log weights of the nodes and the draws."""
        nodes, first = np.unique(owners), np.empty(owners.max() + 1)
        of_draws = np.zeros(self.count)
        with progress_bar("integrating", len(nodes)) as bar:
            for node in nodes:
                rows, conditional = np.flatnonzero(owners == node), self.marginal.given(self.positions[node])
                first[node] = -np.inf if conditional is None else -conditional.energy - self.log_proposal[node]
                if conditional is not None:
                    self.latents[rows], of_draws[rows] = _draw(conditional, len(rows), self.rng, weigh_latents)
                bar.update()
        return first[nodes], of_draws + first[owners]

    def nearest_among(self, n_nodes: int) -> np.ndarray:
        nodes = self.standard[:n_nodes]
        return np.argmin(np.sum(nodes**2, 1) - 2 * self.standard @ nodes.T, 1)


@np.errstate(invalid="ignore")
def integrate(marginal: Marginal, peak: Peak, rng: np.random.Generator, weigh_latents: bool = False) -> Posterior:
    """Draws from the posterior. If it is to `weigh_latents`, their weights correct Laplace's Gaussian too.

    Where the trial nodes have even weights, the proposal is the posterior. Then each draw keeps its own ψ, and takes its
    latent values from the nearest node. Otherwise the draws are made at many nodes, and resampled by weight.
    """
    integral, is_costly = Integral(marginal, peak, rng), marginal.cost > COSTLY
    count, log_weights = integral.count, np.array([0.0, 1.0])
    if not weigh_latents:
        owners = rng.permutation(count)
        log_weights, _ = integral.visit(integral.nearest_among(TRIAL_NODES[is_costly])[owners], False)
    if np.std(log_weights) < EVEN:
        check, latents = ImportanceCheck(0.0, float(np.exp(-np.var(log_weights)))), integral.latents
    else:
        owners = np.arange(count) % WEIGHTED_NODES[is_costly]
        of_nodes, of_draws = integral.visit(owners, weigh_latents)
        log_weights = np.nan_to_num(of_draws if weigh_latents else of_nodes, nan=-np.inf, neginf=-np.inf)
        check, chosen = check_weights(log_weights), _resampled(of_draws, owners, rng)
        owners, latents = owners[chosen], integral.latents[chosen]
    values = marginal.values(integral.positions[owners], latents)
    draws = {name: value.reshape(DRAWS[0], -1, *value.shape[1:]) for name, value in values.items()}
    is_proper = all(part.is_proper for part in marginal.context.layout.parameters.values())
    log_evidence = float(logsumexp(log_weights, b=1 / len(log_weights))) if is_proper else None
    findings = check.findings | {"approximation": APPROXIMATION + ", corrected by importance sampling" * weigh_latents}
    doubts = check.doubts("The integral over the scales")
    return Posterior(Draws(marginal.context, draws), "laplace", findings, log_evidence, doubts)


def _resampled(log_weights: np.ndarray, owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Systematic resampling, in which each node gets its due to within one draw. The order is random."""
    order = np.argsort(owners, kind="stable")
    cumulative = np.cumsum(np.nan_to_num(np.exp(log_weights[order] - np.nanmax(log_weights))))
    marks = (np.arange(len(order)) + rng.random()) / len(order) * cumulative[-1]
    return rng.permutation(order[np.searchsorted(cumulative, marks)])


def approximate(marginal: Marginal, rng: np.random.Generator) -> Posterior:
    """What `method="laplace"` gives, with doubts if either the Gaussian or the integral fails its check."""
    peak = peak_of(marginal)
    return with_check(integrate(marginal, peak, rng), check_latents(peak, rng))


def with_check(posterior: Posterior, of_latents: ImportanceCheck) -> Posterior:
    """The posterior, with the check of its Gaussian joined to that of its integral."""
    found = posterior.findings
    joined = ImportanceCheck(
        max(found["pareto_k"], of_latents.pareto_k), found["importance_efficiency"] * of_latents.efficiency
    )
    doubts = posterior.doubts + of_latents.doubts("The Laplace approximation")
    return replace(posterior, findings=found | joined.findings, doubts=doubts)
