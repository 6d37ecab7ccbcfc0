"""Fitted models as JSON and arrays: the records of `records.py`, and places for the user's own code."""

import dataclasses
import enum
from typing import Any

import equinox as eqx
import numpy as np

from bayesml.distributions import Distribution
from bayesml.estimator import Estimator
from bayesml.kernels import Kernel
from bayesml.model import Model
from bayesml.numerics.codec import Decoder, Encoder
from bayesml.saving.records import NAMES, RECORDS

FITTED = "fitted"  # the field for all that an estimator has learned, beside its settings


def _fields_of(value: Any) -> dict[str, Any]:
    """The parts of a record, or of a user's own distribution or kernel, under their names in a file."""
    if isinstance(value, Estimator):
        return value.get_params(deep=False) | ({FITTED: value._result} if value.__sklearn_is_fitted__() else {})
    if isinstance(value, enum.Enum):
        return {"name": next(name for name, member in _attributes(type(value)).items() if member == value.name)}
    return {name: getattr(value, attribute) for name, attribute in _attributes(type(value)).items()}


def _attributes(kind: type) -> dict[str, str]:
    """By its name in a file, each attribute's name in the code. A public class's are its documented arguments."""
    listed = RECORDS[NAMES[kind]].attributes if kind in NAMES else {}
    return listed or {field.name: field.name for field in dataclasses.fields(kind)}


def _rebuilt(kind: type, fields: dict[str, Any]) -> Any:
    if issubclass(kind, Estimator):
        estimator = kind(**{name: value for name, value in fields.items() if name != FITTED})
        if FITTED in fields:
            setattr(estimator, kind._RESULT, fields[FITTED])
        return estimator
    if issubclass(kind, enum.Enum):
        return kind[_attributes(kind)[fields["name"]]]
    arguments = {attribute: fields[name] for name, attribute in _attributes(kind).items()}
    if not issubclass(kind, eqx.Module):
        return kind(**arguments)
    module = object.__new__(kind)  # a user's subclass may have a constructor of its own
    for attribute, value in arguments.items():
        object.__setattr__(module, attribute, value)
    return module


class RecordEncoder(Encoder):
    """Encodes records too. The user's own code is left out: it joins `own_code`, and the file holds its place there."""

    def __init__(self) -> None:
        super().__init__()
        self.own_code: list[object] = []

    def _place_of(self, code: object) -> int:
        if not any(code is known for known in self.own_code):
            self.own_code.append(code)
        return [code is known for known in self.own_code].index(True)

    def _fields(self, record: object) -> dict[str, Any]:
        return {name: self(value) for name, value in _fields_of(record).items()}

    def compound(self, value: Any) -> Any:
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return None
        if isinstance(value, Model) and type(value.likelihood) not in NAMES:
            return {"own": self._place_of(value)}
        if type(value) in NAMES:
            return {NAMES[type(value)]: self._fields(value)}
        if isinstance(value, Distribution | Kernel):
            return {"own instance": [self._place_of(type(value)), self._fields(value)]}
        if isinstance(value, type) and value in NAMES:
            return {"class": NAMES[value]}
        if callable(value) or hasattr(value, "predict"):
            return {"own": self._place_of(value)}
        return super().compound(value)


class RecordDecoder(Decoder):
    """Reads what `RecordEncoder` wrote, with the user's own code given again in the same order."""

    def __init__(self, arrays: list[np.ndarray], own_code: list[Any]) -> None:
        super().__init__(arrays)
        self._own_code = own_code

    def compound(self, name: str, content: Any) -> Any:
        if name == "own":
            return self._own_code[content]
        if name == "class":
            return RECORDS[content].kind
        if name == "own instance":
            kind, content = self._own_code[content[0]], content[1]
        elif name in RECORDS:
            kind = RECORDS[name].kind
        else:
            return super().compound(name, content)
        wanted = content if issubclass(kind, Estimator | enum.Enum) else _attributes(kind)
        return _rebuilt(kind, {field: self(content[field]) for field in wanted})


def own_code_in(value: object) -> list[object]:
    """The user's functions, classes and models within a value, in the order in which a file numbers them."""
    search = RecordEncoder()
    search(value)
    return search.own_code
