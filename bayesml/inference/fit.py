"""`fit`, which reads the data and picks an engine."""

import contextlib
from typing import Any

from bayesml.data.dataset import require_counts
from bayesml.data.outcomes import constant_outcome
from bayesml.errors import NoEstimateError, warn_at_caller
from bayesml.inference import effects, laplace, nuts, variational
from bayesml.inference.curvature import NEWTON_LIMIT
from bayesml.inference.methods import Method, PointMethod, read_method
from bayesml.inference.problem import Engine, OffersEngines, Problem
from bayesml.inference.reading import declared_for
from bayesml.inference.target import GradientError, Target
from bayesml.model import LEFT_SIDE, Model, ReadsData, outcome_in
from bayesml.numerics.keys import read_seed
from bayesml.numerics.precision import float64
from bayesml.numerics.shards import refuse_if_sharded
from bayesml.posterior import Posterior
from bayesml.posterior.representation import Tally

SLOW_TO_SAMPLE = 2e6  # rows times unknowns, past which NUTS takes many seconds
# The importance efficiency at which Laplace is kept. An efficiency e bounds a mean's error by sqrt(1 / e - 1) sds:
# about 0.05, as in a run of 400 effective draws, or 0.5 where sampling is slow.
AS_GOOD_AS_SAMPLING, GOOD_ENOUGH = 0.997, 0.8


def fit(
    model: Model,
    X: Any,
    y: Any = LEFT_SIDE,
    method: str | Method = "auto",
    *,
    sample_weight: Any = None,
    random_state: Any = 0,
) -> Posterior:
    """Fit a declared model.

    Parameters
    ----------
    model : Model
    X : array, sparse matrix, data frame, dict of arrays or None
    y : array, None, or for several outcomes a dict or data frame
        By default the left side of a formula. With None there are no observations, and the result describes the prior.
    method : str or settings from `bm.inference`
        "mle", "map", "laplace", "vi", "mcmc", "exact", or "auto" for the cheapest that is trustworthy.
    sample_weight : array, optional
        Counts: weight 3 equals three copies of a row, and weight 0 equals no row.
    random_state : int, generator or None

    Raises
    ------
    NoEstimateError
        Where the estimate asked for does not exist.

    Examples
    --------
    >>> import bayesml as bm
    >>> coin = bm.Model({"heads": bm.Beta(2, 2)}, lambda p, X: bm.Bernoulli(p["heads"]))
    >>> [round(float(bm.fit(coin, None, [1, 1, 1, 0], method).estimate["heads"]), 3) for method in ("mle", "map")]
    [0.75, 0.667]
    """
    if not isinstance(model, Model):
        raise ValueError(f"fit takes a bm.Model, not {type(model).__name__}. An estimator has its own fit(X, y).")
    if isinstance(y, str | Method) and isinstance(model.likelihood, ReadsData):
        raise ValueError(f"The third argument of fit is y. To choose a method, write method={y!r}.")
    refuse_if_sharded("bm.fit")
    settings, seed = read_method(method), read_seed(random_state)
    if settings.name != "mle":
        require_counts(sample_weight)
    model, data = declared_for(model, X, outcome_in(model, X, y), sample_weight)
    return solve(Problem(model, data, settings, seed, tally=Tally().plus(data.n_rows, sample_weight)))


@float64
def solve(problem: Problem) -> Posterior:
    """Run the engine that the likelihood offers, or else the one for any model, and warn of its doubts."""
    try:
        posterior = _choose_engine(problem)(problem)
    except NoEstimateError as error:
        error.args = (f"{constant_outcome(problem.data)} {error}".strip(),)
        raise
    if posterior.doubts:
        warn_at_caller(" ".join([constant_outcome(problem.data), *posterior.doubts]).strip())
    return posterior


def _choose_engine(problem: Problem) -> Engine:
    likelihood, method = problem.model.likelihood, problem.method
    engine = likelihood.engine_for(problem) if isinstance(likelihood, OffersEngines) and problem.data.all_rows else None
    solvers = getattr(likelihood, "solvers", ()) if engine else ()
    if isinstance(method, PointMethod) and method.solver not in ("auto", *solvers):
        raise ValueError(f"{method!r} does not apply: this model has no choice of solver. Leave solver out.")
    if engine is None and method.name not in ENGINES:
        raise ValueError(
            f'No closed form is known for this model, so method={method.name!r} does not apply. Use "auto".'
        )
    return engine or ENGINES[method.name]


def _laplace_or_nuts(problem: Problem) -> Posterior:
    """Laplace where it is as good as a sampler's own error, or passes its check on a large problem. Otherwise NUTS.

    Laplace is not tried where a prior's scale or bound is uncertain: that makes a funnel, whose mode is far from its
    mass. An uncertain location only shears the posterior, which a Gaussian can follow.
    """
    target = Target(problem, "posterior")
    if target.size <= NEWTON_LIMIT and not any(part.has_funnel for part in target.layout.parameters.values()):
        with contextlib.suppress(NoEstimateError, GradientError):
            posterior = laplace.approximate(target)
            enough = GOOD_ENOUGH if problem.data.n_rows * target.size > SLOW_TO_SAMPLE else AS_GOOD_AS_SAMPLING
            if not posterior.doubts and posterior.findings["importance_efficiency"] > enough:
                return posterior
    return nuts.sample(target)


# The engines for any model, by method.
ENGINES: dict[str, Engine] = {
    "mle": effects.fit_point,
    "map": effects.fit_point,
    "laplace": effects.fit_laplace,
    "vi": variational.fit,
    "mcmc": nuts.fit,
    "auto": _laplace_or_nuts,
}
