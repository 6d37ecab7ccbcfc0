"""Logistic regression by `partial_fit`: python -m benchmarks.streams [scale]"""

import resource
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import log_loss

import bayesml as bm
from benchmarks.datasets import path_of
from benchmarks.naive_bayes_quality import adult_split


def hashed_messages():
    messages = pd.read_json(path_of("sms_spam/sms.jsonl.gz"), lines=True)
    X = HashingVectorizer(n_features=2**18, alternate_sign=False).transform(messages["text"])
    return X[:4000], messages["label"][:4000], X[4000:], messages["label"][4000:]


def beside_one_fit():
    for name, (X, y, X_test, y_test) in {"Adult": adult_split(), "hashed SMS": hashed_messages()}.items():
        stream, began = bm.LogisticRegression(), time.perf_counter()
        for rows in np.array_split(np.arange(len(y)), 100):
            stream.partial_fit(X[rows[0] : rows[-1] + 1], y[rows[0] : rows[-1] + 1], classes=np.unique(y))
        each = 10 * (time.perf_counter() - began)
        losses = [log_loss(y_test, fit.predict_proba(X_test)) for fit in (stream, bm.LogisticRegression().fit(X, y))]
        print(f"{name}: log loss {losses[0]:.4f} in 100 batches of {each:.0f} ms, and {losses[1]:.4f} in one fit")


def scale(n_batches=200, size=100_000):
    rng, truth = np.random.default_rng(0), np.linspace(-0.5, 0.5, 10)

    def batch():
        X = rng.standard_normal((size, len(truth)))
        columns = {f"x{number}": column for number, column in enumerate(X.T)}
        return pa.table(columns | {"site": rng.choice(list("abcde"), size), "y": X @ truth > rng.logistic(size=size)})

    with tempfile.TemporaryDirectory() as folder:
        with pq.ParquetWriter(f"{folder}/rows.parquet", batch().schema) as writer:
            for _ in range(n_batches):
                writer.write_table(batch())
        clf, began = bm.LogisticRegression(), time.perf_counter()
        for rows in pq.ParquetFile(f"{folder}/rows.parquet", pre_buffer=False).iter_batches(size):
            clf.partial_fit(rows.drop_columns("y"), rows["y"])
    peak, errors = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, clf.coef_[0, :10] - truth
    worst = np.abs(errors / clf.posterior_.sd["coef"][:10]).max()
    print(f"{n_batches * size:,} rows: {time.perf_counter() - began:.0f} s, peak {peak:.2f} GiB, worst z {worst:.1f}")


if __name__ == "__main__":
    (scale if sys.argv[-1] == "scale" else beside_one_fit)()
