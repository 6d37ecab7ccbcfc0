"""The progress bar of a long fit."""

import sys

from tqdm import tqdm


def progress_bar(label: str, total: int | None = None) -> tqdm:
    """A bar that appears after a second in a terminal or notebook, and never in a pipe."""
    is_watched = sys.stderr is not None and ("ipykernel" in sys.modules or sys.stderr.isatty())
    return tqdm(desc=label, total=total, delay=1.0, leave=False, disable=not is_watched)
