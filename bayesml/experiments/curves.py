"""The pictures of a comparison and of a prior path, drawn from their tables. Importing this imports Matplotlib."""

import itertools
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from bayesml.posterior.bands import axes_or_new, literal

MARKERS = "osD^v<>p"
BAND_OPACITY = 0.18  # faint enough that bands which overlap can be told apart
NOTE_POINTS, NOTE_SHARE = 22, 0.14  # the height of a two-line note, in points and as a share of the curves' range
MARGIN = 1.6  # the factor by which the axis of sizes extends past each end, so that the notes there fit
MAX_NAMED = 8  # lines in a prior path, which Matplotlib's ten colours can tell apart. The others are grey.
MLE_GAP, MIN_MLE_GAP = 0.15, 1.2  # from the widest scale to the MLE's marker: a share of the log axis, times a factor


def _title(metric: str) -> str:
    return {"rmse": "held-out RMSE", "log_evidence": "log evidence"}.get(metric, f"held-out {metric.replace('_', ' ')}")


def _note(row: Mapping[str, float], metric: str) -> str:
    """What a point of a learning curve leaves out."""
    if row["no_estimate"]:
        return f"no estimate\n{row['no_estimate']} of {row['no_estimate'] + row['folds']} folds"
    return f"infinite on\n{row['infinite_rows']} rows" if metric == "log_loss" and row["infinite_rows"] else ""


def draw_learning_curves(table: pd.DataFrame, metric: str, ax: Axes | None) -> Axes:
    """A column of `Comparison.table` against the training size, with a curve for each method."""
    ax, lines_of_notes = axes_or_new(ax), 0
    for marker, (method, rows) in zip(itertools.cycle(MARKERS), table.groupby("method", sort=False)):
        sizes, means, errors = (rows[column].to_numpy(float) for column in ("train_size", metric, f"{metric}_se"))
        means = np.where(np.isfinite(means), means, np.nan)
        (line,) = ax.plot(sizes, means, marker=marker, markersize=5, label=literal(method))
        colour, is_partial = line.get_color(), rows["no_estimate"].to_numpy() > 0
        ax.fill_between(sizes, means - errors, means + errors, color=colour, alpha=BAND_OPACITY, linewidth=0)
        ax.vlines(sizes, means - errors, means + errors, color=colour, alpha=0.5, linewidth=1)
        ax.plot(sizes[is_partial], means[is_partial], marker, color=colour, markerfacecolor="white", markersize=5)
        notes, offset = [_note(row, metric) for row in rows.to_dict("records")], (0, -2 - NOTE_POINTS * lines_of_notes)
        for size, note in zip(sizes, notes, strict=True):
            text = ax.annotate(note, (size, 1), offset, ax.get_xaxis_transform(), "offset points")
            text.set(ha="center", va="top", color=colour, fontsize=8)
        lines_of_notes += any(notes)
    sizes = table["train_size"].unique()
    ax.set(xscale="log", xlabel="training rows", ylabel=_title(metric))
    ax.set_xlim(sizes.min() / MARGIN, sizes.max() * MARGIN)
    ax.set_xticks(sizes, map(str, sizes))
    ax.xaxis.set_minor_locator(NullLocator())
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, top + NOTE_SHARE * lines_of_notes * (top - bottom))
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
    return ax


def draw_prior_path(table: pd.DataFrame, estimates: pd.DataFrame, what: str, ax: Axes | None) -> Axes:
    """The estimates of a `PriorPath`, or a column of its table, against the scale. The last row is the MLE's."""
    ax, scales = axes_or_new(ax), table.index.to_numpy(float)[:-1]
    curves = estimates if what == "estimates" else table[[what]]
    if what == "estimates" and curves.columns.str.startswith("coef[").any():
        curves = curves.loc[:, curves.columns.str.startswith("coef[")].rename(columns=feature_of)
    limit = scales[-1] * (scales[-1] / scales[0]) ** MLE_GAP * MIN_MLE_GAP
    named = curves.iloc[:-1].abs().max().nlargest(MAX_NAMED).index
    for label, curve in curves.items():
        (line,) = ax.plot(scales, curve.iloc[:-1], color=None if label in named else "0.8")
        line.set(**{"label": literal(label)} if label in named else {"zorder": 0})
        ax.plot(limit, curve.iloc[-1], "o", color=line.get_color(), markersize=4)
        if f"{what}_se" in table:
            means, errors = curve.iloc[:-1], table[f"{what}_se"].iloc[:-1]
            ax.fill_between(scales, means - errors, means + errors, color=line.get_color(), alpha=BAND_OPACITY, lw=0)
    ax.set(xscale="log", xlabel="scale of the prior", ylabel="MAP estimate" if what == "estimates" else _title(what))
    if what != "log_evidence":
        ticks = [at for at in ax.get_xticks() if scales[0] <= at <= scales[-1] or np.isclose(at / scales[-1], 1)]
        is_missing = curves.iloc[-1].isna().all()
        ax.set_xticks([*ticks, limit], [*(f"{tick:g}" for tick in ticks), "no MLE" if is_missing else "MLE"])
        ax.xaxis.set_minor_locator(NullLocator())
    if what == "estimates":
        ax.legend(frameon=False, fontsize=8)
    return ax


def feature_of(label: str) -> str:
    """The feature's name in a summary's label, such as age in "coef[age]"."""
    return label.removeprefix("coef[").removesuffix("]")
