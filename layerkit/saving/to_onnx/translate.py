"""Turns a traced program into an ONNX model, node by node. It knows no layer."""

from collections.abc import Mapping, Sequence
from itertools import groupby

import onnx

from layerkit.core.parameter import Array
from layerkit.program.cycles import loops_in, loops_together
from layerkit.program.program import Node, Program, contents, in_order, rewrite, uniform_value
from layerkit.saving.to_onnx import arithmetic, loops, updates, views, windows
from layerkit.saving.to_onnx.graph import OnnxGraph, Value, singly
from layerkit.saving.to_onnx.sizes import any_free


def translate(
    name: str,
    program: Program,
    weights: Sequence[tuple[str, Array]],
    input_names: Sequence[str],
    output_names: Sequence[str],
) -> onnx.ModelProto:
    """Translate a program that `formulas.expand` has been over. Its first inputs are weights."""
    roots = rewrite(program.inputs + program.results, Node.with_args)  # loops are cut out of it
    inputs, results = roots[: len(program.inputs)], roots[len(program.inputs) :]
    given = zip(input_names, inputs[len(weights) :], strict=True)
    graph = OnnxGraph({key: _whole(key, node) for key, node in given}, output_names)
    names = [*(graph.weight(*weight) for weight in weights), *input_names]
    tensors = {node: _whole(key, node) for key, node in zip(names, inputs, strict=True)}
    _translate_all(graph, results, tensors)
    outputs = [_whole(_laid_out(graph, node, tensors), node) for node in results]
    return graph.finish(name, dict(zip(output_names, outputs, strict=True)))


def _translate_all(graph: OnnxGraph, results: list[Node], tensors: dict[Node, Value]) -> None:
    nodes = in_order(results)
    loop_of = {node: node for node in nodes if node.later} | loops_in(nodes)
    leaving = {a for n in nodes for a in n.sources if loop_of.get(a) is not loop_of.get(n)}
    ordered = loops_together(nodes, lambda node: node.sources, loop_of.get)
    for first, run in groupby(ordered, loop_of.get):
        if first is None:
            for node in (each for each in run if each not in tensors):
                tensors[node] = _translate_node(graph, node, tensors)
            continue
        loop = list(run)
        wanted = [node for node in loop if node in leaving or node in results]
        found = loops.scan(graph, loop, wanted, tensors, _translate_node)
        for node, tensor in zip(wanted, found, strict=True):
            tensors[node], node.op, node.args = tensor, "input", ()  # no pattern may look inside


def _whole(name: str, node: Node) -> Value:
    return Value(name, node.dtype, dict(enumerate(node.shape)))


def _laid_out(graph: OnnxGraph, node: Node, tensors: Mapping[Node, Value]) -> str:
    return graph.grouped(tensors[node], singly(dict(enumerate(node.shape))))


def _translate_node(graph: OnnxGraph, node: Node, tensors: Mapping[Node, Value]) -> Value:
    args = [tensors[arg] for arg in node.args]
    match node.op:
        case "constant":
            return _whole(graph.constant(contents(node), node.dtype), node)
        case "size":
            return _whole(graph.scalar(node.detail), node)
        case "arange":
            return _whole(graph.arange(node.shape[0]), node)
        case "random":
            zero = Value(graph.constant(0, node.dtype), node.dtype, {})
            like = graph.grouped(zero, singly(dict(enumerate(node.shape))))
            return _whole(graph.op("RandomUniformLike", like, seed=float(node.detail + 1)), node)
        case "view":
            return views.view(graph, args[0], node.detail, node.shape)
        case "reshape":
            source = _laid_out(graph, node.args[0], tensors)
            return _whole(graph.reshape(source, node.shape), node)
        case "gather":
            return views.gather(graph, args[0], args[1], {len(node.shape): node.args[0].shape[-1]})
        case "update":
            return updates.update(graph, node, tensors)
        case "reduce":
            result = _reduction(graph, node, tensors)
            kept = [axis for axis in range(len(node.args[0].shape)) if axis not in node.detail.axes]
            return result._replace(axes={kept.index(a): n for a, n in result.axes.items()})
        # Runtimes merge the next two spellings into a product that comes before them.
        case "maximum" if node.dtype == "float32" and uniform_value(node.args[1]) == 0:
            return arithmetic.elementwise(graph, "relu", args[:1], node.dtype)
        case "subtract" if node.dtype == "float32" and not any_free(args[1].axes.values()):
            negated = arithmetic.elementwise(graph, "negative", args[1:], node.dtype)
            return arithmetic.elementwise(graph, "add", (args[0], negated), node.dtype)
    return arithmetic.elementwise(graph, node.op, args, node.dtype)


def _reduction(graph: OnnxGraph, node: Node, tensors: Mapping[Node, Value]) -> Value:
    """The result, with its axes still numbered as the argument's are."""
    (source,), combine = node.args, node.detail.combine
    over = {axis: source.shape[axis] for axis in node.detail.axes}
    if over and combine == "add" and source.op == "multiply":
        a, b = source.args
        return (
            windows.convolution(graph, a, tensors[b], over, tensors)
            or windows.convolution(graph, b, tensors[a], over, tensors)
            or arithmetic.contract(graph, tensors[a], tensors[b], over)
        )
    pooled = windows.pooling(graph, combine, source, over, tensors)
    return pooled or arithmetic.reduce(graph, combine, tensors[source], over)
