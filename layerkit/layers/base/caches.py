"""The places where a layer could cache something, for the tape to save and to put back."""

import functools
from collections import UserDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from types import MemberDescriptorType
from typing import Any

import numpy as np

from layerkit.core.config import Configurable
from layerkit.core.members import HOLD_NOTHING, is_plain
from layerkit.core.sandbox import is_recording

Entry = tuple[Any, Any, Any]  # a holder; a key, a slot or `WHOLE`; what was there

WHOLE = slice(None)
_ABSENT = object()
_own = object.__getattribute__  # in a probe or a recording, `vars` reads every attribute


def entries_of(layer: Any) -> Iterator[Entry]:
    """Yield every place where a layer could cache: its attributes, and the containers in them."""
    attributes = _own(layer, "__dict__")
    yield from _slots(layer)
    for name, value in list(attributes.items()):
        yield attributes, name, value
        if _is_holder(value) and name not in attributes.get("_cache_names", ()):
            yield from _inside(getattr(layer, name))


def _is_holder(value: Any) -> bool:
    if type(value) in HOLD_NOTHING:
        return False
    containers = dict, list, tuple, deque, UserDict, np.ndarray
    return isinstance(value, containers) or is_plain(value) or hasattr(type(value), "__slots__")


def _inside(holder: Any, depth: int = 3) -> Iterator[Entry]:
    if type(holder) in HOLD_NOTHING or isinstance(holder, Configurable):
        return
    if type(holder) in (list, deque) or (type(holder) is np.ndarray and holder.flags.writeable):
        yield holder, WHOLE, holder.copy()
    if issubclass(type(holder), list | tuple | deque):  # its arrays may be a long stack of caches
        values = [item for item in holder if not isinstance(item, np.ndarray)]
    else:
        entries = _slots(holder)
        if is_plain(holder) or isinstance(holder, UserDict):
            holder = _own(holder, "__dict__")
        if issubclass(type(holder), dict):
            entries += [(holder, key, value) for key, value in holder.items()]
        yield from entries
        values = [value for _, _, value in entries]
    for value in values if depth > 1 else ():
        yield from _inside(value, depth - 1)


def _slots(holder: Any) -> list[Entry]:
    kind: Any = type(holder)
    slots = [] if is_recording() else _slots_of(kind)  # copies keep theirs in a dict
    return [(holder, slot, get(holder, slot)) for slot in slots]


@functools.lru_cache(maxsize=256)
def _slots_of(kind: type) -> list[Any]:
    found = [v for each in kind.__mro__ if "__slots__" in vars(each) for v in vars(each).values()]
    return [each for each in found if type(each) is MemberDescriptorType]


def overwritten(found: list[Entry]) -> dict[tuple[int, Any], Entry]:
    """Return the entries that no longer hold, by their place."""
    lost = {}
    for holder, key, old in found:
        if key is not WHOLE:
            is_kept = get(holder, key) is old
        elif type(holder) is not np.ndarray:  # one that grows is the layer's own stack
            is_kept = len(holder) != len(old) or list(map(id, holder)) == list(map(id, old))
        else:
            is_kept = holder.tobytes() == old.tobytes()
        if not is_kept:
            lost[id(holder), None if key is WHOLE else key] = holder, key, old
    return lost


@contextmanager
def lent(entries: list[Entry]) -> Iterator[None]:
    """Put back, for a while, what these places held."""
    loans = [(lost, put(*lost)) for lost in overwritten(entries).values()]
    try:
        yield
    finally:
        take_back(loans)


def take_back(loans: list[tuple[Entry, Any]]) -> None:
    """Return each place to its newer value. What `backward` has set meanwhile stays."""
    for (holder, key, value), newer in reversed(loans):
        if key is WHOLE or get(holder, key) is value:
            put(holder, key, newer)


def get(holder: Any, key: Any) -> Any:
    if type(key) is MemberDescriptorType:
        return getattr(holder, key.__name__, _ABSENT)
    return holder.copy() if key is WHOLE else holder.get(key, _ABSENT)


def put(holder: Any, key: Any, value: Any) -> Any:
    """Store a value, and return what it replaces."""
    old = get(holder, key)
    if type(key) is MemberDescriptorType:
        if value is not _ABSENT:
            key.__set__(holder, value)
    elif type(holder) is deque:
        holder.clear()
        holder.extend(value)
    elif value is _ABSENT:
        holder.pop(key, None)
    else:
        holder[key] = value
    return old
