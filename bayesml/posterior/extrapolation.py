"""Whether draws of the parameters are all that a prediction needs.

A posterior keeps no training rows, and predicts by p(y' | y) = ∫ p(y' | θ) p(θ | y) dθ, with each new level's value
appended to θ from its prior. That is right only if new rows are independent of the training rows given θ, and new
levels are exchangeable with the known ones. A likelihood is any code, so both are tested by running it on a draw.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.blanks import plain_rows
from bayesml.data.columns import Column
from bayesml.data.schema import Unseen
from bayesml.data.table import Rows, Table, table_of, take_rows, traceable
from bayesml.distributions import Distribution
from bayesml.errors import listing
from bayesml.numerics.padding import padded_blocks
from bayesml.numerics.tracing import call_compiled, trace
from bayesml.posterior.draws import Draws
from bayesml.posterior.representation import Arrays, Context
from bayesml.posterior.unseen import LevelKeys, make_room, with_unseen_levels

ROWS_AT_ONCE = 2048  # enough that the arithmetic outweighs the call
SAME_TO_ROUNDING = 1e-9  # relative; two compilations of one formula may order their sums differently
# Of the difference between two draws. An adaptive ODE solver takes other steps when its state gains a level.
UNNOTICEABLE = 1e-3
COPIES = 5  # of one row. A likelihood seldom has another axis of this length, which could be taken for the rows.

JOINT_ROWS = (
    "This joint likelihood makes rows depend on each other even when the parameters are known, so a prediction must "
    "condition on the training rows, which a posterior does not keep. Use bm.GaussianProcessRegressor, or declare what "
    "the rows share as a parameter that also covers the points to predict, or give earlier values of y as features."
)


def require_predictable(fitted: Draws, X: Rows, unseen: Unseen, is_replicate: bool) -> None:
    """Refuse a prediction that would ignore what was learned. A replicate is a whole new data set, drawn afresh."""
    context, X = fitted.context, plain_rows(X)
    has_data = context.tally is None or context.tally.rows > 0
    if context.model.rows == "joint" and has_data:
        if not is_replicate and _couples_rows(context, _draw(fitted, 0), X):
            raise ValueError(JOINT_ROWS)
        if isinstance(X, Table):
            _require_whole_series(context, _draw(fitted, 0), X, unseen)
    if unseen and fitted.has_prior:  # without one, `Draws` refuses any new level
        assert isinstance(X, Table)
        blocks = (take_rows(X, rows) for _, rows in padded_blocks(len(X), ROWS_AT_ONCE)) if context.by_row else [X]
        if not all(_levels_are_exchangeable(fitted, block, unseen) for block in blocks):
            columns = " and ".join(f"{name!r} ({listing(levels, 3)})" for name, levels in unseen.items())
            raise ValueError(
                f"X has levels that the training data lacked, in column {columns}. The model computes over all its "
                "levels at once, or uses their order, as a mean or a random walk does, so it cannot be extended to new "
                "ones. To forecast, give the parameter a shape= that covers the future steps too, and index it by a "
                "column of step numbers."
            )


def _draw(fitted: Draws, index: int) -> Arrays:
    return {name: np.asarray(value[index, index]) for name, value in fitted.values.items()}


def _run(context: Context, purpose: Hashable, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, traced once for each purpose and each set of shapes."""
    leaves, structure = jax.tree.flatten(arguments)
    signature = purpose, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    if signature not in context.programs:
        context.programs[signature] = trace(function, *arguments)
    return call_compiled(context.programs[signature], *arguments)


def _arguments(
    context: Context, values: Arrays, X: Table, level_keys: LevelKeys = (), draw: int = 0, labels: Hashable = None
) -> list[np.ndarray]:
    """The arrays that make up the likelihood of these rows. `labels` tells apart tables whose levels are reordered."""

    def likelihood(values: Arrays, X: Table, level_keys: LevelKeys, draw: jax.Array) -> Distribution:
        return context.model.observe(with_unseen_levels(context, values, level_keys, draw), X)

    found = _run(context, ("likelihood", labels), likelihood, values, traceable(X), level_keys, np.uint32(draw))
    return [np.asarray(leaf, float) for leaf in jax.tree.leaves(found)]


