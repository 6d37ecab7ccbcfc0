"""Everything that leans on JAX's internal or experimental interfaces. If a new JAX breaks bayesml, look here first.

Most of it reads a jaxpr into `Code`, a list of operations on numbered slots, and runs that list again.
"""

import hashlib
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import checkify
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Literal, Primitive
from jax.extend.random import define_prng_impl

type IndexCheck = checkify.Error

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}  # XLA's option to use AVX-512, where the CPU has it
# Less work for LLVM. Together these two take about a tenth off a first NUTS fit, and do not slow later ones.
UNOPTIMISED = {"xla_backend_optimization_level": 0}
LIGHTLY_OPTIMISED = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
# Closures, new on each trace. Programs are traced after differentiation, so these rules' effect is in the code.
_DERIVATIVE_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}


def in_one_kernel[T](result: T) -> T:
    """The result of a jitted call, marked so that XLA emits the whole call as one CPU kernel."""
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")


def define_generator(name: str, **operations: Callable[..., jax.Array]) -> Any:
    """A random generator with keys of two 32-bit words, from its `seed`, `split`, `fold_in` and `random_bits`."""
    return define_prng_impl(key_shape=(2,), name=name, tag=name, **operations)


def check_indices(function: Callable[..., Any], *arguments: Any) -> IndexCheck:
    """The first index out of range in a call, if there is one."""
    return checkify.checkify(function, checkify.index_checks)(*arguments)[0]


class _Operation(NamedTuple):
    """One equation of a jaxpr, with slot numbers for its variables."""

    primitive: Primitive
    params: dict[str, Any]
    inputs: list[int | Literal]
    outputs: list[int]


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
        """Whether it may look anything up by a computed index."""
        return any(step.primitive.name in ("gather", "scatter-add", "scan") for step in self.setup + self.body)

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

    steps = [_Operation(eqn.primitive, eqn.params, [*map(slot, eqn.invars)], new(eqn.outvars)) for eqn in jaxpr.eqns]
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
    return [values[atom] if isinstance(atom, int) else atom.val for atom in atoms]


def _run(steps: list[_Operation], values: dict[int, Any]) -> None:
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
