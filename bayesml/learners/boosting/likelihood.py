"""A distribution as a boosting loss: which of its arguments the trees predict, in what units, and from what start."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.moments import target_unit
from bayesml.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    NegativeBinomial,
    Normal,
    Poisson,
    StudentT,
    supports,
)
from bayesml.distributions.base import log_density_of
from bayesml.distributions.families import argument_fields, predicted_argument
from bayesml.distributions.location_scale import LocationScale
from bayesml.errors import blaming, listing
from bayesml.learners.boosting.loss import best_constant, padded, row_losses
from bayesml.numerics.tracing import Program, shapes_from

NAMED = {
    "gaussian": Normal,
    "student_t": StudentT,
    "poisson": Poisson,
    "bernoulli": Bernoulli,
    "categorical": Categorical,
}
DEFAULT_DF = 4.0  # tails heavy enough to resist outliers, with a finite variance
MIN_SCALE = 1e-9  # in the score's units. It keeps the density of a perfect fit finite.
LOG_SCALES = (-12.0, -6.0, -3.0, -1.0, 0.0, 2.0)  # starts for the search. The first is also a floor, for a perfect fit.
MAX_DROP = 30.0  # of the score below its lowest guess: counts that are all zero would take it to minus infinity


@dataclasses.dataclass(frozen=True, eq=False)
class BoostingLikelihood:
    """The distribution of `y` as a function of the trees' score.

    `source` is either a distribution whose `argument` is `centre + unit * score` (or the exponential of that, with
    `is_logarithm`), or a user's function from the score to a distribution. With `learns_dispersion`, the trees
    are fitted under `source`, and a new count is negative binomial about their rate.
    """

    source: Distribution | Callable[[jax.Array], Distribution]
    argument: str | None = None
    is_logarithm: bool = False
    centre: float = 0.0
    unit: float = 1.0
    learns_dispersion: bool = False

    @classmethod
    def read(cls, given: Any, n_outputs: int = 1) -> Self:
        """The likelihood that a user means by a distribution, its class or name, or a function."""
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
        fields, (name, is_logarithm) = argument_fields(kind), predicted_argument(kind)
        placeholder: dict[str, Any] = {name: np.ones(n_outputs) if n_outputs > 1 else 1.0}
        if given is kind:
            required = [name for name, field in fields.items() if field.default is dataclasses.MISSING]
            template = given(**{name: DEFAULT_DF if name == "df" else 1.0 for name in required} | placeholder)
        else:  # one of two ways to state an argument, such as probs and logits, gives way to the other
            template = dataclasses.replace(given, **{n: None for n in ("probs", "rate") if n in fields} | placeholder)
        return cls(template, name, is_logarithm, learns_dispersion=kind is Poisson or given is NegativeBinomial)

    def standardised(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """The likelihood with its score in standard units of `y`, if it has a location and a scale on the real line."""
        source, real_line = self.source, supports.real.bounds
        if not (isinstance(source, Distribution) and self.learns_scale and source.support.bounds == real_line):
            return self
        centre, unit = float(np.average(y, weights=weights)), target_unit(y, weights, centred=True)
        return dataclasses.replace(self, source=_with(source, "scale", 1.0), centre=centre, unit=unit)

    def at(self, scores: jax.Array) -> Distribution:
        """The distribution for one row's scores, at the scale that `source` states."""
        score = self.centre + self.unit * (scores[0] if len(scores) == 1 else scores)
        if isinstance(self.source, Distribution):
            assert self.argument
            return _with(self.source, self.argument, jnp.exp(score) if self.is_logarithm else score)
        with blaming("The likelihood"):
            if not isinstance(found := self.source(score), Distribution):
                raise ValueError(f"it must return a distribution, such as bm.Normal(...), not {type(found).__name__}.")
        return found

    def observe(self, scores: jax.Array, log_spread: jax.Array) -> Distribution:
        """The distribution for one row's scores, with any scale multiplied by `unit * exp(log_spread)`."""
        distribution = self.at(scores)
        if self.argument == "scale" or "scale" not in distribution.arguments:
            return distribution
        factor = self.unit * (jnp.exp(log_spread) + MIN_SCALE)
        return _with(distribution, "scale", distribution.arguments["scale"] * factor)

    def predictive(self, scores: jax.Array, log_spread: jax.Array) -> Distribution:
        """A new observation's distribution. The spread of a count is the coefficient of variation of its rate."""
        if not self.learns_dispersion:
            return self.observe(scores, log_spread)
        return NegativeBinomial(self.at(scores).mean, (jnp.exp(log_spread) + MIN_SCALE) ** -2)

    def outline(self, n_outputs: int = 1) -> Distribution:
        """The distribution with shapes in place of its arrays, which shows its type at no cost in arithmetic."""
        return shapes_from(self.at, np.zeros(n_outputs))

    @property
    def has_scale(self) -> bool:
        """Whether there is a scale besides the argument that the trees predict."""
        arguments = self.source.arguments if isinstance(self.source, Distribution) else self.outline().arguments
        return self.argument != "scale" and "scale" in arguments

    @property
    def learns_scale(self) -> bool:
        """Whether the scale is to be estimated. A user's function states its own."""
        return self.argument == "loc" and self.has_scale

    @property
    def learns_spread(self) -> bool:
        """Whether a scale or a dispersion is to be estimated. Either is in the units of the score."""
        return self.learns_scale or self.learns_dispersion

    @property
    def is_least_squares(self) -> bool:
        """Whether the loss is the squared error, for which the best trees do not depend on the scale."""
        return type(self.source) is Normal

    @cached_property
    def is_skewed(self) -> bool:
        """Whether the mean may depend on the scale."""
        outline = self.outline()
        return self.has_scale and has_mean(outline) and not isinstance(outline, LocationScale)

    def loss(self, scores: jax.Array, y: jax.Array, log_spread: jax.Array) -> jax.Array:
        """Minus one row's log likelihood."""
        return _loss(self.observe(scores, log_spread), y)

    def spread_loss(self, log_spread: jax.Array, y: jax.Array, score: jax.Array) -> jax.Array:
        """The loss for trees that predict the log spread, with the location's score held fixed."""
        return _loss(self.predictive(score[None], log_spread[0]), y)


