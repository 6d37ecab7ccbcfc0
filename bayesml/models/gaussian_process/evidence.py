"""A kernel's numbers and the noise, chosen by the evidence."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.linalg
from scipy.special import expit

from bayesml.distributions import Distribution
from bayesml.distributions.base import log_density_of
from bayesml.kernels import Kernel
from bayesml.kernels.tiles import Points, traced
from bayesml.models.gaussian_process.conditioning import ExactConditioner
from bayesml.models.gaussian_process.latents import Fitted, given_labels, given_numbers
from bayesml.numerics.lbfgs import minimize_lbfgs
from bayesml.numerics.precision import to_numpy
from bayesml.numerics.tracing import Program

FREE_RANGE, FULL_RANGE = 4.0, 12.0  # how far a logarithm may move from its start at no cost, and at all
ROUGH_ROWS = 256  # a first search on this many rows costs little, and ends near the answer


class Sample(NamedTuple):
    points: np.ndarray
    targets: np.ndarray  # (latents, rows)
    counts: np.ndarray

    def merged(self) -> "Sample":
        """Distinct rows in a fixed order, so that neither the order of rows nor repeating them moves the search."""
        _, first, which = np.unique(np.vstack([self.targets, self.points.T]).T, True, True, axis=0)
        return self.subset(first)._replace(counts=np.bincount(which.ravel(), self.counts))

    def subset(self, rows: np.ndarray) -> "Sample":
        return Sample(self.points[rows], self.targets[:, rows], self.counts[rows])


class Search:
    """Over the logarithms of the kernel's positive numbers, and then of the noise. For labels, `noise` is None."""

    def __init__(self, kernel: Kernel, learn_kernel: bool, noise: Distribution | float | None, unit: float) -> None:
        self.leaves, self.tree = jax.tree.flatten(kernel)
        self.numbers = np.concatenate([np.zeros(0), *map(np.ravel, self.leaves)])
        self.is_free = (self.numbers > 0) & learn_kernel
        self.noise, self.unit = noise, unit
        self.start = np.log(self.numbers[self.is_free])
        self.bounds = self.start[:, None] + [-FULL_RANGE, FULL_RANGE]
        if isinstance(noise, Distribution):
            ends = np.log(np.clip(np.array(noise.support.bounds, float) / unit, 1e-5, 1e3)) + np.array([1e-9, -1e-9])
            self.start, self.bounds = np.append(self.start, np.clip(np.log(0.3), *ends)), np.vstack([self.bounds, ends])

    def at(self, logs: np.ndarray) -> tuple[Kernel, Any]:
        numbers = self.numbers.copy()
        numbers[self.is_free] = np.exp(logs[: self.is_free.sum()])
        parts = np.split(numbers, np.cumsum([np.size(leaf) for leaf in self.leaves], dtype=int))
        leaves = [part if np.ndim(leaf) else part.item() for leaf, part in zip(self.leaves, parts, strict=False)]
        noise = self.unit * float(np.exp(logs[-1])) if isinstance(self.noise, Distribution) else self.noise
        return jax.tree.unflatten(self.tree, leaves), noise

    def loss(self, logs: np.ndarray, sample: Sample, points: Points, modes: list[Any]) -> tuple[float, np.ndarray]:
        kernel, noise = self.at(logs)
        ready = traced(kernel, sample.points.shape[1])
        exact = ExactConditioner(points.gram(ready))
        if not np.isfinite(np.trace(exact.gram)):
            return np.inf, np.zeros(len(logs))
        if noise is None:
            fits = [given_labels(exact, y, sample.counts, mode) for y, mode in zip(sample.targets, modes, strict=True)]
            modes[:] = [fit.values for fit in fits]
        else:
            fits = [given_numbers(exact, sample.targets[0], sample.counts, noise / self.unit)]
        slopes = _gram_slopes(exact, fits[0])
        for fit in fits[1:]:
            slopes += _gram_slopes(exact, fit)
        value = sum(fit.log_evidence for fit in fits)
        by_number = _own_numbers(points.pull_back(ready, slopes)) if self.is_free.any() else self.numbers
        gradient = by_number[self.is_free] * np.exp(logs[: self.is_free.sum()])
        excess = (moved := (logs - self.start)[: len(gradient)]) - np.clip(moved, -FREE_RANGE, FREE_RANGE)
        value, gradient = value - excess @ excess / 8, gradient - excess / 4
        if isinstance(self.noise, Distribution):
            log_prior, pull = to_numpy(_log_prior(np.log(noise), self.noise))
            by_noise = 2 * np.sum(np.diag(slopes) / fits[0].conditional.precisions) - np.sum(sample.counts - 1)
            value, gradient = value + log_prior, np.append(gradient, by_noise + pull)
        return -float(value), -gradient

    def best(self, sample: Sample, start: np.ndarray, tolerance: float) -> tuple[np.ndarray, float]:
        """It stops once three steps together gain less than `tolerance` in log evidence."""
        # L-BFGS-B's first step is the gradient itself, which in these units is of a fair size.
        scale, arguments = len(sample.counts) ** 0.5, (sample, Points(sample.points), [None] * len(sample.targets))

        def scaled(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.loss(point / scale, *arguments)
            return value, gradient / scale

        low, high = self.bounds.T * scale
        found = minimize_lbfgs(
            scaled, start * scale, label="learning the kernel", max_steps=200, bounds=(low, high), least_gain=tolerance
        )
        return found.position / scale, found.value


def maximise_evidence(
    starts: list[Kernel], learn_kernel: bool, noise: Any, unit: float, sample: Sample, rng: np.random.Generator
) -> tuple[Kernel, Any]:
    """From each start roughly, and then from the best of those on the whole sample."""
    searches, n_rows = [Search(kernel, learn_kernel, noise, unit) for kernel in starts], len(sample.counts)
    if not len(searches[0].start):
        return starts[0], noise
    rough = (
        sample.subset(rng.permutation(n_rows)[: max(ROUGH_ROWS, n_rows // 3)]) if n_rows > 2 * ROUGH_ROWS else sample
    )
    found = [search.best(rough, search.start, 1e-3 if rough is sample else 0.3) for search in searches]
    chosen = int(np.argmin([value for _, value in found]))
    search, logs = searches[chosen], found[chosen][0]
    if rough is not sample:  # few rows can switch off a feature that more rows need, and there its slope is nil
        logs[:-1] = np.minimum(logs, search.start + 2)[:-1]
        logs = search.best(sample, logs, 0.1)[0]
    return search.at(logs)


def _gram_slopes(exact: ExactConditioner, fit: Fitted) -> np.ndarray:
    """The log evidence's gradient in the Gram matrix, in the lower triangle (Rasmussen and Williams, chapter 5)."""
    weights, factor, precisions = fit.conditional
    blas, roots, partner = scipy.linalg.blas, np.sqrt(precisions), weights
    slopes = scipy.linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    shrinkage = 1 - np.diag(slopes)
    slopes *= -roots / 2
    slopes *= roots[:, None]
    if fit.values is not None:  # the mode moves with the kernel, and the curvature with the mode
        by_mode = shrinkage * (expit(fit.values) - 0.5)
        partner = weights + 2 * (by_mode + blas.dsymv(2.0, slopes, exact.values(by_mode), lower=True))
    return blas.dsyr2(0.25, weights, partner, a=slopes, lower=True, overwrite_a=True)


def _own_numbers(gradient: Kernel) -> np.ndarray:
    """Without the constants of traced functions."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(gradient, _is_program) if not _is_program(leaf)])


def _is_program(node: Any) -> bool:
    return isinstance(node, Program)


@jax.jit
@jax.value_and_grad
def _log_prior(log_noise: Any, prior: Distribution) -> Any:
    return log_density_of(prior, jax.numpy.exp(log_noise)) + log_noise
