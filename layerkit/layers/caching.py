"""Keeping apart what each application of a layer caches.

Layers cache on `self`. A model lifts the cache off after `forward` and lends it back for
`backward`, so a layer can be applied twice and holds no activations between steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerkit.layers.layer import Layer

Cache = list[tuple[dict[str, Any], dict[str, Any]]]  # each layer's `vars()`, and what it cached


def record(
    family: list[Layer], forward: Callable[..., Any], *args: Any, **kwargs: Any
) -> tuple[Any, Cache]:
    """Call `forward`, and return its result with what it cached on a layer's family."""
    found = []
    for member in family:
        found.append((member, vars(member).copy()))
    cache: Cache = []
    try:
        return forward(*args, **kwargs), cache
    finally:
        for member, before in found:
            now = vars(member)
            cached = _take_off(now, member._cache_names, before)
            if len(now) != len(before):  # a branch that the probe did not reach
                cached |= _take_off(now, now.keys() - before.keys() - member._state_names, before)
            if cached:
                cache.append((now, cached))


def replay(cache: Cache, backward: Callable[[Any], Any], dy: Any) -> Any:
    """Call `backward` with the cache in place."""
    lent = []
    try:
        for attributes, cached in cache:
            lent.append((attributes, cached, attributes.copy()))
            attributes.update(cached)
        return backward(dy)
    finally:
        while lent:
            _take_off(*lent.pop())


def _take_off(
    attributes: dict[str, Any], names: Iterable[str], before: dict[str, Any]
) -> dict[str, Any]:
    """Return these attributes, and leave them as they were before."""
    taken = {}
    for name in names:
        if name in attributes:
            taken[name] = attributes[name]
            if name in before:
                attributes[name] = before[name]
            else:
                del attributes[name]
    return taken
