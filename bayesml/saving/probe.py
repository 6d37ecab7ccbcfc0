"""What a user's own code gives on made-up inputs. A file keeps that, to know the same code when it is passed again."""

import contextlib
import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from bayesml.data.schema import Schema
from bayesml.data.table import Rows, table_of
from bayesml.distributions import Distribution
from bayesml.kernels import Kernel
from bayesml.learners.boosting.blend import Blend
from bayesml.learners.boosting.predictor import Boosted
from bayesml.numerics.arrays import ArrayLike
from bayesml.numerics.precision import float64
from bayesml.numerics.tracing import call_compiled, trace
from bayesml.parameters import shape_of, walk
from bayesml.posterior import Posterior

ROWS = 24


@float64
def probe(fitted: Any) -> dict[str, np.ndarray]:
    """By the name of each part that was tried."""
    result: Any = getattr(fitted, "_result", fitted)
    if isinstance(result, Blend):
        ours = [(number, part) for number, part in enumerate(result.predictors) if hasattr(part, "_result")]
        return {f"{name} of predictor {number}": found for number, part in ours for name, found in probe(part).items()}
    if isinstance(kernel := getattr(fitted, "kernel_", None), Kernel):
        points = result.stored if hasattr(result, "stored") else result.representation.process.points
        return {"the kernel": kernel(points[:ROWS])}
    if isinstance(result, Boosted) and result.likelihood:
        loss, scores = result.likelihood.loss, _made_up((len(result.forest.start),)) + result.forest.start
        return {"the likelihood": _evaluated(lambda: jnp.array([loss(scores, y, 0.0) for y in (0.0, 1.0, 2.0)]))}
    return _probe_model(result) if isinstance(result, Posterior) else {}


def _evaluated(function: Any) -> Any:
    return call_compiled(trace(function))


def _probe_model(posterior: Posterior) -> dict[str, np.ndarray]:
    model, context, found = posterior.model, posterior.representation.context, {}
    estimate = posterior.representation.estimate()

    def densities(X: Rows = None, with_likelihood: bool = False) -> dict[str, ArrayLike]:
        terms: dict[str, ArrayLike] = {}

        def choose(name: str, prior: Distribution) -> ArrayLike:
            shape = shape_of(prior, context.layout.axes)[0]
            value = jnp.asarray(estimate[name] if name in estimate else np.ones(shape))
            terms[f"the prior of {name!r}"] = jnp.stack([prior.log_density(value * k).sum() for k in (1, 0.9)])
            terms[f"the shape of {name!r}"] = jnp.array(shape)
            return value

        values = walk(model.prior, choose)
        terms |= {f"the value of {name!r}": jnp.sum(value) for name, value in values.items()}
        if with_likelihood:
            likelihood = model.observe(values, X)
            each = [likelihood.log_density(jnp.full(likelihood.value_shape, y)) for y in (0.0, 1.0, 2.0)]
            terms[f"the likelihood of {model.rows} rows"] = jnp.stack(each)
        return terms

    # A likelihood may index by a column, or take as many rows as some parameter has entries.
    lengths = [ROWS, *sorted({size for part in context.layout.parameters.values() for size in part.shape})]
    for n_rows, dtype in itertools.product(lengths, (float, int)):
        with contextlib.suppress(ValueError):
            X = _made_up_rows(context.schema, n_rows, dtype)
            found = call_compiled(trace(lambda X: densities(X, True), fixed=(X,)))
            break
    return {name: np.asarray(value, float) for name, value in (found or _evaluated(densities)).items()}


def _made_up(shape: tuple[int, ...], start: int = 0) -> np.ndarray:
    """Mostly positive, and of several magnitudes."""
    steps = start + np.arange(math.prod(shape)).reshape(shape)
    sizes = np.array([1, 1, 0.1, 1, 10, 1, 100])[np.indices(shape, sparse=True)[0] % 7] if shape else 1
    return np.asarray((3 * (steps * 0.6180339887 % 1) - 0.4) * sizes)


def _made_up_rows(schema: Schema, n_rows: int, dtype: type) -> Rows:
    if schema.columns is None:
        return None if schema.row_shape is None else _made_up((n_rows, *schema.row_shape)).astype(dtype)
    arrays = [
        _made_up(() if column.row_shape is None else (n_rows, *column.row_shape), 37 * number).astype(dtype)
        if column.levels is None
        else (np.arange(n_rows) + number) % len(column.levels)
        for number, column in enumerate(schema.columns)
    ]
    return table_of(schema.columns, arrays)


def differences(saved: dict[str, np.ndarray], found: dict[str, np.ndarray]) -> list[str]:
    def agree(first: Any, second: Any) -> bool:
        return np.shape(first) == np.shape(second) and np.allclose(first, second, 1e-6, 1e-9, equal_nan=True)

    return [name for name in saved | found if not (name in saved and name in found and agree(saved[name], found[name]))]
