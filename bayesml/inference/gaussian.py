"""A Gaussian approximation q to a posterior p, and its check. Laplace and VI share them, for every model.

Laplace's Gaussian is centred on the mode, with the Hessian H of the energy E = -log p(θ, y) as its precision. Then

    log p(y) ≈ -E(mode) + (d / 2) log 2π - (1 / 2) log det H.

Any approximation is checked by the importance weights w = p(θ, y) / q(θ) of its own draws (Yao, Vehtari, Simpson and
Gelman 2018). They are all equal if it is exact, and have a heavy tail where it misses mass.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from bayesml.numerics.linalg import covariance_root

MAX_PARETO_K = 0.7  # beyond this, no practical number of draws makes the weights reliable (Vehtari et al. 2024)
NEARLY_EXACT = 0.9  # an efficiency at which k is ignored: k disregards scale, so almost equal weights can give any k
MIN_EFFICIENCY = 0.1  # below this the approximation is poor, however light the tail
UNEVEN = 0.5  # below this efficiency, ties in the tail are taken for weights that underflowed, not for equal ones
EQUAL_WEIGHTS = 1e-6  # a spread among the largest weights that is no more than rounding
NO_WEIGHT = 1e-100  # stands in for a weight of zero under a logarithm


class Gaussian(NamedTuple):
    """A Gaussian over a vector of unconstrained parameters."""

    mean: np.ndarray
    root: np.ndarray  # R with R Rᵀ the covariance, or a vector of standard deviations where that is diagonal
    log_determinant: float  # of R

    @classmethod
    def from_root(cls, mean: np.ndarray, root: np.ndarray) -> Gaussian:
        return cls(mean, root, float(np.log(root).sum() if root.ndim == 1 else np.linalg.slogdet(root)[1]))

    @classmethod
    def at_mode(cls, mode: np.ndarray, hessian_factor: np.ndarray) -> Gaussian:
        """The Laplace approximation, from the Cholesky factor of the Hessian at the mode."""
        return cls(mode, covariance_root(hessian_factor), -float(np.log(np.diag(hessian_factor)).sum()))

    def at(self, normals: np.ndarray) -> np.ndarray:
        """The points that these rows of standard normal numbers stand for."""
        return self.mean + (normals * self.root if self.root.ndim == 1 else normals @ self.root.T)

    @property
    def log_volume(self) -> float:
        """Minus the log density at the mean. Less the energy at the mode, it is Laplace's log evidence."""
        return self.log_determinant + len(self.mean) / 2 * float(np.log(2 * np.pi))

    def log_weights(self, energy: Callable[[np.ndarray], np.ndarray], normals: np.ndarray) -> np.ndarray:
        """The log importance weights of the draws `at(normals)`. `energy` takes points as rows."""
        return np.sum(normals**2, 1) / 2 + self.log_volume - energy(self.at(normals))


class ImportanceCheck(NamedTuple):
    """What the importance weights say of an approximation."""

    pareto_k: float  # the heaviness of the weights' tail
    efficiency: float  # their effective sample size, as a share of the draws

    @property
    def is_poor(self) -> bool:
        return (self.pareto_k > MAX_PARETO_K and self.efficiency < NEARLY_EXACT) or self.efficiency < MIN_EFFICIENCY

    @property
    def findings(self) -> dict[str, float]:
        return {"pareto_k": self.pareto_k, "importance_efficiency": self.efficiency}

    def doubts(self, approximation: str) -> tuple[str, ...]:
        doubt = (
            f"{approximation} fits this posterior poorly (Pareto k {self.pareto_k:.2f}, importance efficiency "
            f'{self.efficiency:.0%}), so its error bars may mislead. Use method="mcmc".'
        )
        return (doubt,) if self.is_poor else ()


def check_weights(log_weights: np.ndarray) -> ImportanceCheck:
    """The efficiency and the Pareto k of importance weights. A draw at which the posterior is NaN has no weight."""
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf)
    if not np.isfinite(log_weights).any():
        return ImportanceCheck(np.inf, 0.0)
    weights = np.sort(np.exp(log_weights - log_weights.max()))
    efficiency = float(weights.mean() ** 2 / np.mean(weights**2))
    size = int(np.ceil(min(len(weights) / 5, 3 * np.sqrt(len(weights)))))  # the tail, as Vehtari et al. define it
    excess = weights[-size:] - weights[-size - 1]
    if excess[size // 4] < NO_WEIGHT < excess[-1] and efficiency < UNEVEN:
        return ImportanceCheck(np.inf, efficiency)  # a few draws hold all the weight
    if excess[-1] < EQUAL_WEIGHTS:
        return ImportanceCheck(0.0, efficiency)
    return ImportanceCheck(_pareto_shape(np.maximum(excess, NO_WEIGHT)), efficiency)


def _pareto_shape(excess: np.ndarray) -> float:
    """The estimate of Zhang and Stephens (2009), with the prior of Vehtari et al.: ten observations at k = 0.5.

    It is tested against ArviZ's. Ours is several times faster than that or BlackJAX's, with no import or compilation.
    """
    size, points = len(excess), 30 + int(np.sqrt(len(excess)))
    quartile = excess[int(size / 4 + 0.5) - 1]
    rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(1)
    rate = softmax(size * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float((size * np.log1p(-rate * excess).mean() + 5) / (size + 10))
