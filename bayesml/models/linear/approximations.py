"""Gaussian approximations beyond the plain Laplace fit: for many coefficients, and centred on a classifier's mean."""

import dataclasses

import numpy as np

from bayesml.models.linear.calibration import as_if_new, calibrated, tempered
from bayesml.models.linear.covariance import Covariance, covariance_at
from bayesml.models.linear.diagonal import before_batch, diagonal_update
from bayesml.models.linear.engines import LinearFit
from bayesml.models.linear.mode import find_mode, stalled
from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.posterior import Components
from bayesml.models.linear.propagation import Propagation
from bayesml.models.linear.reduction import reduced
from bayesml.models.linear.state import Cavities
from bayesml.models.linear.steps import TOLERANCE, NewtonSolver
from bayesml.numerics.newton import Optimum
from bayesml.posterior import Posterior
from bayesml.posterior.posterior import Findings

START_TOLERANCE = 1.0  # on the decrement: a mode within one sd is enough to start from

PROPAGATED = "the posterior is the Gaussian of expectation propagation."
DRAWN = "its covariance is estimated from {} draws, each a solve by conjugate gradients."
UNSOLVED = (
    "Conjugate gradients did not converge for the draws behind the covariance, so the error bars may be too narrow. "
    "Drop columns that are nearly collinear, or use a tighter prior."
)


def propagates(linear: LinearFit) -> bool:
    """Whether the mean is to be found by expectation propagation, where Laplace will not do."""
    return linear.priors.family.has_labels and linear.problem.method.name == "auto"


def temperature(linear: LinearFit, held_out: Cavities | None = None) -> Findings:
    """The temperature, if this fit has one: that is a classifier's default. It is learned once, and put in the state.

    A search for the prior that needed no cavities found the mode central, and a mode is calibrated on its own rows.
    """
    state = linear.state
    if not (propagates(linear) and state.scale):
        return {}
    if not held_out and state.cavities and not state.calibration:
        held_out = as_if_new(linear.objective, state.cavities, linear.problem.data.schema.level_features.values())
    if held_out:
        calibration = calibrated(linear.objective, held_out, state.calibration)
        state = linear.state = dataclasses.replace(state, calibration=calibration)
    return {"temperature": state.calibration.temperature if state.calibration else 1.0}


def _mean(linear: LinearFit, objective: LinearObjective, position: np.ndarray) -> np.ndarray:
    """The components' means, at any temperature."""
    calibration = linear.state.calibration if temperature(linear) else None
    return objective.working(tempered(objective, position, calibration) if calibration else position)


def fit(linear: LinearFit) -> Posterior:
    """A Gaussian with its correlations: by expectation propagation if that applies, and otherwise by Laplace."""
    if linear.objective.earlier:
        return _fit_diagonal(linear)
    findings, reduction = temperature(linear), reduced(linear.objective)
    objective = reduction.objective
    centre = _centre(linear, NewtonSolver(objective, True), None if reduction.span else linear.state.start)
    covariance = covariance_at(objective, centre.position)
    axes = objective.penalty.identified(covariance.axes)
    mean, ones = _mean(linear, objective, centre.position), np.ones((axes.shape[-1], 1))
    components = Components(mean, ones, axes, np.array([objective.noise]), np.ones(1))
    representation = linear.representation(components, reduction.with_null_space(covariance.null_space), reduction.span)
    representation = dataclasses.replace(representation, has_drawn_axes=not covariance.is_exact)

    notes = [PROPAGATED] * propagates(linear) + [DRAWN.format(len(ones))] * (not covariance.is_exact)
    if notes:
        findings["approximation"] = " ".join([notes[0], *map(str.capitalize, notes[1:])])
    method = "ep" if propagates(linear) else "laplace"
    doubts = stalled(centre) + (UNSOLVED,) * (not covariance.converged)
    posterior = Posterior(representation, method, findings, _log_evidence(objective, centre, covariance), doubts)
    information = linear.information(centre.position, objective)
    return linear.with_state(posterior, centre._replace(position=reduction.position(centre.position)), information)


def _centre(linear: LinearFit, solver: NewtonSolver, start: np.ndarray | None) -> Optimum:
    """The mode, or else the mean. For the mean, the objective is left with the sites in place of its rows."""
    objective, data, cavities = solver.objective, linear.problem.data, linear.state.cavities
    if cavities and propagates(linear):
        return Propagation(solver, objective.plain_start() if start is None else start, cavities).mean()
    mode = find_mode(solver, data, start, "The posterior", START_TOLERANCE if propagates(linear) else TOLERANCE)
    if not propagates(linear):
        return mode
    propagation = Propagation(solver, mode.position)
    propagation.converge()
    return propagation.mean()


def _log_evidence(objective: LinearObjective, centre: Optimum, covariance: Covariance) -> float | None:
    """The integral of the prior times the Gaussian that stands for the likelihood. Draws give no determinant."""
    log_normaliser = objective.penalty.log_normaliser
    if log_normaliser is None or covariance.log_determinant is None:
        return None
    return float(log_normaliser + (objective.size * np.log(2 * np.pi) - covariance.log_determinant) / 2 - centre.value)


def _fit_diagonal(linear: LinearFit) -> Posterior:
    """A later batch of a wide stream. Its rows are new to the posterior so far, so they teach the temperature."""
    objective, findings = linear.objective, {}
    if propagates(linear) and linear.state.scale:
        (mean, precision), design = before_batch(objective), objective.design
        findings = temperature(linear, Cavities(design.apply(mean), design.apply_squared(1 / precision).mean(1)))
    centre, information = diagonal_update(objective, propagates(linear))
    variances = 1 / (information + objective.penalty.precision.ravel())[:, None]
    mean = _mean(linear, objective, centre.position)
    representation = linear.representation(Components(mean, variances, None, np.array([objective.noise]), np.ones(1)))
    posterior = Posterior(representation, "ep" if propagates(linear) else "laplace", findings, None, stalled(centre))
    return linear.with_state(posterior, centre, information)
