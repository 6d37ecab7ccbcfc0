"""MLE, MAP, the lasso and Laplace for linear models, and what all the linear engines share."""

import dataclasses
import functools

import numpy as np

from bayesml.data.schema import FEATURES
from bayesml.distributions import Flat, Laplace, Normal
from bayesml.inference.gaussian import Gaussian, ImportanceCheck, check_weights
from bayesml.inference.problem import Problem
from bayesml.models.linear.design import CACHE_BLOCK
from bayesml.models.linear.diagonal import diagonal_update, is_diagonal_update
from bayesml.models.linear.evidence import residual_squares, unfloored_squares
from bayesml.models.linear.forgetting import centroids_after
from bayesml.models.linear.mode import find_mode, stalled
from bayesml.models.linear.objective import LinearObjective
from bayesml.models.linear.penalty import loc_and_scale
from bayesml.models.linear.posterior import Components, GaussianCoefficients, NullSpace, Span
from bayesml.models.linear.priors import LinearPriors, class_axes
from bayesml.models.linear.state import EarlierBatches, LinearState, Quadratic
from bayesml.models.linear.steps import NewtonSolver
from bayesml.numerics.lbfgs import minimize_with_l1
from bayesml.numerics.linalg import TINY
from bayesml.numerics.newton import Optimum
from bayesml.numerics.shards import total
from bayesml.parameters import Layout, Parameter
from bayesml.posterior import Posterior

ROW_COST = 25  # of a row's exponential and logarithm, roughly, in multiplications
# The draws of the check. More give a surer Pareto k, so a cheap gradient gets more.
CHEAP_GRADIENT, CHEAP_DRAWS, COSTLY_DRAWS = 2e6, 1024, 256
DRAWS_AT_ONCE = 64  # enough for a matrix product to run at full speed
NO_CURVATURE = 1e-200  # a coefficient with less belongs to a constant column

POINT_NAMES = {"mle": "The MLE", "map": "The MAP estimate"}
UPDATE = "each batch is a Laplace update: the earlier ones count as a Gaussian, and are not revisited."
DIAGONAL_UPDATE = "the earlier batches count as a diagonal Gaussian, with no correlations, and are not revisited."


class LinearFit:
    """A linear problem with its objective, and the steps from a mode to a `Posterior`."""

    def __init__(self, priors: LinearPriors, problem: Problem) -> None:
        if problem.method.name == "mle":
            priors = priors._replace(coef=Flat(), intercept=None if priors.intercept is None else Flat())
        elif isinstance(priors.coef, Laplace):  # `fit_lasso` puts absolute values in place of this Normal's squares
            priors = priors._replace(coef=Normal(priors.coef.loc, priors.coef.scale))
        self.priors, self.problem = priors, problem
        data = problem.data
        self.state = problem.state_as(LinearState) or LinearState.of(data, data.features.moments, priors.family)
        self.objective = LinearObjective.of(priors, data, self.state)
        self.solver = NewtonSolver(self.objective, needs_factor=problem.method.name not in POINT_NAMES)
        self.coef_shape = data.n_features, self.objective.shape[1]

    @functools.cached_property
    def layout(self) -> Layout:
        """The likelihood's unknown parameters. Unlike `Problem.layout`, it traces nothing."""
        model, axes = self.problem.model, class_axes(self.priors.family)
        classes = self.coef_shape[1:] if axes else ()
        coef = self.coef_shape[0], *classes
        parameters = {
            "coef": Parameter(coef, (FEATURES, *axes), coef),
            "intercept": Parameter(classes, axes, classes),
            "noise": Parameter((), (), ()),
        }
        unknown = [name for name in model.prior if name in parameters and name not in model.known]
        return Layout(parameters, self.problem.data.axes).only(unknown)

    @functools.cached_property
    def gradient_cost(self) -> float:
        """Roughly how many multiplications one draw and its gradient take."""
        design, size = self.objective.design, self.objective.size
        return total(design.matrix.size + ROW_COST * design.n_rows) * self.coef_shape[1] + 2 * size**2

    def mode(self) -> Optimum:
        what = POINT_NAMES.get(self.problem.method.name, "The posterior")
        return find_mode(self.solver, self.problem.data, self.state.start, what)

    def mode_and_information(self) -> tuple[Optimum, np.ndarray]:
        if is_diagonal_update(self.objective):
            return diagonal_update(self.objective)
        mode = self.mode()
        return mode, self.information(mode.position)

    def information(self, position: np.ndarray, reduced: LinearObjective | None = None) -> np.ndarray:
        """The Hessian of the loss, or its diagonal if it is too wide. The position may be a `reduced` objective's."""
        objective = self.objective
        if not objective.is_wide and reduced in (None, objective):
            return objective.information(position)
        curvature = dataclasses.replace((reduced or objective).curvature(position), design=objective.design)
        return curvature.diagonal().ravel() if objective.is_wide else curvature.matrix()

    def representation(
        self, components: Components, null_space: NullSpace | None = None, span: Span | None = None
    ) -> GaussianCoefficients:
        """The coefficients in the form that a posterior keeps, with the priors of levels not yet seen."""
        mean, sd = loc_and_scale(self.priors.coef, self.coef_shape)
        spans = self.problem.data.schema.level_features
        level_priors = {name: (mean[span.start].copy(), sd[span.start].copy()) for name, span in spans.items()}
        context, basis = self.problem.context(self.layout), self.objective.design.basis
        return GaussianCoefficients(context, self.priors.family, basis, components, level_priors, null_space, span)

    def point(self, optimum: Optimum) -> Posterior:
        """A point estimate. An unknown noise, which only the MLE may have, is the root mean square residual."""
        objective, findings = self.objective, {"converged": optimum.converged}
        point = one_component(objective, optimum.position)
        if self.priors.noise_prior is not None:
            point.noise[0] = (residual_squares(objective, optimum.position) / objective.target.weight) ** 0.5
        return Posterior(self.representation(point), self.problem.method.name, findings, doubts=stalled(optimum))

    def with_state(self, posterior: Posterior, mode: Optimum, information: np.ndarray) -> Posterior:
        """The posterior with what `partial_fit` goes on from. At the mode, the loss's gradient is minus the prior's."""
        objective, state, origin = self.objective, self.state, mode.position.reshape(self.objective.shape)
        (penalty,), penalty_gradient = objective.penalty.evaluate(origin[..., None])
        loss = Quadratic(
            origin,
            unfloored_squares(objective, mode.position) / 2 if objective.is_gaussian else float(mode.value - penalty),
            penalty_gradient[..., 0] / -objective.noise_precision,
            information.reshape(objective.shape * information.ndim) / objective.noise_precision,
            objective.target.weight,
        )
        earlier = EarlierBatches(objective.design.basis, loss, centroids_after(objective, state, loss))
        findings = dict(posterior.findings)
        if objective.earlier and (loss.is_diagonal or not objective.is_gaussian):
            findings["approximation"] = DIAGONAL_UPDATE if loss.is_diagonal else UPDATE
        state = dataclasses.replace(state, earlier=earlier, start=None, noise=None, cavities=None, is_batch=False)
        return dataclasses.replace(posterior, findings=findings, state=state)


