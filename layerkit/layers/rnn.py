"""A cell, run over the steps of a sequence."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.errors import whole_number
from layerkit.core.parameter import Array, Parameter
from layerkit.core.sandbox import is_recording
from layerkit.layers import any_cell
from layerkit.layers.base.probing import is_probing
from layerkit.layers.base.symbolic import listed
from layerkit.layers.masks import as_mask
from layerkit.layers.wrapper import Wrapper
from layerkit.program.scan import scan


class RNN(Wrapper):
    """yₜ, statesₜ = cell(xₜ, statesₜ₋₁), for each step t. Its backward pass is derived.

    It takes (batch, steps, features), and returns the last y. A step at which `mask` is false
    keeps the states, and repeats the output before it.

    Args:
        cell: A layer with `state_size` and `call(inputs, states)`, or a list of them to stack.
        return_sequences: Whether to return every y, as (batch, steps, units).
        return_state: Whether to return the last states too, after y.
        go_backwards: Whether to start from the last step. The outputs are in the order of reading.
        stateful: Whether each batch starts from the states at which the one before it ended.
        unroll: Changes nothing.
        zero_output_for_mask: Whether the output at a masked step is zero.
        batch_size: The rows of a stateful layer. By default, the `Input`'s or the first batch's.
    """

    def __init__(
        self,
        cell: Any,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        stateful: bool = False,
        unroll: bool = False,
        zero_output_for_mask: bool = False,
        *,
        batch_size: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        is_stack = isinstance(cell, list | tuple)
        self.cell: Any = any_cell.StackedRNNCells(cell) if is_stack else any_cell.checked(cell)
        self.return_sequences, self.return_state = return_sequences, return_state
        self.go_backwards, self.stateful, self.unroll = go_backwards, stateful, unroll
        self.zero_output_for_mask = zero_output_for_mask
        if batch_size is not None and not stateful:
            raise ValueError("`batch_size` is only for a layer with stateful=True.")
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size)
        self.states: list[Parameter] = []

    def build(self, input_shape: Any) -> None:
        self.require_sequences(tuple(input_shape))
        self.build_inner(self.cell, (None, input_shape[-1]))
        if self.stateful and (rows := self.batch_size or input_shape[0]):
            self.keep_states_for(rows)

    def forward(  # type: ignore[override]
        self, sequences: Array, initial_state: Any = None, mask: Any = None, training: bool = False
    ) -> Any:
        self.require_sequences(sequences.shape)
        self.real: Any = None
        self.x, self.training = np.swapaxes(sequences, 0, 1), training
        if mask is not None:
            mask = as_mask("mask", mask, sequences.shape[:2])
            self.real = np.broadcast_to(mask, sequences.shape[:2]).T[:, :, None]
            self.x = np.where(self.real, self.x, 0)  # so that not even a NaN there matters
        self.dropout_masks = any_cell.dropout_masks_of(self.cell, sequences, training)

        def step(carry: Any, inputs: Any) -> Any:
            (before, held), (x, real) = carry, inputs
            y, states = self._run_cell(x, before)
            if real is not None:
                y = np.where(real, y, 0 if held is None else held)
                states = where_real(real, states, before)
            return (states, None if held is None else y), (y, before)

        states = self._starting_states(sequences, initial_state)
        repeats = mask is not None and not self.zero_output_for_mask
        start = states, self._output_before_first_step(states) if repeats else None
        (states, _), (y, self.before) = scan(step, start, (self.x, self.real), self.go_backwards)
        if self.stateful and not is_probing():
            for kept, state in zip(self.states, trees.leaves(states), strict=True):
                kept.assign(state)
        y = y[::-1] if self.go_backwards else y
        y = np.swapaxes(y, 0, 1) if self.return_sequences else self._last_output(y, states)
        return (y, *states) if self.return_state else y

    def _run_cell(self, x: Array, states: Any) -> Any:
        return any_cell.run_cell(self.cell, x, states, self.training, self.dropout_masks)

    def _last_output(self, y: Array, states: Any) -> Any:
        return y[-1]

    def _starting_states(self, sequences: Array, given: Any) -> Any:
        states = any_cell.initial_states(self.cell, len(sequences))
        if self.stateful and not is_probing():
            self.keep_states_for(len(sequences))
            given = [state.value.copy() for state in self.states] if given is None else given
        if given is not None:
            states = any_cell.nested_like(states, given, "`initial_state`")
        return trees.mapped(lambda state: state.astype(sequences.dtype), states)

    def _output_before_first_step(self, states: Any) -> Any:
        """What leading padding repeats: the top cell's first state, if that could be an output."""
        is_stack = isinstance(self.cell, any_cell.StackedRNNCells)
        state = trees.leaves(states[-1] if is_stack else states)[0]
        shape = len(state), any_cell.output_size(self.cell)
        return state if state.shape == shape else np.zeros_like(state, shape=shape)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Return the mask of each result. Only a sequence has one."""
        mask = listed(mask)[0] if self.return_sequences else None
        if mask is not None and self.go_backwards:
            mask = mask[:, ::-1]  # as the outputs are
        return [mask] + [None] * len(listed(self.cell.state_size)) if self.return_state else mask

    def keep_states_for(self, rows: int) -> None:
        """Make a stateful layer's states or, once it has them, refuse another batch size."""
        if self.batch_size not in (None, rows):
            raise ValueError(
                f"'{self.name}' is stateful, and keeps states for batches of {self.batch_size} "
                f"rows, but got {rows}. Use batch_size={self.batch_size}, and a multiple of that "
                "many examples."
            )
        if not self.states:
            if is_recording():
                raise ValueError(f"'{self.name}' is stateful, so give lk.Input a `batch_size`.")
            self.batch_size = rows
            for state in trees.leaves(any_cell.initial_states(self.cell, rows)):
                self.states.append(self.add_counter(np.array(state, self.dtype), "state"))

    def reset_state(self) -> None:
        """Have a stateful layer start its next batch from the cell's initial states."""
        if self.states and self.batch_size:
            initial = trees.leaves(any_cell.initial_states(self.cell, self.batch_size))
            for state, value in zip(self.states, initial, strict=True):
                state.assign(value)

    reset_states = reset_state

    def _set_dtype(self, dtype: str) -> None:
        super()._set_dtype(dtype)
        for state in self.states:
            state.move_to(state.array.astype(dtype))


def stateful_layers(layers: Iterable[Any]) -> list[RNN]:
    """Return those among or inside these that keep states between batches."""
    members = (member for layer in layers for member in layer.family())
    return [member for member in members if isinstance(member, RNN) and member.stateful]


def stateful_rows(layers: Iterable[Any]) -> int | None:
    """Return the batch size that one of them demands, if one does."""
    return next((each.batch_size for each in stateful_layers(layers) if each.batch_size), None)


def where_real(real: Array, at_steps: Any, at_padding: Any) -> Any:
    """Choose, for each row, between two sets of states."""
    others = iter(trees.leaves(at_padding))
    return trees.mapped(
        lambda state: np.where(real.reshape(-1, *[1] * (state.ndim - 1)), state, next(others)),
        at_steps,
    )
