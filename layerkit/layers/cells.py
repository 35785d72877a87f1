"""One step of each recurrent layer. In the subscripts, b counts rows, i inputs and o outputs."""

from typing import Any

import numpy as np

from layerkit import initializers, regularizers
from layerkit.core.einsum import einsum
from layerkit.core.errors import number, whole_number
from layerkit.core.parameter import Array
from layerkit.layers.activations import Activation
from layerkit.layers.base.calling import ByName
from layerkit.layers.base.symbolic import listed
from layerkit.layers.dropout import Dropout
from layerkit.layers.kernel_layer import KernelLayer


class Cell(KernelLayer):
    """What the cells share: the kernel W for x, the recurrent kernel U for h, b, and dropout.

    `forward(x, states)` returns the output and the new states, of which the output is the first.
    x is (batch, inputs), and each state is (batch, units).

    Args:
        recurrent_initializer, recurrent_regularizer: What U starts from, and its penalty.
        dropout, recurrent_dropout: The shares of x and of h that training drops before W and U.
        seed: Fixes the dropout masks.
    """

    gate_count = state_count = 1

    def __init__(
        self,
        units: int,
        activation: Any,
        use_bias: bool,
        *,
        recurrent_initializer: Any = "orthogonal",
        recurrent_regularizer: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(activation, use_bias, **options)
        self.units = self.output_size = whole_number("units", units)
        self.state_size = self.units if self.state_count == 1 else [self.units] * self.state_count
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.recurrent_kernel_regularizer = regularizers.get(recurrent_regularizer)
        self.x_dropout = Dropout(number("dropout", dropout, below=1), seed=seed, name="dropout")
        self.h_dropout = Dropout(
            number("recurrent_dropout", recurrent_dropout, below=1),
            seed=None if seed is None else seed + 1,
            name="recurrent_dropout",
        )

    @property
    def dropout(self) -> float:
        return self.x_dropout.rate

    @property
    def recurrent_dropout(self) -> float:
        return self.h_dropout.rate

    def build(self, input_shape: Any) -> None:
        if len(input_shape) != 2:
            raise ValueError(f"'{self.name}' takes one step, (batch, features), not {input_shape}.")
        width = self.gate_count * self.units
        self.kernel = self.add_weight(
            (input_shape[-1], width), self.kernel_initializer, name="kernel"
        )
        self.recurrent_kernel = self.add_weight(
            (self.units, width), self.recurrent_initializer, name="recurrent_kernel"
        )
        if self.use_bias:
            self.bias = self.add_weight(*self._bias_start(width), name="bias")
        for layer in self.sublayers():
            layer.ensure_built((None, self.units))

    def _bias_start(self, width: int) -> tuple[tuple[int, ...], Any]:
        return (width,), self.bias_initializer

    def final_activation(self) -> None:
        return None

    def get_initial_state(self, batch_size: int) -> list[Array]:
        """Return the states before the first step, which are zeros."""
        return [np.zeros((batch_size, self.units), self.dtype) for _ in range(self.state_count)]

    def draw_dropout_masks(self, x: Array, training: bool) -> tuple[Any, ...]:
        """Return the factors for x and for h, or None for each that is kept whole."""
        widths = (self.x_dropout, self.kernel.shape[0]), (self.h_dropout, self.units)
        return tuple(
            dropout.forward(np.ones_like(x, shape=(len(x), width)), training=True)
            if training and dropout.rate
            else None
            for dropout, width in widths
        )

    def _take_inputs(self, x: Array, h: Array, training: bool, dropout_masks: Any) -> None:
        """Cache x and h as the kernels see them."""
        self.dropout_masks = dropout_masks or self.draw_dropout_masks(x, training)
        self.x, self.h = self._dropped(x, h)

    def _dropped(self, *pair: Array) -> list[Array]:
        """Apply dropout to x and h or, which is the same product, to their gradients."""
        factors = zip(pair, self.dropout_masks, strict=True)
        return [array if factor is None else array * factor for array, factor in factors]

    def _linear(self) -> Array:
        """z = x W + b + h U."""
        z = einsum("bi,io->bo", self.x, self.kernel.value)
        if self.use_bias:
            z = z + self.bias.value
        total: Array = z + einsum("bi,io->bo", self.h, self.recurrent_kernel.value)
        return total

    def _linear_backward(self, dz: Array) -> list[Array]:
        """A `Dense`'s backward pass, once for x and once for h."""
        if self.use_bias:
            self.bias.grad += einsum("bo->o", dz)
        self.kernel.grad += einsum("bi,bo->io", self.x, dz)
        self.recurrent_kernel.grad += einsum("bi,bo->io", self.h, dz)
        dx = einsum("bo,io->bi", dz, self.kernel.value)
        dh = einsum("bo,io->bi", dz, self.recurrent_kernel.value)
        return self._dropped(dx, dh)


class SimpleRNNCell(Cell):
    """h′ = activation(x W + h U + b). The states are [h].

    Args:
        units: The width of h.
    """

    def __init__(self, units: int, activation: Any = "tanh", use_bias: bool = True, **options: Any):
        super().__init__(units, activation, use_bias, **options)

    def forward(  # type: ignore[override]
        self, x: Array, states: Any, training: bool = False, dropout_masks: Any = None
    ) -> Any:
        (h,) = listed(states)
        self._take_inputs(x, h, training, dropout_masks)
        h = self.activation.forward(self._linear(), training=training)
        return h, [h]

    def backward(self, gradients: Any) -> Any:
        dy, (dh,) = gradients
        dx, dh = self._linear_backward(self.activation.backward(dy + dh))
        return ByName(x=dx, states=[dh])


class GatedCell(Cell):
    """A cell whose gates pass through `recurrent_activation`."""

    def __init__(
        self, units: int, activation: Any, recurrent_activation: Any, use_bias: bool, **options: Any
    ) -> None:
        super().__init__(units, activation, use_bias, **options)
        self.recurrent_activation = Activation(recurrent_activation, name="gate").activation


class LSTMCell(GatedCell):
    """c′ = f c + i g, and h′ = o activation(c′). The states are [h, c].

    x W + h U + b has four parts: the input gate i, the forget gate f, the candidate g and the
    output gate o. The gates pass through `recurrent_activation`, and g through `activation`.

    Args:
        units: The width of h.
        unit_forget_bias: Whether f's bias starts at 1, so that a new cell remembers.
    """

    gate_count, state_count = 4, 2

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        unit_forget_bias: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, recurrent_activation, use_bias, **options)
        self.unit_forget_bias = unit_forget_bias

    def _bias_start(self, width: int) -> tuple[tuple[int, ...], Any]:
        def with_open_forget_gate(shape: tuple[int, ...], dtype: Any = None) -> Array:
            bias = np.array(self.bias_initializer(shape, dtype=dtype))
            bias[self.units : 2 * self.units] = 1
            return bias

        return (width,), with_open_forget_gate if self.unit_forget_bias else self.bias_initializer

    def forward(  # type: ignore[override]
        self, x: Array, states: Any, training: bool = False, dropout_masks: Any = None
    ) -> Any:
        h, self.c = states
        self._take_inputs(x, h, training, dropout_masks)
        gate, squash = self.recurrent_activation, self.activation
        z_i, z_f, z_g, z_o = np.split(self._linear(), 4, axis=1)
        self.i = gate.forward(z_i, training=training)
        self.f = gate.forward(z_f, training=training)
        self.g = squash.forward(z_g, training=training)
        self.o = gate.forward(z_o, training=training)
        c = self.f * self.c + self.i * self.g
        self.squashed_c = squash.forward(c, training=training)
        h = self.o * self.squashed_c
        return h, [h, c]

    def backward(self, gradients: Any) -> Any:
        dy, (dh, dc) = gradients
        gate, squash = self.recurrent_activation, self.activation
        dh = dy + dh
        dc = dc + squash.backward(dh * self.o)
        dz_o = gate.backward(dh * self.squashed_c)
        dz_g = squash.backward(dc * self.i)
        dz_f = gate.backward(dc * self.c)
        dz_i = gate.backward(dc * self.g)
        dx, dh = self._linear_backward(np.concatenate([dz_i, dz_f, dz_g, dz_o], axis=1))
        return ByName(x=dx, states=[dh, dc * self.f])


