"""A prior as a sequence of parameters: their shapes, their labels, and their places in one unconstrained vector."""

import itertools
import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from bayesml.distributions import Distribution, Laplace
from bayesml.distributions.base import Placed
from bayesml.distributions.supports import Shape
from bayesml.errors import blaming, listing
from bayesml.numerics.arrays import Array, ArrayLike
from bayesml.numerics.captures import with_fresh_views
from bayesml.numerics.precision import is_traced
from bayesml.numerics.tracing import shapes_from

# Each entry is a distribution, a known number, or a function of earlier entries that gives a distribution or a number.
Prior = Mapping[str, Any]
Axes = Mapping[Hashable, list[Any]]
Density = Literal["likelihood", "mode", "posterior"]  # for the MLE, for MAP, and for whatever integrates


class Values(dict[str, ArrayLike]):
    """The `p` that users' functions receive."""

    def __missing__(self, name: str) -> ArrayLike:
        raise ValueError(f"there is no parameter {name!r} at this point, only {listing(self, 20) or 'none'}.")


def walk(prior: Prior, choose: Callable[[str, Distribution], ArrayLike]) -> Values:
    """Go through the entries in order, with `choose` giving a value to each one that is a distribution."""
    values = Values()
    for name, entry in prior.items():
        with blaming(f"The prior of {name!r}"):
            declared = with_fresh_views(entry)(Values(values)) if callable(entry) else with_fresh_views(entry)
            is_random = isinstance(declared, Distribution)
            values[name] = choose(name, declared) if is_random else jnp.asarray(declared, float)
    return values


@dataclass(frozen=True)
class Parameter:
    """The shape of one entry of a prior, and what the engines must know of its distribution."""

    shape: Shape
    axes: tuple[Hashable | None, ...]  # the name of each axis that has labels
    free_shape: Shape | None = None  # None for a quantity computed from others
    is_dependent: bool = False  # whether its prior is a function of earlier entries
    is_proper: bool = True
    has_kink: bool = False  # a fixed Laplace prior, which MAP treats as an L1 penalty
    is_bounded_below: bool = False
    is_bounded_above: bool = False
    has_funnel: bool = False  # whether more than its prior's location, such as a scale or a bound, is uncertain

    @property
    def free_size(self) -> int:
        return 0 if self.free_shape is None else math.prod(self.free_shape)


@dataclass(frozen=True)
class Layout:
    """The entries of a prior that vary, with the labels of their axes. Known numbers are not among them."""

    parameters: dict[str, Parameter]
    axes: Axes

    @classmethod
    def of(cls, prior: Prior, axes: Axes) -> Layout:
        """The layout of a prior, found by tracing it with these axes. Nothing is computed."""
        declared: dict[str, Parameter] = {}

        def measure(name: str, distribution: Distribution) -> ArrayLike:
            shape, axis_names = shape_of(distribution, axes)
            dependent = callable(prior[name])
            free_shape = distribution.support.free_shape(shape)
            kink = isinstance(distribution, Laplace) and not dependent
            ends = distribution.support.bounds
            below, above = (is_traced(end) or bool(np.isfinite(np.asarray(end)).all()) for end in ends)
            beside_location = jax.tree.leaves(distribution.arguments | {"loc": None})
            funnel = dependent and any(map(is_traced, beside_location))
            declared[name] = Parameter(
                shape, axis_names, free_shape, dependent, distribution.is_proper, kink, below, above, funnel
            )
            return jnp.zeros(shape)

        shapes = {name: value.shape for name, value in shapes_from(lambda: dict(walk(prior, measure))).items()}
        varying = [name for name in prior if name in declared or callable(prior[name])]
        return cls({name: declared.get(name) or _derived(shapes[name], declared) for name in varying}, axes)

    def only(self, names: list[str]) -> Layout:
        """The layout of these entries alone."""
        return Layout({name: self.parameters[name] for name in names}, self.axes)

    @property
    def size(self) -> int:
        return sum(parameter.free_size for parameter in self.parameters.values())

    @property
    def spans(self) -> dict[str, slice]:
        """Where each declared parameter lies in the unconstrained vector."""
        ends = itertools.accumulate(parameter.free_size for parameter in self.parameters.values())
        pairs = zip(self.parameters.items(), ends, strict=True)
        return {name: slice(end - part.free_size, end) for (name, part), end in pairs if part.free_shape is not None}

    def unpack(self, vector: Array) -> dict[str, Array]:
        """Each declared parameter's part of an unconstrained vector."""
        return {name: vector[span].reshape(self.parameters[name].free_shape or ()) for name, span in self.spans.items()}

    def mask(self, test: Callable[[Parameter], bool]) -> np.ndarray:
        """Which coordinates of the unconstrained vector belong to a parameter that passes the test."""
        parts = self.parameters.values()
        return np.repeat(np.array([test(part) for part in parts], bool), [part.free_size for part in parts])

    @property
    def is_bounded(self) -> np.ndarray:
        """Which coordinates are logarithms or logits."""
        return self.mask(lambda part: part.is_bounded_below or part.is_bounded_above)

    def labels(self, name: str) -> list[str]:
        """A name for each element of a parameter, such as "effect[Aitkin]"."""
        parameter = self.parameters[name]
        ticks = [self.axes.get(axis, range(size)) for axis, size in zip(parameter.axes, parameter.shape, strict=True)]
        return [f"{name}[{', '.join(map(str, index))}]" if index else name for index in itertools.product(*ticks)]

    def names_at(self, coordinates: np.ndarray) -> list[str]:
        """The elements, or else the parameters, that a mask over the unconstrained vector picks out."""
        names: list[str] = []
        for name, span in self.spans.items():
            labels = self.labels(name)
            if len(labels) == span.stop - span.start:
                names += itertools.compress(labels, coordinates[span])
            elif coordinates[span].any():
                names.append(name)
        return names


