"""Gives each carry of a loop a buffer with one more row than the loop has steps.

Its first value goes in at one end. Each step reads its own row, and writes the next.
"""

from collections.abc import Sequence

from layerkit.compiler.schedule.kernels import Buffer, Kernel, Steps
from layerkit.program.cycles import loops_in
from layerkit.program.indexing import Coordinate, IndexMap, identity
from layerkit.program.program import Node, Update, in_order, view


def lower_carries(roots: list[Node]) -> tuple[list[Node], dict[Node, Steps]]:
    """Replace the `previous` nodes in place. Returns more roots, and the loop that nodes are in."""
    nodes = in_order(roots)
    firsts = loops_in(nodes)
    steps = {first: Steps(first.shape[0], first.detail) for first in set(firsts.values())}
    loop = {node: steps[first] for node, first in firsts.items()}
    finished: dict[Node, Node] = {}  # what to read in place of a node, once its loop has ended
    writes: list[Node] = []
    for carry in (node for node in nodes if node.later):
        later, reverse, (count, *shape) = carry.later, carry.detail, carry.shape
        assert later
        empty = Node("empty", (), (count + 1, *shape), carry.dtype, "carry")
        at_the_end = Update((Coordinate(count * reverse), *identity(len(shape))), False)
        started = Node("update", (empty, *carry.args), empty.shape, carry.dtype, at_the_end)
        old, new = (_rows_from(row, len(shape)) for row in (int(reverse), int(not reverse)))
        filled = Node("update", (started, later), empty.shape, carry.dtype, Update(new, False))
        finished[carry] = view(filled, old, carry.shape)
        if carry in loop:
            loop[filled] = loop[carry]
            if not later.later and later.op != "view":
                finished[later] = view(filled, new, carry.shape)
        carry.op, carry.args, carry.detail, carry.later = "view", (started,), old, None
        writes += [started, filled]

    def read(node: Node, reader: Node) -> Node:
        is_inside = reader in loop and loop[reader] is loop.get(node)
        if node in finished:
            return node if is_inside else finished[node]
        if node.op == "view":
            node = view(read(node.args[0], reader), node.detail, node.shape)
            if is_inside and node.op == "view":
                loop[node] = loop[reader]
        return node

    for node in (each for each in nodes + writes if writes and each.op != "view"):
        node.args = tuple(read(arg, node) for arg in node.args)
    return [node for node in writes[1::2] if node in loop], loop


def _rows_from(row: int, rank: int) -> IndexMap:
    return (Coordinate(row, ((0, 1),)), *identity(rank + 1)[1:])


def find_time_axes(kernels: Sequence[Kernel]) -> None:
    """Tell each kernel in a loop which of its axes counts the steps, from what it touches."""
    known: dict[tuple[Steps, Buffer], int] = {}
    inside = [(kernel.steps, kernel) for kernel in kernels if kernel.steps]
    for steps, kernel in inside:
        known |= {(steps, access.buffer): 0 for access in kernel.writes if access.buffer.is_carry}
    for steps, kernel in inside:
        for access in kernel.reads + kernel.writes:
            if (axis := known.get((steps, access.buffer.memory))) is not None:
                ((kernel.time, _),) = access.where[axis].terms
        for access in kernel.writes:
            (known[steps, access.buffer],) = (
                axis for axis, coordinate in enumerate(access.where) if coordinate.step(kernel.time)
            )
