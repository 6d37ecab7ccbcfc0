"""Newton's method with a backtracking line search (Boyd and Vandenberghe 2004, section 9.5).

With gradient g and Hessian H, the step is d = -H⁻¹g and the decrement is λ² = -g·d. The search takes the first length
t, from 1 down, at which f(x + t d) < f(x) - c t λ². Where f is minus a log density, λ is the distance to the mode in
standard deviations.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from bayesml.numerics.linalg import TINY, Operator, dot
from bayesml.numerics.progress import progress_bar

NEGLIGIBLE_DECREMENT = 1e-5  # a search that stalls this near the optimum, 0.003 sds away, has converged
RECEDING_CURVATURE = 0.7  # about halfway between the 1 / e of a receding optimum and the 1 of a true one
SUFFICIENT_DECREASE = 1e-4  # c above, at the value of Nocedal and Wright (2006)
SHORT_LENGTH = 0.1  # a step that fails at this length is wrong in scale, so from there it shrinks by this factor
VALUE_ROUNDING = 1e-13  # the relative error of an objective that sums many rows
EXPONENTIAL_GAIN = 0.62  # a full step gains λ² / 2 on a quadratic, and (1 - 1 / e) λ² = 0.632 λ² on an exponential
MAX_LENGTH = 8  # of a stretched step. Further out, a fresh Newton step is the better guide.
SECANT_PAIRS = 4  # older ones describe curvature that the path has left behind


class Objective(Protocol):
    """A smooth function to minimise, which solves for its own Newton steps."""

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and its gradient."""

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The Newton step, or another that descends. `position` is the last accepted one."""


class Optimum(NamedTuple):
    """Where a search ended."""

    position: np.ndarray
    value: float
    step: np.ndarray  # the last one: it vanishes at a true optimum, and stays long where the optimum is at infinity
    decrement: float  # that step's squared length, in standard deviations of the local Gaussian
    converged: bool


class Secants:
    """The gradients met so far, which correct an inexact Hessian along the path already taken (as in L-BFGS)."""

    def __init__(self, n_pairs: int = SECANT_PAIRS) -> None:
        self._n_pairs = n_pairs
        self._visited: list[tuple[np.ndarray, np.ndarray]] = []

    def corrected(self, position: np.ndarray, gradient: np.ndarray, solve: Operator) -> np.ndarray:
        """The quasi-Newton step, by the two-loop recursion (Nocedal 1980) around `solve`, the inexact H⁻¹."""
        if not self._visited or self._visited[-1][0] is not position:
            self._visited = [*self._visited[-self._n_pairs :], (position, gradient)]
        changes = [(b[0] - a[0], b[1] - a[1]) for a, b in itertools.pairwise(self._visited)]
        pairs = [(moved, turned) for moved, turned in changes if moved @ turned > 0]
        step, shares = -gradient, []
        for moved, turned in reversed(pairs):
            shares.append(moved @ step / (moved @ turned))
            step = step - shares[-1] * turned
        step = solve(step)
        for (moved, turned), share in zip(pairs, reversed(shares), strict=True):
            step += (share - turned @ step / (moved @ turned)) * moved
        return step


@np.errstate(all="ignore")
def minimize(objective: Objective, start: np.ndarray, tolerance: float = 1e-10, max_steps: int = 200) -> Optimum:
    """Take Newton steps until the decrement is under `tolerance`, a test that no change of units affects."""
    position = start
    value, gradient = objective.evaluate(position)
    with progress_bar("optimising") as bar:
        for _ in range(max_steps):
            step = objective.direction(position, gradient)
            decrement = -dot(gradient, step)
            if abs(decrement) < tolerance:
                return Optimum(position + step, value - decrement / 2, step, abs(decrement), True)
            found = _line_search(objective, position, value, step, decrement)
            if found is None:
                # Rounding can hide a gain that is far too small to matter.
                return Optimum(position, value, step, decrement, decrement < NEGLIGIBLE_DECREMENT)
            position, value, gradient = found
            bar.update()
    return Optimum(position, value, step, decrement, decrement < NEGLIGIBLE_DECREMENT)


class Iterate(NamedTuple):
    """A point of a search, with the objective's value and gradient. The value is infinite where that is undefined."""

    position: np.ndarray
    value: float
    gradient: np.ndarray


def _line_search(
    objective: Objective, position: np.ndarray, value: float, step: np.ndarray, decrement: float
) -> Iterate | None:
    """A point along the step with a sufficient decrease, or None if rounding would hide any."""

    def attempt(length: float) -> Iterate:
        moved = position + length * step
        new_value, gradient = objective.evaluate(moved)
        return Iterate(moved, new_value if np.isfinite(new_value) and np.isfinite(gradient).all() else np.inf, gradient)

    if not 0 < decrement < np.inf:
        return None
    length, found = 1.0, attempt(1.0)
    rounding = VALUE_ROUNDING * abs(value)
    while not found.value < value - SUFFICIENT_DECREASE * length * decrement + (rounding if length == 1 else 0):
        length *= 0.5 if length > SHORT_LENGTH else SHORT_LENGTH
        if length * decrement <= max(rounding, TINY):
            return None
        found = attempt(length)
    # Far out on an exponential slope, as from a start in the wrong units, full steps are much too short.
    if length == 1 and decrement > 1 and value - found.value > EXPONENTIAL_GAIN * decrement:
        while length < MAX_LENGTH and (further := attempt(2 * length)).value < found.value:
            length, found = 2 * length, further
    return found


def recedes(optimum: Optimum, curvature_along_step: Callable[[np.ndarray], float]) -> bool:
    """Whether a converged search was chasing an optimum at infinity, as when features separate the classes.

    Along such a ray the objective flattens like exp(-t). The decrement vanishes, yet each step still cuts the curvature
    by a factor of e. Near a true optimum, the last step is far too short to change the curvature.
    """
    before, after = map(curvature_along_step, (optimum.position - optimum.step, optimum.position))
    return before > 0 and after < RECEDING_CURVATURE * before
