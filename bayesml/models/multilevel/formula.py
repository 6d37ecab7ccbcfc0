"""What a formula says of `y`: a likelihood of linear predictors."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesml.data.source import read_source
from bayesml.data.table import Table
from bayesml.distributions import Distribution
from bayesml.models.multilevel.expressions import (
    cells_of_expression,
    columns_in,
    label_of,
    parsed,
    require_columns,
    require_filled,
)
from bayesml.models.multilevel.outcome import Outcome
from bayesml.models.multilevel.predictor import LinearPredictor
from bayesml.models.multilevel.syntax import RightSide, read_formula
from bayesml.numerics.arrays import Array

UNITS = "A unit is the sd of y, or about 1 under a link. A fit's model has these rules as numbers."


@dataclass(frozen=True, eq=False)
class Formula:
    """The texts, and once there are data also the predictors that they make."""

    texts: tuple[str, ...]  # one for each predictor of the outcome
    outcome: Outcome
    trials: str | float | None = None
    censored: str | None = None
    predictors: tuple[LinearPredictor, ...] = ()

    @property
    def left(self) -> str | None:
        return read_formula(self.texts[0])[0]

    @property
    def sides(self) -> dict[str, RightSide]:
        """By the prefix of each predictor."""
        return {prefix: read_formula(text)[1] for prefix, text in zip(self.outcome.prefixes, self.texts, strict=True)}

    @property
    def passed_on(self) -> dict[str, str]:
        """The columns that the outcome takes as they are, by their role."""
        roles = {"trials": self.trials, "censored": self.censored}
        return {role: name for role, name in roles.items() if isinstance(name, str)}

    @property
    def left_columns(self) -> list[str]:
        return columns_in(parsed(self.left)) if self.left else []

    def by_row(self, X: Table) -> dict[str, Any]:
        """What the outcome needs of these rows, beside the predictors."""
        given = {} if isinstance(self.trials, str | None) else {"trials": np.full(len(X), float(self.trials))}
        return given | {role: X.encoded((role,)) for role in self.passed_on}

    def __call__(self, p: Mapping[str, Array], X: Table) -> Distribution:
        if not self.predictors:
            raise ValueError("A formula has no columns before it meets data. Use the model of a fit, posterior.model.")
        given = {name: p[name] for name in self.outcome.parameters} | self.by_row(X)
        return self.outcome.at([predictor.value(p, X) for predictor in self.predictors], given)

    def left_side(self, X: Any) -> Any:
        """`y`, from the user's columns. A categorical keeps its type, which holds its order."""
        if self.left is None:
            raise ValueError(f"The formula {self.texts[0]!r} has no left side, so give y.")
        source, names = read_source(X).by_column(), self.left_columns
        require_columns(names, cells := source.cells or {})
        require_filled({name: cells[name] for name in names})
        if isinstance(parsed(self.left), ast.Name) and names[0] in source.categorical:
            return X[names[0]]
        return cells_of_expression(self.left, cells)

    def describe(self) -> str:
        lines = [self.outcome.describe(self.trials, self.censored)]
        lines += [f"y = {label_of(self.left)}"] if self.left else []
        pairs = zip(self.outcome.prefixes, self.texts, strict=True)
        lines += [f"{prefix}f = {text.partition('~')[2].strip()}" for prefix, text in pairs]
        return "\n  ".join(lines if self.predictors else [*lines, UNITS])
