"""A posterior in ArviZ's form."""

import contextlib
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from bayesml.data.outcomes import count_targets
from bayesml.data.schema import FEATURES
from bayesml.data.source import Source, read_source
from bayesml.data.table import take_rows
from bayesml.distributions import Distribution
from bayesml.numerics.arrays import Array
from bayesml.numerics.keys import random_key
from bayesml.numerics.precision import float64, to_numpy
from bayesml.numerics.tracing import call_compiled, trace
from bayesml.parameters import walk
from bayesml.posterior.mixture import EqualMixture, PredictiveMixture, require_uncensored
from bayesml.posterior.pointwise import TrainingRows, blocks_by_draw, pointwise_log_likelihood, read_training_rows
from bayesml.posterior.predictive import collect
from bayesml.posterior.representation import Arrays, Context, Representation, require_room_for_draws

SAMPLE, ROW = ("chain", "draw"), "row"


@float64
def to_arviz(
    fitted: Representation, draws: Arrays, sample_stats: Arrays | None, X: Any, y: Any, sample_weight: Any
) -> Any:
    """The draws and the sampler's statistics, and given `y` also all that ArviZ's checks of a model need."""
    shape = next(iter(draws.values())).shape[:2]
    groups = {"posterior": _posterior(fitted.context, draws)}
    if sample_stats:
        groups["sample_stats"] = xr.Dataset({name: (SAMPLE, values.copy()) for name, values in sample_stats.items()})
    if y is not None:
        groups |= _data(fitted, draws, read_source(X), y, sample_weight)
        if log_priors := _log_priors(fitted, draws):
            titles = _Namespace(SAMPLE).claim_all(draws)
            groups["log_prior"] = xr.Dataset({titles[name]: (SAMPLE, own) for name, own in log_priors.items()})
    elif X is not None or sample_weight is not None:
        raise ValueError("to_arviz needs y as well as X or sample_weight.")
    coords = {dim: np.arange(size) for dim, size in zip(SAMPLE, shape, strict=True)}
    result = az.from_dict({})
    for name, dataset in groups.items():
        result[name] = dataset.assign_coords(coords) if SAMPLE[0] in dataset.dims else dataset
    return result


class _Namespace:
    """The names in one group, whose variables and dimensions must all differ, and hold no slash."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)

    def claim(self, name: Hashable, suffix: str = "_") -> str:
        """The nearest free name."""
        text = str(name).replace("/", "_")
        while text in self._taken:
            text += suffix
        self._taken.add(text)
        return text

    def claim_all(self, names: Iterable[Hashable]) -> dict[Hashable, str]:
        """A name for each. Those that can stay as they are choose first."""
        in_turn = sorted(names, key=lambda name: not isinstance(name, str) or "/" in name or name in self._taken)
        return {name: self.claim(name) for name in in_turn}


def _variable(name: Hashable, title: str, dims: Iterable[str], values: np.ndarray) -> xr.Variable:
    """A copy of the values, which keeps the user's name as its `long_name` if it must go by another title."""
    return xr.Variable(tuple(dims), values.copy(), {} if title == name else {"long_name": str(name)})


def _ticks(labels: Iterable[Any]) -> np.ndarray:
    """Labels as one array. Several types, which NumPy would coerce to each other, become text."""
    ticks = list(labels)
    kinds = set(map(type, ticks))
    is_plain = kinds <= {int, float} or (len(kinds) == 1 and tuple not in kinds)
    return np.array(ticks if is_plain else [str(tick) for tick in ticks])


def _posterior(context: Context, draws: Arrays) -> xr.Dataset:
    """The draws, with each axis named and labelled."""
    names, parameters = _Namespace(SAMPLE), context.layout.parameters
    titles = names.claim_all(parameters)
    axes = dict.fromkeys(axis for parameter in parameters.values() for axis in parameter.axes if axis is not None)
    axis_titles = {axis: names.claim(axis, "_level") for axis in axes}
    variables, coords = {}, {}
    for name, parameter in parameters.items():
        dims = []
        for place, (axis, size) in enumerate(zip(parameter.axes, parameter.shape, strict=True)):
            is_own = axis is None or axis in parameter.axes[:place]  # a variable cannot have one dimension twice
            dims.append(names.claim(f"{titles[name]}_dim_{place}") if is_own else axis_titles[axis])
            coords[dims[-1]] = _ticks(context.layout.axes.get(axis, range(size)))
        variables[titles[name]] = _variable(name, titles[name], (*SAMPLE, *dims), draws[name])
    return xr.Dataset(variables, coords)


