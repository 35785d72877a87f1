"""Keeping apart what each application of a layer caches.

Layers cache on `self`. A model lifts the cache off after `forward` and lends it back for
`backward`, so a layer can be applied twice and holds no activations between steps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerkit.layers.layer import Layer

Cache = list[tuple[dict[str, Any], dict[str, Any]]]  # each layer's `vars()`, and what it cached


def record(
    family: list[Layer], forward: Callable[..., Any], *args: Any, **kwargs: Any
) -> tuple[Any, Cache]:
    """Call `forward`, and return its result with what it cached on a layer's family."""
    found = [(member, vars(member).copy()) for member in family]
    cache: Cache = []
    try:
        result = forward(*args, **kwargs)
    finally:
        for member, before in found:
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
