import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy import optimize, special
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import log_loss

import bayesml as bm
from bayesml.data.dataset import read_features
from bayesml.data.table import take_rows
from bayesml.models.naive_bayes import calibration, sample
from bayesml.models.naive_bayes.conjugate import LeftOut
from bayesml.models.naive_bayes.stream import Lesson, PastLoss

FAMILIES = {"visits": "poisson", "flag": "bernoulli", "dose": [1, 3]}
TEXT = [bm.MultinomialNaiveBayes, bm.BurstyNaiveBayes]


def copied_columns(rng, n_rows, share=0.5):
    """Six copies of one informative column, the labels, and the true chance of the second class."""
    y = (rng.random(n_rows) < share).astype(int)
    x = rng.normal(y)
    return np.repeat(x[:, None], 6, 1), y, special.expit(x - 0.5 + special.logit(share))


def posts(rng, n_posts, n_classes):
    """Bursty documents of very different lengths, over words with a long tail."""
    shares = rng.dirichlet(2000 / np.arange(1, 1501) / 8, n_classes)
    y = np.arange(n_posts) % n_classes
    lengths = np.exp(rng.normal(4, 1, n_posts)).astype(int) + 5
    counts = [rng.multinomial(n, rng.dirichlet(100 * shares[k] + 1e-9)) for n, k in zip(lengths, y, strict=True)]
    return sp.csr_array(np.array(counts)), y


@pytest.mark.parametrize(
    ("options", "is_calibrated"),
    [
        ({}, True),
        ({"method": "mcmc"}, True),
        ({"method": "map"}, False),
        ({"method": "mle"}, False),
        ({"prior": bm.Dirichlet(1)}, False),
        ({"calibrate": False}, False),
        ({"prior": bm.Dirichlet(1), "calibrate": True}, True),
        ({"method": "mle", "calibrate": True}, True),
    ],
)
@pytest.mark.parametrize("kind", [bm.NaiveBayes, *TEXT])
def test_what_is_calibrated(kind, options, is_calibrated, documents):
    fitted = kind(**options).fit(documents[0] + np.arange(400)[:, None] % 2, documents[1])
    assert ({"calibration", "temperature"} <= set(fitted.posterior_.diagnostics)) == is_calibrated


@pytest.mark.parametrize("method", ["exact", "map", "mle"])
@pytest.mark.parametrize("kind", ["table", "words"])
def test_a_left_out_score_is_that_of_a_fit_to_the_other_rows(kind, method, mixed, documents):
    if kind == "table":
        X, y, estimator = mixed[0].drop(columns="stamp"), mixed[1], bm.NaiveBayes(bm.Dirichlet(2), families=FAMILIES)
    else:
        X, y, estimator = sp.csr_array(documents[0], dtype=float), documents[1], TEXT[0](bm.Dirichlet(2))
    fitted = estimator.set_params(method=method).fit(X, y)
    whole = fitted.posterior_.representation
    encoded = read_features(X, y, None, labels=True, learn_schema=fitted.model_.likelihood.learn_schema).X
    scores, _ = whole.left_out(LeftOut(whole.read(encoded), y, np.ones(len(y))))
    for row in range(4):
        others = bm.fit(fitted.model_, X, y, method, sample_weight=np.arange(len(y)) != row).representation
        expected = others.log_joint(others.read(take_rows(encoded, np.array([row])))).features
        assert_allclose(scores[row, y[row]], expected[0, y[row]], rtol=1e-9)


def test_the_gradient_and_the_information_are_the_derivatives_of_the_loss(rng):
    """Where each row has every label, weighted by its predicted chance, the information is the Hessian."""
    scores, sizes, y = rng.normal(0, 4, (6, 3)).repeat(3, 0), rng.uniform(1, 9, 6).repeat(3), np.tile(np.arange(3), 6)
    position, past = rng.normal(0, 0.5, 6), PastLoss(*rng.normal(size=(2, 6)), np.eye(6) + 1, 4.0, 9.0)
    loss = calibration._Loss(scores, sizes, y, np.ones(18), Lesson(past, np.ones(3)))
    assert_allclose(loss.evaluate(position)[1], optimize.approx_fprime(position, lambda at: loss.evaluate(at)[0]), 1e-4)
    loss.weights = np.exp(loss._logits(position).log_probabilities[loss.truth])
    hessian = optimize.approx_fprime(position, lambda at: loss.evaluate(at.copy())[1])
    assert_allclose(loss.precision(position), hessian, atol=1e-4)


