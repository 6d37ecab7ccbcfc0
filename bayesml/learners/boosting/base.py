"""What the boosted tree estimators share."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags

from bayesml.data.dataset import Dataset, read_features
from bayesml.data.schema import Schema
from bayesml.data.source import read_source
from bayesml.data.table import Rows
from bayesml.estimator import Estimator, ScoresLabels
from bayesml.learners.boosting.bins import Binning, count_columns, require_room_for_bins, tree_schema
from bayesml.learners.boosting.predictor import Boosted, Reading, plain_scores
from bayesml.learners.boosting.splitting import LEVELS, NUMBERS, UNUSED
from bayesml.learners.boosting.training import BinnedRows
from bayesml.numerics.memory import require_room_for_classes
from bayesml.numerics.precision import float64
from bayesml.posterior.representation import DataContext

MAX_DEPTH = 12  # the memory for a tree's histograms doubles with each level
SCORE_COPIES = 16  # arrays the size of the scores that a fit holds at once, roughly


def require_share(name: str, value: Any, most: float = 1.0) -> float:
    """A user's setting as a float, if it lies above 0 and at most at `most`."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) <= most):
        raise ValueError(f"{name} must be above 0, and at most {most:g}; got {value!r}.")
    return float(value)


class TreeEnsemble(Estimator):
    """An estimator that bins its features and predicts by a sum of trees."""

    _RESULT = "ensemble_"
    ensemble_: Boosted

    def _read(self, X: Any, y: Any, sample_weight: Any, spare: int = 0) -> tuple[Dataset, Binning, BinnedRows]:
        """The data, their bins, and the binned rows, to which `spare` empty features are added."""
        self._begin_fit(y)
        data = read_features(X, y, sample_weight, is_classifier(self), learn_schema=tree_schema)
        require_room_for_classes(data.n_rows, outputs_for(data.classes), SCORE_COPIES)
        require_room_for_bins(data.n_rows, count_columns(data))
        binning = Binning.learn(data)
        kinds = [NUMBERS if feature.ranks is None else LEVELS for feature in binning.features] + [UNUSED] * spare
        bins, nuisance = np.pad(binning.binned(data.X), ((0, spare), (0, 0))), np.zeros(data.n_rows)
        return data, binning, BinnedRows(bins, np.array(kinds, np.uint8), data.targets, nuisance, data.row_weights)

    @staticmethod
    def _context(data: Dataset, seed: int) -> DataContext:
        return DataContext(data.schema, data.classes, y_row_shape=(), seed=seed, by_row=True)

    def _rows(self, X: Any) -> Rows:
        return self._fitted_schema.rows_to_predict(read_source(X))[0]

    @float64
    def _scores(self, X: Any, reading: Reading = plain_scores) -> np.ndarray:
        return self._result.scores(self._rows(X), reading)

    def _staged_scores(self, X: Any, reading: Reading = plain_scores) -> Iterator[np.ndarray]:
        return self._result.staged_scores(self._rows(X), reading)

    @property
    def _fitted_schema(self) -> Schema:
        return self._result.context.schema

    @property
    def n_estimators_(self) -> int:
        """The number of rounds that were kept."""
        return self._result.forest.rounds

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the fall in training loss that the splits promised."""
        trees, columns = self._result.forest.trees, np.array([f.column for f in self._result.binning.features])
        gains = np.bincount(columns[trees.features], trees.gains, self.n_features_in_)
        return gains / (gains.sum() or 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class TreeClassifier(ScoresLabels, TreeEnsemble):
    """A sum of trees with one score for two classes, or else a score for each class."""

    def _logits(self, model: Boosted, scores: np.ndarray, bins: np.ndarray) -> np.ndarray:
        """The reading from which the probabilities follow."""
        raise NotImplementedError

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Class probabilities as (rows, classes)."""
        raise NotImplementedError

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        return self.classes_[self._probabilities(scores).argmax(1)]

    @property
    def classes_(self) -> np.ndarray:
        return self._result.context.classes.copy()

    def decision_function(self, X: Any) -> np.ndarray:
        """The sum of the trees: for the second of two classes, or else for each class."""
        return _by_row(self._scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities as (rows, classes), in the order of `classes_`."""
        return self._probabilities(self._scores(X, self._logits))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        return self._labels(self._scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[np.ndarray]:
        """The sum of the trees after each round."""
        return map(_by_row, self._staged_scores(X))

    def staged_predict_proba(self, X: Any) -> Iterator[np.ndarray]:
        """The class probabilities after each round."""
        return map(self._probabilities, self._staged_scores(X, self._logits))

    def staged_predict(self, X: Any) -> Iterator[np.ndarray]:
        """The prediction after each round."""
        return map(self._labels, self._staged_scores(X))


def moderated(logits: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The logits whose probabilities are about those averaged over a Normal error of these variances (MacKay 1992)."""
    return logits / np.sqrt(1 + np.pi / 8 * variances)


def _by_row(scores: np.ndarray) -> np.ndarray:
    return scores[0] if len(scores) == 1 else scores.T


def outputs_for(classes: np.ndarray | None) -> int:
    """The number of scores that a row has: one, unless there are more than two classes."""
    return len(classes) if classes is not None and len(classes) > 2 else 1
