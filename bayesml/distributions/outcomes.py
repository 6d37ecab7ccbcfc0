"""Several outcomes as one distribution: what a likelihood that returns a dict stands for."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from bayesml.distributions.base import Distribution, log_density_of
from bayesml.distributions.generative import Generative
from bayesml.distributions.supports import Shape, Support
from bayesml.numerics.arrays import Array, ArrayLike


class _Supports(Support):
    """A support for each entry of the last axis."""

    parts: tuple[Support, ...]

    def contains(self, value: ArrayLike) -> Array:
        columns = zip(self.parts, jnp.unstack(value, axis=-1), strict=True)
        return jnp.stack([jnp.broadcast_to(part.contains(own), own.shape) for part, own in columns], -1)

    def constrain(self, free: Array) -> tuple[Array, ArrayLike]:
        raise ValueError("Several outcomes make a likelihood, and not a prior.")


class Outcomes(Distribution):
    """Outcomes that are independent given the parameters. A value has them on its last axis, sorted by name."""

    parts: dict[str, Distribution]

    def __post_init__(self) -> None:
        if not self.parts or not all(isinstance(name, str) for name in self.parts):
            raise ValueError(f"its dict must be from the names of the outcomes to distributions; got {self.parts!r}.")
        for name, part in self.parts.items():
            if not isinstance(part, Distribution) or isinstance(part, Generative):
                raise ValueError(f"{name!r} must be a distribution, such as bm.Normal(...), not {type(part).__name__}.")
            if part.support.event_ndim or len(part.value_shape) > 1:
                raise ValueError(f"each outcome must be one number a row, but {name!r} has shape {part.value_shape}.")
        self.parts = dict(sorted(self.parts.items()))  # as JAX orders a dict

    @property
    def value_shape(self) -> Shape:
        return *jnp.broadcast_shapes(*(part.value_shape for part in self.parts.values())), len(self.parts)

    @property
    def support(self) -> Support:
        return _Supports(tuple(part.support for part in self.parts.values()))

    def log_density(self, value: ArrayLike) -> jax.Array:
        columns = zip(self.parts.values(), jnp.unstack(value, axis=-1), strict=True)
        return jnp.stack(jnp.broadcast_arrays(*(log_density_of(part, own) for part, own in columns)), -1)

    def _by_message(self, findings: Callable[[Distribution], Mapping[str, Any]]) -> dict[str, Any]:
        return {
            f"for {name!r}, {text}": found
            for name, part in self.parts.items()
            for text, found in findings(part).items()
        }

    def faults(self) -> dict[str, Array]:
        return self._by_message(lambda part: part.faults())

    def misreadings(self) -> dict[str, Array]:
        return self._by_message(lambda part: part.misreadings())


def parts_of(likelihood: Distribution) -> list[Distribution]:
    """The distribution of each outcome, of which there is usually one."""
    return list(likelihood.parts.values()) if isinstance(likelihood, Outcomes) else [likelihood]
