"""Probabilistic matrix factorization. The factors are known only up to rotation, so judge its predictions."""

import bayesml as bm

RANK = 2

model = bm.Model(
    prior={"taste": bm.Normal(0, 1, per="user", shape=RANK), "traits": bm.Normal(0, 1, per="item", shape=RANK)},
    likelihood=lambda p, X: bm.Normal((p["taste"][X["user"]] * p["traits"][X["item"]]).sum(-1), 0.3),
)


def declare(data):
    return model, {"user": data["user"], "item": data["item"]}, data["rating"]
