"""Whether households in Bangladesh switch from an unsafe well: a logistic regression in the data's own units."""

import bayesml as bm

DATA = "wells/wells.json"

model = bm.Model(
    prior={"intercept": bm.Normal(0, 5), "w": bm.Normal(0, 1, shape="features")},
    likelihood=lambda p, X: bm.Bernoulli(logits=p["intercept"] + X @ p["w"]),
)


def declare(data):
    return model, {name: data[name] for name in ("dist", "arsenic", "assoc", "educ")}, data["switched"]
