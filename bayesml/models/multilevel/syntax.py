"""From the text of a formula to its terms.

Formulaic expands the operators. Group terms and calls are hidden from it behind names of the same length, so that it
evaluates nothing, and any error that it finds has its place in the user's own text.
"""

import ast
import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from bayesml.errors import require_count
from bayesml.models.multilevel.expressions import columns_in, label_of, parsed, quoted

BASIS_FUNCTIONS, LEAST_BASIS, MOST_BASIS = 20, 4, 500  # of a smooth. A cubic needs four; the penalty tames the rest.
MAX_TERMS = 2000  # each further factor in a * b * ... doubles them
STAND_IN = "ǂ"  # a letter that starts no column's name
MARK = "⧛"  # where Formulaic's messages point


class Terms(NamedTuple):
    """A sum of products of expressions, the shorter products first."""

    has_intercept: bool
    products: tuple[tuple[str, ...], ...]


class GroupTerm(NamedTuple):
    """`(terms | factors)`, in which the levels are the combinations of the factors."""

    factors: tuple[str, ...]
    terms: Terms
    is_correlated: bool

    @property
    def name(self) -> str:
        return ":".join(map(label_of, self.factors))


class RightSide(NamedTuple):
    """What follows the `~`. The straight part of each smooth is among the fixed terms."""

    fixed: Terms
    offsets: tuple[str, ...]
    smooths: dict[str, int]  # the number of basis functions for each expression
    groups: tuple[GroupTerm, ...]

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        sums = [self.fixed, *(group.terms for group in self.groups)]
        products = [product for terms in sums for product in terms.products] + [one.factors for one in self.groups]
        expressions = [*(factor for product in products for factor in product), *self.offsets]
        return [name for one in expressions for name in columns_in(parsed(inside_call(one, "C") or one))]


def inside_call(expression: str, function: str) -> str | None:
    """The argument of `function(argument)`, or None if the expression is anything else."""
    match parsed(expression):
        case ast.Call(ast.Name(name), [argument], []) if name == function:
            return ast.unparse(argument)
    return None


def _smooth_in(expression: str) -> tuple[str, int] | None:
    match parsed(expression):
        case ast.Call(ast.Name("s"), [argument], []):
            return ast.unparse(argument), BASIS_FUNCTIONS
        case ast.Call(ast.Name("s"), [argument], [ast.keyword("k", ast.Constant(count))]):
            return ast.unparse(argument), require_count("A smooth's k", count, LEAST_BASIS, MOST_BASIS)
    return None


