"""The Laplace approximation for one latent function under a logistic likelihood.

With f = K a at the stored points, Newton's method minimises aᵀ K a / 2 - log p(y | f). Each step conditions on the
Gaussian observations that match the likelihood's gradient and curvature. The log evidence is minus that minimum, less
log |B| / 2 (Rasmussen and Williams 2006, algorithm 3.1).
"""

import numpy as np

from bayesml.distributions.derivatives import RowTerms
from bayesml.distributions.families import Family
from bayesml.models.gaussian_process.conditioning import Conditioner, LatentFit
from bayesml.numerics.linalg import dot
from bayesml.numerics.newton import minimize

# Newton decrements at which to stop. A fit finds the mode to rounding; a step of the kernel search needs less.
TOLERANCE, WARM_TOLERANCE = 1e-14, 1e-7
LEAST_PRECISION = 1e-300  # the curvature underflows at a row whose label is all but certain


class _LabelObjective:
    """Minus the log posterior, in the weights of the stored points."""

    def __init__(self, conditioner: Conditioner, y: np.ndarray, counts: np.ndarray, centre: float) -> None:
        self.conditioner, self.terms, self.centre = conditioner, RowTerms(Family.BERNOULLI, y, counts), centre

    def expand_at(self, logits: np.ndarray) -> tuple[float, np.ndarray]:
        """Keep the Gaussian observations that match the likelihood at these logits. Returns its loss and gradient."""
        loss, gradient, curvatures = self.terms(slice(0, len(logits)), logits[:, None, None], 1.0, 2)
        self.logits, self.precisions = logits, np.maximum(curvatures.ravel(), LEAST_PRECISION)
        self.information = self.precisions * (logits - self.centre) - gradient.ravel()
        return loss.item(), gradient.ravel()

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        self.position, at_points = position, np.einsum("ij,j->i", self.conditioner.gram, position)
        loss, gradient = self.expand_at(self.centre + self.conditioner.values(position))
        return loss + dot(position, at_points) / 2, self.conditioner.weight_gradient(gradient) + at_points

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if position is not self.position:
            self.evaluate(position)
        self.conditional = self.conditioner.condition(self.precisions, self.information)
        return self.conditional.weights - position


def fit_labels(
    conditioner: Conditioner, y: np.ndarray, counts: np.ndarray, centre: float, earlier: LatentFit | None = None
) -> LatentFit:
    """Fit to labels of 0 and 1, whose logits are `centre` + f. Any fit under a nearby kernel is the start."""
    objective, start = _LabelObjective(conditioner, y, counts, centre), np.zeros(len(conditioner.gram))
    if earlier is not None and earlier.mode is not None:
        objective.expand_at(earlier.mode)
        start = conditioner.condition(objective.precisions, objective.information).weights
    mode = minimize(objective, start, tolerance=TOLERANCE if earlier is None else WARM_TOLERANCE)
    found = objective.conditional
    return LatentFit(found, -mode.value - found.log_determinant / 2, objective.logits, mode.converged)
