"""Latency on a small table, and memory on large ones: python -m benchmarks.small_tables"""

import json
import subprocess
import sys
import time
import timeit
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import scipy.sparse as sp

import bayesml as bm

MODELS = {
    "logistic": bm.LogisticRegression,
    "linear": bm.LinearRegression,
    "Poisson": bm.PoissonRegression,
    "naive Bayes": bm.NaiveBayes,
}


def table(model, n_rows=1000, n_numbers=8, n_texts=12, seed=0):
    rng = np.random.default_rng(seed)
    numbers, codes = rng.standard_normal((n_rows, n_numbers)), rng.integers(4, size=(n_rows, n_texts))
    score = numbers @ rng.normal(0, n_numbers**-0.5, n_numbers) + (codes == 0) @ rng.normal(0, 0.3, n_texts)
    X = pd.DataFrame(numbers).add_prefix("number").join(pd.DataFrame(np.array(list("abcd"))[codes]).add_prefix("text"))
    noisy = {
        "logistic": score > rng.logistic(size=n_rows),
        "linear": rng.normal(score),
        "Poisson": rng.poisson(np.exp(score)),
    }
    return X, noisy.get(model, noisy["logistic"])


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def latency(model, method):
    """In this process, which must be fresh."""
    X, y = table(model)
    estimator = MODELS[model](method=method)
    first = seconds(lambda: estimator.fit(X[:800], y[:800]))
    refit = np.median([seconds(lambda k=k: estimator.fit(X[k : 801 + k], y[k : 801 + k])) for k in (50, 100, 150)])
    found = [first, 1e3 * refit]
    for rows in (X, pd.get_dummies(X, drop_first=True).to_numpy(float)):
        estimator.fit(rows, y)
        predict, row = getattr(estimator, "predict_proba", estimator.predict), rows[:1]
        found.append(
            1e3 * np.median(timeit.repeat(lambda predict=predict, row=row: predict(row), number=1, repeat=200))
        )
    return found


def scaling():
    """NumPy's and SciPy's peak allocation in a default fit and a prediction with error bars, and the time they take."""
    print("\n| input | MiB | fit, s | fit's peak / input | error bars, s | their peak / input |\n" + "|---" * 6 + "|")
    rng = np.random.default_rng(0)
    inputs = {f"dense {n:,} x 100": rng.standard_normal((n, 100)) for n in (20_000, 200_000)}
    inputs["dense 2,000,000 x 10"] = rng.standard_normal((2_000_000, 10))
    inputs["sparse 200,000 x 50,000"] = sp.random_array((200_000, 50_000), density=1e-3, format="csr", rng=rng)
    for name, X in inputs.items():
        y = X @ rng.normal(0, 0.2, X.shape[1]) > rng.logistic(size=X.shape[0])
        size, estimator = X.data.nbytes + X.indices.nbytes if sp.issparse(X) else X.nbytes, bm.LogisticRegression()
        cells = [name, f"{size / 2**20:.0f}"]
        for call in (lambda: estimator.fit(X, y), lambda: estimator.predictive(X).mean_sd):  # noqa: B023
            tracemalloc.start()
            call()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            cells += [f"{seconds(call):.2f}", f"{peak / size:.2f}"]
        print("|", " | ".join(cells), "|", flush=True)


def main():
    print(
        "| model | method | first fit, s | refit, ms | one row of a frame, ms | of an array, ms |\n" + "|---" * 6 + "|"
    )
    for model in MODELS:
        for method in ("map", "auto") if model == "naive Bayes" else ("map", "auto", "mcmc"):
            output = subprocess.check_output([sys.executable, "-m", "benchmarks.small_tables", model, method])
            print("|", " | ".join([model, method, *(f"{value:.2f}" for value in json.loads(output))]), "|", flush=True)
    scaling()


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.ConvergenceWarning)
    print(json.dumps(latency(*sys.argv[1:]))) if sys.argv[1:] else main()
