"""Splitting a fitted noise, or dispersion, between the rows that have blanks and those that do not.

A fit gives all its rows one noise. Rows with blanks scatter more, so that noise is too large for a complete row, and
prediction would add their scatter a second time. So row i's squared error eᵢ², averaged over the posterior, is given
the variance

    Vᵢ = vᵢ + s    or, for counts with mean μᵢ,    Vᵢ = μᵢ + μᵢ² ((1 + s) exp(vᵢ) - 1),

where vᵢ is the variance that its blanks add to its predictor, and s is the noise's variance or the dispersion. The
Gaussian pseudo-likelihood -Σ (log Vᵢ + eᵢ² / Vᵢ) / 2 is maximised over s, and again with every vᵢ at zero. The ratio of
the two is the noise's share. Any bias of the estimate cancels in it, so it is 1 where blanks do not matter.

Blanks may hide more than their column's spread, as when the highest incomes go unreported. So eᵢ² - Vᵢ is then
regressed on each column's blanks, with weights 1 / Vᵢ². A positive slope t is added to that column's vᵢ, after it is
shrunk to t (1 - error² / t²), the non-negative garrote, in which a slope under its sandwich standard error is nothing.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from bayesml.data.blanks import Incomplete
from bayesml.data.filling import FilledDataset
from bayesml.data.table import take_rows
from bayesml.models.blanks import with_bars
from bayesml.numerics.linalg import TINY
from bayesml.numerics.shards import total
from bayesml.posterior import Posterior
from bayesml.posterior.blanks import BlankBars
from bayesml.posterior.predictive import collect
from bayesml.posterior.representation import Representation

# The nodes in log s, which saved streams rely on. They are close enough for a cubic spline to find the peak.
LOG_NODES = np.linspace(-28, 8, 73)
NEAR_PEAK = 4  # nodes on each side, through which that spline goes. Further off the values may be huge
ROUNDS = 4  # of s and the slopes in turn. The first leaves s too large, which errs on the wide side
ROWS_AT_ONCE = 512  # their terms at every node stay in the cache
MOST_LOG_VARIANCE = 100.0  # of a log rate. A row with more says nothing of the dispersion, and must not overflow


class RowErrors(NamedTuple):
    """Training rows, with their errors in the unit of a `NoiseSplit`."""

    weights: np.ndarray
    squares: np.ndarray
    scatter: np.ndarray  # v, as far as the columns' spreads give it
    indicators: sp.csr_array
    count_moments: np.ndarray | None  # (2, rows): the posterior means of μ and of μ², if y holds counts

    def variance_terms(self, added: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The a and b of V = a + b s, where v is `added`."""
        if self.count_moments is None:
            return added, np.ones(added.shape)
        (mean, square), growth = self.count_moments, np.expm1(np.minimum(added, MOST_LOG_VARIANCE))
        return np.maximum(mean, TINY) + square * growth, square * (1 + growth)

    def curve(self, chosen: np.ndarray, added: np.ndarray) -> np.ndarray:
        """The log pseudo-likelihood of the `chosen` rows at each node."""
        (a, b), curve, numbers = self.variance_terms(added), np.zeros(len(LOG_NODES)), np.flatnonzero(chosen)
        for start in range(0, len(numbers), ROWS_AT_ONCE):
            rows = numbers[start : start + ROWS_AT_ONCE]
            variances = a[rows, None] + b[rows, None] * np.exp(LOG_NODES)
            curve -= self.weights[rows] @ (np.log(variances) + self.squares[rows, None] / variances) / 2
        return curve

    def sums(self, excess: np.ndarray, s: float) -> np.ndarray:
        """Their part of `NoiseSplit.sums`, with V linearised about these slopes. A row's blanks share its excess."""
        so_far, n_blanks = self.indicators @ excess, self.indicators.sum(1)
        a, b = self.variance_terms(self.scatter + so_far)
        rates = (1 if self.count_moments is None else b * (1 + s)) / (a + b * s)  # of log V in v
        scores = n_blanks * rates * (self.squares / (a + b * s) - 1)
        terms = scores + n_blanks * rates**2 * so_far, (n_blanks * rates) ** 2, scores**2
        return self.weights * np.stack(terms) @ self.indicators


