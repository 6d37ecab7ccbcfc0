import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import naive_bayes

import bayesml as bm
from benchmarks.naive_bayes_quality import accuracy_and_loss, adult_split, newsgroups

FAMILIES = {"visits": "poisson", "flag": "bernoulli", "dose": [1, 3]}


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_known_answers_for_words(form):
    def first_class(counts, document, prior, method):
        return (
            bm.MultinomialNaiveBayes(prior, method=method)
            .fit(form(counts), [0, 1])
            .predict_proba(form([document]))[0, 0]
        )

    cases = [
        ("auto", "mle", 1),
        (bm.Dirichlet(1), "map", 1),
        (bm.Dirichlet(2), "map", 16 / 17),
        (bm.Dirichlet(1), "exact", 10 / 11),
    ]
    for prior, method, expected in cases:
        assert_allclose(first_class([[3, 0], [0, 3]], [2, 0], prior, method), expected)
    assert first_class([[2, 0], [0, 3]], [1, 0], "auto", "mle") == 1
    with pytest.warns(bm.ConvergenceWarning, match="1 of 1 rows") as caught:
        assert_allclose(first_class([[2, 0], [0, 3]], [1, 1], "auto", "mle"), 3 / 5)
    assert len(caught) == 1


@pytest.mark.parametrize(("method", "share"), [("exact", 3 / 5), ("map", 2 / 3), ("mle", 2 / 3)])
def test_known_answers_for_tables(method, share):
    model = bm.NaiveBayes(method=method)
    assert_allclose(model.fit({"x": list("aab")}, [0, 0, 1]).predict_proba({"x": ["c"]})[0, 0], share)
    found = []
    for unit in (1e-9, 1, 1e9):
        model.fit(np.column_stack([[0, 0.2, 1, 1.2], unit * np.array([-1, 1, -1, 1])]), [0, 0, 1, 1])
        found.append(model.predict_log_proba([[0.1, 0]]))
        assert_allclose(model.predict_proba([[np.nan, np.nan]]), 0.5)
    assert_allclose(found, [found[1]] * 3, atol=1e-9)


def test_a_later_batch_brings_a_class_and_a_level():
    stream = (
        bm.NaiveBayes(calibrate=False).partial_fit({"x": list("qqr")}, list("aab")).partial_fit({"x": ["p"]}, ["c"])
    )
    whole, rows = bm.NaiveBayes(calibrate=False).fit({"x": list("qqrp")}, list("aabc")), {"x": list("pqr")}
    assert stream.classes_.tolist() == list("abc")
    assert_allclose(stream.predict_proba(rows), whole.predict_proba(rows))


def test_a_column_that_starts_blank_takes_its_type_later(rng):
    y = np.arange(40) % 2
    later = pd.DataFrame({"x": rng.normal(y), "text": np.where(y, "a", "b"), "number": rng.normal(y)})
    first = later.assign(text=np.nan, number=None)
    whole = bm.NaiveBayes(calibrate=False).fit(pd.concat([first, later]), np.tile(y, 2))
    stream = bm.NaiveBayes(calibrate=False).partial_fit(first, y).partial_fit(later, y)
    assert_allclose(stream.predict_proba(later), whole.predict_proba(later))
    assert bm.NaiveBayes().partial_fit(first, y).partial_fit(later, y).score(later, y) == 1


@pytest.mark.parametrize("alpha", [0.01, 1])
def test_map_equals_scikit_learn(alpha, rng):
    X = sp.random_array((3000, 500), density=0.1, format="csr", rng=rng)
    y = rng.integers(4, size=3000)
    weights = rng.random(3000)
    ours = bm.MultinomialNaiveBayes(bm.Dirichlet(1 + alpha), method="map").fit(X, y, weights)
    theirs = naive_bayes.MultinomialNB(alpha=alpha).fit(X, y, weights)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    assert_allclose(special.softmax(X @ ours.coef_.T + ours.intercept_, 1), theirs.predict_proba(X), atol=1e-9)


def test_gaussian_mle_equals_scikit_learn(rng):
    X, y = rng.normal(size=(100, 3)), rng.integers(3, size=100)
    assert_allclose(
        bm.NaiveBayes(method="mle").fit(X, y).predict_proba(X),
        naive_bayes.GaussianNB(var_smoothing=0).fit(X, y).predict_proba(X),
    )


def test_exact_prediction_is_the_dirichlet_multinomial(documents):
    X, y = documents
    fitted = bm.MultinomialNaiveBayes(bm.Dirichlet(0.3)).fit(X, y)
    scores = [
        stats.dirichlet_multinomial.logpmf(X, X[y == k].sum(0) + 0.3, X.sum(1)) + np.log(np.sum(y == k) + 1)
        for k in range(3)
    ]
    assert_allclose(fitted.predict_proba(X), special.softmax(np.transpose(scores), 1), atol=1e-10)
    assert_allclose(fitted.predict_proba(X[5:6]), fitted.predict_proba(X)[5:6], atol=1e-12)


