"""What a linear fit carries forward: summaries of the columns, a starting point, and the loss of earlier batches.

A stream keeps its rows' loss as a quadratic, apart from the prior. Prior plus quadratic is the posterior so far. Kept
apart, the prior can go on being learned, and a column that has not varied yet is not written off.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from bayesml.data.dataset import Dataset
from bayesml.data.moments import Extremes, Moments, target_moments
from bayesml.data.schema import Schema
from bayesml.distributions.families import Family
from bayesml.models.linear.design import Basis
from bayesml.models.linear.exposure import exposure_of
from bayesml.models.linear.priors import count_predictors
from bayesml.models.noise_split import NoiseSplit
from bayesml.posterior.posterior import State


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

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its values and gradients at points that lie along a last axis."""
        offsets, slope = points - self.origin[..., None], self.gradient[..., None]
        change = self.curvature[..., None] * offsets if self.is_diagonal else np.tensordot(self.curvature, offsets, 2)
        return self.value + np.einsum("dkb,dkb->b", offsets, slope + change / 2), slope + change

    def faded(self, kept: float) -> Quadratic:
        """With this share of each row's weight."""
        return Quadratic(
            self.origin, kept * self.value, kept * self.gradient, kept * self.curvature, kept * self.weight
        )


class Centroids(NamedTuple):
    """Weighted sums over the rows of each class, which is the first axis. They show what a stream would forget."""

    weight: np.ndarray
    y: np.ndarray
    offsets: np.ndarray
    arrivals: np.ndarray  # (classes, 2): of the weight of rows before the middle of each row's batch, and of its square
    features: np.ndarray  # (classes, features), in the data's units
    predictors: np.ndarray  # (classes, predictors), as they were when each row was taken in


class DispersionEvidence(NamedTuple):
    """What the rows so far say of the dispersion, at each of `dispersion.LOG_NODES`."""

    dispersion: float  # at which their loss was taken
    log_evidence: np.ndarray
    information: np.ndarray

    def faded(self, kept: float) -> DispersionEvidence:
        """With this share of each row's weight."""
        return DispersionEvidence(self.dispersion, kept * self.log_evidence, kept * self.information)


class Cavities(NamedTuple):
    """The Gaussian distribution of each row's predictors, given the other rows."""

    means: np.ndarray  # (rows, classes)
    variances: np.ndarray  # (rows,)


class Calibration(NamedTuple):
    """What held-out rows say of the logarithm of a classifier's temperature: its mode, and the precision there."""

    mode: float
    precision: float
    pivot: np.ndarray  # the logits that the temperature leaves alone
    pivot_weight: np.ndarray

    @property
    def temperature(self) -> float:
        """The posterior median, if the odds were even that the model is right and the temperature exactly 1."""
        sd = self.precision**-0.5
        is_wrong = expit((self.mode / sd) ** 2 / 2 + np.log(sd))  # the Savage-Dickey ratio, as a probability
        distance = abs(self.mode) - sd * ndtri(0.5 / max(is_wrong, 0.5))
        return float(np.exp(np.sign(self.mode) * max(distance, 0)))

    def faded(self, kept: float) -> Calibration:
        """With this share of each row's weight. The prior, a standard Normal, stays whole."""
        precision = 1 + kept * (self.precision - 1)
        return Calibration(
            kept * self.precision * self.mode / precision, precision, self.pivot, kept * self.pivot_weight
        )


