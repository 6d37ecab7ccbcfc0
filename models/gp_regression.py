"""Gaussian process regression. The observations are one joint Gaussian, and sigma is the noise's variance."""

import jax.numpy as jnp

import bayesml as bm

DATA = "posteriordb/gp_pois_regr-gp_regr/data.json"


def likelihood(p, x):
    kernel = p["alpha"] ** 2 * jnp.exp(-0.5 * ((x[:, None] - x) / p["rho"]) ** 2)
    return bm.MultivariateNormal(0, kernel + p["sigma"] * jnp.eye(len(x)))


model = bm.Model(
    {"rho": bm.Gamma(25, 4), "alpha": bm.HalfNormal(2), "sigma": bm.HalfNormal(1)}, likelihood, rows="joint"
)


def declare(data):
    return model, data["x"], data["y"]
