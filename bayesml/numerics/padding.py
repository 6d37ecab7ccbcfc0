"""Padding arrays to a few sizes, so that many inputs share one compilation."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np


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