class EarlierBatches(NamedTuple):
    """The loss of the rows already fitted, in the coordinates of the last fit."""

    basis: Basis
    loss: Quadratic
    centroids: Centroids | None = None

    def loss_in(self, basis: Basis) -> Quadratic:
        """The loss in the coordinates of a later batch. A diagonal stays one, as if its rows had the same centre."""
        if basis.has_intercept != self.basis.has_intercept:
            raise ValueError("fit_intercept has changed since the earlier rows were fitted. Start again with fit.")
        loss, size = self.loss, len(basis.scale)
        stretch = np.append(self.basis.scale / basis.scale, np.ones(int(basis.has_intercept)))
        slide = (self.basis.centre - basis.centre) / basis.scale

        def by_chain_rule(derivatives: np.ndarray) -> np.ndarray:
            result = (stretch * derivatives.T).T
            if basis.has_intercept:
                result[:size] += np.multiply.outer(slide, derivatives[-1])
            return result

        origin = loss.origin / stretch[:, None]
        origin[size:] -= np.einsum("d,dk->k", slide, origin[:size])
        if loss.is_diagonal:  # the intercept's slope stays its own: a feature with no curvature could not hold it
            factor = stretch[:, None]
            return loss._replace(origin=origin, gradient=factor * loss.gradient, curvature=factor**2 * loss.curvature)
        curvature = np.ascontiguousarray(by_chain_rule(by_chain_rule(loss.curvature).transpose(2, 3, 0, 1)))
        return loss._replace(origin=origin, gradient=by_chain_rule(loss.gradient), curvature=curvature)


