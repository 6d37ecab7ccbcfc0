"""Conjugate posteriors for numeric columns. Statistics are (classes, columns), and a blank cell is NaN."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.special import gammaln

from bayesml.data.table import Rows
from bayesml.errors import NoEstimateError
from bayesml.model import Model
from bayesml.models.naive_bayes.conjugate import Conjugate
from bayesml.models.naive_bayes.likelihood import MEAN, RATE, VARIANCE
from bayesml.models.naive_bayes.shares import log_rising
from bayesml.posterior.representation import Arrays


def side_by_side(X: Rows, columns: Sequence[Hashable]) -> np.ndarray:
    arrays = dict(zip(X.names, X.arrays, strict=True))
    return np.array([arrays[name] for name in columns], float).T


def read_counts(X: Rows, columns: Sequence[Hashable]) -> np.ndarray:
    values = side_by_side(X, columns)
    if (is_bad := (values < 0) | (values > np.floor(values))).any():
        row, column = np.argwhere(is_bad)[0].tolist()
        raise ValueError(
            f"Column {columns[column]!r} is Poisson, so it takes counts; row {row} is {values[row, column]:g}."
        )
    return values


def _summed(values: np.ndarray, n_classes: int, term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The sum over the cells that are present of `term`, which maps (rows, 1, columns) to (rows, classes, columns)."""
    step = max(2**17 // (n_classes * values.shape[1]), 1)
    blocks = (values[start : start + step, None] for start in range(0, len(values), step))
    return np.concatenate([np.sum(term(block), -1, where=~np.isnan(block)) for block in blocks])


@dataclasses.dataclass(frozen=True, eq=False)
class Gaussians(Conjugate):
    """Unknown means and variances under a normal-inverse-gamma prior."""

    columns: tuple[Hashable, ...]
    count: np.ndarray
    average: np.ndarray
    squares: np.ndarray  # about the average
    prior: tuple[Any, Any, Any, Any] = (0, 0, 0, 0)  # location, strength, shape and rate

    def pooled(self, others: Sequence[Self], membership: np.ndarray) -> Self:
        count, average, squares = (
            np.vstack([getattr(p, name) for p in (self, *others)]) for name in ("count", "average", "squares")
        )
        origin = np.take_along_axis(average, count.argmax(0)[None], 0)  # keeps a constant column exactly constant
        total = membership @ count
        centre = origin + membership @ (count * (average - origin)) / np.where(total > 0, total, 1)
        spread = np.einsum("nk,nkj->nj", membership, squares + count * (average - centre[:, None]) ** 2)
        return dataclasses.replace(self, count=total, average=centre, squares=spread)

    def for_columns(self, columns: tuple[Hashable, ...]) -> "Gaussians":
        """With no observations of a column that it lacks."""
        places = [self.columns.index(name) if name in self.columns else -1 for name in columns]
        padded = np.pad([self.count, self.average, self.squares], [(0, 0), (0, 0), (0, 1)])
        return Gaussians(columns, *padded[..., places])

    def under(self, model: Model) -> Self:
        mean, variance = model.prior[MEAN], model.prior[VARIANCE]
        return dataclasses.replace(self, prior=(mean.loc, mean.strength, variance.concentration, variance.rate))

    @cached_property
    def _posterior(self) -> tuple[np.ndarray, ...]:
        loc, strength, shape, rate = self.prior
        weight, gap = strength + self.count, self.average - loc
        rate = rate + (self.squares + strength * self.count / weight * gap**2) / 2
        return loc + self.count / weight * gap, weight, shape + self.count / 2, rate

    @cached_property
    def _varies(self) -> np.ndarray:
        """A column that never varied says nothing of the class."""
        return self.pooled([], np.ones((1, len(self.count)))).squares[0] > 0

    def _values(self, X: Rows) -> np.ndarray:
        return np.where(self._varies, side_by_side(X, self.columns), np.nan)

    def log_moment(self, X: Rows, power: float) -> np.ndarray:
        loc, weight, shape, rate = self._posterior
        constant = log_rising(shape, power / 2) - (power * np.log(2 * np.pi * rate) + np.log1p(power / weight)) / 2
        unit = np.sqrt(weight * power / (weight + power) / (2 * rate))
        return _summed(
            self._values(X), len(loc), lambda x: constant - (shape + power / 2) * np.log1p(((x - loc) * unit) ** 2)
        )

    def mode(self, with_prior: bool) -> Arrays:
        if with_prior:
            loc, _, shape, rate = self._posterior
            return {VARIANCE: rate / (shape + 1.5), MEAN: loc}
        if (is_degenerate := (self.squares == 0) & self._varies).any():
            raise NoEstimateError(
                f"The MLE does not exist: column {self.columns[np.argmax(is_degenerate.any(0))]!r} has fewer than two "
                'different values in some class, so its variance there is zero. Use method="map" or "exact".'
            )
        return {VARIANCE: self.squares / np.where(self.count > 0, self.count, 1), MEAN: self.average}

    def plug_in(self, X: Rows, with_prior: bool) -> tuple[np.ndarray, Any]:
        mode = self.mode(with_prior)
        sd = np.sqrt(np.where(self._varies, mode[VARIANCE], 1))
        constant = -np.log(sd * np.sqrt(2 * np.pi))
        return _summed(self._values(X), len(sd), lambda x: constant - ((x - mode[MEAN]) / sd) ** 2 / 2), 0

    def mean(self) -> Arrays:
        loc, _, shape, rate = self._posterior
        return {VARIANCE: rate / (shape - 1), MEAN: loc}

    def marginals(self) -> dict[str, Any]:
        loc, weight, shape, rate = self._posterior
        return {
            VARIANCE: stats.invgamma(shape, scale=rate),
            MEAN: stats.t(2 * shape, loc, np.sqrt(rate / shape / weight)),
        }

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        loc, weight, shape, rate = self._posterior
        variance = rate / rng.standard_gamma(shape, (count, *shape.shape))
        return {VARIANCE: variance, MEAN: rng.normal(loc, np.sqrt(variance / weight))}

    def log_evidence(self) -> float:
        def log_partition(_: Any, weight: Any, shape: Any, rate: Any) -> np.ndarray:
            return gammaln(shape) - shape * np.log(rate) - np.log(weight) / 2

        each = log_partition(*self._posterior) - log_partition(*self.prior) - self.count / 2 * np.log(2 * np.pi)
        return float(np.sum(each, where=self._varies))

    def contrast(self, limit: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        drawn = self.draw(count, rng)
        ratio = drawn[VARIANCE][:, 0] / drawn[VARIANCE][:, 1]
        divergence = (ratio - 1 - np.log(ratio) + np.diff(drawn[MEAN], axis=1)[:, 0] ** 2 / drawn[VARIANCE][:, 1]) / 2
        return np.flatnonzero(self._varies), divergence[:, self._varies]


@dataclasses.dataclass(frozen=True, eq=False)
class Rates(Conjugate):
    """Poisson rates under a Gamma prior."""

    columns: tuple[Hashable, ...]
    count: np.ndarray
    events: np.ndarray
    log_factorials: float
    prior: tuple[Any, Any] = (1, 0)  # shape and rate

    def pooled(self, others: Sequence[Self], membership: np.ndarray) -> Self:
        parts = (self, *others)
        count = membership @ np.vstack([p.count for p in parts])
        events = membership @ np.vstack([p.events for p in parts])
        return dataclasses.replace(
            self, count=count, events=events, log_factorials=sum(p.log_factorials for p in parts)
        )

    def under(self, model: Model) -> Self:
        return dataclasses.replace(self, prior=(model.prior[RATE].concentration, model.prior[RATE].rate))

    @cached_property
    def _posterior(self) -> tuple[np.ndarray, np.ndarray]:
        return self.prior[0] + self.events, self.prior[1] + self.count

    def log_moment(self, X: Rows, power: float) -> np.ndarray:
        """Without the factorial, which is the same for every class."""
        shape, rate = self._posterior

        def term(x: np.ndarray) -> np.ndarray:
            return log_rising(shape, power * x) - shape * np.log1p(power / rate) - power * x * np.log(rate + power)

        return _summed(read_counts(X, self.columns), len(shape), term)

    def _ratio(self, with_prior: bool) -> tuple[np.ndarray, np.ndarray]:
        shape, rate = self._posterior if with_prior else (self.events + 1, self.count)
        if (is_empty := (rate == 0) & rate.any(0)).any():
            raise NoEstimateError(
                f"The MLE does not exist: column {self.columns[np.argmax(is_empty.any(0))]!r} is blank in a class."
            )
        return shape - 1, np.where(rate > 0, rate, 1)

    def mode(self, with_prior: bool) -> Arrays:
        return {RATE: np.divide(*self._ratio(with_prior))}

    def plug_in(self, X: Rows, with_prior: bool) -> tuple[np.ndarray, Any]:
        (events, count), values = self._ratio(with_prior), read_counts(X, self.columns)
        present, zeros = np.nan_to_num(values), events == 0
        return present @ np.log((events + zeros) / count).T - ~np.isnan(values) @ (events / count).T, present @ zeros.T

    def mean(self) -> Arrays:
        return {RATE: np.divide(*self._posterior)}

    def marginals(self) -> dict[str, Any]:
        shape, rate = self._posterior
        return {RATE: stats.gamma(shape, scale=1 / rate)}

    def draw(self, count: int, rng: np.random.Generator) -> Arrays:
        shape, rate = self._posterior
        return {RATE: rng.standard_gamma(shape, (count, *shape.shape)) / rate}

    def log_evidence(self) -> float:
        (shape, rate), (prior_shape, prior_rate) = self._posterior, self.prior
        each = log_rising(prior_shape, self.events) + prior_shape * np.log(prior_rate) - shape * np.log(rate)
        return float(each.sum() - self.log_factorials)

    def contrast(self, limit: int, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        own, rest = np.moveaxis(self.draw(count, rng)[RATE], 1, 0)
        return np.arange(len(self.columns)), own * np.log(own / rest) - own + rest
