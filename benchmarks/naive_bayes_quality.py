"""Naive Bayes on real data, beside scikit-learn's: python -m benchmarks.naive_bayes_quality"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import naive_bayes
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import train_test_split

import bayesml as bm
from benchmarks.held_out import adult


def newsgroups(version, pruned=False):
    """Counts and labels to train, then to test. Pruning drops the 100 commonest words, and those seen twice or less."""
    posts = pd.read_json(Path(os.environ["BAYESML_DATA"]) / f"20newsgroups/{version}.jsonl.gz", lines=True)
    if "split" in posts:
        train, test = posts[posts["split"] == "train"], posts[posts["split"] == "test"]
    else:
        train, test = train_test_split(posts, train_size=2 / 3, random_state=0)
    vectorizer = CountVectorizer()
    counts = vectorizer.fit_transform(train["text"])
    totals = np.ravel(counts.sum(0))
    kept = (totals >= 3) & (totals < np.sort(totals)[-100]) if pruned else slice(None)
    return counts[:, kept], train["label"], vectorizer.transform(test["text"])[:, kept], test["label"]


def messages():
    """Likewise for short texts, split at random into 2/3 and 1/3."""
    texts = pd.read_json(Path(os.environ["BAYESML_DATA"]) / "sms_spam/sms.jsonl.gz", lines=True)
    train, test = train_test_split(texts, train_size=2 / 3, random_state=0)
    vectorizer = CountVectorizer()
    return vectorizer.fit_transform(train["text"]), train["label"], vectorizer.transform(test["text"]), test["label"]


def adult_split():
    X, y, [(train, test)] = adult()
    return X.loc[train], y[train], X.loc[test], y[test]


def accuracy_and_loss(estimator, X_train, y_train, X_test, y_test):
    estimator.fit(X_train, y_train)
    if hasattr(estimator, "predictive"):
        return estimator.score(X_test, y_test), -estimator.predictive(X_test).log_density(y_test).mean()
    is_true = y_test.to_numpy()[:, None] == estimator.classes_
    return estimator.score(X_test, y_test), -np.mean(estimator.predict_log_proba(X_test)[is_true])


if __name__ == "__main__":
    text = [
        naive_bayes.MultinomialNB(),
        bm.MultinomialNaiveBayes(calibrate=False),
        bm.MultinomialNaiveBayes(),
        bm.BurstyNaiveBayes(),
    ]
    tables = [
        bm.NaiveBayes(calibrate=False),
        bm.NaiveBayes(),
        bm.NaiveBayes(families=dict.fromkeys(["capital_gain", "capital_loss"], "categorical")),
    ]
    print("| data | model | accuracy | log loss |\n|---|---|---|---|")
    for name, data, estimators in (
        ("bydate", newsgroups("bydate"), text),
        ("original", newsgroups("original_19997"), text),
        ("original, pruned", newsgroups("original_19997", True), text[:3]),
        ("SMS spam", messages(), text),
        ("Adult", adult_split(), tables),
    ):
        for estimator in estimators:
            accuracy, loss = accuracy_and_loss(estimator, *data)
            print(f"| {name} | `{' '.join(repr(estimator).split())}` | {accuracy:.4f} | {loss:.3f} |", flush=True)
