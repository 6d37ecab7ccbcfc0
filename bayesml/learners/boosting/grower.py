"""Growing one tree, level by level, from histograms of the rows' gradients and curvatures (Ke et al. 2017).

A split moves the lighter side of a leaf to a new leaf. Only the new leaf's histograms are counted; those of its sibling
are the parent's less these. `splitting` chooses the splits.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.learners.boosting.bins import BINS
from bayesml.learners.boosting.forest import FIELDS, Tree, leaf_type, route
from bayesml.learners.boosting.splitting import TINY, SplitRules, best_split
from bayesml.numerics.arrays import Array
from bayesml.numerics.memory import require_room
from bayesml.numerics.padding import aligned, aligned_zeros, padded_length
from bayesml.numerics.scalar import add, at, loop, one_kernel, put
from bayesml.numerics.threads import in_parallel

GROUP = 14  # the most features in one pass over the rows, so that their histograms stay in the cache
STAGGER = 64  # a cache line more for each feature's bins: those a power of two apart would evict one another

_Counted = Sequence[jax.Array]  # each shard's histograms of the new leaves
_Pair = tuple[jax.Array, jax.Array]
_Triple = tuple[jax.Array, jax.Array, jax.Array]


class RowShards:
    """Binned rows on the device, in a stretch for each core. Unused features pad them to groups of one width."""

    def __init__(self, bins: np.ndarray, kinds: np.ndarray, count: int) -> None:
        (n_features, self.n_rows), groups = bins.shape, -(-len(bins) // GROUP)
        self.spans = [slice(*ends) for ends in itertools.pairwise(np.linspace(0, self.n_rows, count + 1).astype(int))]
        self.length = padded_length(-(-self.n_rows // count)) + STAGGER
        self.height = groups * -(-n_features // groups)
        self.kinds, self.bins = np.pad(kinds, (0, self.height - n_features)), []
        for rows in self.spans:
            padded = aligned_zeros((self.height, self.length), np.uint8)
            padded[:n_features, : rows.stop - rows.start] = bins[:, rows]
            self.bins.append(jax.device_put(padded))

    def max_leaves(self, depth: int) -> int:
        """The most leaves that a tree can have, which is limited by its depth and by the number of rows."""
        return min(2**depth, 2 ** (self.length * len(self.spans) - 1).bit_length())

    def scattered(self, values: Array, padding: float = 0.0) -> list[jax.Array]:
        """A number for each row, cut into a padded array for each shard."""
        parts = [aligned(np.asarray(values)[rows], self.length) for rows in self.spans]
        for part, rows in zip(parts, self.spans, strict=True):
            part[rows.stop - rows.start :] = padding
        return jax.device_put(parts)

    def gathered(self, parts: Sequence[jax.Array]) -> np.ndarray:
        """The shards' arrays joined along their last axis, without the padding."""
        pairs = zip(parts, self.spans, strict=True)
        return np.concatenate([np.asarray(part)[..., : rows.stop - rows.start] for part, rows in pairs], -1)

    def each[T](self, function: Callable[..., T], *by_shard: Sequence[Any]) -> list[T]:
        """`map` over the shards, each on its own core."""
        if len(self.spans) == 1:
            return [function(*(parts[0] for parts in by_shard))]
        return in_parallel(lambda parts: jax.block_until_ready(function(*parts)), list(zip(*by_shard, strict=True)))


class RowDerivatives(NamedTuple):
    """The gradient, curvature and weight of each row of one shard."""

    gradients: jax.Array
    curvatures: jax.Array
    weights: Array


class _Growth(NamedTuple):
    """A tree in the making. The leaves from `first_new` up to `n_leaves` have no histograms yet."""

    packed: jax.Array  # each row's gradient and curvature
    leaves: jax.Array  # each row's leaf
    histograms: jax.Array  # (leaves, features, bins), over all shards
    splits: jax.Array  # (leaves, FIELDS): the split that made each leaf
    gains: jax.Array
    first_new: jax.Array
    n_leaves: jax.Array