def test_the_learned_concentration_has_the_greatest_evidence(documents):
    learned = bm.MultinomialNaiveBayes().fit(*documents)
    alpha = learned.model_.prior["words"].concentration
    for other in (alpha / 1.1, alpha * 1.1):
        assert (
            bm.MultinomialNaiveBayes(bm.Dirichlet(other)).fit(*documents).posterior_.log_evidence
            < learned.posterior_.log_evidence
        )
    assert_allclose(
        bm.MultinomialNaiveBayes(method="map").fit(*documents).model_.prior["words"].concentration, 1 + alpha
    )


def test_the_evidence_is_the_product_of_predictions(rng):
    X, y = pd.DataFrame({"x": rng.normal(size=6), "n": rng.poisson(2, 6), "c": list("aabbab")}), np.arange(6) % 2
    fitted = bm.NaiveBayes(bm.Dirichlet(1), families={"n": "poisson"}).fit(X, y)
    prior, expected = fitted.model_.prior, special.betaln(4, 4)
    for _, rows in X.groupby(y):
        shape, rate = prior["variance"].concentration, prior["variance"].rate[0]
        scale = rate / shape * (np.eye(3) + 1 / prior["mean"].strength)
        expected += stats.multivariate_t.logpdf(rows["x"], np.full(3, prior["mean"].loc[0]), scale, 2 * shape)
        shape, rate = prior["rate"].concentration, prior["rate"].rate[0]
        expected += stats.nbinom.logpmf(
            rows["n"], shape + rows["n"].cumsum() - rows["n"], 1 - 1 / (rate + np.arange(1, 4))
        ).sum()
        expected += special.betaln(1 + sum(rows["c"] == "a"), 1 + sum(rows["c"] == "b"))
    assert_allclose(fitted.posterior_.log_evidence, expected)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_a_declared_generative_model(form):
    model = bm.Model(
        {"share": bm.Dirichlet(1, shape="classes"), "words": bm.Dirichlet(2, shape=("classes", "features"))},
        lambda p, X: bm.Generative(label=bm.Categorical(p["share"]), features=bm.BagOfWords(p["words"])),
    )
    assert_allclose(
        bm.Classifier(model, "map").fit(form([[3, 0], [0, 3]]), ["a", "b"]).predict_proba(form([[2, 0]]))[0, 0], 16 / 17
    )


@pytest.mark.parametrize("alpha", [0.1, 1])
def test_error_bars_agree_with_draws_from_the_updated_posteriors(alpha, rng):
    counts, document = np.array([[6, 2, 1, 0], [2, 3, 0, 4]]), np.array([2, 1, 0, 1])
    predictive = bm.MultinomialNaiveBayes(bm.Dirichlet(alpha)).fit(counts, [0, 1]).predictive([document])
    is_own = np.eye(2)[rng.choice(2, 100_000, p=predictive.mean[0])]
    words = rng.gamma(counts + alpha + is_own[..., None] * document)
    joint = rng.gamma(2 + is_own) * np.prod((words / words.sum(-1, keepdims=True)) ** document, -1)
    drawn = joint[:, 0] / joint.sum(1)
    assert_allclose([predictive.mean[0, 0], predictive.mean_sd[0, 0]], [drawn.mean(), drawn.std()], atol=0.01)
    assert_allclose(np.array(predictive.mean_interval(0.8))[:, 0, 0], np.quantile(drawn, [0.1, 0.9]), atol=0.02)
    assert_allclose(predictive.sample(20_000).mean(), predictive.mean[0, 1], atol=0.015)


@given(cuts=st.sets(st.integers(1, 59), max_size=4), method=st.sampled_from(["exact", "map"]))
def test_any_split_into_batches_equals_one_fit(cuts, method):
    rng = np.random.default_rng(0)
    y, words = np.sort(rng.integers(3, size=60))[::-1], rng.poisson(1, (60, 5))
    table = pd.DataFrame(
        {"visits": words[:, 0], "flag": words[:, 1] > 0, "dose": words[:, 2], "word": [f"w{n}" for n in words[:, 3]]}
    )
    table["stamp"] = np.where(rng.random(60) < 0.3, np.nan, rng.normal(1e9 + y))
    makers = [
        (lambda: bm.NaiveBayes(families=FAMILIES, method=method, calibrate=False), table),
        (lambda: bm.MultinomialNaiveBayes(method=method, calibrate=False), words),
    ]
    for make, X in [*makers, (lambda: bm.BurstyNaiveBayes(method=method, calibrate=False), words)]:
        stream = make()
        for rows in np.split(np.arange(60), sorted(cuts)):
            stream.partial_fit(X[rows[0] : rows[-1] + 1], y[rows])
        assert_allclose(stream.predict_proba(X), make().fit(X, y).predict_proba(X), atol=1e-5)


