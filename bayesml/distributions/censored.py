"""Observations that only bound a value."""

import jax
import jax.numpy as jnp

from bayesml.distributions.base import Requirement, argument, log_tails_of, scalar_support
from bayesml.distributions.composite import Derived
from bayesml.distributions.inversion import is_discrete
from bayesml.distributions.supports import Shape, Support
from bayesml.numerics.arrays import Array, ArrayLike

FLAG = Requirement("true or false (1 or 0)", lambda value: (value == 0) | (value == 1))


class Censored(Derived):
    """A value of `base`, of which a row with the flag `left` shows only an upper bound, and with `right` a lower one.

    The flags change only the log density: to that of a value of at most `y`, or of at least `y`. Every other statistic
    is that of the value itself, so a prediction needs no flags.
    """

    left: ArrayLike | None = argument(FLAG, default=None)
    right: ArrayLike | None = argument(FLAG, default=None)

    @property
    def _flags(self) -> list[ArrayLike]:
        return [flags for flags in (self.left, self.right) if flags is not None]

    def misreadings(self) -> dict[str, Array]:
        count = sum(self._flags, jnp.zeros(()))
        is_wrong = jnp.any(jnp.array([jnp.any(~FLAG.holds(jnp.asarray(flags))) for flags in (*self._flags, count)]))
        message = (
            "Censored takes flags that are true or false (1 or 0), and never both in one row. Compare any other code, "
            'as in right=X["status"] == 1.'
        )
        return {message: is_wrong}

    @property
    def value_shape(self) -> Shape:
        return jnp.broadcast_shapes(self.base.value_shape, *map(jnp.shape, self._flags))

    @property
    def support(self) -> Support:
        return self.base.support

    def log_density(self, value: ArrayLike) -> jax.Array:
        inner = scalar_support(self.base).inner_point  # stands in where a formula is not used, lest it give NaN
        result = self.base.log_density(jnp.where(sum(self._flags) == 0, value, inner))
        if self.left is not None:
            at_most = log_tails_of(self.base, jnp.where(self.left == 1, value, inner))[0]
            result = jnp.where(self.left == 1, at_most, result)
        if self.right is not None:
            below = value - 1 if is_discrete(self.support) else value
            at_least = log_tails_of(self.base, jnp.where(self.right == 1, below, inner))[1]
            result = jnp.where(self.right == 1, at_least, result)
        return result

    def cdf(self, value: ArrayLike) -> jax.Array:
        return self.base.cdf(value)

    def quantile(self, probability: ArrayLike) -> jax.Array:
        return self.base.quantile(probability)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return self.base.sample(key, shape)

    @property
    def mean(self) -> ArrayLike:
        return self.base.mean

    @property
    def variance(self) -> ArrayLike:
        return self.base.variance
