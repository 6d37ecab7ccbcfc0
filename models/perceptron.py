"""A Bayesian perceptron. Its weights are uniform on [-1, 1], and a probit softens the threshold."""

from jax.scipy.special import log_ndtr

import bayesml as bm

SHARPNESS = 5.0  # a score of 1/SHARPNESS is right 84% of the time; the limit is the perceptron's hard threshold


def likelihood(p, X):
    score = SHARPNESS * (X @ p["w"])
    return bm.Bernoulli(logits=log_ndtr(score) - log_ndtr(-score))


model = bm.Model({"w": bm.Uniform(-1, 1, shape="features")}, likelihood)


def declare(data):
    return model, data["X"], data["y"]
