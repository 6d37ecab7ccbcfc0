"""NumPy's and SciPy's peak allocation in a default fit and in a prediction with error bars, and the time they take."""

import json
import tracemalloc

import numpy as np
import scipy.sparse as sp

import bayesml as bm
from benchmarks.harness import seconds


def cost(what, call, n_bytes):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {f"{what}, s": f"{seconds(call):.2f}", f"{what}: peak / input": f"{peak / n_bytes:.2f}"}


def row_for(X, rng):
    y, estimator = X @ rng.normal(0, 0.2, X.shape[1]) > rng.logistic(size=X.shape[0]), bm.LogisticRegression()
    kind, n_bytes = ("sparse", X.data.nbytes + X.indices.nbytes) if sp.issparse(X) else ("dense", X.nbytes)
    return (
        {"input": f"{kind} {X.shape[0]:,} × {X.shape[1]:,}", "MiB": f"{n_bytes / 2**20:.0f}"}
        | cost("fit", lambda: estimator.fit(X, y), n_bytes)
        | cost("error bars", lambda: estimator.predictive(X).mean_sd, n_bytes)
    )


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape) for shape in ((20_000, 100), (200_000, 100), (2_000_000, 10))]
    inputs.append(sp.random_array((200_000, 50_000), density=1e-3, format="csr", rng=rng))
    print(json.dumps([row_for(X, rng) for X in inputs]))
