"""A model whose graph is a chain."""

import gc
from collections.abc import Iterable
from typing import Any

from numpy.typing import DTypeLike

from layerkit.graph.topology import Topology
from layerkit.layers import Input, InputLayer, Layer
from layerkit.layers.base.symbolic import Shape, Tensor
from layerkit.losses import Loss
from layerkit.models.model import Model


class Sequential(Model):
    """`layers`, applied one after another. The list may start with `lk.Input` and end with a loss.

    Without an `Input`, the weights are made when the model first sees data.
    """

    _has_inferred_input = False

    def __init__(
        self,
        layers: Iterable[Layer | Tensor] | None = None,
        trainable: bool = True,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(layers, None, name, trainable, dtype)

    def _start(self, inputs: Any, outputs: Any) -> None:
        self._stack: list[Layer] = []
        self._tensors: list[Tensor] = []  # the input and each layer's output, once built
        for layer in inputs or ():
            self._append(layer)
        self._join()

    @property
    def layers(self) -> list[Layer]:
        return list(self._stack)

    def add(self, layer: Layer | Tensor) -> None:
        """Append a layer."""
        self._require_unused()
        self._append(layer)
        self._join()

    def pop(self) -> Layer:
        """Remove the last layer, and return it."""
        self._require_unused()
        if self._final_loss is not None:
            loss, self._final_loss, self.recipe = self._final_loss, None, None
            self._join()
            return loss
        if not self._stack:
            raise ValueError(f"'{self.name}' has no layers.")
        del self._tensors[len(self._stack) :]
        layer = self._stack.pop()
        self._join()
        return layer

    def build(self, input_shape: Shape) -> None:
        """Make the weights, for inputs of this shape. Its first size, the batch's, is ignored."""
        if self._tensors:
            self.compute_output_shape(input_shape)
            return
        tensors = [Input(input_shape[1:], dtype=self._dtype)]
        for layer in self._stack:
            tensors.append(_apply(layer, tensors[-1]))
        self._tensors, self._has_inferred_input = tensors, True
        self._join()

    def _taken(self, tensor: Tensor) -> tuple[int | None, ...]:
        """The first data's length is no rule. A layer that depends on it raises its own error."""
        is_free = self._has_inferred_input and len(tensor.shape) > 2
        return (*[None] * (len(tensor.shape) - 1), tensor.shape[-1]) if is_free else tensor.shape

    def _require_unused(self) -> None:
        if self._applications:
            gc.collect()  # the other model may have been dropped
        if self._applications:
            raise ValueError(
                f"'{self.name}' is part of another model, which relies on its layers as they are. "
                f"Change it before you use it, or make a new one: lk.Sequential([*layers, layer])."
            )

    def _append(self, layer: Layer | Tensor) -> None:
        if isinstance(layer, InputLayer):
            layer = layer.output
        if self._final_loss is not None:
            raise ValueError(f"Nothing can follow the loss '{self._final_loss.name}'.")
        if isinstance(layer, Tensor):
            if self._stack or self._tensors:
                raise ValueError("An Input can only come first in a Sequential model.")
            self._tensors = [layer]
        elif isinstance(layer, Loss):
            self._final_loss = layer
        elif isinstance(layer, Layer):
            layer.require_initialized()
            if self._dtype:
                layer._convert(self._dtype)
            if not self._stack and not self._tensors and (shape := _declared_shape(layer)):
                self._tensors = [Input(shape, dtype=self._dtype)]
            if self._tensors:
                self._tensors.append(_apply(layer, self._tensors[-1]))
            self._stack.append(layer)
        else:
            raise TypeError(f"Sequential takes layers, such as layers.Dense(10), not {layer!r}.")

    def _join(self) -> None:
        self._set_topology(Topology(self._tensors[0], self._tensors[-1]) if self._tensors else None)

    def _structure(self) -> dict[str, Any]:
        inputs = self.topology.describe()["inputs"] if self.topology else []
        return {"inputs": inputs, "layers": self._stack, "loss": self._final_loss}

    def _set_structure(self, structure: dict[str, Any]) -> None:
        self._final_loss = None
        inputs = [Input(**arguments) for arguments in structure["inputs"]]
        self._start([*inputs, *structure["layers"], *filter(None, [structure["loss"]])], None)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_tensors": []}


def _declared_shape(layer: Layer) -> Any:
    if isinstance(layer, Model) and layer.built and len(layer.inputs) == 1:
        return layer.inputs[0].shape[1:]
    return layer._declared_shape


def _apply(layer: Layer, tensor: Tensor) -> Tensor:
    output = layer(tensor)
    if not isinstance(output, Tensor):
        raise ValueError(f"'{layer.name}' has several outputs. Use lk.Model(inputs, outputs).")
    return output
