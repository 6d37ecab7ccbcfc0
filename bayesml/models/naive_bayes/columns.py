"""Columns that naive Bayes reads in a way of its own."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from bayesml.data.columns import (
    BLANK,
    Column,
)
from bayesml.errors import listing


@dataclass(frozen=True)
class BinnedColumn(Column):
    """Numbers, read as the bin that each falls in. A blank has a code beyond the bins."""

    edges: tuple[float, ...] = ()

    @classmethod
    def between(cls, name: Hashable, edges: np.ndarray) -> "BinnedColumn":
        ends = itertools.pairwise([-np.inf, *edges, np.inf])
        return cls(
            name, tuple(f"({low:.6g}, {high:.6g}]" for low, high in ends), allows_blanks=True, edges=tuple(edges)
        )

    def codes(self, cells: np.ndarray) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        values = self.numbers(cells)
        return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values)), ()


@dataclass(frozen=True)
class FlagColumn(Column):
    """0 or 1, whether or not both occur."""

    levels: tuple[Hashable, ...] | None = (0, 1)

    def codes(self, cells: np.ndarray) -> tuple[np.ndarray, tuple[Hashable, ...]]:
        codes, unseen = super().codes(cells)
        if others := [level for level in unseen if level is not BLANK]:
            raise ValueError(
                f"Column {self.name!r} is Bernoulli, so it takes 0, 1 or a blank; it has {listing(others)}."
            )
        return codes, unseen
