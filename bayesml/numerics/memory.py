"""What may be held in memory."""

from typing import Any

import psutil

ALWAYS_FITS = 2**28  # bytes. Smaller needs are many, and not worth a call to the system.
NAME_BYTES = 100  # roughly, for the name of one feature


def require_room(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse work that would not fit in the free memory, before it starts."""
    if n_bytes > ALWAYS_FITS and n_bytes > (available := psutil.virtual_memory().available):
        needed, free = n_bytes / 2**30, available / 2**30
        raise ValueError(f"{what} would take {needed:,.1f} GiB, and {free:.1f} are free. {remedy}")


def require_room_for_classes(n_rows: int, n_classes: int, copies: int) -> None:
    """Refuse unless `copies` arrays of rows by classes fit."""
    what = f"A number for each of {n_rows:,} rows and {n_classes:,} classes"
    require_room(8 * copies * n_rows * n_classes, what, "Check that y holds labels, or take the rows in batches.")


def require_room_for_weights(n_features: int, n_classes: int, copies: int) -> None:
    """Refuse unless `copies` arrays of features by classes fit."""
    what = f"A model of {n_features:,} features" + (f" in {n_classes:,} classes" if n_classes > 1 else "")
    remedy = "Use fewer features (a vectorizer's n_features or max_features), or fewer classes."
    require_room(n_features * (8 * copies * n_classes + NAME_BYTES), what, remedy)


class Unsaved(dict[Any, Any]):
    """A cache that pickling and copying leave behind."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Unsaved, ()
