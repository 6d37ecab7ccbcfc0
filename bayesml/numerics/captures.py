"""Arrays that a user's function captures.

While the user's own jitted function holds a NumPy array in float32, JAX hands that rounded copy to every other trace
that meets the same object. A new view of the array is a new object, and costs nothing.
"""

import types
from typing import Any

import numpy as np

SMALL_DICT = 100  # a larger one is a table to look things up in, and not worth a search
DEPTH = 4  # of functions and dicts within each other: it covers a likelihood's helpers, and ends any cycle
_EMPTY = types.CellType()


def with_fresh_views(value: Any, depth: int = DEPTH) -> Any:
    """A copy of `value` with a new view of each array in its functions and dicts, or itself if there is none."""
    if type(value) is np.ndarray:
        return value.view()
    if type(value) is dict and depth and len(value) < SMALL_DICT:
        return value | changed if (changed := _changed(value, depth)) else value
    if not isinstance(value, types.FunctionType) or not depth:
        return value
    code, cells = value.__code__, value.__closure__ or ()
    named = _changed({name: value.__globals__.get(name) for name in _names_in(code)}, depth)
    enclosed = _changed({place: cell.cell_contents for place, cell in enumerate(cells) if cell != _EMPTY}, depth)
    if not named and not enclosed:
        return value
    cells = tuple(types.CellType(enclosed[place]) if place in enclosed else cell for place, cell in enumerate(cells))
    copy = types.FunctionType(code, value.__globals__ | named, value.__name__, value.__defaults__, cells)
    copy.__kwdefaults__ = value.__kwdefaults__
    return copy


def _changed(values: dict[Any, Any], depth: int) -> dict[Any, Any]:
    return {key: new for key, old in values.items() if (new := with_fresh_views(old, depth - 1)) is not old}


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return set(code.co_names).union(*inner)
