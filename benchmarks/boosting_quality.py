"""Boosted trees on held-out real data: `python -m benchmarks.boosting_quality [lightgbm] [uci] [ngboost]`."""

import sys
import time

import numpy as np
from sklearn.metrics import log_loss, mean_squared_error

import bayesml as bm
from benchmarks.datasets import read, uci_split

UCI = ("boston", "concrete", "energy", "kin8nm", "naval", "power", "protein", "wine", "yacht")


def tables():
    """Name, training features and targets, then the held-out ones."""

    def split(table, target, is_test=None):
        is_test = np.random.default_rng(0).random(len(table)) < 0.2 if is_test is None else is_test
        X = table.drop(columns=target)
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        return X[~is_test], table[target][~is_test], X[is_test], table[target][is_test]

    adult, flights = read("adult/adult.csv.gz"), read("nyc_flights/flights.csv.gz").dropna(subset="arr_delay")
    yield "Adult", *split(adult.drop(columns="split"), "income", adult["split"] == "test")
    yield "California housing", *split(read("california_housing/housing.csv.gz"), "median_house_value")
    yield "flights", *split(flights.drop(columns=["arr_time", "air_time"]), "arr_delay")
    yield "protein", *uci_split("protein", 0)


def beside_lightgbm():
    from lightgbm import LGBMClassifier, LGBMRegressor

    same = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}
    print("| data | settings | bayesml | LightGBM | ratio | seconds | LightGBM's |", "|---" * 7 + "|", sep="\n")
    for name, X, y, X_test, y_test in tables():
        has_labels = name == "Adult"
        ours = bm.GradientBoostingClassifier() if has_labels else bm.GradientBoostingRegressor(spread=False)
        theirs = (LGBMClassifier if has_labels else LGBMRegressor)(verbose=-1, n_jobs=2)
        for title, changes in {
            "defaults": ({}, {}),
            "the same": (same | {"early_stopping": False}, same | {"num_leaves": 64}),
        }.items():
            losses, seconds = [], []
            for estimator, change in zip((ours, theirs), changes, strict=True):
                began = time.perf_counter()
                estimator.set_params(**change).fit(X, y)
                seconds.append(time.perf_counter() - began)
                predicted = estimator.predict_proba(X_test) if has_labels else estimator.predict(X_test)
                losses.append((log_loss if has_labels else mean_squared_error)(y_test, predicted))
            print(f"| {name} | {title} |", " | ".join(f"{v:.4g}" for v in (*losses, np.divide(*losses), *seconds)), "|")


def ngboost_loss(X, y, X_test, y_test):
    """As its authors ran it: the number of trees is chosen on a fifth of the rows, and then it is refitted."""
    from ngboost import NGBRegressor

    is_held = np.random.default_rng(0).random(len(y)) < 0.2
    settings = {"verbose": False, "random_state": 0, "minibatch_frac": 1.0 if len(y) < 20_000 else 0.1}
    trial = NGBRegressor(n_estimators=2000, early_stopping_rounds=30, **settings)
    trial.fit(X[~is_held], y[~is_held], X_val=X[is_held], Y_val=y[is_held])
    fitted = NGBRegressor(n_estimators=trial.best_val_loss_itr + 1, **settings).fit(X, y)
    return -fitted.pred_dist(X_test).logpdf(y_test).mean()


def on_uci(with_peer):
    print("| data | RMSE | log loss | NGBoost's | 90% coverage |", "|---" * 5 + "|", sep="\n")
    for name in UCI:
        found = []
        for split in range(5):
            X, y, X_test, y_test = data = uci_split(name, split)
            predictive = bm.GradientBoostingRegressor().fit(X, y).predictive(X_test)
            lower, upper = predictive.interval(0.9)
            ours = mean_squared_error(y_test, predictive.mean) ** 0.5, -predictive.log_density(y_test).mean()
            found.append(
                [*ours, ngboost_loss(*data) if with_peer else np.nan, np.mean((lower <= y_test) & (y_test <= upper))]
            )
        print(f"| {name} |", " | ".join(f"{value:.4g}" for value in np.mean(found, 0)), "|", flush=True)


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["lightgbm", "ngboost"]
    if "lightgbm" in wanted:
        beside_lightgbm()
    if {"uci", "ngboost"} & set(wanted):
        on_uci("ngboost" in wanted)
