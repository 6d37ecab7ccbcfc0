"""The likelihood of a generalised linear model, which offers the linear engines."""

from dataclasses import dataclass
from typing import Any

from bayesml.distributions import Distribution
from bayesml.distributions.families import Family
from bayesml.inference.problem import Engine, Problem
from bayesml.posterior.posterior import State


class Batch(State):
    """Marks a batch of a stream."""


@dataclass(frozen=True)
class LinearLikelihood:
    family: Family
    has_intercept: bool

    def __call__(self, p: Any, X: Any) -> Distribution:
        predictor = X @ p["coef"]
        return self.family(predictor + p["intercept"] if self.has_intercept else predictor, p.get("noise"))

    def engine_for(self, problem: Problem) -> Engine | None:
        from functools import partial

        from bayesml.models.linear import conjugate, engines, sampler

        kind, name = problem.model.structure.kind if problem.model.structure else "", problem.method.name
        is_batch = isinstance(problem.state, Batch)
        points = {
            "mle": partial(engines.fit_mle, remember=is_batch),
            "map": partial(engines.fit_map, remember=is_batch),
        }
        exact = {"exact": conjugate.fit, "auto": conjugate.fit} | ({} if is_batch else {"mcmc": conjugate.fit_draws})
        table = {
            "linear": points | {"laplace": engines.fit_laplace, "mcmc": sampler.fit, "auto": sampler.fit_if_needed},
            "conjugate": points | exact | {"laplace": conjugate.fit},
            "conjugate given the noise": {"mle": points["mle"]} | exact,
        }
        if is_batch:
            table["linear"] = points | dict.fromkeys(("laplace", "auto"), engines.fit_laplace_unchecked)
            return table.get(kind, {}).get(name, engines.refuse_batch)
        table |= {"lasso": points | {"map": engines.fit_lasso}, "linear with any prior": {"mle": engines.fit_mle}}
        return table.get(kind, {}).get(name)

    def describe(self) -> str:
        return self.family.value.format("X @ coef + intercept" if self.has_intercept else "X @ coef")
