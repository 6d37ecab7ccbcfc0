"""Everything that leans on JAX's internal or experimental interfaces. If a new JAX breaks bayesml, look here first.

Most of it reads a jaxpr into `Code`, a list of operations on numbered slots, and runs that list again: as it
is, or with a check of its indices.
"""

import dis
import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import xla_bridge
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Literal, Primitive, jaxprs_in_params
from jax.extend.random import define_prng_impl

type IndexCheck = jax.Array | None  # an index out of range and the length of its axis; None if nothing is indexed

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # XLA's option to use AVX-512, where the CPU has it
# Less work for LLVM. Together these two take about a tenth off a first NUTS fit, and do not slow later ones.
UNOPTIMISED = {"xla_backend_optimization_level": 0}
LIGHTLY_OPTIMISED = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
# Closures, new on each trace. Programs are traced after differentiation, so these rules' effect is in the code.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
_SLICES = {"dynamic_slice": 1, "dynamic_update_slice": 2}  # each with the place of its first index among its inputs
_INDEXING = {*_SLICES, "gather", "scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max"}
_CALLS = {"jit", "remat2", "closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call"}  # each runs one jaxpr
_JAX = os.path.dirname(jax.__file__) + os.sep
# Code that minds its own indices: this library, and functions such as jnp.repeat, which overshoot on purpose.
_TRUSTED = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.join(_JAX, "_src", "numpy", "lax_numpy.py"))


def has_backend() -> bool:
    """Whether JAX has started a backend, and with it threads. It takes no lock, which a fork could have left held."""
    return bool(xla_bridge._backends)


def in_one_kernel[T](result: T) -> T:
    """The result of a jitted call, marked so that XLA emits the whole call as one CPU kernel."""
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")


def define_generator(name: str, **operations: Callable[..., jax.Array]) -> Any:
    """A random generator with keys of two 32-bit words, from its `seed`, `split`, `fold_in` and `random_bits`."""
    return define_prng_impl(key_shape=(2,), name=name, tag=name, **operations)


class _Operation(NamedTuple):
    """One equation of a jaxpr, with slot numbers for its variables."""

    primitive: Primitive
    params: dict[str, Any]
    inputs: list[int | Literal]
    outputs: list[int]
    is_checked: bool  # whether it, or anything within it, takes an index that must be in range


@dataclass(frozen=True)
class Code:
    """The operations of a traced function, without its constants. Equal code computes the same thing."""

    digest: str
    result_tree: Any
    setup: list[_Operation] = field(compare=False)  # the steps that do not depend on the arguments
    body: list[_Operation] = field(compare=False)
    argument_slots: list[int] = field(compare=False)
    constant_slots: list[int] = field(compare=False)
    results: list[int | Literal] = field(compare=False)
    used_arguments: list[bool] = field(compare=False)
    largest_shape: tuple[int, ...] = field(compare=False)  # of any array along the way

    @property
    def has_indexing(self) -> bool:
        """Whether it takes any index that must be in range."""
        return any(step.is_checked for step in self.setup + self.body)

    @property
    def has_reverse_rule(self) -> bool:
        """Whether it calls a function with a `custom_vjp`, which forward mode cannot differentiate."""
        return "custom_vjp_call" in _primitives_in(self.setup + self.body)

    @property
    def has_callback(self) -> bool:
        """Whether it calls back to Python, which `vmap` cannot batch unless it was told how."""
        return "pure_callback" in _primitives_in(self.setup + self.body)

    def check_indices(self, constants: list[jax.Array], *arguments: Any) -> IndexCheck:
        """The first index out of range in a call. The length of its axis is negative if there is none.

        JAX's checkify cannot do this: it fails on `odeint` and on a batched loop, and refuses a deliberate `mode=`.
        """
        if not self.has_indexing:
            return None
        slots, given = [*self.constant_slots, *self.argument_slots], [*constants, *jax.tree.leaves(arguments)]
        return _run_checked(self.setup + self.body, dict(zip(slots, given, strict=True)), jnp.array([0, -1]))

    def with_constants(self, constants: list[jax.Array]) -> Callable[..., Any]:
        """Run the setup now, and give the function that runs the body."""
        known = dict(zip(self.constant_slots, constants, strict=True))
        _run(self.setup, known)

        def call(*arguments: Any) -> Any:
            values = known | dict(zip(self.argument_slots, jax.tree.leaves(arguments), strict=True))
            _run(self.body, values)
            return self.result_tree.unflatten(_read(self.results, values))

        return call


