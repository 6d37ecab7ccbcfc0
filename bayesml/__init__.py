"""Bayesian machine learning on JAX: declare a prior and a likelihood, and get estimates with honest error bars."""

import importlib
from types import ModuleType

from bayesml import distributions, inference, kernels, learners, models
from bayesml.distributions import *  # noqa: F403
from bayesml.errors import ConvergenceWarning, NoEstimateError
from bayesml.experiments import Comparison, Contrast, PriorPath, checks, compare, contrast, predictive, prior_path
from bayesml.inference import fit
from bayesml.learners import *  # noqa: F403
from bayesml.model import Model
from bayesml.models import *  # noqa: F403
from bayesml.numerics.shards import sharded
from bayesml.posterior import Posterior, Predictions, Predictive
from bayesml.saving import load, save

__all__ = ["Model", "Posterior", "Predictive", "fit", "inference", "kernels", "load", "save", "sharded"]
__all__ += ["Comparison", "ConvergenceWarning", "NoEstimateError", "PriorPath", "checks", "compare", "prior_path"]
__all__ += ["Contrast", "Predictions", "contrast", "predictive"]
__all__ += distributions.__all__
__all__ += learners.__all__
__all__ += models.__all__


def __getattr__(name: str) -> ModuleType:
    if name == "plots":  # on use, since it imports Matplotlib
        return importlib.import_module("bayesml.experiments.plots")
    raise AttributeError(f"module 'bayesml' has no attribute {name!r}")
