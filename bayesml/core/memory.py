"""What may be held in memory."""

from typing import Any

import psutil


def require_room(n_bytes: float, what: str, remedy: str) -> None:
    if n_bytes > 2**28 and n_bytes > (available := psutil.virtual_memory().available):
        raise ValueError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, and {available / 2**30:.1f} are free. {remedy}"
        )


class Unsaved(dict[Any, Any]):
    """A cache that pickling and copying leave behind."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Unsaved, ()
