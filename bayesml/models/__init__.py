"""Ready-made models: scikit-learn estimators that only declare a prior and a likelihood."""

from bayesml.models.declared import Classifier, Regressor
from bayesml.models.factorization import MatrixFactorization
from bayesml.models.linear import LinearRegression, LogisticRegression, PoissonRegression
from bayesml.models.naive_bayes import NaiveBayes
from bayesml.models.process import GaussianProcessClassifier, GaussianProcessRegressor
from bayesml.models.text import BurstyNaiveBayes, MultinomialNaiveBayes

__all__ = [
    "BurstyNaiveBayes",
    "Classifier",
    "GaussianProcessClassifier",
    "GaussianProcessRegressor",
    "LinearRegression",
    "LogisticRegression",
    "MatrixFactorization",
    "MultinomialNaiveBayes",
    "NaiveBayes",
    "PoissonRegression",
    "Regressor",
]
