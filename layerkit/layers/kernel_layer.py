"""The options of a layer that has a kernel, a bias and an activation."""

from typing import Any

from layerkit import initializers, regularizers
from layerkit.layers.activations import Activated


class KernelLayer(Activated):
    """Holds Keras's options, so that a subclass is only its mathematics.

    Args:
        activation: A layer, or a name such as "relu". By default, none.
        use_bias: Whether to add b.
        kernel_initializer, bias_initializer: What W and b start from.
        kernel_regularizer, bias_regularizer: Penalties on W and b.
    """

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
