"""Conjugate posteriors for numeric columns. Parameters are (classes, columns), and a blank cell is NaN."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.special import gammaln, xlogy
from scipy.stats.distributions import rv_frozen

from bayesml.data.table import Table
from bayesml.errors import NoEstimateError
from bayesml.models.naive_bayes.columns import read_counts, side_by_side
from bayesml.models.naive_bayes.conjugate import ConjugateFeatures, Contrast, LeftOut, PlugIn, log_rising
from bayesml.models.naive_bayes.features import MEAN, RATE, VARIANCE
from bayesml.models.naive_bayes.priors import Numbers
from bayesml.models.naive_bayes.state import GaussianStatistics, PoissonStatistics
from bayesml.numerics.threads import in_runs
from bayesml.posterior.representation import Arrays

CACHED_TERMS = 2**17  # as many as keep a block and its temporaries in the processor's cache

type Term = Callable[[np.ndarray], np.ndarray]  # from cells to their log scores, broadcast against (classes, columns)


def _summed(values: np.ndarray, n_classes: int, term: Term) -> np.ndarray:
    """The sum over the cells that are present of `term`, which maps (rows, 1, columns) to (rows, classes, columns)."""
    step = max(CACHED_TERMS // (n_classes * values.shape[1]), 1)
    blocks = (values[start : start + step, None] for start in range(0, len(values), step))
    return np.concatenate([np.sum(term(block), -1, where=~np.isnan(block)) for block in blocks])


@dataclass(frozen=True, eq=False)
class GaussianColumns(ConjugateFeatures):
    """The posterior of unknown means and variances, under a normal-inverse-gamma prior (m, κ, a, b).

    After n cells with average x̄ and sum of squares S, it is normal-inverse-gamma with

        κ' = κ + n,   m' = m + n (x̄ - m) / κ',   a' = a + n / 2,   b' = b + (S + κ n (x̄ - m)² / κ') / 2,

    and the predictive is a Student-t (Murphy 2007, "Conjugate Bayesian analysis of the Gaussian distribution").
    """

    statistics: GaussianStatistics
    prior: tuple[Numbers, Numbers, Numbers, Numbers]  # m, κ, a, b
    is_used: np.ndarray  # for each column. One that the likelihood skips keeps its prior.

    @cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        loc, strength, shape, rate = self.prior
        n, squares = self.statistics.n * self.is_used, self.statistics.squares * self.is_used
        weight, gap = strength + n, self.statistics.average - loc
        return loc + n / weight * gap, weight, shape + n / 2, rate + (squares + strength * n / weight * gap**2) / 2

    def _values(self, X: Table) -> np.ndarray:
        return np.where(self.is_used, side_by_side(X, self.statistics.columns), np.nan)

    def log_moment(self, X: Table, power: float) -> np.ndarray:
        return _summed(self._values(X), len(self.statistics.n), self._moment_term(power))

    def _moment_term(self, power: float) -> Term:
        loc, weight, shape, rate = self._posterior
        constant = log_rising(shape, power / 2) - (power * np.log(2 * np.pi * rate) + np.log1p(power / weight)) / 2
        unit = np.sqrt(weight * power / (weight + power) / (2 * rate))
        return lambda x: constant - (shape + power / 2) * np.log1p(((x - loc) * unit) ** 2)

    def mode(self) -> Arrays:
        if self.method == "map":  # the joint density has the variance to the power -(shape + 1 + 1/2)
            loc, _, shape, rate = self._posterior
            return {VARIANCE: rate / (shape + 3 / 2), MEAN: loc}
        _, n, average, squares = self.statistics
        return {VARIANCE: squares / np.where(n > 0, n, 1), MEAN: average}

    def require_mode(self) -> None:
        columns, _, _, squares = self.statistics
        if self.method == "mle" and (is_degenerate := (squares == 0) & self.is_used).any():
            raise NoEstimateError(
                f"The MLE does not exist: column {columns[np.argmax(is_degenerate.any(0))]!r} has fewer than two "
                'different values in some class, so its variance there is zero. Use method="map" or "exact".'
            )

    def plug_in(self, X: Table) -> PlugIn:
        return PlugIn(_summed(self._values(X), len(self.statistics.n), self._plug_in_term()))

    def _plug_in_term(self) -> Term:
        mode = self.mode()
        sd = np.sqrt(np.where(self.is_used, mode[VARIANCE], 1))
        constant = -np.log(sd * np.sqrt(2 * np.pi))
        return lambda x: constant - ((x - mode[MEAN]) / sd) ** 2 / 2

    def log_left_out(self, X: Table, rows: LeftOut) -> np.ndarray:
        def of_run(run: slice) -> np.ndarray:
            x = values[run]
            each = replace(self, statistics=self.statistics.without(x, rows.y[run], rows.weights[run]))
            with np.errstate(divide="ignore", invalid="ignore"):  # the MLE of what is left may have no variance
                terms = each._plug_in_term()(x) if self.is_point else each._moment_term(1.0)(x)
            return np.sum(terms, 1, where=~np.isnan(x))

        values = self._values(X)
        return np.concatenate(in_runs(of_run, len(values), CACHED_TERMS // values.shape[1]))

    def mean(self) -> Arrays:
        loc, _, shape, rate = self._posterior
        return {VARIANCE: np.divide(rate, shape - 1, out=np.full(rate.shape, np.inf), where=shape > 1), MEAN: loc}

    def marginals(self) -> dict[str, rv_frozen]:
        loc, weight, shape, rate = self._posterior
        scale = np.sqrt(rate / shape / weight)
        return {VARIANCE: stats.invgamma(shape, scale=rate), MEAN: stats.t(2 * shape, loc, scale)}

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        loc, weight, shape, rate = self._posterior
        variance = rate / rng.standard_gamma(shape, (count, *shape.shape))
        return {VARIANCE: variance, MEAN: rng.normal(loc, np.sqrt(variance / weight))}

    def log_evidence(self) -> float:
        def log_partition(strength: Numbers, shape: Numbers, rate: Numbers) -> np.ndarray:
            return gammaln(shape) - shape * np.log(rate) - np.log(strength) / 2

        gain = log_partition(*self._posterior[1:]) - log_partition(*self.prior[1:])
        return float(np.sum(gain - self.statistics.n / 2 * np.log(2 * np.pi), where=self.is_used))

    def contrast(self, sides: np.ndarray, limit: int, count: int, rng: np.random.Generator) -> Contrast:
        """The expected log likelihood ratio of a number is the Kullback-Leibler divergence of two Gaussians."""
        drawn = replace(self, statistics=self.statistics.regrouped(sides)).draw(count, rng)
        ratio = drawn[VARIANCE][:, 0] / drawn[VARIANCE][:, 1]
        divergence = (ratio - 1 - np.log(ratio) + np.diff(drawn[MEAN], axis=1)[:, 0] ** 2 / drawn[VARIANCE][:, 1]) / 2
        return np.flatnonzero(self.is_used), divergence[:, self.is_used]


@dataclass(frozen=True, eq=False)
class PoissonColumns(ConjugateFeatures):
    """The posterior of Poisson rates under Gamma(a, b): after n cells that sum to k, it is Gamma(a + k, b + n).

    The predictive is a negative binomial (Gelman et al., Bayesian Data Analysis, 3rd edition, section 2.6).
    """

    statistics: PoissonStatistics
    prior: tuple[Numbers, Numbers]  # a, b

    @cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        shape, rate = self.prior
        return shape + self.statistics.events, rate + self.statistics.n

    def log_moment(self, X: Table, power: float) -> np.ndarray:
        return _summed(read_counts(X, self.statistics.columns), len(self.statistics.n), self._moment_term(power))

    def _moment_term(self, power: float) -> Term:
        shape, rate = self._posterior
        return lambda x: (
            log_rising(shape, power * x) - shape * np.log1p(power / rate) - power * x * np.log(rate + power)
        )

    def log_left_out(self, X: Table, rows: LeftOut) -> np.ndarray:
        x = read_counts(X, self.statistics.columns)
        each = replace(self, statistics=self.statistics.without(x, rows.y, rows.weights))
        if not self.is_point:
            return np.sum(each._moment_term(1.0)(x), 1, where=~np.isnan(x))
        with np.errstate(divide="ignore", invalid="ignore"):
            rate = np.divide(*each._mode_as_ratio())
            return np.sum(xlogy(x, rate) - rate, 1, where=~np.isnan(x))

    def _mode_as_ratio(self) -> tuple[np.ndarray, np.ndarray]:
        """The estimate's numerator and denominator: events, and cells."""
        if self.method == "map":
            return self._posterior[0] - 1, self._posterior[1]
        return self.statistics.events, np.where(self.statistics.n > 0, self.statistics.n, 1)

    def require_mode(self) -> None:
        (columns, n, _, _), events = self.statistics, self._mode_as_ratio()[0]
        if (events < 0).any():
            raise NoEstimateError(
                f"There is no mode: column {columns[np.argmax((events < 0).any(0))]!r} is all zeros in a class, and a "
                'Gamma prior of shape under 1 is infinite at a zero rate. Use a shape of 1 or more, or method="exact".'
            )
        if self.method == "mle" and (is_empty := (n == 0) & n.any(0)).any():
            raise NoEstimateError(
                f"The MLE does not exist: column {columns[np.argmax(is_empty.any(0))]!r} is blank in a class."
            )

    def mode(self) -> Arrays:
        return {RATE: np.divide(*self._mode_as_ratio())}

    def plug_in(self, X: Table) -> PlugIn:
        (events, n), values = self._mode_as_ratio(), read_counts(X, self.statistics.columns)
        counts, is_zero = np.nan_to_num(values), events == 0
        finite = counts @ np.log((events + is_zero) / n).T - ~np.isnan(values) @ (events / n).T
        return PlugIn(finite, counts @ is_zero.T)

    def mean(self) -> Arrays:
        return {RATE: np.divide(*self._posterior)}

    def marginals(self) -> dict[str, rv_frozen]:
        shape, rate = self._posterior
        return {RATE: stats.gamma(shape, scale=1 / rate)}

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        shape, rate = self._posterior
        return {RATE: rng.standard_gamma(shape, (count, *shape.shape)) / rate}

    def log_evidence(self) -> float:
        (shape, rate), (prior_shape, prior_rate) = self._posterior, self.prior
        each = log_rising(prior_shape, self.statistics.events) + prior_shape * np.log(prior_rate) - shape * np.log(rate)
        return float(each.sum() - self.statistics.log_factorials)

    def contrast(self, sides: np.ndarray, limit: int, count: int, rng: np.random.Generator) -> Contrast:
        """The expected log likelihood ratio of a count is the Kullback-Leibler divergence of two Poissons."""
        drawn = replace(self, statistics=self.statistics.regrouped(sides)).draw(count, rng)
        own, rest = np.moveaxis(drawn[RATE], 1, 0)
        return np.arange(own.shape[1]), own * np.log(own / rest) - own + rest
