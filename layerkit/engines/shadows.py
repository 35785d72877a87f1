"""A recording's shallow copy of an object, a class or a module.

A shadow looks attributes up as Python would on the real thing, guards what it finds, and returns a
copy of that. Writes stay on the shadow.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MappingProxyType, MemberDescriptorType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from layerkit.core.config import Configurable
from layerkit.program.tracer.stand_in import StandIn, refuse

if TYPE_CHECKING:
    from layerkit.engines.copies import Copier

STATE = "it keeps state in Python (a weight with trainable=False can)"

_ABSENT: Any = object()
_NOT_FORWARDED = {"__init__", "__new__", "__del__", "__init_subclass__", "__class_getitem__"}
_NOT_FORWARDED |= {"__getattribute__", "__getattr__", "__setattr__", "__class__", "__get__"}
_TUPLE_FIELD = type(vars(NamedTuple("Pair", [("first", int)]))["first"])
_own = object.__getattribute__


class Shadow:
    __slots__ = ("__dict__", "_before", "_copier", "_real")

    def __getattribute__(self, name: str) -> Any:
        real, copier, attributes = original(self), _own(self, "_copier"), _own(self, "__dict__")
        if not name.isidentifier():
            _foreign(real, name)
        if name == "__class__":  # `isinstance` needs the real one
            return copier(type(real)) if "__sandbox__" in sys._getframe(1).f_globals else type(real)
        if name == "__dict__":
            copier.guards.add("len(vars({0})) == {1}", real, len(getattr(real, name)))
            return MappingProxyType({key: getattr(self, key) for key in attributes})
        if isinstance(real, type):
            if name in ("__name__", "__qualname__", "__module__"):
                return getattr(real, name)
            return _bind(self, real.__mro__, name, None)
        found = _in_classes(type(real).__mro__, name)
        if name in attributes and not (_intercepts(found) and hasattr(found, "__get__")):
            if attributes[name] is not _own(self, "_before").get(name, _ABSENT):
                return attributes[name]  # which the step has written
            copier.guards.add_value(f"{{0}}[{name!r}]", vars(real), attributes[name])
            return copier(attributes[name])
        if isinstance(found, MemberDescriptorType) or isinstance(real, ModuleType):
            if not hasattr(real, name):
                copier.guards.add(f"not hasattr({{0}}, {name!r})", real)
            copier.guards.add_value(f"{{0}}.{name}", real, found := getattr(real, name))
            return copier(found)
        copier.guards.add_value("{0}.__class__", real, type(real))
        copier.guards.add(f"{name!r} not in {{0}}", getattr(real, "__dict__", ()))
        if found is _ABSENT and hasattr(type(real), "__getattr__"):
            return _bind(self, type(real).__mro__, "__getattr__", self)(name)
        return _bind(self, type(real).__mro__, name, self)

    def __setattr__(self, name: str, value: Any) -> None:
        real = original(self)
        found = _in_classes(type(real).__mro__, name)
        if isinstance(real, type | ModuleType):
            refuse(STATE)
        elif isinstance(found, property):
            _own(self, "_copier")(found.fset)(self, value)
        elif _intercepts(found):
            _foreign(real, name)
        elif _in_classes(type(real).__mro__, "__setattr__") is not object.__setattr__:
            _bind(self, type(real).__mro__, "__setattr__", self)(name, value)
        else:
            _own(self, "__dict__")[name] = value


@Mapping.register
class _MappingShadow(Shadow):
    """`match` goes by the class's flags, and not by `isinstance`."""


@Sequence.register
class _SequenceShadow(Shadow):
    """The same for sequence patterns."""


def shadow_of(real: Any, copier: Copier, is_new: bool = False) -> Any:
    """Return a shadow with the real thing's attributes, and its class's special methods."""
    kind = type(real)
    methods: dict[str, Any] = {"__call__": _construct, "__or__": _either, "__ror__": _either}
    if not isinstance(real, type):
        names = {n for base in kind.__mro__[:-1] for n, v in vars(base).items() if callable(v)}
        names = {name for name in names - _NOT_FORWARDED if name[:2] == name[-2:] == "__"}
        methods = {name: _forwarding(name) for name in names}
    if isinstance(kind.__getattribute__, FunctionType):
        _foreign(real, "__getattribute__")
    base: type = _SequenceShadow if issubclass(kind, Sequence) else Shadow
    base = _MappingShadow if issubclass(kind, Mapping) else base
    shadow: Any = object.__new__(type(kind.__name__, (base,), methods))
    before = {} if isinstance(real, type) else dict(getattr(real, "__dict__", {}))
    for name, value in ("_real", real), ("_copier", copier), ("_before", before):
        object.__setattr__(shadow, name, value)
    (attributes := _own(shadow, "__dict__")).update(before)
    if not is_new and not isinstance(real, ModuleType):
        part = real if isinstance(real, Configurable) else None
        copier.watch(functools.partial(items_of, attributes), part)
    return shadow


def original(thing: Any) -> Any:
    """Return what a shadow stands for. Anything else is returned as it is."""
    return _own(thing, "_real") if issubclass(type(thing), Shadow) else thing


def items_of(container: Any) -> list[Any]:
    """Return what a container holds. For a dict, that is its keys and then its values."""
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _intercepts(found: Any) -> bool:
    """Whether a class's attribute takes over assignment. A slot only stores what it is given."""
    return hasattr(type(found), "__set__") and not isinstance(found, MemberDescriptorType)


