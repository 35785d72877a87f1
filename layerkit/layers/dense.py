"""The fully connected layer."""

from typing import Any

from layerkit.core.einsum import einsum
from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array
from layerkit.layers.kernel_layer import KernelLayer


class Dense(KernelLayer):
    """y = activation(z), where z = x W + b.

    Shapes: x is (batch, ..., inputs), W is (inputs, units), b is (units,), and y is
    (batch, ..., units). In the subscripts, i counts inputs, o outputs, and "..." the rest.

    >>> Dense(3, activation="relu")([[1.0, 2.0]]).shape
    (1, 3)
    """

    supports_masking = True

    def __init__(self, units: int, activation: Any = None, use_bias: bool = True, **options: Any):
        super().__init__(activation, use_bias, **options)
        self.units = whole_number("units", units)

    def build(self, input_shape: Any) -> None:
        *rest, inputs = input_shape
        self.kernel = self.add_weight((inputs, self.units), self.kernel_initializer, name="kernel")
        if self.use_bias:
            self.bias = self.add_weight((self.units,), self.bias_initializer, name="bias")
        self.activation.ensure_built((*rest, self.units))

    def forward(self, x: Array, training: bool = False) -> Any:
        self.x = x
        z = einsum("...i,io->...o", x, self.kernel.value)
        if self.use_bias:
            z += self.bias.value
        return self.activation.forward(z, training=training)

    def backward(self, dy: Array) -> Any:
        # The four equations of backpropagation, numbered as in docs/tutorial.md.
        dz = self.activation.backward(dy)  # (1) δ = ∂C/∂y ⊙ σ′(z)
        if self.use_bias:
            self.bias.grad += einsum("...o->o", dz)  # (3) ∂C/∂b = δ
        self.kernel.grad += einsum("...i,...o->io", self.x, dz)  # (4) ∂C/∂W = xᵀ δ
        return einsum("...o,io->...i", dz, self.kernel.value)  # (2) ∂C/∂x = δ Wᵀ
