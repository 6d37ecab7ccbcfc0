"""Plots. Each draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesml.errors import listing
from bayesml.experiments import checks
from bayesml.experiments.comparison import Comparison
from bayesml.experiments.contrasts import Scenarios
from bayesml.experiments.curves import MARKERS, feature_of
from bayesml.experiments.effect import plot_effect
from bayesml.experiments.prior_path import PriorPath
from bayesml.experiments.wrappers import posterior_of, predictive
from bayesml.model import LEFT_SIDE
from bayesml.posterior.bands import axes_or_new, literal

FRAME_INCHES, ROW_INCHES, MARKER_INCHES = 1.2, 0.18, 0.08  # of height: for the axis, each parameter and each fit in it
ROW_SHARE = 0.7  # of a parameter's row that the fits' markers spread over, which leaves a gap between rows


def _named(fits: Any) -> Mapping[str, Any]:
    return fits if isinstance(fits, Mapping) else {"": fits}


def predictive_bands(fitted: Any, X: Any, x: Any, y: Any = None, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """The prediction for the rows `X` against `x`, with both kinds of band, and the observations `y` if given."""
    return predictive(fitted, X).plot(x, y=y, level=level, ax=ax)


def effect(fitted: Any, X: Any, column: Hashable, level: float = 0.9, ax: Axes | None = None, **options: Any) -> Axes:
    """The expected outcome along one column, averaged over the rows of `X`, with its band.

    A column of numbers or dates runs over its range in `X`, and a column of levels gets a marker for each. `options`
    are those of `bm.contrast`, such as `groups=False` and `outcome=`.
    """
    return plot_effect(Scenarios.of(fitted, X, column, options), level, ax)


def coefficients(fits: Any, names: Sequence[str] | None = None, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """Estimates and intervals for one fit, or for a dict of named fits. A point fit has a marker alone.

    `names` are parameters, or rows of the summary. The default is "coef" if there is one, and otherwise everything.
    """
    summaries = {title: posterior_of(fitted).summary(level) for title, fitted in _named(fits).items()}
    labels = list(dict.fromkeys(itertools.chain.from_iterable(summary.index for summary in summaries.values())))
    wanted = [names] if isinstance(names, str) else names or ["coef"]
    shown = [label for label in labels if label in wanted or label.partition("[")[0] in wanted]
    if names and not shown:
        raise ValueError(f"No parameter is named {listing(wanted)}; there are {listing(labels)}.")
    shown = shown or labels
    ax = axes_or_new(ax, height=FRAME_INCHES + len(shown) * (ROW_INCHES + MARKER_INCHES * len(summaries)))
    for number, (title, summary) in enumerate(summaries.items()):
        values = summary.reindex(shown).to_numpy()
        heights = np.arange(len(shown)) + ROW_SHARE * ((number + 0.5) / len(summaries) - 0.5)
        (points,) = ax.plot(values[:, 0], heights, MARKERS[number % len(MARKERS)], markersize=4, label=literal(title))
        if "sd" in summary:
            ax.hlines(heights, values[:, 2], values[:, 3], color=points.get_color())
    only_coef = all(label.startswith("coef[") for label in shown)
    ax.set_yticks(range(len(shown)), [literal(feature_of(label) if only_coef else label) for label in shown])
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    ax.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"estimate and {100 * level:g}% interval")
    if isinstance(fits, Mapping):
        ax.legend(frameon=False)
    return ax


def learning_curves(comparison: Comparison, metric: str = "log_loss", ax: Axes | None = None) -> Axes:
    """A score against the training size. Folds with no estimate, and infinite losses, are counted above the curves."""
    return comparison.plot(metric, ax)


def prior_path(path: PriorPath, what: str = "estimates", ax: Axes | None = None) -> Axes:
    """The "estimates", or a column of the path's table, against the prior's scale. The MLE stands at the right."""
    return path.plot(what, ax)


def reliability(fits: Any, X: Any, y: Any = LEFT_SIDE, bins: int = 10, ax: Axes | None = None) -> Axes:
    """Observed shares against predicted probabilities on held-out rows, for one classifier or a dict of named ones."""
    ax = axes_or_new(ax, height=4.5)
    ax.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
    for number, (title, fitted) in enumerate(_named(fits).items()):
        table = checks.reliability(fitted, X, y, bins)
        bars = [table["observed"] - table["lower"], table["upper"] - table["observed"]]
        form, label = MARKERS[number % len(MARKERS)] + "-", literal(title)
        ax.errorbar(table["predicted"], table["observed"], bars, fmt=form, markersize=4, elinewidth=0.8, label=label)
    ax.set(xlabel="predicted probability", ylabel="observed share, with 90% interval", aspect="equal")
    if isinstance(fits, Mapping):
        ax.legend(frameon=False)
    return ax
