"""One layer, applied to each step of a sequence."""

from typing import Any

from layerkit.core import trees
from layerkit.core.parameter import Array
from layerkit.layers import activations
from layerkit.layers.base import mask_table
from layerkit.layers.base.calling import ByName, in_order_of
from layerkit.layers.dense import Dense
from layerkit.layers.layer import Layer
from layerkit.layers.normalization import BatchNormalization
from layerkit.layers.wrapper import Wrapper


class TimeDistributed(Wrapper):
    """yₜ = layer(xₜ), with the same weights at each step. x is (batch, steps, ...).

    The steps of all rows form one batch. A `mask` with more axes than (batch, steps) goes on to
    the layer, and so does any if the layer holds a `BatchNormalization`.
    """

    def __init__(self, layer: Layer, **options: Any) -> None:
        super().__init__(**options)
        if not isinstance(layer, Layer):
            raise TypeError(f"TimeDistributed takes a layer, not {layer!r}.")
        self.layer, self.index_limit = layer, layer.index_limit
        self.regroup = Regroup(name="regroup")
        self.folds = not all(map(_acts_on_last_axis, layer.family()))
        self.mixes_rows = any(isinstance(each, BatchNormalization) for each in layer.family())
        if layer._makes_masks:
            self._makes_masks = True

    def build(self, input_shape: Any) -> None:
        if not isinstance(input_shape, tuple) or len(input_shape) < 3:
            raise ValueError(f"'{self.name}' takes (batch, steps, ...), not {input_shape}.")
        self.build_inner(self.layer, (None, *input_shape[2:]))

    def forward(self, x: Array, training: bool = False, mask: Any = None) -> Any:
        if mask is not None and mask.shape[:2] != x.shape[:2]:
            raise ValueError(f"`mask` must start with the axes {x.shape[:2]}, not {mask.shape}.")
        if not self.folds:
            return self.layer.forward(x, training=training)
        steps = self.regroup.forward(x, (-1, *x.shape[2:]))
        if mask is not None and (mask.ndim > 2 or self.mixes_rows):
            mask_table.note(steps, mask.reshape(-1, *mask.shape[2:]))
        y = self.layer.forward(steps, training=training)
        if not hasattr(y, "shape"):
            raise ValueError(f"'{self.name}' needs a layer that returns one array.")
        return self.regroup.forward(y, (*x.shape[:2], *y.shape[1:]))

    def backward(self, dy: Array) -> Any:
        if not self.folds:
            return ByName(x=self.layer.backward(dy))
        found = self.layer.backward(self.regroup.backward(dy))
        if self.index_limit:
            return ByName()
        d_steps = in_order_of(((trees.HOLE,), {}), self.layer.forward, found)[0]
        return ByName(x=self.regroup.backward(d_steps))

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Return the mask of the steps, which stay in place."""
        if self.layer._makes_masks:
            return self.layer.compute_mask(inputs, mask)
        if mask is not None and mask.ndim > 2 and self.layer._has_mask_rule:
            inner = inputs.reshape(-1, *inputs.shape[2:]), mask.reshape(-1, *mask.shape[2:])
            if self.layer.compute_mask(*inner) is None:  # as after pooling the words of sentences
                return (mask != 0).any(axis=tuple(range(2, mask.ndim)))
        return mask

    def final_activation(self) -> Layer | None:
        return None if self.folds else self.layer.final_activation()


class Regroup(Layer):
    """A reshape that may change the number of rows."""

    _reshapes = True  # so a cross-entropy still finds the logits

    def forward(self, x: Array, shape: tuple[int, ...]) -> Any:  # type: ignore[override]
        self.x_shape = x.shape
        return x.reshape(shape)

    def backward(self, dy: Array) -> Any:
        return dy.reshape(self.x_shape)

    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        """Return no mask, since `TimeDistributed` sees to that."""


def _acts_on_last_axis(layer: Layer) -> bool:
    """Such a layer needs no reshape, which could cost a copy."""
    is_known = type(layer) is Dense or type(layer).__module__ == activations.__name__
    return is_known and getattr(layer, "axis", -1) == -1
