"""`fit`, which reads the data and picks an engine."""

from collections.abc import Hashable
from typing import Any

from bayesml.data.dataset import Dataset, read_dataset
from bayesml.errors import warn_at_caller
from bayesml.inference import auto, laplace, nuts, point, variational
from bayesml.inference.methods import Method, PointMethod, read_method
from bayesml.inference.problem import Engine, LearnsSchema, OffersEngines, OffersSolvers, Problem
from bayesml.model import Model
from bayesml.numerics.keys import read_seed
from bayesml.numerics.precision import float64
from bayesml.numerics.shards import refuse_if_sharded
from bayesml.posterior import Posterior

# The engines for any model, by method.
ENGINES: dict[str, Engine] = {
    "mle": point.fit,
    "map": point.fit,
    "laplace": laplace.fit,
    "vi": variational.fit,
    "mcmc": nuts.fit,
    "auto": auto.fit,
}


def fit(
    model: Model, X: Any, y: Any, method: str | Method = "auto", *, sample_weight: Any = None, random_state: Any = 0
) -> Posterior:
    """Fit a declared model.

    Parameters
    ----------
    model : Model
    X : array, sparse matrix, data frame, dict of arrays or None
    y : array or None
        With None there are no observations, and the result describes the prior.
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
    refuse_if_sharded("bm.fit")
    settings, seed = read_method(method), read_seed(random_state)
    return solve(Problem(model, read_for(model, X, y, sample_weight), settings, seed))


def read_for(model: Model, X: Any, y: Any, sample_weight: Any, labels: bool = False) -> Dataset:
    """Read the data with the model's `per` columns as groups."""
    is_joint = model.rows == "joint"
    if is_joint and sample_weight is not None:
        raise ValueError('A model with rows="joint" takes no sample_weight, since its rows are not separate terms.')
    labels = labels or (model.names_classes and y is not None)
    if isinstance(model.likelihood, LearnsSchema):
        return read_dataset(X, y, sample_weight, labels=labels, learn_schema=model.likelihood.learn_schema)
    groups: list[Hashable] = model.groups({})
    while True:  # an entry may be impossible to evaluate until the true sizes of earlier groups are known
        data = read_dataset(X, y, sample_weight, groups=groups, labels=labels, ragged=is_joint)
        found = model.groups(data.axes)
        if set(found) <= set(groups):
            return data
        groups += found


@float64
def solve(problem: Problem) -> Posterior:
    """Run the engine that the likelihood offers, or else the one for any model, and warn of its doubts."""
    posterior = _choose_engine(problem)(problem)
    if posterior.doubts:
        warn_at_caller(" ".join(posterior.doubts))
    return posterior


def _choose_engine(problem: Problem) -> Engine:
    likelihood, method = problem.model.likelihood, problem.method
    engine = likelihood.engine_for(problem) if isinstance(likelihood, OffersEngines) and problem.data.all_rows else None
    solvers = likelihood.solvers if engine and isinstance(likelihood, OffersSolvers) else ()
    if isinstance(method, PointMethod) and method.solver not in ("auto", *solvers):
        raise ValueError(f"{method!r} does not apply: this model has no choice of solver. Leave solver out.")
    if engine is None and method.name not in ENGINES:
        raise ValueError(
            f'No closed form is known for this model, so method={method.name!r} does not apply. Use "auto".'
        )
    return engine or ENGINES[method.name]
