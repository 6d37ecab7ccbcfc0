"""Every estimator that applies on every real table, held out by random folds, and by group where there is one.

The perceptrons give no probabilities, so no gate applies to them.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import bayesml as bm
from inference.defaults import peers
from inference.defaults.held_out import Entrant, Split, judge
from inference.defaults.trials import Findings, Trial, data_path

FOLDS = 4
HELD_ROWS = 2000  # further folds are skipped once so many rows are held out: a coverage is then known to 0.007
BOOSTING_ROWS, BOOSTING_COLUMNS, PROCESS_ROWS = 6000, 100, 800  # at which a fit takes seconds
# The tables that need a likelihood of their own, each as the nearest task that a ready-made model has.
SPECIAL_TASKS = {"cbpp": "count", "Insurance": "count", "housing": "class", "cancer": "number"}
FREQUENCIES = {"housing": "Freq"}  # the column that says how many rows each line stands for

_TREES = {"most_rows": BOOSTING_ROWS, "most_columns": BOOSTING_COLUMNS}
_PROCESS = {"rival": "average", "most_rows": PROCESS_ROWS}
_poisson_boosting = functools.partial(bm.GradientBoostingRegressor, likelihood=bm.Poisson)
ENTRANTS = [
    Entrant("LinearRegression", bm.LinearRegression, "number"),
    Entrant("GaussianProcessRegressor", bm.GaussianProcessRegressor, "number", peers.process_regressor, **_PROCESS),
    Entrant("GradientBoostingRegressor", bm.GradientBoostingRegressor, "number", **_TREES),
    Entrant("PoissonRegression", bm.PoissonRegression, "count"),
    Entrant("PoissonBoosting", _poisson_boosting, "count", **_TREES),
    Entrant("LogisticRegression", bm.LogisticRegression, "class", peers.logistic, "ratio"),
    Entrant("NaiveBayes", bm.NaiveBayes, "class", peers.gaussian_naive_bayes),
    Entrant("GaussianProcessClassifier", bm.GaussianProcessClassifier, "class", peers.process_classifier, **_PROCESS),
    Entrant("GradientBoostingClassifier", bm.GradientBoostingClassifier, "class", peers.gradient_boosting, **_TREES),
    Entrant("AdaBoostClassifier", bm.AdaBoostClassifier, "class", peers.adaboost, **_TREES),
]


def index() -> Iterator[Any]:
    """Each table's name, target, task and group."""
    return pd.read_csv(data_path("tables/index.csv"), keep_default_na=False).itertuples()


def applies(entrant: Entrant, table: Any) -> bool:
    task = SPECIAL_TASKS.get(table.name, table.task)
    return entrant.task == task or (entrant.task, task) == ("number", "count")


def trials(cache: peers.Peers) -> Iterator[Trial]:
    for table in index():
        for entrant in ENTRANTS:
            if applies(entrant, table):
                for scheme in ["random", "groups"] if table.group else ["random"]:
                    measure = functools.partial(_measure, entrant, table, scheme == "groups", cache)
                    yield Trial(f"tables/{table.name}/{scheme}", entrant.name, measure)


def _measure(entrant: Entrant, table: Any, by_group: bool, cache: peers.Peers) -> Findings:
    return judge(entrant, list(splits(entrant, table, by_group)), cache)


def splits(entrant: Entrant, table: Any, by_group: bool) -> Iterator[Split]:
    """The table, cut to the entrant's size, in folds."""
    X = pd.read_csv(data_path(f"tables/{table.name}.csv.gz"))
    if table.name in FREQUENCIES:
        X = X.loc[X.index.repeat(X.pop(FREQUENCIES[table.name]))]
    X = X.sample(min(len(X), entrant.most_rows), random_state=0).reset_index(drop=True)
    y = X.pop(table.target).to_numpy()
    X = X.iloc[:, : entrant.most_columns]
    y = np.unique(y, return_inverse=True)[1] if entrant.task == "class" else y.astype(float)
    if table.group:
        X = X.astype({table.group: "category"})
    groups = X[table.group].cat.codes.to_numpy() if by_group else None
    return _folds(entrant, X, y, groups)


def _folds(entrant: Entrant, X: pd.DataFrame, y: np.ndarray, groups: np.ndarray | None) -> Iterator[Split]:
    """The folds of rows that are already shuffled. They are stratified by class, unless groups are held out."""
    if groups is not None:
        folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % FOLDS
    elif entrant.task == "class":
        folds = np.argsort(np.argsort(y, kind="stable")) % FOLDS
    else:
        folds = np.arange(len(y)) % FOLDS
    for fold in range(FOLDS):
        if np.sum(folds < fold) >= HELD_ROWS:
            return
        held = folds == fold
        yield Split(X[~held], y[~held], X[held], y[held], None if groups is None else groups[held])
