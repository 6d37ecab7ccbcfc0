"""Calibration: from naive Bayes's scores to probabilities that hold on rows which it has not counted.

For a row of n terms (cells or words), where the usual row has n̄, the scores fₖ = log p(x | k) become

    vₖ = fₖ / (T (n / n̄)^γ) + bₖ √(n / n̄),      log p(k | x) = log p(k) - ν log(1 + (max v - vₖ) / ν) + constant.

The temperature T undoes evidence that is counted more than once (Guo, Pleiss, Sun and Weinberger 2017, "On calibration
of modern neural networks"). The offsets b undo a bias towards some classes, as the intercept of Platt scaling does, and
vanish with the evidence. The tail ν makes a class's odds fall as a power of its gap to the best, so that a few wild
scores do not set the temperature of all: (1 + g / ν)^-ν is the average of exp(-β g) over β ~ Gamma(ν, ν).

All are found as the posterior mode given the labels of left-out rows, by Fisher scoring.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from bayesml.distributions.generative import Tempering
from bayesml.models.naive_bayes.evidence import most_probable
from bayesml.models.naive_bayes.features import FeatureFamilies
from bayesml.models.naive_bayes.stream import OFFSETS, Lesson, PastLoss
from bayesml.numerics.arrays import Array
from bayesml.numerics.newton import minimize

# Normal priors, as (mean, sd), which matter where few rows were in doubt.
LOG_TEMPERATURE = 0.0, 1.0  # of a row of one term, which has nothing to count twice
GROWTH = 0.5, 0.25  # two sds reach from 0, for independent terms, to 1, for copies of one
LOG_TAIL = 1.0, 1.5  # two sds reach from 0.14, where odds of 100 to 1 are out of reach, to 55, which is nearly no tail
OFFSET_SD, OFFSET_SD_LOG_SD = 0.5, 1.0  # the log-normal hyperprior of the offsets' sd: from negligible to decisive
# Fisher scoring stops at these squared distances from the mode, in posterior sds: before and after the sd is chosen.
ROUGH, CLOSE = 1.0, 0.01


@dataclass(frozen=True)
class Correction:
    """What a calibration learns beside the temperature."""

    usual_size: float  # n̄
    growth: float  # γ
    tail: float  # ν
    offsets: tuple[float, ...]  # b, for each class
    log_temperature_sd: float  # these two are the calibration's own uncertainty, which widens the error bars
    offset_sd: float

    def variance(self, calibrated: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """What that uncertainty adds to the variance of calibrated scores, of (rows, classes), to first order."""
        slopes = np.exp(calibrated / self.tail)
        by_temperature = self.tail * (1 - slopes)  # the gap, times the slope
        by_offset = np.sort(slopes, 1)[:, -2:][:, :1] * np.sqrt(sizes[:, None] / self.usual_size)
        return (self.log_temperature_sd * by_temperature) ** 2 + (self.offset_sd * by_offset) ** 2


def tempering(features: FeatureFamilies, temperature: float, correction: Correction | None, sizes: Array) -> Tempering:
    """The calibration of rows of these sizes. A temperature alone is that of one word, or of any row of a table."""
    if correction is None:
        return Tempering(temperature * sizes.clip(1) ** (0.5 if features.has_words else 0.0))
    usual = correction.usual_size
    offsets = (sizes[:, None] / usual) ** 0.5 * np.array(correction.offsets)
    return Tempering(temperature * (sizes.clip(1) / usual) ** correction.growth, offsets, correction.tail)


def calibrate(
    scores: np.ndarray, sizes: np.ndarray, y: np.ndarray, weights: np.ndarray, lesson: Lesson
) -> tuple[float, Correction, PastLoss]:
    """The temperature and correction under which left-out `scores` best predict `y`, and the loss to carry forward."""
    past = lesson.past or PastLoss.of_no_rows(_prior(scores.shape[1])[0])
    if lesson.one_sided_rows is not None:
        weights = weights * min(lesson.one_sided_rows / weights.sum(), 1)
    weight = past.weight + float(weights.sum())
    usual_size = max(float(past.weight * past.usual_size + weights @ sizes) / weight, 1.0)
    past = past.for_size(usual_size)
    loss = _Loss(scores, sizes, y, weights, lesson._replace(past=past))
    copies = max(float(weights.mean()), 1.0)  # more copies of the same rows are no reason for a finer search
    position = minimize(loss, past.centre, ROUGH * copies).position
    loss.prior_sd[OFFSETS] = _offset_sd(loss, position)
    position = minimize(loss, position, CLOSE * copies).position
    log_temperature, growth, log_tail, *offsets = position.tolist()
    past = PastLoss(position, loss.without_prior(position)[1], loss.information(position), usual_size, weight)
    covariance = np.linalg.inv(past.information + np.diag(loss.prior_sd**-2))
    usual = np.array([1, np.log(usual_size)])
    # An offset's variance is about the offsets' average, which no prediction depends on.
    of_offsets = covariance[OFFSETS, OFFSETS]
    variances = usual @ covariance[:2, :2] @ usual, of_offsets.diagonal().mean() - of_offsets.mean()
    sds = np.sqrt(np.maximum(variances, 0)).tolist()
    correction = Correction(usual_size, growth, float(np.exp(log_tail)), tuple(offsets), *sds)
    return float(np.exp(log_temperature)) * usual_size**growth, correction, past


def _prior(n_classes: int) -> np.ndarray:
    """The parameters' prior means and sds, as two rows."""
    return np.transpose([LOG_TEMPERATURE, GROWTH, LOG_TAIL, *[(0, OFFSET_SD)] * n_classes])


