"""What a fitted model says of one column: its predictions with that column set, averaged over the rows given.

This is the g-formula, or the average predictive comparison of Gelman and Pardoe (2007). It is a causal effect only if
the model holds every confounder.
"""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesml.data.blanks import Incomplete
from bayesml.data.columns import BLANK, categories_of, cells_of, level_of, levels_in
from bayesml.errors import listing, require_count
from bayesml.experiments.changes import as_table, column_in, count_rows, find_column, is_matrix, with_values
from bayesml.experiments.splits import rows_of
from bayesml.experiments.wrappers import has_earlier_steps, predictive
from bayesml.numerics.keys import read_seed
from bayesml.posterior import Predictions, Predictive
from bayesml.posterior.predictive import tails

DRAWS = 4096  # they give an sd to 1%, and are as many as a sampler keeps by default
NO_LEVEL = "\N{REPLACEMENT CHARACTER}"  # text that no encoder has seen


@dataclass(frozen=True, eq=False, repr=False)
class Contrast:
    """The posterior of a difference in the expected outcome. For three classes or more, it has an entry for each.

    Attributes
    ----------
    mean : float or array
        Its posterior mean, or the estimate of a point fit.
    sd : float or array
        Its posterior standard deviation.
    draws : array
        Draws from its posterior, on a first axis. `(draws > 0).mean()` is the probability that it is positive.
    """

    name: str
    mean: Any
    _draws: np.ndarray | ValueError = field(repr=False)  # or why the fit has none

    @property
    def has_draws(self) -> bool:
        """Whether the fit has a posterior, and so gives more than `mean`."""
        return not isinstance(self._draws, ValueError)

    @property
    def draws(self) -> np.ndarray:
        if isinstance(self._draws, ValueError):
            raise ValueError(*self._draws.args)
        return self._draws.copy()

    @property
    def sd(self) -> Any:
        return self.draws.std(0)

    def interval(self, level: float = 0.9) -> tuple[Any, Any]:
        """The central interval that holds the difference with probability `level`, as (lower, upper)."""
        lower, upper = np.quantile(self.draws, tails(level), axis=0)
        return lower, upper

    def __repr__(self) -> str:
        def shown(values: Any) -> str:
            return np.array2string(np.asarray(values), separator=", ", formatter={"float_kind": "{:.4g}".format})

        if not self.has_draws:
            return f"<Contrast of {self.name}: {shown(self.mean)}>"
        lower, upper = map(shown, self.interval())
        return f"<Contrast of {self.name}: {shown(self.mean)}, sd {shown(self.sd)}, 90% from {lower} to {upper}>"