class NoiseSplit(NamedTuple):
    """What the rows so far say of s and of the slopes. Each part is a sum over the rows."""

    unit: float  # of s: a variance of about the size of y's, or 1 for counts
    curves: np.ndarray  # (2, nodes): the log pseudo-likelihood with the scatter of the blanks, and without it
    sums: np.ndarray  # (3, indicators): of each slope's scores, of its information, and of the squared scores

    @classmethod
    def of_no_rows(cls, unit: float, n_indicators: int) -> Self:
        return cls(unit, np.zeros((2, len(LOG_NODES))), np.zeros((3, n_indicators)))

    def faded(self, kept: float) -> NoiseSplit:
        """With this share of each row's weight."""
        return NoiseSplit(self.unit, kept * self.curves, kept * self.sums)

    def widened(self, places: np.ndarray, n_indicators: int) -> NoiseSplit:
        """With its indicators at these places among more."""
        sums = np.zeros((len(self.sums), n_indicators))
        sums[:, places] = self.sums
        return self._replace(sums=sums)

    def with_complete_rows(self, weight: float, level: float) -> NoiseSplit:
        """After rows with no blanks, from which s was found to be `level`."""
        return self._replace(curves=self.curves - weight * (LOG_NODES + level / self.unit / np.exp(LOG_NODES)) / 2)

    def after(self, errors: RowErrors, fitted_level: float) -> tuple[NoiseSplit, float, np.ndarray]:
        """The split with these rows and those of any other shards, the noise's share, and the slopes."""
        excess, has_blanks, zeros = self.excess(), errors.indicators.sum(1) > 0, np.zeros(len(errors.weights))
        complete, unscattered = errors.curve(~has_blanks, zeros), errors.curve(has_blanks, zeros)
        for _ in range(ROUNDS):
            scattered = errors.curve(has_blanks, errors.scatter + errors.indicators @ excess)
            split = self._replace(curves=self.curves + total(complete + np.stack([scattered, unscattered])))
            # One more row, at the fitted s, keeps the estimate from zero where no row is complete.
            apart, pooled = (np.exp(_peak(curve)) for curve in split.with_complete_rows(1.0, fitted_level).curves)
            split = split._replace(sums=self.sums + total(errors.sums(excess, apart)))
            if not (step := split.excess() - excess).any():
                break
            # A count's variance is exponential in v, so a linear step up would overshoot.
            excess += step if errors.count_moments is None else np.minimum(step, np.log1p(np.maximum(step, 0)))
        return split, float(min(apart / pooled, 1)), excess * self.unit

    def excess(self) -> np.ndarray:
        """The shrunken slope of each indicator."""
        score, information, square = self.sums
        is_clear = score > np.sqrt(square)
        return np.divide(score**2 - square, score * information, out=np.zeros(len(score)), where=is_clear)


def _peak(curve: np.ndarray) -> float:
    """The logarithm of s at which a curve is highest."""
    from scipy.interpolate import CubicSpline

    best = int(np.argmax(curve))
    near = slice(max(best - NEAR_PEAK, 0), best + NEAR_PEAK + 1)
    spline = CubicSpline(LOG_NODES[near], curve[near] - curve[best])
    candidates = np.append(spline.derivative().roots(extrapolate=False), LOG_NODES[best])
    return float(candidates[np.nanargmax(spline(candidates))])


def with_noise_split(
    posterior: Posterior, bars: BlankBars, data: FilledDataset, before: NoiseSplit, exposure: np.ndarray | None = None
) -> tuple[Posterior, NoiseSplit]:
    """`with_bars`, with the split that these rows and those `before` give."""
    fitted, model = posterior.representation, posterior.model
    cells = sp.csr_array((data.n_rows, data.n_features)) if data.blank_cells is None else data.blank_cells
    mean, uncertainty = _fitted_means(fitted, data)
    if exposure is not None:
        mean, uncertainty = mean * exposure, uncertainty * exposure**2
    name = "dispersion" if "dispersion" in model.prior else "noise"
    value = float(model.known[name] if name in model.known else posterior.estimate[name])
    errors = RowErrors(
        data.row_weights,
        ((data.targets - mean) ** 2 + uncertainty) / before.unit,
        _added_variances(fitted, bars, data, cells) / before.unit,
        cells[:, data.schema.indicated],
        np.stack([mean, mean**2 + uncertainty]) if name == "dispersion" else None,
    )
    split, share, excess = before.after(errors, value if name == "dispersion" else value**2)
    posterior = replace(posterior, findings=posterior.findings | {"noise_share": share})
    return with_bars(posterior, replace(bars, noise_share=share, excess=excess)), split


def _fitted_means(fitted: Representation, data: FilledDataset) -> np.ndarray:
    """The posterior mean and variance of each training row's expected value, with its blanks filled in."""
    if not data.n_rows:  # an empty shard
        return np.zeros((2, 0))
    return collect(fitted.predict(data.X, {}), lambda mixture: np.stack([mixture.mean(), mixture.mean_variance()], 1)).T


def _added_variances(fitted: Representation, bars: BlankBars, data: FilledDataset, cells: sp.csr_array) -> np.ndarray:
    """The variance that each training row's blanks add to its predictor."""
    assert data.X is not None
    added, incomplete = np.zeros(data.n_rows), np.flatnonzero(np.diff(cells.indptr))
    for start in range(0, len(incomplete), ROWS_AT_ONCE):
        rows = incomplete[start : start + ROWS_AT_ONCE]
        added[rows] = bars.scatter(fitted, take_rows(Incomplete(data.X, cells), rows)).covariance[:, 0, 0]
    return added
