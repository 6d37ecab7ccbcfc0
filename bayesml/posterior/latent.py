"""Predictions where each row's linear predictor is Gaussian: p(y) = ∫ p(y | loc + sd · z) φ(z) dz.

The integral has a closed form for a Gaussian likelihood. It is found by Gauss-Legendre panels for a Bernoulli or
count one, and over fixed, evenly spread points for a softmax.
"""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from bayesml.distributions import Categorical, Distribution, Normal
from bayesml.distributions.families import PREDICTED, Family
from bayesml.distributions.supports import Shape
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.linalg import balanced_normals
from bayesml.posterior.mixture import EqualMixture, PredictiveMixture, jit_method

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(8)  # in each panel
_REACH = 8.5  # in sds; the Gaussian's mass beyond is under the rounding of float64
_GAUSSIAN_BREAKS = np.array([-_REACH, -5.0, -2.5, 0.0, 2.5, 5.0, _REACH])  # the ends of panels, in sds
_TRANSITION_BREAKS = np.array([-24.0, -8.0, -2.5, 0.0, 2.5, 8.0, 24.0])  # in widths of the likelihood's rise
_FURTHEST_PEAK, _BISECTIONS = 1e6, 32  # in sds; so many halvings on an arcsinh scale leave a relative error under 1e-8
_LEAST_SD, _LEAST_VARIANCE = 1e-100, 1e-300  # stand in for zero, where a predictor is known exactly
SOFTMAX_NODES = 1024  # trades the error of the class probabilities against time and memory for each row


class NormalMixture(PredictiveMixture):
    """A Gaussian likelihood, with one component for each value of the noise."""

    loc: Array  # (components, rows)
    mean_spread: Array  # the variance of the predictor, (components, rows)
    noise: Array
    log_weights: Array

    @property
    def shape(self) -> Shape:
        return self.loc.shape[1:]

    def components(self, near: Array | None = None) -> tuple[Distribution, Array]:
        return Normal(self.loc, jnp.sqrt(self.mean_spread + self.noise[:, None] ** 2)), self.log_weights

    @jit_method
    def mean_variance(self) -> Array:
        return jnp.exp(self.log_weights) @ (self.mean_spread + (self.loc - self.mean()) ** 2)

    @jit_method
    def variance(self) -> Array:
        return self.mean_variance() + jnp.exp(self.log_weights) @ self.noise**2

    def mean_quantiles(self, probabilities: np.ndarray) -> Array:
        noiseless = NormalMixture(self.loc, self.mean_spread + _LEAST_VARIANCE, 0 * self.noise, self.log_weights)
        return np.stack([noiseless.quantile(float(probability)) for probability in probabilities])


