import os
from pathlib import Path

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_data" in item.fixturenames:
            item.add_marker("study")


@pytest.fixture
def real_data():
    if not Path(os.environ.get("BAYESML_DATA", "/nonexistent")).is_dir():
        pytest.skip("BAYESML_DATA does not name the folder of real data sets")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    """A frame with numbers and text, and a linear score for each of its rows."""
    X = pd.DataFrame(
        {
            "age": rng.normal(50, 10, 300).round(),
            "city": rng.choice(["Oslo", "Lima", "Pune"], 300),
            "dose": rng.exponential(2, 300),
            "plan": rng.choice(["basic", "full"], 300),
        }
    )
    return X, ((X["age"] - 50) / 15 + 0.7 * (X["city"] == "Lima") - 0.2 * X["dose"]).to_numpy()


@pytest.fixture
def compilations():
    """A list that grows by one with each XLA compilation."""
    seen = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
