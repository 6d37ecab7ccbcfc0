"""Reading data for a declared model: the columns that it uses, and no others."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesml.data.columns import Column, holds_numbers
from bayesml.data.dataset import Dataset, read_dataset
from bayesml.data.outcomes import count_targets, has_names, outcome_columns, side_by_side
from bayesml.data.schema import Uses
from bayesml.data.source import Source, read_source
from bayesml.data.table import Reads, Table, table_of, traceable
from bayesml.distributions import Censored
from bayesml.distributions.outcomes import Outcomes, parts_of
from bayesml.errors import listing
from bayesml.inference.problem import LearnsSchema
from bayesml.model import Model, ReadsData
from bayesml.numerics.indices import misused_indices
from bayesml.numerics.precision import float64
from bayesml.numerics.tracing import trace
from bayesml.parameters import Layout


def declared_for(model: Model, X: Any, y: Any, sample_weight: Any, labels: bool = False) -> tuple[Model, Dataset]:
    """The model as it is for these data, which only a formula's changes, and the data as it reads them."""
    if isinstance(model.likelihood, ReadsData):
        return model.likelihood.declare(model, X, y, sample_weight, labels)
    if has_names(y) and not labels:
        return model, _read_named_outcomes(model, X, y, sample_weight)
    return model, read_for(model, X, y, sample_weight, labels)


def _read_named_outcomes(model: Model, X: Any, y: Any, sample_weight: Any) -> Dataset:
    """Read a dict or a frame as `y`. Only the likelihood can say if it is several outcomes, or one of vectors."""
    data = read_for(model, X, np.zeros(count_targets(y)), sample_weight) if not model.names_classes else None
    likelihood = model.outline(data.axes, data.X) if data else None
    if not (data and isinstance(likelihood, Outcomes)):
        if isinstance(y, Mapping):
            raise ValueError(f"y names the outcomes {listing(y)}, so the likelihood must give a dict with those keys.")
        return read_for(model, X, y, sample_weight)
    columns, kept = outcome_columns(y, likelihood.parts), slice(None) if data.kept is None else data.kept
    return replace(data, schema=replace(data.schema, outcomes=tuple(map(str, columns))), y=side_by_side(columns)[kept])


def read_for(model: Model, X: Any, y: Any, sample_weight: Any, labels: bool = False) -> Dataset:
    """Read the model's `per` columns as groups, then its features, and the columns that its likelihood names."""
    is_joint = model.rows == "joint"
    if is_joint and sample_weight is not None:
        raise ValueError('A model with rows="joint" takes no sample_weight, since its rows are not separate terms.')
    labels = labels or (model.names_classes and y is not None)
    listed = None if isinstance(model.features, str) else model.features
    if isinstance(model.likelihood, LearnsSchema):
        if listed is not None:
            raise ValueError("This likelihood chooses its own columns. Leave features= out.")
        return read_dataset(X, y, sample_weight, labels=labels, learn_schema=model.likelihood.learn_schema)
    source, groups = read_source(X), model.groups({})
    names = list(source.cells or ())
    sweeps_all = bool(names) and listed is None and (model.features is not None or model.names_features({}))

    def read(named: set[Hashable]) -> Dataset:
        features = [name for name in names if name not in groups] if sweeps_all else listed or ()
        uses = Uses(groups, features, named)
        return read_dataset(source, y, sample_weight, uses=uses, labels=labels, ragged=is_joint)

    while True:  # an entry may be impossible to evaluate until the true sizes of earlier groups are known
        data = read(set())
        if found := [name for name in model.groups(data.axes) if name not in groups]:
            groups += found
            continue
        if source.cells is None:
            return data
        reads, error = _survey(model, data, source)
        if sweeps_all or listed is not None:
            break
        if not (reads.is_swept or (error and y is None) or model.names_features(data.axes)):
            break
        sweeps_all = True
    if error and y is not None:  # a fit to no observations does not run the likelihood
        raise error
    if reads.is_swept and model.features is None:
        _refuse_ambiguous(data, reads.named)
    named = (reads.named | reads.sought).intersection(names)
    data = data if named <= set(data.table.names) else read(named)
    return replace(data, schema=replace(data.schema, flags=_flag_columns(model, data))) if reads.is_censored else data


