"""The evidence for a kernel's numbers and the noise (Rasmussen and Williams 2006, chapter 5).

The objective is log p(y | θ) / T + log p(θ), in the coordinates θ of `KernelPrior`. The evidence's gradient in the Gram
matrix has a closed form, and JAX carries it back through the kernel.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, eigh, lapack
from scipy.special import expit

from bayesml.kernels import Kernel
from bayesml.kernels.tiles import compact_points, require_finite_kernel, traced
from bayesml.models.gaussian_process.conditioning import Conditional, ExactConditioner, LatentFit
from bayesml.models.gaussian_process.hyperprior import KernelPrior
from bayesml.models.gaussian_process.laplace import fit_labels
from bayesml.models.gaussian_process.propagation import propagate_labels
from bayesml.models.gaussian_process.subsets import EvidenceBlock
from bayesml.models.gaussian_process.uncertainty import Directions, Slopes, product
from bayesml.numerics.lbfgs import minimize_lbfgs

MAX_STEPS = 200  # a guard: searches end by their gain, in tens of steps
MOST_COLUMNS = 256  # whose own length scales are uncertain. Each of the rest has less than 1/256 of the distance.


class Evidence:
    """The evidence of some blocks of rows, as a function of the position."""

    def __init__(self, prior: KernelPrior, blocks: list[EvidenceBlock]) -> None:
        self.prior, self.blocks = prior, blocks
        self._points = [compact_points(block.points) for block in blocks]
        self._earlier: dict[tuple[int, int], LatentFit] = {}  # by block and latent: where the next fit starts

    def _fit(self, number: int, kernel: Kernel, noise: float | None) -> tuple[ExactConditioner, list[LatentFit]]:
        """The latent functions given one block. There are none where the kernel overflows."""
        block, link = self.blocks[number], self.prior.unknowns.link
        exact = ExactConditioner(self._points[number].gram(kernel), np.arange(len(block.counts)))
        if not np.isfinite(np.trace(exact.gram)):
            return exact, []
        if noise is not None:
            return exact, [exact.regress(block.targets[0], block.counts, noise / link.unit)]
        fits, fit_one = [], propagate_labels if self.prior.unknowns.is_default else fit_labels
        for latent, (y, centre) in enumerate(zip(block.targets, link.centres(len(block.targets)), strict=True)):
            fits.append(fit_one(exact, y, block.counts, centre, self._earlier.get((number, latent))))
            self._earlier[number, latent] = fits[-1]
        return exact, fits

    def _at(self, position: np.ndarray) -> tuple[Kernel, float | None]:
        return traced(self.prior.kernel_at(position), len(self.prior.unknowns.columns)), self.prior.noise_at(position)

    def log_posterior(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The objective and its gradient."""
        prior, (kernel, noise) = self.prior, self._at(position)
        value, gradient = 0.0, np.zeros(len(position))
        for number, (block, points) in enumerate(zip(self.blocks, self._points, strict=True)):
            exact, fits = self._fit(number, kernel, noise)
            if not fits:
                return -np.inf, np.zeros(len(position))
            value += sum(fit.log_evidence for fit in fits)
            by_gram = _gram_gradient(exact, fits[0])
            for fit in fits[1:]:
                by_gram += _gram_gradient(exact, fit)
            if prior.leaves:
                by_number = points.gradient(kernel, by_gram)
                gradient[prior.of_kernel] += prior.kernel_gradient(prior.kernel_at(position), by_number)
            if prior.learns_noise:
                gradient[-1] += 2 * np.sum(np.diag(by_gram) / fits[0].conditional.precisions) - np.sum(block.counts - 1)
        log_prior, by_prior = prior.log_density(position)
        return float(value) / prior.temperature + log_prior, gradient / prior.temperature + by_prior

    def climb(self, start: np.ndarray, least_gain: float) -> tuple[np.ndarray, float]:
        """The best position found from `start`, and the objective there."""
        # L-BFGS-B's first step is the gradient itself, which in these units is of a fair size.
        scale = sum(len(block.counts) for block in self.blocks) ** 0.5

        def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.log_posterior(scaled / scale)
            return -value, -gradient / scale

        bounds, label = tuple(self.prior.bounds.T * scale), "learning the kernel"
        end = minimize_lbfgs(
            loss, start * scale, label=label, max_steps=MAX_STEPS, bounds=bounds, least_gain=least_gain
        )
        return end.position / scale, -end.value

    def expand(self, position: np.ndarray) -> Expansion:
        """The curvature and the residuals at a peak."""
        prior, (kernel, noise) = self.prior, self._at(position)
        directions, coordinates = _directions(prior, position)
        information = np.zeros((len(coordinates), len(coordinates)))
        residuals, errors, cavities = [], [], []
        for number, block in enumerate(self.blocks):
            exact, fits = self._fit(number, kernel, noise)
            require_finite_kernel(exact.gram)
            weights = np.stack([fit.conditional.weights for fit in fits], 1)
            slopes = Slopes(prior.kernel_at(position), directions, block.points)(block.points, weights)
            for slope, (conditional, *_) in zip(slopes, fits, strict=True):
                if prior.learns_noise:  # the covariance of the observations changes on its diagonal
                    slope[:, -1] = 2 * conditional.weights / conditional.precisions
                    information[-1, -1] += 2 * max(np.sum(block.counts - 1), 0)
                root, left_out = _root_and_errors(conditional)
                whitened = product(root.T, slope)
                information += product(whitened.T, whitened) / 2
                errors.append(left_out)
            residuals.append(weights)
            if found := [fit.cavities for fit in fits if fit.cavities is not None]:
                cavities.append(np.stack(found, 1))
        return Expansion(position, directions, coordinates, information, residuals, np.concatenate(errors), cavities)

    def errors(self, position: np.ndarray) -> np.ndarray:
        """For regression, the error of each row of the first block when it is left out, in sds."""
        return _root_and_errors(self._fit(0, *self._at(position))[1][0].conditional)[1]


