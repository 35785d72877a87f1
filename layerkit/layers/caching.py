"""Keeping apart what each application of a layer caches.

Layers cache on `self`. A model lifts the cache off after `forward` and lends it back for
`backward`, so a layer can be applied twice and holds no activations between steps.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from layerkit.layers.layer import Layer

Cache = list[tuple[dict[str, Any], dict[str, Any]]]  # each layer's `vars()`, and what it cached


def record(
    layer: Layer, forward: Callable[..., Any], *args: Any, **kwargs: Any
) -> tuple[Any, Cache]:
    """Call `forward`, and return its result with what it cached on the layer and its sublayers."""
    family = [(member, vars(member).copy()) for member in layer.family()]
    cache: Cache = []
    try:
        result = forward(*args, **kwargs)
    finally:
        for member, before in family:
            now = vars(member)
            names = (now.keys() - before.keys() - member._state_names) | member._cache_names
            if cached := {name: now[name] for name in names if name in now}:
                cache.append((now, cached))
                _put_back(now, cached, before)
    return result, cache


def replay(cache: Cache, backward: Callable[[Any], Any], dy: Any) -> Any:
    """Call `backward` with the cache in place."""
    found = [attributes.copy() for attributes, _ in cache]
    try:
        for attributes, cached in cache:
            attributes.update(cached)
        return backward(dy)
    finally:
        for (attributes, cached), before in zip(reversed(cache), reversed(found), strict=True):
            _put_back(attributes, cached, before)


def _put_back(attributes: dict[str, Any], cached: dict[str, Any], before: dict[str, Any]) -> None:
    for name in cached:
        if name in before:
            attributes[name] = before[name]
        else:
            attributes.pop(name, None)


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

    namespace = {"__getattribute__": read, "__setattr__": write, "__slots__": ()}
    layer.__class__ = type(cls)(cls.__name__, (cls,), namespace)
