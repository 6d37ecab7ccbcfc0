"""Held-out scores of the kernel learners, and a large Gaussian process: python -m benchmarks.kernel_quality [scale]"""

import resource
import sys
import time

import numpy as np

from benchmarks.datasets import mnist, uci_split
from benchmarks.kernels import normal_log_loss, our_kernel_perceptron, our_process


def quality():
    for name in ("concrete", "energy", "yacht", "kin8nm"):
        splits = [uci_split(name, split) for split in range(5)]
        found = [(our_process()(data), data) for data in splits]
        rmse = np.mean([np.sqrt(np.mean((predicted[0] - data[3]) ** 2)) for predicted, data in found])
        print(
            f"{name}: RMSE {rmse:.3g}, log loss {np.mean([normal_log_loss(*pair) for pair in found]):.3g}", flush=True
        )
    for epochs in (1, 5):
        print(f"MNIST, {epochs} epochs: {np.mean(our_kernel_perceptron(epochs)(mnist()) != mnist()[3]):.2%} error")


def scale():
    rng = np.random.default_rng(0)
    X = rng.random((110_000, 10))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]  # Friedman's
    y += rng.standard_normal(len(y))
    data, began = (X[:100_000], y[:100_000], X[100_000:], y[100_000:]), time.perf_counter()
    loss = normal_log_loss(our_process()(data), data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"100,000 rows: {time.perf_counter() - began:.0f} s, peak {peak:.2f} GiB, log loss {loss:.3f} (noise: 1.419)")


if __name__ == "__main__":
    (scale if sys.argv[-1] == "scale" else quality)()
