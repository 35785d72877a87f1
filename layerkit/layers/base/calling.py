"""Sorting out the arguments that a layer is called with."""

import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from layerkit.core import trees
from layerkit.core.parameter import unwrapped
from layerkit.core.sandbox import trusted
from layerkit.layers.base.symbolic import Tensor, is_several

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

NO_GRADIENT: Any = object()


class Parameters(NamedTuple):
    positional: tuple[str, ...]
    names: tuple[str, ...]
    takes_training: bool


@trusted
def parameters_of(function: Callable[..., Any]) -> Parameters:
    """Describe a function or a bound method."""
    inner = inspect.unwrap(getattr(function, "__func__", function))
    if (code := getattr(inner, "__code__", None)) is None:
        return Parameters((), (), False)
    return _parameters(code, hasattr(function, "__func__"))


@functools.lru_cache(maxsize=1024)
def _parameters(code: CodeType, is_bound: bool) -> Parameters:
    names, _, rest = inspect.getargs(code)
    positional = tuple(names[is_bound : code.co_argcount])
    return Parameters(positional, tuple(names), "training" in names or bool(rest))


@trusted
def sorted_out(name: str, method: Callable[..., Any], args: Any, options: Any) -> Arguments:
    """Make the first argument positional, and `training` a keyword."""
    names, options = parameters_of(method).positional, dict(options)
    if not args:
        if not (first := [key for key in (*names[:1], "inputs") if key in options]):
            raise TypeError(f"'{name}' was called without an input.")
        args = (options.pop(first[0]),)
    if "training" in names[: len(args)]:
        if len(args) > len(names):
            raise TypeError(f"'{name}' takes the arguments {names}, but was given {len(args)}.")
        place = names.index("training")
        args, options = args[:place], dict(zip(names[place:], args[place:], strict=False)) | options
    if not isinstance(options.get("training"), bool | np.bool_ | int | None):
        raise TypeError(
            f"'{name}' got a {options['training'].__class__.__name__} for `training`, which must "
            "be True, False or None. To give it several arrays, put them in a list."
        )
    return tuple(args), options


@trusted
def as_arrays(inputs: Any, dtype: str | None, keeps_integers: bool) -> Any:
    """Convert a layer's first argument. With a dtype of None, as for indices, nothing is cast."""
    if isinstance(inputs, dict):
        return {key: as_arrays(item, dtype, keeps_integers) for key, item in inputs.items()}
    if is_several(inputs):
        items = [as_arrays(item, dtype, keeps_integers) for item in inputs]
        return tuple(items) if keeps_integers and isinstance(inputs, tuple) else items
    if inputs is None:
        return None
    x = unwrapped(inputs)
    x = x if hasattr(x, "__array_function__") else np.asarray(x)
    is_kept = dtype is None or (keeps_integers and x.dtype.kind != "f")
    return x if is_kept else x.astype(dtype, copy=False)


@trusted
def shapes_for(build: Any, method: Any, args: Any, options: Any) -> Arguments:
    """Return the first argument's shape and, as in Keras, any that `build` asks for by name."""

    def shape(thing: Any) -> Any:
        if isinstance(thing, Tensor):
            return thing.shape
        return (None, *thing.shape[1:]) if hasattr(thing, "shape") else None

    given = dict(zip(parameters_of(method).positional, args, strict=False)) | options
    wanted = [name for name in parameters_of(build).positional[1:] if name[:-6] in given]
    others = {name: trees.mapped(shape, given[name[:-6]]) for name in wanted}
    return (trees.mapped(shape, args[0]),), others


@trusted
class ByName(dict[str, Any]):
    """What `backward` may return: gradients by the names of the arguments. Others have none."""

    def __init__(self, **gradients: Any) -> None:
        super().__init__(gradients)


@trusted
def in_order_of(form: Arguments, method: Any, dx: Any) -> list[Any]:
    """Return what `backward` gave as a list, with an item for each array among the arguments.

    It may leave out the masks, since it cannot tell those that were passed from carried ones.
    """
    given = dict(zip(parameters_of(method).positional, form[0], strict=False)) | form[1]
    counts = {
        name: sum(x is trees.HOLE or hasattr(x, "shape") for x in trees.leaves(argument))
        for name, argument in given.items()
    }
    if not isinstance(dx, ByName):
        parts = trees.leaves(dx)
        due = {name: n for name, n in counts.items() if name.rpartition("_")[2] != "mask"}
        if len(parts) != sum(due.values()) or len(parts) == sum(counts.values()):
            return parts
        rest = iter(parts)
        dx = ByName(**{name: [next(rest) for _ in range(n)] for name, n in due.items()})
    found = []
    for name, count in counts.items():
        gradients = [each for each in trees.leaves(dx.get(name)) if each is not None]
        found += gradients[:count] or [NO_GRADIENT] * count
    return found
