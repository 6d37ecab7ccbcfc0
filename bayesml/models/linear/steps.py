"""Three ways to find a Newton step s, with H s = -g, and the solver that chooses among them.

The gradient g is always exact, so all three reach the same optimum. They differ in what they spend on the Hessian H.
What one step leaves for the next is a `StepState`. A step's decrement, -g·s, is its squared length in posterior
standard deviations.
"""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesml.models.linear.design import Design
from bayesml.models.linear.objective import LinearObjective, hessian_times
from bayesml.numerics.linalg import TINY, cholesky, cholesky_solve, conjugate_gradients, dot
from bayesml.numerics.newton import Optimum, Secants, minimize
from bayesml.numerics.shards import total

TOLERANCE = 1e-10  # on the decrement: the last step is 1e-5 sds long
INEXACT_SLACK = 300  # times the tolerance, where steps are inexact and so many: the last is then 2e-4 sds long
CHEAP_HESSIAN = 400  # coefficients, past which conjugate gradients tend to cost less than forming the Hessian
ROWS_PER_COEFFICIENT = 150  # in a subsample. Its Hessian is then within a sixth of the true one in each direction
LEAST_SUBSAMPLE = 7500  # rows. Fewer would save no time, and would miss more rare columns
LEAST_STRIDE = 3  # a subsample of more than a third of the rows does not repay its extra steps
MAX_PRODUCTS = 150  # in one solve by conjugate gradients, after which a Hessian is formed if it can be
LOOSEST_SOLVE = 0.1  # the relative residual far from the optimum, where a close solve is wasted
TIGHTEST_SOLVE = 1e-3  # the relative residual near the optimum. Products in float32 are good for this much
NEGLIGIBLE_RESIDUAL = 1e-11  # in the units of the decrement: it is under the tolerance anyway
FAR_DECREMENT = 30  # above this the curvature is still changing, so the preconditioner is renewed
DATA_SHARE = 0.03  # of the data's diagonal in the preconditioner, since in wide data the prior rules most directions
SINGLE_RANGE = 1e-30, 1e15  # of the preconditioner. Outside it, a solve in float32 may underflow or overflow


class StepState(NamedTuple):
    """What one step leaves for the next."""

    secants: Secants
    decrement: float = np.inf
    factor: np.ndarray | None = None  # the Cholesky factor behind the step, if there was one
    preconditioner: np.ndarray | None = None
    products: int = 0  # with the Hessian, that conjugate gradients took


Step = tuple[np.ndarray, StepState]
Strategy = Callable[[LinearObjective, np.ndarray, np.ndarray, StepState], Step | None]  # None where it gives up


def cholesky_step(objective: LinearObjective, position: np.ndarray, gradient: np.ndarray, state: StepState) -> Step:
    """Form the Hessian and factor it. This never gives up, so the other two fall back on it."""
    factor = objective.factor(position)
    return cholesky_solve(factor, -gradient), state._replace(factor=factor)


@dataclass(frozen=True, eq=False)
class SubsampledStep:
    """For tall data: the Hessian of evenly spaced rows, in float32, corrected by the gradients met so far.

    It is subsampled Newton (Byrd, Chin, Neveitt and Nocedal 2011). A factor is reused while it gains enough. If a fresh
    one does not, as when the subsample misses a rare column, this gives up.
    """

    design: Design  # of the subsample
    rows: slice
    inflation: float  # the weight of all the rows over that of the subsample
    reused_gain: float = 20  # the factor by which the decrement must fall, or else a fresh Hessian is worth its cost
    fresh_gain: float = 8  # well over the factor of e by which it falls where the optimum is at infinity
    least_pivot: float = 1e-5  # of its diagonal entry: float32 cannot be trusted for less
    start_ridge: float = 1e-2  # precision added for the start, since a subsample may be separable
    start_tolerance: float = 10  # times the decrement that sampling error leaves anyway
    start_steps: int = 30

    @classmethod
    def of(cls, objective: LinearObjective, stride: int) -> SubsampledStep:
        stride |= 1  # an odd one suits data that alternate
        rows, weights = slice(-objective.first_row % stride, None, stride), objective.terms.weights
        return cls(objective.design.subset(rows), rows, total(weights.sum()) / total(weights[rows].sum()))

    def __call__(
        self, objective: LinearObjective, position: np.ndarray, gradient: np.ndarray, state: StepState
    ) -> Step | None:
        def attempt(factor: np.ndarray | None, gain: float) -> Step | None:
            if factor is None:
                return None
            step = state.secants.corrected(position, gradient, functools.partial(cholesky_solve, factor))
            return (step, state._replace(factor=factor)) if -(gradient @ step) < state.decrement / gain else None

        if reused := attempt(state.factor, self.reused_gain):
            return reused
        estimate = objective.curvature(position).on(self.design.single_precision, self.rows, self.inflation).matrix()
        return attempt(cholesky(objective.penalty.add_to(estimate), self.least_pivot), self.fresh_gain)

    def start(self, objective: LinearObjective) -> np.ndarray:
        """A rough fit to the subsample alone."""
        penalty, terms = objective.penalty, objective.terms.subset(self.rows, self.inflation)
        penalty = dataclasses.replace(penalty, precision=penalty.precision + self.inflation * self.start_ridge)
        solver = NewtonSolver(dataclasses.replace(objective, design=self.design, terms=terms, penalty=penalty))
        tolerance = self.start_tolerance * self.inflation * objective.size
        return minimize(solver, objective.plain_start(), tolerance, self.start_steps).position


