"""What a recording may use as it is: values that cannot change, and functions without state."""

import builtins
import enum
import functools
import logging
import re
import types
import warnings
from typing import Any

import numpy as np

from layerkit.core.parameter import Parameter
from layerkit.core.sandbox import TRUSTED
from layerkit.graph.graph import Graph  # which is replaced, and never changed

_VALUES = (
    *(int, float, complex, str, bytes, range, slice, types.NoneType, types.EllipsisType, enum.Enum),
    *(np.number, np.bool_, np.dtype, np.finfo, np.iinfo, np.ufunc, re.Pattern),
    *(types.NotImplementedType, types.GenericAlias, types.UnionType),
)
_LIBRARIES = {
    *("numpy", "math", "cmath", "operator", "itertools", "functools", "collections", "heapq"),
    *("bisect", "numbers", "typing", "types", "string", "contextlib", "copy", "enum"),
}
_IMPURE = re.compile(r"numpy\.random|numpy.*\.(load|save|fromfile|genfromtxt|memmap|datetime64)")
_BUILT_INS = """abs all any bool bytes callable complex dict divmod enumerate filter float format
    frozenset int iter len list map max min next object ord pow print range repr reversed round
    set setattr slice sorted str sum tuple vars zip"""
# Like `print`, warnings and loggers speak while the step is recorded, and not at every batch.
_FUNCTIONS = {id(warnings.warn), id(logging.getLogger)}
_FUNCTIONS |= {id(vars(builtins)[name]) for name in _BUILT_INS.split()}


def is_known(thing: Any) -> bool:
    kind = type(thing)
    if (
        kind is object
        or kind is Graph
        or id(thing) in _FUNCTIONS
        or issubclass(kind, logging.Logger)
    ):
        return True
    if issubclass(kind, _VALUES):
        return kind.__module__ == "builtins" or adds_nothing(kind)
    if issubclass(kind, type) and (
        issubclass(thing, (BaseException, Parameter)) or thing in TRUSTED
    ):
        return True
    if issubclass(kind, type) and issubclass(thing, (enum.Enum, tuple)):
        return adds_nothing(thing)
    if kind is types.FunctionType:  # a library's closure may hold the user's code
        return thing in TRUSTED or (_is_stateless(thing) and not thing.__closure__)
    is_routine = issubclass(kind, type) or kind is type(np.sum)
    if kind is types.BuiltinFunctionType:
        is_routine = isinstance(thing.__self__, types.ModuleType | None)
    return is_routine and _is_pure(thing.__module__, thing.__name__)


def adds_nothing(kind: type) -> bool:
    """Whether a subclass of a value or a tuple has no code of its own, and no members to change."""
    own = [c for c in kind.__mro__[:-1] if not _is_pure(c.__module__, c.__name__)]
    for item in (item for each in own for item in vars(each).values()):
        code = getattr(item, "fget", None) or getattr(item, "__func__", item)
        is_code = type(code) in (types.FunctionType, functools.cached_property)
        if is_code and not _is_stateless(code):
            return False
    values = [each.value for each in kind] if issubclass(kind, enum.Enum) else []
    return all(is_known(v) for each in values for v in (each if type(each) is tuple else [each]))


def _is_stateless(function: Any) -> bool:
    scope = getattr(function, "__globals__", {})  # `functools.wraps` lends its `__module__`
    if function in TRUSTED or "_tuple_new" in scope:  # the second is a namedtuple's constructor
        return True
    return _is_pure(scope.get("__name__"), getattr(function, "__name__", ""))


def _is_pure(module: str | None, name: str) -> bool:
    library = str(module).partition(".")[0].lstrip("_")
    return library in _LIBRARIES and not _IMPURE.match(f"{module}.{name}")
