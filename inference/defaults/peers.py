"""Tuned scikit-learn models, to set ours beside. Their predictions do not depend on our code, so they can be cached."""

import inspect
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn
from sklearn import ensemble, gaussian_process, linear_model, naive_bayes
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from threadpoolctl import threadpool_limits

type Peer = Callable[[Any, np.ndarray], Any]  # from training rows to an estimator that is not yet fitted

TUNING_FOLDS = 3
ONE_FOLD_ROWS = 8000  # of so many, one fold tells the settings apart


def _folds(y: np.ndarray) -> Any:
    """Stratified folds. Where a class has a single row, that row is always among the training rows."""
    rows, sizes = np.arange(len(y)), np.bincount(y)[y]
    single, rest = rows[sizes == 1], rows[sizes > 1]
    folds = StratifiedKFold(min(TUNING_FOLDS, sizes[rest].min()), shuffle=True, random_state=0).split(rest, y[rest])
    return [(np.r_[single, rest[train]], rest[test]) for train, test in folds][: 1 if len(y) >= ONE_FOLD_ROWS else None]


def _tuned(estimator: Any, y: np.ndarray, **grid: Any) -> GridSearchCV:
    def score(fitted: Any, X: Any, held: np.ndarray) -> float:
        return np.mean(np.log(fitted.predict_proba(X)[np.arange(len(held)), held] + np.finfo(float).eps))

    return GridSearchCV(estimator, grid, scoring=score, cv=_folds(y))


def logistic(X: Any, y: np.ndarray) -> Any:
    return _tuned(linear_model.LogisticRegression(max_iter=300), y, alpha=np.logspace(-4, 4, 9))


def gaussian_naive_bayes(X: Any, y: np.ndarray) -> Any:
    return _tuned(naive_bayes.GaussianNB(), y, var_smoothing=np.logspace(-9, 1, 11))


def multinomial_naive_bayes(X: Any, y: np.ndarray) -> Any:
    return _tuned(naive_bayes.MultinomialNB(), y, alpha=np.logspace(-3, 1, 5))


def gradient_boosting(X: Any, y: np.ndarray) -> Any:
    trees = ensemble.HistGradientBoostingClassifier(min_samples_leaf=5, max_features=min(1.0, 100 / X.shape[1]))
    return _tuned(trees.set_params(random_state=0), y, max_depth=[2, 5], max_iter=[10, 30, 100])


def adaboost(X: Any, y: np.ndarray) -> Any:
    return _tuned(ensemble.AdaBoostClassifier(random_state=0), y, n_estimators=[10, 50, 150])


def _one_length_scale(X: np.ndarray) -> Any:
    return ConstantKernel() * Matern(np.sqrt(X.shape[1]), nu=2.5)


def process_classifier(X: Any, y: np.ndarray) -> Any:
    return gaussian_process.GaussianProcessClassifier(_one_length_scale(X))


def process_regressor(X: Any, y: np.ndarray) -> Any:
    return gaussian_process.GaussianProcessRegressor(_one_length_scale(X) + WhiteKernel(0.1), normalize_y=True)


def _encoded(train: Any, test: Any) -> tuple[Any, Any]:
    """Frames as matrices, of scaled numbers with blanks at the mean, and 0/1 dummies.

    A sparse matrix loses the columns that are empty in training, which would only cost time.
    """
    if sp.issparse(train):
        filled = np.unique(train.indices)
        return train[:, filled], test[:, filled]
    if not isinstance(train, pd.DataFrame):
        return train, test
    both, numbers = pd.concat([train, test]), train.select_dtypes("number")
    scaled = ((both[numbers.columns] - numbers.mean()) / numbers.std().replace(0, 1)).fillna(0).to_numpy(float)
    dummies = [pd.get_dummies(both[name].astype(object)).to_numpy(float) for name in both.columns.drop(numbers.columns)]
    matrix = np.hstack([scaled, *dummies])
    return matrix[: len(train)], matrix[len(train) :]


@dataclass(frozen=True)
class Peers:
    """Runs peers, and keeps their predictions in `folder`."""

    folder: Path

    def predict(self, peer: Peer, X: Any, y: np.ndarray, X_test: Any) -> np.ndarray:
        """A classifier's probabilities, or a regressor's mean and sd, as the columns of an array."""
        X, X_test = _encoded(X, X_test)
        key = joblib.hash((sklearn.__version__, inspect.getsource(peer), X, y, X_test))
        path = self.folder / f"{peer.__name__}-{key}.npy"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            np.save(draft := path.with_suffix(f".{os.getpid()}.npy"), _fit_and_predict(peer(X, y), X, y, X_test))
            draft.replace(path)  # so that another process never reads half a file
        return np.load(path)


def _fit_and_predict(estimator: Any, X: Any, y: np.ndarray, X_test: Any) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):  # on small data, threads only spin
        estimator.fit(X, y)
        if hasattr(estimator, "predict_proba"):
            return estimator.predict_proba(X_test)
        return np.column_stack(estimator.predict(X_test, return_std=True))
