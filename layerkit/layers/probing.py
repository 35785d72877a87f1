"""Learning about a layer by running a copy of it: its output's shape, its caches, its state."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.layers.symbolic import Shape
from layerkit.parameter import Array

if TYPE_CHECKING:
    from layerkit.layers.layer import Layer

FREE_SIZES = 48, 96  # tried for an axis of any length


def output_shape(layer: Layer, input_shape: Any) -> Shape:
    """Try both modes, with different sizes for the free axes. The sizes that follow are free."""

    def attempt(rows: int, free_size: int, training: bool, stand_in: Layer) -> Shape:
        def example(shape: Shape) -> Array:
            sizes = [rows, *(free_size if size is None else size for size in shape[1:])]
            return np.full(sizes, layer.index_limit is None, layer.dtype)

        many = isinstance(input_shape, list)
        x = [example(shape) for shape in input_shape] if many else example(input_shape)
        y = stand_in.forward(x, training=training)
        if getattr(y, "shape", ())[:1] != (rows,):
            raise ValueError("forward must return one array with a row for each example.")
        return tuple(y.shape)

    try:
        first, second = probe(
            layer,
            [
                functools.partial(attempt, 2, FREE_SIZES[0], True),
                functools.partial(attempt, 3, FREE_SIZES[1], False),
            ],
        )
    except ValueError as error:
        message = f"'{layer.name}' cannot take input of shape {input_shape}: {error}"
        raise ValueError(message) from error
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def probe(layer: Layer, calls: list[Callable[[Any], Any]]) -> list[Any]:
    """Try each call on a throw-away copy of the layer, and return the results.

    This also tells caches from state. An attribute that is written before it is read is a cache.
    One that is read first carries something from call to call, and must be left alone.
    """
    copies: dict[int, Any] = {}
    stand_in = copy.deepcopy(layer, copies)
    logs: list[tuple[Layer, list[dict[str, bool]]]] = [(m, []) for m in layer.family()]
    for member, log in logs:
        _watch(copies[id(member)], log)
    results = []
    for call in calls:
        for _, log in logs:
            log.append({})
        with np.errstate(all="ignore"):
            results.append(call(stand_in))
    for member, log in logs:
        accesses = [access for one_call in log for access in one_call.items()]
        built_for = vars(copies[id(member)]).get("_input_shape")
        if not member.built and built_for is not None:  # a sublayer that its first call builds
            member.ensure_built(built_for)
            accesses += [(name, False) for name in vars(member)]
        member._state_names |= {name for name, written in accesses if not written}
        member._cache_names |= {name for name, written in accesses if written}
        member._cache_names -= member._state_names
    return results


def _watch(layer: Layer, log: list[dict[str, bool]]) -> None:
    """Note in the log's last entry whether the first access to each attribute is a write."""
    cls: Any = type(layer)

    def read(self: Layer, name: str) -> Any:
        if log:
            log[-1].setdefault(name, False)
        return cls.__getattribute__(self, name)

    def write(self: Layer, name: str, value: Any) -> None:
        log[-1].setdefault(name, True)
        cls.__setattr__(self, name, value)

    namespace: dict[str, Any] = {"__getattribute__": read, "__setattr__": write, "__slots__": ()}
    namespace["__module__"] = cls.__module__  # or a user's class would pass for a built-in one
    layer.__class__ = type(cls)(cls.__name__, (cls,), namespace)
