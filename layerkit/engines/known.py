"""What a recording may use as it is: values that cannot change, and functions without state."""

import builtins
import enum
import logging
import re
import types
import warnings
from typing import Any

import numpy as np

from layerkit.core.parameter import Parameter
from layerkit.core.sandbox import TRUSTED

_VALUES = (
    *(int, float, complex, str, bytes, range, slice, types.NoneType, types.EllipsisType, enum.Enum),
    *(np.number, np.bool_, np.dtype, np.finfo, np.iinfo, np.ufunc, re.Pattern),
    *(types.NotImplementedType, types.GenericAlias, types.UnionType),
    logging.Logger,  # like `print`, it speaks while the step is recorded, and not at every batch
)
_LIBRARIES = {
    *("numpy", "math", "cmath", "operator", "itertools", "functools", "collections", "heapq"),
    *("bisect", "numbers", "typing", "types", "string", "contextlib", "dataclasses", "copy"),
}
_IMPURE = re.compile(r"numpy\.random|numpy.*\.(load|save|fromfile|genfromtxt|memmap|datetime64)")
_BUILT_INS = """abs all any bool bytes callable complex dict divmod enumerate filter float format
    frozenset id int iter len list map max min next object ord pow print range repr reversed round
    set setattr slice sorted str sum tuple vars zip"""
_FUNCTIONS = {id(each) for each in (warnings.warn, *map(vars(builtins).get, _BUILT_INS.split()))}


def is_known(thing: Any) -> bool:
    kind = type(thing)
    if issubclass(kind, _VALUES) or kind is object or id(thing) in _FUNCTIONS:
        return True
    if issubclass(kind, type) and issubclass(thing, (BaseException, enum.Enum, tuple, Parameter)):
        return True
    if kind is types.FunctionType:  # its `__module__` may have been borrowed by `functools.wraps`
        return thing in TRUSTED or _is_pure(thing.__globals__.get("__name__"), thing.__name__)
    is_routine = issubclass(kind, type) or kind is type(np.sum)
    if kind is types.BuiltinFunctionType:
        is_routine = isinstance(thing.__self__, types.ModuleType | None)
    return is_routine and _is_pure(thing.__module__, thing.__name__)


def _is_pure(module: str | None, name: str) -> bool:
    library = str(module).partition(".")[0].lstrip("_")
    return library in _LIBRARIES and not _IMPURE.match(f"{module}.{name}")
