"""How the observations of a Gaussian process depend on its latent functions."""

from typing import NamedTuple

import jax
import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.distributions import Distribution
from bayesml.distributions.families import Family
from bayesml.numerics.arrays import Array, ArrayLike


class ProcessLink(NamedTuple):
    """The family of `y`, and for regression its units: the expected value is `centre + unit * f(x)`."""

    family: Family
    centre: float = 0.0
    unit: float = 1.0

    def __call__(self, latent: Array, noise: ArrayLike = 0.0) -> Distribution:
        """The distribution of `y`. For several classes, the functions' probabilities are scaled to sum to one."""
        if self.family is Family.GAUSSIAN:
            return self.family(self.centre + self.unit * latent, noise)
        return self.family(jax.nn.log_sigmoid(latent) if self.family is Family.CATEGORICAL else latent)

    def targets(self, data: Dataset) -> np.ndarray:
        """What each latent function is fitted to, as (latents, rows): `y` in its units, or a flag for its class."""
        if self.family is Family.CATEGORICAL:
            return 1.0 * (data.targets == np.arange(data.n_classes)[:, None])
        return (data.targets[None] - self.centre) / self.unit
