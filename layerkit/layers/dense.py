"""The fully connected layer."""

from typing import Any

from layerkit.einsum import einsum
from layerkit.errors import whole_number
from layerkit.layers.kernel_layer import KernelLayer
from layerkit.layers.layer import Promise
from layerkit.layers.symbolic import Shape
from layerkit.parameter import Array


class Dense(KernelLayer):
    """y = activation(z), where z = x W + b.

    In the subscripts, i counts inputs, o counts outputs, and "..." is the batch with any other
    leading axes. For the initializers and regularizers, see `KernelLayer`.
    """

    promises = Promise.ENDS_IN_ACTIVATION | Promise.SUMS_BATCH_BY_EINSUM | Promise.READS_NEEDS_DX

    def __init__(self, units: int, activation: Any = None, use_bias: bool = True, **options: Any):
        super().__init__(activation, use_bias, **options)
        self.units = whole_number("units", units)

    def build(self, input_shape: Shape) -> None:
        self.add_kernel_and_bias((input_shape[-1], self.units), (*input_shape[:-1], self.units))

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x = x
        z = einsum("...i,io->...o", x, self.kernel.value)
        if self.use_bias:
            z += self.bias.value
        return self.activation.forward(z, training=training)

    def backward(self, dy: Array) -> Any:
        dz = self.activation.backward(dy)
        self.kernel.grad += einsum("...i,...o->io", self.x, dz)
        if self.use_bias:
            self.bias.grad += einsum("...o->o", dz)
        return einsum("...o,io->...i", dz, self.kernel.value) if self.needs_dx else None
