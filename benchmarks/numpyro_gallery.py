"""The gallery in NumPyro, non-centred by hand where that helps."""

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import deterministic, sample
from numpyro.distributions import constraints


def _normal(name, sd, size):
    return sample(name, dist.Normal(0, sd).expand([size]))


def _flat(name, support, *shape):
    return sample(name, dist.ImproperUniform(support, (), shape))


def _kernel(x):
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    return alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2)


def eight_schools(errors, y):
    theta = sample("mu", dist.Normal(0, 5)) + sample("tau", dist.HalfCauchy(5)) * _normal("z", 1, 8)
    sample("y", dist.Normal(deterministic("theta", theta), errors), obs=y)


def kidiq(X, y):
    beta = _flat("beta", constraints.real, 2)
    sample("y", dist.Normal(beta[0] + beta[1] * X[:, 0], sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def earnings(X, y):
    sample("y", dist.Normal(X @ _flat("beta", constraints.real, 4), _flat("sigma", constraints.positive)), obs=y)


def regression(X, y):
    sample("y", dist.Normal(X @ _normal("beta", 10, 5), sample("sigma", dist.HalfNormal(10))), obs=y)


def autoregression(X, y):
    mean = sample("alpha", dist.Normal(0, 10)) + X @ _normal("beta", 10, 5)
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def gp_regression(x, y):
    covariance = _kernel(x) + sample("sigma", dist.HalfNormal(1)) * jnp.eye(len(x))
    sample("y", dist.MultivariateNormal(0.0, covariance), obs=y)


def gp_counts(x, y):
    f = jnp.linalg.cholesky(_kernel(x) + 1e-10 * jnp.eye(len(x))) @ _normal("z", 1, len(x))
    sample("y", dist.Poisson(jnp.exp(deterministic("f", f))), obs=y)


def gaussian_mixture(y):
    mu, theta = _flat("mu", constraints.ordered_vector, 2), sample("theta", dist.Beta(5, 5))
    sample("mu_prior", dist.Normal(0, 2), obs=mu)
    components = dist.Normal(mu, sample("sigma", dist.HalfNormal(2).expand([2])))
    sample("y", dist.MixtureSameFamily(dist.Categorical(jnp.stack([theta, 1 - theta])), components), obs=y)


def diamonds(X, y):
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + X @ _normal("b", 1, X.shape[1])
    sample("y", dist.Normal(mean, sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))), obs=y)


def radon(county, floor, y):
    effect, w = deterministic("effect", sample("spread", dist.HalfNormal(1)) * _normal("z", 1, 85)), _normal("w", 5, 2)
    sample("y", dist.Normal(w[0] + w[1] * floor + effect[county], sample("noise", dist.HalfNormal(1))), obs=y)


def wells(X, y):
    sample("y", dist.Bernoulli(logits=sample("intercept", dist.Normal(0, 5)) + X @ _normal("w", 1, 4)), obs=y)
