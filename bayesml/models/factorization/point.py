"""MLE and MAP for a factorization, by alternating least squares or by stochastic gradient descent."""

from typing import Any

import numpy as np
import scipy.optimize

from bayesml.inference.methods import PointMethod
from bayesml.inference.problem import Problem
from bayesml.models.factorization.likelihood import Bilinear
from bayesml.models.factorization.sgd import Descent
from bayesml.models.factorization.side import Side
from bayesml.models.factorization.solvers import Prior
from bayesml.models.factorization.state import LEAST_NOISE, Factorization, Scaled
from bayesml.numerics.progress import progress_bar
from bayesml.posterior import Posterior

START = "start of the factorization"  # where the search for a prior ended, among the data's tallies
EXACT_LIMIT = 20_000  # ratings; up to here a MAP estimate is worked in float64, with exact solves
LEAST_NORM = "an id with fewer ratings than unknowns has the least-norm solution, which fits its ratings exactly"
STILL_FALLING = "The objective was still falling at the last sweep. Use a tighter prior or a lower rank."


def precision_for(scaled: Scaled) -> type:
    return np.float64 if scaled.ratings.total_weight <= EXACT_LIMIT else np.float32


def fit(problem: Problem) -> Posterior:
    structure, settings = problem.model.structure, problem.method
    assert isinstance(structure, Bilinear)
    assert isinstance(settings, PointMethod)
    scaled, is_mle = Scaled(structure, problem.model.prior, problem.data), settings.name == "mle"
    state = problem.data.tallies.get(START) or Factorization(
        scaled, scaled.ratings, np.float64 if is_mle else precision_for(scaled), problem.rng
    )
    state.use(scaled.ratings)
    state.priors, state.noise = [scaled.prior(side, np.inf) for side in (0, 1)], scaled.known_noise or 1.0
    if is_mle:
        state.priors = [Prior(mean * (var == 0), np.where(var > 0, np.inf, 0)) for mean, var in state.priors]
    findings = _descend(scaled, state, is_mle, settings.solver == "sgd")
    users, items = (
        Side(table[:-1, None].astype(float), prior.mean[None], prior.variance[None], len(table) - 1)
        for table, prior in zip(state.tables, state.priors, strict=True)
    )
    law = scaled.law(problem, (users, items), np.full((1, 1), state.noise), np.empty((2, 0), int))
    if is_mle:  # its likelihood often keeps rising without limit
        return Posterior(law, "mle", findings | {"note": LEAST_NORM})
    is_far = not findings["converged"] and findings["last gain"] > 1e-4
    return Posterior(law, "map", findings, doubts=(STILL_FALLING,) * is_far)


def _descend(scaled: Scaled, state: Factorization, is_mle: bool, by_sgd: bool) -> dict[str, Any]:
    """The objective keeps creeping long after predictions settle, so a large problem gets a looser tolerance."""
    size = scaled.ratings.total_weight
    tolerance, most = np.clip(2e-3 * (size / 1e6) ** 2.5, 1e-14, 2e-3), int(np.clip(3e6 / size, 30, 1000))
    descent, previous = Descent(state) if by_sgd else None, np.inf
    with progress_bar("optimising") as bar:
        for sweeps in range(1, most * (4 if by_sgd else 1) + 1):
            squares = descent.epoch() if descent else state.sweep(overshoot=0.5 * (sweeps > 1))
            if not by_sgd:
                balance(state)
            objective = (squares + state.noise**2 * _penalty(state)) / size
            gain, previous = previous - objective, objective
            if not scaled.known_noise:
                state.noise = max((squares / size) ** 0.5, LEAST_NOISE) if is_mle else _best_noise(scaled, squares)
            if has_settled := descent.has_settled(gain, tolerance) if descent else abs(gain) < tolerance:
                break
            bar.update()
    return {
        "solver": "sgd" if by_sgd else "als",
        "converged": bool(has_settled),
        "sweeps": sweeps,
        "last gain": float(gain),
    }


def balance(state: Factorization) -> None:
    """Share each product between its two factors as the priors prefer. Least squares alone does that very slowly."""
    (user_mean, user_variance), (item_mean, item_variance) = ([part[: state.rank] for part in p] for p in state.priors)
    if not (user_mean.any() or item_mean.any()) and len(set(user_variance)) == len(set(item_variance)) == 1:
        state.balance(False, 1.0 if np.isinf(user_variance[0]) else (user_variance[0] / item_variance[0]) ** 0.5)


def _penalty(state: Factorization) -> float:
    pairs = zip(state.tables, state.priors, strict=True)
    return sum(float(np.sum((table[:-1] - prior.mean) ** 2 * prior.precision)) for table, prior in pairs)


def _best_noise(scaled: Scaled, squares: float) -> float:
    ends = np.clip(np.array(scaled.entries["noise"].support.bounds) / scaled.unit, LEAST_NOISE, 1e6)
    found = scipy.optimize.minimize_scalar(
        lambda point: -scaled.log_noise_density(point, squares), bounds=np.log(ends), options={"xatol": 1e-9}
    )
    return float(np.exp(found.x))
