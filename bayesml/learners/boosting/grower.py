"""Growing one tree, level by level. Only a new leaf's histograms are counted; its sibling's are what is left."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.learners.boosting.bins import BINS
from bayesml.learners.boosting.forest import FIELDS, Tree, leaf_type, route
from bayesml.learners.boosting.splitting import Rules, best_split
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.memory import require_room
from bayesml.numerics.padding import aligned, aligned_zeros, padded_length
from bayesml.numerics.scalar import add, at, loop, one_kernel, put
from bayesml.numerics.threads import in_parallel

GROUP = 14  # the most features in one pass over the rows, so that their histograms stay in the cache


class Shards:
    """Binned rows, in a stretch for each core."""

    def __init__(self, bins: np.ndarray, count: int) -> None:
        (self.n_features, self.n_rows), groups = bins.shape, -(-len(bins) // GROUP)
        self.spans = [slice(*ends) for ends in itertools.pairwise(np.linspace(0, self.n_rows, count + 1).astype(int))]
        self.length = padded_length(-(-self.n_rows // count)) + 64  # rows a power of two apart collide in the cache
        self.height = groups * -(-self.n_features // groups)
        self.bins = []
        for rows in self.spans:
            padded = aligned_zeros((self.height, self.length), np.uint8)
            padded[: self.n_features, : rows.stop - rows.start] = bins[:, rows]
            self.bins.append(jax.device_put(padded))

    def most_leaves(self, depth: int) -> int:
        return min(2**depth, 2 ** (self.length * len(self.spans) - 1).bit_length())

    def spread(self, values: np.ndarray, padding: float = 0.0) -> list[jax.Array]:
        parts = [aligned(values[rows], self.length) for rows in self.spans]
        for part, rows in zip(parts, self.spans, strict=True):
            part[rows.stop - rows.start :] = padding
        return jax.device_put(parts)

    def gathered(self, parts: Sequence[ArrayLike]) -> np.ndarray:
        pairs = zip(parts, self.spans, strict=True)
        return np.concatenate([np.asarray(part)[..., : rows.stop - rows.start] for part, rows in pairs], -1)

    def each(self, function: Callable[..., Any], *by_shard: Sequence[Any]) -> list[Any]:
        if len(self.spans) == 1:
            return [function(*(parts[0] for parts in by_shard))]
        return in_parallel(lambda parts: jax.block_until_ready(function(*parts)), list(zip(*by_shard, strict=True)))


class Derivatives(NamedTuple):
    gradients: ArrayLike
    curvatures: ArrayLike
    weights: ArrayLike


class _Growth(NamedTuple):
    packed: ArrayLike  # each row's gradient and curvature
    leaves: ArrayLike  # each row's
    histograms: ArrayLike  # (leaves, features, bins), over all shards
    splits: ArrayLike  # (leaves, fields): the one that made each leaf
    gains: ArrayLike
    first_new: ArrayLike
    count: ArrayLike


def grow(
    shards: Shards, rows: Sequence[Derivatives], kinds: np.ndarray, rules: Rules, depth: int
) -> tuple[Tree, list[jax.Array]]:
    """The tree, with each leaf at its posterior mode under a quadratic loss, and each row's leaf."""
    most = shards.most_leaves(depth)
    sizes, settings = (most, min(most, 2 ** (depth - 1)), min(most, 2 ** max(depth - 2, 0))), np.array(rules)
    n_bytes = 8 * BINS * shards.height * len(rows) * 2 * (sizes[1] + sizes[2])
    require_room(n_bytes, f"The histograms of a tree of depth {depth}", "Lower max_depth, or use fewer features.")
    if len(rows) == 1:
        grown = [_grow_alone(shards.bins[0], rows[0], kinds, settings, depth, sizes)]
    else:  # the shards exchange their histograms at each level
        states = shards.each(lambda *own: _open(*own, settings, sizes), shards.bins, rows)
        for level in range(1, depth + 1):
            growths, counted = zip(*states, strict=True)
            step = functools.partial(_close if level == depth else _descend, counted, kinds, settings)
            states = shards.each(step, shards.bins, rows, growths)
        grown = states
    table, sums = np.asarray(grown[0][1]), functools.reduce(np.add, (np.asarray(part[2]) for part in grown))
    count = np.count_nonzero(table[:, -1]) + 1
    splits, (gradients, curvatures) = table[1:count, :-1].astype(np.uint32), sums[:count].T
    values = -gradients / np.maximum(curvatures + rules.precision * rules.curvature_unit, 1e-300)
    gains = table[1:count, -1] * rules.gradient_unit**2 / rules.curvature_unit / 2
    return Tree(splits, gains, values), [part[0] for part in grown]


def _root(bins: ArrayLike, rows: Derivatives, rules: Rules, sizes: tuple[int, ...]) -> _Growth:
    most, parents, _ = sizes
    return _Growth(
        rules.packed(*rows),
        jnp.zeros(bins.shape[1], leaf_type(most)),
        jnp.zeros((parents, len(bins), BINS), np.int64),
        jnp.zeros((most, FIELDS), np.uint32),
        jnp.zeros(most),
        jnp.uint32(0),
        jnp.uint32(1),
    )


