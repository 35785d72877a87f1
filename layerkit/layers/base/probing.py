"""Learning about a layer by running a copy of it: its output's shape, its caches, its state."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.core import trees
from layerkit.core.sandbox import trusted
from layerkit.layers.base import restoring
from layerkit.layers.base.symbolic import Tensor, is_tensor, only_or_all
from layerkit.layers.base.tape import Tape, current_tape, is_array
from layerkit.layers.base.wrapping import defines_call, own_backward

if TYPE_CHECKING:
    from layerkit.layers.base.wiring import Wired

Log = list[dict[Any, bool]]  # for each call, whether each attribute's first access was a write

FREE_SIZES = 48, 96  # tried for an axis of any length
SHORT_SIZES = 4, 8  # and then these, which fit a short table of positions

_PROBING: ContextVar[bool] = ContextVar("probing", default=False)


@trusted
def is_probing() -> bool:
    """Whether layers are running on made-up input, whose number of rows means nothing."""
    return _PROBING.get()


def results(layer: Wired, args: Any, options: Any) -> Any:
    """Return a tensor for each array that `forward` gives, where its arguments hold tensors.

    This tries both modes, with different sizes for the free axes. The sizes that follow are free.
    """
    is_derived = own_backward(layer) is None

    def attempt(rows: int, free_size: int, training: bool, fill: int, twin: Wired) -> Any:
        def example(tensor: Any) -> Any:
            if not isinstance(tensor, Tensor):
                return tensor
            sizes = [n or (free_size if axis else rows) for axis, n in enumerate(tensor.shape)]
            if defines_call(layer) and "float" not in tensor.dtype:
                return np.zeros(sizes, tensor.dtype)
            return np.full(sizes, fill, layer.dtype)

        given, named = trees.mapped(example, (args, options))
        y = twin.forward(*given, **named, training=training)
        arrays = [each for each in trees.leaves(y) if each is not None]
        if not arrays or not (is_derived or all(np.shape(a)[:1] == (rows,) for a in arrays)):
            raise ValueError("forward must return an array with a row for each example.")
        return y

    def both(sizes: tuple[int, int]) -> list[Any]:
        def filled_with(fill: int) -> list[Any]:
            attempts = (2, sizes[0], True, fill), (3, sizes[1], False, fill)
            return probe(layer, [functools.partial(attempt, *each) for each in attempts])

        try:
            return filled_with(1)
        except IndexError:  # its input picks from a table, of which 0 is sure to be a row
            return filled_with(0)

    shapes = [each.shape for each in trees.leaves((args, options)) if is_tensor(each)]
    try:
        try:
            first, second = both(FREE_SIZES)
        except (ValueError, IndexError):
            if all(all(shape[1:]) for shape in shapes):
                raise
            first, second = both(SHORT_SIZES)
    except ValueError as error:
        message = f"'{layer.name}' cannot take input of shape {only_or_all(shapes)}: {error}"
        raise ValueError(message) from error
    (form, arrays), others = trees.split(second, is_array), trees.split(first, is_array)[1]
    tensors = []
    if [a.ndim for a in arrays] != [a.ndim for a in others]:
        raise ValueError(f"'{layer.name}' must return arrays of the same ranks in both modes.")
    for array, other in zip(arrays, others, strict=True):
        shape = tuple(a if a == b else None for a, b in zip(array.shape, other.shape, strict=True))
        is_kept = is_derived and array.dtype.kind != "f"
        tensors.append(Tensor(shape, array.dtype.name if is_kept else layer.dtype))
    return trees.filled(form, tensors)


def probe(layer: Wired, calls: list[Callable[[Any], Any]]) -> list[Any]:
    """Try each call on a throw-away copy of the layer, and return the results.

    This also tells caches from state. An attribute that is written before it is read is a cache.
    One that is read first carries something from call to call, and must be left alone. A dict
    is a cache too if `backward` names it, and each of its entries is written before it is read.
    """
    copies: dict[int, Any] = {}
    twin = copy.deepcopy(layer, copies)
    logs: list[tuple[Wired, Log]] = [(m, []) for m in layer.family()]
    for member, log in logs:
        _watch(copies[id(member)], log)
    results, budget = [], restoring.BUDGET.get()
    weights = budget and budget.weights
    for call in calls:
        for _, log in logs:
            log.append({})
        token = _PROBING.set(True)
        try:
            with np.errstate(all="ignore"), Tape(for_backward=False, releases=False):
                results.append(call(twin))
        finally:
            _PROBING.reset(token)
            if budget:
                budget.weights = weights  # those of the copy's sublayers are not the file's
    for member, log in logs:
        accesses = [access for one_call in log for access in one_call.items()]
        if not member.built and (built := copies[id(member)]).built:  # by its first call
            member.ensure_built(built._input_shape, **built._other_shapes)
            accesses += [(name, False) for name in vars(member)]
        read, written = ({name for name, first in accesses if first == kind} for kind in (0, 1))
        dicts_read, dicts_written = ({n[0] for n in s if type(n) is tuple} for s in (read, written))
        backward = getattr(inspect.unwrap(type(member).backward), "__code__", None)  # type: ignore[attr-defined]
        member._cache_dicts |= (dicts_written - dicts_read) & set(getattr(backward, "co_names", ()))
        member._state_names = (member._state_names | read) - member._cache_dicts
        member._cache_names = (member._cache_names | written) - member._state_names
        member._cache_names |= member._cache_dicts
    if len(layer.family()) > len(logs):  # a `build` has made layers, which have theirs to run
        return probe(layer, calls)
    if len(twin.trainable_weights) > len(layer.trainable_weights):
        raise TypeError(
            f"'{layer.name}' makes a layer or a weight while it is called, so a model could "
            "neither count nor load it. Make it in __init__ or build."
        )
    return results


def _watch(layer: Wired, log: Log) -> None:
    """Note in the log's last entry whether the first access to each attribute is a write."""
    cls: Any = type(layer)

    def read(self: Wired, name: str) -> Any:
        if log:
            log[-1].setdefault(name, False)
        return cls.__getattribute__(self, name)

    def write(self: Wired, name: str, value: Any) -> None:
        log[-1].setdefault(name, True)
        cls.__setattr__(self, name, value)

    namespace: dict[str, Any] = {"__getattribute__": read, "__setattr__": write, "__slots__": ()}
    namespace["__module__"] = cls.__module__  # or files could name a user's class as a built-in
    for name, value in vars(layer).items():
        if type(value) is dict:
            vars(layer)[name] = _watched(value, name, log)
    layer.__class__ = type(cls)(cls.__name__, (cls,), namespace)


def _watched(entries: dict[Any, Any], name: str, log: Log) -> dict[Any, Any]:
    """The same for each entry of a dict. Any use but `[]` reads them all."""

    class Watched(dict[Any, Any]):
        def __getitem__(self, key: Any) -> Any:
            log[-1].setdefault((name, key), False)
            return super().__getitem__(key)

        def __setitem__(self, key: Any, value: Any) -> None:
            log[-1].setdefault((name, key), True)
            super().__setitem__(key, value)

    def reading(method: Any) -> Any:
        def read(*args: Any, **options: Any) -> Any:
            if current_tape():  # and not while a layer is built, which looks for its sublayers
                log[-1][name,] = False
            return method(*args, **options)

        return read

    for method in (
        *("__contains__", "__iter__", "__len__", "__eq__", "get", "pop", "popitem"),
        *("setdefault", "keys", "values", "items", "copy"),
    ):
        setattr(Watched, method, reading(getattr(dict, method)))
    return Watched(entries)