def shape_of(distribution: Distribution, axes: Axes) -> tuple[Shape, tuple[Hashable | None, ...]]:
    """The shape of a parameter with this prior, and the names of its axes."""
    own, event_ndim = distribution.value_shape, distribution.support.event_ndim
    declared: tuple[int | str, ...] | None = distribution.shape
    if declared is None:
        declared = own if distribution.per is None else own[max(len(own) - event_ndim, 0) :]
    if len(declared) < event_ndim:
        raise ValueError(f"{type(distribution).__name__} needs shape= to give its length.")
    if unknown := [axis for axis in declared if isinstance(axis, str) and axis not in axes]:
        raise ValueError(f"shape={unknown[0]!r} names no axis of this data, which has {listing(axes) or 'none'}.")
    names: tuple[Hashable | None, ...] = tuple(axis if isinstance(axis, str) else None for axis in declared)
    shape = tuple(len(axes[axis]) if isinstance(axis, str) else axis for axis in declared)
    if distribution.per is not None:
        if distribution.per not in axes:
            raise ValueError(f"per={distribution.per!r} names no column of X.")
        names, shape = (distribution.per, *names), (len(axes[distribution.per]), *shape)
    if not broadcasts_to(own, shape):
        raise ValueError(f"{type(distribution).__name__}'s arguments have shape {own}, but the parameter has {shape}.")
    return shape, names


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))


def _derived(shape: Shape, declared: dict[str, Parameter]) -> Parameter:
    """A computed quantity takes the labels of the parameters that have its shape, if those agree."""
    candidates = {parameter.axes for parameter in declared.values() if parameter.shape == shape}
    return Parameter(shape, candidates.pop() if len(candidates) == 1 else (None,) * len(shape))


def place(
    prior: Prior,
    free: Mapping[str, Array],
    density: Density,
    centring: Mapping[str, Array] | None = None,
    integrated: Collection[str] = (),
) -> tuple[Values, ArrayLike, dict[str, Placed]]:
    """The values at unconstrained numbers, the prior's share of the chosen log density, and how each was placed.

    For the posterior, a prior that depends on other parameters is written as its location plus its scale times a free
    number, which removes the funnel of a hierarchical model. `centring`, from 0 to 1, undoes that where data are rich.
    A mode has no Jacobian, keeps such priors as declared, and leaves a fixed Laplace prior to the optimiser. Entries
    that will be `integrated` out are always placed as for the posterior.
    """
    terms, placed = [], {}

    def choose(name: str, distribution: Distribution) -> ArrayLike:
        dependent = callable(prior[name])
        if density == "posterior" or name in integrated:
            placed[name] = distribution.place(free[name], centring[name] if centring and dependent else None)
            terms.append(placed[name].log_density)
            return distribution.support.off_bounds(placed[name].value)  # a likelihood may take log(1 - p)
        value = (distribution.support.constrain(free[name]) if dependent else distribution.place(free[name], None))[0]
        if density == "mode" and (dependent or not isinstance(distribution, Laplace)):
            terms.append(jnp.sum(distribution.log_density(value)))
        return value

    return walk(prior, choose), sum(terms), placed
