"""The gallery in PyMC, non-centred by hand where that helps."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt


def _kernel(x):
    return pm.HalfNormal("alpha", 2) ** 2 * pt.exp(-0.5 * ((x[:, None] - x) / pm.Gamma("rho", 25, 4)) ** 2)


def eight_schools(errors, y):
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
    pm.Normal("y", pm.Deterministic("theta", theta), errors, observed=y)


def kidiq(X, y):
    beta = pm.Flat("beta", shape=2)
    pm.Normal("y", beta[0] + beta[1] * X[:, 0], pm.HalfCauchy("sigma", 2.5), observed=y)


def earnings(X, y):
    pm.Normal("y", X @ pm.Flat("beta", shape=4), pm.HalfFlat("sigma"), observed=y)


def regression(X, y):
    pm.Normal("y", X @ pm.Normal("beta", 0, 10, shape=5), pm.HalfNormal("sigma", 10), observed=y)


def autoregression(X, y):
    mean = pm.Normal("alpha", 0, 10) + X @ pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y)


def gp_regression(x, y):
    pm.MvNormal("y", np.zeros(11), _kernel(x) + pm.HalfNormal("sigma", 1) * np.eye(11), observed=y)


def gp_counts(x, y):
    f = pt.linalg.cholesky(_kernel(x) + 1e-10 * np.eye(11)) @ pm.Normal("z", shape=11)
    pm.Poisson("y", pt.exp(pm.Deterministic("f", f)), observed=y)


def gaussian_mixture(y):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
    theta = pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, pm.HalfNormal("sigma", 2, shape=2), observed=y)


def diamonds(X, y):
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + X @ pm.Normal("b", shape=24)
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=y)


def radon(county, floor, y):
    effect = pm.Deterministic("effect", pm.HalfNormal("spread", 1) * pm.Normal("z", shape=85))
    w = pm.Normal("w", 0, 5, shape=2)
    pm.Normal("y", w[0] + w[1] * floor + effect[county], pm.HalfNormal("noise", 1), observed=y)


def wells(X, y):
    pm.Bernoulli("y", logit_p=pm.Normal("intercept", 0, 5) + X @ pm.Normal("w", shape=4), observed=y)
