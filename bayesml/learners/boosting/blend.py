"""A weighted sum of predictors that are already fitted, by greedy coordinate descent.

With gradients g and curvatures h at the current sum, a Newton step in the weight of predictor f would gain
(Σᵢ gᵢ fᵢ)² / 2 Σᵢ hᵢ fᵢ². Each step takes the predictor with the greatest such gain, and finds its best weight.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metaestimators import available_if

from bayesml.data.columns import as_numbers, cells_of, holds_numbers, require_finite
from bayesml.data.dataset import one_column, read_dataset, read_targets
from bayesml.data.schema import Schema
from bayesml.errors import require_count, warn_at_caller
from bayesml.estimator import Estimator
from bayesml.learners.boosting import loss as losses
from bayesml.learners.boosting.splitting import TINY
from bayesml.numerics.precision import float64
from bayesml.numerics.progress import progress_bar

LOSSES = {"squared": losses.squared_loss, "exponential": losses.exponential_loss}
MAX_STEPS = 10_000  # bounds the time where predictors are nearly the same
UNSETTLED_GAIN = 1e-8  # the share of the loss that one more step must promise for a warning to be worth giving
_evaluate_step = jax.jit(losses.evaluate_step)


class Blend(NamedTuple):
    """The predictors of a fitted blend, their weights, and its two classes if it has any."""

    predictors: list[Any]
    weights: np.ndarray
    classes: np.ndarray | None


@dataclass(eq=False, repr=False)
class LinearBlend(Estimator):
    """Coordinate descent: each step changes the one weight that promises most, by the boosting loop's line search.

    Fit it on rows that the predictors did not train on. There is no intercept, unless one predictor is a constant.

    Parameters
    ----------
    predictors : list or dict
        Fitted estimators from any library, or functions of `X`. They are never refitted or changed.
    loss : {"squared", "exponential"}
        "exponential" is for two classes. A classifier's label is a vote of -1 or +1, and a function's number is a score
        for the second class.
    n_steps : int, optional
        By default it runs to the optimum.

    Attributes
    ----------
    weights_ : array
        The weight of each predictor, in their order.
    classes_ : array
        The two labels, under the exponential loss.

    Examples
    --------
    >>> import numpy as np, bayesml as bm
    >>> X = np.arange(5.0)[:, None]
    >>> bm.LinearBlend([lambda X: X[:, 0], lambda X: X[:, 0] ** 2]).fit(X, [0, 5, 16, 33, 56]).weights_.round(3)
    array([2., 3.])
    """

    _RESULT = "blend_"

    predictors: Any
    loss: str = "squared"
    _: KW_ONLY
    n_steps: int | None = None

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy that shares the predictors, which scikit-learn would otherwise reset."""
        return type(self)(**self.get_params(deep=False))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the weights. `X` goes to each predictor as it is, and sample weights are counts of rows."""
        self._begin_fit(y)
        if self.loss not in LOSSES:
            raise ValueError(f'loss must be "squared" or "exponential"; got {self.loss!r}.')
        predictors = list(self.predictors.values()) if isinstance(self.predictors, Mapping) else self.predictors
        if not isinstance(predictors, list | tuple) or not predictors:
            raise ValueError(
                f"predictors must be a list or dict of fitted estimators or functions; got {predictors!r}."
            )
        data = read_dataset(None, y, sample_weight, labels=self.loss == "exponential")
        if not data.n_rows or (data.classes is not None and len(data.classes) > 2):
            raise ValueError("Only binary classification is supported." if data.n_rows else "X has no rows.")
        outputs = _outputs(predictors, X, data.classes)
        if outputs.shape[1] != len(cells_of(y)):
            raise ValueError(f"X has {outputs.shape[1]} rows but y has {len(cells_of(y))}.")
        outputs = outputs if data.kept is None else outputs[:, data.kept]
        weights = self._descend(outputs, one_column(data.targets), data.row_weights)
        self.blend_ = Blend(list(predictors), weights, data.classes)
        return self

    @float64
    def _descend(self, outputs: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The best weights for outputs of (predictors, rows)."""
        most = MAX_STEPS if self.n_steps is None else require_count("n_steps", self.n_steps)
        outputs, loss = np.array([losses.padded(own) for own in outputs]), losses.trace_loss(LOSSES[self.loss], 1)
        targets, weights = losses.RowTargets.on_device(y, y, counts), np.zeros(len(outputs))
        counts, scores, first_loss = np.asarray(targets.weights), np.zeros((1, outputs.shape[1])), 0.0
        two_sweeps_ago = one_sweep_ago = weights.copy()

        def advance(change: np.ndarray) -> None:
            line = losses.line_through(loss, scores, change[None] @ outputs, targets)
            weights[:] += losses.best_weight(line) * change
            scores[0] = weights @ outputs

        with progress_bar("blending") as bar:
            for step in range(most):
                _, gradients, curvatures, totals = map(np.asarray, _evaluate_step(loss, scores, scores, 0.0, targets))
                gains = (outputs @ (counts * gradients[0])) ** 2 / (outputs**2 @ (counts * curvatures[0]) + TINY)
                current_loss = losses.LossTotals(*totals.tolist()).loss[0]
                first_loss = first_loss or current_loss
                if gains.max() <= losses.ROUNDING**2 * first_loss:
                    return weights
                advance(np.eye(len(weights))[gains.argmax()])
                if self.n_steps is None and step % len(weights) == 0:
                    advance(weights - two_sweeps_ago)  # alike predictors make the steps zigzag along this line
                    two_sweeps_ago, one_sweep_ago = one_sweep_ago, weights.copy()
                bar.update()
        if self.n_steps is None and gains.max() > UNSETTLED_GAIN * current_loss:
            warn_at_caller(f"The blend had not settled after {most:,} steps. Drop predictors that are nearly the same.")
        return weights

    @property
    def _fitted_schema(self) -> Schema:
        raise AttributeError("A blend does not read X itself.")

    @property
    def weights_(self) -> np.ndarray:
        """The weight of each predictor, in their order."""
        return self._result.weights.copy()

    @property
    def classes_(self) -> np.ndarray:
        if self._result.classes is None:
            raise AttributeError("Under the squared loss there are no classes.")
        return self._result.classes.copy()

    def _sum(self, X: Any) -> np.ndarray:
        return self._result.weights @ _outputs(self._result.predictors, X, self._result.classes)

    @available_if(lambda self: self.loss == "exponential")
    def decision_function(self, X: Any) -> np.ndarray:
        """The weighted sum, which is positive for the second class."""
        return self._sum(X)

    def predict(self, X: Any) -> np.ndarray:
        """The weighted sum, or under the exponential loss the class that it favours."""
        return self._sum(X) if self._result.classes is None else self.classes_[(self._sum(X) > 0).astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² under the squared loss, and otherwise the accuracy."""
        metric = r2_score if self._result.classes is None else accuracy_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if self.loss == "exponential":
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def _outputs(predictors: Sequence[Any], X: Any, classes: np.ndarray | None) -> np.ndarray:
    """What each predictor gives for each row, as (predictors, rows). A label becomes a vote of -1 or +1."""
    found = []
    for number, predictor in enumerate(predictors):
        if not callable(predict := getattr(predictor, "predict", predictor)):
            raise ValueError(f"Predictor {number} must be a fitted estimator or a function; got {predictor!r}.")
        cells = one_column(np.atleast_1d(cells_of(predict(X))))
        if classes is not None and (hasattr(predictor, "classes_") or cells.dtype == bool or not holds_numbers(cells)):
            found.append(2 * (cells if cells.dtype == bool else read_targets(cells, classes)) - 1.0)
        else:
            found.append(as_numbers(cells, f"The output of predictor {number}").astype(float))
        require_finite(found[-1], f"The output of predictor {number}", "A blend needs a number for every row.")
    return np.array(np.broadcast_arrays(*found))
