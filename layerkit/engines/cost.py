"""Estimates of time, from shapes alone, so that the choice of engine never depends on the clock."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from layerkit.program.cycles import loops_in

if TYPE_CHECKING:
    from layerkit.graph.graph import Graph
    from layerkit.layers import Layer
    from layerkit.program.program import Program

DERIVED_LAYER = 1.5e-4  # seconds for a forward and a backward pass on stand-ins
CELL = 1e-4  # for one step of a recurrent layer


class Cost(NamedTuple):
    """Seconds for one step on NumPy, and for recording and compiling it."""

    each_step: float
    each_row: float
    recording: float
    compiling: float = 0.0

    def on_numpy(self, steps: float, rows: float) -> float:
        return steps * self.each_step + rows * self.each_row

    @classmethod
    def of_graph(cls, graph: Graph, trains: bool) -> Cost:
        """A guess, for a step that has not been recorded yet."""
        weights = sum(layer.count_params() for layer in graph.layers)
        share, calls = 1 if trains else 1 / 3, 40e-6 + 15e-6 * len(graph.operations)
        each_row = share * 1e-10 * graph.work_per_row()
        derived = sum(len(each.layer.family()) for each in graph.operations if each.is_derived)
        recording = share * (1e-3 + 1.2e-3 * (len(graph.operations) + derived))
        each_step = share * (calls + DERIVED_LAYER * derived) + trains * 3e-9 * weights
        each_step += share * CELL * sum(each.cell_calls for each in graph.operations)
        return cls(each_step, each_row, recording)

    @classmethod
    def of_layer(cls, model: Layer, trains: bool) -> Cost:
        """The same for a step of a model's own, of which only the layers are known."""
        share, count, weights = 1 if trains else 1 / 3, len(model.family()), model.count_params()
        each_step = share * DERIVED_LAYER * (count + 2) + trains * 3e-9 * weights
        return cls(each_step, share * 1e-10 * weights, share * 2e-3 * (count + 2))

    @classmethod
    def of_program(cls, program: Program, is_derived: bool) -> Cost:
        """This errs towards a quick NumPy and a slow compiler, and so towards compiling late."""
        nodes = [node for node in program.nodes() if node.op not in ("input", "constant", "view")]
        summed = {node.args[0] for node in nodes if node.op == "reduce"}
        arithmetic = sum(
            node.args[1].size * 2e-10
            if node.op == "update"
            else node.size * (1e-11 if node in summed and node.op == "multiply" else 2e-10)
            for node in nodes
        )
        count, rows = len(nodes), program.inputs[-1].shape[0]
        # On NumPy, all that a loop's body does is repeated, also what compiling takes out of it.
        loops = loops_in(program.nodes())
        calls = count + 2 * sum(loops[node].shape[0] for node in nodes if node in loops)
        # A write into part of an array is a kernel of its own.
        compiling = 0.03 + 3e-4 * count + 3e-3 * sum(node.op == "update" for node in nodes)
        return cls(
            1e-5 + (4e-6 if is_derived else 1e-6) * calls,
            arithmetic / rows,
            1e-3 + 3.5e-5 * count,
            compiling,
        )
