"""The unconstrained positions behind the values in `MCMC(init=...)`.

Distributions give only the map from unconstrained numbers to values, and a user's own may be any such map, so it is
inverted numerically. The parameters are taken in order, since each one's map depends on those before it.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.optimize

from bayesml.errors import listing
from bayesml.inference.methods import Init
from bayesml.inference.start import SHRINKAGES, START_RANGE
from bayesml.inference.target import Target
from bayesml.parameters import broadcasts_to

REACH, BISECTIONS = 230.0, 64  # in the inverse sinh of a coordinate: up to 1e100, and down to rounding
TOLERANCE = 1e-6  # relative, in reaching a value; it admits shares that were computed in float32
ZERO = 1e-12  # what rounding leaves of a value of zero


def initial_positions(target: Target, init: Init, chains: int) -> np.ndarray:
    """A position for each chain. Parameters with no given value start at random, within the bulk of their priors."""
    each = [init] * chains if isinstance(init, Mapping) else init
    if len(each) != chains:
        raise ValueError(f"init gives {len(each)} starts for {chains} chains. Give one for each, or a single dict.")
    return np.array([_position(target, values) for values in each])


def _position(target: Target, values: Mapping[str, Any]) -> np.ndarray:
    layout = target.layout
    if unknown := [name for name in values if name not in layout.parameters]:
        raise ValueError(f"init names {listing(unknown)}, but the parameters are {listing(layout.spans, 20)}.")
    point = target.problem.rng.uniform(-START_RANGE, START_RANGE, target.size)
    for position in SHRINKAGES[:, None] * point:
        reached = all(_move_to(target, position, name, values[name]) for name in layout.spans if name in values)
        energy, gradient = target.evaluate(position)
        if reached and np.isfinite(energy) and np.isfinite(gradient).all():
            return position
    found = target.values(position[None, None])
    for name in layout.spans:
        if name in values and not _is_close(found[name], values[name]):
            raise ValueError(f"init for {name!r} is outside the support of its prior, or on its edge. Start inside it.")
    raise target.gradient_error(below=np.inf) or ValueError("The density is zero or NaN at init. Start elsewhere.")


def _is_close(found: np.ndarray, wanted: Any) -> bool:
    return np.allclose(found, wanted, TOLERANCE, ZERO)


def _move_to(target: Target, position: np.ndarray, name: str, value: Any) -> bool:
    """Change one parameter's part of `position`, so that it has this value. Returns whether that could be done."""
    parameter, span = target.layout.parameters[name], target.layout.spans[name]
    if not broadcasts_to(np.shape(value), parameter.shape):
        raise ValueError(f"init for {name!r} has shape {np.shape(value)}, but the parameter has {parameter.shape}.")
    wanted, before = np.broadcast_to(value, parameter.shape).ravel(), position[span].copy()

    def move(free: np.ndarray) -> np.ndarray:
        position[span] = free
        return target.values(position[None, None])[name].ravel()

    if parameter.free_shape == parameter.shape:
        free = _bisect(move, wanted)
        if np.abs(free).max(initial=0) < np.sinh(REACH - 1) and _is_close(move(free), wanted):
            return True
        if wanted.size == 1:
            move(before)
            return False
    # The entries of a simplex, an ordered vector or a correlation matrix move together.
    scale = np.abs(wanted).max() or 1
    free = scipy.optimize.least_squares(lambda free: (move(free) - wanted) / scale, 0 * before, gtol=None).x
    return _is_close(move(free), wanted)


def _bisect(increasing: Callable[[np.ndarray], np.ndarray], wanted: np.ndarray) -> np.ndarray:
    """Invert a function that acts on each entry alone."""
    low, high = np.full(wanted.shape, -REACH), np.full(wanted.shape, REACH)
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        found = increasing(np.sinh(middle))
        is_short = np.where(np.isnan(found), middle < 0, found < wanted)
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return np.sinh(high)
