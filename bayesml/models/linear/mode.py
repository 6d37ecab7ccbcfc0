"""The mode of a linear model, or the reason why it has none, with the columns to blame."""

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.moments import ROUNDING
from bayesml.errors import NoEstimateError, listing
from bayesml.models.linear.objective import LinearObjective, SingularHessian, hessian_times
from bayesml.models.linear.steps import TOLERANCE, NewtonSolver
from bayesml.numerics.linalg import dot, flat_coordinates
from bayesml.numerics.newton import Optimum, recedes
from bayesml.numerics.shards import total

COLLINEAR = 2e-12  # an eigenvalue of the scaled Hessian that is only rounding, just over the least pivot allowed
NEARLY_FLAT = 1e-10  # a looser one, to find the columns to blame once a factorisation has failed
SHORT_MOVE = 0.1  # in a linear predictor: too short to change a row's curvature as much as `recedes` looks for
PROBE_TOLERANCE, PROBE_LOST = 1e-9, 1e-2  # a close solve gives a probe back far better than this, if it can at all
LEAST_SHARE = 1e-2  # of the largest in a direction, for a column to be named

REMEDY = 'A proper prior gives an answer: use method="map" or "auto" with prior="auto" or a Normal.'
STALLED = "Newton's method did not converge. Look for extreme values in X, or use a tighter prior."


def stalled(optimum: Optimum) -> tuple[str, ...]:
    """A doubt, unless the search converged."""
    return () if optimum.converged else (STALLED,)


def find_mode(
    solver: NewtonSolver, data: Dataset, start: np.ndarray | None, what: str, tolerance: float = TOLERANCE
) -> Optimum:
    """The mode, which `what` names in an error. Under a flat prior it is checked to exist and to be unique."""
    objective = solver.objective
    has_flat_intercept = objective.penalty.has_intercept and objective.penalty.is_flat[-1]
    if objective.terms.family.has_counts and has_flat_intercept and not objective.target.mean.any():
        raise NoEstimateError(f"{what} does not exist: every count is zero, so the intercept falls without limit.")
    least = _rounding_in_loss(objective)
    if not objective.has_flat_prior:
        return solver.optimum(start, max(tolerance, least))
    if objective.is_wide:
        _refuse_collinear(solver, data, what)
    try:
        optimum = solver.optimum(start, max(min(tolerance, TOLERANCE), least))
    except SingularHessian as singular:
        _refuse_collinear(solver, data, what)
        error = _collinear if objective.is_gaussian else _separated
        raise error(objective, data, what, flat_coordinates(singular.args[0], NEARLY_FLAT)) from None
    if not objective.is_gaussian and _is_at_infinity(objective, optimum):
        raise _separated(objective, data, what, optimum.step)
    return optimum


def _rounding_in_loss(objective: LinearObjective) -> float:
    """The gain that rounding hides where `y` is far larger than its noise, as a clock's readings are."""
    if not objective.is_gaussian:
        return 0.0
    error = ROUNDING * objective.target.unit(centred=False) / objective.noise * objective.target.weight**0.5
    return error + error**2  # of a sum of squares: the errors times the residuals, and the errors' own squares


def _is_at_infinity(objective: LinearObjective, optimum: Optimum) -> bool:
    """Whether the optimum recedes. One product with X usually rules that out, and spares four passes."""
    step = optimum.step

    def curvature_along_step(position: np.ndarray) -> float:
        return dot(step, hessian_times(objective.curvature(position), objective.penalty, step))

    moved_rows = total(np.sum(np.abs(objective.design.apply(step.reshape(objective.shape))) > SHORT_MOVE))
    return bool(moved_rows) and recedes(optimum, curvature_along_step)


def _refuse_collinear(solver: NewtonSolver, data: Dataset, what: str) -> None:
    objective = solver.objective
    origin = np.zeros(objective.size)  # where all rows have curvature
    if not objective.is_wide:
        flat = flat_coordinates(objective.penalty.add_to(objective.information(origin)), COLLINEAR)
    elif not (flat := objective.diagonal(origin) <= 0).any():
        # Solving H x = H v gives back v, except along directions that H does not see.
        probe = np.random.default_rng(0).standard_normal(objective.size)
        image = hessian_times(objective.curvature(origin), objective.penalty, probe)
        flat = np.abs(solver.solve(origin, image, PROBE_TOLERANCE) - probe) > PROBE_LOST
    if flat.any():
        raise _collinear(objective, data, what, flat) from None


def _columns(objective: LinearObjective, data: Dataset, direction: np.ndarray) -> list[str]:
    """The features with a share in a direction, the largest first."""
    names = data.schema.feature_names
    sizes = np.abs(direction.reshape(objective.shape).astype(float)).max(1)[: len(names)]
    return [names[place] for place in np.argsort(-sizes, kind="stable") if sizes[place] > LEAST_SHARE * sizes.max()]


def _collinear(objective: LinearObjective, data: Dataset, what: str, direction: np.ndarray) -> NoEstimateError:
    columns, n_rows = _columns(objective, data, direction), objective.all_rows
    named = listing(columns)
    cause = f"column {named} is constant" if len(columns) == 1 else f"columns {named} are collinear or constant"
    if n_rows < objective.shape[0] and not objective.earlier:
        cause += f" (X has {objective.shape[0]} coefficients and only {n_rows} {'rows' if n_rows > 1 else 'row'})"
    return NoEstimateError(f"{what} is not unique: {cause}, so many coefficients fit equally well. {REMEDY}")


def _separated(objective: LinearObjective, data: Dataset, what: str, direction: np.ndarray) -> NoEstimateError:
    columns = _columns(objective, data, direction)
    named = listing(columns)
    subject = f"column {named} separates" if len(columns) == 1 else f"columns {named} together separate"
    groups = "the zero counts from the others" if objective.terms.family.has_counts else "the classes"
    return NoEstimateError(
        f"{what} does not exist: {subject} {groups}, in all rows or in some, so the likelihood keeps rising as the "
        f"coefficients grow without limit. {REMEDY}"
    )
