"""Naive Bayes for tables."""

import functools
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from bayesml.data.columns import BLANK, Column, holds_numbers, levels_in, require_true_levels
from bayesml.data.dataset import CLASSES, Dataset
from bayesml.data.schema import Schema, Source
from bayesml.distributions import Gamma, InverseGamma
from bayesml.errors import listing
from bayesml.inference.methods import Method
from bayesml.models.naive_bayes.base import CountingClassifier
from bayesml.models.naive_bayes.columns import BinnedColumn, FlagColumn
from bayesml.models.naive_bayes.evidence import symmetric_concentration
from bayesml.models.naive_bayes.likelihood import (
    MEAN,
    NUMBERS,
    RATE,
    RATES,
    VARIANCE,
    Counts,
    MeanGivenVariance,
    levels_of,
    shares_of,
)
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.numerics.shards import refuse_if_sharded

FAMILIES = ("gaussian", "categorical", "bernoulli", "poisson", "binned")
BINS = 10


class NaiveBayes(CountingClassifier):
    """Given the class, each column is independent, with its own family and conjugate prior.

    Text, categorical and boolean columns are categorical, and numbers are Gaussian with unknown mean and variance.
    Missing cells and unseen levels are skipped.

    Parameters
    ----------
    prior : "auto" or Dirichlet
        Over each class's levels, in every categorical, Bernoulli and binned column. "auto" takes the concentration α
        of greatest evidence. MAP then uses `Dirichlet(1 + α)`.
    class_prior : "uniform" or Dirichlet
    families : dict or str, optional
        For some columns (by name, or by number in an array), or for all: "gaussian", "categorical", "bernoulli",
        "poisson", "binned" (at the deciles of the first batch), or a list of bin edges.
    method : {"exact", "map", "mle"}
    calibrate : bool
        Divide the features' log likelihood by a temperature that is learned from left-out training rows.
    random_state : int, generator or None

    Examples
    --------
    >>> import bayesml as bm
    >>> bm.NaiveBayes().fit({"x": ["a", "a", "b"]}, [0, 0, 1]).predict_proba({"x": ["never seen"]})
    array([[0.6, 0.4]])
    """

    def __init__(
        self,
        prior: Any = "auto",
        *,
        class_prior: Any = "uniform",
        families: Any = None,
        method: str | Method = "exact",
        calibrate: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.prior = prior
        self.class_prior = class_prior
        self.families = families
        self.method = method
        self.calibrate = calibrate
        self.random_state = random_state

    def _families(self, names: list[Hashable], is_positional: bool) -> dict[Hashable, Any]:
        given = self.families if isinstance(self.families, Mapping) else dict.fromkeys(names, self.families)
        given = {
            f"x{name}" if is_positional and not isinstance(name, str) else name: kind for name, kind in given.items()
        }
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"families names {listing(unknown)}, but the columns of X are {listing(names, 20)}.")
        given = {name: kind.lower() if isinstance(kind, str) else kind for name, kind in given.items()}
        if unknown := [kind for kind in given.values() if isinstance(kind, str) and kind not in FAMILIES]:
            raise ValueError(
                f"A family must be one of {listing(FAMILIES)}, or a list of bin edges; got {unknown[0]!r}."
            )
        return given

    def _schema(self, source: Source, rows: np.ndarray | None, earlier: ConjugatePosterior | None) -> Schema:
        if source.cells is None:
            if sp.issparse(source.matrix) or np.ndim(source.matrix) != 2:
                raise ValueError(
                    "X must be a table or a dense 2-D array. For sparse counts, use MultinomialNaiveBayes."
                )
            source = Source.of_columns(source.matrix)
        before = earlier.context.schema if earlier else None
        named = before.named_cells(source) if before else source.cells or {}
        cells = {name: values if rows is None else values[rows] for name, values in named.items()}
        if nested := [name for name, values in cells.items() if values.ndim != 1]:
            raise ValueError(f"Column {nested[0]!r} must hold one value for each row.")
        is_positional = before.is_positional if before else source.positional
        families, settled = self._families(list(cells), is_positional), _settled_columns(earlier) if earlier else {}
        columns = [
            _grown(settled[name], values)
            if name in settled
            else _column(name, values, families.get(name), name in source.categorical)
            for name, values in cells.items()
        ]
        return Schema(tuple(columns), is_positional=is_positional, times=before.times if before else ())

    def _structure(self, schema: Schema) -> Counts:
        families = self._families([column.name for column in schema.columns or ()], schema.is_positional)
        return Counts.of_table(schema, [name for name, family in families.items() if str(family) == "poisson"])

    def _feature_priors(self, data: Dataset, method: Method) -> dict[str, Any]:
        """The numbers' priors are weak, and are centred on the pooled data, so that units do not matter."""
        tallies, categorical = data.tallies, self._structure(data.schema).categorical
        learn = functools.cache(
            lambda: symmetric_concentration([tallies[shares_of(name)].counts for name in categorical])
        )
        priors: dict[str, Any] = {
            shares_of(n): self._dirichlet("prior", (CLASSES, levels_of(n)), learn, method) for n in categorical
        }
        everyone = np.ones((1, len(data.axes[CLASSES])))
        if MEAN in tallies:
            pooled = tallies[MEAN].pooled([], everyone)
            variance = np.divide(
                pooled.squares, pooled.count, out=np.ones(pooled.count.shape), where=pooled.squares > 0
            )[0]
            priors[VARIANCE] = InverseGamma(1.5, variance / 2, shape=(CLASSES, NUMBERS))
            priors[MEAN] = MeanGivenVariance(pooled.average[0], 0.1)
        if RATE in tallies:
            pooled = tallies[RATE].pooled([], everyone)
            priors[RATE] = Gamma(1.5, 1.5 * (pooled.count[0] + 1) / (pooled.events[0] + 1), shape=(CLASSES, RATES))
        return priors

    def _linear_scores(self) -> tuple[np.ndarray, np.ndarray]:
        estimate, schema = self._fitted.estimate, self._law.context.schema
        if MEAN in estimate:
            raise AttributeError(
                "A Gaussian column has a variance for each class, so this model is not linear and has no coef_."
            )
        rates = estimate.get(RATE, np.zeros((len(self.classes_), 0)))
        each_rate = iter(rates.T)
        blocks = [
            estimate[shares_of(c.name)] if c.levels else next(each_rate) for c in schema.columns or () if c.levels != ()
        ]
        return np.log(np.column_stack(blocks)), -rates.sum(1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, False
        return tags


def _settled_columns(law: ConjugatePosterior) -> dict[Hashable, Column]:
    """A column that has held nothing but blanks may still turn out to be numbers or levels."""
    numbers = law.tallies.get(MEAN)
    empty = (
        [name for name, seen in zip(numbers.columns, numbers.count.any(0), strict=True) if not seen] if numbers else []
    )
    return {c.name: c for c in law.context.schema.columns or () if c.levels != () and c.name not in empty}


def _column(name: Hashable, cells: np.ndarray, family: Any, is_categorical: bool) -> Column:
    if family is None:
        is_flag = cells.dtype == bool or (cells.dtype == object and set(map(type, cells)) <= {bool, np.bool_})
        family = "categorical" if is_categorical or is_flag or not holds_numbers(cells) else "gaussian"
        if not is_categorical and not holds_numbers(cells):
            require_true_levels(name, levels_in(cells), len(cells))
    numeric = Column(name, allows_blanks=True)
    if not isinstance(family, str):
        return BinnedColumn.between(name, np.unique(np.asarray(family, float)))
    if family == "binned":
        refuse_if_sharded('The family "binned", unless it is given as a list of edges,')
        values = numeric.numbers(cells).astype(float)
        values = values[values == values]
        edges = np.quantile(values, np.arange(1, BINS) / BINS, method="inverted_cdf") if len(values) else values
        return BinnedColumn.between(name, np.unique(edges[edges < values.max(initial=-np.inf)]))
    if family == "bernoulli":
        return FlagColumn(name)
    return _grown(Column(name, ()), cells) if family == "categorical" else numeric


def _grown(column: Column, cells: np.ndarray) -> Column:
    """With any new levels among these cells."""
    if type(column) is not Column or column.levels is None:
        return column
    levels = levels_in(np.array([*column.levels, *column.codes(cells)[1]], object))
    return Column(column.name, tuple(level for level in levels if level is not BLANK))
