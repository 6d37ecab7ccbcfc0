import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import targets
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import linear_model, metrics, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import bayesml as bm
from bayesml.models.linear import estimators as linear
from benchmarks.held_out import german_credit


@pytest.fixture
def labelled(table, rng):
    return table[0], np.array(["no", "yes"])[targets("logistic", table[1], rng)]


def test_scores_equal_a_plain_loop(labelled):
    X, y = labelled
    result = bm.compare(bm.LogisticRegression(), X, y, ["mle", "laplace"], random_state=3)
    folds = list(model_selection.StratifiedKFold(5, shuffle=True, random_state=3).split(X, y))
    for row in result.folds.itertuples():
        train, test = folds[row.fold]
        fitted = bm.LogisticRegression(method=row.method).fit(X.loc[train], y[train])
        assert_allclose(row.log_loss, metrics.log_loss(y[test], fitted.predict_proba(X.loc[test])), rtol=1e-7)
        assert row.accuracy == fitted.score(X.loc[test], y[test])
    differences = np.subtract(
        *(result.folds.query("method == @name")["log_loss"].to_numpy() for name in ["laplace", "mle"])
    )
    assert_allclose(
        result.table.loc[1, ["log_loss_diff", "log_loss_diff_se"]].tolist(),
        [differences.mean(), stats.sem(differences)],
    )


def test_no_held_out_row_reaches_a_fit(monkeypatch, rng):
    """A row's first feature is its number. The scaler and the learned prior must see training rows alone."""
    X, y, seen = np.column_stack([np.arange(120.0), rng.normal(size=120)]), rng.integers(2, size=120), []

    class Spy(StandardScaler):
        def fit(self, X, y=None):
            seen.append(X[:, 0].copy())
            return super().fit(X, y)

    def declare(family, data, *arguments, **settings):
        seen.append(data.X[:, 0].copy())
        return declare_linear(family, data, *arguments, **settings)

    declare_linear, groups = linear.declare_linear, np.arange(120) // 6
    monkeypatch.setattr(linear, "declare_linear", declare)
    pipeline = make_pipeline(Spy(with_mean=False, with_std=False), bm.LogisticRegression())
    result = bm.compare(pipeline, X, y, ["map", "laplace"], [20, 60], cv=3, groups=groups)
    for split, rows in zip([split for split in result.splits for _ in range(4)], seen, strict=True):
        assert np.array_equal(rows, split.train)
        assert len(rows) == split.train_size
        assert not set(groups[split.train]) & set(groups[split.test])
    assert all(
        set(small.train) < set(large.train) for small, large in zip(result.splits[:3], result.splits[3:], strict=True)
    )


def test_missing_estimates_and_infinite_losses_are_shown(labelled):
    X, y = labelled[0][["age", "dose"]], labelled[1]
    arms = {
        "<b>$mle$": bm.LogisticRegression(method="mle"),
        "tree": DecisionTreeClassifier(random_state=0),
        "hard": linear_model.Perceptron(),
    }
    result = bm.compare(arms, X, y, train_sizes=[3, 200])
    table = result.table.set_index(["method", "train_size"])
    assert table.loc[("<b>$mle$", 3), ["folds", "no_estimate"]].tolist() == [0, 5]
    assert table.loc[("tree", 200), "log_loss"] == np.inf
    assert table.loc[("tree", 200), "infinite_rows"] == round(300 * (1 - table.loc[("tree", 200), "accuracy"]))
    assert table.loc[("tree", 3), "paired"] == 0
    assert "no estimate in 5 of 5 folds" in repr(result)
    assert "<b>" not in result._repr_html_()
    ax = result.plot()
    assert "no estimate\n5 of 5 folds" in [text.get_text() for text in ax.texts]
    assert ax.get_legend().get_texts()[0].get_text() == r"<b>\$mle\$"


def test_declared_models_and_other_regressors(table, rng):
    X, y = table[0][["dose"]], rng.normal(table[1])
    model = bm.Model(
        {"w": bm.Normal(shape=2), "s": bm.HalfNormal(2)},
        lambda p, X: bm.Normal(p["w"][0] + p["w"][1] * X["dose"], p["s"]),
    )
    cv = model_selection.KFold(3)
    result = bm.compare(
        model,
        X,
        y,
        {"ours": "mle", "ols": linear_model.LinearRegression(), "ridge": linear_model.BayesianRidge()},
        cv=cv,
    )
    table = result.table.set_index("method")
    assert abs(table.loc["ols", "rmse_diff"]) < 1e-9
    assert abs(table.loc["ridge", "log_loss_diff"]) < 0.01
    assert 0.85 < table.loc["ours", "coverage"] < 0.95
    coin = bm.Model({"p": bm.Beta(1, 1)}, lambda p, X: bm.Bernoulli(p["p"]))
    assert "accuracy" in bm.compare(coin, X, y > 0, ["map"], cv=cv).folds


def test_german_credit(real_data):
    X, y, _ = german_credit()
    numeric = bm.compare(
        bm.LogisticRegression(), X.select_dtypes("number"), y, ["mle", "map"], [50, 100, 200, 800]
    ).table
    differences = numeric.query("method == 'map'")["log_loss_diff"].to_numpy()
    assert (differences[:3] < 0).all()
    assert abs(differences[3]) < 0.005
    assert bm.compare(bm.LogisticRegression(), X, y, ["mle"], [50, 100]).table["no_estimate"].tolist() == [5, 5]


