"""Trees as lists of splits. All rows start in leaf 0, and the n-th split moves some rows of one leaf to leaf n."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.numerics.arrays import Array
from bayesml.numerics.memory import Unsaved
from bayesml.numerics.padding import aligned, padded_size
from bayesml.numerics.scalar import add, at, loop, one_kernel

WORDS, WORD_BITS = 8, 32  # a set of levels has a bit for each of the 256 bins
FIELDS = 6 + WORDS  # the numbers that store a split
MIN_LENGTH = 2048  # of a forest's padded arrays, so that all small forests share one compilation


class TreeSplit(NamedTuple):
    """A test that moves rows from `leaf` to `new_leaf`, by the bin of one feature.

    The bins that move are those from `first` to `first + span`, counted modulo 256 so that the highest bins and the
    blanks' can go together. With `by_levels`, they are those in the set `levels`.
    """

    leaf: jax.Array
    new_leaf: jax.Array
    feature: jax.Array
    first: jax.Array
    span: jax.Array
    by_levels: jax.Array
    levels: jax.Array

    @classmethod
    def of(cls, entry: jax.Array) -> TreeSplit:
        """The split that is stored as these FIELDS numbers."""
        return cls._make([*entry[:-WORDS], entry[-WORDS:]])

    @property
    def entry(self) -> jax.Array:
        """The split as a vector of FIELDS numbers."""
        return jnp.append(jnp.stack(self[:-1]), self.levels).astype(np.uint32)

    def in_range(self, bins: jax.Array) -> jax.Array:
        return bins - self.first.astype(np.uint8) <= self.span.astype(np.uint8)

    def in_set(self, bins: jax.Array) -> jax.Array:
        """Whether each bin's bit is set. Its top three bits choose the word, and the others the place in that."""
        words, bins = list(self.levels), bins.astype(np.uint32)
        for bit in (WORD_BITS, 2 * WORD_BITS, 4 * WORD_BITS):  # choosing is a vector operation, and looking up is not
            words = [jnp.where(bins & bit > 0, odd, even) for even, odd in zip(words[::2], words[1::2], strict=True)]
        return (words[0] >> (bins & (WORD_BITS - 1))) & 1 > 0


def route(leaves: jax.Array, bins: jax.Array, entry: jax.Array) -> jax.Array:
    """Each row's leaf after one more split.

    A vector pass over all rows for each split is several times faster than walking each row down the tree.
    """

    def move(test: Callable[[TreeSplit, jax.Array], jax.Array], leaves: jax.Array) -> jax.Array:
        split = TreeSplit.of(entry)  # unpacked here, or LLVM sees too many pointers to vectorise
        is_moved = (leaves == split.leaf.astype(leaves.dtype)) & test(split, at(bins, split.feature))
        return jnp.where(is_moved, split.new_leaf.astype(leaves.dtype), leaves)

    by_set, by_range = (functools.partial(move, test) for test in (TreeSplit.in_set, TreeSplit.in_range))
    return jax.lax.cond(TreeSplit.of(entry).by_levels > 0, by_set, by_range, leaves)


def leaf_type(max_leaves: int) -> type:
    """The narrowest integers that can number the leaves."""
    return np.uint8 if max_leaves <= 2**8 else np.uint16


class Tree(NamedTuple):
    """A tree's splits in the order in which they were made, the gain of each, and the value of each leaf."""

    splits: np.ndarray  # (splits, FIELDS)
    gains: np.ndarray
    values: np.ndarray  # one more than the splits

    @property
    def features(self) -> np.ndarray:
        """The feature that each split tests."""
        return self.splits[:, TreeSplit._fields.index("feature")]


@dataclass(frozen=True, eq=False)
class Forest:
    """Rounds of trees, with one tree in a round for each output."""

    start: np.ndarray  # (outputs,)
    trees: Tree  # all of them, end to end
    ends: np.ndarray  # of each tree's splits
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @classmethod
    def of(cls, start: np.ndarray, trees: Sequence[Tree]) -> Forest:
        none = Tree(np.empty((0, FIELDS), np.uint32), np.empty(0), np.empty(0))
        joined = Tree(*map(np.concatenate, zip(none, *trees, strict=True)))
        return cls(start, joined, np.cumsum([0, *(len(tree.splits) for tree in trees)]))

    @property
    def rounds(self) -> int:
        return (len(self.ends) - 1) // len(self.start)

    def tree(self, number: int) -> Tree:
        first, last = self.ends[number : number + 2]
        splits, gains, values = self.trees
        return Tree(splits[first:last], gains[first:last], values[first + number : last + number + 1])

    def scores(self, bins: Array, first: int = 0, last: int | None = None) -> jax.Array:
        """The sum of some rounds, as (outputs, rows). The first round includes the start."""
        if "arrays" not in self._cache:
            parts = self.trees.splits, self.trees.values, self.ends.astype(np.uint32)
            padded = [aligned(part, padded_size(max(len(part), MIN_LENGTH)), part.dtype) for part in parts]
            self._cache["arrays"] = jax.device_put(padded), leaf_type(np.diff(self.ends).max(initial=0) + 1)
        span = np.array([first, self.rounds if last is None else last], np.uint32) * len(self.start)
        return _scores(bins, self.start * (first == 0), span, *self._cache["arrays"])


@functools.partial(one_kernel, static_argnums=4)
def _scores(bins: jax.Array, start: jax.Array, span: jax.Array, arrays: list[jax.Array], dtype: type) -> jax.Array:
    """`start` plus the trees from `span[0]` up to `span[1]`. Each tree has one more value than it has splits."""
    (splits, values, ends), n_rows = arrays, bins.shape[1]

    def add_tree(tree: jax.Array, totals: jax.Array) -> jax.Array:
        first, output = at(ends, tree), tree % len(start)

        def apply(number: jax.Array, leaves: jax.Array) -> jax.Array:
            return route(leaves, bins, at(splits, number))

        def add_row(row: jax.Array, totals: jax.Array) -> jax.Array:
            return add(totals, at(values, first + tree + at(leaves, row)), output, row)

        leaves = loop(first, at(ends, tree + 1), apply, jnp.zeros(n_rows, dtype))
        return loop(0, n_rows, add_row, totals)

    return loop(span[0], span[1], add_tree, jnp.broadcast_to(start[:, None], (len(start), n_rows)))
