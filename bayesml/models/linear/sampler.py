"""Sampling a logistic or Poisson posterior by split Hamiltonian Monte Carlo (Shahbaba et al. 2014).

In coordinates q that make the Laplace approximation standard, the energy splits as |q|² / 2 + R(q). With momenta p, the
motion under the first part is a rotation of (q, p), which is exact. A step of length ε is

    p ← p - (ε / 2) ∇R(q),    rotate (q, p) by the angle ε,    p ← p - (ε / 2) ∇R(q).

A quarter turn gives an independent draw of a Gaussian, so a nearly Gaussian posterior costs about one gradient a draw.
All the chains advance in one matrix product.
"""

import dataclasses
import functools

import numpy as np
from tqdm import tqdm

from bayesml.inference import nuts, sampling
from bayesml.inference.gaussian import Gaussian
from bayesml.inference.methods import MCMC
from bayesml.inference.sampling import Plan, Run, tuned_log_step
from bayesml.models.linear import approximations
from bayesml.models.linear.engines import LinearFit, check_laplace, laplace
from bayesml.models.linear.posterior import named
from bayesml.numerics.shards import is_sharded
from bayesml.posterior import Posterior

PLAN = Plan(chains=16, warmup=60, draws=250)  # chains share one product, so many short ones are cheap
AFFORDABLE_GRADIENT = 3e6  # multiplications. Under this, sampling takes seconds, and "auto" is willing to
MOST_SAMPLED = 100  # coefficients of a classifier. More slow the chains, and make each logit more nearly Gaussian
QUARTER_TURN = np.pi / 2
TARGET_ACCEPTANCE, DIVERGENCE = 0.8, 1000  # as in Stan. The second is an error in the energy
DIVERGENCE_WEIGHT = 2  # in tuning, a divergence counts as this many further rejections
LEAST_STEP, MAX_STEPS = 1e-3, 32  # bound the cost of a draw where the Gaussian is no help; NUTS then takes over
JITTER = 0.2  # of each chain's step, so that no length resonates
SHORT_CHANCE, SHORT_STEP = 0.02, 0.2  # now and then a short step frees a chain that is stuck at a steep wall
START_MARGIN, MAX_HALVINGS = 5, 20  # a start may be this far above twice a typical draw's energy, or it is drawn in
GOOD_STEP = 1.2  # an accepted step near a quarter turn shows that the Gaussian fits
MAX_REFITS, LEAST_WARMUP_TO_REFIT = 3, 20  # fewer iterations give too few draws for a covariance
PRIOR_DRAWS = 10  # for each coefficient: the weight of the current covariance against that of the draws
LEAST_VARIANCE = 1e-2  # of the current one, so that stuck chains cannot collapse it


