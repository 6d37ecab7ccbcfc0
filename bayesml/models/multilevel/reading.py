"""A formula meets its data: its columns are read, and the rules of its prior become numbers."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesml import distributions as d
from bayesml.data.columns import Column, categories_of, cells_of, holds_numbers, levels_in
from bayesml.data.dataset import Dataset, read_dataset
from bayesml.data.labels import labels_of, one_column
from bayesml.data.schema import Schema
from bayesml.data.source import Source, read_source
from bayesml.errors import listing
from bayesml.model import Model
from bayesml.models.multilevel.defaults import Default, defaults_for
from bayesml.models.multilevel.expressions import require_columns, require_filled
from bayesml.models.multilevel.formula import Formula
from bayesml.models.multilevel.identification import require_identified
from bayesml.models.multilevel.outcome import Outcome
from bayesml.models.multilevel.predictor import LinearPredictor
from bayesml.models.multilevel.priors import Rule, Shaped, with_shape
from bayesml.models.multilevel.schema import FormulaSchema
from bayesml.numerics.precision import float64


@float64
def declare(model: Model, formula: Formula, X: Any, y: Any, sample_weight: Any, labels: bool) -> tuple[Model, Dataset]:
    """The model with numbers for its rules, and its data. One that has met data before keeps its coding."""
    if model.features is not None or model.rows != "independent":
        raise ValueError(
            "A formula chooses its own columns, and its rows are independent. Leave features= and rows= out."
        )
    source = read_source(X).by_column()
    raw = _raw_schema(formula, source)
    cells, is_prior = raw.named_cells(source), y is None
    if is_prior and sample_weight is not None:
        raise ValueError("sample_weight needs y.")
    require_filled(cells)
    n_rows = max((len(column) for column in (cells or source.cells or {}).values() if column.ndim), default=1)
    if is_prior and formula.left and set(formula.left_columns) <= set(source.cells or ()):
        y = formula.left_side(X)  # it gives the prior its units
    data, outcome = Dataset(Schema(), None, None), formula.outcome
    if y is not None:
        data, outcome = _read_outcome(outcome, Source(cells), y, sample_weight, labels)
        kept, n_rows = slice(None) if data.kept is None else data.kept, data.n_rows
        cells = {name: column[kept] for name, column in cells.items()}
    elif outcome.is_ordered:
        raise ValueError("An ordered outcome needs y, or its column in X, to know the classes.")
    if not n_rows:
        raise ValueError("X has no rows.")
    used, weights = Source(cells, source.categorical), data.row_weights if data.n_rows else np.ones(n_rows)
    predictors = formula.predictors or tuple(
        LinearPredictor.learn(prefix, side, used, weights, has_cutpoints=outcome.is_ordered and not prefix)
        for prefix, side in formula.sides.items()
    )
    formula = replace(formula, outcome=outcome, predictors=predictors)
    schema, table = FormulaSchema.of(raw, predictors, formula.passed_on, used, n_rows)
    if not (labels or outcome.is_ordered):  # predictions are then of one number, as for 0 and 1
        schema, data = replace(schema, labels=data.classes), replace(data, classes=None)
    data = replace(data, schema=schema, X=table)
    _require_valid_rows(formula, data)
    if not is_prior:
        require_identified(formula, data, {name for name, entry in model.prior.items() if isinstance(entry, Rule)})
    return Model(_with_numbers(model, formula, data), formula), replace(data, y=None) if is_prior else data


def _raw_schema(formula: Formula, source: Source) -> Schema:
    """The user's columns that the right sides read."""
    if source.cells is None:
        raise ValueError("A formula needs X as a data frame or a dict of columns.")
    in_terms = [name for side in formula.sides.values() for name in side.columns]
    names = dict.fromkeys([*in_terms, *formula.passed_on.values()])
    require_columns(names, source.cells)
    if wide := [name for name in names if source.cells[name].ndim > 1]:
        raise ValueError(
            f"Column {wide[0]!r} has shape {source.cells[wide[0]].shape}. A formula takes one value a row."
        )
    flags = (formula.censored,) if formula.censored and formula.censored not in in_terms else ()
    times = tuple(name for name in source.times if name in names)
    return Schema(
        tuple(map(Column, names)), None, source.positional, times=times, given=tuple(source.cells), flags=flags
    )


