"""The library in the processes that people really run: threads, forks, containers, and no terminal."""

import subprocess
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import bayesml as bm
from bayesml.numerics import memory

GIB = 2**30


def printed_by(script):
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_thread_fits_after_the_main_one_has_returned_and_with_no_stderr():
    script = """
import sys, threading, numpy as np, bayesml as bm
sys.stderr = None

def work():
    threading.main_thread().join()
    model = bm.Model({"m": bm.Normal(0, 10)}, lambda p, X: bm.Normal(p["m"], 1))
    print(round(float(bm.fit(model, None, np.full(400, 3.0), "mcmc").estimate["m"]), 1))

threading.Thread(target=work).start()
"""
    assert printed_by(script) == ["3.0"]


def test_a_forked_child_works_before_the_first_fit_and_names_spawn_after_it():
    script = """
import os, signal, numpy as np, bayesml as bm

def fit():
    return bm.LogisticRegression(method="laplace").fit(np.arange(8.0)[:, None], [0, 0, 1, 0, 1, 0, 1, 1])

def in_child(call):
    if child := os.fork():
        return os.waitpid(child, 0)
    signal.alarm(120)
    try:
        print(call(), flush=True)
    except RuntimeError as error:
        print("spawn" in str(error), flush=True)
    os._exit(0)

in_child(lambda: fit().predict([[9]]))
fitted = fit()
in_child(fit)
in_child(lambda: fitted.predictive([[9]]).mean_sd)
"""
    assert printed_by(script) == ["[1]", "True", "True"]


def test_a_seeded_factorization_ignores_the_number_of_cores(monkeypatch, rng):
    X = {"user": rng.integers(300, size=150_000), "item": rng.integers(200, size=150_000)}
    y = rng.normal(np.sin(X["user"]) * np.cos(X["item"]))
    estimator, found = bm.MatrixFactorization(2, method=bm.inference.MCMC(draws=10, warmup=10, chains=1)), []
    for cores in (1, 16):
        for module in [module for name, module in sys.modules.items() if name.startswith("bayesml.")]:
            if hasattr(module, "CORES"):
                monkeypatch.setattr(module, "CORES", cores)
        with bm.errors.collected_doubts():
            found.append(estimator.fit(X, y).predict({"user": [0, 1], "item": [0, 1]}))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize("estimator", [bm.LinearRegression(), bm.MultinomialNaiveBayes(calibrate=False)], ids=str)
def test_batches_from_several_threads_are_all_counted(estimator, rng):
    X, y, streamed = rng.poisson(2, (240, 3)), np.arange(240) % 2, clone(estimator)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda rows: streamed.partial_fit(X[rows], y[rows]), np.split(np.arange(240), 12)))
    np.testing.assert_allclose(streamed.coef_, clone(estimator).fit(X, y).coef_, rtol=1e-4)


def test_comparisons_in_threads_leave_the_warning_filters_alone(rng):
    X, y = rng.normal(size=(40, 2)), rng.normal(size=40)

    def compared(seed):
        return bm.compare(bm.LinearRegression(), X, y, methods=["map"], cv=3, random_state=seed)

    compared(0)  # imports may add filters of their own
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compared, range(12)))
    assert warnings.filters == filters


@pytest.mark.parametrize(
    ("line", "folder", "limit", "used"),
    [("0::/pod/job", "pod", "memory.max", "anon"), ("4:memory:/a/b", "memory", "memory.limit_in_bytes", "total_rss")],
)
def test_memory_follows_the_container(line, folder, limit, used, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(f"3:cpuset:/\n{line}\n")
    (tmp_path / folder).mkdir()
    (tmp_path / folder / limit).write_text(f"{GIB}\n")
    (tmp_path / folder / "memory.stat").write_text(f"file {GIB // 4}\n{used} {GIB - 2**20}\n")
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    assert memory.free_bytes() == 2**20
    (tmp_path / folder / limit).write_text("max\n")
    assert memory.free_bytes() > 2**20


@pytest.mark.parametrize("make", [bm.GaussianProcessRegressor, bm.GaussianProcessClassifier, bm.KernelPerceptron])
def test_too_many_features_for_a_kernel_are_refused_before_any_work(make):
    X = sp.csr_array((np.ones(120), np.arange(120) * 1000, np.arange(121)), (120, 2**25))
    tracemalloc.start()
    with pytest.raises(ValueError, match="sparse features"):
        make().fit(X, np.arange(120) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.shape[1]