def test_the_prior_path_ends_at_the_mle(rng):
    X = rng.normal(size=(80, 3))
    y = rng.normal(X[:, 0])
    path = bm.prior_path(bm.LinearRegression(bm.Normal(0, 1), noise=1, fit_intercept=False), X, y, [1e-4, 0.5, 1e4])
    assert_allclose(path.estimates.loc[0.5], np.linalg.solve(X.T @ X + 4 * np.eye(3), X.T @ y))
    assert_allclose(path.estimates.loc[1e4], path.estimates.loc[np.inf], rtol=1e-6)
    assert_allclose(
        path.table.loc[0.5, "log_evidence"], stats.multivariate_normal(cov=X @ X.T / 4 + np.eye(80)).logpdf(y)
    )
    assert path.table["log_loss"].idxmax() == 1e-4
    separable = bm.prior_path(bm.LogisticRegression(), X, X[:, 0] > 0, [0.1, 10])
    assert separable.estimates.loc[np.inf].isna().all()
    assert separable.plot().get_xticklabels()[-1].get_text() == "no MLE"


def test_prior_predictive():
    model = bm.Model(
        {"s": bm.HalfNormal(2), "w": lambda p: bm.Normal(1, p["s"])}, lambda p, x: bm.Normal(p["w"] * x, 1)
    )
    predictive = bm.checks.prior_predictive(model, [0.0, 3.0])
    assert_allclose(predictive.sd, [1, 37**0.5], rtol=0.1)
    assert_allclose(predictive.sample(2000).mean(0), [0, 3], atol=0.4)
    with pytest.raises(ValueError, match="improper"):
        bm.checks.prior_predictive(bm.Model({"w": bm.Flat()}, model.likelihood), [1.0])


def test_checks_tell_a_right_model_from_a_wrong_one(rng):
    X = rng.normal(size=(2400, 1))
    right = rng.poisson(np.exp(2 + X[:, 0] / 4))
    wrong = rng.poisson(np.exp(2 + X[:, 0] / 4) * rng.exponential(size=2400))
    for y, is_right in ((right, True), (wrong, False)):
        fitted = bm.PoissonRegression(dispersion=0).fit(X[:400], y[:400])
        assert (0.01 < bm.checks.posterior_predictive(fitted, X[:400], y[:400]).loc["sd", "p"] < 0.99) == is_right
        assert (bm.checks.coverage(fitted, X[400:], y[400:], [0.9])["observed"][0] > 0.88) == is_right
    y = targets("logistic", X[:, 0], rng)
    for prior, is_right in (("auto", True), (bm.Normal(4, 0.01), False)):
        bins = bm.checks.reliability(bm.LogisticRegression(prior).fit(X[:400], y[:400]), X[400:], y[400:], bins=4)
        assert (np.abs(bins["predicted"] - bins["observed"]).max() < 0.08) == is_right


def test_loo_equals_refitting(rng):
    X = rng.normal(size=(40, 2))
    y, estimator = rng.normal(X[:, 0]), bm.LinearRegression(bm.Normal(0, 1), intercept_prior=bm.Normal(0, 1), noise=1)
    refitted = bm.compare(estimator, X, y, ["exact"], cv=model_selection.LeaveOneOut()).folds["log_loss"].sum()
    estimate = bm.checks.loo(estimator.fit(X, y), X, y)
    assert_allclose(getattr(estimate, "elpd", None) or estimate.elpd_loo, -refitted, atol=0.15)
    fits = {"tight": bm.LinearRegression(bm.Normal(0, 1e-3), noise=1).fit(X, y), "sound": estimator}
    assert bm.checks.compare_loo(fits, X, y).index[0] == "sound"


def test_plots_draw_the_numbers_on_the_axes_given(rng):
    X = pd.DataFrame({"$cost_{$": rng.normal(size=50)})
    x, y = X.iloc[:, 0], rng.normal(X.iloc[:, 0])
    fits = {method: bm.LinearRegression(method=method).fit(X, y) for method in ("mle", "exact")}
    figure, axes = plt.subplots(3)
    assert bm.plots.predictive_bands(fits["exact"], X, x, y, ax=axes[0]) is axes[0]
    assert_allclose(axes[0].lines[0].get_ydata(), fits["exact"].predict(X)[np.argsort(x)])
    assert bm.plots.coefficients(fits, ax=axes[1]) is axes[1]
    assert_allclose(axes[1].collections[0].get_segments()[0][:, 0], fits["exact"].posterior_.summary().iloc[0, 2:])
    assert bm.plots.reliability(bm.LogisticRegression().fit(X, y > 0), X, y > 0, ax=axes[2]) is axes[2]
    figure.canvas.draw()  # the column's name is not a valid formula


def test_plot_functions_draw_the_tables_of_results():
    scores = {"log_loss": [0.9, 0.7, 0.5, 0.3], "rmse": 1.0, "coverage": 0.9, "infinite_rows": 0, "seconds": 1.0}
    places = {"method": "map", "train_size": [10, 10, 20, 20], "fold": [0, 1, 0, 1], "status": "ok", "note": ""}
    comparison = bm.Comparison(pd.DataFrame(places | scores), [])
    assert_allclose(bm.plots.learning_curves(comparison).lines[0].get_xydata(), [[10, 0.8], [20, 0.4]])
    table = pd.DataFrame({"log_loss": [3.0, 2.0, 1.0]}, index=[0.1, 1, np.inf])
    path = bm.PriorPath(table, table.rename(columns={"log_loss": "coef[age]"}) / 10)
    assert_allclose(bm.plots.prior_path(path, "log_loss").lines[0].get_xydata(), [[0.1, 3], [1, 2]])
    assert [text.get_text() for text in bm.plots.prior_path(path).get_legend().get_texts()] == ["age"]
    with pytest.raises(ValueError, match="metric must be one of"):
        bm.plots.learning_curves(comparison, "accuracy")
    with pytest.raises(ValueError, match="what must be"):
        bm.plots.prior_path(path, "accuracy")
