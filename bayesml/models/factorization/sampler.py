"""A Gibbs sampler for a factorization, after Salakhutdinov and Mnih (2008), with a diagonal prior on the vectors.

A sweep draws the users' vectors, the items', and the noise. Then, for each entry x of the vectors of n ids that has a
learned prior, with mean ~ Normal(m, s²) and variance ~ InverseGamma(a, b), it draws

    mean | x ~ Normal((Σx / variance + m / s²) / p, 1 / p), where p = n / variance + 1 / s²,
    variance | x ~ InverseGamma(a + n / 2, b + Σ(x - mean)² / 2).

That moves a variance by only about sqrt(2 / n) of itself. Where the ratings say little of x, as of any weak factor, x
follows its prior and the prior follows x, so the chain would stay where it began. Hence a non-centred draw is
interwoven (Yu and Meng 2011): with z = (x - mean) / sd held fixed, the ratings are linear in sd, and a new sd
stretches all of x at once.

Vectors with few ratings can absorb any residual, so the noise follows them and they follow the noise. Such a side is
collapsed (Liu 1994): its vectors are integrated out while variance is traded between them and the noise, and are then
drawn afresh. That draw is exact, so it also serves where a small noise makes the equations too ill-conditioned for a
pass over their coordinates.
"""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np
from scipy import special

from bayesml.models.factorization.equations import NormalEquations, Ratings, Systems
from bayesml.models.factorization.marginal import IdGroups, MarginalRatings
from bayesml.models.factorization.priors import Hyperprior, VectorPart
from bayesml.models.factorization.sweeps import LEAST_NOISE, Factorization, StandardizedRatings

OVERSHOOT = 0.85  # empirical: nearer to 1 the means mix faster, and the spreads more slowly
MODE_SWEEPS = 3  # of least squares, which find the strong factors sooner than draws do
# After the warm-up, a side whose average id has k times this many ratings is interwoven in every kth sweep. It costs a
# pass over the Gram matrices, and is needed less as the ratings hold the vectors more firmly.
INTERWOVEN_RATINGS = 32
# A side is collapsed where its average id has fewer ratings than this. Its decompositions then cost about as much as
# the Gram matrices that they replace, or less.
COLLAPSED_RATINGS = 4
SLICE_WIDTH, LEAST_SLICE = 4, 1e-12  # in a logarithm: wider than any likely step, and rounding error


def sparse_sides(ratings: Ratings) -> list[int]:
    """The sides that are collapsed from the start."""
    return [side for side, count in enumerate(ratings.counts) if ratings.total_weight < COLLAPSED_RATINGS * count]


