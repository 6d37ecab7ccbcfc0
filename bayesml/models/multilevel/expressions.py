"""Arithmetic on columns, such as `log(dose / 2)`. It is read with Python's grammar, and never run as Python."""

import ast
import difflib
import functools
import keyword
import operator
import re
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np

from bayesml.data.columns import BLANK, Column, blanks_among, holds_numbers
from bayesml.errors import listing

type Cells = Mapping[Hashable, np.ndarray]

FUNCTIONS: dict[str, np.ufunc] = {"I": np.positive, "abs": np.absolute} | {
    name: getattr(np, name)
    for name in ("log", "log1p", "log2", "log10", "exp", "sqrt", "sin", "cos", "floor", "ceil", "minimum", "maximum")
}
ARITHMETIC: dict[type, Callable[..., Any]] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide, ast.Pow: np.power},
    **{ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.UAdd: np.positive, ast.USub: np.negative},
    **{ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or, ast.Invert: np.logical_not},
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt},
    **{ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
}
_QUOTED_OR_CARET = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|\^""")


def quoted(name: str) -> str:
    """A column's name as an expression."""
    return name if name.isascii() and name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def label_of(expression: str) -> str:
    """An expression as it appears in the names of parameters."""
    return expression.replace("`", "")


class _Names(ast.NodeTransformer):
    """Spells every column as `quoted` does: those that had a stand-in, and those with dots, as R's often have."""

    def __init__(self, stood_for: dict[str, str]) -> None:
        self._stood_for = stood_for

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(quoted(self._stood_for.get(node.id, node.id)))

    def visit_Attribute(self, node: ast.Attribute) -> ast.Name:
        return ast.Name(quoted(ast.unparse(node)))


@functools.lru_cache
def parsed(expression: str) -> ast.expr:
    """The syntax tree. A power may be written with `^`, as in R."""
    stood_for: dict[str, str] = {}

    def as_python(match: re.Match[str]) -> str:
        if match[2] is None:
            return match[1] or "**"
        stood_for[stand_in := f"_quoted_{len(stood_for)}"] = match[2]
        return stand_in

    try:
        return _Names(stood_for).visit(ast.parse(_QUOTED_OR_CARET.sub(as_python, expression), mode="eval").body)
    except SyntaxError, RecursionError:
        raise ValueError(f"{expression} is not a valid expression.") from None


def columns_in(node: ast.expr) -> list[str]:
    """The columns that an expression reads. It refuses whatever `_value` could not compute."""
    match node:
        case ast.Name(name):
            return [label_of(name)]
        case ast.Constant(int() | float()):
            return []
        case ast.Compare(ast.Name(name), [ast.Eq() | ast.NotEq()], [ast.Constant(str())]):
            return [label_of(name)]
        case ast.Compare(left, [test], [right]) if type(test) in COMPARISONS:
            return columns_in(left) + columns_in(right)
        case ast.BinOp(left, sign, right) if type(sign) in ARITHMETIC:
            return columns_in(left) + columns_in(right)
        case ast.UnaryOp(sign, operand) if type(sign) in ARITHMETIC:
            return columns_in(operand)
        case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS and len(arguments) == FUNCTIONS[name].nin:
            return [column for argument in arguments for column in columns_in(argument)]
    raise ValueError(
        f"A formula cannot compute {label_of(ast.unparse(node))}. It takes arithmetic, comparisons, and the functions "
        f"{', '.join(FUNCTIONS)}, and as terms C(x), offset(x) and s(x, k=20). Make anything else a column first."
    )


def _value(node: ast.expr, cells: Cells) -> Any:
    match node:
        case ast.Name(name):
            return Column(label_of(name)).numbers(cells[label_of(name)]).astype(float, copy=False)
        case ast.Constant(int() | float() as number):
            return np.float64(number)
        case ast.Compare(ast.Name(name), [test], [ast.Constant(str() as level)]):
            if holds_numbers(column := cells[label_of(name)]):
                raise ValueError(f"Column {label_of(name)!r} holds no text, so it cannot be compared with {level!r}.")
            return 1.0 * COMPARISONS[type(test)](column, level)
        case ast.Compare(left, [test], [right]):
            return 1.0 * COMPARISONS[type(test)](_value(left, cells), _value(right, cells))
        case ast.BinOp(left, sign, right):
            return 1.0 * ARITHMETIC[type(sign)](_value(left, cells), _value(right, cells))
        case ast.UnaryOp(sign, operand):
            return 1.0 * ARITHMETIC[type(sign)](_value(operand, cells))
    assert isinstance(node, ast.Call)
    return FUNCTIONS[ast.unparse(node.func)](*(_value(argument, cells) for argument in node.args))


@np.errstate(all="ignore")
def numbers_of(expression: str, cells: Cells) -> np.ndarray:
    """An expression's value in each row, which must be finite."""
    if not columns_in(node := parsed(expression)):
        raise ValueError(f"{expression} uses no column.")
    values = _value(node, cells)
    if not (is_finite := np.isfinite(values)).all():
        count, row = np.sum(~is_finite), np.argmin(is_finite)
        raise ValueError(
            f"{label_of(expression)} is {values[row]} in row {row}, and not finite in {count:,} of the rows. Look for "
            "a logarithm, root or division at zero or below."
        )
    return values


def cells_of_expression(expression: str, cells: Cells) -> np.ndarray:
    """A lone column as it is, and otherwise the expression's numbers."""
    return cells[label_of(expression)] if isinstance(parsed(expression), ast.Name) else numbers_of(expression, cells)


def require_columns(names: Collection[str], present: Collection[Hashable]) -> None:
    """Refuse a name that is no column, with those that it resembles."""
    for name in names:
        if name not in present:
            by_spelling = {str(other).casefold(): other for other in present}
            near = [by_spelling[one] for one in difflib.get_close_matches(name.casefold(), by_spelling)]
            hint = f"Did you mean {listing(near)}?" if near else f"It has {listing(present, 20)}."
            raise ValueError(f"The formula uses {name!r}, but X has no such column. {hint}")


def require_filled(cells: Cells) -> None:
    """Refuse blanks, with the count of the rows that have any."""
    blanks = {
        name: blanks_among(column) if holds_numbers(column) else Column(name, (BLANK,)).codes(column)[0] == 0
        for name, column in cells.items()
    }
    if names := [name for name, is_blank in blanks.items() if is_blank.any()]:
        rows = np.flatnonzero(functools.reduce(np.logical_or, blanks.values()))
        raise ValueError(
            f"{len(rows):,} row{' has' if len(rows) == 1 else 's have'} a blank in {listing(names)}, first row "
            f"{rows[0]}. Drop such rows, as with df.dropna(subset={names!r}), or fill them in."
        )
