"""`scan`: a Python loop on NumPy. A recording runs its body once, whatever the number of steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from layerkit.core import trees
from layerkit.core.parameter import Parameter, unwrapped
from layerkit.core.sandbox import COPIER, trusted
from layerkit.program.program import Node
from layerkit.program.stacking import Stacker
from layerkit.program.tracer.stand_in import WRITTEN, StandIn, cast, has_values, lift, refuse

Body = Callable[[Any, Any], tuple[Any, Any]]


@trusted
def scan(f: Body, init: Any, xs: Any, reverse: bool = False) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` for each x, and return the last carry and the stacked y.

    Each of these may be nested, and may hold None. With `reverse`, it starts from the last x, and
    each y still has the place of its x.
    """
    loop, carries = _Loop(f, init, xs, reverse), _parts(init)[1]
    is_inner = WRITTEN.get() is not None  # a loop inside another is unrolled
    return (loop.run if has_values() or is_inner or loop.length == 1 else loop.record)(carries)


class _Loop:
    def __init__(self, f: Body, init: Any, xs: Any, reverse: bool) -> None:
        self.f, self.reverse = f, reverse
        self.carry_form, (self.x_form, self.xs) = _parts(init)[0], _parts(xs)
        if len(lengths := {x.shape[:1] for x in self.xs}) != 1 or lengths & {(), (0,)}:
            shapes = [x.shape for x in self.xs]
            raise ValueError(f"scan needs arrays with equally many steps, but got shapes {shapes}.")
        self.length = len(self.xs[0])

    def step(self, carries: list[Any], xs: list[Any]) -> tuple[list[Any], list[Any]]:
        carry, y = self.f(trees.filled(self.carry_form, carries), trees.filled(self.x_form, xs))
        (self.last_form, new), (self.y_form, ys) = _parts(carry), _parts(y)
        if (before := [a.shape for a in carries]) != (after := [a.shape for a in new]):
            raise ValueError(f"scan's carry must keep its shapes, {before}, but became {after}.")
        return new, ys

    def run(self, carries: list[Any]) -> tuple[Any, Any]:
        steps, ys = range(self.length), []
        for step in steps[::-1] if self.reverse else steps:
            carries, y = self.step(carries, [x[step] for x in self.xs])
            ys.append(y)
        columns = zip(*(ys[::-1] if self.reverse else ys), strict=True)
        return self.results(carries, [np.stack(each) for each in columns])

    def results(self, carries: list[Any], ys: list[Any]) -> tuple[Any, Any]:
        return trees.filled(self.last_form, carries), trees.filled(self.y_form, ys)

    def record(self, carries: list[Any]) -> tuple[Any, Any]:
        inits, xs = ([lift(each).node for each in part] for part in (carries, self.xs))
        stacker, weights = Stacker(self.length, _body), _Weights()
        before, closure = [self.previous(init) for init in inits], _closure(self.f)
        with _body() as written:
            given = ([StandIn(stacker.step_of(n)) for n in part] for part in (before, xs))
            new, ys = ([lift(each).node for each in part] for part in self.step(*given))
        changed, gradients = weights.take_back()
        is_outer = (memory.born < stacker.start for memory in set(written) - weights.memories())
        if any(is_outer) or _closure(self.f) != closure:
            refuse("the body of a scan changes something outside it (make that part of the carry)")
        wider = [np.result_type(a.dtype, b.dtype) for a, b in zip(inits, new, strict=True)]
        if wider != [init.dtype for init in inits]:
            return self.record([StandIn(cast(*each)) for each in zip(inits, wider, strict=True)])
        for array, value in changed:  # a weight that the body assigns to is carried too
            stacker.known[array.node] = carry = self.previous(array.node)
            before, new = [*before, carry], [*new, value]
        for carry, value in zip(before, new, strict=True):
            carry.later = cast(stacker.stacked(value), carry.dtype)
        lasts = [StandIn(carry.later)[0 if self.reverse else -1].copy() for carry in before]  # type: ignore[arg-type]
        for (array, _), last in zip(changed, lasts[len(inits) :], strict=True):
            array[...] = last
        for weight, gradient in gradients:
            weight.grad = weight.grad + StandIn(stacker.summed(gradient))
        return self.results(lasts[: len(inits)], [StandIn(stacker.stacked(y)) for y in ys])

    def previous(self, init: Node) -> Node:
        return Node("previous", (init,), (self.length, *init.shape), init.dtype, self.reverse)


class _Weights:
    """Finds what a body does to the recording's parameters, and undoes that."""

    def __init__(self) -> None:
        self.copier: Any = COPIER.get()
        self.before = {each: (each.array.node, each._grad) for each, _ in self._all()}
        for each in self.before:
            each.clear_grad()

    def _all(self) -> list[tuple[Any, Node]]:
        reached = self.copier.parameters.items() if self.copier else ()
        return [(self.copier(real), node) for real, (node, _) in reached]

    def memories(self) -> set[Any]:
        return {each.array.memory for each, _ in self._all()}

    def take_back(self) -> tuple[list[tuple[StandIn, Node]], list[tuple[Parameter, Node]]]:
        """Return the arrays that it wrote to with their new values, and the gradients it added."""
        changed, gradients = [], []
        for each, first in self._all():
            old, gradient = self.before.get(each, (first, None))
            changed += [(each.array, each.array.node)] * (each.array.node is not old)
            gradients += [] if each._grad is None else [(each, lift(each._grad).node)]
            each.array.memory.node, each._grad = old, gradient
        return changed, gradients


@contextmanager
def _body() -> Iterator[list[Any]]:
    token = WRITTEN.set(written := list[Any]())
    try:
        yield written
    finally:
        WRITTEN.reset(token)


def _parts(tree: Any) -> tuple[Any, list[Any]]:
    """Python's numbers become float32 and int32, as in `lk.ops`."""
    form, leaves = trees.split(tree, lambda leaf: leaf is not None)
    kinds: dict[type, Any] = {float: np.float32, int: np.int32, bool: np.bool_}
    values = map(unwrapped, leaves)
    return form, [kinds[type(each)](each) if type(each) in kinds else each for each in values]


def _closure(function: Any) -> list[int]:
    """Return the identities of what a function's enclosing variables hold."""
    cells = getattr(function, "__closure__", None) or ()
    values = [cell.cell_contents for cell in cells if cell != type(cell)()]
    return list(map(id, trees.leaves(values)))
