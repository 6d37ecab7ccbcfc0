"""What the linear models and the Gaussian processes share in taking blank numbers.

Both fit one noise to all the rows. Rows with blanks scatter more, so that noise is too large for a complete row, and
prediction would add their scatter a second time. It is therefore split again after the fit. Row i's squared error eᵢ²,
averaged over the posterior, is given the variance

    Vᵢ = vᵢ + s    or, for counts with mean μᵢ,    Vᵢ = μᵢ + μᵢ² ((1 + s) exp(vᵢ) - 1),

where vᵢ is the variance that its blanks add to its predictor, and s is the noise's variance or the dispersion. The
Gaussian pseudo-likelihood -Σ (log Vᵢ + eᵢ² / Vᵢ) / 2 is maximised over s, and again with every vᵢ at zero. The ratio of
the two is the noise's share. Any bias of the estimate cancels in it, so it is 1 where blanks do not matter.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils import Tags

from bayesml.data.blanks import Incomplete
from bayesml.data.filling import FilledDataset
from bayesml.data.table import take_rows
from bayesml.models.base import BayesianEstimator
from bayesml.numerics.shards import total
from bayesml.posterior import Posterior
from bayesml.posterior.blanks import BlankBars
from bayesml.posterior.predictive import collect

# The nodes in log s, which saved streams rely on. A cubic spline finds a peak between them to 0.1%.
LOG_NODES = np.linspace(-28, 8, 73)
NEAR_PEAK = 4  # nodes on each side, through which that spline goes. Further off the values may be huge
ROWS_AT_ONCE = 2048  # their terms at every node stay in the cache
MOST_LOG_VARIANCE = 100.0  # of a log rate. A row with more says nothing of the dispersion, and must not overflow


class TakesBlanks(BayesianEstimator):
    """An estimator that fills in blank numbers."""

    @property
    def n_features_in_(self) -> int:
        schema = self._fitted_schema
        return super().n_features_in_ - (len(schema.indicated) if schema.columns is None else 0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class NoiseSplit(NamedTuple):
    """The log pseudo-likelihood of the rows so far, at s = `unit` times the exponential of each of `LOG_NODES`."""

    unit: float
    curves: np.ndarray  # (2, nodes): with the scatter of the blanks, and without it

    @classmethod
    def of_no_rows(cls, unit: float) -> Self:
        return cls(unit, np.zeros((2, len(LOG_NODES))))

    def with_complete_rows(self, weight: float, level: float) -> NoiseSplit:
        """After rows with no blanks, from which s was found to be `level`."""
        return self._replace(curves=self.curves - weight * (LOG_NODES + level / self.unit / np.exp(LOG_NODES)) / 2)

    def with_rows(self, weights: np.ndarray, squares: np.ndarray, base: np.ndarray, slope: np.ndarray) -> NoiseSplit:
        """After the rows of all shards, whose variances are `base + slope * s`, with a first axis as in `curves`."""
        sums, levels = np.zeros(self.curves.shape), self.unit * np.exp(LOG_NODES)
        for start in range(0, len(weights), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            variances = base[:, rows, None] + slope[:, rows, None] * levels
            sums -= weights[rows] @ (np.log(variances) + squares[rows, None] / variances) / 2
        return self._replace(curves=self.curves + total(sums))

    def faded(self, kept: float) -> NoiseSplit:
        """With this share of each row's weight."""
        return self._replace(curves=kept * self.curves)

    def share(self, fitted_level: float) -> float:
        """The noise's share. One more row, at the fitted s, keeps it from zero where no row is complete."""
        apart, pooled = map(_peak, self.with_complete_rows(1.0, fitted_level).curves)
        return float(np.exp(min(apart - pooled, 0)))


def _peak(curve: np.ndarray) -> float:
    """The logarithm of s at which a curve is highest."""
    from scipy.interpolate import CubicSpline

    best = int(np.argmax(curve))
    near = slice(max(best - NEAR_PEAK, 0), best + NEAR_PEAK + 1)
    spline = CubicSpline(LOG_NODES[near], curve[near] - curve[best])
    candidates = np.append(spline.derivative().roots(extrapolate=False), LOG_NODES[best])
    return float(candidates[np.nanargmax(spline(candidates))])


def with_bars(posterior: Posterior, bars: BlankBars) -> Posterior:
    """The posterior, able to predict rows that have blanks."""
    fitted: Any = posterior.representation
    return replace(posterior, representation=replace(fitted, blanks=bars))


def with_noise_split(
    posterior: Posterior,
    bars: BlankBars,
    data: FilledDataset,
    before: NoiseSplit,
    has_counts: bool = False,
    exposure: np.ndarray | None = None,
) -> tuple[Posterior, NoiseSplit]:
    """`with_bars`, and with the noise's share learned from these rows and those `before`."""
    fitted, (mean, uncertainty, added) = posterior.representation, np.zeros((3, data.n_rows))
    if data.n_rows:
        blocks = fitted.predict(data.X, {})
        mean, uncertainty = collect(blocks, lambda mixture: np.stack([mixture.mean(), mixture.mean_variance()], 1)).T
    if data.blank_cells is not None:
        assert data.X is not None
        incomplete = np.flatnonzero(np.diff(data.blank_cells.indptr))
        for start in range(0, len(incomplete), ROWS_AT_ONCE):
            rows = incomplete[start : start + ROWS_AT_ONCE]
            added[rows] = bars.scatter(fitted, take_rows(Incomplete(data.X, data.blank_cells), rows)).covariance[
                :, 0, 0
            ]
    if exposure is not None:
        mean, uncertainty = mean * exposure, uncertainty * exposure**2
    base, slope = np.stack([added, 0 * added]), np.ones((2, data.n_rows))
    if has_counts:
        slope = (mean**2 + uncertainty) * np.exp(np.minimum(base, MOST_LOG_VARIANCE))
        base = np.maximum(mean, np.finfo(float).tiny) + slope - slope[1]
    split = before.with_rows(data.row_weights, (data.targets - mean) ** 2 + uncertainty, base, slope)
    name, known = "dispersion" if has_counts else "noise", posterior.model.known
    value = float(known[name] if name in known else posterior.estimate[name])
    share = split.share(value if has_counts else value**2)
    posterior = replace(posterior, findings=posterior.findings | {"noise_share": share})
    return with_bars(posterior, replace(bars, noise_share=share)), split
