"""AdaBoost (Freund and Schapire 1997), as boosting under the exponential loss Σᵢ exp(-yᵢ F(xᵢ)).

For a tree f that votes -1 or +1, the slope of the loss L along f is L (2ε - 1), where ε is the tree's weighted error.
The best weight for f is ½ ln((1 - ε) / ε), and the best F is half the log odds (Friedman, Hastie and Tibshirani 2000).

Boosting drives F far beyond that on the training rows, so probabilities are calibrated on rows that other boosters held
out (Niculescu-Mizil and Caruana 2005).
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_expit, softmax

from bayesml.errors import require_count
from bayesml.learners.boosting.base import MAX_DEPTH, TreeClassifier, moderated, outputs_for, require_share
from bayesml.learners.boosting.booster import BoostingSettings
from bayesml.learners.boosting.calibration import learn_calibration
from bayesml.learners.boosting.folds import held_out_folds
from bayesml.learners.boosting.levels import ready_for_new_levels
from bayesml.learners.boosting.loss import exponential_loss, trace_loss
from bayesml.learners.boosting.predictor import Boosted
from bayesml.learners.boosting.thresholds import with_used_edges
from bayesml.learners.boosting.training import BinnedRows, Schedule, train
from bayesml.numerics.precision import float64

TIE_BREAK = 1e-6  # the share of the plain logits in the calibrated ones: it keeps their order, and changes no figure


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
    calibrate : bool
        Whether probabilities are calibrated on held-out rows. If not, the odds of a class are exp(2 × its votes).
        The votes, their weights and the predicted labels are the same either way.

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
    calibrate: bool = True

    @float64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to an array, sparse matrix or data frame. Sample weights are counts of rows."""
        rate = require_share("learning_rate", self.learning_rate)
        rounds = require_count("n_estimators", self.n_estimators)
        settings = BoostingSettings(rate, require_count("max_depth", self.max_depth, most=MAX_DEPTH), votes=True)
        data, binning, rows = self._read(X, y, sample_weight)
        n_outputs, context = outputs_for(data.classes), self._context(data, seed=0)
        loss = trace_loss(exponential_loss, n_outputs)

        def boost(rows: BinnedRows) -> Boosted:
            held = held_out_folds(rows, context.seed, stratify=True, by_copy=True) if self.calibrate else []
            run = train(rows, loss, np.zeros(n_outputs), settings, Schedule(rounds, context.seed, held, False))
            errors = [max(1 + own.before.slope / own.before.loss, 0) / 2 for own in run.rounds]
            history = {"weights": np.array([own.weight for own in run.rounds]), "errors": np.array(errors)}
            if not held:
                return Boosted(context, binning, run.forest, history)
            # A tree that is perfect only without a fold's rows gets a weight that is out of all proportion.
            most = np.abs(binning.for_blocks(data.X, run.forest.scores)).max()
            logits = _plain_logits(run.held_scores.clip(-most, most))
            calibration = learn_calibration(logits, rows.y[run.held_rows], run.held_weights)
            return Boosted(context, binning, run.forest, history, calibration=calibration)

        fitted = boost(rows)
        fitted = ready_for_new_levels(fitted, data, rows, boost, drop=False) if self.calibrate else fitted
        self.ensemble_ = with_used_edges(fitted)
        return self

    def _logits(self, model: Boosted, scores: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """The calibrated logits, with none above that of the class that won the vote."""
        plain = _plain_logits(scores)
        if model.calibration is None:
            return plain
        slope, intercepts = model.calibration
        logits = moderated(slope * plain + intercepts[:, None], (2 * slope) ** 2 * model.score_variances(bins))
        return np.minimum(logits, np.take_along_axis(logits, plain.argmax(0)[None], 0)) + TIE_BREAK * plain

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits.T, 1)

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


def _plain_logits(scores: np.ndarray) -> np.ndarray:
    """The logits, as (classes, rows), at which the scores would minimise the expected exponential loss."""
    return np.vstack([-scores, scores]) if len(scores) == 1 else log_expit(2 * scores)
