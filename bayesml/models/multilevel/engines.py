"""From a formula's problem to its posterior: which priors the fast engine takes, and what "auto" does."""

import functools
from dataclasses import replace

from bayesml.distributions import Distribution, Flat, MultivariateNormal, Normal
from bayesml.distributions.location_scale import LocationScale
from bayesml.inference import integrated, mode, nuts, sampling, scales
from bayesml.inference.methods import MCMC, PointMethod
from bayesml.inference.problem import Engine, Problem
from bayesml.inference.split_hmc import SplitHMC
from bayesml.models.anchored import AnchoredCutpoints, AnchoredIntercept
from bayesml.models.multilevel import importance
from bayesml.models.multilevel.coding import INTERCEPT
from bayesml.models.multilevel.formula import Formula
from bayesml.models.multilevel.marginal import FormulaMarginal
from bayesml.models.multilevel.priors import Effects
from bayesml.models.multilevel.standardised import StandardisedFormula
from bayesml.posterior import Posterior

PLAN = sampling.Plan(chains=4, warmup=60, draws=600)


def engine_for(problem: Problem, formula: Formula) -> Engine | None:
    """The fast engine needs the formula's own effects, and no other entry that depends on the rest."""
    prior, method = problem.model.prior, problem.method
    owners = [(one, owner) for one in formula.predictors for owner in one.varying]
    effects = {predictor.named("effect", owner) for predictor, owner in owners}
    others = [entry for name, entry in prior.items() if name not in effects]
    is_ours = all(type(prior[name]) is Effects for name in effects)
    if not is_ours or any(callable(one) and type(one) not in (AnchoredIntercept, AnchoredCutpoints) for one in others):
        return None
    if isinstance(method, PointMethod):
        return functools.partial(_fit_point, formula=formula) if effects and method.integrate else None
    fixed = [prior.get(one.named(kind)) for one in formula.predictors for kind in ("coef", INTERCEPT)]
    priors = [entry for entry in fixed if isinstance(entry, Distribution)]
    is_gaussian = all(type(entry) in (Normal, MultivariateNormal, Flat) for entry in priors)
    has_latents = effects or priors
    if not has_latents or not all(
        isinstance(one, LocationScale | MultivariateNormal) or type(one) is Flat for one in priors
    ):
        return None
    if method.name == "auto" and is_gaussian:
        return functools.partial(_fit_if_needed, formula=formula)
    if method.name == "laplace" and is_gaussian:
        return functools.partial(_fit_laplace, formula=formula)
    if method.name == "auto" or (isinstance(method, MCMC) and not method.asks_for_nuts):
        return functools.partial(_sample, formula=formula)
    return None


def _fit_point(problem: Problem, formula: Formula) -> Posterior:
    marginal = FormulaMarginal(problem, formula, mode.density_for(problem.method))
    return integrated.point_at(marginal, *integrated.optimum_of(marginal))


def _fit_laplace(problem: Problem, formula: Formula) -> Posterior:
    marginal = FormulaMarginal(problem, formula, "posterior")
    return scales.integrate(marginal, scales.peak_of(marginal), problem.rng)


def _sample(problem: Problem, formula: Formula) -> Posterior:
    marginal = FormulaMarginal(problem, formula, "posterior")
    return _chains(problem, marginal, scales.peak_of(marginal))


def _chains(problem: Problem, marginal: FormulaMarginal, peak: scales.Peak) -> Posterior:
    """Split HMC, or NUTS if a default run does not mix."""
    plan = PLAN.overridden_by(problem.method)
    standardised = StandardisedFormula(marginal, peak, plan.chains)
    posterior = sampling.sample(functools.partial(SplitHMC, standardised, problem.rng), plan, standardised.size)
    return nuts.fit(problem) if posterior.doubts and plan.may_extend else posterior


def _fit_if_needed(problem: Problem, formula: Formula) -> Posterior:
    """The integral over the scales where the Gaussian at each is exact, or can be corrected. Otherwise chains."""
    marginal = FormulaMarginal(problem, formula, "posterior")
    peak = scales.peak_of(marginal)
    found = (scales.integrate if peak.conditional.is_exact else importance.corrected)(marginal, peak, problem.rng)
    if found and not found.doubts and found.findings["importance_efficiency"] >= importance.LEAST_EFFICIENCY:
        return found
    posterior = _chains(problem, marginal, peak)
    choice = "integrating over the scales failed its check, so the posterior was sampled"
    return replace(posterior, findings=posterior.findings | {"choice": choice})
