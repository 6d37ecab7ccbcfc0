"""Every public call, on inputs of each form and size, beside scikit-learn's nearest. Both keep their defaults.

`python -m benchmarks.calls MODEL` prints all the times of one model.
"""

import io
import json
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn import ensemble, gaussian_process, linear_model, naive_bayes, svm
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import bayesml as bm
from benchmarks.harness import run_apart, seconds, times

SHAPES = {"tiny": (100, 5), "usual": (5000, 20), "ten times": (50_000, 20), "wide": (500, 1000)}
KERNEL_SHAPES = {"tiny": (100, 5), "usual": (400, 10), "wide": (200, 100)}
TEXT = ["text0", "text1", "text2"]
_KERNEL = gaussian_process.kernels.ConstantKernel() * gaussian_process.kernels.Matern(3.0, nu=2.5)

# Ours, and the peer.
MODELS = {
    "logistic": (bm.LogisticRegression(), linear_model.LogisticRegressionCV(scoring="neg_log_loss")),
    "logistic MLE": (bm.LogisticRegression(method="mle"), linear_model.LogisticRegression(alpha=0)),
    "logistic MAP": (bm.LogisticRegression(bm.Normal(0, 1), method="map"), linear_model.LogisticRegression()),
    "logistic MCMC": (bm.LogisticRegression(method="mcmc"), None),
    "logistic VI": (bm.LogisticRegression(method="vi"), None),
    "linear": (bm.LinearRegression(), linear_model.BayesianRidge()),
    "Poisson": (bm.PoissonRegression(bm.Normal(0, 1), method="map"), linear_model.PoissonRegressor(alpha=1e-4)),
    "naive Bayes": (bm.NaiveBayes(), naive_bayes.GaussianNB()),
    "multinomial": (bm.MultinomialNaiveBayes(), naive_bayes.MultinomialNB()),
    "bursty": (bm.BurstyNaiveBayes(), None),
    "perceptron": (bm.Perceptron(), linear_model.SGDClassifier("perceptron", average=True)),
    "kernel perceptron": (bm.KernelPerceptron(), svm.SVC()),
    "process": (
        bm.GaussianProcessRegressor(),
        gaussian_process.GaussianProcessRegressor(_KERNEL + gaussian_process.kernels.WhiteKernel()),
    ),
    "AdaBoost": (bm.AdaBoostClassifier(), ensemble.AdaBoostClassifier()),
    "boosted classes": (bm.GradientBoostingClassifier(), ensemble.HistGradientBoostingClassifier()),
    "boosted numbers": (bm.GradientBoostingRegressor(), ensemble.HistGradientBoostingRegressor()),
    "factorization": (bm.MatrixFactorization(), None),
}


