"""Distributions over vectors and matrices. Their `shape=` is that of the whole array, the last axes included."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from bayesml.distributions import supports
from bayesml.distributions.base import FINITE, POSITIVE, Distribution, Placed, argument, given, require_one_of
from bayesml.distributions.continuous import Beta
from bayesml.distributions.location_scale import Normal
from bayesml.distributions.special import LOG_ROOT_TAU, log_gamma_kernel, log_power_of_zero, log_rising_ratio
from bayesml.distributions.supports import Shape
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.precision import is_traced

STRAY = 1e-6  # of an entry that should be zero, relative to its matrix's diagonal: it admits rounding in float32


class MultivariateNormal(Distribution):
    """A Gaussian vector, by its covariance matrix or by that matrix's lower Cholesky factor."""

    loc: ArrayLike = argument(FINITE, default=0.0)
    covariance_matrix: ArrayLike | None = argument(FINITE, default=None)
    scale_tril: ArrayLike | None = argument(FINITE, default=None)
    support = supports.Vectors()

    def __check_init__(self) -> None:
        require_one_of(self, "covariance_matrix", "scale_tril")
        shape = self._matrix_shape
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"MultivariateNormal needs a square matrix; got shape {shape}.")
        if is_traced(matrix := given(self.covariance_matrix, self.scale_tril)):
            return
        for message, is_misread in self.misreadings().items():
            if is_misread:
                raise ValueError(message)
        if self.scale_tril is None and not np.linalg.eigvalsh(np.asarray(matrix)).min() > 0:
            raise ValueError("MultivariateNormal's covariance_matrix must be symmetric and positive definite.")
        if not np.diagonal(matrix, 0, -2, -1).min() > 0:
            raise ValueError("MultivariateNormal's scale_tril must have a positive diagonal, as a Cholesky factor has.")

    def misreadings(self) -> dict[str, Array]:
        matrix: Any = given(self.covariance_matrix, self.scale_tril)
        diagonal = abs(matrix.diagonal(0, -2, -1))
        if self.scale_tril is None:
            stray, size = matrix - matrix.mT, diagonal[..., None] ** 0.5 * diagonal[..., None, :] ** 0.5
            message = (
                "MultivariateNormal's covariance_matrix must be symmetric and positive definite. Give a Cholesky "
                "factor as scale_tril=."
            )
        else:
            stray, size = matrix * (1 - np.tri(matrix.shape[-1])), diagonal[..., None]
            message = (
                "MultivariateNormal's scale_tril must be lower triangular. Give a covariance or correlation matrix as "
                "covariance_matrix=, transpose an upper factor, or drop the upper triangle with jnp.tril."
            )
        return {message: (abs(stray) > STRAY * size).any()}

    @property
    def _matrix_shape(self) -> Shape:
        return jnp.shape(given(self.covariance_matrix, self.scale_tril))

    @property
    def _factor(self) -> jax.Array:
        matrix = given(self.covariance_matrix, self.scale_tril)
        return jnp.linalg.cholesky(matrix) if self.scale_tril is None else jnp.tril(matrix)

    @property
    def value_shape(self) -> Shape:
        return jnp.broadcast_shapes(jnp.shape(self.loc), self._matrix_shape[:-1])

    def log_density(self, value: ArrayLike) -> jax.Array:
        factor = self._factor
        z = _solve_lower(factor, value - self.loc)
        return -jnp.sum(0.5 * z**2 + LOG_ROOT_TAU + jnp.log(jnp.diagonal(factor, 0, -2, -1)), -1)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return Normal(self.loc, jnp.sqrt(self.variance)).cdf(value)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jnp.matvec(self._factor, jax.random.normal(key, shape)) + self.loc

    @property
    def mean(self) -> ArrayLike:
        return self.loc

    @property
    def variance(self) -> ArrayLike:
        return jnp.sum(self._factor**2, -1)

    def place(self, free: Array, centring: ArrayLike | None) -> Placed:
        factor = self._factor
        if centring is None or free.ndim == 1:  # one long vector, as in a Gaussian process, mixes best non-centred
            return Placed(self.loc + jnp.matvec(factor, free), jnp.sum(Normal().log_density(free)))
        log_pivots = jnp.log(jnp.diagonal(factor, 0, -2, -1))

        def partial_factor(share: ArrayLike) -> jax.Array:
            """A factor that goes, row by row, from the identity at no centring to the whole factor at full centring."""
            diagonal = jnp.exp(log_pivots * share)[..., None] * np.eye(free.shape[-1])
            return jnp.tril(factor, -1) * jnp.expand_dims(share, -1) + diagonal

        z = _solve_lower(partial_factor(centring), free)
        log_density = jnp.sum(Normal().log_density(z) - centring * log_pivots)
        value = self.loc + jnp.matvec(factor, z)
        return Placed(value, log_density, log_pivots, lambda other: jnp.matvec(partial_factor(other), z))


