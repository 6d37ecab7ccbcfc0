"""Integrating out latent values x by Laplace's method, and climbing what is left, a function of the others, ψ.

With the energy E = -log p(y, x, ψ), its mode x̂ in x, and its Hessian H there, the marginal energy is

    M(ψ) = E(x̂, ψ) + (1 / 2) log det (H / 2π),

which is exact where E is quadratic in x. Let t be the gradient of (1 / 2) log det H in x. Then x̂ - H⁻¹ t is the mean of
x to first order, and the same H⁻¹ t carries the movement of x̂ into the gradient of M (Kristensen et al. 2016).
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from bayesml.inference.curvature import MAX_BOUNDED_STEP, descent_root
from bayesml.inference.target import COLLAPSED
from bayesml.numerics.linalg import dot
from bayesml.numerics.newton import Optimum, Secants, minimize
from bayesml.parameters import Density, Layout
from bayesml.posterior.representation import Arrays, Context

LATENT_TOLERANCE = 1e-10  # on the decrement. log det H is not stationary in x, so the mode must be close.
GOOD_PROGRESS = 0.02  # while each step cuts the decrement to this share, an old Hessian is cheaper than a new one
SECANT_PAIRS, MAX_STEPS = 12, 100  # ψ is short, so a long memory is cheap; a search takes about ten steps
CUBES_PER_ROW = 300  # roughly: a dense factor of size m takes as long as a pass over m³ / 300 rows
DAMPED_STEP = 2.0  # in a logarithm or logit: the step that damping allows where there is no curvature


class GivenScales(Protocol):
    """Laplace's Gaussian for the latent values at one `position` of ψ. Latent values are the columns of matrices."""

    position: np.ndarray
    energy: float  # M
    mode: np.ndarray

    @property
    def shift(self) -> np.ndarray:
        """The mean less the mode."""

    @property
    def is_exact(self) -> bool:
        """Whether the energy is known to be quadratic in the latent values."""

    def slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of M, and a rough Hessian."""

    def spread(self, normals: np.ndarray) -> np.ndarray:
        """The deviations from the mean that these standard normal numbers stand for."""

    def excess(self, latents: np.ndarray) -> np.ndarray:
        """E at these latent values, less E at the mode."""


class Marginal(Protocol):
    """A model with its latent values integrated out. `layout` is that of ψ."""

    density: Density
    layout: Layout
    context: Context
    cost: float  # of one `given`, roughly, as a number of rows passed over

    def starts(self) -> list[np.ndarray]: ...

    def names_at(self, coordinates: np.ndarray) -> list[str]:
        """The parameters that reach a bound when these coordinates of ψ do."""

    def given(self, position: np.ndarray) -> GivenScales | None:
        """None where the latent values have no mode."""

    def values(self, positions: np.ndarray, latents: np.ndarray) -> Arrays:
        """The model's parameters, for draws of ψ and of the latent values that are rows."""


class Solves(Protocol):
    def solve(self, vector: np.ndarray) -> np.ndarray: ...


class _Chords:
    """Newton's method that keeps a Hessian's factor for as long as it makes good progress."""

    def __init__(
        self, evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]], factor: Callable[[np.ndarray], Solves | None]
    ) -> None:
        self.evaluate, self._factor_at, self._decrement = evaluate, factor, np.inf
        self._factor: Solves | None = None

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        step = self._factor.solve(-gradient) if self._factor else None
        if step is None or not -dot(gradient, step) < GOOD_PROGRESS * self._decrement:
            self._factor = self._factor_at(position)
            step = self._factor.solve(-gradient) if self._factor else np.full_like(gradient, np.nan)
        self._decrement = -dot(gradient, step)
        return step


def latent_mode(
    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]],
    factor: Callable[[np.ndarray], Solves | None],
    starts: list[np.ndarray],
) -> np.ndarray | None:
    """The mode, from the first start that reaches it. `factor` gives the Hessian's, or a positive stand-in's."""
    found = (minimize(_Chords(evaluate, factor), start, LATENT_TOLERANCE) for start in starts)
    return next((optimum.position for optimum in found if optimum.converged), None)


class Summit(NamedTuple):
    """Where a climb of the marginal ended, and its rough Hessians at the start and at the end."""

    optimum: Optimum
    first_curvature: np.ndarray
    curvature: np.ndarray
    escapes: np.ndarray  # the sign of each logarithm or logit that ran far without converging, and otherwise zero


class MarginalObjective:
    """M for a quasi-Newton method: each step starts from the rough Hessian, and corrects it by the gradients met."""

    def __init__(self, marginal: Marginal) -> None:
        self.marginal, self._is_bounded, self._secants = marginal, marginal.layout.is_bounded, Secants(SECANT_PAIRS)
        self._rough: dict[bytes, np.ndarray] = {}
        self.curvatures: list[np.ndarray] = []  # at each point that was accepted

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        if (conditional := self.marginal.given(position)) is None:
            return np.inf, np.full_like(position, np.nan)
        gradient, self._rough[position.tobytes()] = conditional.slopes()
        return conditional.energy, gradient

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if not np.isfinite(gradient).all():
            return gradient
        self.curvatures.append(self._rough[position.tobytes()])
        self._rough.clear()
        root = descent_root(self.curvatures[-1] + np.diag(self._is_bounded * np.abs(gradient) / DAMPED_STEP))
        step = self._secants.corrected(position, gradient, lambda vector: root @ (vector @ root))
        if np.abs(step[self._is_bounded]).max(initial=0) > MAX_BOUNDED_STEP:  # on a plateau, the secants are rounding
            step, self._secants = -root @ (gradient @ root), Secants(SECANT_PAIRS)
        return step / max(1.0, np.abs(step[self._is_bounded]).max(initial=0) / MAX_BOUNDED_STEP)


def climb(marginal: Marginal, start: np.ndarray, tolerance: float) -> Summit | None:
    """The mode of the marginal, or None if it has no density at the start."""
    objective = MarginalObjective(marginal)
    optimum = minimize(objective, start, tolerance, MAX_STEPS)
    if not objective.curvatures:
        return None
    moved = (optimum.position - start) * marginal.layout.is_bounded * (not optimum.converged)
    return Summit(
        optimum, objective.curvatures[0], objective.curvatures[-1], np.sign(moved) * (np.abs(moved) > COLLAPSED)
    )


def no_latent_mode() -> ValueError:
    return ValueError(
        "The group effects have no mode at the first parameter values tried, so they cannot be integrated out. Check "
        'that every y is possible under the likelihood, or use method="mcmc", which needs no mode.'
    )
