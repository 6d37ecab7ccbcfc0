"""Ready-made models: scikit-learn estimators that only declare a prior and a likelihood."""

from bayesml.models.declared import Classifier, Regressor
from bayesml.models.factorization.estimators import MatrixFactorization
from bayesml.models.gaussian_process.estimators import GaussianProcessClassifier, GaussianProcessRegressor
from bayesml.models.linear.estimators import LinearRegression, LogisticRegression, PoissonRegression
from bayesml.models.multilevel.declaration import formula
from bayesml.models.naive_bayes.estimators import BurstyNaiveBayes, MultinomialNaiveBayes, NaiveBayes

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
    "formula",
]