def _in_classes(classes: tuple[type, ...], name: str) -> Any:
    return next((vars(each)[name] for each in classes if name in vars(each)), _ABSENT)


def _bind(shadow: Any, classes: tuple[type, ...], name: str, instance: Any) -> Any:
    """Guard an attribute that some classes hold, and return it as Python would for the instance."""
    real, copier, found = original(shadow), _own(shadow, "_copier"), _in_classes(classes, name)
    if classes == classes[0].__mro__ and getattr(classes[0], name, _ABSENT) is found is not _ABSENT:
        copier.guards.add_value(f"{{0}}.{name}", classes[0], found)  # the same as below, quickly
    else:
        copier.guards.add(f"{{1}}({{0}}, {name!r}) is {{2}}", classes, _in_classes, found)
    if found is _ABSENT:
        raise AttributeError(f"'{type(real).__name__}' object has no attribute '{name}'")
    if isinstance(found, staticmethod):
        return copier(found.__func__)
    if isinstance(found, classmethod):
        return MethodType(copier(found.__func__), copier(real if instance is None else type(real)))
    if getattr(found, "__objclass__", None) is object:
        return found if instance is None else found.__get__(instance)
    if instance is None or not hasattr(type(found), "__get__"):
        return copier(found)
    if isinstance(found, property):
        return copier(found.fget)(instance)
    if type(found) is _TUPLE_FIELD:
        return copier(found.__get__(real))
    base = getattr(found, "__objclass__", None)
    if base in (dict, list, tuple) and not hasattr(type(real), "__missing__"):
        return found.__get__(copier.contents(real, base))
    if base or not callable(found):
        _foreign(real, name)
    return MethodType(copier(found), instance)


def _forwarding(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **options: getattr(self, name)(*args, **options)


def _construct(self: Any, /, *args: Any, **options: Any) -> Any:
    cls = original(self)
    if cls.__new__ is not object.__new__:
        _foreign(cls, "__new__")
    made = shadow_of(object.__new__(cls), _own(self, "_copier"), is_new=True)
    if cls.__init__ is not object.__init__:
        self.__init__(made, *args, **options)
    return _own(self, "_copier")._keep(made, made)


def _either(self: Any, other: Any) -> Any:
    return original(self) | original(other)


def _foreign(real: Any, attribute: str) -> NoReturn:
    named = real if hasattr(real, "__qualname__") else type(real)
    module = getattr(named, "__module__", None)
    name = ".".join(filter(None, [module, named.__qualname__, attribute * (attribute[0] != "_")]))
    hint = "layerkit.random.random_bits" if "random" in name else "a weight or an attribute"
    refuse(f"it uses {name}, whose results a recording cannot repeat ({hint} can be compiled)")


class _Super:
    """What `super()` returns to a copied method."""

    def __init__(self, *arguments: Any) -> None:
        if not arguments:
            frame = sys._getframe(1)
            arguments = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        self.arguments = arguments

    def __getattribute__(self, name: str) -> Any:
        cls, shadow = _own(self, "arguments")
        if not issubclass(type(shadow), Shadow):  # a trusted function has made it
            return getattr(super(original(cls), shadow), name)
        if isinstance(real := original(shadow), type):
            _foreign(real, name)
        classes = type(real).__mro__
        return _bind(shadow, classes[classes.index(original(cls)) + 1 :], name, shadow)


def introspection(copier: Copier) -> dict[Any, Any]:
    """Return stand-ins for the built-in functions that could tell a copy from the real thing."""

    def kind_of(thing: Any) -> Any:
        if type(thing) is not StandIn:
            return type(original(thing))
        if thing.is_scalar and thing.dtype in (bool, int, float):
            refuse("it asks for the type of a number that is an array when it is compiled")
        return thing.__class__

    def real(classes: Any) -> Any:
        if type(classes) is tuple:
            return tuple(map(real, classes))
        return type if classes is type_of else original(classes)

    def type_of(thing: Any) -> Any:
        kind = kind_of(thing)
        return kind if type(thing) is StandIn or kind.__module__ == "builtins" else copier(kind)

    def note_attributes(thing: Any) -> None:
        if type(thing) is FunctionType:
            copier(vars(copier.real(thing)))  # which guards against its getting any more

    def hash_of(thing: Any) -> int:
        kind: Any = type(thing)
        return hash(copier.real(thing) if kind.__hash__ is object.__hash__ else thing)

    def attribute(thing: Any, name: str, *default: Any) -> Any:
        if type(thing) is StandIn and name[:1] == "_" and hasattr(kind_of(thing), name):
            refuse(f"it uses an array's .{name}, which cannot be compiled")
        if name == "__class__":
            return type_of(thing)
        note_attributes(thing)
        return getattr(thing, name, *default)

    def has(thing: Any, name: str) -> bool:
        note_attributes(thing)
        return hasattr(kind_of(thing) if type(thing) is StandIn else thing, name)

    return {
        type: type_of,
        isinstance: lambda thing, classes: issubclass(kind_of(thing), real(classes)),
        issubclass: lambda cls, classes: issubclass(real(cls), real(classes)),
        getattr: attribute,
        hasattr: has,
        id: lambda thing: id(copier.real(thing)),
        hash: hash_of,
        super: _Super,
    }