def test_mcmc_gives_independent_draws_and_keeps_the_closed_form():
    X, y = np.array([[6, 2], [1, 4]]), [0, 1]
    fitted = bm.MultinomialNaiveBayes(bm.Dirichlet(1), method=bm.inference.MCMC(draws=700, chains=3))
    posterior = fitted.fit(X, y).partial_fit(X, y).posterior_
    assert (posterior.method, posterior.draws["words"].shape) == ("mcmc", (3, 700, 2, 2))
    assert posterior.diagnostics["converged"]
    assert stats.kstest(posterior.draws["words"][..., 0, 0].ravel(), stats.beta(13, 5).cdf).pvalue > 0.01
    assert_allclose(fitted.predict_proba([[1, 0]])[0, 0], 13 / 18 / (13 / 18 + 3 / 12))
    assert_allclose(fitted.coef_, np.log([[3 / 12 / (13 / 18), 9 / 12 / (5 / 18)]]))
    assert fitted.top_features(1)["feature"].tolist() == ["x0", "x1"]
    with pytest.raises(ValueError, match="Ask for fewer"):
        bm.MultinomialNaiveBayes(method=bm.inference.MCMC(draws=10**11)).fit(X, y)


def test_top_features(mixed):
    top = (
        bm.MultinomialNaiveBayes(bm.Dirichlet(1))
        .fit([[60, 1, 40], [5, 0, 95]], ["a", "b"])
        .top_features(1, feature_names=list("xyz"))
    )
    assert top["feature"].tolist() == ["x", "z"]
    ratios = np.log(stats.beta(61, 43).rvs(50_000, 0) / stats.beta(6, 97).rvs(50_000, 1))
    assert_allclose(top.iloc[0, 2:].tolist(), np.quantile(ratios, [0.5, 0.05, 0.95]), atol=0.08)
    assert "age" in bm.NaiveBayes(families=FAMILIES).fit(*mixed).top_features(3)["feature"].tolist()


def test_the_linear_view_of_a_table(mixed):
    X, y = mixed[0][["city", "visits"]].dropna(), mixed[1]
    fitted = bm.NaiveBayes(families={"visits": "poisson"}, method="map").fit(X, y[X.index] > 0)
    features = np.column_stack([pd.get_dummies(X["city"]), X["visits"]]).astype(float)
    assert_allclose(special.expit(features @ fitted.coef_[0] + fitted.intercept_), fitted.predict_proba(X)[:, 1])
    assert not hasattr(bm.NaiveBayes().fit(*mixed), "coef_")


@pytest.mark.parametrize(
    ("estimator", "X", "message"),
    [
        (bm.MultinomialNaiveBayes(), [[1, 0], [0, -1]], "column 1 is in row 1"),
        (bm.BurstyNaiveBayes(), sp.csr_array([[1, np.nan], [0, 1]]), "Column 1 of X is blank .* row 0"),
        (bm.MultinomialNaiveBayes(), ["some text", "more"], "CountVectorizer"),
        (bm.MultinomialNaiveBayes(bm.Dirichlet(0.5), method="map"), [[1, 0], [0, 1]], r"Dirichlet\(1 \+ α\)"),
        (bm.NaiveBayes(calibrate="yes"), [[1.0], [2.0]], "calibrate must be"),
        (bm.NaiveBayes(method="mle"), [[1.0], [2.0]], "variance there is zero"),
        (bm.NaiveBayes(families={0: "poisson"}), [[1], [0.5]], "row 1 is 0.5"),
        (bm.NaiveBayes(families="bernoulli"), [[1], [2]], "it has 2"),
        (bm.NaiveBayes(families={"z": "binned"}), {"x": [1, 2]}, "families names 'z'"),
        (bm.NaiveBayes(), {"x": [1, np.inf]}, "infinite in row 1"),
    ],
)
def test_bad_input_is_named(estimator, X, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, [0, 1])


def test_newsgroups(real_data):
    accuracy, loss = accuracy_and_loss(bm.BurstyNaiveBayes(), *newsgroups("bydate"))
    assert accuracy >= 0.837
    assert loss < 0.618
    assert (
        round(accuracy_and_loss(bm.MultinomialNaiveBayes(), *newsgroups("original_19997", pruned=True))[0], 2) >= 0.89
    )


def test_adult(real_data):
    data, amounts = adult_split(), dict.fromkeys(["capital_gain", "capital_loss"], "categorical")
    assert 1 - accuracy_and_loss(bm.NaiveBayes(), *data)[0] <= 0.171
    assert 1 - accuracy_and_loss(bm.NaiveBayes(families=amounts), *data)[0] <= 0.1612
