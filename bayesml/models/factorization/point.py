"""MLE and MAP for a factorization, by alternating least squares or by stochastic gradient descent.

Both minimise Σ weight · (rating - u·v)² + noise² · Σ (entry - prior mean)² / prior variance, as in Mnih and
Salakhutdinov (2007). An unknown noise is set to its conditional optimum after each sweep.
"""

import numpy as np
import scipy.optimize

from bayesml.models.factorization.equations import NormalEquations, Ratings
from bayesml.models.factorization.sgd import StochasticDescent
from bayesml.models.factorization.standardized import StandardizedRatings
from bayesml.models.factorization.sweeps import Factorization
from bayesml.numerics.progress import progress_bar
from bayesml.posterior.posterior import Findings

# The objective creeps on long after predictions have settled, so a large problem stops at a larger gain per rating:
# LOOSE_TOLERANCE from LARGE ratings on, and below that less by this power of the size. The values are empirical.
LARGE, TOLERANCE_POWER, TIGHT_TOLERANCE, LOOSE_TOLERANCE = 1e6, 2.5, 1e-14, 2e-3
BUDGET, LEAST_SWEEPS, MOST_SWEEPS = 3e6, 30, 1000  # visits to ratings, and the range of sweeps that they may buy
EPOCHS_PER_SWEEP = 4  # an epoch of stochastic descent gains less than a sweep of least squares
OVERSHOOT = 0.5  # successive over-relaxation: more speeds the slow directions, but makes the fast ones oscillate
LOG_NOISE_TOLERANCE = 1e-9  # fine enough that the noise does not hold up the objective


def descend(data: StandardizedRatings, current: Factorization, is_mle: bool, by_sgd: bool) -> Findings:
    """Move `current` to the optimum, and say how that went."""
    size = data.ratings.total_weight
    tolerance = np.clip(LOOSE_TOLERANCE * (size / LARGE) ** TOLERANCE_POWER, TIGHT_TOLERANCE, LOOSE_TOLERANCE)
    most = int(np.clip(BUDGET / size, LEAST_SWEEPS, MOST_SWEEPS)) * (EPOCHS_PER_SWEEP if by_sgd else 1)
    solver, previous = (StochasticDescent if by_sgd else AlternatingLeastSquares)(current, data.ratings), np.inf
    with progress_bar("optimising") as bar:
        for sweeps in range(1, most + 1):  # noqa: B007  (reported below)
            squares = solver.epoch()
            objective = (squares + current.noise**2 * _penalty(current)) / size
            gain, previous = previous - objective, objective
            if not data.known_noise:
                current.noise = data.allowed_noise((squares / size) ** 0.5) if is_mle else _best_noise(data, squares)
            if has_settled := solver.has_settled(gain, tolerance):
                break
            bar.update()
    name = "sgd" if by_sgd else "als"
    return {"solver": name, "converged": bool(has_settled), "sweeps": sweeps, "last gain": float(gain)}


class AlternatingLeastSquares:
    """Sweeps that solve for the users given the items, and then the reverse."""

    def __init__(self, current: Factorization, ratings: Ratings) -> None:
        self.current, self.equations = current, NormalEquations.of_both_sides(ratings, current.dtype)
        self.overshoot = 0.0  # the first step is from anywhere, and too long to go beyond

    def epoch(self) -> float:
        """Sweep once. Returns the sum of squared residuals after it."""
        squares, self.overshoot = self.current.sweep(self.equations, self.overshoot), OVERSHOOT
        self.current.balance()
        return squares

    def has_settled(self, gain: float, tolerance: float) -> bool:
        return abs(gain) < tolerance


def _penalty(current: Factorization) -> float:
    pairs = zip(current.tables, current.priors, strict=True)
    return sum(float(np.sum((table[:-1] - prior.mean) ** 2 * prior.precision)) for table, prior in pairs)


def _best_noise(data: StandardizedRatings, squares: float) -> float:
    found = scipy.optimize.minimize_scalar(
        lambda log_noise: -data.log_noise_density(log_noise, squares),
        bounds=np.log([data.allowed_noise(0), data.allowed_noise(np.inf)]),
        options={"xatol": LOG_NOISE_TOLERANCE},
    )
    return float(np.exp(found.x))