@float64
def _flag_columns(model: Model, data: Dataset) -> tuple[Hashable, ...]:
    """The columns on which only the flags of a `Censored` likelihood depend."""
    parameters, table = Layout.of(model.prior, data.axes).parameters, traceable(replace(data.table, lacks_flags=True))
    values = {name: jax.ShapeDtypeStruct(parameter.shape, float) for name, parameter in parameters.items()}
    used = trace(model.observe, values, table).code.used_arguments
    uses = jax.tree.unflatten(jax.tree.structure((values, table)), used)[1]
    by_column = itertools.zip_longest(data.schema.table_columns, uses.arrays, uses.level_values)
    return tuple(column.name for column, *used in by_column if not (any(used) or column.is_group))


@float64
def _survey(model: Model, data: Dataset, source: Source) -> tuple[Reads, ValueError | None]:
    """Trace the likelihood on all the source's columns. Gives what it asked of them, and what went wrong."""
    reads, errors = Reads(), []

    def observe(values: dict[str, jax.Array], X: Table) -> None:
        try:
            reads.is_censored = any(isinstance(part, Censored) for part in parts_of(model.observe(values, X)))
        except ValueError as error:  # carried around JAX, which would keep the arrays of an abandoned trace
            errors.append(error)

    try:
        parameters = Layout.of(model.prior, data.axes).parameters
    except ValueError as error:
        return reads, error
    values = {name: jax.ShapeDtypeStruct(parameter.shape, float) for name, parameter in parameters.items()}
    misused = misused_indices(observe, values, traceable(_with_stand_ins(data, source).recording(reads)))
    if misused and not errors:
        name = min(misused)
        return reads, ValueError(
            f"A prior is per={name}, so JAX's functions get that column as codes to index by, and the likelihood "
            f"computes with them. Use X[{name}].values for its numbers, as in jnp.log(X[{name}].values), an "
            f"operator such as == to compare it, or X[{name}].codes for each row's place among its levels."
        )
    return reads, errors.pop() if errors else None


def _with_stand_ins(data: Dataset, source: Source) -> Table:
    """The data's table, with zeros of the right shape and type for the columns that have not been read."""
    columns, arrays = list(data.schema.table_columns), [np.asarray(array) for array in data.table.arrays]
    known = set(data.table.names)
    for name, cells in (source.cells or {}).items():
        if name not in known:
            is_levels = name in source.categorical or not holds_numbers(cells)
            shape = (data.n_rows, *cells.shape[1:]) if data.kept is not None and cells.ndim else cells.shape
            dtype = int if is_levels or cells.dtype.kind in "iu" else bool if cells.dtype == bool else float
            column = Column(name, is_feature=False)
            columns.append(replace(column, levels=(), shows_values=True) if is_levels else column)
            arrays.append(np.broadcast_to(np.zeros((), dtype), shape))
    lacks_rows = data.table.empty_rows is not None
    return table_of(tuple(columns), arrays, n_rows=len(data.table) if lacks_rows else None)


def _refuse_ambiguous(data: Dataset, named: set[Hashable]) -> None:
    """Refuse a column that is both read by name and swept into `X @ w`, as an exposure or an event flag would be."""
    features = [column.name for column in data.schema.table_columns if column.makes_features]
    if both := [name for name in features if name in named]:
        others = listing((name for name in features if name not in named), 20)
        raise ValueError(
            f"The likelihood reads {listing(both)} by name, and X @ w would give that a weight too. Say which columns "
            f'are features: Model(..., features=[{others}]) leaves it out, and features="all" keeps it in.'
        )
