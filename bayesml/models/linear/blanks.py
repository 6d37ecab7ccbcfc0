"""Blank numbers in a linear model. Each moves the predictor by its coefficient times its distance from the mean."""

from dataclasses import dataclass, field, replace

import numpy as np

from bayesml.data.blanks import Incomplete
from bayesml.data.filling import FilledDataset
from bayesml.inference.problem import Engine, Problem
from bayesml.models.blanks import with_bars
from bayesml.models.linear.exposure import ExposedDataset, exposure_of
from bayesml.models.linear.state import LinearState
from bayesml.models.noise_split import with_noise_split
from bayesml.numerics.memory import Unsaved
from bayesml.posterior import Posterior
from bayesml.posterior.blanks import BlankBars, Scatter
from bayesml.posterior.representation import Representation


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearBars(BlankBars):
    """A row's blank features B add the variance βᵀ C β + Σ var(βⱼ) Cⱼⱼ, where C is their covariance in training.

    Several classes have only the first term. Most of their coefficients' variance is common to all, and moves nothing.
    """

    _cache: Unsaved = field(default_factory=Unsaved)

    def scatter(self, fitted: Representation, X: Incomplete) -> Scatter:
        blanks, (effects, doubts) = fitted.context.schema.blanks, self._effects(fitted)
        assert blanks is not None
        columns, n_rows, n_predictors = np.unique(X.cells.indices), X.shape[0], effects.shape[1]
        if len(blanks.covarying):
            places = np.searchsorted(blanks.covarying, columns)
            moves = X.cells.toarray()[:, columns, None] * effects[columns]
            covariance = moves.mT @ (blanks.correlation[np.ix_(places, places)] @ moves)
        else:
            products = effects[columns, :, None] * effects[columns, None]
            covariance = X.cells[:, columns] @ products.reshape(len(columns), -1)
        covariance = covariance.reshape(n_rows, n_predictors, n_predictors) + (X.cells @ doubts)[:, None, None]
        return Scatter(np.zeros((n_rows, n_predictors)), np.maximum(covariance, 0) if n_predictors == 1 else covariance)

    def _effects(self, fitted: Representation) -> tuple[np.ndarray, np.ndarray]:
        """The mean effect of one sd of each feature, as (features, predictors), and its posterior variance."""
        if "effects" not in self._cache:
            blanks, coef = fitted.context.schema.blanks, fitted.estimate()["coef"]
            assert blanks is not None
            sd = np.sqrt(blanks.observed.variance)
            doubt = 0 if fitted.is_point or coef.ndim > 1 else fitted.sd()["coef"][: len(sd)]
            self._cache["effects"] = coef[: len(sd)].reshape(len(sd), -1) * sd[:, None], (doubt * sd) ** 2
        return self._cache["effects"]


def fit_with_blanks(engine: Engine, problem: Problem) -> Posterior:
    """The engine's posterior, able to predict rows that have blanks."""
    posterior, state, data = engine(problem), problem.state_as(LinearState), problem.data
    if state is None or state.noise_split is None:
        return with_bars(posterior, LinearBars())
    rows = replace(data.plain, weights=data.weights) if isinstance(data, ExposedDataset) else data
    assert isinstance(rows, FilledDataset)
    posterior, split = with_noise_split(posterior, LinearBars(), rows, state.noise_split, exposure_of(data))
    if isinstance(posterior.state, LinearState):
        posterior = replace(posterior, state=replace(posterior.state, noise_split=split))
    return posterior
