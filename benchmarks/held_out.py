"""The default logistic regression beside a cross-validated one, on tables as read: python -m benchmarks.held_out"""

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bayesml as bm
from benchmarks.datasets import read


def adult():
    X = read("adult/adult.csv.gz")
    y, is_train = X.pop("income"), X.pop("split") == "train"
    return X, y, [(np.flatnonzero(is_train), np.flatnonzero(~is_train))]


def german_credit():
    X = read("german_credit/german.csv.gz")
    y = X.pop("credit")
    return X, y, list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))


def cross_validated():
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    search = LogisticRegressionCV(scoring="neg_log_loss", max_iter=2000)
    return make_pipeline(encoder, search)


def held_out_loss(estimator, X, y, folds):
    return np.mean(
        [log_loss(y[test], estimator.fit(X.loc[train], y[train]).predict_proba(X.loc[test])) for train, test in folds]
    )


if __name__ == "__main__":
    print("| data | bayesml | LogisticRegressionCV | ratio |\n|---|---|---|---|")
    for load in (adult, german_credit):
        ours, theirs = (held_out_loss(estimator, *load()) for estimator in (bm.LogisticRegression(), cross_validated()))
        print(f"| {load.__name__} | {ours:.4f} | {theirs:.4f} | {ours / theirs:.4f} |")