def read_jaxpr(closed: Any, result: Any, fixed: list[Any]) -> tuple[Code, list[Any], list[float]]:
    """A closed jaxpr's code, constant arrays and constant real numbers. Its last inputs are held at `fixed`."""
    jaxpr = closed.jaxpr
    n_arguments = len(jaxpr.invars) - len(fixed)
    slots: dict[Any, int] = {}

    def new(variables: list[Any]) -> list[int]:
        return [slots.setdefault(var, len(slots)) for var in variables]

    argument_slots = new(jaxpr.invars[:n_arguments])
    arrays = dict(zip(new([*jaxpr.invars[n_arguments:], *jaxpr.constvars]), [*fixed, *closed.consts], strict=True))
    scalars: dict[int, float] = {}

    def slot(atom: Any) -> int | Literal:
        if not isinstance(atom, Literal):
            return slots[atom]
        if not np.ndim(atom.val) and getattr(atom.aval, "dtype", None) != np.float64:
            return atom
        number = slots.setdefault(object(), len(slots))
        (arrays if np.ndim(atom.val) else scalars)[number] = atom.val
        return number

    steps = [_operation(eqn, [*map(slot, eqn.invars)], new(eqn.outvars)) for eqn in jaxpr.eqns]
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
    return Code(digest, jax.tree.structure(result), setup, body, *layout), [*arrays.values()], [*scalars.values()]


def _operation(eqn: Any, inputs: list[Any], outputs: list[Any]) -> _Operation:
    return _Operation(eqn.primitive, eqn.params, inputs, outputs, _is_checked(eqn))


def _primitives_in(steps: Iterable[Any]) -> Iterator[str]:
    """The names of the primitives in these operations or equations, at any depth."""
    for step in steps:
        yield step.primitive.name
        for jaxpr in jaxprs_in_params(step.params):
            yield from _primitives_in(jaxpr.eqns)


def _slots_among(atoms: Iterable[int | Literal]) -> set[int]:
    return {atom for atom in atoms if isinstance(atom, int)}


def _drop_unused(steps: list[_Operation], results: list[int | Literal]) -> tuple[list[_Operation], set[int]]:
    """The steps that the results depend on, and the slots that those read."""
    needed, kept = _slots_among(results), []
    for step in reversed(steps):
        if needed.intersection(step.outputs):
            needed |= _slots_among(step.inputs)
            kept.append(step)
    return kept[::-1], needed


def _split_off_setup(steps: list[_Operation], argument_slots: list[int]) -> tuple[list[_Operation], list[_Operation]]:
    """The steps that depend on constants alone, and the others."""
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
    return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]


def _run(steps: list[_Operation], values: dict[int, Any]) -> None:
    for primitive, params, inputs, outputs, _ in steps:
        result = primitive.bind(*_read(inputs, values), **primitive.get_bind_params(params))
        values.update(zip(outputs, result if primitive.multiple_results else [result], strict=True))


def _is_checked(eqn: Any, *outer: Any) -> bool:
    """Whether an equation holds a user's index, for which the user has not said what lies beyond the range.

    `outer` are the equations around it, innermost first, since its own traceback ends at the nearest `jit`.
    """
    if eqn.primitive.name not in _INDEXING:
        return any(_is_checked(inner, eqn, *outer) for jaxpr in jaxprs_in_params(eqn.params) for inner in jaxpr.eqns)
    mode, modes = eqn.params.get("mode"), jax.lax.GatherScatterMode
    # vmap turns w[i] into a clipped gather as well, but into one that collapses no axis.
    if eqn.primitive.name == "gather" and mode == modes.CLIP and eqn.params["dimension_numbers"].collapsed_slice_dims:
        return False
    # Elsewhere a jaxpr is the same with and without mode=, so only the call that made the equation can tell.
    tracebacks = filter(None, (each.source_info.traceback for each in (eqn, *outer)))
    for code, offset in (frame for each in tracebacks for frame in zip(*each.raw_frames(), strict=True)):
        if code.co_filename.startswith(_TRUSTED):
            return False
        if not code.co_filename.startswith(_JAX):
            return mode == modes.PROMISE_IN_BOUNDS or not {"mode", "fill_value"} & set(_keywords(code, offset))
    return True


@functools.lru_cache  # an unrolled loop makes the same call many times
def _keywords(code: CodeType, offset: int) -> tuple[str, ...]:
    """The names of the keyword arguments in the call at this offset of a function's bytecode."""
    *_, names, call = (step for step in dis.get_instructions(code) if step.offset <= offset)
    return names.argval if call.opname == "CALL_KW" else ()


