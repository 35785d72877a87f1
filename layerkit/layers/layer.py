"""The base class of layers, losses and models. Its machinery is in `base/`."""

from typing import Any

from layerkit.layers.base.wiring import Wired


class Layer(Wired):
    """A function of a batch, with its own derivative.

    A subclass defines `forward` and `backward`, and `build` if it has weights. Calling a layer
    builds it if need be, and runs `forward` on arrays or joins it to symbolic tensors.

    Args:
        name: By default, the class's name and a number.
        trainable: Whether training changes its weights, and those of the layers inside it.
        dtype: "float32" or "float64". By default, the model's.
        input_shape: One example's shape, in place of an `Input` at the start of a `Sequential`.
        input_dim: The same for a vector.
    """

    def build(self, input_shape: Any) -> None:
        """Create the weights with `add_weight`. The shape starts with None, for the batch."""

    def forward(self, x: Any, training: bool = False) -> Any:
        """Return the output for a batch, and cache on `self` what `backward` needs."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x, training=False).")

    def backward(self, dy: Any) -> Any:
        """Given the gradient for the output, add to each weight's `grad`, and return x's.

        It sees the cache of the last `forward` that no `backward` has answered yet.
        """
        raise NotImplementedError(f"{type(self).__name__} must define backward(dy).")

    def squashing(self, ndim: int) -> str | None:
        """Optional: "sigmoid", or "softmax" on the last of `ndim` axes, if `forward` is that.

        A cross-entropy then works from its input, also in subclasses that call `super()`.
        """
        return None

    def final_activation(self) -> "Layer | None":
        """Optional: the sublayer whose output `forward` returns. It is checked against the loss."""
        return None
