"""A column of levels inside a likelihood. It acts by value, and is codes only where it indexes an array."""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.columns import BLANK, TIMES, Column, as_numbers, cells_of, level_of
from bayesml.errors import listing
from bayesml.numerics.arrays import Array
from bayesml.numerics.indices import marked_index

ORDERINGS = ("lt", "le", "gt", "ge")
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
OPERATORS = [f"__{name}__" for name in ("eq", "ne", "neg", "abs", *ORDERINGS)]
OPERATORS += [f"__{side}{name}__" for name in ARITHMETIC for side in ("", "r")]


def values_of(column: Column, codes: np.ndarray, unseen: tuple[Hashable, ...]) -> np.ndarray | None:
    """Each row's level as a number, or None for a column of text. An unseen level that is text gives NaN."""
    if (known := column.level_numbers) is None:
        return None
    if not column.levels:
        return np.full(codes.shape, np.nan)
    if not unseen:
        return known[codes]
    new = Column(column.name, unseen).level_numbers
    return np.append(known, np.full(len(unseen), np.nan) if new is None else new)[codes]


@dataclass(frozen=True, eq=False)
class Levels:
    """Some rows of a column of levels. Comparisons are by value, and so is arithmetic on numbers and dates."""

    column: Column
    codes: Array  # each row's place among the column's levels, or a place beyond them for an unseen one
    numbers: Array | None  # each row's value, unless the levels are text
    has_unseen: bool

    __array_ufunc__ = None  # so that a NumPy array leaves the operation to this class

    @property
    def values(self) -> jax.Array:
        """The levels as numbers, with days for dates."""
        if self.numbers is None:
            raise ValueError(
                f"column {self.column.name!r} holds levels such as {listing(self.column.level_names[:2])}, not "
                "numbers. Compare it with a level, or declare a prior per= it and index by it. Each row's place among "
                f"the levels is X[{self.column.name!r}].codes."
            )
        return jnp.asarray(self.numbers)

    def __getitem__(self, rows: Any) -> Levels:
        return self._rearranged(lambda array: array[rows])

    def reshape(self, *shape: Any, **options: Any) -> Levels:
        return self._rearranged(lambda array: array.reshape(*shape, **options))

    def _rearranged(self, move: Callable[[Array], Array]) -> Levels:
        numbers = None if self.numbers is None else move(self.numbers)
        return Levels(self.column, move(self.codes), numbers, self.has_unseen)

    def __eq__(self, other: object) -> Any:
        """An array of flags, one for each row, as from NumPy's `==`."""
        if isinstance(other := getattr(other, "levels", other), Levels):
            return self._equals_rows(other)
        if isinstance(other, jax.Array | np.ndarray):
            return self.values == other
        code = self._code_of(other)
        return self.values == _as_number(other) if code is None else self.codes == code

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def _code_of(self, level: Any) -> int | None:
        """A known level's code, or None for another number or date. Other text is taken for a mistake."""
        (code,), unseen = self.column.codes(cells_of([level]))
        if not unseen or not self.column.levels:
            return int(code)
        if self.numbers is None or isinstance(level, str) or level_of(level) is BLANK:
            raise ValueError(
                f"column {self.column.name!r} has no level {level!r}, only {listing(self.column.level_names)}."
            )
        return None

    def _equals_rows(self, other: Levels) -> Any:
        if other.column.name == self.column.name:
            return self.codes == other.codes
        if self.numbers is not None and other.numbers is not None:
            return self.values == other.values
        self._require_known()
        other._require_known()
        own_codes, _ = self.column.codes(np.fromiter(other.column.levels or [BLANK], object))
        return self.codes == jnp.asarray(own_codes)[other.codes]

    def _compare(self, holds: Callable[[Any, Any], Any], other: Any) -> Any:
        """Numbers and dates compare by value, and text by its place among the levels. A blank compares as false."""
        if not isinstance(other, str):
            return holds(self.values, _as_number(other))
        self._require_known()
        levels = self.column.levels or ()
        return holds(self.codes, self._code_of(other)) & (self.codes < len(levels) - (BLANK in levels))

    def _require_known(self) -> None:
        if self.has_unseen:
            raise ValueError(
                f"column {self.column.name!r} has a level that the training data lacked, which has no place among "
                "the others. Work this comparison out beforehand, as a column of its own."
            )

    def as_index(self) -> jax.Array:
        """A group as a likelihood gets it: JAX's functions see its codes, and the user's operators this object."""
        members: dict[str, Any] = {name: getattr(self, name) for name in OPERATORS}
        members["__getitem__"] = lambda rows: self[rows].as_index()

        def reshape(*shape: Any, **options: Any) -> jax.Array:
            return self.reshape(*shape, **options).as_index()

        attributes: dict[str, Callable[[], Any]] = {"levels": lambda: self, "codes": lambda: self.codes}
        attributes |= {"values": lambda: self.values, "reshape": lambda: reshape}
        return marked_index(self.codes, repr(self.column.name), members, attributes)


def _as_number(operand: Any) -> Any:
    """The other side of an operator: days for a date or a duration, and values for another column of levels."""
    if isinstance(operand := getattr(operand, "levels", operand), Levels):
        return operand.values
    return as_numbers(cells_of([operand]), "A date")[0] if isinstance(operand, TIMES) else operand


def _by_value(name: str) -> Callable[..., Any]:
    """The method of `Levels` for an operator, such as "sub", or "rsub" with its sides swapped."""
    if name in ORDERINGS:
        return lambda self, other: self._compare(getattr(operator, name), other)
    if name.startswith("r"):
        return lambda self, other: getattr(operator, name[1:])(_as_number(other), self.values)
    return lambda self, *other: getattr(operator, name)(self.values, *map(_as_number, other))


for _name in set(OPERATORS) - {"__eq__", "__ne__"}:
    setattr(Levels, _name, _by_value(_name.strip("_")))
