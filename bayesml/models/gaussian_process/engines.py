"""Fitting a Gaussian process whose kernel is settled, and the choice of the points that it stores."""

import numpy as np

from bayesml.data.dataset import CLASSES, Dataset, one_column
from bayesml.distributions.families import Family
from bayesml.errors import NoEstimateError
from bayesml.inference.problem import Problem
from bayesml.kernels import Kernel, Sigmoid
from bayesml.kernels.base import terms_of
from bayesml.kernels.tiles import Points, dense_rows, require_finite_kernel, traced
from bayesml.models.gaussian_process.conditioning import Conditioner, ExactConditioner, Inducing, not_a_covariance
from bayesml.models.gaussian_process.latents import given_labels, given_numbers
from bayesml.models.gaussian_process.likelihood import Process
from bayesml.models.gaussian_process.posterior import ProcessPosterior
from bayesml.numerics.linalg import pivoted_root
from bayesml.parameters import Layout, Parameter
from bayesml.posterior import Posterior

STALLED = "Newton's method did not converge. Lower the kernel's variance."
ONE_AGAINST_THE_REST = "each class is fitted against the rest, and their probabilities are scaled to sum to one"


def targets_of(data: Dataset, centre: float, unit: float) -> np.ndarray:
    """As (latents, rows)."""
    assert data.y is not None
    if data.classes is not None and len(data.classes) > 2:
        return 1.0 * (data.y == np.arange(len(data.classes))[:, None])
    return (one_column(data.y)[None] - centre) / unit


def require_covariance(kernel: Kernel, points: np.ndarray) -> None:
    """A user's own kernel is tried on some of the rows."""
    gram = Points(points).against(traced(kernel, points.shape[1]), points)
    slack = 1e-9 * np.abs(gram).max()
    if any(isinstance(term, Sigmoid) for term in terms_of(kernel)) or np.abs(gram - gram.T).max() > slack:
        raise not_a_covariance()
    if np.linalg.eigvalsh(gram)[0] < -slack * len(gram):
        raise not_a_covariance()


def inducing_points(kernel: Kernel, candidates: np.ndarray, most: int) -> np.ndarray:
    """Each is the candidate that those before it explain least."""
    gram = require_finite_kernel(Points(candidates).gram(traced(kernel, candidates.shape[1])))
    return candidates[pivoted_root(gram, 1e-9 * np.mean(np.diag(gram)))[1][:most]]


def fit(problem: Problem) -> Posterior:
    process, data, name = problem.model.structure, problem.data, problem.method.name
    assert isinstance(process, Process)
    is_gaussian, matrix, points = process.family is Family.GAUSSIAN, data.features.matrix, process.points
    if name == "mle":
        raise NoEstimateError(
            "The MLE is not unique: without its prior, any function through the data fits equally well."
        )
    if name not in ("auto", "map", "laplace", *["exact", "mcmc"] * is_gaussian):
        raise ValueError(f'This Gaussian process has no method {name!r}. Use "auto", "laplace" or "map".')
    kernel = traced(process.kernel, points.shape[1])
    counts = data.features.weights
    noise = problem.model.known.get("noise", 0.0)
    conditioner: Conditioner
    if matrix.shape == points.shape and np.array_equal(dense_rows(matrix, slice(None)), points):
        conditioner, findings = ExactConditioner(require_finite_kernel(Points(points).gram(kernel))), {}
    else:
        note = f"{len(points):,} inducing points stand for the {data.n_rows:,} rows"
        conditioner, findings = Inducing(kernel, points, matrix), {"approximation": note}
    fits = [
        given_numbers(conditioner, y, counts, noise / process.unit)
        if is_gaussian
        else given_labels(conditioner, y, counts)
        for y in targets_of(data, process.centre, process.unit)
    ]
    roots = None if name == "map" else np.stack([conditioner.root(fit.conditional) for fit in fits])
    layout = Layout({"f": Parameter(process.shape, (CLASSES, None)[-len(process.shape) :], process.shape)}, data.axes)
    law = ProcessPosterior(
        problem.context(layout), np.stack([fit.conditional.weights for fit in fits], 1), roots, noise
    )
    log_evidence = float(fits[0].log_evidence - counts.sum() * np.log(process.unit))
    return Posterior(
        law,
        "map" if name == "map" else "exact" if is_gaussian else "laplace",
        findings | process.notes | ({"classes": ONE_AGAINST_THE_REST} if len(fits) > 1 else {}),
        None if name == "map" or len(fits) > 1 else log_evidence,
        () if all(fit.converged for fit in fits) else (STALLED,),
    )