def _read_outcome(
    outcome: Outcome, source: Source, y: Any, sample_weight: Any, labels: bool
) -> tuple[Dataset, Outcome]:
    """`y` and the weights. Classes are in their declared order, except that a classifier's are sorted."""
    cells = one_column(np.atleast_1d(cells_of(y)))
    require_filled({"y": cells})
    for name, column in (source.cells or {}).items():
        if len(column) != len(cells):
            raise ValueError(f"Column {name!r} has {len(column)} rows but y has {len(cells)}.")
    categories = categories_of(y)
    is_binary = outcome.source is d.Bernoulli
    is_zero_or_one = is_binary and categories is None and holds_numbers(cells) and set(levels_in(cells)) <= {0, 1}
    if not (labels or outcome.is_ordered or (is_binary and not is_zero_or_one)):
        return read_dataset(None, cells, sample_weight), replace(outcome, ranks=None)
    data = read_dataset(None, y if np.ndim(y) == 1 else cells, sample_weight, labels=True)
    assert data.classes is not None
    classes = labels_of(data.classes)
    if is_binary and len(classes) != 2:
        raise ValueError(f"Bernoulli takes two values, but y has {len(classes)}: {listing(classes)}.")
    has_order = categories is not None and len(categories) > 0 and getattr(getattr(y, "dtype", None), "ordered", True)
    if outcome.is_ordered and not has_order and not all(isinstance(label, int) for label in classes):
        raise ValueError(
            f"OrderedLogistic needs the order of y's values ({listing(classes)}). Give whole numbers, or an ordered "
            "categorical, as from pd.Categorical(y, categories=[...], ordered=True)."
        )
    declared = levels_in(cells_of(data.classes), () if categories is None else categories)
    ranks = np.array([declared.index(level) for level in levels_in(cells_of(data.classes))])
    if labels or (ranks == np.arange(len(ranks))).all():
        return data, replace(outcome, ranks=None if (np.diff(ranks) > 0).all() else tuple(ranks.tolist()))
    in_order = replace(data, y=1.0 * ranks[data.targets.astype(int)], classes=data.classes[np.argsort(ranks)])
    return in_order, replace(outcome, ranks=None)


def _require_valid_rows(formula: Formula, data: Dataset) -> None:
    """Refuse counts of trials, flags and outcomes that the likelihood does not take."""

    def require(is_valid: np.ndarray, what: str, values: Any, rule: str) -> None:
        if not is_valid.all():
            row = int(np.argmin(is_valid))
            raise ValueError(f"{what} is {values[row]:g} in row {data.row_number(row)}, but {rule}.")

    by_row = formula.by_row(data.table)
    if (trials := by_row.get("trials")) is not None:
        require((trials >= 0) & (trials % 1 == 0), f"trials={formula.trials!r}", trials, "it must be a count")
    if (flags := by_row.get("censored")) is not None:
        rule = 'it must be true or false (1 or 0). Make such a column first, as in df["status"] == 1'
        require((flags == 0) | (flags == 1), f"censored={formula.censored!r}", flags, rule)
    if data.y is not None and (limits := formula.outcome.limits):
        is_valid = limits.holds(data.y, trials) | ((data.y == 0) & (formula.outcome.zeros is not None))
        require(is_valid, "y", data.y, f"{formula.outcome.source.__name__} takes {limits.wording}")


def _with_numbers(model: Model, formula: Formula, data: Dataset) -> dict[str, Any]:
    """The prior: any further entries of the user's, then the formula's own, each by default or in the data's shape."""
    given = {name: entry for name, entry in model.prior.items() if not isinstance(entry, Rule)}
    defaults = defaults_for(formula, data)
    prior = {name: entry for name, entry in given.items() if name not in defaults}
    if prior and not any(map(callable, given.values())):
        raise ValueError(
            f"prior names {listing(prior)}, but with these data the parameters are {listing(defaults, 20)}."
        )
    for name, default in defaults.items():
        prior[name] = _fitted(name, given[name], default, data) if name in given else default.prior
    return prior


def _fitted(name: str, entry: Any, default: Default, data: Dataset) -> Any:
    """A user's entry, in the shape of its parameter."""
    if type(entry) is type(default.prior) and callable(entry):  # ours, from an earlier fit
        return entry
    if callable(entry):
        return entry if isinstance(entry, Shaped) else Shaped(entry, default.shape, default.per)
    if not isinstance(entry, d.Distribution):
        axes = [*filter(None, [default.per]), *default.shape]
        shape = tuple(len(data.axes[axis]) if isinstance(axis, str) else axis for axis in axes)
        try:
            known = np.broadcast_to(np.asarray(entry, float), shape)
        except TypeError, ValueError:
            raise ValueError(f"The prior of {name!r} must be a distribution, or numbers of shape {shape}.") from None
        if default.is_positive and not (known > 0).all():
            raise ValueError(f"{name!r} must be positive; got {entry!r}.")
        return known.copy() if shape else float(known)
    if default.is_positive and np.min(entry.support.bounds[0]) < 0:
        raise ValueError(f"{name!r} is positive, so it needs a prior such as HalfNormal or Gamma; got {entry!r}.")
    if name == "cutpoints" and not entry.support.event_ndim:
        entry = d.Ordered(entry)
    return with_shape(entry, default.shape, default.per)
