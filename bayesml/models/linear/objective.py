"""Minus the log posterior of a linear model, and its Newton step."""

import dataclasses
import functools
from functools import cached_property

import numpy as np

from bayesml.data.moments import Moments
from bayesml.distributions.derivatives import RowTerms
from bayesml.distributions.families import Family
from bayesml.models.linear.curvature import Curvature
from bayesml.models.linear.design import Design
from bayesml.models.linear.penalty import Penalty
from bayesml.models.linear.state import Quadratic
from bayesml.numerics.linalg import cholesky, cholesky_solve, conjugate_gradients, dot, scaled_spectrum
from bayesml.numerics.newton import Optimum, Secants, minimize
from bayesml.numerics.shards import place_of, total

DENSE_LIMIT = 3000  # coefficients; past this no Hessian is ever formed
CHEAP_HESSIAN = 400  # past this, conjugate gradients are tried first
ROWS_PER_COEFFICIENT = 150  # in the sample from which a tall problem's Hessian is estimated


class SingularHessian(Exception):
    """Under a flat prior, some direction has no curvature."""


class LinearObjective:
    """Positions are the working coefficients, (basis size, classes), flattened. Gradients are always exact."""

    def __init__(
        self,
        design: Design,
        terms: RowTerms,
        penalty: Penalty,
        target: Moments,
        noise: float = 1.0,
        earlier: Quadratic | None = None,
    ) -> None:
        """`earlier` is the loss of a stream's earlier batches, and `target` covers those too."""
        self.design, self.terms, self.penalty, self.noise = design, terms, penalty, noise
        self.target, self.earlier = target, earlier
        self.first_row, self.all_rows = place_of(design.n_rows)
        self.shape, self.size = penalty.mean.shape, penalty.mean.size
        self.loss = 0.0  # minus the log likelihood at the last position evaluated
        self._latest: tuple[np.ndarray, Curvature] | None = None
        self._stride = 0 if earlier else self.all_rows // (ROWS_PER_COEFFICIENT * max(self.size, 50))
        self._is_sampled = self._stride >= 3 and self.size <= CHEAP_HESSIAN and terms.family is not Family.GAUSSIAN
        self._is_iterative = self.size > (DENSE_LIMIT if self.needs_full_rank or earlier else CHEAP_HESSIAN)
        self._factor: np.ndarray | None = None
        self._preconditioner: np.ndarray | None = None
        self._decrement, self._steps = np.inf, Secants()

    @property
    def needs_full_rank(self) -> bool:
        return bool(self.penalty.is_flat[0])

    @property
    def sharpness(self) -> float:
        """What the loss at unit noise is multiplied by."""
        return self.noise**-2 if self.terms.family is Family.GAUSSIAN else 1.0

    def expect_factors(self) -> None:
        """Where the Hessian must be factored anyway, a Gaussian's mode is one exact step away."""
        self._is_iterative &= self.terms.family is not Family.GAUSSIAN or self.size > DENSE_LIMIT

    def earlier_loss(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        assert self.earlier
        values, gradients = (self.sharpness * part for part in self.earlier.at(points))
        if self.terms.family is Family.GAUSSIAN:
            values += self.earlier.weight * np.log(self.noise * np.sqrt(2 * np.pi))
        return values, gradients

    def _sweep(self, points: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray, list[list[np.ndarray]]]:
        def respond(rows: slice, predictors: np.ndarray) -> tuple[np.ndarray | None, list[np.ndarray]]:
            loss, *derivatives = self.terms(
                rows, predictors.reshape(len(predictors), *points.shape[1:]), self.noise, order
            )
            return derivatives[0].reshape(predictors.shape) if order else None, [loss, *derivatives[1:]]

        gradients, blocks = self.design.sweep(points.reshape(len(points), -1), respond)
        losses, gradients = total(np.sum([block[0] for block in blocks], 0)), gradients.reshape(points.shape)
        if self.earlier:
            losses, gradients = map(np.add, (losses, gradients), self.earlier_loss(points))
        return losses, gradients, [block[1:] for block in blocks]

    def evaluate_many(self, positions: np.ndarray, order: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Values and gradients at the columns of `positions`. At order 0 the gradients are not computed."""
        points = positions.reshape(*self.shape, -1)
        losses, gradients, _ = self._sweep(points, order)
        penalties, pulls = self.penalty.evaluate(points)
        return losses + penalties, (gradients + pulls).reshape(positions.shape)

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        point = position.reshape(*self.shape, 1)
        (self.loss,), gradient, blocks = self._sweep(point, 2)
        parts = (np.concatenate(part)[..., 0] for part in zip(*blocks, strict=True))
        self._latest = position, Curvature(self.design, *parts)
        (penalty,), pull = self.penalty.evaluate(point)
        return float(self.loss + penalty), (gradient + pull).ravel()

    def curvature(self, position: np.ndarray) -> Curvature:
        if self._latest is None or self._latest[0] is not position:
            self.evaluate(position)
        assert self._latest is not None
        return self._latest[1]

    @cached_property
    def _gram(self) -> np.ndarray:
        return self.design.gram(self.terms.weights)

    @cached_property
    def _sample(self) -> tuple[Design, slice, float]:
        stride = self._stride | 1  # an odd one suits data that alternate
        rows = slice(-self.first_row % stride, None, stride)
        return self.design.subset(rows), rows, total(self.terms.weights.sum()) / total(self.terms.weights[rows].sum())

    def information(self, position: np.ndarray) -> np.ndarray:
        """The Hessian of the loss alone."""
        matrix = self._gram if self.terms.family is Family.GAUSSIAN else self.curvature(position).matrix()
        return self.sharpness * (matrix + self.earlier.matrix if self.earlier else matrix)

    def information_diagonal(self, position: np.ndarray) -> np.ndarray:
        return self.curvature(position).diagonal()

    def hessian(self, position: np.ndarray) -> np.ndarray:
        return self.penalty.add_to(self.information(position))

    def factor(self, position: np.ndarray, information: np.ndarray | None = None) -> np.ndarray:
        """The Cholesky factor of the exact Hessian."""
        hessian = self.hessian(position) if information is None else self.penalty.add_to(information.copy())
        factor = cholesky(hessian, 1e-12 if self.needs_full_rank else 0)
        if factor is None and self.needs_full_rank:
            raise SingularHessian(hessian)
        if factor is None:  # a prior so weak that it is lost to rounding beside collinear columns
            values, _, units = scaled_spectrum(hessian)
            return np.linalg.cholesky(hessian + np.diag((1e-15 - 2 * min(values[0], 0)) / units**2))
        return factor

    def rough_factor(self, position: np.ndarray) -> np.ndarray:
        """That of the Hessian behind the last step."""
        return self.factor(position) if self._factor is None else self._factor

    def diagonal(self, position: np.ndarray) -> np.ndarray:
        return (self.information_diagonal(position) + self.penalty.precision).ravel()

    def solve(self, position: np.ndarray, right: np.ndarray, tolerance: float) -> np.ndarray:
        """The inverse Hessian times a vector, by conjugate gradients."""
        curvature, penalty, products = self.curvature(position), self.penalty, 0
        if self._preconditioner is None or self._decrement > 30 or self.needs_full_rank:
            # In wide data the prior rules most directions, and the data's whole diagonal would be a poorer guide.
            damping = np.where(penalty.is_flat, 1, 0.03)[:, None]
            self._preconditioner = 1 / np.maximum(damping * curvature.diagonal() + penalty.precision, 1e-300).ravel()
        inverse = self._preconditioner
        if tolerance >= 1e-3 and not self.needs_full_rank and 1e-30 < inverse.min() <= inverse.max() < 1e15:
            curvature = curvature.on(self.design.single_precision, slice(None), 1.0)
        dtype = curvature.weights.dtype
        penalty = dataclasses.replace(penalty, precision=penalty.precision.astype(dtype))

        def multiply(vector: np.ndarray) -> np.ndarray:
            nonlocal products
            products += 1
            product = curvature.multiply(vector.reshape(self.shape))
            product += penalty.multiply(vector.reshape(*self.shape, 1))[..., 0]
            return product.ravel()

        negligible = 0 if self.needs_full_rank else 1e-11
        solution = conjugate_gradients(multiply, right.astype(dtype), inverse.astype(dtype), tolerance, negligible)
        self._is_iterative = self.size > DENSE_LIMIT or (self._is_iterative and products < 150)
        return solution.astype(float)

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if self._is_iterative:
            step = self.solve(position, -gradient, float(np.clip(self._decrement**0.25 / 10, 1e-3, 0.1)))
        elif (estimated := self._sampled_direction(position, gradient)) is not None:
            step = estimated
        else:
            self._factor = self.factor(position)
            step = cholesky_solve(self._factor, -gradient)
        self._decrement = -dot(gradient, step)
        return step

    def _sampled_direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray | None:
        """A step by the Hessian of a sample of rows, kept while it works. A rare column makes it fail, for good."""
        for is_fresh in (False, True) if self._is_sampled else ():
            if is_fresh:
                design, rows, factor = self._sample
                estimate = self.curvature(position).on(design.single_precision, rows, factor).matrix()
                self._factor = cholesky(self.penalty.add_to(estimate), 1e-5)
            if self._factor is not None:
                step = self._steps.corrected(position, gradient, functools.partial(cholesky_solve, self._factor))
                if -(gradient @ step) < self._decrement / (8 if is_fresh else 20):
                    return step
        self._is_sampled = False
        return None

    def plain_start(self) -> np.ndarray:
        """The prior's mean, with the intercept that fits best alone."""
        start = self.penalty.mean.copy()
        if self.design.basis.has_intercept:
            start[-1] = self.terms.family.typical_predictor(self.target)
        return start.ravel()

    def _start(self) -> np.ndarray:
        """For a tall problem, the fit to a sample of its rows."""
        if not self._is_sampled:
            return self.earlier.origin.ravel() if self.earlier else self.plain_start()
        design, rows, factor = self._sample
        anchored = dataclasses.replace(self.penalty, precision=self.penalty.precision + factor * 1e-2)
        terms = RowTerms(self.terms.family, self.terms.y[rows], factor * self.terms.weights[rows])
        sample = LinearObjective(design, terms, anchored, self.target)
        return minimize(sample, self.plain_start(), tolerance=10 * factor * self.size, max_steps=30).position

    def optimum(self, start: np.ndarray | None = None, tolerance: float = 1e-10) -> Optimum:
        self._decrement, self._factor, self._steps = np.inf, None, Secants()
        if self._is_sampled or self._is_iterative:  # where steps are costly, stop about 1e-5 sds from the optimum
            tolerance *= 1 if self.needs_full_rank else 300
        return minimize(self, self._start() if start is None or len(start) != self.size else start, tolerance)
