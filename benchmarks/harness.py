"""Each contender runs in a fresh process: one cold fit, then warm fits on new data of the same shape."""

import json
import math
import os
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import psutil

OURS = "bayesml"


@dataclass(frozen=True)
class Job:
    """`data(run)` makes the input of run 0, 1, ... A contender imports what it needs and returns its `fit`."""

    data: Callable
    contenders: dict[str, Callable]
    quality: Callable  # of (result, data)
    quality_name: str
    per_quality: bool = False  # compare warm runs by quality per second, as for effective sample size
    equal_within: float | None = None  # a peer counts only if its objective is no more than this above ours
    warm_runs: int = 3


def _timed(fit, data):
    """The result, the seconds, and the most memory in use beyond that at the start."""
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    began = time.perf_counter()
    try:
        result = fit(data)
        seconds = time.perf_counter() - began
    finally:
        done.set()
        watcher.join()
    return result, seconds, (max(sizes) - sizes[0]) / 2**20


def measure(job, contender):
    """In this process."""
    warnings.simplefilter("ignore")
    fit, runs = job.contenders[contender](), []
    for run in range(1 + job.warm_runs):
        data = job.data(run)
        if hasattr(fit, "prepare"):  # a peer in another process reads the data before the clock starts
            fit.prepare(data)
        time.sleep(0.2)  # BLAS threads spin for a moment after making the data
        result, seconds, memory = _timed(fit, data)
        runs.append({"seconds": seconds, "memory": memory, "quality": float(job.quality(result, data))})
    warm = min(runs[1:], key=lambda run: run["seconds"] / (run["quality"] if job.per_quality else 1))
    return {
        "cold": runs[0]["seconds"],
        "warm": warm["seconds"],
        "cost": warm["seconds"] / (warm["quality"] if job.per_quality else 1),
        "quality": (warm if job.per_quality else runs[-1])["quality"],
        "memory": max(run["memory"] for run in runs),
    }


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def run_apart(module, *arguments):
    """The JSON that a module prints last, in a fresh process."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def times(ratio):
    """A loss stands out."""
    return f"{ratio:.2f}x" if ratio >= 1 else f"**{ratio:.2f}x**"


def compared(name, job):
    """A row for each contender. Ours comes first."""
    for contender in job.contenders:
        found, ratios = run_apart("jobs", name, contender), ["", ""]
        if contender == OURS:
            ours = found
        elif job.equal_within is not None and found["quality"] > ours["quality"] + job.equal_within:
            ratios = ["worse fit", "worse fit"]
        elif not contender.startswith(OURS):
            ratios = [times(found["cold"] / ours["cold"]), times(found["cost"] / ours["cost"])]
        digits = ".0f" if "ESS" in job.quality_name else ".4f"
        yield {
            "job": name,
            "contender": contender,
            "cold, s": f"{found['cold']:.3g}",
            "warm, s": f"{found['warm']:.3g}",
            "quality": "a point" if math.isnan(found["quality"]) else f"{job.quality_name} {found['quality']:{digits}}",
            "peak MiB": f"{found['memory']:.0f}",
            "cold ratio": ratios[0],
            "warm ratio": ratios[1],
        }
