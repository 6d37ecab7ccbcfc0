"""Each row's log likelihood and its derivatives in the linear predictor, from the shared distributions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions.families import Family
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.padding import aligned, padded_length
from bayesml.numerics.tracing import WIDE_VECTORS


class RowTerms:
    def __init__(self, family: Family, y: np.ndarray, weights: np.ndarray) -> None:
        self.family, self.y, self.weights = family, y, weights
        self._blocks: dict[tuple[int, int], Any] = {}

    def __call__(self, rows: slice, predictors: np.ndarray, noise: float, order: int) -> list[np.ndarray]:
        """For predictors of (rows, classes, points): minus the log likelihood at each point, then `order` derivatives.

        The second derivative is given by its diagonal. For several classes, the probabilities follow it.
        """
        count, key = len(predictors), (rows.start, rows.stop)
        length = padded_length(count)
        if key not in self._blocks:
            self._blocks[key] = jax.device_put((aligned(self.y[rows], length), aligned(self.weights[rows], length)))
        loss, *derivatives = _terms(aligned(predictors, length), *self._blocks[key], noise, self.family, order)
        return [np.asarray(loss), *(np.asarray(part)[:count] for part in derivatives)]


@functools.partial(jax.jit, static_argnums=(4, 5), compiler_options=WIDE_VECTORS)
def _terms(
    predictors: ArrayLike, y: ArrayLike, weights: ArrayLike, noise: ArrayLike, family: Family, order: int
) -> list[ArrayLike]:
    def likelihood(predictors: ArrayLike) -> Any:
        return family(predictors.mT if family is Family.CATEGORICAL else predictors[:, 0], noise)

    def losses(predictors: ArrayLike) -> ArrayLike:
        return -likelihood(predictors).log_density(y[:, None])

    slope = jax.grad(lambda predictors: jnp.sum(weights[:, None] * losses(predictors)))
    terms = [weights @ losses(predictors)]
    if order > 0:
        terms.append(slope(predictors))
    if order > 1 and family is Family.CATEGORICAL:
        probabilities = likelihood(predictors).mean.mT
        terms += [weights[:, None, None] * probabilities, probabilities]
    elif order > 1:
        terms.append(jax.jvp(slope, (predictors,), (jnp.ones_like(predictors),))[1])
    return terms
