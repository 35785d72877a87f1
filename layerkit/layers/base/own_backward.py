"""A layer with a hand-written `backward`, inside derived code."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.parameter import READER, Parameter, unwrapped
from layerkit.layers.base import caches, mask_table
from layerkit.layers.base.calling import NO_GRADIENT, in_order_of
from layerkit.layers.base.logits import carrier, logits_behind
from layerkit.layers.base.tape import Method, Tape, is_array
from layerkit.program.differentiate import with_backward
from layerkit.program.eager import entering, without_gradient
from layerkit.program.program import Node, known, marked
from layerkit.program.scope import SCOPE, Scope, plain, pull_back, unfollowed
from layerkit.program.tracer.stand_in import StandIn, broadcast, cast, has_values, lift


class OwnBackward:
    """One call of a layer that has a `backward`, from derived code.

    The layer runs on plain arrays, unless its backward pass may itself be differentiated.
    """

    def __init__(self, outer: Tape, layer: Any, forward: Method, backward: Method) -> None:
        self.layer, self.forward, self.backward = layer, forward, backward
        depth = SCOPE.get().depth  # type: ignore[union-attr]
        self.tape = Tape(depth > 0, outer=outer)
        self.is_followed = depth > 1 or not has_values()
        self.scope = Scope(has_own_escapes=True)
        self.weights: dict[Parameter, Any] = {}  # each that it has read, as the call left it

    def __call__(self, *args: Any, **options: Any) -> Any:
        tape, first_added = self.tape, len(self.tape.added)
        values = trees.mapped(unwrapped, (args, options))
        self.form, arrays = trees.split(entering(values), is_array)
        self.inputs = [lift(array).node for array in arrays]
        self.behind = list(map(logits_behind, self.inputs))
        masks = self._masks_of(values, arrays)
        with self._inside():
            given = list(map(self._given_in, self.inputs))
            for array, mask in zip(given, masks, strict=False):
                mask_table.note(array, mask)
            for array, found in zip(given, self.behind, strict=True):
                if found:
                    tape.logits.note(array, found[0], self._given_in(found[1]))
            args, options = trees.filled(self.form, given)
            self.result, outputs = trees.split(self.forward(*args, **options), is_array)
            self.caches, self.added = tape.caches(), tape.added[first_added:]
            squashed = list(map(tape.logits.behind, outputs))
            made = list(map(mask_table.mask_of, outputs))
        self.kinds = [found and found[0] for found in squashed]
        extras = [found[1] for found in squashed if found] + [each.value for each in self.added]
        self.weights = {weight: lift(weight).node for weight in self.weights}
        sources = [*self.inputs, *(found[1] for found in self.behind if found)]
        self.sources = sources + list(self.weights.values())
        nodes = [
            node_of(np.copy(each)) if has_values() else lift(each).node for each in outputs + extras
        ]
        self.results = with_backward(nodes, self.sources, self._backward)
        rest = iter(self.results[len(outputs) :])
        outputs = [
            StandIn(marked("squashed", node, next(rest), detail=kind) if kind else node)
            for node, kind in zip(self.results, self.kinds, strict=False)
        ]
        for each, node in zip(self.added, rest, strict=True):
            each.value = StandIn(node)
        if masks or any(mask is not None for mask in made):
            for output, mask in zip(outputs, made, strict=True):
                mask_table.note(output, mask)
        return trees.filled(self.result, outputs)

    def _masks_of(self, values: Any, arrays: list[Any]) -> list[Any]:
        """Return the mask of each array as the layer will get it, or none if all are None."""
        if not mask_table.in_use():
            return []
        masks = list(map(mask_table.mask_of, mask_table.hand_over(values, arrays)))
        if all(mask is None for mask in masks):
            return []
        return masks if self.is_followed else list(map(plain, masks))

    def _given_in(self, node: Node) -> Any:
        return StandIn(node) if self.is_followed else StandIn(node).numpy()

    @contextmanager
    def _inside(self, earlier: dict[Parameter, Node] | None = None) -> Iterator[None]:
        """Run hand-written code, and note the weights that it reads or give it earlier ones."""
        with ExitStack() as stack:
            stack.enter_context(self.scope if self.is_followed else unfollowed())
            outer = READER.get() or (lambda parameter: parameter.array)

            def read(parameter: Parameter) -> Any:
                value = outer(parameter)
                if earlier is None:
                    self.weights[parameter] = None
                elif parameter.trainable and parameter in earlier:
                    return old(parameter)
                return value

            old = functools.cache(lambda parameter: self._given_in(earlier[parameter]))  # type: ignore[index]
            stack.callback(READER.reset, READER.set(read))
            stack.enter_context(self.tape)
            yield

    def _backward(self, given: list[Node | None], wanted: list[bool]) -> Sequence[Node | None]:
        layer, tape, fixed = self.layer, self.tape, self.layer._fixed_arguments
        count = len(self.sources) - len(self.weights)
        pairs, rest = self._at_outputs(given)
        asked = SCOPE.get().sources  # type: ignore[union-attr]
        before = {weight: weight._grad for weight in self.weights}
        try:
            for weight in self.weights:
                weight.clear_grad()
            with self._inside(self.weights), caches.lent(self.caches):
                dy = [self._given_in(node) for node, _ in pairs]
                for array, (_, d_logits) in zip(dy, pairs, strict=True):
                    if d_logits:
                        tape.logits.note_gradient(array, self._given_in(d_logits))
                for each, node in zip(self.added, rest, strict=True):
                    each.gradient = node and self._given_in(node)
                needs_dx, packed = any(wanted[fixed:count]), trees.filled(self.result, dy)
                dx = tape.backward(tape.calls[0], self.backward, (packed,), needs_dx)
                found = self._at_inputs(
                    in_order_of(self.form, self.forward, dx) if needs_dx else [], wanted, asked
                )
                found += [weight._grad for weight in self.weights]
        finally:
            for weight, gradient in before.items():
                weight._grad = gradient
        nodes = [
            None if each is None or not is_wanted else gradient_like(source, each)
            for each, source, is_wanted in zip(found, self.sources, wanted, strict=True)
        ]
        if not self.is_followed or self.scope.escapes:
            what, causes = f"{type(layer).__name__}.backward", [*filter(None, given), *self.sources]
            nodes = [node and without_gradient([node], causes, what)[0] for node in nodes]
        for number in range(fixed):
            nodes[number] = self._derived(number, pairs[0][0]) if wanted[number] else None
        return nodes

    def _at_outputs(self, given: list[Node | None]) -> tuple[list[Any], Iterator[Node | None]]:
        """Return dy for each output with any gradient for its logits, and then the others."""
        rest = zip(self.results[len(self.kinds) :], given[len(self.kinds) :], strict=True)
        pairs: list[tuple[Node, Node | None]] = []
        for y, kind, dy in zip(self.results, self.kinds, given, strict=False):
            logits, d_logits = next(rest) if kind else (y, None)
            if kind and d_logits:
                pairs.append(carrier(kind, y, logits, dy, d_logits))
            else:
                pairs.append((dy or lift(np.zeros_like(StandIn(y))).node, None))
        return pairs, (gradient for _, gradient in rest)

    def _at_inputs(self, dx: list[Any], wanted: list[bool], asked: Any) -> list[Any]:
        """Return the gradient for each input, and then for the logits behind them."""
        dx = [None] * self.layer._fixed_arguments + dx
        dx += [None] * (len(self.inputs) - len(dx))
        of_logits = []
        for number, (node, found) in enumerate(zip(self.inputs, self.behind, strict=True)):
            is_due = wanted[number] and number >= self.layer._fixed_arguments
            if dx[number] is NO_GRADIENT:
                dx[number], is_due = None, False
            if len(dx) > len(self.inputs) or (
                is_due and getattr(dx[number], "shape", None) != node.shape
            ):
                raise misshapen(self.layer, self.inputs, dx)
            if found:
                shortcut = self.tape.logits.gradient_behind(dx[number])
                of_logits.append(None if _shows(node, asked) else shortcut)
                dx[number] = dx[number] if of_logits[-1] is None else None
        return dx + of_logits

    def _derived(self, number: int, dy: Node) -> Node | None:
        """A loss's `backward` says nothing of its targets, which may depend on weights too."""

        def forward(array: Any) -> Any:
            given = [array if n == number else StandIn(x) for n, x in enumerate(self.inputs)]
            args, options = trees.filled(self.form, given)
            with Tape(for_backward=False, outer=self.tape):
                return self.forward(*args, **options)

        return pull_back(forward, self.inputs[number], dy)


def _shows(node: Node, sources: Any) -> bool:
    """Whether it is a source or a view of one, so that its gradient may not go around it."""
    return node in sources or (node.op in ("view", "reshape") and _shows(node.args[0], sources))


def misshapen(layer: Any, inputs: Sequence[Any], dx: Sequence[Any]) -> ValueError:
    return ValueError(
        f"{type(layer).__name__}.backward (in '{layer.name}') must return a gradient shaped like "
        f"each input, {[each.shape for each in inputs]}, but returned "
        f"{[getattr(part, 'shape', part) for part in dx]}."
    )


def node_of(array: Any) -> Node:
    return (
        array.node
        if isinstance(array, StandIn)
        else known(array)
        if has_values()
        else lift(array).node
    )


def gradient_like(node: Node, gradient: Any) -> Node:
    """Return a gradient that hand-written code has made, in the node's shape and dtype."""
    made = node_of(gradient if is_array(gradient) else np.asarray(gradient))
    return broadcast(cast(made, node.dtype), node.shape)
