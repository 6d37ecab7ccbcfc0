"""How the observations of a Gaussian process depend on its latent functions."""

from typing import NamedTuple

import jax
import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.distributions import Distribution
from bayesml.distributions.families import Family
from bayesml.numerics.arrays import Array, ArrayLike


class ProcessLink(NamedTuple):
    """The family of `y`, and the units of `f`: the expected value, or the logit, is `centre + unit * f(x)`."""

    family: Family
    centre: float | np.ndarray = 0.0  # one for each class, if there are more than two
    unit: float = 1.0

    def __call__(self, latent: Array, noise: ArrayLike = 0.0) -> Distribution:
        """The distribution of `y`. For several classes, the functions' probabilities are scaled to sum to one."""
        return self.of_predictor(self.centre + self.unit * latent, noise)

    def of_predictor(self, predictor: Array, noise: ArrayLike = 0.0) -> Distribution:
        """The same, from `centre + unit * latent`."""
        return self.family(jax.nn.log_sigmoid(predictor) if self.family is Family.CATEGORICAL else predictor, noise)

    def centres(self, n_latents: int) -> np.ndarray:
        return np.broadcast_to(self.centre, n_latents)

    def targets(self, data: Dataset) -> np.ndarray:
        """What each latent function is fitted to, as (latents, rows): `y` in its units, or a flag for its class."""
        if self.family is Family.CATEGORICAL:
            return 1.0 * (data.targets == np.arange(data.n_classes)[:, None])
        return data.targets[None] if self.family is Family.BERNOULLI else (data.targets[None] - self.centre) / self.unit
