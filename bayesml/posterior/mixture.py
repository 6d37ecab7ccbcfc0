"""The predictive distribution of a block of rows: likelihoods at many parameter values, with weights."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import Categorical, Distribution, Generative
from bayesml.distributions.inversion import invert_cdf, is_discrete
from bayesml.distributions.supports import Shape
from bayesml.model import row_log_densities
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.keys import wrap_key
from bayesml.numerics.quantiles import quantiles_of

Method = TypeVar("Method", bound=Callable[..., Any])


def compiled(method: Method) -> Method:
    return cast(Method, jax.jit(method))


class PredictiveMixture(eqx.Module):
    """Every statistic of a prediction follows from the components, by draws or by quadrature alike."""

    @property
    @abc.abstractmethod
    def shape(self) -> Shape:
        """That of `y` for these rows."""

    @abc.abstractmethod
    def components(self, near: ArrayLike = None) -> tuple[Distribution, ArrayLike]:
        """Likelihoods stacked on a first axis, and log weights of shape (components,) or (components, rows).

        Quadrature places its nodes to suit the value `near`.
        """

    @abc.abstractmethod
    def mean_quantiles(self, probabilities: np.ndarray) -> ArrayLike:
        """Quantiles of the expected value, stacked on a first axis."""

    def _average(self, statistic: Callable[[Distribution], ArrayLike], near: ArrayLike = None) -> ArrayLike:
        stacked, log_weights = self.components(near)
        values = jax.vmap(statistic)(stacked)
        return jnp.sum(
            values * jnp.exp(log_weights).reshape(log_weights.shape + (1,) * (values.ndim - log_weights.ndim)), 0
        )

    def _expected(self, likelihood: Distribution) -> ArrayLike:
        return likelihood.mean + jnp.zeros(self.shape + (1,) * isinstance(likelihood, Categorical))

    @compiled
    def mean(self) -> ArrayLike:
        return self._average(self._expected)

    @compiled
    def mean_variance(self) -> ArrayLike:
        mean = self.mean()
        return self._average(lambda likelihood: (self._expected(likelihood) - mean) ** 2)

    @compiled
    def variance(self) -> ArrayLike:
        return self.mean_variance() + self._average(lambda likelihood: likelihood.variance + jnp.zeros(self.shape))

    @compiled
    def cdf(self, y: ArrayLike) -> ArrayLike:
        return self._average(lambda likelihood: likelihood.cdf(y), y)

    @compiled
    def log_density(self, y: ArrayLike) -> ArrayLike:
        stacked, log_weights = self.components(y)
        terms = jax.vmap(row_log_densities, (0, None))(stacked, y)
        return jax.nn.logsumexp(terms + log_weights.reshape(len(terms), -1), 0)

    @compiled
    def pointwise_log_density(self, y: ArrayLike) -> ArrayLike:
        """Under each component, on a last axis."""
        return jax.vmap(row_log_densities, (0, None))(self.components(y)[0], y).T

    @compiled
    def quantile(self, probability: ArrayLike) -> ArrayLike:
        first = jax.tree.map(lambda leaf: leaf[0], self.components()[0])
        lows, highs = jax.vmap(lambda likelihood: jax.tree.map(jnp.asarray, likelihood.support.bounds))(
            self.components()[0]
        )
        bounds = lows.min(0), highs.max(0)
        return invert_cdf(
            self.cdf, probability, bounds, self.mean(), jnp.sqrt(self.variance()), is_discrete(first.support)
        )


class EqualMixture(PredictiveMixture):
    """Equally likely components: one for each draw, or a single one for a point estimate."""

    stacked: Distribution
    y_shape: Shape = eqx.field(static=True)

    @property
    def shape(self) -> Shape:
        return self.y_shape

    def components(self, near: ArrayLike = None) -> tuple[Distribution, ArrayLike]:
        count = len(jax.tree.leaves(self.stacked)[0])
        return self.stacked, jnp.full(count, -np.log(count))

    @compiled
    def _expected_values(self) -> ArrayLike:
        return jnp.moveaxis(jax.vmap(self._expected)(self.stacked), 0, -1)

    def mean_quantiles(self, probabilities: np.ndarray) -> ArrayLike:
        return quantiles_of(np.asarray(self._expected_values()), probabilities)

    @compiled
    def sample(self, key: ArrayLike) -> ArrayLike:
        """One value from each component, on a last axis."""
        keys = jax.random.split(wrap_key(key), len(jax.tree.leaves(self.stacked)[0]))
        values = jax.vmap(lambda likelihood, key: likelihood.sample(key, self.shape))(self.stacked, keys)
        return jnp.moveaxis(values, 0, -1)


class ReweightedMixture(EqualMixture):
    """For a generative model. A new row's features are evidence too, so they weight the draws."""

    stacked: Generative

    def components(self, near: ArrayLike = None) -> tuple[Distribution, ArrayLike]:
        joint = self.stacked.log_joint
        return Categorical(logits=joint), jax.nn.log_softmax(jax.nn.logsumexp(joint, -1), 0)

    @compiled
    def pointwise_log_density(self, y: ArrayLike) -> ArrayLike:
        return EqualMixture(self.stacked, self.y_shape).pointwise_log_density(y)

    def mean_quantiles(self, probabilities: np.ndarray) -> ArrayLike:
        likelihoods, log_weights = self.components()
        values = np.asarray(likelihoods.mean)
        weights = np.broadcast_to(np.exp(log_weights)[..., None], values.shape)
        return np.quantile(values, probabilities, 0, method="inverted_cdf", weights=weights)

    @compiled
    def sample(self, key: ArrayLike) -> ArrayLike:
        return Categorical(self.mean()[:, None]).sample(wrap_key(key), self.stacked.log_joint.shape[1::-1])


def mixture_of(likelihoods: Distribution, y_shape: Shape) -> PredictiveMixture:
    return (
        ReweightedMixture(likelihoods, y_shape)
        if isinstance(likelihoods, Generative)
        else EqualMixture(likelihoods, y_shape)
    )
