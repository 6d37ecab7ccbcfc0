"""Distributions, which serve as priors and as likelihoods."""

from bayesml.distributions import supports
from bayesml.distributions.base import Distribution
from bayesml.distributions.censored import Censored
from bayesml.distributions.composite import Mixture, Ordered, Truncated
from bayesml.distributions.continuous import (
    Beta,
    Exponential,
    Flat,
    Gamma,
    HalfFlat,
    InverseGamma,
    LogNormal,
    Uniform,
    Weibull,
)
from bayesml.distributions.discrete import Bernoulli, Binomial, Categorical, NegativeBinomial, OrderedLogistic, Poisson
from bayesml.distributions.generative import BagOfWords, Generative
from bayesml.distributions.location_scale import (
    Cauchy,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    Laplace,
    Logistic,
    Normal,
    StudentT,
)
from bayesml.distributions.multivariate import LKJ, Dirichlet, MultivariateNormal
from bayesml.distributions.zeros import Hurdle, ZeroInflated

__all__ = [
    "LKJ",
    "BagOfWords",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "Generative",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "Hurdle",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mixture",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "OrderedLogistic",
    "Poisson",
    "StudentT",
    "Truncated",
    "Uniform",
    "Weibull",
    "ZeroInflated",
    "supports",
]
