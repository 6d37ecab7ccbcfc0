"""A posterior's arrays by name, and their parts by level."""

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from bayesml.data.columns import level_of
from bayesml.errors import listing
from bayesml.parameters import Layout


class _ByLevel(dict[Any, Any]):
    """Arrays whose last axes are those of a layout's parameters."""

    def __init__(self, arrays: Mapping[str, Any], layout: Layout) -> None:
        super().__init__(arrays)
        self._layout = layout

    def __contains__(self, key: object) -> bool:
        return self.get(key) is not None

    def get(self, key: Any, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def __missing__(self, key: Any) -> Any:
        """`["effect", "Aitkin"]`, or "effect[Aitkin]" as a summary names it."""
        name, *levels = key if isinstance(key, tuple) and key else (str(key).partition("[")[0],)
        if name not in self._layout.parameters:
            raise KeyError(f"There is no parameter {key!r}, only {listing(self, 20)}.")
        parameter, values = self._layout.parameters[name], self[name]
        if not isinstance(key, tuple):
            index = np.unravel_index(_place(key, self._layout.labels(name), name), parameter.shape)
            return values[..., *index][()]
        if len(levels) > len(parameter.shape):
            raise KeyError(f"{name!r} has {len(parameter.shape)} axes, but {key!r} names {len(levels)} levels.")
        ticks = (
            self._layout.axes.get(axis, range(size)) for axis, size in zip(parameter.axes, parameter.shape, strict=True)
        )
        places = [_place(level_of(level), list(own), name) for level, own in zip(levels, ticks, strict=False)]
        return values[..., *places, *[slice(None)] * (len(parameter.shape) - len(places))][()]


def _place(level: Hashable, levels: list[Any], name: str) -> int:
    for spelling in (level, str(level)):  # a feature's name is text, even if its column's is a number
        if spelling in levels:
            return levels.index(spelling)
    raise KeyError(f"{name!r} has no {level!r}, only {listing(levels)}.")


def read_only(arrays: Mapping[str, Any], layout: Layout) -> Mapping[Any, np.ndarray]:
    """The arrays in a mapping that cannot be changed, and that also finds their parts by level."""
    views = {name: np.asarray(value, float).view() for name, value in arrays.items()}
    for view in views.values():
        view.flags.writeable = False
    return MappingProxyType(
        _ByLevel({name: view[()] if view.ndim == 0 else view for name, view in views.items()}, layout)
    )
