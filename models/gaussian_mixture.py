"""A mixture of two Gaussians. Ordering the means says which component is which."""

import bayesml as bm

DATA = "posteriordb/low_dim_gauss_mix-low_dim_gauss_mix/data.json"

model = bm.Model(
    prior={"mu": bm.Ordered(bm.Normal(0, 2), shape=2), "sigma": bm.HalfNormal(2, shape=2), "theta": bm.Beta(5, 5)},
    likelihood=lambda p, X: bm.Mixture([p["theta"], 1 - p["theta"]], bm.Normal(p["mu"], p["sigma"])),
)


def declare(data):
    return model, None, data["y"]
