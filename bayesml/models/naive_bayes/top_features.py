"""The features that speak most for each class."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.models.naive_bayes.shares import Shares
from bayesml.posterior.predictive import needs_posterior, tails

if TYPE_CHECKING:
    import pandas as pd

DRAWS = 2000


def telling_features(law: ConjugatePosterior, names: dict[str, list[str]], count: int, level: float) -> "pd.DataFrame":
    import pandas as pd

    if law.is_point:
        raise needs_posterior("top_features", law.method)
    assert law.context.classes is not None
    n_classes, rng, records = len(law.labels.counts), np.random.default_rng(law.context.seed), []
    for number, label in enumerate(law.context.classes.tolist()):
        is_own = np.arange(n_classes) == number
        found = []
        for name, family in law.families.items():
            against_rest = family.pooled([], np.array([is_own, ~is_own], float))
            if isinstance(family, Shares) and np.ndim(family.prior) == 2:
                prior = np.broadcast_to(family.prior, family.counts.shape)
                against_rest = dataclasses.replace(
                    against_rest, prior=np.array([prior[number], prior[~is_own].mean(0)])
                )  # type: ignore[type-var]
            places, draws = against_rest.contrast(5 * count, DRAWS, rng)
            quantiles = np.quantile(draws, [0.5, *tails(level)], 0).T
            found += [(label, names[name][place], *summary) for place, summary in zip(places, quantiles, strict=True)]
        records += sorted(found, key=lambda record: -record[3])[:count]
    return pd.DataFrame(records, columns=["class", "feature", "log_ratio", "lower", "upper"])
