"""Integer codes that may serve only as an index. Like `internals.py`, this leans on JAX's tracers and jaxprs.

JAX indexes by nothing but its own arrays, and answers `array == "a"` with a plain False. So the codes stay a tracer,
and are given other operators. What JAX's functions then do with them is read from the jaxpr.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Literal, jaxprs_in_params

from bayesml.numerics.arrays import Array

MARK = "index "  # begins the name that such codes have in a jaxpr
# The operations by which an index is moved about, wrapped around and clipped on its way to a look-up.
INDEXING = {"name", "copy", "convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "pad"}
INDEXING |= {"slice", "dynamic_slice", "dynamic_update_slice", "gather", "scatter", "concatenate", "stack", "split"}
INDEXING |= {"add", "sub", "mul", "min", "max", "clamp", "select_n"}


def marked_index(
    codes: Array, label: str, operators: Mapping[str, Callable[..., Any]], attributes: Mapping[str, Callable[[], Any]]
) -> jax.Array:
    """The traced codes, with these attributes, and with these operators wherever the caller is not JAX itself."""
    tracer = checkpoint_name(codes, MARK + label)
    plain: Any = type(tracer)

    def method(name: str) -> Callable[..., Any]:
        def call(self: jax.Array, *others: Any) -> Any:
            if sys._getframe(1).f_globals.get("__name__", "").startswith("jax."):  # as in `index < 0`, to wrap around
                return getattr(plain, name)(self, *others)
            return operators[name](*others)

        return call

    def attribute(name: str) -> property:
        return property(lambda _: attributes[name]())

    members = {name: method(name) for name in operators} | {name: attribute(name) for name in attributes}
    tracer.__class__ = type(plain)(plain.__name__, (plain,), {**members, "__slots__": (), "__hash__": plain.__hash__})
    return tracer


def misused_indices(function: Callable[..., Any], *arguments: Any) -> set[str]:
    """The labels of the marked codes that a function uses as more than an index. Nothing is computed."""
    misused: set[str] = set()
    _follow(jax.make_jaxpr(function)(*arguments).jaxpr, [], misused)
    return misused


def _follow(jaxpr: Any, given: list[set[str]], misused: set[str]) -> list[set[str]]:
    """The labels of the codes that each result is computed from, where those of the last inputs are `given`."""
    labels = dict(zip(jaxpr.invars[::-1], given[::-1], strict=False))
    counters = set()

    def of(atom: Any) -> set[str]:
        return set() if isinstance(atom, Literal) else labels.get(atom, set())

    for step in jaxpr.eqns:
        name, inputs = step.primitive.name, [of(atom) for atom in step.invars]
        inner = [] if name.startswith("scatter") else list(jaxprs_in_params(step.params))
        results = [_follow(getattr(part, "jaxpr", part), inputs, misused) for part in inner]
        found = set().union(*_without_indices(name, inputs))
        if name == "iota":
            counters.update(step.outvars)
        elif name == "name" and step.params["name"].startswith(MARK):
            found = {step.params["name"].removeprefix(MARK)}
        elif name == "eq" and not isinstance(step.invars[1], Literal) and step.invars[1] in counters:
            found = set()  # jax.nn.one_hot
        elif not inner and name not in INDEXING and not _tests_sign(step):
            misused |= found
        aligned = [result for result in results if len(result) == len(step.outvars)]
        for place, result in enumerate(step.outvars):
            labels[result] = set().union(*(each[place] for each in aligned)) if aligned else found
            if labels[result] and jnp.issubdtype(result.aval.dtype, jnp.inexact):
                misused |= labels[result]
    return [of(atom) for atom in jaxpr.outvars]


def _tests_sign(step: Any) -> bool:
    """Whether an operation is `index < 0`, with which the wrap of a negative index begins."""
    bound = step.invars[-1] if step.primitive.name == "lt" else None
    return isinstance(bound, Literal) and not jnp.ndim(bound.val) and bound.val == 0


def _without_indices(primitive: str, inputs: list[set[str]]) -> list[set[str]]:
    """The inputs of an operation whose values reach its result."""
    if primitive.startswith("scatter"):
        return [inputs[0], inputs[2]]
    return inputs[: {"gather": 1, "dynamic_slice": 1, "dynamic_update_slice": 2}.get(primitive)]
