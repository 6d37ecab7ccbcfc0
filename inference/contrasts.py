"""How often a contrast's 90% interval holds the truth: python -m inference.contrasts [replications] [pattern]

Each replication draws a new truth and new data, and fits with no settings. The command fails if a model's coverage is
outside 87% to 93%.
"""

import re
import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesml as bm

BOUNDS = 0.87, 0.93


def rows(rng, count):
    return pd.DataFrame(rng.normal(size=(count, 3)), columns=list("xuv"))


def linear(rng):
    X, coef = rows(rng, 60), rng.normal(size=3)
    return bm.LinearRegression().fit(X, X @ coef + rng.normal(size=60)), X, lambda X: X @ coef


def logistic(rng):
    X, coef = rows(rng, 300), rng.normal(size=3)
    return bm.LogisticRegression().fit(X, rng.random(300) < expit(X @ coef)), X, lambda X: expit(X @ coef)


def multilevel(rng):
    X = rows(rng, 160).assign(g=np.arange(160) % 20)
    intercepts, slopes = rng.normal(0, 1, 20), rng.normal(rng.normal(), 0.5, 20)

    def truth(X):
        return intercepts[X["g"]] + slopes[X["g"]] * X["x"] + X["u"]

    return bm.fit(bm.formula("y ~ x + u + (x | g)"), X, truth(X) + rng.normal(size=160)), X, truth


def gaussian_process(rng):
    X, directions, phases = rows(rng, 100), rng.normal(0, 0.7, (3, 50)), rng.uniform(0, 2 * np.pi, 50)

    def truth(X):
        return np.cos(X.to_numpy() @ directions + phases).sum(1) / 5

    return bm.GaussianProcessRegressor().fit(X, truth(X) + rng.normal(0, 0.3, 100)), X, truth


def coverage(simulate, replications):
    """The share of the intervals that hold the true average change, as x goes from -0.5 to 0.5."""

    def holds(seed):
        fitted, X, truth = simulate(np.random.default_rng(seed))
        lower, upper = bm.contrast(fitted, X, "x", -0.5, 0.5).interval(0.9)
        return lower <= np.mean(truth(X.assign(x=0.5)) - truth(X.assign(x=-0.5))) <= upper

    return np.mean([holds(seed) for seed in range(replications)])


def main(replications=500, pattern=""):
    """Run the models whose names match the pattern."""
    print("| model | coverage |\n|---|---|")
    shares = []
    for simulate in (linear, logistic, multilevel, gaussian_process):
        if re.search(pattern, simulate.__name__):
            shares.append(coverage(simulate, int(replications)))
            print(f"| {simulate.__name__.replace('_', ' ')} | {shares[-1]:.3f} |", flush=True)
    sys.exit(not all(BOUNDS[0] <= share <= BOUNDS[1] for share in shares))


if __name__ == "__main__":
    main(*sys.argv[1:])
