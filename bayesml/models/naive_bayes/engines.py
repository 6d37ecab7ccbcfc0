"""The engine for naive Bayes: count the rows, then update the priors in closed form."""

from dataclasses import replace

from bayesml.inference.problem import Problem
from bayesml.inference.sampling import independent_draws
from bayesml.models.naive_bayes.calibration import Correction
from bayesml.models.naive_bayes.features import FeatureFamilies
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.models.naive_bayes.state import NaiveBayesState, count_rows
from bayesml.parameters import Layout, Parameter
from bayesml.posterior import Posterior
from bayesml.posterior.posterior import Findings

CLOSED_FORM_METHODS = ("mle", "map", "exact", "mcmc", "auto")
BURSTY = "only a word's first occurrence in a document is counted, with a weight that falls as the document grows"
CALIBRATED = "predictions temper the features' log likelihood, as was best for training rows left out one at a time"


def fit(
    features: FeatureFamilies, temperature: float | None, correction: Correction | None, problem: Problem
) -> Posterior:
    """The closed-form posterior, its mode, or independent draws from it."""
    state = problem.state_as(NaiveBayesState) or count_rows(features, problem.data)
    closed_form = replace(conditioned(features, problem, state), temperature=temperature, correction=correction)
    notes: Findings = {} if temperature is None else {"temperature": temperature, "calibration": CALIBRATED}
    if features.is_bursty:
        notes["approximation"] = BURSTY
    log_evidence = sum(part.log_evidence() for part in closed_form.parts) if closed_form.method == "exact" else None
    posterior = Posterior(closed_form, closed_form.method, notes, log_evidence, state=state)
    return independent_draws(posterior, problem.method) if problem.method.name == "mcmc" else posterior


def conditioned(features: FeatureFamilies, problem: Problem, state: NaiveBayesState) -> ConjugatePosterior:
    """The posterior given the rows that `state` summarises. It raises if the estimate asked for does not exist."""
    method = problem.method.name
    if method not in ("mle", "map"):
        method = "approximate" if features.is_bursty else "exact"
    context = problem.context(_layout(features, problem))
    posterior = ConjugatePosterior(context, method, features, state)
    if posterior.is_point:
        for part in posterior.parts:
            part.require_mode()
    return posterior


def _layout(features: FeatureFamilies, problem: Problem) -> Layout:
    """The parameters' shapes, read off the features. `problem.layout` traces the prior, which outlasts the fit."""
    axes, axis_names = problem.data.axes, features.parameter_axes
    unknown = [name for name in problem.model.prior if name in axis_names]
    shapes = {name: tuple(len(axes[axis]) for axis in axis_names[name]) for name in unknown}
    return Layout({name: Parameter(shape, axis_names[name], shape) for name, shape in shapes.items()}, axes)
