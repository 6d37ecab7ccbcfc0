"""Every estimator, set up to be quick, with data that suits it."""

import numpy as np
import pandas as pd

import bayesml as bm


def linear_likelihood(p, X):
    return bm.Normal(X @ p["w"] + p["b"], 1.0)


def softmax_likelihood(p, X):
    return bm.Categorical(logits=X @ p["w"] + p["b"])


LINE = bm.Model({"w": bm.Normal(0, 3, shape="features"), "b": bm.Normal(0, 5)}, linear_likelihood)
SOFTMAX = bm.Model(
    {"w": bm.Normal(0, 3, shape=("features", "classes")), "b": bm.Normal(0, 5, shape="classes")}, softmax_likelihood
)

# Those that take a matrix of features.
ESTIMATORS = {
    type(estimator).__name__: estimator
    for estimator in (
        bm.LogisticRegression(method="laplace"),
        bm.LinearRegression(),
        bm.PoissonRegression(method="laplace"),
        bm.NaiveBayes(),
        bm.MultinomialNaiveBayes(),
        bm.BurstyNaiveBayes(),
        bm.GaussianProcessRegressor(),
        bm.GaussianProcessClassifier(),
        bm.Perceptron(epochs=20),
        bm.KernelPerceptron(epochs=5),
        bm.AdaBoostClassifier(10),
        bm.GradientBoostingClassifier(10, max_depth=3, learning_rate=0.5),
        bm.GradientBoostingRegressor(10, max_depth=3, learning_rate=0.5),
        bm.Regressor(LINE, method="map"),
        bm.Classifier(SOFTMAX, method="map"),
    )
}


def takes_counts(estimator):
    return isinstance(estimator, bm.MultinomialNaiveBayes)


def data_for(estimator, seed=0, n_rows=60):
    """A frame, and a target of the estimator's kind."""
    rng = np.random.default_rng(seed)
    if isinstance(estimator, bm.MatrixFactorization):
        X = pd.DataFrame({"user": rng.integers(8, size=n_rows), "item": rng.choice(list("abcdef"), n_rows)})
        return X, rng.normal(X["user"] / 4, 0.5)
    X = pd.DataFrame(rng.poisson([1, 2, 3], (n_rows, 3)) * rng.uniform(0.5, 1.5, (n_rows, 3)), columns=list("abc"))
    score = (X["a"] - X["b"] / 2).to_numpy()
    if not takes_counts(estimator):
        X["city"] = rng.choice(["Oslo", "Lima", "Pune"], n_rows)
    if hasattr(estimator, "classes_") or estimator.__sklearn_tags__().estimator_type == "classifier":
        return X, np.where(score + rng.logistic(0, 0.6, n_rows) > 0, "yes", "no")
    return X, rng.poisson(np.exp(score / 3))


def outputs(fitted, X):
    """The finest thing that it predicts."""
    if isinstance(fitted, bm.Posterior):
        return fitted.predictive(X).mean
    return next(
        getattr(fitted, name) for name in ("predict_proba", "decision_function", "predict") if hasattr(fitted, name)
    )(X)
