"""The copies that a step runs on while it is recorded.

Everything that the step's code reaches is copied when it is first reached: objects, containers and
arrays, and also functions, with their globals and closures. So the step cannot change anything of
the user's, and each thing that it reads can be guarded. Code that is not Python cannot be copied,
and is refused unless it is `known`.
"""

import builtins
import copy
import functools
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, CellType, FrameType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from layerkit.core.config import Configurable
from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import COPIER
from layerkit.engines.guards import Guards
from layerkit.engines.known import adds_nothing, is_known
from layerkit.engines.shadows import Shadow, introspection, items_of, original, shadow_of
from layerkit.program.evaluate import value_of
from layerkit.program.program import Node
from layerkit.program.tracer.stand_in import StandIn, lift

_CONTAINERS = list, set, deque, dict, OrderedDict, defaultdict, Counter
_CACHED_FUNCTION = type(functools.cache(len))


class Copier:
    """Called with anything, it returns the one copy of it.

    Attributes:
        parameters: For each that was reached, its input to the program, and the stand-in for it.
        arrays: The ordinary arrays that were reached.
    """

    def __init__(self) -> None:
        self.guards = Guards()
        self.parameters: dict[Parameter, tuple[Node, StandIn]] = {}
        self.arrays: list[tuple[Array, object]] = []
        self._copies: dict[int, tuple[Any, Any]] = {}  # the first keeps the id in use
        self._watched: list[tuple[Callable[[], list[Any]], list[Any], object]] = []
        for real, substitute in introspection(self).items():
            self._keep(real, substitute)

    def __call__(self, thing: Any) -> Any:
        if id(thing) in self._copies:
            return self._copies[id(thing)][1]
        return thing if is_known(thing) else self._keep(thing, self._copy(thing))

    def real(self, made: Any) -> Any:
        """Return what this is the copy of. Anything else is returned as it is."""
        return self._copies.get(id(made), (made,))[0]

    def contents(self, thing: Any, base: Any) -> Any:
        """Return a copy of what an instance of a container's subclass holds, as the base class."""
        if base is tuple:
            return self(tuple(base.__iter__(thing)))
        read = functools.partial(base.copy, thing)
        made = self(now := read())
        self.guards.add("{1}({2}()) == {3}", thing, _ids_in, read, _ids_in(now), now)
        return made

    def searched(self, function: Callable[[Any], list[Any]], thing: Any) -> list[Any]:
        """See `on_originals`."""
        real, token = original(thing), COPIER.set(None)
        try:
            found = function(real)
        finally:
            COPIER.reset(token)
        self.guards.add(f"{{1}}({{0}}) == {{2}} and {id(function)}", real, function, found)
        return list(map(self, found))

    def changed_parts(self) -> list[object]:
        """Return the layer or other part that reached each copy which has been changed since."""
        return [part for read, old, part in self._watched if [*map(id, read())] != [*map(id, old)]]

    def watch(self, read: Callable[[], list[Any]], part: object = None) -> None:
        """Have `changed_parts` compare what `read` returns."""
        self._watched.append((read, read(), part or innermost_part(_stack())))

    def _keep(self, thing: Any, made: Any) -> Any:
        self._copies[id(thing)] = self._copies[id(made)] = thing, made
        return made

    def _copy(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is FunctionType:
            return self._function(thing)
        if kind in _CONTAINERS:
            return self._container(thing)
        if kind in (tuple, frozenset) or (hasattr(kind, "_make") and adds_nothing(kind)):
            return getattr(kind, "_make", kind)(map(self, thing))
        if kind in (np.ndarray, np.memmap) and not thing.dtype.hasobject:
            return self._array(thing)
        if kind is StandIn:  # from `convert_to_tensor`, outside the step
            self.guards.add_value("{0}.memory.node", thing, thing.memory.node)
            made = lift(value_of(thing.node))
            self.watch(lambda: [made.memory.node])
            return made
        if issubclass(kind, Parameter):
            return self._parameter(thing)
        if kind is MethodType:
            return MethodType(self(thing.__func__), self(thing.__self__))
        if kind is BuiltinMethodType and type(thing.__self__) in (*_CONTAINERS, np.ndarray, str):
            return getattr(self(thing.__self__), thing.__name__)
        if kind is functools.partial:
            return kind(self(thing.func), *self(thing.args), **self(thing.keywords))
        if kind is _CACHED_FUNCTION:
            return functools.partial(self._cached_result, thing)
        if kind is SimpleNamespace:
            return self._with_attributes(thing, SimpleNamespace())
        return shadow_of(thing, self)

    def _container(self, thing: Any) -> Any:
        made = self._keep(thing, copy.copy(thing))
        self.guards.add_contents(thing, items := items_of(made))
        made.clear()
        items, half = list(map(self, items)), len(items) // 2
        if isinstance(made, defaultdict):
            made.default_factory = self(made.default_factory)
        if isinstance(made, dict):
            for key, value in zip(items[:half], items[half:], strict=True):
                made[key] = value
        else:
            (made.update if isinstance(made, set) else made.extend)(items)
        self.watch(functools.partial(items_of, made))
        return made

    def _cached_result(self, function: Any, /, *args: Any, **options: Any) -> Any:
        options = {name: self.real(value) for name, value in options.items()}
        call = functools.partial(function, *map(self.real, args), **options)
        self.guards.add_value("{0}()", call, result := call())
        return self(result)

    def _array(self, thing: Array) -> Array:
        made = np.array(thing)
        contents = made.tobytes()
        self.guards.add("({0}.shape, {0}.tobytes()) == {1}", thing, (made.shape, contents))
        self.watch(lambda: [made.tobytes() == contents])
        self.arrays.append((thing, innermost_part(_stack())))
        return made

    def _parameter(self, thing: Parameter) -> Parameter:
        node = Node("input", (), thing.shape, thing.dtype)
        self.parameters[thing] = node, (value := StandIn(node))
        self._copies[id(value)] = thing.array, value

        def read(name: str) -> Any:  # guards only what the step asks for
            self.guards.add_value(f"getattr({{0}}, {name!r}, None)", thing, vars(thing).get(name))
            self.guards.add(f"hasattr({{0}}, {name!r}) is {{1}}", thing, name in vars(thing))
            return self(getattr(thing, name))

        kind: Any = type(thing)
        made: Parameter = object.__new__(_reading_on_demand(kind))
        attributes = vars(self._keep(thing, made))
        attributes |= {k: read(k) for k in vars(thing) if hasattr(kind, k)}
        attributes |= {"array": value, "_grad": None, "_read": read}
        self.watch(lambda: [item for name, item in attributes.items() if name != "_grad"])
        return made

    def _with_attributes(self, thing: Any, made: Any) -> Any:
        self._keep(thing, made)
        vars(made).update(self(vars(thing)))
        self.watch(functools.partial(items_of, vars(made)))
        return made

    def _function(self, thing: FunctionType) -> FunctionType:
        cells = [self._cell(cell) for cell in thing.__closure__ or ()]
        scope = self._copies.get(id(thing.__globals__), (None, None))[1]
        if type(scope) is not _Globals:
            scope = self._keep(thing.__globals__, _Globals(thing.__globals__, self))
        made = FunctionType(thing.__code__, scope, thing.__name__, None, tuple(cells))
        self.guards.add_value("{0}.__code__", thing, thing.__code__)
        self._keep(thing, made)
        for name in "__defaults__", "__kwdefaults__":
            if defaults := getattr(thing, name):
                self.guards.add_value(f"{{0}}.{name}", thing, defaults)
                setattr(made, name, self(defaults))
        self.watch(functools.partial(list, scope))
        return self._with_attributes(thing, made) if vars(thing) else made

    def _cell(self, cell: CellType) -> CellType:
        if id(cell) not in self._copies:
            made = self._keep(cell, CellType())
            if cell != made:  # which is still empty
                self.guards.add_value("{0}.cell_contents", cell, cell.cell_contents)
                made.cell_contents = self(cell.cell_contents)
                self.watch(lambda: [made.cell_contents])
        return self._copies[id(cell)][1]  # type: ignore[no-any-return]


class _Globals(dict[str, Any]):
    """A module's globals, as copied functions see them. It stores only what they write."""

    def __init__(self, real: dict[str, Any], copier: Copier) -> None:
        self.real, self.copier = real, copier
        self["__name__"], self["__warningregistry__"] = real.get("__name__"), {}
        self["__package__"], self["__sandbox__"] = real.get("__package__"), True
        self["__builtins__"] = {"__import__": lambda *arguments: copier(__import__(*arguments))}

    def __missing__(self, name: str) -> Any:
        if name in self.real:
            self.copier.guards.add_value(f"{{0}}[{name!r}]", self.real, value := self.real[name])
            return self.copier(value)
        self.copier.guards.add(f"{name!r} not in {{0}}", self.real)
        return self.copier(vars(builtins)[name])


@functools.lru_cache(maxsize=64)
def _reading_on_demand(kind: Any) -> Any:
    return type(kind.__name__, (kind,), {"__getattr__": lambda self, name: self._read(name)})


def _ids_in(container: Any) -> list[int]:
    return list(map(id, items_of(container)))


def innermost_part(frames: Iterable[FrameType]) -> object:
    """Return the layer, loss, metric or optimizer whose method comes first among these frames."""
    for frame in frames:
        for name in frame.f_code.co_varnames[:1]:
            owner = frame.f_locals.get(name)
            if issubclass(type(owner), Shadow) and isinstance(owner, Configurable):
                return original(owner)
    return None


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if "__sandbox__" in frame.f_globals or frame.f_code.co_name in ("push", "pop"):
            yield frame
