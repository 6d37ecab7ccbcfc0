"""The models that fill in blank numbers, set beside the same models behind a pipeline that fills in the median.

The cases are the real tables that have blank numbers, and simulated rows whose main predictor is often blank.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer

from inference.defaults import gates, tables
from inference.defaults.held_out import Entrant, Split, scored
from inference.defaults.peers import Peers
from inference.defaults.trials import Findings, Trial

TABLES = ("airquality", "biopsy", "cancer", "ncbirths", "penguins", "TitanicSurvival")  # all that have blank numbers
ENTRANTS = [
    entrant for entrant in tables.ENTRANTS if entrant.name.startswith(("Linear", "Logistic", "PoissonR", "Gauss"))
]
OVER_MEDIAN = "over median filling"
# The shares of the main predictor that are blank, in training and held out.
SHARES = {"first-met": (0, 0.2), "5%": (0.05, 0.05), "40%": (0.4, 0.4)}
EFFECTS = np.array(
    [3.0, 1.0, 0.0]
)  # in units of the noise, so the main predictor explains nine elevenths of the variance
CORRELATION = 0.5  # between any two predictors
REPLICATES, TRAINING_ROWS, HELD_ROWS = 10, 300, 1000  # so that 500 held-out rows are blank at the least share
COUNT_DIVISOR, COUNT_SHAPE = 4, 10  # counts have log rates with an sd near 1, and a dispersion of 0.1


def trials(cache: Peers) -> Iterator[Trial]:
    for entrant in ENTRANTS:
        for table in tables.index():
            if table.name in TABLES and tables.applies(entrant, table):
                splits = functools.partial(tables.splits, entrant, table, by_group=False)
                yield Trial(f"blanks/{table.name}", entrant.name, functools.partial(_judge, entrant, splits, False))
        for name, shares in SHARES.items():
            splits = functools.partial(_simulated, entrant.task, *shares)
            yield Trial(f"blanks/simulated/{name}", entrant.name, functools.partial(_judge, entrant, splits, True))


def _simulated(task: str, *shares: float) -> list[Split]:
    rng = np.random.default_rng(0)

    def rows(count: int, share: float) -> tuple[pd.DataFrame, np.ndarray]:
        X = CORRELATION**0.5 * rng.normal(size=(count, 1)) + (1 - CORRELATION) ** 0.5 * rng.normal(size=(count, 3))
        signal = X @ EFFECTS
        if task == "count":
            y = rng.poisson(np.exp(1 + signal / COUNT_DIVISOR) * rng.gamma(COUNT_SHAPE, 1 / COUNT_SHAPE, count))
        else:
            y = signal + rng.normal(size=count) if task == "number" else 1 * (signal > rng.logistic(size=count))
        X[rng.random(count) < share, 0] = np.nan
        return pd.DataFrame(X, columns=list("abc")), y

    return [Split(*rows(TRAINING_ROWS, shares[0]), *rows(HELD_ROWS, shares[1])) for _ in range(REPLICATES)]


def _median_filled(split: Split) -> Split:
    numbers = SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")
    filler = make_column_transformer(numbers, remainder="passthrough", verbose_feature_names_out=False)
    filler.set_output(transform="pandas").fit(split.X)
    return split._replace(X=filler.transform(split.X)[split.X.columns], X_test=filler.transform(split.X_test))


def _judge(entrant: Entrant, make_splits: Callable[[], Any], are_replicates: bool) -> Findings:
    """The held-out rows of one replicate share a fit, and so count as a cluster."""
    splits = list(make_splits())
    losses, _, covered = scored(entrant, splits)
    rival, _, rival_covered = scored(entrant, list(map(_median_filled, splits)))
    is_blank = np.concatenate([split.X_test.select_dtypes("number").isna().any(axis=1) for split in splits])
    clusters = np.arange(len(losses)) // (HELD_ROWS if are_replicates else 1)
    checks = [gates.excess_loss(OVER_MEDIAN, losses, rival, clusters)]
    figures = {"blank rows": float(is_blank.sum()), "log loss": float(losses.mean()), "by median": float(rival.mean())}
    if entrant.task != "class":
        for gate, rows in (("coverage of blank rows", is_blank), ("coverage of the others", ~is_blank)):
            checks.append(gates.coverage(gate, covered[rows], clusters[rows], gates.LEAST_COVERAGE))
        figures["blank rows covered by median"] = float(rival_covered[is_blank].mean())
    return Findings(checks, figures)
