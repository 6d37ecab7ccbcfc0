"""Coordinates in which a group's correlated terms are orthogonal over the rows.

A slope on a column that is far from zero, such as a year, has a correlation near ±1 with its intercept. The density of
the sds and the correlation is then a thin, curved ridge. So the engine works with effects u' for the columns Z T, where
u = T u'. The prior stays as declared. With k terms, a posterior in the sds s' and correlations of u' gains the factor

    |T| ^ (k + 1) · Π (s' / s) ^ k,

which is the Jacobian from those to the covariance, then through T, and back to the declared sds s and correlations.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import LKJ, Distribution, HalfFlat
from bayesml.inference.problem import Problem
from bayesml.models.multilevel.formula import Formula
from bayesml.models.multilevel.priors import Effects
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.linalg import cholesky, covariance_root
from bayesml.parameters import Density, Prior

LEAST_PIVOT = 1e-12  # of a column's square. With less, it repeats the others but for rounding.


class OrthogonalTerms(NamedTuple):
    """One group's T, whose columns keep the sizes of the group's own."""

    effects: Effects
    matrix: np.ndarray

    @property
    def stand_ins(self) -> dict[str, Distribution]:
        """Priors that are flat in the new sds and correlations."""
        return {self.effects.sd: HalfFlat(shape=self.effects.width), str(self.effects.corr): LKJ(self.effects.width)}

    def declared(
        self, prior: Prior, values: Mapping[str, Any], density: Density
    ) -> tuple[dict[str, jax.Array], ArrayLike]:
        """The declared sds and correlations at these new ones, and what they add to the stand-ins' log density."""
        sd, corr, width = self.effects.sd, str(self.effects.corr), self.effects.width
        root = self.matrix @ self.effects.root(values)
        sds = jnp.linalg.norm(root, axis=1)
        correlations = jnp.where(np.eye(width, dtype=bool), 1.0, root @ root.T / jnp.outer(sds, sds))
        if density == "likelihood":
            return {sd: sds, corr: correlations}, 0.0
        log_ratio = prior[sd].log_density(sds).sum() + prior[corr].log_density(correlations)
        if density == "posterior":
            log_ratio += (width + 1) * np.linalg.slogdet(self.matrix)[1] + width * jnp.log(values[sd] / sds).sum()
        return {sd: sds, corr: correlations}, log_ratio - LKJ(width).log_density(np.eye(width))


def orthogonal_terms(problem: Problem, formula: Formula) -> Iterator[tuple[str, OrthogonalTerms]]:
    """For each group whose terms are all correlated, under priors that allow any covariance."""
    prior, data = problem.model.prior, problem.data
    for predictor in formula.predictors:
        for group in predictor.groups:
            effects = prior[name := predictor.named("effect", group)]
            if len(effects.correlated) < effects.width or type(prior[effects.corr]) is not LKJ:
                continue
            if not isinstance(sd := prior[effects.sd], Distribution) or np.any(sd.support.bounds[0]):
                continue
            columns = np.asarray(predictor.array(data.table, "effect", group))
            products = (columns.T * data.row_weights) @ columns
            if np.all(sd.support.bounds[1] == np.inf) and (factor := cholesky(products, LEAST_PIVOT)) is not None:
                yield name, OrthogonalTerms(effects, covariance_root(factor) * np.sqrt(np.diag(products)))
