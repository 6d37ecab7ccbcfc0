"""Padding arrays to a few sizes, so that many inputs share one compilation."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike

# Each size costs a compilation, and each padded row costs its arithmetic. So sizes are denser where rows are many.
LEAST_SIZE, GROWTH = 4, 8
SHORT_LENGTHS = 128, 1024  # a pass over so few rows costs little more than its dispatch
LONG_LENGTH = 2**15  # padding adds at most a quarter below it, and a sixteenth from there on
ALIGNMENT = 64  # bytes. JAX copies an array at any other address.


def padded_size(count: int, largest: float = math.inf) -> int:
    """The least of 4, 32, 256, ... that holds `count` items, or the last within `largest`."""
    size = LEAST_SIZE
    while size < count and size * GROWTH <= largest:
        size *= GROWTH
    return size


def padded_length(count: int) -> int:
    """The length to which a fit pads `count` rows: one of few, so that folds and batches share a compilation."""
    if count <= SHORT_LENGTHS[-1]:
        return min(length for length in SHORT_LENGTHS if length >= count)
    leading_bits = 3 if count < LONG_LENGTH else 5
    step = 2 ** (count.bit_length() - leading_bits)
    return -(-count // step) * step


def padded_blocks(count: int, largest: int) -> Iterator[tuple[int, np.ndarray]]:
    """Indices in blocks of one size, as (how many are real, indices). The last block repeats its last index."""
    size = padded_size(count, largest)
    for start in range(0, count, size):
        yield min(size, count - start), np.minimum(np.arange(start, start + size), count - 1)


def equal_blocks(count: int, size: int) -> np.ndarray:
    """Indices as rows of `size`. The last row is filled by starting again."""
    return np.resize(np.arange(count), (-(-count // size), size))


def _allocate_aligned(allocate: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    buffer = allocate(math.prod(shape) + ALIGNMENT, dtype)
    start = -buffer.ctypes.data % ALIGNMENT // buffer.itemsize
    return buffer[start : start + math.prod(shape)].reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """`np.zeros`, at an address that JAX can use without a copy."""
    return _allocate_aligned(np.zeros, shape, dtype)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = float) -> np.ndarray:
    """`np.empty`, at such an address."""
    return _allocate_aligned(np.empty, shape, dtype)


def aligned(values: np.ndarray, length: int, dtype: DTypeLike = float) -> np.ndarray:
    """An aligned copy, padded with rows of zeros."""
    padded = aligned_empty((length, *values.shape[1:]), dtype)
    padded[: len(values)], padded[len(values) :] = values, 0
    return padded