def one_component(
    objective: LinearObjective, mean: np.ndarray, variances: np.ndarray | None = None, root: np.ndarray | None = None
) -> Components:
    """A point, or a Gaussian with these variances along the columns of `root`, at the objective's noise."""
    axes = None if root is None else objective.working(root)
    return Components(objective.working(mean), variances, axes, np.array([objective.noise]), np.ones(1))


def log_evidence(objective: LinearObjective, gaussian: Gaussian, energy: float) -> float | None:
    """Laplace's log evidence from the energy at the mode, or None under an improper prior."""
    log_normaliser = objective.penalty.log_normaliser
    return None if log_normaliser is None else float(log_normaliser + gaussian.log_volume - energy)


def fit_point(linear: LinearFit) -> Posterior:
    """The MLE, or the MAP estimate under Normal or flat priors. Only a stream needs the Hessian there as well."""
    if not linear.state.is_batch:
        return linear.point(linear.mode())
    optimum, information = linear.mode_and_information()
    return linear.with_state(linear.point(optimum), optimum, information)


def fit_lasso(linear: LinearFit) -> Posterior:
    """The MAP estimate under Laplace priors, which add Σ |coef - loc| / scale to the loss (Tibshirani 1996)."""
    objective, penalty = linear.objective, linear.objective.penalty
    kinks, weights = penalty.is_coef * penalty.mean, penalty.is_coef * np.sqrt(penalty.precision)
    # The L1 term identifies the coefficients. A precision too small to matter says that they are not flat.
    objective.penalty = dataclasses.replace(penalty, precision=np.where(penalty.is_coef, TINY, penalty.precision))
    start = objective.plain_start()
    diagonal = objective.diagonal(start)
    units = np.where(diagonal > NO_CURVATURE, diagonal, 1) ** -0.5
    return linear.point(minimize_with_l1(linear.solver, start, weights.ravel(), units, kinks.ravel()))


def laplace(linear: LinearFit) -> tuple[Posterior, Gaussian]:
    """The Laplace approximation of a model with a Hessian, unchecked."""
    objective, (mode, information) = linear.objective, linear.mode_and_information()
    gaussian = Gaussian.at_mode(mode.position, objective.factor(mode.position, information))
    components = one_component(objective, mode.position, np.ones((objective.size, 1)), gaussian.root)
    evidence = log_evidence(objective, gaussian, mode.value)
    posterior = Posterior(linear.representation(components), "laplace", {}, evidence, stalled(mode))
    return linear.with_state(posterior, mode, information), gaussian


def check_laplace(linear: LinearFit, gaussian: Gaussian) -> ImportanceCheck:
    """The importance check of the Laplace approximation, a few draws at a time."""
    objective = linear.objective
    draws = CHEAP_DRAWS if linear.gradient_cost < CHEAP_GRADIENT else COSTLY_DRAWS
    batch = int(np.clip(CACHE_BLOCK // objective.size, 1, DRAWS_AT_ONCE))

    def energy(points: np.ndarray) -> np.ndarray:
        return objective.evaluate_many(points.T, order=0)[0]

    batches = (linear.problem.rng.standard_normal((objective.size, batch)).T for _ in range(0, draws, batch))
    return check_weights(np.concatenate([gaussian.log_weights(energy, normals) for normals in batches]))
