"""A layer whose weights are those of the layers inside it."""

from typing import Any

from layerkit.layers.layer import Layer


class Wrapper(Layer):
    """Hands its dtype, and being frozen, down to its sublayers."""

    supports_masking = True

    def build_inner(self, layer: Layer, input_shape: Any) -> None:
        """Build a sublayer, unless it has been built."""
        if not self.trainable:
            layer.trainable = False
        if self._dtype:
            layer._convert(self._dtype)
        layer.ensure_built(input_shape)

    def require_sequences(self, shape: Any) -> None:
        """Refuse an input that is not (batch, steps, features)."""
        if any(isinstance(each, tuple | list) for each in shape):
            raise ValueError(
                f"'{self.name}' takes one array as its first argument, but got {len(shape)}. Pass "
                "the others as arguments of their own, such as `initial_state` or `value`."
            )
        if not isinstance(shape, tuple) or len(shape) != 3 or shape[1] == 0:
            raise ValueError(
                f"'{self.name}' takes sequences of shape (batch, steps, features), with at least "
                f"one step, not {shape}."
            )
