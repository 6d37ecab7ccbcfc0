"""Children's test scores against their mothers' IQ, with flat priors on the line."""

import bayesml as bm

DATA = "posteriordb/kidiq-kidscore_momiq/data.json"

model = bm.Model(
    prior={"beta": bm.Flat(shape=2), "sigma": bm.HalfCauchy(2.5)},
    likelihood=lambda p, X: bm.Normal(p["beta"][0] + p["beta"][1] * X["mom_iq"], p["sigma"]),
)


def declare(data):
    return model, {"mom_iq": data["mom_iq"]}, data["kid_score"]
