"""How well a fitted estimator, ours or another library's, predicts held-out rows."""

import inspect
from typing import Any

import numpy as np
from scipy import stats
from sklearn.base import is_classifier

from bayesml.data.dataset import read_targets
from bayesml.data.labels import class_codes
from bayesml.experiments.wrappers import as_last_step_sees, last_step, predictive, target_transformers
from bayesml.posterior import Predictions

LEVEL = 0.9  # of the intervals whose coverage is scored, and of the error bars on a share
CALIBRATION_BINS = 10  # the customary number: more follow the curve better, but each is noisier
CLASSIFICATION = ("log_loss", "accuracy", "calibration_error")
REGRESSION = ("log_loss", "rmse", "coverage")


def score(fitted: Any, X: Any, y: Any) -> dict[str, float]:
    """An estimator's scores on held-out rows. One that it cannot give, such as a log loss, is NaN."""
    losses, others = (_score_labels if is_classifier(fitted) else _score_numbers)(fitted, X, y)
    return {"log_loss": float(np.mean(losses)), "infinite_rows": int(np.sum(losses == np.inf)), **others}


def _score_labels(fitted: Any, X: Any, y: Any) -> tuple[np.ndarray, dict[str, float]]:
    """A classifier's log loss on each row, and its other scores."""
    codes = class_codes(fitted.classes_, y)
    if not hasattr(fitted, "predict_proba"):
        accuracy = np.mean(class_codes(fitted.classes_, fitted.predict(X)) == codes)
        return np.array(np.nan), {"accuracy": accuracy, "calibration_error": np.nan}
    is_known, last = codes < len(fitted.classes_), len(fitted.classes_) - 1
    if hasattr(last_step(fitted), "predictive"):  # its log density stays finite where a probability rounds to zero
        found = predictive(fitted, X)
        probabilities, losses = found.mean, -found.log_density(fitted.classes_[np.minimum(codes, last)])
    else:
        probabilities = fitted.predict_proba(X)
        with np.errstate(divide="ignore"):
            losses = -np.log(probabilities[np.arange(len(codes)), np.minimum(codes, last)])
    counts, predicted, observed = reliability_bins(probabilities, codes, CALIBRATION_BINS)
    calibration = np.average(np.abs(predicted - observed), weights=counts)
    others = {"accuracy": np.mean(probabilities.argmax(1) == codes), "calibration_error": calibration}
    return np.where(is_known, losses, np.inf), others


def reliability_bins(
    probabilities: np.ndarray, codes: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, mean probability and observed share of the second class, or else of the top one, in equal bins."""
    event = np.ones(len(codes), int) if probabilities.shape[1] == 2 else probabilities.argmax(1)
    predicted = probabilities[np.arange(len(codes)), event]
    which = np.searchsorted(np.quantile(predicted, np.arange(1, bins) / bins), predicted)  # equal values share a bin
    counts = np.bincount(which)
    filled = counts > 0
    predicted, observed = (np.bincount(which, part)[filled] / counts[filled] for part in (predicted, codes == event))
    return counts[filled], predicted, observed


def _score_numbers(fitted: Any, X: Any, y: Any) -> tuple[np.ndarray, dict[str, float]]:
    """A regressor's log loss on each row, and its other scores. Several outcomes share only the first."""
    last = last_step(fitted)
    is_ours = hasattr(last, "predictive")
    if is_ours and getattr(last, "has_error_bars_", True):
        found = predictive(fitted, X)
        if isinstance(found, Predictions):
            return -found.joint_log_density(y), {"rmse": np.nan, "coverage": np.nan}
        mean, losses, (lower, upper) = fitted.predict(X), -found.log_density(y), found.interval(LEVEL)
    elif not (is_ours or target_transformers(fitted)) and "return_std" in inspect.signature(last.predict).parameters:
        mean, sd = last.predict(as_last_step_sees(fitted, X), return_std=True)
        losses, (lower, upper) = -stats.norm.logpdf(np.ravel(y), mean, sd), stats.norm.interval(LEVEL, mean, sd)
    else:
        mean, losses, lower, upper = fitted.predict(X), np.array(np.nan), None, None
    values = read_targets(y, None).reshape(-1, *mean.shape[1:])
    coverage = np.nan if lower is None else np.mean((lower <= values) & (values <= upper))
    return losses, {"rmse": np.sqrt(np.mean((values - mean) ** 2)), "coverage": coverage}
