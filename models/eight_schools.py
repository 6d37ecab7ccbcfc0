"""Coaching effects in eight schools, written in the natural, centred way. The library removes the funnel."""

import bayesml as bm

DATA = "posteriordb/eight_schools-eight_schools_noncentered/data.json"

model = bm.Model(
    prior={
        "mu": bm.Normal(0, 5),
        "tau": bm.HalfCauchy(5),
        "theta": lambda p: bm.Normal(p["mu"], p["tau"], per="school"),
    },
    likelihood=lambda p, X: bm.Normal(p["theta"][X["school"]], X["standard_error"]),
)


def declare(data):
    return model, {"school": list("ABCDEFGH"), "standard_error": data["sigma"]}, data["y"]