def _recoded(X: Table, columns: list[Column], recode: Callable[[Column, np.ndarray], np.ndarray]) -> Table:
    changed = {column.name: recode(column, np.asarray(X.encoded(column.name))) for column in columns}
    return replace(X, arrays=tuple(changed.get(name, array) for name, array in zip(X.names, X.arrays, strict=True)))


def _n_levels(column: Column) -> int:
    return len(column.levels or ())


def _with_known_levels(context: Context, X: Table) -> Table:
    """The rows with each column's last known level in place of any new one."""
    columns = context.schema.encoded_columns
    leveled = [column for column in columns if column.levels is not None]
    known = _recoded(X, leveled, lambda column, codes: np.minimum(codes, _n_levels(column) - 1))
    return table_of(columns, list(map(np.asarray, known.arrays))) if leveled else X


def _levels_are_exchangeable(fitted: Draws, X: Table, unseen: Unseen) -> bool:
    """Whether no row's likelihood depends on where its level is stored, or on how many others there are."""
    context, values = fitted.context, _draw(fitted, 0)
    columns = [column for column in context.schema.table_columns if column.name in unseen]
    roomy, keys = make_room(context, X, unseen, context.seed)
    room = dict(zip(X.names, roomy.spare, strict=True))
    in_place = _arguments(context, values, roomy, keys)

    def agree(first: list[np.ndarray], second: list[np.ndarray]) -> bool:
        if all(np.array_equal(a, b) for a, b in zip(first, second, strict=True)):  # usual, and needs no second draw
            return True
        other_draw = _arguments(context, _draw(fitted, -1), roomy, keys, draw=1)
        with np.errstate(invalid="ignore"):  # a logit may be infinite
            gaps = [np.abs(a - b) for a, b in zip(in_place, other_draw, strict=True)]
        allowances = [UNNOTICEABLE * gap.max(where=np.isfinite(gap), initial=0) for gap in gaps]
        return all(
            a.shape == b.shape and np.allclose(a, b, SAME_TO_ROUNDING, allowance, equal_nan=True)
            for a, b, allowance in zip(first, second, allowances, strict=True)
        )

    def next_spare(column: Column, codes: np.ndarray) -> np.ndarray:
        known = _n_levels(column)
        return np.where(codes < known, codes, known + (codes - known + 1) % room[column.name])

    moved_keys = tuple(None if own is None else np.roll(own, 1, 0) for own in keys)
    if not agree(in_place, _arguments(context, values, _recoded(roomy, columns, next_spare), moved_keys)):
        return False
    known = _with_known_levels(context, X)
    swapped_values, swapped = _with_levels_swapped(context, values, known, columns)
    lengthened = _arguments(context, swapped_values, replace(swapped, spare=roomy.spare), keys, labels=tuple(unseen))
    return agree(_arguments(context, values, known), lengthened)


def _with_levels_swapped(context: Context, values: Arrays, X: Table, columns: list[Column]) -> tuple[Arrays, Table]:
    """The same draw and rows, with each group's second and last levels in each other's places.

    The first level stays, since a model may measure the others against it.
    """
    groups = [column for column in columns if column.is_group and _n_levels(column) > 2]
    orders = {column.name: np.r_[0, _n_levels(column) - 1, 2 : _n_levels(column) - 1, 1] for column in groups}
    values = dict(values)
    for name, parameter in context.layout.parameters.items():
        for place, axis in enumerate(parameter.axes):
            if axis in orders:
                values[name] = values[name].take(orders[axis], place)

    def relabelled(column: Column) -> Column:
        first, second, *middle, last = column.levels or ()
        return replace(column, levels=(first, last, *middle, second))

    described = tuple(relabelled(one) if one.name in orders else one for one in context.schema.encoded_columns)
    arrays = _recoded(X, groups, lambda column, codes: orders[column.name][codes]).arrays
    return values, table_of(described, list(map(np.asarray, arrays)))


