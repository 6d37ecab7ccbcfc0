"""From an estimator's arguments and its data to a Gaussian process: its kernel, its noise and its stored points."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.moments import target_unit
from bayesml.distributions.families import Family
from bayesml.kernels import Kernel, Matern, Sigmoid
from bayesml.kernels.base import as_kernel, terms_of
from bayesml.kernels.tiles import TILE, Points, dense_rows, require_finite_kernel, suited_to, traced, typical_lengths
from bayesml.model import Model
from bayesml.models.base import Declaration
from bayesml.models.gaussian_process.conditioning import NOT_A_COVARIANCE
from bayesml.models.gaussian_process.evidence import EvidenceRows, Noise, maximise_evidence
from bayesml.models.gaussian_process.likelihood import ProcessLikelihood
from bayesml.models.gaussian_process.link import ProcessLink
from bayesml.models.gaussian_process.priors import ProcessPrior
from bayesml.models.gaussian_process.state import ProcessState
from bayesml.models.settings import read_noise
from bayesml.numerics.linalg import pivoted_root
from bayesml.numerics.memory import require_room

LOGIT_SD = 2.0  # the default kernel's start for labels: one sd spans probabilities from 0.12 to 0.88
ROUNDING = 1e-9  # the share of a kernel's size under which an asymmetry or a variance may be rounding
BYTES_PER_PAIR = 24  # of stored points, for each class: the factor, its inverse and the root are held together


class RowLimits(NamedTuple):
    """The sizes that bound the time of a fit, which grows with the cube of each."""

    exact: int  # the most rows that are all stored
    inducing: int  # the most points that stand for more rows than that
    evidence: int  # the most rows from which the kernel and the noise are learned


class Response(NamedTuple):
    """What is declared about `y` before the kernel is learned."""

    link: ProcessLink
    noise: Noise
    latent_sd: float  # the spread that `f` is expected to have


def numeric_response(data: Dataset, noise: Any, normalize_y: bool) -> Response:
    spread = target_unit(data.targets, data.row_weights, normalize_y)
    centre, unit = (float(np.average(data.targets, weights=data.weights)), spread) if normalize_y else (0.0, 1.0)
    noise = 0.0 if isinstance(noise, numbers.Real) and noise == 0 else read_noise(noise, spread)
    return Response(ProcessLink(Family.GAUSSIAN, centre, unit), noise, spread / unit)


def label_response(data: Dataset) -> Response:
    return Response(ProcessLink(Family.BERNOULLI if data.n_classes == 2 else Family.CATEGORICAL), None, LOGIT_SD)


def declare(data: Dataset, response: Response, given: Any, optimize: bool, limits: RowLimits, seed: int) -> Declaration:
    """Learn the kernel, starting from the one `given`, and the noise. Then choose the points to store."""
    features, link, is_exact = data.features, response.link, data.n_rows <= limits.exact
    n_bytes = BYTES_PER_PAIR * data.n_classes * (data.n_rows if is_exact else limits.inducing) ** 2
    what = f"A Gaussian process for each of {data.n_classes} classes"
    require_room(n_bytes, what, "Use a linear model or boosted trees.")
    rng, search_rng = np.random.default_rng(seed).spawn(2)
    shuffled = rng.permutation(data.n_rows)
    if given is None or (isinstance(given, str) and given == "auto"):
        starts: list[Kernel] = [Matern(typical_lengths(features), response.latent_sd**2)]
    else:
        kernel = as_kernel(given)
        _require_covariance(kernel, dense_rows(data.matrix, shuffled[:TILE]))
        starts = [kernel, suited_to(kernel, features)] if optimize else [kernel]
    chosen = np.sort(shuffled[: limits.evidence])
    rows = EvidenceRows(dense_rows(data.matrix, chosen), link.targets(data)[:, chosen], data.row_weights[chosen])
    kernel, noise = maximise_evidence(starts, optimize, response.noise, link.unit, rows.merged(), search_rng)
    points = dense_rows(data.matrix, np.arange(data.n_rows) if is_exact else shuffled[: limits.exact])
    points = points if is_exact else _inducing_points(kernel, points, limits.inducing)
    process = ProcessPrior(kernel, points, per_class=link.family is Family.CATEGORICAL)
    model = Model({"f": process} if noise is None else {"f": process, "noise": noise}, ProcessLikelihood(link, process))
    return Declaration(model, data, ProcessState(len(chosen)) if optimize and len(chosen) < data.n_rows else None)


def _require_covariance(kernel: Kernel, points: np.ndarray) -> None:
    """Refuse the sigmoid kernel, and any other that is not symmetric and positive semidefinite on these points."""
    gram = Points(points).against(traced(kernel, points.shape[1]), points)
    slack, has_sigmoid = ROUNDING * np.abs(gram).max(), any(isinstance(term, Sigmoid) for term in terms_of(kernel))
    if has_sigmoid or np.abs(gram - gram.T).max() > slack or np.linalg.eigvalsh(gram)[0] < -slack * len(gram):
        raise ValueError(NOT_A_COVARIANCE)


def _inducing_points(kernel: Kernel, candidates: np.ndarray, most: int) -> np.ndarray:
    """Greedily choose the candidate with the most variance given those before it, by a pivoted Cholesky factorisation.

    See Burt, Rasmussen and van der Wilk (2020).
    """
    gram = require_finite_kernel(Points(candidates).gram(traced(kernel, candidates.shape[1])))
    return candidates[pivoted_root(gram, ROUNDING * np.mean(np.diag(gram)))[1][:most]]
