"""The posterior of a factorization, by Gibbs sampling (after Salakhutdinov and Mnih 2008)."""

from typing import Any

import numpy as np

from bayesml.inference.methods import MCMC
from bayesml.inference.problem import Problem
from bayesml.models.factorization.likelihood import Bilinear, Learned
from bayesml.models.factorization.side import Side
from bayesml.models.factorization.state import LEAST_NOISE, Factorization, Scaled
from bayesml.numerics.progress import progress_bar
from bayesml.posterior import Posterior
from bayesml.posterior.convergence import Convergence, assess

KEPT_BYTES, LEAST_KEPT = 2**30, 10
OVERSHOOT = 0.85
WATCHED_PAIRS = 100
MAX_R_HAT = 1.1


class Chain:
    def __init__(self, scaled: Scaled, rng: np.random.Generator) -> None:
        self.scaled, self.rng, self.state = scaled, rng, Factorization(scaled, scaled.ratings, np.float32, rng)
        self.learned = [
            (side, name, place)
            for side in (0, 1)
            for name, place in scaled.structure.places(side).items()
            if isinstance(scaled.entries[name], Learned)
        ]

    def warm_up(self, sweeps: int) -> None:
        """A few steps of least squares find the mode's neighbourhood, where the factors are set to be uncorrelated."""
        state, may_turn = self.state, sum("factors" in name for _, name, _ in self.learned) == 2
        state.priors, state.noise = [self.scaled.prior(side, state.rank**-0.5 / 3) for side in (0, 1)], 1.0
        state.restart()
        for sweep in range(sweeps):
            if sweep < min(3, sweeps // 2):
                state.sweep()
            else:
                self.advance()
            if may_turn:
                state.balance(centred=True)

    def advance(self) -> None:
        state = self.state
        state.noise = self.scaled.known_noise or state.noise
        squares = state.sweep(passes=1, draw=True, overshoot=OVERSHOOT)
        if not self.scaled.known_noise:
            state.noise = self._draw_noise(squares)
        for side, name, place in self.learned:
            self._draw_prior(side, name, place)

    def _draw_noise(self, squares: float) -> float:
        """By slice sampling its logarithm, which suits any prior."""

        def log_density(point: float) -> float:
            return self.scaled.log_noise_density(point, squares) + point if point > np.log(LEAST_NOISE) else -np.inf

        start = float(np.log(self.state.noise))
        level, low = log_density(start) - self.rng.exponential(), start - 30 * self.rng.random()
        high = low + 30
        while not log_density(point := self.rng.uniform(low, high)) > level and high - low > 1e-12:
            low, high = (point, high) if point < start else (low, point)
        return float(np.exp(point))

    def _draw_prior(self, side: int, name: str, place: slice) -> None:
        prior, values = self.state.priors[side], self.state.tables[side][:-1, place].astype(float)
        on_mean, on_variance = self.scaled.entries[f"{name}_mean"], self.scaled.entries[f"{name}_variance"]
        unit = self.scaled.unit_of(name)
        squares = np.sum((values - prior.mean[place]) ** 2, 0)
        gammas = self.rng.gamma(on_variance.concentration + len(values) / 2, size=len(squares))
        variance = prior.variance[place] = (on_variance.rate / unit**2 + squares / 2) / gammas
        precision = len(values) / variance + (unit / on_mean.scale) ** 2
        prior.mean[place] = self.rng.normal(values.sum(0) / variance / precision, precision**-0.5)


def _plan(scaled: Scaled, settings: MCMC) -> tuple[int, int, int, int]:
    """Chains, and for each its sweeps of warm-up, its draws, and the sweeps from one draw to the next."""
    ratings, width = scaled.ratings, scaled.structure.width
    affordable = int(np.clip(3.5e7 / (ratings.total_weight + 3e4), 120, 1200))
    chains = settings.chains or (4 if affordable >= 1000 else 2 if affordable >= 400 else 1)
    warmup = max(affordable // chains // 8, 20) if settings.warmup is None else settings.warmup
    sweeps = settings.draws or max(affordable // chains - warmup, 50)
    room = max(KEPT_BYTES // (4 * width * sum(ratings.counts) * chains), LEAST_KEPT)
    stride = -(-sweeps // room) | 1  # successive sweeps err in opposite directions, which an even stride would waste
    return chains, warmup, max(sweeps // stride, LEAST_KEPT), stride


def fit(problem: Problem) -> Posterior:
    assert isinstance(problem.model.structure, Bilinear)
    scaled = Scaled(problem.model.structure, problem.model.prior, problem.data)
    chains, warmup, draws, stride = _plan(scaled, problem.method if isinstance(problem.method, MCMC) else MCMC())
    shape, counts = (chains * draws, scaled.structure.width), scaled.ratings.counts
    users, items = (Side(np.empty((count, *shape), "f4"), np.empty(shape), np.empty(shape), count) for count in counts)
    chain, noise = Chain(scaled, problem.rng), np.empty(chains * draws)
    with progress_bar("sampling", chains * draws) as bar:
        for draw in range(chains * draws):
            if not draw % draws:
                chain.warm_up(warmup)
            for _ in range(stride):
                chain.advance()
            for side, table, prior in zip((users, items), chain.state.tables, chain.state.priors, strict=True):
                side.fitted[:, draw], side.prior_mean[draw], side.prior_variance[draw] = table[:-1], *prior
            noise[draw] = chain.state.noise
            bar.update()
    rows = problem.rng.integers(problem.data.n_rows, size=WATCHED_PAIRS)
    watched = np.unique([codes[rows] for codes in scaled.ratings.codes], axis=1)
    law = scaled.law(problem, (users, items), noise.reshape(chains, draws), watched)
    convergence = assess(law.draws())
    findings, doubts = _judge(convergence)
    findings = {"sampler": "Gibbs", "converged": not doubts, "chains": chains, "draws": draws, **findings}
    return Posterior(
        law, "mcmc", findings | {"sweeps": chains * (warmup + draws * stride)}, None, doubts, None, convergence
    )


def _judge(convergence: dict[str, Convergence]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """By the typical prediction. Among thousands of quantities, the worst would look bad by chance."""
    typical = {name: float(np.median(values)) for name, values in convergence["prediction"]._asdict().items()}
    if typical["r_hat"] < MAX_R_HAT:
        return typical, ()
    return typical, (
        f"The chains have not mixed (the median R-hat of the predictions is {typical['r_hat']:.2f}). Ask for more "
        "sweeps with bm.inference.MCMC(draws=..., warmup=...), or use a lower rank.",
    )
