"""Terms as columns of numbers. A column of levels is coded against its first, wherever other terms cover that."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesml.data.columns import Column, holds_numbers
from bayesml.data.schema import learn_levels
from bayesml.data.source import Source
from bayesml.errors import NoEstimateError, listing
from bayesml.models.multilevel.expressions import Cells, cells_of_expression, label_of, numbers_of
from bayesml.models.multilevel.syntax import Terms, inside_call
from bayesml.numerics.memory import require_room

INTERCEPT = "intercept"
BYTES_PER_CELL = 40  # of the matrix, with the copies that a fit makes


def learn_column(expression: str, source: Source, is_taken_as_it_is: bool) -> Column:
    """The levels of an expression, in their declared order or else sorted."""
    name, cells = label_of(expression), cells_of_expression(expression, source.cells or {})
    return Column(name, learn_levels(source._replace(cells={name: cells}), name, is_taken_as_it_is, None))


class Factor(NamedTuple):
    """One factor of a product: numbers, or a 0/1 column for each of its levels, perhaps but for the first."""

    expression: str
    column: Column | None = None
    omits_first: bool = False

    @classmethod
    def learn(cls, expression: str, source: Source) -> Factor:
        inner = inside_call(expression, "C")
        is_declared = inner or label_of(expression) in source.categorical
        if not is_declared and holds_numbers(cells_of_expression(expression, source.cells or {})):
            return cls(expression)
        column = learn_column(inner or expression, source, is_taken_as_it_is=inner is not None)
        if len(column.level_names) < 2:
            raise NoEstimateError(
                f"The data cannot identify the term {column.name!r}: its only level is {listing(column.level_names)}."
            )
        return cls(inner or expression, column)

    @property
    def names(self) -> list[str]:
        return self.column.feature_names[self.omits_first :] if self.column else [label_of(self.expression)]

    def matrix(self, cells: Cells) -> np.ndarray:
        if self.column is None:
            return numbers_of(self.expression, cells)[:, None]
        codes, unseen = self.column.codes(cells_of_expression(self.expression, cells))
        if unseen:
            name = self.column.name
            raise NoEstimateError(
                f"Column {name!r} has levels that the training data lacked ({listing(unseen)}), so they have no "
                f"coefficient. It had {listing(self.column.level_names)}. A group term, (1 | {name}), takes new ones."
            )
        return codes[:, None] == np.arange(self.omits_first, len(self.column.level_names))


def _coded(factors: list[Factor], covered: set[frozenset[str]]) -> Iterator[tuple[Factor, ...]]:
    """The products that add to the span of earlier terms exactly what this one has beyond them.

    A product of levels spans one space for each subset of its factors, in which each omits its first level. `covered`
    holds the subsets that earlier terms with the same numbers have taken.
    """
    leveled = [factor.expression for factor in factors if factor.column]
    subsets = (frozenset(one) for size in range(len(leveled) + 1) for one in itertools.combinations(leveled, size))
    new = [subset for subset in subsets if subset not in covered]
    covered.update(new)
    if new and all(new[0] <= subset for subset in new):  # then they are the spaces of one product
        yield tuple(factor._replace(omits_first=factor.expression in new[0]) for factor in factors)
        return
    for subset in new:
        yield tuple(one._replace(omits_first=True) for one in factors if not one.column or one.expression in subset)


class Coding(NamedTuple):
    """The columns that a sum of terms makes. An empty product is the intercept."""

    products: tuple[tuple[Factor, ...], ...]

    @classmethod
    def learn(cls, terms: Terms, factor_of: Callable[[str], Factor], shows_intercept: bool) -> Coding:
        covered: dict[frozenset[str], set[frozenset[str]]] = {frozenset(): {frozenset()}} if terms.has_intercept else {}
        products: list[tuple[Factor, ...]] = [()] if terms.has_intercept and shows_intercept else []
        for expressions in terms.products:
            factors = list(map(factor_of, expressions))
            numbers = frozenset(factor.expression for factor in factors if not factor.column)
            products += _coded(factors, covered.setdefault(numbers, set()))
        return cls(tuple(products))

    @property
    def width(self) -> int:
        return sum(math.prod(len(factor.names) for factor in product) for product in self.products)

    @property
    def names(self) -> list[str]:
        by_product = (itertools.product(*(factor.names for factor in product)) for product in self.products)
        return [":".join(parts) or INTERCEPT for names in by_product for parts in names]

    def matrix(self, cells: Cells, n_rows: int) -> np.ndarray:
        remedy = "Give a column of many levels a group term, as in (1 | id)."
        needed = BYTES_PER_CELL * self.width * max(n_rows, self.width)
        require_room(needed, f"{self.width:,} coefficients on {n_rows:,} rows", remedy)
        parts = [np.empty((n_rows, 0))]
        for product in self.products:
            part = np.ones((n_rows, 1))
            for factor in product:
                part = (part[:, :, None] * factor.matrix(cells)[:, None]).reshape(n_rows, -1)
            parts.append(part)
        return np.hstack(parts)
