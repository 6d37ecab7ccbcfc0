"""The picture of a prediction, and the conventions that all the plots share."""

from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from bayesml.data.columns import as_numbers, cells_of

Band = tuple[np.ndarray, np.ndarray] | None


def axes_or_new(ax: Axes | None, height: float = 3.8) -> Axes:
    """The user's axes, or new ones in the style of all our plots."""
    if ax is None:
        ax = plt.subplots(figsize=(6.0, height), layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: Any) -> str:
    """Users' text as Matplotlib must get it: dollars would start a formula, and a leading underscore hides a label."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def plot_bands(
    x: Any,
    mean: np.ndarray,
    mean_band: Band,
    band: Band,
    y: np.ndarray | None,
    classes: np.ndarray | None,
    level: float,
    ax: Axes | None,
) -> Axes:
    """Draw the mean against `x`, with a band for the mean and one for a new observation."""
    if x is None and y is not None and len(mean) == 1:  # a model with no X predicts the same for every row
        mean, mean_band, band = jax.tree.map(lambda values: np.repeat(values, len(y), 0), (mean, mean_band, band))
    places = np.arange(len(mean)) if x is None else np.ravel(x)
    if len(places) != len(mean):
        raise ValueError(f"x must have one value for each of the {len(mean)} rows; its shape is {np.shape(x)}.")
    order = np.argsort(as_numbers(cells_of(places), "x"), kind="stable")
    ax = axes_or_new(ax)

    def column(values: np.ndarray, number: int) -> np.ndarray:
        return values.reshape(len(values), -1)[order, number]

    names = ["mean"] if mean.ndim == 1 else range(mean[0].size) if classes is None else classes.tolist()
    is_binary = classes is not None and len(classes) == 2
    for number, name in list(enumerate(names))[1 if is_binary else 0 :]:  # one curve says all of two classes
        (line,) = ax.plot(places[order], column(mean, number), label=literal(name))
        for ends, about, opacity in ((mean_band, "the mean", 0.35), (band, "a new observation", 0.15)):
            if ends is not None:
                label = f"{100 * level:g}% interval for {about}" if number == len(names) - 1 else None
                lower, upper = (column(end, number) for end in ends)
                ax.fill_between(places[order], lower, upper, color=line.get_color(), alpha=opacity, lw=0, label=label)
    if y is not None and (mean.ndim == 1 or is_binary):
        ax.plot(places, y, ".", color="0.25", markersize=4, label="observed")
    ax.set_xlabel(literal(getattr(x, "name", None) or ("row" if x is None else "x")))
    ax.set_ylabel("y" if classes is None else "probability")
    ax.legend(frameon=False)
    return ax
