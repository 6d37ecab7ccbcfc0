"""A linear model's Normal or flat prior, as a quadratic form in the working coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesml.distributions import Normal
from bayesml.models.anchored import AnchoredIntercept
from bayesml.models.linear.design import Basis
from bayesml.models.linear.priors import LinearPriors


def loc_and_scale(prior: object, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A Normal prior's arguments in a shape whose last axis is the classes, or one. Any other prior counts as flat."""
    loc, scale = (prior.loc, prior.scale) if isinstance(prior, Normal) else (0.0, np.inf)
    declared = shape if shape[-1] > 1 else shape[:-1]
    return np.broadcast_to(loc, declared).reshape(shape), np.broadcast_to(scale, declared).reshape(shape)


@dataclass(frozen=True, eq=False)
class Penalty:
    """The form (w - mean)ᵀ P (w - mean) / 2, where P is diagonal but for the intercept's anchor and the gauge.

    Arrays are (basis size, classes), and operands have one more axis, over several points.

    The likelihood cannot see a constant added to all the levels of a column, or to all the classes. Where the prior is
    flat too, those directions (the gauge) are held at zero, which treats every level and class alike.
    """

    mean: np.ndarray
    precision: np.ndarray  # for the intercept, that of the predictor at the anchor
    anchor: np.ndarray | None  # that point's standardised features, unless it is the centre of the data
    free_levels: Sequence[slice]  # the columns of levels whose prior is flat
    has_intercept: bool

    @classmethod
    def of(cls, priors: LinearPriors, basis: Basis, n_classes: int, levels: Sequence[slice]) -> Penalty:
        """The penalty of these priors, of which any that is not Normal counts as flat."""
        coef, intercept = priors.coef, priors.intercept
        mean, sd = (part * basis.scale[:, None] for part in loc_and_scale(coef, (len(basis.scale), n_classes)))
        anchor: np.ndarray | None = None
        if basis.has_intercept:
            prior = intercept.at_anchor if isinstance(intercept, AnchoredIntercept) else intercept
            point = intercept.anchor if isinstance(intercept, AnchoredIntercept) else 0.0
            own_mean, own_sd = loc_and_scale(prior, (n_classes,))
            features = (point - basis.centre) / basis.scale
            if isinstance(prior, Normal) and features.any():
                anchor = features
                own_mean = own_mean - features @ mean
            mean = np.vstack([mean, own_mean])
            sd = np.vstack([sd, own_sd])
        return cls(mean, sd**-2.0, anchor, () if isinstance(coef, Normal) else levels, basis.has_intercept)

    @property
    def is_coef(self) -> np.ndarray:
        """A column that is true for the coefficients and false for the intercept."""
        return np.arange(len(self.mean))[:, None] < len(self.mean) - self.has_intercept

    @cached_property
    def is_flat(self) -> np.ndarray:
        return self.precision[:, 0] == 0

    @cached_property
    def has_gauge(self) -> bool:
        return bool(self.free_levels) or (self.mean.shape[1] > 1 and bool(self.is_flat.any()))

    def scaled(self, scale: float) -> Penalty:
        """The penalty with every coefficient's prior sd multiplied by `scale`."""
        return replace(self, precision=self.precision / np.where(self.is_coef, scale**2, 1))

    def identified(self, working: np.ndarray) -> np.ndarray:
        """These coefficients without the directions that nothing determines."""
        if not self.has_gauge:
            return working
        working = working.copy()
        if working.shape[1] > 1:
            working[self.is_flat] -= working[self.is_flat].mean(1, keepdims=True)
        if self.free_levels:
            # With no intercept, the columns of levels share its job equally.
            common = 0 if self.has_intercept else np.concatenate([working[span] for span in self.free_levels]).mean(0)
            for span in self.free_levels:
                working[span] -= working[span].mean(0) - common
        return working

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """P times the vectors. Along the gauge P is the identity."""
        if self.has_gauge and not self.is_flat[0]:  # the same as below, when only the intercepts are flat
            product = self.precision[..., None] * vectors
            product[-1] = vectors[-1].mean(0)
            return product
        identified = self.identified(vectors)
        product = self.precision[..., None] * identified
        if self.anchor is not None:
            at_anchor: np.ndarray = np.tensordot(self.anchor, identified[:-1], 1)
            product[-1] += self.precision[-1, :, None] * at_anchor
            product[:-1] += self.anchor[:, None, None] * product[-1]
        if self.has_gauge:
            product = self.identified(product)
            product += vectors
            product -= identified
        return product

    @property
    def diagonal(self) -> np.ndarray:
        """The diagonal of P, but for the gauge."""
        if self.anchor is None:
            return self.precision
        return self.precision + np.outer(np.append(self.anchor, 0) ** 2, self.precision[-1])

    def root_times(self, noise: np.ndarray) -> np.ndarray:
        """From noise of unit covariance to noise whose covariance is P, but for the gauge."""
        scaled = np.sqrt(self.precision)[..., None] * noise
        if self.anchor is not None:
            scaled[:-1] += self.anchor[:, None, None] * scaled[-1]
        return scaled

    def add_to(self, hessian: np.ndarray) -> np.ndarray:
        """The Hessian plus P. It may overwrite its argument."""
        if self.anchor is None and not self.has_gauge:
            hessian.flat[:: len(hessian) + 1] += self.precision.ravel()
            return hessian
        return hessian + self.multiply(np.eye(len(hessian)).reshape(*self.mean.shape, -1)).reshape(hessian.shape)

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value and the gradient at each point."""
        offsets = points - self.identified(self.mean[..., None])
        gradients = self.multiply(offsets)
        return np.einsum("dkb,dkb->b", offsets, gradients) / 2, gradients

    @property
    def log_normaliser(self) -> float | None:
        """The log density at the mean, or None for an improper prior."""
        return None if self.is_flat.any() else float(np.log(self.precision / (2 * np.pi)).sum() / 2)
