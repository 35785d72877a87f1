"""The step that `predict` runs, and what every step needs to know about its parts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from layerkit.config import Configurable
from layerkit.layers import Layer
from layerkit.parameter import Array, Parameter, members
from layerkit.training.inputs import InputReader
from layerkit.training.runner import EngineChoice, Runner
from layerkit.training.step import Step

if TYPE_CHECKING:
    from layerkit.models.graph import Graph
    from layerkit.models.network import Network


class Predictor:
    """Runs a model's forward pass. It lasts until the model's structure or engine changes."""

    def __init__(self, network: Network, engine: EngineChoice) -> None:
        topology = network.require_topology()
        self.graph, self.outputs, self.engine = network.graph, topology.outputs, engine
        self.reader = InputReader(topology.inputs, self.graph)
        self.roomy_batch = roomy_batch(self.graph)
        self.runner = Runner(make_step(self.forward, self.graph.layers), engine)
        self.gradient_runner: Runner | None = None
        for layer in network.family():
            layer._has_run = True

    def forward(self, batch: list[Array], training: bool = False) -> list[Array]:
        """Return the outputs for one batch."""
        values = self.graph.forward(batch, training)
        return [values[output] for output in self.graph.outputs]


def roomy_batch(graph: Graph) -> int:
    """Return a batch size for work whose result does not depend on it."""
    return 256 if graph.widest() <= 2048 else 32


def make_step(function: Callable[[list[Array]], list[Array]], roots: Iterable[object]) -> Step:
    """Return a step that reads these objects, and whatever they hold when it runs."""
    listed = list(roots)

    def parts() -> list[object]:
        found = {id(part): part for part in listed}
        pending = list(found.values())
        for part in pending:
            # A model inside a user's layer is no part: only its layers compute.
            inner = part.sublayers() if _is_model(part) else members(part, Configurable)  # type: ignore[attr-defined]
            for held in inner:
                if id(held) not in found:
                    found[id(held)] = held
                    pending.append(held)
        return [part for part in pending if not _is_model(part)]

    def parameters() -> list[Parameter]:
        return list(dict.fromkeys(p for part in parts() for p in members(part, Parameter)))

    return Step(function, parameters, parts)


def _is_model(part: object) -> bool:
    return isinstance(part, Layer) and hasattr(part, "topology")
