"""A factorization's prior entries, and the record of them that its engines read."""

import numbers
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

import numpy as np

from bayesml.distributions import Distribution, InverseGamma, Normal
from bayesml.distributions.inversion import is_discrete
from bayesml.distributions.supports import Shape
from bayesml.numerics.arrays import ArrayLike
from bayesml.parameters import Prior, broadcasts_to

SIDES = ("user", "item")


@dataclass(frozen=True)
class LearnedNormal:
    """A Normal prior whose mean and variance are the entries `{name}_mean` and `{name}_variance`."""

    name: str
    per: Hashable
    shape: Shape

    def __call__(self, p: Mapping[str, ArrayLike]) -> Normal:
        return Normal(p[f"{self.name}_mean"], p[f"{self.name}_variance"] ** 0.5, per=self.per, shape=self.shape)

    def describe(self) -> str:
        return f"Normal({self.name}_mean, sqrt({self.name}_variance), per={self.per!r})"


class VectorPart(NamedTuple):
    """The factors or the bias of one side, and where they lie in each of that side's vectors."""

    name: str
    side: int  # 0 for users and 1 for items
    place: slice
    shape: Shape  # for one id

    def unit(self, rating_unit: float) -> float:
        """The unit of this parameter. A factor has the square root of a rating's, since it multiplies another."""
        return float(rating_unit**0.5) if self.shape else rating_unit


def vector_parts(rank: int, has_biases: bool) -> list[VectorPart]:
    """A user's vector is (factors, bias, 1) and an item's (factors, 1, bias), so one product adds both biases."""
    parts = []
    for side, owner in enumerate(SIDES):
        parts.append(VectorPart(f"{owner}_factors", side, slice(0, rank), (rank,)))
        if has_biases:
            parts.append(VectorPart(f"{owner}_bias", side, slice(rank + side, rank + side + 1), ()))
    return parts


class Hyperprior(NamedTuple):
    """The priors on the mean and the variance of a `LearnedNormal`."""

    mean: Normal
    variance: InverseGamma


class FactorizationPriors(NamedTuple):
    """All that `model.prior` says. Each part of the vectors has its prior in either `given` or `learned`."""

    rank: int
    width: int  # of a vector
    mean: float
    noise: Distribution | float
    given: list[tuple[VectorPart, Normal]]
    learned: list[tuple[VectorPart, Hyperprior]]


def read_priors(prior: Prior, columns: tuple[Hashable, Hashable], has_biases: bool) -> FactorizationPriors | None:
    """The record of a prior that the factorization's own engines can fit, or None if any entry is of another form."""
    match getattr(prior.get("user_factors"), "shape", None):
        case (int(rank),) if rank > 0:
            parts = vector_parts(rank, has_biases)
        case _:
            return None
    mean, noise = _known(prior.get("mean")) if has_biases else 0.0, _noise(prior.get("noise"))
    given, learned = [], []
    for part in parts:
        entry, column = prior.get(part.name), columns[part.side]
        if is_plain(entry, Normal, part.shape) and entry.per == column and (entry.shape or ()) == part.shape:
            given.append((part, entry))
        elif hyperprior := _hyperprior(prior, part, column):
            learned.append((part, hyperprior))
        else:
            return None
    n_read = has_biases + 1 + len(given) + 3 * len(learned)
    if mean is None or noise is None or n_read != len(prior):
        return None
    return FactorizationPriors(rank, rank + 2 * has_biases, mean, noise, given, learned)


def is_plain[D: Distribution](entry: object, kind: type[D], shape: Shape) -> TypeGuard[D]:
    """Whether an entry is of this very class, with fixed arguments that broadcast to `shape`."""
    return (
        type(entry) is kind
        and all(isinstance(argument, float | np.ndarray) for argument in entry.arguments.values())
        and broadcasts_to(entry.value_shape, shape)
    )


def _hyperprior(prior: Prior, part: VectorPart, column: Hashable) -> Hyperprior | None:
    """The priors on a part's mean and variance, if it is a `LearnedNormal` and they are conjugate to it."""
    entry, names = prior.get(part.name), [f"{part.name}_mean", f"{part.name}_variance"]
    if type(entry) is not LearnedNormal or entry != LearnedNormal(part.name, column, part.shape):
        return None
    earlier = list(prior)[: list(prior).index(part.name)]
    mean, variance = (prior[name] if name in earlier else None for name in names)
    if is_plain(mean, Normal, part.shape) and is_plain(variance, InverseGamma, part.shape):
        return Hyperprior(mean, variance) if _has_shape(mean, part.shape) and _has_shape(variance, part.shape) else None
    return None


def _noise(entry: object) -> Distribution | float | None:
    """A known positive number, or any continuous prior on one."""
    if not isinstance(entry, Distribution):
        known = _known(entry)
        return known if known is not None and known > 0 else None
    is_scalar = _has_shape(entry, ()) and not entry.value_shape and not entry.support.event_ndim
    return entry if is_scalar and not is_discrete(entry.support) and entry.support.bounds[0] >= 0 else None


def _has_shape(entry: Distribution, shape: Shape) -> bool:
    """Whether the parameter that has this prior is of exactly this shape."""
    return entry.per is None and (entry.value_shape if entry.shape is None else entry.shape) == shape


def _known(entry: object) -> float | None:
    return float(entry) if isinstance(entry, numbers.Real) and np.isfinite(float(entry)) else None
