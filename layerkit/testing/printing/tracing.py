"""Runs `forward` on stand-ins, the way it runs beside a hand-written `backward`, and derives it."""

import contextvars
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from layerkit.core import trees
from layerkit.core.parameter import READER, Parameter, unwrapped
from layerkit.layers import Layer
from layerkit.layers.base.calling import parameters_of
from layerkit.layers.base.tape import Call, Method, Tape, is_array
from layerkit.layers.base.wrapping import defines_call, own_backward
from layerkit.program.differentiate import gradients, total, with_backward
from layerkit.program.program import Node, UnsupportedError, marked
from layerkit.program.tracer.stand_in import OBSERVER, Memory, StandIn, cast, lift, recording


class SublayerCall(NamedTuple):
    """The detail of a `backward` node. Its arguments are dy, and its `part` nodes are dx."""

    path: str
    dy_form: Any
    dx_form: Any


@dataclass
class Trace:
    """A backward pass as nodes.

    Attributes:
        kept: What `forward_arrays` returns.
        names: What the user calls some nodes of the forward pass.
        gradients: The gradient for each node of the forward pass, last first.
        sources: The code that reads each weight.
        overwritten: Those weights that `forward` writes to.
        effects: The calls of sublayers, and `grad` nodes, which add to a weight's gradient.
        constants: The arrays in the layer's attributes, by the code that reads them.
    """

    kept: list[Node]
    names: dict[Node, str]
    gradients: dict[Node, Node]
    sources: dict[Node, str]
    overwritten: set[Node]
    effects: list[Node]
    constants: dict[str, Any]
    dy: list[Node]
    dy_form: Any
    dx: list[Node]
    dx_form: Any


def trace_backward(layer: Layer, arguments: Any, arrays: list[Node], training: bool) -> Trace:
    """`arguments` is the form of `forward`'s arguments, with a hole for each of the arrays."""
    held = _held_by(layer)
    tape, names = _Tracing(layer, held), _Names(layer, sys._getframe())
    tape.training, weights = training, dict[Parameter, StandIn]()
    starts: dict[Parameter, Node] = {}

    def read(weight: Parameter) -> StandIn:
        if weight not in weights:
            starts[weight] = Node("input", (), weight.shape, weight.dtype)
            weights[weight] = StandIn(starts[weight])
            weights[weight].memory = _WeightMemory(starts[weight])
        return weights[weight]

    def run() -> Any:
        READER.set(read)
        OBSERVER.set(names.look)
        with recording(), tape:
            args, options = tape.call.keep(trees.filled(arguments, map(StandIn, arrays)))
            names.found |= _argument_names(layer, args)
            y = layer.forward(*args, **options)
            names.look()
            OBSERVER.set(None)
            form, results = trees.split(y, is_array)
            outputs = [lift(each).node for each in results]
            dy = [Node("input", (), each.shape, each.dtype) for each in outputs]
            seeds = [*zip(outputs, dy, strict=True)]
            # Every call is answered, since `backward` takes back a sublayer's latest one.
            seeds += [(node, total([], node)) for node in tape.results]
            return form, dy, gradients(seeds, lambda node: True, lambda node: True)

    dy_form, dy, found = contextvars.copy_context().run(run)
    effects, paths = tape.effects, {id(thing): path for path, thing in reversed(held.items())}
    for weight, node in starts.items():
        if weight.trainable and node in found:
            if id(weight) not in paths:
                raise UnsupportedError(f"no attribute of the layer holds the weight {weight.name}")
            effects.append(Node("grad", (found[node],), (), node.dtype, paths[id(weight)]))
    effects.sort(key=lambda node: (node.args[0] if node.op == "grad" else node).born)
    inputs = tape.call.nodes[layer._fixed_arguments : len(arrays)]
    dtype = np.dtype(layer.dtype)
    return Trace(
        kept=tape.call.nodes,
        names=tape.names | names.found,
        gradients=found,
        sources={n: f"{paths[id(w)]}.value" for w, n in starts.items() if id(w) in paths},
        overwritten={node for w, node in starts.items() if weights[w].node is not node},
        effects=effects,
        constants={path: thing for path, thing in held.items() if type(thing) is np.ndarray},
        dy=dy,
        dy_form=dy_form,
        dx=[found.get(node) or total([], cast(node, dtype)) for node in inputs],
        dx_form=_dx_form(layer, arguments),
    )


def last_word(path: str) -> str:
    """Return a name for what some code reads: "cells" for `self.cells[0]`."""
    return str(re.findall(r"[^\W\d]\w*", path)[-1]).strip("_")


class _WeightMemory(Memory):
    def store(self, node: Node) -> None:
        self.node = marked("stopped", node)


