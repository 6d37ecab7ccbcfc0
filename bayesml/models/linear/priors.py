"""The linear models' own prior entries, and the record into which their engines read `model.prior`."""

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesml.data.dataset import CLASSES, Dataset
from bayesml.data.schema import FEATURES
from bayesml.distributions import Distribution, Flat, Laplace, MultivariateNormal, Normal
from bayesml.distributions.families import Family
from bayesml.distributions.supports import Interval
from bayesml.inference.problem import Problem
from bayesml.models.anchored import AnchoredIntercept
from bayesml.numerics.arrays import ArrayLike
from bayesml.parameters import broadcasts_to


@dataclass(frozen=True, eq=False)
class DependentCoefficients:
    """A prior for the coefficients that depends on earlier entries, with the shape that the data give it."""

    prior: Distribution | Callable[[Mapping[str, ArrayLike]], Distribution | ArrayLike]
    shape: tuple[str, ...]

    def __call__(self, p: Mapping[str, ArrayLike]) -> Distribution | ArrayLike:
        if isinstance(self.prior, Distribution):
            arguments: dict[str, Any] = {name.removeprefix("coef_"): p[name] for name in hyperpriors(self.prior)}
            return dataclasses.replace(self.prior, shape=self.shape, **arguments)
        declared = self.prior(p)
        return dataclasses.replace(declared, shape=self.shape) if isinstance(declared, Distribution) else declared


def hyperpriors(prior: Distribution) -> dict[str, Distribution]:
    """An entry such as "coef_scale" for each argument that was given a prior in place of a number."""
    arguments = {f"coef_{name}": getattr(prior, name, None) for name in ("df", "loc", "scale")}
    return {name: argument for name, argument in arguments.items() if isinstance(argument, Distribution)}


class LinearPriors(NamedTuple):
    """The priors of y ~ family(X @ coef + intercept). A parameter that the model lacks has None."""

    family: Family
    coef: Distribution | DependentCoefficients
    intercept: Distribution | AnchoredIntercept | None
    noise: Distribution | float | None  # or a negative binomial's dispersion, which must be known

    @property
    def noise_prior(self) -> Distribution | None:
        return self.noise if isinstance(self.noise, Distribution) else None

    @property
    def _has_gaussian_intercept(self) -> bool:
        return self.intercept is None or type(self.intercept) in (Normal, Flat, AnchoredIntercept)

    @property
    def are_gaussian(self) -> bool:
        """Whether the coefficients and the intercept have Normal or flat priors. A subclass may be anything."""
        return type(self.coef) in (Normal, Flat) and self._has_gaussian_intercept

    @property
    def are_lasso(self) -> bool:
        """Whether the MAP estimate is an L1-penalised fit."""
        return type(self.coef) is Laplace and self._has_gaussian_intercept and self.noise_prior is None


def count_predictors(family: Family, data: Dataset) -> int:
    """The number of linear predictors in a row: one for each class of a Categorical, and otherwise one."""
    return data.n_classes if family is Family.CATEGORICAL else 1


def class_axes(family: Family) -> tuple[str, ...]:
    """The named axes of the intercept, which follow the features in the coefficients."""
    return (CLASSES,) if family is Family.CATEGORICAL else ()


def read_priors(problem: Problem, family: Family, has_intercept: bool) -> LinearPriors | None:
    """The model's priors, or None unless the data and every entry are as the linear engines need them."""
    entries, data = problem.model.prior, problem.data
    if problem.model.rows != "independent" or not _is_regression_data(data, family):
        return None
    coef, intercept, noise = (entries.get(name or "") for name in ("coef", "intercept", family.noise_name))
    names, axes = list(entries), class_axes(family)
    if ("intercept" in names) != has_intercept or (family.noise_name and noise is None):
        return None
    if type(coef) is DependentCoefficients:  # only the MLE goes on from here, and it ignores the entries above
        if problem.method.name != "mle":
            return None
        found = problem.layout.parameters["coef"]
        is_bounded = found.is_bounded_below or found.is_bounded_above
        if found.axes != (FEATURES, *axes) or found.free_shape != found.shape or is_bounded:
            return None
    elif set(names) - {"coef", "intercept", family.noise_name} or not _is_prior_on(coef, (FEATURES, *axes), data):
        return None
    if type(intercept) is AnchoredIntercept:
        is_placed = (
            intercept.coef == "coef"
            and np.shape(intercept.anchor) == (data.n_features,)
            and names.index("coef") < names.index("intercept")
        )
        if not (is_placed and type(intercept.at_anchor) is Normal and _is_prior_on(intercept.at_anchor, axes, data)):
            return None
    elif has_intercept and not _is_prior_on(intercept, axes, data):
        return None
    if isinstance(noise, numbers.Real) and 0 < float(noise) < np.inf:
        noise = float(noise)
    elif noise is not None and not (family is Family.GAUSSIAN and _is_prior_on(noise, (), data, lowest=0)):
        return None
    return LinearPriors(family, entries["coef"], intercept, noise)


def _is_regression_data(data: Dataset, family: Family) -> bool:
    """Whether there is a matrix of features, and one target of the right kind for each row."""
    suits_classes = data.n_classes > 1 if family is Family.CATEGORICAL else family.has_labels or not data.n_classes
    return data.n_features > 0 and np.ndim(data.targets) == 1 and suits_classes


def _is_prior_on(entry: object, axes: tuple[str, ...], data: Dataset, lowest: float = -np.inf) -> bool:
    """Whether an entry is a fixed distribution for an array with these axes, over all numbers from `lowest` up."""
    if not isinstance(entry, Distribution) or hyperpriors(entry):
        return False
    if entry.per is not None or (entry.shape or ()) != axes:
        return False
    if not isinstance(entry.support, Interval) and type(entry) is not MultivariateNormal:
        return False
    shape = tuple(data.n_features if axis == FEATURES else data.n_classes for axis in axes)
    has_bounds = all(np.all(own == end) for own, end in zip(entry.support.bounds, (lowest, np.inf), strict=True))
    return has_bounds and broadcasts_to(entry.value_shape, shape)
