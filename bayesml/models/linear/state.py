"""What a linear model keeps of its rows for `partial_fit`: their loss as a quadratic, apart from the prior.

Prior plus quadratic is the posterior so far, and so the next batch's prior. Kept apart, the prior can go on being
learned, and a column that has not varied yet is not written off.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesml.data.moments import Extremes, Moments, Profile
from bayesml.models.linear.design import Basis


class Quadratic(NamedTuple):
    """Minus a log likelihood near `origin`. For a Gaussian it is exact: half the sum of squared residuals."""

    origin: np.ndarray  # (basis size, classes)
    value: float
    gradient: np.ndarray
    curvature: np.ndarray  # (basis size, classes) twice over, or once for a diagonal
    weight: float  # of its rows

    @property
    def is_diagonal(self) -> bool:
        return self.curvature.ndim == 2

    @property
    def matrix(self) -> np.ndarray:
        return self.curvature.reshape(self.origin.size, -1)

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and gradients, for points on a last axis."""
        offsets, slope = points - self.origin[..., None], self.gradient[..., None]
        bend = self.curvature[..., None] * offsets if self.is_diagonal else np.tensordot(self.curvature, offsets, 2)
        return self.value + np.einsum("dkb,dkb->b", offsets, slope + bend / 2), slope + bend

    def as_diagonal(self) -> "Quadratic":
        return self if self.is_diagonal else self._replace(curvature=np.einsum("dkdk->dk", self.curvature))


@dataclass(frozen=True, eq=False)
class Memory(Profile):
    basis: Basis
    loss: Quadratic
    scale: float | None  # of the prior, where that is learned
    base_rate: np.ndarray  # on the predictor's scale, as it stood when the average row was taken in

    def widened(self, places: np.ndarray, n_features: int) -> "Memory":
        """With its features at these places among more. The others were zero in all its rows."""

        def spread(values: np.ndarray, fill: float = 0.0, axis: int = 0) -> np.ndarray:
            values, extra = np.moveaxis(values, axis, 0), values.shape[axis] - len(places)  # the intercept stays last
            wider = np.full((n_features + extra, *values.shape[1:]), fill, float)
            wider[np.append(places, n_features + np.arange(extra))] = values
            return np.moveaxis(wider, 0, axis)

        (weight, mean, variance), basis, loss, seen = self.features, self.basis, self.loss, self.extremes
        curvature = spread(loss.curvature if loss.is_diagonal else spread(loss.curvature, axis=2))
        return replace(
            self,
            features=Moments(weight, spread(mean), spread(variance)),
            extremes=Extremes(spread(seen.ends, 0, 1), spread(seen.resting, weight, 1)) if seen else None,
            basis=Basis(spread(basis.centre), spread(basis.scale, 1), spread(basis.shift), basis.has_intercept),
            loss=loss._replace(origin=spread(loss.origin), gradient=spread(loss.gradient), curvature=curvature),
        )

    def loss_in(self, basis: Basis) -> Quadratic:
        """In the coordinates of a later batch. A diagonal stays one, as if its rows had the same centre."""
        if basis.has_intercept != self.basis.has_intercept:
            raise ValueError("fit_intercept has changed since the earlier rows were fitted. Start again with fit.")
        loss, size = self.loss, len(basis.scale)
        stretch = np.append(self.basis.scale / basis.scale, np.ones(int(basis.has_intercept)))
        slide = (self.basis.centre - basis.centre) / basis.scale

        def pulled(slopes: np.ndarray) -> np.ndarray:
            result = (stretch * slopes.T).T
            if basis.has_intercept:
                result[:size] += np.multiply.outer(slide, slopes[-1])
            return result

        origin = loss.origin / stretch[:, None]
        origin[size:] -= np.einsum("d,dk->k", slide, origin[:size])
        if loss.is_diagonal:
            curvature = stretch[:, None] ** 2 * loss.curvature
        else:
            curvature = np.ascontiguousarray(pulled(pulled(loss.curvature).transpose(2, 3, 0, 1)))
        return loss._replace(origin=origin, gradient=pulled(loss.gradient), curvature=curvature)
