"""Minus the log posterior of a linear model, with its derivatives.

For the standardised features Z, the working coefficients w, and a Normal prior with mean m and precision P,

    E(w) = -Σᵢ weightᵢ log p(yᵢ | zᵢ w) + (w - m)ᵀ P (w - m) / 2,    with Hessian Zᵀ C Z + P,

where C holds each row's curvature in its linear predictor. The first term is the loss, and the second the penalty.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.moments import Moments
from bayesml.distributions.derivatives import RowTerms
from bayesml.distributions.families import Family
from bayesml.models.linear.design import Basis, Curvature, Design
from bayesml.models.linear.exposure import exposure_of
from bayesml.models.linear.penalty import Penalty
from bayesml.models.linear.priors import LinearPriors, count_predictors
from bayesml.models.linear.state import LinearState, Quadratic
from bayesml.numerics.linalg import cholesky, scaled_spectrum
from bayesml.numerics.shards import place_of, total

DENSE_LIMIT = 3000  # coefficients. Past this no Hessian is formed: one this size is 72 MB, and about a second to invert
SINGULAR_PIVOT = 1e-12  # of its diagonal entry: under a flat prior, a smaller pivot is only rounding
JITTER = 1e-15  # of the diagonal: a few roundings, the least that makes a semidefinite Hessian definite


class SingularHessian(Exception):
    """Under a flat prior, some direction has no curvature. The argument is the Hessian."""


@dataclass(eq=False)
class LinearObjective:
    """E(w), at positions that are the working coefficients, (basis size, classes), flattened.

    `earlier` is the loss of a stream's earlier batches, and `target` covers those too. The search for the prior sets
    `penalty` and `noise` in place, so that what has been computed from the rows is kept.
    """

    design: Design
    terms: RowTerms
    penalty: Penalty
    target: Moments
    noise: float = 1.0  # or a negative binomial's dispersion
    earlier: Quadratic | None = None
    typical_offset: float = 0.0

    def __post_init__(self) -> None:
        self.first_row, self.all_rows = place_of(self.design.n_rows)
        self.shape, self.size = self.penalty.mean.shape, self.penalty.mean.size
        self._latest: tuple[np.ndarray, Curvature] | None = None

    @classmethod
    def of(cls, priors: LinearPriors, data: Dataset, state: LinearState) -> LinearObjective:
        """The objective of these rows. An unknown noise starts at the state's, or else at the spread of `y`."""
        levels = list(data.schema.level_features.values())
        basis = Basis.of(state.features, levels, priors.intercept is not None)
        penalty = Penalty.of(priors, basis, count_predictors(priors.family, data), levels)
        noise = priors.noise if isinstance(priors.noise, float) else 1.0
        if priors.noise_prior is not None:
            noise = state.noise or state.target.unit(basis.has_intercept)
        earlier = state.earlier.loss_in(basis) if state.earlier else None
        if earlier and not earlier.is_diagonal and penalty.mean.size > DENSE_LIMIT:
            earlier = earlier._replace(curvature=np.einsum("dkdk->dk", earlier.curvature))
        offsets = None if (exposure := exposure_of(data)) is None else np.log(exposure)
        terms = RowTerms(priors.family, data.targets, data.row_weights, offsets)
        return cls(Design(data.matrix, basis), terms, penalty, state.target, noise, earlier, state.typical_offset)

    @property
    def is_gaussian(self) -> bool:
        return self.terms.family is Family.GAUSSIAN

    @property
    def is_wide(self) -> bool:
        """Whether there are too many coefficients to form the Hessian."""
        return self.size > DENSE_LIMIT

    @property
    def has_flat_prior(self) -> bool:
        """Whether the data alone must determine the coefficients."""
        return bool(self.penalty.is_flat[0])

    @property
    def noise_precision(self) -> float:
        """The factor by which the noise multiplies the loss."""
        return self.noise**-2 if self.is_gaussian else 1.0

    def use_terms(self, terms: RowTerms) -> None:
        """Give the rows other losses, and keep what has been computed from X."""
        self.terms, self._latest = terms, None

    def plain_start(self) -> np.ndarray:
        """The prior's mean, with the intercept that fits best alone."""
        start = self.penalty.mean.copy()
        if self.design.basis.has_intercept:
            start[-1] = self.terms.family.typical_predictor(self.target) - self.typical_offset
        return start.ravel()

    def working(self, positions: np.ndarray) -> np.ndarray:
        """Columns of positions as (basis size, classes, columns), without the directions that nothing determines."""
        return self.penalty.identified(positions.reshape(*self.shape, -1))

    def earlier_loss(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss of the earlier batches and its gradient, at the present noise."""
        assert self.earlier
        values, gradients = (self.noise_precision * part for part in self.earlier.at(points))
        if self.is_gaussian:
            values += self.earlier.weight * np.log(self.noise * np.sqrt(2 * np.pi))
        return values, gradients

    def _sweep(self, points: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray, list[list[np.ndarray]]]:
        """One pass over the rows: the loss and its gradient at each point, and each block's curvature at order 2."""

        def respond(rows: slice, predictors: np.ndarray) -> tuple[np.ndarray | None, list[np.ndarray]]:
            by_point = predictors.reshape(len(predictors), *points.shape[1:])
            loss, *derivatives = self.terms(rows, by_point, self.noise, order)
            return derivatives[0].reshape(predictors.shape) if order else None, [loss, *derivatives[1:]]

        gradients, blocks = self.design.sweep(points.reshape(len(points), -1), respond)
        losses, gradients = total(np.sum([block[0] for block in blocks], 0)), gradients.reshape(points.shape)
        if self.earlier:
            earlier_losses, earlier_gradients = self.earlier_loss(points)
            losses, gradients = losses + earlier_losses, gradients + earlier_gradients
        return losses, gradients, [block[1:] for block in blocks]

    def evaluate_many(self, positions: np.ndarray, order: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Values and gradients at the columns of `positions`. At order 0 the gradients are not computed."""
        points = positions.reshape(*self.shape, -1)
        losses, gradients, _ = self._sweep(points, order)
        penalties, penalty_gradients = self.penalty.evaluate(points)
        return losses + penalties, (gradients + penalty_gradients).reshape(positions.shape)

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient. The same pass finds the rows' curvature, which is kept for the next step."""
        point = position.reshape(*self.shape, 1)
        (loss,), gradient, blocks = self._sweep(point, 2)
        parts = (np.concatenate(part)[..., 0] for part in zip(*blocks, strict=True))
        self._latest = position, Curvature(self.design, *parts)
        (penalty,), penalty_gradient = self.penalty.evaluate(point)
        return float(loss + penalty), (gradient + penalty_gradient).ravel()

    def curvature(self, position: np.ndarray) -> Curvature:
        """The Hessian of these rows' loss, unformed."""
        if self._latest is None or self._latest[0] is not position:
            self.evaluate(position)
        assert self._latest is not None
        return self._latest[1]

    @cached_property
    def _gram(self) -> np.ndarray:
        return self.design.gram(self.terms.weights)

    def information(self, position: np.ndarray) -> np.ndarray:
        """The Hessian of the loss, with that of earlier batches."""
        matrix = self._gram if self.is_gaussian else self.curvature(position).matrix()
        if self.earlier:
            matrix = matrix + self.earlier.curvature.reshape(matrix.shape)
        return self.noise_precision * matrix

    def diagonal(self, position: np.ndarray) -> np.ndarray:
        """The Hessian's diagonal, without earlier batches."""
        return (self.curvature(position).diagonal() + self.penalty.precision).ravel()

    def factor(self, position: np.ndarray, information: np.ndarray | None = None) -> np.ndarray:
        """The Cholesky factor of the Hessian. Giving the `information` spares forming it again."""
        return self.factored(
            self.penalty.add_to(self.information(position) if information is None else information.copy())
        )

    def factored(self, hessian: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the Hessian, or of a part of it."""
        factor = cholesky(hessian, SINGULAR_PIVOT if self.has_flat_prior else 0)
        if factor is None and self.has_flat_prior:
            raise SingularHessian(hessian)
        if factor is None:  # a prior so weak that it is lost to rounding beside collinear columns
            values, _, units = scaled_spectrum(hessian)
            return np.linalg.cholesky(hessian + np.diag((JITTER - 2 * min(values[0], 0)) / units**2))
        return factor


def hessian_times(curvature: Curvature, penalty: Penalty, vectors: np.ndarray) -> np.ndarray:
    """(Zᵀ C Z + P) times a position or a matrix of them as columns, flattened or not, in one pass over the rows."""
    by_class = vectors.reshape(*penalty.mean.shape, -1)
    product = curvature.multiply(by_class)
    product += penalty.multiply(by_class)
    return product.reshape(vectors.shape)
