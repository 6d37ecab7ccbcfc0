"""The curvature of a declared model's energy, and the Newton steps that follow from it.

The step is -H⁻¹ g, for gradient g and Hessian H. A small H is formed, and its eigenvalues are made positive where it is
indefinite. A large one is only multiplied by, in conjugate gradients (Nocedal and Wright 2006, sections 3.4 and 7.1).
"""

import numpy as np

from bayesml.inference.target import Target
from bayesml.numerics.linalg import cholesky, cholesky_solve, conjugate_gradients, scaled_spectrum

NEWTON_LIMIT = 300  # unknowns; past this, forming the Hessian costs more products than conjugate gradients do
LEAST_CURVATURE = 1e-12  # in a Hessian scaled to a unit diagonal, anything less is rounding
SCALING_ROUNDS, SCALING_PROBES = 4, 8  # units need only be right to a small factor, so few products are spent on them
SOLVE_TOLERANCES = 1e-4, 0.3  # conjugate gradients are rough far from the mode, where an exact step would be wasted
MAX_BOUNDED_STEP = 3  # a longer step in a logarithm or logit may land on a plateau, where no gradient leads back
DIFFERENCE = 1e-4  # in units of each coordinate; it balances truncation against rounding
FIRST_UNIT = 1e-2  # small, since too long a difference errs far more than too short a one
LEAST_RELATIVE_UNIT = 1e-8  # of a coordinate's value, so that a difference is not lost in its rounding


class NewtonObjective:
    """A target's energy as an `Objective` for Newton's method, with exact Hessians."""

    flat = 1e-10  # the curvature that counts as none, in a Hessian scaled to a unit diagonal

    def __init__(self, target: Target) -> None:
        self.target, self.evaluate = target, target.evaluate

    def hessian_times(self, position: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The Hessian's product with each row of `vectors`."""
        return self.target.hessian_times(position, vectors)

    def hessian(self, position: np.ndarray) -> np.ndarray:
        matrix = self.hessian_times(position, np.eye(len(position)))
        return (matrix + matrix.T) / 2

    def units(self, position: np.ndarray) -> np.ndarray:
        """A rough standard deviation for each coordinate, from the curvature along random directions."""
        if len(position) <= NEWTON_LIMIT:
            return scaled_spectrum(self.hessian(position))[2]
        units, rng = np.ones(len(position)), np.random.default_rng(0)
        for _ in range(SCALING_ROUNDS):  # each brings the rows of the scaled Hessian closer to unit length
            images = self.hessian_times(position, units * rng.choice([-1.0, 1.0], (SCALING_PROBES, len(units)))) * units
            lengths = np.sqrt(np.mean(images**2, axis=0))
            units /= np.sqrt(np.where(lengths > 0, lengths, 1))
        return units

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if len(position) > NEWTON_LIMIT:
            variances = self.units(position) ** 2
            tolerance = np.clip(np.sqrt(np.sqrt(gradient**2 @ variances)), *SOLVE_TOLERANCES)
            step = conjugate_gradients(
                lambda vector: self.hessian_times(position, vector[None])[0], -gradient, variances, tolerance
            )
        elif (factor := cholesky(hessian := self.hessian(position), LEAST_CURVATURE)) is not None:
            step = cholesky_solve(factor, -gradient)
        else:
            root = descent_root(hessian)
            step = -root @ (gradient @ root)
        return step / max(1.0, np.abs(step[self.target.is_bounded]).max(initial=0) / MAX_BOUNDED_STEP)


class DifferencedObjective(NewtonObjective):
    """A target's energy with Hessians by central differences of gradients, good to about eight digits.

    They spare a compilation where only a start is wanted, and serve where JAX has no second derivative. The length of
    the differences follows the last Hessian.
    """

    flat = 1e-7  # ten times their error

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._recent_units = np.full(target.size, FIRST_UNIT)

    @np.errstate(invalid="ignore")
    def hessian_times(self, position: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        units = np.clip(self._recent_units, LEAST_RELATIVE_UNIT * np.abs(position), 1)
        lengths = DIFFERENCE / np.abs(vectors / units).max(1, keepdims=True).clip(np.finfo(float).tiny)
        ahead, behind = (self.target.evaluate_many(position + sign * lengths * vectors)[1] for sign in (1, -1))
        return np.nan_to_num((ahead - behind) / (2 * lengths), posinf=0, neginf=0)

    def hessian(self, position: np.ndarray) -> np.ndarray:
        matrix = super().hessian(position)
        self._recent_units = np.abs(np.diag(matrix)).clip(1) ** -0.5
        return matrix


def most_exact_objective(target: Target) -> NewtonObjective:
    """The target's energy, with exact Hessians if JAX can give them."""
    return NewtonObjective(target) if target.has_exact_hessian else DifferencedObjective(target)


def descent_root(hessian: np.ndarray) -> np.ndarray:
    """A square root of the inverse Hessian, with each curvature made positive."""
    values, vectors, units = scaled_spectrum(hessian)
    return units[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), LEAST_CURVATURE))
