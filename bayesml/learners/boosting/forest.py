"""Trees as lists of splits. All rows start in leaf 0, and the n-th split moves some rows of one leaf to leaf n."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.memory import Unsaved
from bayesml.numerics.padding import aligned, padded_size
from bayesml.numerics.scalar import add, at, loop, one_kernel

FIELDS = 14  # of a split


class Split(NamedTuple):
    """It moves the bins from `first` to `first + span`, counted in a circle, or else a set of levels."""

    leaf: ArrayLike
    new_leaf: ArrayLike
    feature: ArrayLike
    first: ArrayLike
    span: ArrayLike
    by_levels: ArrayLike
    levels: ArrayLike  # a bit for each bin, in eight words

    @classmethod
    def of(cls, entry: ArrayLike) -> "Split":
        return cls(*entry[:6], entry[6:])  # type: ignore[call-arg]

    @property
    def entry(self) -> ArrayLike:
        return jnp.append(jnp.stack(self[:-1]), self.levels).astype(np.uint32)

    def in_range(self, bins: ArrayLike) -> ArrayLike:
        return bins - self.first.astype(np.uint8) <= self.span.astype(np.uint8)

    def in_set(self, bins: ArrayLike) -> ArrayLike:
        words, bins = list(self.levels), bins.astype(np.uint32)
        for bit in (32, 64, 128):  # choosing is a vector operation, and looking up is not
            words = [jnp.where(bins & bit > 0, odd, even) for even, odd in zip(words[::2], words[1::2], strict=True)]
        return words[0] >> (bins & 31) & 1 > 0


def route(leaves: ArrayLike, bins: ArrayLike, entry: ArrayLike) -> ArrayLike:
    """One vector pass over all rows for each split is several times faster than walking each row down the tree."""

    def move(test: Callable[[Split, ArrayLike], ArrayLike], leaves: ArrayLike) -> ArrayLike:
        split = Split.of(entry)  # unpacked here, or LLVM sees too many pointers to vectorise
        is_moved = (leaves == split.leaf.astype(leaves.dtype)) & test(split, at(bins, split.feature))
        return jnp.where(is_moved, split.new_leaf.astype(leaves.dtype), leaves)

    by_set, by_range = (functools.partial(move, test) for test in (Split.in_set, Split.in_range))
    return jax.lax.cond(Split.of(entry).by_levels > 0, by_set, by_range, leaves)


def leaf_type(most_leaves: int) -> type:
    return np.uint8 if most_leaves <= 256 else np.uint16


class Tree(NamedTuple):
    splits: np.ndarray  # (splits, fields)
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
        none = Tree(np.empty((0, FIELDS), np.uint32), np.empty(0), np.empty(0))
        joined = Tree(*map(np.concatenate, zip(none, *trees, strict=True)))
        return cls(start, joined, np.cumsum([0, *(len(tree.splits) for tree in trees)]))

    @property
    def rounds(self) -> int:
        return (len(self.ends) - 1) // len(self.start)

    def scores(self, bins: ArrayLike, first: int = 0, last: int | None = None) -> jax.Array:
        """The sum of some rounds, as (outputs, rows). The first round includes the start."""
        if "arrays" not in self._cache:
            parts = self.trees.splits, self.trees.values, self.ends.astype(np.uint32)
            padded = [aligned(part, padded_size(max(len(part), 2048)), part.dtype) for part in parts]
            self._cache["arrays"] = jax.device_put(padded), leaf_type(np.diff(self.ends).max(initial=0) + 1)
        span = np.array([first, self.rounds if last is None else last], np.uint32) * len(self.start)
        return _scores(bins, self.start * (first == 0), span, *self._cache["arrays"])


def _sum_of_trees(bins: ArrayLike, start: ArrayLike, span: ArrayLike, arrays: ArrayLike, dtype: type) -> ArrayLike:
    (splits, values, ends), n_rows = arrays, bins.shape[1]

    def add_tree(tree: ArrayLike, totals: ArrayLike) -> ArrayLike:
        first, output = at(ends, tree), tree % len(start)

        def apply(number: ArrayLike, leaves: ArrayLike) -> ArrayLike:
            return route(leaves, bins, at(splits, number))

        leaves = loop(first, at(ends, tree + 1), apply, jnp.zeros(n_rows, dtype))
        return loop(
            0, n_rows, lambda row, totals: add(totals, at(values, first + tree + at(leaves, row)), output, row), totals
        )

    return loop(span[0], span[1], add_tree, jnp.broadcast_to(start[:, None], (len(start), n_rows)))


_scores = one_kernel(_sum_of_trees, static_argnums=4)