def _solve_lower(factor: ArrayLike, vector: ArrayLike) -> jax.Array:
    return jnp.vectorize(functools.partial(solve_triangular, lower=True), signature="(n,n),(n)->(n)")(factor, vector)


class Dirichlet(Distribution):
    """Shares that sum to one along the last axis. With one number it is symmetric, and `shape=` gives its size."""

    concentration: ArrayLike = argument(POSITIVE)
    support = supports.Simplex()

    def _log_density(self, shares: ArrayLike, log_shares: jax.Array) -> jax.Array:
        """The density of independent gamma variables, over that of their total, with the total at its mean."""
        total = self._total(log_shares)
        log_total = jnp.log(total)
        each = log_gamma_kernel(self.concentration, total * shares, log_total + log_shares) - log_shares
        return jnp.sum(each, -1) - log_gamma_kernel(total, total, log_total)[..., 0]

    def _total(self, shares: jax.Array) -> jax.Array:
        return jnp.sum(self.concentration + jnp.zeros(shares.shape[-1]), -1, keepdims=True)

    def log_density(self, value: ArrayLike) -> jax.Array:
        shares = jnp.asarray(value, float)
        surplus = self._total(shares)[..., 0] * (jnp.sum(shares, -1) - 1)  # the gamma densities' exponents leave this
        at_zero = jnp.sum(log_power_of_zero(self.concentration - 1, shares), -1)
        return self._log_density(shares, jnp.log(jnp.where(shares == 0, 1.0, shares))) + surplus + at_zero

    def place(self, free: Array, centring: ArrayLike | None) -> Placed:
        shares, log_determinant = self.support.constrain(free)
        return Placed(shares, jnp.sum(self._log_density(shares, self.support.log_shares(free))) + log_determinant)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        return jax.random.dirichlet(key, jnp.broadcast_to(self.concentration, shape))

    @property
    def _marginal(self) -> Beta:
        if not jnp.ndim(self.concentration):
            raise ValueError("To predict, a Dirichlet likelihood needs one concentration for each share.")
        return Beta(self.concentration, jnp.sum(self.concentration, -1, keepdims=True) - self.concentration)

    def cdf(self, value: ArrayLike) -> jax.Array:
        return self._marginal.cdf(value)

    @property
    def mean(self) -> ArrayLike:
        return self._marginal.mean

    @property
    def variance(self) -> ArrayLike:
        return self._marginal.variance


class LKJ(Distribution):
    """A prior on correlation matrices: uniform at `concentration` 1, and nearer the identity above that.

    Its density is proportional to det(R) ** (concentration - 1) (Lewandowski, Kurowicka and Joe 2009).
    """

    dimension: int = eqx.field(static=True)
    concentration: ArrayLike = argument(POSITIVE, default=1.0)
    support = supports.Correlations()

    def __check_init__(self) -> None:
        if not isinstance(self.dimension, int | np.integer) or self.dimension < 2:
            raise ValueError(f"LKJ's first argument is the size of the matrix, 2 or more; got {self.dimension!r}.")

    @property
    def arguments(self) -> dict[str, ArrayLike]:
        return {"dimension": self.dimension, "concentration": self.concentration}

    @property
    def value_shape(self) -> Shape:
        return (*jnp.shape(self.concentration), self.dimension, self.dimension)

    @property
    def _partial_concentrations(self) -> jax.Array:
        """The partial correlations are independent, each a symmetric Beta stretched to (-1, 1)."""
        columns = np.tril_indices(self.dimension, -1)[1]
        return jnp.expand_dims(self.concentration, -1) + (self.dimension - 2 - columns) / 2

    def _log_density(self, log_determinant: jax.Array) -> jax.Array:
        each = self._partial_concentrations
        log_betas = 0.5 * jnp.log(np.pi / each) - log_rising_ratio(each, 0.5)  # log B(each, 1/2)
        return log_determinant * (self.concentration - 1) - jnp.sum(log_betas, -1)

    def log_density(self, value: ArrayLike) -> jax.Array:
        return self._log_density(2 * jnp.sum(jnp.log(jnp.diagonal(jnp.linalg.cholesky(value), 0, -2, -1)), -1))

    def place(self, free: Array, centring: ArrayLike | None) -> Placed:
        matrix, log_jacobian = self.support.constrain(free)
        log_density = self._log_density(jnp.sum(self.support.log_unexplained(free), -1))
        return Placed(matrix, jnp.sum(log_density) + log_jacobian)

    def sample(self, key: jax.Array, shape: Shape) -> jax.Array:
        each = self._partial_concentrations
        partial = 2 * jax.random.beta(key, each, each, self.support.free_shape(shape)) - 1
        return jnp.asarray(self.support.constrain(jnp.arctanh(partial))[0])
