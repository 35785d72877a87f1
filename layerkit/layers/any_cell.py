"""What a recurrent layer asks of a cell, which may be a user's, or several in a stack."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.parameter import Array
from layerkit.layers.base.calling import parameters_of
from layerkit.layers.base.symbolic import listed
from layerkit.layers.base.tape import current_tape
from layerkit.layers.base.wrapping import defines_call
from layerkit.layers.cells import Cell
from layerkit.layers.layer import Layer
from layerkit.layers.wrapper import Wrapper


class StackedRNNCells(Wrapper):
    """One cell made of several, each of which takes the output of the one before.

    Its states are a list of each cell's states.

    Args:
        cells: From the first, which gets the input, to the last.
    """

    def __init__(self, cells: Sequence[Any], **options: Any) -> None:
        super().__init__(**options)
        if not cells:
            raise ValueError("`cells` must hold at least one cell.")
        self.cells = [checked(cell) for cell in cells]

    @property
    def state_size(self) -> list[Any]:
        return [cell.state_size for cell in self.cells]

    @property
    def output_size(self) -> int:
        return output_size(self.cells[-1])

    def build(self, input_shape: Any) -> None:
        for cell in self.cells:
            self.build_inner(cell, input_shape)
            input_shape = (None, output_size(cell))

    def get_initial_state(self, batch_size: int) -> list[Any]:
        """Return each cell's states before the first step."""
        return [initial_states(cell, batch_size) for cell in self.cells]

    def draw_dropout_masks(self, x: Array, training: bool) -> list[Any]:
        """Return each cell's masks."""
        return [dropout_masks_of(cell, x, training) for cell in self.cells]

    def forward(  # type: ignore[override]
        self, x: Array, states: Any, training: bool = False, dropout_masks: Any = None
    ) -> Any:
        new_states, masks = [], dropout_masks or [None] * len(self.cells)
        for cell, own_states, own_masks in zip(self.cells, states, masks, strict=True):
            x, new = run_cell(cell, x, listed(own_states), training, own_masks)
            new_states.append(new)
        return x, new_states


def checked(cell: Any) -> Any:
    """Return a cell, or say why it is none."""
    if not isinstance(cell, Layer) or not hasattr(cell, "state_size"):
        raise TypeError(
            f"A cell is a Layer that has `state_size` and `call(inputs, states)`, unlike {cell!r}."
        )
    drops = any(
        isinstance(member, Cell) and (member.dropout or member.recurrent_dropout)
        for member in cell.family()
    )
    if drops and not _takes_dropout_masks(cell):
        raise ValueError(
            f"'{cell.name}' cannot keep a built-in cell's dropout the same for a whole sequence. "
            "Use a list of cells, or a Dropout layer in your cell."
        )
    return cell


def output_size(cell: Any) -> int:
    size: int = getattr(cell, "output_size", None) or trees.leaves(cell.state_size)[0]
    return size


def initial_states(cell: Any, rows: int) -> list[Any]:
    if hasattr(cell, "get_initial_state"):
        return listed(cell.get_initial_state(batch_size=rows))
    return [np.zeros((rows, size), cell.dtype) for size in listed(cell.state_size)]


def dropout_masks_of(cell: Any, x: Array, training: bool) -> Any:
    return cell.draw_dropout_masks(x, training) if _takes_dropout_masks(cell) else None


def run_cell(cell: Any, x: Array, states: Any, training: bool, dropout_masks: Any) -> Any:
    """Return the output and the new states, nested as the old ones are."""
    options = {} if dropout_masks is None else {"dropout_masks": dropout_masks}
    added = len(current_tape().added)
    result = cell(x, states, training=training, **options)
    if len(current_tape().added) > added:
        raise TypeError(
            f"'{cell.name}' calls add_loss, which a cell cannot do. Return the value in its output "
            "or sum it in a state, and call add_loss in a layer after the recurrent one."
        )
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ValueError(f"'{cell.name}' must return its output and its new states.")
    return result[0], nested_like(states, result[1], f"The new states of '{cell.name}'")


def nested_like(states: Any, others: Any, what: str) -> Any:
    """Return other states in the nesting of these, whose shapes they must have."""
    form, arrays = trees.split(states, lambda leaf: True)
    given = trees.leaves(others)
    due, found = [array.shape for array in arrays], [getattr(a, "shape", ()) for a in given]
    if found != due:
        raise ValueError(f"{what} must have the shapes {due}, not {found}.")
    return trees.filled(form, given)


def _takes_dropout_masks(cell: Any) -> bool:
    return "dropout_masks" in parameters_of(cell.call if defines_call(cell) else cell.forward).names