def inputs(model, shape, rng):
    """By form, `X`; and `y`."""
    if model == "factorization":
        ids = rng.integers([shape[0] // 30 + 5, shape[0] // 50 + 5], size=(shape[0], 2))
        return {"array": ids, "frame": pd.DataFrame(ids).astype(str)}, rng.normal(np.sin(ids).prod(1), 0.5)
    takes_counts = isinstance(MODELS[model][0], bm.MultinomialNaiveBayes)
    X = (rng.poisson(1, shape) if takes_counts else rng.exponential(size=shape)) * (rng.random(shape) < 0.3)
    score = (X - 0.3) @ rng.normal(0, shape[1] ** -0.5, shape[1]) + np.sin(2 * X[:, 0]) / 2
    forms = {"array": X, "frame": pd.DataFrame(X).add_prefix("number"), "sparse": sp.csr_array(X)}
    if not takes_counts:
        forms["frame"] = forms["frame"].assign(**{name: rng.choice(list("abcde"), len(X)) for name in TEXT})
    if not MODELS[model][0].__sklearn_tags__().input_tags.sparse:
        del forms["sparse"]
    if is_classifier(MODELS[model][0]):
        return forms, score > rng.logistic(size=len(X)) / 2
    return forms, rng.poisson(np.exp(score / 2)) if model == "Poisson" else rng.normal(score, 0.5)


def our_calls(ours, X, y, row, path):
    yield "fit", lambda: ours.fit(X, y)
    yield "predict", lambda: getattr(ours, "predict_proba", ours.predict)(X)
    yield "predict one row", lambda: getattr(ours, "predict_proba", ours.predict)(row)
    yield "save", lambda: bm.save(ours, path)
    yield "load", lambda: bm.load(path)
    if hasattr(ours, "predictive") and not is_classifier(ours):
        yield "sd", lambda: ours.predictive(X).sd
        yield "interval", lambda: ours.predictive(X).interval()
    if hasattr(ours, "posterior_") and not ours.posterior_.representation.is_point:
        yield "mean_interval", lambda: ours.predictive(X).mean_interval()
        yield "summary", ours.posterior_.summary
        yield "to_arviz", ours.posterior_.to_arviz
    if hasattr(ours, "recommend"):
        yield "recommend", lambda: ours.recommend(np.asarray(X)[:100, 0])
    if getattr(ours, "method", None) in ("map", "exact") and len(y) == 5000:
        yield "compare", lambda: bm.compare({"ours": ours}, X, y)
    if hasattr(ours, "partial_fit") and getattr(ours, "method", "auto") in ("auto", "exact"):
        yield "partial_fit", lambda: ours.partial_fit(X[:100], y[:100])


def their_calls(peer, X, y, row):
    stored, has_text = io.BytesIO(), TEXT[0] in getattr(X, "columns", ())
    if has_text:
        encoder = make_column_transformer((OneHotEncoder(), TEXT), remainder="passthrough", sparse_threshold=0)
        peer = make_pipeline(encoder, peer)
    if sp.issparse(X) and not peer.__sklearn_tags__().input_tags.sparse:
        return
    predict = getattr(peer, "predict_proba", peer.predict)
    yield "fit", lambda: peer.fit(X, y)
    yield "predict", lambda: predict(X)
    yield "predict one row", lambda: predict(row)
    yield "save", lambda: pickle.dump(peer, stored)
    yield "load", lambda: pickle.loads(stored.getvalue())
    if isinstance(peer, linear_model.BayesianRidge | gaussian_process.GaussianProcessRegressor):
        yield "sd", lambda: peer.predict(X, return_std=True)
    if len(y) == 5000 and type(peer) in (linear_model.LogisticRegression, naive_bayes.GaussianNB):
        yield "compare", lambda: cross_validate(peer, X, y, scoring=["neg_log_loss", "accuracy"])
    if hasattr(peer, "partial_fit"):
        yield "partial_fit", lambda: peer.partial_fit(X[:100], y[:100])


def cold_and_warm(calls):
    """Cold is the first call on that input. Calls on a fit that does not exist are left out."""
    found = {}
    for name, call in calls:
        try:
            cold = seconds(call)
        except bm.NoEstimateError:
            break
        found[name] = cold, min(seconds(call) for _ in range(1 if cold > 0.3 else 3))
    return found


def survey(model, folder):
    ours, peer = MODELS[model]
    is_costly = model in ("process", "kernel perceptron", "logistic VI")
    for size, shape in (KERNEL_SHAPES if is_costly else SHAPES).items():
        if size == "wide" and model in ("logistic MCMC", "factorization"):
            continue
        forms, y = inputs(model, shape, np.random.default_rng(0))
        for form, X in forms.items():
            own = cold_and_warm(our_calls(clone(ours), X, y, X[:1], Path(folder, "model")))
            theirs = cold_and_warm(their_calls(clone(peer), X, y, X[:1])) if peer is not None and own else {}
            for call, (cold, warm) in own.items():
                yield [model, call, f"{size} {form}", cold, warm, theirs.get(call, [None])[-1]]


def widest_gaps(records, count=15):
    """The worst input of each call, ranked by the time lost."""
    table = pd.DataFrame(records, columns=["model", "call", "input", "cold", "warm", "peer"]).dropna()
    worst = table.assign(lost=table["warm"] - table["peer"]).sort_values("lost", ascending=False)
    for row in worst.drop_duplicates(["model", "call"])[:count].itertuples():
        spent = {"cold, ms": row.cold, "warm, ms": row.warm, "peer, ms": row.peer}
        cells = {title: f"{1e3 * value:.0f}" for title, value in spent.items()}
        yield {"model": row.model, "call": row.call, "input": row.input, **cells, "ratio": times(row.peer / row.warm)}


def importing(module):
    return seconds(lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            records = list(survey(sys.argv[1], folder))
        print(pd.DataFrame(records, columns=["", "call", "input", "cold, s", "warm, s", "peer, s"]).to_string())
        print(json.dumps(records))
    else:
        records = [
            record for model, (_, peer) in MODELS.items() if peer is not None for record in run_apart("calls", model)
        ]
        records.append(["", "import", "", *map(importing, ("bayesml", "bayesml", "sklearn.linear_model"))])
        print(json.dumps(list(widest_gaps(records))))
