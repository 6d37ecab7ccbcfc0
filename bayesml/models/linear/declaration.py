"""From a linear estimator's arguments to a declared model."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesml.data.dataset import CLASSES, Dataset
from bayesml.data.schema import FEATURES
from bayesml.distributions import Distribution, Flat, Laplace, Normal
from bayesml.distributions.families import Family
from bayesml.inference.methods import Method
from bayesml.model import Model
from bayesml.models.linear.evidence import maximise_evidence
from bayesml.models.linear.likelihood import LinearLikelihood
from bayesml.models.linear.mode import objective_of
from bayesml.models.linear.objective import DENSE_LIMIT
from bayesml.models.linear.priors import AnchoredIntercept, Guess, Linear
from bayesml.models.settings import is_auto, read_noise
from bayesml.numerics.memory import require_room_for_classes, require_room_for_weights

INTERCEPT_WIDTH = 10.0
IGNORED = 1e-13  # the prior scale of a constant column: nothing says what a change in it would mean


@dataclass(frozen=True)
class ScaledToColumns:
    """The "auto" prior, with its one scale given instead of learned."""

    scale: float


def declare_linear(
    family: Family, data: Dataset, prior: Any, has_intercept: bool, intercept_prior: Any, noise: Any, method: Method
) -> Model:
    """Whatever is "auto" is learned here, from the training rows, before the fit."""
    n_predictors = data.n_classes if family is Family.CATEGORICAL else 1
    require_room_for_weights(data.X.shape[1], n_predictors, copies=20)
    require_room_for_classes(data.n_rows, n_predictors, copies=6)
    features = data.features
    family.require_valid(data, n_predictors)
    target, class_axis = data.target_moments(n_predictors), (CLASSES,) * (n_predictors > 1)
    unit = target.unit(has_intercept) if family is Family.GAUSSIAN else 1.0
    learn_scale = is_auto(prior, "prior", Distribution | Mapping | ScaledToColumns) and method.name != "mle"
    if learn_scale or isinstance(prior, ScaledToColumns):
        change = features.typical_change(
            has_intercept, family.has_labels and data.X.shape[1] * n_predictors > DENSE_LIMIT
        )
        scale = (
            (1 if learn_scale else prior.scale)
            * unit
            * np.divide(1, change, out=np.full(len(change), IGNORED), where=change > 0)
        )
        prior = Normal(0.0, scale[:, None] if class_axis else scale)
    entries = _coefficient_entries(Flat() if isinstance(prior, str) else prior, (FEATURES, *class_axis))
    if has_intercept and is_auto(intercept_prior, "intercept_prior"):
        centre = family.typical_predictor(target)
        entries["intercept"] = AnchoredIntercept(
            Normal(centre, INTERCEPT_WIDTH * unit, shape=class_axis or None), features.mean
        )
    elif has_intercept:
        entries["intercept"] = dataclasses.replace(intercept_prior, shape=class_axis or None)
    is_noise_auto = family is Family.GAUSSIAN and isinstance(noise, str)
    if family is Family.GAUSSIAN:
        entries["noise"] = read_noise(noise, unit)

    def structure(guess: Guess | None) -> Linear:
        coef = entries["coef"] if isinstance(entries["coef"], Distribution) else None
        return Linear(family, n_predictors, coef, entries.get("intercept"), entries.get("noise"), guess)

    guess = Guess(np.empty(0), unit)
    fix_noise = is_noise_auto and method.name in ("map", "laplace") and type(entries["coef"]) in (Normal, Flat, Laplace)
    if learn_scale or fix_noise:
        stand_in = structure(guess)
        if isinstance(stand_in.coef, Laplace):
            stand_in = dataclasses.replace(stand_in, coef=Normal(stand_in.coef.loc, stand_in.coef.variance**0.5))
        stretch, guess = maximise_evidence(
            objective_of(stand_in, data), data, learn_scale, isinstance(stand_in.noise, Distribution)
        )
        if learn_scale:
            entries["coef"] = dataclasses.replace(entries["coef"], scale=stretch * entries["coef"].scale)
        if fix_noise:
            entries["noise"] = guess.noise
    return Model(entries, LinearLikelihood(family, has_intercept), structure=structure(guess))


@dataclass(frozen=True, eq=False)
class DependentCoefficients:
    """A prior that depends on earlier entries, given the shape of the coefficients."""

    prior: Any
    shape: tuple[str, ...]

    def __call__(self, p: Any) -> Any:
        if callable(self.prior):
            declared = self.prior(p)
            return dataclasses.replace(declared, shape=self.shape) if isinstance(declared, Distribution) else declared
        return dataclasses.replace(
            self.prior, shape=self.shape, **{name: p[f"coef_{name}"] for name in _nested(self.prior)}
        )


def _nested(prior: Distribution) -> list[str]:
    """The arguments for which a prior was given in place of a number."""
    return [name for name in ("df", "loc", "scale") if isinstance(getattr(prior, name, None), Distribution)]


def _coefficient_entries(prior: Any, shape: tuple[str, ...]) -> dict[str, Any]:
    if isinstance(prior, Mapping):
        if "coef" not in prior or {"intercept", "noise"} & set(prior):
            raise ValueError(
                'A dict for prior must define "coef". The intercept and the noise have their own arguments.'
            )
        return {**prior, **_coefficient_entries(prior["coef"], shape)}
    if callable(prior):
        return {"coef": DependentCoefficients(prior, shape)}
    if prior.per is not None:
        raise ValueError(
            "per= is for a declared Model. Here, give the column a categorical type, and each level gets a coefficient."
        )
    if hyperpriors := {f"coef_{name}": getattr(prior, name) for name in _nested(prior)}:
        return hyperpriors | {"coef": DependentCoefficients(prior, shape)}
    return {"coef": dataclasses.replace(prior, shape=shape)}
