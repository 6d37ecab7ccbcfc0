"""What both perceptrons share: epochs, streams, and one class against the rest."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from sklearn.base import ClassifierMixin

from bayesml.data.dataset import Dataset, read_batch, read_features
from bayesml.data.schema import Schema, read_source
from bayesml.data.table import feature_matrix
from bayesml.errors import require_count, warn_at_caller
from bayesml.estimator import Estimator
from bayesml.kernels.tiles import Points
from bayesml.learners.perceptron.rule import Log
from bayesml.numerics.arrays import Matrix
from bayesml.numerics.keys import read_seed
from bayesml.numerics.memory import Unsaved, require_room_for_classes, require_room_for_weights
from bayesml.numerics.precision import float64
from bayesml.numerics.progress import progress_bar
from bayesml.numerics.sparse import row_run

HELD = 2**22  # the most similarities, rows by mistakes, that a vote holds at once


@dataclass(frozen=True, eq=False)
class Progress:
    """Everything that a perceptron has learned."""

    schema: Schema
    classes: np.ndarray
    weights: str
    basis: Any  # the kernel, or else whether there is an intercept
    totals: np.ndarray  # (2, classes, features or stored rows); see `walk`
    stored: Matrix  # the mistaken rows, for a kernel or a vote
    log: Log
    mistakes: np.ndarray  # (passes, classes)
    steps: int = 0
    _cache: Unsaved = field(default_factory=Unsaved, init=False)

    @property
    def points(self) -> Points:
        if "points" not in self._cache:
            self._cache["points"] = Points(self.stored)
        return self._cache["points"]


class Trainer(Protocol):
    def run(self, rows: np.ndarray, signs: np.ndarray, first_step: int) -> np.ndarray:
        """Take these rows in order, and return the number of mistakes for each class."""

    def finish(self) -> Progress: ...


class OnlineClassifier(ClassifierMixin, Estimator):
    _RESULT = "progress_"
    progress_: Progress
    weights: str
    epochs: int | str
    shuffle: bool
    random_state: Any

    @abc.abstractmethod
    def _basis(self, data: Dataset) -> tuple[Any, int]:
        """`Progress.basis`, and the number of weights to begin with."""

    @abc.abstractmethod
    def _trainer(self, progress: Progress, matrix: Matrix) -> Trainer: ...

    @abc.abstractmethod
    def _most_epochs(self, n_rows: int) -> int: ...

    @abc.abstractmethod
    def _scores(self, progress: Progress, matrix: Matrix) -> np.ndarray:
        """Under the last or the averaged weights."""

    @abc.abstractmethod
    def _similarity(self, progress: Progress) -> Callable[[Matrix], np.ndarray]:
        """From rows to their products with the stored rows."""

    def _blank(self, data: Dataset) -> Progress:
        if self.weights not in ("averaged", "last", "voted"):
            raise ValueError(f'weights must be "averaged", "last" or "voted"; got {self.weights!r}.')
        assert data.classes is not None
        (basis, size), columns = self._basis(data), len(data.classes) if len(data.classes) > 2 else 1
        require_room_for_weights(size, columns, copies=8)
        require_room_for_classes(data.n_rows, columns, copies=1)
        log = Log(np.empty(0, int), np.empty(0, int), np.empty((0, columns), np.int8))
        stored = np.empty((0, data.X.shape[1]))
        totals, mistakes = np.zeros((2, columns, size)), np.empty((0, columns), int)
        return Progress(data.schema, data.classes, self.weights, basis, totals, stored, log, mistakes)

    def _train(self, progress: Progress, data: Dataset, epochs: int, shuffle: bool, until_clean: bool) -> Progress:
        signs, trainer = signs_of(data), self._trainer(progress, feature_matrix(data.X))
        rng, mistakes = np.random.default_rng(read_seed(self.random_state)), []
        with progress_bar("epochs", epochs) as bar:
            for epoch in range(epochs):
                rows = rng.permutation(data.n_rows) if shuffle else np.arange(data.n_rows)
                mistakes.append(trainer.run(rows, signs.take(rows, 0), progress.steps + epoch * len(rows)))
                bar.update()
                if not mistakes[-1].any():  # no later pass would change anything
                    break
        steps = progress.steps + data.n_rows * (len(mistakes) if until_clean else epochs)
        trained = replace(trainer.finish(), steps=steps, mistakes=np.vstack([progress.mistakes, *mistakes]))
        if not np.isfinite(trained.totals).all():
            raise ValueError("The weights overflowed float64. Scale the features down.")
        return trained

    @float64
    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the start."""
        self._begin_fit(y)
        data, until_clean = read_features(X, y, None, labels=True), self.epochs == "auto"
        epochs = self._most_epochs(data.n_rows) if until_clean else require_count("epochs", self.epochs)
        progress = self._train(self._blank(data), data, epochs, self.shuffle, until_clean)
        if until_clean and self.weights != "last" and not progress.mistakes[-1].any():
            for _ in range(20):  # further clean passes, until the weights that separate outweigh their early drafts
                if (self._decide(progress, feature_matrix(data.X)) * signs_of(data) > 0).all():
                    break
                progress = replace(progress, steps=2 * progress.steps)
        if self.weights == "last" and progress.mistakes[-1].any():
            warn_at_caller(
                f"Epoch {epochs}, the last, still made {progress.mistakes[-1].sum()} mistakes, so the last weights "
                'depend on the last few rows. Use weights="averaged", or more epochs if the classes can be separated.'
            )
        self.progress_ = progress
        return self

    @float64
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Take these rows once, in their order. `classes` names those that the first batch may lack."""
        self._begin_fit(y)
        earlier = vars(self).get("progress_")
        learn_schema = earlier and (lambda *_: earlier.schema)
        data = read_batch(X, y, None, classes, earlier and earlier.classes, learn_schema=learn_schema)
        self.progress_ = self._train(earlier or self._blank(data), data, 1, shuffle=False, until_clean=False)
        return self

    def _decide(self, progress: Progress, matrix: Matrix) -> np.ndarray:
        if progress.weights != "voted":
            return self._scores(progress, matrix)
        size, similarity = max(HELD // len(progress.log.steps), 1), self._similarity(progress)
        runs = (row_run(matrix, slice(start, start + size)) for start in range(0, matrix.shape[0], size))
        return np.concatenate([progress.log.votes(similarity(run), progress.steps) for run in runs])

    def _matrix(self, X: Any) -> Matrix:
        return feature_matrix(self._fitted_schema.rows_to_predict(read_source(X))[0])

    @float64
    def decision_function(self, X: Any) -> np.ndarray:
        """The score of the second of two classes, or else of each class. A vote's score lies between -1 and 1."""
        scores = self._decide(self._result, self._matrix(X))
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> np.ndarray:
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
    def mistakes_(self) -> Any:
        """The number of updates so far, for each class if there are more than two."""
        return self.epoch_mistakes_.sum(0)


def signs_of(data: Dataset) -> np.ndarray:
    assert data.y is not None
    assert data.classes is not None
    positives = np.arange(len(data.classes)) if len(data.classes) > 2 else np.array([1])
    return 2 * (data.y[:, None] == positives).astype(np.int8) - 1
