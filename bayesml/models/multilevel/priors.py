"""A formula's own prior entries, and which entries a formula has."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import Distribution, MultivariateNormal, Normal
from bayesml.numerics.arrays import Array

ROUNDING = 1e-14  # in a correlation


@dataclass(frozen=True)
class Rule:
    """A default prior in words. A fit replaces it by numbers."""

    text: str

    def __call__(self, p: Mapping[str, Array]) -> Distribution:
        raise ValueError("it is a rule, which a formula turns into numbers when it meets data.")

    def describe(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Effects:
    """Normal effects about zero: a vector for each level of a group, or the one vector of a smooth.

    `sd` and `corr` name entries of the prior. `correlated` are the places in the vector that `corr` covers.
    """

    sd: str
    width: int
    shape: str | int | None
    per: str | None = None
    corr: str | None = None
    correlated: tuple[int, ...] = ()
    is_integrated = True  # a smooth has no `per`, by which other effects are known

    def root(self, p: Mapping[str, Any], shrinkage: float = ROUNDING) -> jax.Array:
        """The Cholesky factor of a vector's covariance. Correlations are shrunk a little, so that ±1 has one too."""
        factor = jnp.eye(self.width)
        if self.corr:
            shrunk = (1 - shrinkage) * p[self.corr] + shrinkage * np.eye(len(self.correlated))
            factor = factor.at[np.ix_(self.correlated, self.correlated)].set(jnp.linalg.cholesky(shrunk))
        return jnp.reshape(p[self.sd], (-1, 1)) * factor

    def __call__(self, p: Mapping[str, Array]) -> Distribution:
        if self.corr:
            return MultivariateNormal(scale_tril=self.root(p), shape=self.shape, per=self.per)
        return Normal(0.0, p[self.sd], shape=self.shape, per=self.per)

    def describe(self) -> str:
        return describe_effects(self.sd, self.corr, self.per)


def describe_effects(sd: str, corr: str | None, per: str | None) -> str:
    where = "" if per is None else f", per={per!r}"
    return f"MultivariateNormal(0, sds {sd}, correlations {corr}{where})" if corr else f"Normal(0, {sd}{where})"


@dataclass(frozen=True, eq=False)
class Shaped:
    """A user's function of earlier entries, whose result gets the shape that the data give the parameter."""

    prior: Callable[[Mapping[str, Array]], Any]
    shape: tuple[str | int, ...]
    per: str | None = None

    def __call__(self, p: Mapping[str, Array]) -> Any:
        return with_shape(self.prior(p), self.shape, self.per)


def with_shape(entry: Any, shape: tuple[str | int, ...], per: str | None = None) -> Any:
    """A distribution with this shape, or anything else as it is."""
    return dataclasses.replace(entry, shape=shape or None, per=per) if isinstance(entry, Distribution) else entry
