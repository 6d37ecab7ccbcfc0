"""`compare`: the same model by several methods, or several estimators, on the same folds."""

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_consistent_length

from bayesml.errors import ConvergenceWarning, NoEstimateError
from bayesml.experiments.arms import last_step, read_arms
from bayesml.experiments.comparison import NO_ESTIMATE, OK, Comparison
from bayesml.experiments.scores import CLASSIFICATION, REGRESSION, score
from bayesml.experiments.splits import make_splits, rows_of
from bayesml.inference.methods import Method
from bayesml.numerics.keys import read_seed
from bayesml.numerics.progress import progress_bar
from bayesml.numerics.shards import refuse_if_sharded


def compare(
    model: Any,
    X: Any,
    y: Any,
    methods: Sequence[str | Method] | Mapping[str, Any] | None = None,
    train_sizes: Sequence[float] | None = None,
    cv: Any = 5,
    random_state: Any = 0,
    *,
    groups: Any = None,
) -> Comparison:
    """Cross-validate several methods, or several estimators, on the same folds and training subsets.

    Parameters
    ----------
    model : estimator, Pipeline, Model, or dict of them
        What to fit by each method. A dict names the estimators to compare, from any library.
    X, y
        The data. Everything that is learned, priors included, sees training rows only.
    methods : list or dict
        By default "mle", "map" and "auto". A dict gives names to methods, or to estimators (`model` may then be None).
        Differences are taken against the first.
    train_sizes : list of counts or shares, optional
        Nested random subsets of each training fold, with the classes in proportion. By default the whole fold.
    cv : int, scikit-learn splitter or list of (train, test)
        A number makes shuffled folds, stratified for a classifier.
    random_state : int, generator or None
        The seed of the folds and the subsets.
    groups : array, optional
        Rows of one group stay in one fold.

    Examples
    --------
    >>> import bayesml as bm
    >>> from sklearn.datasets import load_breast_cancer
    >>> result = bm.compare(bm.LogisticRegression(), *load_breast_cancer(return_X_y=True), methods=["mle", "map"])
    >>> result.table[["method", "folds", "no_estimate"]]
      method  folds  no_estimate
    0    mle      0            5
    1    map      5            0
    """
    import pandas as pd

    refuse_if_sharded("A comparison")
    arms = read_arms(model, methods, X, y)
    kinds = {is_classifier(arm) for arm in arms.values()}
    if len(kinds) > 1:
        raise ValueError("Classifiers and regressors cannot be compared with each other.")
    metrics = CLASSIFICATION if kinds.pop() else REGRESSION
    check_consistent_length(y, *([part for part in X.values() if np.ndim(part)] if isinstance(X, Mapping) else [X]))
    splits = make_splits(y, metrics is CLASSIFICATION, train_sizes, cv, groups, read_seed(random_state))
    records = []
    with progress_bar("comparing", len(splits) * len(arms)) as bar:
        for split in splits:
            data = [rows_of(part, rows) for rows in (split.train, split.test) for part in (X, y)]
            for name, arm in arms.items():
                place = {"method": name, "train_size": split.train_size, "fold": split.fold}
                records.append(place | _trial(arm, *data))
                bar.update()
    columns = ["method", "train_size", "fold", "status", *metrics, "infinite_rows", "seconds", "note"]
    return Comparison(pd.DataFrame(records, columns=columns), splits)


def fit_quietly(estimator: Any, X: Any, y: Any) -> Any:
    """A fitted copy of an estimator. Its convergence warnings stay on its posterior, for the caller to report."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return clone(estimator).fit(X, y)


def _trial(estimator: Any, X_train: Any, y_train: Any, X_test: Any, y_test: Any) -> dict[str, Any]:
    """One estimator's status, scores, time and warnings on one fold."""
    began = time.perf_counter()
    try:
        fitted = fit_quietly(estimator, X_train, y_train)
        seconds = time.perf_counter() - began
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            scores = score(fitted, X_test, y_test)
    except NoEstimateError as error:
        return {"status": NO_ESTIMATE, "infinite_rows": 0, "seconds": time.perf_counter() - began, "note": str(error)}
    doubts = getattr(getattr(last_step(fitted), "posterior_", None), "doubts", ())
    doubts += tuple({str(warning.message) for warning in caught if warning.category is ConvergenceWarning})
    return {"status": OK, **scores, "seconds": seconds, "note": " ".join(doubts)}
