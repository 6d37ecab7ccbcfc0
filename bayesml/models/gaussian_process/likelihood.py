"""The likelihood of a Gaussian process, given the latent function's values `f` at the stored points."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesml.data.dataset import Dataset
from bayesml.data.table import Table
from bayesml.distributions import Distribution
from bayesml.distributions.base import spelled
from bayesml.distributions.families import Family
from bayesml.inference.problem import Engine, Problem
from bayesml.models.gaussian_process import engines
from bayesml.models.gaussian_process.link import ProcessLink
from bayesml.models.gaussian_process.priors import ProcessPrior
from bayesml.parameters import Prior, Values


@dataclass(frozen=True, eq=False)
class ProcessLikelihood:
    """Each row's distribution, with the function's value at that row integrated out.

    Given `f`, the value is Normal with a mean m and a variance v, which is zero at a stored point. For regression v
    adds to the variance of the noise, which with inducing points is FITC (Snelson and Ghahramani 2006). For labels the
    logit is m / √(1 + π v / 8), which gives the mean of the probability to within 0.02 (MacKay 1992).
    """

    link: ProcessLink
    process: ProcessPrior  # says where the entries of `f` lie, and how the function goes on between them
    propagates: bool = False  # whether "auto" fits labels by expectation propagation, and not by Laplace

    def __call__(self, p: Values, X: Any) -> Distribution:
        blocks = X.features() if isinstance(X, Table) else ()
        unseen = [slice(block.start, block.start + block.width) for block in blocks for _ in range(block.spare or 0)]
        new_levels, n_features = unseen if self.process.has_new_levels else [], self.process.points.shape[1]
        rows = X @ jnp.eye(n_features + len(unseen), n_features + len(new_levels))
        mean, variance = self.process.conditional(jnp.asarray(p["f"]), rows, new_levels)
        if self.link.family is Family.GAUSSIAN:
            scale = jnp.sqrt(p["noise"] ** 2 + self.link.unit**2 * variance)
            return self.link(mean, jnp.copysign(scale, p["noise"]))  # so that a negative noise is still refused
        return self.link.of_predictor(((self.link.centre + mean).T / jnp.sqrt(1 + np.pi * variance / 8)).T)

    def under(self, prior: Prior) -> ProcessLikelihood:
        """With the kernel and points of `prior["f"]`. Under any other kind of prior, it interpolates as before."""
        return replace(self, process=prior["f"]) if isinstance(prior.get("f"), ProcessPrior) else self

    def describe(self) -> str:
        family, centre, unit = self.link
        latent = "f(X)" if unit == 1 else f"{unit:.4g} f(X)"
        latent = f"{spelled(centre)} + {latent}" if np.any(centre) else latent
        return family.value.format(f"log_sigmoid({latent})" if family is Family.CATEGORICAL else latent)

    def engine_for(self, problem: Problem) -> Engine | None:
        """The closed form, if the prior of `f` is a Gaussian process and any noise is known."""
        prior, family, noise = problem.model.prior, self.link.family, problem.model.prior.get("noise", 0.0)
        if set(prior) != ({"f", "noise"} if family is Family.GAUSSIAN else {"f"}):
            return None
        is_plain = type(self) is ProcessLikelihood and type(prior["f"]) is ProcessPrior
        is_noise_known = isinstance(noise, float | int) and 0 <= noise < np.inf
        if not (is_plain and is_noise_known and problem.model.rows == "independent"):
            return None
        if problem.method.name not in engines.METHODS.get(family, ()) or not self._suits(problem.data):
            return None
        return functools.partial(engines.fit, self.link, prior["f"], float(noise), self.propagates)

    def _suits(self, data: Dataset) -> bool:
        family, y = self.link.family, data.targets
        if data.X is None or data.X.shape[1:] != self.process.points.shape[1:] or y.ndim != 1:
            return False
        is_in_support = family is not Family.BERNOULLI or bool(np.isin(y, (0, 1)).all())
        return is_in_support and self.process.per_class == (family is Family.CATEGORICAL)