class _KeepingCall(Call):
    """Gives each array that `forward_arrays` will return a node of its own."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self.nodes: list[Node] = []

    def keep(self, arrays: Any) -> Any:
        form, found = trees.split(arrays, is_array)
        nodes = [marked("watched", lift(array).node) for array in found]
        self.nodes += nodes
        return trees.filled(form, map(StandIn, nodes))


class _Tracing(Tape):
    """Does not look into the layers that the traced one holds."""

    def __init__(self, layer: Layer, held: dict[str, Any]) -> None:
        super().__init__(releases=False)
        self.layer, self.running, self.call = layer, layer, _KeepingCall(layer)
        self.paths = {id(thing): path for path, thing in reversed(held.items())}
        self.outside = contextvars.copy_context()
        self.effects: list[Node] = []
        self.results: list[Node] = []
        self.names: dict[Node, str] = {}

    def forward(self, layer: Any, method: Method, args: Any, options: Any) -> tuple[Any, Call]:
        if self.running is not self.layer:
            return super().forward(layer, method, args, options)
        given = trees.mapped(unwrapped, (args, options))
        arguments, arrays = trees.split(given, is_array)
        inputs = [lift(array).node for array in arrays]
        if id(layer) in self.paths:
            return self._held(layer, method, arguments, inputs), Call(layer)
        y, call = super().forward(layer, method, args, options)
        if layer._fixed_arguments or not own_backward(layer):
            return y, call
        form, outputs = trees.split(y, is_array)
        nodes = [lift(output).node for output in outputs]

        def backward(dy: list[Node | None], wanted: list[bool]) -> list[Node | None]:
            packed = trees.filled(form, map(StandIn, _or_zeros(dy, nodes)))
            dx = trees.leaves(self.backward(call, layer.backward, (packed,)))
            return [None if each is None else lift(each).node for each in dx]

        results = with_backward(nodes, inputs, backward)
        self.names |= dict.fromkeys(results, type(layer).__name__.lower())
        return trees.filled(form, map(StandIn, results)), call

    def _held(self, layer: Any, method: Method, arguments: Any, inputs: list[Node]) -> Any:
        def on_zeros() -> Any:
            args, options = trees.filled(arguments, (np.zeros(n.shape, n.dtype) for n in inputs))
            with Tape(for_backward=False) as tape:
                return tape.forward(layer, method, args, options)[0]

        form, outputs = trees.split(self.outside.run(on_zeros), is_array)
        nodes = [Node("input", (), each.shape, each.dtype) for each in outputs]
        path, moving = self.paths[id(layer)], inputs[layer._fixed_arguments :]

        def backward(dy: list[Node | None], wanted: list[bool]) -> list[Node | None]:
            detail = SublayerCall(path, form, _dx_form(layer, arguments))
            call = Node("backward", _or_zeros(dy, nodes), (), nodes[0].dtype, detail)
            self.effects.append(call)
            return [Node("part", (call,), x.shape, x.dtype, n) for n, x in enumerate(moving)]

        results = with_backward(nodes, moving, backward)
        self.results += results
        self.names |= dict.fromkeys(results, f"{last_word(path)}_out")
        return trees.filled(form, map(StandIn, results))


class _Names:
    """Reads the user's variables at each operation, because a later one may rebind them."""

    def __init__(self, layer: Layer, outermost: FrameType) -> None:
        self.layer, self.outermost = layer, outermost
        self.frames: dict[FrameType, None] = {}
        self.found: dict[Node, str] = {}

    def look(self, *_: Node) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame is not self.outermost:
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            is_ours = package in ("layerkit", "numpy", "contextlib")
            if not is_ours or frame.f_locals.get("self") is self.layer:
                self.frames[frame] = None
            frame = frame.f_back
        for variables in [*(each.f_locals for each in self.frames), vars(self.layer)]:
            for name, value in variables.items():
                is_whole = type(value) is StandIn and value.size == value.memory.node.size
                if is_whole and name.strip("_").isidentifier():
                    self.found.setdefault(value.memory.node, name.strip("_"))


def _argument_names(layer: Layer, args: Any) -> dict[Node, str]:
    """Name whole arguments. The arrays in a list get the names that `forward` unpacks them to."""
    names = parameters_of(layer.call if defines_call(layer) else layer.forward).positional
    return {a.node: name for name, a in zip(names, args, strict=False) if isinstance(a, StandIn)}


def _or_zeros(dy: Sequence[Node | None], outputs: Sequence[Node]) -> tuple[Node, ...]:
    return tuple(each or total([], y) for each, y in zip(dy, outputs, strict=True))


def _dx_form(layer: Layer, arguments: Any) -> Any:
    """Gradients are nested as the first argument is, if that holds all the arrays."""

    def count(form: Any) -> int:
        return sum(leaf is trees.HOLE for leaf in trees.leaves(form))

    if count(arguments[0][:1]) == count(arguments) > 0:
        return arguments[0][0]
    holes = [trees.HOLE] * (count(arguments) - layer._fixed_arguments)
    return holes[0] if len(holes) == 1 else holes


def _held_by(layer: Layer) -> dict[str, Any]:
    """Return what can be reached from the layer, by the code that reaches it, nearest first."""
    found: dict[str, Any] = {}
    pending: list[tuple[str, Any]] = [("self", layer)]
    seen = set()
    for path, thing in pending:
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, Layer | Parameter | np.ndarray):
            found[path] = thing
        if isinstance(thing, Layer):
            items = sorted(vars(thing).items(), key=lambda item: item[0].startswith("_"))
            items += [item for kind in type(thing).__mro__ for item in vars(kind).items()]
            pending += [(f"{path}.{k}", v) for k, v in items if not k.startswith("__")]
        elif isinstance(thing, list | tuple | dict):
            pairs = thing.items() if isinstance(thing, dict) else enumerate(thing)
            pending += [(f"{path}[{k!r}]", v) for k, v in pairs if isinstance(k, int | str)]
    return found
