"""A gallery of declared models, to read and to copy. Each file's `declare(data)` gives `(model, X, y)`."""

import importlib
import json
import os
from pathlib import Path

REFERENCED = [
    "eight_schools", "kidiq", "earnings", "regression", "autoregression", "gp_regression", "gp_counts",
    "gaussian_mixture", "diamonds",
]  # fmt: skip
WITH_DATA = [*REFERENCED, "radon", "wells"]


def _read(path):
    return json.loads((Path(os.environ["BAYESML_DATA"]) / path).read_text())


def load_data(name):
    """A model's data, from the folder that BAYESML_DATA names."""
    return _read(importlib.import_module(f"models.{name}").DATA)


def declare(name, data=None):
    return importlib.import_module(f"models.{name}").declare(load_data(name) if data is None else data)


def load_reference(name):
    """posteriordb's summary of each element, under names that count from 1."""
    return _read(Path(importlib.import_module(f"models.{name}").DATA).with_name("reference.json"))["parameters"]
