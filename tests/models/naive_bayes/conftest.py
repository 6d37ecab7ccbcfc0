import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def documents(rng):
    y = rng.integers(3, size=400)
    return rng.poisson(rng.gamma(0.5, 1, (3, 40))[y] * rng.gamma(0.3, 3, (400, 40))), y


@pytest.fixture
def mixed(table, rng):
    X, score = table
    y = pd.cut(rng.normal(score), [-np.inf, -1, 0.5, np.inf], labels=False)
    X = X.assign(visits=rng.poisson(1 + y), flag=rng.random(300) < 0.2 + 0.2 * y, stamp=rng.normal(1.7e9 + y, 2))
    return X.astype({"flag": float}).mask(rng.random(X.shape) < 0.1), y
