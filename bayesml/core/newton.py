"""Newton's method with a line search: the one optimiser loop, for linear and declared models alike."""

import itertools
from typing import NamedTuple, Protocol

import numpy as np
import scipy.optimize

from bayesml.core.linalg import Operator, dot
from bayesml.core.loops import progress_bar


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
                return Optimum(position, value, step, decrement, decrement < 1e-5)
            position, value, gradient = found
            bar.update()
    return Optimum(position, value, step, decrement, decrement < 1e-5)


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


@np.errstate(all="ignore")
def minimize_with_l1(
    objective: Objective, start: np.ndarray, penalty: np.ndarray, unit: np.ndarray, kinks: np.ndarray | float = 0.0
) -> Optimum:
    """Minimise `objective(x) + penalty · |x - kinks|`, with exact zeros. `unit` is each coordinate's rough sd.

    A penalised coordinate is the difference of two that cannot be negative, which makes the problem smooth.
    """
    kinked, size = np.flatnonzero(penalty), len(start)
    cost = penalty * unit

    def joined(parts: np.ndarray) -> np.ndarray:
        position = parts[:size].copy()
        position[kinked] -= parts[size:]
        return kinks + position * unit

    def evaluate(parts: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective.evaluate(joined(parts))
        gradient = gradient * unit
        value += cost @ parts[:size] + cost[kinked] @ parts[size:]
        return value if np.isfinite(value) else 1e300, np.concatenate([gradient + cost, (cost - gradient)[kinked]])

    lower = np.concatenate([np.where(penalty > 0, 0, -np.inf), np.zeros(len(kinked))])
    offset = (start - kinks) / unit
    first = np.maximum(np.concatenate([offset, -offset[kinked]]), lower)
    options = {"ftol": 0, "gtol": 1e-9, "maxiter": 20_000, "maxfun": 40_000, "maxcor": 20}
    bounds = scipy.optimize.Bounds(lower, np.inf)
    result = scipy.optimize.minimize(evaluate, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    slope = np.where(result.x > lower, result.jac, np.minimum(result.jac, 0))
    decrement = float(slope @ slope)
    return Optimum(joined(result.x), result.fun, np.zeros(size), decrement, decrement < 1e-5)
