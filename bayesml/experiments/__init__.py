"""Comparing methods and priors on held-out data, and checking that a model deserves trust."""

from bayesml.experiments.comparison import Comparison, compare
from bayesml.experiments.prior_path import PriorPath, prior_path

__all__ = ["Comparison", "PriorPath", "compare", "prior_path"]
