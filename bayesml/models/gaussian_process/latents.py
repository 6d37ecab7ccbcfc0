"""One latent function's posterior: exact under Gaussian noise, and by Laplace for labels."""

from typing import NamedTuple

import numpy as np

from bayesml.distributions.derivatives import RowTerms
from bayesml.distributions.families import Family
from bayesml.models.gaussian_process.conditioning import Conditional, Conditioner
from bayesml.numerics.linalg import dot
from bayesml.numerics.newton import minimize


class Fitted(NamedTuple):
    conditional: Conditional
    log_evidence: float
    values: np.ndarray | None = None  # the mode at the training rows, for labels
    converged: bool = True


def given_numbers(conditioner: Conditioner, y: np.ndarray, counts: np.ndarray, noise: float) -> Fitted:
    """A row counted twice is its value with half the variance."""
    variance = max(noise**2, 1e-100)
    found = conditioner.condition(counts / variance, y * counts / variance, is_noise=True)
    if len(found.weights) == len(y):
        misfit = dot(y, found.weights)
    else:
        misfit = dot(y * found.precisions, y - conditioner.values(found.weights))
    repeats = np.log(counts).sum() + (counts - 1).sum() * np.log(2 * np.pi * variance)
    return Fitted(found, -(misfit + found.log_determinant + np.log(2 * np.pi / found.precisions).sum() + repeats) / 2)


class _Labels:
    """Minus the log posterior, in the weights of the stored points."""

    def __init__(self, conditioner: Conditioner, y: np.ndarray, counts: np.ndarray) -> None:
        self.conditioner, self.terms = conditioner, RowTerms(Family.BERNOULLI, y, counts)

    def expand_at(self, values: np.ndarray) -> tuple[float, np.ndarray]:
        """The likelihood near these values, as Gaussian observations. Returns the loss and its slopes."""
        loss, slopes, curvatures = self.terms(slice(0, len(values)), values[:, None, None], 1.0, 2)
        self.values, self.precisions = values, np.maximum(curvatures.ravel(), 1e-300)
        self.pulls = self.precisions * values - slopes.ravel()
        return loss.item(), slopes.ravel()

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        self.position, pull = position, np.einsum("ij,j->i", self.conditioner.gram, position)
        loss, slopes = self.expand_at(self.conditioner.values(position))
        return loss + dot(position, pull) / 2, self.conditioner.spread(slopes) + pull

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if position is not self.position:
            self.evaluate(position)
        self.conditional = self.conditioner.condition(self.precisions, self.pulls)
        return self.conditional.weights - position


def given_labels(
    conditioner: Conditioner, y: np.ndarray, counts: np.ndarray, guess: np.ndarray | None = None
) -> Fitted:
    objective, start = _Labels(conditioner, y, counts), np.zeros(len(conditioner.gram))
    if guess is not None:
        objective.expand_at(guess)
        start = conditioner.condition(objective.precisions, objective.pulls).weights
    mode = minimize(objective, start, tolerance=1e-14 if guess is None else 1e-7)
    found = objective.conditional
    return Fitted(found, -mode.value - found.log_determinant / 2, objective.values, mode.converged)
