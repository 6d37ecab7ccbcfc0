"""From data and priors to an objective and its mode, with the reason when there is none."""

import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.distributions.derivatives import RowTerms
from bayesml.distributions.families import Family
from bayesml.errors import NoEstimateError, listing
from bayesml.models.linear.design import Basis, Design
from bayesml.models.linear.diagonal import DiagonalUpdate
from bayesml.models.linear.objective import DENSE_LIMIT, LinearObjective, SingularHessian
from bayesml.models.linear.penalty import Penalty
from bayesml.models.linear.priors import Linear
from bayesml.models.linear.state import Memory
from bayesml.numerics.linalg import flat_coordinates
from bayesml.numerics.newton import Optimum
from bayesml.numerics.shards import total

REMEDY = 'A proper prior gives an answer: use method="map" or "auto" with prior="auto" or a Normal.'


def objective_of(linear: Linear, data: Dataset, with_prior: bool = True) -> LinearObjective:
    y = linear.family.require_valid(data, linear.n_predictors)
    basis = Basis.of(data.features, linear.intercept is not None)
    priors = (linear.coef, linear.intercept) if with_prior else (None, None)
    penalty = Penalty.of(*priors, basis, linear.n_predictors, list(data.schema.level_features.values()))
    terms = RowTerms(linear.family, y, data.features.weights)
    noise = linear.noise if isinstance(linear.noise, float) else linear.guess.noise if linear.guess else 1.0
    kind, earlier = LinearObjective, data.earlier.loss_in(basis) if isinstance(data.earlier, Memory) else None
    if earlier and penalty.mean.size > DENSE_LIMIT:
        kind, earlier = DiagonalUpdate, earlier.as_diagonal()
    target = data.target_moments(linear.n_predictors)
    return kind(Design(data.features.matrix, basis), terms, penalty, target, noise, earlier)


def find_mode(
    objective: LinearObjective, data: Dataset, start: np.ndarray | None, what: str, tolerance: float = 1e-10
) -> Optimum:
    """`what` names the result for an error. Under a flat prior it is checked to exist and to be unique."""
    has_flat_intercept = objective.penalty.has_intercept and objective.penalty.is_flat[-1]
    if objective.terms.family is Family.POISSON and has_flat_intercept and not objective.target.mean.any():
        raise NoEstimateError(f"{what} does not exist: every count is zero, so the intercept falls without limit.")
    if not objective.needs_full_rank or isinstance(objective, DiagonalUpdate):
        return objective.optimum(start, tolerance)
    if objective.size > DENSE_LIMIT:
        _refuse_collinear(objective, data, what)
    try:
        optimum = objective.optimum(start, min(tolerance, 1e-10))
    except SingularHessian as singular:
        _refuse_collinear(objective, data, what)
        if objective.terms.family is Family.GAUSSIAN:
            raise _collinear(objective, data, what, flat_coordinates(singular.args[0], 1e-10)) from None
        raise _separated(objective, data, what, flat_coordinates(singular.args[0], 1e-10).astype(float)) from None
    # An exact Newton step that moves every predictor by less than 1 proves that the optimum is finite. Under
    # separation the decrement vanishes while each step still moves some predictor by about 1.
    step = optimum.step.reshape(objective.shape)
    if objective.terms.family is not Family.GAUSSIAN and total(np.sum(np.abs(objective.design.apply(step)) > 0.1)):
        raise _separated(objective, data, what, step)
    return optimum


def _refuse_collinear(objective: LinearObjective, data: Dataset, what: str) -> None:
    origin = np.zeros(objective.size)  # where all rows have curvature
    if objective.size <= DENSE_LIMIT:
        flat = flat_coordinates(objective.hessian(origin), 2e-12)
    else:
        # Solving H x = H v gives back v, except along directions that H does not see.
        diagonal = objective.diagonal(origin)
        probe = np.random.default_rng(0).standard_normal(objective.shape)
        image = objective.curvature(origin).multiply(probe) + objective.penalty.multiply(probe[..., None])[..., 0]
        flat = (
            diagonal <= 0
            if (diagonal <= 0).any()
            else np.abs(objective.solve(origin, image.ravel(), 1e-9) - probe.ravel()) > 1e-2
        )
    if flat.any():
        raise _collinear(objective, data, what, flat) from None


def _columns(objective: LinearObjective, data: Dataset, strength: np.ndarray) -> list[str]:
    """The features with a share in a direction, the largest first."""
    names = data.schema.feature_names
    sizes = np.abs(strength.reshape(objective.shape).astype(float)).max(1)[: len(names)]
    return [names[place] for place in np.argsort(-sizes, kind="stable") if sizes[place] > 1e-2 * sizes.max()]


def _collinear(objective: LinearObjective, data: Dataset, what: str, flat: np.ndarray) -> NoEstimateError:
    columns = _columns(objective, data, flat)
    cause = (
        f"column {listing(columns)} is constant"
        if len(columns) == 1
        else f"columns {listing(columns)} are collinear or constant"
    )
    if (n_rows := data.all_rows) < objective.shape[0] and not data.earlier:
        cause += f" (X has {objective.shape[0]} coefficients and only {n_rows} row{'s' * (n_rows > 1)})"
    return NoEstimateError(f"{what} is not unique: {cause}, so many coefficients fit equally well. {REMEDY}")


def _separated(objective: LinearObjective, data: Dataset, what: str, direction: np.ndarray) -> NoEstimateError:
    columns = _columns(objective, data, direction)
    subject = (
        f"column {listing(columns)} separates" if len(columns) == 1 else f"columns {listing(columns)} together separate"
    )
    groups = "the zero counts from the others" if objective.terms.family is Family.POISSON else "the classes"
    return NoEstimateError(
        f"{what} does not exist: {subject} {groups}, in all rows or in some, so the likelihood keeps rising as the "
        f"coefficients grow without limit. {REMEDY}"
    )
