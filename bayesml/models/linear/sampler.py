"""Sampling a logistic or Poisson posterior by split Hamiltonian Monte Carlo (Shahbaba et al. 2014).

In the coordinates that make the Laplace approximation standard, the Gaussian part of the motion is a rotation, which is
exact. Only the remainder needs kicks, so a nearly Gaussian posterior costs about one gradient a draw.
All the chains advance in one matrix product.
"""

import dataclasses
import functools

import numpy as np
from tqdm import tqdm

from bayesml.inference import nuts, sampling
from bayesml.inference.methods import MCMC
from bayesml.inference.problem import Problem
from bayesml.inference.sampling import Plan, Run, tuned_log_step
from bayesml.inference.target import Target
from bayesml.models.linear.engines import Approximation, LinearFit, check_laplace, laplace
from bayesml.models.linear.objective import DENSE_LIMIT
from bayesml.models.linear.posterior import named
from bayesml.numerics.shards import is_sharded
from bayesml.posterior import Posterior

CHAINS, WARMUP, DRAWS = 16, 60, 250
ACCEPTANCE = 0.8
MAX_KICKS = 32
SECONDS_TO_SAMPLE = 3e6  # a gradient's cost, in multiplications, under which "auto" is willing to sample


class SplitHMC:
    """Positions are the columns of a matrix, in standard coordinates."""

    name = "split HMC"

    def __init__(self, fit: LinearFit, centre: np.ndarray, root: np.ndarray, count: int, bar: tqdm) -> None:
        self.fit, self.objective, self.rng, self.bar = fit, fit.objective, fit.problem.rng, bar
        self.context = fit.problem.context(fit.layout)
        self.centre, self.root, self.step = centre, root, np.pi / 2
        self.position = self.rng.standard_normal((len(centre), count))
        least = self.objective.evaluate(centre)[0]
        for _ in range(20):  # a start far up a steep wall would reject every move
            self.energy, self.force = self._remainder(self.position)
            if not (is_too_far := ~(self.energy < least + len(centre) + 5)).any():
                break
            self.position[:, is_too_far] /= 2

    def _coefficients(self, position: np.ndarray) -> np.ndarray:
        return self.centre[:, None] + self.root @ position

    def _remainder(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole energy, and the force beyond that of the standard normal."""
        energy, gradient = self.objective.evaluate_many(self._coefficients(position))
        return energy, position - self.root.T @ gradient

    @np.errstate(all="ignore")
    def _transition(self) -> dict[str, np.ndarray]:
        chains = self.position.shape[1]
        # A quarter turn forgets the start. Random lengths, one for each chain, keep any one from resonating.
        kicks = min(int(np.pi / 2 / self.step + self.rng.random()) or 1, MAX_KICKS)
        angle = (
            min(self.step, np.pi / 2) * self.rng.uniform(0.8, 1.2, chains) * (0.2 if self.rng.random() < 0.02 else 1)
        )
        position, force, momentum = self.position, self.force, self.rng.standard_normal(self.position.shape)
        before = self.energy + np.sum(momentum**2, 0) / 2
        for _ in range(kicks):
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
        return stats | {"diverging": error > 1000, "n_steps": np.full(chains, kicks), "step_size": angle}

    def _run(self, count: int, tuning: bool = False) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Coefficients as (size, chain, draw), and statistics as (chain, draw)."""
        positions, stats = [], []
        for iteration in range(count):
            stats.append(self._transition())
            positions.append(self.position)
            if tuning:
                miss = stats[-1]["acceptance_rate"].mean() - ACCEPTANCE - 2 * stats[-1]["diverging"].mean()
                self.step = float(np.clip(np.exp(tuned_log_step(np.log(self.step), miss, iteration)), 1e-3, np.pi / 2))
        coefficients = self._coefficients(np.stack(positions, -1).reshape(len(self.centre), -1))
        return coefficients.reshape(*self.position.shape, count), {
            name: np.stack([s[name] for s in stats], 1) for name in stats[0]
        }

    def draw(self, count: int) -> Run:
        coefficients, stats = self._run(count)
        working = self.fit.working(coefficients).reshape(*self.objective.shape, -1, count)
        return Run(named(self.fit.layout, *self.objective.design.basis.split(working)), stats)

    def shorten_steps(self) -> None:
        self.step /= 2

    def warm_up(self, count: int) -> None:
        """Tune the step. If the Laplace fit proves poor, move the Gaussian to where the draws are, and tune again."""
        for _ in range(3 if count >= 20 else 0):
            draws = self._run(count // 2, tuning=True)[0][..., count // 6 :].reshape(len(self.centre), -1)
            if self.step > 1.2:
                return
            coefficients, centre = self._coefficients(self.position), draws.mean(1)
            standard = np.linalg.solve(self.root, draws - centre[:, None])
            # Few draws estimate a large covariance badly, so it is shrunk towards a multiple of the current one.
            spread, trust = standard @ standard.T / draws.shape[1], draws.shape[1] / (draws.shape[1] + 10 * len(centre))
            spread = trust * spread + (1 - trust) * np.eye(len(centre)) * max(np.trace(spread) / len(centre), 1e-2)
            self.centre, self.root = centre, self.root @ np.linalg.cholesky(spread)
            self.position = np.linalg.solve(self.root, coefficients - centre[:, None])
            self.energy, self.force = self._remainder(self.position)
        if count:
            self._run(count, tuning=True)


def _sample(fit: LinearFit, approximation: Approximation) -> Posterior:
    problem, (gaussian, centre, root) = fit.problem, approximation
    plan = Plan(CHAINS, WARMUP, DRAWS).overridden_by(problem.method)
    posterior = sampling.sample(functools.partial(SplitHMC, fit, centre, root), plan, len(centre))
    if posterior.doubts and plan.may_extend and not fit.objective.penalty.has_gauge and not is_sharded():
        posterior = nuts.sample(Target(problem, "posterior"))
    return dataclasses.replace(posterior, state=gaussian.state)


def fit(problem: Problem) -> Posterior:
    assert isinstance(problem.method, MCMC)
    linear = LinearFit(problem)
    if linear.objective.size > DENSE_LIMIT:
        return nuts.fit(problem)
    return _sample(linear, laplace(linear))


def fit_if_needed(problem: Problem) -> Posterior:
    """Laplace, unless it fails its check and sampling takes only seconds."""
    linear = LinearFit(problem)
    approximation = laplace(linear)
    posterior, check = approximation.posterior, check_laplace(linear, approximation)
    notes = {"caution": check.doubts("The Laplace approximation")[0]} if check.is_poor else {}
    if check.is_poor and linear.gradient_cost < SECONDS_TO_SAMPLE:
        posterior = _sample(linear, approximation)
        notes = {"choice": "the Laplace approximation failed its check, so the posterior was sampled"}
    return dataclasses.replace(posterior, findings=posterior.findings | check.findings | notes)
