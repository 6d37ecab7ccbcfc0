"""`compare` and its result: the same model by several methods, or several estimators, on the same folds."""

import html
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_consistent_length

from bayesml.errors import NoEstimateError, collected_doubts, listing
from bayesml.experiments.arms import outcome_for, read_arms
from bayesml.experiments.scores import CLASSIFICATION, REGRESSION, score
from bayesml.experiments.splits import TrainTestSplit, has_rows, make_splits, rows_of
from bayesml.experiments.wrappers import last_step
from bayesml.inference.methods import Method
from bayesml.model import LEFT_SIDE
from bayesml.numerics.keys import read_seed
from bayesml.numerics.progress import progress_bar
from bayesml.numerics.shards import refuse_if_sharded

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

OK, NO_ESTIMATE = "ok", "no estimate"


@np.errstate(invalid="ignore")
def mean_and_error(scores: pd.Series) -> tuple[float, float]:
    """The mean of some folds' scores, and its standard error. Infinities and NaN carry through, unlike in pandas."""
    values = scores.to_numpy(float)
    mean = values.mean() if len(values) else np.nan
    return mean, values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Held-out scores of several methods.

    Attributes
    ----------
    folds : DataFrame
        A row for each method, training size and fold. `status` is "ok" or "no estimate"; `note` gives the reason for
        the latter, or a fit's doubts. `infinite_rows` counts the held-out rows that were given no probability.
    splits : list
        The `train` and `test` row numbers of each `fold` and `train_size`.
    """

    folds: pd.DataFrame
    splits: list[TrainTestSplit]

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the scores, which depend on whether the estimators classify."""
        return CLASSIFICATION if "accuracy" in self.folds else REGRESSION

    @property
    def table(self) -> pd.DataFrame:
        """Means over the `folds` that have an estimate, and the count of those with `no_estimate`.

        A `_diff` is the mean difference from the first method over the `paired` folds, where both have an estimate, and
        a `_se` is a standard error over folds. Folds share training rows, so these understate the true error somewhat.
        """
        import pandas as pd

        records = []
        for size, at_size in self.folds.groupby("train_size"):
            fitted = at_size[at_size["status"] == OK].set_index("fold")
            baseline = fitted[fitted["method"] == self.folds["method"].iloc[0]]
            for method, trials in at_size.groupby("method", sort=False):
                own = fitted[fitted["method"] == method]
                paired = own.index.intersection(baseline.index)
                record = {"method": method, "train_size": size, "folds": len(own)}
                record["no_estimate"] = len(trials) - len(own)
                for metric in self.metrics:
                    record[metric], record[f"{metric}_se"] = mean_and_error(own[metric])
                for metric in self.metrics[:2]:
                    differences = own[metric][paired] - baseline[metric][paired]
                    record[f"{metric}_diff"], record[f"{metric}_diff_se"] = mean_and_error(differences)
                counts = {"infinite_rows": own["infinite_rows"].sum(), "doubts": (own["note"] != "").sum()}
                records.append(record | {"paired": len(paired), **counts, "seconds": trials["seconds"].mean()})
        return pd.DataFrame(records)

    def plot(self, metric: str = "log_loss", ax: Axes | None = None) -> Axes:
        """Draw a score against the training size, with bands of one standard error."""
        from bayesml.experiments.curves import draw_learning_curves  # on use, since it imports Matplotlib

        if metric not in self.metrics:
            raise ValueError(f"metric must be one of {listing(self.metrics)}; got {metric!r}.")
        return draw_learning_curves(self.table, metric, ax)

    def _readable(self) -> pd.DataFrame:
        """The table as text: the scores, the main paired difference, and notes on what the means leave out."""
        import pandas as pd

        def number(value: float, form: str = ".4g") -> str:
            return "-" if np.isnan(value) else format(value, form)

        first, rows = self.folds["method"].iloc[0], []
        main = "log_loss" if self.folds["log_loss"].notna().any() else self.metrics[1]
        for row in self.table.to_dict("records"):
            error = row[f"{main}_diff_se"]
            difference = number(row[f"{main}_diff"], "+.3g") + (f" ± {error:.2g}" if np.isfinite(error) else "")
            notes = {
                f"no estimate in {row['no_estimate']} of {row['no_estimate'] + row['folds']} folds": row["no_estimate"],
                f"infinite loss on {row['infinite_rows']} rows": row["infinite_rows"],
                f"doubts in {row['doubts']} folds": row["doubts"],
            }
            rows.append(
                {"rows": row["train_size"], "method": row["method"]}
                | {metric.replace("_", " "): number(row[metric]) for metric in self.metrics}
                | {f"{main.replace('_', ' ')} minus {first}'s": "" if row["method"] == first else difference}
                | {"": "; ".join(note for note, count in notes.items() if count)}
            )
        return pd.DataFrame(rows)

    @property
    def _caption(self) -> str:
        n_folds = self.folds["fold"].nunique()
        return f"Held-out means over {n_folds} folds; ± is the standard error of a paired difference."

    def __repr__(self) -> str:
        return f"{self._caption}\n{self._readable().to_string(index=False)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._caption)}</p>{self._readable().to_html(index=False)}"


def compare(
    model: Any,
    X: Any,
    y: Any = LEFT_SIDE,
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
        The data. A formula needs no `y`. Everything that is learned, priors included, sees training rows only.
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
    y = outcome_for(methods if model is None else model, X, y)
    y = pd.DataFrame(y) if isinstance(y, Mapping) else y
    arms = read_arms(model, methods, X, y)
    kinds = {is_classifier(arm) for arm in arms.values()}
    if len(kinds) > 1:
        raise ValueError("Classifiers and regressors cannot be compared with each other.")
    metrics = CLASSIFICATION if kinds.pop() else REGRESSION
    check_consistent_length(y, *([part for part in X.values() if has_rows(part)] if isinstance(X, Mapping) else [X]))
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
    with collected_doubts():
        return clone(estimator).fit(X, y)


def _trial(estimator: Any, X_train: Any, y_train: Any, X_test: Any, y_test: Any) -> dict[str, Any]:
    """One estimator's status, scores, time and warnings on one fold."""
    began = time.perf_counter()
    try:
        fitted = fit_quietly(estimator, X_train, y_train)
        seconds = time.perf_counter() - began
        with collected_doubts() as caught:
            scores = score(fitted, X_test, y_test)
    except NoEstimateError as error:
        return {"status": NO_ESTIMATE, "infinite_rows": 0, "seconds": time.perf_counter() - began, "note": str(error)}
    doubts = getattr(getattr(last_step(fitted), "posterior_", None), "doubts", ())
    doubts += tuple(dict.fromkeys(caught))
    return {"status": OK, **scores, "seconds": seconds, "note": " ".join(doubts)}
