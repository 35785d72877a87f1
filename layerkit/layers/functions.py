"""A function as a layer."""

import functools
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from layerkit.core import trees
from layerkit.core.config import Config
from layerkit.layers.base.calling import parameters_of
from layerkit.layers.layer import Layer


class Lambda(Layer):
    """y = function(x), with a derived backward pass.

    A file holds only the function's name or, for a lambda, the layer's. Give the function under
    that name in `custom_objects`.

    Args:
        function: Gets `training` too, if it has an argument of that name.
        output_shape: One example's output shape. It is checked, and never needed.
        arguments: Keywords for the function.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        *,
        arguments: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not callable(function):
            raise TypeError(f"Lambda takes a function, not {function!r}.")
        self.function, self.output_shape, self.arguments = function, output_shape, arguments

    def call(self, *args: Any, training: bool = False, **options: Any) -> Any:
        if "training" in parameters_of(self.function).names:
            options["training"] = training
        return self.function(*args, **options, **self.arguments or {})

    def _results(self, args: Any, options: Any) -> Any:
        results, claimed = super()._results(args, options), self.output_shape
        if claimed is not None and hasattr(results, "shape"):
            shapes = trees.mapped(lambda x: getattr(x, "shape", None), args[0])
            claimed = claimed(shapes)[1:] if callable(claimed) else claimed
            found = results.shape[1:]
            if len(claimed) != len(found) or any(
                a not in (None, b) for a, b in zip(claimed, found, strict=True)
            ):
                raise ValueError(f"'{self.name}' has output_shape={claimed}, but gives {found}.")
        return results

    def _current_arguments(self) -> Config:
        arguments = super()._current_arguments()
        if getattr(self.function, "__name__", None) == "<lambda>":
            arguments["function"] = _named(self.function, self.name)
        return arguments | {"output_shape": None} if callable(self.output_shape) else arguments


@functools.lru_cache(maxsize=256)
def _named(function: Any, name: str) -> FunctionType:
    parts = function.__code__, function.__globals__, name, function.__defaults__
    twin = FunctionType(*parts, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin
