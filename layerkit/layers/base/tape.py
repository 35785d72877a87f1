"""Keeps apart what each call of a layer caches: `forward` pushes a call, and `backward` pops it.

Layers cache on `self`. When a second call overwrites the cache of the first, the tape keeps what
was lost, and lends it back for the first call's `backward`. At the end it releases the caches.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import MethodType
from typing import Any, Self

from layerkit.core.sandbox import seen, trusted
from layerkit.core.unused import DROPPED_BY
from layerkit.layers.base import caches
from layerkit.layers.base.caches import Entry
from layerkit.layers.base.logits import Logits

Method = Callable[..., Any]

_TAPE: ContextVar[Tape | None] = ContextVar("tape", default=None)


class Call:
    """One call of a layer's `forward`, with the calls that it made."""

    __slots__ = ("children", "layer", "lost")

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.children: list[Call] = []
        self.lost: dict[tuple[int, Any], Entry] = {}

    def latest(self) -> dict[int, Call]:
        """Return this call, and the last call of each layer inside it."""
        found = {key: call for child in self.children for key, call in child.latest().items()}
        return found | {id(self.layer): self}


class Tape:
    """The calls of one pass, inside a `with` block.

    Args:
        for_backward: Whether a backward pass may follow.
        releases: Whether to take the caches off the layers at the end.
    """

    def __init__(self, for_backward: bool = True, releases: bool = True) -> None:
        self.for_backward, self.releases = for_backward, releases
        self.logits = Logits()
        self.running: Any = None  # the layer whose pass is the innermost
        self.calls: list[Call] = []  # that it has made, and not yet taken back
        self.returned: list[Any] = []  # the layers whose `backward` has run
        self.watcher: Method | None = None  # is shown each layer with its input
        self._may_lend = not releases  # such a tape takes back calls that were made on another
        # For each layer: its calls, its attributes now and at first, and the names added since.
        self._used: dict[int, tuple[list[Call], dict[str, Any], dict[str, Any], list[str]]] = {}

    def __enter__(self) -> Self:
        self._token = _TAPE.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _TAPE.reset(self._token)
        self.release()

    def forward(self, layer: Any, method: Method, args: Any, options: Any) -> tuple[Any, Call]:
        """Call a layer's bound `forward`, and return its result and the call."""
        found, call = None, Call(layer)
        if (used := self._used.get(id(layer))) is None:
            attributes = object.__getattribute__(layer, "__dict__")
            used = self._used[id(layer)] = [], attributes, attributes.copy(), []
        elif self.for_backward:
            found, self._may_lend = list(caches.entries_of(layer)), True
        earlier, attributes, before, added = used
        for name in attributes.get("_cache_dicts") or ():
            attributes[name] = dict(getattr(layer, name)) if self.releases else attributes[name]
        if self.watcher and args:
            self.watcher(layer, args[0])
        running, calls, self.running, self.calls = self.running, self.calls, layer, call.children
        try:
            return method(*args, **options), call
        finally:
            self.running, self.calls, added[:] = running, calls, list(attributes)[len(before) :]
            if found:
                _note_lost(caches.overwritten(found), earlier)
            earlier.append(call)

    def backward(self, call: Call, method: Method, args: Any, needs_dx: bool = True) -> Any:
        """Call a layer's bound `backward`, with the caches of that call in place."""
        lent = []
        for each in call.latest().values() if self._may_lend else ():
            lent += [(lost, caches.put(*lost)) for lost in each.lost.values()]
        running, calls, self.running, self.calls = self.running, self.calls, call.layer, []
        self.calls += call.children
        token = None if needs_dx else DROPPED_BY.set(sys._getframe())
        self.returned.append(call.layer)
        try:
            return method(*args)
        finally:
            self.running, self.calls = running, calls
            if token:
                DROPPED_BY.reset(token)
            while lent:
                (holder, key, value), newer = lent.pop()
                # What `backward` has set stays.
                if key is caches.WHOLE or caches.get(holder, key) is value:
                    caches.put(holder, key, newer)

    def release(self) -> None:
        """Leave the layers as they were, apart from state that they carry from call to call."""
        while self._used and self.releases:
            _, (_, attributes, before, added) = self._used.popitem()
            for name in added:
                if name not in attributes.get("_state_names", ()):
                    attributes.pop(name, None)
            for name in attributes.get("_cache_names", ()):
                if name in before:
                    attributes[name] = before[name]


@trusted
def current_tape() -> Any:
    """Return the tape of the pass that is running in this thread, or None."""
    return _TAPE.get()


def pushing(forward: Method, squashing: Method | None) -> Method:
    """Wrap a class's `forward`. `squashing` is its method of that name, if it has its own."""

    @functools.wraps(forward)
    def push(layer: Any, /, *args: Any, **options: Any) -> Any:
        if (tape := _TAPE.get()) is None:  # called directly, so the caches stay for `backward`
            with Tape(releases=False) as tape:
                y = push(layer, *args, **options)
            object.__setattr__(layer, "_last_call", tape.calls[-1])
            return y
        if tape.running is layer:  # the graph has pushed this call, or it comes by `super()`
            y = seen(forward)(layer, *args, **options)
        else:
            y, call = tape.forward(layer, MethodType(seen(forward), layer), args, options)
            tape.calls.append(call)
        if squashing and args and tape.releases:
            tape.logits.note(y, seen(squashing)(layer, y.ndim), args[0])
        return y

    return trusted(push)


def popping(backward: Method, squashing: Method | None) -> Method:
    """Wrap a class's `backward`."""

    @functools.wraps(backward)
    def pop(layer: Any, /, *args: Any, **options: Any) -> Any:
        if (tape := _TAPE.get()) is None:
            with Tape(releases=False) as tape:
                tape.calls = [getattr(layer, "_last_call", None) or Call(layer)]
                return pop(layer, *args, **options)
        known = tape.logits.gradient_behind(args[0]) if squashing and args else None
        call, calls = None, tape.calls
        for number in range(len(calls) - 1, -1, -1) if tape.running is not layer else ():
            if calls[number].layer is layer:
                call = calls.pop(number)
                break
        if known is not None:
            return known
        if call is None:
            return seen(backward)(layer, *args, **options)
        return tape.backward(call, functools.partial(seen(backward), layer, **options), args)

    return trusted(pop)


def _note_lost(lost: dict[tuple[int, Any], Entry], earlier: list[Call]) -> None:
    """Give the earlier calls what the latest has overwritten, unless another did so before."""
    for call in reversed(earlier):
        if lost.keys() <= call.lost.keys():
            break
        call.lost = lost | call.lost
