import dataclasses
import gc
import pickle
import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import bayesml as bm
from bayesml.models.naive_bayes.stream import PastLoss

KINDS = [bm.NaiveBayes, bm.MultinomialNaiveBayes, bm.BurstyNaiveBayes]


def dependent(kind, rng, n_rows, shares=(0.5, 0.3, 0.2)):
    """Rows in which every number or word comes five times, and their labels."""
    y = rng.choice(len(shares), n_rows, p=shares)
    if kind is bm.NaiveBayes:
        return rng.normal(np.eye(3)[y]).repeat(5, 1), y
    return sp.csr_array(rng.poisson(0.2 + 0.2 * (np.arange(30) % 3 == y[:, None])).repeat(5, 1)), y


def streamed(estimator, X, y, rows, n_batches):
    for batch in np.array_split(rows, n_batches):
        estimator.partial_fit(X[batch], y[batch])
    return estimator


def assert_near_one_fit(stream, X, y, n_rows, slack):
    """On the rows after the first `n_rows`, where the textbook's answer is far off."""
    fits = [type(stream)(calibrate=each).fit(X[:n_rows], y[:n_rows]) for each in ("auto", False)]
    X, y = X[n_rows:], y[n_rows:]
    found, best, textbook = (log_loss(y, each.predict_proba(X)) for each in (stream, *fits))
    assert found < best + slack < textbook - 0.2
    assert stream.score(X, y) > fits[0].score(X, y) - slack


@pytest.mark.parametrize("kind", KINDS)
def test_one_batch_is_one_fit(kind, rng):
    X, y = dependent(kind, rng, 200)
    assert_allclose(kind().partial_fit(X, y).predict_proba(X), kind().fit(X, y).predict_proba(X))


@pytest.mark.parametrize(("n_rows", "n_batches"), [(1000, 10), (300, 300)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_stream_ends_near_one_fit(kind, n_rows, n_batches, rng):
    X, y = dependent(kind, rng, n_rows + 3000)
    assert_near_one_fit(streamed(kind(), X, y, np.arange(n_rows), n_batches), X, y, n_rows, 0.02)


@pytest.mark.parametrize(("n_batches", "shares"), [(10, (0.5, 0.3, 0.2)), (50, (0.5, 0.3, 0.2)), (200, (0.9, 0.1))])
@pytest.mark.parametrize("kind", [bm.NaiveBayes, bm.BurstyNaiveBayes])
def test_a_stream_sorted_by_class_ends_near_one_fit(kind, n_batches, shares, rng):
    """It starts with one class, and each new one sorts before those that are known."""
    X, y = dependent(kind, rng, 4000, shares)
    assert_near_one_fit(streamed(kind(), X, y, np.argsort(-y[:1000], kind="stable"), n_batches), X, y, 1000, 0.04)


@pytest.mark.parametrize("n_first", [6, 990])
def test_batches_may_follow_a_fit(n_first, rng):
    X, y = dependent(bm.NaiveBayes, rng, 4000)
    stream = streamed(bm.NaiveBayes().fit(X[:n_first], y[:n_first]), X, y, np.arange(n_first, 1000), 10)
    assert_near_one_fit(stream, X, y, 1000, 0.01)


def test_a_new_class_and_level_leave_what_was_learned(rng):
    X, y = dependent(bm.NaiveBayes, rng, 1000)
    table = pd.DataFrame(X).assign(city=rng.choice(["b", "c"], 1000)).rename(columns=str)
    fitted = bm.NaiveBayes().fit(table, y)
    before = fitted.predict_proba(table)
    after = fitted.partial_fit(table[:3].assign(city="a"), [-1] * 3).predict_proba(table)[:, 1:]
    assert abs(after / after.sum(1, keepdims=True) - before).mean() < 0.02


def test_a_temperature_alone_holds_until_the_batches_know_more(rng, monkeypatch):
    X, y = dependent(bm.NaiveBayes, rng, 4000)
    fitted = bm.NaiveBayes().fit(X[:500], y[:500])
    closed_form = fitted.posterior_.representation
    state = dataclasses.replace(closed_form.state, past_loss=None)
    with monkeypatch.context() as patch:
        old = dataclasses.replace(closed_form, state=state, temperature=5.0, correction=None)
        patch.setattr(bm.NaiveBayes, "_closed_form", old)
        fitted.partial_fit(X[500:501], y[500:501])
    assert (fitted.model_.likelihood.temperature, fitted.model_.likelihood.correction) == (5.0, None)
    assert_near_one_fit(streamed(fitted, X, y, np.arange(501, 1000), 10), X, y, 1000, 0.02)
    assert fitted.model_.likelihood.correction is not None


def longest_axis(root):
    """Of any array or container that can be reached from `root`, caches included, but not by way of code."""
    found, pending, longest = {}, [root], 0
    while pending:
        each = pending.pop()
        if id(each) in found or isinstance(each, type | types.ModuleType | types.FunctionType):
            continue
        found[id(each)] = each
        if isinstance(each, np.ndarray):
            longest = max((longest, *each.shape))
            pending.append(each.base)
        elif isinstance(each, list | tuple | set | dict):
            longest = max(longest, len(each))
        pending += gc.get_referents(each)
    return longest


@pytest.mark.parametrize("n_batches", [1, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_a_fitted_estimator_does_not_grow_with_its_rows(kind, n_batches, rng):
    """Only the bursty model's tally of lengths gains a few entries."""
    X, y = dependent(kind, rng, 3000)
    few, many = (streamed(kind(), X, y, np.arange(n), n_batches) for n in (200, 3000))
    assert len(pickle.dumps(many)) - len(pickle.dumps(few)) < 400
    assert longest_axis(many) < 3000 / n_batches <= longest_axis([many, y])


def test_a_drift_adds_to_the_offsets_variance_and_keeps_the_optimum(rng):
    root, variances = rng.normal(size=(5, 9)), np.array([0.3, 2.0])
    before = PastLoss(*rng.normal(size=(2, 5)), root @ root.T, 4.0, 9.0)
    after = before.drifted(variances)
    assert_allclose(np.linalg.inv(after.information), np.linalg.inv(before.information) + np.diag([0, 0, 0, 0.3, 2]))
    assert_allclose(*(np.linalg.solve(each.information, each.gradient) for each in (before, after)))
