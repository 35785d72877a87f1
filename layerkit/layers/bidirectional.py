"""Reading a sequence from both ends."""

import copy
from typing import Any

from layerkit.core import trees
from layerkit.core.config import Config
from layerkit.core.counters import new_stream
from layerkit.core.errors import one_of
from layerkit.core.parameter import Array
from layerkit.layers.base.calling import ByName, in_order_of
from layerkit.layers.base.symbolic import listed
from layerkit.layers.dropout import Dropout
from layerkit.layers.merging import Add, Average, Concatenate, Multiply
from layerkit.layers.rnn import RNN
from layerkit.layers.wrapper import Wrapper

MERGES: dict[str, Any] = {"concat": Concatenate, "sum": Add, "mul": Multiply, "ave": Average}


class Bidirectional(Wrapper):
    """y = merge(forward_layer(x), backward_layer(x)), with both outputs in the order of x.

    States, given or returned, are the forward layer's and then the backward layer's. In a returned
    sequence, masked steps are zero.

    Args:
        layer: A recurrent layer, which is copied for each direction.
        merge_mode: "concat", "sum", "mul", "ave", or None for both outputs.
        backward_layer: Takes the place of the second copy. It must read in the other direction.
    """

    _not_recorded = frozenset({"layer"})

    def __init__(
        self,
        layer: RNN,
        merge_mode: str | None = "concat",
        *,
        backward_layer: RNN | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        one_of("merge_mode", merge_mode, *MERGES, None)
        for each in layer, backward_layer or layer:
            if not isinstance(each, RNN):
                raise TypeError(f"Bidirectional takes a recurrent layer, not {each!r}.")
        self.forward_layer = _copy(layer, "forward_", layer.go_backwards)
        self.backward_layer = backward_layer or _copy(layer, "backward_", not layer.go_backwards)
        if self.backward_layer.go_backwards == layer.go_backwards:
            raise ValueError("`layer` and `backward_layer` must differ in `go_backwards`.")
        for option in "return_sequences", "return_state", "stateful":
            if getattr(layer, option) != getattr(self.backward_layer, option):
                raise ValueError(f"`layer` and `backward_layer` must agree in `{option}`.")
        self.return_sequences, self.return_state = layer.return_sequences, layer.return_state
        self.stateful, self.merge_mode = layer.stateful, merge_mode
        for each in self.forward_layer, self.backward_layer:
            each.zero_output_for_mask = self.return_sequences
        self.merge: Any = merge_mode and MERGES[merge_mode](name=merge_mode)

    def build(self, input_shape: Any) -> None:
        for layer in self.forward_layer, self.backward_layer:
            self.build_inner(layer, input_shape)

    def forward(  # type: ignore[override]
        self, sequences: Array, initial_state: Any = None, mask: Any = None, training: bool = False
    ) -> Any:
        given = [] if initial_state is None else trees.leaves(initial_state)
        count = len(trees.leaves(self.forward_layer.cell.state_size))
        due = count + len(trees.leaves(self.backward_layer.cell.state_size))
        if given and len(given) != due:
            raise ValueError(
                f"`initial_state` must hold {due} arrays, the forward layer's states and then the "
                f"backward layer's, not {len(given)}."
            )
        self.given = given[:count], given[count:]
        ahead, back = (
            listed(layer.forward(sequences, states if given else None, mask, training=training))
            for layer, states in zip(self._directions(), self.given, strict=True)
        )
        y = [ahead[0], self._turned(back[0])]
        y = [self.merge.forward(y)] if self.merge else y
        results = (*y, *ahead[1:], *back[1:])
        return results if results[1:] else results[0]

    def backward(self, gradients: Any) -> Any:
        rest = listed(gradients)
        d_ahead, d_back = self.merge.backward(rest.pop(0)) if self.merge else rest[:2]
        d_states = rest if self.merge else rest[2:]
        count = len(listed(self.forward_layer.cell.state_size))
        back = self._through(1, self._turned(d_back), d_states[count:])
        ahead = self._through(0, d_ahead, d_states[:count])
        return ByName(sequences=ahead[0] + back[0], initial_state=ahead[1:] + back[1:])

    def _through(self, direction: int, dy: Array, d_states: list[Any]) -> list[Array]:
        """Return one direction's gradients for the sequences and for the states it was given."""
        layer, given = self._directions()[direction], self.given[direction]
        found = layer.backward((dy, *d_states) if self.return_state else dy)
        return in_order_of(((trees.HOLE, given), {}), layer.forward, found)[: 1 + len(given)]

    def _directions(self) -> tuple[RNN, RNN]:
        return self.forward_layer, self.backward_layer

    def _turned(self, y: Array) -> Array:
        return y[:, ::-1] if self.return_sequences else y

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Return the mask of each result. Only a sequence has one."""
        mask, *of_states = listed(self.forward_layer.compute_mask(inputs, mask))
        of_states += listed(self.backward_layer.compute_mask(inputs, None))[1:]
        masks = [mask] * (1 if self.merge else 2) + of_states
        return masks if masks[1:] else mask

    def reset_state(self) -> None:
        """Have both directions of a stateful layer start afresh."""
        for layer in self._directions():
            layer.reset_state()

    reset_states = reset_state

    def _current_arguments(self) -> Config:
        return {"layer": self.forward_layer} | super()._current_arguments()


def _copy(layer: RNN, prefix: str, go_backwards: bool) -> RNN:
    twin = copy.deepcopy(layer)
    twin.name, twin.go_backwards = prefix + layer.name.removeprefix("forward_"), go_backwards
    for member in twin.family():
        if isinstance(member, Dropout):  # or both directions would drop the same features
            member.stream.assign(new_stream(member.seed))
    return twin
