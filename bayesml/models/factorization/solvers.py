"""From normal equations and a prior to new vectors: their mode, or a draw."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.numerics.arrays import ArrayLike


class Prior(NamedTuple):
    """Independent Normals, one for each entry of a vector. An entry of variance zero stays where it is."""

    mean: np.ndarray
    variance: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return np.divide(1, self.variance, out=np.zeros_like(self.variance), where=self.variance > 0)


def exact_step(
    gram: np.ndarray, gradient: np.ndarray, vectors: np.ndarray, prior: Prior, noise: ArrayLike
) -> np.ndarray:
    """To the mode. Under a flat prior a vanishing ridge picks the least-norm solution."""
    is_free, diagonal = prior.variance > 0, np.arange(gram.shape[-1])
    ridge = noise**2 * prior.precision + 1e-10 * (np.trace(gram, 0, -2, -1)[..., None] + 1e-100)
    system = gram * (is_free[..., None] & is_free[..., None, :])
    system[..., diagonal, diagonal] += ridge
    return np.linalg.solve(system, (is_free * (gradient - ridge * (vectors - prior.mean)))[..., None])[..., 0]


def coordinate_step(
    gram: np.ndarray,
    gradient: np.ndarray,
    vectors: np.ndarray,
    prior: Prior,
    noise: float,
    normals: np.ndarray,
    overshoot: float,
) -> np.ndarray:
    """A pass over the entries for each row of `normals`: towards the mode where they are zero, else a Gibbs draw.

    It is many times cheaper than a Cholesky factor. Each entry lands beyond its conditional mean, by the share
    `overshoot` of where it was, which keeps the posterior and shortens the chain's memory (Adler 1981).
    """
    settings = np.array([prior.mean, noise**2 * prior.precision, prior.variance > 0], gram.dtype)
    scalars = np.array([noise * (1 - overshoot**2) ** 0.5, 1 + overshoot], gram.dtype)
    return np.asarray(_passes(gram, gradient, vectors, settings, scalars, normals))


@jax.jit
def _passes(
    gram: ArrayLike,
    gradient: ArrayLike,
    vectors: ArrayLike,
    settings: ArrayLike,
    scalars: ArrayLike,
    normals: ArrayLike,
) -> ArrayLike:
    (mean, ridge, is_free), (noise, reach), width = settings, scalars, vectors.shape[1]
    variance = is_free / (jnp.diagonal(gram, 0, 1, 2) + ridge + (1 - is_free))
    kicks = (noise * jnp.sqrt(variance.T) * normals).reshape(-1, len(vectors))

    def move(pull: ArrayLike, step: tuple[ArrayLike, ArrayLike]) -> tuple[ArrayLike, ArrayLike]:
        entry, kick = step
        change = reach * variance[:, entry] * pull[:, entry] + kick
        return pull - change[:, None] * (gram[:, entry] + ridge * (jnp.arange(width) == entry)), change

    entries = np.tile(np.arange(width, dtype=np.uint32), len(normals))
    changes = jax.lax.scan(move, gradient - ridge * (vectors - mean), (entries, kicks))[1]
    return changes.reshape(normals.shape).sum(0).T
