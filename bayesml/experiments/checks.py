"""Checks that a model deserves trust. `fitted` is a `Posterior`, or a fitted estimator or pipeline.

For several outcomes they give a table by outcome, as in `table.loc["height"]`, of those that `y` has.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy import stats

from bayesml.data.dataset import read_targets
from bayesml.data.labels import class_codes
from bayesml.data.outcomes import has_names, names_in, outcome_columns
from bayesml.data.table import take_rows
from bayesml.distributions import Distribution
from bayesml.distributions.outcomes import Outcomes
from bayesml.experiments.arms import outcome_for
from bayesml.experiments.leave_one_out import compare_loo, loo
from bayesml.experiments.scores import LEVEL, reliability_bins
from bayesml.experiments.wrappers import as_last_step_sees, on_scale_of_y, posterior_of, predictive
from bayesml.inference.reading import declared_for
from bayesml.model import LEFT_SIDE, Model
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.keys import random_key, read_seed, wrap_key
from bayesml.numerics.precision import float64
from bayesml.numerics.tracing import call_compiled, trace
from bayesml.parameters import Layout, shape_of, walk
from bayesml.posterior import Posterior, Predictions, Predictive
from bayesml.posterior.draws import Draws
from bayesml.posterior.mixture import PredictiveMixture, require_uncensored
from bayesml.posterior.outcomes import by_outcome
from bayesml.posterior.representation import Context, Tally

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["compare_loo", "coverage", "loo", "posterior_predictive", "prior_draws", "prior_predictive", "reliability"]

STATISTICS: Mapping[str, Callable[[np.ndarray], float]] = {"mean": np.mean, "sd": np.std, "min": np.min, "max": np.max}


@float64
def prior_draws(model: Any, X: Any = None, n: int = 2000, random_state: Any = 0) -> Posterior:
    """`n` independent draws from the prior, in the form of a `Posterior`.

    `model` is a `Model`, for which `X` gives the features and levels, or anything fitted, whose learned prior is used.
    """
    seed = read_seed(random_state)
    is_fitted = not isinstance(model, Model)
    context = posterior_of(model).representation.context if is_fitted else _unfitted_context(model, X, seed)
    prior, layout = context.model.prior, Layout.of(context.model.prior, context.layout.axes)

    def draw(key: jax.Array) -> dict[str, ArrayLike]:
        keys = iter(jax.random.split(wrap_key(key), len(prior)))

        def choose(_: str, distribution: Distribution) -> jax.Array:
            return distribution.sample(next(keys), shape_of(distribution, layout.axes)[0])

        return {name: value for name, value in walk(prior, choose).items() if name in layout.parameters}

    rng = np.random.default_rng(seed)
    keys = np.array([random_key(rng) for _ in range(n)])
    drawn = call_compiled(trace(jax.vmap(draw), keys), keys)
    values = {name: np.asarray(value)[None] for name, value in drawn.items()}
    return Posterior(Draws(dataclasses.replace(context, layout=layout, seed=seed, tally=Tally()), values), "prior")


def _unfitted_context(model: Model, X: Any, seed: int) -> Context:
    """What a prediction needs to know of `X`, for a model that has seen no `y`."""
    model, data = declared_for(model, X, None, None)
    outline, by_row = model.outline(data.axes, data.X), False
    shape = outline.value_shape
    if model.rows == "independent" and data.X is not None:
        with contextlib.suppress(ValueError):  # it fails for a model that is tied to the number of rows
            other_count = next(count for count in (2, 3, 4) if count not in (data.X.shape[0], *shape[:1]))
            other_rows = take_rows(data.X, np.zeros(other_count, int))
            by_row = model.outline(data.axes, other_rows).value_shape[:1] == (other_count,)
    schema = data.schema
    if isinstance(outline, Outcomes):
        schema, shape = dataclasses.replace(schema, outcomes=tuple(outline.parts)), (1, len(outline.parts))
    return Context(schema, data.classes, shape[1:], seed, by_row, model, Layout.of(model.prior, data.axes))


def prior_predictive(model: Any, X: Any = None, random_state: Any = 0) -> Predictive:
    """What the model expects of `y` before it sees any. Its `sample(n)` simulates data sets."""
    drawn = prior_draws(model, X, random_state=random_state)
    return on_scale_of_y(model, drawn.predictive(as_last_step_sees(model, X)))


def posterior_predictive(
    fitted: Any,
    X: Any,
    y: Any = LEFT_SIDE,
    statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
    n: int = 1000,
) -> pd.DataFrame:
    """Statistics of `y` beside their spread over `n` simulated data sets.

    `p` is the share of simulations above the observed value, with ties halved. Near 0 or 1, the model does not
    reproduce that feature of the data. The default statistics are the mean, sd and extremes, or each class's share.
    """
    posterior = posterior_of(fitted)
    if posterior.model.rows == "joint":
        rows = as_last_step_sees(fitted, X)
        whole = Predictive(posterior.representation, posterior.method, rows, is_replicate=True)
        replicates = on_scale_of_y(fitted, by_outcome(whole))
    else:
        replicates = predictive(fitted, X)
    table = functools.partial(_beside_replicates, posterior.representation.context, statistics, n)
    return _for_outcomes(table, replicates, outcome_for(fitted, X, y))


def _for_outcomes(
    check: Callable[[Predictive, Any], pd.DataFrame], found: Predictive | Predictions, y: Any
) -> pd.DataFrame:
    """A check's table. Of several outcomes it covers those that `y` has, as the first level of its index."""
    import pandas as pd

    if not isinstance(found, Predictions):
        return check(found, y)
    named = [name for name in found if name in names_in(y)]
    columns = outcome_columns(y, named or list(found))
    tables = {}
    for name, values in columns.items():
        try:
            tables[name] = check(found[str(name)], values)
        except ValueError as error:
            raise ValueError(f"The outcome {name!r} cannot be checked so; leave it out of y. {error}") from error
    return pd.concat(tables, names=["outcome"])


