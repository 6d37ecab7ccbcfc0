"""A formula's default priors: as rules before there are data, and as numbers once there are.

All follow one unit, which is the sd of `y` (or of its logarithm) under an identity link, and otherwise about 1.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from bayesml import distributions as d
from bayesml.data.dataset import Dataset
from bayesml.data.schema import FEATURES
from bayesml.models.anchored import AnchoredCutpoints, AnchoredIntercept
from bayesml.models.multilevel.coding import INTERCEPT
from bayesml.models.multilevel.expressions import label_of
from bayesml.models.multilevel.formula import Formula
from bayesml.models.multilevel.identification import unexplained_sds
from bayesml.models.multilevel.outcome import Units
from bayesml.models.multilevel.predictor import LinearPredictor
from bayesml.models.multilevel.priors import Effects, Rule, describe_effects
from bayesml.models.multilevel.syntax import RightSide

WIDTH = 2.5  # in units. No term can explain more than one unit, so this is weak (Gelman et al. 2008).
SD_SHAPE = 2.0  # of a group sd's Gamma: the least whole number that keeps MAP off zero (Chung et al. 2013)
CORRELATION_SHAPE = 2.0  # of the LKJ prior, which likewise keeps MAP off ±1
FURTHER = {
    "df": d.Gamma(2, 0.1),  # Juárez and Steel (2010)
    "concentration": d.LogNormal(1, 3),  # from 0.01 to 1,000 within two sds
}
TYPICAL = {"df": 10.0, "concentration": 2.0}  # where a search starts
TYPICAL_SHARE = 0.5  # of a unit, where the search for a scale starts


class Default(NamedTuple):
    """What the data say of one entry of the prior."""

    prior: Any  # None for an argument of a user's own likelihood, which has no default
    shape: tuple[str | int, ...] = ()
    typical: Any = None  # a value of the right size
    is_positive: bool = False
    per: str | None = None


def rules_for(formula: Formula) -> dict[str, Any]:
    """Every entry that the text implies, in order, with its default."""
    found: dict[str, Any] = {}
    for prefix, side in formula.sides.items():
        if side.fixed.products:
            found[f"{prefix}coef"] = Rule(f"Normal(0, {WIDTH} units / the column's sd, given the other columns)")
        if side.fixed.has_intercept and not (formula.outcome.is_ordered and not prefix):
            found[prefix + INTERCEPT] = Rule(f"Normal(a typical {prefix}f, {WIDTH} units) at the centre of the data")
    by_name = {"noise": "Exponential with a mean of 1 unit", "cutpoints": f"Ordered(Normal(0, {WIDTH})), centred"}
    for name in formula.outcome.parameters:
        found[name] = Rule(by_name[name]) if name in by_name else FURTHER.get(name)
    for prefix, side in formula.sides.items():
        found |= _group_rules(prefix, side)
    return found


def _group_rules(prefix: str, side: RightSide) -> Iterator[tuple[str, Rule]]:
    for name in dict.fromkeys(term.name for term in side.groups):
        widths = (len(one.terms.products) + one.terms.has_intercept for one in side.groups if one.name == name)
        kinds = (one.is_correlated for one in side.groups if one.name == name)
        sd, corr = f"{prefix}sd_{name}", None
        yield sd, Rule(f"Gamma({SD_SHAPE:g}, the term's size / 1 unit)")
        if any(is_correlated and width > 1 for is_correlated, width in zip(kinds, widths, strict=True)):
            yield (corr := f"{prefix}corr_{name}"), Rule(f"LKJ with concentration {CORRELATION_SHAPE:g}")
        yield f"{prefix}effect_{name}", Rule(describe_effects(sd, corr, name))
    for expression in side.smooths:
        yield (sd := f"{prefix}sd_s({label_of(expression)})"), Rule("HalfCauchy(1 unit)")
        yield f"{prefix}effect_s({label_of(expression)})", Rule(describe_effects(sd, None, None))


def defaults_for(formula: Formula, data: Dataset) -> dict[str, Default]:
    """Every entry in order, for a formula that has met these data. With no `y`, the unit is 1."""
    spread, units = formula.outcome.spread, Units()
    if data.y is not None:
        offset, trials = formula.predictors[0].array(data.table, "offset"), formula.by_row(data.table).get("trials")
        units = formula.outcome.units(data.y, data.row_weights, np.asarray(offset), trials)
    typical_spread = TYPICAL_SHARE * units.unit if spread == "noise" else TYPICAL["concentration"]
    by_prefix = {"": units, "scale_": Units(np.log(typical_spread)), "zero_": Units()}
    weights, found = data.row_weights if data.n_rows else np.ones(len(data.table)), dict[str, Default]()
    for predictor in formula.predictors:
        own = by_prefix[predictor.prefix]
        if predictor.prefix:
            own = own._replace(centre=own.centre - np.average(predictor.array(data.table, "offset"), weights=weights))
        found |= _fixed(predictor, data, weights, own, is_ordered=formula.outcome.is_ordered and not predictor.prefix)
    for name in formula.outcome.parameters:
        if name == "noise":
            found[name] = Default(d.Exponential(1 / units.unit), (), typical_spread, is_positive=True)
        elif name not in found:
            found[name] = Default(FURTHER.get(name), (), TYPICAL.get(name), is_positive=name in FURTHER)
    for predictor in formula.predictors:
        found |= _varying(predictor, data, weights, by_prefix[predictor.prefix].unit)
    return found


def _fixed(
    predictor: LinearPredictor, data: Dataset, weights: np.ndarray, units: Units, is_ordered: bool
) -> Iterator[tuple[str, Default]]:
    matrix, is_centred = np.asarray(predictor.array(data.table, "coef")), predictor.has_intercept or is_ordered
    anchor, coef = np.average(matrix, 0, weights), predictor.named("coef")
    if predictor.fixed.products:
        sds, unexplained = unexplained_sds(matrix - anchor if is_centred else matrix, weights)
        if not units.is_measured:  # a rare level may move such a predictor no more than a common one
            unexplained = unexplained / np.where(((matrix == 0) | (matrix == 1)).all(0), sds, 1)
        scale = WIDTH * (units.unit if is_centred else np.hypot(units.unit, units.centre)) / unexplained
        shape = (predictor.named(FEATURES),)
        yield coef, Default(d.Normal(0, scale, shape=shape), shape, np.zeros(len(scale)))
    if is_ordered:
        at_anchor = d.Normal(-units.centre, WIDTH, shape=data.n_classes - 1)
        prior = AnchoredCutpoints(at_anchor, anchor) if predictor.fixed.products else d.Ordered(at_anchor)
        equal_shares = logit(np.arange(1, data.n_classes) / data.n_classes) - units.centre
        yield "cutpoints", Default(prior, at_anchor.shape, equal_shares)
    elif predictor.has_intercept:
        at_anchor = d.Normal(units.centre, WIDTH * units.unit)
        intercept = AnchoredIntercept(at_anchor, anchor, coef) if predictor.fixed.products else at_anchor
        yield predictor.named(INTERCEPT), Default(intercept, (), units.centre)


def _varying(
    predictor: LinearPredictor, data: Dataset, weights: np.ndarray, unit: float
) -> Iterator[tuple[str, Default]]:
    for group in predictor.groups:
        sd, corr, width = predictor.named("sd", group), None, group.coding.width
        sizes, unexplained = unexplained_sds(np.asarray(predictor.array(data.table, "effect", group)), weights)
        axis = predictor.named("terms", group) if width > 1 else None
        shape, rate = ((axis,), unexplained / unit) if axis else ((), sizes.item() / unit)
        yield sd, Default(d.Gamma(SD_SHAPE, rate, shape=axis), shape, np.squeeze(TYPICAL_SHARE * unit / sizes), True)
        if count := len(group.correlated):
            square = (axis or "", axis or "") if count == width else (count, count)
            yield (
                (corr := predictor.named("corr", group)),
                Default(d.LKJ(count, CORRELATION_SHAPE, shape=square), square),
            )
        effects = Effects(sd, width, axis, group.name, corr, group.correlated)
        yield predictor.named("effect", group), Default(effects, shape, per=group.name)
    for smooth in predictor.smooths:
        yield (sd := predictor.named("sd", smooth)), Default(d.HalfCauchy(unit), (), unit, is_positive=True)
        yield predictor.named("effect", smooth), Default(Effects(sd, smooth.width, smooth.width), (smooth.width,))
