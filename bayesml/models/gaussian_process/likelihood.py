"""The structure of a Gaussian process: a latent function, known by its values `f` at some stored points."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import Distribution, MultivariateNormal
from bayesml.distributions.families import Family
from bayesml.inference.problem import Engine, Problem
from bayesml.kernels import Kernel
from bayesml.numerics.arrays import ArrayLike


@dataclass(frozen=True, eq=False)
class Process:
    """Both the likelihood and the structure. The latent function is `centre + unit * f`, and `kernel` describes `f`."""

    kind: ClassVar[str] = "latent Gaussian"

    family: Family
    kernel: Kernel
    points: np.ndarray  # the training rows, or inducing points
    n_latents: int = 1  # one for each of more than two classes
    centre: float = 0.0
    unit: float = 1.0
    notes: dict[str, str] = field(default_factory=dict)  # what was approximated in choosing the kernel

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.n_latents, len(self.points)) if self.n_latents > 1 else (len(self.points),)

    def engine_for(self, problem: Problem) -> Engine | None:
        from bayesml.models.gaussian_process import engines

        return engines.fit if problem.model.structure else None

    def covariance_factor(self) -> ArrayLike:
        gram = self.kernel.matrix(jnp.asarray(self.points), jnp.asarray(self.points))
        return jnp.linalg.cholesky(gram + 1e-10 * jnp.trace(gram) * jnp.eye(len(gram)) / len(gram))

    def observed(self, latent: ArrayLike, noise: ArrayLike) -> Distribution:
        """Several classes are each set against the rest, and their probabilities scaled to sum to one."""
        if self.family is Family.CATEGORICAL:
            return self.family(jax.nn.log_sigmoid(latent))
        return self.family(self.centre + self.unit * latent, noise)

    def __call__(self, p: Any, X: Any) -> Distribution:
        weights = jax.scipy.linalg.cho_solve((self.covariance_factor(), True), p["f"].T)
        features = X @ jnp.eye(self.points.shape[1])
        return self.observed(self.kernel.matrix(features, jnp.asarray(self.points)) @ weights, p.get("noise"))

    def describe(self) -> str:
        return self.family.value.format(f"{self.centre:.4g} + {self.unit:.4g} f(X)" if self.unit != 1 else "f(X)")


@dataclass(frozen=True, eq=False)
class ProcessPrior:
    process: Process

    def __call__(self, p: Any) -> MultivariateNormal:
        return MultivariateNormal(0.0, scale_tril=self.process.covariance_factor(), shape=self.process.shape)

    def describe(self) -> str:
        return f"Gaussian process with {self.process.kernel!r}"
