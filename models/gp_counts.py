"""Counts whose log rate is a Gaussian process."""

import jax.numpy as jnp
import numpy as np

import bayesml as bm

DATA = "posteriordb/gp_pois_regr-gp_pois_regr/data.json"


def declare(data):
    x = np.array(data["x"])

    def log_rates(p):
        kernel = p["alpha"] ** 2 * jnp.exp(-0.5 * ((x[:, None] - x) / p["rho"]) ** 2)
        return bm.MultivariateNormal(0, kernel + 1e-10 * np.eye(len(x)))

    model = bm.Model(
        prior={"rho": bm.Gamma(25, 4), "alpha": bm.HalfNormal(2), "f": log_rates},
        likelihood=lambda p, X: bm.Poisson(log_rate=p["f"]),
    )
    return model, None, data["k"]
