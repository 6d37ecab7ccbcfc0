"""From normal equations and a prior to new vectors: their mode, or a draw.

With the Gram matrix G, the gradient g and the ridge Λ = noise² / prior variance, the change d in a vector u has the
conditional distribution Normal(A⁻¹b, noise² A⁻¹), where A = G + Λ and b = g - Λ(u - prior mean).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.models.factorization.equations import Systems

# Under a flat prior, a ridge of this share of the Gram matrix's trace picks the least-norm solution. The floor is for a
# matrix of zeros.
VANISHING_RIDGE, LEAST_TRACE = 1e-10, 1e-100


class VectorPrior(NamedTuple):
    """Independent Normals, one for each entry of a vector. An entry of variance zero stays where it is."""

    mean: np.ndarray
    variance: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return np.divide(1, self.variance, out=np.zeros_like(self.variance), where=self.variance > 0)


def exact_step(systems: Systems, prior: VectorPrior, noise: float | np.ndarray) -> np.ndarray:
    """The change that takes each vector to its conditional mode."""
    gram, gradient, vectors = systems.gram, systems.gradient, systems.vectors
    is_free, diagonal = prior.variance > 0, np.arange(gram.shape[-1])
    ridge = noise**2 * prior.precision + VANISHING_RIDGE * (np.trace(gram, 0, -2, -1)[..., None] + LEAST_TRACE)
    matrix = gram * (is_free[..., None] & is_free[..., None, :])
    matrix[..., diagonal, diagonal] += ridge
    return np.linalg.solve(matrix, (is_free * (gradient - ridge * (vectors - prior.mean)))[..., None])[..., 0]


def coordinate_step(
    systems: Systems, prior: VectorPrior, noise: float, normals: np.ndarray, overshoot: float
) -> np.ndarray:
    """The change from a pass over the entries for each row of `normals`: a Gibbs draw, or with zeros a descent.

    It is many times cheaper than a Cholesky factor. An entry x of conditional mean m and standard deviation s becomes
    m - overshoot · (x - m) + s · sqrt(1 - overshoot²) · normal. This over-relaxation keeps the posterior and shortens
    the chain's memory (Adler 1981).
    """
    settings = np.array([prior.mean, noise**2 * prior.precision, prior.variance > 0], systems.gram.dtype)
    scalars = np.array([noise * (1 - overshoot**2) ** 0.5, 1 + overshoot], systems.gram.dtype)
    return np.asarray(_passes(systems.gram, systems.gradient, systems.vectors, settings, scalars, normals))


@jax.jit
def _passes(
    gram: jax.Array,
    gradient: jax.Array,
    vectors: jax.Array,
    settings: jax.Array,
    scalars: jax.Array,
    normals: jax.Array,
) -> jax.Array:
    (mean, ridge, is_free), (noise, relaxation), width = settings, scalars, vectors.shape[1]
    variance = is_free / (jnp.diagonal(gram, 0, 1, 2) + ridge + (1 - is_free))
    innovations = (noise * jnp.sqrt(variance.T) * normals).reshape(-1, len(vectors))

    def move(gradient: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        entry, innovation = step
        change = relaxation * variance[:, entry] * gradient[:, entry] + innovation
        return gradient - change[:, None] * (gram[:, entry] + ridge * (jnp.arange(width) == entry)), change

    entries = jnp.asarray(np.tile(np.arange(width, dtype=np.uint32), len(normals)))
    changes = jax.lax.scan(move, gradient - ridge * (vectors - mean), (entries, innovations))[1]
    return changes.reshape(normals.shape).sum(0).T
