"""Describing objects as JSON, and making them again without importing what the JSON names."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from layerkit.core import describing
from layerkit.core.sandbox import is_recording, seen, trusted
from layerkit.core.trees import HOLE

Config = dict[str, Any]
T = TypeVar("T")

_NOT_GIVEN = ...  # a base class's option that `**options` could have held

_BUILT_IN: dict[tuple[str | None, str], Any] = {}  # by module and name
_custom_objects: ContextVar[Mapping[str, Any] | None] = ContextVar("custom_objects", default=None)
_shared: ContextVar[dict[int, Any] | None] = ContextVar("shared", default=None)


class Configurable:
    """Records its constructor's arguments, so that `get_config` needs no code in a subclass."""

    # A slot, so that `vars()` shows only what the object computes with.
    __slots__ = ("__dict__", "__weakref__", "_arguments")
    _arguments: dict[str, tuple[Any, Any]]  # name: (argument, attribute just after construction)
    _not_recorded: ClassVar[frozenset[str]] = frozenset()  # arguments that only set weights
    _untracked: ClassVar[frozenset[str]] = frozenset()  # attributes that no argument means

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if module := _public_module(cls):
            _BUILT_IN.setdefault((module, cls.__name__), cls)
        if "__init__" in vars(cls):
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]
        describing.spell_out_arguments(cls)

    def __repr__(self) -> str:
        return describing.as_call(type(self), self._current_arguments())

    def _constructed(self) -> None:
        """Runs when the outermost constructor has returned."""

    def _current_arguments(self) -> Config:
        """An attribute with the name of an argument takes its place once it has been changed."""
        current = {}
        for name, (argument, initial) in getattr(self, "_arguments", {}).items():
            if (now := self._attribute(name)) is not initial:
                current[name] = now
            elif argument is not _NOT_GIVEN:
                current[name] = argument
        return current

    def _attribute(self, name: str) -> Any:
        return None if name in self._untracked else getattr(self, name, None)

    def get_config(self) -> Config:
        """Return the constructor's arguments as JSON values."""
        config = {}
        for name, value in self._current_arguments().items():
            if name.startswith("*"):
                raise TypeError(f"{type(self).__name__} takes {name}, so it needs a get_config.")
            now = self._attribute(name)
            if isinstance(now, Configurable):
                value = self._arguments[name][0] if self._is_made_from(name) else now
            config[name] = serialize(value)
        return config

    def _is_made_from(self, name: str) -> bool:
        """Whether an attribute cannot stand for its argument: `self.dropout = Dropout(dropout)`."""
        argument, initial = self._arguments[name]
        if _public_module(type(self)) or callable(argument) or isinstance(argument, Configurable):
            return False
        now = self._attribute(name)
        signs = isinstance(argument, int | float | np.number), hasattr(now, "sublayers")
        return any(signs) if now is initial else all(signs)

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """Make an object from the result of `get_config`."""
        return cls(**deserialize(config))