class _Sizes(NamedTuple):
    """The most leaves that a tree has in all, that have histograms, and that are counted at one level."""

    leaves: int
    parents: int
    new: int


def grow(
    shards: RowShards, rows: Sequence[RowDerivatives], kinds: np.ndarray, rules: SplitRules, depth: int
) -> tuple[Tree, list[jax.Array]]:
    """The tree, with each leaf at its posterior mode under a quadratic loss, and each row's leaf."""
    most = shards.max_leaves(depth)
    sizes, settings = _Sizes(most, min(most, 2 ** (depth - 1)), min(most, 2 ** max(depth - 2, 0))), np.array(rules)
    n_bytes = 2 * 8 * BINS * shards.height * len(rows) * (sizes.parents + sizes.new)  # int64, before and after a level
    require_room(n_bytes, f"The histograms of a tree of depth {depth}", "Lower max_depth, or use fewer features.")
    if len(rows) == 1:
        grown = [_grow_alone(shards.bins[0], rows[0], kinds, settings, depth, sizes)]
    else:  # the shards exchange their histograms at each level
        states = shards.each(lambda *own: _open(*own, settings, sizes), shards.bins, rows)
        for _ in range(depth - 1):
            growths, counted = zip(*states, strict=True)
            states = shards.each(functools.partial(_descend, counted, kinds, settings), shards.bins, growths)
        growths, counted = zip(*states, strict=True)
        grown = shards.each(functools.partial(_close, counted, kinds, settings), shards.bins, rows, growths)
    table, sums = np.asarray(grown[0][1]), functools.reduce(np.add, (np.asarray(part[2]) for part in grown))
    count = np.count_nonzero(table[:, -1]) + 1
    splits, (gradients, curvatures) = table[1:count, :-1].astype(np.uint32), sums[:count].T
    values = -gradients / np.maximum(curvatures + rules.precision * rules.curvature_unit, TINY)
    gains = table[1:count, -1] * rules.gradient_unit**2 / rules.curvature_unit / 2
    return Tree(splits, gains, values), [part[0] for part in grown]


def _root(bins: jax.Array, rows: RowDerivatives, rules: SplitRules, sizes: _Sizes) -> _Growth:
    """A tree of one leaf."""
    return _Growth(
        rules.packed(rows.gradients, rows.curvatures, jnp.asarray(rows.weights)),
        jnp.zeros(bins.shape[1], leaf_type(sizes.leaves)),
        jnp.zeros((sizes.parents, len(bins), BINS), np.int64),
        jnp.zeros((sizes.leaves, FIELDS), np.uint32),
        jnp.zeros(sizes.leaves),
        jnp.uint32(0),
        jnp.uint32(1),
    )


