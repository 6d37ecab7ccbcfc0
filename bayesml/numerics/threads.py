"""One pool of threads, and ways to spread a loop over it."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, cast
from weakref import WeakKeyDictionary

import joblib
import numpy as np

from bayesml.numerics.precision import float64

CORES = joblib.cpu_count()  # within this process's affinity, and its container's quota

_thread = threading.local()


class _Pool(ThreadPoolExecutor):
    """Python closes every pool when the main thread returns. A thread that is still fitting then does its own work."""

    def submit[**P, R](self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Future[R]:
        try:
            return super().submit(function, *args, **kwargs)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
            done: Future[R] = Future()
            done.set_result(function(*args, **kwargs))
            return done


@functools.cache
def workers() -> ThreadPoolExecutor:
    """Threads for compiled or SciPy calls, which release the GIL."""
    return _Pool(CORES, "bayesml", lambda: setattr(_thread, "is_worker", True))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=workers.cache_clear)


def one_at_a_time[Method: Callable[..., Any]](method: Method) -> Method:
    """A method for which threads take turns on each object, since it reads what the last call left."""
    locks: WeakKeyDictionary[object, threading.Lock] = WeakKeyDictionary()

    @functools.wraps(method)
    def in_turn(self: object, *args: Any, **kwargs: Any) -> Any:
        with locks.setdefault(self, threading.Lock()):
            return method(self, *args, **kwargs)

    return cast(Method, in_turn)


def in_parallel[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map` on all cores, in float64."""
    if len(items) == 1 or hasattr(_thread, "is_worker"):  # if every worker waited for another, none would ever finish
        return list(map(float64(function), items))
    if len(items) > CORES:
        return list(workers().map(float64(function), items))
    others = workers().map(float64(function), items[1:])  # the caller takes one, which spares two wake-ups
    return [*map(float64(function), items[:1]), *others]


def in_runs[R](function: Callable[[slice], R], count: int, size: int) -> list[R]:
    """The results for runs of up to `size` items, in order. Each core takes one stretch of the runs."""
    size = max(size, 1)
    if count <= size:
        return [function(slice(0, size))]
    stretches = np.array_split(range(0, count, size), CORES if count > 2 * size else 1)
    found = in_parallel(lambda starts: [function(slice(start, start + size)) for start in starts.tolist()], stretches)
    return [result for stretch in found for result in stretch]


def prefetched[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map`, with two results in the making while the caller uses one."""
    if len(items) == 1:
        yield function(items[0])
        return
    pending = [workers().submit(function, item) for item in items[:2]]
    for number in range(len(items)):
        pending += [workers().submit(function, item) for item in items[number + 2 : number + 3]]
        yield pending.pop(0).result()