def _count(bins: ArrayLike, growth: _Growth, most_new: int) -> ArrayLike:
    """The histograms of the new leaves."""
    (height, length), packed, first_new = bins.shape, growth.packed, growth.first_new
    width = height // -(-height // GROUP)

    def keep(row: ArrayLike, carry: ArrayLike) -> ArrayLike:
        is_wanted = (at(growth.leaves, row) >= first_new) & (at(packed, row) != 0)
        return put(carry[0], row, carry[1]), carry[1] + is_wanted

    none = jnp.zeros(length, np.uint32), jnp.uint32(0)
    members, count = loop(0, length * (growth.count > first_new), keep, none)

    def count_group(group: ArrayLike, histograms: ArrayLike) -> ArrayLike:
        def count_row(place: ArrayLike, histograms: ArrayLike) -> ArrayLike:
            row = at(members, place)
            slot, value = at(growth.leaves, row) - first_new, at(packed, row)
            for feature in range(width):
                histograms = add(histograms, value, slot, group, feature, at(grouped, group, feature, row))
            return histograms

        return loop(0, count, count_row, histograms)

    grouped, empty = bins.reshape(-1, width, length), jnp.zeros((most_new, height // width, width, BINS), np.int64)
    return loop(0, len(grouped), count_group, empty).reshape(most_new, height, BINS)


def _split_leaves(
    bins: ArrayLike, growth: _Growth, counted: Sequence[ArrayLike], kinds: ArrayLike, rules: Rules
) -> _Growth:
    first_new, count = growth.first_new, growth.count

    def absorb(leaf: ArrayLike, histograms: ArrayLike) -> ArrayLike:
        own = sum(at(part, leaf - first_new) for part in counted)
        return put(add(histograms, -own, at(growth.splits, leaf, 0)), own, leaf)

    def split_leaf(leaf: ArrayLike, made: ArrayLike) -> ArrayLike:
        gain, split = best_split(histograms, leaf, kinds, rules)

        def record(new: ArrayLike, made: ArrayLike) -> ArrayLike:
            return put(made[0], split._replace(new_leaf=new).entry, new), put(made[1], gain, new), new + 1

        return loop(made[-1], made[-1] + (gain > 0), record, made)

    def move_rows(new: ArrayLike, leaves: ArrayLike) -> ArrayLike:
        return route(leaves, bins, at(splits, new))

    histograms = loop(first_new, count, absorb, growth.histograms)
    made = growth.splits, growth.gains, count
    splits, gains, total = loop(0, count * (count > first_new), split_leaf, made)
    leaves = loop(count, total, move_rows, growth.leaves)
    return _Growth(growth.packed, leaves, histograms, splits, gains, count, total)


def _finished(growth: _Growth, rows: Derivatives) -> tuple[ArrayLike, ...]:
    """Each row's leaf, the splits with their gains, and each leaf's sums without rounding."""

    def add_row(row: ArrayLike, sums: ArrayLike) -> ArrayLike:
        (gradient, curvature, weight), leaf = (at(part, row) for part in rows), at(growth.leaves, row)
        return add(sums[0], weight * gradient, leaf), add(sums[1], weight * curvature, leaf)

    sums = loop(0, len(growth.leaves), add_row, (jnp.zeros(len(growth.gains)),) * 2)
    return growth.leaves, jnp.column_stack([growth.splits, growth.gains]), jnp.stack(sums, 1)


@functools.partial(one_kernel, static_argnums=5)
def _grow_alone(
    bins: ArrayLike, rows: ArrayLike, kinds: ArrayLike, settings: ArrayLike, depth: int, sizes: Any
) -> ArrayLike:
    def descend(_: ArrayLike, growth: _Growth) -> _Growth:
        return _split_leaves(bins, growth, [_count(bins, growth, sizes[2])], kinds, rules)

    rules = Rules(*settings)
    return _finished(loop(0, depth, descend, _root(bins, rows, rules, sizes)), rows)


@functools.partial(one_kernel, static_argnums=3)
def _open(bins: ArrayLike, rows: ArrayLike, settings: ArrayLike, sizes: Any) -> ArrayLike:
    growth = _root(bins, rows, Rules(*settings), sizes)
    return growth, _count(bins, growth, sizes[2])


@functools.partial(one_kernel, donate_argnums=5)
def _descend(
    counted: Any, kinds: ArrayLike, settings: ArrayLike, bins: ArrayLike, _: ArrayLike, growth: _Growth
) -> ArrayLike:
    growth = _split_leaves(bins, growth, counted, kinds, Rules(*settings))
    return growth, _count(bins, growth, len(counted[0]))


@one_kernel
def _close(
    counted: Any, kinds: ArrayLike, settings: ArrayLike, bins: ArrayLike, rows: ArrayLike, growth: _Growth
) -> ArrayLike:
    return _finished(_split_leaves(bins, growth, counted, kinds, Rules(*settings)), rows)
