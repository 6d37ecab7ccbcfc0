"""A Gibbs sampler for a factorization, after Salakhutdinov and Mnih (2008), with a diagonal prior on the vectors.

A sweep draws the users' vectors, the items', and the noise. Then, for each entry x of the vectors of n ids that has a
learned prior, with mean ~ Normal(m, s²) and variance ~ InverseGamma(a, b), it draws

    variance | x ~ InverseGamma(a + n / 2, b + Σ(x - mean)² / 2),
    mean | x ~ Normal((Σx / variance + m / s²) / p, 1 / p), where p = n / variance + 1 / s².
"""

import numpy as np

from bayesml.models.factorization.equations import NormalEquations, Systems
from bayesml.models.factorization.priors import Hyperprior, VectorPart
from bayesml.models.factorization.solvers import coordinate_step
from bayesml.models.factorization.standardized import LEAST_NOISE, StandardizedRatings
from bayesml.models.factorization.sweeps import Factorization

OVERSHOOT = 0.85  # empirical: nearer to 1 the means mix faster, and the spreads more slowly
MODE_SWEEPS = 3  # of least squares, which find the strong factors sooner than draws do
SLICE_WIDTH, LEAST_SLICE = 30, 1e-12  # in the logarithm of the noise: all of its range, and rounding error


class GibbsChain:
    """One chain, which starts from random factors."""

    def __init__(self, data: StandardizedRatings, equations: list[NormalEquations], rng: np.random.Generator) -> None:
        self.data, self.equations, self.rng = data, equations, rng
        self.current = Factorization(data, np.float32, rng)

    def warm_up(self, sweeps: int) -> None:
        """Find the mode's neighbourhood, and turn to uncorrelated factors, which a diagonal prior suits best."""
        may_turn = sum(bool(part.shape) for part, _ in self.data.priors.learned) == 2
        for sweep in range(sweeps):
            if sweep < min(MODE_SWEEPS, sweeps // 2):
                self.current.noise = 1.0
                self.current.sweep(self.equations)
                self.current.noise = self.data.allowed_noise(1.0)
            else:
                self.advance()
            if may_turn:
                self.current.decorrelate(centred=True)

    def advance(self) -> None:
        """Make one sweep."""
        current, seed = self.current, int(self.rng.integers(np.iinfo(np.int64).max))

        def draw(systems: Systems) -> np.ndarray:
            rng = np.random.default_rng([seed, systems.side, systems.chunk])  # the same whichever thread asks first
            normals = rng.standard_normal((1, *systems.vectors.T.shape), np.float32)
            return coordinate_step(systems, current.priors[systems.side], current.noise, normals, OVERSHOOT)

        self.equations[0].update(current.tables, draw)
        squares = self.equations[1].update(current.tables, draw)
        current.noise = self.data.known_noise or self._draw_noise(squares)
        for part, hyperprior in self.data.priors.learned:
            self._draw_prior(part, hyperprior)

    def _draw_noise(self, squares: float) -> float:
        """A draw of the noise, by slice sampling its logarithm (Neal 2003), which suits any prior."""

        def log_density(point: float) -> float:
            return self.data.log_noise_density(point, squares) + point if point > np.log(LEAST_NOISE) else -np.inf

        start = float(np.log(self.current.noise))
        level, low = log_density(start) - self.rng.exponential(), start - SLICE_WIDTH * self.rng.random()
        high = low + SLICE_WIDTH
        while True:
            point = self.rng.uniform(low, high)
            if log_density(point) > level or high - low < LEAST_SLICE:
                return float(np.exp(point))
            low, high = (point, high) if point < start else (low, point)

    def _draw_prior(self, part: VectorPart, hyperprior: Hyperprior) -> None:
        prior, unit = self.current.priors[part.side], part.unit(self.data.unit)
        values = self.current.tables[part.side][:-1, part.place].astype(float)
        squares = np.sum((values - prior.mean[part.place]) ** 2, 0)
        gammas = self.rng.gamma(hyperprior.variance.concentration + len(values) / 2, size=len(squares))
        variance = prior.variance[part.place] = (hyperprior.variance.rate / unit**2 + squares / 2) / gammas
        prior_precision = (unit / hyperprior.mean.scale) ** 2
        precision = len(values) / variance + prior_precision
        total = values.sum(0) / variance + prior_precision * hyperprior.mean.loc / unit
        prior.mean[part.place] = self.rng.normal(total / precision, precision**-0.5)
