"""The conjugate priors of naive Bayes, and how they are recognised in a declared model."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesml.data.dataset import CLASSES
from bayesml.distributions import Dirichlet, Distribution, Gamma, InverseGamma, Normal
from bayesml.models.naive_bayes.features import CONCENTRATION, GAUSSIAN_AXIS, MEAN, RATE, VARIANCE, FeatureFamilies
from bayesml.numerics.arrays import ArrayLike
from bayesml.parameters import Axes, Prior, Values, broadcasts_to, shape_of

Numbers: TypeAlias = float | np.ndarray  # on the host: one for all the elements of a parameter, or one for each
_CONJUGATE: dict[str, type[Distribution]] = {VARIANCE: InverseGamma, RATE: Gamma}  # all shares have a Dirichlet


@dataclass(frozen=True, eq=False)
class MeanGivenVariance:
    """The conjugate prior of the Gaussian columns' means, worth `strength` observations at `loc`."""

    loc: np.ndarray
    strength: float

    def __call__(self, p: Values) -> Normal:
        return Normal(self.loc, (p[VARIANCE] / self.strength) ** 0.5, shape=(CLASSES, GAUSSIAN_AXIS))

    def describe(self) -> str:
        return f"Normal(each column's mean, sqrt(variance / {self.strength:g}))"


class NormalInverseGamma(NamedTuple):
    """variance ~ InverseGamma(shape, rate), and mean ~ Normal(loc, sqrt(variance / strength))."""

    loc: Numbers
    strength: Numbers
    shape: Numbers
    rate: Numbers


class ConjugatePriors(NamedTuple):
    """The numbers in a model's prior, as the closed form uses them."""

    dirichlet: dict[str, Numbers]  # the concentration of each parameter that is a set of shares
    gaussian: NormalInverseGamma | None
    poisson: tuple[Numbers, Numbers] | None  # the shape and rate of a Gamma
    concentration: float | None  # of a bursty document's own shares, around its class's


def read_priors(prior: Prior, features: FeatureFamilies, axes: Axes) -> ConjugatePriors | None:
    """The prior's numbers, or None unless it has exactly the conjugate entries for these features."""
    unknown = features.parameter_axes
    if set(prior) != set(unknown) | ({CONCENTRATION} if features.is_bursty else set()):
        return None
    if not all(_is_conjugate(prior, name, names, axes) for name, names in unknown.items()):
        return None
    concentration = prior.get(CONCENTRATION)
    if features.is_bursty and not (isinstance(concentration, int | float) and 0 < concentration < np.inf):
        return None
    dirichlet = {name: _on_host(entry.concentration) for name, entry in prior.items() if isinstance(entry, Dirichlet)}
    gaussian, poisson = None, None
    if features.gaussian:
        mean, variance = prior[MEAN], prior[VARIANCE]
        gaussian = NormalInverseGamma(mean.loc, mean.strength, variance.concentration, variance.rate)
    if features.poisson:
        poisson = prior[RATE].concentration, prior[RATE].rate
    return ConjugatePriors(dirichlet, gaussian, poisson, concentration)


def _is_conjugate(prior: Prior, name: str, axis_names: tuple[str, ...], axes: Axes) -> bool:
    entry, shape = prior[name], tuple(len(axes[axis]) for axis in axis_names)
    if name == MEAN:
        follows_variance = list(prior).index(VARIANCE) < list(prior).index(MEAN)
        return type(entry) is MeanGivenVariance and follows_variance and broadcasts_to(np.shape(entry.loc), shape)
    return type(entry) is _CONJUGATE.get(name, Dirichlet) and entry.per is None and shape_of(entry, axes)[0] == shape


def _on_host(value: ArrayLike) -> Numbers:
    return value if isinstance(value, float) else np.asarray(value)
