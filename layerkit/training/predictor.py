"""Runs a model's forward pass."""

from contextlib import closing
from typing import Any

import numpy as np

from layerkit.core.parameter import Array
from layerkit.core.sandbox import seen
from layerkit.data.inputs import InputReader
from layerkit.data.sources import Source
from layerkit.data.streams import StreamFeed, x_of
from layerkit.engines.cost import Cost
from layerkit.engines.runner import EngineChoice, Runner
from layerkit.engines.step import Step
from layerkit.graph.graph import Graph
from layerkit.graph.topology import Topology
from layerkit.layers.base.tape import Tape
from layerkit.layers.rnn import stateful_rows


class Predictor:
    """It lasts until the model's structure or engine changes.

    Attributes:
        roomy_batch: A batch size for work whose result does not depend on it.
        gradient_runner: Gives the gradient of the sum of all outputs, for each input.
    """

    def __init__(self, topology: Topology, graph: Graph, engine: EngineChoice, widen: Any) -> None:
        self.graph, self.outputs = graph, topology.outputs
        self.reader = InputReader(topology.inputs, graph, widen)
        self.roomy_batch = 256 if graph.widest() <= 2048 and not graph.is_derived else 32
        self.roomy_batch = stateful_rows(graph.layers) or self.roomy_batch
        guess = Cost.of_graph(graph, trains=False)
        self.runner = Runner(
            Step(self._predict if graph.is_derived else graph.predict), engine, "prediction", guess
        )
        self.gradient_runner = Runner(Step(self._input_gradients), engine, "evaluation", guess)
        for layer in graph.layers:
            for member in layer.family():
                member._has_run = True

    def predict_stream(self, source: Source) -> list[Array]:
        """Return the outputs for every batch, joined."""
        reader, pieces = self.reader, []

        def check(arrays: list[Array], _: Any) -> list[Array]:
            reader.check(arrays)
            return []

        feed = StreamFeed(source, lambda batch: reader.arrange(x_of(batch)), check)
        with closing(feed.visit()) as runs:
            for arrays, order, size in runs:
                pieces.append(self.runner.collect([a[: order.size] for a in arrays], size))
                first, latest = ([output.shape[1:] for output in pieces[at]] for at in (0, -1))
                if latest != first:
                    raise ValueError(
                        f"Batch {feed.gatherer.numbers[0]} of x gives rows of shape {latest}, "
                        f"which cannot be joined to earlier ones of shape {first}. Call `predict` "
                        "on each batch."
                    )
        return [np.concatenate(each) for each in zip(*pieces, strict=True)]

    def _predict(self, batch: list[Array]) -> list[Array]:
        outputs = self.graph.predict(batch)
        if any(output.shape[:1] != batch[0].shape[:1] for output in outputs):
            raise ValueError("The model must give one row of output for each row of input.")
        return outputs

    def _input_gradients(self, batch: list[Array]) -> list[Array]:
        graph = self.graph
        try:
            with Tape():
                done = graph.forward(batch, False)
                ones = [np.ones_like(done.values[output], graph.dtype) for output in graph.outputs]
                return graph.input_gradients(done, graph.at_outputs(ones))
        finally:
            for weight in (weight for layer in graph.layers for weight in layer.weights):
                seen(weight).clear_grad()