def _loss(distribution: Distribution, y: jax.Array) -> jax.Array:
    with blaming("The likelihood's log density"):
        return -jnp.reshape(log_density_of(distribution, y), ())


def _with(distribution: Distribution, argument: str, value: Any) -> Distribution:
    return dataclasses.replace(distribution, **{argument: value})


def has_mean(distribution: Distribution) -> bool:
    """Whether a distribution defines its mean, or a cdf or quantile function from which the mean follows."""
    kind = type(distribution)
    return any(getattr(kind, name) is not getattr(Distribution, name) for name in ("mean", "cdf", "quantile"))


def best_log_scale(spread_loss: Program, y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The one log scale for all rows that best suits their scores."""
    return max(best_constant(spread_loss, y, scores, weights, LOG_SCALES), LOG_SCALES[0])


def regression_start(
    likelihood: BoostingLikelihood, loss: Program, spread_loss: Program, y: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """The first score and log scale of a regression. A scale that is learned takes two turns with the score."""
    mean, centre, unit = float(np.average(y, weights=weights)), likelihood.centre, likelihood.unit
    if likelihood.is_least_squares:
        return (mean - centre) / unit, float(np.log(target_unit(y, weights, centred=True) / unit))
    guesses, log_scale = [0.0, np.log(abs(mean) or 1), *((at - centre) / unit for at in (mean, np.median(y)))], 0.0
    for _ in range(2 if likelihood.learns_scale else 1):
        score = max(best_constant(loss, y, np.full(len(y), log_scale), weights, guesses), min(guesses) - MAX_DROP)
        if likelihood.learns_scale:
            log_scale = best_log_scale(spread_loss, y, np.full(len(y), score), weights)
    return score, log_scale


def require_support(loss: Program, data: Dataset, score: float, log_scale: float) -> None:
    """Refuse a target that is impossible at the first score."""
    y = padded(data.targets)
    is_finite = np.isfinite(row_losses(loss, np.full((1, len(y)), score), y, np.full(len(y), log_scale)))
    if not is_finite.all():
        row = int(np.argmin(is_finite))
        raise ValueError(f"y is {y[row]:g} in row {data.row_number(row)}, outside the support of the likelihood.")
