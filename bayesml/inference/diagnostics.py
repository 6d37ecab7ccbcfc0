"""Whether a sampler's draws can be trusted. Every sampler is judged here, by the same two rules.

Parameters must have R-hat under `MAX_R_HAT`, and bulk and tail effective sample sizes over `MIN_ESS`, as Vehtari,
Gelman, Simpson, Carpenter and Bürkner (2021) recommend. Where only predictions are identified, the Monte Carlo error
of nearly all the monitored predictions must be small beside their predictive sd.
"""

from typing import NamedTuple

import numpy as np

from bayesml.posterior.convergence import Convergence, assess, monte_carlo_error
from bayesml.posterior.posterior import Findings
from bayesml.posterior.representation import Arrays

MAX_R_HAT, MIN_ESS = 1.01, 400
MAX_RELATIVE_ERROR = 0.1  # of the predictive sd. An error of that size adds 1% to the predictive variance.
ACCURATE_SHARE = 0.95  # of the monitored predictions. Among hundreds, the very worst would look bad by chance.
MORE_DRAWS = "Ask for more draws with bm.inference.MCMC(draws=...)."


class Monitored(NamedTuple):
    """The predictions by which a sampler is judged, where its parameters are not identified."""

    expected: np.ndarray  # the expected value of each in each draw, as (chain, draw, prediction)
    predictive_sd: np.ndarray  # of a new observation, for each


class Verdict(NamedTuple):
    """The judgement of a run. It has converged if there are no doubts."""

    convergence: dict[str, Convergence]  # for each element of each parameter
    worst: Convergence  # over all of them, and NaN if any is
    findings: Findings
    doubts: tuple[str, ...]


def judge(draws: Arrays, divergences: int = 0, monitored: Monitored | None = None) -> Verdict:
    """Judge draws of (chain, draw, ...) by their parameters, or by the `monitored` predictions if there are any."""
    convergence = assess(draws)
    pooled = Convergence(*map(np.concatenate, zip(*convergence.values(), strict=True)))
    worst = Convergence(pooled.ess_bulk.min(), pooled.ess_tail.min(), pooled.r_hat.max())
    found = {name: float(getattr(worst, name)) for name in ("r_hat", "ess_bulk", "ess_tail")}
    doubts = []
    if monitored is not None:
        errors = monte_carlo_error(monitored.expected) / monitored.predictive_sd
        found["prediction_error"] = float(np.quantile(errors, ACCURATE_SHARE, method="inverted_cdf"))
    if undefined := [name for name, values in draws.items() if not np.isfinite(values).all()]:
        doubts.append(
            f"Some draws of {undefined[0]!r} are NaN or infinite. Look for a square root, logarithm or division that "
            "is undefined where the posterior has mass, or for an improper posterior."
        )
    elif all(np.array_equal(values[:, 0], values[:, -1]) for values in draws.values()):
        doubts.append("The chains have not mixed: none has moved from its first draw. Ask for a longer warmup.")
    elif monitored is not None and not found["prediction_error"] < MAX_RELATIVE_ERROR:
        doubts.append(
            f"The chains have not mixed: in {1 - ACCURATE_SHARE:.0%} of the monitored predictions, the Monte Carlo "
            f"error is {found['prediction_error']:.2f} of the predictive sd or more. {MORE_DRAWS}"
        )
    elif monitored is None and not (worst.r_hat < MAX_R_HAT and worst.least_ess > MIN_ESS):
        slowest = min(convergence, key=lambda name: np.min(convergence[name].least_ess, initial=np.inf))
        doubts.append(
            f"The chains have not mixed (R-hat {worst.r_hat:.3f}, effective sample size {worst.least_ess:.0f}; slowest "
            f"in {slowest!r}). {MORE_DRAWS} If R-hat stays high, the posterior may have several modes or be improper."
        )
    if divergences:
        doubts.append(
            f"{divergences} draws diverged, so part of the posterior may be missed. Look for a scale that the data "
            "barely constrain, or a hard edge in the likelihood, and give it a firmer prior or a declared bound."
        )
    chains, length = next(iter(draws.values())).shape[:2]
    findings = {"converged": not doubts, "chains": chains, "draws": length, **found, "divergences": divergences}
    return Verdict(convergence, worst, findings, tuple(doubts))
