"""Likelihoods for labels and counts."""

import abc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import supports
from bayesml.distributions.base import (
    FINITE,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    PROBABILITY,
    Distribution,
    Tailed,
    argument,
    given,
    require_one_of,
)
from bayesml.distributions.incomplete import log_beta_tails, log_gamma_tails
from bayesml.distributions.special import (
    LINEAR_BELOW,
    Chances,
    Pair,
    chances_of,
    log_binomial,
    log_or_minus_infinity,
    log_poisson,
    log_tails_of_hazard,
    softplus,
)
from bayesml.distributions.supports import Shape, Support, is_known_to_equal
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.precision import is_traced

_NO_ORDER = "A class has no sd or quantiles. For error bars on the class probabilities, use mean_sd or mean_interval."
NORMAL_DRAW_RATE = 1e4  # JAX's Poisson sampler works in float32, which distorts counts above this


def trial_chances(probs: ArrayLike | None, logits: ArrayLike | None) -> Chances:
    if logits is not None:
        return chances_of(jnp.asarray(logits, float))
    p = jnp.asarray(given(probs), float)
    return Chances(p, 1 - p, log_or_minus_infinity(p), log_or_minus_infinity(1 - p))


def require_some_probability(where: str, probs: ArrayLike | None) -> None:
    """Refuse known probabilities that are all zero along the last axis."""
    if probs is not None and not is_traced(probs) and not np.all(np.sum(probs, -1) > 0):
        raise ValueError(f"{where} are all zero. They must sum to one along the last axis.")


class Bernoulli(Tailed):
    """0 or 1, by the probability of 1 or by its log odds."""

    probs: ArrayLike | None = argument(PROBABILITY, default=None)
    logits: ArrayLike | None = argument(NUMBER, default=None)
    n_classes = 2
    support = supports.Integers(0.0, 1.0)

    def __check_init__(self) -> None:
        require_one_of(self, "probs", "logits")

    def log_density(self, value: ArrayLike) -> jax.Array:
        if self.logits is None:
            return log_or_minus_infinity(jnp.where(value == 1, self.mean, 1 - self.mean))
        return -softplus(self.logits * (1.0 - 2.0 * value))

    def log_tails(self, value: ArrayLike) -> Pair:
        chances, zeros = trial_chances(self.probs, self.logits), jnp.zeros(jnp.shape(value))
        return chances.log_q + zeros, chances.log_p + zeros

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return jnp.asarray(probability > 1 - self.mean, float)

    @property
    def mean(self) -> ArrayLike:
        return given(self.probs) if self.logits is None else jax.nn.sigmoid(self.logits)

    @property
    def variance(self) -> ArrayLike:
        return self.mean * (1 - self.mean)


class Binomial(Tailed):
    """The number of successes in `total_count` trials."""

    total_count: ArrayLike = argument(NOT_NEGATIVE)
    probs: ArrayLike | None = argument(PROBABILITY, default=None)
    logits: ArrayLike | None = argument(NUMBER, default=None)

    def __check_init__(self) -> None:
        require_one_of(self, "probs", "logits")
        if not is_traced(self.total_count) and (fractions := np.extract(self.total_count % 1, self.total_count)).size:
            raise ValueError(f"Binomial's first argument, total_count, must be a whole number; got {fractions[0]}.")

    @property
    def _trial(self) -> Bernoulli:
        return Bernoulli(self.probs, self.logits)

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.total_count)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return log_binomial(value, self.total_count - value, trial_chances(self.probs, self.logits))[0]

    def log_tails(self, value: ArrayLike) -> Pair:
        count, chances = jnp.floor(value), trial_chances(self.probs, self.logits)
        failures = jnp.where(self.total_count > count, self.total_count - count, 1.0)  # there may be no trials at all
        return log_beta_tails(failures, count + 1, chances.log_q - chances.log_p)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.binomial(key, self.total_count, self._trial.mean, shape)

    @property
    def mean(self) -> ArrayLike:
        return self.total_count * self._trial.mean

    @property
    def variance(self) -> ArrayLike:
        return self.total_count * self._trial.variance


