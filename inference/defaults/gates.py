"""The gates: what a default must achieve, each judged with its standard error.

Every function takes one value for each held-out row, and `clusters`, which label the rows whose errors go together:
the groups where whole groups are held out, and otherwise each row by itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesml.experiments.scores import CALIBRATION_BINS, reliability_bins

LEVEL = 0.9
STANDARD_ERRORS = 2  # by which a gate must be missed to fail
LEAST_COVERAGE, LEAST_GROUP_COVERAGE, AVERAGE_COVERAGE, TRUTH_COVERAGE = 0.85, 0.80, (0.88, 0.93), (0.85, 0.95)
CALIBRATION_ROOM, CHANCE_QUANTILE = 0.02, 0.95
PEER_RATIO = 1.05
# In nats. If our predictive is right, a row favours a rival by so much with a chance under e⁻²⁰ (Markov's inequality).
BEYOND_CHANCE = 20
RESAMPLES = 200  # a standard error from so many is good to 5%


class Check(NamedTuple):
    """A figure with its standard error, and the range that its gate allows."""

    gate: str
    value: float
    error: float
    least: float = -np.inf
    most: float = np.inf

    def within(self, errors: float) -> bool:
        room = errors * self.error
        return bool(np.isfinite(self.value) and self.least - room <= self.value <= self.most + room)

    @property
    def verdict(self) -> str:
        """ "pass", "near" for a miss that may be chance, or "FAIL"."""
        return "pass" if self.within(0) else "near" if self.within(STANDARD_ERRORS) else "FAIL"

    def __str__(self) -> str:
        if self.verdict == "pass":
            return f"{self.gate} {self.value:.3f}"
        bound = f"at least {self.least:.3f}" if self.value < self.least else f"at most {self.most:.3f}"
        return f"{self.gate} {self.value:.3f} ± {self.error:.3f} ({self.verdict}: {bound})"


def standard_error(values: np.ndarray, clusters: np.ndarray) -> float:
    """The cluster-robust standard error of a mean."""
    totals = np.bincount(np.unique(clusters, return_inverse=True)[1], values - values.mean())
    return float(np.sqrt(np.sum(totals**2) * len(totals) / (len(totals) - 1)) / len(values))


def excess_loss(gate: str, losses: np.ndarray, rival: np.ndarray, clusters: np.ndarray, most: float = 0) -> Check:
    """Our mean loss less a rival's on the same rows.

    One absurd loss would add as much to the standard error as to the mean, and so excuse itself. The error therefore
    counts no more of a row's excess than chance could give.
    """
    error = standard_error(np.minimum(losses - rival, BEYOND_CHANCE), clusters)
    return Check(gate, float(np.mean(losses - rival)), error, most=most)


def loss_ratio(losses: np.ndarray, peer: np.ndarray, clusters: np.ndarray) -> Check:
    """Our mean log loss over tuned scikit-learn's."""
    error = standard_error(losses - PEER_RATIO * peer, clusters) / peer.mean()
    return Check("over peer", float(losses.mean() / peer.mean()), float(error), most=PEER_RATIO)


def coverage(gate: str, covered: np.ndarray, clusters: np.ndarray, least: float, most: float = np.inf) -> Check:
    """The share of intervals that held the truth. Its error is never less than that of independent rows."""
    error = max(standard_error(covered * 1.0, clusters), np.sqrt(LEVEL * (1 - LEVEL) / len(covered)))
    return Check(gate, float(covered.mean()), float(error), least, most)


def count_covered(below: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """The chance that a count's randomised probability transform lies in the central interval.

    The transform is uniform between P(Y < y), `below`, and P(Y ≤ y), which is `mass` more. Taking its chance, and not
    one draw, is the form of Czado, Gneiting and Held (2009): it has the same mean and less noise.
    """
    lower, upper = (
        np.clip((end - below) / np.maximum(mass, 1e-300), 0, 1) for end in (0.5 - LEVEL / 2, 0.5 + LEVEL / 2)
    )
    return upper - lower


def calibration_error(probabilities: np.ndarray, codes: np.ndarray) -> float:
    """The mean gap between probability and frequency, over bins of equal size."""
    counts, predicted, observed = reliability_bins(probabilities, codes, CALIBRATION_BINS)
    return float(np.average(np.abs(predicted - observed), weights=counts))


def calibration(
    probabilities: np.ndarray, codes: np.ndarray, clusters: np.ndarray, peer: Callable[[], np.ndarray]
) -> Check:
    """Calibration error, against the larger of the peer's and of what labels from our own probabilities would show.

    The peer can only widen the gate, so its probabilities are asked for only where the gate is missed without them.
    """
    rng, cumulative = np.random.default_rng(0), probabilities.cumsum(1)[:, :-1]
    simulated = [(rng.random((len(codes), 1)) > cumulative).sum(1) for _ in range(RESAMPLES)]
    allowed = np.quantile([calibration_error(probabilities, labels) for labels in simulated], CHANCE_QUANTILE)
    value = calibration_error(probabilities, codes)
    if value > allowed + CALIBRATION_ROOM:
        allowed = max(allowed, calibration_error(peer(), codes))
    members = np.unique(clusters, return_inverse=True)[1]
    count, resampled = members.max() + 1, []
    for _ in range(RESAMPLES):
        rows = np.repeat(np.arange(len(codes)), rng.multinomial(count, np.full(count, 1 / count))[members])
        resampled.append(calibration_error(probabilities[rows], codes[rows]))
    return Check("calibration", value, float(np.std(resampled)), most=float(allowed + CALIBRATION_ROOM))


def average(gate: str, checks: list[Check], least: float = -np.inf, most: float = np.inf) -> Check:
    """The mean of one figure over tables, each of which counts once."""
    error = np.sqrt(sum(check.error**2 for check in checks)) / len(checks)
    return Check(gate, float(np.mean([check.value for check in checks])), float(error), least, most)
