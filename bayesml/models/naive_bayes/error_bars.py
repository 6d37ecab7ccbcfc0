"""Class probabilities that are known exactly, with error bars from three moments of each class's joint likelihood.

Over the posterior, each class's log joint is taken to be L = ceiling - scale · G, with G ~ Gamma(shape). Then

    K(t) = log E[exp(t L)] = t · ceiling - shape · log(1 + t · scale),

and the three unknowns are matched to the exact K at t = 1/2, 1 and 3/2. Given the new row, the posterior is a mixture
over its class, in which that class's parameters have seen the row. Seeing it tilts G by exp(L), which divides the
scale by 1 + scale. The probabilities softmax(L), drawn from that mixture, average to the exact predictive.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy.special import gammaincinv, log_softmax, softmax
from scipy.stats.qmc import Sobol

from bayesml.distributions import Categorical
from bayesml.distributions.supports import Shape
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.quantiles import quantiles_of
from bayesml.numerics.threads import in_runs
from bayesml.posterior.mixture import PredictiveMixture

POWERS = (0.5, 1.0, 1.5)
DRAWS = 1024  # a power of two, at which Sobol points are balanced
CACHED_DRAWS = 2**16  # over the rows and classes of a block: as many as stay in the processor's cache
LEAST_CURVATURE = 1e-12  # of K, which rounding can make negative where the log joint is all but certain
# Grids for interpolation. The scales run from a nearly Gaussian L to where K's shape no longer changes, and the shapes
# from a G that is nearly always zero to a nearly Gaussian one.
SCALES, SHAPES = np.geomspace(1e-3, 1e6, 200), np.geomspace(0.02, 1e5, 160)


class ClassProbabilities(PredictiveMixture):
    """The prediction for some rows. `log_moment(t)` gives K(t) as (rows, classes), and `logits` is K(1)."""

    logits: np.ndarray
    log_moment: Callable[[float], np.ndarray]
    n_samples: int = 0
    # Joint draws of what drives each L, as (rows, classes, draws), and for each a uniform number that picks a class.
    drivers: Callable[[], tuple[np.ndarray, np.ndarray]] | None = None

    @property
    def shape(self) -> Shape:
        return self.logits.shape[:1]

    def components(self, near: ArrayLike | None = None) -> tuple[Categorical, np.ndarray]:
        return Categorical(logits=self.logits[None]), np.zeros(1)

    def mean(self) -> np.ndarray:
        return softmax(self.logits, 1)

    def log_density(self, y: Array) -> np.ndarray:
        return np.sum(log_softmax(self.logits, 1), 1, where=np.asarray(y)[:, None] == np.arange(self.logits.shape[1]))

    def mean_variance(self) -> np.ndarray:
        return np.concatenate(self._over_draws(lambda draws: draws.var(-1)))

    def mean_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        return np.hstack(self._over_draws(lambda draws: quantiles_of(draws, probabilities)))

    def sample(self, key: Array) -> np.ndarray:
        uniforms = np.random.default_rng(np.asarray(key)).random((len(self.logits), self.n_samples))
        return sum((uniforms > end[:, None] for end in np.cumsum(self.mean(), 1).T[:-1]), np.zeros_like(uniforms))

    def expected_values(self) -> np.ndarray:
        """Each row keeps its own distribution, and the ranks of joint draws tie the rows together.

        That is ensemble copula coupling (Schefzik, Thorarinsdottir and Gneiting 2013).
        """
        assert self.drivers
        drivers, uniforms = self.drivers()
        ranks = np.argsort(np.argsort(-drivers, -1), -1)[..., : self.n_samples]
        strata = (
            ((ranks + 0.5) * DRAWS / drivers.shape[-1]).astype(int),
            (uniforms[: self.n_samples] * DRAWS).astype(int),
        )
        return np.concatenate(self._over_draws(lambda draws: draws, strata))

    def _over_draws(
        self, statistic: Callable[[np.ndarray], np.ndarray], strata: tuple[np.ndarray, np.ndarray] | None = None
    ) -> list[np.ndarray]:
        """A statistic of each block of drawn probabilities, which are (rows, classes, draws).

        `strata` say which quantile of G each of those takes, and which class has seen the row. By default they are
        evenly spread.
        """
        ceiling, shape, scale = _matched_gammas(*(self.logits if t == 1 else self.log_moment(t) for t in POWERS))
        place = np.interp(np.log(shape), np.log(SHAPES), np.arange(len(SHAPES)))
        below = np.minimum(place.astype(int), len(SHAPES) - 2)
        ends, n_classes = np.cumsum(self.mean(), 1), self.logits.shape[1]
        even = _strata(n_classes + 1)
        orders, picks = strata or (np.broadcast_to(even[:-1], (*ends.shape, DRAWS)), even[-1])

        def of_run(run: slice) -> np.ndarray:
            rows = np.s_[run, :, None]
            lower, upper = (_standard_quantiles()[below[rows] + step, orders[run]] for step in (0, 1))
            gammas = shape[rows] + np.sqrt(shape[rows]) * (lower + (place[rows] - below[rows]) * (upper - lower))
            has_seen_row = np.diff((picks + 0.5) / DRAWS < ends[rows], axis=1, prepend=False)
            return statistic(softmax(ceiling[rows] - gammas * scale[rows] / (1 + scale[rows] * has_seen_row), 1))

        return in_runs(of_run, len(ends), CACHED_DRAWS // (DRAWS * n_classes))


def _matched_gammas(half: np.ndarray, one: np.ndarray, more: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The ceiling, shape and scale that give these values of K. The ratio of K's second differences fixes the scale."""
    at_half, at_one = np.maximum(one - 2 * half, LEAST_CURVATURE), more - 2 * one + half
    grid_at_half, grid_at_one = _second_differences(SCALES)
    scale = np.exp(np.interp(-at_one / at_half, -grid_at_one / grid_at_half, np.log(SCALES)))
    shape = at_half / _second_differences(scale)[0]
    return one + shape * np.log1p(scale), shape, scale


def _second_differences(scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The second differences of -log(1 + t · scale), about t = 1/2 and t = 1."""
    half, one, more = (np.log1p(scale * power) for power in POWERS)
    return 2 * half - one, 2 * one - half - more


@functools.cache
def _standard_quantiles() -> np.ndarray:
    """Evenly spaced quantiles of the standardised gamma distribution, as (shapes, draws)."""
    shapes = SHAPES[:, None]
    return (gammaincinv(shapes, (np.arange(DRAWS) + 0.5) / DRAWS) - shapes) / np.sqrt(shapes)


@functools.cache
def _strata(count: int) -> np.ndarray:
    """`count` orderings of the draws that are jointly evenly spread, as (count, draws)."""
    return (Sobol(count, rng=0).random(DRAWS).T * DRAWS).astype(int)