class Choice(Distribution):
    """One of the classes 0, 1, ... Its `mean` is their probabilities, along a last axis."""

    @property
    @abc.abstractmethod
    def n_classes(self) -> int: ...

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.n_classes - 1.0)

    def _of_class(self, value: ArrayLike, by_class: ArrayLike) -> jax.Array:
        return jnp.sum(jnp.where(jnp.expand_dims(value, -1) == jnp.arange(self.n_classes), by_class, 0), -1)

    def cdf(self, value: ArrayLike) -> jax.Array:
        raise ValueError(_NO_ORDER)

    @property
    def variance(self) -> ArrayLike:
        raise ValueError(_NO_ORDER)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.categorical(key, jnp.log(self.mean), shape=shape).astype(float)


class Categorical(Choice):
    """One of the classes 0, 1, ..., by probabilities or logits along the last axis. Its `mean` is the probabilities."""

    probs: ArrayLike | None = argument(PROBABILITY, default=None)
    logits: ArrayLike | None = argument(NUMBER, default=None)

    def __check_init__(self) -> None:
        require_one_of(self, "probs", "logits")
        if not self._shape:
            raise ValueError("Categorical needs one number for each class, along the last axis.")
        require_some_probability("Categorical's probs", self.probs)

    @property
    def _shape(self) -> Shape:
        return jnp.shape(given(self.probs, self.logits))

    @property
    def n_classes(self) -> int:
        return self._shape[-1]

    @property
    def value_shape(self) -> Shape:
        return self._shape[:-1]

    def log_density(self, value: ArrayLike) -> jax.Array:
        if self.logits is None:
            return log_or_minus_infinity(self._of_class(value, self.mean))
        return self._of_class(value, jax.nn.log_softmax(self.logits))

    @property
    def mean(self) -> ArrayLike:
        if self.logits is not None:
            return jax.nn.softmax(self.logits)
        return given(self.probs) / jnp.sum(given(self.probs), -1, keepdims=True)


class OrderedLogistic(Choice):
    """One of the ordered classes 0, 1, ..., with P(y ≤ k) = sigmoid(cutpoints[k] - predictor).

    `cutpoints` rise along their last axis, as under an `Ordered` prior. Its `mean` is the classes' probabilities.
    """

    predictor: ArrayLike = argument(FINITE)
    cutpoints: ArrayLike = argument(FINITE)

    def __check_init__(self) -> None:
        if not jnp.ndim(self.cutpoints):
            raise ValueError("OrderedLogistic needs a vector of cutpoints, one fewer than the classes.")
        if not is_traced(self.cutpoints) and (np.diff(np.asarray(self.cutpoints)) < 0).any():
            raise ValueError(f"OrderedLogistic's cutpoints must rise; got {self.cutpoints}.")

    def misreadings(self) -> dict[str, Array]:
        message = (
            "OrderedLogistic's cutpoints must rise. Give them a prior such as bm.Ordered(bm.Normal(0, 3), shape=2)."
        )
        return {message: jnp.any(jnp.diff(self.cutpoints) < 0)}

    @property
    def n_classes(self) -> int:
        return jnp.shape(self.cutpoints)[-1] + 1

    @property
    def value_shape(self) -> Shape:
        return jnp.broadcast_shapes(jnp.shape(self.predictor), jnp.shape(self.cutpoints)[:-1])

    def log_density(self, value: ArrayLike) -> jax.Array:
        """By σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), in which nothing cancels."""

        def padded(values: ArrayLike, before: int, after: int) -> jax.Array:
            return jnp.pad(values, [(0, 0)] * (jnp.ndim(values) - 1) + [(before, after)])

        lower, upper = (self._of_class(value, padded(self.cutpoints, *ends)) for ends in ((1, 0), (0, 1)))
        log_gaps = padded(log_or_minus_infinity(-jnp.expm1(-jnp.diff(self.cutpoints))), 1, 1)
        above = jnp.where(value > 0, softplus(lower - self.predictor), 0.0)
        below = jnp.where(value < self.n_classes - 1, softplus(self.predictor - upper), 0.0)
        return self._of_class(value, log_gaps) - above - below

    @property
    def log_probabilities(self) -> jax.Array:
        """Of each class, along a last axis."""
        return jax.vmap(self.log_density, out_axes=-1)(jnp.arange(self.n_classes))

    @property
    def mean(self) -> ArrayLike:
        return jnp.exp(self.log_probabilities)


