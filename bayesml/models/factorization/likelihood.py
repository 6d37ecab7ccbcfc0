"""The likelihood of matrix factorization: its formula, the ids that it reads, and the engines that it offers."""

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import jax
import numpy as np

from bayesml.data.columns import BLANK, Column, levels_in, require_exact_ids
from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.data.table import Table
from bayesml.distributions import Normal
from bayesml.errors import listing
from bayesml.inference.problem import Engine, Problem
from bayesml.models.factorization.engines import fit_point, fit_posterior
from bayesml.models.factorization.priors import read_priors


@dataclass(frozen=True)
class Bilinear:
    """rating ~ Normal(mean + user_bias + item_bias + user_factors · item_factors, noise), or the product alone."""

    solvers: ClassVar = ("als", "sgd")

    columns: tuple[Hashable, Hashable]  # of the user's id and of the item's
    has_biases: bool

    def __call__(self, p: Mapping[str, jax.Array], X: Table) -> Normal:
        user, item = (X[name] for name in self.columns)
        rating = (p["user_factors"][user] * p["item_factors"][item]).sum(-1)
        if self.has_biases:
            rating += p["mean"] + p["user_bias"][user] + p["item_bias"][item]
        return Normal(rating, p["noise"])

    def describe(self) -> str:
        biases = "mean + user_bias + item_bias + " if self.has_biases else ""
        return f"Normal({biases}user_factors · item_factors, noise)"

    def learn_schema(self, source: Source, rows: np.ndarray | None) -> Schema:
        """How `bm.fit` reads `X`: the two columns of ids, in their declared order, and no others."""
        if source.cells is not None and set(self.columns) <= set(source.cells):
            source = source._replace(cells={name: source.cells[name] for name in self.columns})
        return id_schema(source, rows)

    def engine_for(self, problem: Problem) -> Engine | None:
        """Gibbs sampling or least squares. The joint mode of a hierarchical prior is left to the generic optimiser."""
        model, data, method = problem.model, problem.data, problem.method.name
        has_ids = isinstance(data.X, Table) and data.X.names == self.columns
        has_ratings = data.y is not None and data.y.ndim == 1 and data.classes is None
        priors = read_priors(model.prior, self.columns, self.has_biases)
        if priors is None or not (has_ids and has_ratings and model.rows == "independent" and type(self) is Bilinear):
            return None
        if method in ("auto", "mcmc"):
            return functools.partial(fit_posterior, priors)
        if method == "mle" or (method == "map" and not priors.learned):
            return functools.partial(fit_point, priors)
        return None


@dataclass(frozen=True)
class IdColumn(Column):
    """A column of users or of items."""


def id_schema(source: Source, rows: np.ndarray | None) -> Schema:
    """The schema of two columns of ids, with the levels that occur in `rows`."""
    source = source.by_column()
    cells = source.cells or {}
    if len(cells) != 2 or any(column.ndim != 1 for column in cells.values()):
        raise ValueError(f"X must have two columns, the user and then the item; it has {listing(cells) or 'none'}.")
    columns = []
    for name, ids in cells.items():
        levels = levels_in(ids if rows is None else ids[rows])
        if BLANK in levels:
            row = np.argmax(IdColumn(name, (BLANK,)).codes(ids)[0] == 0)
            raise ValueError(f"Column {name!r} is blank in row {row}. Drop the ratings that have no id.")
        require_exact_ids(name, ids)
        columns.append(IdColumn(name, levels, is_group=True))
    return Schema(tuple(columns), is_positional=source.positional, times=source.times)
