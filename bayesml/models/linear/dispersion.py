"""The dispersion α of counts with variance μ + α μ², learned by the evidence.

Laplace's method integrates the coefficients out, which leaves the adjusted profile likelihood of Cox and Reid (1987):

    log p(y | α) ≈ Σᵢ log NegativeBinomial(yᵢ | μᵢ, α) - (1 / 2) log det H(α) + constant,

at the fitted means μ. The second term makes up for the scatter that the fit absorbs. A row adds μ / (1 + α μ) to the
information, and H is taken to follow the sum I(α) of those in each of the γ directions that the data determine. So
that term is -(γ / 2) log I(α), the counterpart of dividing a sum of squares by rows - γ.

The fit uses the posterior mean of √α, and not its mode: few rows then leave the bars wide, and many rows of Poisson
counts take α to zero. The means and α are updated in turn.
"""

import dataclasses
import numbers
from typing import Any

import jax
import numpy as np
from scipy.special import softmax

from bayesml.data.dataset import Dataset
from bayesml.distributions import Distribution, Gamma
from bayesml.distributions.special import log_rising_ratio
from bayesml.inference.methods import Method, PointMethod
from bayesml.models.linear.design import CACHE_BLOCK
from bayesml.models.linear.diagonal import diagonal_update, is_diagonal_update
from bayesml.models.linear.evidence import MODE_TOLERANCE, maximise_evidence, well_determined
from bayesml.models.linear.mode import find_mode
from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.state import DispersionEvidence, LinearState, Quadratic
from bayesml.models.linear.steps import NewtonSolver
from bayesml.numerics.padding import padded_length
from bayesml.numerics.shards import total

PRIOR_RATE = 0.25  # of a Gamma with shape 1/2: √α, the rates' coefficient of variation, is half-Normal with scale √2
PRIOR = Gamma(0.5, PRIOR_RATE)
# The nodes in log α, which saved streams rely on. At the lowest, counts of 1e10 are Poisson to 1% of their variance.
# The evidence grows no faster than α², which a cubic spline follows to 0.3% at this spacing.
LOG_NODES = np.linspace(-28, 8, 73)
FINE_NODES = np.linspace(LOG_NODES[0], LOG_NODES[-1], 7201)  # for the posterior mean: they lie 0.5% apart
SETTLED, MAX_ROUNDS = 0.02, 30  # a change of 2% in α moves no error bar by more than 1%
FIRST_DISPERSION = 1.0  # errs on the wide side, where no few large counts rule the first fit


def read_dispersion(dispersion: Any, method: Method) -> float | Distribution:
    """A known dispersion, which is zero for a Poisson, or the prior of one that is to be learned."""
    if isinstance(dispersion, str) and dispersion == "auto":
        return 0.0 if isinstance(method, PointMethod) else PRIOR
    if not (isinstance(dispersion, numbers.Real) and 0 <= float(dispersion) < np.inf):
        raise ValueError(
            'dispersion must be "auto" or a number that is zero or more, such that the variance is mean + dispersion * '
            f"mean**2; got {dispersion!r}."
        )
    return float(dispersion)


def learn_dispersion(solver: NewtonSolver, data: Dataset, state: LinearState, learn_scale: bool) -> LinearState:
    """The state with the dispersion of all the rows so far, the mode that goes with it, and any learned scale."""
    objective, before = solver.objective, state.dispersion
    if state.earlier and before is None:
        raise ValueError(
            'The earlier rows were fitted at a fixed dispersion, so dispersion="auto" cannot go on from them. Keep '
            "that value, which is 0 for a Poisson, or start again."
        )
    penalty, earlier, by_counts = objective.penalty, objective.earlier, _count_terms(data)
    dispersion = before.dispersion if before else FIRST_DISPERSION
    for _ in range(MAX_ROUNDS):
        reweighted = _reweighted(earlier, before, dispersion) if earlier and before else None
        objective = dataclasses.replace(objective, penalty=penalty, noise=dispersion, earlier=reweighted)
        solver = NewtonSolver(objective, needs_factor=True)
        state = maximise_evidence(solver, data, state, learn_scale, learn_noise=False) if learn_scale else state
        position = _mode(solver, data, state)
        log_likelihood, information = _mean_terms(objective, position)
        all_information = information + (before.information if before else 0)
        # A batch absorbs its share of the parameters.
        share = _at(information / all_information, dispersion)
        log_evidence = (
            by_counts + log_likelihood - share * well_determined(solver, position)[1] / 2 * np.log(information)
        )
        evidence = DispersionEvidence(
            dispersion, log_evidence + (before.log_evidence if before else 0), all_information
        )
        state, dispersion = dataclasses.replace(state, start=position), _estimate(evidence.log_evidence)
        if abs(np.log(dispersion / evidence.dispersion)) < SETTLED:
            break
    if state.earlier and before:
        loss = _reweighted(state.earlier.loss, before, evidence.dispersion)
        state = dataclasses.replace(state, earlier=state.earlier._replace(loss=loss))
    return dataclasses.replace(state, dispersion=evidence)


