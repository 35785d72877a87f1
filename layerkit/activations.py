"""Keras's activation functions. Give one as `activation=`, or call it on an array or a tensor."""

from typing import Any

from layerkit.core.sandbox import trusted
from layerkit.layers import Activation
from layerkit.layers.base.symbolic import Tensor


class _Function(str):
    """The name of an activation layer, which can also be called."""

    @trusted
    def __call__(self, x: Any) -> Any:
        dtype = "float64" if getattr(x, "dtype", None) == "float64" else None
        name = None if isinstance(x, Tensor) else self  # only a layer in a graph needs a number
        return Activation(self, dtype=dtype, name=name)(x)


elu = _Function("elu")
exponential = _Function("exponential")
gelu = _Function("gelu")
leaky_relu = _Function("leaky_relu")
linear = _Function("linear")
relu = _Function("relu")
relu6 = _Function("relu6")
selu = _Function("selu")
sigmoid = _Function("sigmoid")
silu = _Function("silu")
softmax = _Function("softmax")
softplus = _Function("softplus")
swish = _Function("swish")
tanh = _Function("tanh")
