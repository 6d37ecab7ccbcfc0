"""Readings of a fitted naive Bayes model: the features that speak for each class, and its form as a linear model."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesml.data.dataset import CLASSES
from bayesml.models.naive_bayes.features import CLASS_SHARE, MEAN, RATE, WORDS, levels_of, shares_of
from bayesml.models.naive_bayes.likelihood import NaiveBayesLikelihood
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.posterior import Posterior
from bayesml.posterior.predictive import needs_posterior, tails

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = ["class", "feature", "log_ratio", "lower", "upper"]
DRAWS = 2000  # of each log ratio: the ends of its 90% interval are then good to a twentieth of its sd
SHORTLIST = 5  # times as many words or levels as are asked for are drawn, since their first ranking is rough


def top_features(
    posterior: ConjugatePosterior, count: int, level: float, feature_names: Sequence[str] | None
) -> pd.DataFrame:
    """For each class, the `count` features whose log likelihood ratio against the rest has the highest lower bound."""
    import pandas as pd

    if posterior.is_point:
        raise needs_posterior("top_features", posterior.method)
    labels, names = posterior.context.layout.axes[CLASSES], _feature_names(posterior, feature_names)
    rng, records = np.random.default_rng(posterior.context.seed), []
    for label, is_own in zip(labels, np.eye(len(labels)), strict=True):
        found = []
        for name, family in posterior.families.items():
            places, draws = family.contrast(np.array([is_own, 1 - is_own]), SHORTLIST * count, DRAWS, rng)
            quantiles = np.quantile(draws, [0.5, *tails(level)], 0).T
            found += [(label, names[name][place], *ends) for place, ends in zip(places, quantiles, strict=True)]
        records += sorted(found, key=lambda record: -record[COLUMNS.index("lower")])[:count]
    return pd.DataFrame(records, columns=COLUMNS)


def _feature_names(posterior: ConjugatePosterior, given: Sequence[str] | None) -> dict[str, Sequence[Hashable]]:
    """The names of each family's features, with the `given` names in place of the columns' own."""
    schema, features, axes = posterior.context.schema, posterior.features, posterior.context.layout.axes
    own: Sequence[Hashable] = schema.feature_names if schema.columns is None else [c.name for c in schema.columns]
    shown = own if given is None else list(given)
    if len(shown) != len(own):
        raise ValueError(f"feature_names has {len(shown)} names, but X had {len(own)} columns.")
    renamed = dict(zip(own, shown, strict=True))
    return {
        WORDS: shown,
        MEAN: [renamed[column] for column in features.gaussian],
        RATE: [renamed[column] for column in features.poisson],
        **{shares_of(c): [f"{renamed[c]}={level}" for level in axes[levels_of(c)]] for c in features.categorical},
    }


@np.errstate(divide="ignore", invalid="ignore")
def as_logistic_regression(posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """The estimate's coefficients and intercepts in scikit-learn's shapes, or an AttributeError if it is not linear."""
    likelihood, estimate = posterior.model.likelihood, posterior.estimate
    assert isinstance(likelihood, NaiveBayesLikelihood)
    features = likelihood.features
    if features.gaussian:
        raise AttributeError(
            "A Gaussian column has a variance for each class, so this model is not linear and has no coef_."
        )
    if features.is_bursty:
        raise AttributeError("The bursty model is not linear in the counts, so it has no coef_.")
    rates = estimate.get(RATE, np.zeros((len(estimate[CLASS_SHARE]), 0)))
    if features.has_words:
        factors = estimate[WORDS]
    else:
        blocks = {column: estimate[shares_of(column)] for column in features.categorical}
        blocks |= dict(zip(features.poisson, rates.T, strict=True))
        factors = np.column_stack([blocks[c.name] for c in likelihood.schema.table_columns if c.name in blocks])
    weights, offsets = np.log(factors), np.log(estimate[CLASS_SHARE]) - rates.sum(1)
    if len(weights) != 2:
        return weights, offsets
    return np.where(weights[1] == weights[0], 0, weights[1] - weights[0])[None], np.diff(offsets)  # -inf in both is 0
