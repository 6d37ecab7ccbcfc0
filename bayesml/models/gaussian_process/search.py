"""The search for the most probable kernel and noise.

It climbs the evidence from each start, and again from short length scales if the residuals show a reason. Two numbers
are then updated in turn with the kernel:

    τ² = (s² + Σ δⱼ²) / (1 + γ)      T = max(1, (κ - 1) / 2)

τ is the spread of the length scales, set by its own evidence with them integrated out by Laplace (MacKay 1992). γ
counts the δ that the rows determine, and s² and the one come from τ's prior. T divides a regression's log evidence:
errors of kurtosis κ say T times less about a variance than Normal ones do (Box 1953), and otherwise a few outliers
would choose the length scales.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import log_expit, log_softmax

from bayesml.kernels import Kernel
from bayesml.models.gaussian_process.evidence import Evidence, Expansion
from bayesml.models.gaussian_process.hyperprior import SPREAD, KernelPrior, Unknowns
from bayesml.models.gaussian_process.roughness import find_roughness, spacing
from bayesml.models.gaussian_process.state import ProcessState
from bayesml.models.gaussian_process.subsets import EvidenceRows, neighbourhoods
from bayesml.models.gaussian_process.uncertainty import Uncertainty

ROUGH_ROWS, ROUGH_DIVISOR = 256, 3  # a first search on a third of the rows costs 1/27 a step, and ends near the answer
# The gains in log evidence at which a search stops: a small problem's only one, and a large one's first and second.
# They trade time for digits, and a gain under one is already no evidence for one kernel over another.
SMALL_GAIN, ROUGH_GAIN, FINAL_GAIN = 1e-3, 0.3, 0.1
SMALL_ROUND, LARGE_ROUND = 0.1, 1.0  # the gains that a new τ and T must promise, to be worth another search
MAX_ROUNDS = 10  # a guard: τ and T settle in a few
# The most that a logarithm keeps of its growth in the first search. Few rows can switch off a feature that more rows
# need, and a length scale that long has little gradient to bring it back. One that is too short has plenty.
MAX_ROUGH_GROWTH = 1.0
NEIGHBOURHOODS = 16  # blocks of neighbours beside the random rows: a few thousand rows, which fix the noise to 1%
CLOSER = 0.75  # of the random rows' spacing. Blocks that are no closer show nothing new, as with many useful columns.
FOLDS = 5  # each leaves four fifths of the rows, which overfit about as all do
# The factors by which labels may sharpen the mean. The least is taken that scores within DECISIVE nats of the best,
# which is the end of a 95% likelihood interval.
FACTORS, DECISIVE = np.geomspace(1, 16, 81), 1.92
SHORT_NOISE = 1 / 3  # of the noise, at a short start: the function is given nine tenths of what was unexplained


class Learned(NamedTuple):
    """The most probable kernel and noise. The state is None if nothing was learned."""

    kernel: Kernel
    noise: float | None
    state: ProcessState | None


def maximise_evidence(
    unknowns: Unknowns, rows: EvidenceRows, shuffled: np.ndarray, most: int, rng: np.random.Generator
) -> Iterator[Learned]:
    """The best kernel and noise, from `most` of the `shuffled` rows and blocks of neighbours among the rest.

    With many rows, each start is tried on a part of them, and the best goes on to all. If blocks were used, there is
    a second answer for whoever asks: the kernel of that part, with all finer variation counted as noise.
    """
    priors = [KernelPrior(kernel, unknowns) for kernel in unknowns.kernels]
    if not len(priors[0].start):
        yield Learned(priors[0].kernel, priors[0].noise_at(priors[0].start), None)
        return
    first = block = rows.block(shuffled[:most])
    n_rows, others = len(block.counts), shuffled[most:]
    if n_rows > 2 * ROUGH_ROWS:
        first = block.subset(np.sort(rng.permutation(n_rows)[: max(ROUGH_ROWS, n_rows // ROUGH_DIVISOR)]))
    gain = SMALL_GAIN if first is block else ROUGH_GAIN
    trials = [Evidence(prior, [first]) for prior in priors]
    evidence, position, value = max(((e, *e.climb(e.prior.start, gain)) for e in trials), key=lambda found: found[2])
    prior, peak = evidence.prior, _settled(evidence, position, value, gain, rng)
    optimism = _optimism(evidence, peak) if prior.leaves and prior.learns_noise else None
    if first is block and not len(others):
        yield _learned(evidence, peak, (len(shuffled), 0), optimism)
        return
    coarse = prior.kernel_at(peak.position)
    lengths = _shortest_lengths(prior, peak.position)[1] if prior.distances else rows.lengths
    leaves = neighbourhoods(rows.points, others, lengths, NEIGHBOURHOODS, rng)
    blocks = [rows.block(leaf) for leaf in leaves]
    if leaves and spacing([one.points / lengths for one in blocks]) > CLOSER * spacing([block.points / lengths]):
        blocks, leaves = [], []
    evidence, n_used = Evidence(prior, [block, *blocks]), (len(shuffled[:most]), sum(map(len, leaves)))
    position, value = evidence.climb(prior.capped(peak.position, MAX_ROUGH_GROWTH), FINAL_GAIN)
    yield _learned(evidence, _settled(evidence, position, value, FINAL_GAIN, rng), n_used, optimism)
    if leaves and prior.leaves and prior.learns_noise:
        evidence = Evidence(KernelPrior(coarse, unknowns._replace(learns_kernel=False)), evidence.blocks)
        yield _learned(evidence, evidence.expand(evidence.climb(evidence.prior.start, FINAL_GAIN)[0]), n_used, None)


def _settled(
    evidence: Evidence, position: np.ndarray, value: float, gain: float, rng: np.random.Generator
) -> Expansion:
    """From a peak, try short length scales, and then learn τ and T."""
    prior, peak = evidence.prior, evidence.expand(position)
    start = _short_start(evidence, peak, rng) if prior.distances else None
    if start is not None and evidence.log_posterior(start)[0] > value:
        peak = evidence.expand(evidence.climb(start, gain)[0])
    for _ in range(MAX_ROUNDS if prior.leaves else 0):
        of_evidence = -prior.log_density(peak.position)[1] * prior.temperature  # its gradient, since this is a peak
        if prior.unknowns.noise is not None and peak.errors.any():
            prior.temperature = max(1, np.var(peak.errors**2 / np.mean(peak.errors**2)) / 2)
        is_pooled = np.append(prior.is_pooled, False)[peak.coordinates]
        deviations, determined = peak.position[peak.coordinates][is_pooled], peak.posterior_root(prior)[1][is_pooled]
        prior.spread = np.sqrt((SPREAD**2 + np.sum(deviations**2)) / (1 + determined.sum()))
        gradient = (of_evidence / prior.temperature + prior.log_density(peak.position)[1])[peak.coordinates]
        if np.sum((gradient @ peak.posterior_root(prior)[0]) ** 2) / 2 < (
            SMALL_ROUND if gain == SMALL_GAIN else LARGE_ROUND
        ):
            break
        peak = evidence.expand(evidence.climb(peak.position, max(gain, FINAL_GAIN))[0])
    return peak


def _optimism(evidence: Evidence, peak: Expansion) -> float:
    """How much the sum of the squared errors grows, when each row has had no say in the kernel that predicts it."""
    (block,), errors = evidence.blocks, peak.errors.copy()
    folds = np.arange(len(errors)) % FOLDS  # the rows are in the order of their targets
    for fold in range(FOLDS if len(errors) >= FOLDS else 0):
        position = Evidence(evidence.prior, [block.subset(folds != fold)]).climb(peak.position, ROUGH_GAIN)[0]
        errors[folds == fold] = evidence.errors(position)[folds == fold]
    return float(np.sum(errors**2 - peak.errors**2))


def _shortest_lengths(prior: KernelPrior, position: np.ndarray) -> tuple[int, np.ndarray]:
    """The field of the kernel's term that varies fastest, and its length scale for each feature."""
    leaves = jax.tree.leaves(prior.kernel_at(position))
    field = min(prior.distances, key=lambda field: np.mean(np.log(leaves[field])))
    return field, np.broadcast_to(leaves[field], prior.unknowns.columns.shape)


