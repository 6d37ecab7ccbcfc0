"""Long loops run in pieces from Python, which gives a progress bar, Ctrl-C, and the use of every core."""

import functools
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from bayesml.core.precision import float64

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

T = TypeVar("T")
R = TypeVar("R")


def progress_bar(label: str, total: int | None = None) -> tqdm:
    """A bar that appears after a second in a terminal or notebook, and never in a pipe."""
    silent = False if "ipykernel" in sys.modules else None
    return tqdm(desc=label, total=total, delay=1.0, leave=False, disable=silent)


@functools.cache
def workers() -> ThreadPoolExecutor:
    """Threads for compiled or SciPy calls, which release the GIL. A task must not wait for another task."""
    return ThreadPoolExecutor(CORES, "bayesml")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=workers.cache_clear)


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return list(workers().map(float64(function), items))


def padded_size(count: int, largest: int = 2**62) -> int:
    """The least of 4, 32, 256, ... that holds `count` items, or the last within `largest`."""
    size = 4
    while size < count and size * 8 <= largest:
        size *= 8
    return size


def padded_blocks(count: int, largest: int) -> Iterator[tuple[int, np.ndarray]]:
    """Indices in blocks of one size, as (how many are real, indices). The last block repeats its last index."""
    size = padded_size(count, largest)
    for start in range(0, count, size):
        yield min(size, count - start), np.minimum(np.arange(start, start + size), count - 1)


def aligned(values: np.ndarray, length: int, dtype: type = float) -> np.ndarray:
    """A copy padded with rows of zeros, at an address that JAX can use without copying it again."""
    size = length * math.prod(values.shape[1:])
    buffer: np.ndarray = np.empty(size + 64, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    padded = buffer[start : start + size].reshape(length, *values.shape[1:])
    padded[: len(values)], padded[len(values) :] = values, 0
    return padded