def _require_whole_series(context: Context, values: Arrays, X: Table, unseen: Unseen) -> None:
    """A series with a level for each training row, which it carries from row to row, must be given from its start."""
    for column in context.schema.table_columns:
        count = _n_levels(column)
        if not (column.is_group and context.tally and context.tally.rows == count > 1):
            continue
        present = np.unique(np.minimum(X.encoded(column.name), count))
        if present[-1] >= len(present) and _carries_over(context, values, X, column):
            raise ValueError(
                f"This joint model carries the value of each level of {column.name!r} on to later rows, and X leaves "
                "out some of the earlier levels. Pass the training rows first, and then one row for every later step."
            )


def _carries_over(context: Context, values: Arrays, X: Table, column: Column) -> bool:
    """Whether the likelihood of the last of some rows changes with the level of the rows before it."""

    def last_row(earlier_code: int) -> Iterator[np.ndarray]:
        codes = np.append(np.full(COPIES - 1, earlier_code), 1)
        rows = _recoded(take_rows(X, np.zeros(COPIES, int)), [column], lambda *_: codes)
        arguments = _arguments(context, values, _with_known_levels(context, rows))
        return (leaf[-1] for leaf in arguments if leaf.shape[:1] == (COPIES,))

    with contextlib.suppress(ValueError):  # a model that is tied to the number of rows takes no other series
        pairs = zip(last_row(0), last_row(1), strict=True)
        return not all(np.allclose(a, b, SAME_TO_ROUNDING, 0, equal_nan=True) for a, b in pairs)
    return False


def _couples_rows(context: Context, values: Arrays, X: Rows) -> bool:
    """Whether rows depend on each other given the parameters.

    The rows asked for may be one, or far apart. So copies of one row are tried too, which any kernel correlates.
    """
    if isinstance(X, Table):
        X = _with_known_levels(context, X)
    test = functools.partial(_run, context, "coupling", functools.partial(_has_mixed_derivative, context), values)
    with contextlib.suppress(ValueError):  # it fails for a model that is tied to the number of rows
        if test(traceable(take_rows(X, np.zeros(COPIES, int)))):
            return True
    return bool(test(traceable(X)))


def _has_mixed_derivative(context: Context, values: Arrays, X: Any) -> jax.Array:
    """Whether ∂² log p / ∂yᵢ ∂yⱼ is other than zero for an even row i and an odd row j. Independent rows give zero."""
    likelihood, row_shape = context.model.observe(values, X), context.y_row_shape
    shape, is_vector = likelihood.value_shape, likelihood.support.event_ndim > 0
    if not is_vector and type(likelihood).__module__.startswith("bayesml."):
        return jnp.array(False)  # these densities are taken entry by entry
    n_rows = COPIES if X is None else X.shape[0]
    # Several curves at the same points may be laid out as (curves, rows of X).
    axis = -1 if is_vector and shape[-1:] == (n_rows,) and shape[:-1] != (n_rows,) else 0
    if axis == 0 and len(shape) <= len(row_shape):
        shape = (n_rows, *row_shape)
    is_odd = jnp.indices(shape)[axis] % 2 == 1
    slopes = jax.grad(lambda y: jnp.sum(likelihood.log_density(y)))
    y = jnp.full(shape, 1 / 2)  # inside the usual supports
    mixed = jnp.where(is_odd, jax.grad(lambda y: jnp.sum(jnp.where(is_odd, 0, slopes(y))))(y), 0)
    # NaN comes of a singular covariance, or for a scalar distribution of a `y` outside its support.
    return jnp.any(mixed != 0) if is_vector else jnp.any(jnp.abs(mixed) > 0)
