"""Long loops run in pieces from Python, which gives a progress bar, Ctrl-C, and the use of every core."""

import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from bayesml.core.precision import float64

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

T = TypeVar("T")
R = TypeVar("R")
_thread = threading.local()


def progress_bar(label: str, total: int | None = None) -> tqdm:
    """A bar that appears after a second in a terminal or notebook, and never in a pipe."""
    silent = False if "ipykernel" in sys.modules else None
    return tqdm(desc=label, total=total, delay=1.0, leave=False, disable=silent)


@functools.cache
def workers() -> ThreadPoolExecutor:
    """Threads for compiled or SciPy calls, which release the GIL."""
    return ThreadPoolExecutor(CORES, "bayesml", lambda: setattr(_thread, "is_worker", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=workers.cache_clear)


def in_parallel(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if len(items) == 1 or hasattr(_thread, "is_worker"):  # if every worker waited for another, none would ever finish
        return list(map(float64(function), items))
    if len(items) > CORES:
        return list(workers().map(float64(function), items))
    others = workers().map(float64(function), items[1:])  # the caller takes one, which spares two wake-ups
    return [*map(float64(function), items[:1]), *others]


def in_runs(function: Callable[[slice], R], count: int, size: int) -> list[R]:
    """The results for runs of up to `size` items, in order. Each core takes one stretch of the runs."""
    if count <= (size := max(size, 1)):
        return [function(slice(0, size))]
    stretches = np.array_split(range(0, count, size), CORES if count > 2 * size else 1)
    found = in_parallel(lambda starts: [function(slice(start, start + size)) for start in starts.tolist()], stretches)
    return [result for stretch in found for result in stretch]


def prefetched(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, with two results in the making while the caller uses one."""
    if len(items) == 1:
        yield function(items[0])
        return
    pending = [workers().submit(function, item) for item in items[:2]]
    for number in range(len(items)):
        pending += [workers().submit(function, item) for item in items[number + 2 : number + 3]]
        yield pending.pop(0).result()


def padded_size(count: int, largest: int = 2**62) -> int:
    """The least of 4, 32, 256, ... that holds `count` items, or the last within `largest`."""
    size = 4
    while size < count and size * 8 <= largest:
        size *= 8
    return size


def padded_length(count: int) -> int:
    """Few lengths, so that folds and batches share a compilation, and little waste."""
    if count <= 1024:
        return 128 if count <= 128 else 1024
    step = 2 ** (count.bit_length() - (3 if count < 2**15 else 5))
    return -(-count // step) * step


def padded_blocks(count: int, largest: int) -> Iterator[tuple[int, np.ndarray]]:
    """Indices in blocks of one size, as (how many are real, indices). The last block repeats its last index."""
    size = padded_size(count, largest)
    for start in range(0, count, size):
        yield min(size, count - start), np.minimum(np.arange(start, start + size), count - 1)


def aligned_zeros(shape: tuple[int, ...], dtype: Any = float, make: Any = np.zeros) -> np.ndarray:
    """At an address that JAX can use without a copy."""
    buffer = make(math.prod(shape) + 64, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + math.prod(shape)].reshape(shape)


def aligned(values: np.ndarray, length: int, dtype: Any = float) -> np.ndarray:
    """An aligned copy, padded with rows of zeros."""
    padded = aligned_zeros((length, *values.shape[1:]), dtype, np.empty)
    padded[: len(values)], padded[len(values) :] = values, 0
    return padded
