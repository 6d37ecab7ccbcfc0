"""The structure of matrix factorization: a rating is the product of a user's vector and an item's."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesml.data.schema import Schema, Source
from bayesml.distributions import Normal
from bayesml.inference.problem import Engine, Problem
from bayesml.models.factorization.ids import id_schema

SIDES = ("user", "item")


@dataclass(frozen=True)
class Learned:
    """A Normal prior whose mean and variance are the entries `{name}_mean` and `{name}_variance`."""

    name: str
    per: Hashable
    shape: tuple[int, ...]

    def __call__(self, p: Any) -> Normal:
        return Normal(p[f"{self.name}_mean"], p[f"{self.name}_variance"] ** 0.5, per=self.per, shape=self.shape)

    def describe(self) -> str:
        return f"Normal({self.name}_mean, sqrt({self.name}_variance), per={self.per!r})"


@dataclass(frozen=True)
class Bilinear:
    """Both the likelihood and the structure."""

    solvers: ClassVar = ("als", "sgd")

    columns: tuple[Hashable, Hashable]
    rank: int
    has_biases: bool
    has_learned_priors: bool = False

    @property
    def kind(self) -> str:
        return "hierarchical bilinear" if self.has_learned_priors else "bilinear"

    @property
    def width(self) -> int:
        """A user's vector is (factors, bias, 1) and an item's (factors, 1, bias), so one product adds both biases."""
        return self.rank + 2 * self.has_biases

    def places(self, side: int) -> dict[str, slice]:
        """Where each of a side's parameters lies in its vectors."""
        bias = {f"{SIDES[side]}_bias": slice(self.rank + side, self.rank + side + 1)} if self.has_biases else {}
        return {f"{SIDES[side]}_factors": slice(0, self.rank), **bias}

    def engine_for(self, problem: Problem) -> Engine | None:
        from bayesml.models.factorization import point, sampler

        engines = {"mle": point.fit, "mcmc": sampler.fit, "auto": sampler.fit}
        engines |= {} if self.has_learned_priors else {"map": point.fit}
        return engines.get(problem.method.name) if problem.model.structure else None

    def learn_schema(self, source: Source, rows: np.ndarray | None) -> Schema:
        if source.cells is not None and set(self.columns) <= set(source.cells):
            source = source._replace(cells={name: source.cells[name] for name in self.columns})
        return id_schema(source, rows)

    def __call__(self, p: Any, X: Any) -> Normal:
        user, item = (X[name] for name in self.columns)
        rating = (p["user_factors"][user] * p["item_factors"][item]).sum(-1)
        if self.has_biases:
            rating += p["mean"] + p["user_bias"][user] + p["item_bias"][item]
        return Normal(rating, p["noise"])

    def describe(self) -> str:
        return f"Normal({'mean + user_bias + item_bias + ' * self.has_biases}user_factors · item_factors, noise)"