def _offset_sd(loss: _Loss, mode: np.ndarray) -> float:
    """The offsets' sd of greatest evidence, under the Laplace approximation (MacKay 1992, "Bayesian interpolation")."""
    curvatures, axes = np.linalg.eigh(loss.information(mode)[OFFSETS, OFFSETS])
    curvatures = np.maximum(curvatures, 0)
    slopes = (curvatures + OFFSET_SD**-2) * (mode[OFFSETS] @ axes)  # of the log likelihood, at offsets of zero

    def log_evidence(sd: float) -> float:
        return np.sum(slopes**2 / (curvatures + sd**-2) - np.log1p(curvatures * sd**2)) / 2

    return most_probable(log_evidence, OFFSET_SD, OFFSET_SD_LOG_SD)


class _Logits(NamedTuple):
    """The calibrated predictions, as (rows, classes), and how they move with the parameters."""

    log_probabilities: np.ndarray
    by_shape: np.ndarray  # the logits' derivatives in the first three parameters, on a first axis
    slopes: np.ndarray  # each logit's derivative in its own v, and minus that in the best v
    is_best: np.ndarray


class _Loss:
    """Minus the log posterior of (log T at one term, γ, log ν, *b). Arrays are stored by class, for quick row sums."""

    def __init__(
        self, scores: np.ndarray, sizes: np.ndarray, y: np.ndarray, weights: np.ndarray, lesson: Lesson
    ) -> None:
        assert lesson.past is not None
        self.past, n_classes, own = lesson.past, scores.shape[1], scores[np.arange(len(y)), y]
        with np.errstate(divide="ignore"):  # not smoothed, or the fit would undo the smoothing of p(k)
            log_shares = np.log(lesson.shares)
        rows = np.flatnonzero(np.isfinite(own))  # no calibration mends a probability of zero
        margins = scores[rows] - own[rows, None]
        scores = np.asfortranarray(margins)
        self.label, self.scores = np.where(scores > -np.inf, log_shares, -np.inf), np.nan_to_num(scores, neginf=0)
        self.truth, self.weights = (np.arange(len(rows)), y[rows]), weights[rows]
        self.log_sizes = np.log(sizes[rows, None].clip(1))
        self.reach = np.sqrt(sizes[rows, None] / self.past.usual_size) * (lesson.one_sided_rows is None)
        self.prior_mean, self.prior_sd = _prior(n_classes)
        self._last: tuple[np.ndarray, _Logits] | None = None

    def _logits(self, position: np.ndarray) -> _Logits:
        if self._last is None or self._last[0] is not position:
            cooled = self.scores * np.exp(-position[0] - position[1] * self.log_sizes)
            shifted, tail = cooled + (position[OFFSETS, None] * self.reach.T).T, np.exp(position[2])
            gaps = shifted.max(1, keepdims=True) - shifted
            logits, slopes = -tail * np.log1p(gaps / tail), 1 / (1 + gaps / tail)
            is_best = (gaps == 0) / (gaps == 0).sum(1, keepdims=True)
            by_temperature = slopes * ((cooled * is_best).sum(1, keepdims=True) - cooled)
            by_shape = np.stack([by_temperature, by_temperature * self.log_sizes, logits + slopes * gaps])
            self._last = position, _Logits(log_softmax(self.label + logits, 1), by_shape, slopes, is_best)
        return self._last[1]

    def _by_offsets(self, at: _Logits, by_logits: np.ndarray) -> np.ndarray:
        """The chain rule: each row's derivatives in the offsets, from those in its logits."""
        by_own = by_logits * at.slopes
        return self.reach * (by_own - at.is_best * by_own.sum(1, keepdims=True))

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        (value, gradient), standard = self.without_prior(position), (position - self.prior_mean) / self.prior_sd
        return value + standard @ standard / 2, gradient + standard / self.prior_sd

    def without_prior(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        at, (value, gradient) = self._logits(position), self.past.evaluate(position)
        residuals = np.exp(at.log_probabilities)
        residuals[self.truth] -= 1
        by_row = np.vstack([(at.by_shape * residuals).sum(2), self._by_offsets(at, residuals).T])
        return value - self.weights @ at.log_probabilities[self.truth], gradient + by_row @ self.weights

    def information(self, position: np.ndarray) -> np.ndarray:
        """The Fisher information: the sum over the rows of Jᵀ (diag(p) - p pᵀ) J, for the logits' Jacobian J."""
        at, weights = self._logits(position), self.weights
        p = np.exp(at.log_probabilities)
        centred = at.by_shape - (at.by_shape * p).sum(2, keepdims=True)
        weighted = centred * (p * weights[:, None])
        shape = np.einsum("ank,bnk->ab", weighted, centred)
        mixed = np.array([self._by_offsets(at, each).sum(0) for each in weighted])
        own, means = p * (self.reach * at.slopes) ** 2 * weights[:, None], self._by_offsets(at, p)
        pairs = at.is_best.T @ own  # between the best class and each other, whose offsets move a logit oppositely
        pairs += pairs.T
        offsets = np.diag(pairs.sum(0)) - pairs - (means.T * weights) @ means
        return self.past.information + np.block([[shape, mixed], [mixed.T, offsets]])

    def precision(self, position: np.ndarray) -> np.ndarray:
        return self.information(position) + np.diag(self.prior_sd**-2)

    def direction(self, position: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return -np.linalg.solve(self.precision(position), gradient)
