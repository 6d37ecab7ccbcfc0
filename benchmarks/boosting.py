"""Boosted trees: 100 of depth 6 on 200,000 x 28, and a predictive distribution on the power plant data."""

import functools

import numpy as np

from benchmarks.datasets import uci_split
from benchmarks.harness import OURS, Job

TREES, DEPTH, RATE = 100, 6, 0.1


def collisions(run, n_rows=200_000):
    """Labels from sums, products and waves of skewed features. The second half of the rows is held out."""
    rng, weights = np.random.default_rng(run), np.random.default_rng(0).standard_normal((3, 28)) / 28**0.5
    X = rng.standard_normal((2 * n_rows, 28))
    first, second, third = weights @ X.T
    y = 1.5 * first + second * third + np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] > rng.logistic(size=len(X))
    X[:, ::2] = np.exp(X[:, ::2])
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def ours():
    import bayesml as bm

    return bm.GradientBoostingClassifier(n_estimators=TREES, max_depth=DEPTH, learning_rate=RATE, early_stopping=False)


def scikit_learn():
    from sklearn.ensemble import HistGradientBoostingClassifier

    return HistGradientBoostingClassifier(
        max_iter=TREES, max_depth=DEPTH, max_leaf_nodes=None, learning_rate=RATE, early_stopping=False
    )


def lightgbm():
    from lightgbm import LGBMClassifier

    return LGBMClassifier(
        n_estimators=TREES, max_depth=DEPTH, num_leaves=2**DEPTH, learning_rate=RATE, verbose=-1, n_jobs=2
    )


def xgboost():
    from xgboost import XGBClassifier

    return XGBClassifier(n_estimators=TREES, max_depth=DEPTH, learning_rate=RATE)


def fitting(make):
    estimator = make()
    return lambda data: estimator.fit(*data[:2])


def predicting(make):
    estimator = make().fit(*collisions(100)[:2])
    return lambda data: estimator.predict_proba(data[2])


def log_loss(result, data):
    probabilities = result if isinstance(result, np.ndarray) else result.predict_proba(data[2])
    return -np.mean(np.log(probabilities[np.arange(len(data[3])), data[3].astype(int)]))


def our_distribution():
    import bayesml as bm

    return lambda data: bm.GradientBoostingRegressor().fit(*data[:2]).predictive(data[2]).log_density(data[3])


def ngboost():
    from ngboost import NGBRegressor

    return lambda data: NGBRegressor(verbose=False, random_state=0).fit(*data[:2]).pred_dist(data[2]).logpdf(data[3])


PEERS = {OURS: ours, "scikit-learn": scikit_learn, "LightGBM": lightgbm, "XGBoost": xgboost}
JOBS = {
    f"boosting-{job}": Job(
        collisions, {name: functools.partial(task, make) for name, make in PEERS.items()}, log_loss, "log loss"
    )
    for job, task in {"fit": fitting, "predict": predicting}.items()
} | {
    "boosting-distribution": Job(
        functools.partial(uci_split, "power"),
        {OURS: our_distribution, "NGBoost": ngboost},
        lambda log_densities, data: -log_densities.mean(),
        "log loss",
    )
}