def cg_step(objective: LinearObjective, position: np.ndarray, gradient: np.ndarray, state: StepState) -> Step | None:
    """For many coefficients: preconditioned conjugate gradients, which need only products with the Hessian.

    It is truncated Newton (Nocedal and Wright 2006, section 7.1), solved more closely as the optimum nears. Where the
    Hessian can be formed, it gives up once a solve has cost about as much.
    """
    if state.products >= MAX_PRODUCTS and not objective.is_wide:
        return None
    relative_residual = np.clip(LOOSEST_SOLVE * state.decrement**0.25, TIGHTEST_SOLVE, LOOSEST_SOLVE)
    return _solve(objective, position, -gradient, float(relative_residual), state)


def _solve(objective: LinearObjective, at: np.ndarray, right: np.ndarray, tolerance: float, state: StepState) -> Step:
    """The inverse of the Hessian at a position times a vector, by conjugate gradients to a relative tolerance."""
    curvature, penalty, is_flat = objective.curvature(at), objective.penalty, objective.has_flat_prior
    inverse, products = state.preconditioner, 0
    if inverse is None or state.decrement > FAR_DECREMENT or is_flat:
        share = np.where(penalty.is_flat, 1, DATA_SHARE)[:, None]
        inverse = 1 / np.maximum(share * curvature.diagonal() + penalty.precision, TINY).ravel()
    may_be_rough = tolerance >= TIGHTEST_SOLVE and not is_flat
    if may_be_rough and SINGLE_RANGE[0] < inverse.min() <= inverse.max() < SINGLE_RANGE[1]:
        curvature = curvature.on(objective.design.single_precision, slice(None), 1.0)
    dtype = curvature.weights.dtype
    penalty = dataclasses.replace(penalty, precision=penalty.precision.astype(dtype))

    def multiply(vector: np.ndarray) -> np.ndarray:
        nonlocal products
        products += 1
        return hessian_times(curvature, penalty, vector)

    negligible = 0 if is_flat else NEGLIGIBLE_RESIDUAL
    solution = conjugate_gradients(multiply, right.astype(dtype), inverse.astype(dtype), tolerance, negligible)
    return solution.astype(float), state._replace(preconditioner=inverse, products=products)


def _cheapest_strategy(objective: LinearObjective, needs_factor: bool) -> Strategy:
    if objective.is_wide:
        return cg_step
    if objective.earlier or (objective.is_gaussian and needs_factor):  # a Gaussian's mode is then one step away
        return cholesky_step
    if objective.size > CHEAP_HESSIAN:  # under a flat prior, only a factor shows that the optimum is unique
        return cholesky_step if objective.has_flat_prior else cg_step
    stride = objective.all_rows // max(ROWS_PER_COEFFICIENT * objective.size, LEAST_SUBSAMPLE)
    is_tall = stride >= LEAST_STRIDE and not objective.is_gaussian
    return SubsampledStep.of(objective, stride) if is_tall else cholesky_step


class NewtonSolver:
    """Minimises one objective, as often as its prior changes, by the cheapest strategy that has not given up.

    `needs_factor` says that the caller will factor the Hessian in any case.
    """

    def __init__(self, objective: LinearObjective, needs_factor: bool = False) -> None:
        self.objective, self.strategy = objective, _cheapest_strategy(objective, needs_factor)
        self.state = StepState(Secants())

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        return self.objective.evaluate(position)

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        while (found := self.strategy(self.objective, position, gradient, self.state)) is None:
            self.strategy = cholesky_step
        step, state = found
        self.state = state._replace(decrement=-dot(gradient, step))
        return step

    def fresh_step(self, position: np.ndarray) -> tuple[np.ndarray, float]:
        """One step and its decrement, on an objective that has changed since the last."""
        self.state = StepState(Secants(), products=self.state.products)
        return self.direction(position, self.evaluate(position)[1]), self.state.decrement

    def optimum(self, start: np.ndarray | None, tolerance: float) -> Optimum:
        """Take Newton steps from `start`, or else from the best guess at hand."""
        objective, self.state = self.objective, StepState(Secants(), products=self.state.products)
        if self.strategy is not cholesky_step and not objective.has_flat_prior:
            tolerance *= INEXACT_SLACK
        if start is None and isinstance(self.strategy, SubsampledStep):
            start = self.strategy.start(objective)
        elif start is None:
            start = objective.earlier.origin.ravel() if objective.earlier else objective.plain_start()
        return minimize(self, start, tolerance)

    def solve(self, position: np.ndarray, right: np.ndarray, tolerance: float) -> np.ndarray:
        """The inverse Hessian times a vector, by conjugate gradients with the last step's preconditioner."""
        return _solve(self.objective, position, right, tolerance, self.state)[0]
