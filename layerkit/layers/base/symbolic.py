"""The record of which layer was called on what, from which a model's graph is read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from layerkit.layers.layer import Layer

Shape = tuple[Any, ...]  # sizes, with None for the batch and for any other axis that may vary


class Tensor:
    """An array that does not exist yet: a model's input, or the result of a layer.

    Attributes:
        columns: The columns of the data frame that a model with this input was trained on.
        target_columns: The same for the targets of a model with this output.
        inner: The inputs of the nested models that this tensor feeds.
    """

    def __init__(self, shape: Shape, dtype: str, application: Application) -> None:
        self.shape, self.dtype, self.application = shape, dtype, application
        self.columns: list[str] | None = None
        self.target_columns: list[str] | None = None
        self.inner: list[Tensor] = []

    def known_columns(self) -> list[str] | None:
        """Return this tensor's columns, or else those that a nested model expects of it."""
        return next((tensor.columns for tensor in self._inwards() if tensor.columns), None)

    def name_columns(self, columns: list[str] | None) -> None:
        """Set the columns, also for the nested models that know none."""
        self.columns = columns
        for tensor in self._inwards():
            tensor.columns = tensor.columns or columns

    def _inwards(self) -> list[Tensor]:
        found, seen = [self], {self}  # two models may each be called on the other's input
        for tensor in found:
            found += [inner for inner in tensor.inner if inner not in seen]
            seen.update(tensor.inner)
        return found

    @property
    def name(self) -> str:
        return self.application.layer.name

    def __add__(self, other: Tensor) -> Any:
        from layerkit.layers.merging import Add

        return Add()([self, other])

    def __sub__(self, other: Tensor) -> Any:
        from layerkit.layers.merging import Subtract

        return Subtract()([self, other])

    def __mul__(self, other: Tensor) -> Any:
        from layerkit.layers.merging import Multiply

        return Multiply()([self, other])

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(f"{self} has no values yet. To compute with it, put the code in a Layer.")

    def __repr__(self) -> str:
        return f"<Tensor from '{self.name}' shape={self.shape}>"


class Application:
    """One application of a layer to tensors.

    Attributes:
        takes_list: Whether the layer was given a list, even a list of one.
        training: The mode that this application always runs in, or None to follow the model.
    """

    def __init__(
        self, layer: Any, inputs: list[Tensor], takes_list: bool = False, training: Any = None
    ) -> None:
        self.layer: Layer = layer
        self.inputs, self.takes_list = inputs, takes_list
        self.training: bool | None = training
        self.outputs: list[Tensor] = []


def only_or_all(items: list[Any]) -> Any:
    """Return a lone item bare, as Keras does."""
    return items[0] if len(items) == 1 else items


def listed(items: Any) -> list[Any]:
    """Return one item, a list of them or a dict of them as a list."""
    if isinstance(items, Mapping):
        return list(items.values())
    return list(items) if isinstance(items, list | tuple) else [items]


def is_several(inputs: Any) -> bool:
    """Whether this is a list of arrays or tensors, and not one array written as a list."""
    return isinstance(inputs, list | tuple) and any(getattr(item, "shape", ()) for item in inputs)
