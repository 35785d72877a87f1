"""Keras's activation functions. Give one as `activation=`, or call it on an array or a tensor."""

from typing import Any

from layerkit.core.sandbox import trusted
from layerkit.layers import Activation
from layerkit.layers.activations import NAMES
from layerkit.layers.base.symbolic import Tensor

_ARGUMENTS = {
    "elu": ["alpha"],
    "leaky_relu": ["negative_slope"],
    "relu": ["negative_slope", "max_value", "threshold"],
    "softmax": ["axis"],
}


class _Function(str):
    """The name of an activation layer, which can also be called, with that layer's arguments."""

    @trusted
    def __call__(self, x: Any, *args: Any, **options: Any) -> Any:
        names = _ARGUMENTS.get(self, ())
        if len(args) > len(names):
            raise TypeError(f"{self} takes {len(names)} arguments after x, not {len(args)}.")
        options |= zip(names, args, strict=False)
        dtype = "float64" if getattr(x, "dtype", None) == "float64" else None
        layer = NAMES[self](**options, dtype=dtype, name=self)
        if isinstance(x, Tensor):  # only a layer in a graph needs a name of its own
            layer = Activation(layer if options else self, dtype=dtype)
        return layer(x)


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


def get(identifier: Any) -> Any:
    """Return the function for a name, or for None. A function or a layer is returned as it is."""
    if callable(identifier):
        return identifier
    return _Function(Activation(identifier, name="activation").activation.name)
