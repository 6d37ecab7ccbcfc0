"""The evidence lower bound of a Gaussian, and steps that raise it.

For q = Normal(m, R Rᵀ) and the energy E = -log p(θ, y), the bound is

    log det R - mean of E(m + R z) + constant.

The mean is over one fixed set of normal points z (Giordano, Ingram and Broderick 2024), so an ordinary optimiser
reaches the maximum, with no learning rate to tune.
"""

import numpy as np

from bayesml.inference.gaussian import Gaussian
from bayesml.inference.target import Target
from bayesml.numerics.lbfgs import minimize_lbfgs

MAX_HALVINGS = 40  # of a first guess's width, which covers twelve orders of magnitude


def lower_bound(target: Target, gaussian: Gaussian, normals: np.ndarray) -> float:
    """The bound, less its constant. It is minus infinity if a point has no density."""
    bound = gaussian.log_determinant - float(target.evaluate_many(gaussian.at(normals))[0].mean())
    return bound if np.isfinite(bound) else -np.inf


def first_guess(target: Target, centre: np.ndarray, root: np.ndarray, normals: np.ndarray) -> Gaussian:
    """A Gaussian with this centre and shape, narrow enough that the density is not much lower at its points."""
    highest = target.evaluate(centre)[0] + 2 * target.size
    for halvings in range(MAX_HALVINGS):
        guess = Gaussian.from_root(centre, root / 2**halvings)
        energies, gradients = target.evaluate_many(guess.at(normals))
        if energies.mean() < highest and np.isfinite(gradients).all():
            break
    return guess


@np.errstate(all="ignore")
def improve(
    target: Target, current: Gaussian, normals: np.ndarray, steps: int, least_gain: float
) -> tuple[Gaussian, float]:
    """A round of L-BFGS in the coordinates that make the current Gaussian standard, and its gain in the bound."""
    size, full_rank = target.size, current.root.ndim == 2
    below = np.tril_indices(size if full_rank else 0, -1)

    def changed(change: np.ndarray) -> Gaussian:
        shift, stretch = change[:size], np.exp(change[size : 2 * size])
        log_determinant = current.log_determinant + change[size : 2 * size].sum()
        if not full_rank:
            return Gaussian(current.at(shift), current.root * stretch, log_determinant)
        factor = np.diag(stretch)
        factor[below] = change[2 * size :]
        return Gaussian(current.at(shift), current.root @ factor, log_determinant)

    def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
        energies, gradients = target.evaluate_many(changed(change).at(normals))
        gradients = (gradients @ current.root if full_rank else gradients * current.root) / len(normals)
        log_stretch = change[size : 2 * size]
        by_stretch = np.sum(gradients * normals, 0) * np.exp(log_stretch) - 1
        gradient = np.concatenate([gradients.sum(0), by_stretch, (gradients.T @ normals)[below] if full_rank else []])
        return energies.mean() - log_stretch.sum() - baseline, gradient

    unchanged, baseline = np.zeros(2 * size + len(below[0])), target.evaluate_many(current.at(normals))[0].mean()
    found = minimize_lbfgs(loss, unchanged, label="variational inference", max_steps=steps, least_gain=least_gain)
    return changed(found.position), abs(found.value)