class GRUCell(GatedCell):
    """h′ = u h + (1 - u) g. The states are [h].

    W, U and b have three parts: the update gate u, the reset gate r and the candidate g. Each gate
    is recurrent_activation(x W + h U + b).

    Args:
        units: The width of h.
        reset_after: If true, g = activation(x W + b₀ + r (h U + b₁)), and the bias has these two
            rows. If false, g = activation(x W + b + (r h) U).
    """

    gate_count = 3

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        *,
        reset_after: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(units, activation, recurrent_activation, use_bias, **options)
        self.reset_after = reset_after

    def _bias_start(self, width: int) -> tuple[tuple[int, ...], Any]:
        return (2, width) if self.reset_after else (width,), self.bias_initializer

    def forward(  # type: ignore[override]
        self, x: Array, states: Any, training: bool = False, dropout_masks: Any = None
    ) -> Any:
        (self.previous,) = listed(states)
        self._take_inputs(x, self.previous, training, dropout_masks)
        gate, n, U = self.recurrent_activation, self.units, self.recurrent_kernel.value
        from_x = einsum("bi,io->bo", self.x, self.kernel.value)
        from_h = einsum("bi,io->bo", self.h, U if self.reset_after else U[:, : 2 * n])
        if self.use_bias and self.reset_after:
            from_x, from_h = from_x + self.bias.value[0], from_h + self.bias.value[1]
        elif self.use_bias:
            from_x = from_x + self.bias.value
        x_u, x_r, x_g = np.split(from_x, 3, axis=1)
        self.u = gate.forward(x_u + from_h[:, :n], training=training)
        self.r = gate.forward(x_r + from_h[:, n : 2 * n], training=training)
        self.before_reset = from_h[:, 2 * n :] if self.reset_after else self.h
        self.reset = self.r * self.before_reset
        h_g = self.reset if self.reset_after else einsum("bi,io->bo", self.reset, U[:, 2 * n :])
        self.g = self.activation.forward(x_g + h_g, training=training)
        h = self.u * self.previous + (1 - self.u) * self.g
        return h, [h]

    def backward(self, gradients: Any) -> Any:
        dy, (dh,) = gradients
        gate, n, U = self.recurrent_activation, self.units, self.recurrent_kernel.value
        dh = dy + dh
        dz_g = self.activation.backward(dh * (1 - self.u))
        d_reset = dz_g if self.reset_after else einsum("bo,io->bi", dz_g, U[:, 2 * n :])
        dz_r = gate.backward(d_reset * self.before_reset)
        dz_u = gate.backward(dh * (self.previous - self.g))
        d_from_x = np.concatenate([dz_u, dz_r, dz_g], axis=1)
        db = einsum("bo->o", d_from_x)
        if self.reset_after:
            d_from_h = np.concatenate([dz_u, dz_r, d_reset * self.r], axis=1)
            db = np.stack([db, einsum("bo->o", d_from_h)])
            dU = einsum("bi,bo->io", self.h, d_from_h)
            dh_by_U = einsum("bo,io->bi", d_from_h, U)
        else:
            d_from_h = d_from_x[:, : 2 * n]
            parts = einsum("bi,bo->io", self.h, d_from_h), einsum("bi,bo->io", self.reset, dz_g)
            dU = np.concatenate(parts, axis=1)
            dh_by_U = einsum("bo,io->bi", d_from_h, U[:, : 2 * n]) + d_reset * self.r
        if self.use_bias:
            self.bias.grad += db
        self.kernel.grad += einsum("bi,bo->io", self.x, d_from_x)
        self.recurrent_kernel.grad += dU
        dx, dh_by_U = self._dropped(einsum("bo,io->bi", d_from_x, self.kernel.value), dh_by_U)
        return ByName(x=dx, states=[dh_by_U + dh * self.u])
