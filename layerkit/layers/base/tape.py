"""Keeps apart what each call of a layer caches: `forward` pushes a call, and `backward` pops it.

Layers cache on `self`. When a second call overwrites the cache of the first, the tape keeps what
was lost, and lends it back for the first call's `backward`. At the end it releases the caches.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layerkit.core import trees
from layerkit.core.sandbox import trusted
from layerkit.core.unused import DROPPED_BY
from layerkit.layers.base import caches
from layerkit.layers.base.caches import Entry
from layerkit.layers.base.logits import Logits
from layerkit.program.program import supports
from layerkit.program.scope import SCOPE, plain, unfollowed

Method = Callable[..., Any]

TAPE: ContextVar[Tape | None] = ContextVar("tape", default=None)


@dataclass(eq=False)
class AddedLoss:
    """What a layer gave to `add_loss`. Whoever uses the value sets the gradient for it."""

    layer: Any
    value: Any
    gradient: Any = None


class Call:
    """One call of a layer's `forward`, with the calls that it made.

    Attributes:
        derivation: What gives its backward pass, if the layer has none of its own.
        arrays: What `forward_arrays` returns, if the layer's `backward` asks for that.
    """

    derivation: Any = None
    arrays: list[Any] | None = None
    needs_dx = True

    def __init__(self, layer: Any) -> None:
        self.layer = layer
        self.children: list[Call] = []
        self.lost: dict[tuple[int, Any], Entry] = {}

    def keep(self, arrays: Any) -> Any:
        if self.arrays is not None:
            self.arrays += [each.copy() for each in trees.leaves(arrays) if is_array(each)]
        return arrays

    def latest(self) -> dict[int, Call]:
        """Return this call, and the last call of each layer inside it."""
        found = {key: call for child in self.children for key, call in child.latest().items()}
        return found | {id(self.layer): self}


class Tape:
    """The calls of one pass, inside a `with` block.

    Args:
        for_backward: Whether a backward pass may follow.
        releases: Whether to take the caches off the layers at the end.
        outer: The tape of the pass that this one is a part of.
    """

    follows = False  # whether the code on it runs on stand-ins, and has its gradient derived
    training: bool | None = None  # the mode for layers that are called without one

    def __init__(
        self, for_backward: bool = True, releases: bool = True, outer: Tape | None = None
    ) -> None:
        self.for_backward, self.releases = for_backward, releases
        self.logits = Logits()
        self.running: Any = None  # the layer whose pass is the innermost
        self.call: Any = None  # and that call
        self.calls: list[Call] = []  # that it has made, and not yet taken back
        self.returned: list[Any] = outer.returned if outer else []  # layers whose `backward` ran
        self.derived: list[Any] = outer.derived if outer else []  # nodes that `fit` differentiates
        self.added: list[AddedLoss] = outer.added if outer else []
        self.masks: dict[Any, Any] = outer.masks if outer else {}  # by node: see `mask_table`
        self.watcher: Method | None = outer.watcher if outer else None  # is shown each input
        self._is_apart = outer is None and not self.follows
        self._may_lend = not releases  # such a tape takes back calls that were made on another
        # For each layer: its calls, its attributes now and at first, and the names added since.
        self._used: dict[int, tuple[list[Call], dict[str, Any], dict[str, Any], list[str]]] = {}

    def __enter__(self) -> Self:
        self._token = TAPE.set(self)
        self._left = None
        if self._is_apart and SCOPE.get():  # as when `predict` is called under a `GradientTape`
            (left := unfollowed()).__enter__()
            self._left = left
        return self

    def __exit__(self, *error: object) -> None:
        if self._left:
            self._left.__exit__(None, None, None)
        TAPE.reset(self._token)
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
        if self.watcher and args and not self.follows:
            self.watcher(layer, args[0])
        if self.for_backward and "forward_arrays" in names_in(layer.backward):
            call.arrays = []
            call.keep((args, options))
        outer = self.running, self.call, self.calls
        self.running, self.call, self.calls = layer, call, call.children
        mode, self.training = self.training, options.get("training", self.training)
        try:
            return method(*args, **options), call
        finally:
            self.running, self.call, self.calls = outer
            self.training = mode
            added[:] = list(attributes)[len(before) :]
            if found:
                _note_lost(caches.overwritten(found), earlier)
            earlier.append(call)

    def backward(self, call: Call, method: Method, args: Any, needs_dx: bool = True) -> Any:
        """Call a layer's bound `backward`, with the caches of that call in place."""
        lent = []
        for each in call.latest().values() if self._may_lend else ():
            lent += [(lost, caches.put(*lost)) for lost in each.lost.values()]
        outer, call.needs_dx = (self.running, self.call, self.calls), needs_dx
        self.running, self.call, self.calls = call.layer, call, list(call.children)
        token = None if needs_dx else DROPPED_BY.set(sys._getframe())
        self.returned.append(call.layer)
        try:
            return method(*args)
        finally:
            self.running, self.call, self.calls = outer
            if token:
                DROPPED_BY.reset(token)
            if lent:
                caches.take_back(lent)

    def caches(self) -> list[Entry]:
        """Return what the layers hold now, for a backward pass that comes after the release."""
        layers = [calls[0].layer for calls, *_ in self._used.values() if self.for_backward]
        return [entry for layer in layers for entry in caches.entries_of(layer)]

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
    return TAPE.get()


@trusted
def plainly(function: Method, *args: Any) -> Any:
    """Call a function on plain arrays, also from derived code. No gradient passes through it."""
    args = trees.mapped(plain, args)
    with Tape(for_backward=False):
        return function(*args)


@trusted
def is_array(thing: Any) -> bool:
    return isinstance(thing, np.ndarray | np.generic) and supports(thing.dtype) and thing.size > 0


def names_in(method: Any) -> tuple[str, ...]:
    function = getattr(method, "__wrapped__", method)
    return function.__code__.co_names if hasattr(function, "__code__") else ()


def _note_lost(lost: dict[tuple[int, Any], Entry], earlier: list[Call]) -> None:
    """Give the earlier calls what the latest has overwritten, unless another did so before."""
    for call in reversed(earlier):
        if lost.keys() <= call.lost.keys():
            break
        call.lost = lost | call.lost
