"""From a linear estimator's arguments and its data to a declared model."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.features import Features
from bayesml.data.moments import Extremes
from bayesml.data.schema import FEATURES
from bayesml.distributions import Distribution, Flat, Laplace, Normal
from bayesml.distributions.families import Family
from bayesml.errors import listing
from bayesml.inference.methods import Method
from bayesml.model import Model
from bayesml.models.anchored import AnchoredIntercept
from bayesml.models.base import Declaration
from bayesml.models.fading import faded
from bayesml.models.linear import priors
from bayesml.models.linear.dispersion import learn_dispersion, read_dispersion
from bayesml.models.linear.evidence import maximise_classifier_evidence, maximise_evidence
from bayesml.models.linear.likelihood import LinearLikelihood
from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.reduction import reduced
from bayesml.models.linear.state import LinearState
from bayesml.models.linear.steps import NewtonSolver
from bayesml.models.noise_split import NoiseSplit
from bayesml.models.settings import is_auto, read_noise
from bayesml.numerics.memory import require_room_for_classes, require_room_for_weights
from bayesml.parameters import shape_of

INTERCEPT_WIDTH = 10.0  # in logits or sds of y: proper, so that there is an evidence, yet outweighed by a row or two
# Where every count is zero, only the prior bounds the log rate from below, and a wide Gaussian would put its mean rate
# in the hundreds. This width gives about the half an event that Jeffreys' prior expects.
EVENTLESS_WIDTH = 1.0
IGNORED = 1e-13  # the prior scale of a constant column: nothing says what a change in it would mean
WEIGHT_COPIES, ROW_COPIES = 20, 6  # about how many arrays a fit holds the size of the coefficients, and of the logits


@dataclass(frozen=True)
class ScaledToColumns:
    """The "auto" prior, with its one scale given instead of learned."""

    scale: float


def declare_linear(
    family: Family,
    data: Dataset,
    method: Method,
    before: LinearState | None,
    *,
    prior: Any,
    has_intercept: bool,
    intercept_prior: Any,
    noise: Any = None,
    dispersion: Any = None,
    half_life: float | None = None,
) -> Declaration:
    """The model for these rows, and for those that a stream has seen `before`. Whatever is "auto" is learned here."""
    if family is Family.BERNOULLI and data.n_classes > 2:
        family = Family.CATEGORICAL
    if family is Family.POISSON and (dispersion := read_dispersion(dispersion, method)):
        family = Family.NEGATIVE_BINOMIAL
    n_predictors, axes = priors.count_predictors(family, data), priors.class_axes(family)
    require_room_for_weights(data.n_features, n_predictors, copies=WEIGHT_COPIES)
    require_room_for_classes(data.n_rows, n_predictors, copies=ROW_COPIES)
    unfaded = data.features
    if half_life:
        data, kept = faded(data, half_life)
        before = before and before.faded(kept)
    state = LinearState.of(data, unfaded.moments, family, before)
    features = dataclasses.replace(unfaded, moments=state.features)
    unit = state.target.unit(has_intercept) if family is Family.GAUSSIAN else 1.0
    learn_scale = is_auto(prior, "prior", Distribution | Mapping | ScaledToColumns) and method.name != "mle"
    if learn_scale or isinstance(prior, ScaledToColumns):
        extremes = _extremes(unfaded, before)
        state = dataclasses.replace(state, extremes=extremes, scale=before.scale if before and learn_scale else None)
        change = features.shared_change(has_intercept, extremes)
        per_change = np.divide(1, change, out=np.full(len(change), IGNORED), where=change > 0)
        scale = (1 if learn_scale else prior.scale) * unit * per_change
        prior = Normal(0.0, scale[:, None] if axes else scale)
    entries = _coefficient_entries(Flat() if isinstance(prior, str) else prior, (FEATURES, *axes))
    if has_intercept and is_auto(intercept_prior, "intercept_prior"):
        typical = family.typical_predictor(state.target) - state.typical_offset
        width = EVENTLESS_WIDTH if family.has_counts and not state.target.mean.any() else INTERCEPT_WIDTH * unit
        at_centre = Normal(typical, width, shape=axes or None)
        entries["intercept"] = AnchoredIntercept(at_centre, features.mean)
    elif has_intercept:
        entries["intercept"] = dataclasses.replace(intercept_prior, shape=axes or None)
    for name in ("coef", "intercept"):
        if isinstance(entries.get(name), Distribution):
            _require_shape(entries[name], data)
    if family is Family.GAUSSIAN:
        entries["noise"] = read_noise(noise, unit)
    is_noise_auto = family is Family.GAUSSIAN and isinstance(noise, str)
    fix_noise = is_noise_auto and method.name in ("map", "laplace") and type(entries["coef"]) in (Normal, Flat, Laplace)
    if family is Family.NEGATIVE_BINOMIAL:
        entries["dispersion"] = dispersion
    has_evidence = priors.LinearPriors(family, entries["coef"], entries.get("intercept"), None).are_gaussian
    # Under other priors, the engines for any model infer the dispersion with the rest.
    fix_dispersion = isinstance(dispersion, Distribution) and (learn_scale or has_evidence)
    if len(data.schema.indicated) and isinstance(entries.get(family.noise_name or ""), Distribution):
        state = dataclasses.replace(state, noise_split=_noise_split(before, unit, len(data.schema.indicated)))
    if not fix_dispersion:
        state = dataclasses.replace(state, dispersion=None)
    if learn_scale or fix_noise or fix_dispersion:
        coef = entries["coef"]
        if type(coef) is Laplace:  # its evidence has no closed form, so a Normal of the same variance stands in
            coef = Normal(coef.loc, coef.variance**0.5)
        stand_in = priors.LinearPriors(family, coef, entries.get("intercept"), entries.get(family.noise_name or ""))
        whole = LinearObjective.of(stand_in, data, state)
        reduction = reduced(whole, is_kept=False)
        solver = NewtonSolver(reduction.objective, needs_factor=True)
        if fix_dispersion:
            state = learn_dispersion(solver, data, state, learn_scale)
            entries["dispersion"] = state.dispersion and state.dispersion.dispersion
        elif family.has_labels and not whole.earlier:
            state = maximise_classifier_evidence(solver, data, state)
        else:
            state = maximise_evidence(solver, data, state, learn_scale, stand_in.noise_prior is not None)
        assert state.start is not None
        state = dataclasses.replace(state, start=reduction.position(state.start))
        if learn_scale:
            entries["coef"] = dataclasses.replace(coef, scale=state.scale * coef.scale)
        if fix_noise:
            entries["noise"] = state.noise
    return Declaration(Model(entries, LinearLikelihood(family, has_intercept, state.exposure is not None)), data, state)


def _require_shape(prior: Distribution, data: Dataset) -> None:
    """Refuse a prior whose arguments have the wrong shape, naming any features that the user may not have expected."""
    try:
        shape_of(prior, data.axes)
    except ValueError as error:
        if not (count := len(data.schema.indicated)) or FEATURES not in (prior.shape or ()):
            raise
        indicators = listing(data.schema.feature_names[-count:])
        raise ValueError(f"{error} X has blanks, so its features end with {indicators}.") from None


def _extremes(features: Features, before: LinearState | None) -> Extremes:
    """The extremes of the columns over all the rows so far."""
    if before and before.extremes is None:
        raise ValueError('The earlier rows were fitted under a given prior, so prior="auto" cannot go on from them.')
    own = features.extremes()
    return own.pooled(before.extremes) if before and before.extremes else own


def _noise_split(before: LinearState | None, unit: float, n_indicators: int) -> NoiseSplit:
    """What earlier batches say of the noise of complete rows. If none had a blank, it is the noise that they had."""
    if before and before.noise_split:
        return before.noise_split
    split = NoiseSplit.of_no_rows(unit**2, n_indicators)
    if not (before and before.earlier):
        return split
    loss = before.earlier.loss
    level = before.dispersion.dispersion if before.dispersion else 2 * loss.value / loss.weight
    return split.with_complete_rows(loss.weight, level)


def _coefficient_entries(prior: Any, shape: tuple[str, ...]) -> dict[str, Any]:
    """The entry for "coef", after any entries on which it depends."""
    if isinstance(prior, Mapping):
        if "coef" not in prior or {"intercept", "noise", "dispersion"} & set(prior):
            raise ValueError(
                'A dict for prior must define "coef". The intercept, noise and dispersion have their own arguments.'
            )
        return {**prior, **_coefficient_entries(prior["coef"], shape)}
    if callable(prior):
        return {"coef": priors.DependentCoefficients(prior, shape)}
    if prior.per is not None:
        raise ValueError(
            "per= is for a declared Model. Here, give the column a categorical type, and each level gets a coefficient."
        )
    if above := priors.hyperpriors(prior):
        return {**above, "coef": priors.DependentCoefficients(prior, shape)}
    return {"coef": dataclasses.replace(prior, shape=shape)}
