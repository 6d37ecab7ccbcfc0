"""Maximum likelihood on public tables, against R's lme4 2.0, glmmTMB 1.1, MASS, survival and mgcv."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesml as bm
from inference.multilevel import MODELS, fit, misses, table_for

# The log likelihood, and some estimates: R's coefficients with their standard errors where it gave them, and scales.
ANSWERS = {
    "sleepstudy": (
        -875.9697,
        {"intercept": 251.405, "coef[Days]": 10.467, "corr_Subject[Days, intercept]": 0.081},
        {"sd_Subject[intercept]": 23.780, "sd_Subject[Days]": 5.717, "noise": 25.592},
    ),
    "Penicillin": (-166.0942, {"intercept": 22.972}, {"sd_plate": 0.8456, "sd_sample": 1.7707, "noise": 0.5499}),
    "Dyestuff2": (-81.4365, {"intercept": 5.6656}, {"sd_Batch": 0, "noise": 3.6532}),
    "InstEval": (
        -118860.8844,
        {"intercept": 3.28258, "coef[service]": -0.09259},
        {"sd_s": 0.32553, "sd_d": 0.51498, "sd_dept": 0.07852, "noise": 1.17749},
    ),
    "VerbAgg": (
        -4075.6999,
        {"intercept": 0.1991, "coef[Anger]": 0.05743, "coef[Gender=M]": 0.3207, "coef[btype=scold]": -1.0588}
        | {"coef[btype=shout]": -2.1054, "coef[situ=self]": -1.0555},
        {"sd_id": 1.3397, "sd_item": 0.4953},
    ),
    "cbpp": (
        -92.0263,
        {"intercept": -1.3985, "coef[period=2]": -0.9923, "coef[period=3]": -1.1287, "coef[period=4]": -1.5803},
        {"sd_herd": 0.6423},
    ),
    "grouseticks": (
        -888.9084,
        {"intercept": 11.469, "coef[YEAR=96]": 1.1672, "coef[YEAR=97]": -0.9883, "coef[I(HEIGHT / 100)]": -2.3678},
        {"sd_LOCATION": 0.5934, "sd_LOCATION:BROOD": 0.6980, "concentration": 3.293},
    ),
    "Insurance": (
        -184.3708,
        {"coef[District=2]": 0.02587, "coef[District=3]": 0.03852, "coef[District=4]": 0.23421},
        {},
    ),
    "quine": (-546.5755, {"coef[Eth=N]": -0.5694}, {"concentration": 1.2749}),
    "bioChemists": (-1620.7840, {"coef[fem=Women]": -0.2316, "coef[ment]": 0.02154, "zero_intercept": -1.6814}, {}),
    "housing": (
        -1739.5746,
        {"coef[Infl=Low]": -1.2888, "coef[Cont=Low]": -0.3603, "cutpoints[0]": -1.5729, "cutpoints[1]": -0.3860},
        {},
    ),
    "cancer": (
        -1147.0544,
        {"intercept": 6.2749, "coef[age]": -0.012257, "coef[sex]": 0.38209},
        {"concentration": 1.3262},
    ),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_mle_is_r_s(name, real_data):
    """Posterior sds stand in for the standard errors, and the tolerance is a fifth of 0.05 of them."""
    log_likelihood, estimates, scales = ANSWERS[name]
    mle, sds = fit(name, "mle"), fit(name, "auto").summary()["sd"]
    found = mle.summary()["estimate"]
    assert mle.diagnostics["log_likelihood"] == pytest.approx(log_likelihood, abs=0.01)
    assert all(abs(found[label] - value) < 0.01 * sds[label] for label, value in estimates.items())
    assert_allclose(found[list(scales)], list(scales.values()), rtol=0.01)


@pytest.mark.parametrize("method", ["mle", "auto"])
def test_the_smooth_is_mgcv_s(method, real_data):
    predictive = bm.fit(MODELS["mcycle"], table_for("mcycle"), method=method).predictive({"times": [5, 21, 31, 50]})
    errors = np.array([9.2, 6.9, 7.6, 10.5])
    assert (np.abs(predictive.mean - [-2.6, -117.4, 36.8, -7.6]) < errors / 2).all()
    assert method == "mle" or np.allclose(predictive.mean_sd, errors, rtol=0.15)


def test_the_default_posterior_is_that_of_nuts(real_data):
    assert not misses("cbpp")[-1]
