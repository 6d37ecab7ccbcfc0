"""Users' functions as data, so that a compilation is reused whenever the computation is the same.

`jax.jit` caches by a function's identity: it compiles a fresh lambda anew, and misses a changed global. Here a
function is traced on every fit into a `Program`. Its operations are the static part, compared by content; every array
and real number that it mentions is an argument. New data and new hyperparameters therefore compile nothing.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.experimental import checkify
from jax.extend.core import Literal, Primitive

# Closures, new on each trace. Programs are traced after differentiation, so these rules' effect is in the code.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # where the CPU has them, a fifth off a pass of exponentials


def jit_with_wide_vectors(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` for a function whose time goes into exponentials and logarithms of long arrays."""
    return jax.jit(function, compiler_options=WIDE_VECTORS)


class _Step(NamedTuple):
    primitive: Primitive
    params: dict[str, Any]
    inputs: list[int | Literal]
    outputs: list[int]


@dataclass(frozen=True)
class _Code:
    digest: str
    result_tree: Any
    setup: list[_Step] = field(compare=False)  # the steps that do not depend on the arguments
    body: list[_Step] = field(compare=False)
    argument_slots: list[int] = field(compare=False)
    constant_slots: list[int] = field(compare=False)
    results: list[int | Literal] = field(compare=False)
    used_arguments: list[bool] = field(compare=False)
    largest_shape: tuple[int, ...] = field(compare=False)  # of any array along the way


class Program(eqx.Module):
    """A traced function. Pass it to a jitted function as an argument, and call it there."""

    code: _Code = eqx.field(static=True)
    arrays: list[jax.Array]
    scalars: jax.Array

    def prepared(self) -> Callable[..., Any]:
        """The function, with the work on constants alone done now: call this outside a loop."""
        code = self.code
        constants = dict(zip(code.constant_slots, [*self.arrays, *self.scalars], strict=True))
        _run(code.setup, constants)

        def call(*arguments: Any) -> Any:
            values = constants | dict(zip(code.argument_slots, jax.tree.leaves(arguments), strict=True))
            _run(code.body, values)
            return code.result_tree.unflatten(_read(code.results, values))

        return call

    def __call__(self, *arguments: Any) -> Any:
        return self.prepared()(*arguments)

    @property
    def has_indexing(self) -> bool:
        """Whether it may look anything up by a computed index."""
        steps = self.code.setup + self.code.body
        return any(step.primitive.name in ("gather", "scatter-add", "scan") for step in steps)

    def index_error(self, *arguments: Any) -> checkify.Error:
        """Whether a call would index out of range, where JAX would read the nearest element and say nothing."""
        return checkify.checkify(self.__call__, checkify.index_checks)(*arguments)[0]


call_compiled = jax.jit(Program.__call__)


def refuse_index_error(error: checkify.Error) -> None:
    if message := error.get():
        raise ValueError(
            f"The likelihood indexes an array out of range ({message.split(': ', 1)[-1].strip(' .')}). To give each "
            "level of a column its own parameter, whatever its ids, declare the prior with per=."
        )


