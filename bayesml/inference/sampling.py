"""Running a sampler until its draws can be trusted, and saying so when they cannot."""

from typing import NamedTuple, Protocol

import jax
import numpy as np

from bayesml.core.memory import require_room
from bayesml.posterior import Posterior
from bayesml.posterior.convergence import Convergence, assess
from bayesml.posterior.draws import Draws
from bayesml.posterior.law import Arrays, Context

MAX_R_HAT, MIN_ESS = 1.01, 400
MAX_RESTARTS, MAX_GROWTH, MAX_GRADIENTS = 3, 16, 2_000_000


class Run(NamedTuple):
    """Arrays of (chain, draw, ...)."""

    values: Arrays
    stats: Arrays  # under ArviZ's names

    @property
    def divergences(self) -> int:
        return int(np.sum(self.stats.get("diverging", 0)))


def require_room_to_sample(draws: int, unknowns: int) -> None:
    remedy = 'Ask for fewer with bm.inference.MCMC(draws=...), or use method="map".'
    require_room(64 * draws * (unknowns + 4), f"{draws:,} draws of {unknowns:,} unknowns", remedy)


def _worst(convergence: dict[str, Convergence]) -> dict[str, float]:
    found = Convergence(*map(np.concatenate, zip(*convergence.values(), strict=True)))
    return {
        "r_hat": float(found.r_hat.max()),
        "ess_bulk": float(found.ess_bulk.min()),
        "ess_tail": float(found.ess_tail.min()),
    }


def _has_mixed(worst: dict[str, float], ess: float = MIN_ESS) -> bool:
    return worst["r_hat"] < MAX_R_HAT and min(worst["ess_bulk"], worst["ess_tail"]) > ess


class Sampler(Protocol):
    def draw(self, count: int) -> Run: ...

    def shorten_steps(self) -> None: ...


def sample_until_trusted(context: Context, name: str, sampler: Sampler, draws: int, may_extend: bool) -> Posterior:
    """Start again with shorter steps after a divergence, and double a run that has not mixed, within a budget."""
    run, restarts = sampler.draw(draws), 0
    while True:
        length = run.stats["n_steps"].shape[1]
        is_affordable = run.stats["n_steps"].sum() < MAX_GRADIENTS
        if run.divergences and restarts < MAX_RESTARTS and is_affordable:
            sampler.shorten_steps()
            run, restarts = sampler.draw(length), restarts + 1
            continue
        convergence = assess(run.values)
        # Where draws are far from independent, a modest ESS is itself a noisy estimate, and rare tails go unseen.
        enough = MIN_ESS * (3 if _worst(convergence)["ess_bulk"] < run.stats["n_steps"].size / 4 else 1)
        if _has_mixed(_worst(convergence), enough) or not (
            may_extend and is_affordable and length < MAX_GROWTH * draws
        ):
            return judge(context, name, run, convergence)
        run = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), run, sampler.draw(length))


def judge(context: Context, sampler: str, run: Run, convergence: dict[str, Convergence]) -> Posterior:
    worst, doubts = _worst(convergence), []
    if not _has_mixed(worst):
        slowest = min(convergence, key=lambda name: np.min(convergence[name].ess_bulk, initial=np.inf))
        doubts.append(
            f"The chains have not mixed (R-hat {worst['r_hat']:.3f}, effective sample size "
            f"{min(worst['ess_bulk'], worst['ess_tail']):.0f}; slowest in {slowest!r}). Ask for more draws with "
            "bm.inference.MCMC(draws=...). If R-hat stays high, the posterior may have several modes or be improper."
        )
    if run.divergences:
        doubts.append(
            f"{run.divergences} draws diverged, so part of the posterior may be missed. Look for a scale that the data "
            "barely constrain, or a hard edge in the likelihood, and give it a firmer prior or a declared bound."
        )
    chains, draws = next(iter(run.values.values())).shape[:2]
    findings = {"sampler": sampler, "converged": not doubts, "chains": chains, "draws": draws, **worst}
    findings["divergences"] = run.divergences
    return Posterior(Draws(context, run.values), "mcmc", findings, None, tuple(doubts), run.stats, convergence)
