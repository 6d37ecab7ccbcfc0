"""An autoregression of order 5. Given its own lags as features, each value is an independent row."""

import numpy as np

import bayesml as bm

DATA = "posteriordb/arK-arK/data.json"

model = bm.Model(
    prior={"alpha": bm.Normal(0, 10), "beta": bm.Normal(0, 10, shape="features"), "sigma": bm.HalfCauchy(2.5)},
    likelihood=lambda p, lags: bm.Normal(p["alpha"] + lags @ p["beta"], p["sigma"]),
)


def declare(data):
    series, order = np.array(data["y"]), data["K"]
    lags = np.column_stack([series[order - lag : -lag] for lag in range(1, order + 1)])
    return model, lags, series[order:]