@dataclass(frozen=True, eq=False)
class LinearState(State):
    """The state of a linear fit. Its summaries cover all shards and all batches, with the one being fitted."""

    features: Moments
    target: Moments  # of `y`, or of a 0/1 column for each class of a Categorical
    extremes: Extremes | None = None  # of the features, measured only for a prior that needs them
    earlier: EarlierBatches | None = None
    scale: float | None = None  # of the prior, where that is learned: the next batch's search starts from it
    start: np.ndarray | None = None  # the mode at which the search for the prior ended
    noise: float | None = None  # and its noise
    is_batch: bool = False  # whether the rows being fitted came through `partial_fit`
    exposure: Moments | None = None
    dispersion: DispersionEvidence | None = None  # where that is learned
    cavities: Cavities | None = None  # at which the search for the prior ended, if it took expectation propagation
    calibration: Calibration | None = None  # of a classifier whose prior is learned
    noise_split: NoiseSplit | None = None  # where the noise or the dispersion is learned, and some row had a blank

    @classmethod
    def of(cls, data: Dataset, features: Moments, family: Family, before: LinearState | None = None) -> LinearState:
        """Check and measure `y`, and add the rows, with their `features`, to those that a stream has seen `before`."""
        n_classes = count_predictors(family, data)
        y = family.require_valid(data, n_classes)
        target = target_moments(y, data.weights)
        if n_classes > 1:
            shares = np.bincount(y.astype(int), data.weights, n_classes) / (target.weight or 1)
            target = Moments(target.weight, shares, shares * (1 - shares))
        given = exposure_of(data)
        exposure = None if given is None else Moments.of(given[:, None], data.weights).over_shards()
        if before is None:
            return cls(features, target.over_shards(), exposure=exposure)
        if (exposure is None) != (before.exposure is None):
            raise ValueError("exposure must be given for every batch of a stream, or for none.")
        return cls(
            features.pooled(before.features),
            target.over_shards().pooled(before.target),
            earlier=before.earlier,
            exposure=exposure.pooled(before.exposure) if exposure and before.exposure else None,
            dispersion=before.dispersion,
            calibration=before.calibration,
        )

    @property
    def typical_offset(self) -> float:
        """The logarithm of the mean exposure, by which the best intercept alone falls short of the link of `y`."""
        return float(np.log(self.exposure.mean.item())) if self.exposure else 0.0

    def faded(self, kept: float) -> LinearState:
        """The state with this share of each row's weight.

        The summaries of the columns stay whole, since they only give the units: a rare word must not lose its own. The
        centroids go, since to forget is now the purpose.
        """
        assert self.earlier
        return replace(
            self,
            target=self.target._replace(weight=kept * self.target.weight),
            earlier=EarlierBatches(self.earlier.basis, self.earlier.loss.faded(kept)),
            exposure=self.exposure and self.exposure._replace(weight=kept * self.exposure.weight),
            dispersion=self.dispersion and self.dispersion.faded(kept),
            calibration=self.calibration and self.calibration.faded(kept),
            noise_split=self.noise_split and self.noise_split.faded(kept),
        )

    def carried(self, earlier: Schema, schema: Schema) -> LinearState:
        """The state as if its rows had been read by a later batch's schema, with new features and means for blanks."""
        state, n_features = self, len(schema.feature_names)
        if n_features > len(earlier.feature_names):
            state = state.widened(schema.places_of(earlier), n_features)
            if split := state.noise_split:
                places = np.searchsorted(schema.indicated, schema.own_places_of(earlier)[earlier.indicated])
                state = replace(state, noise_split=split.widened(places, len(schema.indicated)))
        if not (schema.blanks and len(indicated := schema.indicated)):
            return state
        if len(were_empty := schema.numbers_new_since(earlier)):
            state = replace(state, extremes=state.extremes and state.extremes.emptied(were_empty))
        # Blanks stood at their column's mean, which they therefore left as it was.
        moves = schema.blanks.observed.mean[indicated] - state.features.mean[indicated]
        return state._refilled(indicated, np.arange(n_features - len(indicated), n_features), moves)

    def _refilled(self, columns: np.ndarray, indicators: np.ndarray, moves: np.ndarray) -> LinearState:
        """The state if each of these columns had its move times its indicator added to it.

        That is a linear change of the features, so the loss follows it exactly, unless only its diagonal is kept.
        """
        assert self.earlier
        (weight, mean, variance), (basis, loss, centroids) = self.features, self.earlier
        shear = moves * basis.scale[indicators] / basis.scale[columns]

        def added(values: np.ndarray, factors: np.ndarray, axis: int = 0) -> np.ndarray:
            values = np.moveaxis(values, axis, -1).copy()
            values[..., columns] += factors * values[..., indicators]
            return np.moveaxis(values, -1, axis)

        origin = loss.origin.copy()
        origin[indicators] -= shear[:, None] * origin[columns]
        curvature = (
            added(loss.curvature, shear**2) if loss.is_diagonal else added(added(loss.curvature, shear), shear, 2)
        )
        loss = loss._replace(origin=origin, gradient=added(loss.gradient, shear), curvature=curvature)
        centroids = centroids and centroids._replace(features=added(centroids.features, moves, 1))
        return replace(
            self,
            features=Moments(weight, added(mean, moves), added(variance, moves**2)),
            earlier=EarlierBatches(replace(basis, centre=added(basis.centre, moves)), loss, centroids),
        )

    def widened(self, places: np.ndarray, n_features: int) -> LinearState:
        """The same state with its features at these places among more. The others were zero in all its rows."""

        def spread(values: np.ndarray, fill: float = 0.0, axis: int = 0) -> np.ndarray:
            values, extra = np.moveaxis(values, axis, 0), values.shape[axis] - len(places)  # the intercept stays last
            wider = np.full((n_features + extra, *values.shape[1:]), fill, float)
            wider[np.append(places, n_features + np.arange(extra))] = values
            return np.moveaxis(wider, 0, axis)

        assert self.earlier
        (weight, mean, variance), (basis, loss, centroids), seen = self.features, self.earlier, self.extremes
        curvature = spread(loss.curvature if loss.is_diagonal else spread(loss.curvature, axis=2))
        loss = loss._replace(origin=spread(loss.origin), gradient=spread(loss.gradient), curvature=curvature)
        basis = Basis(spread(basis.centre), spread(basis.scale, 1), spread(basis.shift), basis.has_intercept)
        centroids = centroids._replace(features=spread(centroids.features, axis=1)) if centroids else None
        zeros = spread(seen.at_zero, weight) if seen else None
        return replace(
            self,
            features=Moments(weight, spread(mean), spread(variance)),
            extremes=seen and Extremes(spread(seen.ends, 0, 1), spread(seen.resting, weight, 1), zeros),
            earlier=EarlierBatches(basis, loss, centroids),
        )
