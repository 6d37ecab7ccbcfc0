import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

import bayesml as bm

pytestmark = pytest.mark.filterwarnings("ignore:Epoch")
WEIGHTS = ("last", "averaged", "voted")


def textbook(X, signs, epochs):
    """The weights after every step."""
    w, history = np.zeros(X.shape[1]), []
    for x, sign in list(zip(X, signs, strict=True)) * epochs:
        w = w + sign * x if sign * (w @ x) <= 0 else w
        history.append(w)
    return np.array(history)


def scores_by(weights, history, X):
    return {"last": X @ history[-1], "averaged": X @ history.mean(0), "voted": np.sign(X @ history.T).mean(1)}[weights]


@pytest.fixture
def data(rng):
    X = rng.integers(-3, 4, (700, 4)) * (rng.random((700, 4)) < 0.7) * 1.0  # whole numbers make every tie exact
    return X, np.digitize(X[:, 0] - X[:, 1] * X[:, 2] / 3 + rng.normal(size=700), [-1, 1])


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
def test_it_equals_the_textbook_loop(data, weights, form, monkeypatch):
    monkeypatch.setattr("bayesml.learners.perceptron.linear.BLOCK", 400)
    monkeypatch.setattr("bayesml.learners.perceptron.linear.SPARSE_ROWS", 256)
    X, y = data
    clf, padded = bm.Perceptron(weights, epochs=3, shuffle=False).fit(form(X), y), np.c_[X, np.ones(700)]
    for label in range(3):
        history = textbook(padded, np.where(y == label, 1, -1), 3)
        np.testing.assert_allclose(
            clf.decision_function(form(X))[:, label], scores_by(weights, history, padded), atol=1e-9
        )
        assert clf.mistakes_[label] == 1 + np.diff(history, axis=0).any(1).sum()


def test_a_stream_goes_update_for_update(data):
    X, signs = data[0][:60], np.where(data[1][:60] == 0, 1, -1)
    clf = bm.Perceptron("last", fit_intercept=False)
    found = [clf.partial_fit(X[[row]], signs[[row]], classes=[-1, 1]).coef_[0] for row in range(60)]
    np.testing.assert_array_equal(found, textbook(X, signs, 1))
    with pytest.raises(ValueError, match="new class 5"):
        clf.partial_fit(X[:1], [5])
    np.testing.assert_array_equal(clf.coef_[0], found[-1])


def test_shuffled_epochs_follow_the_seed(data, monkeypatch):
    monkeypatch.setattr("bayesml.learners.perceptron.linear.BLOCK", 400)
    X, y, rng = data[0], data[1] > 0, np.random.default_rng(4)
    order = np.concatenate([rng.permutation(700) for _ in range(3)])
    history = textbook(X[order], 2 * y[order] - 1, 1)
    np.testing.assert_allclose(
        bm.Perceptron(epochs=3, fit_intercept=False, random_state=4).fit(X, y).coef_[0], history.mean(0)
    )


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("kernel", [bm.kernels.Polynomial(2, 1), lambda u, v: (1 + jnp.dot(u, v)) ** 2])
def test_a_kernel_equals_explicit_features(data, weights, kernel):
    X, y = data
    padded = np.c_[X, np.ones(700)]
    explicit = np.einsum("ij,ik->ijk", padded, padded).reshape(700, -1)
    linear = bm.Perceptron(weights, epochs=2, fit_intercept=False).fit(explicit, y)
    dual = bm.KernelPerceptron(kernel, weights, epochs=2).fit(sp.csr_array(X), y)
    np.testing.assert_allclose(dual.decision_function(X), linear.decision_function(explicit), atol=1e-8)
    np.testing.assert_array_equal(dual.epoch_mistakes_, linear.epoch_mistakes_)
    assert 256 < len(dual.support_vectors_) < 700


@pytest.mark.parametrize("kind", [bm.Perceptron, bm.KernelPerceptron])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_batches_equal_one_epoch(data, kind, weights):
    settings = {"kernel": bm.kernels.Polynomial()} if kind is bm.KernelPerceptron else {}
    whole, streamed = (kind(weights=weights, epochs=1, shuffle=False, **settings) for _ in range(2))
    for rows in np.array_split(np.arange(700), 5):
        streamed.partial_fit(data[0][rows], data[1][rows])
    np.testing.assert_allclose(streamed.decision_function(data[0]), whole.fit(*data).decision_function(data[0]))


@given(seed=st.integers(0, 10**6), gap=st.floats(0.02, 1), intercept=st.booleans())
def test_mistakes_stay_within_the_bound(seed, gap, intercept):
    rng = np.random.default_rng(seed)
    X, truth = rng.normal(size=(200, 3)), rng.normal(size=3)
    X = X[np.abs(X @ truth) > gap * np.linalg.norm(truth)]
    y = X @ truth > 0
    clf = bm.Perceptron(fit_intercept=intercept, random_state=seed).fit(X, y)
    tightest, given_one = clf.mistake_bound(X, y), clf.mistake_bound(X, y, [*truth, *[0] * intercept])
    assert clf.mistakes_ <= tightest.bound <= given_one.bound * (1 + 1e-9)
    assert given_one.margin >= gap
    assert clf.score(X, y) == 1


def test_the_found_margin_is_the_widest(rng):
    X = rng.normal(size=(40, 3)) + 1.5
    X, y = np.vstack([X, -X]), np.arange(80) < 40  # symmetric, so the widest separator needs no intercept
    clf = bm.Perceptron(fit_intercept=False).fit(X, y)
    widest = SVC(kernel="linear", C=1e8, tol=1e-9).fit(X, y).coef_
    assert clf.mistake_bound(X, y).margin == pytest.approx(1 / np.linalg.norm(widest), rel=1e-4)
    with pytest.raises(bm.NoEstimateError, match="No hyperplane"):
        clf.mistake_bound(X, np.arange(80) % 2 == 0)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_it_does_not_stop_too_soon(weights):
    clf = bm.Perceptron(weights, shuffle=False).fit([[10], [11]], [0, 1])
    assert len(clf.epoch_mistakes_) == 234
    assert clf.predict([[10], [11]]).tolist() == [0, 1]


def test_unsettled_last_weights_warn():
    with pytest.warns(bm.ConvergenceWarning, match="still made 2 mistakes"):
        bm.Perceptron("last", epochs=5, shuffle=False).fit([[10], [11]], [0, 1])
