"""scikit-learn's own checks, and its tools."""

import pickle

import cloudpickle
import joblib
import numpy as np
import pytest
from estimators import ESTIMATORS, data_for, outputs
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesml as bm

pytestmark = pytest.mark.filterwarnings("ignore::bayesml.ConvergenceWarning")

EXCEPTIONS = {
    "PoissonRegression": dict.fromkeys(
        (
            "check_fit_check_is_fitted",
            "check_fit_idempotent",
            "check_n_features_in",
            "check_n_features_in_after_fitting",
            "check_regressor_data_not_an_array",
            "check_regressors_train",
        ),
        "its y is not counts, for which a Poisson's error bars would mean nothing",
    ),
}


@parametrize_with_checks(
    list(ESTIMATORS.values()), expected_failed_checks=lambda e: EXCEPTIONS.get(type(e).__name__, {}), xfail_strict=True
)
def test_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", [*ESTIMATORS, "MatrixFactorization"])
def test_searches_pipelines_and_joblib(name, tmp_path):
    estimator = ESTIMATORS.get(name, bm.MatrixFactorization(2, method="map"))
    X, y = data_for(estimator)
    if name in ESTIMATORS:
        X, estimator = X[["a", "b", "c"]], make_pipeline(StandardScaler(with_mean=False), estimator)
    setting = next(key for key in estimator.get_params() if key.endswith(("random_state", "n_estimators")))
    search = GridSearchCV(estimator, {setting: [5]}, cv=2, error_score="raise").fit(X, y)
    assert search.best_score_ == pytest.approx(cross_val_score(search.best_estimator_, X, y, cv=2).mean())
    joblib.dump(search.best_estimator_, tmp_path / "model")
    np.testing.assert_array_equal(outputs(joblib.load(tmp_path / "model"), X), outputs(search.best_estimator_, X))


def test_two_jobs_and_lambdas():
    model = bm.Model({"w": bm.Normal(0, 1, shape="features")}, lambda p, X: bm.Normal(X @ p["w"], 1.0))
    estimator = bm.Regressor(model, method="map")
    X, y = data_for(estimator)
    np.testing.assert_allclose(*(cross_val_score(estimator, X, y, cv=2, n_jobs=n_jobs) for n_jobs in (1, 2)))
    fitted = clone(estimator).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(cloudpickle.dumps(fitted)).predict(X), fitted.predict(X))
