"""The door between a step and the copies that it runs on while it is recorded.

A step passes each layer, loss, metric, optimizer and weight through `seen`. On NumPy that does
nothing. `engines/copies.py` has the other side.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

COPIER: ContextVar[Callable[[Any], Any] | None] = ContextVar("copier", default=None)
TRUSTED: WeakSet[Any] = WeakSet()


def trusted(function: T) -> T:
    """Let a recording call this as it is: its result must follow from its arguments alone."""
    TRUSTED.add(function)
    return function


@trusted
def seen(thing: T) -> T:
    """Return the thing itself or, in a thread that is recording, the recording's copy of it."""
    copier = COPIER.get()
    return thing if copier is None else copier(thing)


@trusted
def is_recording() -> bool:
    return COPIER.get() is not None


def on_originals(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Have a recording run a search of an object on the real one, and guard only the result."""

    @functools.wraps(function)
    def search(thing: Any) -> T:
        copier: Any = COPIER.get()
        return function(thing) if copier is None else copier.searched(function, thing)

    return trusted(search)
