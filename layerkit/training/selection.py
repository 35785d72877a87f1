"""Which weights are being trained, and with what penalties."""

from collections.abc import Sequence

from layerkit.core.parameter import Parameter
from layerkit.graph.graph import Graph
from layerkit.layers import Layer
from layerkit.layers.base.tape import Tape
from layerkit.layers.base.weights import Variable
from layerkit.program.differentiate import depending
from layerkit.program.program import Node


class Selection:
    """A model's weights as they are now.

    Attributes:
        wanted: The values of the graph whose gradients training needs.
    """

    def __init__(self, network: Layer, graph: Graph, losses: Sequence[Layer]) -> None:
        self.weights, self.trainable = network.weights, network.trainable_weights
        self.variables = [each for owner in (network, *losses) for each in owner.variables]
        self.wanted, family = graph.affected_by(self.trainable), network.family()[1:]
        self.penalties = network._penalties()
        self._attributes = [vars(layer) for layer in (*family, *losses)]
        self._before = [each.copy() for each in self._attributes], self._flags()

    def _flags(self) -> list[bool]:
        return [weight.trainable for weight in self.weights]

    def still_holds(self) -> bool:
        """Whether no attribute of a layer has been set. This is quicker than selecting again."""
        try:
            return (self._attributes, self._flags()) == self._before
        except (ValueError, TypeError):  # one is an array
            return False

    def require_held(self, layers: Sequence[Layer], weights: Sequence[Parameter]) -> None:
        """Refuse layers that take part in the backward pass, but whose weights are not these."""
        held = set(weights)
        for layer in layers:
            if layer.trainable and any(w.trainable and w not in held for w in layer._weights):
                raise ValueError(
                    f"'{layer.name}' gets gradients, but would be neither trained nor saved, "
                    "because no layer holds it in an attribute or a container. Keep it in one, "
                    "or set its trainable = False."
                )


def require_held_variables(tape: Tape, weights: Sequence[Parameter]) -> None:
    """Refuse a trainable `Variable` that derived code depends on, but that is not one of these."""
    frozen = (layer for layer in tape.returned if not layer.trainable)
    held = {*weights, *(weight for layer in frozen for weight in layer.own_weights())}

    def is_loose(node: Node) -> bool:
        read = node.detail
        return isinstance(read, Variable) and read.trainable and read not in held

    for node in filter(is_loose, depending(tape.derived, is_loose, lambda node: True)):
        raise ValueError(
            f"The Variable '{node.detail.name}' of shape {node.shape} is trainable, but would "
            "never be trained, because no layer holds it. Keep it in an attribute of a layer "
            "(not of a loss), or make it with trainable=False."
        )
