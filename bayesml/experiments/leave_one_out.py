"""Leave-one-out scores from one fit, by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017).

Weighting each draw by 1 / p(yᵢ | xᵢ, θ) takes row i out of the posterior. A row of weight w counts as w rows, of which
one is left out at a time, or the whole row if w < 1. A generative model has learned from xᵢ too, and keeps it: that is
also what it does with the features of a new row. So every model is scored on p(y | x).
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import optimize, special, stats

from bayesml.data.source import read_source
from bayesml.experiments.arms import outcome_for
from bayesml.experiments.wrappers import as_last_step_sees, posterior_of, target_transformers
from bayesml.model import LEFT_SIDE
from bayesml.models.naive_bayes.calibration import tempering
from bayesml.models.naive_bayes.conjugate import LeftOut
from bayesml.models.naive_bayes.posterior import ConjugatePosterior
from bayesml.numerics.precision import float64
from bayesml.posterior import Posterior
from bayesml.posterior.pointwise import TrainingRows, pointwise_log_likelihood, read_training_rows
from bayesml.posterior.predictive import collect, needs_posterior

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

ROUNDING = 1e-12  # log likelihoods that differ by less are the same
GOOD_K = 0.7  # the greatest Pareto k at which ArviZ trusts a score


def loo(fitted: Any, X: Any, y: Any = LEFT_SIDE, sample_weight: Any = None) -> Any:
    """ArviZ's PSIS leave-one-out estimate of the held-out log density of `y` given `X`, from the training data.

    After a weighted fit, pass the same `sample_weight`. The totals are then those of the rows repeated, and `elpd_i`
    holds each row's share of them. Naive Bayes needs no draws: each row is taken out of its counts exactly.
    Several outcomes give a dict, in which each is left out alone.
    """
    y, names = outcome_for(fitted, X, y), posterior_of(fitted).representation.context.schema.outcomes
    by_outcome = {name: _estimate(fitted, X, y, sample_weight, name)[0] for name in names}
    return by_outcome or _estimate(fitted, X, y, sample_weight)[0]


@float64
def _estimate(
    fitted: Any, X: Any, y: Any, sample_weight: Any, outcome: str | None = None
) -> tuple[Any, np.ndarray | None]:
    """The estimate for whole rows or for one outcome, and the weights of the rows in it."""
    import arviz as az
    import xarray as xr

    posterior = posterior_of(fitted)
    if target_transformers(fitted):
        raise ValueError(
            "loo would score y on the model's scale, which other models do not share. Use bm.compare, which scores a "
            "transformed target on its own scale."
        )
    form = posterior.representation
    if posterior.model.rows == "joint":
        raise ValueError('A model with rows="joint" has no leave-one-out score, since its rows cannot be taken apart.')
    if form.is_point:
        raise needs_posterior("loo", posterior.method)
    rows = read_training_rows(form.context, read_source(as_last_step_sees(fitted, X)), y, sample_weight)
    rows = rows if outcome is None else rows.only(outcome, form.context.schema.outcomes)
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    if isinstance(form, ConjugatePosterior):
        scores = _by_subtraction(form, rows, np.minimum(weights, 1))
        in_sample = collect(form.predict(rows.X, rows.unseen), lambda mixture, y: mixture.log_density(y), rows.y)
        pareto_k = xr.DataArray(np.zeros(len(scores)), dims="row")
        observed = xr.DataArray(rows.y, dims="row")
        details = {"n_samples": 0, "warning": False, "good_k": GOOD_K, "pareto_k": pareto_k, "observed": observed}
    else:
        pointwise = pointwise_log_likelihood(form, dict(posterior.draws), rows)
        data = az.from_dict({"log_likelihood": {"y": pointwise}, "observed_data": {"y": rows.y}}, dims={"y": ["row"]})
        efficiency = _relative_efficiency(posterior)
        log_weights, pareto_k = _smoothed_weights(data["log_likelihood"]["y"] * np.minimum(weights, 1), efficiency)
        found = az.loo(data, pointwise=True, reff=efficiency, log_weights=log_weights, pareto_k=pareto_k)
        scores, in_sample = found.elpd_i.values, special.logsumexp(pointwise, (0, 1), 1 / found.n_samples)
        details = vars(found)
    totals = {
        "elpd": weights @ scores,
        "se": _error_of_total(scores, weights),
        "p": weights @ (in_sample - scores),
        "n_data_points": round(weights.sum()),
        "elpd_i": xr.DataArray(weights * scores, {"row": rows.kept}),
        "pareto_k": pareto_k.assign_coords(row=rows.kept),
    }
    return az.ELPDDataLOO(**(details | totals | {"scale": "log"})), rows.weights


def _by_subtraction(posterior: ConjugatePosterior, rows: TrainingRows, amounts: np.ndarray) -> np.ndarray:
    """The exact scores of naive Bayes, with these amounts of each row taken out of its counts in turn.

    Its prior and its calibration stay as they were learned. Importance sampling would fail here, since a document has
    words that few others do.
    """
    X, labels = posterior.read(rows.X), rows.y.astype(int)
    own, left_out = (np.arange(len(labels)), labels), LeftOut(X, labels, amounts)
    scores = posterior.log_joint(X).features
    scores[own] = sum(family.log_left_out(X, left_out) for family in posterior.families.values())
    if posterior.temperature is not None:
        rule = tempering(posterior.features, posterior.temperature, posterior.correction, posterior.sizes(X))
        scores = np.asarray(rule.apply(scores))
    counts = np.tile(posterior.labels.concentration, (len(labels), 1))
    counts[own] -= amounts
    return special.log_softmax(np.log(counts) + scores, 1)[own]


def _relative_efficiency(posterior: Posterior) -> float:
    """The effective sample size as a share of the draws, averaged over the parameters as ArviZ does."""
    import arviz as az

    chains, length = next(iter(posterior.draws.values())).shape[:2]
    if chains == 1:
        return 1.0
    sizes = [np.ravel(size) for size in az.ess(posterior.to_arviz(), method="mean").data_vars.values()]
    return float(np.nanmean(np.concatenate(sizes))) / (chains * length)


def _smoothed_weights(log_likelihood: xr.DataArray, efficiency: float) -> tuple[xr.DataArray, xr.DataArray]:
    """The log weights of the draws that take each row out, and their Pareto k.

    A row that no parameter touches leaves the posterior as it is. Its weights are equal, with no tail to fit.
    """
    import xarray as xr

    is_touched = ~(np.ptp(log_likelihood.values, (0, 1)) < ROUNDING)
    log_weights = xr.full_like(log_likelihood, -np.log(log_likelihood[..., 0].size))
    pareto_k = xr.zeros_like(log_likelihood.isel(chain=0, draw=0, drop=True))
    if is_touched.any():
        smoothed = log_likelihood[..., is_touched].azstats.psislw(r_eff=efficiency, dim=["chain", "draw"])
        log_weights[..., is_touched], pareto_k[is_touched] = smoothed
    return log_weights, pareto_k


def _error_of_total(values: np.ndarray, weights: np.ndarray) -> float:
    """The standard error of the sum of the values, each repeated as often as its weight says."""
    return float(np.sqrt(weights @ (values - np.average(values, weights=weights)) ** 2))


def compare_loo(fits: Mapping[str, Any], X: Any, y: Any = LEFT_SIDE, sample_weight: Any = None) -> pd.DataFrame:
    """ArviZ's ranking of models that were fitted to the same data, by `loo` of whole rows."""
    import arviz as az

    if not fits:
        raise ValueError("There is nothing to compare: fits is empty.")
    y, found = outcome_for(fits, X, y), {}
    for name, fitted in fits.items():
        found[name], weights = _estimate(fitted, X, y, sample_weight)
    table = az.compare(found, round_to="none")  # its own rounding can hide a difference of several nats
    if weights is None:
        return table
    # These three columns of it would count each row once.
    scores = np.array([found[name].elpd_i.values / weights for name in table.index])
    table["dse"] = [_error_of_total(own - scores[0], weights) for own in scores]
    table["p_worse"] = stats.norm.cdf(-table["elpd_diff"] / table["dse"])
    table["weight"] = _stacking(scores, weights)
    return table


def _stacking(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The shares s that maximise Σᵢ wᵢ log Σₖ sₖ exp(scoreₖᵢ) (Yao, Vehtari, Simpson and Gelman 2018)."""
    densities, count = special.softmax(scores, 0), len(scores)
    return optimize.minimize(
        lambda shares: -np.average(np.log(shares @ densities + np.finfo(float).tiny), weights=weights),
        np.full(count, 1 / count),
        bounds=[(0, 1)] * count,
        constraints=optimize.LinearConstraint(np.ones(count), 1, 1),
        tol=ROUNDING,
    ).x
