"""What a fit returns, and the predictions that follow from it."""

from bayesml.posterior.outcomes import Predictions
from bayesml.posterior.posterior import Posterior
from bayesml.posterior.predictive import Predictive

__all__ = ["Posterior", "Predictions", "Predictive"]
