"""Outcomes that are zero more or less often than a base distribution allows."""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions.base import (
    NUMBER,
    PROBABILITY,
    Distribution,
    argument,
    log_density_of,
    require_one_of,
    scalar_support,
)
from bayesml.distributions.composite import Derived, Truncated, where_inside
from bayesml.distributions.discrete import trial_chances
from bayesml.distributions.inversion import is_discrete
from bayesml.distributions.special import Chances
from bayesml.distributions.supports import Integers, Shape, Support, WithAtom
from bayesml.numerics.arrays import ArrayLike


class WithZeros(Derived):
    """Zero with some chance, and otherwise a value of `_rest`."""

    probs: ArrayLike | None = argument(PROBABILITY, default=None)
    logits: ArrayLike | None = argument(NUMBER, default=None)

    def __check_init__(self) -> None:
        require_one_of(self, "probs", "logits")

    @property
    @abc.abstractmethod
    def _rest(self) -> Distribution: ...

    @property
    def _chances(self) -> Chances:
        return trial_chances(self.probs, self.logits)

    @property
    def value_shape(self) -> Shape:
        return jnp.broadcast_shapes(self.base.value_shape, jnp.shape(self._chances.p))

    @property
    def support(self) -> Support:
        within = scalar_support(self.base)
        low = None if within.low is None else within.low * (within.low < 0)
        return (Integers if is_discrete(within) else WithAtom)(
            low, None if within.high is None else within.high * (within.high > 0)
        )

    def log_density(self, value: ArrayLike) -> jax.Array:
        rest, chances = self._rest, self._chances
        is_zero = jnp.equal(value, 0)
        if not is_discrete(rest.support):  # a density gives zero itself no mass
            harmless = jnp.where(is_zero, scalar_support(rest).inner_point, value)
            return jnp.where(is_zero, chances.log_p, chances.log_q + log_density_of(rest, harmless))
        from_rest = chances.log_q + where_inside(rest, value, rest.log_density)
        return jnp.logaddexp(from_rest, jnp.where(is_zero, chances.log_p, -np.inf))

    def cdf(self, value: ArrayLike) -> jax.Array:
        return self._chances.p * (value >= 0) + self._chances.q * self._rest.cdf(value)

    def survival(self, value: ArrayLike) -> jax.Array:
        return self._chances.p * (value < 0) + self._chances.q * self._rest.survival(value)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        zero_key, rest_key = jax.random.split(key)
        return jnp.where(jax.random.uniform(zero_key, shape) < self._chances.p, 0.0, self._rest.sample(rest_key, shape))

    @property
    def _share_of_base(self) -> ArrayLike:
        """The factor by which the base's probability of any value but zero is multiplied."""
        return self._chances.q

    @property
    def mean(self) -> ArrayLike:
        return self._share_of_base * self.base.mean

    @property
    def variance(self) -> ArrayLike:
        share = self._share_of_base
        return share * (self.base.variance + (1 - share) * self.base.mean**2)


class ZeroInflated(WithZeros):
    """An extra zero with the chance `probs`, or the log odds `logits`, and otherwise a value of `base`."""

    @property
    def _rest(self) -> Distribution:
        return self.base


class Hurdle(WithZeros):
    """Zero with the chance `probs`, or the log odds `logits`, and otherwise a value of `base` other than zero.

    `base` is a count, or any continuous distribution.
    """

    @property
    def _rest(self) -> Distribution:
        return Truncated(self.base, low=1.0) if is_discrete(self.base.support) else self.base

    @property
    def _share_of_base(self) -> ArrayLike:
        return self._chances.q / (self.base.survival(0.0) if is_discrete(self.base.support) else 1.0)
