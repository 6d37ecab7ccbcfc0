"""Dirichlet posteriors: over the classes, and over the levels of a column.

Shares θ ~ Dirichlet(α) and counts n give the posterior Dirichlet(a), with a = α + n and total A. Writing x⁽ᵗ⁾ for the
rising factorial, E[θⱼᵗ] = aⱼ⁽ᵗ⁾ / A⁽ᵗ⁾, and the evidence of the ordered observations is Π αⱼ⁽ⁿʲ⁾ / (Σα)⁽ᴺ⁾
(Gelman et al., Bayesian Data Analysis, 3rd edition, section 3.4).
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import stats
from scipy.stats.distributions import rv_frozen

from bayesml.data.table import Table
from bayesml.models.naive_bayes.conjugate import ConjugateFeatures, ConjugateParameters, PlugIn, log_rising
from bayesml.models.naive_bayes.priors import Numbers
from bayesml.posterior.representation import Arrays

TINY = 1e-100  # stands for the zero concentration of "all other levels" where there is only one, which SciPy refuses
LEAST_SHARE = 1e-300  # draws under a small concentration underflow to zero, which has no logarithm
SHORTLIST_SCORE = 1.645  # the normal 95% point: levels are shortlisted by a rough lower end of their 90% interval


@dataclass(frozen=True, eq=False)
class DirichletShares(ConjugateParameters):
    """The posterior of shares that sum to one along the last axis."""

    name: str
    counts: np.ndarray
    prior: Numbers

    @cached_property
    def concentration(self) -> np.ndarray:
        return self.counts + self.prior

    @cached_property
    def total(self) -> np.ndarray:
        return self.concentration.sum(-1, keepdims=True)

    def require_mode(self, with_prior: bool) -> None:
        if with_prior and np.min(self.prior) < 1:
            raise ValueError(
                f"MAP needs a Dirichlet concentration of at least 1, but {self.name!r} has {np.min(self.prior):g}. "
                "Below 1 the density is infinite at a zero share, so there is no mode. Add-α smoothing is MAP under "
                'Dirichlet(1 + α); method="exact" takes any concentration.'
            )

    def _smoothed(self, with_prior: bool) -> np.ndarray:
        return self.counts + (self.prior - 1) if with_prior else self.counts

    def mode(self, with_prior: bool) -> Arrays:
        smoothed = self._smoothed(with_prior)
        smoothed = smoothed + ~smoothed.any(-1, keepdims=True)  # a class with no data: the limit of smoothing
        return {self.name: smoothed / smoothed.sum(-1, keepdims=True)}

    def _log_mode(self, with_prior: bool) -> PlugIn:
        """The plug-in log likelihood of one observation of each level, as (levels, classes)."""
        smoothed = self._smoothed(with_prior)
        totals, zeros = smoothed.sum(-1, keepdims=True), None if smoothed.all() else smoothed == 0
        table = np.log(smoothed if zeros is None else smoothed + zeros)
        table -= np.log(np.where(totals > 0, totals, smoothed.shape[-1]))
        is_zero = None if zeros is None else np.ascontiguousarray((zeros & (totals > 0)).T, float)
        return PlugIn(np.ascontiguousarray(table.T), is_zero)

    def mean(self) -> Arrays:
        return {self.name: self.concentration / self.total}

    def marginals(self) -> dict[str, rv_frozen]:
        return {self.name: stats.beta(self.concentration, np.maximum(self.total - self.concentration, TINY))}

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        rows = np.atleast_2d(self.concentration)
        return {self.name: np.stack([rng.dirichlet(row, count) for row in rows], 1).reshape(count, *self.counts.shape)}

    def log_evidence(self) -> float:
        prior, seen = np.broadcast_to(self.prior, self.counts.shape), self.counts > 0
        each = log_rising(self.prior if np.ndim(self.prior) == 0 else prior[seen], self.counts[seen])
        return float(each.sum() - log_rising(prior.sum(-1), self.counts.sum(-1)).sum())

    def contrast(
        self, sides: np.ndarray, limit: int, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """As in `ConjugateFeatures`. The classes on one side pool their counts, under the average of their priors."""
        prior = self.prior
        if np.ndim(prior) == 2:
            prior = sides / sides.sum(1, keepdims=True) @ np.broadcast_to(prior, self.counts.shape)
        pooled = sides @ self.counts + prior
        own, rest = pooled
        promising = np.argsort(np.log(rest / own) + SHORTLIST_SCORE * np.sqrt(1 / own + 1 / (rest + 1)))[:limit]
        chosen = pooled[:, promising]
        shares = rng.beta(chosen, np.maximum(pooled.sum(1, keepdims=True) - chosen, TINY), (count, *chosen.shape))
        return promising, -np.diff(np.log(np.maximum(shares, LEAST_SHARE)), axis=1)[:, 0]


@dataclass(frozen=True, eq=False)
class LevelShares(DirichletShares, ConjugateFeatures[Table]):
    """The posterior of the shares of one column's levels in each class.

    Scores are looked up in tables with a last row of zeros, so a blank or unseen level adds nothing.
    """

    column: Hashable
    _moments: dict[float, np.ndarray] = field(default_factory=dict)
    _modes: dict[bool, PlugIn] = field(default_factory=dict)

    def log_moment(self, X: Table, power: float) -> np.ndarray:
        if power not in self._moments:
            self._moments[power] = _padded((log_rising(self.concentration, power) - log_rising(self.total, power)).T)
        return self._look_up(self._moments[power], X)

    def plug_in(self, X: Table, with_prior: bool) -> PlugIn:
        if with_prior not in self._modes:
            finite, zeros = self._log_mode(with_prior)
            self._modes[with_prior] = PlugIn(_padded(finite), None if zeros is None else _padded(zeros))
        finite, zeros = self._modes[with_prior]
        return PlugIn(self._look_up(finite, X), None if zeros is None else self._look_up(zeros, X))

    def _look_up(self, table: np.ndarray, X: Table) -> np.ndarray:
        return table.take(np.asarray(X.encoded(self.column)), 0, mode="clip")


def _padded(table: np.ndarray) -> np.ndarray:
    return np.vstack([table, np.zeros(table.shape[1])])
