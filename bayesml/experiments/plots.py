"""Plots. Each draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from bayesml.errors import listing
from bayesml.experiments import checks
from bayesml.experiments.arms import as_last_step_sees, posterior_of
from bayesml.experiments.comparison import Comparison
from bayesml.experiments.prior_path import PriorPath
from bayesml.posterior.bands import axes_or_new, literal

MARKERS = "osD^v<>p"
MOST_NAMED = 8  # lines in a prior path; the others are grey


def _named(fits: Any) -> Mapping[str, Any]:
    return fits if isinstance(fits, Mapping) else {"": fits}


def _title(metric: str) -> str:
    return {"rmse": "held-out RMSE", "log_evidence": "log evidence"}.get(metric, f"held-out {metric.replace('_', ' ')}")


def predictive_bands(fitted: Any, X: Any, x: Any, y: Any = None, level: float = 0.9, ax: Axes | None = None) -> Axes:
    """The prediction for the rows `X` against `x`, with both kinds of band, and the observations `y` if given."""
    return posterior_of(fitted).predictive(as_last_step_sees(fitted, X)).plot(x, y=y, level=level, ax=ax)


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
    ax = axes_or_new(ax, height=1.2 + len(shown) * (0.18 + 0.08 * len(summaries)))
    for number, (title, summary) in enumerate(summaries.items()):
        values = summary.reindex(shown).to_numpy()
        heights = np.arange(len(shown)) + 0.7 * ((number + 0.5) / len(summaries) - 0.5)
        (points,) = ax.plot(values[:, 0], heights, MARKERS[number % len(MARKERS)], markersize=4, label=literal(title))
        if "sd" in summary:
            ax.hlines(heights, values[:, 2], values[:, 3], color=points.get_color())
    only_coef = all(label.startswith("coef[") for label in shown)
    ax.set_yticks(range(len(shown)), [literal(label[5:-1] if only_coef else label) for label in shown])
    ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    ax.set(ylim=(len(shown) - 0.5, -0.5), xlabel=f"estimate and {100 * level:g}% interval")
    if isinstance(fits, Mapping):
        ax.legend(frameon=False)
    return ax


def learning_curves(comparison: Comparison, metric: str = "log_loss", ax: Axes | None = None) -> Axes:
    """A score against the training size. Folds with no estimate, and infinite losses, are counted above the curves."""
    if metric not in comparison.metrics:
        raise ValueError(f"metric must be one of {listing(comparison.metrics)}; got {metric!r}.")
    ax, table, lines_of_notes = axes_or_new(ax), comparison.table, 0
    for number, (method, rows) in enumerate(table.groupby("method", sort=False)):
        sizes, means, errors = (rows[column].to_numpy(float) for column in ("train_size", metric, f"{metric}_se"))
        means = np.where(np.isfinite(means), means, np.nan)
        marker = MARKERS[number % len(MARKERS)]
        (line,) = ax.plot(sizes, means, marker=marker, markersize=5, label=literal(method))
        colour, is_partial = line.get_color(), rows["no_estimate"].to_numpy() > 0
        ax.fill_between(sizes, means - errors, means + errors, color=colour, alpha=0.18, linewidth=0)
        ax.vlines(sizes, means - errors, means + errors, color=colour, alpha=0.5, linewidth=1)
        ax.plot(sizes[is_partial], means[is_partial], marker, color=colour, markerfacecolor="white", markersize=5)
        notes = [_note(row, metric) for row in rows.to_dict("records")]
        for size, note in zip(sizes, notes, strict=True):
            place = {
                "xycoords": ax.get_xaxis_transform(),
                "xytext": (0, -2 - 22 * lines_of_notes),
                "textcoords": "offset points",
            }
            ax.annotate(note, (size, 1), **place, ha="center", va="top", color=colour, fontsize=8)  # type: ignore[arg-type]
        lines_of_notes += any(notes)
    sizes = table["train_size"].unique()
    ax.set(xscale="log", xlabel="training rows", ylabel=_title(metric), xlim=(sizes.min() / 1.6, sizes.max() * 1.6))
    ax.set_xticks(sizes, map(str, sizes))
    ax.xaxis.set_minor_locator(NullLocator())
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, top + 0.14 * lines_of_notes * (top - bottom))
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
    return ax


def _note(row: Any, metric: str) -> str:
    if row["no_estimate"]:
        return f"no estimate\n{row['no_estimate']} of {row['no_estimate'] + row['folds']} folds"
    return f"infinite on\n{row['infinite_rows']} rows" if metric == "log_loss" and row["infinite_rows"] else ""


def prior_path(path: PriorPath, what: str = "estimates", ax: Axes | None = None) -> Axes:
    """The "estimates", or a column of the path's table, against the prior's scale. The MLE stands at the right."""
    if what != "estimates" and what not in path.table:
        raise ValueError(f'what must be "estimates" or one of {listing(path.table)}; got {what!r}.')
    ax, scales = axes_or_new(ax), path.table.index.to_numpy(float)[:-1]
    curves = path.estimates if what == "estimates" else path.table[[what]]
    if what == "estimates" and curves.columns.str.startswith("coef[").any():
        curves = curves.loc[:, curves.columns.str.startswith("coef[")].rename(columns=lambda label: label[5:-1])
    limit = scales[-1] * (scales[-1] / scales[0]) ** 0.15 * 1.2
    named = curves.iloc[:-1].abs().max().nlargest(MOST_NAMED).index
    for label, curve in curves.items():
        style = {"label": literal(label)} if label in named else {"color": "0.8", "zorder": 0}
        (line,) = ax.plot(scales, curve.iloc[:-1], **style)  # type: ignore[arg-type]
        ax.plot(limit, curve.iloc[-1], "o", color=line.get_color(), markersize=4)
        if f"{what}_se" in path.table:
            errors = path.table[f"{what}_se"].iloc[:-1]
            ax.fill_between(
                scales, curve.iloc[:-1] - errors, curve.iloc[:-1] + errors, color=line.get_color(), alpha=0.18, lw=0
            )
    ax.set(xscale="log", xlabel="scale of the prior", ylabel="MAP estimate" if what == "estimates" else _title(what))
    if what != "log_evidence":
        ticks = [tick for tick in ax.get_xticks() if scales[0] <= tick <= scales[-1] * 1.001]
        is_missing = curves.iloc[-1].isna().all()
        ax.set_xticks([*ticks, limit], [*(f"{tick:g}" for tick in ticks), "no MLE" if is_missing else "MLE"])
        ax.xaxis.set_minor_locator(NullLocator())
    if what == "estimates":
        ax.legend(frameon=False, fontsize=8)
    return ax


def reliability(fits: Any, X: Any, y: Any, bins: int = 10, ax: Axes | None = None) -> Axes:
    """Observed shares against predicted probabilities on held-out rows, for one classifier or a dict of named ones."""
    ax = axes_or_new(ax, height=4.5)
    ax.plot([0, 1], [0, 1], color="0.7", linewidth=0.8)
    for number, (title, fitted) in enumerate(_named(fits).items()):
        table = checks.reliability(fitted, X, y, bins)
        bars = [table["observed"] - table["lower"], table["upper"] - table["observed"]]
        form = MARKERS[number % len(MARKERS)] + "-"
        ax.errorbar(
            table["predicted"], table["observed"], bars, fmt=form, markersize=4, elinewidth=0.8, label=literal(title)
        )
    ax.set(xlabel="predicted probability", ylabel="observed share, with 90% interval", aspect="equal")
    if isinstance(fits, Mapping):
        ax.legend(frameon=False)
    return ax
