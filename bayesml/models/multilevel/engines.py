"""From a formula's problem to its posterior: which priors the fast engine takes, and what "auto" does."""

import functools
from dataclasses import replace

from bayesml.distributions import Distribution, Flat, MultivariateNormal, Normal
from bayesml.distributions.location_scale import LocationScale
from bayesml.inference import integrated, mode, scales
from bayesml.inference.methods import MCMC, PointMethod
from bayesml.inference.problem import Engine, Problem
from bayesml.models.anchored import AnchoredCutpoints, AnchoredIntercept
from bayesml.models.multilevel import sampler
from bayesml.models.multilevel.coding import INTERCEPT
from bayesml.models.multilevel.formula import Formula
from bayesml.models.multilevel.marginal import FormulaMarginal
from bayesml.models.multilevel.priors import Effects
from bayesml.posterior import Posterior

# Importance efficiencies: of a Gaussian that is kept as it is, of one that is worth correcting, and of a result that
# is kept, which then has 1,000 effective draws.
NEARLY_EXACT, WORTH_WEIGHING, ENOUGH = 0.97, 0.5, 0.25
MOST_WEIGHED_ROWS = 20_000  # each draw's weight is a pass over the rows


def engine_for(problem: Problem, formula: Formula) -> Engine | None:
    """The fast engine needs the formula's own effects, and no other entry that depends on the rest."""
    prior, method = problem.model.prior, problem.method
    owners = [(one, owner) for one in formula.predictors for owner in (*one.groups, *one.smooths)]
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
    return scales.approximate(FormulaMarginal(problem, formula, "posterior"), problem.rng)


def _sample(problem: Problem, formula: Formula) -> Posterior:
    marginal = FormulaMarginal(problem, formula, "posterior")
    return sampler.sample(problem, marginal, scales.peak_of(marginal))


def _fit_if_needed(problem: Problem, formula: Formula) -> Posterior:
    """The integral over the scales, where the Gaussian at each is exact, or near enough to correct. Otherwise draws."""
    marginal = FormulaMarginal(problem, formula, "posterior")
    peak = scales.peak_of(marginal)
    check = scales.check_latents(peak, problem.rng)
    is_small = problem.data.n_rows <= MOST_WEIGHED_ROWS
    if check.efficiency > (WORTH_WEIGHING if is_small else NEARLY_EXACT):
        weighs = is_small and not peak.conditional.is_exact
        posterior = scales.integrate(marginal, peak, problem.rng, weighs)
        if not posterior.doubts and posterior.findings["importance_efficiency"] > ENOUGH:
            return posterior if weighs else scales.with_check(posterior, check)
    posterior = sampler.sample(problem, marginal, peak)
    choice = "integrating over the scales failed its check, so the posterior was sampled"
    return replace(posterior, findings=posterior.findings | {"choice": choice})
