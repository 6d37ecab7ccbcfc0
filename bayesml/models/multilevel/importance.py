"""Correcting Laplace's approximation by importance sampling, one level at a time in the largest group.

The scales are proposed from their profiles, and the latent values from the Gaussian. Plain weights would multiply
the errors of all the levels. But given everything else those levels are independent, so each gets several stratified
proposals, whose mean weight is an unbiased and far steadier factor (Tran, Scharth, Pitt and Kohn 2013). One of the
proposals is then chosen by its weight.
"""

import numpy as np
from scipy.special import logsumexp, ndtri

from bayesml.inference import scales
from bayesml.inference.gaussian import check_weights
from bayesml.inference.scales import Peak
from bayesml.models.multilevel.marginal import FormulaMarginal
from bayesml.models.multilevel.standardised import StandardisedFormula
from bayesml.numerics.progress import progress_bar
from bayesml.posterior import Posterior

PROPOSALS, WIDENING = 4, 1.08  # for each level. A level's tails are its prior's, so they are wider than the Gaussian's.
BATCH, FEW, MANY_ROWS = 64, 4, 2**16  # draws between looks at the weights; and at once, in all but small data
ROW_BUDGET, ENOUGH = 8e6, (500, 2500)  # effective draws times rows, within these limits: errors of 0.04 to 0.02 sds
LEAST_EFFICIENCY, EARLY = 0.25, 4 * BATCH  # under this share chains are quicker; the first draws may fall to half of it
# The weights may move a scale by so many sds: times the root of the number of levels, and within these limits. Where
# Laplace errs by more for each level, its weights have tails so heavy that a sample hides them.
MOST_MOVED, MOVED_LIMITS = 0.025, (0.3, 0.8)
EPSILON = 1e-12  # keeps a uniform number off 0 and 1, whose normal scores are infinite
APPROXIMATION = "Laplace's Gaussian at each value of the scales, corrected by importance sampling"


class _Proposer:
    """Draws of the latent values and their log weights, at given standard coordinates of the scales."""

    def __init__(self, marginal: FormulaMarginal, peak: Peak, rng: np.random.Generator) -> None:
        n_rows = marginal.offsets.shape[1]
        self.count = next((count for count in (BATCH, BATCH // FEW) if count * n_rows <= 2 * MANY_ROWS), FEW)
        self.marginal, self.rng, self.standardised = (
            marginal,
            rng,
            StandardisedFormula(marginal, peak, self.count * PROPOSALS),
        )
        if (term := self.standardised.independent_term) is not None:
            self._losses_by_level = marginal.rows.by_level(term)

    def __call__(self, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        latents, log_weights = zip(*map(self._block, np.split(standard, len(standard) // self.count)), strict=True)
        return np.concatenate(latents), np.concatenate(log_weights)

    def _block(self, standard: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        normals = ndtri(self._uniforms(self.marginal.design.size))
        points, term = np.repeat(np.vstack([standard.T, normals]), PROPOSALS, 1), self.standardised.independent_term
        if term is not None:
            own = self._stratified((term.n_levels, term.width, self.count, PROPOSALS))
            points[standard.shape[1] :][: term.size] = WIDENING * own.reshape(term.size, -1)
        latents, arguments, energy, level_priors = self.standardised.transported(points)
        kept, arguments = latents[:, ::PROPOSALS].copy(), arguments[:, ::PROPOSALS]
        predictors = self.standardised.at_peak.predictors_at(kept)
        if term is None:
            energy = energy[::PROPOSALS] + self.marginal.rows.losses(predictors, arguments)
            return kept.T, np.sum(normals**2, 0) / 2 - energy
        effects = latents[: term.size].reshape(own.shape)
        losses = self._losses_by_level(predictors, arguments, effects - effects[..., :1])
        log_means, chosen = self._choice(np.sum(own**2, 1) / 2 - losses - level_priors.reshape(losses.shape))
        kept[: term.size] = np.take_along_axis(effects, chosen[:, None, :, None], -1).reshape(term.size, -1)
        shared = np.sum(normals[term.size :] ** 2, 0) / 2 - (energy - level_priors.sum(0))[::PROPOSALS]
        return kept.T, shared + log_means.sum(0) + term.size * np.log(WIDENING)

    def _uniforms(self, size: int) -> np.ndarray:
        """As (size, draws). They are a Latin hypercube, which nearly halves the error of a posterior mean."""
        strata = self.rng.permuted(np.tile(np.arange(self.count), (size, 1)), axis=1)
        return (strata + self.rng.uniform(EPSILON, 1 - EPSILON, strata.shape)) / self.count

    def _stratified(self, shape: tuple[int, ...]) -> np.ndarray:
        """Standard normal numbers, which along the last axis are a Latin hypercube over the second."""
        strata = np.broadcast_to(np.arange(PROPOSALS), shape).copy()
        strata[:, 1:] = self.rng.permuted(strata[:, 1:], axis=-1)
        return ndtri((strata + self.rng.uniform(EPSILON, 1 - EPSILON, (*shape[:-1], 1))) / PROPOSALS)

    def _choice(self, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Along the last axis: the log of the mean weight, and a place chosen by weight."""
        by_proposal = np.fmax(np.moveaxis(log_weights, -1, 0), -np.inf, order="C")
        top = by_proposal.max(0)
        cumulative = np.cumsum(np.exp(by_proposal - top), 0)
        chosen = np.sum(cumulative < cumulative[-1] * self._uniforms(len(top)), 0)
        return top + np.log(cumulative[-1] / PROPOSALS), chosen


@np.errstate(all="ignore")
def corrected(marginal: FormulaMarginal, peak: Peak, rng: np.random.Generator) -> Posterior | None:
    """The posterior, or None as soon as the weights prove too uneven."""
    profiles, propose = scales.profiles_of(marginal, peak), _Proposer(marginal, peak, rng)
    proposal = scales.Proposal.of(peak, profiles, rng, is_widened=True)
    latents, log_weights, count = [], np.empty(0), 0
    enough = np.clip(ROW_BUDGET / marginal.offsets.shape[1], *ENOUGH)
    with progress_bar("weighing draws") as bar:
        while count < len(proposal.standard):
            rows = slice(count, count := count + BATCH)
            drawn, own = propose(proposal.standard[rows])
            latents.append(drawn)
            log_weights = np.append(log_weights, own - proposal.log_density[rows])
            check = check_weights(log_weights)
            bar.update(BATCH)
            if check.efficiency < LEAST_EFFICIENCY * (1 if count > EARLY else 0.5):
                return None
            if check.efficiency * count >= enough and not check.is_poor:
                break
    chosen = scales.resampled(log_weights, rng)
    moved = proposal.standard[chosen].mean(0) - [profile.mean for profile in profiles]
    allowed = np.clip(MOST_MOVED * np.sqrt(marginal.design.arrow.n_blocks), *MOVED_LIMITS)
    if check.is_poor or (np.abs(moved) > allowed * proposal.standard[chosen].std(0)).any():
        return None
    constant = np.linalg.slogdet(peak.axes)[1] + propose.standardised.log_volume
    findings = check.findings | {"effective_draws": round(check.efficiency * count), "approximation": APPROXIMATION}
    log_evidence = logsumexp(np.nan_to_num(log_weights, nan=-np.inf), b=1 / count) + constant
    return scales.posterior_from(
        marginal, proposal.positions[chosen], np.concatenate(latents)[chosen], findings, log_evidence
    )
