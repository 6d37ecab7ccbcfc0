"""Both sides of every size at which the code changes its method. The answers must be the same on each.

Each size is read from the constant that sets it. The two fits differ by a few rows, or by a few all but empty columns.
Sizes that only cut work into blocks or share it between threads change no result, and are left out.
"""

import functools
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

import bayesml as bm
from inference.defaults import gates
from inference.defaults.gates import Check
from inference.defaults.held_out import label_losses
from inference.defaults.peers import Peers
from inference.defaults.simulated import PAIRED, design, observe
from inference.defaults.trials import Findings, Trial

type Sides = tuple[list[tuple[Any, np.ndarray, Any]], np.ndarray]  # X, y and new rows of each side; then their targets

STEP, NEW_ROWS = 2, 1000  # each side is this far from the size, so that an intercept or a `≤` cannot matter
LOSS_JUMP, WIDTH_JUMP = 0.02, 1.1  # in nats a row, and as a ratio: less would be lost in a sampler's own error
FEW_ROWS, REPLICATES_OF_FEW = 200, 8  # with fewer, the rows between the sides matter, and their effect is averaged out


def _by_rows(X: Any, y: np.ndarray, size: int) -> Sides:
    return [(X[:n], y[:n], X[-NEW_ROWS:]) for n in (size - STEP, size + STEP)], y[-NEW_ROWS:]


def _rows(task: str, size: int, rng: np.random.Generator) -> Sides:
    X = rng.normal(size=(size + STEP + NEW_ROWS, 3))
    return _by_rows(X, observe(task, X[:, 0] + np.sin(2 * X[:, 1]), rng)[0], size)


def _ratings(task: str, size: int, rng: np.random.Generator, ids: int = 0) -> Sides:
    ids = ids or int(2 * size**0.5)
    users, items = rng.normal(0, 0.7, (2, ids, 3))
    X = rng.integers(ids, size=(size + STEP + NEW_ROWS, 2))
    return _by_rows(X, observe(task, np.vecdot(users[X[:, 0]], items[X[:, 1]]) + items[X[:, 1], 0], rng)[0], size)


def _ratings_of_each(task: str, size: int, rng: np.random.Generator) -> Sides:
    return _ratings(task, 100 * size, rng, ids=100)


def _filled(kind: str, rows: int, columns: int, rng: np.random.Generator) -> sp.csr_array:
    """A design in which training fills a cell of every column, since a fit may set empty ones aside."""
    X, each = design(kind, rows + NEW_ROWS, columns, rng), np.arange(columns)
    empty = each[np.bincount(X[:rows].indices, minlength=columns) == 0]
    return X + sp.csr_array((np.ones(len(empty)), (empty % rows, empty)), X.shape)


def _linear_targets(task: str, X: sp.csr_array, rng: np.random.Generator) -> np.ndarray:
    return observe(task, X @ rng.normal(size=X.shape[1]) / np.sqrt((X**2).sum(1).mean()), rng)[0]


def _columns(task: str, size: int, rng: np.random.Generator, kind: str, rows: int) -> Sides:
    X = _filled(kind, rows, size - STEP, rng)
    y, wider = _linear_targets(task, X, rng), sp.hstack([X, sp.eye_array(X.shape[0], 2 * STEP)], format="csr")
    return [(Z[:rows], y[:rows], Z[rows:]) for Z in (X, wider)], y[rows:]


def _wide_rows(task: str, size: int, rng: np.random.Generator) -> Sides:
    X = _filled("words", size + STEP, 2 * size, rng)
    return _by_rows(X, _linear_targets(task, X, rng), size)


def _of_levels(task: str, level: np.ndarray, size: int, rng: np.random.Generator) -> Sides:
    X = pd.DataFrame({"x": rng.normal(size=len(level)), "level": pd.Categorical(level)})
    return _by_rows(X, observe(task, X["x"].to_numpy() + rng.normal(size=level.max() + 1)[level], rng)[0], size)


def _levels(task: str, size: int, rng: np.random.Generator) -> Sides:
    """The further levels have one row each."""
    rows, count = 2000, size - STEP
    level = np.r_[rng.permutation(rows) % count, count + np.arange(2 * STEP), rng.integers(count, size=NEW_ROWS)]
    return _of_levels(task, level, rows + STEP, rng)


def _rows_of_each_level(task: str, size: int, rng: np.random.Generator) -> Sides:
    return _of_levels(task, rng.integers(40, size=40 * size + STEP + NEW_ROWS), 40 * size, rng)


class Threshold(NamedTuple):
    """A size, as `times` a constant in `bayesml`, with the models that it affects and data that straddle it."""

    constant: str
    models: dict[str, Callable[[], Any]]  # by task
    sides: Callable[[str, int, np.random.Generator], Sides] = _rows
    times: float = 1
    label: str = ""

    @property
    def size(self) -> int:
        return round(self.times * pkgutil.resolve_name(f"bayesml.{self.constant}"))


