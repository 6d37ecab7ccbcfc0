"""The likelihood of a generalised linear model, which offers the linear engines."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bayesml.data.table import SparseMatrix, Table
from bayesml.distributions import Distribution
from bayesml.distributions.families import Family
from bayesml.inference.fit import ENGINES
from bayesml.inference.problem import Engine, Problem
from bayesml.models.linear import conjugate, engines, sampler
from bayesml.models.linear.blanks import fit_with_blanks
from bayesml.models.linear.exposure import ExposedRows, exposure_of
from bayesml.models.linear.priors import LinearPriors, read_priors
from bayesml.models.linear.state import LinearState
from bayesml.numerics.arrays import Array
from bayesml.posterior import Posterior


@dataclass(frozen=True)
class LinearLikelihood:
    """y ~ family(X @ coef + intercept), with a "noise" if it is Gaussian, or a negative binomial's "dispersion".

    With an exposure, its logarithm is added. Rows that come with none have one unit of it.
    """

    family: Family
    has_intercept: bool
    has_exposure: bool = False

    def __call__(self, p: Mapping[str, Array], X: Array | Table | SparseMatrix | ExposedRows) -> Distribution:
        predictor = X @ p["coef"] + p["intercept"] if self.has_intercept else X @ p["coef"]
        if isinstance(X, ExposedRows):
            predictor += X.log_exposure
        return self.family(predictor, p[name] if (name := self.family.noise_name) else None)

    def describe(self) -> str:
        terms = "X @ coef" + " + intercept" * self.has_intercept + " + log(exposure)" * self.has_exposure
        return self.family.value.format(terms)

    def engine_for(self, problem: Problem) -> Engine | None:
        """The engine, which for an estimator's data goes on to prepare the posterior for blanks."""
        engine = self._own_engine(problem)
        if problem.data.schema.blanks and (chosen := engine or ENGINES.get(problem.method.name)):
            return functools.partial(fit_with_blanks, chosen)
        return engine

    def _own_engine(self, problem: Problem) -> Engine | None:
        """A linear engine, if one applies. No other engine can take a batch of a stream, so there it is an error."""
        if self.has_exposure and exposure_of(problem.data) is None:
            raise ValueError("This model has an exposure. Fit it with PoissonRegression.fit(X, y, exposure=...).")
        state = problem.state_as(LinearState)
        is_batch = state is not None and state.is_batch
        priors = read_priors(problem, self.family, self.has_intercept) if type(self) is LinearLikelihood else None
        if priors and (engine := _engines(priors, is_batch).get(problem.method.name)):
            return lambda problem: engine(engines.LinearFit(priors, problem))
        return _refuse_batch if is_batch else None


def _engines(priors: LinearPriors, is_batch: bool) -> dict[str, Callable[[engines.LinearFit], Posterior]]:
    """The engines that apply under these priors, by method."""
    found: dict[str, Callable[[engines.LinearFit], Posterior]] = {"mle": engines.fit_point}
    if not priors.are_gaussian:
        if priors.are_lasso:
            found["map"] = engines.fit_lasso
        return {} if is_batch else found
    if priors.family is Family.GAUSSIAN:
        laplace, sample = conjugate.fit, conjugate.fit_draws
        found |= {"exact": conjugate.fit, "auto": conjugate.fit}
    else:
        laplace, sample = sampler.fit_laplace, sampler.fit
        found["auto"] = sampler.fit_if_needed
    if priors.noise_prior is None:
        found |= {"map": engines.fit_point, "laplace": laplace}
    return found if is_batch else found | {"mcmc": sample}


def _refuse_batch(problem: Problem) -> Posterior:
    raise ValueError(
        'partial_fit carries a Gaussian from batch to batch, so it needs Normal, flat or "auto" priors, and '
        'method="auto", "laplace", "map" or "mle". With a prior for the noise, use "auto".'
    )