@pytest.mark.parametrize(("n_rows", "share"), [(3000, 0.5), (50_000, 0.02)])
def test_calibration_undoes_copied_columns(n_rows, share, rng):
    X, y, truth = copied_columns(rng, n_rows, share)
    fitted = bm.NaiveBayes().fit(X, y)
    assert_allclose(fitted.posterior_.diagnostics["temperature"], 6, rtol=0.25)
    assert abs(fitted.predict_proba(X)[:, 1] - truth).mean() < 0.1 * share
    assert_allclose(fitted.predict_proba(np.full((1, 6), np.nan))[0, 1], (y.sum() + 1) / (n_rows + 2))


def test_data_from_the_model_keeps_its_probabilities(rng):
    y = rng.integers(3, size=3000)
    X = rng.normal(rng.normal(0, 0.5, (3, 8))[y])
    found, textbook = (bm.NaiveBayes(calibrate=each).fit(X, y).predict_proba(X) for each in ("auto", False))
    assert abs(found - textbook).mean() < 0.015


def test_intervals_cover_the_true_chance_where_columns_are_copies(rng):
    covered = []
    for _ in range(20):
        X, y, truth = copied_columns(rng, 240)
        lower, upper = bm.NaiveBayes().fit(X[:200], y[:200]).predictive(X[200:]).mean_interval(0.9)
        covered.append((lower[:, 1] < truth[200:]) & (truth[200:] < upper[:, 1]))
    assert 0.85 < np.mean(covered) < 0.99


def test_rare_flags_and_a_rare_class_are_no_worse_than_the_base_rate(rng):
    X = (rng.random((6000, 40)) < np.geomspace(0.002, 0.2, 40)).astype(float).repeat(2, 1)
    y = rng.random(6000) < special.expit(X[:, -1] - 3)
    base = log_loss(y[3000:], np.full(3000, y[:3000].mean()))
    found, textbook = (
        log_loss(y[3000:], bm.NaiveBayes(calibrate=each).fit(X[:3000], y[:3000]).predict_proba(X[3000:])) / base
        for each in ("auto", False)
    )
    assert found < 1.02 < 2 < textbook


@pytest.mark.parametrize("kind", TEXT)
@pytest.mark.parametrize(("n_posts", "n_classes"), [(25, 20), (25, 5), (200, 5)])
@pytest.mark.parametrize("is_tfidf", [False, True])
def test_few_posts_beat_the_base_rate(kind, n_posts, n_classes, is_tfidf, rng):
    X, y = posts(rng, n_posts + 400, n_classes)
    X = TfidfTransformer().fit_transform(X) if is_tfidf else X
    base = -np.log((np.bincount(y[:n_posts]) + 1) / (n_posts + n_classes))[y[n_posts:]].mean()
    found = log_loss(y[n_posts:], kind().fit(X[:n_posts], y[:n_posts]).predict_proba(X[n_posts:]))
    assert found < (0.6 if n_posts > 25 else 1) * base


def test_a_level_that_one_row_holds_is_skipped_when_that_row_is_left_out(rng):
    X, y, _ = copied_columns(rng, 300, 0.2)
    table = pd.DataFrame({"x": X[:, 0], "id": pd.Categorical(np.arange(300))})
    with_ids, without = (bm.NaiveBayes().fit(each, y).model_.likelihood for each in (table, table[["x"]]))
    assert_allclose(with_ids.correction.offsets, without.correction.offsets)


@pytest.mark.parametrize("kind", [bm.NaiveBayes, *TEXT])
def test_weights_equal_copies_in_any_order_where_rows_are_sampled(kind, documents, rng, monkeypatch):
    monkeypatch.setattr(sample, "ROWS", 150)
    (X, y), weights = documents, rng.integers(4, size=400)
    rows = rng.permutation(np.arange(400).repeat(weights))
    assert_allclose(kind().fit(X, y, weights).predict_proba(X), kind().fit(X[rows], y[rows]).predict_proba(X), 1e-6)


@pytest.mark.parametrize("kind", TEXT)
def test_fractional_weights_do_not_give_a_document_away(kind, rng):
    X, y = posts(rng, 500, 5)
    plain, weighted = (
        log_loss(y[100:], kind().fit(X[:100], y[:100], np.full(100, weight)).predict_proba(X[100:]))
        for weight in (1, 2.5)
    )
    assert weighted < 1.3 * plain


def test_coefficients_are_not_calibrated(documents):
    found, textbook = (bm.MultinomialNaiveBayes(calibrate=each).fit(*documents) for each in ("auto", False))
    assert_allclose(np.c_[found.coef_, found.intercept_], np.c_[textbook.coef_, textbook.intercept_])
