"""Log prices of 5,000 diamonds against 24 strongly correlated columns."""

import numpy as np

import bayesml as bm

DATA = "posteriordb/diamonds-diamonds/data.json"

model = bm.Model(
    prior={"b": bm.Normal(0, 1, shape="features"), "Intercept": bm.StudentT(3, 8, 10), "sigma": bm.HalfStudentT(3, 10)},
    likelihood=lambda p, X: bm.Normal(p["Intercept"] + X @ p["b"], p["sigma"]),
)


def declare(data):
    X = np.array(data["X"])[:, 1:]
    return model, X - X.mean(0), data["Y"]
