"""Estimates, held-out loss and evidence as a prior goes from tight to flat."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesml.distributions import Distribution, Normal
from bayesml.errors import NoEstimateError, listing
from bayesml.experiments.arms import as_estimator, with_settings
from bayesml.experiments.comparison import compare, fit_quietly
from bayesml.experiments.wrappers import last_step, posterior_of
from bayesml.models import LinearRegression
from bayesml.models.linear.declaration import ScaledToColumns

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

DEFAULT_SCALES = np.geomspace(0.01, 100, 13)  # three to a decade, from a prior that rules the data to a nearly flat one


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PriorPath:
    """Estimates and scores of one model under priors of several scales.

    Both frames have a row for each scale. The last, infinite, is the MLE, and is blank where there is none.

    Attributes
    ----------
    table : DataFrame
        Held-out scores of the MAP estimate, as in `Comparison.table`, and the log evidence of all the rows.
    estimates : DataFrame
        The MAP estimate from all the rows, with a column for each element of each parameter.
    """

    table: pd.DataFrame
    estimates: pd.DataFrame

    def plot(self, what: str = "estimates", ax: Axes | None = None) -> Axes:
        """Draw the "estimates", or a column of the table such as "log_loss" or "log_evidence", against the scale."""
        from bayesml.experiments.curves import draw_prior_path  # on use, since it imports Matplotlib

        if what != "estimates" and what not in self.table:
            raise ValueError(f'what must be "estimates" or one of {listing(self.table)}; got {what!r}.')
        return draw_prior_path(self.table, self.estimates, what, ax)

    def __repr__(self) -> str:
        return self.table.to_string(float_format="{:.4g}".format, na_rep="-")


def prior_path(
    model: Any,
    X: Any,
    y: Any,
    scales: Sequence[float] | None = None,
    cv: Any = 5,
    random_state: Any = 0,
    *,
    groups: Any = None,
) -> PriorPath:
    """Follow the MAP estimate from a tight prior to its limit, the MLE.

    Parameters
    ----------
    model : estimator, Pipeline or function
        For a linear estimator, each scale replaces that of its prior; with `prior="auto"` it is the sd of the
        effect of a typical change in a column. A function takes a scale and gives a `Model` or estimator.
    X, y
        The data.
    scales : list, optional
        By default, 13 from 0.01 to 100.
    cv : int, scikit-learn splitter or list of (train, test)
        The folds of the held-out scores. A number makes shuffled folds, stratified for a classifier.
    random_state : int, generator or None
        The seed of the folds.
    groups : array, optional
        Rows of one group stay in one fold.
    """
    import pandas as pd

    ordered = DEFAULT_SCALES if scales is None else np.unique(np.asarray(scales, float))
    if not len(ordered) or not np.all((ordered > 0) & np.isfinite(ordered)):
        raise ValueError(f"scales must be positive and finite; got {scales!r}.")
    arms = {scale: with_settings(_at_scale(model, scale, X, y), method="map") for scale in ordered.tolist()}
    arms[np.inf] = with_settings(arms[ordered[-1]], method="mle")
    comparison = compare(arms, X, y, cv=cv, random_state=random_state, groups=groups)
    table = comparison.table.set_index("method").rename_axis("scale")
    table = table[["log_loss", "log_loss_se", *comparison.metrics[1:], "no_estimate"]].assign(log_evidence=np.nan)
    estimates = {}
    for scale, arm in arms.items():
        with contextlib.suppress(NoEstimateError):
            estimates[scale] = posterior_of(fit_quietly(arm, X, y)).summary()["estimate"]
            if scale < np.inf:
                table.loc[scale, "log_evidence"] = _log_evidence(arm, X, y)
    return PriorPath(table, pd.DataFrame(estimates).T.reindex(table.index))


def _at_scale(model: Any, scale: float, X: Any, y: Any) -> Any:
    """The estimator whose prior has this scale."""
    if callable(model):
        return as_estimator(model(scale), X, y)
    prior = getattr(last_step(model), "prior", None)
    if isinstance(prior, str):
        return with_settings(model, prior=ScaledToColumns(scale))
    if isinstance(prior, Distribution) and hasattr(prior, "scale"):
        return with_settings(model, prior=dataclasses.replace(prior, **{"scale": scale}))
    raise ValueError(
        "prior_path needs a linear estimator whose prior has a scale, or a function from a scale to a model."
    )


def _log_evidence(estimator: Any, X: Any, y: Any) -> float:
    """The log evidence of all the rows: exact where there is a closed form, and otherwise by Laplace's method."""
    last = last_step(estimator)
    is_conjugate = isinstance(last, LinearRegression) and isinstance(last.prior, Normal | ScaledToColumns)
    fitted = fit_quietly(with_settings(estimator, method="exact" if is_conjugate else "laplace"), X, y)
    log_evidence = posterior_of(fitted).log_evidence
    return np.nan if log_evidence is None else log_evidence
