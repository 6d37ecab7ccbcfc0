"""What a user's own code gives on made-up inputs. A file keeps that, to know the same code when it is passed again.

The inputs are part of the format: files hold the results, so no number here may change within a version.
"""

import contextlib
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.data.schema import Schema
from bayesml.data.table import Rows, table_of
from bayesml.distributions import Distribution, Truncated
from bayesml.distributions.inversion import is_discrete
from bayesml.estimator import Estimator
from bayesml.learners.boosting.blend import Blend
from bayesml.learners.boosting.predictor import Boosted
from bayesml.learners.perceptron.base import PerceptronFit
from bayesml.models.multilevel.formula import Formula
from bayesml.numerics.precision import float64
from bayesml.numerics.tracing import call_compiled, trace
from bayesml.parameters import shape_of, walk
from bayesml.posterior import Posterior
from bayesml.saving.encoding import own_code_in
from bayesml.saving.records import NAMES

ROWS = 24  # enough to meet several levels and every magnitude
MAGNITUDES = np.array([1, 1, 0.1, 1, 10, 1, 100])  # of successive rows, so that a threshold or a power shows
GOLDEN_STEP, COLUMN_STEP = 0.6180339887, 37  # steps that never repeat a value, within a column or between columns
TARGETS = (0.0, 1.0, 2.0)  # values of y, of which nearly every likelihood allows some
SHRINKAGES = (1, 0.9)  # of the estimate: a prior is tried at two points, so that its slope shows
RELATIVE, ABSOLUTE = 1e-6, 1e-9  # the differences that another CPU or another JAX may make

# By the name of each part. One that is all the library's own code has None, since a later release may improve it.
type Results = dict[str, np.ndarray | None]


@float64
def probe(fitted: Estimator | Posterior, version: int) -> Results:
    """What the kernel, the loss, or the prior and the likelihood give on made-up inputs, for a file of this version."""
    result: Any = fitted._result if isinstance(fitted, Estimator) else fitted
    if isinstance(result, Blend):
        found: Results = {}
        for number, part in enumerate(result.predictors):
            for name, values in probe(part, version).items() if hasattr(part, "_result") else ():
                found[f"{name} of predictor {number}"] = values if own_code_in(part) else None
        return found
    if kernel := getattr(fitted, "kernel_", None):
        points = result.stored if isinstance(result, PerceptronFit) else result.model.prior["f"].points
        return {"the kernel": kernel(points[:ROWS])}
    if isinstance(result, Boosted) and result.likelihood:
        loss, scores = result.likelihood.loss, _made_up((len(result.forest.start),)) + result.forest.start
        losses = trace(lambda: jnp.array([loss(jnp.asarray(scores), jnp.asarray(y), jnp.zeros(())) for y in TARGETS]))
        return {"the likelihood": call_compiled(losses)}
    return _probe_model(result, version) if isinstance(result, Posterior) else {}


def _probe_model(posterior: Posterior, version: int) -> Results:
    model, context = posterior.model, posterior.representation.context
    estimate, of_likelihood = posterior.representation.estimate(), f"the likelihood of {model.rows} rows"

    def densities(X: Rows = None, with_likelihood: bool = False) -> dict[str, jax.Array]:
        terms: dict[str, jax.Array] = {}

        def choose(name: str, prior: Distribution) -> jax.Array:
            shape = shape_of(prior, context.layout.axes)[0]
            value = jnp.asarray(estimate[name] if name in estimate else np.ones(shape))
            terms[f"the prior of {name!r}"] = jnp.stack([prior.log_density(value * k).sum() for k in SHRINKAGES])
            terms[f"the shape of {name!r}"] = jnp.array(shape)
            return value

        values = walk(model.prior, choose)
        terms |= {f"the value of {name!r}": jnp.sum(value) for name, value in values.items()}
        if with_likelihood:
            likelihood = model.observe(values, X)
            each = [likelihood.log_density(jnp.full(likelihood.value_shape, y)) for y in TARGETS]
            # Version 1 holds wrong densities for counts that are truncated at a fraction, as made-up bounds are.
            is_unknown = version == 1 and isinstance(likelihood, Truncated) and is_discrete(likelihood.support)
            terms[of_likelihood] = jnp.where(is_unknown, jnp.nan, jnp.stack(each))
        return terms

    if type(model.likelihood) in NAMES and not (
        isinstance(model.likelihood, Formula) and own_code_in(model.likelihood)
    ):
        return call_compiled(trace(densities)) | {of_likelihood: None}
    # A likelihood may index by a column, or take as many rows as some parameter has entries.
    lengths = [ROWS, *sorted({size for part in context.layout.parameters.values() for size in part.shape})]
    for n_rows, dtype in itertools.product(lengths, (float, int)):
        with contextlib.suppress(ValueError):
            return call_compiled(
                trace(lambda X: densities(X, True), fixed=(_made_up_rows(context.schema, n_rows, dtype),))
            )
    return call_compiled(trace(densities))


def _made_up(shape: tuple[int, ...], start: int = 0) -> np.ndarray:
    """Numbers from -0.4 to 2.6 times each row's magnitude: mostly positive, as many likelihoods need."""
    steps = start + np.arange(math.prod(shape)).reshape(shape)
    sizes = MAGNITUDES.take(np.indices(shape, sparse=True)[0], mode="wrap") if shape else 1
    return np.asarray((3 * (steps * GOLDEN_STEP % 1) - 0.4) * sizes)


def _made_up_rows(schema: Schema, n_rows: int, dtype: type) -> Rows:
    if schema.columns is None:
        return None if schema.row_shape is None else _made_up((n_rows, *schema.row_shape)).astype(dtype)
    arrays = [
        _made_up(() if column.row_shape is None else (n_rows, *column.row_shape), COLUMN_STEP * number).astype(dtype)
        if column.levels is None
        else (np.arange(n_rows) + number) % len(column.levels)
        for number, column in enumerate(schema.columns)
    ]
    return table_of(schema.columns, arrays)


def differences(saved: Results, found: Results, version: int) -> list[str]:
    """The parts of the user's code that no longer give what they gave."""

    def differs(name: str) -> bool:
        before, now = saved.get(name), found.get(name)
        if before is None or now is None:
            return now is not None or name not in found
        if before.shape != now.shape:
            return True
        is_same = np.isclose(before, now, RELATIVE, ABSOLUTE, equal_nan=True)
        if version == 1:  # it gave other values for invalid inputs, and overflowed in the tails
            is_same |= ~np.isfinite(before) | ~np.isfinite(now)
        return not is_same.all()

    return list(filter(differs, saved | found))
