"""A distribution as a boosting loss: which of its arguments the trees predict, and in what units."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesml.distributions import Bernoulli, Categorical, Distribution, Normal, Poisson, StudentT
from bayesml.distributions.base import NOT_NEGATIVE, POSITIVE, log_density_of
from bayesml.distributions.location_scale import LocationScale
from bayesml.errors import blaming, listing
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.tracing import shapes_from

NAMED = {
    "gaussian": Normal,
    "student_t": StudentT,
    "poisson": Poisson,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
}
PREDICTED = ("loc", "logits", "log_rate", "rate")  # or else a distribution's first argument
LEAST_SPREAD = 1e-9


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The trees' score is `(argument - centre) / unit`, or the logarithm of an argument that must be positive."""

    source: Any  # a distribution, or a function from the score to one
    argument: str | None = None
    is_logarithm: bool = False
    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def read(cls, given: Any, n_outputs: int = 1) -> "Likelihood":
        given = NAMED.get(given.lower(), given) if isinstance(given, str) else given
        kind = given if isinstance(given, type) else type(given)
        if kind is Categorical and n_outputs == 1:
            given = kind = Bernoulli
        if not issubclass(kind, Distribution):
            if not callable(given):
                raise ValueError(
                    "likelihood must be a distribution such as bm.StudentT(4) or bm.Poisson, a function from the score "
                    f"to a distribution, or one of {listing(NAMED)}; got {given!r}."
                )
            return cls(given)
        fields = {field.name: field for field in dataclasses.fields(kind) if not field.metadata.get("static")}
        if not fields:
            raise ValueError(f"{kind.__name__} has no argument for the trees to predict.")
        name = next((name for name in PREDICTED if name in fields), next(iter(fields)))
        first = {name: np.ones(n_outputs) if n_outputs > 1 else 1.0}
        if given is kind:
            required = [name for name, field in fields.items() if field.default is dataclasses.MISSING]
            template = kind(**{name: 4.0 if name == "df" else 1.0 for name in required} | first)
        else:  # one of two ways to state an argument, such as probs and logits, gives way to the other
            template = dataclasses.replace(given, **{n: None for n in ("probs", "rate") if n in fields} | first)
        return cls(template, name, fields[name].metadata.get("requirement") in (POSITIVE, NOT_NEGATIVE))

    def at(self, scores: ArrayLike) -> Distribution:
        score = self.centre + self.unit * (scores[0] if len(scores) == 1 else scores)
        if self.argument:
            return dataclasses.replace(self.source, **{self.argument: jnp.exp(score) if self.is_logarithm else score})
        with blaming("The likelihood"):
            if not isinstance(distribution := self.source(score), Distribution):
                raise ValueError(
                    f"it must return a distribution, such as bm.Normal(...), not {type(distribution).__name__}."
                )
        return distribution

    def observe(self, scores: ArrayLike, log_spread: ArrayLike) -> Distribution:
        """For one row. `log_spread` stretches the scale, if there is one."""
        distribution: Any = self.at(scores)
        if self.argument == "scale" or getattr(distribution, "scale", None) is None:
            return distribution
        stretch = self.unit * (jnp.exp(log_spread) + LEAST_SPREAD)
        return dataclasses.replace(distribution, scale=distribution.scale * stretch)

    def outline(self, n_outputs: int = 1) -> Distribution:
        return shapes_from(self.at, np.zeros(n_outputs))

    @property
    def has_scale(self) -> bool:
        return self.argument != "scale" and "scale" in self.outline().arguments

    @cached_property
    def is_skewed(self) -> bool:
        """Whether the mean may depend on the scale."""
        return has_mean(outline := self.outline()) and not isinstance(outline, LocationScale)

    def loss(self, scores: ArrayLike, y: ArrayLike, log_spread: ArrayLike) -> ArrayLike:
        with blaming("The likelihood's log density"):
            return -jnp.reshape(log_density_of(self.observe(scores, log_spread), y), ())

    def spread_loss(self, log_spread: ArrayLike, y: ArrayLike, score: ArrayLike) -> ArrayLike:
        return self.loss(score[None], y, log_spread[0])


def has_mean(distribution: Distribution) -> bool:
    """One that defines a log density alone is predicted by its location, or else its first argument."""
    return any(
        getattr(type(distribution), name) is not getattr(Distribution, name) for name in ("mean", "cdf", "quantile")
    )
