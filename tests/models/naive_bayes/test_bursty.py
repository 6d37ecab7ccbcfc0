import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.feature_extraction.text import CountVectorizer

import bayesml as bm
from benchmarks.datasets import path_of


def simulated(rng, shares, concentration, n_documents):
    """Documents from the declared model."""
    y = np.arange(n_documents) % len(shares)
    return np.array([rng.multinomial(rng.integers(20, 80), rng.dirichlet(concentration * shares[k])) for k in y]), y


def test_the_approximation_is_the_documented_formula(rng):
    X, y = simulated(rng, rng.dirichlet(np.ones(12), 2), 5, 30)
    fitted = bm.BurstyNaiveBayes(bm.Dirichlet(0.7), calibrate=False).fit(X, y)
    present, concentration = X > 0, fitted.model_.prior["concentration"]
    weighted = present / np.sqrt(present.sum(1, keepdims=True))
    scores = []
    for k in range(2):
        posterior = 0.7 + weighted[y == k].sum(0) * present.sum() / weighted.sum()
        first = stats.dirichlet_multinomial.logpmf(present * 1, posterior, present.sum(1))
        repeats = special.poch(concentration * posterior / posterior.sum() + 1, np.maximum(X - 1, 0))
        scores.append(first + np.log(repeats).sum(1))
    assert_allclose(fitted.predict_proba(X), special.softmax(np.transpose(scores), 1), atol=1e-10)


def test_the_approximation_recovers_the_truth_where_words_are_rare(rng):
    """Here s·θ averages 0.1. Counting noise alone gives a total variation of about 0.04, and the bias adds less."""
    shares = rng.dirichlet(np.full(300, 2.0), 2)
    X, y = simulated(rng, shares, 30, 2000)
    fitted = bm.BurstyNaiveBayes(calibrate=False).fit(X, y)
    assert (abs(fitted.posterior_.estimate["words"] - shares).sum(1) / 2 < 0.06).all()
    assert_allclose(fitted.model_.prior["concentration"], 30, rtol=0.2)
    X, y = simulated(rng, shares, 30, 300)
    truth = np.transpose([stats.dirichlet_multinomial.logpmf(X, 30 * row, X.sum(1)) for row in shares])
    assert abs(fitted.predict_proba(X) - special.softmax(truth, 1)).mean() < 0.01


@pytest.mark.parametrize(("method", "reported"), [("exact", "approximate"), ("map", "map"), ("mcmc", "mcmc")])
def test_the_estimator_names_its_approximation(method, reported):
    posterior = bm.BurstyNaiveBayes(method=method).fit([[3, 1], [2, 0], [0, 3], [1, 2]], list("aabb")).posterior_
    assert (posterior.method, posterior.log_evidence) == (reported, None)
    assert "approximation" in posterior.diagnostics


def test_on_short_texts_with_a_rare_class_it_is_as_accurate_as_plain_naive_bayes(real_data):
    messages = pd.read_json(path_of("sms_spam/sms.jsonl.gz"), lines=True)
    vectorizer, y = CountVectorizer().fit(messages["text"][:500]), messages["label"]
    X = vectorizer.transform(messages["text"])
    bursty, *plain = (
        estimator.fit(X[:500], y[:500]).score(X[500:], y[500:])
        for estimator in (bm.BurstyNaiveBayes(), bm.MultinomialNaiveBayes(), bm.MultinomialNaiveBayes(calibrate=False))
    )
    assert bursty >= max(plain)


def test_the_declared_model_has_its_true_mode(rng):
    X, y = simulated(rng, np.array([[0.8, 0.2], [0.4, 0.6]]), 4, 20)
    model = bm.BurstyNaiveBayes(bm.Dirichlet(2)).fit(X, y).model_
    concentration, own = model.prior["concentration"], X[y == 0]

    def loss(share):
        log_likelihood = stats.betabinom.logpmf(
            own[:, 0], own.sum(1), concentration * share, concentration * (1 - share)
        )
        return -log_likelihood.sum() - stats.beta.logpdf(share, 2, 2)

    posterior = bm.fit(model, X, y, "map")
    assert "approximation" not in posterior.diagnostics
    assert_allclose(posterior.estimate["words"][0, 0], optimize.minimize_scalar(loss, bounds=(0, 1)).x, atol=1e-4)
