"""The real data sets, from the folder that BAYESML_DATA names."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd


def path_of(name):
    return Path(os.environ["BAYESML_DATA"]) / name


def read(name):
    return pd.read_csv(path_of(name))


@functools.cache
def ratings(name, seed=0):
    """Training pairs and ratings, then the held-out ones: fold 3 of MovieLens 100K, otherwise a random tenth."""
    table = read(f"{name}/ratings.csv.gz")
    is_test = table["fold"] == 3 if "fold" in table else np.random.default_rng(seed).random(len(table)) < 0.1
    train, test = table[~is_test], table[is_test]
    return train[["user", "item"]], train["rating"].to_numpy(float), test[["user", "item"]], test["rating"].to_numpy()


def uci_split(name, split):
    with np.load(path_of(f"uci_regression/{name}.npz")) as stored:
        X, y, train, test = stored["X"], stored["y"].ravel(), stored["train_idx"][split], stored["test_idx"][split]
    return X[train], y[train], X[test], y[test]


@functools.cache
def mnist():
    with np.load(path_of("mnist/mnist.npz")) as stored:
        return stored["X_train"] / 255, stored["y_train"], stored["X_test"] / 255, stored["y_test"]
