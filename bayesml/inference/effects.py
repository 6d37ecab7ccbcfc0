"""The group effects of any declared model, integrated out with dense algebra.

The gradient of log det H needs third derivatives along the columns r of a root of H⁻¹. They are second differences of
the energy's gradient, g(x + εr) - 2 g(x) + g(x - εr), which cost no further compilation.
"""

import itertools
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import Distribution, MultivariateNormal, Normal
from bayesml.inference import integrated, laplace, mode, scales
from bayesml.inference.curvature import descent_root, most_exact_objective
from bayesml.inference.gaussian import Gaussian
from bayesml.inference.marginal import CUBES_PER_ROW, latent_mode
from bayesml.inference.methods import PointMethod
from bayesml.inference.problem import OffersEngines, Problem
from bayesml.inference.start import checked_start, random_start
from bayesml.inference.target import Target
from bayesml.model import ReadsData
from bayesml.numerics.linalg import cholesky, covariance_root, flat_coordinates
from bayesml.numerics.newton import Optimum
from bayesml.numerics.precision import is_traced
from bayesml.numerics.tracing import shapes_from, trace
from bayesml.parameters import place, shape_of, walk
from bayesml.posterior import Posterior
from bayesml.posterior.representation import Arrays

DIFFERENCE = 0.02  # in sds. Truncation then errs by 1e-5 of the third derivative, and rounding by less.
FEW_SCALES, MOST_SCALES = 8, 30  # the likelihood's join those of the priors up to the first; past the second, none do
FURTHER_STARTS = 2
RIDGE, RIDGE_STEP = 1e-3, 1e-4  # among scales: a scaled curvature that counts as none, and the step that measures it


def effects_in(problem: Problem) -> list[str]:
    """The entries with a value for each level whose prior is Normal, and depends on other parameters."""
    prior, likelihood, found = problem.model.prior, problem.model.likelihood, list[str]()
    if isinstance(likelihood, OffersEngines) and not isinstance(likelihood, ReadsData):
        return found  # a ready-made model's methods mean the same on every engine

    def note(name: str, distribution: Distribution) -> jax.Array:
        is_by_level = distribution.per is not None or getattr(prior[name], "is_integrated", False)
        is_dependent = any(map(is_traced, jax.tree.leaves(distribution)))
        if is_by_level and is_dependent and type(distribution) in (Normal, MultivariateNormal):
            found.append(name)
        return jnp.zeros(shape_of(distribution, problem.layout.axes)[0]) + 0.0

    if problem.data.n_rows and any(map(callable, prior.values())):
        shapes_from(lambda: dict(walk(prior, note)))
    return found


class _Root(NamedTuple):
    """A root of the inverse of a Hessian."""

    matrix: np.ndarray

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self.matrix @ (vector @ self.matrix)


