"""The picture of the expected outcome along one column."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from bayesml.data.columns import BLANK, blanks_among, categories_of, cells_of, holds_numbers, holds_times, levels_in
from bayesml.experiments.changes import column_in
from bayesml.experiments.contrasts import Scenarios
from bayesml.posterior.bands import axes_or_new, literal
from bayesml.posterior.predictive import tails

POINTS = 30  # along a column of numbers: enough for a smooth curve at the size of a figure
MOST_LEVELS = 60  # whose names can be read along an axis
DRAWS, ROWS = 1024, 256  # that give a band's width to a few percent, which is about the width of a line
LEVEL_SHARE = 0.5  # of a level's place that the markers of the classes spread over
UPRIGHT_LETTERS = 60  # in the names of the levels together, past which they are slanted


def plot_effect(scenarios: Scenarios, level: float, ax: Axes | None) -> Axes:
    """Draw the mean prediction at each value of the column, with its band if the fit has a posterior."""
    tails(level)
    grid, has_levels = _grid(scenarios)
    averages = [scenarios.average([value], [1], DRAWS, None, ROWS) for value in grid]
    mean = np.reshape([one.mean for one in averages], (len(grid), -1))
    band = np.reshape([one.interval(level) for one in averages], (len(grid), 2, -1)) if averages[0].has_draws else None
    classes, ax = scenarios.classes, axes_or_new(ax)
    names = range(mean.shape[1]) if classes is None else classes.tolist()[-mean.shape[1] :]
    for number, name in enumerate(names):
        offset = LEVEL_SHARE * ((number + 0.5) / len(names) - 0.5)
        places = np.arange(len(grid)) + offset if has_levels else np.array(grid)
        (line,) = ax.plot(places, mean[:, number], "o" if has_levels else "-", label=literal(name))
        if band is not None and has_levels:
            ax.vlines(places, *band[..., number].T, color=line.get_color())
        elif band is not None:
            ax.fill_between(places, *band[..., number].T, color=line.get_color(), alpha=0.3, lw=0)
    if has_levels:
        ticks = [literal("(blank)" if value is BLANK else value) for value in grid]
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, ticks)) > UPRIGHT_LETTERS else {}
        ax.set_xticks(range(len(grid)), ticks, **slant)
        ax.set_xlim(-0.5, len(grid) - 0.5)
    elif isinstance(grid[0], np.datetime64):
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    what = "expected y" if classes is None else "probability" if len(names) > 1 else f"probability of {names[0]}"
    ax.set_xlabel(literal(scenarios.column))
    ax.set_ylabel(literal(what) + ("" if band is None else f", with {100 * level:g}% interval"))
    if len(names) > 1:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))  # beside the axes, which the classes fill
    return ax


def _grid(scenarios: Scenarios) -> tuple[list[Any], bool]:
    """The values at which to predict, and whether they are levels. Whole numbers stay whole, since they may be ids."""
    column = column_in(scenarios.X, scenarios.column)
    cells, categories = np.atleast_1d(cells_of(column)), categories_of(column)
    if categories is not None or cells.dtype == bool or not holds_numbers(cells) or scenarios.has_levels:
        levels = levels_in(cells, () if categories is None else categories)
        if len(levels) > MOST_LEVELS:
            raise ValueError(
                f"Column {scenarios.column!r} has {len(levels):,} levels, and a plot holds {MOST_LEVELS}. Pass the "
                "rows that have those you want."
            )
        return list(levels), True
    present = cells[~blanks_among(cells)]
    distinct = np.unique(present if holds_times(cells) else present.astype(float))
    if len(distinct) < 2:
        raise ValueError(f"Column {scenarios.column!r} does not vary in X, so there is no range to plot it over.")
    grid = distinct[0] + (distinct[-1] - distinct[0]) * np.linspace(0, 1, POINTS)
    if holds_times(cells) or (distinct % 1).any():
        return list(grid), False
    return (distinct if len(distinct) <= POINTS else np.unique(grid.round())).astype(int).tolist(), False