class SplitHMC:
    """Chains of split HMC. Their positions are the columns of a matrix, in standard coordinates."""

    name = "split HMC"

    def __init__(self, fit: LinearFit, gaussian: Gaussian, count: int, bar: tqdm) -> None:
        self.objective, self.rng, self.bar = fit.objective, fit.problem.rng, bar
        self.context = fit.problem.context(fit.layout)
        self.centre, self.root, self.step = gaussian.mean, gaussian.root, QUARTER_TURN
        self.position = self.rng.standard_normal((len(self.centre), count))
        highest = self.objective.evaluate(self.centre)[0] + len(self.centre) + START_MARGIN
        for _ in range(MAX_HALVINGS):  # a start far up a steep wall would reject every move
            self.energy, self.force = self._remainder(self.position)
            is_too_far = ~(self.energy < highest)
            if not is_too_far.any():
                break
            self.position[:, is_too_far] /= 2

    def _coefficients(self, position: np.ndarray) -> np.ndarray:
        return self.centre[:, None] + self.root @ position

    def _remainder(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole energy, and the force -∇R beyond that of the standard normal."""
        energy, gradient = self.objective.evaluate_many(self._coefficients(position))
        return energy, position - self.root.T @ gradient

    @np.errstate(all="ignore")
    def _transition(self) -> dict[str, np.ndarray]:
        """Move every chain by about a quarter turn, and return the statistics of the move."""
        chains = self.position.shape[1]
        steps = min(int(QUARTER_TURN / self.step + self.rng.random()) or 1, MAX_STEPS)  # rounded at random
        angle = self.step * self.rng.uniform(1 - JITTER, 1 + JITTER, chains)
        if self.rng.random() < SHORT_CHANCE:
            angle *= SHORT_STEP
        position, force, momentum = self.position, self.force, self.rng.standard_normal(self.position.shape)
        before = self.energy + np.sum(momentum**2, 0) / 2
        for _ in range(steps):
            momentum = momentum + angle / 2 * force
            position, momentum = (
                np.cos(angle) * position + np.sin(angle) * momentum,
                np.cos(angle) * momentum - np.sin(angle) * position,
            )
            energy, force = self._remainder(position)
            momentum += angle / 2 * force
        error = np.nan_to_num(energy + np.sum(momentum**2, 0) / 2 - before, nan=np.inf, posinf=np.inf)
        acceptance = np.exp(-np.maximum(error, 0))
        accepted = self.rng.random(chains) < acceptance
        self.position, self.force = np.where(accepted, position, self.position), np.where(accepted, force, self.force)
        self.energy = np.where(accepted, energy, self.energy)
        self.bar.update(chains)
        stats = {"lp": -self.energy, "energy": before + np.where(accepted, error, 0), "acceptance_rate": acceptance}
        return stats | {"diverging": error > DIVERGENCE, "n_steps": np.full(chains, steps), "step_size": angle}

    def _run(self, count: int, tuning: bool = False) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Advance the chains, giving coefficients as (size, chain, draw), and statistics as (chain, draw)."""
        positions, stats = [], []
        for iteration in range(count):
            stats.append(self._transition())
            positions.append(self.position)
            if tuning:
                acceptance = stats[-1]["acceptance_rate"].mean() - DIVERGENCE_WEIGHT * stats[-1]["diverging"].mean()
                step = np.exp(tuned_log_step(np.log(self.step), acceptance - TARGET_ACCEPTANCE, iteration))
                self.step = float(np.clip(step, LEAST_STEP, QUARTER_TURN))
        coefficients = self._coefficients(np.stack(positions, -1).reshape(len(self.centre), -1))
        by_name = {name: np.stack([each[name] for each in stats], 1) for name in stats[0]}
        return coefficients.reshape(*self.position.shape, count), by_name

    def draw(self, count: int) -> Run:
        coefficients, stats = self._run(count)
        working = self.objective.working(coefficients).reshape(*self.objective.shape, -1, count)
        return Run(named(self.context.layout, *self.objective.design.basis.split(working)), stats)

    def shorten_steps(self) -> None:
        self.step /= 2

    def warm_up(self, count: int) -> None:
        """Tune the step. If the Laplace fit proves poor, move the Gaussian to where the draws are, and tune again."""
        for _ in range(MAX_REFITS if count >= LEAST_WARMUP_TO_REFIT else 0):
            run = self._run(count // 2, tuning=True)[0]
            draws = run[..., run.shape[-1] // 3 :].reshape(len(self.centre), -1)  # the first third is still settling
            if self.step > GOOD_STEP:
                return
            coefficients, centre = self._coefficients(self.position), draws.mean(1)
            standard = np.linalg.solve(self.root, draws - centre[:, None])
            # Few draws estimate a large covariance badly, so it is shrunk towards a multiple of the current one.
            spread = standard @ standard.T / draws.shape[1]
            trust = draws.shape[1] / (draws.shape[1] + PRIOR_DRAWS * len(centre))
            spherical = np.eye(len(centre)) * max(np.trace(spread) / len(centre), LEAST_VARIANCE)
            spread = trust * spread + (1 - trust) * spherical
            self.centre, self.root = centre, self.root @ np.linalg.cholesky(spread)
            self.position = np.linalg.solve(self.root, coefficients - centre[:, None])
            self.energy, self.force = self._remainder(self.position)
        if count:
            self._run(count, tuning=True)


def _sample(fit: LinearFit, approximation: Posterior, gaussian: Gaussian) -> Posterior:
    """Split HMC, or NUTS if that is asked for or a default run does not mix.

    A stream can go on from the Laplace `approximation`.
    """
    method = fit.problem.method
    if isinstance(method, MCMC) and method.asks_for_nuts:
        return dataclasses.replace(nuts.fit(fit.problem), state=approximation.state)
    plan = PLAN.overridden_by(method)
    posterior = sampling.sample(functools.partial(SplitHMC, fit, gaussian), plan, fit.objective.size)
    if posterior.doubts and plan.may_extend and not fit.objective.penalty.has_gauge and not is_sharded():
        posterior = nuts.fit(fit.problem)
    return dataclasses.replace(posterior, state=approximation.state)


def fit(linear: LinearFit) -> Posterior:
    """Sample the posterior by split HMC, or by NUTS where there is no Hessian to standardise by."""
    return nuts.fit(linear.problem) if linear.objective.is_wide else _sample(linear, *laplace(linear))


def fit_laplace(linear: LinearFit) -> Posterior:
    """The Laplace approximation and its check, which needs a Hessian and all the rows."""
    if linear.objective.is_wide:
        return approximations.fit(linear)
    posterior, gaussian = laplace(linear)
    if linear.state.is_batch:
        return posterior
    check = check_laplace(linear, gaussian)
    doubts = posterior.doubts + check.doubts("The Laplace approximation")
    return dataclasses.replace(posterior, findings=posterior.findings | check.findings, doubts=doubts)


def fit_if_needed(linear: LinearFit) -> Posterior:
    """Laplace, unless it fails its check: then draws if they take only seconds, or else a classifier's mean.

    Only a Gaussian that is centred on the mean can take a temperature.
    """
    if linear.objective.earlier:
        return fit_laplace(linear)
    notes = approximations.temperature(linear)
    if (
        linear.objective.is_wide
        or notes.get("temperature", 1) != 1
        or (linear.state.is_batch and linear.state.cavities)
    ):
        return approximations.fit(linear)
    posterior, gaussian = laplace(linear)
    if linear.state.is_batch:
        return posterior
    check = check_laplace(linear, gaussian)
    # A scale that was learned by propagation leaves its sites at hand, and is often too wide for quick sampling.
    has_better = approximations.propagates(linear) and (linear.objective.size > MOST_SAMPLED or linear.state.cavities)
    if check.is_poor and linear.gradient_cost < AFFORDABLE_GRADIENT and not has_better:
        posterior = _sample(linear, posterior, gaussian)
        notes["choice"] = "the Laplace approximation failed its check, so the posterior was sampled"
    elif check.is_poor and approximations.propagates(linear):
        posterior = approximations.fit(linear)
        notes["choice"] = "the Laplace approximation failed its check, so the mean was found instead"
    elif check.is_poor:
        notes["caution"] = check.doubts("The Laplace approximation")[0]
    return dataclasses.replace(posterior, findings=posterior.findings | check.findings | notes)
