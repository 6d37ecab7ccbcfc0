"""Rank-normalised split R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter and Bürkner 2021).

For chains of n draws with variance W within them and B between their means, and autocorrelations ρ,

    R-hat = sqrt(1 - 1 / n + B / W),    ESS = chains · n / (1 + 2 Σ ρ_t).

They are tested against ArviZ's. Ours are several times faster than those or BlackJAX's, with no import or compilation.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.special import ndtri

from bayesml.numerics.threads import in_runs

BATCH_NUMBERS, LEAST_BATCH = 2**16, 16  # a batch of elements should fit in the cache, yet be worth a thread
TAILS = 0.05, 0.95  # the quantiles whose effective sample size is that of the tails
BLOM_OFFSET = 3 / 8  # rank r of n has the normal score of (r - 3/8) / (n + 1/4)
ROUNDING = 1e-14  # a relative range of draws within which a quantity is constant


class Convergence(NamedTuple):
    """The effective sample sizes and the R-hat of each element of a parameter."""

    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    r_hat: np.ndarray

    @property
    def least_ess(self) -> np.ndarray:
        return np.minimum(self.ess_bulk, self.ess_tail)


def assess(draws: dict[str, np.ndarray]) -> dict[str, Convergence]:
    """The convergence of each element of each (chain, draw, ...) array. It is NaN if a draw is not finite."""
    flat = [value.reshape(*value.shape[:2], -1) for value in draws.values()]
    elements = np.moveaxis(np.concatenate(flat, -1), -1, 0)
    batch_size = max(BATCH_NUMBERS // elements[0].size, LEAST_BATCH)
    batches = in_runs(lambda run: _assess_batch(elements[run]), len(elements), batch_size)
    found = np.concatenate(batches, axis=1)
    parts = np.split(found, np.cumsum([value.shape[-1] for value in flat])[:-1], axis=1)
    return {name: Convergence(*part) for name, part in zip(draws, parts, strict=True)}


@np.errstate(invalid="ignore", divide="ignore")
def _assess_batch(draws: np.ndarray) -> np.ndarray:
    split = _split(draws)
    scores, ordered = _normal_scores(split)
    size = ordered.shape[1]
    median = (ordered[:, (size - 1) // 2] + ordered[:, size // 2]) / 2
    r_hat = np.fmax(_r_hat(scores), _r_hat(_normal_scores(np.abs(split - median[:, None, None]))[0]))
    tails = [_ess((split <= ordered[:, int(share * (size - 1)), None, None]).astype(np.float32)) for share in TAILS]
    found = np.array([_ess(scores), np.minimum(*tails), r_hat])
    is_constant = ordered[:, -1] - ordered[:, 0] <= ROUNDING * np.abs(median)  # such as a correlation matrix's diagonal
    found = np.where(is_constant, np.array([[size], [size], [1]]), found)
    return np.where(np.isfinite(draws).all((1, 2)), found, np.nan)  # ranks would hide a NaN


@np.errstate(invalid="ignore", divide="ignore")
def monte_carlo_error(draws: np.ndarray) -> np.ndarray:
    """The standard error of the posterior mean, for each element of draws of (chain, draw, element)."""
    return draws.std((0, 1), ddof=1) / np.sqrt(_ess(_split(np.moveaxis(draws, -1, 0))))


def _split(draws: np.ndarray) -> np.ndarray:
    """Each chain of (element, chain, draw) as two, so that a drift within a chain shows as a gap between chains."""
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's rank on the normal scale, with ties averaged, and the draws in order."""
    pooled = draws.reshape(len(draws), -1)
    size = pooled.shape[1]
    order = (np.argsort(pooled) + size * np.arange(len(pooled))[:, None]).ravel()
    ordered = pooled.ravel()[order]
    starts_run = np.append(True, ordered[1:] != ordered[:-1])
    starts_run[::size] = True
    starts = np.flatnonzero(starts_run)
    lengths = np.diff(starts, append=len(ordered))
    ranks = 1 + np.arange(2 * size - 1) / 2  # a tie can give half a rank
    by_half_rank = ndtri((ranks - BLOM_OFFSET) / (size + 1 - 2 * BLOM_OFFSET)).astype(np.float32)
    scores = np.empty(len(ordered), np.float32)
    scores[order] = np.repeat(by_half_rank[2 * (starts % size) + lengths - 1], lengths)
    return scores.reshape(draws.shape), ordered.reshape(pooled.shape)


def _r_hat(draws: np.ndarray) -> np.ndarray:
    return np.sqrt(1 - 1 / draws.shape[-1] + draws.mean(-1).var(-1, ddof=1) / draws.var(-1, ddof=1).mean(-1))


def _ess(draws: np.ndarray) -> np.ndarray:
    """The effective sample size of (element, chain, draw), by Geyer's (1992) initial monotone sequence."""
    _, chains, length = draws.shape
    means, padded = draws.mean(-1, keepdims=True), scipy.fft.next_fast_len(2 * length, real=True)
    spectrum = scipy.fft.rfft(draws - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    autocovariance = scipy.fft.irfft(power, padded)[:, :length].astype(float) / length
    within = autocovariance[:, :1] * length / (length - 1)
    total = autocovariance[:, :1] + means.var(1, ddof=1)
    correlation = 1 - (within - autocovariance) / total
    correlation[:, 0] = 1
    even = correlation[:, : length - 2 : 2]
    pairs = even + correlation[:, 1 : length - 1 : 2]
    counted = np.logical_and.accumulate(pairs > 0, axis=1)
    counted[:, -1] = False
    following = np.take_along_axis(even, counted.sum(1, keepdims=True), 1)[:, 0]
    time = 2 * np.sum(np.minimum.accumulate(pairs, axis=1), axis=1, where=counted) - 1 + np.fmax(following, 0)
    return chains * length / np.where(total[:, 0] > 0, np.maximum(time, 1 / np.log10(chains * length)), 1)
