"""Data parallelism. Each process holds some of the rows, and all run the same fit in step, on the same sums.

Outside a sharded fit, every function here acts as for one process that holds all the rows.
"""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bayesml.numerics.codec import Decoder, Encoder
from bayesml.numerics.padding import padded_length
from bayesml.numerics.precision import float64

T = TypeVar("T")
FRAME = 512  # numbers in the exchange that opens every sum, and that a small sum fits in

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
    return _is_wanted.get()


def refuse_if_sharded(what: str) -> None:
    if is_sharded():
        raise ValueError(
            f"{what} cannot be sharded: bm.sharded() covers naive Bayes and the linear models. Fit it outside, on rows "
            "that one process holds."
        )


def has_peers() -> bool:
    return _is_fitting.get() and jax.process_count() > 1


def local_devices() -> list[Any]:
    """Those that are to share this process's rows. One CPU is left to NumPy, which needs no copy of them."""
    devices = jax.local_devices() if _is_fitting.get() else []
    return [] if len(devices) == 1 and devices[0].platform == "cpu" else devices


class _Interrupted(Exception):
    """Some process has failed, and waits to say why."""


class _Lost(RuntimeError):
    """Nothing more can be exchanged."""


@contextlib.contextmanager
def in_step(settings: Callable[[], str]) -> Iterator[None]:
    """Around a fit. It succeeds in all processes, or raises in all, so that none is left waiting."""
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
                _summed(np.eye(1, FRAME)[0])
                gathered(str(error) or repr(error))
            raise


@functools.cache
def _across_processes() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    one_each = {device.process_index: device for device in reversed(jax.devices())}
    mesh = Mesh(np.array([one_each[number] for number in sorted(one_each)]), ("process",))
    add = jax.jit(lambda parts: parts.sum(0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("process")), add


@float64
def _summed(vector: np.ndarray) -> np.ndarray:
    sharding, add = _across_processes()
    try:
        return np.array(add(jax.make_array_from_process_local_data(sharding, vector[None])).addressable_data(0))
    except (RuntimeError, ValueError) as error:
        raise _Lost(f"The sharded fit lost contact with another process, which may have died. {error}") from error


def total(values: Any) -> Any:
    """The sum of each process's array or number."""
    if not has_peers():
        return values
    flat, mark = np.ravel(values), np.size(values) % 65521
    is_small = len(flat) <= FRAME - 3
    frame = _summed(_padded(np.append([0.0, mark, mark**2], flat if is_small else []), FRAME))
    if frame[0]:
        raise _Interrupted
    if frame[2] * jax.process_count() != frame[1] ** 2:
        raise _Lost(
            "The processes are out of step. Each must make the same calls, with the same software and CPU type."
        )
    sums = frame[3:] if is_small else _summed(_padded(flat, padded_length(len(flat))))
    return sums[: len(flat)].astype(flat.dtype).reshape(np.shape(values))[()]


def _padded(vector: np.ndarray, length: int) -> np.ndarray:
    return np.append(vector, np.zeros(length - len(vector)))


def stacked(values: Any) -> np.ndarray:
    """Each process's array, on a first axis."""
    if not has_peers():
        return np.asarray(values)[None]
    slots = np.zeros((jax.process_count(), *np.shape(values)), np.asarray(values).dtype)
    slots[jax.process_index()] = values
    return total(slots)


def gathered(value: T) -> list[T]:
    """Each process's names, levels or other plain values."""
    if not has_peers():
        return [value]
    text = np.frombuffer(json.dumps(Encoder()(value)).encode(), np.uint8)
    texts = stacked(np.pad(text, (0, stacked(len(text)).max() - len(text)), constant_values=ord(" ")))
    return [Decoder([])(json.loads(text.tobytes())) for text in texts]


def place_of(n_rows: int) -> tuple[int, int]:
    """How many rows the processes before this one hold, and how many all do."""
    counts = stacked(n_rows)
    return int(counts[: jax.process_index()].sum()) if has_peers() else 0, int(counts.sum())
