"""Convolution: a Dense layer that is applied to each position of a sliding window."""

from typing import Any, ClassVar

from layerkit.core.einsum import einsum
from layerkit.core.errors import one_of, whole_number
from layerkit.core.parameter import Array
from layerkit.layers.base.symbolic import Shape
from layerkit.layers.kernel_layer import KernelLayer
from layerkit.layers.windows import (
    Window,
    Windowed,
    check_channels_last,
    check_rank,
    padding_name,
    per_axis,
)


class Convolution(KernelLayer, Windowed):
    """y = activation(z), where z[p] = Σ_t x[p + t] W[t] + b, for any number of spatial axes.

    In the subscripts, p and q count the window's positions, t and u its taps, i the input channels
    and o the output channels. "..." is the batch.

    Args:
        filters: The number of output channels.
        kernel_size, strides, dilation_rate: The window's taps, its step, and the step between its
            taps. Each is one number, or one for each spatial axis.
        padding: "valid" adds no zeros, and "same" enough to give ⌈length / stride⌉ positions.
        data_format, groups: Only channels last, in one group.
    """

    paddings: ClassVar[tuple[str, ...]] = ("valid", "same")

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(activation, use_bias, **options)
        check_channels_last(data_format)
        one_of("groups", groups, 1)
        self.filters = whole_number("filters", filters)
        self.kernel_size = per_axis("kernel_size", kernel_size, self.rank)
        self.strides = per_axis("strides", strides, self.rank)
        self.dilation_rate = per_axis("dilation_rate", dilation_rate, self.rank)
        self.padding = padding_name(padding, *self.paddings)

    @property
    def window(self) -> Window:
        return Window(self.kernel_size, self.strides, self.dilation_rate, self.padding)

    def build(self, input_shape: Shape) -> None:
        check_rank(input_shape, self.rank)
        if input_shape[-1] is None:
            raise ValueError(f"'{self.name}' needs a known number of channels, not {input_shape}.")
        shape = (*self.kernel_size, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, self.kernel_initializer, name="kernel")
        if self.use_bias:
            self.bias = self.add_weight((self.filters,), self.bias_initializer, name="bias")
        self.activation.ensure_built((*[None] * (self.rank + 1), self.filters))

    def forward(self, x: Array, training: bool = False) -> Any:
        p, t = "pqr"[: self.rank], "tuv"[: self.rank]
        self.x_shape, self.patches = x.shape, self.window.view(x)
        if x.shape[-1] != self.kernel.shape[-2]:  # einsum would broadcast a single channel
            raise ValueError(f"Expected {self.kernel.shape[-2]} channels, not the shape {x.shape}.")
        z = einsum(f"...{p}{t}i,{t}io->...{p}o", self.patches, self.kernel.value)
        if self.use_bias:
            z += self.bias.value
        return self.activation.forward(z, training=training)

    def backward(self, dy: Array) -> Any:
        p, t = "pqr"[: self.rank], "tuv"[: self.rank]
        dz = self.activation.backward(dy)
        self.kernel.grad += einsum(f"...{p}{t}i,...{p}o->{t}io", self.patches, dz)
        if self.use_bias:
            self.bias.grad += einsum("...o->o", dz)
        return self.window.add_back(
            dz,
            self.x_shape,
            lambda taps: einsum(f"...o,{t}io->...{t}i", dz, self.kernel.value[taps]),
        )


class Conv1D(Convolution):
    """y[p] = activation(Σ_t x[p + t] W[t] + b). With padding="causal", no step sees a later one.

    Shapes: (batch, steps, channels) to (batch, positions, filters). W is (kernel_size, channels,
    filters).
    """

    rank = 1
    paddings = ("valid", "same", "causal")


class Conv2D(Convolution):
    """y[p, q] = activation(Σ_tu x[p + t, q + u] W[t, u] + b).

    Shapes: (batch, height, width, channels) to (batch, rows, columns, filters). W is (*kernel_size,
    channels, filters).
    """

    rank = 2
