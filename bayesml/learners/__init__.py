"""Estimators on the same core that claim no posterior."""

from bayesml.learners.perceptron.kernel import KernelPerceptron
from bayesml.learners.perceptron.linear import Perceptron

__all__ = ["KernelPerceptron", "Perceptron"]