class Expansion(NamedTuple):
    """The evidence about a peak."""

    position: np.ndarray
    directions: Directions
    coordinates: np.ndarray  # of the position, one for each direction
    information: np.ndarray
    residuals: list[np.ndarray]  # for each block, times their precisions
    errors: np.ndarray  # each row's error when it is left out, in sds
    left_out: list[np.ndarray]  # under expectation propagation, each block's cavities as (2, latents, rows)

    def posterior_root(self, prior: KernelPrior) -> tuple[np.ndarray, np.ndarray]:
        """A root of Laplace's covariance, and the share of each direction's prior variance that the rows remove."""
        sds = prior.precisions(self.position)[self.coordinates] ** -0.5
        values, vectors = eigh(self.information / prior.temperature * sds * sds[:, None])
        root = vectors / np.sqrt(1 + np.maximum(values, 0))
        return sds[:, None] * root, 1 - np.sum(root**2, 1)


def _root_and_errors(conditional: Conditional) -> tuple[np.ndarray, np.ndarray]:
    """A root of the observations' inverse covariance, and their leave-one-out errors in sds (equation 5.12)."""
    root = np.sqrt(conditional.precisions)[:, None] * lapack.dtrtri(conditional.factor, lower=True)[0].T
    return root, conditional.weights / np.sqrt(np.einsum("ij,ij->i", root, root))


def _directions(prior: KernelPrior, position: np.ndarray) -> tuple[Directions, np.ndarray]:
    """The directions whose uncertainty is carried, and their coordinates."""
    columns, coordinates = [], list(range(len(prior.leaves)))
    for field in prior.by_column:
        own = np.unique(prior.deviations[field])
        chosen = np.sort(own[np.argsort(position[own], kind="stable")[:MOST_COLUMNS]])
        places = np.full(len(position), -1)
        places[chosen] = np.arange(len(chosen))
        columns.append((field, places[prior.deviations[field]]))
        coordinates.extend(chosen)
    coordinates += [len(position) - 1] * prior.learns_noise
    return Directions(len(prior.leaves), tuple(columns), prior.learns_noise), np.array(coordinates)


def _gram_gradient(exact: ExactConditioner, fit: LatentFit) -> np.ndarray:
    """The log evidence's gradient in the Gram matrix, in the lower triangle. It overwrites the fit's factor.

    For regression and expectation propagation it is (a aᵀ - W^½ B⁻¹ W^½) / 2, where a are the weights (equations 5.9
    and 5.27). Under Laplace the mode moves with the kernel, and the curvature with it, which adds a term
    (algorithm 5.1).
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
