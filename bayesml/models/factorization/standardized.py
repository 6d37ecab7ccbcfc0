"""A factorization's ratings and priors in standard units, in which every engine works."""

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.moments import target_unit
from bayesml.distributions import Distribution
from bayesml.distributions.base import compiled_log_density
from bayesml.models.factorization.equations import Ratings
from bayesml.models.factorization.priors import FactorizationPriors
from bayesml.models.factorization.solvers import VectorPrior

LEAST_NOISE, MOST_NOISE = 1e-5, 1e6  # as shares of the ratings' spread; float32 resolves no less
START_SPREAD = 1 / 3  # of the product of factors, under a learned prior as it starts. Most of a rating is noise.
EXACT_LIMIT = 20_000  # ratings; up to here a MAP estimate can afford float64, with exact solves


class StandardizedRatings:
    """The ratings less the declared mean, in units of their spread, and the declared priors in those units."""

    def __init__(self, priors: FactorizationPriors, data: Dataset) -> None:
        centred = data.targets - priors.mean
        self.priors, self.unit = priors, target_unit(centred, data.weights, centred=False)
        self.ratings = Ratings.of(data, centred / self.unit)
        self.map_dtype: type = np.float64 if self.ratings.total_weight <= EXACT_LIMIT else np.float32
        self.known_noise = None if isinstance(priors.noise, Distribution) else priors.noise / self.unit

    def vector_priors(self) -> list[VectorPrior]:
        """New arrays for the users' prior and the items', with any learned part at its starting value."""
        found = [VectorPrior(np.ones(self.priors.width), np.zeros(self.priors.width)) for _ in range(2)]
        for part, normal in self.priors.given:
            found[part.side].mean[part.place] = normal.loc / part.unit(self.unit)
            found[part.side].variance[part.place] = (normal.scale / part.unit(self.unit)) ** 2
        for part, hyperprior in self.priors.learned:
            found[part.side].mean[part.place] = hyperprior.mean.loc / part.unit(self.unit)
            found[part.side].variance[part.place] = self.priors.rank**-0.5 * START_SPREAD
        return found

    def allowed_noise(self, noise: float) -> float:
        """The nearest standard deviation that the declaration allows."""
        if not isinstance(self.priors.noise, Distribution):
            return self.priors.noise / self.unit
        low, high = np.clip(np.array(self.priors.noise.support.bounds) / self.unit, LEAST_NOISE, MOST_NOISE)
        return float(np.clip(noise, low, high))

    def log_noise_density(self, log_noise: float, squares: float) -> float:
        """The log conditional density of the noise's standard deviation, given the sum of squared residuals."""
        likelihood = -self.ratings.total_weight * log_noise - squares / 2 * float(np.exp(-2 * log_noise))
        return likelihood + float(compiled_log_density(self.priors.noise, self.unit * np.exp(log_noise)))
