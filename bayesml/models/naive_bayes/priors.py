"""The conjugate priors of naive Bayes, and how they are recognised in a declared model."""

from dataclasses import dataclass

import numpy as np

from bayesml.data.dataset import CLASSES
from bayesml.distributions import Dirichlet, Distribution, Gamma, InverseGamma, Normal
from bayesml.models.naive_bayes.features import CONCENTRATION, GAUSSIAN_AXIS, MEAN, RATE, VARIANCE, FeatureFamilies
from bayesml.parameters import Axes, Prior, Values, broadcasts_to, shape_of

type Numbers = float | np.ndarray  # on the host: one for all the elements of a parameter, or one for each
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


def is_conjugate(prior: Prior, features: FeatureFamilies, axes: Axes) -> bool:
    """Whether the prior has exactly the conjugate entries for these features, and if bursty a known concentration."""
    unknown, concentration = features.parameter_axes, prior.get(CONCENTRATION)
    if set(prior) != set(unknown) | ({CONCENTRATION} if features.is_bursty else set()):
        return False
    if features.is_bursty and not (isinstance(concentration, int | float) and 0 < concentration < np.inf):
        return False
    return all(_is_conjugate_entry(prior, name, axis_names, axes) for name, axis_names in unknown.items())


def _is_conjugate_entry(prior: Prior, name: str, axis_names: tuple[str, ...], axes: Axes) -> bool:
    entry, shape = prior[name], tuple(len(axes[axis]) for axis in axis_names)
    if name == MEAN:
        follows_variance = list(prior).index(VARIANCE) < list(prior).index(MEAN)
        return type(entry) is MeanGivenVariance and follows_variance and broadcasts_to(np.shape(entry.loc), shape)
    return type(entry) is _CONJUGATE.get(name, Dirichlet) and entry.per is None and shape_of(entry, axes)[0] == shape