def _short_start(evidence: Evidence, peak: Expansion, rng: np.random.Generator) -> np.ndarray | None:
    """Where a search from short length scales ends, on blocks of neighbours. None if the residuals look like noise."""
    prior, start = evidence.prior, peak.position.copy()
    field, lengths = _shortest_lengths(prior, start)
    scaled = [(block.points - evidence.blocks[0].points[0]) / lengths for block in evidence.blocks]
    if (found := find_roughness(scaled, peak.residuals, field in prior.by_column)) is None:
        return None
    change = np.log(found.spacing)
    if found.feature is None or field not in prior.by_column:
        start[field] += change
    else:
        start[prior.deviations[field][found.feature]] += change
    start[field + 1] = 0  # the term's variance
    start[-1] += np.log(SHORT_NOISE) * prior.learns_noise
    start = np.clip(start, *prior.bounds.T)
    lengths = _shortest_lengths(prior, start)[1]
    leaves = [
        block.subset(leaf)
        for block in evidence.blocks
        for leaf in neighbourhoods(block.points, np.arange(len(block.counts)), lengths, NEIGHBOURHOODS, rng)
    ]
    return Evidence(prior, leaves).climb(start, ROUGH_GAIN)[0]


def _sharpening(evidence: Evidence, peak: Expansion) -> float:
    """The factor of the latent mean that labels call for, when each is predicted without its own row.

    With far more columns than rows the prior can be much less sure than the labels show it should be.
    """
    (mean, variance), link = np.concatenate(peak.left_out, -1), evidence.prior.unknowns.link
    targets = np.concatenate([block.targets for block in evidence.blocks], 1)
    logits = (link.centres(len(mean))[:, None] + FACTORS[:, None, None] * mean) / np.sqrt(1 + np.pi * variance / 8)
    if len(mean) == 1:
        logits, targets = np.concatenate([logits, -logits], 1), np.concatenate([targets, 1 - targets])
    scores = np.sum(log_softmax(log_expit(logits), 1) * targets, (1, 2))
    return float(FACTORS[np.argmax(scores >= scores.max() - DECISIVE)])


