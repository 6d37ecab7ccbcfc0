"""A posterior in ArviZ's form."""

from collections.abc import Hashable
from typing import Any

import arviz as az
import numpy as np
import xarray as xr

from bayesml.data.schema import FEATURES, Source, read_source
from bayesml.numerics.precision import float64
from bayesml.posterior.draws import Draws
from bayesml.posterior.predictive import collect
from bayesml.posterior.representation import Arrays, Context, Representation

SAMPLE = ("chain", "draw")


@float64
def to_arviz(fitted: Representation, draws: Arrays, sample_stats: Arrays | None, X: Any, y: Any) -> Any:
    """The draws and the sampler's statistics, and given `y` also the data and their pointwise log likelihood."""
    context, shape = fitted.context, next(iter(draws.values())).shape[:2]
    sample_coords = {dim: np.arange(size) for dim, size in zip(SAMPLE, shape, strict=True)}
    groups = {"posterior": _posterior(context, draws).assign_coords(sample_coords)}
    if sample_stats:
        stats = {name: (SAMPLE, values.copy()) for name, values in sample_stats.items()}
        groups["sample_stats"] = xr.Dataset(stats, sample_coords)
    if y is not None:
        source = read_source(X)
        rows, unseen = context.schema.encode(source, ragged=context.is_ragged)
        targets = context.targets_for(rows, y)
        blocks = (fitted if fitted.predicts_by_draw else Draws(context, draws)).predict(rows, unseen, len(targets))
        pointwise = collect(blocks, lambda mixture, values: mixture.pointwise_log_density(values), targets)
        dim = "row" if len(pointwise) == len(targets) else "all_rows"
        groups["log_likelihood"] = xr.Dataset({"y": ((*SAMPLE, dim), pointwise.T.reshape(*shape, -1))}, sample_coords)
        groups["observed_data"] = xr.Dataset({"y": (_dims("y", targets, len(targets)), targets)})
        if constants := _constants(context, source, len(targets)):
            groups["constant_data"] = constants
    elif X is not None:
        raise ValueError("to_arviz needs y as well as X.")
    result = az.from_dict({})
    for name, dataset in groups.items():
        result[name] = dataset
    return result


def _posterior(context: Context, draws: Arrays) -> xr.Dataset:
    """The draws, with each axis named and labelled."""

    def dim(axis: Hashable) -> str:
        return f"{axis}_level" if axis in draws or axis in SAMPLE else str(axis)

    variables, coords = {}, {}
    for name, parameter in context.layout.parameters.items():
        named = [axis if axis not in parameter.axes[:place] else None for place, axis in enumerate(parameter.axes)]
        dims = [f"{name}_dim_{place}" if axis is None else dim(axis) for place, axis in enumerate(named)]
        for title, axis, size in zip(dims, named, parameter.shape, strict=True):
            coords[title] = np.array(context.layout.axes.get(axis, range(size)))
        variables[name] = (*SAMPLE, *dims), draws[name].copy()
    return xr.Dataset(variables, coords)


def _dims(name: Hashable, values: np.ndarray, n_rows: int) -> list[str]:
    dims = [f"{name}_dim_{place}" for place in range(values.ndim)]
    return ["row", *dims[1:]] if values.shape[:1] == (n_rows,) else dims


def _constants(context: Context, source: Source, n_rows: int) -> xr.Dataset:
    """`X` as it was given. A sparse matrix is left out, since xarray would make it dense."""
    if source.cells is not None:
        cells = {
            str(name): values.astype(str if values.dtype == object else values.dtype)
            for name, values in source.cells.items()
        }
        return xr.Dataset({name: (_dims(name, values, n_rows), values) for name, values in cells.items()})
    if not isinstance(source.matrix, np.ndarray):
        return xr.Dataset()
    if source.matrix.shape == (n_rows, len(context.schema.feature_names)):
        return xr.Dataset({"X": (("row", FEATURES), source.matrix.copy())}, {FEATURES: context.schema.feature_names})
    return xr.Dataset({"X": (_dims("X", source.matrix, n_rows), source.matrix.copy())})
