"""The default factorization's error, coverage and scale: python -m benchmarks.factorization_quality [peers | scale]"""

import resource
import sys
import time

import numpy as np
import pandas as pd

import bayesml as bm
from benchmarks import factorization
from benchmarks.datasets import ratings

NAMES = ("movielens_100k", "movielens_1m", "jester")


def ours():
    print(
        "| data | RMSE | fit, s | coverage | by quartile of activity | mean_sd by quartile | fold-in, ms |\n"
        + "|---" * 7
        + "|"
    )
    for name in NAMES:
        X, y, X_test, y_test = data = ratings(name)
        began = time.perf_counter()
        fitted = bm.MatrixFactorization().fit(X, y)
        seconds, predictive = time.perf_counter() - began, fitted.predictive(X_test)
        lower, upper = predictive.interval(0.9)
        found = pd.DataFrame({"covered": (lower <= y_test) & (y_test <= upper), "mean_sd": predictive.mean_sd})
        quartile = pd.qcut(X["user"].value_counts().rank(method="first"), 4, labels=False)
        by_quartile = found.groupby(X_test["user"].map(quartile).to_numpy()).mean()
        error, newcomer = factorization.rmse(fitted.predict(X_test), data), X[:20].assign(user=-1)
        began = time.perf_counter()
        fitted.partial_fit(newcomer, y[:20])
        folding = 1000 * (time.perf_counter() - began)
        covered, spread = (" ".join(f"{value:.3f}" for value in by_quartile[column]) for column in found)
        coverage = found["covered"].mean()
        print(f"| {name} | {error:.4f} | {seconds:.1f} | {coverage:.3f} | {covered} | {spread} | {folding:.0f} |")


def peers():
    for name in NAMES:
        for peer, rank, sweeps in (("smurff", 32, 60), ("smurff", 32, 200), ("myfm", 32, 60), ("myfm", 10, 200)):
            run = getattr(factorization, peer)(rank, sweeps, 20 if (peer, sweeps) == ("smurff", 200) else 10)
            print(name, peer, rank, sweeps, f"{factorization.rmse(run(ratings(name)), ratings(name)):.4f}", flush=True)


def scale(n_ratings=10**7, n_users=70_000, n_items=10_000):
    rng = np.random.default_rng(0)
    popularity = [rng.lognormal(0, 1.2, count) for count in (n_users, n_items)]
    X = np.column_stack([rng.choice(len(shares), n_ratings, p=shares / shares.sum()) for shares in popularity])
    y = 3.5 + 0.8 * rng.standard_normal(n_ratings)
    for _ in range(10):
        y += 0.2 * rng.standard_normal(n_users)[X[:, 0]] * rng.standard_normal(n_items)[X[:, 1]]
    began = time.perf_counter()
    fitted = bm.MatrixFactorization().fit(X[10**5 :], y[10**5 :])
    seconds, error = time.perf_counter() - began, np.std(fitted.predict(X[: 10**5]) - y[: 10**5])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{seconds:.0f} s, peak {peak:.2f} GiB, RMSE {error:.3f} (noise 0.8)", dict(fitted.posterior_.diagnostics))


if __name__ == "__main__":
    {"peers": peers, "scale": scale}.get(sys.argv[-1], ours)()
