"""Values as JSON and a list of arrays. Reading them back calls none but the constructors that are named here."""

import datetime
import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import jax
import numpy as np
import scipy.sparse as sp

_PLAIN = {type(None), bool, int, str}


def _sparse(parts: list[Any]) -> sp.csr_array:
    matrix = sp.csr_array(tuple(parts[:3]), parts[3])
    matrix.check_format()
    return matrix


def _pandas(name: str) -> Callable[[list[Any]], Any]:
    return lambda parts: getattr(__import__("pandas"), name)(*parts)


# By the name of a type: how to take a value apart, and how to put it together again.
_FORMS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (repr, float),  # JSON has no infinity or NaN
    "tuple": (list, tuple),
    "dict": (lambda value: [list(value), list(value.values())], lambda parts: dict(zip(*parts, strict=True))),
    "bytes": (bytes.hex, bytes.fromhex),
    "range": (lambda value: [value.start, value.stop, value.step], lambda parts: range(*parts)),
    "ndarray": (lambda value: [value.ravel().tolist(), value.shape], lambda p: np.fromiter(p[0], object).reshape(p[1])),
    "csr_array": (lambda value: [value.data, value.indices, value.indptr, value.shape], _sparse),
    "Interval": (lambda value: [value.left, value.right, value.closed], _pandas("Interval")),
    **{name: (lambda value: [str(value)], _pandas(name)) for name in ("Timestamp", "Timedelta")},
    **{kind.__name__: (str, kind) for kind in (Decimal, Fraction, UUID)},
    **{kind.__name__: (str, kind.fromisoformat) for kind in (datetime.date, datetime.datetime, datetime.time)},
}


class Encoder:
    """Turns a value into what JSON can hold. Each array that it meets joins `arrays`, once, and leaves its number."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._places: dict[int, int] = {}

    def __call__(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if type(value) in _PLAIN or (type(value) is float and math.isfinite(value)):
            return value
        if type(value) is list:
            return value if set(map(type, value)) <= _PLAIN else [self(part) for part in value]
        if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
            array = np.asarray(value)
            if self._places.setdefault(id(array), len(self.arrays)) == len(self.arrays):
                self.arrays.append(array)
            return {"array": self._places[id(array)]}
        return self.compound(value)

    def compound(self, value: Any) -> dict[str, Any]:
        name = "dict" if isinstance(value, Mapping) else type(value).__name__
        if name not in _FORMS or (name == "Interval" and not hasattr(value, "closed")):
            raise ValueError(f"{value!r} is a {type(value).__name__}, which cannot be stored. Use text or numbers.")
        return {name: self(_FORMS[name][0](value))}


class Decoder:
    """Rebuilds a value from what `Encoder` made of it, given the same arrays."""

    def __init__(self, arrays: list[np.ndarray]) -> None:
        self._arrays = arrays

    def __call__(self, node: Any) -> Any:
        if type(node) is list:
            return [self(part) for part in node] if {list, dict} & set(map(type, node)) else node
        if type(node) is not dict:
            return node
        ((name, content),) = node.items()
        return self._arrays[content] if name == "array" else self.compound(name, content)

    def compound(self, name: str, content: Any) -> Any:
        return _FORMS[name][1](self(content))
