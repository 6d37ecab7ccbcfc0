"""The predictive distribution of y = g(t), where a model was fitted to t, as in a `TransformedTargetRegressor`.

Quantiles and draws map through g, which is monotone. The mean does not, so E[g(t) | θ] is found by quadrature. The
transform is any NumPy code, so all of this runs on the host.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from bayesml.data.dataset import read_targets
from bayesml.distributions import Distribution, Normal
from bayesml.distributions.inversion import is_discrete
from bayesml.numerics.arrays import Array
from bayesml.posterior.latent import NormalMixture
from bayesml.posterior.mixture import PredictiveMixture
from bayesml.posterior.predictive import Predictive, read_probabilities, tails
from bayesml.posterior.representation import Block

type Elementwise = Callable[[np.ndarray], np.ndarray]

# A mean takes a target beyond this quantile to be at it. No data speak of that tail, yet under exp it can outweigh all
# the rest: a log-t has no mean at all. A log-normal whose log has an sd of 2 loses a thousandth of its mean by it.
FAR_TAIL = 1e-6
SCORES = np.linspace(-5.25, 5.25, 29)  # of the trapezoid rule, which reach a little further
SCORE_WEIGHTS = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()
PARAMETER_NODES = 1024  # evenly spread values of a Gaussian mean, which give its quantiles to a hundredth of its sd
GOLDEN_STEP = (5**0.5 - 1) / 2  # pairs those with the noise's, as a Fibonacci lattice does
REACH, PROBES, ZOOMS = 35.0, 257, 6  # in finding where g ends: up to sinh(35) = 1e15 units, and down to rounding
POLE = 1e6  # g has no finite limit at an end if it grows by this factor over the second half of the way there
SLOPE_STEP = 1e-5  # relative, in a central difference: about the cube root of float64's precision


class Transform:
    """A monotone map g from the model's target to the user's, and its inverse.

    Many are defined or monotone only on an interval, as a square is on the positive numbers. A value beyond it is taken
    to be at its end. `typical` and `unit` are a target that the model predicts, and roughly how far others lie from it.
    """

    def __init__(self, to_user: Elementwise, to_model: Elementwise, typical: float, unit: float) -> None:
        self._to_user, self._to_model = np.errstate(all="ignore")(to_user), to_model
        image = self._to_user(np.array([typical]))
        self._start = float(to_model(image)[0]) if np.isfinite(image).all() else 0.0
        self._unit = unit
        before, after = self._to_user(self._start + SLOPE_STEP * unit * np.array([-1.0, 1.0]))
        self.sign = -1 if after < before else 1
        self._ends = np.array([self._end(-1), self._end(1)])
        start, halfway, last = (
            self._to_user(self._start + share * (self._ends - self._start)) for share in (0, 0.5, 1)
        )
        self._limits = np.where(
            np.abs(last - start) / POLE > np.abs(halfway - start), np.copysign(np.inf, last - start), last
        )

    def _end(self, side: int) -> float:
        """How far g stays finite and monotone on one side."""
        near, far = 0.0, REACH
        for _ in range(ZOOMS):
            places = np.linspace(near, far, PROBES)
            values = side * self.sign * self._to_user(self._start + side * self._unit * np.sinh(places))
            is_sound = np.isfinite(values[1:]) & (values[1:] >= values[:-1])
            if is_sound.all():
                near = far
                break
            last = int(np.argmin(is_sound))
            near, far = places[max(last - 1, 0)], places[last + 1]  # a turning point may lie on either side of the last
        return self._start + side * self._unit * float(np.sinh(near))

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        low, high = self._ends
        inside = self._to_user(np.clip(targets, low, high).ravel()).reshape(targets.shape)
        return np.where(targets < low, self._limits[0], np.where(targets > high, self._limits[1], inside))

    def inverse(self, y: np.ndarray) -> np.ndarray:
        """The model's target for each y. It is infinite at an end of g's range from which y runs no further."""
        least, greatest = np.sort(self._limits)
        targets = self.sign * np.where(y >= greatest, np.inf, -np.inf)
        if (is_inside := (y > least) & (y < greatest)).any():
            targets[is_inside] = self._to_model(y[is_inside])
        return targets

    def log_slope(self, targets: np.ndarray) -> np.ndarray:
        """log |g'|."""
        gaps = np.minimum(targets - self._ends[0], self._ends[1] - targets)
        step = SLOPE_STEP * np.minimum(gaps, self._unit + SLOPE_STEP * np.abs(targets))
        above, below = targets + step, targets - step
        with np.errstate(divide="ignore"):
            return np.log(np.abs(self(above) - self(below)) / (above - below))


