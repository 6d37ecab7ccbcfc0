"""What both perceptrons share: epochs, streams, and one class against the rest."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from bayesml.data.dataset import Dataset, read_batch, read_features
from bayesml.data.schema import Schema
from bayesml.data.source import read_source
from bayesml.data.table import feature_matrix
from bayesml.errors import require_count, warn_at_caller
from bayesml.estimator import Estimator, ScoresLabels
from bayesml.kernels import Kernel
from bayesml.kernels.tiles import Points
from bayesml.learners.perceptron.rule import MistakeLog
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.keys import read_seed
from bayesml.numerics.memory import Unsaved, require_room_for_classes, require_room_for_weights
from bayesml.numerics.precision import float64
from bayesml.numerics.progress import progress_bar
from bayesml.numerics.sparse import row_run
from bayesml.numerics.threads import one_at_a_time

VOTE_CELLS = 2**22  # the most similarities, rows by mistakes, that a vote holds at once, which bounds its memory
WEIGHT_COPIES = 8  # arrays the size of the weights that a fit holds at once, roughly
SQUARABLE = 1e153  # a weight times a feature of this size, or of its reciprocal, is near the end of float64
MAX_DOUBLINGS = 20  # of the clean steps counted at the end, after which the earlier weights count for a millionth


@dataclass(frozen=True, eq=False)
class PerceptronFit:
    """Everything that a perceptron has learned."""

    schema: Schema
    classes: np.ndarray
    weights: str  # "averaged", "last" or "voted"
    kernel: Kernel | None
    has_intercept: bool
    totals: np.ndarray  # (2, classes, features or stored rows): w and u of the rule
    stored: Matrix  # the mistaken rows, for a kernel or a vote
    log: MistakeLog
    mistakes: np.ndarray  # (passes, classes)
    steps: int = 0
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @property
    def coefficients(self) -> np.ndarray:
        """The last weights, or their average over all steps, in which each update counts for the steps it lasted."""
        return self.totals[0] - self.totals[1] / self.steps if self.weights == "averaged" else self.totals[0]

    @property
    def points(self) -> Points:
        """The stored rows in tiles on the device, for a kernel."""
        if "points" not in self._cache:
            self._cache["points"] = Points(self.stored)
        return self._cache["points"]


class PerceptronTrainer(Protocol):
    """Runs the rule over the rows of one call to `fit` or `partial_fit`."""

    def run(self, rows: np.ndarray, signs: np.ndarray, first_step: int) -> np.ndarray:
        """Take these rows in order, and return the number of mistakes for each class."""

    def finish(self) -> PerceptronFit:
        """The fit with its new totals, stored rows and log."""


class OnlineClassifier(ScoresLabels, Estimator):
    """A perceptron on any features. A subclass says how its rows are scored and added."""

    _RESULT = "progress_"
    progress_: PerceptronFit
    weights: str
    epochs: int | str
    shuffle: bool
    random_state: Any

    @abc.abstractmethod
    def _features(self, data: Dataset) -> tuple[Kernel | None, bool]:
        """The kernel if there is one, and whether there is an intercept."""

    @abc.abstractmethod
    def _trainer(self, fit: PerceptronFit, matrix: Matrix) -> PerceptronTrainer: ...

    @abc.abstractmethod
    def _max_epochs(self, n_rows: int) -> int: ...

    @abc.abstractmethod
    def _scores(self, fit: PerceptronFit, matrix: Matrix) -> np.ndarray:
        """The scores of rows under the last or the averaged weights, as (rows, classes)."""

    @abc.abstractmethod
    def _similarity(self, fit: PerceptronFit) -> Callable[[Matrix], np.ndarray]:
        """The function that gives any rows' inner products with the stored rows."""

    def _blank(self, data: Dataset) -> PerceptronFit:
        """A fit that has taken no rows."""
        if self.weights not in ("averaged", "last", "voted"):
            raise ValueError(f'weights must be "averaged", "last" or "voted"; got {self.weights!r}.')
        assert data.classes is not None
        (kernel, has_intercept), n_features = self._features(data), data.matrix.shape[1]
        size, columns = n_features + 1 if kernel is None else 0, data.n_classes if data.n_classes > 2 else 1
        require_room_for_weights(size, columns, WEIGHT_COPIES)
        require_room_for_classes(data.n_rows, columns, copies=1)
        log = MistakeLog(np.empty(0, int), np.empty(0, int), np.empty((0, columns), np.int8))
        learned = np.zeros((2, columns, size)), np.empty((0, n_features)), log, np.empty((0, columns), int)
        return PerceptronFit(data.schema, data.classes, self.weights, kernel, has_intercept, *learned)

    def _train(self, fit: PerceptronFit, data: Dataset, epochs: int, shuffle: bool, until_clean: bool) -> PerceptronFit:
        """The fit after some more epochs. Unless `until_clean`, those after a clean one count but are not run."""
        signs, trainer = signs_of(data), self._trainer(fit, data.matrix)
        rng, mistakes = np.random.default_rng(read_seed(self.random_state)), []
        with progress_bar("epochs", epochs) as bar:
            for epoch in range(epochs):
                rows = rng.permutation(data.n_rows) if shuffle else np.arange(data.n_rows)
                mistakes.append(trainer.run(rows, signs.take(rows, 0), fit.steps + epoch * len(rows)))
                bar.update()
                if not mistakes[-1].any():  # no later pass would change anything
                    break
        steps = fit.steps + data.n_rows * (len(mistakes) if until_clean else epochs)
        trained = replace(trainer.finish(), steps=steps, mistakes=np.vstack([fit.mistakes, *mistakes]))
        if (largest := np.abs(trained.totals).max(initial=0)) and not 1 / SQUARABLE < largest < SQUARABLE:
            size = "small" if largest < 1 else "large"
            raise ValueError(f"X has values too {size} to square in float64, as a score does. Rescale it.")
        return trained

    @float64
    def fit(self, X: Any, y: Any) -> Self:
        """Learn from zero weights, for as many epochs as were asked for."""
        self._begin_fit(y)
        data, until_clean = read_features(X, y, None, labels=True), self.epochs == "auto"
        epochs = self._max_epochs(data.n_rows) if until_clean else require_count("epochs", self.epochs)
        fit = self._train(self._blank(data), data, epochs, self.shuffle, until_clean)
        if until_clean and self.weights != "last" and not fit.mistakes[-1].any():
            for _ in range(MAX_DOUBLINGS):  # count clean passes until the last weights outweigh the earlier ones
                if (self._decide(fit, data.matrix) * signs_of(data) > 0).all():
                    break
                fit = replace(fit, steps=2 * fit.steps)
        if self.weights == "last" and fit.mistakes[-1].any():
            warn_at_caller(
                f"Epoch {epochs}, the last, still made {fit.mistakes[-1].sum()} mistakes, so the last weights "
                'depend on the last few rows. Use weights="averaged", or more epochs if the classes can be separated.'
            )
        self.progress_ = fit
        return self

    @float64
    @one_at_a_time
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Take these rows once, in their order. `classes` names those that the first batch may lack."""
        self._begin_fit(y)
        earlier = vars(self).get("progress_")
        learn_schema = earlier and (lambda *_: earlier.schema)
        data = read_batch(X, y, None, classes, earlier and earlier.classes, learn_schema=learn_schema)
        self.progress_ = self._train(earlier or self._blank(data), data, 1, shuffle=False, until_clean=False)
        return self

    def _decide(self, fit: PerceptronFit, matrix: Matrix) -> np.ndarray:
        """The scores or votes of rows, as (rows, classes)."""
        if fit.weights != "voted":
            return self._scores(fit, matrix)
        size, similarity = max(VOTE_CELLS // len(fit.log.steps), 1), self._similarity(fit)
        runs = (row_run(matrix, slice(start, start + size)) for start in range(0, matrix.shape[0], size))
        return np.concatenate([fit.log.votes(similarity(run), fit.steps) for run in runs])

    def _matrix(self, X: Any) -> Matrix:
        return feature_matrix(self._fitted_schema.rows_to_predict(read_source(X))[0])

    @float64
    def decision_function(self, X: Any) -> np.ndarray:
        """The score of the second of two classes, or else of each class. A vote's score lies between -1 and 1."""
        scores = self._decide(self._result, self._matrix(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score, for each row."""
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]

    @property
    def _fitted_schema(self) -> Schema:
        return self._result.schema

    @property
    def classes_(self) -> np.ndarray:
        return self._result.classes.copy()

    @property
    def epoch_mistakes_(self) -> np.ndarray:
        """The mistakes of each pass or batch, with a column for each class if there are more than two."""
        mistakes = np.array(self._result.mistakes)
        return mistakes[:, 0] if mistakes.shape[1] == 1 else mistakes

    @property
    def mistakes_(self) -> np.integer | np.ndarray:
        """The number of updates so far, for each class if there are more than two."""
        return self.epoch_mistakes_.sum(0)


def signs_of(data: Dataset) -> np.ndarray:
    """Each row's label as -1 or +1, in one column for two classes, and otherwise in a column for each class."""
    positives = np.arange(data.n_classes) if data.n_classes > 2 else np.array([1])
    return 2 * (data.targets[:, None] == positives).astype(np.int8) - 1
