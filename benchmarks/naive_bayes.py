"""Multinomial naive Bayes on 17 million nonzeros: the newsgroups' counts, resampled."""

import functools

import numpy as np

from benchmarks.harness import OURS, Job


@functools.cache
def _posts():
    from benchmarks.naive_bayes_quality import newsgroups

    X, y, _, _ = newsgroups("bydate")
    return X, np.unique(y, return_inverse=True)[1]


def corpus(run):
    X, y = _posts()
    rows = np.random.default_rng(run).integers(len(y), size=round(17e6 / X.nnz * len(y)))
    return X[rows], y[rows]


def ours(default=False):
    import bayesml as bm

    return bm.MultinomialNaiveBayes() if default else bm.MultinomialNaiveBayes(bm.Dirichlet(2), method="map")


def theirs(default=False):
    from sklearn.naive_bayes import MultinomialNB

    return MultinomialNB(alpha=1)


def fitting(make):
    estimator = make()
    return lambda data: estimator.fit(*data)


def predicting(make):
    estimator = make().fit(*corpus(100))
    return lambda data: estimator.predict_proba(data[0])


def both(make):
    estimator = make(default=True)
    return lambda data: estimator.fit(*data).predict_proba(data[0])


def accuracy(result, data):
    return result.score(*data) if hasattr(result, "score") else np.mean(result.argmax(1) == data[1])


JOBS = {
    f"naive-bayes-{name}": Job(
        corpus,
        {OURS: functools.partial(task, ours), "scikit-learn": functools.partial(task, theirs)},
        accuracy,
        "training accuracy",
    )
    for name, task in {"fixed-fit": fitting, "fixed-predict": predicting, "default-fit-and-predict": both}.items()
}
