"""Newton's method with a line search: the one optimiser loop, for linear and declared models alike."""

import itertools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from bayesml.numerics.linalg import Operator, dot
from bayesml.numerics.progress import progress_bar

NEGLIGIBLE_DECREMENT = 1e-5  # a search that stalls this near the optimum, 0.003 sds away, has converged
RECEDING_CURVATURE = 0.7  # about halfway between the 1 / e of a receding optimum and the 1 of a true one


class Objective(Protocol):
    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and its gradient."""

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The Newton step, or another that descends. `position` is the last accepted one."""


class Optimum(NamedTuple):
    position: np.ndarray
    value: float
    step: np.ndarray  # the last one: it vanishes at a true optimum, and stays long where the optimum is at infinity
    decrement: float  # that step's squared length, in standard deviations of the local Gaussian
    converged: bool


class Secants:
    """The gradients met so far, which correct an inexact Hessian along the path already taken (as in L-BFGS)."""

    def __init__(self) -> None:
        self._visited: list[tuple[np.ndarray, np.ndarray]] = []

    def corrected(self, position: np.ndarray, gradient: np.ndarray, solve: Operator) -> np.ndarray:
        if not self._visited or self._visited[-1][0] is not position:
            self._visited = [*self._visited[-4:], (position, gradient)]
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
    """Stop when the decrement is under `tolerance`, a test that no change of units affects."""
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


def _line_search(
    objective: Objective, position: np.ndarray, value: float, step: np.ndarray, decrement: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    def attempt(length: float) -> tuple[np.ndarray, float, np.ndarray]:
        moved = position + length * step
        new_value, gradient = objective.evaluate(moved)
        return moved, new_value if np.isfinite(new_value) and np.isfinite(gradient).all() else np.inf, gradient

    if not 0 < decrement < np.inf:
        return None
    length, found = 1.0, attempt(1.0)
    rounding = 1e-13 * abs(value)
    while not found[1] < value - 1e-4 * length * decrement + rounding * (length == 1):
        length *= 0.5 if length > 0.1 else 0.1
        if length * decrement <= max(rounding, 1e-300):
            return None
        found = attempt(length)
    # Far out on an exponential slope, as from a start in the wrong units, full steps are much too short.
    if length == 1 and decrement > 1 and value - found[1] > 0.62 * decrement:
        while length < 8 and (further := attempt(2 * length))[1] < found[1]:
            length, found = 2 * length, further
    return found


def recedes(optimum: Optimum, curvature_along_step: Callable[[np.ndarray], float]) -> bool:
    """Whether a converged search was chasing an optimum at infinity, as when features separate the classes.

    Along such a ray the objective flattens like exp(-t). The decrement vanishes, yet each step still cuts the curvature
    by a factor of e. Near a true optimum, the last step is far too short to change the curvature.
    """
    before, after = map(curvature_along_step, (optimum.position - optimum.step, optimum.position))
    return before > 0 and after < RECEDING_CURVATURE * before