@dataclass(frozen=True, eq=False)
class Scenarios:
    """A model's predictions for the same rows under several values of one column."""

    fitted: Any
    X: Any  # from `as_table`
    column: Hashable
    options: dict[str, Any]  # for `predictive`
    outcome: str | None = None  # which of several

    @classmethod
    def of(cls, fitted: Any, X: Any, column: Hashable, options: dict[str, Any]) -> Scenarios:
        X = as_table(X)
        options = dict(options)
        outcome = options.pop("outcome", None)
        scenarios = cls(fitted, X, find_column(X, column), options, outcome)
        schema = scenarios._as_given._context.schema.as_given
        used = [one.name for one in schema.table_columns]
        is_by_name = schema.columns is not None and not (schema.is_positional or is_matrix(X))
        if is_by_name and not has_earlier_steps(fitted) and column not in used:
            raise ValueError(f"The model does not use the column {column!r}, only {listing(used, 20) or 'none'}.")
        return scenarios

    def _predictive(self, X: Any, options: dict[str, Any]) -> Predictive:
        found: Predictive | Predictions = predictive(self.fitted, X, **options)
        names = list(found) if isinstance(found, Predictions) else [None]
        if self.outcome not in names:
            raise ValueError(f"outcome must be {' or '.join(map(repr, names))} for this model; got {self.outcome!r}.")
        return found[str(self.outcome)] if isinstance(found, Predictions) else found

    @cached_property
    def _as_given(self) -> Predictive:
        return self._predictive(self.X, self.options)

    @property
    def classes(self) -> np.ndarray | None:
        """The labels that the model predicts, if it does."""
        return self._as_given._context.classes

    @property
    def has_levels(self) -> bool:
        """Whether the model reads the column as levels."""
        return self._as_given._context.schema.has_levels(self.column)

    def predict(self, values: list[Any], rows: np.ndarray | None = None) -> Predictive:
        """The prediction for these rows at the first value, then for the same rows at the next, and so on."""
        options = self.options if rows is None else rows_of(self.options, np.tile(rows, len(values)))
        return self._predictive(with_values(self.X, self.column, values, rows), options)

    def require_known(self, value: Any) -> None:
        """Refuse a level that is neither in `X` nor known to the model, since it is likely misspelt."""
        level, before = level_of(value), self._as_given._unseen
        found = self.predict([value])
        is_new = any(set(levels) - set(before.get(name, ())) for name, levels in found._unseen.items())
        is_unknown = (is_new and self.options["groups"]) or (isinstance(level, str) and self._is_ignored(value))
        if is_unknown and level not in (BLANK, *levels_in(np.atleast_1d(cells_of(column_in(self.X, self.column))))):
            raise ValueError(f"The model has not seen {value!r} in column {self.column!r}. Check the spelling.")

    def _is_ignored(self, text: str) -> bool:
        """Whether a pipeline encodes a level like any other text, as an encoder that ignores unknown ones does."""
        if not has_earlier_steps(self.fitted) or categories_of(column_in(self.X, self.column)) is not None:
            return False
        try:
            with warnings.catch_warnings(action="ignore"):
                own, other = self.predict([text, NO_LEVEL], np.zeros(1, int)).mean
        except ValueError:  # it refuses unknown text by itself
            return False
        return bool(np.array_equal(own, other))

    def average(self, values: list[Any], signs: list[int], n: int, seed: Any, most_rows: int | None = None) -> Contrast:
        """The posterior of the sum over the values, with these signs, of the mean prediction for the rows.

        Past `most_rows`, or as many as the model can draw together, a random sample of them gives the spread. All of
        them give the centre.
        """
        each = [self.predict([value]) for value in values]
        mean, n_rows = _signed_mean(each, signs), count_rows(self.X)
        name = f"{self.column} from {values[0]} to {values[-1]}"
        try:
            each[0]._require_posterior("An error bar")
        except ValueError as error:
            return Contrast(name, mean, error)
        if together := each[0]._predictor.joint_rows:
            most_rows = min(most_rows or n_rows, together // len(values))
        rows, shift = np.arange(n_rows), 0.0
        if most_rows and n_rows > most_rows and each[0]._context.by_row:
            rows = np.random.default_rng(0).choice(n_rows, most_rows, replace=False)
            each = [self.predict([value], rows) for value in values]
            shift = mean - _signed_mean(each, signs)
        if together:
            stacked = self.predict(values, rows)
            if isinstance(stacked._X, Incomplete):
                stacked._X = replace(stacked._X, copies=len(values))
            draws = stacked.mean_draws(n, seed, weights=np.repeat(signs, len(rows)) / len(rows))
        else:  # the same seed gives the same parameters
            weights = np.full(len(rows), 1 / len(rows))
            draws = np.tensordot(signs, [one.mean_draws(n, seed, weights=weights) for one in each], 1)
        return Contrast(name, mean, _of_event(draws, each[0]) + shift)


def _signed_mean(each: list[Predictive], signs: list[int]) -> Any:
    return _of_event(sum(sign * one.mean.mean(0) for sign, one in zip(signs, each, strict=True)), each[0])


def _of_event(values: Any, source: Predictive) -> Any:
    """Of two classes, the second's entry."""
    return values[..., 1][()] if source._is_binary else values


def contrast(
    fitted: Any,
    X: Any,
    column: Hashable,
    a: Any,
    b: Any,
    *,
    outcome: str | None = None,
    groups: bool = True,
    n: int = DRAWS,
    random_state: Any = None,
    **options: Any,
) -> Contrast:
    """How much the expected outcome changes when a column goes from `a` to `b`, on average over the rows of `X`.

    Parameters
    ----------
    fitted : Posterior, estimator, Pipeline, search or TransformedTargetRegressor
    X : data frame, dict of arrays, array or sparse matrix
        The rows, whose other columns stay as they are.
    column : name, or a number in an array
    a, b : numbers, dates or levels
    outcome : str, optional
        Which one, if the model has several.
    groups : bool
        False is for a typical group, whose effects are zero.
    n : int
        The number of draws.
    random_state : int, generator or None
        Seeds them. By default the fit's seed is used.
    **options
        For the estimator's own `predictive`, such as `exposure=`.

    Returns
    -------
    Contrast
        On the scale of `y`. For two classes, it is in the probability of the second.

    Examples
    --------
    >>> import bayesml as bm
    >>> X = {"dose": [-1.0, 1.0]}
    >>> line = bm.LinearRegression(bm.Normal(0, 1), noise=1.0, fit_intercept=False).fit(X, [-3, 3])
    >>> round(float(bm.contrast(line, X, "dose", 0, 5).mean), 6)
    10.0
    """
    seed = None if random_state is None else read_seed(random_state)
    scenarios = Scenarios.of(fitted, X, column, options | {"groups": groups, "outcome": outcome})
    scenarios.require_known(a)
    scenarios.require_known(b)
    return scenarios.average([a, b], [-1, 1], require_count("n", n), seed)
