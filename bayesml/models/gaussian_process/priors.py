"""The prior of a Gaussian process."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.dataset import CLASSES
from bayesml.distributions import MultivariateNormal
from bayesml.kernels import Kernel
from bayesml.kernels.levels import with_new_levels
from bayesml.parameters import Values

JITTER = 1e-10  # of the mean variance: enough to factor a Gram matrix that repeated or close points make singular


@dataclass(frozen=True, eq=False)
class ProcessPrior:
    """The prior of a latent function's values at the stored points Z: f ~ Normal(0, K), where K = kernel(Z, Z)."""

    kernel: Kernel
    points: np.ndarray  # the training rows, or inducing points
    per_class: bool = False  # whether each class has a function of its own, independent of the others
    has_new_levels: bool = False  # whether an unseen level gets a feature of its own, or is zero in every feature

    @property
    def shape(self) -> tuple[str | int, ...]:
        return (CLASSES, len(self.points)) if self.per_class else (len(self.points),)

    def __call__(self, p: Values) -> MultivariateNormal:
        return MultivariateNormal(0.0, scale_tril=self._covariance_factor(), shape=self.shape)

    def describe(self) -> str:
        return f"Gaussian process with {self.kernel!r}"

    def conditional(self, f: jax.Array, X: jax.Array, new_levels: Sequence[slice] = ()) -> tuple[jax.Array, jax.Array]:
        """The function's mean k K⁻¹ f and variance k(x, x) - k K⁻¹ kᵀ at each row x, where k = kernel(x, Z).

        At a stored point the mean is that entry of `f` and the variance is zero, with no error from the jitter. `X` has
        a further feature for each of the `new_levels`.
        """
        kernel = with_new_levels(self.kernel, self.points.shape[1], new_levels)
        points = jnp.asarray(self.widened_points(new_levels))
        cross = kernel.matrix(X, points)
        matches = jax.lax.map(lambda row: (row == points).all(1), X)
        is_stored, first_match = matches.any(1), jax.nn.one_hot(matches.argmax(1), len(points))
        interpolation = jax.scipy.linalg.cho_solve((self._covariance_factor(), True), cross.T).T
        variance = jnp.maximum(jax.vmap(kernel.pair)(X, X) - jnp.sum(interpolation * cross, 1), 0)
        return jnp.where(is_stored[:, None], first_match, interpolation) @ f.T, jnp.where(is_stored, 0.0, variance)

    def widened_points(self, new_levels: Sequence[slice]) -> np.ndarray:
        """The stored points, with a zero for each new level."""
        return np.pad(self.points, ((0, 0), (0, len(new_levels)))) if new_levels else self.points

    def _covariance_factor(self) -> jax.Array:
        gram = self.kernel.matrix(jnp.asarray(self.points), jnp.asarray(self.points))
        return jnp.linalg.cholesky(gram + JITTER * jnp.trace(gram) * jnp.eye(len(gram)) / len(gram))
