"""A Gibbs sampler for a factorization, after Salakhutdinov and Mnih (2008), with a diagonal prior on the vectors.

A sweep draws the users' vectors, the items', and the noise. Then, for each entry x of the vectors of n ids that has a
learned prior, with mean ~ Normal(m, s²) and variance ~ InverseGamma(a, b), it draws

    mean | x ~ Normal((Σx / variance + m / s²) / p, 1 / p), where p = n / variance + 1 / s²,
    variance | x ~ InverseGamma(a + n / 2, b + Σ(x - mean)² / 2).

That moves a variance by only about sqrt(2 / n) of itself. Where ids have few ratings, x follows its prior and the prior
follows x, so the chain would stay where it began. There a non-centred draw is interwoven (Yu and Meng 2011): with
z = (x - mean) / sd held fixed, the ratings are linear in sd, and a new sd stretches all of x at once.
"""

import math

import numpy as np

from bayesml.models.factorization.equations import NormalEquations, Systems
from bayesml.models.factorization.priors import Hyperprior, VectorPart
from bayesml.models.factorization.sweeps import LEAST_NOISE, Factorization, StandardizedRatings

OVERSHOOT = 0.85  # empirical: nearer to 1 the means mix faster, and the spreads more slowly
MODE_SWEEPS = 3  # of least squares, which find the strong factors sooner than draws do
# Interweaving costs a pass over the Gram matrices. It is spared where a side's average id has as many ratings as
# unknowns, and at least this many, since then the ratings hold the vectors and the centred draw moves well alone.
ENOUGH_RATINGS = 32
SLICE_WIDTH, LEAST_SLICE = 30, 1e-12  # in the logarithm of the noise: all of its range, and rounding error


class GibbsChain:
    """One chain, which starts from random factors."""

    def __init__(self, data: StandardizedRatings, equations: list[NormalEquations], rng: np.random.Generator) -> None:
        self.data, self.equations, self.rng = data, equations, rng
        self.current = Factorization(data, np.float32, rng)
        enough = max(data.priors.width, ENOUGH_RATINGS)
        is_sparse = [data.ratings.total_weight < enough * count for count in data.ratings.counts]
        self.interwoven = {part.side for part, _ in data.priors.learned if is_sparse[part.side]}

    def warm_up(self, sweeps: int) -> None:
        """Find the mode's neighbourhood, and turn to uncorrelated factors, which a diagonal prior suits best."""
        may_turn = sum(bool(part.shape) for part, _ in self.data.priors.learned) == 2
        mode_sweeps = min(MODE_SWEEPS, sweeps // 2)
        self.current.noise = 1.0  # nothing is explained yet, and a smaller noise would let least squares overfit
        for _ in range(mode_sweeps):
            self.current.sweep(self.equations)
            if may_turn:
                self.current.decorrelate(centred=True)
        self.current.noise = self.data.allowed_noise(1.0)
        for _ in range(sweeps - mode_sweeps):
            self.advance(may_turn)

    def advance(self, turn: bool = False) -> None:
        """Make one sweep. A `turn` of the factors does not keep the posterior, and so is for the warm-up only."""
        self._draw_vectors(0)
        squares = self._draw_vectors(1)
        self.current.noise = self.data.known_noise or self._draw_noise(squares)
        if turn:
            self.current.decorrelate(centred=True)
        for part, hyperprior in self.data.priors.learned:
            self._draw_prior(part, hyperprior)

    def _draw_vectors(self, side: int) -> float:
        """Draw one side's vectors, and then any scales that are interwoven. Returns the sum of squared residuals."""
        current, seed = self.current, int(self.rng.integers(np.iinfo(np.int64).max))
        prior, by_chunk = current.priors[side], {}

        def draw(systems: Systems) -> np.ndarray:
            rng = np.random.default_rng([seed, systems.chunk])  # the same whichever thread asks first
            normals = rng.standard_normal((1, *systems.vectors.T.shape), np.float32)
            change = systems.coordinate_step(prior, current.noise, normals, OVERSHOOT)
            if side in self.interwoven:
                by_chunk[systems.chunk] = _scale_equations(systems, change, prior.mean)
            return change

        squares = self.equations[side].update(current.tables, draw)
        if by_chunk:
            totals = np.sum([by_chunk[chunk] for chunk in sorted(by_chunk)], 0, float)
            squares += self._draw_scales(side, totals[:-1], totals[-1])
        return squares

    def _draw_scales(self, side: int, gram: np.ndarray, gradient: np.ndarray) -> float:
        """Multiply each learned sd, and the deviations from its mean, by 1 + stretch. Returns the change in squares.

        Each stretch is proposed from the likelihood, which is Normal in it. The Metropolis-Hastings ratio is then that
        of the hyperprior alone, whose density in the sd is proportional to |sd|^-(2a + 1) · exp(-b / sd²). A negative
        sd is as good as a positive one, since z is symmetric about zero: it mirrors the deviations.
        """
        prior, stretch = self.current.priors[side], np.zeros(len(gradient))
        a, b = np.zeros((2, len(gradient)))  # with each current sd as its unit
        for part, hyperprior in self.data.priors.learned:
            if part.side == side:
                a[part.place] = hyperprior.variance.concentration
                b[part.place] = hyperprior.variance.rate / part.unit(self.data.unit) ** 2 / prior.variance[part.place]
        normals, levels = self.rng.normal(0, self.current.noise, len(a)), -self.rng.exponential(size=len(a))
        for entry in np.flatnonzero(a * gram.diagonal() > 0).tolist():
            curvature = gram[entry, entry]
            ratio = 1 + (gradient[entry] - gram[entry] @ stretch) / curvature + normals[entry] / math.sqrt(curvature)
            if levels[entry] < -(2 * a[entry] + 1) * math.log(abs(ratio)) - b[entry] * (ratio**-2 - 1):
                stretch[entry] = ratio - 1
        vectors = self.current.tables[side][:-1]
        vectors += stretch.astype(np.float32) * (vectors - prior.mean.astype(np.float32))
        prior.variance[:] *= (1 + stretch) ** 2
        return float(stretch @ (gram @ stretch - 2 * gradient))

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
        """Draw the mean, and only then the variance, which would swell about a mean that a turn has left behind."""
        prior, unit = self.current.priors[part.side], part.unit(self.data.unit)
        values = self.current.tables[part.side][:-1, part.place].astype(float)
        prior_precision = (unit / hyperprior.mean.scale) ** 2
        precision = len(values) / prior.variance[part.place] + prior_precision
        total = values.sum(0) / prior.variance[part.place] + prior_precision * hyperprior.mean.loc / unit
        prior.mean[part.place] = self.rng.normal(total / precision, precision**-0.5)
        squares = np.sum((values - prior.mean[part.place]) ** 2, 0)
        gammas = self.rng.gamma(hyperprior.variance.concentration + len(values) / 2, size=len(squares))
        prior.variance[part.place] = (hyperprior.variance.rate / unit**2 + squares / 2) / gammas


def _scale_equations(systems: Systems, change: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The Gram matrix of the stretches, above their gradient, once the vectors have moved by `change`."""
    deviations = systems.vectors + change - mean.astype(change.dtype)
    gram = np.einsum("ik,ikl->kl", deviations, systems.gram * deviations[:, None])
    return np.vstack([gram, np.sum(deviations * (systems.gradient - np.matvec(systems.gram, change)), 0)])
