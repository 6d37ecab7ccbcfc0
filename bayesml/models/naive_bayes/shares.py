"""Dirichlet posteriors: over the classes, and over the levels of a column."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import gammaln

from bayesml.data.table import Rows
from bayesml.model import Model
from bayesml.models.naive_bayes.conjugate import Conjugate
from bayesml.numerics.memory import Unsaved
from bayesml.posterior.representation import Arrays


@dataclasses.dataclass(frozen=True, eq=False)
class Shares(Conjugate):
    """The shares of a column's levels in each class."""

    name: str
    counts: np.ndarray  # (classes, levels)
    column: Hashable = None
    prior: Any = 1.0
    _cache: Unsaved = dataclasses.field(default_factory=Unsaved, init=False)

    def pooled(self, others: Sequence[Self], membership: np.ndarray) -> Self:
        return dataclasses.replace(self, counts=membership @ np.vstack([part.counts for part in (self, *others)]))

    def under(self, model: Model) -> Self:
        return dataclasses.replace(self, prior=model.prior[self.name].concentration)

    @cached_property
    def concentration(self) -> np.ndarray:
        return self.counts + self.prior

    @cached_property
    def total(self) -> np.ndarray:
        return self.concentration.sum(-1, keepdims=True)

    def _looked_up(self, key: Any, make: Callable[[], Sequence[np.ndarray | None]], X: Rows) -> list[Any]:
        """Rows of cached tables. A blank or unseen level has a code past the last, and adds nothing."""
        if key not in self._cache:
            self._cache[key] = [None if t is None else np.vstack([t.T, np.zeros(len(t))]) for t in make()]
        return [
            0 if table is None else table.take(X.encoded(self.column), 0, mode="clip") for table in self._cache[key]
        ]

    def log_moment(self, X: Rows, power: float) -> np.ndarray:
        def make() -> list[np.ndarray]:
            return [log_rising(self.concentration, power) - log_rising(self.total, power)]

        return self._looked_up(("moment", power), make, X)[0]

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

    def _log_table(self, with_prior: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The log shares, with a zero count taken as one, and where those zeros are."""
        smoothed = self._smoothed(with_prior)
        totals, zeros = smoothed.sum(-1, keepdims=True), None if smoothed.all() else smoothed == 0
        table = np.log(smoothed if zeros is None else smoothed + zeros)
        table -= np.log(np.where(totals > 0, totals, smoothed.shape[-1]))
        return table, None if zeros is None else zeros & (totals > 0)

    def plug_in(self, X: Rows, with_prior: bool) -> tuple[np.ndarray, Any]:
        scores, zeros = self._looked_up(with_prior, lambda: self._log_table(with_prior), X)
        return scores, zeros

    def mean(self) -> Arrays:
        return {self.name: self.concentration / self.total}

    def marginals(self) -> dict[str, Any]:
        return {self.name: stats.beta(self.concentration, np.maximum(self.total - self.concentration, 1e-100))}

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        rows = np.atleast_2d(self.concentration)
        return {self.name: np.stack([rng.dirichlet(row, count) for row in rows], 1).reshape(count, *self.counts.shape)}

    def log_evidence(self) -> float:
        prior, seen = np.broadcast_to(self.prior, self.counts.shape), self.counts > 0
        each = log_rising(self.prior if np.ndim(self.prior) == 0 else prior[seen], self.counts[seen])
        return float(each.sum() - log_rising(prior.sum(-1), self.counts.sum(-1)).sum())

    def contrast(self, limit: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        own, rest = self.concentration
        promising = np.argsort(np.log(rest / own) + 1.645 * np.sqrt(1 / own + 1 / (rest + 1)))[:limit]
        chosen = self.concentration[:, promising]
        shares = rng.beta(chosen, np.maximum(self.total - chosen, 1e-100), (count, *chosen.shape))
        return promising, -np.diff(np.log(np.maximum(shares, 1e-300)), axis=1)[:, 0]


def log_rising(start: Any, steps: Any) -> np.ndarray:
    """log(start · (start + 1) ··· (start + steps - 1)), for any real number of steps."""
    return np.log(start) if np.ndim(steps) == 0 and steps == 1 else gammaln(start + steps) - gammaln(start)
