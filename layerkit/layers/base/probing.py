"""Learning about a layer by running a copy of it: its output's shape, its caches, its state."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.layers.base import restoring
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.base.tape import Tape

if TYPE_CHECKING:
    from layerkit.layers.base.wiring import Wired

Log = list[dict[Any, bool]]  # for each call, whether each attribute's first access was a write

FREE_SIZES = 48, 96  # tried for an axis of any length


def output_shape(layer: Wired, input_shape: Any) -> Shape:
    """Try both modes, with different sizes for the free axes. The sizes that follow are free."""

    def attempt(rows: int, free_size: int, training: bool, twin: Wired) -> Shape:
        def example(shape: Shape) -> Array:
            sizes = [rows, *(free_size if size is None else size for size in shape[1:])]
            return np.full(sizes, layer.index_limit is None, layer.dtype)

        many = isinstance(input_shape, list)
        x = [example(shape) for shape in input_shape] if many else example(input_shape)
        y = twin.forward(x, training=training)
        if getattr(y, "shape", ())[:1] != (rows,):
            raise ValueError("forward must return one array with a row for each example.")
        return tuple(y.shape)

    try:
        first, second = probe(
            layer,
            [
                functools.partial(attempt, 2, FREE_SIZES[0], True),
                functools.partial(attempt, 3, FREE_SIZES[1], False),
            ],
        )
    except ValueError as error:
        message = f"'{layer.name}' cannot take input of shape {input_shape}: {error}"
        raise ValueError(message) from error
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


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
        with np.errstate(all="ignore"), Tape(for_backward=False, releases=False):
            results.append(call(twin))
    if budget:
        budget.weights = weights  # those of the copy's sublayers are not the file's
    for member, log in logs:
        accesses = [access for one_call in log for access in one_call.items()]
        built_for = vars(copies[id(member)]).get("_input_shape")
        if not member.built and built_for is not None:  # a sublayer that its first call builds
            member.ensure_built(built_for)
            accesses += [(name, False) for name in vars(member)]
        read, written = ({name for name, first in accesses if first == kind} for kind in (0, 1))
        dicts_read, dicts_written = ({n[0] for n in s if type(n) is tuple} for s in (read, written))
        backward = getattr(inspect.unwrap(type(member).backward), "__code__", None)  # type: ignore[attr-defined]
        member._cache_dicts |= (dicts_written - dicts_read) & set(getattr(backward, "co_names", ()))
        member._state_names = (member._state_names | read) - member._cache_dicts
        member._cache_names = (member._cache_names | written) - member._state_names
        member._cache_names |= member._cache_dicts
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
        return lambda *args, **options: log[-1].update({(name,): False}) or method(*args, **options)

    for method in (
        *("__contains__", "__iter__", "__len__", "__eq__", "get", "pop", "popitem"),
        *("setdefault", "keys", "values", "items", "copy"),
    ):
        setattr(Watched, method, reading(getattr(dict, method)))
    return Watched(entries)