def _require_uncensored(found: Predictive) -> None:
    def check(mixture: PredictiveMixture) -> np.ndarray:
        require_uncensored(mixture)
        return np.zeros(1)

    found._collect(check, mean_only=True)


def _beside_replicates(
    context: Context,
    statistics: Mapping[str, Callable[[np.ndarray], float]] | None,
    n: int,
    replicates: Predictive,
    y: Any,
) -> pd.DataFrame:
    import pandas as pd

    observed, classes = read_targets(y, context.labels), context.classes
    if classes is not None:
        observed = classes[observed.astype(int)]
        statistics = statistics or {f"share of {label}": _share_of(label) for label in classes.tolist()}
    _require_uncensored(replicates)
    simulated = replicates.sample(n, n_rows=len(observed))
    records = {}
    for name, statistic in (statistics or STATISTICS).items():
        value, spread = statistic(observed), np.array([statistic(data) for data in simulated])
        above = np.mean(spread > value) + np.mean(spread == value) / 2
        records[name] = [value, *np.quantile(spread, [0.05, 0.5, 0.95]), above]
    return pd.DataFrame.from_dict(records, "index", columns=["observed", "5%", "50%", "95%", "p"])


def _share_of(label: Any) -> Callable[[np.ndarray], float]:
    return lambda labels: float(np.mean(labels == label))


def _with_error_bars(table: dict[str, np.ndarray], counts: np.ndarray | int) -> pd.DataFrame:
    """The table with a Jeffreys interval for each `observed` share of `counts` rows."""
    import pandas as pd

    hits = table["observed"] * counts
    lower, upper = stats.beta.interval(LEVEL, hits + 0.5, counts - hits + 0.5)
    bars = {"lower": np.minimum(lower, table["observed"]), "upper": np.maximum(upper, table["observed"])}
    return pd.DataFrame(table | bars | {"rows": counts})


def reliability(fitted: Any, X: Any, y: Any = LEFT_SIDE, bins: int = 10) -> pd.DataFrame:
    """On held-out rows, a classifier's `predicted` probability beside the `observed` share, with its 90% interval.

    Bins hold equal numbers of rows. The event is the second of two classes, or else that the top class is right.
    Classifiers from other libraries work too.
    """
    y = outcome_for(fitted, X, y)
    if hasattr(fitted, "predict_proba"):
        return _reliability(fitted.predict_proba(X), fitted.classes_, y, bins)
    if not (isinstance(fitted, Posterior) or has_names(y)):
        raise ValueError("reliability is for class probabilities. For a regression, use coverage.")
    labels = posterior_of(fitted).representation.context.labels
    return _for_outcomes(lambda found, own: _reliability(found.mean, labels, own, bins), predictive(fitted, X), y)


def _reliability(probabilities: np.ndarray, classes: np.ndarray | None, y: Any, bins: int) -> pd.DataFrame:
    if probabilities.ndim != 2:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    classes = np.arange(probabilities.shape[1]) if classes is None else classes
    codes = class_codes(classes, y)
    if len(codes) != len(probabilities) or not (codes < len(classes)).all() or probabilities.min() < 0:
        raise ValueError(
            f"reliability needs class probabilities, and one of the classes {classes.tolist()} for each row."
        )
    counts, predicted, observed = reliability_bins(probabilities, codes, bins)
    return _with_error_bars({"predicted": predicted, "observed": observed}, counts)


def coverage(fitted: Any, X: Any, y: Any = LEFT_SIDE, levels: Sequence[float] = (0.5, 0.8, 0.9, 0.95)) -> pd.DataFrame:
    """The `observed` share of held-out rows inside each `level` of interval, its own 90% interval, and the `width`."""
    check = functools.partial(_coverage, levels, X is not None)
    return _for_outcomes(check, predictive(fitted, X), outcome_for(fitted, X, y))


def _coverage(levels: Sequence[float], has_rows: bool, found: Predictive, y: Any) -> pd.DataFrame:
    _require_uncensored(found)
    lower, upper = np.stack([found.interval(level) for level in levels], axis=1)
    values = read_targets(y, None).reshape(-1, *lower.shape[2:])
    if has_rows and len(values) != lower.shape[1]:
        raise ValueError(f"X has {lower.shape[1]} rows but y has {len(values)}.")
    inside = ((lower <= values) & (values <= upper)).reshape(len(levels), -1)
    widths = (upper - lower).reshape(len(levels), -1)
    table = {"level": np.array(levels), "observed": inside.mean(1), "width": widths.mean(1)}
    return _with_error_bars(table, values.size)
