"""The engine for a Gaussian process whose kernel and noise are declared."""

import numpy as np

from bayesml.data.dataset import CLASSES
from bayesml.data.filling import FilledDataset
from bayesml.distributions.families import Family
from bayesml.inference.problem import Problem
from bayesml.inference.sampling import independent_draws
from bayesml.models.blanks import with_bars
from bayesml.models.gaussian_process.blanks import ProcessBars
from bayesml.models.gaussian_process.conditioning import InducingConditioner, conditioner_for
from bayesml.models.gaussian_process.laplace import fit_labels
from bayesml.models.gaussian_process.link import ProcessLink
from bayesml.models.gaussian_process.posterior import ProcessPosterior
from bayesml.models.gaussian_process.priors import ProcessPrior
from bayesml.models.gaussian_process.propagation import propagate_labels
from bayesml.models.gaussian_process.state import ProcessState
from bayesml.models.noise_split import NoiseSplit, with_noise_split
from bayesml.parameters import Layout, Parameter
from bayesml.posterior import Posterior

METHODS = {
    Family.GAUSSIAN: ("auto", "exact", "laplace", "map", "mcmc"),
    Family.BERNOULLI: ("auto", "laplace", "map"),
    Family.CATEGORICAL: ("auto", "laplace", "map"),
}
STALLED = "The fit to the labels did not converge. Lower the kernel's variance."
ONE_AGAINST_THE_REST = "each class is fitted against the rest, and their probabilities are scaled to sum to one"
LEARNED_NUMBERS = "carry the uncertainty of the learned kernel or noise, by Laplace and to first order"
MODE_ALONE = "predictions follow the mode, and leave out the function's variance between the stored points"


def fit(link: ProcessLink, process: ProcessPrior, noise: float, propagates: bool, problem: Problem) -> Posterior:
    """Condition each latent function on the rows: in closed form for regression, and approximately for labels."""
    data, method = problem.data, problem.method.name
    conditioner, used = conditioner_for(process, data.matrix)
    targets, counts = link.targets(data), data.row_weights
    if link.family is Family.GAUSSIAN:
        fits = [conditioner.regress(targets[0], counts, noise / link.unit)]
        name = "fitc" if isinstance(conditioner, InducingConditioner) else "exact"
    else:
        name, fit_one = ("ep", propagate_labels) if propagates and method == "auto" else ("laplace", fit_labels)
        fits = [fit_one(conditioner, y, counts, at) for y, at in zip(targets, link.centres(len(targets)), strict=True)]
    n_points, is_sparse = len(process.points), isinstance(conditioner, InducingConditioner)
    weights = np.zeros((n_points, len(fits)))
    roots = None if method == "map" else np.zeros((len(fits), n_points, len(used)))
    for latent, fitted in enumerate(fits):
        weights[used, latent] = fitted.conditional.weights
        if roots is not None:
            roots[latent, used] = conditioner.root(fitted.conditional)
    shape, axes = ((len(fits), n_points), (CLASSES, None)) if process.per_class else ((n_points,), (None,))
    context = problem.context(Layout({"f": Parameter(shape, axes, shape)}, data.axes))
    state = problem.state_as(ProcessState)
    uncertainty = state.uncertainty if state and roots is not None else None
    representation = ProcessPosterior(context, process, link, weights, roots, noise, uncertainty)
    notes = _notes(problem, link, n_points if is_sparse else 0)
    doubts = () if all(fitted.converged for fitted in fits) else (STALLED,)
    if method == "map":
        return _ready_for_blanks(Posterior(representation, "map", notes, None, doubts), problem)
    log_evidence = None if process.per_class else float(fits[0].log_evidence - counts.sum() * np.log(link.unit))
    posterior = _ready_for_blanks(Posterior(representation, name, notes, log_evidence, doubts), problem)
    return independent_draws(posterior, problem.method) if method == "mcmc" else posterior


def _ready_for_blanks(posterior: Posterior, problem: Problem) -> Posterior:
    """An estimator's posterior can predict rows that have blanks. A noise that was learned beside some is split."""
    data, state = problem.data, problem.state_as(ProcessState)
    if not isinstance(data, FilledDataset):
        return posterior
    bars = ProcessBars.of(data)
    if not (len(data.schema.indicated) and state and state.uncertainty.directions.has_noise):
        return with_bars(posterior, bars)
    before = NoiseSplit.of_no_rows(problem.model.prior["noise"] ** 2, len(data.schema.indicated))
    return with_noise_split(posterior, bars, data, before)[0]


def _notes(problem: Problem, link: ProcessLink, n_inducing: int) -> dict[str, str]:
    """What was approximated, for the diagnostics."""
    approximations = []
    if n_inducing:
        how = "FITC" if link.family is Family.GAUSSIAN else "the fit leaves out the variance that they do not explain"
        approximations.append(f"{n_inducing:,} inducing points stand for the {problem.data.n_rows:,} rows ({how})")
    if link.family is Family.CATEGORICAL:
        approximations.append(ONE_AGAINST_THE_REST)
    if problem.method.name == "map":
        approximations.append(MODE_ALONE)
    notes = {"approximation": "; ".join(approximations)} if approximations else {}
    state = problem.state_as(ProcessState)
    if state and state.random_rows < problem.data.n_rows:
        notes["kernel"] = f"learned from {state.random_rows:,} of the rows"
    if state and state.neighbouring_rows:
        notes["neighbours"] = f"{state.neighbouring_rows:,} more rows informed the kernel, as independent blocks"
    if state and problem.method.name != "map":
        notes["predictions"] = LEARNED_NUMBERS
        if state.uncertainty.widening > 1:
            notes["calibration"] = f"held-out rows widen the error bars by {state.uncertainty.widening:.3f}"
        if state.uncertainty.sharpening > 1:
            notes["calibration"] = f"held-out rows multiply the latent mean by {state.uncertainty.sharpening:.3f}"
    return notes
