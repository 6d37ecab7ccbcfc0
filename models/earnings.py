"""Log earnings against height and sex. Every prior is flat, and the columns are almost collinear."""

import numpy as np

import bayesml as bm

DATA = "posteriordb/earnings-logearn_interaction/data.json"

model = bm.Model(
    prior={"beta": bm.Flat(shape="features"), "sigma": bm.HalfFlat()},
    likelihood=lambda p, X: bm.Normal(X @ p["beta"], p["sigma"]),
)


def declare(data):
    height, male = np.array(data["height"]), np.array(data["male"])
    X = {"one": np.ones(len(male)), "height": height, "male": male, "height * male": height * male}
    return model, X, np.log(data["earn"])
