"""An array without contents, which records what NumPy is asked to do with it.

This file knows no operation. The files beside it fill `RULES`. Outside a recording the inputs have
values, and so a stand-in can show its own: see `program/eager.py`.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from layerkit.core.parameter import Array, Parameter, unwrapped
from layerkit.core.sandbox import trusted
from layerkit.program.evaluate import value_of
from layerkit.program.indexing import IndexMap, Shape, compose, identity, picking
from layerkit.program.program import (
    MARKS,
    DType,
    Node,
    UnsupportedError,
    Update,
    constant,
    supports,
    tick,
    view,
)

Rule = TypeVar("Rule", bound=Callable[..., Any])

# Keys are NumPy functions, ufuncs, (ufunc, method) pairs, and the names of array methods.
RULES: dict[object, Callable[..., Any]] = {}

_AS_NUMBER = "it turns an array's value into a Python number"
_PRINTS = "it prints an array's values"

# If set, it is told of each new node. It may stop the recording with an error.
OBSERVER: ContextVar[Callable[[Node], None] | None] = ContextVar("observer", default=None)


# While the body of a `scan` is recorded: the memories that it has written to.
WRITTEN: ContextVar[list[Any] | None] = ContextVar("written", default=None)

# Every failure to record, so that one that the traced code catches is not lost.
FAILURES: ContextVar[list[Exception] | None] = ContextVar("failures", default=None)


@contextmanager
def recording() -> Iterator[None]:
    """Have stand-ins only record. At the end, raise any failure that the traced code caught."""
    failures: list[Exception] = []
    token = FAILURES.set(failures)
    try:
        yield
    finally:
        FAILURES.reset(token)
    if failures:  # it may have gone another way than it does on NumPy
        raise failures[0]


@trusted
def has_values() -> bool:
    return FAILURES.get() is None


def refuse(reason: str) -> NoReturn:
    raise _noted(UnsupportedError(reason))


def _noted(error: Exception) -> Exception:
    if (failures := FAILURES.get()) is not None:
        failures.append(error)
    return error


def rule(*keys: object) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, function))
        return function

    return register


@dataclass(eq=False)
class Memory:
    """What an array and its views share. Writing replaces `node`."""

    node: Node
    # NumPy may or may not have copied between these, so after a write they have no sure contents.
    maybe_shared: list["Memory"] = field(default_factory=list)
    in_doubt: bool = False
    born: int = field(default_factory=tick)

    def read(self) -> Node:
        if self.in_doubt:
            raise UnsupportedError("it writes to an array that may share memory with a reshape")
        return self.node

    def store(self, node: Node) -> None:
        if (written := WRITTEN.get()) is not None:
            written.append(self)
        self.node = node


class StandIn(NDArrayOperatorsMixin):
    __slots__ = ("_shape", "is_scalar", "memory", "where", "writeable")

    def __init__(self, node: Node) -> None:
        if 0 in node.shape:
            raise UnsupportedError("it makes an empty array")
        if observer := OBSERVER.get():
            observer(node)
        self.memory = Memory(node)
        self.where: IndexMap | None = None  # None for the whole of the memory
        self._shape = node.shape
        self.writeable = True
        self.is_scalar = False  # NumPy's scalars are immutable, unlike its 0-d arrays

    @property
    def node(self) -> Node:
        whole = self.memory.read()
        return whole if self.where is None else view(whole, self.where, self.shape)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Makes `isinstance(x, np.ndarray)` take the branch that it takes on NumPy."""
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self.memory.node.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.swapaxes(-1, -2)

    def viewed(self, where: IndexMap, shape: Shape, writeable: bool = True) -> "StandIn":
        """A view, which sees later writes to this array, and the other way round."""
        other = StandIn(view(self.node, where, shape))
        other.is_scalar = self.is_scalar and not shape
        if not self.is_scalar:
            where = where if self.where is None else compose(self.where, where)
            is_whole = shape == self.memory.node.shape and where == identity(len(shape))
            other.memory, other.where = self.memory, None if is_whole else where
            other.writeable = self.writeable and writeable
        return other

    def maybe_copied(self, node: Node) -> "StandIn":
        """A result that NumPy makes either a view or a copy, depending on the memory's layout."""
        other = StandIn(node)
        family = self.memory.maybe_shared or [self.memory]
        family.append(other.memory)
        self.memory.maybe_shared = other.memory.maybe_shared = family
        return other

    def write(
        self, values: Node, accumulate: bool = False, index: Node | None = None, joins: bool = False
    ) -> None:
        """Store values of this shape and dtype. An index picks a place on one last, extra axis."""
        if not self.writeable or self.is_scalar:
            raise ValueError("assignment destination is read-only")
        base = self.memory.read()
        if self.where is None and index is None and not accumulate:
            self.memory.store(values)
        else:
            where = identity(self.ndim) if self.where is None else self.where
            args = (base, values) if index is None else (base, values, index)
            update = Update(where, accumulate, 1 if index is None else self.shape[-1], joins)
            self.memory.store(Node("update", args, base.shape, base.dtype, update))
        for memory in self.memory.maybe_shared:
            memory.in_doubt = memory is not self.memory

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if any(isinstance(arg, Parameter) for arg in args):
            return NotImplemented  # it asks again, with its value
        key, name = (ufunc, "") if method == "__call__" else ((ufunc, method), f".{method}")
        (out,) = options.pop("out", (None,))
        return _deliver(_apply(key, f"np.{ufunc.__name__}{name}", *args, **options), out)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if any(issubclass(kind, Parameter) for kind in types):
            return NotImplemented
        return _call(function, f"np.{function.__name__}", *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name not in RULES and not (has_values() and callable(getattr(np.ndarray, name))):
            return getattr(
                self._taken(f"it uses an array's .{name}, which cannot be compiled"), name
            )
        return partial(_call, name, f".{name}", self)

    def __getitem__(self, key: Any) -> Any:
        return _apply("__getitem__", "[]", self, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        _apply("__setitem__", "[]", self, key, values)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def numpy(self, reason: str = "it takes an array's values with .numpy()") -> Array:
        """Return a copy of the values, through which no gradient passes."""
        if not has_values():
            refuse(reason)
        return np.array(value_of(self.node), order="C")

    def _taken(self, reason: str) -> Array:
        """The same, for code that may not mean to lose the gradient."""
        values = self.numpy(reason)
        RULES["escape"](self)
        return values

    def __bool__(self) -> bool:
        return bool(self.numpy("it branches on an array's values (np.where can do that instead)"))

    def __float__(self) -> float:
        return float(self._taken(_AS_NUMBER))

    def __int__(self) -> int:
        return int(self.numpy(_AS_NUMBER))

    def __index__(self) -> int:
        return self.numpy(_AS_NUMBER).__index__()

    def __round__(self, *digits: Any) -> Any:
        return round(self.numpy(_AS_NUMBER).item(), *digits)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        values = self._taken(
            "it puts computed values into an ordinary array (make scratch arrays with "
            "np.zeros_like(x, shape=...), look up with np.take, and leave out np.asarray)"
        )
        return values if dtype is None else values.astype(dtype)

    def __repr__(self) -> str:
        return repr(self.numpy(_PRINTS)[()])

    def __str__(self) -> str:
        return str(self.numpy(_PRINTS))

    def __format__(self, format_spec: str) -> str:
        return format(self.numpy(_PRINTS), format_spec)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.numpy("it pickles an array").__reduce_ex__(protocol)

    def __copy__(self, *memo: Any) -> Any:
        return self.copy()

    __deepcopy__ = __copy__


@trusted
def lift(value: Any) -> StandIn:
    """The value itself if it is a stand-in, and otherwise a constant."""
    value = unwrapped(value)
    return value if isinstance(value, StandIn) else StandIn(constant(value))


def computed(node: Node) -> StandIn:
    """A new result. As in NumPy, it is a scalar if it has no axes."""
    result = StandIn(node)
    result.is_scalar = not node.shape
    return result


def cast(node: Node, dtype: DType) -> Node:
    if not supports(dtype):
        raise UnsupportedError(f"it uses an array of dtype {dtype}")
    if dtype.kind in "iu":
        require_sure_whole_part(node)
    return node if node.dtype == dtype else Node("cast", (node,), node.shape, dtype)


def require_sure_whole_part(*nodes: Node) -> None:
    """Logarithms are often whole numbers, so that their last bit decides their whole part."""
    pending, seen = [] if has_values() else list(nodes), set(nodes)
    while pending:
        node = pending.pop()
        if node.op in ("log", "log1p", "log2", "log10"):
            refuse("it takes the whole part of a logarithm, which may differ from NumPy's by one")
        is_sum = node.op == "reduce" and node.detail.combine == "add"
        if node.dtype.kind == "f" and not is_sum:
            args = node.args[:1] if node.op in MARKS else node.args
            pending += set(args) - seen
            seen.update(args)


def broadcasting(source: Shape, shape: Shape) -> IndexMap:
    if np.broadcast_shapes(source, shape) != shape:
        raise ValueError(f"could not broadcast an array of shape {source} to shape {shape}")
    added = len(shape) - len(source)
    return picking(
        added + axis if length == shape[added + axis] else None
        for axis, length in enumerate(source)
    )


def broadcast(node: Node, shape: Shape) -> Node:
    return node if node.shape == shape else view(node, broadcasting(node.shape, shape), shape)


def _apply(key: object, name: str, /, *args: Any, **options: Any) -> Any:
    return (RULES["eagerly"] if has_values() else by_rule)(key, name, args, options)


def by_rule(key: object, name: str, args: Any, options: Any) -> Any:
    if key not in RULES:
        refuse(f"it calls {name}, which cannot be compiled")
    if "raise" in np.geterr().values():
        refuse("it asks NumPy to raise floating-point errors")
    try:
        return RULES[key](*args, **options)
    except Exception as error:
        if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
            refuse(f"it gives {name} the option {str(error).split()[-1]}, which cannot be compiled")
        _noted(error)
        raise


def _call(key: object, name: str, /, *args: Any, out: Any = None, **options: Any) -> Any:
    return _deliver(_apply(key, name, *args, **options), out)


def _deliver(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if not isinstance(out, StandIn):
        out[...] = result
        return result  # so `total += x` leaves one that is still followed
    result = lift(result)
    if out.is_scalar:  # `total += x` makes a new scalar
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot write {result.dtype} values into an array of {out.dtype}")
    out.write(broadcast(cast(result.node, out.dtype), out.shape))
    return out
