"""Fit a model on each split, pool its predictions of the held-out rows, and set them before the gates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from inference.defaults import gates
from inference.defaults.peers import Peer, Peers
from inference.defaults.trials import Findings

ONE_LENGTH_SCALE = "over one length scale"  # a figure that is gated on its average over the tables


class Entrant(NamedTuple):
    """One of our estimators, with what the study needs to know of it."""

    name: str
    make: Callable[[], Any]
    task: str  # "number", "count" or "class"
    peer: Peer | None = None
    rival: str = ""  # how its log loss is set beside the peer's: by "ratio", on "average", or not at all
    most_rows: int = 20_000  # a larger table is cut
    most_columns: int | None = None


class Split(NamedTuple):
    """Training rows and held-out ones. Classes are numbered from 0, and training has them all."""

    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    groups: np.ndarray | None = None  # of the held-out rows, where whole groups are held out


def judge(entrant: Entrant, splits: list[Split], peers: Peers) -> Findings:
    """Every gate that applies to one model on one table or rung."""
    y = np.concatenate([split.y_test for split in splits])
    by_group = splits[0].groups is not None
    clusters = np.concatenate([split.groups for split in splits]) if by_group else np.arange(len(y))
    losses, blind_losses, predicted = scored(entrant, splits)

    def peer() -> np.ndarray:
        return np.concatenate([peers.predict(entrant.peer, split.X, split.y, split.X_test) for split in splits])

    figures = {"log loss": float(losses.mean())}
    checks = [gates.excess_loss("over ignoring X", losses, blind_losses, clusters)]
    if entrant.task == "class":
        figures["accuracy"] = float(np.mean(predicted.argmax(1) == y))
        checks.append(gates.calibration(predicted, y, clusters, peer))
    elif by_group:
        checks.append(gates.coverage("coverage of new groups", predicted, clusters, gates.LEAST_GROUP_COVERAGE))
    else:
        checks.append(gates.coverage("coverage", predicted, clusters, gates.LEAST_COVERAGE))
    if entrant.rival:
        theirs = label_losses(peer(), y) if entrant.task == "class" else -stats.norm.logpdf(y, *peer().T)
        if entrant.rival == "ratio":
            checks.append(gates.loss_ratio(losses, theirs, clusters))
        else:
            checks.append(gates.excess_loss(ONE_LENGTH_SCALE, losses, theirs, clusters, most=np.inf))
    return Findings(checks, figures)


def scored(entrant: Entrant, splits: list[Split]) -> list[np.ndarray]:
    """For all the held-out rows, the three results of the task's function below."""
    predict = {"number": _numbers, "count": _counts, "class": _labels}[entrant.task]
    by_split = [predict(entrant.make().fit(split.X, split.y), split) for split in splits]
    return [np.concatenate(part) for part in zip(*by_split, strict=True)]


def label_losses(probabilities: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each row's log loss. As in scikit-learn, a probability counts as no less than the rounding of 1."""
    return -np.log(np.maximum(probabilities[np.arange(len(codes)), codes], np.finfo(float).eps))


# Each of the next three gives our log losses, those of ignoring X, and then what calibration or coverage is judged by.


def _labels(fitted: Any, split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ignoring X is predicting the shares of the classes."""
    probabilities, shares = fitted.predict_proba(split.X_test), np.bincount(split.y) / len(split.y)
    return label_losses(probabilities, split.y_test), -np.log(shares[split.y_test]), probabilities


def _numbers(fitted: Any, split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ignoring X is the Student-t predictive of a Normal sample."""
    predictive, y, n = fitted.predictive(split.X_test), split.y_test, len(split.y)
    blind = stats.t(n - 1, split.y.mean(), split.y.std(ddof=1) * np.sqrt(1 + 1 / n))
    lower, upper = predictive.interval(gates.LEVEL)
    return -predictive.log_density(y), -blind.logpdf(y), (lower <= y) & (y <= upper)


def _counts(fitted: Any, split: Split) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Ignoring X is the negative binomial with the sample's moments, or the Poisson if they are underdispersed."""
    y, mean, variance = split.y_test.astype(int), split.y.mean(), split.y.var(ddof=1)
    blind = stats.nbinom(mean**2 / (variance - mean), mean / variance) if variance > mean else stats.poisson(mean)
    rows, ends = np.repeat(np.arange(len(y)), y + 1), np.cumsum(y + 1) - 1
    counts = np.arange(len(rows)) - (ends - y)[rows]  # from 0 to y for each row, whose masses add up to its cdf
    X = split.X_test.iloc[rows] if isinstance(split.X_test, pd.DataFrame) else split.X_test[rows]
    log_masses = fitted.predictive(X).log_density(counts)
    mass = np.exp(log_masses[ends])
    below = np.bincount(rows, np.exp(log_masses)) - mass
    return -log_masses[ends], -blind.logpmf(y), gates.count_covered(below, mass)
