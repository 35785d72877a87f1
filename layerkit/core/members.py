"""Finding the layers or the weights that an object holds."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from layerkit.core.config import Configurable
from layerkit.core.parameter import Parameter

T = TypeVar("T")

HOLD_NOTHING = frozenset({type(None), bool, int, float, str, bytes, range})
_BUILT_IN = frozenset({list, tuple, frozenset})


def members(owner: object, kind: type[T]) -> list[T]:
    """Return the objects of one kind in an object's attributes, and in containers there."""
    found: list[T] = []
    _gather(vars(owner).values(), kind, found, set())
    return found


def is_plain(value: Any) -> bool:
    """Whether it is an object that only has attributes, and no part of a model in its own right."""
    others = Configurable, Parameter, Collection, type, FunctionType, ModuleType
    return not isinstance(value, others) and type(value).__dictoffset__ != 0


def _gather(values: Iterable[Any], kind: type[T], found: list[T], visited: set[int]) -> None:
    for value in tuple(values):  # another thread may be adding to them
        own = type(value)
        if own in HOLD_NOTHING or (own in _BUILT_IN and HOLD_NOTHING.issuperset(map(type, value))):
            continue
        if isinstance(value, kind):
            found.append(value)
        elif own is not Parameter and id(value) not in visited:
            visited.add(id(value))
            _gather(_contents(value), kind, found, visited)


def _contents(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple):
        return value
    if type(value) is dict:
        return value.values()
    if hasattr(type(value), "__array__"):
        return value.flat if type(value) is np.ndarray and value.dtype == object else ()
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, set | frozenset):  # the order of the weights must survive saving
        return sorted(value, key=lambda item: getattr(item, "_serial_number", 0))
    if isinstance(value, SimpleNamespace):
        return vars(value).values()
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if is_plain(value):  # which may be a callback or a logger, so not its model, nor all it knows
        return [v for v in vars(value).values() if not (is_plain(v) or hasattr(type(v), "fit"))]
    return value if isinstance(value, Collection) else ()
