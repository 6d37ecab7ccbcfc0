"""One process of a sharded fit: python shard_worker.py NUMBER PORT FOLDER. The cases also run without shards."""

import itertools
import os
import pickle
import signal
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import scipy.sparse as sp
from helpers import targets
from jax.experimental import multihost_utils

import bayesml as bm
from bayesml.numerics import shards


def cases():
    """Name, estimator, X, y, and the first row of the second shard."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.normal(size=500), "time": 1.7e9 + rng.normal(0, 1e5, 500)})
    X["city"] = [*rng.choice(["Oslo", "Pune"], 130), *rng.choice(["Lima", "Oslo", None], 370)]
    score = X["dose"].to_numpy() / 2 + (X["city"] == "Lima").to_numpy()
    binary, counts = targets("logistic", score, rng), targets("poisson", score, rng)
    labels = np.array(["b", "c", "a"])[targets("multiclass", score, rng) % np.repeat([2, 3], [130, 370])]
    for method in ("mle", "map", "laplace", "mcmc"):
        yield f"logistic {method}", bm.LogisticRegression(method=method), X, binary, 130
    yield "multiclass", bm.LogisticRegression(method="laplace"), X, labels, 130
    yield "Poisson", bm.PoissonRegression(method="laplace"), X, counts, 130
    yield "linear", bm.LinearRegression(), X, rng.normal(score), 130
    blank = X.assign(
        dose=X["dose"].mask(X.index > 400), time=X["time"].mask(X.index < 150)
    )  # the first shard has no time
    yield "blanks", bm.LinearRegression(), blank, score + np.cos(X.index.to_numpy()), 130
    yield "blanks, an empty shard", bm.PoissonRegression(method="laplace"), blank, counts, 0
    yield "an empty shard", bm.LogisticRegression(method="laplace"), X, binary, 0
    yield "naive Bayes", bm.NaiveBayes(families={"n": "poisson"}), X.assign(n=counts), labels, 130
    yield "naive Bayes, an empty shard", bm.NaiveBayes(calibrate=True), X, labels, 500
    words = sp.csr_array(rng.poisson(np.exp(np.outer(score, rng.normal(0, 0.5, 30)) - 1)))
    yield "words", bm.MultinomialNaiveBayes(), words, labels, 130
    yield "bursty", bm.BurstyNaiveBayes(), words, labels, 130
    yield "bursty, an empty shard", bm.BurstyNaiveBayes(), words, labels, 0
    yield "sparse", bm.LogisticRegression(method="map"), words, binary, 130
    tall = rng.normal(size=(30_000, 5))
    yield "tall", bm.LogisticRegression(method="map"), tall, targets("logistic", tall[:, 0], rng), 10_001
    yield "stream", bm.PoissonRegression(), X, counts, 130


def result(name, estimator, X, y):
    for _ in range(2 if name == "stream" else 0):
        estimator.partial_fit(X, y)
    posterior = estimator.posterior_ if name == "stream" else estimator.fit(X, y).posterior_
    numbers = [posterior.log_evidence or 0, posterior.diagnostics.get("temperature", 1)]
    if "blanks" in name:
        numbers += [*estimator.predictive({"dose": [None, 1], "time": [None, 1.7e9], "city": "Lima"}).sd]
    return posterior.summary(), *numbers


def error_of(estimator, X, y):
    try:
        estimator.fit(X, y)
    except ValueError as error:
        return str(error)


def summands(number):
    """Values that float32 would round, or for integers float64, in and beyond one frame. The last two mix types."""
    whole, real = 2**53 + 1 + 2 * number, np.pi * (1 + number)
    return [np.full(size, value) for value in (whole, real, [1, 0.5][number]) for size in (3, 2 * shards.FRAME)]


def die_at_exchange(last):
    gather, count = multihost_utils.process_allgather, itertools.count(1)
    multihost_utils.process_allgather = lambda vector: (
        gather(vector) if next(count) < last else os.kill(os.getpid(), signal.SIGKILL)
    )


def main(number, port, folder):
    address, found = f"127.0.0.1:{port}", {}
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, number, coordinator_bind_address=address, shutdown_timeout_seconds=5)
    X, y = np.arange(8.0).reshape(4, 2), [0, 1, 0, 1]
    with bm.sharded():
        with shards.in_step(str):
            found["exchanged"] = [(shards.total(part), shards.stacked(part)) for part in summands(number)]
        found["bad row"] = error_of(bm.LogisticRegression(), X + [0, np.inf][number], y)
        found["other prior"] = error_of(bm.LogisticRegression(bm.Normal(0, 1 + number)), X, y)
        found["other columns"] = error_of(bm.NaiveBayes(), {"ab"[number]: X[:, 0]}, y)
        for name, estimator, rows, target, cut in cases():
            own = slice(cut, None) if number else slice(cut)
            rows = rows[own].iloc[:, :: 1 - 2 * number] if hasattr(rows, "iloc") else rows[own]
            found[name] = result(name, estimator, rows, target[own])
        Path(folder, f"{number}.pickle").write_bytes(pickle.dumps(found))
        if number:
            die_at_exchange(10)
        bm.LogisticRegression().fit(X, y)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.ConvergenceWarning)
    main(int(sys.argv[1]), *sys.argv[2:])
