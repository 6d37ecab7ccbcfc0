"""Two processes on the loopback interface, with two CPU devices each."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shard_worker

import bayesml as bm


def run_pair(folder):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "JAX_PLATFORMS": "cpu"}
    commands = [[sys.executable, shard_worker.__file__, str(number), str(port), folder] for number in (0, 1)]
    pair = [subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) for command in commands]
    try:
        return [(process.communicate(timeout=300)[1], process.returncode) for process in pair]
    finally:
        for process in pair:
            process.kill()


@pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")
def test_two_processes_equal_one_and_fail_together(tmp_path):
    (complaint, status), (other_complaint, killed) = run_pair(tmp_path)
    assert killed == -signal.SIGKILL, other_complaint
    assert status != 0
    assert "lost contact with another process" in complaint

    first, second = (pickle.loads((tmp_path / f"{number}.pickle").read_bytes()) for number in (0, 1))
    assert first["bad row"] == f"Process 1 failed. {second['bad row']}"
    for found in (first, second):
        for (total, stacked), *parts in zip(found["exchanged"], *map(shard_worker.summands, (0, 1)), strict=True):
            np.testing.assert_array_equal(total, parts[0] + parts[1], strict=True)
            np.testing.assert_array_equal(stacked, np.array(parts), strict=True)
        assert "infinite" in found["bad row"]
        assert "the same estimator" in found["other prior"]
        assert "some lack 'a', 'b'" in found["other columns"]
    for name, estimator, X, y, _ in shard_worker.cases():
        (summary, *numbers), (shared, *shared_numbers) = shard_worker.result(name, estimator, X, y), first[name]
        pd.testing.assert_frame_equal(shared, second[name][0], check_exact=True, obj=name)
        if "mcmc" in name:
            error = summary["sd"] * np.sqrt(1 / summary["ess_bulk"] + 1 / shared["ess_bulk"])
            assert (abs(shared["mean"] - summary["mean"]) < 4 * error).all()
            np.testing.assert_allclose(shared["sd"], summary["sd"], rtol=0.1)
        else:
            pd.testing.assert_frame_equal(shared, summary, rtol=1e-8, atol=1e-12, obj=name)
            assert shared_numbers == pytest.approx(numbers, rel=1e-8), name


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (bm.GaussianProcessRegressor().fit, "GaussianProcessRegressor"),
        (bm.GradientBoostingClassifier().fit, "GradientBoostingClassifier"),
        (bm.MatrixFactorization().partial_fit, "MatrixFactorization"),
        (bm.Perceptron().partial_fit, "Perceptron"),
        (bm.LogisticRegression(method="vi").fit, "VI"),
        (bm.NaiveBayes(families="binned").fit, "binned"),
        (lambda X, y: bm.compare(bm.LogisticRegression(), X, y), "comparison"),
        (lambda X, y: bm.fit(bm.Model({"m": bm.Normal()}, lambda p, X: bm.Normal(p["m"])), X, y), "bm.fit"),
    ],
)
def test_what_is_not_covered_refuses_by_name(call, name):
    with bm.sharded(), pytest.raises(ValueError, match=f"{name}.* cannot be sharded"):
        call(np.arange(8.0).reshape(4, 2), [0, 1, 0, 1])