class DenseMarginal:
    """A target's energy, with the entries that are `latent` integrated out."""

    def __init__(self, target: Target, latent: list[str]) -> None:
        if target.size > mode.HESSIAN_LIMIT:
            raise ValueError(
                f"Integrating out the group effects of a declared model is limited to {mode.HESSIAN_LIMIT:,} unknowns, "
                f"and this has {target.size:,}. Declare it with bm.formula, which has no such limit, or use "
                'method="mcmc", or bm.inference.MAP(integrate=False) for the joint mode.'
            )
        self.target, self.density, self.objective = target, target.density, most_exact_objective(target)
        self.layout = target.layout.only([name for name in target.layout.spans if name not in latent])
        self.is_latent = np.zeros(target.size, bool)
        for name in set(latent) & set(target.layout.spans):
            self.is_latent[target.layout.spans[name]] = True
        self._start, self.context = checked_start(target)
        self.cost = target.size * (target.problem.data.n_rows + target.size**2 / CUBES_PER_ROW)
        self._recent = np.zeros(self.is_latent.sum())

    def starts(self) -> list[np.ndarray]:
        further = [random_start(self.target) for _ in range(FURTHER_STARTS * (self.cost < mode.CHEAP))]
        return [start[~self.is_latent] for start in [self._start, *further]]

    def names_at(self, coordinates: np.ndarray) -> list[str]:
        return self.layout.names_at(coordinates)

    def joined(self, positions: np.ndarray, latents: np.ndarray) -> np.ndarray:
        """The target's positions, from their two parts along a last axis."""
        whole = np.empty((*latents.shape[:-1], self.target.size))
        whole[..., ~self.is_latent], whole[..., self.is_latent] = positions, latents
        return whole

    def hessian_rows(self, whole: np.ndarray, which: np.ndarray) -> np.ndarray:
        return (
            self.objective.hessian_times(whole, np.eye(len(whole))[which]) if which.any() else np.empty((0, len(whole)))
        )

    def given(self, position: np.ndarray) -> DenseConditional | None:
        is_latent = self.is_latent

        def evaluate(latents: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.target.evaluate(self.joined(position, latents))
            return value, gradient[is_latent]

        def factor(latents: np.ndarray) -> _Root:
            hessian = self.hessian_rows(self.joined(position, latents), is_latent)[:, is_latent]
            lower = cholesky(hessian)
            return _Root(descent_root(hessian) if lower is None else covariance_root(lower))

        if (found := latent_mode(evaluate, factor, [self._recent, 0 * self._recent])) is None:
            return None
        rows = self.hessian_rows(self.joined(position, found), is_latent)
        if (lower := cholesky(rows[:, is_latent])) is None:
            return None
        self._recent = found
        return DenseConditional(self, position, Gaussian.at_mode(found, lower), rows[:, ~is_latent])

    def values(self, positions: np.ndarray, latents: np.ndarray) -> Arrays:
        return {name: value[0] for name, value in self.target.values(self.joined(positions, latents)[None]).items()}


class DenseConditional:
    """The Gaussian of the latent values. `cross` holds the second derivatives in those and in ψ."""

    is_exact = False

    def __init__(self, marginal: DenseMarginal, position: np.ndarray, gaussian: Gaussian, cross: np.ndarray) -> None:
        self.marginal, self.position, self.mode, self._cross = marginal, position, gaussian.mean, cross
        self._root, self._whole = gaussian.root, marginal.joined(position, gaussian.mean)
        self._least, self._gradient = marginal.target.evaluate(self._whole)
        self.energy = self._least - gaussian.log_volume

    @cached_property
    def _volume_gradient(self) -> np.ndarray:
        """Of (1 / 2) log det H, in all the target's coordinates."""
        steps = self.marginal.joined(0 * self.position, DIFFERENCE * self._root.T)
        ahead, behind = (self.marginal.target.evaluate_many(self._whole + sign * steps)[1] for sign in (1, -1))
        return np.sum(ahead + behind - 2 * self._gradient, 0) / (2 * DIFFERENCE**2)

    @cached_property
    def shift(self) -> np.ndarray:
        return -_Root(self._root).solve(self._volume_gradient[self.marginal.is_latent])

    def slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """The rough Hessian is that of the energy at its latent mode, without log det H."""
        is_outer, whitened = ~self.marginal.is_latent, self._root.T @ self._cross
        own = self.marginal.hessian_rows(self._whole, is_outer)[:, is_outer]
        gradient = (self._gradient + self._volume_gradient)[is_outer] + self.shift @ self._cross
        return gradient, own - whitened.T @ whitened

    def spread(self, normals: np.ndarray) -> np.ndarray:
        return self._root @ normals

    def excess(self, latents: np.ndarray) -> np.ndarray:
        return self.marginal.target.evaluate_many(self.marginal.joined(self.position, latents.T))[0] - self._least


def fit_point(problem: Problem) -> Posterior:
    """The engine for "mle" and "map", which integrates out any group effects unless it is told not to."""
    assert isinstance(problem.method, PointMethod)
    effects = effects_in(problem) if problem.method.integrate else []
    if not effects:
        return mode.fit(problem)
    marginal = DenseMarginal(Target(problem, mode.density_for(problem.method), effects), effects)
    optimum, ends, doubts = integrated.optimum_of(marginal)
    if error := marginal.target.gradient_error(below=-np.inf if optimum.converged else np.inf):
        raise error
    if not ends.any():
        _refuse_ridge(marginal, optimum)
    return integrated.point_at(marginal, optimum, ends, doubts)


def _refuse_ridge(marginal: DenseMarginal, optimum: Optimum) -> None:
    """Raise if scales trade off exactly, as the noise does with the sd of an effect for each row."""
    is_scale, centre = marginal.layout.is_bounded, marginal.given(optimum.position)
    if marginal.density != "likelihood" or centre is None or not optimum.converged:
        return
    if found := scales.differenced_hessian(marginal, centre, np.full(len(is_scale), RIDGE_STEP)):
        flat = np.zeros_like(is_scale)
        flat[is_scale] = flat_coordinates(found[0][np.ix_(is_scale, is_scale)], RIDGE)
        if flat.any():
            raise mode.not_unique(marginal.density, marginal.layout.names_at(flat))


def fit_laplace(problem: Problem) -> Posterior:
    """The engine for "laplace". Beside group effects, it integrates numerically over the scales."""
    target, effects = Target(problem, "posterior"), effects_in(problem)
    outer = _scales_of(target, effects) if effects else None
    if outer is None:
        return laplace.approximate(target)
    latent = [name for name in target.layout.spans if name not in outer]
    marginal = DenseMarginal(target, latent)
    return scales.integrate(marginal, scales.peak_of(marginal), problem.rng)


def _scales_of(target: Target, effects: list[str]) -> set[str] | None:
    """The parameters behind the spread of a prior, and behind any argument of the likelihood that no effect enters.

    None if the former are too many to integrate over.
    """
    model, layout = target.problem.model, target.layout
    free = layout.unpack(target.origin)

    def behind(argument: int | None) -> set[str]:
        """The parameters on which this argument of the likelihood depends, or with None the effects' spreads."""

        def picked(free: dict[str, jax.Array], X: Any) -> Any:
            values, spreads = place(model.prior, free, "posterior")[0], []

            def note(name: str, prior: Distribution) -> Any:
                spreads.append(prior.arguments | {"loc": None} if name in effects else None)
                return values[name]

            walk(model.prior, note)
            return spreads if argument is None else jax.tree.leaves(model.observe(values, X))[argument]

        return set(itertools.compress(sorted(free), trace(picked, free, fixed=(target.X,)).code.used_arguments))

    of_priors = behind(None)
    n_arguments = len(jax.tree.leaves(model.outline(layout.axes, target.problem.data.X)))
    by_argument = map(behind, range(n_arguments))
    of_all = of_priors.union(*(names for names in by_argument if not names & set(effects)))
    if layout.only(list(of_all)).size <= FEW_SCALES:
        return of_all
    return of_priors if layout.only(list(of_priors)).size <= MOST_SCALES else None
