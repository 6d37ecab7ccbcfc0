"""Levels first met in prediction. Each gets a value from its prior, once for each draw.

The random numbers depend on the level's value and not on its place, so a row is predicted the same in any batch.
"""

import dataclasses
import hashlib
from collections.abc import Hashable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.schema import FEATURES, Unseen
from bayesml.data.table import Rows, Table
from bayesml.distributions import Distribution
from bayesml.errors import NoEstimateError, blaming, listing
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.keys import wrap_key
from bayesml.numerics.padding import padded_size
from bayesml.parameters import Values
from bayesml.posterior.representation import Context

# For each column of the schema, None or the data of one random key for each spare level.
LevelKeys = tuple[Array | None, ...]


def make_room[SomeRows: Rows](context: Context, X: SomeRows, unseen: Unseen, seed: int) -> tuple[SomeRows, LevelKeys]:
    """Number the unseen levels of these rows from the first spare code on, and give each its key."""
    if not unseen:
        return X, ()
    assert isinstance(X, Table)
    columns = context.schema.table_columns
    arrays, spare = list(X.arrays), list(X.spare)
    level_keys: list[np.ndarray | None] = [None] * len(columns)
    for number, column in enumerate(columns):
        if column.name in unseen:
            codes, known = np.array(arrays[number]), len(column.levels or ())
            new, places = np.unique(codes[codes >= known], return_inverse=True)
            codes[codes >= known] = known + places
            room = padded_size(len(new))
            arrays[number], spare[number] = codes, room
            names = [repr((seed, column.name, unseen[column.name][code - known])) for code in new]
            digests = b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in names)
            level_keys[number] = np.frombuffer(digests.ljust(8 * room, b"\0"), "<u4").reshape(-1, 2)
    return dataclasses.replace(X, arrays=tuple(arrays), spare=tuple(spare)), tuple(level_keys)


def no_prior_for(column: Hashable, levels: tuple[Hashable, ...]) -> NoEstimateError:
    """The error for new levels in a fit that has no prior to draw them from."""
    return NoEstimateError(
        f"Column {column!r} has levels that the training data lacked ({listing(levels)}), and this fit has no prior "
        "to predict them from. Fit under a proper prior, with any method but the MLE, or drop these rows."
    )


def with_unseen_levels(
    context: Context, values: Mapping[str, ArrayLike], level_keys: LevelKeys, draw: ArrayLike
) -> Values:
    """One draw of the parameters, lengthened along each axis that has spare levels."""
    if not level_keys:
        return Values(values)
    pairs = zip(context.schema.table_columns, level_keys, strict=True)
    columns = [(column, keys) for column, keys in pairs if keys is not None]
    grown = Values(context.model.known)
    for number, (name, parameter) in enumerate(context.layout.parameters.items()):
        entry = context.model.prior[name]
        with blaming(f"Drawing {name!r} for levels that the training data lacked"):
            if parameter.free_shape is None:  # a computed quantity
                grown[name] = entry(Values(grown))
                continue
            value = jnp.asarray(values[name])
            for column, keys in columns:
                axis = column.name if column.is_group else FEATURES
                if axis in parameter.axes:
                    like = None if column.is_group else context.schema.level_features[column.name].start
                    own_keys = jax.vmap(_key_for, (0, None, None))(keys, number, draw)
                    prior = entry(Values(grown)) if callable(entry) else entry
                    value = _lengthened(value, parameter.axes.index(axis), parameter.shape, prior, own_keys, like)
        grown[name] = value
    return grown


def _key_for(level_key: Array, parameter: int, draw: ArrayLike) -> jax.Array:
    return jax.random.fold_in(jax.random.fold_in(wrap_key(level_key), parameter), draw)


def _lengthened(
    value: jax.Array, axis: int, fitted_shape: tuple[int, ...], prior: Distribution, keys: jax.Array, like: int | None
) -> jax.Array:
    """Append one draw for each key. A prior stated feature by feature lends the arguments of the feature `like`."""
    if axis >= value.ndim - prior.support.event_ndim:
        raise ValueError(f"its prior, {type(prior).__name__}, is over all the features together.")
    from_end = value.ndim - axis
    varies = len(prior.value_shape) >= from_end and prior.value_shape[-from_end] > 1
    length = prior.value_shape[-from_end] if varies else 0
    if length == fitted_shape[axis] and like is None:
        raise ValueError("its prior is stated level by level. Move what differs between levels into the likelihood.")

    def draw(key: jax.Array, place: jax.Array) -> jax.Array:
        def pick(leaf: jax.Array) -> jax.Array:
            if not varies or jnp.ndim(leaf) < from_end or leaf.shape[-from_end] != length:
                return leaf
            start = like if like is not None and length == fitted_shape[axis] else place
            return jax.lax.dynamic_slice_in_dim(leaf, start, 1, leaf.ndim - from_end)

        shape = (*value.shape[:axis], 1, *value.shape[axis + 1 :])
        return jax.tree.map(pick, prior).sample(key, shape).squeeze(axis)

    places = value.shape[axis] + jnp.arange(len(keys))
    return jnp.concatenate([value, jax.vmap(draw, out_axes=axis)(keys, places)], axis)