def _traced(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """An error is carried around JAX, which would otherwise keep the arrays of the abandoned trace for ever."""
    errors = []

    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except ValueError as error:
            errors.append(error)

    traced = jax.make_jaxpr(guarded, return_shape=True)(*arguments)
    if errors:
        raise errors.pop()
    return traced


def shapes_from(function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, with shapes in place of its arrays. Nothing is computed, and nothing is cached."""
    return _traced(function, *arguments)[1]


def trace(function: Callable[..., Any], *arguments: Any, fixed: tuple[Any, ...] = ()) -> Program:
    """Trace `function(*arguments, *fixed)` into a function of `arguments` alone."""
    closed, result = _traced(function, *arguments, *fixed)
    jaxpr = closed.jaxpr
    slots: dict[Any, int] = {}
    n_arguments = len(jax.tree.leaves(arguments))
    argument_slots = [slots.setdefault(var, len(slots)) for var in jaxpr.invars[:n_arguments]]
    given = zip([*jaxpr.invars[n_arguments:], *jaxpr.constvars], [*jax.tree.leaves(fixed), *closed.consts], strict=True)
    arrays = {slots.setdefault(var, len(slots)): value for var, value in given}
    scalars: dict[int, float] = {}

    def slot(atom: Any) -> int | Literal:
        if not isinstance(atom, Literal):
            return slots[atom]
        if not np.ndim(atom.val) and getattr(atom.aval, "dtype", None) != np.float64:
            return atom
        number = slots.setdefault(object(), len(slots))
        (arrays if np.ndim(atom.val) else scalars)[number] = atom.val
        return number

    steps = [
        _Step(
            eqn.primitive,
            eqn.params,
            [slot(atom) for atom in eqn.invars],
            [slots.setdefault(var, len(slots)) for var in eqn.outvars],
        )
        for eqn in jaxpr.eqns
    ]
    results = [slot(atom) for atom in jaxpr.outvars]
    steps, needed = _drop_unused(steps, results)
    arrays = {number: value for number, value in arrays.items() if number in needed}
    setup, body = _split_off_setup(steps, argument_slots)
    constant_slots = [*arrays, *scalars]
    signature = [str(var.aval) for var in jaxpr.invars[:n_arguments]]
    digest = hashlib.sha256(repr(_describe([signature, constant_slots, steps, results])).encode()).hexdigest()
    used = [number in needed for number in argument_slots]
    shapes = [getattr(var.aval, "shape", ()) for eqn in jaxpr.eqns for var in eqn.outvars]
    layout = argument_slots, constant_slots, results, used, max(shapes, key=math.prod, default=())
    code = _Code(digest, jax.tree.structure(result), setup, body, *layout)
    return Program(code, *jax.device_put((list(arrays.values()), np.array(list(scalars.values()), np.float64))))


def _slots_among(atoms: Iterable[int | Literal]) -> set[int]:
    return {atom for atom in atoms if isinstance(atom, int)}


def _drop_unused(steps: list[_Step], results: list[int | Literal]) -> tuple[list[_Step], set[int]]:
    needed, kept = _slots_among(results), []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            needed |= _slots_among(step.inputs)
            kept.append(step)
    return kept[::-1], needed


def _split_off_setup(steps: list[_Step], argument_slots: list[int]) -> tuple[list[_Step], list[_Step]]:
    varying, setup, body = set(argument_slots), [], []
    for step in steps:
        # A broadcast stays in the loop, where it fuses into its user and is never stored.
        if varying & _slots_among(step.inputs) or step.primitive.name == "broadcast_in_dim":
            varying.update(step.outputs)
            body.append(step)
        else:
            setup.append(step)
    return setup, body


def _read(atoms: list[int | Literal], values: dict[int, Any]) -> list[Any]:
    return [values[atom] if isinstance(atom, int) else atom.val for atom in atoms]


def _run(steps: list[_Step], values: dict[int, Any]) -> None:
    for primitive, params, inputs, outputs in steps:
        result = primitive.bind(*_read(inputs, values), **primitive.get_bind_params(params))
        values.update(zip(outputs, result if primitive.multiple_results else [result], strict=True))


def _describe(item: Any) -> Any:
    """Plain data that differs whenever two pieces of a traced program compute different things."""
    if isinstance(item, int | str) or item is None:
        return item
    if isinstance(item, list | tuple):
        return [_describe(part) for part in item]
    if isinstance(item, dict):
        return [(name, _describe(value)) for name, value in item.items() if name not in _DERIVATIVE_RULES]
    if isinstance(item, Literal):
        return str(item.aval), np.asarray(item.val).tobytes()
    if hasattr(item, "eqns"):
        jaxpr = getattr(item, "jaxpr", item)
        numbers: dict[Any, int] = {}

        def named(atoms: Iterable[Any]) -> list[Any]:
            return [atom if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers)) for atom in atoms]

        inputs = [*jaxpr.constvars, *jaxpr.invars]
        header = [named(inputs), [str(var.aval) for var in inputs]]
        steps = [(eqn.primitive, eqn.params, named(eqn.invars), named(eqn.outvars)) for eqn in jaxpr.eqns]
        captured = [hashlib.sha256(np.asarray(value).tobytes()).hexdigest() for value in getattr(item, "consts", ())]
        return _describe([header, steps, named(jaxpr.outvars), captured])
    return repr(item)
