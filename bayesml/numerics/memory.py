"""What may be held in memory."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

ALWAYS_FITS = 2**28  # bytes. Smaller needs are many, and not worth a call to the system.
NAME_BYTES = 100  # roughly, for the name of one feature
OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Linux's control groups, by controller: the file with the limit, and the count of memory that cannot be reclaimed.
GROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def free_bytes() -> int:
    """The machine's free memory, or what is left under the limit of a container or any group around this process."""
    rooms = [psutil.virtual_memory().available]
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in GROUP_FILES else ():
            folder, (limit, used) = GROUPS / controller / group, GROUP_FILES[controller]
            with suppress(OSError, KeyError, ValueError):  # a group that is hidden, or has no limit
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                rooms.append(int((folder / limit).read_text()) - int(counts[used]))
    return min(rooms)


def require_room(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse work that would not fit in the free memory, before it starts."""
    if n_bytes > ALWAYS_FITS and n_bytes > (available := free_bytes()):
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
