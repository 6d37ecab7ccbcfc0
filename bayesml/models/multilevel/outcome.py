"""How `y` depends on the predictors: each likelihood's link and further arguments, and their natural units."""

import enum
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logit

from bayesml import distributions as d
from bayesml.data.moments import target_unit
from bayesml.distributions.base import Distribution, log_density_of
from bayesml.distributions.families import argument_fields, predicted_argument
from bayesml.numerics.arrays import Array
from bayesml.numerics.tracing import call_compiled, trace

SPREADS = ("noise", "concentration")  # the arguments that `scale=` can make depend on the row


class Units(NamedTuple):
    """A typical value of a predictor, and a change that is large for it."""

    centre: float = 0.0
    unit: float = 1.0
    is_measured: bool = False  # whether the unit is the spread of y, and not the link's own


class Link(enum.Enum):
    """The function of `y`'s mean, or of its centre, that the predictor gives."""

    IDENTITY = enum.auto()
    MEAN_OF_LOG = enum.auto()
    LOG = enum.auto()
    LOG_RATE = enum.auto()
    LOGIT = enum.auto()

    @np.errstate(all="ignore")
    def units(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> Units:
        """What these outcomes say of the predictor, less its offset. Those outside the link's range are left out."""
        linked = (y if self is Link.IDENTITY else np.log(y)) - offset
        kept = np.isfinite(linked)
        spread = target_unit(linked[kept], weights[kept], centred=True) if kept.any() else 1.0
        if self in (Link.IDENTITY, Link.MEAN_OF_LOG):
            return Units(np.average(linked[kept], weights=weights[kept]) if kept.any() else 0.0, spread, True)
        mean, shift = np.average([y, offset], 1, weights)
        least = 0.5 / (weights.sum() + 1)  # half an event, where there is none
        if self is Link.LOGIT:
            return Units(logit(np.clip(mean, least, 1 - least)) - shift)
        log_mean = np.log(mean if mean > 0 else least)
        return Units((log_mean if self is Link.LOG else -log_mean) - shift, max(spread, 1.0))


class Form(NamedTuple):
    """A likelihood as a function of the predictor, whose other parameters are its further arguments."""

    link: Link
    build: Callable[..., Distribution]
    wording: str


def _beta(f: Array, concentration: Array) -> Distribution:
    return d.Beta(concentration * jax.nn.sigmoid(f), concentration * jax.nn.sigmoid(-f))


FORMS: dict[Any, Form] = {
    d.Normal: Form(Link.IDENTITY, lambda f, noise: d.Normal(f, noise), "Normal({f}, {noise})"),
    d.StudentT: Form(Link.IDENTITY, lambda f, noise, df: d.StudentT(df, f, noise), "StudentT({df}, {f}, {noise})"),
    d.LogNormal: Form(Link.MEAN_OF_LOG, lambda f, noise: d.LogNormal(f, noise), "LogNormal({f}, {noise})"),
    d.Gamma: Form(
        Link.LOG,
        lambda f, concentration: d.Gamma(concentration, concentration * jnp.exp(-f)),
        "Gamma({concentration}, {concentration} / exp({f}))",
    ),
    d.Weibull: Form(
        Link.LOG, lambda f, concentration: d.Weibull(jnp.exp(f), concentration), "Weibull(exp({f}), {concentration})"
    ),
    d.Beta: Form(Link.LOGIT, _beta, "Beta({concentration} * sigmoid({f}), {concentration} * sigmoid(-{f}))"),
    d.Bernoulli: Form(Link.LOGIT, lambda f: d.Bernoulli(logits=f), "Bernoulli(logits={f})"),
    d.Binomial: Form(Link.LOGIT, lambda f, trials: d.Binomial(trials, logits=f), "Binomial({trials}, logits={f})"),
    d.Poisson: Form(Link.LOG, lambda f: d.Poisson(log_rate=f), "Poisson(log_rate={f})"),
    d.NegativeBinomial: Form(
        Link.LOG,
        lambda f, concentration: d.NegativeBinomial(log_rate=f, concentration=concentration),
        "NegativeBinomial(log_rate={f}, concentration={concentration})",
    ),
    d.OrderedLogistic: Form(
        Link.LOGIT, lambda f, cutpoints: d.OrderedLogistic(f, cutpoints), "OrderedLogistic({f}, {cutpoints})"
    ),
}


class Limits(NamedTuple):
    """The values of `y` that a likelihood takes, in words and as a test of them and the trials."""

    wording: str
    holds: Callable[[np.ndarray, Any], np.ndarray]


_POSITIVE = Limits("positive numbers (for zeros too, use hurdle=)", lambda y, _: y > 0)
_COUNTS = Limits("counts: 0, 1, 2 and so on", lambda y, _: (y >= 0) & (y % 1 == 0))
LIMITS: dict[Any, Limits] = {
    **dict.fromkeys([d.LogNormal, d.Gamma, d.Weibull], _POSITIVE),
    **dict.fromkeys([d.Poisson, d.NegativeBinomial], _COUNTS),
    d.Beta: Limits("numbers above 0 and below 1", lambda y, _: (y > 0) & (y < 1)),
    d.Binomial: Limits("counts of successes, up to the trials", lambda y, n: _COUNTS.holds(y, n) & (y <= n)),
}


def parameter_for(argument: str) -> str:
    """The name under which a distribution's further argument is a parameter."""
    return {"scale": "noise", "total_count": "trials"}.get(argument, argument)


def _own_link(kind: type[Distribution]) -> tuple[Callable[[Array], Array], str]:
    """From the predictor to the argument that it gives, for a class that is not in `FORMS`, and that in words."""
    name, is_positive = predicted_argument(kind)
    if is_positive or name in ("rate", "scale"):
        return jnp.exp, "exp(f)"
    return (jax.nn.sigmoid, "sigmoid(f)") if name == "probs" else (jnp.asarray, "f")


@dataclass(frozen=True, eq=False)
class Outcome:
    """A distribution's class, or a function of the predictor, and what is wrapped around it.

    `ranks` gives each class its place in the declared order, where the classes themselves are sorted.
    """

    source: Callable[..., Distribution]
    has_scale: bool = False
    zeros: type[d.ZeroInflated | d.Hurdle] | None = None
    ranks: tuple[int, ...] | None = None

    @property
    def is_ordered(self) -> bool:
        return self.source is d.OrderedLogistic

    @property
    def limits(self) -> Limits | None:
        return LIMITS.get(self.source)

    @property
    def _own_class(self) -> Any:
        return self.source if isinstance(self.source, type) and self.source not in FORMS else None

    @property
    def arguments(self) -> list[str]:
        """The likelihood's arguments after the predictor."""
        if self._own_class:
            predicted = predicted_argument(self._own_class)[0]
            fields = argument_fields(self._own_class).values()
            return [parameter_for(one.name) for one in fields if one.name != predicted and one.default is not None]
        build = FORMS[self.source].build if self.source in FORMS else self.source
        later = list(inspect.signature(build).parameters.values())[1:]
        return [one.name for one in later if one.default is one.empty]

    @property
    def spread(self) -> str | None:
        return next((name for name in SPREADS if name in self.arguments), None)

    @property
    def parameters(self) -> list[str]:
        """The arguments that are entries of the prior."""
        return [name for name in self.arguments if name != "trials" and not (self.has_scale and name == self.spread)]

    @property
    def prefixes(self) -> list[str]:
        """Those of the predictors that it takes, in order."""
        return ["", *["scale_"] * self.has_scale, *["zero_"] * (self.zeros is not None)]

    def _base(self, predictor: Array, arguments: dict[str, Any]) -> Distribution:
        if kind := self._own_class:
            predicted, (link, _) = predicted_argument(kind)[0], _own_link(kind)
            given = {name: arguments.get(parameter_for(name)) for name in argument_fields(kind)}
            return kind(**given | {predicted: link(predictor)})
        found = (FORMS[self.source].build if self.source in FORMS else self.source)(predictor, **arguments)
        if not isinstance(found, Distribution):
            raise ValueError(f"it must return a distribution, such as bm.Normal(...), not {type(found).__name__}.")
        return found

    def at(self, predictors: Sequence[Array] | Array, given: Mapping[str, Any]) -> Distribution:
        """The distribution of `y`. `given` holds the `parameters`, and any "trials" and "censored" of the rows."""
        arguments = {name: given[name] for name in self.arguments if name in given}
        if self.has_scale:
            arguments[self.spread or ""] = jnp.exp(predictors[1])
        found = self._base(predictors[0], arguments)
        if self.ranks:
            if isinstance(found, d.OrderedLogistic):
                return d.Categorical(logits=found.log_probabilities[..., np.array(self.ranks)])
            return d.Bernoulli(logits=-predictors[0])
        if self.zeros:
            found = self.zeros(found, logits=predictors[-1])
        return d.Censored(found, right=given["censored"]) if "censored" in given else found

    def units(self, y: np.ndarray, weights: np.ndarray, offset: np.ndarray, trials: Array | None) -> Units:
        """Those of the first predictor. A user's likelihood gets the link under which a constant fits best."""
        if self.is_ordered:
            return Units(-float(np.average(offset, weights=weights)))
        rows = (y != 0) if self.zeros and y.any() else np.ones(len(y), bool)
        if trials is not None:
            rows &= np.asarray(trials) > 0
        shares = y if trials is None else y / np.maximum(trials, 1)
        seen = (1 - shares if self.ranks else shares)[rows], weights[rows], offset[rows]
        if self.source in FORMS:
            return FORMS[self.source].link.units(*seen)
        candidates = [link.units(*seen) for link in Link]

        def log_likelihood(centre: jax.Array, spread: jax.Array) -> jax.Array:
            arguments = {name: spread if name == "noise" else 1.0 for name in self.arguments}
            likelihood = self._base(centre + offset, arguments | ({} if trials is None else {"trials": trials}))
            return jnp.sum(jnp.where(rows, weights * log_density_of(likelihood, y), 0))

        program = trace(log_likelihood, np.zeros(()), np.zeros(()))
        fits = [float(call_compiled(program, np.array(one.centre), np.array(one.unit))) for one in candidates]
        return candidates[np.argmax(np.nan_to_num(fits, nan=-np.inf))]

    def describe(self, trials: object, censored: str | None) -> str:
        """The likelihood, with f for the predictor."""
        names = {name: name for name in self.arguments} | {"trials": str(trials)}
        names |= {self.spread or "": "exp(scale_f)"} if self.has_scale else {}
        if self.source in FORMS:
            text = FORMS[self.source].wording.format(f="f", **names)
        else:
            parts = [
                _own_link(self._own_class)[1] if self._own_class else "f",
                *(names[name] for name in self.arguments),
            ]
            text = f"{getattr(self.source, '__name__', 'likelihood')}({', '.join(parts)})"
        text = f"{self.zeros.__name__}({text}, logits=zero_f)" if self.zeros else text
        return text if censored is None else f"Censored({text}, right={censored})"


def read_likelihood(given: Any) -> tuple[Callable[..., Distribution], dict[str, Any]]:
    """A class or a function, and the arguments that an instance such as `StudentT(4)` makes known."""
    if given is d.Categorical or isinstance(given, d.Categorical):
        raise ValueError("A formula takes Bernoulli for two classes, and OrderedLogistic for more that have an order.")
    if isinstance(given, Distribution):
        fields, predicted = argument_fields(type(given)), predicted_argument(type(given))[0]
        stated = {name: value for name, value in given.arguments.items() if np.any(value != fields[name].default)}
        return type(given), {parameter_for(name): value for name, value in stated.items() if name != predicted}
    if not callable(given) or (isinstance(given, type) and not issubclass(given, Distribution)):
        raise ValueError(
            "likelihood must be a distribution such as bm.Poisson, or a function from the predictor to a distribution; "
            f"got {given!r}."
        )
    return given, {}
