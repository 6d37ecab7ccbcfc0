"""A linear predictor: the sum of fixed terms, offsets, group terms and smooths that one right side describes."""

import functools
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.columns import Column
from bayesml.data.schema import FEATURES
from bayesml.data.source import Source
from bayesml.data.table import Table
from bayesml.models.multilevel.coding import INTERCEPT, Coding, Factor, learn_column
from bayesml.models.multilevel.expressions import Cells, cells_of_expression, label_of, numbers_of
from bayesml.models.multilevel.smooth import Smooth
from bayesml.models.multilevel.syntax import GroupTerm, RightSide
from bayesml.numerics.arrays import Array


class Group(NamedTuple):
    """All the terms that vary by one grouping. At most one run of them is correlated."""

    factors: tuple[str, ...]
    coding: Coding
    correlated: tuple[int, ...]

    @classmethod
    def learn(cls, terms: list[GroupTerm], codings: list[Coding]) -> Group:
        whole, correlated, start = Coding(tuple(one for coding in codings for one in coding.products)), [], 0
        for term, coding in zip(terms, codings, strict=True):
            if term.is_correlated and coding.width > 1:
                correlated.append(tuple(range(start, start + coding.width)))
            start += coding.width
        name = terms[0].name
        if len(correlated) > 1:
            raise ValueError(f"Only one term may be correlated in {name!r}. Join the terms, or write || in the others.")
        if repeated := [one for place, one in enumerate(whole.names) if one in whole.names[:place]]:
            raise ValueError(
                f"The data cannot identify {repeated[0]!r} twice in {name!r}. (x | {name}) has an intercept already, "
                f"and (0 + x | {name}) has none."
            )
        return cls(terms[0].factors, whole, correlated[0] if correlated else ())

    @property
    def name(self) -> str:
        return ":".join(map(label_of, self.factors))

    @property
    def is_intercept(self) -> bool:
        return self.coding.products == ((),)

    def _combinations(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """The labels of the combinations that occur, such as "north:3", and each row's place among them."""
        labels, codes = [""], np.zeros((), int)
        for expression in self.factors:
            column = learn_column(expression, source, is_taken_as_it_is=True)
            # Quotes keep "a:b" with "c" apart from "a" with "b:c".
            parts = [repr(text) if ":" in text else text for text in map(str, column.level_names)]
            own = column.codes(cells_of_expression(expression, source.cells or {}))[0]
            met, codes = np.unique(codes * len(parts) + own, return_inverse=True)
            labels = [f"{labels[before]}:{parts[last]}" for before, last in zip(*divmod(met, len(parts)), strict=True)]
        return np.array([label[1:] for label in labels], object), codes

    def learn_column(self, source: Source) -> Column:
        """The grouping's levels in these rows."""
        if len(self.factors) == 1:
            levels = learn_column(self.factors[0], source, is_taken_as_it_is=True).levels
        else:
            levels = tuple(dict.fromkeys(self._combinations(source)[0]))
        return Column(self.name, levels, is_group=True, is_feature=False)

    def codes(self, column: Column, cells: Cells) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        """What `Column.codes` gives for these rows."""
        if len(self.factors) == 1:
            return column.codes(cells_of_expression(self.factors[0], cells))
        labels, places = self._combinations(Source(dict(cells)))
        codes, unseen = column.codes(labels)
        return codes[places], unseen


class LinearPredictor(NamedTuple):
    """A right side, with what it learned from the training rows. `prefix` starts the name of each of its parameters.

    In a table, the numbers that multiply a parameter stand under that parameter's name in a tuple, which can be no
    name of a group.
    """

    prefix: str
    has_intercept: bool
    fixed: Coding
    offsets: tuple[str, ...]
    groups: tuple[Group, ...]
    smooths: tuple[Smooth, ...]

    @classmethod
    def learn(
        cls, prefix: str, side: RightSide, source: Source, weights: np.ndarray, has_cutpoints: bool
    ) -> LinearPredictor:
        """Cutpoints take the place of an intercept."""
        factor_of = functools.cache(lambda expression: Factor.learn(expression, source))
        groups = []
        for name in dict.fromkeys(term.name for term in side.groups):
            terms = sorted(
                (one for one in side.groups if one.name == name), key=lambda one: not one.terms.has_intercept
            )
            groups.append(Group.learn(terms, [Coding.learn(one.terms, factor_of, True) for one in terms]))
        smooths = [Smooth.learn(*smooth, source.cells or {}, weights) for smooth in side.smooths.items()]
        covered = side.fixed._replace(has_intercept=side.fixed.has_intercept or has_cutpoints)
        fixed = Coding.learn(covered, factor_of, shows_intercept=False)
        return cls(
            prefix, side.fixed.has_intercept and not has_cutpoints, fixed, side.offsets, tuple(groups), tuple(smooths)
        )

    @property
    def varying(self) -> list[Group | Smooth]:
        """The terms that have effects."""
        return [*self.groups, *self.smooths]

    def named(self, kind: str, owner: Group | Smooth | None = None) -> str:
        """The name of a parameter, such as "coef", or "sd_Subject" for a group or a smooth."""
        return self.prefix + kind + ("" if owner is None else f"_{owner.name}")

    @property
    def axes(self) -> dict[Hashable, list[str]]:
        """The labels of the coefficients, and of each group's terms."""
        by_group = [(self.named("terms", group), group.coding.names) for group in self.groups]
        return dict([(self.named(FEATURES), self.fixed.names), *by_group])

    def arrays(self, cells: Cells, n_rows: int) -> dict[Hashable, np.ndarray]:
        """Its columns of the table, apart from the groups' codes."""
        found = {
            self.named("offset"): sum((numbers_of(offset, cells) for offset in self.offsets), np.zeros(n_rows)),
            self.named("coef"): self.fixed.matrix(cells, n_rows),
            **{self.named("effect", one): one.coding.matrix(cells, n_rows) for one in self.groups},
            **{self.named("effect", one): one.matrix(cells) for one in self.smooths},
        }
        return {(name,): array for name, array in found.items()}

    def array(self, X: Table, kind: str, owner: Group | Smooth | None = None) -> Array:
        """One of its `arrays`, from a table."""
        return X.encoded((self.named(kind, owner),))

    def value(self, p: Mapping[str, Array], X: Table) -> Array:
        """The predictor of each row."""
        total = self.array(X, "offset") if self.offsets else jnp.zeros(len(X))
        if self.has_intercept:
            total += p[self.named(INTERCEPT)]
        if self.fixed.products:
            total += self.array(X, "coef") @ p[self.named("coef")]
        for group in self.groups:
            effects: jax.Array = jnp.asarray(p[self.named("effect", group)])[X.encoded(group.name)]
            if not group.is_intercept:
                effects = jnp.sum(effects.reshape(len(X), -1) * self.array(X, "effect", group), 1)
            total += effects
        for smooth in self.smooths:
            total += self.array(X, "effect", smooth) @ p[self.named("effect", smooth)]
        return total
