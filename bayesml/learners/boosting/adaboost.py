"""AdaBoost (Freund and Schapire 1997), as boosting under the exponential loss Σᵢ exp(-yᵢ F(xᵢ)).

For a tree f that votes -1 or +1, the slope of the loss L along f is L (2ε - 1), where ε is the tree's weighted error.
The best weight for f is ½ ln((1 - ε) / ε), and the best F is half the log odds (Friedman, Hastie and Tibshirani 2000).
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit, log_expit, softmax

from bayesml.errors import require_count
from bayesml.learners.boosting.base import MAX_DEPTH, TreeClassifier, outputs_for, require_share
from bayesml.learners.boosting.booster import BoostingSettings
from bayesml.learners.boosting.loss import exponential_loss, trace_loss
from bayesml.learners.boosting.predictor import Boosted
from bayesml.learners.boosting.training import Schedule, train
from bayesml.numerics.precision import float64


@dataclass(eq=False, repr=False)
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

    Attributes
    ----------
    classes_ : array
        The labels, in the order of the columns of `predict_proba`.
    estimator_weights_, estimator_errors_ : array
        Each round's weight, and its weighted error ε.
    n_estimators_ : int
        The number of rounds that were kept.
    feature_importances_ : array
        Each column's share of the gains of all the splits.
    n_features_in_, feature_names_in_
        The number of columns of `X`, and their names if it had any.

    Examples
    --------
    >>> import bayesml as bm
    >>> clf = bm.AdaBoostClassifier(1).fit([[1], [2], [3], [4], [5]], [0, 0, 1, 1, 0])
    >>> clf.estimator_errors_.round(3), clf.estimator_weights_.round(3)
    (array([0.2]), array([0.693]))
    """

    n_estimators: int = 50
    _: KW_ONLY
    learning_rate: float = 1.0
    max_depth: int = 1

    @float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame. Sample weights are counts of rows."""
        rate = require_share("learning_rate", self.learning_rate)
        rounds = require_count("n_estimators", self.n_estimators)
        settings = BoostingSettings(rate, require_count("max_depth", self.max_depth, most=MAX_DEPTH), votes=True)
        data, binning, rows = self._read(X, y, sample_weight)
        n_outputs, schedule = outputs_for(data.classes), Schedule(rounds, seed=0, held=[], stop_early=False)
        run = train(rows, trace_loss(exponential_loss, n_outputs), np.zeros(n_outputs), settings, schedule)
        errors = [max(1 + own.before.slope / own.before.loss, 0) / 2 for own in run.rounds]
        history = {"weights": np.array([own.weight for own in run.rounds]), "errors": np.array(errors)}
        self.ensemble_ = Boosted(self._context(data, seed=0), binning, run.forest, history)
        return self

    def _probabilities(self, scores: np.ndarray) -> np.ndarray:
        return expit(np.outer(scores[0], [-2, 2])) if len(scores) == 1 else softmax(log_expit(2 * scores.T), 1)

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[(scores[0] > 0).astype(int) if len(scores) == 1 else scores.argmax(0)]

    @property
    def estimator_weights_(self) -> np.ndarray:
        """The weight of each round's trees."""
        return self._result.history["weights"].copy()

    @property
    def estimator_errors_(self) -> np.ndarray:
        """The weighted error ε of each round's trees."""
        return self._result.history["errors"].copy()
