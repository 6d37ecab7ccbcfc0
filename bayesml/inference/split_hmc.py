"""Sampling a nearly Gaussian posterior by split Hamiltonian Monte Carlo (Shahbaba et al. 2014).

In coordinates q that make the Laplace approximation standard, the energy splits as |q|² / 2 + R(q). With momenta p, the
motion under the first part is a rotation of (q, p), which is exact. A step of length ε is

    p ← p - (ε / 2) ∇R(q),    rotate (q, p) by the angle ε,    p ← p - (ε / 2) ∇R(q).

A quarter turn gives an independent draw of a Gaussian, so a nearly Gaussian posterior costs about one gradient a draw.
All the chains advance in one matrix product.
"""

from typing import Protocol

import numpy as np
from tqdm import tqdm

from bayesml.inference.sampling import Run, tuned_log_step
from bayesml.posterior.representation import Arrays, Context

QUARTER_TURN = np.pi / 2
DIVERGENCE = 1000  # an error in the energy, as in Stan
DIVERGENCE_WEIGHT = 2  # in tuning, a divergence counts as this many further rejections
LEAST_STEP, MAX_STEPS = 1e-3, 32  # bound the cost of a draw where the Gaussian is no help; NUTS then takes over
JITTER = 0.2  # of each chain's step, so that no length resonates
SHORT_CHANCE, SHORT_STEP = 0.02, 0.2  # now and then a short step frees a chain that is stuck at a steep wall
START_MARGIN, MAX_HALVINGS = 5, 20  # a start may be this far above twice a typical draw's energy, or it is drawn in
GOOD_STEP = 1.2  # an accepted step near a quarter turn shows that the Gaussian fits
MAX_REFITS, LEAST_WARMUP_TO_REFIT = 3, 20  # fewer iterations give too few draws for a covariance
PRIOR_DRAWS = 10  # for each coefficient: the weight of the current covariance against that of the draws
LEAST_VARIANCE = 1e-2  # of the current one, so that stuck chains cannot collapse it


class Standardised(Protocol):
    """A posterior in coordinates that make an approximation of it standard normal. Points are columns.

    If that proves poor, the draws give a new covariance for the first `n_joint` coordinates, and the others new sds.
    """

    context: Context
    size: int
    n_joint: int
    turns: tuple[float, float]  # the shortest trajectory and the longest, in quarter turns
    target_acceptance: float

    def evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The energy and its gradient."""

    def values(self, points: np.ndarray) -> Arrays:
        """The model's parameters, at points of (size, chain, draw)."""


class SplitHMC:
    """Chains of split HMC. Their positions are the columns of a matrix."""

    name = "split HMC"

    def __init__(self, target: Standardised, rng: np.random.Generator, count: int, bar: tqdm) -> None:
        self.target, self.context, self.rng, self.bar, self.step = target, target.context, rng, bar, QUARTER_TURN
        self.centre, self.sds = np.zeros((target.size, 1)), np.ones((target.size, 1))
        self.root: np.ndarray | None = None  # over the joint coordinates, once they have been refitted
        self.position = rng.standard_normal((target.size, count))
        highest = target.evaluate(0 * self.position)[0] + target.size + START_MARGIN
        for _ in range(MAX_HALVINGS):  # a start far up a steep wall would reject every move
            self.energy, self.force = self._remainder(self.position)
            is_too_far = ~(self.energy < highest)
            if not is_too_far.any():
                break
            self.position[:, is_too_far] /= 2

    def _scaled(self, vectors: np.ndarray, root: np.ndarray) -> np.ndarray:
        return np.concatenate([root @ vectors[: len(root)], self.sds[len(root) :] * vectors[len(root) :]])

    def _points(self, position: np.ndarray) -> np.ndarray:
        return position if self.root is None else self.centre + self._scaled(position, self.root)

    def _remainder(self, position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The whole energy, and the force -∇R beyond that of the standard normal."""
        energy, gradient = self.target.evaluate(self._points(position))
        return energy, position - (gradient if self.root is None else self._scaled(gradient, self.root.T))

    @np.errstate(all="ignore")
    def _transition(self) -> dict[str, np.ndarray]:
        """Move every chain by about a quarter turn, and return the statistics of the move."""
        chains = self.position.shape[1]
        turn = QUARTER_TURN * np.interp(chance := self.rng.random(), (0, 1), self.target.turns)
        steps = min(int(turn / self.step + chance) or 1, MAX_STEPS)  # rounded at random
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
        """Advance the chains, giving positions as (size, chain, draw), and statistics as (chain, draw)."""
        positions, stats = [], []
        for iteration in range(count):
            stats.append(self._transition())
            positions.append(self.position)
            if tuning:
                acceptance = stats[-1]["acceptance_rate"].mean() - DIVERGENCE_WEIGHT * stats[-1]["diverging"].mean()
                step = np.exp(tuned_log_step(np.log(self.step), acceptance - self.target.target_acceptance, iteration))
                self.step = float(np.clip(step, LEAST_STEP, QUARTER_TURN))
        return np.stack(positions, -1), {name: np.stack([each[name] for each in stats], 1) for name in stats[0]}

    def draw(self, count: int) -> Run:
        positions, stats = self._run(count)
        points = self._points(positions.reshape(len(positions), -1))
        return Run(self.target.values(points.reshape(positions.shape)), stats)

    def shorten_steps(self) -> None:
        self.step /= 2

    def warm_up(self, count: int) -> None:
        """Tune the step. If the Gaussian proves poor, move it to where the draws are, and tune again."""
        for _ in range(MAX_REFITS if count >= LEAST_WARMUP_TO_REFIT else 0):
            run = self._run(count // 2, tuning=True)[0]
            if self.step > GOOD_STEP:
                return
            self._refit(run[..., run.shape[-1] // 3 :].reshape(len(run), -1))  # the first third is still settling
        if count:
            self._run(count, tuning=True)

    def _refit(self, draws: np.ndarray) -> None:
        """Few draws estimate a large covariance badly, so it is shrunk towards a multiple of the current one."""
        joint, centre, count = self.target.n_joint, draws.mean(1, keepdims=True), draws.shape[1]
        spread = (draws - centre)[:joint] @ (draws - centre)[:joint].T / count
        trust = count / (count + PRIOR_DRAWS * joint)
        spherical = np.eye(joint) * max(np.trace(spread) / max(joint, 1), LEAST_VARIANCE)
        root = np.linalg.cholesky(trust * spread + (1 - trust) * spherical)
        sds = np.sqrt((count * draws.var(1, keepdims=True) + PRIOR_DRAWS) / (count + PRIOR_DRAWS))
        moved = self.position - centre
        self.position = np.concatenate([np.linalg.solve(root, moved[:joint]), (moved / sds)[joint:]])
        self.centre, self.sds = self._points(centre), self.sds * sds
        self.root = root if self.root is None else self.root @ root
        self.energy, self.force = self._remainder(self.position)
