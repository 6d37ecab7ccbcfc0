"""Distributions over vectors and matrices. Their `shape=` is that of the whole array, the last axes included."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jax.scipy.linalg import solve_triangular

from bayesml.distributions import supports
from bayesml.distributions.base import FINITE, POSITIVE, Distribution, Placed, argument, require_one_of
from bayesml.distributions.continuous import Beta
from bayesml.distributions.location_scale import LOG_ROOT_TAU, Normal
from bayesml.distributions.supports import Shape, Support
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.precision import is_traced


class MultivariateNormal(Distribution):
    """A Gaussian vector, by its covariance matrix or by that matrix's lower Cholesky factor."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    covariance_matrix: ArrayLike = argument(FINITE, default=None)
    scale_tril: ArrayLike = argument(FINITE, default=None)

    def __check_init__(self) -> None:
        require_one_of(self, "covariance_matrix", "scale_tril")
        shape, covariance = jnp.shape(self._matrix), self.covariance_matrix
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"MultivariateNormal needs a square matrix; got shape {shape}.")
        known = covariance is not None and not is_traced(covariance)
        if known and not (np.allclose(covariance, covariance.mT) and np.linalg.eigvalsh(covariance).min() > 0):
            raise ValueError("MultivariateNormal's covariance_matrix must be symmetric and positive definite.")

    @property
    def _matrix(self) -> ArrayLike:
        return self.covariance_matrix if self.scale_tril is None else self.scale_tril

    @property
    def _factor(self) -> ArrayLike:
        return jnp.linalg.cholesky(self.covariance_matrix) if self.scale_tril is None else jnp.tril(self.scale_tril)

    @property
    def support(self) -> Support:
        return supports.Vectors()

    @property
    def value_shape(self) -> Shape:
        return jnp.broadcast_shapes(jnp.shape(self.loc), self._matrix.shape[:-1])

    def log_density(self, value: ArrayLike) -> ArrayLike:
        factor = self._factor
        z = _solve_lower(factor, value - self.loc)
        return -jnp.sum(0.5 * z**2 + LOG_ROOT_TAU + jnp.log(jnp.diagonal(factor, 0, -2, -1)), -1)

    def cdf(self, value: ArrayLike) -> ArrayLike:
        return Normal(self.loc, jnp.sqrt(self.variance)).cdf(value)

    def sample(self, key: jax.Array, shape: Shape) -> ArrayLike:
        return self.loc + jnp.matvec(self._factor, jax.random.normal(key, shape))

    @property
    def mean(self) -> ArrayLike:
        return self.loc

    @property
    def variance(self) -> ArrayLike:
        return jnp.sum(self._factor**2, -1)

    def place(self, free: ArrayLike, centring: ArrayLike | None) -> Placed:
        factor = self._factor
        if centring is None or free.ndim == 1:  # one long vector, as in a Gaussian process, mixes best non-centred
            return Placed(self.loc + jnp.matvec(factor, free), jnp.sum(Normal().log_density(free)))
        log_pivots = jnp.log(jnp.diagonal(factor, 0, -2, -1))

        def partial_factor(share: ArrayLike) -> ArrayLike:
            """From the identity, at no centring, to the whole factor, row by row."""
            return share[..., None] * jnp.tril(factor, -1) + jnp.exp(share * log_pivots)[..., None] * np.eye(
                free.shape[-1]
            )

        z = _solve_lower(partial_factor(centring), free)
        log_density = jnp.sum(Normal().log_density(z) - centring * log_pivots)
        return Placed(
            self.loc + jnp.matvec(factor, z), log_density, log_pivots, lambda c: jnp.matvec(partial_factor(c), z)
        )


def _solve_lower(factor: ArrayLike, vector: ArrayLike) -> ArrayLike:
    return jnp.vectorize(functools.partial(solve_triangular, lower=True), signature="(n,n),(n)->(n)")(factor, vector)


class Dirichlet(Distribution):
    """Shares that sum to one along the last axis. With one number it is symmetric, and `shape=` gives its size."""

    concentration: ArrayLike = argument(POSITIVE)

    @property
    def support(self) -> Support:
        return supports.Simplex()

    def log_density(self, value: ArrayLike) -> ArrayLike:
        counts = self.concentration + jnp.zeros(jnp.shape(value)[-1])
        terms = special.xlogy(counts - 1, value) - special.gammaln(counts)
        return jnp.sum(terms, -1) + special.gammaln(jnp.sum(counts, -1))

    def sample(self, key: jax.Array, shape: Shape) -> ArrayLike:
        return jax.random.dirichlet(key, jnp.broadcast_to(self.concentration, shape))

    @property
    def _marginal(self) -> Beta:
        if not jnp.ndim(self.concentration):
            raise ValueError("To predict, a Dirichlet likelihood needs one concentration for each share.")
        return Beta(self.concentration, jnp.sum(self.concentration, -1, keepdims=True) - self.concentration)

    def cdf(self, value: ArrayLike) -> ArrayLike:
        return self._marginal.cdf(value)

    @property
    def mean(self) -> ArrayLike:
        return self._marginal.mean

    @property
    def variance(self) -> ArrayLike:
        return self._marginal.variance


class LKJ(Distribution):
    """A prior on correlation matrices: uniform at `concentration` 1, and nearer the identity above that."""

    dimension: int = eqx.field(static=True)
    concentration: ArrayLike = argument(POSITIVE, default=1.0)

    def __check_init__(self) -> None:
        if not isinstance(self.dimension, int | np.integer) or self.dimension < 2:
            raise ValueError(f"LKJ's first argument is the size of the matrix, 2 or more; got {self.dimension!r}.")

    @property
    def arguments(self) -> dict[str, ArrayLike]:
        return {"dimension": self.dimension, "concentration": self.concentration}

    @property
    def support(self) -> Support:
        return supports.Correlations()

    @property
    def value_shape(self) -> Shape:
        return (*jnp.shape(self.concentration), self.dimension, self.dimension)

    @property
    def _partial_concentrations(self) -> ArrayLike:
        """The partial correlations are independent, each a symmetric Beta stretched to (-1, 1)."""
        columns = np.tril_indices(self.dimension, -1)[1]
        return jnp.expand_dims(self.concentration, -1) + (self.dimension - 2 - columns) / 2

    def log_density(self, value: ArrayLike) -> ArrayLike:
        each = self._partial_concentrations
        log_normaliser = jnp.sum((2 * each - 1) * np.log(2) + 2 * special.gammaln(each) - special.gammaln(2 * each), -1)
        log_determinant = 2 * jnp.sum(jnp.log(jnp.diagonal(jnp.linalg.cholesky(value), 0, -2, -1)), -1)
        return (self.concentration - 1) * log_determinant - log_normaliser

    def sample(self, key: jax.Array, shape: Shape) -> ArrayLike:
        each = self._partial_concentrations
        partial = 2 * jax.random.beta(key, each, each, self.support.free_shape(shape)) - 1
        return self.support.constrain(jnp.arctanh(partial))[0]