def _recording(constructor: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(constructor)

    @functools.wraps(constructor)
    def construct(self: Configurable, /, *args: Any, **kwargs: Any) -> None:
        if is_recording():  # what a step makes for itself is never described
            is_copy = type(self) is not self.__class__
            return (seen(constructor) if is_copy else constructor)(self, *args, **kwargs)
        try:
            bound = signature.bind(self, *args, **kwargs)
        except TypeError as error:  # Python would name the base class that `**options` reached
            raise TypeError(f"{type(self).__name__}(): {error}.") from None
        constructor(self, *args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                inherited = getattr(self, "_arguments", {}).keys() - arguments.keys()
                arguments |= dict.fromkeys(sorted(inherited), _NOT_GIVEN) | value
            elif kind is not inspect.Parameter.VAR_POSITIONAL:
                arguments[name] = value
            elif value:
                arguments[f"*{name}"] = value
        # The outermost constructor returns last, so its record is the one that stays.
        self._arguments = {
            name: (value, self._attribute(name))
            for name, value in arguments.items()
            if name not in self._not_recorded
        }
        if type(self).__init__ is construct:
            self._constructed()

    return trusted(construct)


@contextmanager
def custom_object_scope(custom_objects: Mapping[str, Any] | None) -> Iterator[None]:
    """Let descriptions name these classes and functions."""
    token = _custom_objects.set({**(_custom_objects.get() or {}), **(custom_objects or {})})
    try:
        yield
    finally:
        _custom_objects.reset(token)


@contextmanager
def sharing() -> Iterator[dict[int, Any]]:
    """Keep an object that occurs twice as one object, while describing or while remaking.

    While describing, the values of the dict are each object and function met, after its number.
    """
    outer = _shared.get()
    shared = {} if outer is None else outer
    token = _shared.set(shared)
    try:
        yield shared
    finally:
        _shared.reset(token)


def serialize(value: Any) -> Any:
    """Return JSON values that describe `value`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [serialize(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: serialize(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return {"class_name": "__tuple__", "config": serialize(list(value))}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"class_name": "__array__", "config": [value.tolist(), value.dtype.name]}
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, slice):
        return {
            "class_name": "__slice__",
            "config": serialize([value.start, value.stop, value.step]),
        }
    if value is HOLE or value is ...:
        return {"class_name": "__symbol__", "config": "hole" if value is HOLE else "..."}
    if inspect.isfunction(value):
        named = {"class_name": "__function__", "config": value.__name__}
        if find_op(value.__name__) is value:
            return named | {"module": "ops"}
        _number(value)
        return named
    if not isinstance(value, Configurable):
        raise TypeError(f"{value!r} cannot be described in JSON. Give its owner a get_config.")
    described = {
        "module": _public_module(type(value)),
        "class_name": type(value).__name__,
        "config": serialize(value.get_config()),
    }
    if (number := _number(value)) is not None:
        described["id"] = number
    return described


def _number(value: Any) -> int | None:
    shared = _shared.get()
    return None if shared is None else shared.setdefault(id(value), (len(shared), value))[0]


def deserialize(data: Any, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Make again what `serialize` described."""
    with custom_object_scope(custom_objects), sharing():
        return _remake(data)


def _remake(data: Any) -> Any:
    if isinstance(data, list):
        return [_remake(item) for item in data]
    if not isinstance(data, dict):
        return data
    if not {"class_name", "config"} <= data.keys():
        return {key: _remake(item) for key, item in data.items()}
    name, config = data["class_name"], data["config"]
    if name == "__tuple__":
        return tuple(_remake(config))
    if name == "__array__":
        one_dtype = np.dtype(config[1])
        if one_dtype.kind not in "biuf":
            raise ValueError(f"An array in a config must hold numbers, not {one_dtype}.")
        return np.array(config[0], one_dtype)
    if name == "__function__":
        return _look_up(data.get("module"), config)
    if name == "__slice__":
        return slice(*_remake(config))
    if name == "__symbol__":
        return {"hole": HOLE, "...": ...}[config]
    shared = _shared.get()
    assert shared is not None
    if data.get("id") in shared:
        return shared[data["id"]]
    made = _look_up(data.get("module"), name).from_config(_remake(config))
    if "id" in data:
        shared[data["id"]] = made
    return made


def register_op(function: Callable[..., Any]) -> None:
    """Let descriptions name a function of `lk.ops`."""
    _BUILT_IN["ops", function.__name__] = function


def find_op(name: str) -> Any:
    return _BUILT_IN.get(("ops", name))


def _look_up(module: str | None, name: str) -> Any:
    found = _BUILT_IN.get((module, name)) or (_custom_objects.get() or {}).get(name)
    if found is None:
        raise ValueError(f"'{name}' is not built in. Pass custom_objects={{'{name}': {name}}}.")
    return found


def _public_module(cls: type) -> str | None:
    """Return "layers", "losses" and so on for a built-in class, and None for a user's."""
    package, _, path = cls.__module__.partition(".")
    return path.partition(".")[0] if package == "layerkit" else None


def resolve(
    identifier: Any, base: type[T], names: Mapping[str, Callable[[], T]], kind: str = ""
) -> T:
    """Return the object that an instance, a description or a name such as "adam" stands for."""
    kind = kind or base.__name__.lower()
    if isinstance(identifier, str):
        for name, make in names.items():
            if name.replace("_", "") == identifier.lower().replace("_", ""):
                return make()
        raise ValueError(f"There is no {kind} '{identifier}'. Choose from: {', '.join(names)}.")
    if isinstance(identifier, dict):
        identifier = deserialize(identifier)
    if isinstance(identifier, base):
        return identifier
    if isinstance(identifier, type) and issubclass(identifier, base):
        raise TypeError(f"Pass an instance, {identifier.__name__}(), instead of the class.")
    raise TypeError(
        f"Expected a name or an instance of {base.__name__}, not {identifier!r}. "
        f"To write your own, subclass {base.__name__}."
    )


@trusted
def snake_case(class_name: str) -> str:
    """Return the default name for instances of a class."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", class_name).lower()