def _data(fitted: Representation, draws: Arrays, source: Source, y: Any, sample_weight: Any) -> dict[str, xr.Dataset]:
    """The groups that need the data. ArviZ knows no weights, so a row of weight 3 appears three times."""
    context = fitted.context
    rows = read_training_rows(context, source, y, sample_weight)
    copies: slice | np.ndarray = slice(None)
    n_rows, chosen = len(rows.y), copies
    if rows.weights is not None:
        remedy = "Use bm.checks.loo, which takes any sample_weight, or export the draws alone with to_arviz()."
        if (rows.weights % 1).any():
            raise ValueError(f"ArviZ has no weights, and rows of fractional weight cannot be repeated. {remedy}")
        require_room_for_draws(int(rows.weights.sum()) * math.prod(next(iter(draws.values())).shape[:2]), remedy)
        copies = np.repeat(np.arange(n_rows), rows.weights.astype(int))
        n_rows, chosen = count_targets(y), rows.kept[copies]
    names = context.schema.outcomes
    titles = _Namespace((ROW, *SAMPLE)).claim_all(names)
    outcomes = {titles[name]: rows.only(name, names) for name in names} or {"y": rows}
    observed = _by_row({title: own.y[copies] for title, own in outcomes.items()}, len(rows.y[copies]))
    groups = {"log_likelihood": xr.Dataset(), "observed_data": observed, "posterior_predictive": xr.Dataset()}
    rng = np.random.default_rng(context.seed)
    for title, own in outcomes.items():
        pointwise = pointwise_log_likelihood(fitted, draws, own)[..., copies]
        dim = ROW if pointwise.shape[-1] == len(observed[title]) else "all_rows"
        groups["log_likelihood"][title] = (*SAMPLE, dim), pointwise
        if rows.weights is not None:  # each copy of a row gets a replicate of its own
            own = own._replace(X=take_rows(own.X, copies), y=own.y[copies])
        with contextlib.suppress(ValueError):  # y may be censored, or its distribution have only a density
            groups["posterior_predictive"][title] = (
                (*SAMPLE, *observed[title].dims),
                _replicates(fitted, draws, own, rng),
            )
    if context.classes is not None:
        groups["observed_data"]["y"].attrs["classes"] = _ticks(context.classes.tolist()).tolist()
    if constants := _constants(context, source, n_rows):
        groups["constant_data"] = constants.isel({ROW: chosen}, missing_dims="ignore")
    return {name: group for name, group in groups.items() if group}


def _replicates(fitted: Representation, draws: Arrays, rows: TrainingRows, rng: np.random.Generator) -> np.ndarray:
    """A new `y` for each row under each draw, as (chain, draw, row, ...)."""

    def sample(mixture: PredictiveMixture) -> Array:
        require_uncensored(mixture)
        return EqualMixture(mixture.components()[0], mixture.shape).sample(random_key(rng))

    values = collect(blocks_by_draw(fitted, draws, rows), sample)
    return np.moveaxis(values, -1, 0).reshape(*next(iter(draws.values())).shape[:2], *values.shape[:-1])


def _log_priors(fitted: Representation, draws: Arrays) -> Arrays:
    """Each parameter's log prior density at each draw.

    Where the draws only report on the parameters, as a factorization's do, that is known for its single numbers alone.
    """
    prior, parameters = fitted.context.model.prior, fitted.context.layout.parameters
    if fitted.predicts_by_draw:
        single = [name for name in draws if not parameters[name].shape and isinstance(prior.get(name), Distribution)]
        prior = {name: prior[name] for name in single}

    def at(draw: Arrays) -> dict[str, jax.Array]:
        terms = {}

        def choose(name: str, distribution: Distribution) -> np.ndarray:
            terms[name] = jnp.sum(distribution.log_density(draw[name]))
            return draw[name]

        walk(prior, choose)
        return terms

    return to_numpy(call_compiled(trace(jax.vmap(jax.vmap(at)), draws), draws))


def _by_row(arrays: Mapping[Hashable, np.ndarray], n_rows: int) -> xr.Dataset:
    """Named arrays, which share the dimension of the rows if their first axis has its length."""
    names, variables = _Namespace((ROW, *SAMPLE)), {}
    titles = names.claim_all(arrays)
    for name, values in arrays.items():
        first = [ROW] if values.shape[:1] == (n_rows,) else []
        dims = first + [names.claim(f"{titles[name]}_dim_{place}") for place in range(len(first), values.ndim)]
        cells = np.vectorize(str, [str])(values) if values.dtype == object else values
        variables[titles[name]] = _variable(name, titles[name], dims, cells)
    return xr.Dataset(variables)


def _constants(context: Context, source: Source, n_rows: int) -> xr.Dataset:
    """`X` as it was given. A sparse matrix is left out, since xarray would make it dense."""
    if source.cells is not None:
        return _by_row(source.cells, n_rows)
    if not isinstance(source.matrix, np.ndarray):
        return xr.Dataset()
    if source.matrix.shape == (n_rows, len(context.schema.feature_names)):
        return xr.Dataset({"X": ((ROW, FEATURES), source.matrix.copy())}, {FEATURES: context.schema.feature_names})
    return _by_row({"X": source.matrix}, n_rows)
