"""A record of everything that some objects hold, to tell later whether any of it has changed."""

from collections.abc import Iterable
from enum import Enum
from functools import partial
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from layerkit import changes
from layerkit.config import Configurable
from layerkit.parameter import Array, Parameter

MOST_ITEMS = 20_000
UNCHANGING = (int, float, complex, str, bytes, range, slice, type(None), np.generic, np.dtype, Enum)


def _is_ours(thing: object) -> bool:
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "layerkit"


class Snapshot:
    """The attributes of some parts, with those of everything that they hold.

    Attributes:
        complete: Whether it covers all that the parts' code can read. Users' code can also read
            globals, files or the clock, so it never does for that.
    """

    def __init__(self, parts: Iterable[object]) -> None:
        self.complete = True
        self._stamp = changes.stamp
        self._unstamped: tuple[list[Any], list[Any]] = [], []  # what can change without a new stamp
        self._live: list[Any] = []  # attribute dictionaries and containers
        self._copies: list[Any] = []
        self._owners: list[object] = []
        self._classes: dict[int, type] = {}  # by their attribute dictionaries, which are read-only
        self._arrays: list[tuple[Array, bytes, object]] = []
        parts = list(parts)
        self._seen = {id(part) for part in parts}
        for part in parts:
            pending = list(self._record(part, part))
            while pending and len(self._seen) < MOST_ITEMS:
                item = pending.pop()
                if not isinstance(item, UNCHANGING) and id(item) not in self._seen:
                    self._seen.add(id(item))
                    pending += self._record(item, part)
            self.complete &= not pending
        del self._seen

    def _record(self, item: Any, owner: object) -> Iterable[object]:
        """Note what the item holds now, and return those things."""
        if isinstance(item, np.ndarray):
            self.complete &= item.size < MOST_ITEMS
            if item.size < MOST_ITEMS:
                self._arrays.append((item, item.tobytes(), owner))
            return ()
        if isinstance(item, tuple | frozenset):
            return item
        if isinstance(item, FunctionType | ModuleType | MethodType | partial):
            self.complete &= isinstance(item, FunctionType) and _is_ours(item)
            return ()
        if isinstance(item, list | set | dict):
            self._watch(item, item.copy(), owner)
            return list(item.values() if isinstance(item, dict) else item)
        self.complete &= _is_ours(item if isinstance(item, type) else type(item))
        if hasattr(item, "__dict__"):
            is_stamped = isinstance(item, Configurable | Parameter)
            self._watch(live := vars(item), dict(live), owner, is_stamped)
            if isinstance(item, type):
                self._classes[id(live)] = item
            if not isinstance(item, type | Parameter):  # a parameter's numbers are read at run time
                return [*vars(item).values(), type(item)]
        return ()

    def _watch(self, live: object, copy: object, owner: object, is_stamped: bool = False) -> None:
        if not is_stamped:
            self._unstamped[0].append(live)
            self._unstamped[1].append(copy)
        self._live.append(live)
        self._copies.append(copy)
        self._owners.append(owner)

    def still_holds(self) -> bool:
        """Whether nothing has changed for certain."""
        stamp = changes.stamp
        live, copies = self._unstamped if stamp is self._stamp else (self._live, self._copies)
        try:
            if not self.complete or live != copies:
                return False
        except Exception:  # an array, or another thread's stand-in, has taken something's place
            return False
        self._stamp = stamp
        return not self._arrays or all(a.tobytes() == old for a, old, _ in self._arrays)

    def restore(self) -> list[object]:
        """Undo every change, and return the parts that had one."""
        changed = []
        for live, copy, owner in zip(self._live, self._copies, self._owners, strict=True):
            if _identities(live) != _identities(copy):
                changed.append(owner)
                if isinstance(live, list):
                    live[:] = copy
                elif isinstance(live, MappingProxyType):
                    _restore_class(self._classes[id(live)], copy)
                else:
                    live.clear()
                    live.update(copy)
        for array, old, owner in self._arrays:
            if array.tobytes() != old:
                changed.append(owner)
                array[...] = np.frombuffer(old, array.dtype).reshape(array.shape)
        return changed


def _restore_class(cls: type, attributes: dict[str, Any]) -> None:
    for name in {*vars(cls), *attributes}:
        if name not in attributes:
            delattr(cls, name)
        elif vars(cls).get(name) is not attributes[name]:
            setattr(cls, name, attributes[name])


def _identities(container: Any) -> object:
    if isinstance(container, dict | MappingProxyType):
        # Python adds a few names of its own to classes, as it needs them.
        return {key: id(value) for key, value in container.items() if not str(key).startswith("__")}
    return container if isinstance(container, set) else list(map(id, container))