def _learned(evidence: Evidence, peak: Expansion, n_used: tuple[int, int], optimism: float | None) -> Learned:
    """The kernel and the noise at a peak, with their uncertainty.

    Of n rows, which count as n / T, the learned numbers use up γ. So the logarithm of a scale has the variance
    1 / 2(n / T - γ), and the mean's slopes add 4 γ T / n to the variance of the average row. If the errors of held-out
    rows exceed even that, every error bar is widened to match them.
    """
    prior, (root, determined) = evidence.prior, peak.posterior_root(evidence.prior)
    is_regression, learns_kernel = prior.unknowns.noise is not None, bool(prior.leaves)
    worth = sum(block.counts.sum() for block in evidence.blocks) / prior.temperature
    scale_sd = float(2 * max(worth - determined.sum(), 1)) ** -0.5 if is_regression else 0.0
    held_out = 0.0 if optimism is None else np.mean(peak.errors**2) + optimism / len(peak.errors)
    uncertainty = Uncertainty(
        peak.directions,
        root * np.sqrt(2) if is_regression else root,
        signal_sd=scale_sd if learns_kernel else 0.0,
        noise_sd=min(scale_sd, float(np.linalg.norm(root[-1]))) if prior.learns_noise else 0.0,
        is_centred=prior.unknowns.is_centred and learns_kernel,
        sharpening=_sharpening(evidence, peak) if learns_kernel and peak.left_out else 1.0,
        widening=float(np.sqrt(max(1, held_out / (1 + 4 * determined.sum() / worth)))),
    )
    return Learned(prior.kernel_at(peak.position), prior.noise_at(peak.position), ProcessState(*n_used, uncertainty))
