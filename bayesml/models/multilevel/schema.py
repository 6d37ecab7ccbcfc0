"""The intake of a formula: from the user's columns to a table of its predictors' arrays."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesml.data.columns import Column
from bayesml.data.schema import FEATURES, Schema, Unseen
from bayesml.data.source import Source
from bayesml.data.table import Table, table_of
from bayesml.models.multilevel.expressions import Cells, columns_in, parsed, require_filled
from bayesml.models.multilevel.predictor import Group, LinearPredictor


@dataclass(frozen=True, eq=False)
class FormulaSchema(Schema):
    """`columns` describes the table that the likelihood sees, and `raw` the user's columns from which it is made."""

    raw: Schema = field(default_factory=Schema)
    predictors: tuple[LinearPredictor, ...] = ()
    passed_on: dict[str, str] = field(default_factory=dict)  # the user's column for each further argument, by role
    labels: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        raw: Schema,
        predictors: tuple[LinearPredictor, ...],
        passed_on: dict[str, str],
        source: Source,
        n_rows: int,
    ) -> tuple[FormulaSchema, Table]:
        """The schema of these training rows, and their table."""
        axes: dict[Hashable, list[Any]] = {name: labels for one in predictors for name, labels in one.axes.items()}
        schema = cls(None, None, raw.is_positional, axes, given=tuple(raw.given_names), raw=raw)
        schema = replace(schema, predictors=predictors, passed_on=passed_on)
        arrays = schema._numbers(source.cells or {}, n_rows)
        columns = [Column(name, row_shape=array.shape[1:], is_feature=False) for name, array in arrays.items()]
        columns += [group.learn_column(source) for group in schema._groups.values()]
        schema = replace(schema, columns=tuple(columns))
        return schema, schema._table(arrays, source.cells or {})[0]

    @property
    def outcome_labels(self) -> np.ndarray | None:
        return self.labels

    @property
    def feature_names(self) -> list[str]:
        return self.more_axes[FEATURES]

    @property
    def as_given(self) -> Schema:
        return self.raw

    def has_levels(self, name: Hashable) -> bool:
        factors = (factor for one in self.predictors for product in one.fixed.products for factor in product)
        return name in self.grouping_columns or any(one.column and one.column.name == name for one in factors)

    @property
    def grouping_columns(self) -> list[Hashable]:
        factors = (factor for group in self._groups.values() for factor in group.factors)
        return [name for factor in factors for name in columns_in(parsed(factor))]

    @cached_property
    def _groups(self) -> dict[Hashable, Group]:
        return {group.name: group for predictor in self.predictors for group in predictor.groups}

    def _numbers(self, cells: Cells, n_rows: int) -> dict[Hashable, np.ndarray]:
        found = {name: array for one in self.predictors for name, array in one.arrays(cells, n_rows).items()}
        return found | {(role,): 1.0 * Column(name).numbers(cells[name]) for role, name in self.passed_on.items()}

    def _table(self, numbers: dict[Hashable, np.ndarray], cells: Cells) -> tuple[Table, Unseen]:
        arrays, unseen = list(numbers.values()), {}
        for column in self.table_columns[len(numbers) :]:
            codes, new = self._groups[column.name].codes(column, cells)
            arrays.append(codes)
            if new:
                unseen[column.name] = new
        return table_of(self.table_columns, arrays, unseen), unseen

    def encode(self, source: Source, ragged: bool = False) -> tuple[Table, Unseen]:
        cells = self.raw.named_cells(source)
        lengths = {len(column) for column in (cells or source.by_column().cells or {}).values() if column.ndim} or {1}
        if len(lengths) > 1:
            raise ValueError(f"The columns of X must have the same number of rows; they have {sorted(lengths)}.")
        require_filled(cells)
        table, unseen = self._table(self._numbers(cells, lengths.pop()), cells)
        return replace(table, lacks_flags=self.raw.lacks_flags(source)), unseen
