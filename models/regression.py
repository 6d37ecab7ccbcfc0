"""Linear regression on correlated columns."""

import bayesml as bm

DATA = "posteriordb/sblrc-blr/data.json"

model = bm.Model(
    prior={"beta": bm.Normal(0, 10, shape="features"), "sigma": bm.HalfNormal(10)},
    likelihood=lambda p, X: bm.Normal(X @ p["beta"], p["sigma"]),
)


def declare(data):
    return model, data["X"], data["y"]
