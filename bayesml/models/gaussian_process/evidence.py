"""A kernel's numbers and the noise, chosen by the evidence (Rasmussen and Williams 2006, chapter 5).

L-BFGS maximises log p(y | θ) + log p(log θ) over the logarithms of the numbers θ. The evidence's gradient in the Gram
matrix has a closed form, and JAX carries it back through the kernel.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import blas, lapack
from scipy.special import expit

from bayesml.distributions import Distribution
from bayesml.distributions.base import log_density_of
from bayesml.kernels import Kernel
from bayesml.kernels.tiles import Points, traced
from bayesml.models.gaussian_process.conditioning import ExactConditioner, LatentFit
from bayesml.models.gaussian_process.laplace import fit_labels
from bayesml.numerics.lbfgs import minimize_lbfgs
from bayesml.numerics.precision import to_numpy

# The logarithm of a kernel's number moves freely within FREE_RANGE of its start (a factor of 50), then under a Normal
# tail of sd TAIL_SD, up to FULL_RANGE. The tail ends the search along a ridge, as when a feature is useless.
FREE_RANGE, TAIL_SD, FULL_RANGE = 4.0, 2.0, 12.0
# The noise, in the units of `f`, starts at about a tenth of the variance. Its least value is well above the nugget.
START_NOISE, NOISE_RANGE = 0.3, (1e-5, 1e3)
INSIDE = 1e-9  # keeps the logarithm of the noise off the ends of its prior's support
ROUGH_ROWS, ROUGH_DIVISOR = 256, 3  # a first search on a third of the rows costs 1/27 a step, and ends near the answer
# The gains in log evidence at which a search stops: a small problem's only one, and a large one's first and second.
# They trade time for digits, and a gain under one is already no evidence for one kernel over another.
SMALL_GAIN, ROUGH_GAIN, FINAL_GAIN = 1e-3, 0.3, 0.1
# The most that a logarithm keeps of its growth in the first search. Few rows can switch off a feature that more rows
# need, and a length scale that long has no gradient to bring it back.
MAX_ROUGH_GROWTH = 2.0
MAX_STEPS = 200  # a guard: searches end by their gain, in tens of steps

Noise = Distribution | float | None  # a prior, a known standard deviation, or None for labels


class EvidenceRows(NamedTuple):
    """The training rows whose evidence is maximised."""

    points: np.ndarray
    targets: np.ndarray  # (latents, rows)
    counts: np.ndarray

    def merged(self) -> EvidenceRows:
        """Distinct rows in a fixed order, so that neither the order of rows nor repeating them moves the search."""
        cells = np.vstack([self.targets, self.points.T]).T
        _, first, which = np.unique(cells, return_index=True, return_inverse=True, axis=0)
        return self.subset(first)._replace(counts=np.bincount(which.ravel(), self.counts))

    def subset(self, rows: np.ndarray) -> EvidenceRows:
        return EvidenceRows(self.points[rows], self.targets[:, rows], self.counts[rows])


class KernelSearch:
    """A search over the logarithms of the kernel's positive numbers, and then of the noise if it has a prior."""

    def __init__(self, kernel: Kernel, learn_kernel: bool, noise: Noise, unit: float) -> None:
        self.leaves, self.tree = jax.tree.flatten(kernel)
        self.numbers = np.concatenate([np.zeros(0), *map(np.ravel, self.leaves)])
        self.is_free = (self.numbers > 0) & learn_kernel
        self.noise, self.unit = noise, unit
        self.start = np.log(self.numbers[self.is_free])
        self.bounds, self.of_kernel = self.start[:, None] + [-FULL_RANGE, FULL_RANGE], slice(len(self.start))
        if isinstance(noise, Distribution):
            low, high = np.log(np.clip(np.array(noise.support.bounds, float) / unit, *NOISE_RANGE))
            self.bounds = np.vstack([self.bounds, [low + INSIDE, high - INSIDE]])
            self.start = np.append(self.start, np.clip(np.log(START_NOISE), *self.bounds[-1]))

    def at(self, logs: np.ndarray) -> tuple[Kernel, float | None]:
        """The kernel and the noise at a point of the search."""
        numbers = self.numbers.copy()
        numbers[self.is_free] = np.exp(logs[self.of_kernel])
        parts = np.split(numbers, np.cumsum([np.size(leaf) for leaf in self.leaves], dtype=int))
        leaves = [part if np.ndim(leaf) else part.item() for leaf, part in zip(self.leaves, parts, strict=False)]
        noise = self.unit * float(np.exp(logs[-1])) if isinstance(self.noise, Distribution) else self.noise
        return jax.tree.unflatten(self.tree, leaves), noise

    def log_posterior(
        self, logs: np.ndarray, rows: EvidenceRows, points: Points, modes: dict[int, np.ndarray | None]
    ) -> tuple[float, np.ndarray]:
        """The objective and its gradient. `modes` carries each latent function's mode from one call to the next."""
        kernel, noise = self.at(logs)
        kernel = traced(kernel, rows.points.shape[1])
        exact = ExactConditioner(points.gram(kernel), np.arange(points.count))
        if not np.isfinite(np.trace(exact.gram)):
            return -np.inf, np.zeros(len(logs))
        if noise is None:
            fits = [fit_labels(exact, y, rows.counts, modes.get(latent)) for latent, y in enumerate(rows.targets)]
            modes.update(enumerate(fit.mode for fit in fits))
        else:
            fits = [exact.regress(rows.targets[0], rows.counts, noise / self.unit)]
        by_gram = _gram_gradient(exact, fits[0])
        for fit in fits[1:]:
            by_gram += _gram_gradient(exact, fit)
        by_number = points.gradient(kernel, by_gram)[self.is_free] if self.is_free.any() else np.zeros(0)
        moved = (logs - self.start)[self.of_kernel]
        excess = (moved - np.clip(moved, -FREE_RANGE, FREE_RANGE)) / TAIL_SD
        value = sum(fit.log_evidence for fit in fits) - excess @ excess / 2
        gradient = by_number * np.exp(logs[self.of_kernel]) - excess / TAIL_SD
        if noise is not None and isinstance(self.noise, Distribution):
            log_prior, by_prior = to_numpy(_log_prior_of_log(np.log(noise), self.noise))
            by_noise = 2 * np.sum(np.diag(by_gram) / fits[0].conditional.precisions) - np.sum(rows.counts - 1)
            value, gradient = value + log_prior, np.append(gradient, by_noise + by_prior)
        return float(value), gradient

    def best(self, rows: EvidenceRows, start: np.ndarray, least_gain: float) -> tuple[np.ndarray, float]:
        """The best logarithms found from `start`, and the objective there."""
        # L-BFGS-B's first step is the gradient itself, which in these units is of a fair size.
        scale, points = len(rows.counts) ** 0.5, Points(rows.points)
        modes: dict[int, np.ndarray | None] = {}

        def loss(position: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.log_posterior(position / scale, rows, points, modes)
            return -value, -gradient / scale

        bounds, label = tuple(self.bounds.T * scale), "learning the kernel"
        end = minimize_lbfgs(
            loss, start * scale, label=label, max_steps=MAX_STEPS, bounds=bounds, least_gain=least_gain
        )
        return end.position / scale, -end.value


def maximise_evidence(
    starts: list[Kernel], learn_kernel: bool, noise: Noise, unit: float, rows: EvidenceRows, rng: np.random.Generator
) -> tuple[Kernel, float | None]:
    """The best kernel and noise. With many rows, each start is tried on a part of them, and the best goes on to all."""
    searches, n_rows = [KernelSearch(kernel, learn_kernel, noise, unit) for kernel in starts], len(rows.counts)
    if not len(searches[0].start):
        return searches[0].at(searches[0].start)
    is_large = n_rows > 2 * ROUGH_ROWS
    first = rows.subset(rng.permutation(n_rows)[: max(ROUGH_ROWS, n_rows // ROUGH_DIVISOR)]) if is_large else rows
    found = [search.best(first, search.start, ROUGH_GAIN if is_large else SMALL_GAIN) for search in searches]
    chosen = int(np.argmax([value for _, value in found]))
    search, logs = searches[chosen], found[chosen][0]
    if is_large:
        logs[:-1] = np.minimum(logs, search.start + MAX_ROUGH_GROWTH)[:-1]  # the last is usually noise or variance
        logs = search.best(rows, logs, FINAL_GAIN)[0]
    return search.at(logs)


def _gram_gradient(exact: ExactConditioner, fit: LatentFit) -> np.ndarray:
    """The log evidence's gradient in the Gram matrix, in the lower triangle. It overwrites the fit's factor.

    For regression it is (a aᵀ - W^½ B⁻¹ W^½) / 2, where a are the weights (equation 5.9). For labels the mode moves
    with the kernel, and the curvature with the mode, which adds a term (algorithm 5.1).
    """
    weights, factor, precisions = fit.conditional
    roots, partner = np.sqrt(precisions), weights
    gradient = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    shrinkage = 1 - np.diag(gradient)
    gradient *= -roots / 2
    gradient *= roots[:, None]
    if fit.mode is not None:
        by_mode = shrinkage * (expit(fit.mode) - 0.5)
        partner = weights + 2 * (by_mode + blas.dsymv(2.0, gradient, exact.values(by_mode), lower=True))
    return blas.dsyr2(0.25, weights, partner, a=gradient, lower=True, overwrite_a=True)


@jax.jit
@jax.value_and_grad
def _log_prior_of_log(log_noise: jax.Array, prior: Distribution) -> jax.Array:
    return log_noise + log_density_of(prior, jax.numpy.exp(log_noise))
