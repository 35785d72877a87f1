"""A layer whose `backward` is derived, inside hand-written code."""

from __future__ import annotations

from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.parameter import Parameter
from layerkit.layers.base import mask_table
from layerkit.layers.base.following import Following
from layerkit.layers.base.logits import Logits, carrier, logits_behind
from layerkit.layers.base.own_backward import gradient_like, node_of
from layerkit.layers.base.tape import Method, Tape, current_tape, is_array
from layerkit.program.eager import entering
from layerkit.program.program import Node, marked
from layerkit.program.scope import SCOPE, Scope
from layerkit.program.tracer.stand_in import StandIn, cast, has_values, lift


class Derivation:
    """One call of a layer that has no `backward`, from hand-written code."""

    def __init__(self, tape: Tape, layer: Any, method: Method, args: Any, options: Any) -> None:
        self.tape, self.layer, first_added = tape, layer, len(tape.added)
        self.gives_values = has_values() and SCOPE.get() is None
        self.following = Following(int(tape.for_backward))
        form, arrays = trees.split((args, options), is_array)
        # A loss has no dtype of its own, but follows the predictions.
        self.dtype = arrays[-1].dtype if layer._fixed_arguments else np.dtype(layer.dtype)
        masks = list(map(mask_table.mask_of, arrays)) if mask_table.in_use() else []
        with self.following:
            given = [self._taken_in(array) for array in arrays]
            if tape.masks or any(mask is not None for mask in masks):
                for node, mask in zip(given, masks, strict=True):
                    mask_table.note(StandIn(node), mask)
            args, options = trees.filled(form, map(StandIn, given))
            y = entering(self.following.run(layer, method, args, options))
            masks = [mask_table.mask_of(each) for each in trees.leaves(y) if each is not None]
            y = trees.mapped(lambda each: each if each is None else self._typed(each), y)
            self.inputs, (self.result, self.outputs) = given, trees.split(y, bool)
            self.behind = list(map(logits_behind, self.outputs))
            self.added = [(each, lift(each.value).node) for each in tape.added[first_added:]]
        if tape.for_backward:
            tape.derived += [*self.outputs, *(node for _, node in self.added)]
        first, rest = trees.split(form[0][:1], lambda leaf: leaf is trees.HOLE)
        self.dx_form = first[0] if len(rest) == len(arrays) > 0 else None
        for each, node in self.added:
            each.value = self._given_out(node)
        outputs = list(map(self._given_out, self.outputs))
        for output, found in zip(outputs, self.behind, strict=True):
            if found and tape.releases:
                tape.logits.note(output, found[0], self._given_out(found[1]))
        for output, mask in zip(outputs, masks, strict=True) if mask_table.in_use() else ():
            mask_table.note(output, mask)
        self.result = trees.filled(self.result, outputs)

    def _taken_in(self, array: Any) -> Node:
        node = marked("watched", node_of(array))
        if found := self.tape.logits.behind(array):
            node = marked("squashed", node, marked("watched", node_of(found[1])), detail=found[0])
        return node

    def _typed(self, result: Any) -> Node:
        node = lift(result).node
        return cast(node, self.dtype) if node.dtype.kind == "f" else node

    def _given_out(self, node: Node) -> Any:
        return StandIn(node).numpy() if self.gives_values else StandIn(node)

    def backward(self, dy: Any, needs_dx: bool) -> Any:
        """Add to each weight's `grad`, and return the gradients for the arrays that were given."""
        logits, seeds = current_tape().logits, []
        given = [each for each in trees.leaves(dy) if each is not None]
        for node, behind, each in zip(self.outputs, self.behind, given, strict=True):
            if behind and (d_logits := logits.gradient_behind(each)) is not None:
                node, each = behind[1], d_logits
            seeds.append((node, each))
        for entry, node in self.added:
            seeds += [] if entry.gradient is None else [(node, entry.gradient)]
            entry.gradient = None
        inputs = self.inputs[self.layer._fixed_arguments :]
        sources = {None, *(arg for n in inputs if needs_dx for arg in _parts(n))}
        seeds = [(n, gradient_like(n, each)) for n, each in seeds if n.dtype.kind == "f"]
        found = self.following.scope.gradients(seeds, sources)
        self.is_connected = bool(found)
        for source, gradient in found.items():
            if isinstance(source, Parameter):
                source.grad += self._given_out(gradient)
        if not needs_dx:
            return None
        dx = [self._gradient_for(node, found, logits) for node in inputs]
        return (
            dx[0]
            if len(dx) == 1 and not self.dx_form
            else trees.filled(self.dx_form or [trees.HOLE] * len(dx), dx)
        )

    def _gradient_for(self, node: Node, found: dict[Any, Node], logits: Logits) -> Any:
        dx, d_logits, *_ = (*map(found.get, _parts(node)), None)
        if d_logits is not None:
            with Scope():
                dx, d_logits = carrier(node.detail, node, node.args[1], dx, d_logits)
            logits.note_gradient(array := self._given_out(dx), self._given_out(d_logits))
            return array
        if dx is None:
            return np.zeros_like(self._given_out(node), self.dtype)
        return self._given_out(dx)


def _parts(node: Node) -> tuple[Node, ...]:
    return node.args if node.op == "squashed" else (node,)
