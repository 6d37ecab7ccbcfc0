"""Asking questions of a fitted model, comparing methods and priors, and checking that a model deserves trust."""

from bayesml.experiments.comparison import Comparison, compare
from bayesml.experiments.contrasts import Contrast, contrast
from bayesml.experiments.prior_path import PriorPath, prior_path
from bayesml.experiments.wrappers import predictive

__all__ = ["Comparison", "Contrast", "PriorPath", "compare", "contrast", "predictive", "prior_path"]
