"""Bayesian machine learning on JAX: declare a prior and a likelihood, and get estimates with honest error bars."""

import importlib
from types import ModuleType

from bayesml import inference, kernels
from bayesml.core.errors import ConvergenceWarning, NoEstimateError
from bayesml.distributions import (
    LKJ,
    BagOfWords,
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Cauchy,
    Dirichlet,
    Distribution,
    Exponential,
    Flat,
    Gamma,
    Generative,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    Laplace,
    Logistic,
    LogNormal,
    Mixture,
    MultivariateNormal,
    NegativeBinomial,
    Normal,
    Ordered,
    Poisson,
    StudentT,
    Truncated,
    Uniform,
    Weibull,
    supports,
)
from bayesml.experiments import Comparison, PriorPath, checks, compare, prior_path
from bayesml.inference import fit
from bayesml.learners import KernelPerceptron, Perceptron
from bayesml.model import Model
from bayesml.models import (
    BurstyNaiveBayes,
    Classifier,
    GaussianProcessClassifier,
    GaussianProcessRegressor,
    LinearRegression,
    LogisticRegression,
    MatrixFactorization,
    MultinomialNaiveBayes,
    NaiveBayes,
    PoissonRegression,
    Regressor,
)
from bayesml.posterior import Posterior, Predictive

__all__ = [
    "LKJ",
    "BagOfWords",
    "Bernoulli",
    "Beta",
    "Binomial",
    "BurstyNaiveBayes",
    "Categorical",
    "Cauchy",
    "Classifier",
    "Comparison",
    "ConvergenceWarning",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "GaussianProcessClassifier",
    "GaussianProcessRegressor",
    "Generative",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "KernelPerceptron",
    "Laplace",
    "LinearRegression",
    "LogNormal",
    "Logistic",
    "LogisticRegression",
    "MatrixFactorization",
    "Mixture",
    "Model",
    "MultinomialNaiveBayes",
    "MultivariateNormal",
    "NaiveBayes",
    "NegativeBinomial",
    "NoEstimateError",
    "Normal",
    "Ordered",
    "Perceptron",
    "Poisson",
    "PoissonRegression",
    "Posterior",
    "Predictive",
    "PriorPath",
    "Regressor",
    "StudentT",
    "Truncated",
    "Uniform",
    "Weibull",
    "checks",
    "compare",
    "fit",
    "inference",
    "kernels",
    "prior_path",
    "supports",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plots":  # on use, since it imports Matplotlib
        return importlib.import_module("bayesml.experiments.plots")
    raise AttributeError(f"module 'bayesml' has no attribute {name!r}")
