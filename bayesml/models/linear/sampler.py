"""Sampling a logistic or Poisson posterior, and choosing between that and its approximations."""

import dataclasses
import functools

import numpy as np

from bayesml.inference import nuts, sampling
from bayesml.inference.gaussian import Gaussian
from bayesml.inference.methods import MCMC
from bayesml.inference.sampling import Plan
from bayesml.inference.split_hmc import SplitHMC
from bayesml.models.linear import approximations
from bayesml.models.linear.engines import LinearFit, check_laplace, laplace
from bayesml.models.linear.posterior import named
from bayesml.numerics.shards import is_sharded
from bayesml.posterior import Posterior
from bayesml.posterior.representation import Arrays

PLAN = Plan(chains=16, warmup=60, draws=250)  # chains share one product, so many short ones are cheap
AFFORDABLE_GRADIENT = 3e6  # multiplications. Under this, sampling takes seconds, and "auto" is willing to
MOST_SAMPLED = 100  # coefficients of a classifier. More slow the chains, and make each logit more nearly Gaussian


class _StandardisedLinear:
    """The posterior in the coordinates that make Laplace's Gaussian standard."""

    turns, target_acceptance = (1.0, 1.0), 0.8  # the second as in Stan

    def __init__(self, fit: LinearFit, gaussian: Gaussian) -> None:
        self.objective, self.context = fit.objective, fit.problem.context(fit.layout)
        self.centre, self.root = gaussian.mean[:, None], gaussian.root
        self.size = self.n_joint = len(self.centre)

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        energy, gradient = self.objective.evaluate_many(self.centre + self.root @ points)
        return energy, self.root.T @ gradient

    def values(self, points: np.ndarray) -> Arrays:
        coefficients = (self.centre + self.root @ points.reshape(self.size, -1)).reshape(points.shape)
        working = self.objective.working(coefficients).reshape(*self.objective.shape, *points.shape[1:])
        return named(self.context.layout, *self.objective.design.basis.split(working))


def _sample(fit: LinearFit, approximation: Posterior, gaussian: Gaussian) -> Posterior:
    """Split HMC, or NUTS if that is asked for or a default run does not mix.

    A stream can go on from the Laplace `approximation`.
    """
    method = fit.problem.method
    if isinstance(method, MCMC) and method.asks_for_nuts:
        return dataclasses.replace(nuts.fit(fit.problem), state=approximation.state)
    plan = PLAN.overridden_by(method)
    start = functools.partial(SplitHMC, _StandardisedLinear(fit, gaussian), fit.problem.rng)
    posterior = sampling.sample(start, plan, fit.objective.size)
    if posterior.doubts and plan.may_extend and not fit.objective.penalty.has_gauge and not is_sharded():
        posterior = nuts.fit(fit.problem)
    return dataclasses.replace(posterior, state=approximation.state)


def fit(linear: LinearFit) -> Posterior:
    """Sample the posterior by split HMC, or by NUTS where there is no Hessian to standardise by."""
    return nuts.fit(linear.problem) if linear.objective.is_wide else _sample(linear, *laplace(linear))


def fit_laplace(linear: LinearFit) -> Posterior:
    """The Laplace approximation and its check, which needs a Hessian and all the rows."""
    if linear.objective.is_wide:
        return approximations.fit(linear)
    posterior, gaussian = laplace(linear)
    if linear.state.is_batch:
        return posterior
    check = check_laplace(linear, gaussian)
    doubts = posterior.doubts + check.doubts("The Laplace approximation")
    return dataclasses.replace(posterior, findings=posterior.findings | check.findings, doubts=doubts)


def fit_if_needed(linear: LinearFit) -> Posterior:
    """Laplace, unless it fails its check: then draws if they take only seconds, or else a classifier's mean.

    Only a Gaussian that is centred on the mean can take a temperature.
    """
    if linear.objective.earlier:
        return fit_laplace(linear)
    notes = approximations.temperature(linear)
    if (
        linear.objective.is_wide
        or notes.get("temperature", 1) != 1
        or (linear.state.is_batch and linear.state.cavities)
    ):
        return approximations.fit(linear)
    posterior, gaussian = laplace(linear)
    if linear.state.is_batch:
        return posterior
    check = check_laplace(linear, gaussian)
    # A scale that was learned by propagation leaves its sites at hand, and is often too wide for quick sampling.
    has_better = approximations.propagates(linear) and (linear.objective.size > MOST_SAMPLED or linear.state.cavities)
    if check.is_poor and linear.gradient_cost < AFFORDABLE_GRADIENT and not has_better:
        posterior = _sample(linear, posterior, gaussian)
        notes["choice"] = "the Laplace approximation failed its check, so the posterior was sampled"
    elif check.is_poor and approximations.propagates(linear):
        posterior = approximations.fit(linear)
        notes["choice"] = "the Laplace approximation failed its check, so the mean was found instead"
    elif check.is_poor:
        notes["caution"] = check.doubts("The Laplace approximation")[0]
    return dataclasses.replace(posterior, findings=posterior.findings | check.findings | notes)
