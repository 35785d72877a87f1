"""Finds and undoes what users' code changes while it is traced.

Machine code repeats array operations only. A counter in a global, or a draw from a random
generator, would happen once instead of at every step.
"""

import dis
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from layerkit.training.snapshot import Snapshot

LIBRARIES = {*sys.stdlib_module_names, "layerkit", "numpy", "scipy"}
RUN_ONCE = ("__init__", "build")

STATE = "it keeps state in Python (a weight with trainable=False can)"
RANDOM = "it draws random numbers of its own (layerkit.random.random_bits can be compiled)"

_UNSET = object()


class SideEffects(Snapshot):
    """A snapshot that also follows users' functions to their globals, closures and generators."""

    def __init__(self, parts: Iterable[object]) -> None:
        # Each of these undoes one possible change, and tells whether there was one.
        self._undoers: list[tuple[Callable[[], bool], object, str]] = []
        super().__init__(parts)

    def undo(self) -> list[tuple[object, str]]:
        """Undo every change, and return the part that made each, with what it did."""
        changed = [(owner, reason) for undo, owner, reason in self._undoers if undo()]
        return changed + [(owner, STATE) for owner in self.restore()]

    def _record(self, item: Any, owner: object) -> Iterable[object]:
        if undo := _rewinding(item):
            self.complete = False
            self._undoers.append((undo, owner, RANDOM))
            return ()
        held = [*super()._record(item, owner)]
        if self.complete:
            return held
        if isinstance(item, np.random.Generator):
            held.append(item.bit_generator)
        elif isinstance(item, deque):
            self._undoers.append((partial(_refill, item, list(item)), owner, STATE))
        elif isinstance(item, partial):
            held += [item.func, item.args, item.keywords]
        elif isinstance(item, property):
            held.append(item.fget)
        elif isinstance(item, type):
            if _is_users(item.__module__):
                held += item.__bases__
                held += [value for name, value in vars(item).items() if name not in RUN_ONCE]
        elif isinstance(item, FunctionType):
            held.append(getattr(item, "__wrapped__", None))
            if _is_users(item.__globals__.get("__name__")):
                held += self._reach_of(item, owner)
        elif callable(item):
            held += [getattr(item, name, None) for name in ("__self__", "__func__")]
        return [thing for thing in held if _may_be_state(thing)]

    def _reach_of(self, function: FunctionType, owner: object) -> Iterator[object]:
        """Watch the variables that a function names, and yield their values."""
        yield function.__defaults__
        global_names, all_names = _names(function.__code__)
        for cell in function.__closure__ or ():
            if (value := _contents(cell)) is not _UNSET:
                self._undoers.append((partial(_reset_cell, cell, value), owner, STATE))
                yield value
        scopes = [function.__globals__]
        for scope in scopes:
            for name in scope.keys() & (global_names if scope is scopes[0] else all_names):
                value = scope[name]
                if not isinstance(value, ModuleType):
                    self._undoers.append((partial(_reset_name, scope, name, value), owner, STATE))
                    yield value
                elif not any(vars(value) is known for known in scopes):
                    scopes.append(vars(value))


def _is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in LIBRARIES


def _may_be_state(thing: object) -> bool:
    """Not so a logger, a queue or a model's runner, which other threads may be changing."""
    module = str(type(thing).__module__)
    if module.startswith(("layerkit.training", "layerkit.compiler")):
        return False
    plain = (dict, list, SimpleNamespace, random.Random)
    if isinstance(thing, plain) or callable(thing) or not hasattr(thing, "__dict__"):
        return True
    return module.partition(".")[0] not in sys.stdlib_module_names


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[set[str], set[str]]:
    """The globals that the code uses, and those together with the attributes."""
    global_names = {i.argval for i in dis.get_instructions(code) if i.opname.endswith("_GLOBAL")}
    inner = [_names(each) for each in code.co_consts if isinstance(each, CodeType)]
    return (
        global_names.union(*(names for names, _ in inner)),
        set(code.co_names).union(*(names for _, names in inner)),
    )


def _rewinding(item: object) -> Callable[[], bool] | None:
    if isinstance(item, np.random.BitGenerator):
        return _rewinder(lambda: item.state, partial(setattr, item, "state"))
    if isinstance(item, np.random.RandomState):
        return _rewinder(partial(item.get_state, legacy=False), item.set_state)
    if type(item) is random.Random:
        return _rewinder(item.getstate, item.setstate)
    return None


def _rewinder(read: Callable[[], Any], write: Callable[[Any], None]) -> Callable[[], bool]:
    before = read()

    def rewind() -> bool:
        if changed := bool(_comparable(read()) != _comparable(before)):
            write(before)
        return changed

    return rewind


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return [_comparable(value) for value in state.values()]
    return state.tobytes() if isinstance(state, np.ndarray) else state


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


def _reset_cell(cell: CellType, value: object) -> bool:
    if changed := _contents(cell) is not value:
        cell.cell_contents = value
    return changed


def _reset_name(scope: dict[str, Any], name: str, value: object) -> bool:
    if changed := scope.get(name, _UNSET) is not value:
        scope[name] = value
    return changed


def _refill(queue: deque[Any], items: list[Any]) -> bool:
    if changed := list(map(id, queue)) != list(map(id, items)):
        queue.clear()
        queue.extend(items)
    return changed
