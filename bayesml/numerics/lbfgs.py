"""L-BFGS-B (Byrd, Lu, Nocedal and Zhu 1995), for objectives that have bounds or no affordable Hessian."""

from collections.abc import Callable

import numpy as np
import scipy.optimize

from bayesml.numerics.newton import NEGLIGIBLE_DECREMENT, Iterate, Objective, Optimum
from bayesml.numerics.progress import progress_bar

HISTORY = 30  # pairs of steps and gradients. Our gradients cost far more than a long history does.
PATIENCE = 3  # steps over which a gain is measured, since a single short step says little
BARRIER = 1e6  # how far above the start an undefined point is said to be: enough to turn any line search back
L1_MAX_STEPS = 20_000  # finding which coefficients are zero can take thousands of cheap steps
L1_GRADIENT_TOLERANCE = 1e-9  # in standard deviations, so that zeros are exact and the rest accurate to rounding


@np.errstate(all="ignore")
def minimize_lbfgs(
    evaluate: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    *,
    label: str,
    max_steps: int,
    bounds: tuple[np.ndarray | float, np.ndarray | float] | None = None,
    gradient_tolerance: float = 1e-5,
    least_gain: float = 0.0,
) -> Iterate:
    """Minimise a function that gives its value and gradient, and may be undefined in places.

    It stops when no entry of the gradient exceeds `gradient_tolerance`, or when `PATIENCE` steps together gain less
    than `least_gain`. The first step knows no curvature, so the coordinates should have units near one.
    """
    first_value: float | None = None
    history: list[float] = []
    was_defined = True

    def guarded(position: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal first_value, was_defined
        value, gradient = evaluate(position)
        was_defined = bool(np.isfinite(value) and np.isfinite(gradient).all())
        if was_defined:
            first_value = value if first_value is None else first_value
            return value, gradient
        return np.inf if first_value is None else first_value + abs(first_value) + BARRIER, np.zeros_like(position)

    def watch(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        history.append(intermediate_result.fun)
        bar.update()
        if len(history) > PATIENCE and history[-1 - PATIENCE] - history[-1] < least_gain:
            raise StopIteration

    options = {"maxiter": max_steps, "maxfun": 2 * max_steps, "maxcor": HISTORY, "ftol": 0, "gtol": gradient_tolerance}
    box = None if bounds is None else scipy.optimize.Bounds(*bounds)  # SciPy loops in Python even over infinite ones
    with progress_bar(label) as bar:
        found = scipy.optimize.minimize(
            guarded, start, method="L-BFGS-B", jac=True, bounds=box, callback=watch, options=options
        )
    # After a failed line search SciPy reports its last trial, whose gradient of zero would look like an optimum's.
    return Iterate(found.x, found.fun, found.jac) if was_defined else Iterate(found.x, *guarded(found.x))


def minimize_with_l1(
    objective: Objective, start: np.ndarray, penalty: np.ndarray, unit: np.ndarray, kinks: np.ndarray | float = 0.0
) -> Optimum:
    """Minimise `objective(x) + penalty · |x - kinks|`, with exact zeros. `unit` is each coordinate's rough sd.

    A penalised coordinate is written as the difference of two that cannot be negative, which makes the problem smooth.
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
        return value, np.concatenate([gradient + cost, (cost - gradient)[kinked]])

    lower = np.concatenate([np.where(penalty > 0, 0, -np.inf), np.zeros(len(kinked))])
    offset = (start - kinks) / unit
    found = minimize_lbfgs(
        evaluate,
        np.maximum(np.concatenate([offset, -offset[kinked]]), lower),
        label="optimising",
        max_steps=L1_MAX_STEPS,
        bounds=(lower, np.inf),
        gradient_tolerance=L1_GRADIENT_TOLERANCE,
    )
    slope = np.where(found.position > lower, found.gradient, np.minimum(found.gradient, 0))
    decrement = float(slope @ slope) if np.isfinite(found.value) else np.inf
    return Optimum(joined(found.position), found.value, np.zeros(size), decrement, decrement < NEGLIGIBLE_DECREMENT)
