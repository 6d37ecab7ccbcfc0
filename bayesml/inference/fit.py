"""`fit`, and the table from which it picks an engine."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from bayesml.core.dataset import Dataset, read_dataset
from bayesml.core.errors import warn_at_caller
from bayesml.core.precision import float64, read_seed
from bayesml.core.shards import refuse_if_sharded
from bayesml.inference import auto, counts, laplace, nuts, point, variational
from bayesml.inference.bilinear import gibbs
from bayesml.inference.bilinear import point as bilinear_point
from bayesml.inference.linear import conjugate, split_hmc
from bayesml.inference.linear import engines as linear
from bayesml.inference.methods import METHODS, Method, read_method
from bayesml.inference.problem import Problem
from bayesml.inference.process import engine as process
from bayesml.model import Model
from bayesml.posterior import Posterior

Engine = Callable[[Problem], Posterior]

# By the kind of a model's structure, then by method. What a kind does not list goes to the engines for any model.
ENGINES: dict[str, dict[str, Engine]] = {
    "any": {
        "mle": point.fit,
        "map": point.fit,
        "laplace": laplace.fit,
        "vi": variational.fit,
        "mcmc": nuts.fit,
        "auto": auto.fit,
    },
    "linear": {
        "mle": linear.fit_mle,
        "map": linear.fit_map,
        "laplace": linear.fit_laplace,
        "mcmc": split_hmc.fit,
        "auto": split_hmc.fit_if_needed,
    },
    "conjugate": {
        "mle": linear.fit_mle,
        "map": linear.fit_map,
        "laplace": conjugate.fit,
        "exact": conjugate.fit,
        "mcmc": conjugate.fit_draws,
        "auto": conjugate.fit,
    },
    "conjugate given the noise": {
        "mle": linear.fit_mle,
        "exact": conjugate.fit,
        "mcmc": conjugate.fit_draws,
        "auto": conjugate.fit,
    },
    "counts": dict.fromkeys(("mle", "map", "exact", "mcmc", "auto"), counts.fit),
    "bilinear": {"mle": bilinear_point.fit, "map": bilinear_point.fit, "mcmc": gibbs.fit, "auto": gibbs.fit},
    "hierarchical bilinear": {"mle": bilinear_point.fit, "mcmc": gibbs.fit, "auto": gibbs.fit},
    "latent Gaussian": dict.fromkeys(METHODS, process.fit),
    "lasso": {"mle": linear.fit_mle, "map": linear.fit_lasso},
    "linear with any prior": {"mle": linear.fit_mle},
}


# For a linear model's `partial_fit`. Each of these leaves the memory from which the next batch goes on.
_POINTS: dict[str, Engine] = {
    "mle": partial(linear.fit_mle, remember=True),
    "map": partial(linear.fit_map, remember=True),
}
BATCH_ENGINES: dict[str, dict[str, Engine]] = {
    "any": dict.fromkeys(METHODS, linear.refuse_batch),
    "linear": _POINTS | dict.fromkeys(("laplace", "auto"), linear.fit_laplace_unchecked),
    "conjugate": _POINTS | dict.fromkeys(("laplace", "exact", "auto"), conjugate.fit),
    "conjugate given the noise": {"mle": _POINTS["mle"], "exact": conjugate.fit, "auto": conjugate.fit},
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
    if learn_schema := getattr(model.likelihood, "learn_schema", None):
        return read_dataset(X, y, sample_weight, labels=labels, learn_schema=learn_schema)
    groups: list[Hashable] = model.groups({})
    while True:  # an entry may be impossible to evaluate until the true sizes of earlier groups are known
        data = read_dataset(X, y, sample_weight, groups=groups, labels=labels, ragged=is_joint)
        if (found := model.groups(data.axes)) == groups or not set(found) - set(groups):
            return data
        groups += found


@float64
def solve(problem: Problem, engines: dict[str, dict[str, Engine]] = ENGINES) -> Posterior:
    structure, name = problem.model.structure, problem.method.name
    kind = structure.kind if structure and problem.data.all_rows else "any"
    engine = (engines["any"] | engines.get(kind, {})).get(name)
    if engine is None:
        raise ValueError(f'No closed form is known for this model, so method={name!r} does not apply. Use "auto".')
    if getattr(problem.method, "solver", "auto") != "auto" and engine is not bilinear_point.fit:
        raise ValueError(f"{problem.method!r} applies only to a MatrixFactorization. Leave solver out.")
    posterior = engine(problem)
    if posterior.doubts:
        warn_at_caller(" ".join(posterior.doubts))
    return posterior
