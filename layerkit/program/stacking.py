"""Turns what a loop's body does at one step into operations on all steps at once.

Each value that changes from step to step gets a first axis of steps. Only a `previous` node, which
reads another node's row of the step before, keeps the steps in order. So whatever does not feed one
is no longer in the loop: an input's projection, say, or a weight's gradient.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from layerkit.program.indexing import Coordinate, IndexMap, picking
from layerkit.program.program import MARKS, Node, Reduction, constant, tick, uniform_value, view


class Stacker:
    """Make one before the body runs.

    Args:
        inside: Enters the body again, to run a hand-written backward pass that it has used.
    """

    def __init__(self, length: int, inside: Callable[[], AbstractContextManager[object]]) -> None:
        self.length, self.inside, self.start = length, inside, tick()
        self.known: dict[Node, Node | None] = {}  # None for what is the same at every step
        self._sums: dict[Node, Node] = {}

    def step_of(self, stacked: Node) -> Node:
        """Return a node that stands for any one row."""
        self.known[step := Node("step", (), stacked.shape[1:], stacked.dtype)] = stacked
        return step

    def stacked(self, node: Node) -> Node:
        """Return a node's value at every step."""
        repeated = picking(range(1, len(node.shape) + 1))
        return self._find(node) or view(node, repeated, (self.length, *node.shape))

    def summed(self, node: Node) -> Node:
        """Return the sum over the steps. A product's sum joins it, so no step's share is stored."""
        if node not in self._sums:
            self._sums[node] = self._sum(node)
        return self._sums[node]

    def _sum(self, node: Node) -> Node:
        if uniform_value(node) == 0:
            return node
        if self._find(node) is None:
            count = view(constant(self.length, node.dtype), (), node.shape)
            return Node("multiply", (node, count), node.shape, node.dtype)
        if node.op == "view":
            return view(self.summed(node.args[0]), node.detail, node.shape)
        if node.op in ("add", "subtract", "reshape") or (node.op == "update" and not node.args[2:]):
            return node.with_args(map(self.summed, node.args))
        if node.op == "update" and node.detail.accumulate:
            args = self.summed(node.args[0]), *map(self.stacked, node.args[1:])
            update = node.detail._replace(where=_shifted(node.detail.where))
            return Node("update", args, node.shape, node.dtype, update)
        is_sum = node.op == "reduce" and node.detail.combine == "add"
        term, axes = (node.args[0], node.detail.axes) if is_sum else (node, ())
        over = Reduction("add", (0, *(axis + 1 for axis in axes)))
        return Node("reduce", (self.stacked(term),), node.shape, node.dtype, over)

    def _find(self, root: Node) -> Node | None:
        pending = [root]
        while pending:
            node = pending[-1]
            # What is older than the body is the same at every step, unless the body overwrites it.
            is_new = node.born > self.start or node.op in MARKS or node.op == "view"
            args = node.args if is_new and node not in self.known else ()
            if missing := [arg for arg in args if arg not in self.known]:
                pending += missing
            elif pending.pop() not in self.known:
                self.known[node] = self._stack(node) if any(map(self.known.get, args)) else None
        return self.known[root]

    def _stack(self, node: Node) -> Node:
        shape, detail = (self.length, *node.shape), node.detail
        if node.op == "call":
            return self._call(node)
        args = [(self.known[a] or a) if a.op == "call" else self.stacked(a) for a in node.args]
        match node.op:
            case "view":
                return view(args[0], (*picking([0]), *_shifted(detail)), shape)
            case "reduce":
                detail = detail._replace(axes=tuple(axis + 1 for axis in detail.axes))
            case "update":
                detail = detail._replace(where=(*picking([0]), *_shifted(detail.where)))
        return Node(node.op, tuple(args), shape, node.dtype, detail)

    def _call(self, node: Node) -> Node:
        backward, count = node.detail
        changing = [self.known[arg] for arg in node.args]

        def for_all_steps(given: list[Node | None], wanted: list[bool]) -> Sequence[Node | None]:
            with self.inside():
                found = backward([each and self.step_of(each) for each in given], wanted)
            return [
                gradient and (self.stacked if stacked else self.summed)(gradient)
                for gradient, stacked in zip(found, changing, strict=True)
            ]

        args = (stacked or arg for stacked, arg in zip(changing, node.args, strict=True))
        return Node("call", tuple(args), (), node.dtype, (for_all_steps, count))


def _shifted(where: IndexMap) -> IndexMap:
    """The same map, from axes that each have moved one place back."""
    return tuple(Coordinate(start, tuple((a + 1, n) for a, n in terms)) for start, terms in where)
