"""AdaBoost: the boosting loop under the exponential loss, with trees that vote."""

from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, softmax

from bayesml.errors import require_count
from bayesml.learners.boosting.base import MAX_DEPTH, TreeClassifier, outputs_for, require_share
from bayesml.learners.boosting.booster import Settings
from bayesml.learners.boosting.loss import differentiated, exponential
from bayesml.learners.boosting.predictor import Boosted
from bayesml.learners.boosting.training import train
from bayesml.numerics.precision import float64
from bayesml.posterior.representation import DataContext


class AdaBoostClassifier(TreeClassifier):
    """Each tree votes -1 or +1. One that errs on the share ε of the rows' current weight gets weight ½ ln((1 - ε) / ε).

    With more than two classes, each round has a tree for each class against the rest, and they share their weight.

    Parameters
    ----------
    n_estimators : int
        The most rounds. It stops sooner if a tree is perfect, or no better than chance.
    learning_rate : float
        It multiplies each weight.
    max_depth : int
        From 1, for stumps, to 12.

    Examples
    --------
    >>> import bayesml as bm
    >>> clf = bm.AdaBoostClassifier(1).fit([[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0])
    >>> clf.estimator_errors_.round(3), clf.estimator_weights_.round(3)
    (array([0.2]), array([0.693]))
    """

    def __init__(self, n_estimators: int = 50, *, learning_rate: float = 1.0, max_depth: int = 1) -> None:
        self.n_estimators = n_estimators
        self.learning_rate = learning_rate
        self.max_depth = max_depth

    @float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame. Sample weights are counts of rows."""
        rate = require_share("learning_rate", self.learning_rate)
        rounds = require_count("n_estimators", self.n_estimators)
        settings = Settings(rate, require_count("max_depth", self.max_depth, most=MAX_DEPTH), votes=True)
        data, binning, sample = self._read(X, y, sample_weight)
        n_outputs = outputs_for(data.classes)
        trained = train(sample, differentiated(exponential, n_outputs), np.zeros(n_outputs), settings, rounds, 0, [])
        history = {
            "weights": np.array([step.weight for step in trained.booster.steps]),
            "errors": np.array(
                [max(1 + step.before.slope / step.before.loss, 0) / 2 for step in trained.booster.steps]
            ),
        }
        self.ensemble_ = Boosted(DataContext(data.schema, data.classes, (), 0, True), binning, trained.forest, history)
        return self

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        """The exponential loss is least at half the log odds."""
        return expit(np.outer(scores[0], [-2, 2])) if len(scores) == 1 else softmax(log_expit(2 * scores.T), 1)

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[(scores[0] > 0).astype(int) if len(scores) == 1 else scores.argmax(0)]

    @property
    def estimator_weights_(self) -> np.ndarray:
        return self._result.history["weights"].copy()

    @property
    def estimator_errors_(self) -> np.ndarray:
        """Each round's ε."""
        return self._result.history["errors"].copy()
