"""Ready-made models: scikit-learn estimators that only declare a prior and a likelihood."""

from bayesml.models.declared import Classifier, Regressor
from bayesml.models.linear import LinearRegression, LogisticRegression, PoissonRegression

__all__ = ["Classifier", "LinearRegression", "LogisticRegression", "PoissonRegression", "Regressor"]
