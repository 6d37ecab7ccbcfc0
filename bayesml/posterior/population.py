"""Predictions for a typical group: every parameter that has a value for each level is put at its prior's centre.

For the usual effects, which are Normal about zero, that sets them to zero. It is not an average over the groups: under
a link the two differ.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.schema import Schema
from bayesml.data.source import Source
from bayesml.distributions import Distribution, Flat
from bayesml.distributions.supports import Shape
from bayesml.errors import blaming
from bayesml.model import Model
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.precision import to_numpy
from bayesml.numerics.tracing import call_compiled, trace
from bayesml.parameters import Values
from bayesml.posterior.representation import Arrays, Context

ANY_LEVEL, ANY_DATE = "(any group)", np.datetime64("0001-01-01")  # stand in for a column of groups that is left out


class _PointMass(Distribution):
    """All the probability at one value."""

    value: ArrayLike

    def log_density(self, value: ArrayLike) -> jax.Array:
        return jnp.where(value == self.value, 0.0, -jnp.inf)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jnp.broadcast_to(self.value, shape)


@dataclass(frozen=True, eq=False)
class _AtCentre:
    """An entry of a prior, with no spread left."""

    entry: Any

    def __call__(self, p: Values) -> _PointMass:
        prior = self.entry(p) if callable(self.entry) else self.entry
        if isinstance(prior, Flat):
            raise ValueError("its prior is flat, so no group is typical.")
        has_median = "loc" in prior.arguments and not prior.support.event_ndim  # a LogNormal's effect is then 1
        return _PointMass(prior.quantile(0.5) if has_median else prior.mean)


def at_centre(context: Context, draws: Arrays) -> tuple[Context, Arrays]:
    """The model, and its draws as (chain, draw, ...), with every group at the centre, new ones included."""
    model, parameters = context.model, context.layout.parameters
    groups = {column.name for column in context.schema.table_columns if column.is_group}
    effects = [name for name, one in parameters.items() if one.free_shape is not None and groups.intersection(one.axes)]
    prior = {name: _AtCentre(entry) if name in effects else entry for name, entry in model.prior.items()}

    def centred(draw: Mapping[str, Array]) -> dict[str, ArrayLike]:
        values = Values(model.known)
        for name, parameter in parameters.items():
            with blaming(f"Finding {name!r} for groups=False"):
                if name in effects:
                    values[name] = jnp.broadcast_to(prior[name](Values(values)).value, parameter.shape)
                else:
                    values[name] = model.prior[name](Values(values)) if parameter.free_shape is None else draw[name]
        return {name: values[name] for name in draws}

    found = to_numpy(call_compiled(trace(jax.vmap(jax.vmap(centred)), draws), draws))
    return replace(context, model=Model(prior, model.likelihood, rows=model.rows, features=model.features)), found


def with_any_groups(schema: Schema, source: Source) -> Source:
    """The source, with a level that the fit has not seen in each column of groups that it lacks."""
    if source.cells is None and source.matrix is None:
        source = Source({})
    if source.cells is None or source.positional:
        return source
    lacking: list[Hashable] = [name for name in schema.grouping_columns if name not in source.cells]
    dates = schema.as_given.times or ()
    n_rows = next((len(cells) for cells in source.cells.values() if cells.ndim), 1)
    filled = {
        name: np.full(n_rows, ANY_DATE) if name in dates else np.full(n_rows, ANY_LEVEL, object) for name in lacking
    }
    return source._replace(cells=source.cells | filled)