def _mode(solver: NewtonSolver, data: Dataset, state: LinearState) -> np.ndarray:
    if is_diagonal_update(solver.objective):
        return diagonal_update(solver.objective)[0].position
    return find_mode(solver, data, state.start, "The posterior", MODE_TOLERANCE).position


def _at(by_node: np.ndarray, dispersion: float) -> float:
    return float(np.interp(np.log(dispersion), LOG_NODES, by_node))


def _reweighted(loss: Quadratic, evidence: DispersionEvidence, dispersion: float) -> Quadratic:
    """The loss of a stream's earlier rows at another dispersion, which changes how much they tell."""
    log_information, then = np.log(evidence.information), evidence.dispersion
    factor = np.exp(_at(log_information, dispersion) - _at(log_information, then))
    log_then, log_now = _spline(evidence.log_evidence, np.log([then, dispersion]))
    value = float(loss.value + log_then - log_now)
    return loss._replace(value=value, gradient=factor * loss.gradient, curvature=factor * loss.curvature)


def _count_terms(data: Dataset) -> np.ndarray:
    """At each node, the part of the log likelihood that does not depend on the means. Equal counts share the work."""
    counts, places = np.unique(data.targets, return_inverse=True)
    padding = 0, padded_length(len(counts)) - len(counts)
    weights = np.bincount(places, data.row_weights, len(counts))
    return total(np.asarray(_summed_ratios(np.pad(counts, padding), np.pad(weights.astype(float), padding))))


@jax.jit
def _summed_ratios(counts: jax.Array, weights: jax.Array) -> jax.Array:
    return jax.lax.map(lambda concentration: weights @ log_rising_ratio(concentration, counts), np.exp(-LOG_NODES))


def _mean_terms(objective: LinearObjective, position: np.ndarray) -> np.ndarray:
    """At each node, the rest of the log likelihood that depends on α, and the information I(α)."""
    terms, dispersions = objective.terms, np.exp(LOG_NODES)
    means = np.exp(objective.design.apply(position) + (0 if terms.offsets is None else terms.offsets))
    sums, size = np.zeros((2, len(LOG_NODES))), CACHE_BLOCK // len(LOG_NODES)
    for start in range(0, len(means), size):
        mean, y, weights = (part[start : start + size] for part in (means, terms.y, terms.weights))
        excess = dispersions[:, None] * mean
        logs = np.log1p(excess)
        sums[0] += weights @ mean - logs @ (weights * y) - logs @ weights / dispersions
        sums[1] += np.reciprocal(1 + excess) @ (weights * mean)
    return total(sums)


def _spline(by_node: np.ndarray, log_dispersions: np.ndarray) -> np.ndarray:
    from scipy.interpolate import CubicSpline

    return CubicSpline(LOG_NODES, by_node)(log_dispersions)


def _estimate(log_evidence: np.ndarray) -> float:
    """The square of the posterior mean of √α."""
    log_prior = FINE_NODES / 2 - PRIOR_RATE * np.exp(FINE_NODES)  # the density of log α
    return float(softmax(_spline(log_evidence, FINE_NODES) + log_prior) @ np.exp(FINE_NODES / 2)) ** 2
