"""From an estimator's arguments and its data to a Gaussian process: its kernel, its noise and its stored points."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from bayesml.data.dataset import Dataset
from bayesml.data.moments import target_unit
from bayesml.distributions.families import Family
from bayesml.kernels import Kernel, Matern, Sigmoid
from bayesml.kernels.base import as_kernel, terms_of
from bayesml.kernels.levels import with_indicators
from bayesml.kernels.tiles import TILE, Points, dense_rows, suited_to, traced, typical_lengths
from bayesml.model import Model
from bayesml.models.base import Declaration
from bayesml.models.gaussian_process.conditioning import NOT_A_COVARIANCE
from bayesml.models.gaussian_process.hyperprior import Noise, Unknowns
from bayesml.models.gaussian_process.inducing import ROUNDING, with_inducing_points
from bayesml.models.gaussian_process.likelihood import ProcessLikelihood
from bayesml.models.gaussian_process.link import ProcessLink
from bayesml.models.gaussian_process.priors import ProcessPrior
from bayesml.models.gaussian_process.search import maximise_evidence
from bayesml.models.gaussian_process.subsets import EvidenceRows
from bayesml.models.settings import read_noise
from bayesml.numerics.memory import require_room

LOGIT_SD = 2.0  # the default kernel's start for labels: one sd spans probabilities from 0.12 to 0.88
JEFFREYS_COUNT = 0.5  # rows added to each side of a class's share, as Jeffreys' prior does
BYTES_PER_PAIR = 24  # of stored points, for each class: the factor, its inverse and the root are held together


class RowLimits(NamedTuple):
    """The sizes that bound the time of a fit, which grows with the cube of each."""

    exact: int  # the most rows that are all stored
    inducing: int  # the most points that stand for more rows than that, unless the function needs more
    evidence: int  # the most rows whose evidence is computed together


class Response(NamedTuple):
    """What is declared about `y` before the kernel is learned."""

    link: ProcessLink
    noise: Noise
    latent_sd: float  # the spread that `f` is expected to have
    is_centred: bool  # whether the centre of the link was taken from the rows


def numeric_response(data: Dataset, noise: Any, normalize_y: bool) -> Response:
    spread = target_unit(data.targets, data.row_weights, normalize_y)
    centre, unit = (float(np.average(data.targets, weights=data.weights)), spread) if normalize_y else (0.0, 1.0)
    noise = 0.0 if isinstance(noise, numbers.Real) and noise == 0 else read_noise(noise, spread)
    return Response(ProcessLink(Family.GAUSSIAN, centre, unit), noise, spread / unit, normalize_y)


def label_response(data: Dataset, is_centred: bool) -> Response:
    """Where it `is_centred`, a function of zero gives each class its share of the rows."""
    link = ProcessLink(Family.BERNOULLI if data.n_classes == 2 else Family.CATEGORICAL)
    if is_centred:
        counts = link.targets(data) @ data.row_weights
        logits = logit((counts + JEFFREYS_COUNT) / (data.row_weights.sum() + 2 * JEFFREYS_COUNT))
        link = link._replace(centre=logits if link.family is Family.CATEGORICAL else logits.item())
    return Response(link, None, LOGIT_SD, is_centred)


def is_default(kernel: Any) -> bool:
    return kernel is None or (isinstance(kernel, str) and kernel == "auto")


def declare(data: Dataset, response: Response, given: Any, optimize: bool, limits: RowLimits, seed: int) -> Declaration:
    """Learn the kernel, starting from the one `given`, and the noise. Then choose the points to store."""
    (link, noise, latent_sd, is_centred), features = response, data.features
    _require_room(data, data.n_rows if data.n_rows <= limits.exact else limits.inducing)
    rng, lengths = np.random.default_rng(seed), typical_lengths(features)
    rows = EvidenceRows(data.matrix, link.targets(data), data.row_weights, lengths)
    shuffled = rows.shuffled(rng)
    if is_default(given):
        starts: list[Kernel] = [Matern(lengths, latent_sd**2)]
    else:
        kernel = with_indicators(as_kernel(given), data.n_features, len(data.schema.indicated))
        _require_covariance(kernel, dense_rows(data.matrix, shuffled[:TILE]))
        starts = [kernel, suited_to(kernel, features)] if optimize else [kernel]
    unknowns = Unknowns(starts, optimize, is_default(given), _columns_of(data), noise, link, is_centred)
    candidates = maximise_evidence(unknowns, rows, shuffled, limits.evidence, rng)
    if data.n_rows <= limits.exact:
        learned, points = next(candidates), dense_rows(data.matrix, np.arange(data.n_rows))
    else:
        pool = dense_rows(data.matrix, shuffled[: limits.exact + TILE])
        learned, points = with_inducing_points(candidates, link.unit, pool, limits.inducing, limits.exact)
        _require_room(data, len(points))
    process = ProcessPrior(learned.kernel, points, link.family is Family.CATEGORICAL, has_new_levels=True)
    prior = {"f": process} if learned.noise is None else {"f": process, "noise": learned.noise}
    return Declaration(
        Model(prior, ProcessLikelihood(link, process, propagates=is_default(given))), data, learned.state
    )


def _require_room(data: Dataset, n_points: int) -> None:
    what = f"A Gaussian process for each of {data.n_classes} classes"
    require_room(BYTES_PER_PAIR * data.n_classes * n_points**2, what, "Use a linear model or boosted trees.")


def _columns_of(data: Dataset) -> np.ndarray:
    """For each feature, the number of its column. The levels of a column are one, and any other feature is its own."""
    is_first = np.ones(data.n_features, bool)
    for span in data.schema.level_features.values():
        is_first[span.start + 1 : span.stop] = False
    return np.cumsum(is_first) - 1


def _require_covariance(kernel: Kernel, points: np.ndarray) -> None:
    """Refuse the sigmoid kernel, and any other that is not symmetric and positive semidefinite on these points."""
    gram = Points(points).against(traced(kernel, points.shape[1]), points)
    slack, has_sigmoid = ROUNDING * np.abs(gram).max(), any(isinstance(term, Sigmoid) for term in terms_of(kernel))
    if has_sigmoid or np.abs(gram - gram.T).max() > slack or np.linalg.eigvalsh(gram)[0] < -slack * len(gram):
        raise ValueError(NOT_A_COVARIANCE)
