"""The result of `compare`."""

import html
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesml.errors import listing
from bayesml.experiments.scores import CLASSIFICATION, REGRESSION
from bayesml.experiments.splits import TrainTestSplit

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

OK, NO_ESTIMATE = "ok", "no estimate"


@np.errstate(invalid="ignore")
def mean_and_error(scores: "pd.Series") -> tuple[float, float]:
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

    folds: "pd.DataFrame"
    splits: list[TrainTestSplit]

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the scores, which depend on whether the estimators classify."""
        return CLASSIFICATION if "accuracy" in self.folds else REGRESSION

    @property
    def table(self) -> "pd.DataFrame":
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

    def plot(self, metric: str = "log_loss", ax: "Axes | None" = None) -> "Axes":
        """Draw a score against the training size, with bands of one standard error."""
        from bayesml.experiments.curves import draw_learning_curves  # on use, since it imports Matplotlib

        if metric not in self.metrics:
            raise ValueError(f"metric must be one of {listing(self.metrics)}; got {metric!r}.")
        return draw_learning_curves(self.table, metric, ax)

    def _readable(self) -> "pd.DataFrame":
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
