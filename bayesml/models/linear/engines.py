"""MLE, MAP and Laplace for linear models."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from bayesml.data.dataset import CLASSES
from bayesml.data.schema import FEATURES
from bayesml.distributions import Distribution, Laplace, Normal
from bayesml.distributions.families import Family
from bayesml.inference.gaussian import ImportanceCheck, check_weights
from bayesml.inference.problem import Problem
from bayesml.models.linear.evidence import moderation, residual_squares, well_determined
from bayesml.models.linear.mode import find_mode, objective_of
from bayesml.models.linear.objective import DENSE_LIMIT
from bayesml.models.linear.penalty import Penalty, mean_and_sd
from bayesml.models.linear.posterior import Components, GaussianCoefficients
from bayesml.models.linear.priors import Linear
from bayesml.models.linear.state import Memory, Quadratic
from bayesml.numerics.lbfgs import minimize_with_l1
from bayesml.numerics.linalg import covariance_root
from bayesml.numerics.newton import Optimum
from bayesml.numerics.shards import total
from bayesml.parameters import Layout, Parameter
from bayesml.posterior import Posterior

DIAGONAL = (
    f"with over {DENSE_LIMIT:,} coefficients, the covariance is the inverse of the Hessian's diagonal. "
    "Correlations between coefficients are ignored, so the error bars are rough."
)
UPDATE = "each batch is a Laplace update: the earlier ones count as a Gaussian, and are not revisited."
_SORTED = (
    "The stream seems sorted by y, and a Laplace update forgets rows that it met at another base rate, so these "
    "estimates may be far off. Shuffle the rows and start again, or use fit."
)
WIDENED = " The mean is the mode scaled up, to allow for the posterior's skew."
_STALLED = "Newton's method did not converge. Look for extreme values in X, or use a tighter prior."


class LinearFit:
    """A linear problem with its objective."""

    def __init__(self, problem: Problem, with_prior: bool = True) -> None:
        assert isinstance(problem.model.structure, Linear)
        self.problem, self.linear = problem, problem.model.structure
        self.objective = objective_of(self.linear, problem.data, with_prior)
        self.with_prior = with_prior

    def mode(self, what: str = "The posterior") -> Optimum:
        start = self.linear.guess.position if self.linear.guess and self.with_prior else None
        return find_mode(self.objective, self.problem.data, start, what)

    @property
    def layout(self) -> Layout:
        n_features, n_classes = len(self.objective.design.basis.scale), self.linear.n_predictors
        shape, axes = ((n_classes,), (CLASSES,)) if n_classes > 1 else ((), ())
        shapes = {"coef": ((n_features, *shape), (FEATURES, *axes)), "intercept": (shape, axes), "noise": ((), ())}
        model = self.problem.model
        parameters = {
            name: Parameter(*found, found[0])
            for name, found in shapes.items()
            if name in model.prior and name not in model.known
        }
        return Layout(parameters, self.problem.data.axes)

    def law(self, components: Components) -> GaussianCoefficients:
        prior = self.linear.coef if self.with_prior else None
        mean, sd = mean_and_sd(Normal(prior.loc) if isinstance(prior, Laplace) else prior, self.coef_shape)
        spans = self.problem.data.schema.level_features
        level_priors = {name: (mean[span.start].copy(), sd[span.start].copy()) for name, span in spans.items()}
        basis = self.objective.design.basis
        return GaussianCoefficients(
            self.problem.context(self.layout), self.linear.family, basis, components, level_priors
        )

    @property
    def coef_shape(self) -> tuple[int, int]:
        return len(self.objective.design.basis.scale), self.linear.n_predictors

    @functools.cached_property
    def gradient_cost(self) -> float:
        """Roughly, in multiplications."""
        design = self.objective.design
        return total(design.matrix.size + 25 * design.n_rows) * self.linear.n_predictors + 2 * self.objective.size**2

    def working(self, flat: np.ndarray) -> np.ndarray:
        """Columns of flattened coefficients as (basis size, classes, columns), identified."""
        return self.objective.penalty.identified(flat.reshape(*self.objective.shape, -1))

    def single(
        self, mean: np.ndarray, variances: np.ndarray | None = None, root: np.ndarray | None = None
    ) -> Components:
        axes = None if root is None else self.working(root)
        return Components(self.working(mean), variances, axes, np.array([self.objective.noise]), np.ones(1))

    def information(self, mode: Optimum) -> np.ndarray:
        """The Hessian of the loss, or its diagonal where there are too many coefficients."""
        objective = self.objective
        if objective.size <= DENSE_LIMIT:
            return objective.information(mode.position)
        diagonal = objective.information_diagonal(mode.position).ravel()
        if self.linear.family is not Family.GAUSSIAN or objective.needs_full_rank or objective.earlier:
            return diagonal
        determined = well_determined(objective, mode.position)[0]
        error = np.sqrt(2 * np.clip(objective.all_rows - determined, 0, determined))  # of that random estimate
        return _damped(diagonal, objective.penalty, determined + 3 * error)

    def remembering(self, posterior: Posterior, mode: Optimum, information: np.ndarray) -> Posterior:
        """With what `partial_fit` goes on from. At the mode, the loss's gradient is minus the prior's."""
        objective, features, guess = self.objective, self.problem.data.features, self.linear.guess
        origin, is_gaussian = mode.position.reshape(objective.shape), self.linear.family is Family.GAUSSIAN
        (penalty,), pull = objective.penalty.evaluate(origin[..., None])
        loss = Quadratic(
            origin,
            residual_squares(objective, mode.position) / 2 if is_gaussian else float(mode.value - penalty),
            pull[..., 0] / -objective.sharpness,
            information.reshape(objective.shape * information.ndim) / objective.sharpness,
            objective.target.weight,
        )
        scale = guess.scale if guess else None
        base_rate, drift = self._base_rate()
        target, basis = objective.target, objective.design.basis
        memory = Memory(features.moments, features.extremes, target, basis, loss, scale, base_rate)
        findings = dict(posterior.findings)
        if objective.earlier and (loss.is_diagonal or not is_gaussian):
            findings["approximation"] = UPDATE + " It keeps only the Hessian's diagonal." * loss.is_diagonal
        return dataclasses.replace(posterior, findings=findings, doubts=posterior.doubts + drift, state=memory)

    def _base_rate(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """For the memory, and a doubt if it has since moved further than a quadratic can follow."""
        target, earlier, family = self.objective.target, self.problem.data.earlier, self.linear.family
        now = np.atleast_1d(family.typical_predictor(target))
        if not isinstance(earlier, Memory) or family is Family.GAUSSIAN:
            return now, ()
        then = now + (earlier.base_rate - now) * earlier.target.weight / target.weight
        events = target.weight * (target.mean if family is Family.POISSON else np.minimum(target.mean, 1 - target.mean))
        return then, (_SORTED,) * bool(np.any((np.abs(now - then) > 1.5) & (events >= 10)))

    def point(self, optimum: Optimum, remember: bool = False) -> Posterior:
        law = self.law(self.single(optimum.position))
        posterior = Posterior(law, self.problem.method.name, {"converged": optimum.converged}, doubts=stalled(optimum))
        return self.remembering(posterior, optimum, self.information(optimum)) if remember else posterior


def _damped(diagonal: np.ndarray, penalty: Penalty, determined: float) -> np.ndarray:
    """With little noise, a diagonal claims to know more coefficients than there are rows. This one knows as many."""
    count = len(diagonal) - penalty.has_intercept
    ratios = diagonal[:count] / penalty.precision.ravel()[:count]

    def excess(log_factor: float) -> float:
        return float(np.sum(ratios / (ratios + np.exp(-log_factor))) - determined)

    if not excess(-80) < 0 < excess(0):
        return diagonal
    return np.append(np.exp(brentq(excess, -80, 0)) * diagonal[:count], diagonal[count:])


def stalled(optimum: Optimum) -> tuple[str, ...]:
    return () if optimum.converged else (_STALLED,)


def fit_mle(problem: Problem, remember: bool = False) -> Posterior:
    fit = LinearFit(problem, with_prior=False)
    optimum = fit.mode("The MLE")
    if isinstance(fit.linear.noise, Distribution):
        fit.objective.noise = (residual_squares(fit.objective, optimum.position) / fit.objective.target.weight) ** 0.5
    return fit.point(optimum, remember)


def fit_map(problem: Problem, remember: bool = False) -> Posterior:
    fit = LinearFit(problem)
    return fit.point(fit.mode("The MAP estimate"), remember)


def fit_lasso(problem: Problem) -> Posterior:
    fit = LinearFit(problem)
    objective, prior = fit.objective, fit.linear.coef
    assert isinstance(prior, Laplace)
    basis = objective.design.basis
    loc, scale = (part * basis.scale[:, None] for part in mean_and_sd(Normal(prior.loc, prior.scale), fit.coef_shape))
    kinks, weights = np.zeros(objective.shape), np.zeros(objective.shape)
    kinks[: len(loc)], weights[: len(loc)] = loc, 1 / scale
    # The L1 term identifies the coefficients. A precision too small to matter says that they are not flat.
    precision = objective.penalty.precision + 1e-300 * (weights > 0)
    objective.penalty = dataclasses.replace(objective.penalty, precision=precision, free_levels=())
    start = objective.plain_start()
    units = np.where((diagonal := objective.diagonal(start)) > 1e-200, diagonal, 1) ** -0.5
    return fit.point(minimize_with_l1(objective, start, weights.ravel(), units, kinks.ravel()))


class Approximation(NamedTuple):
    posterior: Posterior
    mode: np.ndarray
    root: np.ndarray  # of the covariance: a matrix, or the standard deviations where it is diagonal


def _skew(fit: LinearFit, variances: np.ndarray) -> float:
    """A wide classifier's mean over its mode. A learned scale suits the mode's predictions, so those are kept."""
    if fit.problem.method.name != "auto":
        return 1.0
    factor, guess = moderation(fit.objective, fit.problem.data, variances), fit.linear.guess
    return factor if guess and guess.scale else factor**0.5


def laplace(fit: LinearFit) -> Approximation:
    """The Gaussian at the mode, unchecked."""
    objective, mode = fit.objective, fit.mode()
    information = fit.information(mode)
    if information.ndim == 1:
        variances = 1 / (information + objective.penalty.precision.ravel())
        skew = _skew(fit, variances)
        law = fit.law(fit.single(skew * mode.position, variances[:, None]))
        posterior = Posterior(law, "laplace", {"approximation": DIAGONAL + WIDENED * (skew > 1)}, None, stalled(mode))
        return Approximation(fit.remembering(posterior, mode, information), mode.position, np.sqrt(variances))
    factor, log_normaliser = objective.factor(mode.position, information), objective.penalty.log_normaliser
    root = covariance_root(factor)
    log_evidence = (
        None if log_normaliser is None else float(log_normaliser - mode.value - np.log(np.diag(factor)).sum())
    )
    law = fit.law(fit.single(mode.position, np.ones((objective.size, 1)), root))
    posterior = Posterior(law, "laplace", {}, log_evidence, stalled(mode))
    return Approximation(fit.remembering(posterior, mode, information), mode.position, root)


def check_laplace(fit: LinearFit, approximation: Approximation) -> ImportanceCheck:
    objective, root, log_weights = fit.objective, approximation.root, []
    draws = 64 if root.ndim == 1 else 1024 if fit.gradient_cost < 2e6 else 256
    batch = int(np.clip(2**18 // objective.size, 1, 64))
    for _ in range(0, draws, batch):
        normals = fit.problem.rng.standard_normal((objective.size, batch))
        positions = approximation.mode[:, None] + (root[:, None] * normals if root.ndim == 1 else root @ normals)
        log_weights.append(np.sum(normals**2, 0) / 2 - objective.evaluate_many(positions, order=0)[0])
    return check_weights(np.concatenate(log_weights))


def fit_laplace(problem: Problem) -> Posterior:
    fit = LinearFit(problem)
    approximation = laplace(fit)
    check, posterior = check_laplace(fit, approximation), approximation.posterior
    # A diagonal in thousands of dimensions fails the check as a matter of course, and has its own note.
    doubts = () if approximation.root.ndim == 1 else check.doubts("The Laplace approximation")
    return dataclasses.replace(
        posterior, findings=posterior.findings | check.findings, doubts=posterior.doubts + doubts
    )


def fit_laplace_unchecked(problem: Problem) -> Posterior:
    """For a stream, where the rows that a check would need are gone."""
    return laplace(LinearFit(problem)).posterior


def refuse_batch(problem: Problem) -> Posterior:
    raise ValueError(
        'partial_fit carries a Gaussian from batch to batch, so it needs Normal, flat or "auto" priors, and '
        'method="auto", "laplace", "map" or "mle". With a prior for the noise, use "auto".'
    )
