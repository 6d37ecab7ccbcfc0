"""The settings of each method. A string such as "mcmc" stands for the defaults."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from bayesml.errors import listing, require_count

type Init = Mapping[str, Any] | Sequence[Mapping[str, Any]]

METHODS: dict[str, type[Method]] = {}
DEEPEST = 30  # doublings of a trajectory; one more, and its steps could not be counted in 32 bits


@dataclass(frozen=True)
class Method:
    """The settings of a method. A subclass with a `name` can be asked for by that string."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            METHODS[cls.name] = cls


@dataclass(frozen=True)
class Auto(Method):
    """The cheapest method that is trustworthy for the model and the data."""

    name = "auto"


@dataclass(frozen=True)
class PointMethod(Method):
    """The settings that MLE and MAP share."""

    solver: Literal["auto", "als", "sgd"] = "auto"
    integrate: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.integrate, bool):
            raise ValueError(f"integrate must be True or False; got {self.integrate!r}.")
        if self.solver not in ("auto", "als", "sgd"):
            raise ValueError(f'solver must be "auto", "als" or "sgd"; got {self.solver!r}.')


@dataclass(frozen=True)
class MLE(PointMethod):
    """The maximum of the likelihood, within the prior's support.

    Parameters
    ----------
    solver : {"auto", "als", "sgd"}
        Alternating least squares or stochastic gradient descent, for a model whose own engine offers the choice.
    integrate : bool
        Whether Normal group effects are integrated out. If not, the optimum is over them too.
    """

    name = "mle"


@dataclass(frozen=True)
class MAP(PointMethod):
    """The mode of the posterior, in the coordinates that the model declares.

    Parameters
    ----------
    solver : {"auto", "als", "sgd"}
        Alternating least squares or stochastic gradient descent, for a model whose own engine offers the choice.
    integrate : bool
        Whether Normal group effects are integrated out. If not, the optimum is over them too.
    """

    name = "map"


@dataclass(frozen=True)
class Laplace(Method):
    """The Gaussian at the mode, in unconstrained coordinates, checked by importance sampling."""

    name = "laplace"


@dataclass(frozen=True)
class Exact(Method):
    """The posterior in closed form, for models that have one."""

    name = "exact"


@dataclass(frozen=True)
class VI(Method):
    """The Gaussian closest to the posterior, in unconstrained coordinates, checked by importance sampling.

    Parameters
    ----------
    family : {"auto", "full-rank", "mean-field"}
        Mean-field ignores correlations, and so understates uncertainty. "auto" is full-rank up to 300 unknowns.
    """

    name = "vi"
    family: Literal["auto", "full-rank", "mean-field"] = "auto"

    def __post_init__(self) -> None:
        if self.family not in ("auto", "full-rank", "mean-field"):
            raise ValueError(f'family must be "auto", "full-rank" or "mean-field"; got {self.family!r}.')


@dataclass(frozen=True)
class MCMC(Method):
    """The fastest asymptotically exact sampler for the model.

    Parameters
    ----------
    draws : int, optional
        Draws kept from each chain. By default it samples until R-hat is under 1.01 and the bulk and tail effective
        sample sizes are over 400, within a budget.
    warmup : int, optional
        Iterations of tuning in each chain. By default 300 for NUTS; a model's own sampler may differ.
    chains : int, optional
        By default 4 for NUTS, or one for each start in `init`; a model's own sampler may differ.
    target_accept : float, optional
        The mean acceptance to which NUTS tunes its step, by default 0.85. Nearer 1, steps are shorter and diverge less.
    max_depth : int, optional
        The most times that NUTS doubles a trajectory, by default 10, which is 1,023 steps.
    init : dict or list of dicts, optional
        Values of parameters at which NUTS starts: one dict for all chains, or one for each. A parameter that is left
        out starts at random. By default the chains start where the posterior is found to have its mass.
    """

    name = "mcmc"
    draws: int | None = None
    warmup: int | None = None
    chains: int | None = None
    _: KW_ONLY
    target_accept: float | None = None
    max_depth: int | None = None
    init: Init | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        for setting, least in (("draws", 10), ("warmup", 0), ("chains", 1)):
            if getattr(self, setting) is not None:
                require_count(setting, getattr(self, setting), least)
        if self.max_depth is not None:
            require_count("max_depth", self.max_depth, 1, DEEPEST)
        share: Any = self.target_accept
        if share is not None and not (isinstance(share, numbers.Real) and 0 < float(share) < 1):
            raise ValueError(f"target_accept must be a number above 0 and below 1; got {share!r}.")
        if self.init is not None:
            is_many = isinstance(self.init, list | tuple) and len(self.init) > 0
            object.__setattr__(self, "init", [*map(_read_start, self.init)] if is_many else _read_start(self.init))

    @property
    def asks_for_nuts(self) -> bool:
        """Whether any setting is given that only NUTS has."""
        return (self.target_accept, self.max_depth, self.init) != (None, None, None)


def _read_start(values: Any) -> dict[str, Any]:
    """One start of `init`, as plain numbers and lists of them, which compare and save as settings should."""
    if not isinstance(values, Mapping):
        raise ValueError(f"init must be a dict from parameters to values, or a list of such dicts; got {values!r}.")
    arrays = {name: np.asarray(value) for name, value in values.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise ValueError(f"init for {name!r} must be finite numbers; got {values[name]!r}.")
    return {name: array.astype(float).tolist() for name, array in arrays.items()}


def read_method(method: str | Method) -> Method:
    """The settings that a user's `method=` stands for."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method.lower() in METHODS:
        return METHODS[method.lower()]()
    raise ValueError(f"method must be one of {listing(METHODS, 10)}, or settings from bm.inference; got {method!r}.")
