"""The predictive distribution of a block of rows: likelihoods at many parameter values, with weights."""

import abc
from collections.abc import Callable
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import Categorical, Censored, Distribution, Generative
from bayesml.distributions.discrete import Choice
from bayesml.distributions.inversion import invert_cdf
from bayesml.distributions.supports import Shape
from bayesml.model import row_log_densities
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.keys import wrap_key
from bayesml.numerics.quantiles import quantiles_of


def jit_method[Function: Callable[..., Any]](method: Function) -> Function:
    """`jax.jit` for a method, keeping its signature so that overrides are type-checked."""
    return cast(Function, jax.jit(method))


class PredictiveMixture(eqx.Module):
    """The predictive distribution p(y) = Σ w_k p(y | θ_k), whose θ_k are draws or quadrature nodes."""

    @property
    @abc.abstractmethod
    def shape(self) -> Shape:
        """The shape of `y` for these rows."""

    @abc.abstractmethod
    def components(self, near: Array | None = None) -> tuple[Distribution, Array]:
        """Likelihoods stacked on a first axis, and log weights of shape (components,) or (components, rows).

        Quadrature places its nodes to suit the value `near`.
        """

    @abc.abstractmethod
    def mean_quantiles(self, probabilities: np.ndarray) -> Array:
        """Quantiles of the expected value, stacked on a first axis."""

    def expected_values(self) -> Array:
        """For a block of `Predictor.simulate`: the expected value under each draw, on a last axis."""
        return self._expected_by_component()

    @jit_method
    def _expected_by_component(self) -> Array:
        return jnp.moveaxis(jax.vmap(self._expected)(self.components()[0]), 0, -1)

    def _average(self, statistic: Callable[[Distribution], ArrayLike], near: Array | None = None) -> jax.Array:
        """The weighted mean of a statistic over the components."""
        stacked, log_weights = self.components(near)
        values = jnp.asarray(jax.vmap(statistic)(stacked))
        return jnp.sum(values * jnp.expand_dims(jnp.exp(log_weights), range(log_weights.ndim, values.ndim)), 0)

    def _expected(self, likelihood: Distribution) -> Array:
        """One component's expected value for each row, and for each class if it is categorical."""
        return likelihood.mean + jnp.zeros((*self.shape, 1) if isinstance(likelihood, Choice) else self.shape)

    @jit_method
    def mean(self) -> Array:
        return self._average(self._expected)

    @jit_method
    def mean_variance(self) -> Array:
        """The posterior variance of the expected value."""
        mean = self.mean()
        return self._average(lambda likelihood: (self._expected(likelihood) - mean) ** 2)

    @jit_method
    def variance(self) -> Array:
        return self.mean_variance() + self._average(lambda likelihood: likelihood.variance + jnp.zeros(self.shape))

    @jit_method
    def cdf(self, y: Array) -> jax.Array:
        return self._average(lambda likelihood: likelihood.cdf(y), y)

    @jit_method
    def log_density(self, y: Array) -> Array:
        stacked, log_weights = self.components(y)
        terms = jax.vmap(row_log_densities, (0, None))(stacked, y)
        return jax.nn.logsumexp(terms + log_weights.reshape(len(terms), -1), 0)

    @jit_method
    def pointwise_log_density(self, y: Array) -> Array:
        """The log density of each row under each component, as (rows, components)."""
        return jax.vmap(row_log_densities, (0, None))(self.components(y)[0], y).T

    @jit_method
    def quantile(self, probability: ArrayLike) -> Array:
        stacked = self.components()[0]
        lows, highs = jax.vmap(lambda likelihood: jax.tree.map(jnp.asarray, likelihood.support.bounds))(stacked)
        bounds, support = (lows.min(0), highs.max(0)), jax.tree.map(lambda leaf: leaf[0], stacked).support
        return invert_cdf(self.cdf, probability, bounds, self.mean(), jnp.sqrt(self.variance()), support)


class EqualMixture(PredictiveMixture):
    """Equally likely components: one for each draw, or a single one for a point estimate."""

    stacked: Distribution
    y_shape: Shape = eqx.field(static=True)

    @property
    def shape(self) -> Shape:
        return self.y_shape

    def components(self, near: Array | None = None) -> tuple[Distribution, Array]:
        count = len(jax.tree.leaves(self.stacked)[0])
        return self.stacked, jnp.full(count, -np.log(count))

    def mean_quantiles(self, probabilities: np.ndarray) -> Array:
        return quantiles_of(np.asarray(self._expected_by_component()), probabilities)

    @jit_method
    def sample(self, key: Array) -> Array:
        """One value from each component, on a last axis."""
        keys = jax.random.split(wrap_key(key), len(jax.tree.leaves(self.stacked)[0]))
        values = jax.vmap(lambda likelihood, key: likelihood.sample(key, self.shape))(self.stacked, keys)
        return jnp.moveaxis(values, 0, -1)


class ReweightedMixture(EqualMixture):
    """The mixture of a generative model, in which a new row's features are evidence that weights the draws."""

    stacked: Generative

    def components(self, near: Array | None = None) -> tuple[Distribution, Array]:
        joint = self.stacked.log_joint
        return Categorical(logits=joint), jax.nn.log_softmax(jax.nn.logsumexp(joint, -1), 0)

    def mean_quantiles(self, probabilities: np.ndarray) -> Array:
        likelihoods, log_weights = self.components()
        values = np.asarray(likelihoods.mean)
        weights = np.broadcast_to(np.exp(log_weights)[..., None], values.shape)
        return np.quantile(values, probabilities, 0, method="inverted_cdf", weights=weights)

    def expected_values(self) -> Array:
        """Each row's draws are resampled to equal weights. As many as can keep their place, which the rows share."""
        values, shares = np.asarray(self._expected_by_component()), np.exp(self.components()[1]).T
        count = shares.shape[1]
        copies = np.diff(np.round(np.cumsum(shares, 1) * count), axis=1, prepend=0).astype(int)
        chosen = np.tile(np.arange(count), (len(shares), 1))
        chosen[copies == 0] = np.repeat(chosen.ravel(), np.maximum(copies - 1, 0).ravel())
        return np.take_along_axis(values, chosen[:, None], -1)

    @jit_method
    def sample(self, key: Array) -> Array:
        return Categorical(self.mean()[:, None]).sample(wrap_key(key), jnp.shape(self.stacked.log_joint)[1::-1])


def require_uncensored(mixture: PredictiveMixture) -> None:
    """Refuse to set predictions beside observations of which some are only bounds."""
    likelihoods = getattr(mixture, "stacked", None)
    if isinstance(likelihoods, Censored) and (np.any(likelihoods.left) or np.any(likelihoods.right)):
        raise ValueError(
            "Some of y is censored, and a bound cannot be checked against a predicted value. Use loo, which scores the "
            "bounds, or set 1 - predictive.cdf(times) beside a Kaplan-Meier curve."
        )


def mixture_of(likelihoods: Distribution, y_shape: Shape) -> PredictiveMixture:
    """The predictive distribution from one likelihood for each draw."""
    kind: type[EqualMixture] = ReweightedMixture if isinstance(likelihoods, Generative) else EqualMixture
    return kind(likelihoods, y_shape)
