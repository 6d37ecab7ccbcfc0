"""What the linear models and the Gaussian processes share in taking blank numbers."""

from dataclasses import replace
from typing import Any

from sklearn.utils import Tags

from bayesml.models.base import BayesianEstimator
from bayesml.posterior import Posterior
from bayesml.posterior.blanks import BlankBars


class TakesBlanks(BayesianEstimator):
    """An estimator that fills in blank numbers."""

    @property
    def n_features_in_(self) -> int:
        schema = self._fitted_schema
        return super().n_features_in_ - (len(schema.indicated) if schema.columns is None else 0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def with_bars(posterior: Posterior, bars: BlankBars) -> Posterior:
    """The posterior, able to predict rows that have blanks."""
    fitted: Any = posterior.representation
    return replace(posterior, representation=replace(fitted, blanks=bars))
