"""How well an approximation fits the posterior, judged by the importance weights of its draws."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax


class Check(NamedTuple):
    pareto_k: float  # the heaviness of the weights' tail (Vehtari et al. 2024); over 0.7, the approximation misses mass
    efficiency: float  # the weights' effective sample size, as a share of the draws

    @property
    def is_poor(self) -> bool:
        # k ignores the weights' scale, so by chance it can be large when they are all but equal.
        return (self.pareto_k > 0.7 and self.efficiency < 0.9) or self.efficiency < 0.1

    @property
    def findings(self) -> dict[str, Any]:
        return {"pareto_k": self.pareto_k, "importance_efficiency": self.efficiency}

    def doubts(self, approximation: str) -> tuple[str, ...]:
        doubt = (
            f"{approximation} fits this posterior poorly (Pareto k {self.pareto_k:.2f}, importance efficiency "
            f'{self.efficiency:.0%}), so its error bars may mislead. Use method="mcmc".'
        )
        return (doubt,) if self.is_poor else ()


def check_weights(log_weights: np.ndarray) -> Check:
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf)
    if not np.isfinite(log_weights).any():
        return Check(np.inf, 0.0)
    weights = np.sort(np.exp(log_weights - log_weights.max()))
    efficiency = float(weights.mean() ** 2 / np.mean(weights**2))
    size = int(np.ceil(min(len(weights) / 5, 3 * np.sqrt(len(weights)))))
    excess = weights[-size:] - weights[-size - 1]
    if excess[size // 4] < 1e-100 < excess[-1] and efficiency < 0.5:
        return Check(np.inf, efficiency)  # a few draws hold all the weight
    if excess[-1] < 1e-6:
        return Check(0.0, efficiency)  # equal weights have no tail
    return Check(_pareto_shape(np.maximum(excess, 1e-100)), efficiency)


def _pareto_shape(excess: np.ndarray) -> float:
    """The estimate of Zhang and Stephens (2009), shrunk a little towards 0.5 as PSIS does."""
    size, points = len(excess), 30 + int(np.sqrt(len(excess)))
    quartile = excess[int(size / 4 + 0.5) - 1]
    rates = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(1)
    rate = softmax(size * (np.log(-rates / shapes) - shapes - 1)) @ rates
    return float((size * np.log1p(-rate * excess).mean() + 5) / (size + 10))
