"""A loop of the program as ONNX's `Scan`."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from layerkit.program.program import Node
from layerkit.saving.to_onnx.graph import Axes, OnnxGraph, Value, singly

Translate = Callable[[OnnxGraph, Node, Mapping[Node, Value]], Value]


def scan(
    graph: OnnxGraph,
    loop: Sequence[Node],
    wanted: Sequence[Node],
    tensors: Mapping[Node, Value],
    translate: Translate,
) -> list[Value]:
    """Return the wanted nodes of a loop, at all steps. Its body is the loop with only one step."""
    carries = [node for node in loop if node.later]
    steps, inside = {0: carries[0].shape[0]}, set(loop)
    needed = (arg for node in loop for arg in ([node.later] if node.later else node.args))
    given = {node: tensors[node] for node in needed if node not in inside}
    changing = [node for node in given if 0 in given[node].axes]
    rows = {node: given[node].without([0]) for node in changing}
    inits = [graph.grouped(tensors[each.args[0]], singly(_whole(each.args[0]))) for each in carries]
    xs = [graph.grouped(given[node], singly(steps | rows[node])) for node in changing]
    xs = xs or [graph.arange(steps[0])]  # something has to count the steps

    with graph.body() as body:
        rows = {each: _row(each) for each in carries} | rows
        given |= {node: body.input(node.dtype, axes) for node, axes in rows.items()}
        if not changing:
            body.input(np.dtype(np.int64), {})
        one = {node: Node("input", (), _one_step(node), node.dtype) for node in given}
        values = {one[node]: value for node, value in given.items()}
        for node in (each for each in loop if not each.later):
            args = tuple(one[arg] for arg in node.args)
            one[node] = Node(node.op, args, _one_step(node), node.dtype, node.detail)
            values[one[node]] = translate(graph, one[node], values)
        for node in *(each.later for each in carries if each.later), *wanted:
            whole = graph.grouped(values[one[node]], singly(_whole(one[node])))
            body.output(Value(graph.op("Squeeze", whole, [0]), node.dtype, _row(node)))

    backwards = int(carries[0].detail)
    names = graph.holding(
        "Scan",
        inits + xs,
        body,
        num_scan_inputs=len(xs),
        scan_input_directions=[backwards] * len(xs),
        scan_output_directions=[backwards] * len(wanted),
    )
    pairs = zip(names[len(carries) :], wanted, strict=True)
    return [Value(name, node.dtype, _whole(node)) for name, node in pairs]


def _whole(node: Node) -> Axes:
    return dict(enumerate(node.shape))


def _row(node: Node) -> Axes:
    return dict(enumerate(node.shape[1:], 1))


def _one_step(node: Node) -> tuple[int, ...]:
    return 1, *node.shape[1:]
