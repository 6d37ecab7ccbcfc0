"""Perceptrons and boosting: estimators that share the data intake and the distributions, and claim no posterior."""

from bayesml.learners.boosting.adaboost import AdaBoostClassifier
from bayesml.learners.boosting.blend import LinearBlend
from bayesml.learners.boosting.gradient import GradientBoostingClassifier, GradientBoostingRegressor
from bayesml.learners.perceptron.kernel import KernelPerceptron
from bayesml.learners.perceptron.linear import Perceptron

__all__ = [
    "AdaBoostClassifier",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "KernelPerceptron",
    "LinearBlend",
    "Perceptron",
]