class _Reader:
    """One formula, with its calls and its group terms replaced by stand-ins."""

    def __init__(self, text: str) -> None:
        from formulaic.parser.algos import tokenize

        self.text = self.masked = "".join(" " if letter.isspace() else letter for letter in text)
        self.meanings: dict[str, str | tuple[GroupTerm, ...]] = {}
        self.places: dict[str, int] = {}
        self.tildes: list[int] = []
        opened: list[int] = []
        bars: dict[int, tuple[int, int]] = {}
        with self.pointing():
            tokens = list(tokenize(self.text))
        for token in tokens:
            kind, start, stop = token.kind.value, token.source_start, token.source_end + 1
            if kind == "python":
                self._mask(start, stop + (self.text[start] == "{"), self._checked(token.token, start))
            elif token.token == "." and self.text[start] == ".":
                raise self.error('"." for all other columns is not supported. List them.', start)
            elif kind == "operator" and "~" in token.token:
                self.tildes.append(self.text.index("~", start))
            elif kind == "operator" and "|" in token.token:
                if not opened or opened[-1] in bars:
                    raise self.error("A group term has one bar, and stands in brackets, as in (1 | group).", start)
                bars[opened[-1]] = self.text.index("|", start), self.text.rindex("|", start, stop) + 1
            elif kind == "context" and token.token == "(":
                opened.append(start)
            elif kind == "context" and token.token == ")" and opened and (first := opened.pop()) in bars:
                self._mask(first, stop, self._group(first + 1, *bars[first], start))
        if opened:
            raise self.error("This bracket is never closed.", opened[-1])

    def error(self, message: str, place: int) -> ValueError:
        return ValueError(f"{message}\n    {self.text}\n    {' ' * place}^")

    @contextlib.contextmanager
    def pointing(self, place: int = 0) -> Iterator[None]:
        """Restate Formulaic's errors, with a caret under the user's text."""
        from formulaic.errors import FormulaicError

        try:
            yield
        except FormulaicError as error:
            message, _, context = str(error).partition("\n\n")
            for name, meaning in self.meanings.items():
                message = message.replace(f"`{name}`", f"`{meaning}`" if isinstance(meaning, str) else "a group term")
            raise self.error(f"The formula is not valid: {message}", max(context.find(MARK), place)) from None

    def _checked(self, call: str, place: int) -> str:
        """The call in its standard spelling, if it can be computed."""
        try:
            smooth = _smooth_in(call)
            inner = smooth[0] if smooth else inside_call(call, "C") or inside_call(call, "offset") or call
            if not columns_in(parsed(inner)):
                raise ValueError(f"{call} uses no column.")
            return ast.unparse(parsed(call))
        except ValueError as error:
            raise self.error(str(error), place) from None

    def _mask(self, start: int, stop: int, meaning: str | tuple[GroupTerm, ...]) -> None:
        known = (name for name, other in self.meanings.items() if other == meaning)
        name = next(known, f"{STAND_IN}{len(self.meanings)}")
        self.meanings[name], self.places[name] = meaning, start
        self.masked = self.masked[:start] + name.center(stop - start) + self.masked[stop:]

    def expanded(self, start: int, stop: int, implies_intercept: bool = True) -> tuple[bool, list[list[Any]]]:
        """Whether this stretch has an intercept, and its other terms as lists of names and stand-ins."""
        from formulaic.parser import DefaultFormulaParser

        if not (stretch := self.masked[start:stop]).strip():
            raise self.error("A term is missing here.", start)
        if 2 ** max(part.count("*") for part in stretch.split("+")) > MAX_TERMS:
            raise self.error(f"This would expand to over {MAX_TERMS:,} terms.", start)
        with self.pointing(start):
            terms = DefaultFormulaParser(include_intercept=implies_intercept).get_terms(" " * start + stretch).root
        products = [term.factors for term in terms if str(term) != "1"]
        for factor in (factor for product in products for factor in product if factor.eval_method.value == "literal"):
            raise self.error("To scale a term, write it as in I(2 * x).", factor.token.source_start)
        names = [[factor.expr for factor in product] for product in products]
        return len(products) < len(terms), sorted(names, key=len)

    def expressions(self, product: list[str]) -> tuple[str, ...]:
        """The factors of an ordinary term."""
        found = []
        for name in product:
            meaning = self.meanings.get(name, quoted(name))
            if not isinstance(meaning, str) or _smooth_in(meaning) or inside_call(meaning, "offset"):
                message = "A group term, a smooth or an offset can only be added, and only outside group terms."
                raise self.error(message, self.places[name])
            found.append(meaning)
        return tuple(found)

    def _group(self, start: int, bar: int, after_bar: int, stop: int) -> tuple[GroupTerm, ...]:
        has_intercept, products = self.expanded(start, bar)
        terms = Terms(has_intercept, tuple(map(self.expressions, products)))
        has_one, groupings = self.expanded(after_bar, stop, implies_intercept=False)
        if has_one or not groupings or not any(terms) or after_bar - bar > 2:
            raise self.error("A group term has terms before its bar and columns after it, as in (1 | group).", bar)
        factors = (tuple(inside_call(one, "C") or one for one in self.expressions(names)) for names in groupings)
        return tuple(GroupTerm(each, terms, after_bar - bar == 1) for each in factors)


@functools.lru_cache
def read_formula(text: str) -> tuple[str | None, RightSide]:
    """The expression on the left side, if there is one, and the right side."""
    reader = _Reader(text)
    if len(reader.tildes) != 1:
        raise reader.error('A formula has one ~, as in "y ~ x".', reader.tildes[1] if reader.tildes else 0)
    (tilde,), left = reader.tildes, None
    if text[:tilde].strip():
        has_one, products = reader.expanded(0, tilde, implies_intercept=False)
        if has_one or [len(product) for product in products] != [1]:
            raise reader.error("The left side is one column or function of columns, as in I(a + b).", 0)
        (left,) = reader.expressions(products[0])
    has_intercept, products = reader.expanded(tilde + 1, len(text))
    fixed, offsets, smooths, groups = list[tuple[str, ...]](), [], {}, list[GroupTerm]()
    for product in products:
        meaning = reader.meanings.get(product[0]) if len(product) == 1 else None
        if isinstance(meaning, tuple):
            groups += meaning
        elif meaning and (offset := inside_call(meaning, "offset")):
            offsets.append(offset)
        elif meaning and (smooth := _smooth_in(meaning)):
            smooths[smooth[0]] = smooth[1]
            fixed.append(smooth[:1])
        else:
            fixed.append(reader.expressions(product))
    terms = Terms(has_intercept, tuple(dict.fromkeys(fixed)))
    return left, RightSide(terms, tuple(offsets), smooths, tuple(dict.fromkeys(groups)))