class TransformedPredictive(Predictive):
    """A `Predictive` of the model's target, on the scale of the user's."""

    def __init__(self, inner: Predictive, to_user: Elementwise, to_model: Elementwise) -> None:
        vars(self).update(vars(inner))
        lower, upper = inner.interval(0.5)
        if lower.ndim > 1:
            raise ValueError("A transformed target must be one number a row.")
        typical, unit = float(np.median(lower + upper) / 2), float(np.median(upper - lower))
        self._inner, self._transform = inner, Transform(to_user, to_model, typical, unit or 1.0)

    @functools.cached_property
    def _reach(self) -> np.ndarray:
        """The least and the greatest target that a mean counts, as (rows, 2)."""
        return self._inner.quantile([FAR_TAIL, 1 - FAR_TAIL]).T

    def _moments(self, likelihoods: Distribution, reach: np.ndarray, about: Any = None) -> np.ndarray:
        """Under each likelihood, the mean of y or else its mean square distance from `about`, as (components, rows)."""
        if is_discrete(jax.tree.map(lambda leaf: leaf[0], likelihoods).support):
            raise ValueError("The model is for counts, which a transform of the target does not keep. Leave it out.")
        total = np.zeros(())
        for score, weight in zip(SCORES, SCORE_WEIGHTS, strict=True):
            values = self._transform(np.asarray(_at_score(likelihoods, score, reach)))
            total = total + weight * (values if about is None else _squared_distance(values, about))
        return total

    def _average(self, mixture: PredictiveMixture, reach: np.ndarray, about: Any = None) -> np.ndarray:
        likelihoods, log_weights = mixture.components()
        moments = self._moments(likelihoods, reach, about)
        weights = np.exp(log_weights).reshape(len(moments), -1)
        return np.sum(np.where(weights > 0, moments, 0) * weights, 0)

    def _expected_at_nodes(self, mixture: PredictiveMixture, reach: np.ndarray) -> np.ndarray:
        """The expected y at equally likely values of the parameters, as (rows, values)."""
        likelihoods = _at_nodes(mixture) if isinstance(mixture, NormalMixture) else mixture.components()[0]
        return self._moments(likelihoods, reach).T

    def _expected_values(self, block: Block) -> Array:
        return self._expected_at_nodes(block.mixture, self._reach[block.rows])

    @property
    def mean(self) -> np.ndarray:
        return self._collect(self._average, self._reach)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(self._collect(self._average, self._reach, self.mean))

    @property
    def mean_sd(self) -> np.ndarray:
        self._require_posterior("mean_sd")

        def variance(mixture: PredictiveMixture, reach: np.ndarray) -> np.ndarray:
            values = self._expected_at_nodes(mixture, reach)
            return _squared_distance(values, values.mean(1, keepdims=True)).mean(1)

        return np.sqrt(self._collect(variance, self._reach))

    def mean_interval(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        self._require_posterior("mean_interval")

        def ends(mixture: PredictiveMixture, reach: np.ndarray) -> np.ndarray:
            return np.quantile(self._expected_at_nodes(mixture, reach), tails(level), 1, method="inverted_cdf").T

        lower, upper = self._collect(ends, self._reach).T
        return lower, upper

    def quantile(self, q: Any) -> np.ndarray:
        levels = read_probabilities(q)
        return self._transform(self._inner.quantile(levels if self._transform.sign > 0 else 1 - levels))

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        below = self._inner._cdf(self._transform.inverse(values))
        return below if self._transform.sign > 0 else 1 - below

    def log_density(self, y: Any) -> np.ndarray:
        targets = self._transform.inverse(read_targets(y, None).ravel())
        is_inside = np.isfinite(targets)
        log_densities = self._inner.log_density(np.where(is_inside, targets, 0))
        log_densities[is_inside] -= self._transform.log_slope(targets[is_inside])
        return np.where(is_inside, log_densities, -np.inf)

    def sample(self, n: int = 1, random_state: Any = None, *, n_rows: int | None = None) -> np.ndarray:
        return self._transform(self._inner.sample(n, random_state, n_rows=n_rows))


def _squared_distance(values: np.ndarray, mean: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.where(np.isfinite(mean), (values - mean) ** 2, np.inf)


@jax.jit
def _at_score(likelihoods: Distribution, score: float, reach: Array) -> Array:
    """Each likelihood's quantile at this normal score, within each row's reach."""

    def quantile(one: Distribution) -> Array:
        value = one.loc + one.scale * score if type(one) is Normal else one.quantile(jax.scipy.special.ndtr(score))
        return jnp.clip(value, reach[:, 0], reach[:, 1])

    return jax.vmap(quantile)(likelihoods)


def _at_nodes(mixture: NormalMixture) -> Distribution:
    """The likelihoods at evenly spread values of the predictor and the noise."""
    numbers = np.arange(PARAMETER_NODES) + 0.5
    which = np.searchsorted(np.cumsum(np.exp(mixture.log_weights))[:-1], numbers * GOLDEN_STEP % 1)
    scores = ndtri(numbers / PARAMETER_NODES)[:, None]
    loc, spread, noise = (np.asarray(part)[which] for part in (mixture.loc, mixture.mean_spread, mixture.noise))
    return Normal(loc + np.sqrt(spread) * scores / scores.std(), noise[:, None])
