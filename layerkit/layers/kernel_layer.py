"""The options of a layer that has a kernel, a bias and an activation."""

from typing import Any

from layerkit import initializers, regularizers
from layerkit.layers.activations import Activated
from layerkit.layers.symbolic import Shape


class KernelLayer(Activated):
    """Holds Keras's options, so that a subclass is only its mathematics."""

    def __init__(
        self,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.activation = activation
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)

    def add_kernel_and_bias(self, kernel_shape: Shape, output_shape: Shape) -> None:
        """Create the weights. The kernel's last axis is the output's."""
        self.kernel = self.add_weight(kernel_shape, self.kernel_initializer, name="kernel")
        if self.use_bias:
            self.bias = self.add_weight(kernel_shape[-1:], self.bias_initializer, name="bias")
        self.activation.ensure_built(output_shape)
