"""Radon in Minnesota homes. Each county has its own level, and small counties borrow from the rest."""

import bayesml as bm

DATA = "radon/radon_mn.json"

model = bm.Model(
    prior={
        "spread": bm.HalfNormal(1),
        "effect": lambda p: bm.Normal(0, p["spread"], per="county"),
        "w": bm.Normal(0, 5, shape=2),
        "noise": bm.HalfNormal(1),
    },
    likelihood=lambda p, X: bm.Normal(p["w"][0] + p["w"][1] * X["floor"] + p["effect"][X["county"]], p["noise"]),
)


def declare(data):
    return model, {"county": data["county_idx"], "floor": data["floor_measure"]}, data["log_radon"]
