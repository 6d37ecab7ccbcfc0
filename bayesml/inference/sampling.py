"""What every sampler shares: the plan of a run, step-size tuning, and the driver that runs until draws are trusted."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import jax
import numpy as np
from tqdm import tqdm

from bayesml.inference.diagnostics import MAX_R_HAT, MIN_ESS, Verdict, judge
from bayesml.inference.methods import MCMC, Method
from bayesml.numerics.memory import require_room
from bayesml.numerics.progress import progress_bar
from bayesml.posterior import Posterior
from bayesml.posterior.draws import Draws
from bayesml.posterior.representation import Arrays, ClosedForm, Context, Representation

CHAINS, DRAWS = 4, 1000  # as in Stan, for a sampler that has no reason to differ
# The budget of a default run, past which it warns. A posterior that needs more wants a better model, not more time.
MAX_RESTARTS, MAX_GROWTH, MAX_GRADIENTS = 3, 16, 2_000_000
# Where under this share of the draws are effective, the ESS is itself noisy and rare tails go unseen, so more is asked.
INEFFICIENT, INEFFICIENT_MIN_ESS = 0.25, 3 * MIN_ESS
BYTES_PER_NUMBER = 64  # a kept number has a gradient, a constrained value, and copies made in joining and ranking
STATS_PER_DRAW = 4  # a sampler's own statistics take about as much room as so many more unknowns
# The gain of step-size tuning at iteration t is GAIN · (t + DELAY)^-DECAY. Any decay over 0.5 and up to 1 converges; a
# slow one can follow a chain that is still finding the mass, and the delay keeps the first move to about a factor of 3.
GAIN, DELAY, DECAY = 2.0, 2.0, 0.6


def tuned_log_step[Number: (float, jax.Array)](
    log_step: Number, excess_acceptance: Number, iteration: Number
) -> Number:
    """One Robbins-Monro update, which lengthens the step if acceptance is over its target (Andrieu and Thoms 2008)."""
    return log_step + GAIN * excess_acceptance * (iteration + DELAY) ** -DECAY


class Plan(NamedTuple):
    """The size of a run. `warmup` and `draws` are for each chain."""

    chains: int
    warmup: int
    draws: int
    may_extend: bool = True  # false once the user has fixed the draws

    def overridden_by(self, method: Method) -> Plan:
        """With whatever the user's `MCMC` settings give in place of these defaults."""
        if not isinstance(method, MCMC):
            return self
        warmup = self.warmup if method.warmup is None else method.warmup
        chains = len(method.init) if isinstance(method.init, list) else self.chains
        return Plan(method.chains or chains, warmup, method.draws or self.draws, method.draws is None)

    def require_room(self, unknowns: int) -> None:
        """Refuse a run whose draws would not fit in memory."""
        draws = self.chains * self.draws
        needed = BYTES_PER_NUMBER * draws * (unknowns + STATS_PER_DRAW)
        remedy = 'Ask for fewer with bm.inference.MCMC(draws=...), or use method="map".'
        require_room(needed, f"{draws:,} draws of {unknowns:,} unknowns", remedy)


class Run(NamedTuple):
    """A sampler's draws and its statistics, each as (chain, draw, ...)."""

    values: Arrays
    stats: Arrays  # under ArviZ's names

    @property
    def divergences(self) -> int:
        return int(np.sum(self.stats["diverging"]))

    @property
    def is_affordable(self) -> bool:
        """Whether as many gradients again may be spent."""
        return bool(self.stats["n_steps"].sum() < MAX_GRADIENTS)


class Sampler(Protocol):
    """Hamiltonian chains, as the driver moves them. They advance the progress bar once for each iteration of each."""

    name: str
    context: Context

    def warm_up(self, count: int) -> None: ...

    def draw(self, count: int) -> Run: ...

    def shorten_steps(self) -> None: ...


def sample(start: Callable[[int, tqdm], Sampler], plan: Plan, unknowns: int) -> Posterior:
    """Run the chains that `start(chains, bar)` sets up.

    After a divergence the run starts again with shorter steps. One that has not mixed is doubled, within the budget.
    """
    plan.require_room(unknowns)
    with progress_bar("sampling", plan.chains * plan.warmup) as bar:
        sampler = start(plan.chains, bar)
        sampler.warm_up(plan.warmup)

        def draw(count: int) -> Run:
            bar.total += plan.chains * count
            return sampler.draw(count)

        length, restarts = plan.draws, 0
        run = draw(length)
        while True:
            if run.divergences and restarts < MAX_RESTARTS and run.is_affordable:
                sampler.shorten_steps()
                run, restarts = draw(length), restarts + 1
                continue
            verdict = judge(run.values, run.divergences)
            may_extend = plan.may_extend and run.is_affordable and length < MAX_GROWTH * plan.draws
            if not (may_extend and _needs_more_draws(verdict)):
                return sampled(Draws(sampler.context, run.values), sampler.name, verdict, run.stats)
            run, length = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), run, draw(length)), 2 * length


def _needs_more_draws(verdict: Verdict) -> bool:
    """False for NaN draws, which no longer run would mend."""
    worst, n_draws = verdict.worst, int(verdict.findings["chains"]) * int(verdict.findings["draws"])
    enough = INEFFICIENT_MIN_ESS if worst.ess_bulk < INEFFICIENT * n_draws else MIN_ESS
    return bool(worst.r_hat >= MAX_R_HAT or worst.least_ess <= enough)


def independent_draws(exact: Posterior, method: Method) -> Posterior:
    """What "mcmc" gives where the posterior has a closed form, and so needs no Markov chain. It predicts as before."""
    plan, closed_form = Plan(CHAINS, 0, DRAWS).overridden_by(method), exact.representation
    assert isinstance(closed_form, ClosedForm)
    plan.require_room(closed_form.context.layout.size)
    closed_form = replace(closed_form, draw_shape=(plan.chains, plan.draws))
    drawn = sampled(closed_form, "independent draws", judge(closed_form.draws()))
    return replace(
        drawn, findings=drawn.findings | exact.findings, doubts=exact.doubts + drawn.doubts, state=exact.state
    )


def sampled(representation: Representation, sampler: str, verdict: Verdict, stats: Arrays | None = None) -> Posterior:
    """The result of `method="mcmc"`, for any sampler."""
    findings = {"sampler": sampler, **verdict.findings}
    return Posterior(representation, "mcmc", findings, None, verdict.doubts, stats, verdict.convergence)