class GibbsChain:
    """One chain, which starts from random factors. `collapsed` has the ratings of each side that is."""

    def __init__(
        self,
        data: StandardizedRatings,
        equations: list[NormalEquations],
        collapsed: Mapping[int, IdGroups],
        rng: np.random.Generator,
    ) -> None:
        self.data, self.equations, self.collapsed, self.rng = data, equations, collapsed, rng
        self.current, self.sweeps = Factorization(data, np.float32, rng), 0  # since the warm-up
        self.periods = [math.ceil(data.ratings.total_weight / n / INTERWOVEN_RATINGS) for n in data.ratings.counts]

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
            self._sweep(may_turn)

    def advance(self) -> None:
        """Make one sweep that keeps the posterior."""
        self.sweeps += 1
        self._sweep(turn=False)

    def _sweep(self, turn: bool) -> None:
        """A `turn` of the factors does not keep the posterior, and so is for the warm-up only."""
        self._draw_vectors(0)
        squares = self._draw_vectors(1)
        self.current.noise = self.data.known_noise or self._draw_noise(squares)
        if turn:
            self.current.decorrelate(centred=True)
        for part, hyperprior in self.data.priors.learned:
            self._draw_prior(part, hyperprior)

    def _draw_vectors(self, side: int) -> float:
        """Draw one side's vectors, and then any scales that are interwoven. Returns the sum of squared residuals."""
        if side in self.collapsed:
            return self._draw_collapsed(side)
        current, seed = self.current, int(self.rng.integers(np.iinfo(np.int64).max))
        prior, by_chunk = current.priors[side], {}
        interweave = self.sweeps % self.periods[side] == 0 and self._variance_priors(side).any()

        def draw(systems: Systems) -> np.ndarray:
            rng = np.random.default_rng([seed, systems.chunk])  # the same whichever thread asks first
            normals = rng.standard_normal((1, *systems.vectors.T.shape), np.float32)
            change = systems.coordinate_step(prior, current.noise, normals, OVERSHOOT)
            if interweave:
                by_chunk[systems.chunk] = _scale_equations(systems, change, prior.mean)
            return change

        squares = self.equations[side].update(current.tables, draw)
        if by_chunk:
            totals = np.sum([by_chunk[chunk] for chunk in sorted(by_chunk)], 0, float)
            squares += self._draw_scales(side, totals[:-1], totals[-1])
        return squares

    def _draw_collapsed(self, side: int) -> float:
        """As `_draw_vectors`, but exactly, and after a draw of the variances in which the vectors take no part."""
        current, rank = self.current, self.data.priors.rank
        marginal = MarginalRatings(self.collapsed[side], current.tables[1 - side], current.priors[side], rank)
        variances = np.array([current.noise**2, 1, 1])
        if not self.data.known_noise:
            variances = self._trade_variances(side, marginal, variances)
        current.noise = math.sqrt(variances[0])
        current.priors[side].variance[:rank] *= variances[1]
        current.priors[side].variance[rank:] *= variances[2]
        gram = np.zeros((self.data.priors.width + 1,) * 2)
        for ids, vectors, part in marginal.draw(variances, self.rng):
            current.tables[side][ids] = vectors
            gram += part
        return gram[-1, -1] + self._draw_scales(side, gram[:-1, :-1], gram[-1, :-1])

    def _trade_variances(self, side: int, marginal: MarginalRatings, variances: np.ndarray) -> np.ndarray:
        """New `variances`, as `MarginalRatings` takes them, by slice sampling along paths through their logarithms.

        The ratings fix the sum of the noise's variance and a part's far better than either, so each path keeps that sum
        and moves the logit of the noise's share, which has a Jacobian of 1.
        """
        (a, b), rank, weight = self._variance_priors(side), self.data.priors.rank, self.data.ratings.total_weight
        shapes, rates = (np.array([0, values[:rank].sum(), values[rank:].sum()]) for values in (a, b))

        def log_density(point: np.ndarray) -> float:
            of_noise = self._log_noise_density(math.log(point[0]) / 2, 0.0)
            return of_noise - np.sum(shapes * np.log(point) + rates / point) - marginal.deviance(point) / 2

        def traded(start: np.ndarray, part: int, step: float) -> np.ndarray:
            point, explained = start.copy(), start[part] * marginal.explained[part - 1] / weight
            logit, total = math.log(start[0] / explained) + step, start[0] + explained
            point[[0, part]] = total * special.expit([logit, -logit]) * [1, start[part] / explained]
            return point

        if not shapes.any():  # nothing is learned, so the noise moves alone
            return _slice(log_density, lambda step: variances * np.exp([step, 0, 0]), self.rng)
        for part in np.flatnonzero(shapes).tolist():
            variances = _slice(log_density, functools.partial(traded, variances, part), self.rng)
        return variances

    def _variance_priors(self, side: int) -> np.ndarray:
        """The a and b of each entry's variance, with its current value as the unit, or zeros if it is not learned."""
        a, b = found = np.zeros((2, self.data.priors.width))
        for part, hyperprior in self.data.priors.learned:
            if part.side == side:
                unit = part.unit(self.data.unit) ** 2 * self.current.priors[side].variance[part.place]
                a[part.place], b[part.place] = hyperprior.variance.concentration, hyperprior.variance.rate / unit
        return found

    def _draw_scales(self, side: int, gram: np.ndarray, gradient: np.ndarray) -> float:
        """Multiply each learned sd, and the deviations from its mean, by 1 + stretch. Returns the change in squares.

        Each stretch is proposed from the likelihood, which is Normal in it. The Metropolis-Hastings ratio is then that
        of the hyperprior alone, whose density in the sd is proportional to |sd|^-(2a + 1) · exp(-b / sd²). A negative
        sd is as good as a positive one, since z is symmetric about zero: it mirrors the deviations.
        """
        prior, stretch = self.current.priors[side], np.zeros(len(gradient))
        a, b = self._variance_priors(side)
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
        """A draw of the noise given the vectors, by slice sampling its logarithm, which suits any prior."""
        start = math.log(self.current.noise)
        log_density = functools.partial(self._log_noise_density, squares=squares)
        return math.exp(_slice(log_density, lambda step: start + step, self.rng))

    def _log_noise_density(self, log_noise: float, squares: float) -> float:
        """The conditional density of the noise's logarithm."""
        is_resolved = log_noise > math.log(LEAST_NOISE)
        return self.data.log_noise_density(log_noise, squares) + log_noise if is_resolved else -np.inf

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


def _slice[T](log_density: Callable[[T], float], path: Callable[[float], T], rng: np.random.Generator) -> T:
    """A step of slice sampling along a path on which the current point is at zero (Neal 2003)."""
    level, low = log_density(path(0.0)) - rng.exponential(), -SLICE_WIDTH * rng.random()
    high = low + SLICE_WIDTH
    while True:
        step = rng.uniform(low, high)
        if log_density(point := path(step)) > level or high - low < LEAST_SLICE:
            return point
        low, high = (step, high) if step < 0 else (low, step)


def _scale_equations(systems: Systems, change: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The Gram matrix of the stretches, above their gradient, once the vectors have moved by `change`."""
    deviations = systems.vectors + change - mean.astype(change.dtype)
    gram = np.einsum("ik,ikl->kl", deviations, systems.gram * deviations[:, None])
    return np.vstack([gram, np.sum(deviations * (systems.gradient - np.matvec(systems.gram, change)), 0)])
