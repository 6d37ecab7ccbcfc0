"""The No-U-Turn sampler (Hoffman and Gelman 2014) for any declared model.

The chains start near the mass and run on all cores. Warm-up is a series of growing windows. After each, the chains
pool their draws to refit the whitening, and the centring of hierarchical priors (Papaspiliopoulos, Roberts and Sköld
2007). The step size is tuned throughout.
"""

import functools
import threading
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from bayesml.inference import sampling
from bayesml.inference.approach import NEGLIGIBLE, approach
from bayesml.inference.curvature import NEWTON_LIMIT, DifferencedObjective
from bayesml.inference.elbo import first_guess
from bayesml.inference.initial import initial_positions
from bayesml.inference.methods import MCMC
from bayesml.inference.nuts_kernel import STATS, ChainState, WindowSettings, advance, capacity
from bayesml.inference.problem import Problem
from bayesml.inference.sampling import CHAINS, DRAWS, Plan, Run
from bayesml.inference.start import checked_start
from bayesml.inference.target import Target
from bayesml.inference.whitening import Whitening
from bayesml.numerics.keys import random_key
from bayesml.numerics.linalg import balanced_normals
from bayesml.numerics.precision import float64
from bayesml.numerics.threads import in_parallel, workers
from bayesml.posterior import Posterior
from bayesml.posterior.representation import Arrays

WARMUP = 300  # under a third of Stan's, since the chains start near the mass and pool what they learn
WINDOW_ENDS = (0.04, 0.09, 0.17, 0.3, 0.5, 0.8)  # as shares of the warm-up; the rest tunes the step size alone
ACCEPTANCE = 0.85  # a little over Stan's 0.8, which trades some speed for fewer divergences
MAX_DEPTH = 10  # as in Stan
STUCK_SDS = 6  # a chain is stuck if its log mass trails the best by this many sds of the log density, and then some
FIRST_GRADIENTS = 1024  # for a first whitening; their 512 opposite pairs span up to `NEWTON_LIMIT` unknowns
PROBES = 256  # points around the draws that diverged, among which a broken gradient is sought
LEAST_WINDOW = 8  # iterations; fewer say nothing of a covariance
SETTLING_SHARE = 0.25  # of a window, in which the chains are still adapting to the last refit
STEP_FACTOR, STEP_POWER = 1.1, -0.2  # an empirical first step, factor · size^power, for a whitened posterior
CALL_SECONDS, FIRST_CALL = 0.2, 4.0  # compiled calls are kept short for the bar and Ctrl-C; the first has 4 draws
# A start is drawn in towards its centre until its energy is within 2 · size + START_SLACK of the centre's.
START_SLACK, START_SHRINKAGE, MAX_SHRINKS = 5, 4, 30
FUNNEL_NECK = 0.05  # the quantile of a group's scale for which the centring is chosen
LEAST_CENTRING = 0.1  # a smaller centring, or change in it, is within the noise of its estimate


class Window(NamedTuple):
    """The draws of all chains through one window, as arrays of (chain, draw, ...)."""

    positions: np.ndarray
    gradients: np.ndarray
    stats: Arrays


def fit(problem: Problem) -> Posterior:
    """The engine for `method="mcmc"`."""
    return sample(Target(problem, "posterior"))


def sample(target: Target) -> Posterior:
    """Run NUTS, with the problem's `MCMC` settings if it has any."""
    plan = Plan(CHAINS, WARMUP, DRAWS).overridden_by(target.problem.method)
    posterior = sampling.sample(functools.partial(NoUTurnSampler, target), plan, target.size)
    if posterior.findings["divergences"] and posterior.sample_stats:
        error = target.gradient_error(below=NEGLIGIBLE - posterior.sample_stats["lp"].min())
        return replace(posterior, doubts=(str(error), *posterior.doubts)) if error else posterior
    return posterior