def _run_checked(steps: list[_Operation], values: dict[Any, Any], fault: jax.Array) -> jax.Array:
    """Run the steps. It gives `fault` if that holds an index out of range already, or else the first that they take."""
    for step in steps:
        inputs = _read(step.inputs, values)
        if step.is_checked and step.primitive.name in _INDEXING:
            fault = _with_fault_of(step, inputs, fault)
        elif step.is_checked and (entered := _enter(step, inputs, fault)):
            fault, results = entered
            values.update(zip(step.outputs, results, strict=True))
            continue
        _run([step], values)
    return fault


def _call_checked(jaxpr: Any, fault: jax.Array, inputs: Sequence[Any]) -> tuple[jax.Array, list[Any]]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*jaxpr.consts, *inputs], strict=True))
    fault = _run_checked([_operation(eqn, eqn.invars, eqn.outvars) for eqn in jaxpr.eqns], values, fault)
    return fault, _read(jaxpr.outvars, values)


def _enter(step: _Operation, inputs: list[Any], fault: jax.Array) -> tuple[jax.Array, list[Any]] | None:
    """The fault and the results of a call, branch or loop, with its inside checked. None for any other operation."""
    name, params = step.primitive.name, step.params
    if name in _CALLS:
        return _call_checked(next(jaxprs_in_params(params)), fault, inputs)
    if name == "cond":
        branches = [functools.partial(_call_checked, branch) for branch in params["branches"]]
        return jax.lax.switch(inputs[0], branches, fault, inputs[1:])
    if name == "scan":
        fixed, carried, scanned = map(list, params["ft_in"].update(inputs).unpack())

        def turn(state: tuple[jax.Array, list[Any]], row: list[Any]) -> tuple[Any, list[Any]]:
            fault, results = _call_checked(params["jaxpr"], state[0], [*fixed, *state[1], *row])
            return (fault, results[: len(carried)]), results[len(carried) :]

        (fault, last), stacked = jax.lax.scan(turn, (fault, carried), scanned, params["length"], params["reverse"])
        return fault, [*last, *stacked]
    # Under vmap, a loop's finished lanes go on turning, out of range and to no effect, so that one is left alone.
    if name == "while" and not params["cond_jaxpr"].out_avals[0].shape:
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def tested(fault: jax.Array, carried: list[Any]) -> tuple[jax.Array, list[Any], jax.Array]:
            fault, (goes_on,) = _call_checked(params["cond_jaxpr"], fault, [*inputs[:first], *carried])
            return fault, carried, goes_on

        def repeat(state: tuple[jax.Array, list[Any], jax.Array]) -> tuple[jax.Array, list[Any], jax.Array]:
            return tested(*_call_checked(params["body_jaxpr"], state[0], [*inputs[first:second], *state[1]]))

        return jax.lax.while_loop(lambda state: state[2], repeat, tested(fault, inputs[second:]))[:2]
    return None


def _with_fault_of(step: _Operation, inputs: list[Any], fault: jax.Array) -> jax.Array:
    """`fault`, or where that is clear, the first index out of range in a slice, gather or scatter."""
    name, shape = step.primitive.name, np.shape(inputs[0])
    if name in _SLICES:
        starts, axes = jnp.array(inputs[_SLICES[name] :]), list(range(len(shape)))
        window = step.params.get("slice_sizes") or np.shape(inputs[1])
    elif name == "gather":
        starts, axes, window = (
            inputs[1],
            list(step.params["dimension_numbers"].start_index_map),
            step.params["slice_sizes"],
        )
    else:
        numbers = step.params["dimension_numbers"]
        starts, axes = inputs[1], list(numbers.scatter_dims_to_operand_dims)
        widths = (np.shape(inputs[2])[axis] for axis in numbers.update_window_dims)
        single = numbers.inserted_window_dims + numbers.operand_batching_dims
        window = [1 if axis in single else next(widths) for axis in range(len(shape))]
    if not np.size(starts):
        return fault
    starts, lengths = jnp.asarray(starts, int), np.take(shape, axes)
    is_outside = jnp.ravel((starts < 0) | (starts > lengths - np.take(window, axes)))
    first = jnp.argmax(is_outside)
    found = jnp.stack([starts.ravel()[first], jnp.asarray(lengths)[first % len(axes)]])
    return jnp.where(is_outside[first] & (fault[1] < 0), found, fault)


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
        steps = [_operation(eqn, named(eqn.invars), named(eqn.outvars)) for eqn in jaxpr.eqns]
        captured = [hashlib.sha256(np.asarray(value).tobytes()).hexdigest() for value in getattr(item, "consts", ())]
        return _describe([header, steps, named(jaxpr.outvars), captured])
    return repr(item)
