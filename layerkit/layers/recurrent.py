"""The built-in recurrent layers, with backpropagation through time written out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from layerkit.core.errors import one_of
from layerkit.core.parameter import Array
from layerkit.core.sandbox import trusted
from layerkit.layers.base.calling import ByName
from layerkit.layers.base.tape import Tape, current_tape
from layerkit.layers.cells import Cell, GRUCell, LSTMCell, SimpleRNNCell
from layerkit.layers.rnn import RNN, where_real
from layerkit.program.scan import scan


class Recurrent(RNN):
    """An `RNN` around a built-in cell, whose output is its first state, h.

    Args:
        kernel_initializer, recurrent_initializer, bias_initializer: What W, U and b start from.
        kernel_regularizer, recurrent_regularizer, bias_regularizer: Penalties on W, U and b.
        dropout, recurrent_dropout: The shares of x and of h that training drops before W and U.
            A sequence has the same masks at every step.
        seed: Fixes those masks.
    """

    def __init__(
        self,
        kind: type[Cell],
        own: dict[str, Any],
        *,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        recurrent_regularizer: Any = None,
        bias_regularizer: Any = None,
        dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        seed: int | None = None,
        **options: Any,
    ) -> None:
        cell = kind(
            **own,
            kernel_initializer=kernel_initializer,
            recurrent_initializer=recurrent_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            recurrent_regularizer=recurrent_regularizer,
            bias_regularizer=bias_regularizer,
            dropout=dropout,
            recurrent_dropout=recurrent_dropout,
            seed=seed,
            name="cell",
        )
        super().__init__(cell, **options)

    @property
    def units(self) -> int:
        return int(self.cell.units)

    def backward(self, gradients: Any) -> Any:
        dy, *d_states = gradients if self.return_state else [gradients]
        d_states = d_states or [np.zeros_like(state[0]) for state in self.before]
        if self.return_sequences:
            dy = np.swapaxes(dy[:, ::-1] if self.go_backwards else dy, 0, 1)
            dy = np.where(self.real, dy, 0) if self._zeroes_padding() else dy
        else:
            if self._zeroes_padding():
                dy = np.where(self.real[0 if self.go_backwards else -1], dy, 0)
            d_states[0], dy = d_states[0] + dy, None

        def step(d_after: list[Array], inputs: Any) -> Any:
            x, real, before, dy = inputs
            if dy is not None:
                d_after = [d_after[0] + dy, *d_after[1:]]  # h is both the output and a state
            d_cell = d_after if real is None else [np.where(real, d, 0) for d in d_after]
            found = _apart(True, self._cell_backward, x, before, d_cell)
            # A masked step handed its states on untouched, and so it does their gradients.
            d_before = found["states"]
            return d_before if real is None else where_real(real, d_before, d_after), found["x"]

        steps = self.x, self.real, self.before, dy
        d_states, dx = scan(step, d_states, steps, reverse=not self.go_backwards)
        return ByName(sequences=np.swapaxes(dx, 0, 1), initial_state=d_states)

    def _cell_backward(self, x: Array, states: list[Array], d_states: list[Array]) -> Any:
        self._cell_forward(x, states)  # which brings back this step's cache
        return self.cell.backward((0, d_states))

    def _cell_forward(self, x: Array, states: list[Array]) -> Any:
        return self.cell.forward(
            x, states, training=self.training, dropout_masks=self.dropout_masks
        )

    def _run_cell(self, x: Array, states: Any) -> Any:
        return _apart(False, self._cell_forward, x, states)

    def _last_output(self, y: Array, states: Any) -> Any:
        return y[-1] if self._zeroes_padding() else states[0]  # which needs no stack of outputs

    def _zeroes_padding(self) -> bool:
        return self.zero_output_for_mask and self.real is not None


class SimpleRNN(Recurrent):
    """hₜ = activation(xₜ W + hₜ₋₁ U + b), over (batch, steps, features). Its states are [h].

    >>> SimpleRNN(3, return_sequences=True)(np.ones((2, 5, 4))).shape
    (2, 5, 3)

    Args:
        use_bias: Whether to add b.
    """

    def __init__(self, units: int, activation: Any = "tanh", use_bias: bool = True, **options: Any):
        own = {"units": units, "activation": activation, "use_bias": use_bias}
        super().__init__(SimpleRNNCell, own, **options)


class Gated(Recurrent):
    """What `LSTM` and `GRU` share.

    Args:
        use_cudnn: Changes nothing.
    """

    def __init__(
        self, kind: type[Cell], own: dict[str, Any], *, use_cudnn: Any = "auto", **options: Any
    ) -> None:
        one_of("use_cudnn", use_cudnn, "auto", True, False)
        super().__init__(kind, own, **options)


class LSTM(Gated):
    """An `LSTMCell`, run over (batch, steps, features). Its states are [h, c].

    >>> LSTM(3)(np.ones((2, 5, 4))).shape
    (2, 3)

    Args:
        activation, recurrent_activation: Those of the candidate, and of the gates.
        use_bias: Whether to add b.
        unit_forget_bias: Whether the forget gate's bias starts at 1.
    """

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
        own = {"units": units, "activation": activation, "use_bias": use_bias}
        own |= {"recurrent_activation": recurrent_activation, "unit_forget_bias": unit_forget_bias}
        super().__init__(LSTMCell, own, **options)


class GRU(Gated):
    """A `GRUCell`, run over (batch, steps, features). Its states are [h].

    >>> GRU(3)(np.ones((2, 5, 4))).shape
    (2, 3)

    Args:
        activation, recurrent_activation: Those of the candidate, and of the gates.
        use_bias: Whether to add b.
        reset_after: Whether the reset gate acts after the product with U, or before it.
    """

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
        own = {"units": units, "activation": activation, "use_bias": use_bias}
        own |= {"recurrent_activation": recurrent_activation, "reset_after": reset_after}
        super().__init__(GRUCell, own, **options)


@trusted
def _apart(for_backward: bool, step: Callable[..., Any], *args: Any) -> Any:
    """Run one step on a tape of its own, so that no cache outlives it."""
    with Tape(for_backward, outer=current_tape()):
        return step(*args)
