"""Latency on a small table."""

import json
import sys
import timeit
import warnings

import numpy as np
import pandas as pd

import bayesml as bm
from benchmarks.harness import run_apart, seconds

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


def rows():
    titles = "first fit, s", "refit, ms", "one row of a frame, ms", "of an array, ms"
    for model in MODELS:
        for method in ("map", "auto") if model == "naive Bayes" else ("map", "auto", "mcmc"):
            found = (f"{value:.2f}" for value in run_apart("small_tables", model, method))
            yield {"model": model, "method": method, **dict(zip(titles, found, strict=True))}


if __name__ == "__main__":
    warnings.simplefilter("ignore", bm.ConvergenceWarning)
    print(json.dumps(latency(*sys.argv[1:]) if sys.argv[1:] else list(rows())))