class NoUTurnSampler:
    """Where the chains stand, and the whitening and step size that they share."""

    name = "NUTS"

    def __init__(self, target: Target, chains: int, bar: tqdm) -> None:
        self.target, self.bar, self.rng = target, bar, target.problem.rng
        method = target.problem.method if isinstance(target.problem.method, MCMC) else MCMC()
        self.acceptance, self.max_depth = float(method.target_accept or ACCEPTANCE), int(method.max_depth or MAX_DEPTH)
        shortening = np.sqrt((1 - self.acceptance) / (1 - ACCEPTANCE))  # rejections grow with the square of the step
        self._usual_log_step = np.log(STEP_FACTOR * target.size**STEP_POWER * min(shortening, 1))
        self.whitening, self.log_step = Whitening.diagonal(np.ones(target.size)), self._usual_log_step
        self._pace = FIRST_CALL  # draws in one compiled call
        self._advance = functools.partial(advance, target.program, max_depth=self.max_depth)
        idle = ChainState(target.origin, np.float64(0), target.origin, self.log_step, np.int64(0))
        compiling = workers().submit(float64(self._advance), self._settings(target.origin, False), idle, 0)
        if method.init is None:
            start, self.context = checked_start(target)
            self.positions = self._spread_over_mass(start, chains)
        else:
            self.positions = initial_positions(target, method.init, chains)
            start, self.context = checked_start(target, self.positions[0])
            self.whitening = self._whitening_around(start, DifferencedObjective(target).units(start))
        compiling.result()

    def _settings(self, origin: np.ndarray, tuning: bool) -> WindowSettings:
        key = random_key(self.rng)
        return WindowSettings(origin, self.whitening, self.target.centring, key, self.acceptance, float(tuning))

    def _whitening_around(self, centre: np.ndarray, scale: np.ndarray) -> Whitening:
        """A first whitening from the gradients around a point that is no mode, where the Hessian may be singular."""
        if self.target.size > NEWTON_LIMIT:
            return Whitening.diagonal(scale)
        normals = balanced_normals(FIRST_GRADIENTS, self.target.size, self.rng)
        gaussian = first_guess(self.target, centre, scale, normals)
        points = gaussian.at(normals)
        return Whitening.diagonal(scale).refitted(points[None], self.target.evaluate_many(points)[1][None])

    def _spread_over_mass(self, start: np.ndarray, chains: int) -> np.ndarray:
        """A start for each chain, around the places that hold mass. It also sets the first whitening."""
        target, found = self.target, approach(self.target, start)
        if found.hessian is None:
            self.whitening = self._whitening_around(found.centres[0], found.scale)
        else:
            self.whitening = Whitening.from_hessian(found.hessian)
        points, energies = found.centres, target.evaluate_many(found.centres)[0]
        kept = np.resize([0, *self.rng.permutation(np.arange(1, len(points)))], chains)
        offsets = self.whitening.displacement(self.rng.standard_normal((chains, target.size)))
        for _ in range(MAX_SHRINKS):
            values, gradients = target.evaluate_many(points[kept] + offsets)
            is_too_far = ~((values < energies[kept] + 2 * target.size + START_SLACK) & np.isfinite(gradients).all(1))
            if not is_too_far.any():
                break
            offsets[is_too_far] /= START_SHRINKAGE
        return points[kept] + offsets

    def warm_up(self, count: int) -> None:
        ends = np.round(count * np.array(WINDOW_ENDS)).astype(int)
        ends = ends[ends >= LEAST_WINDOW]
        for length in np.diff(ends, prepend=0):
            self._learn(self._run(length, tuning=True))
        if self._run(count - ends.max(initial=0), tuning=True).stats["diverging"].any():
            self.shorten_steps()

    def shorten_steps(self) -> None:
        self.log_step -= np.log(2)

    def draw(self, count: int) -> Run:
        window = self._run(count, tuning=False)
        if len(diverged := window.positions[window.stats["diverging"]]):
            self._probe_around(diverged)
        return Run(self.target.values(window.positions), window.stats)

    def _probe_around(self, positions: np.ndarray) -> None:
        """Let the target see whether a broken gradient lies near, which to the kernel is one more divergence."""
        self.target.forget_broken_gradients()
        count = min(PROBES, capacity(self.target.size))
        offsets = self.whitening.displacement(np.random.default_rng(0).standard_normal((count, self.target.size)))
        self.target.evaluate_many(np.resize(positions, offsets.shape) + offsets)

    def _run(self, count: int, tuning: bool) -> Window:
        """Advance all chains by `count` iterations, each in its own thread."""
        size, stop = self.target.size, threading.Event()
        energies, gradients = self.target.evaluate_many(self.positions)
        settings = [self._settings(position, tuning) for position in self.positions]

        def run_chain(number: int) -> np.ndarray:
            gradient = -self.whitening.standard_gradient(gradients[number])
            chain = ChainState(self.target.origin, -energies[number], gradient, self.log_step, np.int64(0))
            records, done, pace = [np.empty((0, 2 * size + len(STATS)))], 0, self._pace
            while done < count and not stop.is_set():
                length, began = int(min(count - done, capacity(size), max(pace, 1))), time.perf_counter()
                chain, record = self._advance(settings[number], chain, length)
                records.append(np.asarray(record)[:length])
                done += length
                self._pace = pace = CALL_SECONDS * length / (time.perf_counter() - began)
                self.bar.update(length)
            return np.concatenate(records)

        try:
            records = np.array(in_parallel(run_chain, range(len(settings))))
        finally:
            stop.set()  # on Ctrl-C, the threads must end too
        positions = self.positions[:, None] + self.whitening.displacement(records[..., :size])
        stats = dict(zip(STATS, np.moveaxis(records[..., 2 * size :], -1, 0).copy(), strict=True))
        for name, kind in {"diverging": bool, "n_steps": int, "tree_depth": int}.items():
            stats[name] = stats[name].astype(kind)
        if count:
            self.positions = positions[:, -1].copy()
        if count and tuning:
            self.log_step = np.median(np.log(stats["step_size"][:, count // 2 :]).mean(1))
        return Window(positions, self.whitening.original_gradient(records[..., size : 2 * size]), stats)

    def _learn(self, window: Window) -> None:
        """Rescue stuck chains, then refit the centring and the whitening to the later part of a window."""
        recent = slice(int(SETTLING_SHARE * window.positions.shape[1]), None)
        log_densities = window.stats["lp"][:, recent]
        levels = log_densities.mean(1) + _log_volumes(window.positions[:, recent], window.gradients[:, recent])
        allowed_gap = NEGLIGIBLE + STUCK_SDS * np.median(log_densities.std(1)) + self.target.size / 2
        is_sound = levels >= levels.max() - allowed_gap
        sources = np.where(is_sound, np.arange(len(levels)), np.argmax(levels))
        positions, gradients = self._recentred(window.positions[sources, recent], window.gradients[sources, recent])
        self.positions = positions[:, -1].copy()
        refitted = self.whitening.refitted(positions[is_sound], gradients[is_sound])
        if refitted is not self.whitening:
            self.whitening, self.log_step = refitted, self._usual_log_step

    def _recentred(self, positions: np.ndarray, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Centre each effect of a hierarchical prior as far as its data outweigh that prior.

        With prior scale s and information I from the data, the funnel vanishes at a centring of s²I / (1 + s²I). The
        non-centred gradient has mean square 1 + s²I. A low value of s is used, where the funnel is narrow.
        """
        target = self.target
        if not target.is_hierarchical:
            return positions, gradients
        log_scales = np.asarray(target.constrain(positions).log_scales)
        squared_scales = np.exp(2 * (log_scales - log_scales.mean((0, 1))))
        excess = np.mean((gradients * np.exp(target.centring * log_scales)) ** 2, (0, 1)) - 1
        weight = np.maximum(excess, 0) * np.quantile(squared_scales, FUNNEL_NECK, (0, 1)) / squared_scales.mean((0, 1))
        centring = np.where((np.ptp(log_scales, (0, 1)) > 0) & (weight > LEAST_CENTRING), weight / (1 + weight), 0)
        if np.abs(centring - target.centring).max() < LEAST_CENTRING:
            return positions, gradients
        factors = np.exp((centring - target.centring) * log_scales)
        self.whitening = self.whitening._replace(scale=self.whitening.scale * factors.mean((0, 1)))
        positions, target.centring = np.asarray(target.constrain(positions, centring).recentred), centring
        return positions, -target.evaluate_many(positions.reshape(-1, target.size))[1].reshape(positions.shape)


@np.errstate(all="ignore")
def _log_volumes(positions: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """The log volume of the region in which each chain moves, which turns its log density into a log mass.

    Density alone would rank first a chain that is stuck in a spike. A coordinate's width is one over its root mean
    square gradient, as for a Gaussian, but no more than the range that the chain has covered.
    """
    widths = np.fmin(np.mean(gradients**2, 1) ** -0.5, np.ptp(positions, 1))
    return np.log(widths).sum(1)
