"""What may be held in memory."""

from typing import Any

import psutil


def require_room(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > 2**28 and n_bytes > (available := psutil.virtual_memory().available):
        raise ValueError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, and {available / 2**30:.1f} are free. {remedy}"
        )


def require_room_for_classes(n_rows: int, n_classes: int, copies: int) -> None:
    what = f"A number for each of {n_rows:,} rows and {n_classes:,} classes"
    require_room(8 * copies * n_rows * n_classes, what, "Check that y holds labels, or take the rows in batches.")


def require_room_for_weights(n_features: int, n_classes: int, copies: int) -> None:
    what = f"A model of {n_features:,} features" + f" in {n_classes:,} classes" * (n_classes > 1)
    remedy = "Use fewer features (a vectorizer's n_features or max_features), or fewer classes."
    require_room(n_features * (8 * copies * n_classes + 100), what, remedy)  # a feature's name takes about 100 bytes


class Unsaved(dict[Any, Any]):
    """A cache that pickling and copying leave behind."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Unsaved, ()
