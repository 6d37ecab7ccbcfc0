"""Data parallelism. Each process holds some of the rows, and all run the same fit in step, on the same sums.

Outside a sharded fit, every function here acts as for one process that holds all the rows.

Every exchange opens by gathering one frame of fixed size from each process. So a process that has failed can always
answer the others, whatever they are about to send, and say so in its frame.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
import numpy.typing as npt
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bayesml.numerics.codec import Decoder, Encoder
from bayesml.numerics.padding import padded_length

FRAME = 512  # 64-bit words: a count, whether the numbers are real, and the numbers if they fit. Latency dominates it.
FAILED = -1  # in place of the count

_is_wanted, _is_fitting = ContextVar("is_wanted", default=False), ContextVar("is_fitting", default=False)


@contextlib.contextmanager
def sharded() -> Iterator[None]:
    """Fit to the rows of all processes. Inside it, each passes its own rows to the same `fit` or `partial_fit`.

    Every process gets the same fitted model. Join them first with `jax.distributed.initialize`. It covers naive Bayes
    and the linear models, and holds for this thread only. Prediction is never shared.

    Examples
    --------
    >>> import bayesml as bm
    >>> with bm.sharded():
    ...     bm.LinearRegression(method="mle").fit([[0], [1], [2], [3]], [1, 3, 5, 8]).coef_.round(3)
    array([2.3])
    """
    with _setting(_is_wanted):
        yield


@contextlib.contextmanager
def _setting(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def is_sharded() -> bool:
    """Whether this thread is inside `sharded()`."""
    return _is_wanted.get()


def refuse_if_sharded(what: str) -> None:
    """Raise inside `sharded()`, for a fit that cannot be shared between processes."""
    if is_sharded():
        raise ValueError(
            f"{what} cannot be sharded: bm.sharded() covers naive Bayes and the linear models. Fit it outside, on rows "
            "that one process holds."
        )


def has_peers() -> bool:
    """Whether a sharded fit is under way, and other processes take part in it."""
    return _is_fitting.get() and jax.process_count() > 1


def local_devices() -> list[jax.Device]:
    """The devices that share this process's rows. A lone CPU is left out, since NumPy needs no copy of the rows."""
    devices = jax.local_devices() if _is_fitting.get() else []
    return [] if len(devices) == 1 and devices[0].platform == "cpu" else devices


class _Interrupted(Exception):
    """Some process has failed, and waits to say why."""


class _Lost(RuntimeError):
    """Nothing more can be exchanged."""


@contextlib.contextmanager
def in_step(settings: Callable[[], str]) -> Iterator[None]:
    """The scope of a fit, which succeeds in all processes or raises in all, so that none is left waiting."""
    if not is_sharded():
        yield
        return
    with _setting(_is_fitting):
        try:
            if len(set(found := gathered(settings()))) > 1:
                raise ValueError(f"Every process must fit the same estimator; got {' and '.join(sorted(set(found)))}.")
            yield
            total(0.0)
        except _Interrupted:
            number, reason = next(pair for pair in enumerate(gathered("")) if pair[1])
            raise ValueError(f"Process {number} failed. {reason}") from None
        except Exception as error:
            if has_peers() and not isinstance(error, _Lost):
                _gather(np.full(FRAME, FAILED))
                gathered(str(error) or repr(error))
            raise


@contextlib.contextmanager
def _exchanging() -> Iterator[None]:
    """The scope of any traffic. Without 64-bit types, JAX would round what it sends."""
    try:
        with jax.enable_x64(True):
            yield
    except (RuntimeError, ValueError) as error:
        raise _Lost(f"The sharded fit lost contact with another process, which may have died. {error}") from error


@_exchanging()
def _gather(vector: np.ndarray) -> np.ndarray:
    return multihost_utils.process_allgather(vector)


@functools.cache
def _across_processes() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    one_each = {device.process_index: device for device in reversed(jax.devices())}
    mesh = Mesh(np.array([one_each[number] for number in sorted(one_each)]), ("process",))
    add = jax.jit(lambda parts: parts.sum(0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("process")), add


@_exchanging()
def _reduce(vector: np.ndarray) -> np.ndarray:
    """The sum, as one row. `multihost_utils` can only gather, whose traffic grows with the number of processes."""
    sharding, add = _across_processes()
    return np.array(add(jax.make_array_from_process_local_data(sharding, vector[None])).addressable_data(0))[None]


def _exchange(values: npt.ArrayLike, if_large: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Each process's values on a first axis, or what `if_large` makes of those that overflow the frame.

    They come back as int64, or as float64 if they are real in any process.
    """
    own = np.asarray(values)
    is_real, is_small = own.dtype.kind == "f", own.size <= FRAME - 2
    flat = own.ravel().astype(np.float64 if is_real else np.int64, copy=False)
    frames = _gather(_padded(np.append([own.size, is_real], flat[: own.size if is_small else 0].view(np.int64)), FRAME))
    counts, are_real, words = frames[:, 0], frames[:, 1], frames[:, 2:]
    if FAILED in counts:
        raise _Interrupted
    if (counts != own.size).any():
        raise _Lost("The processes are out of step. Each must make the same calls, on the same software and CPU type.")
    if is_small:
        rows = np.array([row.view(np.float64) if real else row for row, real in zip(words, are_real, strict=True)])
    else:
        rows = if_large(_padded(flat.astype(float, copy=False) if are_real.any() else flat, padded_length(own.size)))
    return rows[:, : own.size].reshape(len(rows), *own.shape)


def _padded(vector: np.ndarray, length: int) -> np.ndarray:
    return np.pad(vector, (0, length - len(vector)))


def total(values: Any) -> Any:
    """The sum over the processes of an array or a number."""
    return _exchange(values, _reduce).sum(0) if has_peers() else values


def stacked(values: npt.ArrayLike) -> np.ndarray:
    """Each process's array, on a first axis."""
    return _exchange(values, _gather) if has_peers() else np.asarray(values)[None]


def gathered[T](value: T) -> list[T]:
    """Each process's names, levels or other plain values."""
    if not has_peers():
        return [value]
    text = json.dumps(Encoder()(value)).encode()
    n_words = int(stacked(len(text)).max()) // 8 + 1
    texts = stacked(np.frombuffer(text.ljust(8 * n_words), np.int64))
    return [Decoder([])(json.loads(words.tobytes())) for words in texts]


def place_of(n_rows: int) -> tuple[int, int]:
    """How many rows the processes before this one hold, and how many all do."""
    counts = stacked(n_rows)
    return int(counts[: jax.process_index()].sum()) if has_peers() else 0, int(counts.sum())
