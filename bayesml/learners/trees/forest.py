"""Trees as lists of splits. All rows start in leaf 0, and the n-th split moves some rows of one leaf to leaf n."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.core.loops import aligned, padded_size
from bayesml.core.memory import Unsaved
from bayesml.core.precision import Numeric
from bayesml.core.scalar import add, at, loop, one_kernel, put


class Split(NamedTuple):
    """It moves the bins from `first` to `first + span`, counted in a circle, or else those in a set of levels."""

    leaf: Numeric
    new_leaf: Numeric
    feature: Numeric
    first: Numeric
    span: Numeric
    level_set: Numeric  # a row of the table of sets, or 0

    def covers(self, bins: Numeric) -> Numeric:
        return bins.astype(np.uint8) - self.first.astype(np.uint8) <= self.span.astype(np.uint8)


def route(leaves: Numeric, bins: Numeric, entry: Numeric, level_sets: Numeric) -> Numeric:
    """One vector pass over all rows for each split is several times faster than walking each row down the tree."""

    def moved(leaves: Numeric, is_covered: Numeric, split: Split) -> Numeric:
        is_member = leaves == split.leaf.astype(leaves.dtype)
        return jnp.where(is_member & is_covered, split.new_leaf.astype(leaves.dtype), leaves)

    def by_range(leaves: Numeric) -> Numeric:
        split = Split(*entry)  # unpacked here, or LLVM sees too many pointers to vectorise
        return moved(leaves, split.covers(at(bins, split.feature)), split)

    def by_level(row: Numeric, leaves: Numeric) -> Numeric:
        split = Split(*entry)
        is_covered = at(level_sets, split.level_set, at(bins, split.feature, row))
        return put(leaves, moved(at(leaves, row), is_covered, split), row)

    return jax.lax.cond(
        Split(*entry).level_set > 0, functools.partial(loop, 0, len(leaves), by_level), by_range, leaves
    )


def leaf_type(most_leaves: int) -> type:
    return np.uint8 if most_leaves <= 256 else np.uint16


class Tree(NamedTuple):
    splits: np.ndarray  # (splits, the fields of `Split`)
    level_sets: np.ndarray  # (sets, bins), for the splits that have one, in their order
    gains: np.ndarray
    values: np.ndarray  # one more than the splits


@dataclass(frozen=True, eq=False)
class Forest:
    """Rounds of trees, with one tree in a round for each output."""

    start: np.ndarray  # (outputs,)
    trees: Tree  # all of them, end to end
    ends: np.ndarray  # of each tree's splits
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @classmethod
    def of(cls, start: np.ndarray, trees: Sequence[Tree]) -> "Forest":
        none = Tree(np.empty((0, len(Split._fields)), np.uint32), np.empty((0, 256), bool), np.empty(0), np.empty(0))
        joined = Tree(*map(np.concatenate, zip(none, *trees, strict=True)))
        has_set = joined.splits[:, -1] > 0
        joined.splits[:, -1] = np.cumsum(has_set) * has_set
        return cls(start, joined, np.cumsum([0, *(len(tree.splits) for tree in trees)]))

    @property
    def rounds(self) -> int:
        return (len(self.ends) - 1) // len(self.start)

    def scores(self, bins: Numeric, first: int = 0, last: int | None = None) -> jax.Array:
        """The sum of some rounds, as (outputs, rows). The first round includes the start."""
        if "arrays" not in self._cache:
            splits, level_sets, _, values = self.trees
            parts = splits, np.pad(level_sets, ((1, 0), (0, 0))), values, self.ends.astype(np.uint32)
            padded = [aligned(part, padded_size(max(len(part), 2048)), part.dtype) for part in parts]
            self._cache["arrays"] = jax.device_put(padded), leaf_type(np.diff(self.ends).max(initial=0) + 1)
        span = np.array([first, self.rounds if last is None else last], np.uint32) * len(self.start)
        return _scores(bins, self.start * (first == 0), span, *self._cache["arrays"])


def _sum_of_trees(bins: Numeric, start: Numeric, span: Numeric, arrays: Numeric, dtype: type) -> Numeric:
    (splits, level_sets, values, ends), n_rows = arrays, bins.shape[1]

    def add_tree(tree: Numeric, totals: Numeric) -> Numeric:
        first, output = at(ends, tree), tree % len(start)

        def apply(number: Numeric, leaves: Numeric) -> Numeric:
            return route(leaves, bins, at(splits, number), level_sets)

        leaves = loop(first, at(ends, tree + 1), apply, jnp.zeros(n_rows, dtype))
        return loop(
            0, n_rows, lambda row, totals: add(totals, at(values, first + tree + at(leaves, row)), output, row), totals
        )

    return loop(*span, add_tree, jnp.broadcast_to(start[:, None], (len(start), n_rows)))


_scores = one_kernel(_sum_of_trees, static_argnums=4)