def _count(bins: jax.Array, growth: _Growth, max_new: int) -> jax.Array:
    """The histograms of the new leaves. Their rows are listed first, and then counted for each group of features."""
    (height, length), packed, first_new = bins.shape, growth.packed, growth.first_new
    width = height // -(-height // GROUP)

    def keep(row: jax.Array, carry: _Pair) -> _Pair:
        is_wanted = (at(growth.leaves, row) >= first_new) & (at(packed, row) != 0)
        return put(carry[0], row, carry[1]), carry[1] + is_wanted

    none = jnp.zeros(length, np.uint32), jnp.uint32(0)
    members, count = loop(0, length * (growth.n_leaves > first_new), keep, none)

    def count_group(group: jax.Array, histograms: jax.Array) -> jax.Array:
        def count_row(place: jax.Array, histograms: jax.Array) -> jax.Array:
            row = at(members, place)
            slot, value = at(growth.leaves, row) - first_new, at(packed, row)
            for feature in range(width):
                histograms = add(histograms, value, slot, group, feature, at(grouped, group, feature, row))
            return histograms

        return loop(0, count, count_row, histograms)

    grouped, empty = bins.reshape(-1, width, length), jnp.zeros((max_new, height // width, width, BINS), np.int64)
    return loop(0, len(grouped), count_group, empty).reshape(max_new, height, BINS)


def _split_leaves(bins: jax.Array, growth: _Growth, counted: _Counted, kinds: jax.Array, rules: SplitRules) -> _Growth:
    """The tree one level deeper, given each shard's histograms of the new leaves."""
    first_new, count = growth.first_new, growth.n_leaves

    def absorb(leaf: jax.Array, histograms: jax.Array) -> jax.Array:
        own = functools.reduce(jnp.add, (at(part, leaf - first_new) for part in counted))
        return put(add(histograms, -own, at(growth.splits, leaf, 0)), own, leaf)

    def split_leaf(leaf: jax.Array, made: _Triple) -> _Triple:
        gain, split = best_split(histograms, leaf, kinds, rules)

        def record(new: jax.Array, made: _Triple) -> _Triple:
            return put(made[0], split._replace(new_leaf=new).entry, new), put(made[1], gain, new), new + 1

        return loop(made[-1], made[-1] + (gain > 0), record, made)

    def move_rows(new: jax.Array, leaves: jax.Array) -> jax.Array:
        return route(leaves, bins, at(splits, new))

    histograms = loop(first_new, count, absorb, growth.histograms)
    made = growth.splits, growth.gains, count
    splits, gains, total = loop(0, count * (count > first_new), split_leaf, made)
    leaves = loop(count, total, move_rows, growth.leaves)
    return _Growth(growth.packed, leaves, histograms, splits, gains, count, total)


def _finished(growth: _Growth, rows: RowDerivatives) -> _Triple:
    """Each row's leaf, the splits with their gains, and each leaf's sums without rounding."""

    def add_row(row: jax.Array, sums: _Pair) -> _Pair:
        (gradient, curvature, weight), leaf = (at(jnp.asarray(part), row) for part in rows), at(growth.leaves, row)
        return add(sums[0], weight * gradient, leaf), add(sums[1], weight * curvature, leaf)

    zeros = jnp.zeros(len(growth.gains))
    sums = loop(0, len(growth.leaves), add_row, (zeros, zeros))
    return growth.leaves, jnp.column_stack([growth.splits, growth.gains]), jnp.stack(sums, 1)


@functools.partial(one_kernel, static_argnums=5)
def _grow_alone(
    bins: jax.Array, rows: RowDerivatives, kinds: jax.Array, settings: jax.Array, depth: int, sizes: _Sizes
) -> _Triple:
    """The whole tree in one call, where there is one shard."""

    def descend(_: jax.Array, growth: _Growth) -> _Growth:
        return _split_leaves(bins, growth, [_count(bins, growth, sizes.new)], kinds, rules)

    rules = SplitRules(*settings)
    return _finished(loop(0, depth, descend, _root(bins, rows, rules, sizes)), rows)


@functools.partial(one_kernel, static_argnums=3)
def _open(bins: jax.Array, rows: RowDerivatives, settings: jax.Array, sizes: _Sizes) -> tuple[_Growth, jax.Array]:
    """The root, and one shard's histograms of it."""
    growth = _root(bins, rows, SplitRules(*settings), sizes)
    return growth, _count(bins, growth, sizes.new)


@functools.partial(one_kernel, donate_argnums=4)
def _descend(
    counted: _Counted, kinds: jax.Array, settings: jax.Array, bins: jax.Array, growth: _Growth
) -> tuple[_Growth, jax.Array]:
    """One more level, and one shard's histograms of its new leaves."""
    growth = _split_leaves(bins, growth, counted, kinds, SplitRules(*settings))
    return growth, _count(bins, growth, len(counted[0]))


@one_kernel
def _close(
    counted: _Counted, kinds: jax.Array, settings: jax.Array, bins: jax.Array, rows: RowDerivatives, growth: _Growth
) -> _Triple:
    """The last level, and one shard's part of the finished tree."""
    return _finished(_split_leaves(bins, growth, counted, kinds, SplitRules(*settings)), rows)
