"""The settings of each method. A string such as "mcmc" stands for the defaults."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from bayesml.errors import listing, require_count

METHODS: dict[str, type[Method]] = {}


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

    def __post_init__(self) -> None:
        if self.solver not in ("auto", "als", "sgd"):
            raise ValueError(f'solver must be "auto", "als" or "sgd"; got {self.solver!r}.')


@dataclass(frozen=True)
class MLE(PointMethod):
    """The maximum of the likelihood, within the prior's support.

    Parameters
    ----------
    solver : {"auto", "als", "sgd"}
        Alternating least squares or stochastic gradient descent, for a model whose own engine offers the choice.
    """

    name = "mle"


@dataclass(frozen=True)
class MAP(PointMethod):
    """The mode of the posterior, in the coordinates that the model declares.

    Parameters
    ----------
    solver : {"auto", "als", "sgd"}
        Alternating least squares or stochastic gradient descent, for a model whose own engine offers the choice.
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
        By default 4 for NUTS; a model's own sampler may differ.
    """

    name = "mcmc"
    draws: int | None = None
    warmup: int | None = None
    chains: int | None = None

    def __post_init__(self) -> None:
        for setting, least in (("draws", 10), ("warmup", 0), ("chains", 1)):
            if getattr(self, setting) is not None:
                require_count(setting, getattr(self, setting), least)


def read_method(method: str | Method) -> Method:
    """The settings that a user's `method=` stands for."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method.lower() in METHODS:
        return METHODS[method.lower()]()
    raise ValueError(f"method must be one of {listing(METHODS, 10)}, or settings from bm.inference; got {method!r}.")
