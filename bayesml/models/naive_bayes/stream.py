"""How the calibration of a stream weighs a batch against the earlier ones, whose rows are gone.

A batch's left-out scores are fitted on top of a quadratic that stands for the loss of all earlier rows, and then join
it (Opper 1998, "A Bayesian approach to on-line learning"). Scores change as the counts grow, so the quadratic fades.

Rows that were chosen by their class tell the same calibration as any others, provided that the fit is given the shares
by which they were chosen (Prentice and Pyke 1979, "Logistic disease incidence models and case-control studies").
"""

from typing import NamedTuple

import numpy as np

from bayesml.models.naive_bayes.conjugate import log_rising

N_SHAPE = 3  # the calibration's parameters that come before its offsets
OFFSETS = slice(N_SHAPE, None)
OFFSET_DRIFT = (
    0.5  # the sd of the change in a class's offset while the class alone grows e-fold: an offset's usual size
)
SORTED_ODDS = 1000  # at which labels count as out of random order, which mistakes at most one random batch in as many
ONE_SIDED_ROWS = 200  # what one-sided rows are worth at most as the counts grow e-fold, since their symmetry is rough
ENOUGH_ROWS = 200  # for a calibration to replace a temperature whose evidence is unknown: it is then good to a fifth


class PastLoss(NamedTuple):
    """The calibration's loss over the rows so far, without its prior, as a quadratic in (log T, γ, log ν, *b)."""

    centre: np.ndarray
    gradient: np.ndarray
    information: np.ndarray
    usual_size: float  # n̄, which sets the offsets' unit
    weight: float  # of the rows that it still stands for

    @classmethod
    def of_no_rows(cls, centre: np.ndarray) -> PastLoss:
        return cls(centre, np.zeros(len(centre)), np.zeros((len(centre), len(centre))), 1.0, 0.0)

    def evaluate(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        step = position - self.centre
        bend = self.information @ step
        return step @ (self.gradient + bend / 2), self.gradient + bend

    def widened(self, places: np.ndarray, n_classes: int) -> PastLoss:
        """With its classes at these places among others, of which it knows nothing."""
        known = np.append(np.arange(N_SHAPE), N_SHAPE + places)
        centre, gradient = (np.bincount(known, each, N_SHAPE + n_classes) for each in (self.centre, self.gradient))
        information = np.zeros((len(centre), len(centre)))
        information[np.ix_(known, known)] = self.information
        return PastLoss(centre, gradient, information, self.usual_size, self.weight)

    def for_size(self, usual_size: float) -> PastLoss:
        """The same loss, with the offsets in the unit of another usual size."""
        unit = np.where(np.arange(len(self.centre)) < N_SHAPE, 1, np.sqrt(usual_size / self.usual_size))
        information = self.information / np.outer(unit, unit)
        return PastLoss(self.centre * unit, self.gradient / unit, information, usual_size, self.weight)

    def faded(self, kept: float) -> PastLoss:
        """With this share of each row's weight."""
        return PastLoss(self.centre, kept * self.gradient, kept * self.information, self.usual_size, kept * self.weight)

    def drifted(self, variances: np.ndarray) -> PastLoss:
        """After each offset has taken a random step, as in a Kalman filter: the information H becomes (H⁻¹ + Q)⁻¹."""
        blur = np.eye(len(self.centre)) + self.information * np.pad(variances, (N_SHAPE, 0))
        solved = np.linalg.solve(blur, np.column_stack([self.gradient, self.information]))
        return self._replace(gradient=solved[:, 0], information=solved[:, 1:])


class Lesson(NamedTuple):
    """How a calibration is to learn from a batch."""

    past: PastLoss | None
    shares: np.ndarray  # of the classes, up to a factor, among rows that come as the batch's did
    one_sided_rows: float | None = None  # if the batch cannot tell the offsets, the most rows that it is worth


def run_after(run: np.ndarray | None, batch: np.ndarray) -> np.ndarray | None:
    """The class counts of the latest batches, for as long as they have held one and the same class."""
    if np.count_nonzero(batch) > 1:
        return None
    return batch if run is None else batch + run * (batch > 0)


def lesson_of(batch: np.ndarray, run: np.ndarray | None, counts: np.ndarray, past: PastLoss | None) -> Lesson:
    """How to learn from a batch with these class counts. The `run` and the `counts` of all rows include it.

    A batch that lacks most pairs of classes, as in a sorted stream, is one-sided: the rows that would contradict it are
    gone. It is taken to mirror them, which is to give the classes equal shares and no offsets.
    """
    is_seen, shares = counts > 0, counts / counts.sum()
    growth = batch / np.where(is_seen, counts, 1)
    usual_growth = float(growth[is_seen].mean())
    # A row's weight falls with the square of the counts' growth, so the average row that is remembered was scored under
    # three quarters of them. One factor follows all the rows, and the other the average class, however rare.
    past = past and past.faded((1 - batch.sum() / counts.sum()) * (1 - usual_growth))
    if _log_odds_of_sorting(batch if run is None else run, shares) < np.log(SORTED_ODDS):
        return Lesson(past, counts)
    past = past and past.drifted(OFFSET_DRIFT**2 * growth)
    if _chance_of_a_pair(shares[batch > 0]) > _chance_of_a_pair(shares) / 2:
        return Lesson(past, batch)
    return Lesson(past, is_seen.astype(float), ONE_SIDED_ROWS * usual_growth)


def _log_odds_of_sorting(batch: np.ndarray, shares: np.ndarray) -> float:
    """The log Bayes factor for labels that have shares of their own, drawn from Dirichlet(shares), against `shares`."""
    counts, shares = batch[batch > 0], shares[batch > 0]
    return float(np.sum(log_rising(shares, counts) - counts * np.log(shares)) - log_rising(1.0, counts.sum()))


def _chance_of_a_pair(shares: np.ndarray) -> float:
    """That two rows are of two different classes among those that have these shares."""
    return float(shares.sum() ** 2 - np.sum(shares**2))
