"""Correcting Laplace's approximation by importance sampling, one level at a time in the largest group.

The scales are proposed from their profiles, and the latent values from the Gaussian. Plain weights would multiply
the errors of all the levels. But given everything else those levels are independent, so each gets several stratified
proposals, whose mean weight is an unbiased and far steadier factor (Tran, Scharth, Pitt and Kohn 2013). One of the
proposals is then chosen by its weight.
"""

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp, ndtri

from bayesml.inference import scales
from bayesml.inference.gaussian import check_weights
from bayesml.inference.scales import Peak
from bayesml.models.multilevel.marginal import FormulaMarginal
from bayesml.models.multilevel.standardised import Standardised
from bayesml.numerics.progress import progress_bar
from bayesml.posterior import Posterior

PROPOSALS, WIDENING = 6, 1.1  # for each level. A level's tails are its prior's, so they are wider than the Gaussian's.
CELLS_AT_ONCE, COLUMNS = 2**19, (PROPOSALS, 8 * PROPOSALS, 32 * PROPOSALS)  # rows by columns that stay in the cache
PILOT, BATCH = 64, 64  # draws between looks at the weights
ENOUGH, LEAST_EFFICIENCY = 1000, 0.25  # effective draws, and the share of the draws under which chains are quicker
APPROXIMATION = "Laplace's Gaussian at each value of the scales, corrected by importance sampling"


class _Proposer:
    """Draws of the latent values and their log weights, at given standard coordinates of the scales."""

    def __init__(self, marginal: FormulaMarginal, peak: Peak, rng: np.random.Generator) -> None:
        n_rows = marginal.offsets.shape[1]
        self.columns = max(count for count in COLUMNS if count * n_rows <= CELLS_AT_ONCE or count == PROPOSALS)
        self.marginal, self.rng, self.standardised = marginal, rng, Standardised(marginal, peak, self.columns)
        self.term = self.standardised.independent_term
        if self.term is not None:
            self._by_level = sp.csr_array((np.ones(n_rows), (self.term.codes, np.arange(n_rows))))

    def __call__(self, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = self.columns // (1 if self.term is None else PROPOSALS)
        parts = [
            self._block(np.resize(standard[at : at + step], (step, standard.shape[1])))
            for at in range(0, len(standard), step)
        ]
        latents, log_weights = (np.concatenate(part)[: len(standard)] for part in zip(*parts, strict=True))
        return latents, log_weights

    def _block(self, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        normals, term = self.rng.standard_normal((self.marginal.design.size, len(standard))), self.term
        if term is None:
            latents, _, losses, energy = self.standardised.parts(np.vstack([standard.T, normals]))
            return latents.T, np.sum(normals**2, 0) / 2 - losses.sum(0) - energy
        shape = term.n_levels, term.width, len(standard), PROPOSALS
        strata = (
            self.rng.permuted(np.broadcast_to(np.arange(PROPOSALS), shape), axis=-1)
            if term.width > 1
            else np.arange(PROPOSALS)
        )
        own = ndtri(
            (strata + self.rng.uniform(np.finfo(float).eps, 1 - np.finfo(float).eps, (*shape[:-1], 1))) / PROPOSALS
        )
        points = np.repeat(np.vstack([standard.T, normals]), PROPOSALS, 1)
        points[standard.shape[1] :][: term.size] = WIDENING * own.reshape(term.size, -1)
        latents, level_priors, losses, energy = self.standardised.parts(points)
        by_level = np.sum(own**2, 1) / 2 - (self._by_level @ losses + level_priors).reshape(own[:, 0].shape)
        shared = np.sum(normals[term.size :] ** 2, 0) / 2 - (energy - level_priors.sum(0))[::PROPOSALS]
        top = np.nan_to_num(by_level, copy=False, nan=-np.inf).max(-1, keepdims=True)
        cumulative = np.cumsum(np.exp(by_level - top), -1)
        chosen = np.sum(cumulative < cumulative[..., -1:] * self.rng.random(top.shape), -1)
        kept = latents[:, ::PROPOSALS].copy()
        picked = np.take_along_axis(latents[: term.size].reshape(shape), chosen[:, None, :, None], -1)
        kept[: term.size] = picked.reshape(term.size, -1)
        means = top[..., 0] + np.log(cumulative[..., -1] / PROPOSALS)
        return kept.T, shared + means.sum(0) + term.size * np.log(WIDENING)


@np.errstate(all="ignore")
def corrected(marginal: FormulaMarginal, peak: Peak, rng: np.random.Generator) -> Posterior | None:
    """The posterior, or None as soon as the weights prove too uneven."""
    proposal, propose = scales.Proposal.of(marginal, peak, rng), _Proposer(marginal, peak, rng)
    latents, log_weights, count = [], np.empty(0), 0
    with progress_bar("weighing draws") as bar:
        while count < len(proposal.standard):
            rows = slice(count, count := count + BATCH)
            drawn, own = propose(proposal.standard[rows])
            latents.append(drawn)
            log_weights = np.append(log_weights, own - proposal.log_density[rows])
            check = check_weights(log_weights)
            bar.update(BATCH)
            if check.efficiency < LEAST_EFFICIENCY * (1 if count > 4 * PILOT else 0.5):
                return None
            if check.efficiency * count >= ENOUGH and not check.is_poor:
                break
    if check.is_poor:
        return None
    chosen = scales.resampled(log_weights, rng)
    constant = np.linalg.slogdet(peak.axes)[1] + propose.standardised.log_volume
    findings = check.findings | {"effective_draws": round(check.efficiency * count), "approximation": APPROXIMATION}
    log_evidence = logsumexp(np.nan_to_num(log_weights, nan=-np.inf), b=1 / count) + constant
    return scales.posterior_from(
        marginal, proposal.positions[chosen], np.concatenate(latents)[chosen], findings, log_evidence
    )