class LatentGaussian(PredictiveMixture):
    """A Bernoulli or count likelihood, integrated over its predictor by quadrature.

    Panels follow both the Gaussian and the stretch over which the likelihood changes, so that the result is accurate
    whichever of the two is the narrower.
    """

    family: Family = eqx.field(static=True)
    loc: Array
    sd: Array

    @property
    def shape(self) -> Shape:
        return self.loc.shape

    def _likelihood(self, predictor: Array) -> Distribution:
        return self.family(predictor)

    def _rise(self, y: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
        """The centre and width of the range of the predictor in which the likelihood of `y` changes fastest."""
        return 0.0, 1.0

    def _peak(self, y: Array) -> tuple[Array, Array]:
        """The mode and width, in sds, of the Gaussian times the likelihood of `y`, which may lie far in the tail."""
        slope = jax.grad(lambda z: jnp.sum(self._likelihood(self.loc + self.sd * z).log_density(y) - z**2 / 2))

        def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = jnp.sinh((jnp.arcsinh(ends[0]) + jnp.arcsinh(ends[1])) / 2)
            rising = slope(middle) > 0
            return jnp.where(rising, middle, ends[0]), jnp.where(rising, ends[1], middle)

        furthest = jnp.full(self.shape, _FURTHEST_PEAK)
        mode = jax.lax.fori_loop(0, _BISECTIONS, halve, (-furthest, furthest))[0]
        return mode, (-jax.jvp(slope, (mode,), (jnp.ones(self.shape),))[1]) ** -0.5

    def _nodes(self, breaks: Array) -> tuple[Distribution, Array]:
        """The likelihoods and log weights at the nodes of the panels between these breaks, which are in sds."""
        breaks = jnp.sort(breaks, axis=0)
        middles, halves = (breaks[1:, None] + breaks[:-1, None]) / 2, (breaks[1:, None] - breaks[:-1, None]) / 2
        z = (middles + halves * _NODES[:, None]).reshape(-1, *self.shape)
        log_widths = (jnp.log(halves) + np.log(_NODE_WEIGHTS)[:, None]).reshape(z.shape)
        return self._likelihood(self.loc + self.sd * z), log_widths + Normal().log_density(z)

    def _transition(self, y: ArrayLike) -> Array:
        """Breaks, in sds, across the likelihood's rise."""
        centre, width = self._rise(y)
        return (centre + width * _TRANSITION_BREAKS[:, None] - self.loc) / jnp.maximum(self.sd, _LEAST_SD)

    def components(self, near: Array | None = None) -> tuple[Distribution, Array]:
        gaussian = _GAUSSIAN_BREAKS[:, None] + jnp.zeros(self.shape)
        transition = self._transition(0.0 if near is None else jnp.maximum(near, 0))
        return self._nodes(jnp.concatenate([gaussian, jnp.clip(transition, -_REACH, _REACH)]))

    @jit_method
    def log_density(self, y: Array) -> Array:
        mode, width = self._peak(y)
        around = _GAUSSIAN_BREAKS[:, None]
        transition = jnp.clip(self._transition(y), mode - _REACH, mode + _REACH)
        stacked, log_weights = self._nodes(jnp.concatenate([mode + around, mode + width * around, transition]))
        total = jax.nn.logsumexp(stacked.log_density(y) + log_weights, 0)
        return jnp.where(stacked.support.contains(y), total, -jnp.inf)

    def mean_quantiles(self, probabilities: np.ndarray) -> Array:
        return _expected_value(self._likelihood(self.loc + self.sd * ndtri(probabilities)[:, None]))


class LogNormalRate(LatentGaussian):
    """A Poisson or negative binomial likelihood. Its rate is log-normal, which gives the moments in closed form."""

    dispersion: ArrayLike = 0.0

    def _likelihood(self, predictor: Array) -> Distribution:
        return self.family(predictor, self.dispersion + jnp.zeros(predictor.shape[:-1])[..., None])

    def _rise(self, y: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
        return jnp.log(y + 1.0), jnp.sqrt(jnp.minimum(1 / (y + 1.0) + self.dispersion, 1))

    @jit_method
    def mean(self) -> Array:
        return jnp.exp(self.loc + self.sd**2 / 2)

    @jit_method
    def mean_variance(self) -> Array:
        return self.mean() ** 2 * jnp.expm1(self.sd**2)

    @jit_method
    def variance(self) -> Array:
        return self.mean() + self.mean_variance() + self.dispersion * (self.mean() ** 2 + self.mean_variance())


@jax.jit
def _expected_value(likelihood: Distribution) -> jax.Array:
    return jnp.asarray(likelihood.mean)


@functools.cache
def softmax_nodes(classes: int) -> np.ndarray:
    """The fixed standard normal points over which a softmax is averaged."""
    return balanced_normals(SOFTMAX_NODES, classes, np.random.default_rng(0))


def latent_softmax(loc: np.ndarray, spread: np.ndarray) -> PredictiveMixture:
    """Class logits with means of (rows, classes), and a covariance for each row."""
    nodes = softmax_nodes(loc.shape[1])
    deviations = (nodes @ symmetric_root(spread).reshape(-1, loc.shape[1]).T).reshape(len(nodes), *loc.shape)
    return EqualMixture(Family.CATEGORICAL(loc + deviations), loc.shape[:1])


def symmetric_root(covariances: np.ndarray) -> np.ndarray:
    """The root of each row's covariance. It is the symmetric one, so no sign is arbitrary."""
    values, vectors = np.linalg.eigh(covariances)
    return vectors * np.sqrt(np.maximum(values, 0))[:, None] @ vectors.mT


def predictors_of(mixture: EqualMixture) -> Array:
    """The predictors of a family's likelihoods, as (draws, rows), or (draws, rows, classes)."""
    return next(found for name in PREDICTED if (found := getattr(mixture.stacked, name, None)) is not None)


def shifted_by[Mixture: PredictiveMixture](mixture: Mixture, moves: Array) -> Mixture:
    """The mixture with these added to its predictors. They are (rows, predictors), or have an axis of draws first."""
    if isinstance(mixture, LatentGaussian):
        return dataclasses.replace(mixture, loc=mixture.loc + moves[:, 0])
    assert isinstance(mixture, EqualMixture)
    moves = moves if isinstance(mixture.stacked, Categorical) else moves[..., 0]
    return eqx.tree_at(predictors_of, mixture, replace_fn=lambda value: value + moves)