_LINEAR = {"number": bm.LinearRegression, "count": bm.PoissonRegression, "class": bm.LogisticRegression}
_PROCESS = {"number": bm.GaussianProcessRegressor, "class": bm.GaussianProcessClassifier}
_BOOSTING = {"number": bm.GradientBoostingRegressor, "class": bm.GradientBoostingClassifier}
_SAMPLED = {"number": bm.MatrixFactorization}
_POINT = {"number": functools.partial(bm.MatrixFactorization, method="map")}
_few_texts = functools.partial(_columns, kind="words", rows=400)
_many_texts = functools.partial(_columns, kind="words", rows=5000)
_many_levels = functools.partial(_columns, kind="levels", rows=12_000)

THRESHOLDS = [
    Threshold("models.linear.objective:DENSE_LIMIT", _LINEAR, _few_texts, label="few-texts"),
    Threshold("models.linear.objective:DENSE_LIMIT", _LINEAR, _many_texts, label="many-texts"),
    Threshold("models.linear.objective:DENSE_LIMIT", _LINEAR, _many_levels, label="levels"),
    Threshold("models.linear.objective:DENSE_LIMIT", _LINEAR, _wide_rows, label="rows"),
    Threshold("models.linear.steps:CHEAP_HESSIAN", _LINEAR, _few_texts),
    Threshold("models.linear.steps:LEAST_SUBSAMPLE", _LINEAR, times=3),
    Threshold("models.naive_bayes.sample:ROWS", {"class": bm.NaiveBayes}),
    *(
        Threshold(f"models.gaussian_process.estimators:{model.__name__}.{name}", {task: model})
        for task, model in _PROCESS.items()
        for name in ("EXACT_ROWS", "EVIDENCE_ROWS")
    ),
    Threshold("models.gaussian_process.search:ROUGH_ROWS", _PROCESS, times=2),
    Threshold("learners.boosting.folds:MIN_WHOLE_ROWS", _BOOSTING),
    Threshold("learners.boosting.spread:MIN_ROWS", {"number": bm.GradientBoostingRegressor}),
    Threshold("learners.boosting.folds:HELD_ROWS", _BOOSTING, times=5 / 3, label="three-folds"),
    Threshold("learners.boosting.folds:HELD_ROWS", _BOOSTING, times=5, label="one-fold"),
    Threshold("learners.boosting.levels:WELL_FILLED", _BOOSTING, _rows_of_each_level),
    Threshold("learners.boosting.splitting:FREE_LEVELS", _BOOSTING, _levels),
    Threshold("learners.boosting.bins:MAX_EDGES", _BOOSTING, _levels),
    Threshold("models.factorization.sampler:COLLAPSED_RATINGS", _SAMPLED, _ratings_of_each),
    Threshold("models.factorization.sampler:INTERWOVEN_RATINGS", _SAMPLED, _ratings_of_each),
    Threshold("models.factorization.evidence:FEW_RATINGS", _POINT, _ratings),
    Threshold("models.factorization.evidence:MANY_RATINGS", _POINT, _ratings),
    Threshold("models.factorization.sweeps:EXACT_LIMIT", _POINT, _ratings),
]


def trials(cache: Peers) -> Iterator[Trial]:
    for threshold in THRESHOLDS:
        name = threshold.constant.replace(":", ".").rpartition(".")[2]
        for task, model in threshold.models.items():
            case = "/".join(filter(None, ["thresholds", name, threshold.label]))
            yield Trial(case, type(model()).__name__, functools.partial(measure, threshold, task))


def measure(threshold: Threshold, task: str) -> Findings:
    """The change in held-out log loss across the threshold, and the ratio of the error bars' widths."""
    size = threshold.size
    replicates = REPLICATES_OF_FEW if size < FEW_ROWS and threshold.sides is _rows else 1
    changes = []
    for seed in range(replicates):
        sides, y_new = threshold.sides(task, size, np.random.default_rng(seed))
        below, above = (_answers(threshold.models[task]().fit(X, y), X_new, y_new) for X, y, X_new in sides)
        changes.append({name: above[name] - below[name] for name in below})
    checks = []
    for name in changes[0]:
        values = np.array([change[name].mean() for change in changes]) if replicates > 1 else changes[0][name]
        jump, error = float(values.mean()), gates.standard_error(values, np.arange(len(values)))
        if name == "log loss":
            checks.append(Check("jump in log loss", jump, error, -LOSS_JUMP, LOSS_JUMP))
        else:
            checks.append(Check(f"ratio of {name}", np.exp(jump), np.exp(jump) * error, 1 / WIDTH_JUMP, WIDTH_JUMP))
    return Findings(checks, {})


def _answers(fitted: Any, X: Any, y: np.ndarray) -> dict[str, np.ndarray]:
    """Each new row's log loss, and the logarithm of each error bar that the model has."""
    if not hasattr(fitted, "predictive"):
        return {"log loss": label_losses(fitted.predict_proba(X), y)}
    predictive, posterior = fitted.predictive(X), getattr(fitted, "posterior_", None)
    answers = {"log loss": -predictive.log_density(y)}
    if posterior is None or posterior.method == "map":
        return answers | {"sd": np.log(predictive.sd)}
    answers["mean_sd"] = np.log(predictive.mean_sd.reshape(len(y), -1)[:, -1])
    if "coef" in posterior.model.prior:
        answers["coefficient sd"] = np.log(posterior.sd["coef"][PAIRED])
    return answers