class Count(Tailed):
    """An unbounded count, by its mean or by the logarithm of its mean."""

    rate: eqx.AbstractVar[ArrayLike | None]
    log_rate: eqx.AbstractVar[ArrayLike | None]
    support = supports.counts

    def __check_init__(self) -> None:
        require_one_of(self, "rate", "log_rate")

    @property
    def mean(self) -> ArrayLike:
        return given(self.rate) if self.log_rate is None else jnp.exp(self.log_rate)

    @property
    def _log_mean(self) -> ArrayLike:
        return log_or_minus_infinity(self.mean) if self.log_rate is None else self.log_rate

    @property
    @abc.abstractmethod
    def _log_hazard_of_zero(self) -> ArrayLike:
        """log(-log P(0))."""

    @abc.abstractmethod
    def _log_tails(self, count: jax.Array) -> Pair: ...

    def log_tails(self, value: ArrayLike) -> Pair:
        if not is_known_to_equal(value, 0.0):
            return self._log_tails(jnp.floor(value))
        upper, lower = log_tails_of_hazard(self._log_hazard_of_zero + jnp.zeros_like(value))  # for a zero-truncation
        return lower, upper


class Poisson(Count):
    """A count, by its mean or by the logarithm of its mean."""

    rate: ArrayLike | None = argument(NOT_NEGATIVE, default=None)
    log_rate: ArrayLike | None = argument(NUMBER, default=None)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return log_poisson(value, self.mean, self._log_mean)[0]

    @property
    def _log_hazard_of_zero(self) -> ArrayLike:
        return self._log_mean

    def _log_tails(self, count: jax.Array) -> Pair:
        upper, lower = log_gamma_tails(count + 1, self._log_mean)
        return lower, upper

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        rate, large = self.mean, self.mean > NORMAL_DRAW_RATE
        z = jax.random.normal(key, shape)
        skewed_normal = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)  # the Cornish–Fisher expansion
        return jnp.where(large, skewed_normal, jax.random.poisson(key, jnp.where(large, 1.0, rate), shape))

    @property
    def variance(self) -> ArrayLike:
        return self.mean


class NegativeBinomial(Count):
    """An overdispersed count with mean `rate`, or `exp(log_rate)`, and variance `rate + rate² / concentration`.

    As the concentration grows, it tends to the Poisson.
    """

    rate: ArrayLike | None = argument(NOT_NEGATIVE, default=None)
    concentration: ArrayLike = argument(POSITIVE, default=1.0)
    log_rate: ArrayLike | None = argument(NUMBER, default=None)

    @property
    def _log_odds(self) -> ArrayLike:
        """Of a success, where the count is that of the successes before `concentration` failures."""
        return self._log_mean - jnp.log(self.concentration)

    def log_density(self, value: ArrayLike) -> jax.Array:
        log_probability, log_shares, _ = log_binomial(value, self.concentration, chances_of(self._log_odds))
        return log_probability + log_shares[1]  # the last trial must be one of the failures

    @property
    def _log_hazard_of_zero(self) -> ArrayLike:
        log_odds = self._log_odds
        per_failure = jnp.log(softplus(jnp.maximum(log_odds, LINEAR_BELOW)))
        return jnp.where(log_odds <= LINEAR_BELOW, self._log_mean, jnp.log(self.concentration) + per_failure)

    def _log_tails(self, count: jax.Array) -> Pair:
        return log_beta_tails(self.concentration, count + 1, -self._log_odds)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        rate_key, count_key = jax.random.split(key)
        rate = jax.random.gamma(rate_key, self.concentration, shape) * self.mean / self.concentration
        return Poisson(rate).sample(count_key, shape)

    @property
    def variance(self) -> ArrayLike:
        return self.mean + self.mean**2 / self.concentration
