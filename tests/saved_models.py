"""One fit of each kind. `python tests/saved_models.py` writes those that tests/saved/ lacks for the current format."""

import warnings
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from estimators import ESTIMATORS, LINE, SOFTMAX, data_for, outputs
from sklearn.base import clone, is_classifier

import bayesml as bm
from bayesml.saving.archive import VERSION

FOLDER = Path(__file__).parent / "saved"


class Bump(bm.kernels.Kernel):
    width: float

    def pair(self, u, v):
        return 1 / (1 + jnp.sum((u - v) ** 2) / self.width)


GROUPED = bm.Model(
    {"spread": bm.HalfNormal(1), "effect": lambda p: bm.Normal(0, p["spread"], per="city")},
    lambda p, X: bm.Poisson(log_rate=p["effect"][X["city"]] + 0.3 * X["a"]),
)
BRIEFLY = bm.inference.MCMC(draws=20, warmup=20, chains=2)
CASES = ESTIMATORS | {
    "linear-map": bm.LinearRegression(method="map"),
    "lasso": bm.LinearRegression(bm.Laplace(0, 1), method="map"),
    "hierarchical-map": bm.LinearRegression(bm.Normal(0, bm.LogNormal(0, 0.2)), method="map"),
    "logistic-mcmc": bm.LogisticRegression(method=BRIEFLY),
    "naive-bayes-families": bm.NaiveBayes(families={"a": "binned", "b": [1, 2]}, method="map", calibrate=True),
    "own-kernel": bm.GaussianProcessRegressor(Bump(2.0) + (lambda u, v: u[0] * v[0])),
    "linear-blanks": bm.LinearRegression(),
    "process-blanks": bm.GaussianProcessRegressor(),
    "voted": bm.Perceptron("voted", epochs=2),
    "own-loss": bm.GradientBoostingRegressor(5, max_depth=3, likelihood=lambda f: bm.StudentT(4, f, 0.5)),
    "poisson-loss": bm.GradientBoostingRegressor(5, max_depth=3, likelihood=bm.Poisson),
    "MatrixFactorization": bm.MatrixFactorization(2, method=BRIEFLY),
    "factorization-map": bm.MatrixFactorization(2, method="map"),
    "LinearBlend": bm.LinearBlend([lambda X: X["a"]]),
    "grouped": bm.Regressor(GROUPED, method=BRIEFLY),
    "formula": bm.Regressor(bm.formula("~ s(a, k=5) + log1p(abs(c)) + (b | city)"), method="map"),
}
OWN_CODE = {"Regressor": LINE, "Classifier": SOFTMAX, "grouped": GROUPED}


def fit(name):
    X, y = data_for(CASES[name], n_rows=30)
    estimator = clone(CASES[name])
    if "blanks" in name:
        X.loc[::4, "a"] = np.nan
    if name == "LinearBlend":
        estimator.set_params(predictors=[*estimator.predictors, bm.LinearRegression().fit(X, y)])
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(X, y)
    return estimator.posterior_ if name == "grouped" else estimator


def load(name, path):
    return bm.load(path, model=OWN_CODE.get(name, CASES[name]))


def rows_for(name):
    """Without random numbers, which may change from one NumPy to the next."""
    if isinstance(CASES[name], bm.MatrixFactorization):
        return {"user": [0, 3, 99], "item": ["a", "c", "b"]}
    if "blanks" in name:
        return {"a": [0.0, np.nan, 3.0], "b": [2.0, 0.5, np.nan], "c": [1.0, 4.0, 0.0], "city": ["Lima"] * 3}
    return {"a": [0.0, 1.5, 3.0], "b": [2.0, 0.5, 1.0], "c": [1.0, 4.0, 0.0], "city": ["Lima", "Oslo", "Pune"]}


def predictions(name, fitted):
    X = {column: np.array(values) for column, values in rows_for(name).items()}
    found = [np.ravel(outputs(fitted, X))]
    if hasattr(fitted, "predictive") and not hasattr(fitted, "classes_"):
        found.append(fitted.predictive(X).sd)
    return np.concatenate(found)


def parameters(fitted):
    return np.concatenate([np.ravel(value) for _, value in sorted(fitted.posterior_.estimate.items())])


def later_batch(name):
    """Rows with a new level or new ids, again without random numbers."""
    steps = np.arange(12)
    if isinstance(CASES[name], bm.MatrixFactorization):
        return {"user": np.array([0, 3, 99])[steps % 3], "item": np.array(list("abcz"))[steps % 4]}, np.sin(steps) + 1
    X = {"a": steps % 3 * 1.5, "b": steps % 4 * 0.8, "c": steps % 5 * 1.1}
    X["city"] = np.array(["Lima", "Oslo", "Pune", "Agra"])[steps % 4]
    return X, np.array(["no", "yes"])[steps % 2] if is_classifier(CASES[name]) else steps % 3


def write(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        bm.save(fitted := fit(name), folder / f"{name}.bayesml")
        np.savetxt(folder / f"{name}.txt", predictions(name, fitted))


def check(folder):
    for path in folder.glob("*.bayesml"):
        found = predictions(path.stem, load(path.stem, path))
        np.testing.assert_allclose(found, np.loadtxt(path.with_suffix(".txt")), rtol=1e-6, err_msg=str(path))


if __name__ == "__main__":
    current = FOLDER / f"format-{VERSION}"
    write(current, [name for name in CASES if not (current / f"{name}.bayesml").exists()])
